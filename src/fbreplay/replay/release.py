"""What happens to the fence when a run ends in an error: it comes down if it can, and otherwise the error says so."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fbreplay.engine.failures import ConnectionLostError
from fbreplay.errors import FbreplayError, InputError, RefusedError
from fbreplay.journal.position import position
from fbreplay.model.results import ApplyResult
from fbreplay.replay.replay import Replay
from fbreplay.replica import Replica
from fbreplay.steps.options import ApplyOptions
from fbreplay.takeover.takeover import Takeover
from fbreplay.temporary import temporary_files

_HANDED_BACK = "What was committed stays, and the replica has been handed back to the server."
_KEPT_OUT = (
    "The server stays out, and applies nothing, until the run is finished. `fbreplay diagnose` gives the command "
    "that does that."
)


@contextmanager
def taking_over(replica: Replica, options: ApplyOptions) -> Iterator[Takeover]:
    takeover = Takeover(replica, write=not options.dry_run, wait=options.wait)
    entered = False
    try:
        with takeover, temporary_files():
            entered = True
            yield takeover
    except BaseException as error:
        if entered and takeover.write and takeover.ledger.control.fenced:
            may_release = _may_release(takeover, error) and not _server_would_undo(takeover, options)
            released = may_release and _release(takeover, options)
            _tell(error, _HANDED_BACK if released else _KEPT_OUT)
        raise


def _may_release(takeover: Takeover, error: BaseException) -> bool:
    """Not after a signal, nor a fence that an earlier run left on purpose, nor when this run never got going."""
    ledger = takeover.ledger
    if not isinstance(error, Exception) or isinstance(error, ConnectionLostError) or ledger.found_held:
        return False
    return ledger.moved or not (ledger.found_fenced and isinstance(error, RefusedError | InputError))


def _server_would_undo(takeover: Takeover, options: ApplyOptions) -> bool:
    """Would the server apply something that this run was told to leave out, and has not got past?"""
    if options.on_conflict or options.exclude_tables or options.exclude_sequences:
        return True
    if any(position(*place) >= takeover.ledger.checkpoint.at for place in options.skip_operations):
        return True
    with suppress(FbreplayError):
        return not {entry.transaction for entry in takeover.ledger.quarantine.entries()}.issuperset(options.skip)
    return True


def _release(failed: Takeover, options: ApplyOptions) -> bool:
    """Take over afresh, and so recover as after a crash. Then hand back where the last commit left the replica."""
    result = ApplyResult(handed_back=False)
    plain = ApplyOptions(wait=options.wait)
    with suppress(Exception), Takeover(failed.replica, write=True, wait=options.wait) as takeover:
        Replay(takeover, plain, result, None).release(failed.ledger.arguments)
        return not takeover.ledger.control.fenced
    return False  # the first error is the one to report


def _tell(error: BaseException, text: str) -> None:
    if isinstance(error, FbreplayError):
        error.hint = f"{error.hint} {text}".strip()
    else:
        error.add_note(text)
