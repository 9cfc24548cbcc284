"""The steps that come before any replay: they set the database's mode, clear the source directory, or finish a run."""

import secrets
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fbreplay.diagnosis.examination import Examination
from fbreplay.diagnosis.files import Files, stray_files
from fbreplay.diagnosis.report import Diagnosis
from fbreplay.diagnosis.ways_out import RESYNC_SUMMARY
from fbreplay.engine import connection
from fbreplay.model.causes import Cause
from fbreplay.model.results import ApplyResult, Failure
from fbreplay.model.states import Outcome
from fbreplay.model.step_kinds import StepKind
from fbreplay.model.words import count
from fbreplay.repair.report import PlannedStep
from fbreplay.replica import Replica
from fbreplay.resync.api import run_resync
from fbreplay.resync.report import Resynchronization, ResyncOptions
from fbreplay.state import files
from fbreplay.steps.plan import OnBacklog, OnRepair, RepairPlan
from fbreplay.system import system

_REPLACES = "Rows that differ are replaced or deleted, and kept. `fbreplay resync --dry-run` shows them."
_MODES = {
    StepKind.BRING_ONLINE: ("Bring the database online", connection.bring_online),
    StepKind.MAKE_WRITABLE: ("Let the database file be written; it stays a replica", connection.make_writable),
    StepKind.MAKE_REPLICA: ("Make the database a read-only replica again", connection.make_replica),
}


@dataclass(frozen=True, slots=True)
class Condition:
    """Something outside the backlog that stops the server, and the step that ends it."""

    step: PlannedStep
    mend: Callable[[], ApplyResult | None]
    """It may return what it has done to rows and to the position."""


def find_condition(replica: Replica, examination: Examination, found: Diagnosis, wait: float) -> Condition | None:
    kinds = {remedy.kind for remedy in found.remedies}
    for kind, (summary, change) in _MODES.items():
        if kind in kinds:
            is_mode = kind is StepKind.MAKE_REPLICA
            doubts = _promotion_doubts(examination) if is_mode else []
            cause = Cause.NOT_A_REPLICA if is_mode else Cause.DATABASE_UNAVAILABLE
            step = PlannedStep(kind=kind, cause=cause, summary=summary, lossless=not doubts, doubts=doubts)
            return Condition(step, partial(connection.when_alone, partial(change, replica.need_login()), wait))
    if StepKind.MOVE_STRAY_FILES in kinds and examination.files:
        return _strays(replica, examination.files)
    return None


def resync_condition(replica: Replica, options: ResyncOptions, cause: Cause, run: str) -> Condition:
    step = PlannedStep(kind=StepKind.RESYNC, cause=cause, summary=RESYNC_SUMMARY, lossless=False, doubts=[_REPLACES])
    return Condition(step, lambda: _as_result(run_resync(replica, options, run)))


def _as_result(done: Resynchronization) -> ApplyResult:
    assert done.fix
    rows = sum(done.fix.done[kind] for kind in ("missing", "extra", "changed"))
    summary = f"The resync has mended {count(rows, 'row')}, and has run {count(len(done.sql), 'DDL statement')}."
    left = [*done.fix.left.listed, *done.undecided.listed]
    texts = (" ".join(filter(None, [each.table and f"{each.table}:", each.explanation])) for each in left)
    return ApplyResult(
        outcome=Outcome.APPLIED if done.ok else Outcome.INCOMPLETE,
        transactions=done.replayed,
        quarantined=done.fix.quarantined,
        decisions=done.fix.decisions,
        failures=[
            Failure(cause=Cause.UNDECIDED, transaction=None, operation=None, message=None, explanation=text)
            for text in dict.fromkeys(texts)
        ],
        position=done.position,
        handed_back=done.handed_back,
        notes=[summary, *done.notes],
    )


def finishing_step(plan: RepairPlan) -> PlannedStep:
    """For the run with this plan, which has left the fence up."""
    command = system.command_line(["fbreplay", *plan.arguments()])
    summary = f"Finish the run of `{command}`"
    doubts = []
    if not isinstance(plan.work, OnBacklog):
        summary = f"End the interrupted run of `{command}`, which keeps what it committed; run it again for the rest"
    elif isinstance(plan.work, OnRepair):
        summary = "Finish the earlier repair"
        if kinds := ", ".join(dict.fromkeys(kind for kind, _, _ in plan.work.unproved)):
            doubts = [f"That repair was allowed steps that may lose changes: {kinds}."]
    elif plan.work.until is not None:
        doubts = [f"That run was to stop after segment {plan.work.until}, and a repair does not stop there."]
    elif plan.needs_proof or not plan.lossless:
        doubts = ["That run leaves changes out, or writes rows that are not in the journal."]
    kind = StepKind.FINISH_RUN
    return PlannedStep(kind=kind, cause=Cause.CONTROL_FILE, summary=summary, lossless=not doubts, doubts=doubts)


def _promotion_doubts(examination: Examination) -> list[str]:
    primary = examination.primary
    if primary and primary.is_publishing and not primary.facts.is_replica:
        return []
    return [
        "The database may have been promoted to primary. Give --primary DSN, to show that its primary is still one."
    ]


def _strays(replica: Replica, at_hand: Files) -> Condition:
    paths = stray_files(at_hand)
    folder = replica.need_state_dir() / "strays"
    writers = {segment.guid for segment in at_hand.source.segments if segment.path in paths} - {at_hand.guid}
    doubts = []
    if writers.intersection(at_hand.source.controls) or (writers and len(replica.feeds_from_its_source) > 1):
        doubts.append(
            "The files may be meant for this directory: the server has read segments of their primary, or feeds "
            "another database from here."
        )
    summary = f"Move {count(len(paths), 'stray file')} out of the source directory, to {folder}"
    kind = StepKind.MOVE_STRAY_FILES
    step = PlannedStep(kind=kind, cause=Cause.FOREIGN_SEGMENT, summary=summary, lossless=not doubts, doubts=doubts)
    return Condition(step, partial(_move, replica, paths, folder))


def _move(replica: Replica, paths: list[Path], folder: Path) -> None:
    replica.make_state_dir()
    with files.writing(folder):
        files.make_directory(folder)
        for path in paths:
            shutil.move(path, folder / f"{path.name}.{secrets.token_hex(3)}")
