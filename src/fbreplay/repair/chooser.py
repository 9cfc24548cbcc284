"""Chooses a step for each fault that a rehearsal meets, and rehearses again, until no fault has a step left.

Steps that are proved to lose nothing come first, for all faults, so that no change is left out for want of one. SQL and
any other step are taken only for the first fault that is left: the later ones may be its consequences.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from fbreplay.diagnosis.adviser import plan_with
from fbreplay.diagnosis.proposers.case import Case, Proposal
from fbreplay.diagnosis.proposers.table import proposals
from fbreplay.diagnosis.schema import Comparison
from fbreplay.diagnosis.trial import Trial, group, group_key, place_of, same_place
from fbreplay.model.causes import facts_of
from fbreplay.model.policy import Use
from fbreplay.model.results import ApplyResult, Consequence, Failure
from fbreplay.model.step_kinds import LOSSY, StepKind
from fbreplay.model.words import count
from fbreplay.repair.allowance import Allowance
from fbreplay.repair.report import PlannedStep
from fbreplay.steps.plan import RepairPlan
from fbreplay.steps.quarantine_failures import QuarantineFailures
from fbreplay.steps.skip import SkipTransactions

_MOST_ROUNDS = 200
_UNPUBLISHED = "Run `fbreplay verify` afterwards: no repair brings what the primary wrote while publication was off."


class Chooser:
    """Adds steps to the plan of a trial."""

    def __init__(
        self,
        trial: Trial,
        comparison: Comparison | None,
        allowance: Allowance,
        *,
        lacks_evidence: bool,
        may_run_sql: bool,
    ) -> None:
        """`lacks_evidence`: the primary or the archive is named, but cannot be used now."""
        self._trial = trial
        self._comparison = comparison
        self._allowance = allowance
        self._lacks_evidence = lacks_evidence
        self._may_run_sql = may_run_sql
        self._unrehearsed: Failure | None = None
        self._is_only_logged = False
        self.steps: list[PlannedStep] = []
        self.uses: list[Use] = []
        self.corrected: set[str] = set()
        """The tables that the plan's SQL gives the primary's columns."""
        self.unsettled: list[Failure] = []
        self.notes: list[str] = []
        """Why steps that the rules name were not taken."""

    def add_failure(self, failure: Failure, *, is_only_logged: bool) -> None:
        """One that no rehearsal can meet. What only the log tells may be over, so nothing is left out for that."""
        if not any(same_place(failure, other) for other in self._trial.rehearsal.failures):
            self._unrehearsed = failure
            self._is_only_logged = is_only_logged

    @property
    def failures(self) -> list[Failure]:
        """Those that the plan is known to meet, the first one first."""
        is_certain = self._unrehearsed and not self._is_only_logged
        return self._faults() if is_certain else self._trial.rehearsal.failures

    def _faults(self) -> list[Failure]:
        return [*filter(None, [self._unrehearsed]), *self._trial.rehearsal.failures]

    def choose(self) -> None:
        for _ in range(_MOST_ROUNDS):
            if self._take_proved_step():
                continue
            if self._take_sql() or not self._take_other_step():
                return

    def admit(self, step: PlannedStep) -> bool:
        """Add a step that needs nothing added to the plan, if it is allowed."""
        use = Use(step.kind, step.cause, (step.table,), is_proved=step.lossless)
        if not self._admits(use):
            return False
        self.steps.append(step)
        self.uses.append(use)
        return True

    def _admits(self, use: Use) -> bool:
        if not self._allowance.names(use):
            if use.is_proved:
                self._note(
                    f"The policy does not admit the step {use.kind} for {use.cause} here, which would lose nothing."
                )
            return False
        lag = self._comparison.lag if self._comparison else None
        if not (use.is_proved or self._allowance.is_attended) and (
            self._lacks_evidence or (lag and lag.has_waited_in_vain)
        ):
            self._note(
                f"The step {use.kind} is not taken while the primary, its newest segments or the archive are out of "
                "reach: with them, a step that loses nothing may be possible."
            )
            return False
        if not self._allowance.admits(use, self.uses):
            self._note(
                f"The step {use.kind} is not taken, since it counts as {use.count:,}, and would pass the "
                "policy's limit for one hour."
            )
            return False
        return True

    def _note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def case(self, failure: Failure, *, proved: bool) -> Case:
        fit = partial(self._allowance.fit, cause=failure.cause, proved=proved)
        return Case(failure, self._trial, self._comparison, [], fit=fit, is_one_of_many=True)

    def proposals(self, case: Case) -> Iterator[Proposal]:
        """Those that add something to the plan, with the doubts that their rehearsals raise."""
        plan = self._trial.plan
        for proposal in proposals(case):
            if proposal.sql is None and plan.with_steps(proposal.steps) == plan:
                continue
            runs_first = proposal.sql or any(step.brings_work for step in proposal.steps)
            if runs_first and not self._may_run_sql:
                continue
            if proposal.kind is StepKind.FETCH_PARENTS:
                doubts = case.rehearse_with(proposal.steps).doubts - self._trial.rehearsal.doubts
                proposal = replace(proposal, doubts=sorted(doubts))
            if proposal.kind is StepKind.SKIP and (variant := self._with_dependents(case, proposal)):
                yield variant
            yield proposal

    def _with_dependents(self, case: Case, skip: Proposal) -> Proposal | None:
        numbers = _skipped_by(skip)
        step = QuarantineFailures(numbers)
        plan = self._trial.plan
        if not facts_of(case.failure.cause).is_in_the_data or plan.with_steps([step]) == plan:
            return None
        what = (
            f"transaction {numbers[0]}"
            if len(numbers) == 1
            else f"the {count(len(numbers), 'transaction')} that fail this way"
        )
        summary = f"Quarantine {what}, and the later ones that depend on {'it' if len(numbers) == 1 else 'them'}"
        return Proposal(StepKind.QUARANTINE, summary, lossless=False, steps=[step])

    def _forecast(self, proposal: Proposal) -> list[Consequence]:
        left_out = RepairPlan().with_steps(proposal.steps).exclusions
        return [] if proposal.lossless else self._trial.forecast(left_out)

    def _take_proved_step(self) -> bool:
        for each in group(self._faults(), None):
            case = self.case(each.first, proved=True)
            if self._take_first_of(case, proved=True):
                return True
            # A step that cannot get past the first fault of a group may still get past others.
            alike = list(filter(case.is_like, self._trial.rehearsal.failures))
            for result in list(case.rehearsals):
                other = next(iter(_absent_from(result, alike)), None)
                if (
                    other
                    and other is not each.first
                    and self._take_first_of(self.case(other, proved=True), proved=True)
                ):
                    return True
        return False

    def _take_other_step(self) -> bool:
        failures = self.failures
        return bool(failures) and self._take_first_of(self.case(failures[0], proved=False), proved=False)

    def _take_first_of(self, case: Case, *, proved: bool) -> bool:
        for proposal in self.proposals(case):
            if proposal.is_proved != proved or (proved and proposal.sql):
                continue
            use = self._use(case, proposal)
            if self._admits(use):
                self.uses.append(use)
                self._take([(case, proposal)])
                return True
        return False

    def _take_sql(self) -> bool:
        """Take the proved SQL for the first group of faults, and for each next group until one has none."""
        taken = []
        for each in group(self._faults(), None):
            case = self.case(each.first, proved=True)
            proposal = next((found for found in self.proposals(case) if found.sql and found.is_proved), None)
            if proposal is None or not self._admits(self._use(case, proposal)):
                break
            self.uses.append(self._use(case, proposal))
            taken.append((case, proposal))
        if taken:
            self._take(taken)
        return bool(taken)

    def _use(self, case: Case, proposal: Proposal) -> Use:
        tables: set[str | None] = {case.table}
        for transaction in self._trial.transactions(_skipped_by(proposal)):
            tables |= transaction.written | transaction.erased
            if transaction.statements:
                tables.add(None)
        faults = len({place_of(each) for each in case.alike()}) if proposal.kind in LOSSY else 1
        return Use(
            proposal.kind, case.failure.cause, tuple(tables), len(_skipped_by(proposal)) or faults, proposal.is_proved
        )

    def _take(self, taken: list[tuple[Case, Proposal]]) -> None:
        """Make the plan with these proposals the trial's own."""
        before = self._faults()
        parts = []
        for case, proposal in taken:
            steps = [step for step in proposal.steps if self._allowance.may_include(step, case.failure.cause)]
            parts.append(replace(proposal, steps=steps, only_past_skips=False))
            if proposal.sql and proposal.sql.table:
                self.corrected.add(proposal.sql.table)
            if case.failure is self._unrehearsed:
                self._unrehearsed = None
        self._trial.adopt(plan_with(self._trial, parts))
        if any(part.sql for part in parts):
            self._note_sql_steps(taken, before)
        else:
            self._note_steps(*taken[0], _absent_from(self._trial.rehearsal, before))

    def _note_sql_steps(self, taken: list[tuple[Case, Proposal]], faults: list[Failure]) -> None:
        for case, proposal in taken:
            self.steps.append(self.step_for(proposal, list(filter(case.is_like, faults))))
        self.unsettled = [each for each in faults if not any(case.is_like(each) for case, _ in taken)]

    def _note_steps(self, case: Case, proposal: Proposal, passed: list[Failure]) -> None:
        """One for each table in which the proposal gets past faults of this cause."""
        same_cause = [each for each in passed if each.cause == case.failure.cause and each is not self._unrehearsed]
        own = list(filter(case.is_like, same_cause)) or [case.failure]
        self.steps.append(self.step_for(proposal, own))
        if proposal.lossless:
            for each in group([other for other in same_cause if not case.is_like(other)], None):
                members = [other for other in same_cause if group_key(other) == group_key(each.first)]
                self.steps.append(replace(self.step_for(proposal, members), summary="The same step"))

    def step_for(self, proposal: Proposal, faults: list[Failure]) -> PlannedStep:
        first = faults[0]
        return PlannedStep(
            kind=proposal.kind,
            cause=first.cause,
            summary=proposal.summary.removesuffix(", then replay"),
            lossless=proposal.is_proved,
            table=first.operation.table if first.operation else None,
            faults=len(faults),
            first=first,
            doubts=proposal.all_doubts,
            forecast=self._forecast(proposal),
            sql=proposal.sql.statements if proposal.sql else [],
            notes=_notes_on(proposal),
        )


def _notes_on(proposal: Proposal) -> list[str]:
    notes = proposal.sql.notes if proposal.sql else []
    return [*notes, _UNPUBLISHED] if proposal.sql and proposal.sql.table else notes


def _skipped_by(proposal: Proposal) -> tuple[int, ...]:
    steps = (step for step in proposal.steps if isinstance(step, SkipTransactions | QuarantineFailures))
    return tuple(number for step in steps for number in step.numbers)


def _absent_from(result: ApplyResult, failures: list[Failure]) -> list[Failure]:
    """Those of these failures that a rehearsal has not met."""
    met = {(each.transaction, place_of(each)) for each in result.failures}
    return [each for each in failures if (each.transaction, place_of(each)) not in met]
