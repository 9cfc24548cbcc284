"""Names and values as SQL text. Nothing from a user's data is ever put into SQL in any other way."""

import datetime as dt
import math
import re
import sys
from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal

from fbreplay.records import charsets
from fbreplay.records.formats import BLOB_TYPES, TEXT_TYPES, Field, Format, Type
from fbreplay.records.times import Zoned, iso
from fbreplay.records.values import Value

_REGULAR_NAME = re.compile(r"[A-Z][A-Z0-9_$]*")
_PLAIN_TEXT = re.compile(r"[ -~]*")
_NOT_ALWAYS_ASCII = frozenset("\\~%")  # the Japanese and Arabic sets have other characters at these bytes
_DECFLOATS = (Type.DECFLOAT16, Type.DECFLOAT34)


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


def text_literal(value: str | bytes, number: int, none_codec: str = "utf-8") -> str:
    charset = charsets.charset(number)
    if isinstance(value, str):
        if _PLAIN_TEXT.fullmatch(value) and (number <= charsets.UTF8 or _NOT_ALWAYS_ASCII.isdisjoint(value)):
            return string(value)
        value = value.encode(none_codec if number == charsets.NONE else charset.codec or "ascii")
    return f"_{charset.name} x'{value.hex().upper()}'"


def _float(value: float, field: Field) -> str:
    if 0 < abs(value) < sys.float_info.min:  # the cast below would make these zero
        return f"{_float(value * 2**60, field)} / {_float(2.0**60, field)}"
    # The engine's reading of a literal such as 1.1e300 can be off in the last bit; its DECFLOAT cast is exact.
    text = repr(value) if math.isfinite(value) else str(Decimal(value))
    double = f"CAST(CAST('{text}' AS DECFLOAT(34)) AS DOUBLE PRECISION)"
    return f"CAST({double} AS FLOAT)" if field.type == Type.FLOAT else double


def _exact(value: int | Decimal, field: Field) -> str:
    if field.type in _DECFLOATS:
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


def matching(format: Format, image: bytes, ids: Iterable[int] | None = None, dialect: int = 3) -> str:
    """A condition that holds for rows with this image's values in the given fields, or in all but the blobs."""
    row = format.decode(image)
    fields = format.fields if ids is None else [format.by_id[id] for id in ids if id in format.by_id]
    terms = [
        equals(field, _as_stored(field, row[field.name], image), dialect)
        for field in fields
        if field.type not in BLOB_TYPES
    ]
    return " AND ".join(terms) or "TRUE"


def _as_stored(field: Field, value: Value, image: bytes) -> Value:
    """Text that is not ASCII as its own bytes, since a codec need not give back the bytes that it read."""
    if field.type not in TEXT_TYPES or not isinstance(value, str) or value.isascii():
        return value
    raw = field.text_in(image)
    return raw.rstrip(b" ") if field.type == Type.CHAR else raw


def equals(field: Field, value: Value, dialect: int = 3) -> str:
    name = quote(field.name, dialect)
    if value is None:
        return f"{name} IS NULL"
    if field.type in _DECFLOATS and isinstance(value, Decimal):
        return _equals_decfloat(name, value, field)
    if isinstance(value, float) and not math.isfinite(value):
        return _equals_not_finite(name, value, field)
    return f"{name} = ({literal(value, field)})"


def _equals_not_finite(name: str, value: float, field: Field) -> str:
    """No expression has these values. A NaN differs from itself, but can pass for more than any number."""
    if math.isnan(value):
        return f"{name} <> {name}"
    limit = _float(math.copysign(sys.float_info.max, value), replace(field, type=Type.DOUBLE))
    return f"({name} = {name} AND {name} {'>' if value > 0 else '<'} {limit})"


def _equals_decfloat(name: str, value: Decimal, field: Field) -> str:
    """Under `=`, a NaN in any row either raises an error or equals everything, so it must not get that far."""
    if value.is_nan():
        return f"TOTALORDER({name}, {_exact(value, field)}) = 0"
    low, high = (f"TOTALORDER({name}, {_exact(Decimal(end), field)})" for end in ("-Infinity", "Infinity"))
    return f"({low} >= 0 AND {high} <= 0 AND {name} = {_exact(value, field)})"
