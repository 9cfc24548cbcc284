"""Names and values as SQL text."""

import datetime as dt
import math
import re
import struct
import sys
from collections.abc import Sequence
from decimal import Decimal

from fbreplay.records import charsets
from fbreplay.records.formats import TEXT_TYPES, Field, Format, Type
from fbreplay.records.times import Zoned, iso
from fbreplay.records.values import Value

_REGULAR_NAME = re.compile(r"[A-Z][A-Z0-9_$]*")
_PLAIN_TEXT = re.compile(rb"[ -~]*")
_NOT_ALWAYS_ASCII = frozenset(b"\\~%")  # the Japanese and Arabic sets have other characters at these bytes
DECFLOATS = (Type.DECFLOAT16, Type.DECFLOAT34)
LONGEST_PLAIN_TEXT = 8_000
"""In bytes. Longer text is written in hexadecimal: over a UTF8 connection, a plain literal has 16,383 characters."""


def quote(name: str, dialect: int = 3) -> str:
    """Dialect 1 has no quoted names, and so none that need quotes."""
    return name if dialect == 1 and _REGULAR_NAME.fullmatch(name) else '"' + name.replace('"', '""') + '"'


def string(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def literal(value: Value, field: Field, none_codec: str = "utf-8") -> str:
    """An ASCII expression with exactly this value. `none_codec` is that of the format that decoded it."""
    if value is None:
        return "NULL"
    if isinstance(value, str | bytes):
        return text_literal(value, charsets.OCTETS if field.charset is None else field.charset, none_codec)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return _float(value, field)
    if isinstance(value, int | Decimal):
        return _exact(value, field)
    if isinstance(value, Zoned):
        return _zoned(value)
    if isinstance(value, dt.datetime):
        return f"TIMESTAMP '{iso(value).replace('T', ' ')}'"
    if isinstance(value, dt.time):
        return f"TIME '{iso(value)}'"
    if isinstance(value, dt.date):
        return f"DATE '{value}'"
    raise TypeError(f"{field.name} holds a blob, which has no literal")


def is_plain_text(data: bytes) -> bool:
    """Is it the same text in every character set, and short enough for a plain literal?"""
    return len(data) <= LONGEST_PLAIN_TEXT and data.isascii() and _NOT_ALWAYS_ASCII.isdisjoint(data)


def text_literal(value: str | bytes, number: int, none_codec: str = "utf-8", *, readable: bool = False) -> str:
    """Text in the character set of this number. With `readable`, UTF-8 that is not ASCII is spelled out too."""
    charset = charsets.charset(number)
    if isinstance(value, str):
        value = value.encode(none_codec if number == charsets.NONE else charset.codec or "ascii")
    if number == charsets.OCTETS:
        return f"x'{value.hex().upper()}'"
    if len(value) <= LONGEST_PLAIN_TEXT:
        if _PLAIN_TEXT.fullmatch(value) and (number <= charsets.UTF8 or _NOT_ALWAYS_ASCII.isdisjoint(value)):
            return string(value.decode())
        text = charsets.decode_text(value, "utf-8") if readable and number == charsets.UTF8 else None
        if isinstance(text, str) and text.isprintable():
            return f"_UTF8 {string(text)}"
    return f"_{charset.name} x'{value.hex().upper()}'"


def _float(value: float, field: Field) -> str:
    if field.type == Type.FLOAT:  # its shortest spelling, read as a double, can lie past the largest FLOAT
        (value,) = struct.unpack("<f", struct.pack("<f", value))
    if 0 < abs(value) < sys.float_info.min:  # the cast below would make these zero
        return f"{_float(value * 2**60, field)} / {_float(2.0**60, field)}"
    # The engine's reading of a literal such as 1.1e300 can be off in the last bit; its DECFLOAT cast is exact.
    text = repr(value) if math.isfinite(value) else str(Decimal(value))
    double = f"CAST(CAST('{text}' AS DECFLOAT(34)) AS DOUBLE PRECISION)"
    return f"CAST({double} AS FLOAT)" if field.type == Type.FLOAT else double


def _exact(value: int | Decimal, field: Field) -> str:
    if field.type in DECFLOATS:
        return f"CAST('{value}' AS DECFLOAT({16 if field.type == Type.DECFLOAT16 else 34}))"
    text = f"{value:f}" if isinstance(value, Decimal) else str(value)
    if len(text) > 18:  # long literals are read as DECFLOAT or DOUBLE by some versions
        return f"CAST('{text}' AS NUMERIC(38, {-field.scale}))"
    return text


def _zoned(value: Zoned) -> str:
    # From UTC, since a wall clock in the repeated autumn hour names two moments.
    if value.days is None:
        return f"TIME '{iso(value.utc.time())} +00:00' AT TIME ZONE {string(value.zone)}"
    try:
        moment = f"{iso(value.utc).replace('T', ' ')} +00:00"
    except OverflowError:  # in UTC, the calendar's first and last hours can lie outside it
        return string(f"{iso(value.local()[0]).replace('T', ' ')} {value.zone}")  # a typed one cannot be stored
    return f"TIMESTAMP '{moment}' AT TIME ZONE {string(value.zone)}"


def stored_values(format: Format, image: bytes, ids: Sequence[int]) -> list[Value]:
    """These fields' values, with text as its own bytes: a codec need not give back the bytes that it read."""
    values = format.extractor(ids)(image)
    for index, id in enumerate(ids):
        if values[index] is not None and format.by_id[id].type in TEXT_TYPES:
            values[index] = format.by_id[id].unpadded_in(image)
    return values


def drop_key(table: str, constraint: str | None, index: str, dialect: int) -> str:
    """The statement that drops a constraint, or else an index that no constraint owns."""
    if constraint:
        return f"ALTER TABLE {quote(table, dialect)} DROP CONSTRAINT {quote(constraint, dialect)}"
    return f"DROP INDEX {quote(index, dialect)}"
