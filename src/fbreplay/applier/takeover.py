"""Taking a replica over from the server's apply loop."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Self

from tenacity import Retrying, retry_if_result, stop_after_delay, wait_random

from fbreplay.applier import checks
from fbreplay.applier.channel import Channel
from fbreplay.applier.ledger import Ledger
from fbreplay.applier.lock import ControlLock, require_locking
from fbreplay.applier.stale_keys import StaleKeys
from fbreplay.engine import monitor
from fbreplay.engine.catalog import Catalog
from fbreplay.engine.connection import Database
from fbreplay.engine.failures import EngineError
from fbreplay.errors import BusyError, RefusedError
from fbreplay.journal.position import Checkpoint
from fbreplay.journal.reader import Journal
from fbreplay.journal.source import SourceDirectory
from fbreplay.planner.keys import Keys
from fbreplay.replica import Replica


def until(condition: Callable[[], bool], seconds: float) -> bool:
    """Poll, at uneven intervals so as not to fall into step with the server's own loop."""
    polling = Retrying(
        retry=retry_if_result(lambda done: not done),
        stop=stop_after_delay(seconds),
        wait=wait_random(0.01, 0.1),
        retry_error_callback=lambda _: False,
    )
    return polling(condition)


def open_replica(replica: Replica) -> Database:
    login = replica.need_login()
    try:
        return Database(login)
    except EngineError as error:
        if error.cause == "no_privilege":
            raise checks.missing_privileges(login, ("IGNORE_DB_TRIGGERS",)) from None
        raise


class Takeover:
    """While this is entered, the server applies nothing, and has nothing half applied."""

    def __init__(self, replica: Replica, *, write: bool, wait: float) -> None:
        self.replica, self.write, self.wait = replica, write, wait
        self._exits, self._attachment = ExitStack(), ExitStack()
        self._busy = ""

    def __enter__(self) -> Self:
        try:
            self._take()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with self._exits:  # the lock goes last
            self._attachment.close()

    def _take(self) -> None:
        require_locking()
        directory = self.replica.need_source_dir()
        source = SourceDirectory.scan(directory)
        guid = source.choose_guid(self.replica.source_guid)
        self.database = self._attachment.enter_context(open_replica(self.replica))
        checks.check_database(self.replica, monitor.database_facts(self.database), directory)
        if guid is None or guid not in source.controls:
            raise RefusedError(
                f"{directory} has no control file{' for its segments' if guid else ''}, so the position is not known.",
                "The server makes one when it takes its first segment. Check --source-dir, and that the server runs.",
                cause="control_file",
            )
        self.guid = guid
        self._lock = ControlLock(source.control_path(guid), write=self.write)
        self._exits.callback(self._lock.release)
        if not until(self._alone, self.wait):
            hint = "It may be catching up by itself. Look again with `fbreplay diagnose`, or give a longer --wait."
            raise BusyError(f"After {self.wait:g} s, {self._busy}.", hint)
        self._end_left_overs()
        self.facts = monitor.database_facts(self.database)
        self.ledger = Ledger(self.replica, guid, self._lock, self.database)
        self._exits.callback(self.ledger.close)
        checks.check_sequence(self.facts, self.ledger.control)
        self.journal = Journal(())
        self._exits.callback(lambda: self.journal.close())
        self.rescan()
        self._open_channel()

    def _alone(self) -> bool:
        """The lock alone is not enough: between segments the server keeps its position and open work in memory."""
        if not self._lock.acquire():
            self._busy = "the server or another fbreplay still holds the control file's lock"
            return False
        if appliers := monitor.server_appliers(self.database):
            self._lock.release()
            self._busy = (
                f"attachment {appliers[0]} is still there; it is the server's applier, "
                "or a SYSDBA session opened without a host name, which looks the same"
            )
        return not appliers

    def _end_left_overs(self) -> None:
        """A killed run's attachment lives on in the server, with its locks and perhaps a commit under way."""
        dead = monitor.left_overs(self.database, self.guid)
        for id in dead:
            monitor.end_attachment(self.database, id)
        if dead and not until(lambda: not monitor.attached(self.database, dead), max(self.wait, 10)):
            hint = f"As SYSDBA, run: DELETE FROM MON$ATTACHMENTS WHERE MON$ATTACHMENT_ID = {dead[0]}"
            raise BusyError(f"Attachment {dead[0]}, left by an interrupted fbreplay, does not go away.", hint)

    def _open_channel(self) -> None:
        monitor.tag_attachment(self.database, self.guid)
        self.channel = Channel(self.database, lambda part: self.journal.blob(part))
        self._attachment.callback(self.channel.close)
        self.forget_metadata()

    def rescan(self) -> None:
        self.source = SourceDirectory.scan(self.replica.need_source_dir())
        self.read_from(self.ledger.checkpoint)

    def read_from(self, start: Checkpoint) -> None:
        self.backlog = self.source.backlog(self.guid, start)
        self.journal.close()
        self.journal = Journal(self.backlog.segments)

    def forget_metadata(self) -> None:
        self.catalog = Catalog(self.database)
        self.keys = Keys(self.catalog)
        self.channel.checks = StaleKeys(self.catalog).checks

    def reconnect(self) -> None:
        """An attachment remembers a sequence's id by name, even after DDL has given the name to a new one."""
        self._attachment.close()
        self.database = self._attachment.enter_context(open_replica(self.replica))
        self._open_channel()

    def lost(self, first: int, last: int) -> bool:
        """Is any of these segments missing?"""
        return sum(first <= sequence <= last for sequence in self.journal.segments) <= last - first
