"""Where in the backlog each parent key arrives."""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass

from fbreplay.applier.takeover import Takeover
from fbreplay.journal.operations import Row
from fbreplay.journal.position import Checkpoint, position, split
from fbreplay.journal.segment import DamagedSegmentError
from fbreplay.planner.keys import Token
from fbreplay.planner.plan import Planner
from fbreplay.planner.transactions import Fate, Transaction
from fbreplay.planner.windows import Limits, Scanner


@dataclass(frozen=True, slots=True)
class Arrival:
    transaction: int
    at: int
    committed: bool


class Lookahead:
    """Indexes a parent table on first use, in a temporary database that spills to disk."""

    def __init__(self, takeover: Takeover, start: Checkpoint) -> None:
        self._takeover, self._start = takeover, start
        self._indexed: set[str] = set()
        self._index = sqlite3.connect("")
        self._index.execute("CREATE TABLE arrival (key, segment, offset, number, committed)")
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
        if table not in self._indexed:
            self._index.executemany("INSERT INTO arrival VALUES (?, ?, ?, ?, ?)", self._takers(table))
            self._indexed.add(table)
        sql = "SELECT number, segment, offset, committed FROM arrival WHERE key = ? ORDER BY segment, offset"
        return [
            Arrival(int(number), position(segment, offset), bool(committed))
            for number, segment, offset, committed in self._index.execute(sql, [repr(key)])
        ]

    def _takers(self, table: str) -> Iterator[tuple[str, int, int, str, bool]]:
        keys = self._takeover.keys
        planner = Planner(self._takeover.journal, keys)
        for transaction in self._transactions():
            if transaction.fate is Fate.ROLLED_BACK or table not in transaction.written:
                continue
            for row in planner.net_changes(planner.plan(transaction)):
                if isinstance(row, Row) and row.table == table:
                    for key in keys.unique(table, row.new) - keys.unique(table, row.old):
                        yield repr(key), *split(row.at), str(row.transaction), transaction.fate is Fate.COMMITTED

    def _transactions(self) -> Iterator[Transaction]:
        scanner = Scanner(self._takeover.journal, self._start)
        try:
            for window in scanner.windows(Limits()):
                yield from window.ended
        except DamagedSegmentError:  # the run reports the damage; what lies before it is all there is to see
            yield from scanner.unreported
        yield from scanner.open.values()
