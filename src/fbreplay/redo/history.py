"""What the journal shows of an entry's rows, from the entry up to the replica's position."""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fbreplay.applier.takeover import Takeover
from fbreplay.journal.operations import Statement
from fbreplay.journal.position import Checkpoint, position, segment_of, split
from fbreplay.journal.reader import Journal
from fbreplay.journal.segment import DamagedSegmentError
from fbreplay.journal.source import SourceDirectory
from fbreplay.planner.transactions import Fate, changes
from fbreplay.planner.windows import Limits, Scanner
from fbreplay.redo.ddl import obscures
from fbreplay.state.quarantine import QuarantineEntry


@dataclass(frozen=True, slots=True)
class Later:
    transaction: int
    removes: bool


class History:
    """The server deletes the segments that it has applied, so this often needs the primary's archive."""

    def __init__(self, takeover: Takeover, archive: Path | None, entries: list[QuarantineEntry]) -> None:
        self._takeover, self._stop = takeover, takeover.ledger.checkpoint.at
        spares = SourceDirectory.scan(archive).by_sequence(takeover.guid) if archive else {}
        own = takeover.source.by_sequence(takeover.guid)
        segments, oldest = [], min((entry.segment for entry in entries), default=0)
        for sequence in range(segment_of(self._stop), oldest - 1, -1):
            segment = next((s for s in (*spares.get(sequence, ()), *own.get(sequence, ())) if s.whole), None)
            if segment is None:
                break
            segments.append(segment)
        self._journal = Journal(segments)
        self._tables = {table for entry in entries for table in entry.tables}
        self._index: sqlite3.Connection | None = None
        self._sound = True
        self._obscured: dict[str, list[tuple[int, int]]] = {}
        """For each table, the end and the number of each transaction whose DDL hides what became of its rows."""

    def close(self) -> None:
        self._journal.close()
        self.forget()

    def forget(self) -> None:
        """After DDL, rows may have other keys."""
        if self._index:
            self._index.close()
        self._index, self._obscured = None, {}

    def after(self, entry: QuarantineEntry, table: str, image: bytes) -> list[Later] | None:
        """The committed changes to this row by the entry's transaction and after it, in order.

        None if a segment is lacking, or if DDL since may have done what no row in the journal shows.
        """
        if entry.segment not in self._journal.segments or entry.last_block is None or not self._build():
            return None
        since = position(*entry.last_block)
        if any(end > since and number != entry.transaction for end, number in self._obscured.get(table, ())):
            return None
        assert self._index
        sql = """SELECT number, removes FROM change WHERE row = ? AND (segment, offset) >= (?, ?)
                 AND (number = ? OR (segment, offset) > (?, ?)) ORDER BY segment, offset"""
        row = repr(self._takeover.keys.identity(table, image))
        found = self._index.execute(sql, [row, entry.segment, entry.offset, str(entry.transaction), *entry.last_block])
        return [Later(int(number), bool(removes)) for number, removes in found]

    def _build(self) -> bool:
        if self._index is None:
            self._index = sqlite3.connect("")
            self._index.execute("CREATE TABLE change (row, segment, offset, number, removes)")
            try:
                self._index.executemany("INSERT INTO change VALUES (?, ?, ?, ?, ?)", self._changes())
            except DamagedSegmentError:
                self._sound = False
            self._index.execute("CREATE INDEX by_row ON change (row, segment, offset)")
        return self._sound

    def _changes(self) -> Iterator[tuple[object, ...]]:
        keys, start = self._takeover.keys, Checkpoint(position(min(self._journal.segments), 0))
        for window in Scanner(self._journal, start).windows(Limits(), self._stop):
            for transaction in (ended for ended in window.ended if ended.fate is Fate.COMMITTED):
                for row in changes(transaction, self._journal, forgiving=True):
                    if isinstance(row, Statement):
                        for table in (table for table in self._tables if obscures(row, table)):
                            self._obscured.setdefault(table, []).append((transaction.end, transaction.number))
                    elif row.table in self._tables:
                        before, after = keys.identity(row.table, row.old), keys.identity(row.table, row.new)
                        for token in {before, after} - {None}:
                            yield repr(token), *split(row.at), str(row.transaction), token != after
