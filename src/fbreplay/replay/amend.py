"""Runs that change rows and leave the position where it is: retries, `verify --fix` and `undo`."""

from collections.abc import Iterator
from contextlib import contextmanager

from fbreplay.errors import RefusedError
from fbreplay.journal.position import describe, split
from fbreplay.model.decisions import Action, Decision
from fbreplay.model.results import ApplyResult
from fbreplay.model.states import Outcome
from fbreplay.replay.release import taking_over
from fbreplay.replica import Replica
from fbreplay.steps.options import stored_plan
from fbreplay.steps.plan import RepairPlan, RunSettings
from fbreplay.system import system
from fbreplay.takeover.takeover import Takeover


class Amendment:
    """A run that leaves the position where it is. It writes through `takeover.transaction`."""

    def __init__(self, takeover: Takeover) -> None:
        self.takeover = takeover
        self.decisions: list[Decision] = []
        """The decisions of recovery and of handing back."""
        self._replay: RepairPlan | None = None
        """The plan of a replay that has left the fence up. Only a replay can tell whether the server may go on."""
        self._replay_waits_for: str | None = None
        record = takeover.ledger.record
        if takeover.ledger.control.fenced and record and (plan := stored_plan(record.plan)).is_replay:
            self._replay = plan
            self._replay_waits_for = record.waiting_for

    @property
    def held_by(self) -> str | None:
        """The command of the replay that keeps the server out, if one does."""
        return system.command_line(["fbreplay", *self._replay.arguments()]) if self._replay else None

    def complete(self, result: ApplyResult, settings: RunSettings) -> None:
        """Add how the run has ended to its result. Call after the hand-back."""
        takeover = self.takeover
        result.count(self.decisions)
        if self.held_by:
            result.handed_back = False
            result.notes.append(f"The server stays out until `{self.held_by}` is run again.")
        if any(decision.action == Action.HOLD for decision in self.decisions):
            result.handed_back = False
        result.notes += takeover.closing_notes()
        if result.failures or result.untried:
            result.outcome = Outcome.FAILED if result.failures else Outcome.INCOMPLETE
        elif result.decisions:
            result.outcome = takeover.transaction.success
        result.sign(takeover.ledger.run or settings.run)

    def _open(self, plan: RepairPlan, run: str, *, even_if_held: bool) -> None:
        if self._replay and not (even_if_held and self._replay_waits_for):
            hint = "Finish that run first; `fbreplay diagnose` gives the whole command."
            raise RefusedError(f"`{self.held_by}` has not handed the replica back.", hint)
        owner = self._replay or plan  # a replay's fence stays the replay's
        self.decisions += self.takeover.start_run(owner.to_json(), run, sends=True)

    def _hand_back(self) -> None:
        takeover = self.takeover
        ledger = takeover.ledger
        takeover.transaction.roll_back()
        if not (takeover.write and ledger.control.fenced):
            return
        if self._replay:
            takeover.finish_run(ledger.checkpoint, self._replay_waits_for)
        elif reason := takeover.why_server_would_discard(ledger.checkpoint):
            self._log(Decision(Action.HOLD, reason, None, *split(ledger.checkpoint.at)))
            ledger.plan = RepairPlan().to_json()  # only a replay can get past those segments
            takeover.finish_run(ledger.checkpoint, reason)
        else:
            at = takeover.journal.settle(ledger.checkpoint.at)
            self._log(Decision(Action.HAND_BACK, f"The server goes on from {describe(at)}.", None, *split(at)))
            takeover.finish_run(ledger.checkpoint)

    def _log(self, decision: Decision) -> None:
        self.decisions.append(decision)
        self.takeover.transaction.log([decision])


@contextmanager
def amending(
    replica: Replica, plan: RepairPlan, settings: RunSettings, *, even_if_held: bool = False
) -> Iterator[Amendment]:
    """`even_if_held` goes ahead where a replay has ended with the fence up on purpose, and leaves the fence up."""
    with taking_over(replica, plan, settings) as takeover:
        amendment = Amendment(takeover)
        amendment._open(plan, settings.run, even_if_held=even_if_held)
        yield amendment
        amendment._hand_back()
