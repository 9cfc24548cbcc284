"""The end of a replay: can the server go on from here, and what is the outcome?"""

from fbreplay.journal.position import FINISHED, Checkpoint, describe, offset_of, position, segment_of, split
from fbreplay.journal.segment import DamagedSegmentError
from fbreplay.journal.source import Gap
from fbreplay.model.decisions import Action, Decision
from fbreplay.model.results import ApplyResult, Failure
from fbreplay.model.states import Outcome
from fbreplay.planner.plan import Planner
from fbreplay.planner.windows import Entanglement, Scanner
from fbreplay.replay.explain import Explainer
from fbreplay.replay.probe import Obstacle, try_open
from fbreplay.takeover.takeover import Takeover


class HandBack:
    """Collects the reasons to keep the server out, and ends the run."""

    def __init__(self, takeover: Takeover, result: ApplyResult) -> None:
        self._takeover = takeover
        self._result = result
        self._hold: list[str] = []
        """Reasons to keep the fence up: the server, left to itself, would do harm and log nothing."""

    def entangled(self, found: Entanglement) -> None:
        self._wait_for(
            found.held_back.number,
            f"transaction {found.dependent.number} changes {found.table} after it, and cannot be applied without it",
        )

    def hold(self, reason: str) -> None:
        self._hold.append(reason)
        self._result.notes.append(reason)

    def conflict(self, decision: Decision) -> None:
        self._takeover.transaction.log([decision])
        self._result.decisions.append(decision)
        self.hold(
            f"The server would not stop at the conflict in transaction {decision.transaction}, so the server is kept "
            "out. Correct the row with --run-sql. Or run again with another --on-conflict policy, or without "
            "--on-conflict."
        )

    def _wait_for(self, number: int, reason: str) -> str:
        note = (
            f"Transaction {number} is still open, and {reason}. End transaction {number} on the primary, and run this "
            "command again."
        )
        self._result.waiting_for.append(number)
        self._result.notes.append(note)
        return note

    def finish(self, reached: Checkpoint, planner: Planner, explainer: Explainer, gap: Gap | None) -> None:
        """End a run that writes: judge it, then lift the fence, or leave it up for a reason."""
        self.judge(reached, planner, explainer, gap)
        if discards := self._takeover.why_server_would_discard(self._spell(reached)):
            self.hold(discards)
            if self._result.outcome is not Outcome.FAILED:
                self._result.outcome = Outcome.INCOMPLETE
        self._release(reached)

    def judge(self, reached: Checkpoint, planner: Planner, explainer: Explainer, gap: Gap | None) -> None:
        """Try the transactions that the server will replay, and set the result's position and outcome."""
        result = self._result
        failed = bool(result.failures)
        untried = bool(result.untried)
        if not untried:
            for obstacle in self._obstacles(reached, planner):
                if failed and not obstacle.silent:
                    continue  # the failure says it all
                note = self._wait_for(obstacle.transaction, obstacle.reason)
                if obstacle.silent:
                    self._hold.append(note)
                if obstacle.fault:
                    result.failures.append(explainer.explain(obstacle.fault))
        self._takeover.rehearsal.roll_back()
        if gap and not (failed or untried):
            result.failures.append(
                Failure(cause=gap.cause, transaction=None, operation=None, message=None, explanation=gap.explanation)
            )
        if gap and gap.whole and self._takeover.ledger.control.fenced:
            self._hold.append(f"The server would skip the damaged part of segment {gap.sequence}, and lose rows.")
            result.notes.append(self._hold[-1] + " Give --archive a folder with a whole copy.")
        result.position = split(self._takeover.journal.settle(reached.at))
        worked = result.transactions or result.decisions or self._takeover.ledger.moved
        if failed:
            result.outcome = Outcome.FAILED
        elif untried or gap or result.waiting_for:
            result.outcome = Outcome.INCOMPLETE
        elif worked:
            result.outcome = self._takeover.transaction.success

    def _obstacles(self, reached: Checkpoint, planner: Planner) -> list[Obstacle]:
        """The server replays open transactions raw, so try them raw."""
        takeover = self._takeover
        if not reached.open:
            return []
        takeover.rehearsal.begin()
        try:
            return try_open(takeover, planner, Scanner(takeover.journal, reached, takeover.lost).open.values())
        except DamagedSegmentError:  # reported as the gap
            return []

    def _release(self, reached: Checkpoint) -> None:
        ledger = self._takeover.ledger
        result = self._result
        decisions = [_failed(failure) for failure in result.failures]
        at = self._takeover.journal.settle(reached.at)
        where = split(at)
        if self._hold:
            result.handed_back = False
            decisions.append(Decision(Action.HOLD, " ".join(self._hold), None, *where))
        elif ledger.control.fenced:
            decisions.append(Decision(Action.HAND_BACK, f"The server goes on from {describe(at)}.", None, *where))
            if result.outcome == Outcome.NOTHING_TO_DO and (ledger.found_fenced or self._takeover.sequence_has_moved):
                result.outcome = Outcome.APPLIED
        ledger.log.append(decisions)  # first: after a crash, a line twice is better than none
        self._takeover.finish_run(self._spell(reached), " ".join(self._hold) or None)
        result.decisions += decisions

    def _spell(self, reached: Checkpoint) -> Checkpoint:
        """With transactions open, give a segment's end by its length: from 0, a replay moves the position back."""
        at = self._takeover.journal.settle(reached.at)
        segment = self._takeover.journal.segments.get(segment_of(reached.at))
        if reached.open and segment and offset_of(at) == FINISHED:
            at = position(segment.sequence, segment.length)
        return Checkpoint(at, reached.open)


def _failed(failure: Failure) -> Decision:
    segment, offset = (failure.operation.segment, failure.operation.offset) if failure.operation else (None, None)
    return Decision(Action.FAIL, failure.explanation, failure.transaction, segment, offset, {"cause": failure.cause})
