"""A row of the open replica transaction, as values for the decision log. It can only come back as text."""

from decimal import Decimal

from fbreplay import sql
from fbreplay.records import charsets
from fbreplay.records.formats import BLOB_TYPES, INTEGER_TYPES, TEXT_TYPES, Field, Format, Type
from fbreplay.records.values import JsonValue, to_json

_LONGEST_HEX = 8_000


def as_text(format: Format, dialect: int) -> str:
    """An expression for the whole row. A blob is given by its size, and a time in the engine's spelling."""
    parts = [f"COALESCE({_as_text(field, sql.quote(field.name, dialect))}, '-')" for field in format.fields]
    return " || ',' || ".join(["CAST('' AS BLOB SUB_TYPE TEXT CHARACTER SET ASCII)", *parts])


def cells(text: str) -> list[str | None]:
    """The text of each field, or None for a NULL. That of a text field is its bytes in hexadecimal."""
    return [None if cell == "-" else cell.strip() for cell in text.split(",")[1:]]


def from_text(format: Format, text: str) -> dict[str, JsonValue]:
    pairs = zip(format.fields, cells(text), strict=True)
    return {field.name: None if cell is None else _from_text(field, cell) for field, cell in pairs}


def _as_text(field: Field, name: str) -> str:
    if field.type in TEXT_TYPES:
        short = f"VARCHAR({field.length}) CHARACTER SET OCTETS"
        return f"HEX_ENCODE(CAST({name} AS {short if field.length <= _LONGEST_HEX else 'BLOB SUB_TYPE 0'}))"
    if field.type in BLOB_TYPES:
        shown = f"'<blob of ' || OCTET_LENGTH({name}) || ' bytes>'" if field.type == Type.BLOB else "'<array>'"
        return f"IIF({name} IS NULL, NULL, {shown})"
    plain = f"CAST({name} AS VARCHAR(80) CHARACTER SET ASCII)"
    if field.type == Type.DOUBLE:  # the plain cast gives 16 digits, one too few
        return f"IIF({name} = {name} AND ABS({name}) < 1e308, CAST(CAST({name} AS DECFLOAT) AS VARCHAR(80)), {plain})"
    return plain


def _from_text(field: Field, text: str) -> JsonValue:
    if field.type in TEXT_TYPES:
        value = charsets.decode_text(bytes.fromhex(text), charsets.charset(field.sub_type & 0xFF).codec or None)
        fixed = field.type == Type.CHAR and isinstance(value, str)
        return to_json(str(value).rstrip(" ").ljust(field.characters) if fixed else value)
    if field.type in INTEGER_TYPES or field.type in (Type.DECFLOAT16, Type.DECFLOAT34):
        return to_json(int(text) if field.type in INTEGER_TYPES and not field.scale else Decimal(text))
    if field.type in (Type.FLOAT, Type.DOUBLE):
        return to_json(float(text))
    if field.type == Type.BOOLEAN:
        return text == "TRUE"
    return text.replace(" ", "T", 1) if field.type in (Type.TIMESTAMP, Type.TIMESTAMP_TZ) else text
