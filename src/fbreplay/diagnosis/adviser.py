"""Turns proposals into remedies: it combines them into a plan, rehearses that plan, and writes its command."""

from collections.abc import Iterator
from dataclasses import replace

from fbreplay.diagnosis import origins
from fbreplay.diagnosis.claims import Claims
from fbreplay.diagnosis.proposers.case import Case, Proposal
from fbreplay.diagnosis.proposers.table import proposals
from fbreplay.diagnosis.report import Diagnosis, Remedy
from fbreplay.diagnosis.schema import Comparison, CorrectiveSql
from fbreplay.diagnosis.scripts import write_script
from fbreplay.diagnosis.trial import Trial, group_key
from fbreplay.errors import UnavailableError
from fbreplay.journal.position import describe
from fbreplay.model.results import Failure
from fbreplay.model.states import State
from fbreplay.model.step_kinds import StepKind
from fbreplay.steps.archive import SupplySegments
from fbreplay.steps.map_sequences import MapSequences
from fbreplay.steps.plan import DEFAULT_WAIT, OnBacklog, RepairPlan
from fbreplay.steps.run_sql import RunSql
from fbreplay.steps.step import RepairStep

_MOST_NAMED = 3


class Adviser:
    """Adds remedies, origins and preventions to a diagnosis."""

    def __init__(self, trial: Trial, comparison: Comparison | None, found: Diagnosis) -> None:
        self._trial = trial
        self._takeover = trial.takeover
        self._comparison = comparison
        self._found = found
        self._claims = Claims(trial, comparison)
        self._published = comparison.published if comparison else None

    def advise(self, failure: Failure | None) -> None:
        """A lossless remedy also carries the lossless ones for what lies ahead, so that one command does it all."""
        found = self._found
        ahead = self._advise_on_what_is_ahead(failure)
        if failure is None:
            return
        found.origin = origins.origin(self._takeover, failure, self._published)
        found.prevention = origins.prevention(failure)
        found.key_columns = origins.key_columns(self._takeover, failure)
        if found.state is not State.STUCK:
            return
        case = Case(failure, self._trial, self._comparison, found.notes)
        for proposal in proposals(case):
            remedy = self._remedy([proposal, *ahead] if proposal.lossless else [proposal], failure)
            if remedy is None:
                continue
            if not remedy.lossless:
                left_out = RepairPlan().with_steps(proposal.steps).exclusions
                remedy = replace(remedy, forecast=self._trial.forecast(left_out))
            found.remedies.append(remedy)
        if case.next_steps:
            found.notes += case.next_steps
            found.revise(found.state, found.cause, case.next_steps[0])

    def _advise_on_what_is_ahead(self, failure: Failure | None) -> list[Proposal]:
        """Give each later group of failures its best remedy. Returns those that are proved to lose nothing."""
        proved = []
        for index, group in enumerate(self._found.ahead):
            group = replace(group, prevention=origins.prevention(group.first))
            if failure is None or group_key(group.first) != group_key(failure):
                best = proposals(Case(group.first, self._trial, self._comparison, []))[:1]
                proved += [proposal for proposal in best if proposal.is_proved]
                remedy = self._remedy(best, rehearse=False) if best else None
                origin = origins.origin(self._takeover, group.first, self._published)
                group = replace(group, remedy=remedy, origin=origin)
            self._found.ahead[index] = group
        return proved

    def plain_replay(self, summary: str) -> Remedy | None:
        return self._remedy([Proposal(StepKind.REPLAY, summary, lossless=True)])

    def for_divergence(self, sql: CorrectiveSql) -> Remedy | None:
        return self._remedy([Proposal(StepKind.DROP_OWN_KEY, sql.summary, lossless=False, sql=sql)])

    def _remedy(self, parts: list[Proposal], failure: Failure | None = None, *, rehearse: bool = True) -> Remedy | None:
        """One command for all of these proposals; the first is the main one. None if its file cannot be written."""
        main = parts[0]
        try:
            plan = plan_with(self._trial, parts)
        except UnavailableError as error:
            self._found.unchecked.append(f"A remedy needs a SQL file. {error.message}")
            return None
        command = ["fbreplay", *plan.arguments(), *self._takeover.replica.arguments()]
        wait = self._trial.settings.wait
        if plan.needs_primary and wait > DEFAULT_WAIT:  # it needs as long as its rehearsal had
            command += ["--wait", f"{wait:g}"]
        if not main.lossless:
            return Remedy(_summary(parts), False, command, kind=main.kind)
        corrected = {part.sql.table for part in parts if part.sql and part.sql.table}
        claim = self._claims.judge(plan, failure, corrected) if rehearse else self._claims.untried(corrected)
        doubts = [*main.all_doubts, *claim.doubts]
        return Remedy(_summary(parts), not doubts, command, [], claim.rehearsed, claim.rehearsal, doubts, main.kind)


def plan_with(trial: Trial, parts: list[Proposal]) -> RepairPlan:
    """The trial's plan with these proposals, of which the first is the main one."""
    plan = trial.plan.with_steps(step for part in parts for step in part.steps)
    if corrections := [part.sql for part in parts if part.sql]:
        plan = plan.with_steps(_sql_steps(trial, corrections))
    if parts[0].only_past_skips:
        plan = replace(plan.without(SupplySegments), work=OnBacklog(only_past_skips=True))
    return plan


def _sql_steps(trial: Trial, corrections: list[CorrectiveSql]) -> Iterator[RepairStep]:
    """Write the SQL into one file, in the state directory."""
    takeover = trial.takeover
    purpose = [f"For {takeover.facts.path} at {describe(trial.start.at)}."]
    lines: list[str] = []
    for sql in corrections:
        purpose.append(sql.summary)
        # Two corrections may share a statement. One may repeat its own, as in grant, revoke, grant.
        lines += [statement for statement in sql.statements if statement not in lines]
    path = write_script(takeover.replica.make_state_dir(), purpose, lines)
    yield RunSql(str(path.absolute()))
    if mapping := {theirs: ours for sql in corrections for theirs, ours in sql.sequences.items()}:
        yield MapSequences(tuple(mapping.items()))


def _summary(parts: list[Proposal]) -> str:
    main, *others = dict.fromkeys(part.summary for part in parts)
    if len(others) > _MOST_NAMED:
        others[_MOST_NAMED - 1 :] = [f"repair {len(others) - _MOST_NAMED + 1} more kinds"]
    return "; ".join([main, *(other[0].lower() + other[1:] for other in others)])
