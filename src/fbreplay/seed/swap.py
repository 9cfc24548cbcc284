"""Puts the prepared copy in the replica's place, under a running server.

The old database is shut down first. Then the control file is fenced, with a record that lets no other command go on.
One rename replaces the database. The fence comes down only when the new position is in the control file.
"""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from fbreplay.engine import connection
from fbreplay.engine.failures import LOGIN, ConnectionLostError, EngineError
from fbreplay.errors import BusyError, FbreplayError, FormatError
from fbreplay.journal.control import ControlState
from fbreplay.journal.position import Checkpoint
from fbreplay.journal.segment import format_guid
from fbreplay.polling import until
from fbreplay.replica import Replica
from fbreplay.state import files
from fbreplay.state.locks import lock_state, try_lock
from fbreplay.state.run_record import RunRecord, RunRecordFile
from fbreplay.steps.plan import OnCopy, RepairPlan
from fbreplay.system import system
from fbreplay.takeover.lock import ControlLock, control_file_to_lock
from fbreplay.takeover.takeover import Takeover

_TIME_TO_CLOSE = 10


def wait_until_closed(path: Path, wait: float) -> None:
    """The engine locks a file for as long as it has it open. On Windows, the rename fails instead."""

    def is_closed() -> bool:
        with open(path, "rb", opener=system.open_to_read) as file:
            return try_lock(file.fileno(), path)

    with files.writing(path):
        if not until(is_closed, max(wait, _TIME_TO_CLOSE)):
            raise BusyError(f"A server still has {path} open.", "Close its connections, and run the command again.")


class Swap:
    """Holds the control file's lock, whether or not the old database can be opened."""

    def __init__(self, replica: Replica, path: Path, guid: uuid.UUID, plan: RepairPlan, run: str, wait: float) -> None:
        self._replica = replica
        self._path = path
        self._guid = guid
        self._plan = plan
        self._wait = wait
        self._exits = ExitStack()
        self._records = RunRecordFile(replica.need_state_dir())
        self._record: RunRecord | None = None
        self._takeover: Takeover | None = None
        self._old_control: ControlState | None = None
        self.run = run
        self.is_resumed = False
        """An earlier seed was interrupted behind its fence. This one goes on under its ID."""
        self.was_publishing: bool | None = None
        """Did the old replica replicate onward? None if it cannot be opened."""

    @contextmanager
    def holding(self) -> Iterator[None]:
        with self._exits:
            self._lock = self._take_lock()
            with suppress(FormatError):
                self._old_control = self._lock.read()
            with suppress(FormatError):
                self._record = self._records.load()
            record = self._record
            if record and record.run and record.is_void and record.plan["work"]["kind"] == OnCopy.kind:
                self.run = record.run
                self.is_resumed = True
            yield

    def _take_lock(self) -> ControlLock:
        """A server can have work under way only in a database that can be opened."""
        try:
            if self._path.exists():
                takeover = Takeover(self._replica, write=True, wait=self._wait, anew_for=self._guid)
                self._takeover = self._exits.enter_context(takeover)
                self.was_publishing = takeover.situation.publishing is not None if takeover.situation.known else None
                return takeover.lock
        except EngineError as error:
            if isinstance(error, ConnectionLostError) or LOGIN.intersection(error.codes):
                raise
        lock = ControlLock(self._replica.need_source_dir() / format_guid(self._guid), write=True)
        self._exits.enter_context(control_file_to_lock(lock.path, self.owner_model))
        self._exits.callback(lock.release)
        if not until(lock.acquire, self._wait):
            message = f"After {self._wait:g} s, the server or another fbreplay still holds the control file's lock."
            raise BusyError(message, "Give a longer --wait.")
        return lock

    @property
    def owner_model(self) -> Path:
        """New files get the owner and the permissions of this."""
        return self._path if self._path.exists() else self._path.parent

    @property
    def last_segment_taken(self) -> int:
        """By the old replica's server, which then deleted it."""
        control = self._old_control
        return control.checkpoint.next_segment - 1 if control and not self.is_resumed else 0

    @property
    def old_database(self) -> Path | None:
        """Where the old database is kept, if there is one."""
        aside = self._path.with_name(f"{self._path.name}.before-{self.run}")
        return aside if self._path.exists() or aside.exists() else None

    @property
    def old_control_file(self) -> Path | None:
        aside = self._path.with_name(f"{self._path.name}.before-{self.run}.control")
        return aside if aside.exists() or (self._lock.raw() and not self.is_resumed) else None

    def begin(self) -> None:
        """Confirm the last commit of an interrupted run, whose record the swap replaces."""
        takeover = self._takeover
        if takeover and not self.is_resumed:
            takeover.start_run(self._record.plan if self._record else {}, self.run, sends=True)
            self._record = takeover.ledger.record
        else:
            self._exits.callback(os.close, lock_state(self._replica.make_state_dir()))

    def put_in_place(self, prepared: Path, start: Checkpoint, sequence: int, strays: list[Path]) -> None:
        """Afterwards the fence is up. After an error before the rename, the old replica is as it was."""
        with ExitStack() as undo:
            self._close_old_database(undo)
            if (aside := self.old_control_file) and not aside.exists():
                files.replace(aside, self._lock.raw())
            undo.push(partial(self._after_an_error, self._restore_control))
            self._fence(start, sequence)
            self._move_out(strays)
            self._rename(prepared)
            undo.pop_all()

    def _move_out(self, strays: list[Path]) -> None:
        folder = self._replica.need_state_dir() / "strays"
        with files.writing(folder):
            for path in strays:
                files.make_directory(folder)
                shutil.move(path, folder / f"{path.name}.{self.run}")

    @staticmethod
    def _after_an_error(step: Callable[[], None], kind: type[BaseException] | None, *_: object) -> None:
        if kind and issubclass(kind, Exception):
            with suppress(FbreplayError):
                step()

    def _close_old_database(self, undo: ExitStack) -> None:
        if not self._path.exists():
            return
        if self._takeover:
            login = self._replica.need_login()
            self._takeover.detach()
            connection.shut_down(login)
            undo.push(partial(self._after_an_error, partial(connection.bring_online, login)))
        wait_until_closed(self._path, self._wait)

    def _restore_control(self) -> None:
        if self._old_control and not self.is_resumed:
            self._lock.write(self._old_control)
            self._records.save(self._record or replace(self._new_record, active=False, is_void=False))

    def _fence(self, start: Checkpoint, sequence: int) -> None:
        self._new_record = RunRecord(
            source=self._guid,
            source_dir=str(self._replica.need_source_dir()),
            checkpoint=start,
            database_sequence=sequence,
            active=True,
            plan=self._plan.to_json(),
            control_at=start.at,
            run=self.run,
            is_void=True,
        )
        self._records.save(self._new_record)
        self._lock.write(ControlState(start, sequence, fenced=True))

    def _rename(self, prepared: Path) -> None:
        """If the old database is kept already, the file in its place is an interrupted run's copy."""
        aside = self.old_database
        with files.writing(self._path):
            if aside and not aside.exists():
                os.link(self._path, aside)
            try:
                system.rename(prepared, self._path)
            except OSError:
                if aside and aside.samefile(self._path):
                    system.remove(aside)
                raise
            system.sync_directory(self._path.parent)

    def hand_back(self) -> None:
        record = replace(self._new_record, is_void=False, plan=RepairPlan().to_json())
        self._records.save(record)
        self._lock.write(ControlState(record.checkpoint, record.database_sequence))
        self._records.save(replace(record, active=False))
