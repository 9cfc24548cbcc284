"""A mapping and a list that move to a temporary file as they grow, so that a huge transaction needs no more memory."""

import pickle
import sqlite3
from collections.abc import Hashable, Iterable, Iterator
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_FILTER_BYTES = 1 << 20
_PAGE = 1_000


class Spill(Generic[K, V]):
    """A mapping whose older items move to a temporary file.

    It may hand out copies, so put a value back after changing it. No value is None.
    """

    def __init__(self, in_memory: int) -> None:
        self._room = in_memory
        self._near: dict[K, V] = {}
        self._far: sqlite3.Connection | None = None
        self._filter = bytearray()
        """A bit for each hash that has been in the file, to spare most misses a query."""
        self._count = 0

    def __del__(self) -> None:
        if self._far:
            self._far.close()

    def __bool__(self) -> bool:
        return bool(self._near or self._count)

    def __contains__(self, key: K) -> bool:
        return self.get(key) is not None

    def get(self, key: K) -> V | None:
        value = self._near.get(key)
        if value is None and self._count and (found := self._find(key)):
            return found[1]
        return value

    def pop(self, key: K) -> V | None:
        value = self._near.pop(key, None)
        if value is None and self._far and (found := self._find(key)):
            self._far.execute("DELETE FROM item WHERE rowid = ?", found[:1])
            self._count -= 1
            return found[1]
        return value

    def __setitem__(self, key: K, value: V) -> None:
        if self._count:
            self.pop(key)
        self._near[key] = value
        if len(self._near) > self._room:
            self._move_out()

    def values(self) -> Iterator[V]:
        if self._far:
            for (item,) in self._far.execute("SELECT pair FROM item"):
                yield pickle.loads(item)[1]
        yield from self._near.values()

    def _find(self, key: K) -> tuple[int, V] | None:
        mark = hash(key)
        if self._far and self._filter[_slot(mark)] >> (mark & 7) & 1:
            for number, item in self._far.execute("SELECT rowid, pair FROM item WHERE mark = ?", (mark,)).fetchall():
                stored, value = pickle.loads(item)
                if stored == key:
                    return number, value
        return None

    def _move_out(self) -> None:
        if self._far is None:
            self._far = sqlite3.connect("", check_same_thread=False)
            self._filter = bytearray(_FILTER_BYTES)
            self._far.executescript("CREATE TABLE item (mark INTEGER, pair); CREATE INDEX by_mark ON item (mark);")
        for mark in map(hash, self._near):
            self._filter[_slot(mark)] |= 1 << (mark & 7)
        rows = ((hash(key), pickle.dumps((key, value))) for key, value in self._near.items())
        self._far.executemany("INSERT INTO item VALUES (?, ?)", rows)
        self._count += len(self._near)
        self._near.clear()


def _slot(mark: int) -> int:
    return ((mark >> 3) + (mark >> 32) * 40_503) % _FILTER_BYTES  # a position has its segment in the upper half


class Spool(Generic[V]):
    """A list that only grows, and whose older items move to a temporary file. It may hand out copies."""

    def __init__(self, in_memory: int, items: Iterable[V] = ()) -> None:
        self._room = in_memory
        self._near: list[V] = []
        self._far: Spill[int, list[V]] = Spill(0)
        self._pages = 0
        self.extend(items)

    def append(self, item: V) -> None:
        self._near.append(item)
        if len(self._near) > self._room:
            for start in range(0, len(self._near), _PAGE):
                self._far[self._pages] = self._near[start : start + _PAGE]
                self._pages += 1
            self._near = []

    def extend(self, items: Iterable[V]) -> None:
        for item in items:
            self.append(item)

    def __iter__(self) -> Iterator[V]:
        for number in range(self._pages):
            yield from self._far.get(number) or ()
        yield from self._near
