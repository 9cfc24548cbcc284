"""Has all that the primary had committed at some moment reached the replica, or at least its source directory?"""

import uuid
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from fbreplay.engine.connection import Database
from fbreplay.engine.monitor import DatabaseFacts, commit_number, replication_sequence
from fbreplay.errors import FileInUseError, InputError, RefusedError
from fbreplay.journal.control import read_control
from fbreplay.journal.position import FINISHED, Checkpoint, position, segment_of
from fbreplay.journal.reader import Journal, damage_in
from fbreplay.journal.source import SourceDirectory
from fbreplay.model.words import count
from fbreplay.planner.transactions import Fate, Transaction
from fbreplay.planner.windows import Limits, Scanner
from fbreplay.replica import Replica
from fbreplay.takeover.situation import Situation
from fbreplay.verification.layout import Layout
from fbreplay.verification.pending import Pending


class Moment(NamedTuple):
    """A point in the primary's history."""

    segment: int
    """A transaction's rows are journalled before it commits, so none that has committed has rows in a later one."""
    commit_number: int


class _NotYetError(Exception):
    """The files do not yet show all that the primary had committed. The message says why."""


class BacklogReader:
    """Reads what is on its way to the replica.

    It reads the files without the lock, so whatever does not add up only means "not yet".
    """

    def __init__(
        self, replica: Replica, facts: DatabaseFacts, primary: Database, guid: uuid.UUID, situation: Situation
    ) -> None:
        self._situation = situation
        self._directory = replica.source_dir
        self._facts = facts
        self._primary = primary
        self._guid = guid
        self.blind = self._directory is None
        self._fenced = False
        self.obstacle = (
            "Without the source directory, the replica's position is not known, so a row that does not match may "
            "still be on its way. Give --source-dir or --config to have it decided."
        )
        self._tried: object = None

    def now(self) -> Moment:
        last_commit = self._primary.value("SELECT RDB$GET_CONTEXT('SYSTEM', 'GLOBAL_CN') FROM RDB$DATABASE")
        segment = replication_sequence(self._primary)
        self._tried = None
        return Moment(segment, int(last_commit))

    def is_fenced(self) -> bool:
        with suppress(InputError, _NotYetError):
            if self._directory:
                self._checkpoint(SourceDirectory.scan(self._directory))
        return self._fenced

    def undelivered(self) -> str | None:
        """In words: the primary's segments that have not arrived. Equal rows say nothing of whether they will."""
        if self._directory is None:
            return "Whether segments are delivered and applied. Give --source-dir or --config."
        last = replication_sequence(self._primary)
        with suppress(InputError, FileInUseError, _NotYetError):
            source = SourceDirectory.scan(self._directory)
            start = self._checkpoint(source)
            arrived = max([start.next_segment - 1, *(s.sequence for s in source.backlog(self._guid, start).segments)])
            if arrived >= last:
                return None
            return f"{count(last - arrived, 'segment')} of the primary, not delivered yet. See `fbreplay diagnose`."
        return "Whether segments are delivered and applied: the position cannot be read. See `fbreplay diagnose`."

    def reach(self, moment: Moment, layouts: Mapping[str, Layout]) -> Pending | None:
        """All that the replica, if it is read after this call, may still lack of the primary at that moment."""
        if self._directory is None:
            return None
        pending = Pending(layouts)
        try:
            self._read(SourceDirectory.scan(self._directory), moment, pending)
        except (_NotYetError, InputError, RefusedError, FileInUseError) as error:
            self.obstacle = str(error) or self.obstacle
            pending.close()
            return None
        return pending

    def _checkpoint(self, source: SourceDirectory) -> Checkpoint:
        if self._guid not in source.controls:  # a fresh copy, which holds all up to its own sequence
            return Checkpoint(position(self._facts.sequence, FINISHED))
        control = read_control(source.control_path(self._guid))
        self._fenced = control.fenced
        if control.database_sequence != self._facts.sequence and not self._situation.journal_dir:
            raise _NotYetError(f"The control file in {source.path} is not that of this copy of the database.")
        return control.checkpoint

    def _read(self, source: SourceDirectory, moment: Moment, pending: Pending) -> None:
        start = self._checkpoint(source)
        backlog = source.backlog(self._guid, start)
        finished = start.next_segment - 1
        last = max([finished, *(segment.sequence for segment in backlog.segments)])
        if last < moment.segment:
            advice = "Give a longer --wait, and check that segments are archived and copied."
            raise _NotYetError(
                f"The primary has written to segment {moment.segment}, and the replica has received up to {last}. "
                + (backlog.gap.explanation if backlog.gap else advice)
            )
        if self._tried == (start, last):
            raise _NotYetError
        self._tried = (start, last)
        for segment in source.by_sequence(self._guid).get(segment_of(start.at), ()):
            if damage_in(segment):  # the server walks over zeros, and `apply --archive` can still send what it missed
                raise _NotYetError(f"Segment {segment.sequence} is damaged; see `fbreplay diagnose`.")
        with Journal(backlog.segments) as journal:
            scanner = Scanner(journal, start, lambda low, high: not {*range(low, high + 1)} <= journal.segments.keys())
            for window in scanner.windows(Limits()):
                for value in window.sequences:
                    pending.add_sequence(value)
                for transaction in window.ended:
                    if transaction.fate is Fate.COMMITTED:  # behind a fence, it may have been dealt with already
                        pending.add(_whole(transaction), journal, sure=not self._fenced)
            for transaction in scanner.open.values():
                if self._had_committed(transaction.number, moment):
                    pending.add(_whole(transaction), journal, sure=False)

    def _had_committed(self, transaction: int, moment: Moment) -> bool:
        """Engine 4.0.0 journals a commit just after making it, and so perhaps in the next segment."""
        return 0 < commit_number(self._primary, transaction) <= moment.commit_number


def _whole(transaction: Transaction) -> Transaction:
    if not transaction.whole:
        raise _NotYetError(f"A segment of transaction {transaction.number} is gone; see `fbreplay diagnose`.")
    return transaction
