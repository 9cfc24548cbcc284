"""The loop of `watch`: look at every feed with no lock, and repair those that are stuck, one after the other."""

import gc
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fbreplay.diagnosis.report import Diagnosis
from fbreplay.diagnosis.ways_out import may_still_arrive
from fbreplay.engine.login import Login
from fbreplay.errors import FbreplayError, InputError, StopRequested, UnavailableError
from fbreplay.host import Host, Wanted
from fbreplay.model.policy import DEFAULT_POLICY
from fbreplay.model.states import Outcome
from fbreplay.model.step_kinds import StepKind
from fbreplay.model.words import count
from fbreplay.monitoring.api import TIMEOUT, HostStatus
from fbreplay.repair.allowance import Allowance
from fbreplay.repair.planning import Terms
from fbreplay.repair.report import DEFAULT_WAIT, PlannedStep, RepairOptions, RepairResult
from fbreplay.repair.whole import run_repair
from fbreplay.replica import Replica
from fbreplay.settings import NAME
from fbreplay.settings.watching import WatchSettings
from fbreplay.state.locks import lock_state
from fbreplay.state.recent_steps import RecentSteps
from fbreplay.watch.events import Event, EventKind, EventProgram
from fbreplay.watch.feed import Feed, calls_for_repair
from fbreplay.watch.start import check_logins, check_replicas, watch_settings

DEFAULT_INTERVAL = 10
_INTERVALS = (0.1, 86_400)
_MOST_HANGING_LOOKS = 100


@dataclass(frozen=True, slots=True, kw_only=True)
class WatchOptions:
    """What `watch` is asked to do. `given` overrides the `[watch]` table of fbreplay.toml."""

    wanted: Wanted
    repairs: bool
    given: WatchSettings
    primary: Callable[[Replica], Login | None] | None = None
    archive: Path | None = None
    stalled_after: float | None = None


class Watcher:
    """Making one checks the settings, and raises InputError at a mistake."""

    def __init__(self, options: WatchOptions, show: Callable[[Event], None]) -> None:
        self._options = options
        self._show = show
        host = Host(options.wanted)
        given = options.given
        stored = watch_settings(host)
        self._interval = _first(given.interval, stored.interval, DEFAULT_INTERVAL)
        self._wait = _first(given.wait, stored.wait, DEFAULT_WAIT)
        if not _INTERVALS[0] <= self._interval <= _INTERVALS[1]:
            raise InputError("The interval must be from 0.1 to 86,400 seconds.", "Correct `interval` or --interval.")
        on_event = given.on_event or stored.on_event
        self._program = EventProgram(on_event) if on_event else None
        self._metrics_file = given.prometheus or stored.prometheus
        if self._metrics_file and not self._metrics_file.parent.is_dir():
            raise InputError(f"There is no folder {self._metrics_file.parent}.", "Correct the Prometheus file's path.")
        self._status().check_options()
        self._feed_count = self._check(host)
        check_logins(host)
        self._with_a_policy: set[object] = set()
        """The replicas that have had a policy of their own."""
        self._feeds: dict[object, Feed] = {}
        self._counts = Counter[str]()
        self._errors: dict[str, str] = {}
        """By part of the loop, its error that was last logged and has not cleared."""
        self._is_stopping = False
        self._may_be_cut_short = False

    def stop(self) -> None:
        """For a signal's handler. It cuts a pause or a repair short, and lets anything else come to its end."""
        if not self._is_stopping:  # a second signal must not cut the hand-back short
            self._is_stopping = True
            if self._may_be_cut_short:
                raise StopRequested

    @contextmanager
    def _interruptible(self) -> Iterator[None]:
        self._may_be_cut_short = True
        try:
            self._stop_if_asked()
            yield
        finally:
            self._may_be_cut_short = False

    def _stop_if_asked(self) -> None:
        if self._is_stopping:
            raise StopRequested

    def run(self) -> None:
        """Returns after `stop`."""
        ending = "Stopped on request."
        try:
            task = (
                "repairing them as they get stuck"
                if self._options.repairs
                else "only reporting, since --yes is not given"
            )
            self._emit(Event(event=EventKind.START, message=f"Watching {count(self._feed_count, 'feed')}, and {task}."))
            while True:
                self._cycle()
                if threading.active_count() == 1:  # the driver fails if it is collected under another thread
                    gc.collect()  # the command puts a full collection off for so long that garbage would pile up
                with self._interruptible():
                    time.sleep(self._interval)
        except StopRequested as stop:
            ending = " ".join([ending, *getattr(stop, "__notes__", ())])
        self._emit(Event(event=EventKind.STOP, message=ending))

    def _check(self, host: Host) -> int:
        options = self._options
        primary = options.primary or Replica.primary_login
        return check_replicas(host, primary, has_archive=bool(options.archive), repairs=options.repairs)

    def _status(self) -> HostStatus:
        """It reads replication.conf and fbreplay.toml afresh."""
        options = self._options
        return HostStatus(options.wanted, options.stalled_after, TIMEOUT, options.primary, options.archive)

    def _cycle(self) -> None:
        if threading.active_count() > _MOST_HANGING_LOOKS:
            raise UnavailableError(
                "Too many looks at a feed still hang.", "Run `fbreplay status`, and start watch again."
            )
        try:
            status = self._status()
            feeds = status.run()
        except (FbreplayError, OSError) as error:
            self._report_once("look", f"No feed is watched or repaired. {_in_words(error)}")
            self._write_metrics(None)
            return
        self._errors.pop("look", None)
        self._feeds = {key: self._feeds.get(key) or Feed() for key in map(_key, feeds)}
        for found in feeds:
            if self._feeds[_key(found)].is_news(found):
                self._emit(_about(found, EventKind.STATE, self._state_in_words(found)))
        self._write_metrics(feeds)
        for replica, found in status.judged(feeds):
            self._stop_if_asked()
            self._attend_to(replica, found, self._feeds[_key(found)])

    def _state_in_words(self, found: Diagnosis) -> str:
        """What to do next is left out where watch is about to do it."""
        is_ours = self._options.repairs and calls_for_repair(found, can_mend_a_gap=False)
        return " ".join(filter(None, [found.explanation, None if is_ours else found.next_step]))

    def _attend_to(self, replica: Replica, found: Diagnosis, feed: Feed) -> None:
        if replica.settings.policy is not None:
            self._with_a_policy.add((replica.path, replica.source_dir))
        if found.ok:
            feed.note_recovery()
        has_archive = bool(self._options.archive or replica.settings.archive)
        may_resync = any(StepKind.RESYNC in rule.steps for rule in replica.settings.policy or ())
        can_mend_a_gap = has_archive or (may_resync and not may_still_arrive(found, replica.settings.stalled_after))
        is_wanted = self._options.repairs and replica.settings.policy != ()
        if not (is_wanted and calls_for_repair(found, can_mend_a_gap=can_mend_a_gap)):
            return
        if not feed.is_due(found, time.monotonic(), self._interval):
            return
        self._emit(_about(found, EventKind.REPAIRING, "Looking for steps that the policy admits."))
        try:
            event = _outcome(found, self._repair(replica, found))
        except Exception as error:  # noqa: BLE001 - no trouble with one replica may end the watch of the others
            event = _about(found, EventKind.ERROR, _in_words(error))
        feed.note_try(time.monotonic(), has_helped=event.event is EventKind.REPAIRED)
        self._emit(event if event.event is EventKind.REPAIRED else replace(event, retry_in=feed.pause(self._interval)))

    def _repair(self, replica: Replica, found: Diagnosis) -> RepairResult:
        options = self._options
        self._check(Host(options.wanted))  # fbreplay.toml may have changed since the start
        if replica.settings.policy is None and (replica.path, replica.source_dir) in self._with_a_policy:
            hint = "Put the policy back. To use the default policy, start watch again."
            raise InputError(f"{NAME} no longer has a policy for {replica.path}, so it is not repaired.", hint)
        state_dir = replica.make_state_dir()
        recent = RecentSteps(state_dir)
        primary = options.primary(replica) if options.primary else None
        given = RepairOptions(primary=primary, archive=options.archive, wait=self._wait)

        def announce(run: str, steps: list[PlannedStep]) -> None:
            event = _about(found, EventKind.STEPS, " ".join(map(_step_in_words, steps)) or "Replay the backlog.")
            cause = steps[0].cause if steps else found.cause
            self._emit(replace(event, cause=cause, run=run, steps=list(map(_step_in_short, steps))))

        lock = lock_state(state_dir, "watch.lock")  # a second watch must not spend the same limits
        try:
            rules = replica.settings.policy or DEFAULT_POLICY
            allowance = Allowance(rules, recent.load(), recent.add, is_attended=False)
            with self._interruptible():
                return run_repair(Terms(replica, given, allowance, announce=announce))
        finally:
            os.close(lock)

    def _emit(self, event: Event) -> None:
        self._counts[event.event] += 1
        self._show(event)
        if self._program and (problem := self._program.call(event)):
            self._counts[EventKind.ERROR] += 1
            self._show(Event(event=EventKind.ERROR, message=problem))

    def _report_once(self, part: str, message: str) -> None:
        if self._errors.get(part) != message:
            self._errors[part] = message
            self._emit(Event(event=EventKind.ERROR, message=message))

    def _write_metrics(self, feeds: Sequence[Diagnosis] | None) -> None:
        if self._metrics_file is None:
            return
        from fbreplay.monitoring import prometheus  # its library is slow to import

        registry = prometheus.metrics(feeds)
        prometheus.add_events(registry, {kind.value: self._counts[kind] for kind in EventKind})
        try:
            prometheus.write(registry, self._metrics_file)
        except FbreplayError as error:
            self._report_once("metrics", error.message)
        else:
            self._errors.pop("metrics", None)


def _first(given: float | None, stored: float | None, default: float) -> float:
    return next(value for value in (given, stored, default) if value is not None)


def _key(found: Diagnosis) -> object:
    return found.database, found.source_dir, found.source_guid


def _in_words(error: Exception) -> str:
    if isinstance(error, FbreplayError):
        return f"{error.message} {error.hint}".strip()
    if isinstance(error, OSError):
        return str(error)
    return " ".join([f"fbreplay has a fault; please report it: {error!r}.", *getattr(error, "__notes__", ())])


def _about(found: Diagnosis, kind: EventKind, message: str) -> Event:
    return Event(
        event=kind,
        message=message,
        database=found.database,
        source_dir=found.source_dir,
        source_guid=found.source_guid,
        state=found.state,
        cause=found.cause,
    )


def _outcome(found: Diagnosis, result: RepairResult) -> Event:
    done = [f"Took {count(len(result.steps), 'step')}, and applied {count(result.transactions, 'transaction')}."]
    if result.outcome is Outcome.APPLIED:
        event = _about(found, EventKind.REPAIRED, " ".join([*done, *result.notes]))
    elif result.ok:
        event = _about(found, EventKind.NOTHING_TO_DO, " ".join(["The repair found nothing to do.", *result.notes]))
    else:
        why = [failure.explanation for failure in result.failures[:1]]
        message = " ".join([*done, *why, *result.notes, "`fbreplay repair` lists the choices."])
        event = replace(
            _about(found, EventKind.NEEDS_DECISION, message),
            cause=next((each.cause for each in result.failures), found.cause),
        )
    if result.ok and result.steps:
        event = replace(event, cause=result.steps[0].cause)
    steps = list(map(_step_in_short, result.steps))
    return replace(event, run=result.run, transactions=result.transactions, steps=steps, handed_back=result.handed_back)


def _step_in_words(step: PlannedStep) -> str:
    table = f" on {step.table}" if step.table else ""
    return " ".join([f"For {step.cause}{table}: {step.summary}.", *step.notes])


def _step_in_short(step: PlannedStep) -> dict[str, Any]:
    return {
        "kind": step.kind,
        "cause": step.cause,
        "table": step.table,
        "faults": step.faults,
        "lossless": step.lossless,
    }
