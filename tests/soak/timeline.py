"""The primary after each of its commits, and where in the journal each commit is."""

import struct
from dataclasses import dataclass
from pathlib import Path

from lab import files
from soak.reading import Contents, Rows

_BLOCK = struct.Struct("<QHHI")
_ENDS_TRANSACTION = 2


@dataclass(frozen=True)
class Commit:
    transaction: int
    published: bool
    added: Rows
    removed: Rows
    after: Contents

    @property
    def touched(self) -> Rows:
        return self.added + self.removed


class Timeline:
    """A position is a count of commits: the primary at position 3 is what its first three commits left."""

    def __init__(self, first: Contents) -> None:
        self._first = first
        self.commits: list[Commit] = []
        self.ends: dict[int, tuple[int, int]] = {}
        """The segment and offset of the block that ends each transaction, once that segment is archived."""

    @property
    def latest(self) -> Contents:
        return self.at(len(self.commits))

    def at(self, position: int) -> Contents:
        return self.commits[position - 1].after if position else self._first

    def record(self, transaction: int, after: Contents, *, published: bool) -> None:
        before = self.latest.rows
        self.commits.append(Commit(transaction, published, after.rows - before, before - after.rows, after))

    def read(self, segments: list[Path]) -> None:
        for path in segments:
            header, blocks = files.split_segment(path)
            offset = len(header)
            for block in blocks:
                transaction, _, flags, _ = _BLOCK.unpack_from(block)
                if flags & _ENDS_TRANSACTION:
                    self.ends[transaction] = (files.sequence_of(path), offset)
                offset += len(block)

    def position(self, segment: int, offset: int) -> int:
        """Just after the last commit that is journalled before this place. An offset of 0 is the segment's end."""
        place = (segment, offset) if offset else (segment + 1, 0)
        passed = [
            number for number, commit in enumerate(self.commits, 1) if self.ends.get(commit.transaction, place) < place
        ]
        return max(passed, default=0)
