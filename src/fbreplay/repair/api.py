"""The applier's entry points."""

from collections.abc import Iterable
from dataclasses import replace

from tenacity import RetryCallState, Retrying, retry_if_exception, wait_exponential

from fbreplay.engine.failures import ConnectionLostError
from fbreplay.errors import FbreplayError, RefusedError
from fbreplay.model.decisions import Action, Decision
from fbreplay.model.results import ApplyResult, Preview
from fbreplay.model.states import Outcome
from fbreplay.repair.on_copy import check_stays_in_copy, scratch_replica
from fbreplay.replay.release import taking_over
from fbreplay.replay.replay import Replay
from fbreplay.replay.scope import describe_plan
from fbreplay.replica import Replica
from fbreplay.steps.options import ApplyOptions, Progress
from fbreplay.takeover.takeover import Takeover
from fbreplay.temporary import temporary_files

_DEFAULTS = ApplyOptions()


@temporary_files()
def plan(replica: Replica, options: ApplyOptions = _DEFAULTS) -> Preview:
    """What `apply` would take on. It refuses what `apply` would refuse, and changes nothing in the replica."""
    try:
        with Takeover(replica, write=False, wait=options.wait) as takeover:
            return describe_plan(takeover, options)
    except RefusedError as error:
        log_refusal(replica, options, error)
        raise


def apply(replica: Replica, options: ApplyOptions = _DEFAULTS, progress: Progress | None = None) -> ApplyResult:
    """Replay the backlog, and hand the replica back to the server. It asks nobody."""
    run = (_RunOnCopy if options.on_copy else _Run)(replica, options, progress)
    retrying = Retrying(
        retry=retry_if_exception(lambda error: isinstance(error, ConnectionLostError) and run.connected),
        stop=lambda state: state.idle_for >= options.wait,
        wait=wait_exponential(0.2, max=3),
        before_sleep=run.note_retry,
        reraise=True,
    )
    try:
        retrying(run.attempt)
    except RefusedError as error:
        log_refusal(replica, options, error)
        raise
    except ConnectionLostError as error:
        if run.connected and not options.dry_run:  # the address was right, and the server may be fenced out
            error.hint = (
                "The run is not finished, and may keep the server's apply loop out until it is. Once the server can be "
                "reached, run the same command again."
            )
        raise
    if options.dry_run:
        result = run.result
        reason = f"Dry run of `{' '.join(options.arguments())}`: {result.outcome}, {len(result.failures)} failure(s)."
        replica.log_if_possible(Decision(Action.REHEARSE, reason, None, *(result.position or (None, None))))
    return run.result


def skip(
    replica: Replica, transactions: Iterable[int], options: ApplyOptions = _DEFAULTS, progress: Progress | None = None
) -> ApplyResult:
    """Replay just far enough to get past these transactions, leaving them out."""
    return apply(replica, replace(options, skip=tuple(transactions), only_past_skips=True), progress)


class _Run:
    """Each attempt takes over afresh, and so recovers from the one before as it would from a crash."""

    def __init__(self, replica: Replica, options: ApplyOptions, progress: Progress | None) -> None:
        self._replica, self._options, self._progress = replica, options, progress
        self.result = ApplyResult(dry_run=options.dry_run)
        self.connected = False

    def attempt(self) -> None:
        if self._options.dry_run:
            self.result = ApplyResult(dry_run=True)
        self.result.failures, self.result.notes, self.result.waiting_for = [], [], []
        with taking_over(self._replica, self._options) as takeover:
            self.connected = True
            Replay(takeover, self._options, self.result, self._progress).run()

    def note_retry(self, state: RetryCallState) -> None:
        if not self._options.dry_run:
            decision = Decision(Action.RETRY, f"The connection was lost; try {state.attempt_number + 1} follows.")
            self._replica.log_if_possible(decision)
            self.result.count([decision])


class _RunOnCopy(_Run):
    def attempt(self) -> None:
        with Takeover(self._replica, write=False, wait=self._options.wait) as takeover:
            check_stays_in_copy(takeover, self._options)
            with scratch_replica(takeover) as copy:
                result = apply(copy, replace(self._options, dry_run=False, on_copy=False), self._progress)
        self.result = replace(
            result,
            outcome=Outcome.WOULD_APPLY if result.outcome == Outcome.APPLIED else result.outcome,
            dry_run=True,
            decisions=[decision for decision in result.decisions if decision.action != Action.HAND_BACK],
            quarantined=[],
            notes=[*result.notes, "This ran on a scratch copy of the replica, which has been removed."],
        )


def log_refusal(replica: Replica, options: ApplyOptions, error: FbreplayError) -> None:
    if not options.dry_run:
        transaction = options.skip[0] if len(options.skip) == 1 else None
        details = {"command": options.arguments(), "cause": error.cause}
        replica.log_if_possible(Decision(Action.REFUSE, error.message, transaction, details=details))
