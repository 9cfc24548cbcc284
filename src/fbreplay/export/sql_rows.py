"""A record image as SQL: its literals, and the condition that finds its row."""

import math
from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal
from functools import partial

from fbreplay.export.lineage import Layout
from fbreplay.export.options import UnexportableError
from fbreplay.records import charsets, sql
from fbreplay.records.formats import BLOB_TYPES, TEXT_TYPES, Convert, Field, Type
from fbreplay.records.times import Zoned, iso_timestamp
from fbreplay.records.typenames import type_name
from fbreplay.records.values import Value

LONGEST_STRING = 8000
"""In bytes. A literal may have 16,383 characters at most when the connection is in UTF8."""

Values = dict[int, Value]
"""By field id. Text is its own bytes, since a codec need not give back those that it read."""


class SqlRow:
    def __init__(self, layout: Layout, dialect: int) -> None:
        if layout.nameless and not layout.dropped_in_range:
            hint = "Use a file that `fbreplay formats` saved before the column was dropped, or export up to the drop."
            raise UnexportableError("it has a column that was dropped later, whose name is lost", hint)
        table, self._dialect = layout.table, dialect
        self.table = sql.quote(table.name, dialect)
        self.fields = {field.id: field for field in layout.format.fields if field.id not in layout.nameless}
        self.names = {id: sql.quote(field.name, dialect) for id, field in self.fields.items()}
        self.blobs = [id for id, field in self.fields.items() if field.type in BLOB_TYPES]
        self.cascading = {id for key in table.foreign_keys for id in key.fields}
        overriding = " OVERRIDING SYSTEM VALUE" if table.always_generated else ""
        self.insert = f"INSERT INTO {self.table} ({', '.join(self.names.values())}){overriding} VALUES"
        self._key = table.identity.fields if table.identity and not layout.keys_change else ()
        raw = (
            replace(field, sub_type=charsets.OCTETS) if field.type in TEXT_TYPES else field
            for field in self.fields.values()
        )
        format = replace(layout.format, fields=tuple(raw))
        self._extract = format.values
        plain = not any(field.type in (*BLOB_TYPES, Type.FLOAT, Type.DOUBLE) for field in format.fields)
        self.literals = format.speller(self._speller, "NULL") if plain else None
        """The quick way to a row's literals, where no value can need more than that."""

    def _speller(self, field: Field, convert: Convert | None) -> Convert:
        if field.type in (Type.SMALLINT, Type.INTEGER) and not field.scale:
            return str
        if field.type == Type.TIMESTAMP:
            return lambda raw: f"TIMESTAMP '{iso_timestamp(raw, ' ')}'"
        id, literal = field.id, self.literal
        return (lambda raw: literal(id, convert(raw))) if convert else partial(literal, id)

    def values(self, image: bytes) -> Values:
        return dict(zip(self.fields, self._extract(image), strict=True))

    def literal(self, id: int, value: Value) -> str:
        if type(value) is int and -(1 << 59) < value < 1 << 59:
            return str(value)
        field = self.fields[id]
        if isinstance(value, bytes):
            return text_literal(_unpadded(value, field), field.charset)
        return sql.literal(value, field)

    def key(self, values: Values) -> tuple[int, ...]:
        """The fields that tell this row from the others; none if it takes all of them."""
        return self._key if all(values.get(id) is not None for id in self._key) else ()

    def condition(self, values: Values) -> str:
        if key := self.key(values):
            return " AND ".join(self._equals(id, values[id]) for id in key)
        return " AND ".join(term for id, value in values.items() for term in self._same(id, value)) or "TRUE"

    def _equals(self, id: int, value: Value) -> str:
        if isinstance(value, int | bytes):
            return f"{self.names[id]} = {self.literal(id, value)}"
        return sql.equals(self.fields[id], value, self._dialect)

    def _same(self, id: int, value: Value) -> Iterable[str]:
        """`=` overlooks case, accents, trailing spaces, trailing zeros and time zones, and so could pick a twin."""
        field, name = self.fields[id], self.names[id]
        if value is None or field.type in BLOB_TYPES:
            yield f"{name} IS {'' if value is None else 'NOT '}NULL"
            return
        if isinstance(value, Decimal) and field.type in (Type.DECFLOAT16, Type.DECFLOAT34):
            yield f"TOTALORDER({name}, {self.literal(id, value)}) = 0"
            return
        yield self._equals(id, value)
        if isinstance(value, Zoned):
            typed = f"CAST({self.literal(id, value)} AS {type_name(field)})"
            yield f"CAST({name} AS VARCHAR(99)) = CAST({typed} AS VARCHAR(99))"
        elif isinstance(value, bytes):
            if field.type == Type.VARCHAR:
                yield f"OCTET_LENGTH({name}) = {len(value)}"
            if data := _unpadded(value, field):
                yield f"CAST({name} AS VARBINARY({min(field.length, 32765)})) STARTING WITH x'{data.hex().upper()}'"


def _unpadded(data: bytes, field: Field) -> bytes:
    return data.rstrip(b" ") if field.type == Type.CHAR and field.charset != charsets.OCTETS else data


def text_literal(data: bytes, charset: int | None) -> str:
    """Readable where that is exact whatever the connection's character set, and otherwise hexadecimal."""
    if charset is None or charset == charsets.OCTETS:
        return f"x'{data.hex().upper()}'"
    if len(data) <= LONGEST_STRING:
        if data.isascii():
            return sql.text_literal(data.decode(), charset)
        text = charsets.decode_text(data, "utf-8" if charset == charsets.UTF8 else None)
        if isinstance(text, str) and text.isprintable():
            return f"_UTF8 {sql.string(text)}"
    return sql.text_literal(data, charset)


def needs_traps_off(values: Iterable[Value]) -> bool:
    """Only a cast from DECFLOAT gives a float that is not finite, and by default that cast is an error."""
    return any(type(value) is float and not math.isfinite(value) for value in values)
