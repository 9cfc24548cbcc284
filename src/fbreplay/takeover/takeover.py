"""Taking a replica over from the server's apply loop."""

import uuid
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

from fbreplay.engine import monitor, objects
from fbreplay.engine.catalog import Catalog
from fbreplay.engine.connection import Database, refusal
from fbreplay.engine.failures import EngineError
from fbreplay.engine.login import Login
from fbreplay.errors import BusyError, FbreplayError, NoCopyError, RefusedError
from fbreplay.journal.position import Checkpoint
from fbreplay.journal.reader import Journal
from fbreplay.journal.source import SourceDirectory
from fbreplay.model.causes import Cause
from fbreplay.model.decisions import Decision
from fbreplay.model.messages import RESYNC
from fbreplay.planner.keys import Keys
from fbreplay.polling import until
from fbreplay.replica import Replica
from fbreplay.system import system
from fbreplay.takeover import checks
from fbreplay.takeover.channel import Channel
from fbreplay.takeover.guard import Guard
from fbreplay.takeover.indexes import UniqueIndexes
from fbreplay.takeover.leaks import LeakWatch
from fbreplay.takeover.ledger import Ledger
from fbreplay.takeover.lock import ControlLock, control_file_to_lock
from fbreplay.takeover.lookup import RowLookup
from fbreplay.takeover.rehearsal_log import marking_rehearsal
from fbreplay.takeover.resuming import notes_after_run
from fbreplay.takeover.scratch import scratch_copy
from fbreplay.takeover.situation import find_situation
from fbreplay.takeover.transaction import CommittingTransaction, Rehearsal, ReplicaTransaction


def open_replica(replica: Replica) -> Database:
    login = replica.need_login()
    try:
        return Database(login)
    except EngineError as error:
        if error.cause == Cause.NO_PRIVILEGE:
            raise checks.missing_privileges(login, ("IGNORE_DB_TRIGGERS",)) from None
        raise


class Takeover:
    """Sole use of a replica, as a context manager.

    While this is entered, the server applies nothing, and has nothing half applied.
    """

    def __init__(self, replica: Replica, *, write: bool, wait: float, anew_for: uuid.UUID | None = None) -> None:
        """`anew_for` is for a run that gives the replica a new position in the journal of this primary.

        Such a run goes on whatever has become of the control file. `ledger.doubt` says what is wrong with it.
        """
        self.replica = replica
        self._anew_for = anew_for
        self.write = write
        self.wait = wait
        self._exits = ExitStack()
        self._attachment = ExitStack()
        self._appliers: list[int] = []
        """The attachments that looked like the server's applier at the last look."""
        self._lasting: set[int] | None = None
        """Those that were there at every look."""
        self._ready = False
        self.on_copy = False
        """`database` is a scratch copy. `live` is the replica itself in any case."""

    def __enter__(self) -> Self:
        try:
            self._take()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with self._exits, self._attachment:  # the lock goes last
            if self._ready and not self.situation.known:
                self._follow_sequence()

    def _follow_sequence(self) -> None:
        """For a replica with a journal of its own that no replication.conf at hand shows."""
        with suppress(FbreplayError):
            self.channel.abandon()
            sequence = monitor.replication_sequence(self.live)
            if sequence != self.facts.sequence and not (self.ledger.control.fenced or self.ledger.doubt):
                self.ledger.follow_sequence(sequence)

    def why_server_would_discard(self, position: Checkpoint) -> str | None:
        """Before 4.0.6 and 5.0.2, the loop deletes every segment up to the sequence, whatever the control file says."""
        sequence = monitor.replication_sequence(self.live)
        version = self.live.server_version()
        if sequence < min([position.next_segment, *position.open.values()]):
            return None
        if version and monitor.scans_to_the_sequence(version):
            return None
        if self.situation.journal_dir is None:
            return self._why_open_transactions_would_be_lost(position, sequence) if version else None
        return (
            f"The replica's own journal has moved its sequence to {sequence}, and a server before 4.0.6 or 5.0.2 would "
            "delete the segments up to that number without applying them, so the server is kept out. Run `fbreplay "
            f"apply` when segment {sequence} has arrived, or upgrade the server."
        )

    def _why_open_transactions_would_be_lost(self, position: Checkpoint, sequence: int) -> str | None:
        early = sorted(number for number, first in position.open.items() if first <= sequence)
        if not early:
            return None
        return (
            f"Transaction {early[0]} was open on the primary when this replica was copied. A server before 4.0.6 or "
            "5.0.2 would delete the segments with its first changes, so the server is kept out. End that transaction "
            "on the primary, wait for its segment, and run `fbreplay apply`."
        )

    @property
    def may_replicate_onward(self) -> bool:
        """With no replication.conf at hand, whether its publication leads anywhere is not known."""
        return not self.situation.known and objects.is_publishing(self.live)

    def _take(self) -> None:
        directory = self.replica.need_source_dir()
        source = SourceDirectory.scan(directory)
        guid = self._anew_for or source.choose_guid(self.replica.source_guid)
        self.database = self.live = self._attachment.enter_context(open_replica(self.replica))
        facts = monitor.database_facts(self.database)
        checks.check_same_system(self.database)
        checks.check_database(self.replica, facts, directory)
        if guid is None or not (guid in source.controls or self._anew_for):
            raise RefusedError(
                f"{directory} has no control file{' for its segments' if guid else ''}, so the position is not known.",
                "The server makes one when it takes its first segment. Check --source-dir, and that the server runs. "
                f"If the file was deleted: {RESYNC}",
                cause=Cause.CONTROL_FILE,
            )
        self.guid = guid
        path = source.control_path(guid)
        if self.write and self._anew_for:
            self._exits.enter_context(control_file_to_lock(path, Path(facts.path)))
        self.lock = ControlLock(path, write=self.write, may_be_gone=bool(self._anew_for) and not self.write)
        self._exits.callback(self.lock.release)
        self.situation = find_situation(self.replica, self.database, facts, source, guid)
        self._leaks = LeakWatch(self.database)
        if not until(self._alone, self.wait):
            raise self._busy_error()
        self._end_left_overs()
        if not self.write:
            self._exits.enter_context(marking_rehearsal(self.replica))
        self.facts = monitor.database_facts(self.database)
        self.ledger = Ledger(
            self.replica, guid, self.lock, self.database, self.situation, needs_position=not self._anew_for
        )
        self._exits.callback(self.ledger.close)
        try:
            checks.check_sequence(self.facts, self.ledger.control, self.situation)
        except RefusedError as error:
            self.ledger.cast_doubt(error.message, error.hint)
        self.sequence_has_moved = self.facts.sequence != self.ledger.control.database_sequence
        self.journal = Journal(())
        self._exits.callback(lambda: self.journal.close())
        self.rescan()
        self._open_channel()
        self._ready = True

    def _alone(self) -> bool:
        """The lock alone is not enough: between segments the server keeps its position and open work in memory."""
        if system.is_windows and not self._may_leak and self._find_appliers():
            return False  # between two segments, the lock would make a working server fail, and sleep
        if not self.lock.acquire():
            self._appliers = []
            return False
        if not self._find_appliers() or self._get_past_leaks():
            return True
        self.lock.release()
        return False

    def _find_appliers(self) -> bool:
        self._appliers = monitor.server_appliers(self.database)
        if self._appliers:
            self._lasting = set(self._appliers) if self._lasting is None else self._lasting & set(self._appliers)
        return bool(self._appliers)

    @property
    def _may_leak(self) -> bool:
        return bool(self.situation.publishing) or objects.has_external_routines(self.database)

    def _get_past_leaks(self) -> bool:
        """Leaked appliers do no harm to a look. A run that writes ends them, in case one is only slow."""
        if not (self._may_leak and self._leaks.are_leaked(self._appliers, self.lock.raw())):
            return False
        return not self.write or self._end_attachments(self._appliers)

    def _end_attachments(self, ids: list[int]) -> bool:
        """False if one stays, as it does when this user may not end another's."""
        for id in ids:
            if refusal(partial(monitor.end_attachment, self.database, id)):
                return False
        return until(lambda: not monitor.attached(self.database, ids), max(self.wait, 10))

    def _busy_error(self) -> BusyError:
        hint = "The server may be catching up by itself. Look again with `fbreplay diagnose`, or give a longer --wait."
        if not self._appliers:
            message = f"After {self.wait:g} s, the server or another fbreplay still holds the control file's lock."
            if system.is_windows:
                hint += (
                    " A backup program or a virus scanner may also have the file open. If the server has logged "
                    '"appears corrupted" for another replica of the same primary, restart it.'
                )
            return BusyError(message, hint)
        message = (
            f"After {self.wait:g} s, attachment {self._appliers[0]} is still there; it is the server's applier, "
            "or a SYSDBA session opened without a host name, which looks the same."
        )
        if idle := monitor.idle_attachments(self.database, self._lasting or ()):
            hint = (
                "The attachment was there during the whole wait, and has no transaction. If it is a session of yours, "
                "close it. If not, a longer --wait will not help: before 5.0.4, the server leaves its attachment "
                "behind once it has used an external routine. While the server is stuck or idle, run the following SQL "
                "on the replica as SYSDBA, and then immediately repeat your fbreplay command:\n"
                f"  DELETE FROM MON$ATTACHMENTS WHERE MON$ATTACHMENT_ID IN ({', '.join(map(str, idle))}); COMMIT;\n"
                "A stuck server leaves another attachment behind at each retry, so apply_error_timeout must be long "
                "enough for you to do both steps."
            )
        return BusyError(message, hint)

    def _end_left_overs(self) -> None:
        """A killed run's attachment lives on in the server, with its locks and perhaps a commit under way."""
        dead = monitor.left_overs(self.database, self.guid)
        if dead and not self._end_attachments(dead):
            hint = f"As SYSDBA, run: DELETE FROM MON$ATTACHMENTS WHERE MON$ATTACHMENT_ID = {dead[0]}"
            raise BusyError(f"Attachment {dead[0]}, left by an interrupted fbreplay, does not go away.", hint)

    def _open_channel(self) -> None:
        monitor.tag_attachment(self.database, self.guid)
        self.channel = Channel(self.database, lambda part: self.journal.blob(part))
        self._attachment.callback(self.channel.close)
        self.forget_metadata()

    @property
    def has_backlog(self) -> bool:
        """Is there anything that a probe or a replay would send?"""
        start = self.ledger.checkpoint
        return bool(start.open or self.journal.size(start.at))

    def scratch_copy(self) -> AbstractContextManager[Login]:
        backlog = self.journal.size(self.ledger.checkpoint.at)
        return scratch_copy(self.live, Path(self.facts.path), self.situation, backlog)

    def prepare_rehearsal(self) -> None:
        """Call before a rehearsal sends a row. A replica that would pass it on is stood in for by a scratch copy."""
        if self.on_copy or not self.situation.passes_rows_on:
            return
        try:
            login = self._attachment.enter_context(self.scratch_copy())
        except FbreplayError as error:
            message = (
                "The replica forwards every change that it receives, even a change that is undone, so a dry run needs "
                "a scratch copy."
            )
            raise NoCopyError(f"{message} {error.message}", error.hint) from error
        self.database = self._attachment.enter_context(Database(login))
        self.on_copy = True
        self._open_channel()

    def rescan(self) -> None:
        self.source = SourceDirectory.scan(self.replica.need_source_dir())
        self.read_from(self.ledger.checkpoint)

    def read_from(self, start: Checkpoint) -> None:
        self.backlog = self.source.backlog(self.guid, start)
        self.journal.close()
        self.journal = Journal(self.backlog.segments)

    def forget_metadata(self) -> None:
        """Call between transactions, after DDL. It replaces the catalog, the lookup and the transaction objects."""
        self.catalog = Catalog(self.database)
        self.keys = Keys(self.catalog)
        indexes = UniqueIndexes(self.catalog)
        self.lookup = RowLookup(self.catalog, indexes, self.channel, self.channel.read_blob)
        self.channel.guard = Guard(self.catalog, indexes)
        parts = self.channel, self.catalog, self.lookup, self.facts, self.ledger
        self.rehearsal = Rehearsal(*parts)
        """For a look at the replica, which is undone even in a run that writes."""
        self.transaction: ReplicaTransaction = CommittingTransaction(*parts) if self.write else self.rehearsal

    def start_run(self, plan: dict[str, Any], run: str, *, sends: bool, continues: bool = False) -> list[Decision]:
        """Get ready to run the plan that has this JSON. Returns the decisions of recovering from an earlier run.

        `continues` says that this very run has left the fence up.
        """
        if self.ledger.run:  # a replay within a resync belongs to that run
            return []
        if self.write:
            self.ledger.open_for_writing(plan, run)
            return self.ledger.recover(continues=continues)
        if sends:
            self.prepare_rehearsal()
        return []

    def finish_run(self, checkpoint: Checkpoint, waiting_for: str | None = None) -> None:
        """Hand back to the server at this position; or, with a reason, leave the fence up."""
        self.ledger.finish(self.channel, checkpoint, waiting_for)

    def closing_notes(self) -> list[str]:
        """What this takeover may have done to the server. Call at its end."""
        ledger = self.ledger
        return notes_after_run(self.replica, was_fenced=ledger.found_fenced, is_fenced=ledger.control.fenced)

    def detach(self) -> None:
        """Close the connection for good, and keep the lock."""
        self._ready = False
        self._attachment.close()
        self.journal.close()

    def reconnect(self) -> None:
        """An attachment remembers a sequence's id by name, even after DDL has given the name to a new one."""
        self._ready = False
        self._attachment.close()
        self.database = self.live = self._attachment.enter_context(open_replica(self.replica))
        self._open_channel()
        self._ready = True

    def lost(self, first: int, last: int) -> bool:
        """Is any of these segments missing?"""
        return sum(first <= sequence <= last for sequence in self.journal.segments) <= last - first
