"""Checks a copy against the segments at hand, and finds the position at which the new replica starts."""

from dataclasses import dataclass
from pathlib import Path

from fbreplay.diagnosis import statements
from fbreplay.diagnosis.interrupted import has_void_position
from fbreplay.engine import monitor
from fbreplay.engine.connection import Database
from fbreplay.errors import RefusedError
from fbreplay.journal.at_hand import SegmentsAtHand
from fbreplay.journal.position import END, FINISHED, Checkpoint, position
from fbreplay.journal.reader import Journal
from fbreplay.journal.segment import BEGINS, Segment, format_guid
from fbreplay.journal.source import SourceDirectory
from fbreplay.model.causes import Cause
from fbreplay.planner.cuts import Cut, find_cut
from fbreplay.planner.transactions import Fate
from fbreplay.replica import Replica
from fbreplay.seed.database_file import NEW_COPY, DatabaseFile
from fbreplay.sql.ddl import Ddl
from fbreplay.steps.archive import Supply

_OR_A_NEW_COPY = f"Give --archive a folder that has that segment. Or: {NEW_COPY}"
_RESTORED = "If an older copy has replaced the primary, give --primary DSN."


def check_source_is_free(replica: Replica, path: Path, source: SourceDirectory) -> None:
    """A source directory has one control file for a primary, so a second replica would move the first's position."""
    if replica.feed:
        return
    hint = "Correct --database. Or give a further replica a source directory of its own."
    if feeds := replica.feeds_from_its_source:
        raise RefusedError(f"replication.conf feeds {feeds[0].database} from {source.path}, not {path}.", hint)
    if source.controls and not (path.exists() or has_void_position(replica)):
        raise RefusedError(
            f"There is no {path}, but {source.path} has a control file, and so has fed another database.",
            f"{hint} If that database is gone, move the control file away.",
        )


def check_guid(replica: Replica, copy: DatabaseFile, source: SourceDirectory) -> list[Path]:
    """Returns the files of another primary, which must leave the source directory."""
    if replica.other_feeds:
        raise RefusedError(
            f"replication.conf feeds {replica.path} from several primaries, and a copy has the rows of only one.",
            "Run `fbreplay resync --primary DSN` for each feed instead.",
        )
    configured = replica.feed.source_guid if replica.feed else None
    expected = configured or source.choose_guid(replica.source_guid)
    if expected and expected != copy.guid:
        guid = format_guid(copy.guid)
        change = "correct source_guid in replication.conf, and restart the server"
        raise RefusedError(
            f"{copy.path} is a copy of database {guid}, but this replica's journal is from {format_guid(expected)}.",
            "Give --from a copy of the primary that writes this journal. If the primary has a new GUID, as after a "
            f"gbak restore, {change if configured else f'add --source-guid {copy.guid}'}.",
            cause=Cause.FOREIGN_SEGMENT,
        )
    if len(replica.feeds_from_its_source) > 1:
        return []
    controls = [source.control_path(guid) for guid in source.controls if guid != copy.guid]
    return controls + [segment.path for segment in source.segments if segment.guid != copy.guid]


@dataclass(frozen=True, slots=True)
class Start:
    """Where the new replica starts, and the segments that it needs from there on."""

    supply: Supply
    has_rollback_with_no_start: bool
    """The server would stop at it, and a replay does not."""
    may_have_open_ddl: bool
    """Such DDL has used names in the copy already, and uses other ones when the journal brings it."""


class StartSearch:
    """`passed` is the last segment that the old replica's server has taken, and so has deleted."""

    def __init__(self, copy: DatabaseFile, at_hand: SegmentsAtHand, passed: int) -> None:
        self._copy = copy
        self._at_hand = at_hand
        self._passed = passed

    @property
    def _later(self) -> list[Segment]:
        return self._at_hand.onwards(self._copy.sequence + 1)

    def has_the_last_segment(self) -> bool:
        """The last that the copy has. Look at the folders again first."""
        self._at_hand.look()
        return not self._copy.sequence or self._at_hand.sound(self._copy.sequence) is not None

    @property
    def last_segment_may_arrive(self) -> bool:
        return max(self._passed + 1, self._at_hand.newest) <= self._copy.sequence

    def check(self) -> Start:
        """As far as that can be told before the copy is opened."""
        lacking = self._copy.sequence + len(self._later) + 1
        if lacking <= max(self._passed, self._at_hand.newest - 1):
            raise RefusedError(
                f"{self._copy.path} has the changes up to segment {self._copy.sequence}. The new replica would need "
                f"segment {lacking}, which is gone or damaged.",
                f"{_OR_A_NEW_COPY} {_RESTORED}",
                cause=Cause.MISSING_SEGMENT,
            )
        return self.find(None)

    def find(self, opened: Database | None) -> Start:
        """A commit that was in the journal when the lock was taken can still be missing from the copy."""
        sequence = self._copy.sequence
        first = min([*self._at_hand.delivered, sequence - 1, self._before_the_open_transactions()])
        earlier, cut = self._cut(first, opened)
        while cut.lost_starts and earlier and earlier[0].sequence == first:  # look further back in the archive
            first -= len(earlier)
            earlier, cut = self._cut(first, opened)
        if not cut.is_clean:
            message = f"{self._copy.path} has commits in another order than the journal."
            raise RefusedError(message, f"{NEW_COPY} {_RESTORED}")
        for number, fate in cut.lost_starts.items():
            if fate is not Fate.ROLLED_BACK:
                raise RefusedError(
                    f"Transaction {number} was open while {self._copy.path} was made. Its first changes are in segment "
                    f"{sequence - len(earlier)} or earlier, and that segment is gone.",
                    _OR_A_NEW_COPY,
                    cause=Cause.MISSING_START,
                )
        start: Checkpoint = cut.checkpoint
        oldest = min([start.next_segment, *start.open.values()])
        needed = [segment for segment in (*earlier, *self._later) if segment.sequence >= oldest]
        supply = Supply(start, self._at_hand.to_supply(needed))
        return Start(supply, bool(cut.lost_starts), opened is not None and self._may_have_open_ddl(needed, start))

    def roll_back_limbo(self, opened: Database, start: Checkpoint) -> None:
        """The journal brings the changes of a prepared transaction again, so the copy must not keep them."""
        numbers = opened.transactions_in_limbo()
        if not numbers:
            return
        with Journal(self._at_hand.onwards(start.next_segment)) as journal:
            begun = (block.transaction for block in journal.blocks(start.at) if block.flags & BEGINS)
            unseen = set(numbers).difference(start.open, begun)
        if unseen:
            raise RefusedError(
                f"Transaction {min(unseen)} is in limbo in {self._copy.path}, and no segment at hand has its start.",
                "If the primary has committed it since, wait for that segment, or give --archive. Otherwise end it on "
                f"the primary; gfix -list shows it. Then: {NEW_COPY}",
            )
        for number in numbers:
            opened.roll_back_from_limbo(number)

    def _may_have_open_ddl(self, needed: list[Segment], start: Checkpoint) -> bool:
        with Journal(needed) as journal:
            return any(
                each.transaction <= self._copy.newest_transaction and Ddl.of(each).kind == "TABLE"
                for each in statements.committed(journal, start)
            )

    def _before_the_open_transactions(self) -> int:
        """The last segment with only transactions that had ended before the copy; or else the last that is lacking."""
        sequence = self._copy.sequence
        while segment := self._at_hand.sound(sequence):
            if all(block.transaction < self._copy.oldest_open_transaction for block in segment.blocks()):
                break
            sequence -= 1
        return sequence

    def _cut(self, first: int, opened: Database | None) -> tuple[list[Segment], Cut]:
        def lacking(transactions: list[int]) -> set[int]:
            """Whoever opens the copy uses the numbers after its newest transaction a second time."""
            known = [each for each in transactions if each <= self._copy.newest_transaction]
            numbers = monitor.commit_numbers(opened, known) if opened else {}
            return {transaction for transaction in transactions if numbers.get(transaction, 0) <= 0}

        sequence = self._copy.sequence
        earlier = self._at_hand.unbroken(first, sequence)
        certain_before = position(max(sequence - 1, 0), 0) if opened else END
        with Journal([*earlier, *self._later]) as journal:
            return earlier, find_cut(journal, position(sequence, FINISHED), lacking, certain_before)
