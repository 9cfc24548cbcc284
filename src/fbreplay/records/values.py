"""The values that a field can hold, and how they are shown."""

import datetime as dt
import math
from collections.abc import Mapping
from decimal import Decimal
from typing import NamedTuple

from fbreplay.records.times import Zoned, iso


class BlobId(NamedTuple):
    """The id by which a record image refers to a blob."""

    high: int
    low: int

    def __str__(self) -> str:
        return f"{self.high}:{self.low}"


Value = bool | int | float | Decimal | str | bytes | dt.date | dt.time | dt.datetime | Zoned | BlobId | None
JsonValue = bool | int | float | str | None


class _Number(str):
    """A number that JSON carries as a string, to keep it exact."""


class _Blob(str):
    """A blob's id, not its content."""


class Hexadecimal(str):
    """Bytes, written in upper-case hexadecimal."""


def to_json(value: Value) -> JsonValue:
    """Exact decimals become strings, bytes become hexadecimal, and dates ISO 8601."""
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(Decimal(value))
    if isinstance(value, bytes):
        return Hexadecimal(value.hex().upper())
    if isinstance(value, dt.datetime | dt.time):
        return iso(value)
    if isinstance(value, Decimal) and value.is_finite() and -38 <= int(value.as_tuple().exponent) <= 0:
        return _Number(f"{value:f}")
    if isinstance(value, Decimal):
        return _Number(value)
    return _Blob(value) if isinstance(value, BlobId) else str(value)


def row_to_json(row: Mapping[str, Value]) -> dict[str, JsonValue]:
    return {name: to_json(value) for name, value in row.items()}


def show(value: JsonValue, limit: int = 60) -> str:
    """A value for a person to read, spelled much as SQL spells it."""
    if value is None:
        return "NULL"
    if isinstance(value, _Blob):
        return f"<blob {value}>"
    if isinstance(value, _Number) or not isinstance(value, str):
        return str(value).upper() if isinstance(value, bool) else str(value)
    text = value if len(value) <= limit else value.rstrip(" ")
    return "'" + text[:limit].replace("'", "''") + ("'" if len(text) <= limit else "...'")


def show_row(row: Mapping[str, JsonValue]) -> str:
    return ", ".join(f"{name} = {show(value)}" for name, value in row.items())
