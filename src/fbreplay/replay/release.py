"""What happens to the fence when a run ends in an error: it comes down if it can, and otherwise the error says so."""

import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from fbreplay.engine.failures import ConnectionLostError
from fbreplay.errors import FbreplayError, InputError, RefusedError, StopRequested
from fbreplay.journal.source import Gap
from fbreplay.model.results import ApplyResult
from fbreplay.planner.plan import Exclusions, Planner
from fbreplay.replay.explain import Explainer
from fbreplay.replay.handback import HandBack
from fbreplay.replay.scope import find_scope
from fbreplay.replica import Replica
from fbreplay.steps.plan import RepairPlan, RunSettings
from fbreplay.takeover.backlog import BacklogIndex
from fbreplay.takeover.resuming import notes_after_run
from fbreplay.takeover.takeover import Takeover
from fbreplay.temporary import temporary_files

_HANDED_BACK = "What was committed stays, and the replica has been handed back to the server."
_KEPT_OUT = (
    "The server stays out, and applies nothing, until the run is finished. `fbreplay diagnose` gives the command "
    "that does that."
)


@contextmanager
def taking_over(
    replica: Replica, plan: RepairPlan, settings: RunSettings, *, anew_for: uuid.UUID | None = None
) -> Iterator[Takeover]:
    """Take the replica over for a run of this plan. `anew_for` is as for `Takeover`."""
    takeover = Takeover(replica, write=not settings.dry_run, wait=settings.wait, anew_for=anew_for)
    entered = False
    try:
        with takeover, temporary_files():
            entered = True
            yield takeover
    except BaseException as error:
        if entered and takeover.write and takeover.ledger.control.fenced:
            may_release = _may_release(takeover, error) and not _server_would_undo(takeover, plan)
            released = may_release and _release(takeover)
            notes = notes_after_run(replica, was_fenced=True, is_fenced=not released)
            _tell(error, " ".join([_HANDED_BACK if released else _KEPT_OUT, *notes]))
        raise


def _may_release(takeover: Takeover, error: BaseException) -> bool:
    """Not after a signal, nor a fence that an earlier run left on purpose, nor when this run never got going."""
    ledger = takeover.ledger
    if not isinstance(error, Exception | StopRequested) or isinstance(error, ConnectionLostError) or ledger.found_held:
        return False
    if ledger.is_void or ledger.doubt:
        return False
    return ledger.moved or not (ledger.found_fenced and isinstance(error, RefusedError | InputError))


def _server_would_undo(takeover: Takeover, plan: RepairPlan) -> bool:
    """Would the server apply something that this run was told to leave out, and has not got past?"""
    return plan.is_replay and any(step.server_would_undo(takeover) for step in plan.steps)


def _release(failed: Takeover) -> bool:
    """Take over again, and so recover as after a crash. Then hand back where the last commit left the replica."""
    with suppress(Exception), Takeover(failed.replica, write=True, wait=failed.wait) as takeover:
        assert failed.ledger.run
        takeover.start_run(failed.ledger.plan, failed.ledger.run, sends=True)
        return hand_back_in_place(takeover, find_scope(takeover, RepairPlan()).gap).handed_back
    return False  # the first error is the one to report


def hand_back_in_place(takeover: Takeover, gap: Gap | None) -> ApplyResult:
    """End a run at the ledger's position, as a replay that has got there does."""
    result = ApplyResult()
    checkpoint = takeover.ledger.checkpoint
    with closing(BacklogIndex(takeover, checkpoint)) as backlog:
        explainer = Explainer(takeover.keys, backlog, Exclusions())
        HandBack(takeover, result).finish(checkpoint, Planner(takeover.journal, takeover.keys), explainer, gap)
    return result


def _tell(error: BaseException, text: str) -> None:
    if isinstance(error, FbreplayError):
        error.hint = f"{error.hint} {text}".strip()
    else:
        error.add_note(text)
