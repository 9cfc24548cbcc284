"""What has happened to an entry's rows since it was left out. Each answer is proved, or it is None.

The primary's present rows are evidence of the replica's position only with the backlog taken off them, and only if
nothing that has yet to arrive can have changed them.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import pairwise

from fbreplay.engine.failures import ConnectionLostError, EngineError
from fbreplay.quarantine.held import HeldChange, HeldEntries
from fbreplay.quarantine.history import History, RowEvent
from fbreplay.state.quarantine import QuarantineEntry
from fbreplay.takeover.lag import Lag
from fbreplay.takeover.lookup import Target, finder, read_seen
from fbreplay.takeover.takeover import Takeover

_MOST_IN_A_LIST = 1_000


class Since(Enum):
    """What the changes that the replica has applied since an entry did to one of its rows."""

    NOTHING = auto()
    REMOVED = auto()
    """One of them deleted it, or gave it another key."""
    CHANGED = auto()


@dataclass(slots=True)
class Sources:
    """What the retries of one run share."""

    held: HeldEntries
    history: History
    lag: Lag | None
    """With it, the primary is at hand."""
    retries: set[int]
    """The replica transactions of earlier retries."""
    matched: set[str]
    """The tables in which fbreplay has ever deleted a row by its values."""
    written: Counter[str | None] = field(default_factory=Counter)
    """By name, the rows that this run has put there."""


class Evidence:
    """Answers questions about the rows of one entry."""

    def __init__(self, takeover: Takeover, entry: QuarantineEntry, sources: Sources, gone_in: Collection[int]) -> None:
        self._takeover = takeover
        self._entry = entry
        self._sources = sources
        self._gone_in = gone_in

    @property
    def threshold(self) -> int:
        """A replica transaction with a lower number wrote before the entry was made.

        Transaction numbers mean nothing in another copy. One from gbak has another GUID, but maybe not sequence.
        """
        entry = self._entry
        facts = self._takeover.facts
        same_sequence = entry.database_sequence == facts.sequence or self._takeover.situation.journal_dir
        same_database = same_sequence and entry.database in (None, str(facts.guid))
        return (entry.unchanged_below or 0) if same_database else 0

    def is_recent(self, version: int) -> bool:
        """May anything but a retry have written a row of this version since the entry was made?"""
        return not self.threshold or (version >= self.threshold and version not in self._sources.retries)

    def key_of_the_replica_alone(self, target: Target) -> str | None:
        """The key that names this row, if the primary is at hand and lacks it. The name may then fit several rows."""
        lag = self._sources.lag
        ours = target.table
        theirs = lag.primary.catalog.table(ours.name) if lag and not target.keyless else None
        if theirs and ours.identity and ours.identity in ours.unique_keys_beyond(theirs):
            return ours.identity.name
        return None

    def since(self, target: Target, name: str) -> Since | None:
        """For a row with a key."""
        applied = self._applied_since(target, name)
        if applied is None:
            return self._since_by_state(target, name)
        if any(not step.remains for step in applied):
            return Since.REMOVED
        return Since.CHANGED if applied else Since.NOTHING

    def _applied_since(self, target: Target, name: str) -> list[RowEvent] | None:
        """The later changes to the row that no held entry has."""
        steps = self._sources.history.after(self._entry, target.table.name, name)
        if steps is None:
            return None
        held = self._sources.held.changes_to(name)
        counts = Counter(step.transaction for step in steps)
        for number in {change.transaction for change in held if not change.whole} & counts.keys():
            if counts[number] != sum(change.steps for change in held if change.transaction == number):
                return None  # the rest of that transaction went in, and its changes cannot be told from these
        left_out = {change.transaction for change in held}
        return [step for step in steps if step.transaction not in left_out]

    def _pending(self, name: str) -> list[HeldChange]:
        return [change for change in self._sources.held.changes_to(name) if change.entry not in self._gone_in]

    def _since_by_state(self, target: Target, name: str) -> Since | None:
        """Nothing came after it if the held changes follow on from each other, and end as the primary then stood."""
        ranks = self._sources.held.ranks
        chain = [change for change in self._pending(name) if ranks[change.entry] >= ranks[self._entry.id]]
        for earlier, later in pairwise(chain):
            if earlier.after != later.before:
                # A row that is on the replica has changed. One that is not was removed by the last change applied.
                return Since.REMOVED
        last = chain[-1]
        to_come = self._sources.history.to_come(target.table.name, name)
        if to_come:
            return _compare_with_next(last, to_come[0])
        result = target.table.format_of(last.image)
        if result:
            target = replace(target, format=result, image=last.image, blob_hashes=lambda: last.blob_hashes)
        answers = self._ask_primary(finder(target))
        if answers is None:
            return None
        seen = read_seen(answers[0])
        if seen and seen.version == last.transaction:
            return _compare(last, there=True, same=last.whole or seen.equal)
        to_come = self._sources.history.up_to_the_primary(target.table.name, name)
        if to_come is None:
            return None
        if to_come:
            return _compare_with_next(last, to_come[0])
        return _compare(last, there=bool(seen), same=bool(seen and seen.equal))

    def copies_wanted(self, target: Target, name: str, done: int) -> int | None:
        """For a row with no key: how many the replica should have now, if it is to end with the primary's number.

        `done` is what the entry's changes add up to so far, the one at hand included.
        """
        if target.format is not target.table.formats[0] or self._takeover.situation.other_feeds:
            return None
        to_come = self._sources.history.up_to_the_primary(target.table.name, name)
        if to_come is None:
            return None
        held = sum(change.copies for change in self._pending(name)) - done
        return self._count_on_primary(target, target.alike) - sum(step.copies for step in to_come) - held

    def copies_with_blobs(self, target: Target, name: str) -> int | None:
        """How many rows have this image's blobs too on the primary, if no change after the entry removes one."""
        to_come = self._sources.history.up_to_the_primary(target.table.name, name)
        others = [change for change in self._pending(name) if change.entry != self._entry.id]
        own = [change for change in self._pending(name) if change.entry == self._entry.id]
        if to_come != [] or others or own[0].steps > 1:
            return None
        return self._count_on_primary(target, target.equal)

    def is_missing(self, target: Target, name: str, written: int) -> bool:
        """For an insert with no key, without the primary's number: is it proved that nothing has made up for it?

        `written` equal rows of this entry have gone in.
        """
        retries = sorted(number for number in self._sources.retries if number >= self.threshold)[:_MOST_IN_A_LIST]
        versions = ", ".join(["CURRENT_TRANSACTION", *map(str, retries)])
        recent = f"{target.equal} AND RDB$RECORD_VERSION >= {self.threshold} AND RDB$RECORD_VERSION NOT IN ({versions})"
        stand_ins = self._takeover.lookup.count(target, recent)
        if not stand_ins and self._applied_since(target, name) == []:
            return True
        if self._sources.lag is None or target.table.name in self._sources.matched:
            return False  # a stand-in may have been deleted in place of an older row
        own = self._count_on_primary(target, f"{target.equal} AND RDB$RECORD_VERSION = {self._entry.transaction:d}")
        return stand_ins + written < own

    def advice(self, *, journal: bool) -> str:
        """What would settle a doubt. With `journal`, the segments since the entry would."""
        archive = (
            f"--archive DIR with every segment since {self._entry.segment} (this helps only if no DDL has changed the "
            "table)"
        )
        lag = self._sources.lag
        if lag is None:
            return f"Give --primary DSN, or {archive}." if journal else "Give --primary DSN."
        if lag.late_segments is not None:
            advice = "`fbreplay verify --fix` gives the row the primary's values"
        else:
            advice = f"The primary is ahead: {lag.explanation}"
        return f"{advice}; or give {archive}." if journal else f"{advice}, or use `fbreplay verify --fix`."

    def _count_on_primary(self, target: Target, condition: str) -> int:
        answers = self._ask_primary(f"(SELECT COUNT(*) FROM {target.source} WHERE {condition})")
        assert answers
        return int(answers[0] or 0)

    def _ask_primary(self, expression: str) -> tuple[str | None, ...] | None:
        if self._sources.lag is None:
            return None
        try:
            return self._sources.lag.primary.snapshot.query(f"SELECT {expression} FROM RDB$DATABASE")[0]
        except ConnectionLostError:
            raise
        except EngineError as error:
            error.message = f"fbreplay cannot query the primary about entry {self._entry.id}: {error.message}"
            error.hint = (
                "The user needs SELECT on the entry's tables on the primary, and those tables must have the replica's "
                "columns."
            )
            raise


def _compare_with_next(last: HeldChange, step: RowEvent) -> Since:
    """The old image of the row's next change is the primary's row at the replica's position."""
    return _compare(last, there=step.before is not None, same=step.before == last.after)


def _compare(last: HeldChange, *, there: bool, same: bool) -> Since:
    """`there` and `same` are of the primary's row at the replica's position; `last` is the last held change to it."""
    if not there:
        return Since.NOTHING if last.after is None else Since.REMOVED
    return Since.NOTHING if same and last.after is not None else Since.CHANGED
