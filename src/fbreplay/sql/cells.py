"""Many values in one literal: each is a cell of fixed width in an ASCII text, which PSQL reads in a loop.

A statement for each row would take longer than the row's change. Types whose text would not give back the very same
value have no cell, and need a literal.
"""

from fbreplay.records.charsets import charset
from fbreplay.records.formats import INTEGER_TYPES, TEXT_TYPES, Field, Format, Type
from fbreplay.records.values import to_json

CELL_TYPES = (*INTEGER_TYPES, *TEXT_TYPES, Type.BOOLEAN, Type.DATE, Type.TIME, Type.TIMESTAMP)
_EMPTY_TEXT = "-"


def cells_of(format: Format, field: Field, images: list[bytes]) -> list[str]:
    """This field's cell for each image. A cell is safe inside quotes, and that of NULL is empty."""
    if field.type in TEXT_TYPES:
        return ["" if field.is_null(image) else field.unpadded_in(image).hex() or _EMPTY_TEXT for image in images]
    values = format.column(field.id)(images)
    if field.is_whole_number:
        return ["" if value is None else str(value) for value in values]
    texts = ["" if value is None else str(to_json(value)) for value in values]
    return [text.replace("T", " ") for text in texts] if field.type == Type.TIMESTAMP else texts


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
