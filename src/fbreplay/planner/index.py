"""The one index of a journal's changes by key. It is kept in a temporary database, so memory stays flat."""

import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from fbreplay.journal.operations import Row
from fbreplay.journal.position import offset_of, position, segment_of

V = TypeVar("V")


@dataclass(frozen=True, slots=True)
class Filed(Generic[V]):
    """What was filed about one change."""

    transaction: int
    at: int
    committed: bool
    value: V


class ChangeIndex(Generic[V]):
    """Values about changes, each filed under a key. Two keys are the same if they have the same `repr`."""

    def __init__(self) -> None:
        self._store = sqlite3.connect("")
        self._store.execute("CREATE TABLE filed (key, segment, offset, number, committed, value)")
        self._store.execute("CREATE INDEX by_key ON filed (key, segment, offset)")

    def close(self) -> None:
        self._store.close()

    def add(self, entries: Iterable[tuple[Row, object, V]], *, committed: bool) -> None:
        """Each entry is a change, a key and a value."""
        records = (
            (repr(key), segment_of(row.at), offset_of(row.at), str(row.transaction), committed, pickle.dumps(value))
            for row, key, value in entries
        )
        self._store.executemany("INSERT INTO filed VALUES (?, ?, ?, ?, ?, ?)", records)

    def find(self, key: object, after: int = 0) -> Iterator[Filed[V]]:
        """What is filed under this key about the changes after a position, in journal order."""
        query = """SELECT number, segment, offset, committed, value FROM filed
                   WHERE key = ? AND (segment, offset) > (?, ?) ORDER BY segment, offset, rowid"""
        found = self._store.execute(query, [repr(key), segment_of(after), offset_of(after)])
        for number, segment, offset, committed, value in found:
            yield Filed(int(number), position(segment, offset), bool(committed), pickle.loads(value))
