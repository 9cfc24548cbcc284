"""What a fenced control file means, and the command that finishes its run."""

from contextlib import suppress
from pathlib import Path

from fbreplay.diagnosis.report import Diagnosis, Remedy
from fbreplay.errors import FbreplayError
from fbreplay.model.causes import Cause
from fbreplay.model.states import State
from fbreplay.model.step_kinds import StepKind
from fbreplay.replica import Replica
from fbreplay.state.run_record import RunRecordFile
from fbreplay.steps.archive import SupplySegments
from fbreplay.steps.options import stored_plan
from fbreplay.steps.plan import OnBacklog, OnCopy, OnKeptRows, OnRepair, OnSnapshot
from fbreplay.takeover.resuming import fence_notes

_REPLACES = "This run gives the replica the primary's rows. What it replaces is kept."
_UNPROVED = (
    "This run writes rows that are not in the journal, and those rows have not been compared with the primary's."
)


def has_void_position(replica: Replica) -> bool:
    """For a fenced control file: has a resync or a seed been interrupted?"""
    with suppress(FbreplayError):
        record = RunRecordFile(replica.need_state_dir()).load()
        return bool(record and record.is_void)
    return False


def tables_excluded_so_far(replica: Replica) -> tuple[str, ...]:
    """Those that an interrupted resync was told to leave out."""
    with suppress(FbreplayError):
        record = RunRecordFile(replica.need_state_dir()).load()
        work = stored_plan(record.plan).work if record and record.active else None
        return work.excluded_tables if isinstance(work, OnSnapshot) else ()
    return ()


def interrupted_run(replica: Replica, archive: Path | None, found: Diagnosis) -> None:
    """Explain a fenced control file."""
    found.notes += fence_notes()
    try:
        record = RunRecordFile(replica.need_state_dir()).load()
        plan = stored_plan(record.plan) if record else None
    except FbreplayError:
        record = plan = None
    if record is None or plan is None or not record.active:
        explanation = (
            "An fbreplay run fenced the control file, and the record of that run cannot be read in "
            f"{replica.state_dir}."
        )
        found.conclude(
            State.STUCK,
            Cause.CONTROL_FILE,
            explanation + " Give the --state-dir that the run used, and run fbreplay as the same user.",
        )
        return
    if record.waiting_for:
        found.conclude(State.WAITING, Cause.CONTROL_FILE, f"fbreplay is keeping the server out. {record.waiting_for}")
    else:
        explanation = "An fbreplay run was interrupted. Until it is finished, the server is kept out."
        found.conclude(State.STUCK, Cause.CONTROL_FILE, explanation)
    takes_an_archive = isinstance(plan.work, OnBacklog) and not plan.work.only_past_skips
    if archive and takes_an_archive and not plan.find(SupplySegments):
        plan = plan.with_steps([SupplySegments(str(archive.absolute()))])
    doubts = [_UNPROVED] if plan.lossless and plan.needs_proof else []
    is_lossless = plan.lossless and not isinstance(plan.work, OnKeptRows)
    if isinstance(plan.work, OnRepair):
        doubts = []
        is_lossless = not plan.work.unproved
    command = ["fbreplay", *plan.arguments(), *replica.arguments()]
    if isinstance(plan.work, OnSnapshot | OnCopy):
        kind = StepKind.RESYNC if isinstance(plan.work, OnSnapshot) else None
        found.remedies = [Remedy("Finish the run", False, command, doubts=[_REPLACES], kind=kind)]
        return
    found.remedies = [
        Remedy("Finish the run", is_lossless and not doubts, command, doubts=doubts, kind=StepKind.FINISH_RUN)
    ]
