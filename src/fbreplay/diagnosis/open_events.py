"""Which entries of replication.log still hold. The server logs no recovery, so an entry holds until proof ends it."""

import time
from contextlib import suppress

from fbreplay.diagnosis.engine import ReplicaState
from fbreplay.diagnosis.files import Files, is_still_to_pass
from fbreplay.diagnosis.logged import has_other_feeds, is_of_feed, is_own_error, who_and_when
from fbreplay.diagnosis.report import Diagnosis
from fbreplay.diagnosis.unprobed import idle_since
from fbreplay.engine.monitor import scans_to_the_sequence
from fbreplay.errors import FbreplayError
from fbreplay.journal.log import Event, LogReport, is_about
from fbreplay.journal.position import position
from fbreplay.model import messages
from fbreplay.model.causes import Cause
from fbreplay.model.decisions import Action
from fbreplay.model.messages import Ending
from fbreplay.model.states import State
from fbreplay.replica import Replica, read_decisions
from fbreplay.state.log_marks import load_marks
from fbreplay.state.run_record import RunRecordFile

_TIME_TO_ATTACH = 3


class OpenEvents:
    """Adds a finding for each entry of the log that nothing shows to be over."""

    def __init__(self, replica: Replica, files: Files | None, found: Diagnosis, database: ReplicaState | None) -> None:
        self._replica = replica
        self._files = files
        self._found = found
        self._connected = database is not None
        self._scans = bool(database and database.server and scans_to_the_sequence(database.server))

    def add(self, report: LogReport, primary: str | None) -> None:
        """`primary` is the path of the database that writes this journal, if that is known."""
        found = self._found
        is_explained = found.state.severity > State.UNKNOWN.severity
        errors = [event for event in report.events if is_own_error(event, self._replica)]
        for event in errors:
            is_current = event.entry is found.logged
            if event.known is messages.CONFIGURATION_ERROR:
                holds = event is errors[0] and not self._has_moved_since(event)  # a later error shows a running loop
            else:
                holds = is_current and not is_explained and not self._has_cleared(event)
            if holds:
                self._add(event, self._state_at(event), "The server has not been seen to apply anything since.")
            elif self._was_walked_over(event):
                self._add_walked_over(event)
            elif is_current and found.state is State.BEHIND:
                self._doubt_silence(event)
        for event in report.events:
            if event.on_primary and primary is None:
                if event.known.ending is not Ending.HARMLESS:
                    self._cannot_place(event)
            elif event.known is messages.TURNED_AWAY:
                self._add_turned_away(event)
            elif not event.is_apply_error and (not event.on_primary or is_about(event.entry.database, primary)):
                self._add_warning(event)

    def _was_walked_over(self, event: Event) -> bool:
        """Before 4.0.6 and 5.0.2, the server asks once for the first segment that an older copy lacks, and goes on."""
        files = self._files
        if files is None or event.known is not messages.MISSING_SEGMENT or self._scans:
            return False
        is_the_first = event.entry.segment == files.control.database_sequence + 1 < files.next_segment
        return is_the_first and not self._is_verified(event) and not self._was_supplied(event)

    def _was_supplied(self, event: Event) -> bool:
        with suppress(FbreplayError):
            wanted = (Action.SUPPLY, event.entry.segment)
            return any((each.action, each.segment) == wanted for each in read_decisions(self._replica))
        return False

    def _add_walked_over(self, event: Event) -> None:
        explanation = (
            f"The server asked for segment {event.entry.segment}, the first that this copy of the database needs. A "
            "server before 4.0.6 or 5.0.2 then goes on without it, if the control file is further on. So the replica "
            f"may lack changes. {who_and_when(event)}"
        )
        step = "To be sure, run `fbreplay verify --primary DSN`."
        self._found.add(State.UNKNOWN, Cause.FAST_FORWARD, explanation, step)

    def _is_verified(self, event: Event) -> bool:
        verified = load_marks(self._replica.state_dir).verified.get(self._found.source_guid or "", 0)
        return verified >= (event.written or 1)

    def _doubt_silence(self, event: Event) -> None:
        """Until the server has applied a block, it does not log its last error again, even for another block."""
        files = self._files
        pause = self._replica.longest_pause
        if files and self._fbreplay_wrote_last(files) and time.time() - idle_since(files) > pause + _TIME_TO_ATTACH:
            explanation = (
                "fbreplay has got past the error in the log, but the server has applied nothing since, though it has "
                "had time to try. The server does not log the same error again, so it may be stuck at another change."
            )
            step = "Check that the server runs. `fbreplay diagnose`, without --no-probe, tries the backlog."
            self._found.add(State.UNKNOWN, Cause.NOT_APPLIED, explanation, step)

    def _add_turned_away(self, event: Event) -> None:
        """It is a finding only where nothing else explains why a segment waits."""
        has_work = self._files and self._files.upcoming
        if self._found.ok and has_work and is_of_feed(event, self._replica):
            self._add_warning(event)

    def _cannot_place(self, event: Event) -> None:
        self._found.unchecked.append(
            f"The log has an error or a warning of the primary {event.entry.database}. Give --primary to learn whether "
            "that database feeds this replica."
        )

    def _add_warning(self, event: Event) -> None:
        if event.known.ending is Ending.VERIFIED:
            if not self._is_verified(event):
                state = State.DIVERGING if event.known.cause is Cause.JOURNAL_STOPPED else State.UNKNOWN
                self._add(event, state, "No `verify` of all tables has found them equal since.")
        elif event.known.ending is Ending.MOVED and not self._has_moved_since(event):
            self._add(event, State.WAITING, "The replica has applied nothing since.")

    def _add(self, event: Event, state: State, since: str) -> None:
        found = self._found
        explanation = f"{event.known.meaning} {who_and_when(event)} {since}"
        step = event.known.next_step
        if event.known is messages.MISSING_SEGMENT and self._files and (segment := self._files.upcoming):
            explanation = f"{segment.path.name} is in the source directory, but the server has logged it as missing."
            step = (
                "If the file has just arrived, wait for the server's next try. If not, the server cannot read the "
                "file: give it the owner and the permissions of the control file."
            )
        elif event.known.ending is not Ending.VERIFIED and not (self._files and self._files.upcoming):
            step += " If that is done, commit a change on the primary: this finding ends when the server applies it."
        found.add(state, event.known.cause, explanation, step)
        if found.explanation == explanation and found.operation is None:
            found.message = event.entry.message
            found.reproduced = False

    def _state_at(self, event: Event) -> State:
        """With a connection, the causes that the database itself shows were looked for, and were not there."""
        cause = event.known.cause
        if cause is Cause.LOCAL_LOCK:
            return State.BLOCKED
        is_gone = self._connected and cause in (Cause.NOT_A_REPLICA, Cause.DATABASE_UNAVAILABLE)
        has_no_work = cause is Cause.FILE_ACCESS and not (self._files and self._files.upcoming)
        if is_gone or has_no_work or cause in (Cause.UNKNOWN, Cause.MISSING_SEGMENT, Cause.CONTROL_FILE):
            return State.UNKNOWN
        return State.STUCK

    def _has_cleared(self, event: Event) -> bool:
        files = self._files
        error = event.entry
        if files is None:
            return False
        start = files.control.checkpoint
        may_be_anothers = has_other_feeds(self._replica, files)
        if error.segment is not None and error.offset is not None:
            if is_still_to_pass(files, error):
                return False
            if may_be_anothers or position(error.segment, error.offset) < start.at:
                return True
            is_ahead = any(segment.sequence == error.segment for segment in files.backlog.segments)
            return not is_ahead and self._has_moved_since(event)
        if error.segment is not None and error.segment < min([files.next_segment, *start.open.values()]):
            return True
        return self._has_moved_since(event) or (may_be_anothers and files.upcoming is None)

    def _has_moved_since(self, event: Event) -> bool:
        files = self._files
        if files is None or event.written is None:
            return False
        if files.may_be_retrying and files.upcoming and files.arrival_of(files.upcoming) < event.written + 1:
            return False
        if event.known.ending is Ending.SERVER_MOVED:
            return files.moved_at >= event.written + 1 and not self._fbreplay_wrote_last(files)
        # Entries have whole seconds. The server waits for at least one after an error, but fbreplay may not.
        return files.moved_at >= event.written + (0 if self._fbreplay_wrote_last(files) else 1)

    def _fbreplay_wrote_last(self, files: Files) -> bool:
        with suppress(OSError):
            if self._replica.state_dir:
                return RunRecordFile(self._replica.state_dir).path.stat().st_mtime >= files.moved_at
        return False
