"""What the segments that wait in the source directory will do to the replica."""

from collections.abc import Mapping
from hashlib import blake2b
from typing import NamedTuple

from fbreplay.journal.operations import Row, SequenceValue
from fbreplay.journal.reader import Journal
from fbreplay.planner.index import ChangeIndex
from fbreplay.planner.transactions import Transaction, changes
from fbreplay.records.formats import DecodeError
from fbreplay.sql.ddl import Ddl
from fbreplay.verification.layout import Layout

_ALL_BLOBS = -1
_Effect = tuple[int, bytes | None, int]
"""The first three members of a `NetEffect`, for one image of one change."""


class NetEffect(NamedTuple):
    """The net effect on one row."""

    copies: int
    content: bytes | None
    """A fingerprint of its last image; None if it ends up deleted."""
    blobs: int
    """A bit for each of the table's first 63 blob columns that gets a new value."""
    sure: bool


def fingerprint(text: str) -> bytes:
    return blake2b(text.encode(errors="backslashreplace"), digest_size=16).digest()


class Pending:
    """The changes that are on their way to the tables in `layouts`, and to sequences."""

    def __init__(self, layouts: Mapping[str, Layout]) -> None:
        self._layouts = layouts
        self._index = ChangeIndex[_Effect]()
        self.tables: set[str] = set()
        self.unreadable: set[str] = set()
        """Tables that DDL names, or whose rows come in another format."""
        self.has_ddl = False
        self.sequences: dict[str, int] = {}

    def close(self) -> None:
        self._index.close()

    def change(self, layout: Layout, image: bytes) -> NetEffect | None:
        """What the backlog does to the row of which this is an image, if anything."""
        net = None
        for filed in self._index.find(_key(layout, image)):
            copies, content, blobs = filed.value
            before = net or NetEffect(copies=0, content=None, blobs=0, sure=True)
            net = NetEffect(before.copies + copies, content, before.blobs | blobs, before.sure and filed.committed)
        return net

    def add_sequence(self, value: SequenceValue) -> None:
        self.sequences[value.name] = max(value.value, self.sequences.get(value.name, value.value))

    def add(self, transaction: Transaction, journal: Journal, *, sure: bool) -> None:
        for change in changes(transaction, journal):
            if not isinstance(change, Row):
                self.has_ddl = True
                named = Ddl.of(change).names
                # Under character set NONE, a name outside ASCII may be spelled in any code page.
                self.unreadable.update(name for name in self._layouts if name in named or not name.isascii())
            elif layout := self._layouts.get(change.table):
                self.tables.add(layout.name)
                try:
                    self._index.add(_effects(layout, change), committed=sure)
                except DecodeError:
                    self.unreadable.add(layout.name)


def _key(layout: Layout, image: bytes) -> tuple[str, str]:
    return layout.name, fingerprint(layout.token(image)).hex()


def _effects(layout: Layout, row: Row) -> list[tuple[Row, object, _Effect]]:
    if {len(row.old), len(row.new)} - {0, layout.format.length}:
        raise DecodeError("The image is of another format.")
    effects: list[tuple[Row, object, _Effect]] = []
    if row.old:
        effects.append((row, _key(layout, row.old), (-1, None, 0)))
    if row.new:
        blobs = _new_blobs(layout, row) if row.old else _ALL_BLOBS
        effects.append((row, _key(layout, row.new), (1, fingerprint(layout.content(row.new)), blobs)))
    return effects


def _new_blobs(layout: Layout, update: Row) -> int:
    if not layout.blobs:
        return 0
    old = layout.format.decode(update.old)
    new = layout.format.decode(update.new)
    return sum(1 << bit for bit, field in enumerate(layout.blobs[:63]) if old[field.name] != new[field.name])
