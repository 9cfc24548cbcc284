"""The entry point of `seed`."""

import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from fbreplay.diagnosis.diagnose import diagnose
from fbreplay.engine import connection, monitor
from fbreplay.engine.connection import Database
from fbreplay.engine.failures import ConnectionLostError, EngineError
from fbreplay.errors import FbreplayError, InputError, RefusedError, UnavailableError
from fbreplay.journal.at_hand import SegmentsAtHand
from fbreplay.journal.control import read_control
from fbreplay.journal.position import FINISHED, Checkpoint, describe, position, split
from fbreplay.journal.segment import format_guid
from fbreplay.journal.source import SourceDirectory
from fbreplay.model.causes import Cause
from fbreplay.model.decisions import Action, Decision
from fbreplay.model.messages import DDL_WAS_OPEN, HELD_FROM_BEFORE, RESYNC
from fbreplay.model.runs import new_run_id
from fbreplay.model.states import State
from fbreplay.model.words import count
from fbreplay.polling import until
from fbreplay.replay.release import hand_back_in_place, taking_over
from fbreplay.replica import Replica, real_path
from fbreplay.resync.catch_up import CatchUp
from fbreplay.seed.advice import section_for
from fbreplay.seed.database_file import DatabaseFile, check_copy, fix_up, read_header
from fbreplay.seed.origin import Origin, has_several_processes, read_origin
from fbreplay.seed.report import SeedOptions, SeedResult
from fbreplay.seed.start import Start, StartSearch, check_guid, check_source_is_free
from fbreplay.seed.swap import Swap, wait_until_closed
from fbreplay.state import files
from fbreplay.state.decision_log import DecisionLog
from fbreplay.steps.archive import install_copies
from fbreplay.steps.plan import OnCopy, RepairPlan, RunSettings
from fbreplay.system import system
from fbreplay.takeover.channel import run_statements
from fbreplay.takeover.checks import check_same_system
from fbreplay.takeover.resuming import pause_notes
from fbreplay.verification import limits
from fbreplay.verification.check import Status

Approve = Callable[[SeedResult], None]
_SUFFIX = ".fbreplay-new-"


def seed_replica(
    replica: Replica, options: SeedOptions, status: Status | None = None, approve: Approve | None = None
) -> SeedResult:
    """Make or remake the replica from a physical copy of its primary.

    `approve` is shown the plan once, and may raise to stop the run before it writes.
    """
    return _Seeding(replica, options, status or (lambda _: None)).run(approve)


def _place_of(replica: Replica) -> Path:
    replica.need_login()
    path = Path(replica.path or "")
    if not (path.is_absolute() or path.exists()):
        raise InputError(f"{path} is not a full path.", "Give --database the path of the replica's file, not an alias.")
    if not path.parent.is_dir():
        hint = "Run fbreplay on the replica's host. For a first replica, make that folder for the server's account."
        raise InputError(f"There is no folder {path.parent}.", hint)
    return real_path(path)


class _Seeding:
    """One run of `seed`."""

    def __init__(self, replica: Replica, options: SeedOptions, status: Status) -> None:
        self._replica = replica
        self._options = options
        self._status = status
        self._copy = read_header(options.file.absolute(), "--from")
        self._path = _place_of(replica)
        self._source_dir = replica.need_source_dir()
        self._prepared = files.new_name_beside(self._path, _SUFFIX)
        archive = options.archive or replica.settings.archive
        self._archive = archive.absolute() if archive else None
        work = OnCopy(str(self._copy.path), str(self._archive) if self._archive else None, options.cascade)
        self._plan = RepairPlan(work=work)
        self._server: tuple[int, ...] | None = None
        self._origin: Origin | None = None
        self._unchecked: list[str] = []

    def run(self, approve: Approve | None) -> SeedResult:
        replica = self._replica
        copy = self._copy
        self._check_files()
        source = SourceDirectory.scan(self._source_dir)
        check_source_is_free(replica, self._path, source)
        strays = check_guid(replica, copy, source)
        is_first = not self._path.exists()
        warnings = limits.open_warnings(replica, copy.sequence)
        swap = Swap(replica, self._path, copy.guid, self._plan, new_run_id(), self._options.wait)
        with swap.holding():
            at_hand = SegmentsAtHand(self._source_dir, self._archive, copy.guid)
            self._ask_the_primary(at_hand)
            was_restored = self._origin is not None and self._origin.sequence < swap.last_segment_taken
            search = StartSearch(copy, at_hand, 0 if was_restored else swap.last_segment_taken)
            result = self._result = self._describe(swap, search.check(), strays)
            if approve:
                approve(result)
            swap.begin()
            try:
                start = self._prepare(swap.owner_model, search)
                swap.put_in_place(self._prepared, start.supply.start, copy.sequence, strays)
            finally:
                with suppress(OSError):
                    system.remove(self._prepared)
            install_copies(at_hand.source, replica.need_state_dir(), start.supply)
            result.supplied = [segment.sequence for segment, _ in start.supply.copies]
            self._log(start)
            needs_replay = self._needs_replay(start)
            if not needs_replay:
                swap.hand_back()
        if not any(each.on_primary for each in warnings):  # the copy does not answer those
            limits.mark_answered(replica, copy.guid, warnings)
        if replica.held_entries():
            result.notes.append(HELD_FROM_BEFORE)
        reached = self._replay() if needs_replay else start.supply.start
        if replica.feed is None and (is_first or replica.config):
            result.outcome = "seeded" if reached else result.outcome
            result.section = section_for(self._path, self._source_dir, copy.guid)
            add = "Add this section to the server's replication.conf, and restart the server."
            result.next_step = f"{result.next_step or ''} {add} Then run `fbreplay status`.".strip()
        elif reached:
            self._see_the_server_go_on(reached, max([*at_hand.delivered, *result.supplied, 0]))
        return result

    def _ask_the_primary(self, at_hand: SegmentsAtHand) -> None:
        if login := self._options.primary or self._replica.primary_login():
            try:
                self._origin = read_origin(login, self._copy, at_hand, str(self._path))
            except UnavailableError as error:
                self._unchecked.append(f"Whether the copy and the segments fit the primary. {error.message}")

    def _check_files(self) -> None:
        copy = self._copy
        check_copy(copy)
        if copy.is_replica and not self._options.cascade:
            raise RefusedError(
                f"{copy.path} is a copy of a replica, whose sequence does not say which segments it has applied.",
                "Copy the primary itself. If that replica's own journal feeds this one, add --cascade.",
            )
        if self._path.exists():
            self._check_old_file()
        free = shutil.disk_usage(self._path.parent).free
        needed = copy.path.stat().st_size - sum(each.stat().st_size for each in files.left_beside(self._path, _SUFFIX))
        if free < needed:
            message = f"The new replica needs {needed:,} bytes in {self._path.parent}, which has {free:,} free."
            raise UnavailableError(message, "Make room there. The old database is kept, so its room does not count.")
        config = self._replica.server_config
        publishing = config.publishing(str(self._prepared)) if config else None
        if publishing:
            raise RefusedError(
                "The default section of replication.conf would make the copy replicate onward while it is prepared.",
                "Move journal_directory, sync_replica and plugin into each database's section.",
            )
        if not self._source_dir.exists() and not self._path.exists():
            hint = "Make it for the server's account, or correct --source-dir."
            raise InputError(f"There is no directory {self._source_dir}.", hint)

    def _check_old_file(self) -> None:
        if self._path.samefile(self._copy.path):
            hint = "Move the copy to another name, and give that name to --from."
            raise InputError(f"--from and --database both name {self._path}.", hint)
        try:
            old: DatabaseFile | None = read_header(self._path, "--database")
        except InputError:
            if self._replica.feed is None:  # only replication.conf can show that a damaged file was a replica
                raise RefusedError(f"{self._path} is not a database.", "Check --database, or move it away.") from None
            old = None
        if old and not old.is_replica:
            raise RefusedError(
                f"{self._path} is not a replica. It may be the primary, or a replica that was promoted.",
                "Check --database. If that database is to be replaced, first run gfix -replica read_only on it.",
                cause=Cause.NOT_A_REPLICA,
            )
        if old and old.is_locked:
            raise RefusedError(
                f"{self._path} is under the backup lock, so it cannot be shut down.",
                "Wait until that backup has ended. If it was interrupted, run nbackup -N on the replica.",
            )

    def _describe(self, swap: Swap, start: Start, strays: list[Path]) -> SeedResult:
        config = self._replica.server_config
        has_outlet = bool(config and config.publishing(str(self._path)))
        result = SeedResult(
            run=swap.run,
            database=str(self._path),
            source_guid=format_guid(self._copy.guid),
            sequence=self._copy.sequence,
            old_database=str(swap.old_database or "") or None,
            old_control_file=str(swap.old_control_file or "") or None,
            publication=has_outlet and swap.was_publishing is not False,
            supplied=[segment.sequence for segment, _ in start.supply.copies],
            unchecked=self._unchecked,
        )
        if result.publication:
            result.notes.append(
                "replication.conf has this replica replicate onward, so its publication stays on. Each replica that it "
                "feeds needs a new copy of it."
            )
        if strays:
            result.notes.append(
                f"{count(len(strays), 'file')} of another primary in the source directory go to "
                f"{self._replica.need_state_dir() / 'strays'}. The copy does not have that primary's rows."
            )
        return result

    def _prepare(self, owner_model: Path, search: StartSearch) -> Start:
        """The copy is made a replica under a name that replication.conf does not have, so it journals nothing."""
        size = self._copy.path.stat().st_size
        with files.writing(self._prepared):
            for stale in files.left_beside(self._path, _SUFFIX):
                system.remove(stale)
            fix_up(self._copy, self._prepared, lambda done: self._status(f"Copying; {done:,} of {size:,} bytes"))
            system.copy_access(owner_model, self._prepared)
        login = self._replica.need_login().beside(self._prepared)
        try:
            connection.forget_missing_shadows(login)
            with Database(login) as database:
                check_same_system(database)
                for left_behind in monitor.other_clients(database):
                    monitor.end_attachment(database, left_behind)
                self._server = database.server_version()
                self._await_the_last_segment(search, database)
                start = search.find(database)
                search.roll_back_limbo(database, start.supply.start)
            connection.when_alone(partial(connection.make_replica, login), self._options.wait)
            if not self._result.publication:
                with Database(login) as database:
                    run_statements(database, "ALTER DATABASE DISABLE PUBLICATION")
            connection.close_without_linger(login)
        except EngineError as error:
            if not isinstance(error, ConnectionLostError):
                error.hint = (
                    "Nothing was replaced. Check that the server's account may write that file, that its engine is no "
                    "older than the primary's, and that you connect as SYSDBA."
                )
            raise
        wait_until_closed(self._prepared, self._options.wait)
        if start.may_have_open_ddl:
            self._result.unchecked.append(DDL_WAS_OPEN)
        return start

    def _await_the_last_segment(self, search: StartSearch, opened: Database) -> None:
        """Without the primary, the replica's server stands in for it: the two mostly run in the same mode."""
        sequence = self._copy.sequence
        if search.has_the_last_segment():
            return
        is_classic = self._origin.has_several_processes if self._origin else None
        if is_classic or (is_classic is None and has_several_processes(opened)):
            self._status(f"Waiting up to {self._options.wait:g} s for segment {sequence}")
            if search.last_segment_may_arrive and until(search.has_the_last_segment, self._options.wait):
                return
            raise RefusedError(
                f"Segment {sequence} is not at hand. Under Classic and SuperClassic, the backup lock does not close a "
                f"segment, so that one may have commits that {self._copy.path} lacks.",
                "Wait until the primary has archived it, and give --archive if it is not delivered here. If it is "
                "lost, commit any change on the primary, and make a new copy.",
                cause=Cause.MISSING_SEGMENT,
            )
        later = "" if is_classic is False else " If the primary runs Classic or SuperClassic, later commits too."
        self._result.unchecked.append(
            f"Transactions that were open or committing during the copy, since segment {sequence} is not at hand."
            f"{later} `fbreplay verify` shows whether any is missing."
        )

    def _log(self, start: Start) -> None:
        result = self._result
        at = start.supply.start.at
        reason = f"A copy of the primary, {self._copy.path}, has become the replica. It stands at {describe(at)}."
        details = {"old_database": result.old_database, "old_control_file": result.old_control_file}
        decisions = [Decision(Action.SEED, reason, None, *split(at), details), *start.supply.decisions()]
        DecisionLog(self._replica.need_state_dir(), result.run).append(decisions)

    def _needs_replay(self, start: Start) -> bool:
        """Some servers delete every segment up to the copy's sequence, even if an open transaction began there."""
        checkpoint = start.supply.start
        if start.has_rollback_with_no_start or checkpoint.next_segment <= self._copy.sequence:
            return True
        return bool(checkpoint.open) and not (self._server and monitor.scans_to_the_sequence(self._server))

    def _replay(self) -> Checkpoint | None:
        """Get past what the server could not. None if the server must stay out."""
        result = self._result
        settings = RunSettings(wait=self._options.wait, run=result.run)
        with taking_over(self._replica, self._plan, settings, anew_for=self._copy.guid) as takeover:
            takeover.start_run(self._plan.to_json(), result.run, sends=True, continues=True)
            replayed = CatchUp(RepairPlan(rewound=False), "").run(takeover, settings, self._status)
            ledger = takeover.ledger
            if takeover.journal.settle(ledger.checkpoint.at) < position(self._copy.sequence, FINISHED):
                raise RefusedError("The copy lacks a commit, which cannot be applied to it either.", RESYNC)
            reason = (
                f"The copy has got past the transactions that were open in it, to {describe(ledger.checkpoint.at)}."
            )
            decision = Decision(Action.CORRECT, reason, None, *split(ledger.checkpoint.at))
            ledger.place(ledger.checkpoint, decision, RepairPlan().to_json())
            ending = hand_back_in_place(takeover, None)
        if replayed.transactions:
            result.notes.append(
                f"fbreplay has applied {count(replayed.transactions, 'transaction')} itself, since the server could "
                "not have started from this copy."
            )
        if not ending.handed_back:
            result.next_step = " ".join(ending.notes)
        return ledger.checkpoint if ending.handed_back else None

    def _see_the_server_go_on(self, start: Checkpoint, last: int) -> None:
        result = self._result
        result.notes += pause_notes(self._replica)
        if last < start.next_segment:
            result.outcome = "seeded"
            result.unchecked.append(
                f"Whether the server goes on: segment {start.next_segment} has not arrived yet. Run `fbreplay status` "
                "when it has."
            )
            return
        control = self._source_dir / format_guid(self._copy.guid)

        def reached() -> Checkpoint:
            with suppress(FbreplayError):  # the server is writing the file
                return read_control(control).checkpoint
            return start

        deadline = time.monotonic() + self._options.wait
        while True:
            self._status(f"Waiting for the server, which is at {describe(reached().at)}")
            is_done = until(lambda: reached().next_segment > last, min(self._options.wait, 2))
            found = diagnose(
                replace(self._replica, settings=replace(self._replica.settings, primary=None)), probe=False
            )
            is_stopped = found.state in (State.STUCK, State.BLOCKED)
            if is_done or is_stopped or time.monotonic() > deadline:
                break
        result.resumed = reached().at > start.at
        if result.resumed and not is_stopped:
            result.outcome = "seeded"
            result.notes.append(f"The server has gone on, to {describe(reached().at)}.")
        elif is_stopped:
            result.next_step = f"{found.explanation} Run `fbreplay diagnose`."
        else:
            result.next_step = (
                f"The copy is in place, but the server has applied nothing within {self._options.wait:g} s. If this "
                "replica is new in replication.conf, restart the server. Then run `fbreplay status`."
            )
