"""A snapshot of the primary, together with the position in the journal that matches it.

The segments at hand show which commits come before the snapshot, and which transactions are open across it. They cannot
show a transaction that wrote only to lost segments. So the snapshot waits for the primary's writing transactions.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fbreplay.diagnosis.primary import PrimaryState
from fbreplay.engine import monitor, objects
from fbreplay.engine.connection import Database, FrozenDatabase
from fbreplay.errors import RefusedError, UnavailableError
from fbreplay.journal.at_hand import SegmentsAtHand
from fbreplay.journal.position import FINISHED, Checkpoint, position
from fbreplay.journal.reader import Journal
from fbreplay.journal.segment import BEGINS, Segment
from fbreplay.journal.source import segments_in_journal
from fbreplay.model.causes import Cause
from fbreplay.model.messages import SEED
from fbreplay.planner.cuts import Cut, find_cut
from fbreplay.planner.transactions import Fate
from fbreplay.polling import until
from fbreplay.resync.counters import read_counters, settled_counters
from fbreplay.takeover.takeover import Takeover
from fbreplay.verification.check import Status

_MOST_TRIES = 20


@dataclass(frozen=True, slots=True)
class Moment:
    """The primary as it was at one position of its journal."""

    primary: Database
    """Every query sees the snapshot."""
    checkpoint: Checkpoint
    segments: list[Segment]
    """The unbroken run that leads up to the snapshot."""
    unseen: dict[int, str]
    """Open transactions that may have written to lost segments, each with its attachment in words."""
    counters: dict[str, int] | None
    """Those from which the primary makes names. None if DDL that the snapshot lacks may have advanced them."""


class MomentSearch:
    """Takes snapshots of the primary until one has a sound position."""

    def __init__(
        self,
        takeover: Takeover,
        primary: Database,
        state: PrimaryState,
        at_hand: SegmentsAtHand,
        status: Status,
    ) -> None:
        self._takeover = takeover
        self._primary = primary
        self._journal_dir = state.section.journal_dir if state.section else None
        self._at_hand = at_hand
        self._status = status
        self._starts: dict[int, set[int]] = {}
        """By segment, those of the awaited transactions that begin in it."""

    def refuse_older_primary(self) -> None:
        self._at_hand.look()
        takeover = self._takeover
        seen = max(self._at_hand.newest, takeover.ledger.checkpoint.next_segment - 1, self._copied_at)
        sequence = monitor.replication_sequence(self._primary)
        if sequence < seen:
            raise RefusedError(
                f"{self._primary.login.dsn} is at segment {sequence}, but segment {seen} exists already. So that "
                "database is an older copy of the primary, and the replica may have rows that it lacks.",
                f"Check --primary. If the primary has been replaced by that copy, only a new copy will do. {SEED}",
                cause=Cause.CONTROL_FILE,
            )
        situation = takeover.situation
        version = takeover.live.server_version()
        may_be_ahead = situation.other_feeds and version and monitor.scans_to_the_sequence(version)
        if sequence < takeover.facts.sequence and situation.known and not (situation.journal_dir or may_be_ahead):
            raise RefusedError(
                f"The replica's sequence is {takeover.facts.sequence}, but {self._primary.login.dsn} is only at "
                f"segment {sequence}. The server would take the next segments for applied.",
                f"Check --primary. If gbak has restored the primary, only a new copy will do. {SEED}",
                cause=Cause.CONTROL_FILE,
            )

    @property
    def _copied_at(self) -> int:
        """The primary's segment when the replica was copied from it, if the replica's sequence shows that."""
        facts = self._takeover.facts
        is_known = facts.guid == self._takeover.guid and self._takeover.situation.own_segments(facts.guid) == set()
        return facts.sequence if is_known else 0

    @contextmanager
    def find(self) -> Iterator[Moment]:
        """The snapshot lasts as long as the block."""
        deadline = time.monotonic() + self._takeover.wait
        for _ in range(_MOST_TRIES):
            self._at_hand.look()
            current = monitor.replication_sequence(self._primary)
            closed = current if self._is_closed(current) else current - 1
            writers = monitor.writing_transactions(self._primary)  # only now: none can add to a closed segment
            self._wait_for(writers, deadline - time.monotonic())
            counters = settled_counters(self._primary)
            with self._primary.transaction() as snapshot:
                frozen = FrozenDatabase(self._primary, snapshot)
                last = monitor.replication_sequence(self._primary)
                if counters != read_counters(self._primary):
                    counters = None
                if last != closed and not self._arrives(last):
                    continue
                segments = self._run_up_to(last)
                if last - len(segments) > closed:  # another segment has been lost meanwhile
                    continue
                if moment := self._judge(frozen, segments, last, writers, counters):
                    yield moment
                    return
        raise UnavailableError(
            f"None of {_MOST_TRIES} snapshots of the primary matched a position in the segments that have arrived.",
            "Check that every segment is delivered whole, and run the command again.",
        )

    def _is_closed(self, sequence: int) -> bool:
        """Is it proved that the primary writes nothing more into this segment? SQL does not show that."""
        takeover = self._takeover
        if sequence <= max(self._copied_at, takeover.ledger.checkpoint.next_segment - 1):
            return True
        if self._at_hand.copies_of(sequence) or self._at_hand.newest > sequence:
            return True
        own = segments_in_journal(self._journal_dir, takeover.guid) if self._journal_dir else []
        return any(segment.sequence == sequence and segment.state != "used" for segment in own)

    def _run_up_to(self, last: int) -> list[Segment]:
        takeover = self._takeover
        start = takeover.ledger.checkpoint
        known = [] if takeover.ledger.doubt else [start.next_segment, *start.open.values()]
        first = min([*self._at_hand.delivered, *known, last])
        version = takeover.live.server_version()
        if not (takeover.situation.journal_dir or (version and monitor.scans_to_the_sequence(version))):
            first = max(first, takeover.facts.sequence + 1)  # the server would delete the earlier ones
        return self._at_hand.unbroken(first, last)

    def _wait_for(self, writers: list[int], seconds: float) -> None:
        """Until each has ended, or has its first block in a segment that is at hand."""
        self._starts = {}

        def are_accounted_for() -> bool:
            unseen = monitor.not_yet_visible(self._primary, writers)
            if unseen:
                self._at_hand.look()
                unseen -= self._begun_in(self._run_up_to(self._at_hand.newest), writers)
            if unseen:
                self._status(f"Waiting for transaction {min(unseen)} to end on the primary")
            return not unseen

        until(are_accounted_for, seconds)

    def _begun_in(self, segments: list[Segment], writers: list[int]) -> set[int]:
        for segment in segments:
            if segment.sequence not in self._starts:
                begun = (block.transaction for block in segment.blocks() if block.flags & BEGINS)
                self._starts[segment.sequence] = set(writers).intersection(begun)
        return {number for segment in segments for number in self._starts[segment.sequence]}

    def _arrives(self, last: int) -> bool:
        """False if a new snapshot can do without this segment."""

        def is_settled() -> bool:
            self._at_hand.look()
            if self._at_hand.sound(last) or self._at_hand.newest > last:
                return True
            return self._is_closed(last) and monitor.replication_sequence(self._primary) == last

        wait = self._takeover.wait
        self._status(f"Waiting up to {wait:g} s for segment {last}, which the primary is writing")
        if not until(is_settled, wait):
            raise UnavailableError(
                f"Segment {last}, which has the primary's latest changes, has not arrived within {wait:g} s. Without "
                "it, fbreplay cannot tell which position matches the primary's rows.",
                "Check that segments are being delivered, or give --archive. Give a --wait that is longer than the "
                "primary's journal_archive_timeout. If that segment is lost and the primary is idle, commit any change "
                "on the primary, so that it starts a new segment.",
                cause=Cause.NOT_DELIVERED,
            )
        return self._at_hand.sound(last) is not None

    def _judge(
        self, frozen: Database, segments: list[Segment], last: int, writers: list[int], counters: dict[str, int] | None
    ) -> Moment | None:
        """None if a later snapshot may be better."""
        self._status("Finding the snapshot's position in the journal")
        with Journal(segments) as journal:
            cut = find_cut(journal, position(last, FINISHED), lambda numbers: monitor.not_yet_visible(frozen, numbers))
        if not cut.is_clean or any(fate is not Fate.OPEN for fate in cut.lost_starts.values()):
            return None
        unseen = monitor.not_yet_visible(frozen, [*writers, *cut.lost_starts]) - self._begun_in(segments, writers)
        if unseen != monitor.not_yet_visible(self._primary, list(unseen)):
            return None
        holders = {number: ", ".join(objects.lock_holders(self._primary, number)) for number in sorted(unseen)}
        self._refuse_lost_starts(cut, holders)
        return Moment(frozen, cut.checkpoint, segments, holders, counters)

    def _refuse_lost_starts(self, cut: Cut, unseen: dict[int, str]) -> None:
        for number, holder in unseen.items():
            if number in cut.lost_starts or number in self._takeover.ledger.checkpoint.open:
                raise RefusedError(
                    f"Transaction {number} has written to a segment that is lost, and is still open on the primary "
                    f"after {self._takeover.wait:g} s. It belongs to {holder}.",
                    "End that transaction, and run the command again. Or give a longer --wait.",
                    cause=Cause.MISSING_START,
                )
