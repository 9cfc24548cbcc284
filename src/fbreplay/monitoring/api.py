"""The entry point of `status`. Each feed is judged in a thread of its own, so that one that hangs hides no other."""

import gc
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from fbreplay.diagnosis.examination import Examination, while_segments_go
from fbreplay.diagnosis.logged import log_of
from fbreplay.diagnosis.primary import PrimaryState
from fbreplay.diagnosis.report import Diagnosis
from fbreplay.engine.connection import take_back_signals
from fbreplay.engine.login import Login
from fbreplay.errors import FbreplayError, InputError
from fbreplay.host import Host, Wanted
from fbreplay.journal.config import ConfiguredReplica
from fbreplay.journal.log import Log
from fbreplay.journal.segment import format_guid
from fbreplay.journal.source import SourceDirectory
from fbreplay.model.causes import Cause
from fbreplay.model.states import State
from fbreplay.replica import Replica
from fbreplay.steps.options import ApplyOptions

TIMEOUT = 25
"""Longer than the client library waits for a host that does not answer."""
_GLANCE = 0.1
_AT_ONCE = 6
_PATIENCE = 0.5
"""Seconds after which a feed that hangs no longer holds up the next one."""


def status(*, stalled_after: float | None = None, timeout: float = TIMEOUT, **where: Any) -> list[Diagnosis]:
    """A diagnosis for each feed of each replica on the host. It takes no lock, and sends nothing.

    `where` takes the keywords of `find_replica`. A feed that is not judged within `timeout` seconds is `unknown`.
    """
    return HostStatus(Wanted(**where), stalled_after, timeout).run()


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """The driver fails if one thread collects a connection's old statements while another closes that connection."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class HostStatus:
    """One look at the host."""

    def __init__(
        self,
        wanted: Wanted,
        stalled_after: float | None,
        timeout: float,
        primary: Callable[[Replica], Login | None] | None = None,
        archive: Path | None = None,
    ) -> None:
        """`primary` and `archive` are for one feed, and override fbreplay.toml."""
        self._primary = primary
        self._archive = archive
        self._wanted = wanted
        self._host = Host(wanted)
        self._stalled_after = stalled_after
        self._timeout = timeout
        self._exits = ExitStack()
        self._logs: dict[tuple[Path | None, Path | None], Log | None] = {}
        self._primaries: dict[tuple[Login, Path | None], Future[PrimaryState]] = {}
        self._looked_at: list[tuple[Replica, Diagnosis]] = []
        self._opening = threading.Lock()
        self.is_hanging = False
        """A thread is still waiting for a server or a disk."""

    def check_options(self) -> None:
        if len(self._host.chosen_feeds()) > 1 and (self._primary or self._archive or self._wanted.state_dir):
            hint = "Choose one feed with --database or --source-dir, or put each feed's settings into fbreplay.toml."
            raise InputError("--primary, --archive and --state-dir are for one feed, and the host has several.", hint)

    def run(self) -> list[Diagnosis]:
        wanted = self._wanted
        self.check_options()
        strays = [] if wanted.database or wanted.source_dir or wanted.source_guid else self._strays()
        with self._exits, _without_garbage_collection():
            return self._judge_all(self._host.chosen_feeds()) + strays

    def judged(self, feeds: list[Diagnosis]) -> list[tuple[Replica, Diagnosis]]:
        """Those of the results of `run` that come from a look at a replica, each with that replica."""
        return [(replica, found) for found in feeds for replica, own in list(self._looked_at) if own is found]

    def _strays(self) -> list[Diagnosis]:
        """A slip in a path, or a section that is gone from replication.conf, must not leave a replica unwatched."""
        strays = []
        for path, entry in self._host.unknown_entries():
            found = Diagnosis(database=entry.database, source_dir=str(entry.source_dir or "") or None)
            explanation = f"{path} names this replica, but replication.conf has no such feed."
            found.conclude(State.UNKNOWN, Cause.CONFIGURATION, explanation, "Correct one of the two files.")
            strays.append(found)
        return strays

    def _judge_all(self, feeds: list[ConfiguredReplica | None]) -> list[Diagnosis]:
        deadline = time.monotonic() + self._timeout
        results: dict[int, list[Diagnosis]] = {}
        room = threading.Semaphore(_AT_ONCE)

        def judge(index: int, feed: ConfiguredReplica | None) -> None:
            try:
                results[index] = self._judge(feed, None)
            except FbreplayError as error:
                results[index] = [self._failed(feed, error.message, error.hint)]
            except OSError as error:
                results[index] = [self._failed(feed, str(error), "Correct that, and look again.")]
            finally:
                room.release()

        threads = [threading.Thread(target=judge, args=pair, daemon=True) for pair in enumerate(feeds)]
        for thread in threads:
            room.acquire(timeout=max(0, min(_PATIENCE, (deadline - time.monotonic()) / len(threads))))
            thread.start()
        for thread in threads:
            while thread.is_alive() and time.monotonic() < deadline:
                thread.join(_GLANCE)
                take_back_signals()  # only the main thread can
        take_back_signals()
        self.is_hanging = any(thread.is_alive() for thread in threads)
        late = f"fbreplay got no result for this feed within {self._timeout:g} s."
        step = "A server or a network share may hang. Run `fbreplay diagnose` on this replica."
        return [
            each for index, feed in enumerate(feeds) for each in results.get(index) or [self._failed(feed, late, step)]
        ]

    def _judge(self, feed: ConfiguredReplica | None, guid: uuid.UUID | None) -> list[Diagnosis]:
        """With no source_guid, each primary that has a control file in the source directory is a feed."""
        replica = self._host.replica(feed, guid)
        options = ApplyOptions(primary=self._primary(replica) if self._primary else None, archive=self._archive)
        stalled_after = replica.settings.stalled_after if self._stalled_after is None else self._stalled_after

        def look() -> Diagnosis:
            examination = Examination(replica, options, stalled_after, forgiving=True, read_primary=self._read_primary)
            return examination.run(self._log(replica), probe=False)

        try:
            found = while_segments_go(look)
            self._looked_at.append((replica, found))
            return [found]
        except InputError as error:
            guids = SourceDirectory.scan(replica.need_source_dir()).controls
            if error.cause != Cause.FOREIGN_SEGMENT or replica.source_guid or not guids:
                raise
        return [result for each in guids for result in self._judge(feed, each)]

    def _read_primary(self, login: Login, replica: Replica) -> PrimaryState:
        """A primary that feeds several replicas is opened once."""
        own = Future[PrimaryState]()
        shared = self._primaries.setdefault((login, replica.config), own)
        if shared is own:
            try:
                own.set_result(PrimaryState.read(login, replica))
            except FbreplayError as error:
                own.set_exception(error)
        return shared.result()

    def _log(self, replica: Replica) -> Log | None:
        key = (replica.log, replica.config)
        with self._opening:
            if key not in self._logs:
                self._logs[key] = self._exits.enter_context(log_of(replica))
            return self._logs[key]

    def _failed(self, feed: ConfiguredReplica | None, explanation: str, step: str) -> Diagnosis:
        found = Diagnosis(database=self._wanted.database, source_dir=str(self._wanted.source_dir))
        if feed:
            guid = format_guid(feed.source_guid) if feed.source_guid else None
            found = Diagnosis(database=feed.database, source_dir=str(feed.source_dir), source_guid=guid)
        found.conclude(State.UNKNOWN, Cause.UNKNOWN, explanation, step)
        return found
