"""A replay of the backlog, batch by batch. `real_run` and `dry_run` add what differs between the two."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from fbreplay.journal.position import Checkpoint, describe, position
from fbreplay.journal.segment import DamagedSegmentError
from fbreplay.model.results import ApplyResult
from fbreplay.planner.plan import Planner
from fbreplay.planner.survey import last_end_before
from fbreplay.planner.transactions import Transaction
from fbreplay.planner.windows import EntangledError, Limits, Scanner
from fbreplay.replay.batch import Batch
from fbreplay.replay.error_queue import ErrorQueue
from fbreplay.replay.executor import executing
from fbreplay.replay.explain import Explainer
from fbreplay.replay.handback import HandBack
from fbreplay.replay.known_errors import KnownErrors, StartAgainError
from fbreplay.replay.scope import damage_gap, find_scope, foresee
from fbreplay.steps.options import Progress
from fbreplay.steps.plan import RepairPlan, RunSettings
from fbreplay.steps.step import StepFailedError
from fbreplay.takeover.backlog import BacklogIndex
from fbreplay.takeover.faults import Fault
from fbreplay.takeover.lag import Lag
from fbreplay.takeover.takeover import Takeover
from fbreplay.takeover.transaction import RehearsalEndsError

ON_COPY = (
    "The replica forwards every change that it receives, so this was tried on a scratch copy. The copy does not show "
    "locks that the replica's users hold."
)
NO_CONFIG = (
    "fbreplay could not read the server's replication.conf. If this replica has a journal of its own, even a dry run "
    "is written to that journal, and can change the replica's replication sequence and its control file. Give "
    "--config, so that fbreplay can check this."
)
_MOST_FALLBACKS = 4


class CannotPassError(Exception):
    """The replay cannot get past something that ends at position `limit`."""

    def __init__(self, limit: int) -> None:
        self.limit = limit


class Replay(ABC):
    """Runs a plan over the backlog, and fills in `result`."""

    def __init__(
        self,
        takeover: Takeover,
        plan: RepairPlan,
        settings: RunSettings,
        result: ApplyResult,
        progress: Progress | None = None,
    ) -> None:
        self._takeover = takeover
        self._plan = plan
        self._settings = settings
        self._result = result
        self._progress = progress
        self._hand_back = HandBack(takeover, result)
        self._known_errors = KnownErrors()
        self._batch: Batch | None = None

    def run(self, lag: Lag | None = None, shared_backlog: Callable[[Checkpoint], BacklogIndex] | None = None) -> None:
        """Rehearsals that share a `lag` see one snapshot of the primary, and wait for its segments only once.

        `shared_backlog` gives them one index of the backlog from a position.
        """
        takeover = self._takeover
        result = self._result
        sends = takeover.has_backlog or any(step.brings_work for step in self._plan.steps)
        result.count(takeover.start_run(self._plan.to_json(), self._settings.run, sends=sends))
        self._scope = scope = find_scope(takeover, self._plan)
        primary = lag or self._settings.primary
        backlog = shared_backlog(scope.start) if shared_backlog else None
        with executing(takeover, self._plan, result, scope.start, primary, backlog) as self._executor:
            result.notes += self._executor.notes() + scope.notes
            if takeover.on_copy:
                result.notes.append(ON_COPY)
            if takeover.may_replicate_onward:
                result.notes.append(NO_CONFIG)
            self._prepare()
            result.count(scope.decisions)
            result.forecast = result.forecast or foresee(takeover, scope.start, scope.exclusions, self._settings)
            self._reached = scope.start
            self._planner = Planner(takeover.journal, takeover.keys, scope.exclusions)
            self._queue = ErrorQueue(takeover, self._plan, self._planner, result.decisions)
            try:
                self._go_as_far_as_possible()
            except StepFailedError as error:
                result.failures.append(error.failure)
            self._finish()

    @abstractmethod
    def _prepare(self) -> None:
        """Do what comes ahead of all sending."""

    @abstractmethod
    def _committed(self) -> Checkpoint:
        """Where the replica stands after a rollback."""

    @abstractmethod
    def _send_up_to(self, stop: int) -> None:
        """Call `_try_until_it_fits`, and deal with the errors that end it."""

    @abstractmethod
    def _end_batch(self, batch: Batch, after: Checkpoint) -> None: ...

    @abstractmethod
    def _at_failure(self, fault: Fault, owner: Transaction | None, note: str | None) -> None:
        """A change has failed, and its transaction is not set aside. `note` says why not."""

    @abstractmethod
    def _finish(self) -> None: ...

    def _explainer(self) -> Explainer:
        return self._executor.explainer(self._scope.exclusions)

    def _go_as_far_as_possible(self) -> None:
        """At something that cannot be passed, go again, and stop just short of it."""
        stop = self._scope.stop
        for fallbacks in range(_MOST_FALLBACKS + 1):
            try:
                self._send_up_to(stop)
                return
            except CannotPassError as error:
                limit = error.limit
            except EntangledError as error:
                limit = error.entanglement.dependent.end
                if not fallbacks:
                    self._hand_back.entangled(error.entanglement)
            except DamagedSegmentError as damage:
                limit = position(damage.sequence, 0)
                self._scope.gap = damage_gap(self._takeover, damage)
            self._reached = self._committed()
            stop = last_end_before(self._takeover.journal, self._reached, limit)
            if stop == self._reached.at:
                self._executor.do_first_work()
                return

    def _try_until_it_fits(self, stop: int) -> None:
        """Send all up to `stop`. Each time that this has to start again, more is known, and so it gets further."""
        while True:
            self._queue.spoiled = False
            try:
                self._send_windows(stop)
                self._start_again_if_spoiled()
                return
            except StartAgainError:
                self._executor.start_again()
            except RehearsalEndsError:
                if not self._queue.spoiled:
                    raise
                self._executor.start_again()
            except (CannotPassError, EntangledError, DamagedSegmentError):
                self._executor.start_again()
                raise

    def _start_again_if_spoiled(self) -> None:
        if self._queue.spoiled:
            raise StartAgainError

    def _send_windows(self, stop: int) -> None:
        takeover = self._takeover
        self._batch = None
        self._reached = after = self._committed()
        self._executor.do_first_work()
        self._planner.keys = takeover.keys  # that work may have been DDL
        if stop == after.at:
            return
        scanner = Scanner(takeover.journal, after, takeover.lost)
        total = takeover.journal.size(self._scope.start.at, stop)

        def is_light(transaction: Transaction) -> bool:
            return self._planner.is_light(transaction, may_merge=self._may_merge)

        def has_reached(at: int) -> None:
            if self._progress:
                self._progress(takeover.journal.size(self._scope.start.at, at), total)

        limits = Limits(transactions=self._settings.batch_size)
        for window in scanner.windows(limits, stop, self._planner.entanglement, is_light):
            if self._batch is None:
                self._batch = Batch(self._executor, self._planner, self._queue, self._known_errors, self._fail)
            self._batch.add(window, has_reached, may_merge=self._may_merge)
            after = window.after
            self._end_rehearsal_at_ddl(self._batch)
            if not self._batch.waiting:
                self._end_batch(self._batch, after)
            scanner.eager = bool(self._batch and self._batch.statements)  # DDL waits for a commit
            has_reached(after.at)
        if self._batch and self._batch.waiting:
            self._batch.give_up_waiting()
            self._end_batch(self._batch, after)

    @property
    def _may_merge(self) -> bool:
        return self._plan.allows_merging and not self._known_errors.merging_has_failed

    def _end_rehearsal_at_ddl(self, batch: Batch) -> None:
        if batch.statements:
            first = batch.statements[0]
            self._takeover.transaction.end_if_rehearsal(
                lambda: (
                    f"The dry run stops at the DDL of transaction {first.transaction}, at {describe(first.at)}: a "
                    "rollback does not undo every effect of DDL. To test the DDL too, use --dry-run --on-copy."
                )
            )

    def _fail(self, fault: Fault) -> None:
        assert self._batch
        owner = self._batch.transaction(fault.operation.transaction)
        note = None
        if self._plan.sets_aside:
            failure = self._explainer().explain(fault)
            if self._queue.take(fault, failure, owner):
                return
            note = self._queue.why_not(fault, failure, owner)
        self._at_failure(fault, owner, note)
