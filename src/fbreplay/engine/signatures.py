"""An object's definition, as rows of the system tables that are equal in two databases if the definitions are."""

from typing import Any

from fbreplay.engine.connection import Database
from fbreplay.engine.objects import index_source

_STORAGE = """f.RDB$FIELD_TYPE, f.RDB$FIELD_SCALE, f.RDB$FIELD_LENGTH, f.RDB$FIELD_SUB_TYPE, f.RDB$CHARACTER_SET_ID,
              IIF(f.RDB$FIELD_SUB_TYPE > 0, COALESCE(f.RDB$FIELD_PRECISION, 0), 0),
              f.RDB$NULL_FLAG, f.RDB$DIMENSIONS, f.RDB$DEFAULT_VALUE, f.RDB$COMPUTED_BLR, f.RDB$VALIDATION_BLR"""
_TYPE = f"{_STORAGE}, COALESCE(f.RDB$COLLATION_ID, 0)"
_COLUMNS = f"""SELECT c.RDB$FIELD_NAME, c.RDB$FIELD_ID, COALESCE(c.RDB$COLLATION_ID, f.RDB$COLLATION_ID, 0),
                      COALESCE(c.RDB$NULL_FLAG, 0), c.RDB$DEFAULT_VALUE, c.RDB$IDENTITY_TYPE, {_STORAGE},
                      IIF(f.RDB$FIELD_NAME STARTING WITH 'RDB$', NULL, f.RDB$FIELD_NAME),
                      (SELECT RDB$GENERATOR_INCREMENT FROM RDB$GENERATORS g
                       WHERE g.RDB$GENERATOR_NAME = c.RDB$GENERATOR_NAME)
               FROM RDB$RELATION_FIELDS c JOIN RDB$FIELDS f ON f.RDB$FIELD_NAME = c.RDB$FIELD_SOURCE
               WHERE c.RDB$RELATION_NAME = ?"""
_SEGMENTS = """(SELECT LIST(RDB$FIELD_POSITION || ' ' || RDB$FIELD_NAME)
                FROM (SELECT * FROM RDB$INDEX_SEGMENTS s WHERE s.RDB$INDEX_NAME = {} ORDER BY RDB$FIELD_POSITION))"""
_CONSTRAINTS = f"""SELECT c.RDB$CONSTRAINT_TYPE, {_SEGMENTS.format("c.RDB$INDEX_NAME")}, p.RDB$RELATION_NAME,
                          {_SEGMENTS.format("p.RDB$INDEX_NAME")}, r.RDB$UPDATE_RULE, r.RDB$DELETE_RULE,
                          (SELECT FIRST 1 t.RDB$TRIGGER_SOURCE FROM RDB$CHECK_CONSTRAINTS k
                           JOIN RDB$TRIGGERS t USING (RDB$TRIGGER_NAME)
                           WHERE k.RDB$CONSTRAINT_NAME = c.RDB$CONSTRAINT_NAME)
                   FROM RDB$RELATION_CONSTRAINTS c
                   LEFT JOIN RDB$REF_CONSTRAINTS r ON r.RDB$CONSTRAINT_NAME = c.RDB$CONSTRAINT_NAME
                   LEFT JOIN RDB$RELATION_CONSTRAINTS p ON p.RDB$CONSTRAINT_NAME = r.RDB$CONST_NAME_UQ
                   WHERE c.RDB$RELATION_NAME = ?"""
_RELATION = """SELECT RDB$RELATION_TYPE, RDB$VIEW_BLR, RDB$FIELD_ID, RDB$SQL_SECURITY
               FROM RDB$RELATIONS WHERE RDB$RELATION_NAME = ?"""
_CHECK_OPTION = "SELECT RDB$TRIGGER_TYPE FROM RDB$TRIGGERS WHERE RDB$SYSTEM_FLAG > 0 AND RDB$RELATION_NAME = ?"
_SEQUENCE = "SELECT RDB$GENERATOR_INCREMENT, RDB$INITIAL_VALUE FROM RDB$GENERATORS WHERE RDB$GENERATOR_NAME = ?"
_ROUTINE = """SELECT RDB${0}_BLR, RDB$ENTRYPOINT, RDB$SQL_SECURITY
              FROM RDB${0}S WHERE RDB$PACKAGE_NAME IS NULL AND RDB${0}_NAME = ?"""
_PARAMETERS = f"""SELECT p.RDB${{1}}_NAME, p.RDB${{2}}, p.RDB$DEFAULT_VALUE, p.RDB$NULL_FLAG, {_TYPE}
                  FROM RDB${{0}}_{{1}}S p LEFT JOIN RDB$FIELDS f ON f.RDB$FIELD_NAME = p.RDB$FIELD_SOURCE
                  WHERE p.RDB$PACKAGE_NAME IS NULL AND p.RDB${{0}}_NAME = ?"""
_QUERIES = {
    "TABLE": (_RELATION, _COLUMNS, _CONSTRAINTS),
    "VIEW": (_RELATION, _COLUMNS, _CHECK_OPTION),
    "COLUMN": (f"{_COLUMNS} AND c.RDB$FIELD_NAME = ?",),
    "CONSTRAINT": (f"{_CONSTRAINTS} AND c.RDB$CONSTRAINT_NAME = ?",),
    "INDEX": (
        f"""SELECT RDB$RELATION_NAME, RDB$UNIQUE_FLAG, COALESCE(RDB$INDEX_TYPE, 0), RDB$EXPRESSION_BLR,
                   COALESCE(RDB$INDEX_INACTIVE, 0),
                   {_SEGMENTS.format("i.RDB$INDEX_NAME")} FROM RDB$INDICES i WHERE RDB$INDEX_NAME = ?""",
    ),
    "SEQUENCE": (_SEQUENCE,),
    "GENERATOR": (_SEQUENCE,),
    "DOMAIN": (f"SELECT {_TYPE} FROM RDB$FIELDS f WHERE RDB$FIELD_NAME = ?",),
    "EXCEPTION": ("SELECT RDB$MESSAGE FROM RDB$EXCEPTIONS WHERE RDB$EXCEPTION_NAME = ?",),
    "ROLE": ("SELECT RDB$SYSTEM_PRIVILEGES FROM RDB$ROLES WHERE RDB$ROLE_NAME = ?",),
    "TRIGGER": (
        """SELECT RDB$RELATION_NAME, RDB$TRIGGER_TYPE, RDB$TRIGGER_SEQUENCE, RDB$TRIGGER_INACTIVE, RDB$TRIGGER_BLR,
                  RDB$ENTRYPOINT, RDB$SQL_SECURITY FROM RDB$TRIGGERS WHERE RDB$TRIGGER_NAME = ?""",
    ),
    "PROCEDURE": (_ROUTINE.format("PROCEDURE"), _PARAMETERS.format("PROCEDURE", "PARAMETER", "PARAMETER_NUMBER")),
    "FUNCTION": (_ROUTINE.format("FUNCTION"), _PARAMETERS.format("FUNCTION", "ARGUMENT", "ARGUMENT_POSITION")),
    "MAPPING": (
        """SELECT RDB$MAP_USING, RDB$MAP_PLUGIN, RDB$MAP_DB, RDB$MAP_FROM_TYPE, RDB$MAP_FROM,
                  RDB$MAP_TO_TYPE, RDB$MAP_TO FROM RDB$AUTH_MAPPING WHERE RDB$MAP_NAME = ?""",
    ),
    "COLLATION": (
        """SELECT RDB$CHARACTER_SET_ID, RDB$COLLATION_ID, RDB$COLLATION_ATTRIBUTES, RDB$BASE_COLLATION_NAME
           FROM RDB$COLLATIONS WHERE RDB$COLLATION_NAME = ?""",
    ),
    "DATABASE": ("SELECT RDB$CHARACTER_SET_NAME, COALESCE(RDB$SQL_SECURITY, FALSE) FROM RDB$DATABASE",),
    "PACKAGE": (
        "SELECT RDB$PACKAGE_HEADER_SOURCE, RDB$PACKAGE_BODY_SOURCE FROM RDB$PACKAGES WHERE RDB$PACKAGE_NAME = ?",
    ),
}
OWN_PREFIX = "FBREPLAY"
"""How the name of fbreplay's marker begins, and that of the role which its manual has an administrator make."""
_NO_TABLE = "CAST(NULL AS CHAR(1))"
_USER_OBJECTS = {
    "TABLE": ("RDB$RELATION_NAME", "RDB$RELATION_NAME", "RDB$RELATIONS", "RDB$VIEW_BLR IS NULL"),
    "VIEW": ("RDB$RELATION_NAME", _NO_TABLE, "RDB$RELATIONS", "RDB$VIEW_BLR IS NOT NULL"),
    "INDEX": (
        "RDB$INDEX_NAME",
        "RDB$RELATION_NAME",
        "RDB$INDICES i",
        "NOT EXISTS(SELECT 1 FROM RDB$RELATION_CONSTRAINTS c WHERE c.RDB$INDEX_NAME = i.RDB$INDEX_NAME)",
    ),
    "SEQUENCE": ("RDB$GENERATOR_NAME", _NO_TABLE, "RDB$GENERATORS", "TRUE"),
    "DOMAIN": ("RDB$FIELD_NAME", _NO_TABLE, "RDB$FIELDS", "RDB$FIELD_NAME NOT STARTING WITH 'RDB$'"),
    "EXCEPTION": ("RDB$EXCEPTION_NAME", _NO_TABLE, "RDB$EXCEPTIONS", "TRUE"),
    "ROLE": ("RDB$ROLE_NAME", _NO_TABLE, "RDB$ROLES", "TRUE"),
    "TRIGGER": ("RDB$TRIGGER_NAME", "RDB$RELATION_NAME", "RDB$TRIGGERS", "TRUE"),
    "PROCEDURE": ("RDB$PROCEDURE_NAME", _NO_TABLE, "RDB$PROCEDURES", "RDB$PACKAGE_NAME IS NULL"),
    "FUNCTION": ("RDB$FUNCTION_NAME", _NO_TABLE, "RDB$FUNCTIONS", "RDB$PACKAGE_NAME IS NULL"),
    "PACKAGE": ("RDB$PACKAGE_NAME", _NO_TABLE, "RDB$PACKAGES", "TRUE"),
    "MAPPING": ("RDB$MAP_NAME", _NO_TABLE, "RDB$AUTH_MAPPING", "TRUE"),
    "COLLATION": ("RDB$COLLATION_NAME", _NO_TABLE, "RDB$COLLATIONS", "TRUE"),
}
"""For each kind: the column with its name, that with its table, the system table, and a condition."""
_GRANTS = """SELECT TRIM(TRAILING FROM RDB$USER), TRIM(TRAILING FROM RDB$RELATION_NAME), RDB$PRIVILEGE, RDB$FIELD_NAME,
                    RDB$OBJECT_TYPE, COALESCE(RDB$GRANT_OPTION, 0) > 0 FROM RDB$USER_PRIVILEGES
             WHERE (LEFT(RDB$RELATION_NAME, 4) NOT IN ('RDB$', 'MON$', 'SEC$') OR RDB$PRIVILEGE = 'M')
               AND RDB$USER NOT STARTING WITH 'CHECK_'"""
_CONSTRAINT_NAMES = """SELECT TRIM(TRAILING FROM RDB$RELATION_NAME), TRIM(TRAILING FROM RDB$CONSTRAINT_NAME)
                       FROM RDB$RELATION_CONSTRAINTS WHERE RDB$CONSTRAINT_NAME NOT STARTING WITH 'INTEG_'"""
_COLUMN_ORDER = """SELECT TRIM(TRAILING FROM RDB$FIELD_NAME) FROM RDB$RELATION_FIELDS WHERE RDB$RELATION_NAME = ?
                   ORDER BY RDB$FIELD_POSITION, RDB$FIELD_ID"""


def user_objects(database: Database) -> dict[tuple[str, str], str | None]:
    """The kind and name of each object that a user has named, with the table that it belongs to."""
    found: dict[tuple[str, str], str | None] = {}
    for kind, (name, table, source, condition) in _USER_OBJECTS.items():
        query = (
            f"SELECT {name}, {table} FROM {source} WHERE COALESCE(RDB$SYSTEM_FLAG, 0) = 0 AND {condition} ORDER BY 1"
        )
        found |= {(kind, own.rstrip()): owner and owner.rstrip() for own, owner in database.query(query)}
    return found


def grants(database: Database) -> set[tuple[Any, ...]]:
    """Those on users' objects, and of roles. Each begins with who has it, and on what."""
    return set(database.query(_GRANTS))


def named_constraints(database: Database) -> set[tuple[str, str]]:
    """The table and the name of each constraint that a user has named. No signature has these names."""
    return set(database.query(_CONSTRAINT_NAMES))


def column_order(database: Database, table: str) -> list[str]:
    """As `SELECT *` has it. No signature has this order."""
    return [name for (name,) in database.query(_COLUMN_ORDER, [table])]


def signature(database: Database, kind: str, *names: str) -> list[Any] | None:
    """None if there is no such object, or the kind is not known here. Kinds and names are as for `objects.exists`."""
    parts: list[Any] = [sorted(map(repr, database.query(query, names))) for query in _QUERIES.get(kind, ())]
    if not (parts and parts[0]):
        return None
    return [*parts, index_source(database, *names)[1]] if kind == "INDEX" else parts
