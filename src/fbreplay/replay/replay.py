"""One replay of the backlog, batch by batch. A dry run is this same code, in one batch that is never committed."""

from contextlib import ExitStack, closing
from dataclasses import replace

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_delay, wait_exponential

from fbreplay.engine.connection import refusal
from fbreplay.engine.failures import LockConflictError
from fbreplay.journal.operations import Statement
from fbreplay.journal.position import Checkpoint, describe, position, split
from fbreplay.journal.segment import DamagedSegmentError
from fbreplay.model.causes import Cause
from fbreplay.model.decisions import Action, Decision
from fbreplay.model.results import ApplyResult
from fbreplay.planner.plan import Planner
from fbreplay.planner.survey import last_end_before
from fbreplay.planner.windows import EntangledError, Limits, Scanner
from fbreplay.replay.batch import Batch
from fbreplay.replay.error_queue import ErrorQueue
from fbreplay.replay.explain import Explainer, likely_culprit
from fbreplay.replay.handback import HandBack
from fbreplay.replay.scope import damage_gap, find_scope, foresee
from fbreplay.replay.sender import KnownErrors, StartAgainError
from fbreplay.sql.ddl import Ddl
from fbreplay.steps.archive import install
from fbreplay.steps.conflicts import ConflictFault
from fbreplay.steps.fetch_parents import Fetcher
from fbreplay.steps.options import ApplyOptions, Progress
from fbreplay.steps.run_sql import ScriptError
from fbreplay.takeover.backlog import BacklogIndex
from fbreplay.takeover.faults import Fault
from fbreplay.takeover.lag import Lag, lag_behind
from fbreplay.takeover.takeover import Takeover

ON_COPY = (
    "The replica passes on all that it is sent, so this was tried on a scratch copy, where no user's lock can be seen."
)
NO_CONFIG = (
    "The server's replication.conf is not at hand. If this replica has a journal of its own, even a rehearsal is "
    "passed on, and can change its sequence and its control file. Give --config to have that checked."
)
_MOST_FALLBACKS = 4
_MOST_ODD_ERRORS = 50


class _StopError(Exception):
    """A real run cannot get past this fault."""

    def __init__(self, fault: Fault, limit: int, note: str | None = None) -> None:
        self.fault, self.limit, self.note = fault, limit, note


class _EnoughError(Exception):
    """A dry run cannot try any more."""


def _is_lock(error: BaseException) -> bool:
    return isinstance(error, _StopError) and isinstance(error.fault.error, LockConflictError)


class Replay:
    def __init__(
        self,
        takeover: Takeover,
        options: ApplyOptions,
        result: ApplyResult,
        progress: Progress | None,
        lag: Lag | None = None,
    ) -> None:
        """Rehearsals that share a `lag` see one snapshot of the primary, and wait for its segments only once."""
        self._lag = lag
        self._takeover, self._options, self._result, self._progress = takeover, options, result, progress
        self._ledger = takeover.ledger
        self._known_errors = KnownErrors()
        self._batch: Batch | None = None

    def run(self) -> None:
        takeover, result, options = self._takeover, self._result, self._options
        if not options.dry_run:
            self._ledger.open_for_writing(options.arguments())
            result.count(self._ledger.recover())
        elif takeover.has_backlog or options.archive or options.run_sql:
            takeover.prepare_rehearsal()
        self._scope = scope = find_scope(self._takeover, options)
        result.notes += scope.notes
        if takeover.on_copy:
            result.notes.append(ON_COPY)
        if takeover.may_replicate_onward:
            result.notes.append(NO_CONFIG)
        if not options.dry_run:
            self._ledger.protect_sequence()
        with ExitStack() as exits:
            self._backlog = exits.enter_context(closing(BacklogIndex(takeover, scope.start)))
            self._fetcher = None
            if options.fetch_parents and options.primary:
                lag = self._lag or exits.enter_context(lag_behind(takeover, options.primary))
                self._fetcher = Fetcher(takeover, self._backlog, lag)
            self._mend_files()
            result.forecast = result.forecast or foresee(takeover, scope.start, scope.exclusions)
            self._reached = scope.start
            self._planner = Planner(takeover.journal, takeover.keys, scope.exclusions)
            errors = sum(d.action == Action.QUARANTINE and not d.details["depends_on"] for d in result.decisions)
            self._queue = ErrorQueue(takeover, options, self._planner, errors)
            hand_back = HandBack(takeover, options, result)
            try:
                self._commit_script()
                self._go_as_far_as_possible(hand_back)
            except ScriptError as error:
                result.failures.append(error.failure)
            hand_back.finish(self._reached, self._planner, self._explainer(), scope.gap, untried=bool(result.untried))

    def release(self, arguments: list[str]) -> None:
        """Hand back with no replay, after the run with these arguments has ended in an error."""
        takeover = self._takeover
        self._ledger.open_for_writing(arguments)
        self._ledger.recover()
        self._scope = scope = find_scope(takeover, replace(self._options, dry_run=True))
        planner = Planner(takeover.journal, takeover.keys, scope.exclusions)
        with closing(BacklogIndex(takeover, scope.start)) as self._backlog:
            hand_back = HandBack(takeover, self._options, self._result)
            hand_back.finish(self._ledger.checkpoint, planner, self._explainer(), scope.gap, untried=False)

    def _mend_files(self) -> None:
        """The position first, behind the fence: the server must not meet a whole segment from a wrong place."""
        scope, where = self._scope, split(self._ledger.checkpoint.at)
        corrected = [Decision(Action.CORRECT, " ".join(scope.corrections), None, *where)] if scope.corrections else []
        supplied = scope.supply.decisions() if scope.supply else []
        if corrected and not self._options.dry_run:
            self._ledger.move(scope.start, corrected[0])
        if scope.supply and supplied and not self._options.dry_run:
            install(self._takeover, scope.supply)
            self._ledger.log.append(supplied)
        self._result.count(corrected + supplied)

    def _commit_script(self) -> None:
        script = self._scope.script
        for number in script.steps if script and not self._options.dry_run else ():
            assert script
            self._result.count([script.commit_step(number)])
            self._planner.keys = self._takeover.keys

    def _rehearse_script(self) -> None:
        script = self._scope.script
        if script and script.steps and self._options.dry_run:
            if reason := script.why_not_rehearsed():
                raise _EnoughError(reason)
            self._takeover.channel.begin(rehearsal=True)
            self._rehearsed.count(script.rehearse())

    def _explainer(self) -> Explainer:
        return Explainer(self._takeover.keys, self._backlog, self._scope.exclusions)

    def _go_as_far_as_possible(self, hand_back: HandBack) -> None:
        """At something that cannot be passed, go again, and stop just short of it."""
        stop, fallbacks = self._scope.stop, 0
        retrying = Retrying(
            retry=retry_if_exception(_is_lock),
            stop=stop_after_delay(self._options.wait),
            wait=wait_exponential(0.2, max=5),
            before_sleep=self._note_retry,
            reraise=True,
        )
        while fallbacks <= _MOST_FALLBACKS:
            try:
                return retrying(self._pass, stop)
            except _StopError as error:
                limit = error.limit
                if not self._result.failures:
                    self._report(error, hand_back)
            except EntangledError as error:
                limit = error.entanglement.dependent.end
                if not fallbacks:
                    hand_back.entangled(error.entanglement)
            except DamagedSegmentError as damage:
                limit, self._scope.gap = position(damage.sequence, 0), damage_gap(self._takeover, damage)
            self._reached = self._start()
            stop, fallbacks = last_end_before(self._takeover.journal, self._reached, limit), fallbacks + 1
            if stop == self._reached.at:
                break
        return None

    def _report(self, stop: _StopError, hand_back: HandBack) -> None:
        self._result.failures.append(self._explainer().explain(stop.fault))
        self._result.notes += [stop.note] if stop.note else []
        if isinstance(stop.fault, ConflictFault):
            hand_back.conflict(stop.fault.decision)
        elif stop.fault.server_passes:
            hand_back.hold(
                f"The server would pass transaction {stop.fault.operation.transaction} and damage a row, so it is "
                "kept out. `fbreplay diagnose` gives the commands that go on from here."
            )
        elif stop.fault.cause == Cause.DEPENDS:
            hand_back.hold(
                "The server would apply it without the transaction that it builds on, so it is kept out. Run again "
                f"with --skip {stop.fault.operation.transaction} to keep it in the quarantine too."
            )

    def _start(self) -> Checkpoint:
        return self._scope.start if self._options.dry_run else self._ledger.checkpoint

    def _note_retry(self, state: RetryCallState) -> None:
        error = state.outcome and state.outcome.exception()
        assert isinstance(error, _StopError)
        operation = error.fault.operation
        reason = f"A transaction on the replica holds a lock; try {state.attempt_number + 1} follows."
        decision = Decision(Action.RETRY, reason, operation.transaction, *split(operation.at))
        self._ledger.log.append([decision])
        self._result.count([decision])

    def _pass(self, stop: int) -> None:
        """A dry run that gets through leaves its transaction open, for the open list to be tried in."""
        while True:
            self._rehearsed = rehearsed = ApplyResult()
            self._queue.spoiled = False
            try:
                self._send_windows(stop)
                self._start_again_if_spoiled()
                break
            except StartAgainError:
                self._takeover.channel.abandon()
            except _EnoughError as enough:
                self._takeover.channel.abandon()
                if self._queue.spoiled:
                    continue
                self._result.stop_short(str(enough))
                break
            except (_StopError, EntangledError, DamagedSegmentError):
                self._takeover.channel.abandon()
                raise
        self._result.failures += rehearsed.failures
        self._result.decisions += rehearsed.decisions
        self._result.notes += rehearsed.notes
        self._result.skipped += rehearsed.skipped
        self._result.transactions += rehearsed.transactions - len(
            {failure.transaction for failure in rehearsed.failures}
        )
        self._result.transactions = max(self._result.transactions, 0)

    def _start_again_if_spoiled(self) -> None:
        if self._queue.spoiled:
            raise StartAgainError

    def _send_windows(self, stop: int) -> None:
        takeover, options = self._takeover, self._options
        self._batch, self._reached = None, self._start()
        self._rehearse_script()
        if stop == self._reached.at:
            return
        scanner = Scanner(takeover.journal, self._reached, takeover.lost)
        total = takeover.journal.size(self._scope.start.at, stop)
        limits, after = Limits(transactions=options.batch_size), self._reached
        for window in scanner.windows(limits, stop, self._planner.entanglement):
            if self._batch is None:
                helpers = self._explainer(), self._known_errors, self._fail, self._fetcher, self._queue
                self._batch = Batch(takeover, options, self._planner, *helpers)
            self._batch.add(window)
            after = window.after
            if not self._batch.waiting:
                self._end_batch(self._batch, after)
            elif options.dry_run and self._batch.statements:
                self._stop_at_ddl(self._batch.statements[0])
            scanner.eager = bool(self._batch and self._batch.statements)  # DDL waits for a commit
            if self._progress:
                self._progress(takeover.journal.size(self._scope.start.at, after.at), total)
        if self._batch and self._batch.waiting:
            self._batch.give_up_waiting()
            self._end_batch(self._batch, after)

    def _end_batch(self, batch: Batch, after: Checkpoint) -> None:
        if self._options.dry_run and batch.statements:
            self._stop_at_ddl(batch.statements[0])
        if not self._options.dry_run:  # a dry run starts from the very beginning, so it first finds all that it can
            self._start_again_if_spoiled()
        batch.send_the_rest()
        ends = {statement.transaction: batch.transactions[statement.transaction].end for statement in batch.statements}
        decisions, staged = batch.take_decisions()
        if self._options.dry_run:
            self._rehearsed.count(decisions)
        else:
            if error := refusal(lambda: self._ledger.commit(self._takeover.channel, after, decisions, staged)):
                if not batch.statements:
                    raise error
                raise _StopError(Fault(likely_culprit(batch.statements, error.message), error), min(ends.values()))
            self._result.count(decisions)
            self._batch = None
            self._known_errors.send_singly.clear()
            self._known_errors.send_in_pieces.clear()
            if batch.statements:
                self._after_ddl(batch.statements)
        self._reached = after

    def _after_ddl(self, statements: list[Statement]) -> None:
        if any(Ddl.of(statement).has_keyword("SEQUENCE", "GENERATOR") for statement in statements):
            self._takeover.reconnect()
        self._takeover.forget_metadata()
        self._planner.keys = self._takeover.keys
        self._backlog.forget(self._ledger.checkpoint)
        self._known_errors.errors_by_shape.clear()

    def _stop_at_ddl(self, statement: Statement) -> None:
        raise _EnoughError(
            f"The dry run stops at the DDL of transaction {statement.transaction}, at {describe(statement.at)}: "
            "even undone, DDL changes a database. --dry-run --on-copy can try it."
        )

    def _fail(self, fault: Fault) -> None:
        assert self._batch
        owner, note = self._batch.transactions.get(fault.operation.transaction), None
        if self._options.sets_aside:
            failure = self._explainer().explain(fault)
            if self._queue.take(fault, failure, owner):
                return
            note = self._queue.why_not(fault, failure, owner)
        if not self._options.dry_run:
            self._start_again_if_spoiled()  # rows that do not belong there may be the cause
            raise _StopError(fault, owner.end if owner else fault.operation.at, note)
        self._rehearsed.failures.append(self._explainer().explain(fault))
        self._rehearsed.decisions += [fault.decision] if isinstance(fault, ConflictFault) else []
        self._result.notes += [note] if note and note not in self._result.notes else []
        if isinstance(fault.error, LockConflictError):
            raise _EnoughError("The dry run stops at a lock.")
        if len(self._known_errors.errors) >= _MOST_ODD_ERRORS and fault.operation.at not in self._known_errors.errors:
            raise _EnoughError(f"The dry run stops after {_MOST_ODD_ERRORS} errors that each made it start again.")
