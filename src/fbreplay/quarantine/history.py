"""What the journal shows of the entries' rows: up to the replica's position, and in the backlog after it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fbreplay.journal.operations import Change, Row
from fbreplay.journal.position import Checkpoint, position, segment_of
from fbreplay.journal.reader import Journal
from fbreplay.journal.source import scan_archive
from fbreplay.planner.keys import Keys
from fbreplay.planner.plan import Planner
from fbreplay.planner.row_names import row_name, row_state
from fbreplay.planner.transactions import Fate, Transaction, changes
from fbreplay.state.quarantine import QuarantineEntry
from fbreplay.takeover.backlog import BacklogIndex, View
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


class History:
    """The committed changes to the entries' rows.

    The server deletes the segments that it has applied, so the past often needs the primary's archive.
    """

    def __init__(
        self,
        takeover: Takeover,
        backlog: BacklogIndex,
        archive: Path | None,
        entries: list[QuarantineEntry],
        lag: Lag | None,
    ) -> None:
        here = takeover.ledger.checkpoint
        spares = scan_archive(archive).by_sequence(takeover.guid) if archive else {}
        oldest = min((entry.segment for entry in entries), default=0)
        journal = Journal(takeover.source.unbroken_run(takeover.guid, spares, oldest, segment_of(here.at)))
        self._past_segments = set(journal.segments)
        first = Checkpoint(position(min(journal.segments, default=0), 0))
        self._past = BacklogIndex(takeover, first, journal, here.at)
        self._backlog = backlog
        self._lag = lag
        self._tables = {table for entry in entries for table in entry.tables}

    def close(self) -> None:
        self._past.close()

    def forget(self) -> None:
        """Call after DDL, which can give rows other keys."""
        self._past.forget()

    def after(self, entry: QuarantineEntry, table: str, name: str) -> list[RowEvent] | None:
        """The changes to this row by the entry's transaction and after it, up to the replica's position.

        None if a segment is lacking, or if DDL since may have done what no row in the journal shows.
        """
        if entry.segment not in self._past_segments or entry.last_block is None:
            return None
        since = position(*entry.last_block)
        events = self._events(self._past, table, name, since, entry.transaction)
        return events and [event for event in events if event.transaction == entry.transaction or event.at > since]

    def to_come(self, table: str, name: str) -> list[RowEvent] | None:
        """The changes to this row in the backlog. None if its DDL hides them."""
        return self._events(self._backlog, table, name)

    def up_to_the_primary(self, table: str, name: str) -> list[RowEvent] | None:
        """The same, with every change that the primary's snapshot shows. None also if some have not arrived."""
        whole = self._backlog.with_late_segments(self._lag) if self._lag else None
        return self._events(whole, table, name) if whole else None

    def _events(
        self, journal: BacklogIndex, table: str, name: str, since: int = 0, own: int | None = None
    ) -> list[RowEvent] | None:
        """All of this row's, in order. None if a segment is damaged, or if DDL after `since` may have changed it.

        The DDL of transaction `own` does not count.
        """
        index = journal.index(_BY_ROW, {table, *self._tables})
        later = (each.ddl for each in journal.ddl if each.end > since and each.transaction != own)
        if journal.damaged or any(ddl.obscures(table) for ddl in later):
            return None
        return [RowEvent(filed.transaction, filed.at, *filed.value) for filed in index.find(name)]


def _committed_changes(planner: Planner, transaction: Transaction) -> Iterator[Change]:
    if transaction.fate is Fate.COMMITTED:
        yield from changes(transaction, planner.journal, forgiving=True)


def _by_row(keys: Keys, row: Row) -> Iterator[tuple[object, tuple[str | None, bool]]]:
    """Under each name that the row has: its state before the change, and whether it has that name afterwards."""
    old = row_name(keys, row.table, row.old)
    new = row_name(keys, row.table, row.new)
    for name in {old, new} - {None}:
        before = row_state(keys, row.table, row.old) if name == old else None
        yield name, (before, name == new)


_BY_ROW = View(_committed_changes, _by_row)
