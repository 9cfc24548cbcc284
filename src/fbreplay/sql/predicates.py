"""Conditions on a row's values. `equals` compares as an index does; `same_value` compares exactly."""

import hashlib
import math
import sys
from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal

from fbreplay.records import charsets
from fbreplay.records.formats import BLOB_TYPES, TEXT_TYPES, Field, Format, Type
from fbreplay.records.times import Zoned
from fbreplay.records.typenames import type_name
from fbreplay.records.values import Value
from fbreplay.sql.literals import DECFLOATS, LONGEST_PLAIN_TEXT, literal, quote, stored_values

_LONGEST_VARCHAR = 32_765
_TERMS_IN_A_GROUP = 50


def all_of(terms: Iterable[str]) -> str:
    """The terms joined by AND. Many are nested in groups, since the engine recurses once for each AND in a row."""
    listed = list(terms)
    if len(listed) <= _TERMS_IN_A_GROUP:
        return " AND ".join(listed) or "TRUE"
    starts = range(0, len(listed), _TERMS_IN_A_GROUP)
    return all_of(f"({all_of(listed[start : start + _TERMS_IN_A_GROUP])})" for start in starts)


def matching(format: Format, image: bytes, ids: Iterable[int] | None = None, dialect: int = 3) -> str:
    """A condition that holds for rows which equal this image in the given fields, or in all but the blobs."""
    fields = format.fields if ids is None else [format.by_id[id] for id in ids if id in format.by_id]
    fields = [field for field in fields if field.type not in BLOB_TYPES]
    values = stored_values(format, image, [field.id for field in fields])
    return all_of(equals(field, value, dialect) for field, value in zip(fields, values, strict=True))


def same_row(format: Format, newest: Format, image: bytes, dialect: int) -> str:
    """A condition that holds for rows with exactly this image's values. `newest` is the table's format now.

    Of a blob or an array it compares only whether it is NULL, since an image does not hold the content.
    """
    fields = [field for field in format.fields if field.id in newest.by_id]
    values = stored_values(format, image, [field.id for field in fields])
    pairs = zip(fields, values, strict=True)
    return all_of(same_value(field, value, dialect, newest.by_id[field.id]) for field, value in pairs)


def equals(field: Field, value: Value, dialect: int = 3) -> str:
    """SQL's `=`. It overlooks trailing blanks and zeros, time zones, and whatever the collation overlooks."""
    name = quote(field.name, dialect)
    if value is None:
        return f"{name} IS NULL"
    if field.type in DECFLOATS and isinstance(value, Decimal):
        return _equals_decfloat(name, value, field)
    if isinstance(value, float) and not math.isfinite(value):
        return _equals_not_finite(name, value, field)
    return f"{name} = ({literal(value, field)})"


def same_value(field: Field, value: Value, dialect: int, column: Field | None = None) -> str:
    """Holds for this value and for no twin of it. Text must be given as its bytes, as `stored_values` gives it.

    `column` is the field as the table has it now. If its type has changed, so has the spelling, and `=` must do.
    """
    column = column or field
    name = quote(field.name, dialect)
    if value is None:
        return f"{name} IS NULL"
    if field.type in BLOB_TYPES:
        return f"{name} IS NOT NULL"
    equal = equals(field, value, dialect)
    if (column.type, column.charset) != (field.type, field.charset):
        return equal
    if isinstance(value, bytes) and field.type in TEXT_TYPES:
        if (column.type, column.charset) == (Type.CHAR, charsets.OCTETS):
            value = value.ljust(column.length, b"\0")
        same_bytes = f"{_text_hash(name, column)} = x'{hashlib.sha256(value).hexdigest()}'"
        return same_bytes if len(value) > LONGEST_PLAIN_TEXT else f"{equal} AND {same_bytes}"
    if field.type in DECFLOATS:
        return f"{equal} AND TOTALORDER({name}, {literal(value, field)}) = 0"
    if isinstance(value, Zoned):
        typed = f"CAST({literal(value, field)} AS {type_name(field)})"
        return f"{equal} AND CAST({name} AS VARCHAR(99)) = CAST({typed} AS VARCHAR(99))"
    if isinstance(value, float) and value == 0:
        sign = "" if math.copysign(1, value) < 0 else "NOT "
        return f"{equal} AND CAST(CAST({name} AS DECFLOAT(34)) AS VARCHAR(99)) {sign}STARTING WITH '-'"
    return equal


def blob_hash(field: Field, dialect: int) -> str:
    """The SHA-256 of a blob's or an array's bytes. An array's are those that the journal carries for it."""
    name = quote(field.name, dialect)
    content = f"CAST({name} AS BLOB SUB_TYPE 0)" if field.type == Type.ARRAY else name
    return f"CRYPT_HASH({content} USING SHA256)"


def _text_hash(name: str, column: Field) -> str:
    length = column.length - 2 * (column.type == Type.VARCHAR)
    target = f"VARBINARY({length})" if length <= _LONGEST_VARCHAR else "BLOB SUB_TYPE 0"
    raw = f"CAST({name} AS {target})"
    if column.type == Type.CHAR and column.charset != charsets.OCTETS:
        raw = f"TRIM(TRAILING x'20' FROM {raw})"
    return f"CRYPT_HASH({raw} USING SHA256)"


def _equals_not_finite(name: str, value: float, field: Field) -> str:
    """No expression has these values. A NaN differs from itself, but can pass for more than any number."""
    if math.isnan(value):
        return f"{name} <> {name}"
    limit = literal(math.copysign(sys.float_info.max, value), replace(field, type=Type.DOUBLE))
    return f"({name} = {name} AND {name} {'>' if value > 0 else '<'} {limit})"


def _equals_decfloat(name: str, value: Decimal, field: Field) -> str:
    """Under `=`, a NaN in any row either raises an error or equals everything, so it must not get that far."""
    if value.is_nan():
        return f"TOTALORDER({name}, {literal(value, field)}) = 0"
    low, high = (f"TOTALORDER({name}, {literal(Decimal(end), field)})" for end in ("-Infinity", "Infinity"))
    return f"({low} >= 0 AND {high} <= 0 AND {name} = {literal(value, field)})"
