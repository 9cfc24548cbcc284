"""Where in the backlog each parent key arrives."""

import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from fbreplay.journal.operations import UPDATE, Row
from fbreplay.journal.position import END, Checkpoint, offset_of, position, segment_of, split
from fbreplay.journal.reader import Journal
from fbreplay.planner.keys import Token
from fbreplay.planner.netting import FirstHalf
from fbreplay.planner.plan import Planner
from fbreplay.planner.transactions import Fate, Transaction
from fbreplay.planner.windows import transactions_from
from fbreplay.takeover.channel import foreign_blob
from fbreplay.takeover.lag import Lag
from fbreplay.takeover.takeover import Takeover


@dataclass(frozen=True, slots=True)
class Arrival:
    transaction: int
    at: int
    committed: bool
    inserted: bool


class Lookahead:
    """Indexes a parent table on first use, in a temporary database that spills to disk."""

    def __init__(self, takeover: Takeover, start: Checkpoint, journal: Journal | None = None) -> None:
        """With `journal`, it reads that in place of the backlog, and closes it in the end."""
        self._takeover, self._start, self._own_journal = takeover, start, journal
        self._longer: Lookahead | None = None
        self._damaged = False
        self._indexed: set[str] = set()
        self._index = sqlite3.connect("")
        self._index.execute("CREATE TABLE arrival (key, segment, offset, number, committed, inserted, taken)")
        self._index.execute("CREATE INDEX by_key ON arrival (key, segment, offset)")
        self._index.execute("CREATE TABLE change (key, segment, offset, row)")
        self._index.execute("CREATE INDEX by_old_key ON change (key, segment, offset)")
        self._index.execute("CREATE TABLE need (key PRIMARY KEY)")
        self._with_changes: set[str] = set()
        self._with_needs: set[str] = set()
        self._unreadable: set[str] = set()

    def close(self) -> None:
        self._index.close()
        if self._own_journal:
            self._own_journal.close()
        if self._longer:
            self._longer.close()

    @property
    def _journal(self) -> Journal:
        return self._own_journal or self._takeover.journal

    def up_to_the_primary(self, lag: Lag, table: str) -> "Lookahead | None":
        """One that has every change to this table which the primary's snapshot shows. None if there is no such one."""
        if lag.late_segments is None:
            return None
        if lag.late_segments and self._longer is None:
            self._longer = Lookahead(self._takeover, self._start, lag.longer_journal())
        whole = self._longer or self
        return whole if whole.is_readable(table) and not whole._damaged else None

    def forget(self) -> None:
        """After DDL, keys and formats may be others."""
        self._index.execute("DELETE FROM arrival")
        self._index.execute("DELETE FROM change")
        self._index.execute("DELETE FROM need")
        self._indexed.clear()
        self._with_needs.clear()
        self._with_changes.clear()
        self._start = self._takeover.ledger.checkpoint
        if self._longer:
            self._longer.forget()

    def arrivals(self, table: str, key: Token) -> list[Arrival]:
        """The changes that give a row this key, in journal order. Rolled-back and undone ones do not count."""
        return self._find(table, key, taken=True)

    def arrivals_for(self, table: str, key: Token, child: int) -> list[Arrival]:
        """Those that can be this child's parent. Once the key has been taken away, it comes back as another row."""
        gone = next((found.at for found in self._find(table, key, taken=False) if found.at > child), END)
        return [arrival for arrival in self.arrivals(table, key) if arrival.at < gone]

    def is_needed(self, child: str, parent: Token) -> bool:
        """Does a change to the table `child` refer to the row with this key?"""
        if child not in self._with_needs:
            self._index.executemany("INSERT OR IGNORE INTO need VALUES (?)", self._needs(child))
            self._with_needs.add(child)
        return bool(self._index.execute("SELECT 1 FROM need WHERE key = ?", [repr(parent)]).fetchone())

    def _needs(self, table: str) -> Iterator[tuple[str]]:
        for transaction in self._transactions():
            for row in self._rows(transaction, table) if transaction.fate is not Fate.ROLLED_BACK else ():
                yield from ((repr(key),) for key in self._takeover.keys.parents(table, row.new))

    def next_change(self, table: str, key: Token, after: int) -> Row | None:
        """The next committed update or delete of the row that has this key. Its old image is the row until then."""
        self._index_changes(table)
        sql = "SELECT row FROM change WHERE key = ? AND (segment, offset) > (?, ?) ORDER BY segment, offset LIMIT 1"
        found = self._index.execute(sql, [repr(key), segment_of(after), offset_of(after)]).fetchone()
        if not found:
            return None
        row: Row = pickle.loads(found[0])
        return replace(row, blobs=tuple(foreign_blob(part, self._journal.blob) for part in row.blobs))

    def is_readable(self, table: str) -> bool:
        """Do all of the table's changes fit a format of the replica? If not, `next_change` may have missed one."""
        self._index_changes(table)
        return table not in self._unreadable

    def _index_changes(self, table: str) -> None:
        if table not in self._with_changes:
            self._index.executemany("INSERT INTO change VALUES (?, ?, ?, ?)", self._changes(table))
            self._with_changes.add(table)

    def _transactions(self) -> Iterator[Transaction]:
        self._damaged = yield from transactions_from(self._journal, self._start)

    def _changes(self, table: str) -> Iterator[tuple[object, ...]]:
        keys = self._takeover.keys
        self._unreadable.discard(table)
        for transaction in self._transactions():
            for row in _rejoined(self._rows(transaction, table)) if transaction.fate is Fate.COMMITTED else ():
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
        for transaction in self._transactions():
            committed = transaction.fate is Fate.COMMITTED
            for row in self._rows(transaction, table) if transaction.fate is not Fate.ROLLED_BACK else ():
                after = keys.unique(table, row.new)
                for key in after ^ keys.unique(table, row.old):
                    yield repr(key), *split(row.at), str(row.transaction), committed, not row.old, key in after

    def _rows(self, transaction: Transaction, table: str) -> Iterator[Row]:
        planner = Planner(self._journal, self._takeover.keys)
        found = planner.net_changes(planner.plan(transaction))
        return (row for row in found if isinstance(row, Row) and row.table == table)


def _rejoined(rows: Iterable[Row]) -> Iterator[Row]:
    """An update that is sent as a delete and an insert, as one change again. Only the insert has the row's blobs."""
    deletes: dict[int, Row] = {}
    for row in rows:
        if isinstance(row, FirstHalf):
            deletes[row.at] = row
        elif delete := deletes.pop(row.at, None):
            yield Row(UPDATE, row.transaction, row.at, row.table, delete.old, row.new, row.blobs)
        else:
            yield row
