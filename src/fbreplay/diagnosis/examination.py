"""Goes along the path from the primary's commit to the replica's row, and collects a finding from each part.

A probe only adds to what the files and the log show. So the full diagnosis is never greener than one with no probe.
"""

import os
import uuid
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from tenacity import Retrying, retry_if_exception, stop_after_attempt

from fbreplay.diagnosis import delivery, engine, logged, serving, unprobed, ways_out
from fbreplay.diagnosis import files as on_disk
from fbreplay.diagnosis.delivery import Delivery
from fbreplay.diagnosis.engine import ReplicaState
from fbreplay.diagnosis.files import Files
from fbreplay.diagnosis.interrupted import has_void_position, interrupted_run
from fbreplay.diagnosis.open_events import OpenEvents
from fbreplay.diagnosis.primary import PrimaryState, check_publishing, local_primary
from fbreplay.diagnosis.report import AtStop, Diagnosis
from fbreplay.engine.login import Login
from fbreplay.engine.monitor import scans_to_the_sequence
from fbreplay.engine.primary import refuse_other_primary
from fbreplay.errors import BusyError, FbreplayError, FileInUseError, NoCopyError, RefusedError, UnavailableError
from fbreplay.journal.config import Publishing
from fbreplay.journal.log import Log, LogReport
from fbreplay.journal.segment import format_guid
from fbreplay.journal.source import SourceDirectory, check_archive
from fbreplay.model import unchecked
from fbreplay.model.causes import Cause
from fbreplay.model.messages import Ending
from fbreplay.model.states import State
from fbreplay.replica import Replica
from fbreplay.state.locks import is_running
from fbreplay.steps.options import ApplyOptions, Progress

T = TypeVar("T")
_GIVE_PRIMARY = "Give --primary, or put it into fbreplay.toml."


class Examination:
    """One diagnosis of one feed."""

    def __init__(
        self,
        replica: Replica,
        options: ApplyOptions,
        stalled_after: float,
        *,
        forgiving: bool = False,
        read_primary: Callable[[Login, Replica], PrimaryState] = PrimaryState.read,
    ) -> None:
        """`forgiving`: a replica that cannot be opened is a finding, and not an error."""
        self._replica = replica
        self._options = options
        self._stalled_after = stalled_after
        self._forgiving = forgiving
        self._read_primary = read_primary
        self._found = Diagnosis(database=replica.path, source_dir=str(replica.source_dir or "") or None)
        self.primary: PrimaryState | None = None
        self.files: Files | None = None
        self.section: Publishing | None = None
        """After `run`: the primary if it is of use, the files if they give a position, and the primary's settings."""
        self._database: ReplicaState | None = None
        self._errors: list[tuple[Cause, FbreplayError]] = []
        """Of the parts that could not be read. They come last, so that they keep nothing else from being judged."""

    @property
    def archive(self) -> Path | None:
        """After `run`: the archive, if it can be read."""
        return self._options.archive

    @property
    def lacking(self) -> list[FbreplayError]:
        """After `run`: why the primary or the archive is of no use, if one is named."""
        return [error for cause, error in self._errors if cause in (Cause.PRIMARY_UNAVAILABLE, Cause.NOT_DELIVERED)]

    def run(
        self, log: Log | None, *, probe: bool, progress: Progress | None = None, at_stop: AtStop | None = None
    ) -> Diagnosis:
        replica = self._replica
        found = self._found
        if replica.source_dir is None:
            logged.conclude_from_log_alone(logged.read(replica, log, found, None), found)
            return found
        self._look_at_primary(probe)
        self._look_at_archive()
        source = on_disk.scan_source(replica, found)
        files = on_disk.look_at_files(replica, source, found) if source else None
        guid = self._choose_guid(source, files)
        found.source_guid = format_guid(guid) if guid else None
        report = logged.read(replica, log, found, None if probe else unprobed.idle_since(files), files)
        if files and files.control.fenced and has_void_position(replica):
            self._explain_void_position()
        else:
            self._look_at_database(files)
        local = self.section = self.primary.section if self.primary else self._find_local_primary(guid, report)
        if source:
            self._measure_lag(Delivery(source, files, guid, self._first_needed(files)), local)
        if files and not found.findings:
            files = self._judge_backlog(files, probe, progress, at_stop)
        serving.check_configuration(replica, files, found)
        if files:
            serving.check_access(files, found)
        primary_path = local.database if local else None
        if self.primary:
            primary_path = self.primary.facts.path
        OpenEvents(replica, files, found, self._database).add(report, primary_path)
        if files:
            unprobed.doubt_progress(files, report, found, self._stalled_after)
            serving.check_passed_over(replica, files, found, self._stalled_after)
        self._judge_delivery(source, files)
        for cause, error in self._errors:
            found.add(State.UNKNOWN, cause, error.message, error.hint)
        self.files = files
        if replica.login:
            ways_out.offer(replica, self._options.primary, self._options.archive, found)
        found.held = replica.held_entries()
        if found.ok:
            self._name_the_unchecked(probe)
        found.notes = list(dict.fromkeys(found.notes))  # the files may have been looked at twice
        found.unchecked = list(dict.fromkeys(found.unchecked))
        return found

    def _look_at_primary(self, probe: bool) -> None:
        """One that cannot be opened is an error only if a full diagnosis was told to use it."""
        given = self._options.primary
        try:
            login = given or self._replica.primary_login()
            self.primary = self._read_primary(login, self._replica) if login else None
        except FbreplayError as error:
            if given and probe:
                raise
            if not given:
                error = FbreplayError(
                    error.message, f"{error.hint} Here the primary's options come from fbreplay.toml."
                )
            self._errors.append((Cause.PRIMARY_UNAVAILABLE, error))
        self._options = replace(self._options, primary=self.primary.login if self.primary else None)

    def _look_at_archive(self) -> None:
        archive = self._options.archive or self._replica.settings.archive
        try:
            if archive:
                check_archive(archive)
        except FbreplayError as error:
            if self._options.archive:
                raise
            self._errors.append((Cause.NOT_DELIVERED, error))
        else:
            self._options = replace(self._options, archive=archive)

    def _find_local_primary(self, guid: uuid.UUID | None, report: LogReport) -> Publishing | None:
        """A journal that cannot be read matters only where the log has something against a primary."""
        try:
            return local_primary(self._replica, guid)
        except UnavailableError as error:
            if any(event.on_primary and event.known.ending is not Ending.HARMLESS for event in report.events):
                doubt = "So it is not known whether a primary's errors in the log concern this replica."
                unread = FbreplayError(f"{error.message} {doubt}", f"{error.hint} Or give --primary.")
                self._errors.append((Cause.FILE_ACCESS, unread))
            return None

    def _measure_lag(self, delivery: Delivery, local: Publishing | None) -> None:
        try:
            self._found.lag = delivery.measure(self.primary, self._options.archive, local)
        except FileInUseError as error:
            self._errors.append((Cause.FILE_ACCESS, error))

    def _choose_guid(self, source: SourceDirectory | None, files: Files | None) -> uuid.UUID | None:
        """The GUID of the journal that feeds the replica. A primary with another GUID is of no use."""
        guid = files.guid if files else self._replica.source_guid
        primary = self.primary
        if primary is None:
            return guid
        try:
            refuse_other_primary(primary.login, primary.facts, guid, self._replica.path)
        except RefusedError as error:
            if guid and source and primary.facts.guid != guid and source.by_sequence(primary.facts.guid):
                self._errors.append((Cause.FOREIGN_SEGMENT, RefusedError(error.message, on_disk.WRONG_GUID)))
            elif self._forgiving:
                self._errors.append((Cause.PRIMARY_UNAVAILABLE, error))
            else:
                raise
            self.primary = None
            self._options = replace(self._options, primary=None)
            return guid
        return primary.facts.guid

    def _look_at_database(self, files: Files | None) -> None:
        if _why_no_connection(self._replica) or not (files or self._found.ok):
            return
        try:
            self._database = engine.look_at_database(self._replica, files, self._found)
        except FbreplayError as error:
            if not self._forgiving:
                raise
            self._errors.append((Cause.DATABASE_UNAVAILABLE, error))

    def _meets_a_run(self) -> bool:
        if not is_running(self._replica.need_state_dir()):
            return False
        step = "Wait until that run has finished, and look again."
        self._found.conclude(
            State.WAITING, Cause.RUN_IN_PROGRESS, "An fbreplay run is writing to the replica now.", step
        )
        return True

    def _explain_void_position(self) -> None:
        """Neither the database nor the backlog can be judged by the control file."""
        if not self._meets_a_run():
            interrupted_run(self._replica, self._options.archive, self._found)

    def _is_fresh_copy(self, files: Files) -> bool:
        return bool(self._database and serving.is_fresh_copy(self._database.facts, files, self._database.situation))

    def _first_needed(self, files: Files | None) -> int | None:
        if files and not self._is_fresh_copy(files):
            return files.next_segment
        return self._database.facts.sequence + 1 if self._database else None

    def _judge_backlog(self, files: Files, probe: bool, progress: Progress | None, at_stop: AtStop | None) -> Files:
        """Returns the files as they were last read."""
        replica = self._replica
        found = self._found
        database = self._database
        if self._meets_a_run():
            return files
        if database and self._is_fresh_copy(files):
            scans = database.server is None or scans_to_the_sequence(database.server)
            serving.conclude_for_fresh_copy(database.facts, files, found, scans=scans)
            if on_disk.blame_strangers(files, found):
                on_disk.advise_on_files(files, found)
            return files
        if obstacle := _why_no_connection(replica) or _why_no_probe(probe):
            self._conclude_untried(files, obstacle)
        else:
            files = self._try_backlog(files, progress, at_stop)
        if database:
            serving.check_own_sequence(replica, database.facts, files, database.situation, found)
        return files

    def _try_backlog(self, files: Files, progress: Progress | None, at_stop: AtStop | None) -> Files:
        found = self._found
        try:
            return engine.ask_engine(self._replica, self._options, found, progress, at_stop)
        except (BusyError, NoCopyError) as error:
            files = on_disk.look_at_files(self._replica, SourceDirectory.scan(files.source.path), found) or files
            self._conclude_untried(files, f"{error.message} {error.hint}")
        except RefusedError as error:
            if error.cause is None:
                raise
            found.conclude(State.STUCK, Cause(error.cause), f"{error.message} {error.hint}", error.hint)
        return files

    def _conclude_untried(self, files: Files, obstacle: str) -> None:
        found = self._found
        if files.backlog.segments:
            found.unchecked.append(f"The backlog was not tried, so no failing row is named. {obstacle}")
        if files.control.fenced:
            interrupted_run(self._replica, self._options.archive, found)
            return
        unprobed.conclude(files, found)
        on_disk.advise_on_files(files, found)
        if found.message and found.cause in (Cause.UPDATE_CONFLICT, Cause.LOCAL_LOCK) and self._database:
            engine.name_lock_holder(self._replica, found)

    def _judge_delivery(self, source: SourceDirectory | None, files: Files | None) -> None:
        found = self._found
        if self.primary:
            first = self._first_needed(files)
            check_publishing(self.primary, first - 1 if first else None, found)
        if found.lag:
            delivery.judge(found.lag, found, self._stalled_after)
        knows_all = self.primary and self._database
        if source and files is None and found.ok and not knows_all:
            delivery.doubt_empty_source(source, found, self._stalled_after)

    def _name_the_unchecked(self, probed: bool) -> None:
        found = self._found
        lines = found.unchecked
        if self._database is None:
            why = _why_no_connection(self._replica)
            lines.append(f"Whether the server runs, and whether the database's mode and sequence are right. {why}")
            if self._replica.feed and not os.path.lexists(self._replica.feed.database):
                lines.append(
                    "The database file, which is not where replication.conf says, or is hidden from this account."
                )
        elif self._database.situation.passes_rows_on:
            lines.append(
                "Segments that the server has deleted unapplied, as it can in a cascade. Run `fbreplay verify`."
            )
        if self.primary and found.lag and (found.lag.not_delivered or found.lag.not_archived):
            lines += unchecked.unpublished(self.primary.unpublished)
        elif found.lag and found.lag.not_delivered:
            lines.append(f"Unpublished tables, and segments that are not archived yet. {_GIVE_PRIMARY}")
        else:
            lines.append(f"Undelivered segments, and unpublished tables. {_GIVE_PRIMARY}")
            if self._options.archive:
                lines.append(f"{self._options.archive} has no recent segment of this primary. Check --archive.")
        if found.lag and found.lag.not_applied.segments and probed:
            lines.append(
                "The server's own way through the backlog, after the first commit. It can fail where a replay does not."
            )
        if found.lag and found.lag.segments > found.lag.not_applied.segments:
            lines.append("The changes in the undelivered segments, which nobody has tried on the replica yet.")
        if self.primary and self.section is None:
            lines.append(
                "The primary's own replication.conf and log. A primary that has stopped journalling looks idle from "
                "here, so run `fbreplay diagnose --log` on its log too."
            )
        lines += unchecked.held(found.held)
        lines.append("Whether rows and definitions equal the primary's. Run `fbreplay verify` and `fbreplay check`.")


def while_segments_go(look: Callable[[], T]) -> T:
    """With no lock, the server can delete a segment between its listing and its reading. Then look again."""
    retrying = Retrying(
        retry=retry_if_exception(lambda error: isinstance(error.__cause__, FileNotFoundError)),
        stop=stop_after_attempt(3),
        reraise=True,
    )
    return retrying(look)


def _why_no_connection(replica: Replica) -> str | None:
    if replica.login is None:
        return "Give --database."
    if replica.login.password is None and not replica.login.embedded:
        return "Give a password, in ISC_PASSWORD or with --password-file."
    return None


def _why_no_probe(probe: bool) -> str | None:
    return None if probe else "`fbreplay diagnose` tries it, unless it is given --no-probe."
