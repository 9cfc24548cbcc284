"""Names and values as SQL text. Nothing from a user's data is ever put into SQL in any other way."""

import datetime as dt
import math
import re
from collections.abc import Iterable
from decimal import Decimal

from fbreplay.records import charsets
from fbreplay.records.formats import BLOB_TYPES, Field, Format, Type
from fbreplay.records.times import Zoned, iso
from fbreplay.records.values import Value

_REGULAR_NAME = re.compile(r"[A-Z][A-Z0-9_$]*")
_PLAIN_TEXT = re.compile(r"[ -~]*")


def quote(name: str, dialect: int = 3) -> str:
    """Dialect 1 has no quoted names, and so none that need quotes."""
    return name if dialect == 1 and _REGULAR_NAME.fullmatch(name) else '"' + name.replace('"', '""') + '"'


def string(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def literal(value: Value, field: Field) -> str:
    """An ASCII expression with exactly this value."""
    if value is None:
        return "NULL"
    if isinstance(value, str | bytes):
        return text_literal(value, charsets.OCTETS if field.charset is None else field.charset)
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


def text_literal(value: str | bytes, number: int) -> str:
    charset = charsets.charset(number)
    if isinstance(value, str):
        if _PLAIN_TEXT.fullmatch(value):
            return string(value)
        value = value.encode(charset.codec or "ascii")
    return f"_{charset.name} x'{value.hex().upper()}'"


def _float(value: float, field: Field) -> str:
    # The engine's reading of a literal such as 1.1e300 can be off in the last bit; its DECFLOAT cast is exact.
    text = repr(value) if math.isfinite(value) else str(Decimal(value))
    double = f"CAST(CAST('{text}' AS DECFLOAT(34)) AS DOUBLE PRECISION)"
    return f"CAST({double} AS FLOAT)" if field.type == Type.FLOAT else double


def _exact(value: int | Decimal, field: Field) -> str:
    if field.type in (Type.DECFLOAT16, Type.DECFLOAT34):
        return f"CAST('{value}' AS DECFLOAT({16 if field.type == Type.DECFLOAT16 else 34}))"
    text = f"{value:f}" if isinstance(value, Decimal) else str(value)
    if len(text) > 18:  # long literals are read as DECFLOAT or DOUBLE by some versions
        return f"CAST('{text}' AS NUMERIC(38, {-field.scale}))"
    return text


def _zoned(value: Zoned) -> str:
    # From UTC, since a wall clock in the repeated autumn hour names two moments.
    if value.days is None:
        return f"TIME '{iso(value.utc.time())} +00:00' AT TIME ZONE {string(value.zone)}"
    return f"TIMESTAMP '{iso(value.utc).replace('T', ' ')} +00:00' AT TIME ZONE {string(value.zone)}"


def matching(format: Format, image: bytes, ids: Iterable[int] | None = None, dialect: int = 3) -> str:
    """A condition that holds for rows with this image's values in the given fields, or in all but the blobs."""
    row = format.decode(image)
    fields = format.fields if ids is None else [format.by_id[id] for id in ids if id in format.by_id]
    terms = [equals(field, row[field.name], dialect) for field in fields if field.type not in BLOB_TYPES]
    return " AND ".join(terms) or "TRUE"


def equals(field: Field, value: Value, dialect: int = 3) -> str:
    name = quote(field.name, dialect)
    return f"{name} IS NULL" if value is None else f"{name} = ({literal(value, field)})"
