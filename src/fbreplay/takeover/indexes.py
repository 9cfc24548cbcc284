"""SQL that searches one unique index for a key, as the engine's applier does.

The key of an index on an expression, or of a partial one, is worked out by the engine: the index's own source is
evaluated over a row of values.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal

from fbreplay import sql
from fbreplay.engine import objects
from fbreplay.engine.catalog import Catalog
from fbreplay.engine.connection import refusal
from fbreplay.engine.failures import ALARM
from fbreplay.records.formats import BLOB_TYPES, Field, Format
from fbreplay.records.tables import Table, UniqueKey
from fbreplay.records.values import Value


@dataclass(frozen=True, slots=True)
class KeySearch:
    """One key in one index, as conditions."""

    holds: str
    """For a row of the table: it is in the index under this key."""
    identifies: str
    """The key is in the index, and is not NULL throughout. Only then can no second row have it."""
    compares: str
    """For a row of the table: the engine's applier takes it for the one that it is looking for."""
    plan: str | None
    """The clause that makes a query read just this key's entries. None for a value that no query can look up."""

    def count_live(self, table: str, required: str = "TRUE") -> str:
        """A query that counts the rows with the key, and fails if an entry leads to a row without it.

        Its first term sees each row that the index gives, before the others drop those that no longer have the key.
        """
        trap = _trap(f"{self.holds} AND {required}")
        return f"SELECT COUNT(*) FROM {table} WHERE {trap} AND {self.holds} {self.plan}"


class UniqueIndex:
    """Writes the SQL that searches one unique index for the key of a record image."""

    def __init__(self, catalog: Catalog, table: Table, key: UniqueKey) -> None:
        self.key = key
        self._dialect = catalog.dialect
        self.table = sql.quote(table.name, self._dialect)
        self._plan = f"PLAN ({self.table} INDEX ({sql.quote(key.index, self._dialect)}))"
        newest = table.formats[0]
        self._columns = [newest.by_id[id] for id in key.fields]
        self._expression: str | None = None
        self._condition: str | None = "TRUE"
        segments = key.segments or len(key.fields)
        self._compared = self._columns[:segments]
        if not key.plain:
            self._expression, self._condition, on_expression = objects.index_source(catalog.database, key.index)
            if on_expression:  # such an index names no column, and the applier then compares the field with id 0
                self._compared = [field for field in newest.fields if field.id == 0]
                self._condition = self._expression and self._condition
        self.fields = list(dict.fromkeys([*self._columns, *self._compared]))
        """All that a search reads from an image."""
        self.searchable = key.plain or self._can_evaluate(catalog)
        """False if the index's source has been removed, or reads a blob or a computed column."""

    def _can_evaluate(self, catalog: Catalog) -> bool:
        if not (self._columns and self._condition) or any(field.type in BLOB_TYPES for field in self.fields):
            return False
        search = self.search_for({field.id: "NULL" for field in self.fields})
        query = f"SELECT 1 FROM RDB$DATABASE WHERE 0 = 1 AND {search.identifies}"
        return refusal(lambda: catalog.database.query(query)) is None

    def column_type(self, field: Field) -> str:
        return f"TYPE OF COLUMN {self.table}.{self._name(field)}"

    def search(self, format: Format, image: bytes) -> KeySearch | None:
        """For the key in this image. None if that cannot be worked out."""
        if not self.searchable:
            return None
        ids = [field.id for field in self.fields]
        values = dict(zip(ids, sql.stored_values(format, image, ids), strict=True))
        if not any(map(_has_no_literal, values.values())):
            literals = (sql.literal(values[field.id], format.by_id.get(field.id, field)) for field in self.fields)
            typed = (f"CAST({text} AS {self.column_type(f)})" for text, f in zip(literals, self.fields, strict=True))
            return self.search_for(dict(zip(ids, typed, strict=True)))
        if not self.key.plain:
            return None
        holds = sql.matching(format, image, ids, self._dialect)
        return KeySearch(holds, "TRUE", "TRUE", None)

    def search_for(self, values: Mapping[int, str]) -> KeySearch:
        """`values` has an expression for each of `fields`, by id."""
        compares = sql.all_of(
            f"{self._name(field)} IS NOT DISTINCT FROM {values[field.id]}" for field in self._compared
        )
        if self.key.plain:
            has_value = " OR ".join(f"{values[field.id]} IS NOT NULL" for field in self._columns)
            return KeySearch(compares, f"({has_value})", "TRUE", self._plan)
        cells = (f"CAST({values[f.id]} AS {self.column_type(f)}) AS {self._name(f)}" for f in self._columns)
        row = f"(SELECT {', '.join(cells)} FROM RDB$DATABASE) {self.table}"
        condition = f"({self._condition}\n)"  # a source can end in a comment
        if self._expression:
            parts = [f"({self._expression}\n)"]
            same_key = f"{parts[0]} IS NOT DISTINCT FROM (SELECT {parts[0]} FROM {row})"
        else:
            parts = [self._name(field) for field in self._compared]
            same_key = compares
        has_value = " OR ".join(f"{part} IS NOT NULL" for part in parts)
        identifies = f"EXISTS(SELECT 1 FROM {row} WHERE {condition} AND ({has_value}))"
        return KeySearch(f"{condition} AND {same_key}", identifies, compares, self._plan)

    def rows_in_range(self, low: int, high: int) -> str:
        """For an index on one whole number: a query for these keys' rows, which fails at a stale entry among them."""
        within = f"{self._name(self._columns[0])} BETWEEN {low:d} AND {high:d}"
        return f"SELECT 1 FROM {self.table} WHERE {_trap(within)} AND {within} {self._plan}"

    def lookalikes(self, format: Format, image: bytes) -> str:
        """A condition for every row that the applier could take for this one. It needs no source of the index."""
        return sql.matching(format, image, [field.id for field in self._compared], self._dialect)

    def _name(self, field: Field) -> str:
        return sql.quote(field.name, self._dialect)


class UniqueIndexes:
    """The unique indexes of every table.

    They are read when a table is first asked about.
    """

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._known: dict[str, list[UniqueIndex]] = {}

    def of(self, table: Table) -> list[UniqueIndex]:
        """That of the table's identity comes first."""
        if table.name not in self._known:
            keys = sorted(table.unique_keys, key=lambda key: key is not table.identity)
            self._known[table.name] = [UniqueIndex(self._catalog, table, key) for key in keys]
        return self._known[table.name]

    def for_lookup(self, table: Table) -> UniqueIndex | None:
        """The one in which the engine looks for the row of an update or a delete."""
        return next((index for index in self.of(table) if index.key is table.lookup_key), None)


def _trap(condition: str) -> str:
    """A term that raises the alarm for a row that does not meet the condition."""
    return f"CAST(IIF({condition}, '1', '{ALARM}') AS INTEGER) = 1"


def _has_no_literal(value: Value) -> bool:
    if isinstance(value, Decimal):
        return value.is_nan()
    return isinstance(value, float) and not math.isfinite(value)
