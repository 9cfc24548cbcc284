"""A run of segments, read as one journal."""

from collections.abc import Iterable, Iterator
from typing import BinaryIO, Self

from fbreplay.errors import FormatError, unreadable
from fbreplay.journal.operations import BlobPart, Operation, parse
from fbreplay.journal.position import END, FINISHED, offset_of, position, segment_of
from fbreplay.journal.segment import BLOCK_HEADER, HEADER, Block, DamagedSegmentError, Segment

_OPEN_FILES = 8


class Journal:
    """Random access to blocks by position. It keeps a few files open; close it, or use `with`."""

    def __init__(self, segments: Iterable[Segment]) -> None:
        self.segments = {segment.sequence: segment for segment in sorted(segments, key=lambda s: s.sequence)}
        self._names = {sequence: str(segment.path) for sequence, segment in self.segments.items()}
        self._files: dict[int, BinaryIO] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()

    def blocks(self, start: int = 0, stop: int = END) -> Iterator[Block]:
        """The blocks from the one at `start` up to the one at `stop`, which is left out."""
        for sequence, segment in self.segments.items():
            if sequence < segment_of(start):
                continue
            first = max(offset_of(start), HEADER.size) if sequence == segment_of(start) else HEADER.size
            if position(sequence, first) >= stop:
                return
            for block in segment.blocks(first):
                yield block
                if block.end >= stop:
                    return

    def operations(self, block: Block, *, savepoints: bool = False, outline: bool = False) -> list[Operation]:
        start = block.at + BLOCK_HEADER.size
        payload = self.read(start, block.end - start)
        return parse(block, payload, self._names[block.at >> 32], savepoints=savepoints, outline=outline)

    def raw(self, block: Block) -> bytes:
        return self.read(block.at, block.end - block.at)

    def blob(self, part: BlobPart) -> bytes:
        return self.read(part.start, part.size)

    def read(self, at: int, size: int) -> bytes:
        sequence = at >> 32
        file = self._files.get(sequence) or self._open(sequence)
        try:
            file.seek(at & FINISHED)
            data = file.read(size)
        except OSError as error:
            raise unreadable(self._names[sequence], error) from error
        if len(data) != size:
            hint = "Wait until it has been copied whole, and run the command again."
            raise FormatError(self._names[sequence], offset_of(at), "the file shrank while it was being read", hint)
        return data

    def _open(self, sequence: int) -> BinaryIO:
        if len(self._files) >= _OPEN_FILES:
            self._files.pop(next(iter(self._files))).close()
        file = self._files[sequence] = self.segments[sequence].open()
        return file

    def settle(self, at: int) -> int:
        """Spell the end of a segment in one way, so that equal places compare equal."""
        segment = self.segments.get(segment_of(at))
        return at | FINISHED if segment and offset_of(at) == segment.length else at

    def size(self, start: int, stop: int = END) -> int:
        """The bytes of blocks between two positions."""
        total = 0
        for sequence, segment in self.segments.items():
            low = max(start, position(sequence, HEADER.size))
            high = min(stop, position(sequence, segment.length))
            total += max(0, high - low)
        return total


def damage_in(segment: Segment) -> DamagedSegmentError | None:
    """Parse the whole segment, and return the first damage in it."""
    try:
        with Journal([segment]) as journal:
            for block in journal.blocks():
                journal.operations(block)
    except DamagedSegmentError as damage:
        return damage
    return None
