"""DDL for the objects that hold no rows, written from the primary's system tables."""

from collections.abc import Callable
from typing import Any

from fbreplay.engine.catalog import Catalog
from fbreplay.engine.definitions import Definitions
from fbreplay.sql import quote, string

_DOMAIN = """
    SELECT RDB$DEFAULT_SOURCE, RDB$NULL_FLAG, RDB$VALIDATION_SOURCE FROM RDB$FIELDS WHERE RDB$FIELD_NAME = ?"""
_COLLATION = """
    SELECT TRIM(c.RDB$COLLATION_NAME) FROM RDB$FIELDS f JOIN RDB$COLLATIONS c
    ON c.RDB$CHARACTER_SET_ID = f.RDB$CHARACTER_SET_ID AND c.RDB$COLLATION_ID = COALESCE(?, f.RDB$COLLATION_ID)
    WHERE f.RDB$FIELD_NAME = ? AND c.RDB$COLLATION_ID > 0"""
_VIEW_COLUMNS = """SELECT TRIM(TRAILING FROM RDB$FIELD_NAME) FROM RDB$RELATION_FIELDS WHERE RDB$RELATION_NAME = ?
                   ORDER BY RDB$FIELD_POSITION"""
_TRIGGER = """SELECT RDB$TRIGGER_SOURCE, TRIM(TRAILING FROM RDB$RELATION_NAME), RDB$TRIGGER_TYPE, RDB$TRIGGER_SEQUENCE,
                     RDB$TRIGGER_INACTIVE, RDB$SQL_SECURITY
              FROM RDB$TRIGGERS WHERE RDB$TRIGGER_NAME = ? AND RDB$ENGINE_NAME IS NULL"""
_ROUTINE = """SELECT RDB${0}_SOURCE, RDB$SQL_SECURITY, {1} FROM RDB${0}S
              WHERE RDB$PACKAGE_NAME IS NULL AND RDB$ENGINE_NAME IS NULL AND RDB${0}_NAME = ?"""
_PARAMETERS = """
    SELECT {2}, TRIM(TRAILING FROM RDB${1}_NAME), TRIM(TRAILING FROM RDB$FIELD_SOURCE), RDB${1}_MECHANISM,
           TRIM(TRAILING FROM RDB$RELATION_NAME), TRIM(TRAILING FROM RDB$FIELD_NAME), RDB$NULL_FLAG, RDB$COLLATION_ID,
           RDB$DEFAULT_SOURCE
    FROM RDB${0}_{1}S WHERE RDB$PACKAGE_NAME IS NULL AND RDB${0}_NAME = ? ORDER BY {3}"""
_PACKAGE = """SELECT RDB$PACKAGE_HEADER_SOURCE, RDB$PACKAGE_BODY_SOURCE, RDB$SQL_SECURITY FROM RDB$PACKAGES
              WHERE RDB$PACKAGE_NAME = ?"""
_OWNERS = {
    "TABLE": "RDB$RELATIONS WHERE RDB$RELATION_NAME",
    "VIEW": "RDB$RELATIONS WHERE RDB$RELATION_NAME",
    "DOMAIN": "RDB$FIELDS WHERE RDB$FIELD_NAME",
    "SEQUENCE": "RDB$GENERATORS WHERE RDB$GENERATOR_NAME",
    "EXCEPTION": "RDB$EXCEPTIONS WHERE RDB$EXCEPTION_NAME",
    "PROCEDURE": "RDB$PROCEDURES WHERE RDB$PACKAGE_NAME IS NULL AND RDB$PROCEDURE_NAME",
    "FUNCTION": "RDB$FUNCTIONS WHERE RDB$PACKAGE_NAME IS NULL AND RDB$FUNCTION_NAME",
    "PACKAGE": "RDB$PACKAGES WHERE RDB$PACKAGE_NAME",
}
_ROW_EVENTS = {1: "INSERT", 2: "UPDATE", 3: "DELETE"}
_DATABASE_EVENTS = {
    8192: "CONNECT",
    8193: "DISCONNECT",
    8194: "TRANSACTION START",
    8195: "TRANSACTION COMMIT",
    8196: "TRANSACTION ROLLBACK",
}
_SECURITY = {None: "", True: " SQL SECURITY DEFINER", False: " SQL SECURITY INVOKER"}


class Programs:
    """Each statement makes the object, or alters the one that the replica has."""

    def __init__(self, primary: Catalog, replica: Catalog) -> None:
        self._database = primary.database
        self._dialect = replica.dialect
        self._definitions = Definitions(primary, replica)

    def write(self, kind: str, name: str) -> list[str]:
        """Empty if this cannot be written: for another kind, an external routine, or a source that was removed."""
        writers: dict[str, Callable[[str], list[str]]] = {
            "EXCEPTION": self._exception,
            "VIEW": self._view,
            "TRIGGER": self._trigger,
            "PROCEDURE": self._procedure,
            "FUNCTION": self._function,
            "PACKAGE": self._package,
        }
        return writers[kind](name) if kind in writers else []

    def owner(self, kind: str, name: str) -> str:
        """Later DDL from the primary runs as that user, who must own the object here too."""
        query = f"SELECT TRIM(TRAILING FROM RDB$OWNER_NAME) FROM {_OWNERS.get(kind)} = ?"
        return str((kind in _OWNERS and self._database.value(query, [name])) or "SYSDBA")

    def new_domain(self, name: str) -> str:
        ((default, not_null, check),) = self._database.query(_DOMAIN, [name])
        parts = [f"CREATE DOMAIN {self._quote(name)} AS {self._definitions.type_of(name)}", default]
        parts += ["NOT NULL" if not_null else None, check, self._collation(name, None)]
        return "\n".join(filter(None, parts))

    def _quote(self, name: str) -> str:
        return quote(name, self._dialect)

    def _head(self, kind: str, name: str) -> str:
        return f"CREATE OR ALTER {kind} {self._quote(name)}"

    def _collation(self, domain: str, own: int | None) -> str | None:
        name = self._database.value(_COLLATION, [own, domain])
        return f"COLLATE {self._quote(name)}" if name else None

    def _exception(self, name: str) -> list[str]:
        text = self._database.value("SELECT RDB$MESSAGE FROM RDB$EXCEPTIONS WHERE RDB$EXCEPTION_NAME = ?", [name])
        return [f"{self._head('EXCEPTION', name)} {string(text or '')}"]

    def _view(self, name: str) -> list[str]:
        source = self._database.value("SELECT RDB$VIEW_SOURCE FROM RDB$RELATIONS WHERE RDB$RELATION_NAME = ?", [name])
        columns = ", ".join(self._quote(column) for (column,) in self._database.query(_VIEW_COLUMNS, [name]))
        return [f"{self._head('VIEW', name)} ({columns}) AS\n{source}"] if source else []

    def _trigger(self, name: str) -> list[str]:
        found = self._database.query(_TRIGGER, [name])
        if not (found and found[0][0]):
            return []
        ((source, table, type, place, is_inactive, security),) = found
        head = self._head("TRIGGER", name)
        state = "INACTIVE" if is_inactive else "ACTIVE"
        if table:
            codes = ((type + 1) >> shift & 3 for shift in (1, 3, 5))
            events = " OR ".join(_ROW_EVENTS[code] for code in codes if code)
            head += f" FOR {self._quote(table)} {state} {'BEFORE' if type & 1 else 'AFTER'} {events}"
        elif type in _DATABASE_EVENTS:
            head += f" {state} ON {_DATABASE_EVENTS[type]}"
        else:
            return []
        return [f"{head} POSITION {place or 0}{_SECURITY[security]}\n{source}"]

    def _parameter(self, row: tuple[Any, ...]) -> str:
        name, domain, is_type_of, table, column, not_null, collation, default = row
        if table and column:
            type = f"TYPE OF COLUMN {self._quote(table)}.{self._quote(column)}"
        elif domain.startswith("RDB$"):
            type = self._definitions.type_of(domain)
        else:
            type = f"TYPE OF {self._quote(domain)}" if is_type_of else self._quote(domain)
        parts = [name and self._quote(name), type, "NOT NULL" if not_null else None]
        if collation is not None or (domain.startswith("RDB$") and not table):
            parts.append(self._collation(domain, collation))
        return " ".join(filter(None, [*parts, default and f"{default}\n"]))

    def _parameters(self, query: str, name: str) -> tuple[str, str]:
        """The inputs and the outputs."""
        rows = self._database.query(query, [name])
        inputs = ", ".join(self._parameter(row[1:]) for row in rows if not row[0])
        outputs = ", ".join(self._parameter(row[1:]) for row in rows if row[0])
        return f" ({inputs})" if inputs else "", outputs

    def _procedure(self, name: str) -> list[str]:
        found = self._database.query(_ROUTINE.format("PROCEDURE", "NULL"), [name])
        if not (found and found[0][0]):
            return []
        ((source, security, _),) = found
        query = _PARAMETERS.format("PROCEDURE", "PARAMETER", "RDB$PARAMETER_TYPE", "RDB$PARAMETER_NUMBER")
        inputs, outputs = self._parameters(query, name)
        returns = f" RETURNS ({outputs})" if outputs else ""
        return [f"{self._head('PROCEDURE', name)}{inputs}{returns}{_SECURITY[security]} AS\n{source}"]

    def _function(self, name: str) -> list[str]:
        found = self._database.query(_ROUTINE.format("FUNCTION", "RDB$DETERMINISTIC_FLAG"), [name])
        if not (found and found[0][0]):
            return []
        ((source, security, is_deterministic),) = found
        query = _PARAMETERS.format("FUNCTION", "ARGUMENT", "RDB$ARGUMENT_POSITION = 0", "RDB$ARGUMENT_POSITION")
        inputs, result = self._parameters(query, name)
        head = f"{self._head('FUNCTION', name)}{inputs} RETURNS {result}{' DETERMINISTIC' if is_deterministic else ''}"
        return [f"{head}{_SECURITY[security]} AS\n{source}"]

    def _package(self, name: str) -> list[str]:
        ((header, body, security),) = self._database.query(_PACKAGE, [name])
        if not header:
            return []
        statements = [f"{self._head('PACKAGE', name)}{_SECURITY[security]} AS\n{header}"]
        return [*statements, f"RECREATE PACKAGE BODY {self._quote(name)} AS\n{body}"] if body else statements
