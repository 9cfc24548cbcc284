"""What the journal shows of the entries' rows: up to the replica's position, and in the backlog after it."""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fbreplay.journal.operations import Statement
from fbreplay.journal.position import END, Checkpoint, position, segment_of, split
from fbreplay.journal.reader import Journal
from fbreplay.journal.segment import DamagedSegmentError
from fbreplay.journal.source import SourceDirectory
from fbreplay.planner.transactions import Fate, changes
from fbreplay.planner.windows import Limits, Scanner
from fbreplay.quarantine.rows import row_name, row_state
from fbreplay.sql.ddl import Ddl
from fbreplay.state.quarantine import QuarantineEntry
from fbreplay.takeover.lag import Lag
from fbreplay.takeover.takeover import Takeover


@dataclass(frozen=True, slots=True)
class RowEvent:
    """One committed change to one row."""

    transaction: int
    at: int
    before: str | None
    """The row's state ahead of it; None if there was no row of this name."""
    remains: bool

    @property
    def copies(self) -> int:
        """What it adds to the number of rows of this name."""
        return self.remains - (self.before is not None)


class _Stretch:
    """A stretch of a journal, indexed by row on first use, in a temporary database."""

    def __init__(self, takeover: Takeover, journal: Journal, start: Checkpoint, stop: int, tables: set[str]) -> None:
        self._takeover, self.journal, self._tables = takeover, journal, tables
        self._start, self._stop = start, stop
        self._index: sqlite3.Connection | None = None
        self._sound = True
        self._obscured: dict[str, list[tuple[int, int]]] = {}
        """For each table, the end and the number of each transaction whose DDL hides what became of its rows."""

    def forget(self) -> None:
        """After DDL, rows may have other keys."""
        if self._index:
            self._index.close()
        self._index, self._obscured = None, {}

    def steps(self, table: str, name: str, since: int = 0, own: int | None = None) -> list[RowEvent] | None:
        """All of this row's, in order. None if a segment is damaged, or if DDL after `since` may have changed it.

        The DDL of transaction `own` does not count.
        """
        index = self._build()
        if not self._sound or any(end > since and number != own for end, number in self._obscured.get(table, ())):
            return None
        query = "SELECT number, segment, offset, before, remains FROM step WHERE row = ? ORDER BY segment, offset"
        return [
            RowEvent(int(number), position(segment, offset), before, bool(remains))
            for number, segment, offset, before, remains in index.execute(query, [name])
        ]

    def _build(self) -> sqlite3.Connection:
        if self._index is None:
            self._index = sqlite3.connect("")
            self._index.execute("CREATE TABLE step (row, segment, offset, number, before, remains)")
            try:
                self._index.executemany("INSERT INTO step VALUES (?, ?, ?, ?, ?, ?)", self._steps())
            except DamagedSegmentError:
                self._sound = False
            self._index.execute("CREATE INDEX by_row ON step (row, segment, offset)")
        return self._index

    def _steps(self) -> Iterator[tuple[object, ...]]:
        keys = self._takeover.keys
        for window in Scanner(self.journal, self._start).windows(Limits(), self._stop):
            for transaction in (ended for ended in window.ended if ended.fate is Fate.COMMITTED):
                for row in changes(transaction, self.journal, forgiving=True):
                    if isinstance(row, Statement):
                        for table in (table for table in self._tables if Ddl.of(row).obscures(table)):
                            self._obscured.setdefault(table, []).append((transaction.end, transaction.number))
                    elif row.table in self._tables:
                        old, new = row_name(keys, row.table, row.old), row_name(keys, row.table, row.new)
                        for name in {old, new} - {None}:
                            before = row_state(keys, row.table, row.old) if name == old else None
                            yield name, *split(row.at), str(row.transaction), before, name == new


class History:
    """The server deletes the segments that it has applied, so the past often needs the primary's archive."""

    def __init__(
        self, takeover: Takeover, archive: Path | None, entries: list[QuarantineEntry], lag: Lag | None
    ) -> None:
        here, tables = takeover.ledger.checkpoint, {table for entry in entries for table in entry.tables}
        spares = SourceDirectory.scan(archive).by_sequence(takeover.guid) if archive else {}
        oldest = min((entry.segment for entry in entries), default=0)
        self._journal = Journal(takeover.source.unbroken_run(takeover.guid, spares, oldest, segment_of(here.at)))
        first = Checkpoint(position(min(self._journal.segments, default=0), 0))
        self._past = _Stretch(takeover, self._journal, first, here.at, tables)
        self._backlog = _Stretch(takeover, takeover.journal, here, END, tables)
        self._takeover, self._lag, self._here, self._tables = takeover, lag, here, tables
        self._longer: _Stretch | None = None

    def close(self) -> None:
        self._journal.close()
        if self._longer:
            self._longer.journal.close()
        self.forget()

    def forget(self) -> None:
        self._past.forget()
        self._backlog.forget()
        if self._longer:
            self._longer.forget()

    def after(self, entry: QuarantineEntry, table: str, name: str) -> list[RowEvent] | None:
        """The changes to this row by the entry's transaction and after it, up to the replica's position.

        None if a segment is lacking, or if DDL since may have done what no row in the journal shows.
        """
        if entry.segment not in self._journal.segments or entry.last_block is None:
            return None
        since = position(*entry.last_block)
        steps = self._past.steps(table, name, since, entry.transaction)
        return steps and [step for step in steps if step.transaction == entry.transaction or step.at > since]

    def to_come(self, table: str, name: str) -> list[RowEvent] | None:
        """The changes to this row in the backlog. None if its DDL hides them."""
        return self._backlog.steps(table, name)

    def up_to_the_primary(self, table: str, name: str) -> list[RowEvent] | None:
        """The same, with every change that the primary's snapshot shows. None also if some have not arrived."""
        lag = self._lag
        if lag is None or lag.late_segments is None:
            return None
        if lag.late_segments and self._longer is None:
            self._longer = _Stretch(self._takeover, lag.longer_journal(), self._here, END, self._tables)
        return (self._longer or self._backlog).steps(table, name)
