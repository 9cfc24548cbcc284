"""Where in the backlog each parent key arrives."""

import pickle
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass

from fbreplay.applier.takeover import Takeover
from fbreplay.journal.operations import Row
from fbreplay.journal.position import END, Checkpoint, offset_of, position, segment_of, split
from fbreplay.journal.segment import DamagedSegmentError
from fbreplay.planner.keys import Token
from fbreplay.planner.plan import Planner
from fbreplay.planner.transactions import Blocks, Fate, Transaction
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
        self._index.execute("CREATE TABLE change (key, segment, offset, row)")
        self._index.execute("CREATE INDEX by_old_key ON change (key, segment, offset)")
        self._with_changes: set[str] = set()
        self._unreadable: set[str] = set()

    def close(self) -> None:
        self._index.close()

    def forget(self) -> None:
        """After DDL, keys and formats may be others."""
        self._index.execute("DELETE FROM arrival")
        self._index.execute("DELETE FROM change")
        self._indexed.clear()
        self._with_changes.clear()
        self._start = self._takeover.ledger.checkpoint

    def arrivals(self, table: str, key: Token) -> list[Arrival]:
        """The changes that give a row this key, in journal order. Rolled-back and undone ones do not count."""
        return self._find(table, key, taken=True)

    def arrivals_for(self, table: str, key: Token, child: int) -> list[Arrival]:
        """Those that can be this child's parent. Once the key has been taken away, it comes back as another row."""
        gone = next((found.at for found in self._find(table, key, taken=False) if found.at > child), END)
        return [arrival for arrival in self.arrivals(table, key) if arrival.at < gone]

    def next_change(self, table: str, key: Token, after: int) -> Row | None:
        """The next committed update or delete of the row that has this key. Its old image is the row until then."""
        if table not in self._with_changes:
            self._index.executemany("INSERT INTO change VALUES (?, ?, ?, ?)", self._changes(table))
            self._with_changes.add(table)
        sql = "SELECT row FROM change WHERE key = ? AND (segment, offset) > (?, ?) ORDER BY segment, offset LIMIT 1"
        found = self._index.execute(sql, [repr(key), segment_of(after), offset_of(after)]).fetchone()
        return pickle.loads(found[0]) if found else None

    def is_readable(self, table: str) -> bool:
        """Do all of the table's changes fit a format of the replica? If not, `next_change` may have missed one."""
        return table not in self._unreadable

    def _changes(self, table: str) -> Iterator[tuple[object, ...]]:
        keys = self._takeover.keys
        self._unreadable.discard(table)
        for transaction in transactions_from(self._takeover.journal, self._start):
            for row in self._rows(transaction, table) if transaction.fate is Fate.COMMITTED else ():
                if row.old and keys.identity(table, row.old) is None:
                    self._unreadable.add(table)
                for key in keys.unique(table, row.old):
                    yield repr(key), *split(row.at), pickle.dumps(row)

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
