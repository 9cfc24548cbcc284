"""Has both servers work at the same time."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from fbreplay.engine import images
from fbreplay.engine.connection import Database, Snapshot

T = TypeVar("T")
PRIMARY = 0
REPLICA = 1
_PAGE = 5_000


@dataclass(frozen=True, slots=True)
class Sides:
    """A snapshot of each database. The replica's is the older, so it holds nothing newer than the primary's."""

    primary: Snapshot
    replica: Snapshot
    _pool: ThreadPoolExecutor

    def ask(self, question: Callable[[Snapshot], T]) -> tuple[T, T]:
        """The primary's answer and the replica's."""
        return self._both(lambda: question(self.primary), lambda: question(self.replica))

    def stream(self, query: str) -> Iterator[tuple[int, list[bytes]]]:
        """Pages of the values of `images.stream`, each with its side."""
        with closing(images.stream(self.primary, query)) as theirs, closing(images.stream(self.replica, query)) as ours:
            while any(pages := self._both(lambda: list(islice(theirs, _PAGE)), lambda: list(islice(ours, _PAGE)))):
                yield from zip((PRIMARY, REPLICA), pages, strict=True)

    def _both(self, on_primary: Callable[[], T], on_replica: Callable[[], T]) -> tuple[T, T]:
        theirs = self._pool.submit(on_primary)
        try:
            ours = on_replica()
        finally:
            theirs.exception()  # nothing may be closed while the primary is at work on it
        return theirs.result(), ours


@contextmanager
def both_sides(primary: Database, replica: Database) -> Iterator[Sides]:
    with replica.transaction() as ours, primary.transaction() as theirs, ThreadPoolExecutor(1) as pool:
        yield Sides(theirs, ours, pool)
