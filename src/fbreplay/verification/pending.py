"""What the segments that wait in the source directory will do to the replica."""

import sqlite3
from collections.abc import Mapping
from hashlib import blake2b
from typing import NamedTuple

from fbreplay.journal.operations import Row, SequenceValue
from fbreplay.journal.reader import Journal
from fbreplay.planner.transactions import Transaction, changes
from fbreplay.records.formats import DecodeError
from fbreplay.sql.ddl import Ddl
from fbreplay.verification.layout import Layout

_ALL_BLOBS = -1
_NOTE = """INSERT INTO change VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (tab, token) DO UPDATE
           SET copies = copies + excluded.copies, content = excluded.content, blobs = blobs | excluded.blobs,
               sure = sure AND excluded.sure"""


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
    """Only the tables in `layouts` are indexed, in a temporary database that spills to disk."""

    def __init__(self, layouts: Mapping[str, Layout]) -> None:
        self._layouts = layouts
        self._index = sqlite3.connect("")
        self._index.execute("CREATE TABLE change (tab, token, copies, content, blobs, sure, PRIMARY KEY (tab, token))")
        self.tables: set[str] = set()
        self.unreadable: set[str] = set()
        """Tables that DDL names, or whose rows come in another format."""
        self.has_ddl = False
        self.sequences: dict[str, int] = {}

    def close(self) -> None:
        self._index.close()

    def change(self, layout: Layout, image: bytes) -> NetEffect | None:
        query = "SELECT copies, content, blobs, sure FROM change WHERE tab = ? AND token = ?"
        found = self._index.execute(query, [layout.name, fingerprint(layout.token(image))]).fetchone()
        return NetEffect(*found) if found else None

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
                    self._add_row(layout, change, sure)
                except DecodeError:
                    self.unreadable.add(layout.name)

    def _add_row(self, layout: Layout, row: Row, sure: bool) -> None:
        if {len(row.old), len(row.new)} - {0, layout.format.length}:
            raise DecodeError("The image is of another format.")
        if row.old:
            self._index.execute(_NOTE, [layout.name, fingerprint(layout.token(row.old)), -1, None, 0, sure])
        if row.new:
            blobs = _new_blobs(layout, row) if row.old else _ALL_BLOBS
            token, content = fingerprint(layout.token(row.new)), fingerprint(layout.content(row.new))
            self._index.execute(_NOTE, [layout.name, token, 1, content, blobs, sure])


def _new_blobs(layout: Layout, update: Row) -> int:
    if not layout.blobs:
        return 0
    old, new = layout.format.decode(update.old), layout.format.decode(update.new)
    return sum(1 << bit for bit, field in enumerate(layout.blobs[:63]) if old[field.name] != new[field.name])
