"""The entries that are still in the quarantine, and which of them build on which."""

from collections.abc import Collection, Iterable, Iterator

from fbreplay.applier.takeover import Takeover
from fbreplay.journal.operations import Change, Row
from fbreplay.planner.dependence import Absent, Dependence
from fbreplay.planner.keys import Token
from fbreplay.planner.transactions import changes
from fbreplay.state.quarantine import QuarantineEntry


def in_order(entries: Iterable[QuarantineEntry]) -> list[QuarantineEntry]:
    """As the primary made them. IDs will not do: what a retry leaves out of an entry gets a new one."""
    return sorted(entries, key=lambda entry: (entry.last_block or [entry.segment, entry.offset], entry.id))


class Held:
    def __init__(self, takeover: Takeover, entries: Iterable[QuarantineEntry]) -> None:
        self.takeover, self.entries = takeover, in_order(entries)
        self.ranks = {entry.id: rank for rank, entry in enumerate(self.entries)}
        self._rows: set[tuple[int | None, Token | None]] | None = None

    def content(self, entry: QuarantineEntry) -> Iterator[Change]:
        with self.takeover.ledger.quarantine.open(entry) as (journal, transaction):
            yield from changes(transaction, journal, forgiving=True)

    def has(self, transaction: int, row: Token | None) -> bool:
        """Does an entry have this transaction's change to this row?"""
        if self._rows is None:
            self._rows = {
                (entry.transaction, self.takeover.keys.identity(change.table, image))
                for entry in self.entries
                for change in self.content(entry)
                if isinstance(change, Row)
                for image in (change.old, change.new)
            }
        return (transaction, row) in self._rows

    def forget(self) -> None:
        """After DDL, rows may have other keys."""
        self._rows = None


class Predecessors:
    """The entries that one pass over the quarantine has left behind."""

    def __init__(self, held: Held) -> None:
        self._held, self._dependence, self._passed = held, Dependence(held.takeover.keys), 0

    def needed_by(self, entry: QuarantineEntry, gone_in: Collection[int]) -> tuple[int, str] | None:
        """The ID of an earlier entry on which this one builds, and the table in which it does."""
        held, rank = self._held, self._held.ranks[entry.id]
        for earlier in held.entries[self._passed : rank]:
            if earlier.id not in gone_in:
                self._dependence.add(Absent(held.ranks[earlier.id], earlier.id), held.content(earlier))
        self._passed = max(self._passed, rank)
        found = self._dependence.find(rank, held.content(entry))
        return found and (found[0].name, found[1])
