"""A replay that is only rehearsed. It goes on past failures, so that it can report all of them."""

from fbreplay.engine.failures import LockConflictError
from fbreplay.journal.position import Checkpoint
from fbreplay.planner.transactions import Transaction
from fbreplay.replay.batch import Batch
from fbreplay.replay.replay import Replay
from fbreplay.steps.conflicts import ConflictFault
from fbreplay.takeover.faults import Fault
from fbreplay.takeover.transaction import RehearsalEndsError

_MOST_ODD_ERRORS = 50


class DryRun(Replay):
    """Sends the whole backlog in one transaction, which is undone in the end."""

    def _prepare(self) -> None:
        """The spare segments are read where they are, and the corrected position is only used."""

    def _committed(self) -> Checkpoint:
        return self._scope.start

    def _send_up_to(self, stop: int) -> None:
        """If it gets through, the rehearsal stays open, so that the open transactions can be tried in it."""
        result = self._result
        try:
            self._try_until_it_fits(stop)
        except RehearsalEndsError as end:
            self._takeover.transaction.roll_back()
            result.stop_short(str(end))
        failed = {failure.transaction for failure in result.failures}
        result.transactions = max(result.transactions - len(failed), 0)

    def _end_batch(self, batch: Batch, after: Checkpoint) -> None:
        """A spoiled rehearsal starts from the very beginning, so it first finds all the failures that it can."""
        batch.send_the_rest()
        self._executor.commit(batch.take_decisions(), after)
        self._reached = after

    def _at_failure(self, fault: Fault, owner: Transaction | None, note: str | None) -> None:
        result = self._result
        result.failures.append(self._explainer().explain(fault))
        if isinstance(fault, ConflictFault):
            result.decisions.append(fault.decision)
        if note and note not in result.notes:
            result.notes.append(note)
        if isinstance(fault.error, LockConflictError):
            raise RehearsalEndsError("The dry run stops at a lock.")
        errors = self._known_errors.errors
        if len(errors) >= _MOST_ODD_ERRORS and fault.operation.at not in errors:
            raise RehearsalEndsError(
                f"The dry run stops after {_MOST_ODD_ERRORS} errors that each made it start again."
            )

    def _finish(self) -> None:
        self._hand_back.judge(self._reached, self._planner, self._explainer(), self._scope.gap)
