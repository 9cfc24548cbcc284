"""One stage of a repair: a plan that runs from the replica's position, as far as it can get.

A rehearsal cannot see past DDL, and some steps must run their SQL just where the fault is. So a repair may need several
stages. Each is worked out where the one before has stopped, by the same rules.
"""

from dataclasses import dataclass, field

from fbreplay.diagnosis.report import Remedy
from fbreplay.diagnosis.trial import place_of
from fbreplay.engine.login import Login
from fbreplay.model.causes import Cause
from fbreplay.model.policy import Use
from fbreplay.model.results import ApplyResult, Failure, Preview
from fbreplay.repair.conditions import Condition
from fbreplay.repair.report import PlannedStep
from fbreplay.steps.plan import RepairPlan
from fbreplay.steps.step import RepairStep


@dataclass(slots=True, kw_only=True)
class Stage:
    """What to do next. With neither a plan nor a condition, there is nothing that may be done."""

    plan: RepairPlan | None = None
    condition: Condition | None = None
    rehearsed_plan: RepairPlan | None = None
    """The plan, also if it is not to be run."""
    is_in_doubt: bool = False
    """It is not to be run, since a replay is not admitted."""
    primary: Login | None = None
    steps: list[PlannedStep] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)
    backlog: Preview | None = None
    rehearsal: ApplyResult = field(default_factory=ApplyResult)
    failures: list[Failure] = field(default_factory=list)
    """The faults that no step gets past. The plan stops at the first."""
    unsettled: list[Failure] = field(default_factory=list)
    """Faults that a rehearsal met before the plan had SQL. The next stage shows what is left of them."""
    ends: dict[int | None, int] = field(default_factory=dict)
    """Where the transactions of the steps and of the first failure end."""
    choices: list[Remedy] = field(default_factory=list)
    way_past: list[RepairStep] = field(default_factory=list)
    """The steps of the first choice that has no SQL."""
    notes: list[str] = field(default_factory=list)

    @property
    def has_work(self) -> bool:
        return bool(self.plan or self.condition)

    def steps_before(self, stop: Failure | None) -> list[PlannedStep]:
        """Those that a run takes if it ends at this failure."""
        if stop and stop.cause is Cause.SQL_FAILED:
            return []
        return [step for step in self.steps if stop is None or self._comes_before(step, stop)]

    def _comes_before(self, step: PlannedStep, stop: Failure) -> bool:
        """Transactions go in as they end, so one that is still open stops none of the others."""
        first = step.first
        if first is None or first.operation is None or stop.operation is None or step.sql:
            return True
        if first.transaction == stop.transaction:  # the step stays in the plan for the next try at that transaction
            return place_of(first) < place_of(stop) or first.operation.sql is not None
        if first.transaction in self.ends and stop.transaction in self.ends:
            return self.ends[first.transaction] < self.ends[stop.transaction]
        return place_of(first) < place_of(stop)
