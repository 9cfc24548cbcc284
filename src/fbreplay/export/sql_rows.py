"""A record image as SQL: its literals, and the condition that finds its row."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from fbreplay import sql
from fbreplay.export.lineage import Layout
from fbreplay.export.options import UnexportableError
from fbreplay.records import charsets
from fbreplay.records.formats import BLOB_TYPES, TEXT_TYPES, Convert, Field, Type
from fbreplay.records.times import iso_timestamp
from fbreplay.records.values import Value

Values = dict[int, Value]
"""By field id. Text is its own bytes, since a codec need not give back those that it read."""


class SqlRow:
    """Writes the images of one format as SQL values and conditions."""

    def __init__(self, layout: Layout, dialect: int) -> None:
        if layout.nameless and not layout.dropped_in_range:
            hint = "Use a file that `fbreplay formats` saved before the column was dropped, or export up to the drop."
            raise UnexportableError("it has a column that was dropped later, whose name is lost", hint)
        table = layout.table
        self._dialect = dialect
        self.table = sql.quote(table.name, dialect)
        self.fields = {field.id: field for field in layout.format.fields if field.id not in layout.nameless}
        self.names = {id: sql.quote(field.name, dialect) for id, field in self.fields.items()}
        self.blobs = [id for id, field in self.fields.items() if field.type in BLOB_TYPES]
        self.cascading = {id for key in table.foreign_keys for id in key.fields}
        overriding = " OVERRIDING SYSTEM VALUE" if table.always_generated else ""
        self.insert = f"INSERT INTO {self.table} ({', '.join(self.names.values())}){overriding} VALUES"
        self._key = table.identity.fields if table.identity and not layout.keys_change else ()
        self._format = layout.format
        raw = (
            replace(field, sub_type=charsets.OCTETS) if field.type in TEXT_TYPES else field
            for field in self.fields.values()
        )
        format = replace(layout.format, fields=tuple(raw))
        plain = not any(field.type in (*BLOB_TYPES, Type.FLOAT, Type.DOUBLE) for field in format.fields)
        self.literals = format.speller(self._speller, "NULL") if plain else None
        """The quick way to a row's literals, where no value can need more than that."""

    def _speller(self, field: Field, convert: Convert | None) -> Convert:
        if field.type in (Type.SMALLINT, Type.INTEGER) and not field.scale:
            return str
        if field.type == Type.TIMESTAMP:
            return lambda raw: f"TIMESTAMP '{iso_timestamp(raw, ' ')}'"
        id = field.id
        literal = self.literal
        if field.type == Type.CHAR and self.fields[id].charset != charsets.OCTETS:
            return lambda raw: literal(id, raw.rstrip(b" "))
        return (lambda raw: literal(id, convert(raw))) if convert else partial(literal, id)

    def values(self, image: bytes) -> Values:
        return dict(zip(self.fields, sql.stored_values(self._format, image, tuple(self.fields)), strict=True))

    def literal(self, id: int, value: Value) -> str:
        if type(value) is int and -(1 << 59) < value < 1 << 59:
            return str(value)
        field = self.fields[id]
        if isinstance(value, bytes):
            return text_literal(value, field.charset)
        return sql.literal(value, field)

    def key(self, values: Values) -> tuple[int, ...]:
        """The fields that tell this row from the others; none if it takes all of them."""
        return self._key if all(values.get(id) is not None for id in self._key) else ()

    def condition(self, values: Values) -> str:
        if key := self.key(values):
            return " AND ".join(self._equals(id, values[id]) for id in key)
        return sql.all_of(sql.same_value(self.fields[id], value, self._dialect) for id, value in values.items())

    def _equals(self, id: int, value: Value) -> str:
        if isinstance(value, int | bytes):
            return f"{self.names[id]} = {self.literal(id, value)}"
        return sql.equals(self.fields[id], value, self._dialect)


def text_literal(data: bytes, charset: int | None) -> str:
    """Readable where that is exact whatever the connection's character set, and otherwise hexadecimal."""
    return sql.text_literal(data, charsets.OCTETS if charset is None else charset, readable=True)


def needs_traps_off(values: Iterable[Value]) -> bool:
    """Only a cast from DECFLOAT gives a float that is not finite, and by default that cast is an error."""
    return any(type(value) is float and not math.isfinite(value) for value in values)
