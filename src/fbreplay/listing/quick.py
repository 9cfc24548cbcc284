"""The plain listing of ordinary blocks, straight from their bytes.

Making an object for each operation takes longer than writing its line. This is a short cut only: at anything unusual
it gives the whole block up to the parser, which alone decides what is damage.
"""

import struct
from collections.abc import Callable, Iterator
from functools import lru_cache

from fbreplay.journal.position import FINISHED
from fbreplay.journal.reader import Journal
from fbreplay.journal.segment import BEGINS, ENDS, Block, DamagedSegmentError, Segment
from fbreplay.listing.escapes import escape

_WINDOW = 1 << 18
_TWO_U32 = struct.Struct("<II").unpack_from
_U32 = struct.Struct("<I").unpack_from
_SEQUENCE = struct.Struct("<Iq").unpack_from


@lru_cache(maxsize=4096)
def _name(raw: bytes) -> str:
    if not raw or 0 in raw:
        raise ValueError
    return escape(raw.decode())


def plain_lines(segment: Segment) -> Iterator[list[str]]:
    out: list[str] = []
    data, base, limit = b"", 0, 0
    with Journal([segment]) as journal:
        try:
            for block in segment.blocks():
                if block.end > limit:
                    yield out
                    left = min(segment.length, segment.file_size) - (block.at & FINISHED)
                    out, data = [], journal.read(block.at, max(block.end - block.at, min(_WINDOW, left)))
                    base, limit = block.at, block.at + len(data)
                mark = len(out)
                try:
                    _walk(block, data[block.at - base : block.end - base], out.append)
                except (ValueError, IndexError, struct.error):
                    sound, out = out[:mark], []
                    yield sound
                    yield from _parsed_lines(journal, block)
        except DamagedSegmentError:
            yield out
            raise
    yield out


def _parsed_lines(journal: Journal, block: Block) -> Iterator[list[str]]:
    from fbreplay.listing.lines import LineWriter  # most segments never need the time that this takes to import
    from fbreplay.listing.selection import Selection

    for shown in Selection().read_block(journal, block):
        yield from LineWriter().lines(shown)


def _walk(block: Block, data: bytes, add: Callable[[str], None]) -> None:
    """The tags are spelled as numbers, since looking up their names would show in the time."""
    head, at, size, i = f"[{block.transaction}]", block.at & FINISHED, len(data), 16
    names: list[str] = []
    add(f"BLOCK (offset: {at})")
    if block.protocol != 1 or (data[i] == 1) != block.flags & BEGINS:
        raise ValueError
    if data[i] == 1:
        add(f"{head} START (offset: {at + i})")
        i += 1
    while i < size:
        tag = data[i]
        if tag == 6:
            add(f"{head} SAVE (offset: {at + i})")
            i += 1
        elif tag == 7:
            add(f"{head} RELEASE (offset: {at + i})")
            i += 1
        elif 9 <= tag <= 11:
            name, length = _TWO_U32(data, i + 1)
            end = i + 9 + length
            if tag == 10:
                (second,) = _U32(data, end)
                add(f"{head} UPDATE {names[name]} (orgLength: {length}, newLength: {second}) (offset: {at + i})")
                end, length = end + 4 + second, length and second
            else:
                add(f"{head} {'INSERT' if tag == 9 else 'DELETE'} {names[name]} (length: {length}) (offset: {at + i})")
            if not length:
                raise ValueError
            i = end
        elif tag == 16:
            start, i = i + 2, i + 2 + data[i + 1]
            names.append(_name(data[start:i]))
        elif tag == 3 and i + 1 == size and block.flags & ENDS:
            add(f"{head} COMMIT (offset: {at + i})")
            return
        elif tag == 14:
            name, value = _SEQUENCE(data, i + 1)
            add(f"[] SET SEQUENCE {names[name]} = {value} (offset: {at + i})")
            i += 13
        else:
            raise ValueError
    if i > size:
        raise ValueError
