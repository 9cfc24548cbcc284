"""Many values in one literal: each is a cell of fixed width in an ASCII text, which PSQL reads in a loop.

A statement for each row would take longer than the row's change. Types whose text would not give back the very same
value have no cell, and need a literal.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain

from fbreplay.records.charsets import charset
from fbreplay.records.formats import INTEGER_TYPES, TEXT_TYPES, Field, Format, Type
from fbreplay.records.strips import Strip
from fbreplay.records.values import to_json

_CELL_TYPES = (*INTEGER_TYPES, *TEXT_TYPES, Type.BOOLEAN, Type.DATE, Type.TIME, Type.TIMESTAMP)
_EMPTY_TEXT = "-"
_LONGEST_TEXT = 32_000


def have_cells(format: Format, fields: Iterable[Field]) -> bool:
    """Can these columns' values be written as cells, from images of this format?"""
    return all(
        field.type in _CELL_TYPES and field.id in format.by_id and format.by_id[field.id].shape == field.shape
        for field in fields
    )


def keys_in(format: Format, fields: Iterable[Field], images: list[bytes]) -> Iterator["Cells"]:
    """For each image, its cells in these fields."""
    return zip(*(_cells_of(format, format.by_id[field.id], images) for field in fields), strict=True)


def _cells_of(format: Format, field: Field, images: list[bytes]) -> list[str]:
    """This field's cell for each image. A cell is safe inside quotes, and that of NULL is empty."""
    if field.type in TEXT_TYPES:
        return ["" if field.is_null(image) else field.unpadded_in(image).hex() or _EMPTY_TEXT for image in images]
    values = format.column(field.id, Strip.of(images))
    if field.is_whole_number:
        return ["" if value is None else str(value) for value in values]
    texts = ["" if value is None else str(to_json(value)) for value in values]
    return [text.replace("T", " ") for text in texts] if field.type == Type.TIMESTAMP else texts


def _cell_width(cells: Iterable[str]) -> int:
    """Even, since HEX_DECODE takes no type of an odd length."""
    longest = max(map(len, cells))
    return longest + 2 - longest % 2


def _cell_value(field: Field, cell: str, width: int) -> str:
    """An expression for the value in a cell. `cell` is an expression for its text."""
    value = f"NULLIF({cell}, '')"
    if field.type not in TEXT_TYPES:
        return value
    digits = f"TRIM(REPLACE({value}, '{_EMPTY_TEXT}', ''))"
    raw = f"HEX_DECODE(CAST({digits} AS VARCHAR({width}) CHARACTER SET ASCII))"
    return f"CAST({raw} AS VARCHAR({width // 2}) CHARACTER SET {charset(field.sub_type & 0xFF).name})"


Cells = tuple[str, ...]
"""One key: a cell for each of its fields."""


@dataclass(frozen=True, slots=True)
class Loop:
    """PSQL that goes through some keys. It has each field's value in the variable K and the field's id."""

    keys: list[Cells]
    declarations: str
    _opening: str
    _closing: str

    def over(self, body: str) -> str:
        return f"{self._opening} {body} {self._closing}"


def loops(fields: Sequence[Field], types: Sequence[str], keys: Iterable[Cells]) -> list[Loop]:
    """Each of these keys is in one of the loops. There are none if a key is too long for a literal."""
    distinct = list(dict.fromkeys(keys))
    widths = [_cell_width(column) for column in zip(*distinct, strict=True)]
    record = sum(widths)
    if not 0 < record <= _LONGEST_TEXT:
        return []
    declared = " ".join(f"DECLARE K{field.id} {type};" for field, type in zip(fields, types, strict=True))
    assigned = ""
    for field, width, offset in zip(fields, widths, accumulate(widths, initial=0), strict=False):
        assigned += f" K{field.id} = {_cell_value(field, f'SUBSTRING(S FROM I + {offset} FOR {width})', width)};"
    layout = "".join(f"%-{width}s" for width in widths)
    step = _LONGEST_TEXT // record
    found = []
    for start in range(0, len(distinct), step):
        some = distinct[start : start + step]
        text = (layout * len(some)) % tuple(chain.from_iterable(some))
        literal = f"DECLARE S VARCHAR({len(text)}) CHARACTER SET ASCII = _ASCII '{text}'; DECLARE I INTEGER = 1;"
        opening = f"WHILE (I < {len(text)}) DO BEGIN{assigned}"
        found.append(Loop(some, f"{literal} {declared}", opening, f"I = I + {record}; END"))
    return found
