"""A replay that commits. It stops at the first failure, with all the transactions before that one in."""

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_delay, wait_exponential

from fbreplay.engine.connection import refusal
from fbreplay.engine.failures import LockConflictError
from fbreplay.journal.operations import Statement
from fbreplay.journal.position import Checkpoint, split
from fbreplay.model.causes import Cause
from fbreplay.model.decisions import Action, Decision
from fbreplay.planner.transactions import Transaction
from fbreplay.replay.batch import Batch
from fbreplay.replay.explain import likely_culprit
from fbreplay.replay.replay import CannotPassError, Replay
from fbreplay.replay.scope import refuse_ddl_for_an_older_file
from fbreplay.sql.ddl import Ddl
from fbreplay.steps.archive import install
from fbreplay.steps.conflicts import ConflictFault
from fbreplay.takeover.faults import Fault


class _FailedError(CannotPassError):
    """A change has failed, in the transaction that ends at `limit`."""

    def __init__(self, fault: Fault, limit: int, note: str | None = None) -> None:
        super().__init__(limit)
        self.fault = fault
        self.note = note


def _is_lock(error: BaseException) -> bool:
    return isinstance(error, _FailedError) and isinstance(error.fault.error, LockConflictError)


class RealRun(Replay):
    """Commits after each batch, and hands the replica back in the end."""

    def _prepare(self) -> None:
        """Correct the position first, behind the fence: the server must not meet a whole segment from a wrong place."""
        scope = self._scope
        ledger = self._takeover.ledger
        refuse_ddl_for_an_older_file(self._takeover, scope)
        ledger.protect_sequence()
        if scope.correction:
            ledger.move(scope.start, scope.correction)
        if scope.supply and scope.supply.copies:
            install(self._takeover, scope.supply)
            ledger.log.append(scope.supply.decisions())

    def _committed(self) -> Checkpoint:
        return self._takeover.ledger.checkpoint

    def _send_up_to(self, stop: int) -> None:
        retrying = Retrying(
            retry=retry_if_exception(_is_lock),
            stop=stop_after_delay(self._settings.wait),
            wait=wait_exponential(0.2, max=5),
            before_sleep=self._note_retry,
            reraise=True,
        )
        try:
            retrying(self._try_until_it_fits, stop)
        except _FailedError as error:
            if not self._result.failures:
                self._report(error)
            raise

    def _note_retry(self, state: RetryCallState) -> None:
        error = state.outcome and state.outcome.exception()
        assert isinstance(error, _FailedError)
        operation = error.fault.operation
        reason = (
            f"A transaction on the replica holds a lock; fbreplay tries again (attempt {state.attempt_number + 1})."
        )
        decision = Decision(Action.RETRY, reason, operation.transaction, *split(operation.at))
        self._takeover.transaction.log([decision])
        self._result.count([decision])

    def _report(self, error: _FailedError) -> None:
        fault = error.fault
        number = fault.operation.transaction
        self._result.failures.append(self._explainer().explain(fault))
        if error.note:
            self._result.notes.append(error.note)
        if isinstance(fault, ConflictFault):
            self._hand_back.conflict(fault.decision)
        elif fault.server_passes:
            self._hand_back.hold(
                f"The server would not stop at transaction {number}, and would damage a row, so the server is kept "
                "out. Run `fbreplay diagnose` for the remedies."
            )
        elif fault.cause is Cause.DEPENDS:
            self._hand_back.hold(
                f"The server would apply transaction {number} without the transaction that it depends on, so the "
                f"server is kept out. Run again with --skip {number} to quarantine that transaction too."
            )

    def _end_batch(self, batch: Batch, after: Checkpoint) -> None:
        self._start_again_if_spoiled()
        batch.send_the_rest()
        ends = [owner.end for each in batch.statements if (owner := batch.transaction(each.transaction))]
        decisions = batch.take_decisions()
        if error := refusal(lambda: self._executor.commit(decisions, after)):
            if not batch.statements:
                raise error
            raise _FailedError(Fault(likely_culprit(batch.statements, error.message), error), min(ends))
        self._batch = None
        self._reached = after
        self._known_errors.send_singly.clear()
        self._known_errors.send_in_pieces.clear()
        if batch.statements:
            self._after_ddl(batch.statements)

    def _after_ddl(self, statements: list[Statement]) -> None:
        if any(Ddl.of(statement).has_keyword("SEQUENCE", "GENERATOR") for statement in statements):
            self._takeover.reconnect()
        self._takeover.forget_metadata()
        self._planner.keys = self._takeover.keys
        self._executor.backlog.forget(self._committed())
        self._known_errors.errors_by_shape.clear()

    def _at_failure(self, fault: Fault, owner: Transaction | None, note: str | None) -> None:
        self._start_again_if_spoiled()  # rows that do not belong there may be the cause
        raise _FailedError(fault, owner.end if owner else fault.operation.at, note)

    def _finish(self) -> None:
        self._hand_back.finish(self._reached, self._planner, self._explainer(), self._scope.gap)
