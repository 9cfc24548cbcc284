"""Many values in one literal: each is a cell of fixed width in an ASCII text, which PSQL reads in a loop.

A statement for each row would take longer than the row's change. Types whose text would not give back the very same
value have no cell, and need a literal.
"""

from collections.abc import Callable

from fbreplay.records.charsets import charset
from fbreplay.records.formats import INTEGER_TYPES, TEXT_TYPES, Field, Format, Type
from fbreplay.records.values import to_json

CELL_TYPES = (*INTEGER_TYPES, *TEXT_TYPES, Type.BOOLEAN, Type.DATE, Type.TIME, Type.TIMESTAMP)
_EMPTY_TEXT = "-"

WriteCell = Callable[[bytes], str]


def cell_writer(format: Format, field: Field) -> WriteCell:
    """A function from an image to this field's cell, which is safe inside quotes. NULL gives an empty cell."""
    extract = format.extractor([field.id])
    is_timestamp = field.type == Type.TIMESTAMP

    def plain(image: bytes) -> str:
        (value,) = extract(image)
        if type(value) is int:
            return str(value)
        if value is None:
            return ""
        text = str(to_json(value))
        return text.replace("T", " ") if is_timestamp else text

    def hexadecimal(image: bytes) -> str:
        if field.is_null(image):
            return ""
        return field.unpadded_in(image).hex() or _EMPTY_TEXT

    return hexadecimal if field.type in TEXT_TYPES else plain


def cell_width(cells: list[str]) -> int:
    """Even, since HEX_DECODE takes no type of an odd length."""
    longest = max(map(len, cells))
    return longest + 2 - longest % 2


def cell_value(field: Field, cell: str, width: int) -> str:
    """An expression for the value in a cell. `cell` is an expression for its text."""
    value = f"NULLIF({cell}, '')"
    if field.type not in TEXT_TYPES:
        return value
    digits = f"TRIM(REPLACE({value}, '{_EMPTY_TEXT}', ''))"
    raw = f"HEX_DECODE(CAST({digits} AS VARCHAR({width}) CHARACTER SET ASCII))"
    return f"CAST({raw} AS VARCHAR({width // 2}) CHARACTER SET {charset(field.sub_type & 0xFF).name})"
