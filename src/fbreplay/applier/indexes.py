"""Finds the row that an image would meet in a unique index on an expression, or with a condition."""

from collections.abc import Mapping

from fbreplay.applier.takeover import Takeover
from fbreplay.engine import objects
from fbreplay.engine.failures import ConnectionLostError, EngineError
from fbreplay.records import sql
from fbreplay.records.formats import BLOB_TYPES, Format
from fbreplay.records.tables import Table, UniqueKey

_Definition = tuple[list[str], str]
"""The index's key, part by part, and its condition; all as SQL."""


class ComputedKeys:
    """The engine works the key out, from the index's own source and a row of literals."""

    def __init__(self, takeover: Takeover) -> None:
        self._takeover = takeover
        self._definitions: dict[str, _Definition | None] = {}

    def condition(self, table: Table, key: UniqueKey, format: Format, image: bytes) -> str | None:
        """None if the source has been removed, or reads a blob or a computed column."""
        if key.index not in self._definitions:
            self._definitions[key.index] = self._define(table, key)
        if (definition := self._definitions[key.index]) is None:
            return None
        row, fields = format.decode(image), (format.by_id[id] for id in key.fields if id in format.by_id)
        new = self._as_table(table, key, {field.id: sql.literal(row[field.name], field) for field in fields})
        parts, where = definition
        same = (f"{part} IS NOT DISTINCT FROM (SELECT {part} FROM {new})" for part in parts)
        return " AND ".join([where, *same, _is_indexed(new, definition)])

    def _define(self, table: Table, key: UniqueKey) -> _Definition | None:
        database, dialect = self._takeover.database, self._takeover.catalog.dialect
        expression, columns, where = objects.index_source(database, key.index)
        parts = [expression] if expression else [sql.quote(name, dialect) for name in columns]
        if not (parts and key.fields and where) or any(
            table.formats[0].by_id[id].type in BLOB_TYPES for id in key.fields
        ):
            return None
        definition = [f"({part}\n)" for part in parts], f"({where}\n)"  # a source can end in a comment
        try:
            indexed = _is_indexed(self._as_table(table, key, {}), definition)
            database.query(f"SELECT 1 FROM RDB$DATABASE WHERE 0 = 1 AND {indexed}")
        except ConnectionLostError:
            raise
        except EngineError:
            return None
        return definition

    def _as_table(self, table: Table, key: UniqueKey, literals: Mapping[int, str]) -> str:
        dialect = self._takeover.catalog.dialect
        name = sql.quote(table.name, dialect)
        columns = zip(key.fields, (sql.quote(each, dialect) for each in table.column_names(key.fields)), strict=True)
        cells = (f"CAST({literals.get(id, 'NULL')} AS TYPE OF COLUMN {name}.{each}) AS {each}" for id, each in columns)
        return f"(SELECT {', '.join(cells)} FROM RDB$DATABASE) {name}"


def _is_indexed(row: str, definition: _Definition) -> str:
    """A key that is NULL throughout meets no other."""
    parts, where = definition
    has_value = " OR ".join(f"{part} IS NOT NULL" for part in parts)
    return f"EXISTS(SELECT 1 FROM {row} WHERE {where} AND ({has_value}))"
