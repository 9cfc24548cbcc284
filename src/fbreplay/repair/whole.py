"""The entry point of `repair`: one plan for the whole backlog, which is shown, rehearsed or run."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fbreplay.diagnosis.trial import same_place
from fbreplay.errors import FbreplayError, NoCopyError, RefusedError
from fbreplay.model.decisions import Action, Decision
from fbreplay.model.policy import rules_allowing
from fbreplay.model.states import Outcome
from fbreplay.repair.allowance import Allowance
from fbreplay.repair.course import Course
from fbreplay.repair.planning import Terms
from fbreplay.repair.report import RepairOptions, RepairPreview, RepairResult
from fbreplay.repair.stage import Stage
from fbreplay.replay.on_copy import SMALL, as_dry_run, check_stays_in_copy, scratch_replica
from fbreplay.replica import Replica
from fbreplay.steps.options import Progress
from fbreplay.takeover.takeover import Takeover

_DEFAULTS = RepairOptions()
_MOST_DECISIONS = 50


def repair_replica(
    replica: Replica,
    options: RepairOptions = _DEFAULTS,
    progress: Progress | None = None,
    approve: Callable[[RepairPreview], None] | None = None,
) -> RepairResult:
    """Take every step that is proved to lose nothing, until the replica has caught up or a fault needs a decision.

    `approve` is shown the plan once, and may raise to stop the repair before it writes.
    """
    terms = Terms(replica, options, Allowance(rules_allowing(options.allowed_kinds())), progress)
    return run_repair(terms, approve)


def run_repair(terms: Terms, approve: Callable[[RepairPreview], None] | None = None) -> RepairResult:
    """The same under any policy."""
    replica = terms.replica
    course = Course(replica, terms)
    try:
        stage = course.next_stage()
        if terms.options.dry_run:
            return _dry_run(course, stage, terms)
        if approve and stage.has_work:
            approve(_preview(course, stage, terms))
        course.go_on(stage)
    except FbreplayError as error:
        if course.has_tried_to_write:  # a stage logs its own refusal
            error.hint = (
                f"{error.hint} `fbreplay decisions --run {course.run_id}` shows what this run has done.".strip()
            )
        elif isinstance(error, RefusedError):
            details = {"command": ["repair"], "cause": error.cause}
            replica.log_if_possible(Decision(Action.REFUSE, error.message, details=details), course.run_id)
        raise
    return course.result


def _preview(course: Course, stage: Stage, terms: Terms) -> RepairPreview:
    stop = next(iter(stage.failures), None)
    shown = RepairPreview(
        backlog=stage.backlog, steps=stage.steps_before(stop), stops_at=stop, untried=None if stop else _untried(stage)
    )
    if not (shown.untried and stage.backlog):
        return shown
    with suppress(OSError, NoCopyError, RefusedError):
        if Path(stage.backlog.database).stat().st_size + stage.backlog.size <= SMALL:
            whole = _on_copy(course, stage, terms, past_decisions=False)
            return replace(shown, steps=whole.steps, stops_at=next(iter(whole.failures), None), untried=None)
    return shown


def _untried(stage: Stage) -> str | None:
    if stage.condition:
        return "The backlog cannot be tried before this step is taken."
    return "A rehearsal on the replica itself cannot get past DDL." if stage.rehearsal.untried else None


def _dry_run(course: Course, stage: Stage, terms: Terms) -> RepairResult:
    result = None
    why_no_copy = ""
    if stage.rehearsal.untried and not stage.is_in_doubt:
        try:
            result = _on_copy(course, stage, terms, past_decisions=True)
        except (NoCopyError, RefusedError) as error:
            why_no_copy = f" No scratch copy is used. {error.message}"
    result = result or _in_place(course, stage, why_no_copy)
    reason = f"Dry run of `repair`: {result.outcome}, {len(result.failures)} failure(s)."
    terms.replica.log_if_possible(Decision(Action.REHEARSE, reason), course.run_id)
    result.sign(course.run_id)
    return result


def _in_place(course: Course, stage: Stage, why_no_copy: str) -> RepairResult:
    """What the rehearsals on the replica itself have shown."""
    if stage.backlog is None and not stage.condition:
        course.go_on(stage)  # it has no work, and so only looks again
        return replace(course.result, dry_run=True)
    rehearsal = stage.rehearsal
    result = RepairResult(
        outcome=rehearsal.outcome,
        dry_run=True,
        transactions=rehearsal.transactions,
        skipped=rehearsal.skipped,
        failures=stage.failures or stage.unsettled,
        decisions=rehearsal.decisions,
        forecast=rehearsal.forecast,
        position=rehearsal.position,
        waiting_for=rehearsal.waiting_for,
        notes=[*(note for note in rehearsal.notes if note != rehearsal.untried), *stage.notes],
        steps=stage.steps,
        choices=stage.choices,
    )
    if reason := _untried(stage):
        result.stop_short(reason + why_no_copy)
    if stage.unsettled and not stage.failures:
        result.notes.append("The failures were met without the plan's SQL, which may remove some of them.")
    if result.outcome is not Outcome.FAILED and (result.untried or result.failures):
        result.outcome = Outcome.INCOMPLETE
    return result


def _on_copy(real: Course, first: Stage, terms: Terms, *, past_decisions: bool) -> RepairResult:
    """Make a real repair of a scratch copy, and report it as a dry run."""
    assert first.rehearsed_plan
    with Takeover(terms.replica, write=False, wait=terms.options.wait) as takeover:
        check_stays_in_copy(takeover, first.rehearsed_plan)
        takeover.rescan()  # that check has put the archive's segments in place of the missing ones
        with scratch_replica(takeover) as copy:
            course = Course(
                copy, replace(terms, allowance=terms.allowance.for_a_rehearsal(), announce=None), real.evidence
            )
            course.carried = list(real.carried)
            stage = course.go_on(course.next_stage())
            result = course.result
            if past_decisions:
                _look_past_decisions(course, stage, result)
    result.steps[:0] = [step for step in first.steps if step is real.finishing]
    return as_dry_run(result, copy, takeover)


def _look_past_decisions(course: Course, stage: Stage, result: RepairResult) -> None:
    """Take the narrowest choice at each fault that needs a decision, only to find the faults that lie behind it."""
    for _ in range(_MOST_DECISIONS):
        if not (course.result.failures and stage.way_past) or course.evidence.has_sql_failed:
            return
        course.start_afresh(stage.way_past)
        stage = course.go_on(course.next_stage())
        later = course.result
        result.steps += later.steps
        result.failures += [new for new in later.failures if not any(same_place(new, old) for old in result.failures)]
        note = "What lies behind the first failure was tried with each failing change left out."
        if note not in result.notes:
            result.notes.append(note)
    result.stop_short(f"The dry run stops after {_MOST_DECISIONS} faults that need a decision.")
