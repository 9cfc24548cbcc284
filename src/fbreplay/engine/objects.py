"""Questions to the system tables about triggers, routines, sequences and publication."""

import re
from collections import defaultdict

from fbreplay.engine.connection import Database

_ACTIVE = "COALESCE(RDB$TRIGGER_INACTIVE, 0) = 0"
_USES = """
    SELECT DISTINCT d.RDB$DEPENDED_ON_NAME,
           COALESCE(f.RDB$RELATION_NAME, i.RDB$RELATION_NAME, t.RDB$RELATION_NAME, d.RDB$DEPENDENT_NAME)
    FROM RDB$DEPENDENCIES d
    LEFT JOIN RDB$RELATION_FIELDS f ON f.RDB$FIELD_SOURCE = d.RDB$DEPENDENT_NAME
    LEFT JOIN RDB$INDICES i ON i.RDB$INDEX_NAME = d.RDB$DEPENDENT_NAME
    LEFT JOIN RDB$TRIGGERS t ON t.RDB$TRIGGER_NAME = d.RDB$DEPENDENT_NAME"""
_STORED = """
    SELECT TRIM(TRAILING FROM r.RDB$RELATION_NAME),
           EXISTS(SELECT 1 FROM RDB$PUBLICATION_TABLES p WHERE p.RDB$TABLE_NAME = r.RDB$RELATION_NAME)
    FROM RDB$RELATIONS r
    WHERE COALESCE(RDB$SYSTEM_FLAG, 0) = 0 AND COALESCE(RDB$RELATION_TYPE, 0) = 0 AND RDB$VIEW_BLR IS NULL
    ORDER BY 1"""
_CATALOGS = {
    "TABLE": "RDB$RELATIONS WHERE RDB$RELATION_NAME = ?",
    "VIEW": "RDB$RELATIONS WHERE RDB$RELATION_NAME = ?",
    "INDEX": "RDB$INDICES WHERE RDB$INDEX_NAME = ?",
    "SEQUENCE": "RDB$GENERATORS WHERE RDB$GENERATOR_NAME = ?",
    "GENERATOR": "RDB$GENERATORS WHERE RDB$GENERATOR_NAME = ?",
    "DOMAIN": "RDB$FIELDS WHERE RDB$FIELD_NAME = ?",
    "EXCEPTION": "RDB$EXCEPTIONS WHERE RDB$EXCEPTION_NAME = ?",
    "ROLE": "RDB$ROLES WHERE RDB$ROLE_NAME = ?",
    "TRIGGER": "RDB$TRIGGERS WHERE RDB$TRIGGER_NAME = ?",
    "PROCEDURE": "RDB$PROCEDURES WHERE RDB$PACKAGE_NAME IS NULL AND RDB$PROCEDURE_NAME = ?",
    "FUNCTION": "RDB$FUNCTIONS WHERE RDB$PACKAGE_NAME IS NULL AND RDB$FUNCTION_NAME = ?",
    "COLUMN": "RDB$RELATION_FIELDS WHERE RDB$RELATION_NAME = ? AND RDB$FIELD_NAME = ?",
    "CONSTRAINT": "RDB$RELATION_CONSTRAINTS WHERE RDB$RELATION_NAME = ? AND RDB$CONSTRAINT_NAME = ?",
}


def exists(database: Database, kind: str, *names: str) -> bool:
    """A column or a constraint takes its table's name first. False for a kind that is not known here."""
    return kind in _CATALOGS and bool(database.value(f"SELECT 1 FROM {_CATALOGS[kind]}", names))


def is_known_kind(kind: str) -> bool:
    """Can `exists` look for such an object?"""
    return kind in _CATALOGS


def _names(database: Database, sql: str, *parameters: object) -> set[str]:
    return {name.rstrip() for (name,) in database.query(sql, parameters) if name}


def names_with_code(database: Database) -> set[str]:
    """Everything whose mere use can run code: routines, views, and what has a trigger or an expression that does."""
    found = _names(
        database,
        f"""SELECT RDB$RELATION_NAME FROM RDB$TRIGGERS WHERE {_ACTIVE}
            UNION SELECT RDB$PROCEDURE_NAME FROM RDB$PROCEDURES
            UNION SELECT RDB$FUNCTION_NAME FROM RDB$FUNCTIONS
            UNION SELECT RDB$RELATION_NAME FROM RDB$RELATIONS WHERE RDB$VIEW_BLR IS NOT NULL
            UNION SELECT RDB$GENERATOR_NAME FROM RDB$GENERATORS""",
    )
    return _with_dependents(database, found)


def names_that_reach_outside(database: Database) -> set[str]:
    """External tables and routines, code that connects to another database, and all that uses one of them."""
    outside = "RDB$ENGINE_NAME <> 'SYSTEM' OR RDB${}_SOURCE CONTAINING 'EXTERNAL'".format
    found = _names(
        database,
        f"""SELECT RDB$RELATION_NAME FROM RDB$RELATIONS WHERE RDB$EXTERNAL_FILE IS NOT NULL
            UNION SELECT RDB$RELATION_NAME FROM RDB$TRIGGERS WHERE {_ACTIVE} AND ({outside("TRIGGER")})
            UNION SELECT RDB$PROCEDURE_NAME FROM RDB$PROCEDURES WHERE {outside("PROCEDURE")}
            UNION SELECT RDB$FUNCTION_NAME FROM RDB$FUNCTIONS WHERE {outside("FUNCTION")}
            UNION SELECT RDB$PACKAGE_NAME FROM RDB$PACKAGES WHERE RDB$PACKAGE_BODY_SOURCE CONTAINING 'EXTERNAL'""",
    )
    return _with_dependents(database, found)


def _with_dependents(database: Database, names: set[str]) -> set[str]:
    """A table counts as depending on what its computed columns, indexes and triggers use."""
    users = defaultdict(set)
    for used, user in database.query(_USES):
        users[used.rstrip()].add(user.rstrip())
    found = set(names)
    fresh = list(names)
    while fresh:
        more = users[fresh.pop()] - found
        found |= more
        fresh += more
    return found


def users_of_column(database: Database, table: str, column: str) -> set[str]:
    """The indexes, views, triggers, routines and packages that name it."""
    sql = """SELECT RDB$DEPENDENT_NAME FROM RDB$DEPENDENCIES WHERE RDB$DEPENDED_ON_NAME = ? AND RDB$FIELD_NAME = ?
             UNION SELECT RDB$INDEX_NAME FROM RDB$INDICES JOIN RDB$INDEX_SEGMENTS USING (RDB$INDEX_NAME)
             WHERE RDB$RELATION_NAME = ? AND RDB$FIELD_NAME = ?"""
    return _names(database, sql, table, column, table, column)


def used_by_computed_columns(database: Database) -> set[str]:
    """What the computed columns of tables name. A package stands for its functions."""
    sql = """SELECT COALESCE(d.RDB$PACKAGE_NAME, d.RDB$DEPENDED_ON_NAME) FROM RDB$DEPENDENCIES d
             JOIN RDB$RELATION_FIELDS f ON f.RDB$FIELD_SOURCE = d.RDB$DEPENDENT_NAME
             WHERE f.RDB$RELATION_NAME IN (SELECT RDB$RELATION_NAME FROM RDB$RELATIONS WHERE RDB$VIEW_BLR IS NULL)"""
    return _names(database, sql)


def tables_with_identity(database: Database) -> set[str]:
    return _names(database, "SELECT RDB$RELATION_NAME FROM RDB$RELATION_FIELDS WHERE RDB$GENERATOR_NAME IS NOT NULL")


def delete_triggers(database: Database, table: str) -> list[str]:
    """A trigger's type packs up to three actions, two bits each, above its before-or-after bit; 3 is delete."""
    sql = f"SELECT RDB$TRIGGER_NAME, RDB$TRIGGER_TYPE FROM RDB$TRIGGERS WHERE {_ACTIVE} AND RDB$RELATION_NAME = ?"
    found = database.query(sql, [table])
    return [name.rstrip() for name, kind in found if any((kind + 1) >> shift & 3 == 3 for shift in (1, 3, 5))]


def index_source(database: Database, index: str) -> tuple[str | None, str | None, bool]:
    """Its expression; its condition, which is TRUE if it has none; and whether it is on an expression.

    A source that has been removed is None.
    """
    partial = exists(database, "COLUMN", "RDB$INDICES", "RDB$CONDITION_SOURCE")
    where = "IIF(RDB$CONDITION_BLR IS NULL, 'TRUE', RDB$CONDITION_SOURCE)" if partial else "'TRUE'"
    sql = f"""SELECT RDB$EXPRESSION_SOURCE, {where}, RDB$EXPRESSION_BLR IS NOT NULL
              FROM RDB$INDICES WHERE RDB$INDEX_NAME = ?"""
    expression, condition, on_expression = database.query(sql, [index])[0]
    return expression, condition and re.sub(r"(?i)^\s*WHERE\b", "", condition), on_expression


def published_tables(database: Database) -> set[str]:
    return _names(database, "SELECT RDB$TABLE_NAME FROM RDB$PUBLICATION_TABLES")


def stored_tables(database: Database) -> dict[str, bool]:
    """The users' tables that keep rows in the database, each with whether it is published."""
    return dict(database.query(_STORED))


def format_makers(database: Database) -> dict[str, int]:
    """For each table, the transaction that made its current format, or a later transaction.

    The rows of RDB$FORMATS do not show that: the system transaction writes them.
    """
    sql = "SELECT TRIM(TRAILING FROM RDB$RELATION_NAME), RDB$RECORD_VERSION FROM RDB$RELATIONS"
    return dict(database.query(sql))


def last_table_change(database: Database) -> int:
    """The latest transaction that has made or altered a table or a constraint."""
    sql = """SELECT MAX(N) FROM (SELECT RDB$RECORD_VERSION AS N FROM RDB$RELATIONS
                                 UNION ALL SELECT RDB$RECORD_VERSION FROM RDB$RELATION_CONSTRAINTS)"""
    return int(database.value(sql))


def oldest_column_changes(database: Database) -> dict[str, int]:
    """For each table, the transaction that made it, unless each of its columns has been altered since."""
    sql = """SELECT TRIM(TRAILING FROM RDB$RELATION_NAME), MIN(RDB$RECORD_VERSION) FROM RDB$RELATION_FIELDS
             WHERE COALESCE(RDB$SYSTEM_FLAG, 0) = 0 GROUP BY 1"""
    return dict(database.query(sql))


def publishers(database: Database) -> dict[str, int]:
    """For each published table, the transaction that added it to the publication."""
    return dict(
        database.query("SELECT TRIM(TRAILING FROM RDB$TABLE_NAME), RDB$RECORD_VERSION FROM RDB$PUBLICATION_TABLES")
    )


def last_publication_switch(database: Database) -> int:
    """The latest transaction that has changed the publication as a whole, as by switching it off or on."""
    return int(database.value("SELECT MAX(RDB$RECORD_VERSION) FROM RDB$PUBLICATIONS") or 0)


def is_publishing(database: Database) -> bool:
    """A physical copy of a primary is, though that means nothing until replication.conf gives it a journal."""
    return bool(database.value("SELECT 1 FROM RDB$PUBLICATIONS WHERE RDB$ACTIVE_FLAG = 1"))


def is_similar(database: Database, name: str, pattern: str) -> bool:
    """As the primary matches a table's name with a filter."""
    sql = """SELECT 1 FROM RDB$DATABASE WHERE CAST(? AS VARCHAR(63) CHARACTER SET UTF8) COLLATE UNICODE_CI
             SIMILAR TO CAST(? AS VARCHAR(8000) CHARACTER SET UTF8) ESCAPE '\\'"""
    return bool(database.query(sql, [name, pattern]))


def nullable_columns(database: Database, table: str) -> set[str]:
    sql = """SELECT c.RDB$FIELD_NAME FROM RDB$RELATION_FIELDS c
             JOIN RDB$FIELDS f ON f.RDB$FIELD_NAME = c.RDB$FIELD_SOURCE
             WHERE c.RDB$RELATION_NAME = ? AND COALESCE(c.RDB$NULL_FLAG, 0) + COALESCE(f.RDB$NULL_FLAG, 0) = 0"""
    return _names(database, sql, table)


def publishes_new_tables(database: Database) -> bool:
    return bool(database.value("SELECT 1 FROM RDB$PUBLICATIONS WHERE RDB$AUTO_ENABLE = 1"))


def has_external_routines(database: Database) -> bool:
    tables = ("RDB$FUNCTIONS", "RDB$PROCEDURES", "RDB$TRIGGERS")
    query = " UNION ALL ".join(f"SELECT 1 FROM {table} WHERE RDB$ENGINE_NAME <> 'SYSTEM'" for table in tables)
    return bool(database.query(query))


def setting(database: Database, name: str) -> str | None:
    """From the server's firebird.conf. Only an administrator sees it."""
    value = database.value("SELECT RDB$CONFIG_VALUE FROM RDB$CONFIG WHERE RDB$CONFIG_NAME = ?", [name])
    return None if value is None else str(value)


def identity_column(database: Database, sequence: str) -> tuple[str, str] | None:
    sql = "SELECT RDB$RELATION_NAME, RDB$FIELD_NAME FROM RDB$RELATION_FIELDS WHERE RDB$GENERATOR_NAME = ?"
    return next(((table.rstrip(), column.rstrip()) for table, column in database.query(sql, [sequence])), None)


def identity_sequence(database: Database, table: str, column: str) -> str | None:
    sql = "SELECT RDB$GENERATOR_NAME FROM RDB$RELATION_FIELDS WHERE RDB$RELATION_NAME = ? AND RDB$FIELD_NAME = ?"
    return min(_names(database, sql, table, column), default=None)


def has_other_files(database: Database) -> bool:
    """Shadows, secondary files, or an nbackup difference file in use."""
    sql = "SELECT (SELECT COUNT(*) FROM RDB$FILES) + MON$BACKUP_STATE FROM MON$DATABASE"
    return bool(database.value(sql))


def lock_holders(database: Database, transaction: int | None) -> list[str]:
    """In words: the attachment with this transaction, or else each one that has any open."""
    rows = database.query(
        """SELECT t.MON$TRANSACTION_ID, a.MON$ATTACHMENT_ID, TRIM(a.MON$USER), a.MON$REMOTE_ADDRESS,
                  a.MON$REMOTE_PROCESS, a.MON$REMOTE_PID
           FROM MON$ATTACHMENTS a LEFT JOIN MON$TRANSACTIONS t USING (MON$ATTACHMENT_ID)
           WHERE a.MON$SYSTEM_FLAG = 0 AND a.MON$ATTACHMENT_ID <> CURRENT_CONNECTION"""
    )
    rows = [row for row in rows if transaction and row[0] == transaction] or [row for row in rows if row[0]] or rows
    holders = (
        f"attachment {id} ({user} from {address}, {program}, process {pid})"
        for _, id, user, address, program, pid in rows
    )
    return list(dict.fromkeys(holders))
