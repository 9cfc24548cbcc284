"""Works out the next stage of a repair, under the lock. This changes nothing in the replica."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from fbreplay.diagnosis import files as on_disk
from fbreplay.diagnosis.claims import Claims
from fbreplay.diagnosis.proposers.replays import plain_replay
from fbreplay.diagnosis.report import Diagnosis, Remedy
from fbreplay.diagnosis.schema import Comparison
from fbreplay.diagnosis.trial import Trial
from fbreplay.engine.login import Login
from fbreplay.journal.log import LoggedError
from fbreplay.model.causes import Cause
from fbreplay.model.decisions import Action
from fbreplay.model.results import Failure
from fbreplay.model.step_kinds import CAUSES_OF, StepKind
from fbreplay.model.words import count
from fbreplay.planner.survey import last_end_before
from fbreplay.repair.allowance import Allowance
from fbreplay.repair.chooser import Chooser
from fbreplay.repair.report import DEFAULT_WAIT, PlannedStep, RepairOptions
from fbreplay.repair.stage import Stage
from fbreplay.replay.preview import preview
from fbreplay.replica import Replica
from fbreplay.steps.archive import SupplySegments
from fbreplay.steps.keep_rows_apart import KeepRowsApart
from fbreplay.steps.options import Progress
from fbreplay.steps.plan import OnRepair, PrimaryName, RepairPlan, RunSettings
from fbreplay.steps.step import RepairStep
from fbreplay.takeover.lag import lag_behind
from fbreplay.takeover.takeover import Takeover


@dataclass(frozen=True, slots=True, kw_only=True)
class Evidence:
    """What a stage can go by, beside the replica itself."""

    primary: Login | None = None
    archive: Path | None = None
    gaps: tuple[str, ...] = ()
    """Why a primary or an archive that is named cannot be used."""
    logged: LoggedError | None = None
    has_sql_failed: bool = False
    """A step's own SQL has failed in this run, and would fail again."""


@dataclass(frozen=True, slots=True)
class Terms:
    """What holds for all stages of one repair."""

    replica: Replica
    """The real one, also while a scratch copy stands in for it."""
    options: RepairOptions
    allowance: Allowance
    progress: Progress | None = None
    announce: Callable[[str, list[PlannedStep]], None] | None = None
    """Is told the run's ID and the steps of each stage, before that is run."""

    def choice(self, step: PlannedStep) -> Remedy:
        """The command that runs this repair again, and admits the step."""
        options = self.options
        kinds = dict.fromkeys([*options.allowed_kinds(), step.kind])
        words = ["fbreplay", "repair", *(word for kind in kinds for word in ("--allow", kind.value))]
        if options.primary:
            words += ["--primary", options.primary.dsn, "--primary-username", options.primary.username]
        if options.archive:
            words += ["--archive", str(options.archive.absolute())]
        if options.wait != DEFAULT_WAIT:
            words += ["--wait", f"{options.wait:g}"]
        if options.rewound is not None:
            words.append("--rewound" if options.rewound else "--not-rewound")
        command = [*words, *self.replica.arguments()]
        return Remedy(step.summary, step.lossless, command, step.forecast, doubts=step.doubts, kind=step.kind)


def plan_stage(
    takeover: Takeover, terms: Terms, evidence: Evidence, carried: list[RepairStep], failed: Failure | None
) -> Stage:
    """`carried` are the steps of earlier stages, and `failed` is where the last of them has stopped."""
    with ExitStack() as exits:
        if takeover.has_backlog:
            takeover.prepare_rehearsal()
        lag = exits.enter_context(lag_behind(takeover, evidence.primary)) if evidence.primary else None
        comparison = Comparison(takeover.catalog, lag, takeover.ledger.checkpoint) if lag else None
        plan = RepairPlan(work=OnRepair(), primary=PrimaryName.of(evidence.primary), rewound=terms.options.rewound)
        settings = RunSettings(wait=terms.options.wait, primary=evidence.primary)
        trial = Trial(takeover, plan.with_steps(carried), settings, terms.progress, lag)
        exits.callback(trial.close)
        trial.rehearse(trial.plan)
        if comparison:
            trial.adopt(trial.plan.with_steps(_guard_of_keys(trial, comparison)))
        chooser = Chooser(
            trial,
            comparison,
            terms.allowance,
            lacks_evidence=bool(evidence.gaps),
            may_run_sql=not evidence.has_sql_failed,
        )
        return _StagePlanner(trial, chooser, Claims(trial, comparison), terms, evidence).work_out(failed)


def _guard_of_keys(trial: Trial, comparison: Comparison) -> list[RepairStep]:
    """A rehearsal shows an overwritten row only as far as the next DDL, and the guard holds behind that too."""
    names = comparison.tables_with_changing_keys(each.statement for each in trial.backlog().read().ddl)
    return [KeepRowsApart(tuple(sorted(names)))] if names else []


class _StagePlanner:
    """Has the steps chosen, and then decides whether the plan may run."""

    def __init__(self, trial: Trial, chooser: Chooser, claims: Claims, terms: Terms, evidence: Evidence) -> None:
        self._trial = trial
        self._takeover = trial.takeover
        self._chooser = chooser
        self._claims = claims
        self._terms = terms
        self._evidence = evidence
        self._stage = Stage(primary=evidence.primary, notes=list(evidence.gaps))

    def work_out(self, failed: Failure | None) -> Stage:
        chooser = self._chooser
        stage = self._stage
        is_as_the_server_finds_it = not failed and self._trial.plan.lossless
        stop = self._where_the_server_stops() if is_as_the_server_finds_it else None
        self._supply_segments()
        if failed and failed.operation:
            chooser.add_failure(failed, is_only_logged=False)
        elif stop and stop.cause is Cause.DDL_FAILED:
            chooser.add_failure(stop, is_only_logged=True)
        chooser.choose()
        stage.backlog = preview(self._takeover, self._trial.plan, self._trial.settings)
        stage.rehearsed_plan = self._trial.plan
        stage.rehearsal = self._trial.rehearsal
        stage.failures = list(chooser.failures)
        stage.unsettled = chooser.unsettled
        if stage.failures:
            self._list_choices(stage.failures[0])
        if self._gets_anywhere() and self._may_replay(stop):
            stage.plan = self._trial.plan
        stage.steps = chooser.steps
        stage.uses = chooser.uses
        firsts = [*(step.first for step in stage.steps), *stage.failures[:1]]
        numbers = {first.transaction for first in firsts if first and first.transaction}
        stage.ends = {each.number: each.end for each in self._trial.transactions(numbers)}
        stage.notes += chooser.notes
        return stage

    def _where_the_server_stops(self) -> Failure | None:
        found = Diagnosis(logged=self._evidence.logged)
        files = on_disk.look_at_files(self._takeover.replica, self._takeover.source, found)
        return self._trial.find_stop(files, found) if files and not files.control.fenced else None

    def _supply_segments(self) -> None:
        archive = self._evidence.archive
        if archive is None or self._trial.plan.find(SupplySegments):
            return
        step = SupplySegments(str(archive.absolute()))
        takeover = self._takeover
        copies = step.find_spares(takeover, self._trial.start).copies
        takeover.rescan()
        if not copies:
            return
        causes = (each.cause for each in self._trial.rehearsal.failures)
        cause = next((each for each in causes if each in CAUSES_OF[StepKind.SUPPLY_SEGMENTS]), Cause.MISSING_SEGMENT)
        summary = f"Copy {count(len(copies), 'segment')} from {archive}, after checking"
        planned = PlannedStep(
            kind=StepKind.SUPPLY_SEGMENTS, cause=cause, summary=summary, lossless=True, faults=len(copies)
        )
        if self._chooser.admit(planned):
            self._trial.adopt(self._trial.plan.with_steps([step]))

    def _list_choices(self, failure: Failure) -> None:
        stage = self._stage
        chooser = self._chooser
        case = chooser.case(failure, proved=False)
        for proposal in chooser.proposals(case):
            stage.choices.append(self._terms.choice(chooser.step_for(proposal, [failure])))
            if not (stage.way_past or proposal.sql):
                stage.way_past = list(proposal.steps)
        stage.notes += [*case.notes, *case.next_steps]
        if failure.cause in (Cause.MISSING_SEGMENT, Cause.DAMAGED_SEGMENT):
            archive = self._evidence.archive
            lacking = f"{archive} has no whole copy of that segment." if archive else None
            stage.notes.append(lacking or "If a folder has a whole copy of that segment, give it as --archive DIR.")

    def _gets_anywhere(self) -> bool:
        """Would a run change anything? At a row that the server would damage, it keeps the server out."""
        stage = self._stage
        takeover = self._takeover
        assert stage.backlog
        first = next(iter(stage.failures), None)
        transaction = self._trial.transaction(first.transaction) if first and first.transaction else None
        if not (first and transaction) or takeover.ledger.interrupted:
            return stage.backlog.has_work
        if first.server_passes and not takeover.ledger.control.fenced:
            return True
        if any(step.brings_work for step in self._trial.plan.steps):
            return True
        start = self._trial.start
        return last_end_before(takeover.journal, start, transaction.end) > start.at

    def _may_replay(self, stop: Failure | None) -> bool:
        """The replay is a step of its own if it is what gets past the server's failure, or if it is in doubt."""
        chooser = self._chooser
        accepted = self._trial.rehearsal.doubts  # of steps that have been admitted with them
        doubts = [
            each
            for each in self._claims.judge(self._trial.plan, None, chooser.corrected).doubts
            if each not in accepted
        ]
        proposal = plain_replay(chooser.case(stop, proved=True)) if stop else None
        if stop and any(step.cause == stop.cause for step in chooser.steps):  # that step gets past it
            proposal = None
        is_corrected = any(each.action == Action.CORRECT for each in self._trial.rehearsal.decisions)
        if not (doubts or proposal) and (chooser.steps or self._takeover.ledger.control.fenced):
            return True
        step = PlannedStep(kind=StepKind.REPLAY, cause=Cause.NOT_APPLIED, summary="Replay the backlog", lossless=True)
        if proposal and stop:
            step = chooser.step_for(proposal, [stop])
        elif is_corrected:
            step = replace(step, cause=Cause.CONTROL_FILE, summary="Correct the position, and replay")
        step = replace(step, lossless=not doubts, doubts=doubts)
        if chooser.admit(step):
            chooser.steps.insert(0, chooser.steps.pop())
            return True
        self._refuse(step)
        return False

    def _refuse(self, step: PlannedStep) -> None:
        stage = self._stage
        stage.is_in_doubt = True
        if step.doubts:
            text = f"It is not proved that a replay of this backlog loses nothing. {' '.join(step.doubts)}"
        else:
            text = f"The policy does not admit the step {step.kind} for the cause {step.cause}."
        if stage.failures and not self._chooser.steps:
            stage.notes.append(text)
            return
        stage.failures.insert(
            0, Failure(cause=Cause.UNDECIDED, transaction=None, operation=None, message=None, explanation=text)
        )
        stage.choices = [self._terms.choice(step)]
        stage.way_past = []
