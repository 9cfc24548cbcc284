"""A row on the waitlist, and the temporary database in which a long list parks its orphans."""

import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from fbreplay.journal.operations import Row
from fbreplay.planner.keys import Footprint, Token

_PAGE = 500
_FILTER_BYTES = 4 << 20


@dataclass(slots=True, eq=False)
class Waiting:
    """A row on the waitlist."""

    order: int
    row: Row
    footprint: Footprint
    missing: Token | None = None
    """The parent that the engine asked for; None for a row that only waits its turn."""
    constraint: str | None = None
    is_fetched_later: bool = False
    """Its parent can be had once the backlog has got further."""
    error: Exception | None = None
    """The engine's answer to this very row. An orphan that was found with many others, or parked, has none."""
    after: Row | None = None
    """The row whose arrival has let it go on."""
    ahead: int = 0
    behind: list["Waiting"] = field(default_factory=list)

    def __lt__(self, other: "Waiting") -> bool:
        return self.order < other.order


class Parked:
    """Orphans that no other row waits for, filed under the hashes of their keys."""

    def __init__(self) -> None:
        self._count = 0
        self._filter = bytearray()
        """A bit for each mark, to spare most rows a query."""

    def __del__(self) -> None:
        if "_store" in vars(self):
            self._store.close()

    def __len__(self) -> int:
        return self._count

    @cached_property
    def _store(self) -> sqlite3.Connection:
        store = sqlite3.connect("", check_same_thread=False)
        store.executescript(
            """CREATE TABLE parked (number INTEGER PRIMARY KEY, missing INTEGER, entry);
               CREATE INDEX by_missing ON parked (missing);
               CREATE TABLE mark (mark INTEGER, number INTEGER, PRIMARY KEY (mark, number)) WITHOUT ROWID"""
        )
        return store

    def add(self, entries: list[Waiting]) -> None:
        rows = ((entry.order, hash(entry.missing), _packed(entry)) for entry in entries)
        self._store.executemany("INSERT INTO parked VALUES (?, ?, ?)", rows)
        marks = [
            (mark, entry.order) for entry in entries for mark in _marks(entry.footprint.touches, entry.footprint.needs)
        ]
        self._filter = self._filter or bytearray(_FILTER_BYTES)
        for mark, _ in marks:
            self._filter[(mark >> 3) % _FILTER_BYTES] |= 1 << (mark & 7)
        self._store.executemany("INSERT OR IGNORE INTO mark VALUES (?, ?)", sorted(marks))
        self._count += len(entries)

    def after(self, order: int) -> Iterator[Waiting]:
        """Copies of those that joined the list later than this one."""
        while page := self._select("number > ? ORDER BY number LIMIT ?", [order, _PAGE]):
            yield from page
            order = page[-1].order

    def take(self, orders: list[int]) -> list[Waiting]:
        return self._remove([entry for order in orders for entry in self._select("number = ?", [order])])

    def take_concerned(self, footprint: Footprint) -> list[Waiting]:
        """At least those whose row this change touches or needs, and those whose parent it frees."""
        marks = _marks(footprint.touches | footprint.needs, footprint.frees)
        marks = [mark for mark in marks if self._filter[(mark >> 3) % _FILTER_BYTES] >> (mark & 7) & 1]
        if not marks:
            return []
        query = f"SELECT DISTINCT number FROM mark WHERE mark IN ({','.join('?' * len(marks))})"
        return self.take([number for (number,) in self._store.execute(query, marks).fetchall()])

    def take_missing(self, parent: Token | None) -> Iterator[Waiting]:
        """Those that lack this parent; with None, all. Each leaves the store only as it is yielded."""
        order = 0
        condition = "number > ?1" if parent is None else "number > ?1 AND missing = ?3"
        while page := self._select(
            f"{condition} ORDER BY number LIMIT ?2", [order, _PAGE, *_marks(filter(None, [parent]))]
        ):
            for entry in page:
                if parent in (None, entry.missing):
                    yield from self._remove([entry])
            if len(page) < _PAGE:
                return
            order = page[-1].order

    def _select(self, condition: str, parameters: list[int]) -> list[Waiting]:
        if not self._count:
            return []
        found = self._store.execute(f"SELECT number, entry FROM parked WHERE {condition}", parameters)
        return [_unpacked(number, entry) for number, entry in found]

    def _remove(self, entries: list[Waiting]) -> list[Waiting]:
        """Returns those that were still here. Their marks stay, and lead to nothing."""
        delete = "DELETE FROM parked WHERE number = ?"
        removed = [entry for entry in entries if self._store.execute(delete, [entry.order]).rowcount]
        self._count -= len(removed)
        return removed


def _marks(own: Iterable[Token], parents: Iterable[Token] = ()) -> list[int]:
    return [*map(hash, own), *(~hash(token) for token in parents)]


def _packed(entry: Waiting) -> bytes:
    return pickle.dumps((entry.row, tuple(entry.footprint), entry.missing, entry.constraint, entry.is_fetched_later))


def _unpacked(order: int, packed: bytes) -> Waiting:
    row, footprint, missing, constraint, is_fetched_later = pickle.loads(packed)
    return Waiting(order, row, Footprint(*footprint), missing, constraint, is_fetched_later)
