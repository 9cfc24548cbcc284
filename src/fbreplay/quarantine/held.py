"""The entries that are still in the quarantine, and which of them build on which."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from fbreplay.journal.operations import Change, Row
from fbreplay.planner.dependence import Dependence, LeftOut
from fbreplay.planner.row_names import row_name, row_state
from fbreplay.planner.transactions import changes
from fbreplay.state.quarantine import OPERATIONS, QuarantineEntry
from fbreplay.takeover.lookup import blob_hashes
from fbreplay.takeover.takeover import Takeover


def in_order(entries: Iterable[QuarantineEntry]) -> list[QuarantineEntry]:
    """As the primary made them. IDs will not do: what a retry leaves out of an entry gets a new one."""
    return sorted(entries, key=lambda entry: (entry.last_block or [entry.segment, entry.offset], entry.id))


@dataclass(slots=True)
class HeldChange:
    """All that one entry does to one row. `before` and `after` are states of the row; None where there is none."""

    entry: int
    transaction: int
    whole: bool
    """The entry has all of its transaction."""
    before: str | None
    after: str | None = None
    image: bytes = b""
    """The one that it leaves."""
    blob_hashes: dict[int, str] = field(default_factory=dict)
    steps: int = 0
    copies: int = 0
    """What it adds to the number of rows of this name."""


class HeldEntries:
    """The entries that could still be retried, indexed by the rows that they change."""

    def __init__(self, takeover: Takeover, entries: Iterable[QuarantineEntry]) -> None:
        self.takeover = takeover
        self.entries = in_order(entries)
        self.ranks = {entry.id: rank for rank, entry in enumerate(self.entries)}
        self._rows: defaultdict[str, list[HeldChange]] | None = None

    def content(self, entry: QuarantineEntry) -> Iterator[Change]:
        with self.takeover.ledger.quarantine.open(entry) as (journal, transaction):
            yield from changes(transaction, journal, forgiving=True)

    def changes_to(self, name: str) -> list[HeldChange]:
        """What each entry does to the row of this name, in order."""
        if self._rows is None:
            self._rows = defaultdict(list)
            for entry in self.entries:
                self._index(entry, self._rows)
        return self._rows.get(name, [])

    def _index(self, entry: QuarantineEntry, rows: defaultdict[str, list[HeldChange]]) -> None:
        keys = self.takeover.keys
        with self.takeover.ledger.quarantine.open(entry) as (journal, transaction):
            for row in changes(transaction, journal, forgiving=True):
                if not isinstance(row, Row):
                    continue
                old = row_name(keys, row.table, row.old)
                new = row_name(keys, row.table, row.new)
                for name in filter(None, {old, new}):
                    found = rows[name]
                    if not found or found[-1].entry != entry.id:
                        before = row_state(keys, row.table, row.old) if name == old else None
                        found.append(HeldChange(entry.id, row.transaction, entry.kind != OPERATIONS, before))
                    change = found[-1]
                    change.steps += 1
                    change.copies += (name == new) - (name == old)
                    change.image = row.new if name == new else b""
                    change.after = row_state(keys, row.table, change.image)
                    target = self.takeover.lookup.target(row, change.image)
                    change.blob_hashes = blob_hashes(row, target.format, target.image, journal.blob) if target else {}

    def forget(self) -> None:
        """After DDL, rows may have other keys."""
        self._rows = None


class Predecessors:
    """The entries that one pass over the quarantine has left behind."""

    def __init__(self, held: HeldEntries) -> None:
        self._held = held
        self._dependence = Dependence(held.takeover.keys)
        self._passed = 0

    def needed_by(self, entry: QuarantineEntry, gone_in: Collection[int]) -> tuple[int, str] | None:
        """The ID of an earlier entry on which this one builds, and the table in which it does."""
        held = self._held
        rank = self._held.ranks[entry.id]
        for earlier in held.entries[self._passed : rank]:
            if earlier.id not in gone_in:
                self._dependence.add(LeftOut(held.ranks[earlier.id], earlier.id), held.content(earlier))
        self._passed = max(self._passed, rank)
        found = self._dependence.find(rank, held.content(entry))
        return found and (found[0].name, found[1])
