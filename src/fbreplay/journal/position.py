"""Places in the journal.

A position is one integer, the segment number above a 32-bit offset, so that positions compare in journal order
and cost nothing to carry on each of a million operations.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

FINISHED = 0xFFFF_FFFF
"""The offset that stands for "after the last block". The control file writes it as 0."""

END = 1 << 96
"""Later than every position."""


def position(segment: int, offset: int) -> int:
    return segment << 32 | offset


def segment_of(at: int) -> int:
    return at >> 32


def offset_of(at: int) -> int:
    return at & FINISHED


def split(at: int) -> tuple[int, int]:
    """Segment and offset as the control file has them."""
    offset = offset_of(at)
    return segment_of(at), 0 if offset == FINISHED else offset


def describe(at: int) -> str:
    segment, offset = split(at)
    return f"segment {segment}, offset {offset}" if offset else f"the end of segment {segment}"


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """How far a replica has got.

    Every transaction that ends before `at` is dealt with. `open` maps the others that have begun to their first
    segments.
    """

    at: int
    open: Mapping[int, int] = field(default_factory=dict)

    @property
    def next_segment(self) -> int:
        """The first that has not been applied to its end."""
        return segment_of(self.at) + (offset_of(self.at) == FINISHED)


NOWHERE = Checkpoint(position(0, FINISHED))
"""Stands in for a position that is not known."""
