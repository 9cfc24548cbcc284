"""The course of one repair: stage after stage, until the replica has caught up or a fault needs a decision."""

from dataclasses import replace

from fbreplay.diagnosis.examination import Examination, while_segments_go
from fbreplay.diagnosis.interrupted import tables_excluded_so_far
from fbreplay.diagnosis.logged import log_of
from fbreplay.diagnosis.report import Diagnosis, Finding
from fbreplay.diagnosis.trial import same_place
from fbreplay.diagnosis.ways_out import cause_for_resync, may_still_arrive
from fbreplay.errors import BusyError, RefusedError
from fbreplay.model.causes import Cause
from fbreplay.model.decisions import Action, Decision
from fbreplay.model.policy import Use
from fbreplay.model.results import ApplyResult, Failure
from fbreplay.model.runs import new_run_id
from fbreplay.model.states import Outcome, State
from fbreplay.model.step_kinds import CAUSES_OF, StepKind
from fbreplay.repair.api import run_plan
from fbreplay.repair.conditions import Condition, find_condition, finishing_step, resync_condition
from fbreplay.repair.planning import Evidence, Terms, plan_stage
from fbreplay.repair.report import PlannedStep, RepairResult
from fbreplay.repair.stage import Stage
from fbreplay.replica import Replica
from fbreplay.resync.report import ResyncOptions
from fbreplay.steps.options import ApplyOptions, stored_plan
from fbreplay.steps.plan import OnRepair, RepairPlan, RunSettings
from fbreplay.steps.step import RepairStep
from fbreplay.takeover.takeover import Takeover
from fbreplay.temporary import temporary_files

_MOST_STAGES = 1_000
_MOST_ROUNDS_OF_ARRIVALS = 3
_ENDINGS = (Action.FAIL, Action.HAND_BACK, Action.HOLD)


class Course:
    """Plans and runs the stages. `result` has all that they have done so far."""

    def __init__(self, replica: Replica, terms: Terms, evidence: Evidence | None = None) -> None:
        """With `evidence`, the replica is a scratch copy, which has no log and no server."""
        self._replica = replica
        self._terms = terms
        self._is_copy = evidence is not None
        self.evidence = evidence or Evidence()
        self.carried: list[RepairStep] = []
        """The steps of earlier stages that still have work to do."""
        self.run_id = new_run_id()
        self.result = RepairResult()
        self.finishing: PlannedStep | None = None
        """The step that finishes an earlier run."""
        self.has_tried_to_write = False
        self._mended: set[StepKind] = set()
        self._doubts: list[str] = []
        self._unproved: list[Use] = []
        self._failed_sql: Failure | None = None
        self._cause_for_resync: Cause | None = None
        self._awaits_a_segment = False
        """With nobody to ask, a segment that may only be late is no reason for a resync."""

    def next_stage(self, failed: Failure | None = None) -> Stage:
        """`failed` is where the last stage has stopped, if its plan did not foresee that."""
        try:
            stage = self._next_in_the_journal(failed)
        except RefusedError as error:
            resync = self._resync(error.cause)
            if resync and self._admits(resync.step):
                return self._stage_for(resync)
            raise
        stop = next(iter(stage.failures), None)
        unexplained = None if stage.has_work else self._cause_for_resync
        resync = self._resync(stop.cause if stop else unexplained)
        if resync and self._admits(resync.step):
            return self._stage_for(resync)
        if resync:
            stage.choices.insert(0, self._terms.choice(resync.step))
        return stage

    def _resync(self, cause: str | None) -> Condition | None:
        """The step for a fault that the journal cannot get past. One repair takes it only once."""
        primary = self.evidence.primary
        if self._is_copy or not primary or cause not in CAUSES_OF[StepKind.RESYNC] or StepKind.RESYNC in self._mended:
            return None
        if self._awaits_a_segment:
            return None
        options = ResyncOptions(
            primary=primary,
            archive=self.evidence.archive,
            wait=self._terms.options.wait,
            excluded_tables=tables_excluded_so_far(self._replica),
        )
        return resync_condition(self._replica, options, Cause(cause), self.run_id)

    def _next_in_the_journal(self, failed: Failure | None) -> Stage:
        if not (self._is_copy or failed) and (stage := self._look()):
            return stage
        with temporary_files(), Takeover(self._replica, write=False, wait=self._terms.options.wait) as takeover:
            if refusal := self._take_up(takeover):
                return refusal
            stage = plan_stage(takeover, self._terms, self.evidence, self.carried, failed)
        if self.finishing and not self.has_tried_to_write:
            stage.steps.insert(0, self.finishing)
        return stage

    def _examine(self) -> tuple[Examination, Diagnosis]:
        given = self._terms.options
        options = ApplyOptions(primary=given.primary, archive=given.archive)

        def look() -> tuple[Examination, Diagnosis]:
            examination = Examination(self._replica, options, self._replica.settings.stalled_after)
            with log_of(self._replica) as log:
                return examination, examination.run(log, probe=False)

        return while_segments_go(look)

    def _look(self) -> Stage | None:
        """Look without the lock. Returns the stage, if the backlog is not what matters."""
        self._replica.need_source_dir()
        self._replica.need_login()
        examination, found = self._examine()
        self.evidence = Evidence(
            primary=examination.primary.login if examination.primary else None,
            archive=examination.archive,
            gaps=tuple(f"{error.message} {error.hint}".strip() for error in examination.lacking),
            logged=found.logged,
            has_sql_failed=self._failed_sql is not None,
        )
        self._cause_for_resync = cause_for_resync(found)
        is_late = may_still_arrive(found, self._replica.settings.stalled_after)
        self._awaits_a_segment = is_late and not self._terms.allowance.is_attended
        if self._terms.options.primary and not (examination.primary or self.has_tried_to_write) and examination.lacking:
            raise examination.lacking[0]
        if condition := find_condition(self._replica, examination, found, self._terms.options.wait):
            return self._stage_for(condition)
        if examination.files is None or found.state is State.HEALTHY:
            return Stage()
        return None

    def _stage_for(self, condition: Condition) -> Stage:
        step = condition.step
        if step.kind in self._mended:
            return Stage()
        if not self._admits(step):
            return self._refusal(step)
        return Stage(condition=condition, steps=[step], uses=[_use(step)])

    def _admits(self, step: PlannedStep) -> bool:
        return self._terms.allowance.admits(_use(step))

    def _refusal(self, step: PlannedStep) -> Stage:
        why = " ".join(step.doubts) or "The policy does not admit that now."
        failure = _failure(step.cause, f"The next step would be {step.kind}: {step.summary}. {why}")
        return Stage(failures=[failure], choices=[self._terms.choice(step)])

    def _take_up(self, takeover: Takeover) -> Stage | None:
        """Go on with the steps of a run that has left the fence up. Returns the refusal, if that is not allowed."""
        ledger = takeover.ledger
        record = ledger.record
        if self.has_tried_to_write or not (record and (ledger.control.fenced or ledger.interrupted)):
            return None
        plan = _to_be_finished(stored_plan(record.plan))
        step = finishing_step(plan)
        if isinstance(plan.work, OnRepair):
            self._unproved = [
                Use(StepKind(kind), Cause(cause), tables, is_proved=False) for kind, cause, tables in plan.work.unproved
            ]
        could_be_ours = isinstance(plan.work, OnRepair) and all(map(self._terms.allowance.names, self._unproved))
        if not (could_be_ours or self._admits(step)):
            return self._refusal(step)
        self.finishing = step
        if plan.is_replay:
            self.carried = list(plan.steps)
            if ledger.interrupted and record.run:
                self.run_id = record.run
        return None

    def start_afresh(self, steps: list[RepairStep]) -> None:
        """Go on with these steps too, and with a new result."""
        self.carried += steps
        self.result = RepairResult()

    def go_on(self, stage: Stage) -> Stage:
        """Run this stage, and those that follow. Returns the last one, which has the choices if a fault is left."""
        arrivals = 0
        for _ in range(_MOST_STAGES):
            if not stage.has_work:
                break
            failed = self._run(stage)
            if failed and stage.failures and same_place(failed, stage.failures[0]):
                break
            if failed and failed.cause is Cause.SQL_FAILED:
                stage = self._stage_without_sql(failed)
            elif failed:
                stage = self.next_stage(failed)
                if not stage.steps:
                    stage.failures = stage.failures or [failed]
                    break
            elif stage.condition:
                stage = self.next_stage() if self.result.ok else Stage()
            elif self._is_copy or not self.result.ok or arrivals == _MOST_ROUNDS_OF_ARRIVALS:
                break
            else:
                arrivals += 1
                stage = self._stage_for_arrivals()
        self._conclude(stage)
        return stage

    def _stage_without_sql(self, failed: Failure) -> Stage:
        """A step's own work has failed. Go on only if a step that the user has allowed gets past the fault."""
        if self._failed_sql:
            return Stage()
        self._failed_sql = failed
        self.evidence = replace(self.evidence, has_sql_failed=True)
        stage = self.next_stage(failed)
        return replace(stage, plan=None) if all(use.is_proved for use in stage.uses) else stage

    def _stage_for_arrivals(self) -> Stage:
        """Segments may have arrived during the run."""
        try:
            return self.next_stage()
        except BusyError:  # the server is applying them
            return Stage()

    def _run(self, stage: Stage) -> Failure | None:
        self._terms.allowance.spend(stage.uses)
        steps = stage.steps_before(next(iter(stage.failures), None))
        if self._terms.announce:
            self._terms.announce(self.run_id, steps)
        for step in steps:
            self._replica.log_if_possible(_decision(step), self.run_id)
        if stage.condition:
            self._mend(stage.condition)
            return None
        assert stage.plan
        settings = RunSettings(wait=self._terms.options.wait, primary=stage.primary, run=self.run_id)
        self._unproved += [use for use in stage.uses if not use.is_proved]
        unproved = dict.fromkeys((use.kind.value, use.cause.value, use.tables) for use in self._unproved)
        # With nobody to ask, a step that may lose changes acts only on the segments for which it was admitted.
        is_bounded = bool(unproved) and not self._terms.allowance.is_attended
        work = OnRepair(until=stage.backlog.stop[0] if is_bounded and stage.backlog else None, unproved=tuple(unproved))
        self.has_tried_to_write = True
        done = run_plan(self._replica, replace(stage.plan, work=work), settings, self._terms.progress)
        rest = filter(None, (step.rest_after(done.decisions) for step in stage.plan.steps))
        self.carried = [step for step in rest if not (is_bounded and step.is_open_ended)]
        failed = next(iter(done.failures), None)
        steps = [*self.result.steps, *stage.steps_before(failed)]
        self.result.steps = [step for step in steps if not step.is_plain_replay] or steps[:1]
        self._add(done)
        return failed

    def _mend(self, condition: Condition) -> None:
        done = condition.mend()
        self._mended.add(condition.step.kind)
        self.result.steps.append(condition.step)
        self.result.outcome = Outcome.APPLIED
        if done:
            self.has_tried_to_write = True
            self.carried = []  # the position has passed their work
            self._doubts += done.notes
            self._add(done)

    def _add(self, done: ApplyResult) -> None:
        result = self.result
        result.transactions += done.transactions
        result.skipped += done.skipped
        result.quarantined += done.quarantined
        result.forecast += [each for each in done.forecast if each not in result.forecast]
        result.decisions = [each for each in result.decisions if each.action not in _ENDINGS] + done.decisions
        result.failures = done.failures
        result.position = done.position
        result.handed_back = done.handed_back
        result.waiting_for = done.waiting_for
        self._doubts += sorted(done.doubts)
        if not self.evidence.primary and any(each.action == Action.OVERWRITE for each in done.decisions):
            self._doubts.append(_OVERWRITTEN)
        result.notes = list(dict.fromkeys([*self._doubts, *done.notes]))
        if done.outcome is not Outcome.NOTHING_TO_DO or result.outcome is not Outcome.APPLIED:
            result.outcome = done.outcome

    def _conclude(self, stage: Stage) -> None:
        result = self.result
        if stage.failures and (result.failures or not stage.has_work):
            is_same = result.failures and same_place(result.failures[0], stage.failures[0])
            result.failures = [*result.failures[:1], *stage.failures[1:]] if is_same else stage.failures
            result.outcome = Outcome.FAILED if result.failures[0].operation else Outcome.INCOMPLETE
        if result.failures or not stage.has_work:
            result.choices = stage.choices
        if self._failed_sql:
            result.failures = [self._failed_sql, *(each for each in result.failures if each != self._failed_sql)]
            result.outcome = Outcome.FAILED
            result.notes.append(_SQL_FAILED)
        if not stage.has_work:
            result.notes += stage.rehearsal.notes if stage.rehearsal.waiting_for else []
            result.waiting_for = stage.rehearsal.waiting_for or result.waiting_for
        if result.ok and result.waiting_for:
            result.outcome = Outcome.INCOMPLETE
        result.notes = list(dict.fromkeys([*result.notes, *stage.notes]))
        if not self._is_copy:
            self._look_again()
        result.sign(self.run_id)

    def _look_again(self) -> None:
        """A repair must not end well while a diagnosis finds something that it has not mended."""
        result = self.result
        examination, found = self._examine()
        if examination.files:
            result.handed_back = not examination.files.control.fenced
        if found.position and result.position is None:
            result.position = found.position["segment"], found.position["offset"]
        if not result.ok:
            return
        for finding in (each for each in found.findings if each.cause is not Cause.RUN_IN_PROGRESS):
            if (
                finding.state is State.UNKNOWN and self.has_tried_to_write
            ):  # the server has had no time to show that it goes on
                result.notes.append(_in_words(finding))
            else:
                result.failures.append(_failure(finding.cause or Cause.UNKNOWN, _in_words(finding)))
                result.outcome = Outcome.INCOMPLETE
        if found.state is State.BEHIND and found.backlog and found.backlog["bytes"]:
            result.notes.append("More segments have arrived meanwhile. The server applies them; they were not tried.")


_SQL_FAILED = (
    "A step's own work has failed, and the statements before the failing one stay committed. Remove the cause, or "
    "correct the file and run the rest of it with `fbreplay apply --run-sql FILE`."
)
_OVERWRITTEN = (
    "Inserts have replaced rows with the same primary key. Without --primary, it is not proved that the primary's "
    "tables have those keys too. The replaced rows are kept."
)


def _to_be_finished(plan: RepairPlan) -> RepairPlan:
    """A repair's open-ended steps were admitted for the faults of that time. They are chosen anew if needed."""
    if not isinstance(plan.work, OnRepair):
        return plan
    steps = tuple(step for step in plan.steps if not step.is_open_ended)
    may_lose = any(step.needs_proof or not step.lossless for step in steps)
    return replace(plan, steps=steps, work=OnRepair(unproved=plan.work.unproved if may_lose else ()))


def _use(step: PlannedStep) -> Use:
    return Use(step.kind, step.cause, (None,), is_proved=step.lossless)


def _failure(cause: Cause, explanation: str) -> Failure:
    return Failure(cause=cause, transaction=None, operation=None, message=None, explanation=explanation)


def _in_words(finding: Finding) -> str:
    step = finding.next_step or ""
    return f"{finding.explanation.removesuffix(step).strip()} {step}".strip()


def _decision(step: PlannedStep) -> Decision:
    first = step.first
    operation = first.operation if first else None
    decision = Decision(
        Action.STEP,
        f"Planned for {step.cause}: {step.summary}.",
        first.transaction if first else None,
        details={
            "kind": step.kind,
            "cause": step.cause,
            "table": step.table,
            "lossless": step.lossless,
            "doubts": step.doubts,
        },
    )
    return replace(decision, segment=operation.segment, offset=operation.offset) if operation else decision
