"""The operations inside a block, and their parser. No I/O."""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Final

from fbreplay.journal.segment import BEGINS, BLOCK_HEADER, ENDS, Block, DamagedSegmentError

START: Final = 1
PREPARE: Final = 2
COMMIT: Final = 3
ROLLBACK: Final = 4
CLEANUP: Final = 5
SAVE: Final = 6
RELEASE: Final = 7
UNDO: Final = 8
INSERT: Final = 9
UPDATE: Final = 10
DELETE: Final = 11
BLOB: Final = 12
SQL: Final = 13
SEQUENCE: Final = 14
SQL_WITH_CHARSET: Final = 15
ATOM: Final = 16

KINDS = {
    START: "start",
    PREPARE: "prepare",
    COMMIT: "commit",
    ROLLBACK: "rollback",
    CLEANUP: "cleanup",
    SAVE: "save",
    RELEASE: "release",
    UNDO: "undo",
    INSERT: "insert",
    UPDATE: "update",
    DELETE: "delete",
    BLOB: "blob",
    SQL: "sql",
    SEQUENCE: "sequence",
}
UTF8_CHARSET = 4
_HEAD = 9
"""The bytes ahead of a row's first image: the tag, the table and the length."""
_STREAK = 32
"""After so many rows at equal distances, the parser looks whether the rows go on like that."""


# These classes are not frozen because a frozen instance takes three times as long to build.
@dataclass(slots=True)
class Control:
    """A transaction's or savepoint's start or end."""

    tag: int
    transaction: int
    at: int


@dataclass(slots=True)
class BlobPart:
    """The pieces of one blob that lie in one block. They stay on disk, in the `size` bytes from `start`."""

    tag: int
    transaction: int
    at: int
    high: int
    low: int
    start: int
    size: int
    closed: bool


@dataclass(slots=True)
class Row:
    """One change to a row.

    An insert has `new`, a delete has `old`, an update has both; the other is empty.
    """

    tag: int
    transaction: int
    at: int
    table: str
    old: bytes
    new: bytes
    blobs: tuple[BlobPart, ...] = ()
    """The parser leaves this empty; the planner hands each row the blobs that came ahead of it."""


@dataclass(slots=True)
class Repeats(Control):
    """Rows that an outline has passed over. Each has the kind, the table and the lengths of the row `like`."""

    like: Row
    payload: bytes
    size: int
    """The bytes that each takes."""
    starts: list[int] = field(default_factory=list)
    """Where each begins in the payload, but for those in `stretches`."""
    stretches: list[range] = field(default_factory=list)
    """The same for rows that lie at equal distances."""

    @property
    def count(self) -> int:
        return len(self.starts) + sum(map(len, self.stretches))

    @property
    def image_offsets(self) -> tuple[int, int]:
        """Where the old image and the new one begin in each."""
        return _HEAD, self.size - len(self.like.new)


@dataclass(slots=True)
class Statement:
    """A DDL statement, with the user who ran it and the character set of its text."""

    tag: int
    transaction: int
    at: int
    user: str
    charset: int
    text: bytes
    search_path: str = ""
    """The schemas in which Firebird 6 looked for its unqualified names. Protocol 1 has none."""


@dataclass(slots=True)
class SequenceValue:
    """The value that a sequence has reached."""

    tag: int
    transaction: int
    at: int
    name: str
    value: int


Operation = Control | BlobPart | Row | Statement | SequenceValue
Change = Row | Statement

_U16 = struct.Struct("<H").unpack_from
_U32 = struct.Struct("<I").unpack_from
_TWO_U32 = struct.Struct("<II").unpack_from
_I64 = struct.Struct("<q").unpack_from


class DamagedBlockError(DamagedSegmentError):
    """A block does not parse. `parsed` has the operations ahead of the damage, for display only."""

    def __init__(self, path: str, at: int, problem: str, parsed: list[Operation]) -> None:
        super().__init__(path, at, problem)
        self.parsed = parsed


def parse(
    block: Block, payload: bytes, path: str, *, savepoints: bool = True, outline: bool = False
) -> list[Operation]:
    """Parse a whole block. Without `savepoints`, their starts and releases are left out, but not an undo.

    An `outline` checks as much, but the rows that repeat an earlier one's kind, table and length come as `Repeats`.
    """
    found: list[Operation] = []
    add = found.append
    atoms = list[str]()
    number = block.transaction
    base = block.at + BLOCK_HEADER.size
    size = len(payload)
    qualified = block.protocol == 2
    i = start = last_start = distance = streak = 0
    known: dict[bytes, Repeats] = {}
    every_known: list[Repeats] = []
    try:
        while i < size:
            tag = payload[i]
            start = i
            if tag == SAVE or tag == RELEASE:  # noqa: SIM109 - the hottest line; `in` is slower
                i += 1
                if savepoints:
                    add(Control(tag, number, base + start))
                continue
            if INSERT <= tag <= DELETE:
                streak = streak + 1 if start - last_start == distance else 0
                distance = start - last_start
                last_start = start
                if (
                    outline
                    and (repeats := known.get(head := payload[i : i + _HEAD]))
                    and i + repeats.size <= size
                    and (tag != UPDATE or payload.startswith(head[5:], i + (repeats.size + 5) // 2))  # second length
                ):
                    i += repeats.size
                    repeats.starts.append(start)
                    if streak >= _STREAK:
                        streak = 0
                        if more := _more_like(repeats.like, payload, start, i, distance, savepoints=savepoints):
                            repeats.stretches.append(more)
                            i = more[-1] + repeats.size
                    continue
                if qualified:
                    table, i = _name(payload, i + 1, atoms, qualified)
                    (length,) = _U32(payload, i)
                    i += 4
                else:
                    atom, length = _TWO_U32(payload, i + 1)
                    table = atoms[atom]
                    i += _HEAD
                old = b""
                new = payload[i : i + length]
                i += length
                if tag == UPDATE:
                    old = new
                    (second,) = _U32(payload, i)
                    new = payload[i + 4 : i + 4 + second]
                    i += 4 + second
                    length = min(length, second)
                elif tag == DELETE:
                    old = new
                    new = b""
                if i > size or not length:
                    raise ValueError("a record image is empty or runs past the end of its block")
                add(row := Row(tag, number, base + start, table, old, new))
                if qualified:
                    continue
                if outline:
                    if tag != UPDATE or len(old) == len(new):
                        every_known.append(Repeats(0, number, block.end, row, payload, i - start))
                        _note_shape(known, payload[start : start + _HEAD], every_known[-1])
                elif streak >= _STREAK:
                    streak = 0
                    if more := _more_like(row, payload, start, i, distance, savepoints=savepoints):
                        found += _rows_like(row, payload, more, i - start, base)
                        i += more[-1] - start
            elif START <= tag <= UNDO:
                i += 1
                _check_place(tag, block, first=start == 0, last=i == size)
                add(Control(tag, number, base + start))
            elif tag == ATOM:
                name, i = _take(payload, i + 2, payload[i + 1])
                if 0 in name or not (name or qualified):  # a search path can be empty
                    raise ValueError("a name is empty or holds zeros")
                atoms.append(name.decode())
            else:
                operation, i = _parse_rare(block, payload, i, atoms)
                add(operation)
        if block.flags & BEGINS and payload[0] != START:
            start = 0
            raise ValueError("the block is marked as a transaction's first, but does not start one")
    except (IndexError, struct.error, ValueError) as error:
        raise DamagedBlockError(path, base + start, _problem(error), found) from None
    if every_known:
        found += [repeats for repeats in every_known if repeats.starts]
    return found


def _more_like(row: Row, payload: bytes, start: int, end: int, distance: int, *, savepoints: bool) -> range:
    """Where the rows begin that follow the one from `start` to `end`, each at this distance and each of its shape.

    A statement that changes many rows leaves such a stretch. Only unwanted savepoints may lie between its rows.
    """
    gap = payload[end : start + distance]
    if len(gap) != distance - (end - start) or gap.strip(b"" if savepoints else bytes([SAVE, RELEASE])):
        return range(0)
    alike = [*range(start, start + _HEAD), *range(end, start + distance)]
    if row.tag == UPDATE:
        alike += range(end - len(row.new) - 4, end - len(row.new))
    count = 0
    most = (len(payload) - end) // distance
    while count < most:
        ahead = min(most, 4 * count + 256)
        count = min(_times_repeated(payload, at, distance, ahead + (at < end)) - (at < end) for at in alike)
        if count < ahead:
            break
    return range(start + distance, start + distance * (count + 1), distance)


def _times_repeated(payload: bytes, at: int, distance: int, most: int) -> int:
    """How often the byte at this offset stands at equal distances from there on, itself included."""
    column = payload[at : at + distance * most : distance]
    return len(column) - len(column.lstrip(column[:1]))


def _rows_like(row: Row, payload: bytes, starts: Iterable[int], size: int, base: int) -> list[Row]:
    tag = row.tag
    number = row.transaction
    table = row.table
    old_end = _HEAD + len(row.old)
    new_start = size - len(row.new)
    return [
        Row(tag, number, base + i, table, payload[i + _HEAD : i + old_end], payload[i + new_start : i + size])
        for i in starts
    ]


def _note_shape(known: dict[bytes, Repeats], head: bytes, repeats: Repeats) -> None:
    """After a table's first write, its next delete must show again: it may remove a row that was just written."""
    if head[0] != DELETE:
        for other in [other for other in known if other[0] == DELETE and other[1:5] == head[1:5]]:
            del known[other]
    known[head] = repeats


def _problem(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "a name is not UTF-8"
    if isinstance(error, ValueError):
        return str(error)
    return "an operation runs past the end of its block, or uses a name that the block has not defined"


def _check_place(tag: int, block: Block, *, first: bool, last: bool) -> None:
    if tag == START and not (first and block.flags & BEGINS):
        raise ValueError("a transaction starts in the middle of its own blocks")
    if COMMIT <= tag <= CLEANUP and not (last and block.flags & ENDS):
        raise ValueError(f"a {KINDS[tag]} stands before the end of its transaction")


def _take(payload: bytes, i: int, length: int) -> tuple[bytes, int]:
    if i + length > len(payload):
        raise IndexError
    return payload[i : i + length], i + length


def _name(payload: bytes, i: int, atoms: list[str], qualified: bool) -> tuple[str, int]:
    if not qualified:
        return _filled(atoms[_U32(payload, i)[0]]), i + 4
    schema, name = _TWO_U32(payload, i)
    return f"{_filled(atoms[schema])}.{_filled(atoms[name])}", i + 8


def _filled(name: str) -> str:
    if not name:
        raise ValueError("a name is empty")
    return name


def _parse_rare(block: Block, payload: bytes, i: int, atoms: list[str]) -> tuple[Operation, int]:
    tag = payload[i]
    number = block.transaction
    base = block.at + BLOCK_HEADER.size
    at = base + i
    if tag == BLOB:
        high, low = _TWO_U32(payload, i + 1)
        first = end = i + 9
        while True:
            (length,) = _U16(payload, end)
            end += 2 + length
            if not length or end >= len(payload):
                break
        if end > len(payload):
            raise IndexError
        return BlobPart(tag, number, at, high, low, base + first, end - first, not length), end
    if tag == SEQUENCE:
        name, i = _name(payload, i + 1, atoms, block.protocol == 2)
        return SequenceValue(tag, number, at, name, _I64(payload, i)[0]), i + 8
    if tag in (SQL, SQL_WITH_CHARSET):
        user, i = _name(payload, i + 1, atoms, qualified=False)
        charset = UTF8_CHARSET
        search_path = ""
        if tag == SQL_WITH_CHARSET:
            if block.protocol == 2:
                search_path = atoms[_U32(payload, i)[0]]
                i += 4
            charset = payload[i]
            i = i + 1
        text, i = _take(payload, i + 4, _U32(payload, i)[0])
        return Statement(SQL, number, at, user, charset, text, search_path), i
    raise ValueError(f"operation {tag} is unknown" if tag else "zeros stand where an operation should begin")


def pieces(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Split a blob part's bytes into (offset of the length, piece). The piece that closes a blob is empty."""
    i = 0
    while i < len(data):
        (length,) = _U16(data, i)
        yield i, data[i + 2 : i + 2 + length]
        i += 2 + length
