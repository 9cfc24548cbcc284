"""Where in the backlog each parent key arrives."""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass

from fbreplay.applier.takeover import Takeover
from fbreplay.journal.operations import Row
from fbreplay.journal.position import END, Checkpoint, position, split
from fbreplay.journal.segment import DamagedSegmentError
from fbreplay.planner.keys import Token
from fbreplay.planner.plan import Planner
from fbreplay.planner.transactions import Blocks, Fate, Transaction, rebuild
from fbreplay.planner.windows import Limits, Scanner


@dataclass(frozen=True, slots=True)
class Arrival:
    transaction: int
    at: int
    committed: bool
    inserted: bool


class Lookahead:
    """Indexes a parent table on first use, in a temporary database that spills to disk."""

    def __init__(self, takeover: Takeover, start: Checkpoint) -> None:
        self._takeover, self._start = takeover, start
        self._indexed: set[str] = set()
        self._index = sqlite3.connect("")
        self._index.execute("CREATE TABLE arrival (key, segment, offset, number, committed, inserted, taken)")
        self._index.execute("CREATE INDEX by_key ON arrival (key, segment, offset)")

    def close(self) -> None:
        self._index.close()

    def forget(self) -> None:
        """After DDL, keys and formats may be others."""
        self._index.execute("DELETE FROM arrival")
        self._indexed.clear()
        self._start = self._takeover.ledger.checkpoint

    def arrivals(self, table: str, key: Token) -> list[Arrival]:
        """The changes that give a row this key, in journal order. Rolled-back and undone ones do not count."""
        return self._find(table, key, taken=True)

    def arrivals_for(self, table: str, key: Token, child: int) -> list[Arrival]:
        """Those that can be this child's parent. Once the key has been taken away, it comes back as another row."""
        gone = next((found.at for found in self._find(table, key, taken=False) if found.at > child), END)
        return [arrival for arrival in self.arrivals(table, key) if arrival.at < gone]

    def departure(self, table: str, key: Token, after: int) -> Row | None:
        """The next committed change that takes this key away from its row."""
        for found in self._find(table, key, taken=False):
            if found.committed and found.at > after:
                first = self._start.open.get(found.transaction)
                start = self._start.at if first is None else position(first, 0)
                transaction = rebuild(self._takeover.journal, found.transaction, start)
                assert transaction
                return next(row for row in self._rows(transaction, table) if row.at == found.at and row.old)
        return None

    def _find(self, table: str, key: Token, *, taken: bool) -> list[Arrival]:
        if table not in self._indexed:
            self._index.executemany("INSERT INTO arrival VALUES (?, ?, ?, ?, ?, ?, ?)", self._key_changes(table))
            self._indexed.add(table)
        sql = """SELECT number, segment, offset, committed, inserted FROM arrival
                 WHERE key = ? AND taken = ? ORDER BY segment, offset"""
        return [
            Arrival(int(number), position(segment, offset), bool(committed), bool(inserted))
            for number, segment, offset, committed, inserted in self._index.execute(sql, [repr(key), taken])
        ]

    def _key_changes(self, table: str) -> Iterator[tuple[object, ...]]:
        keys = self._takeover.keys
        for transaction in transactions_from(self._takeover.journal, self._start):
            committed = transaction.fate is Fate.COMMITTED
            for row in self._rows(transaction, table) if transaction.fate is not Fate.ROLLED_BACK else ():
                after = keys.unique(table, row.new)
                for key in after ^ keys.unique(table, row.old):
                    yield repr(key), *split(row.at), str(row.transaction), committed, not row.old, key in after

    def _rows(self, transaction: Transaction, table: str) -> Iterator[Row]:
        planner = Planner(self._takeover.journal, self._takeover.keys)
        found = planner.net_changes(planner.plan(transaction))
        return (row for row in found if isinstance(row, Row) and row.table == table)


def transactions_from(journal: Blocks, start: Checkpoint) -> Iterator[Transaction]:
    """Those that end, in that order, then the unfinished ones. Damage ends the list; the run itself reports it."""
    scanner = None
    try:
        scanner = Scanner(journal, start)
        for window in scanner.windows(Limits()):
            yield from window.ended
            scanner.unreported = []
    except DamagedSegmentError:
        yield from scanner.unreported if scanner else ()
    yield from scanner.open.values() if scanner else ()
