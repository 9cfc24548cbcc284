"""The entry points of `apply` and `skip`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from tenacity import RetryCallState, Retrying, retry_if_exception, wait_exponential

from fbreplay.engine.failures import ConnectionLostError
from fbreplay.errors import RefusedError
from fbreplay.model.decisions import Action, Decision
from fbreplay.model.results import ApplyResult, Preview
from fbreplay.replay.dry_run import DryRun
from fbreplay.replay.on_copy import as_dry_run, check_stays_in_copy, scratch_replica
from fbreplay.replay.preview import preview
from fbreplay.replay.real_run import RealRun
from fbreplay.replay.release import taking_over
from fbreplay.replica import Replica
from fbreplay.steps.options import ApplyOptions, Progress, plan_of, settings_of
from fbreplay.steps.plan import RepairPlan, RunSettings
from fbreplay.takeover.takeover import Takeover
from fbreplay.temporary import temporary_files

_DEFAULTS = ApplyOptions()


def apply(replica: Replica, options: ApplyOptions = _DEFAULTS, progress: Progress | None = None) -> ApplyResult:
    """Replay the backlog, and hand the replica back to the server. It asks nobody."""
    return run_plan(replica, plan_of(options), settings_of(options), progress)


def skip(
    replica: Replica, transactions: Iterable[int], options: ApplyOptions = _DEFAULTS, progress: Progress | None = None
) -> ApplyResult:
    """Replay just far enough to get past these transactions, leaving them out."""
    return apply(replica, replace(options, skip=tuple(transactions), only_past_skips=True), progress)


@temporary_files()
def preview_plan(replica: Replica, plan: RepairPlan, settings: RunSettings) -> Preview:
    """What `run_plan` would take on. It refuses what that would refuse, and changes nothing in the replica."""
    with logging_refusals(replica, plan, settings), Takeover(replica, write=False, wait=settings.wait) as takeover:
        return preview(takeover, plan, settings)


def run_plan(
    replica: Replica, plan: RepairPlan, settings: RunSettings, progress: Progress | None = None
) -> ApplyResult:
    """Run a plan over the backlog, or rehearse it."""
    runner = _PlanRunner(replica, plan, settings, progress)
    if not settings.dry_run:
        with logging_refusals(replica, plan, settings):
            return runner.apply()
    result = runner.rehearse_on_copy() if settings.on_copy else runner.rehearse()
    command = " ".join([*plan.arguments(), *settings.arguments()])
    reason = f"Dry run of `{command}`: {result.outcome}, {len(result.failures)} failure(s)."
    replica.log_if_possible(Decision(Action.REHEARSE, reason, None, *(result.position or (None, None))), settings.run)
    result.sign(settings.run)
    return result


@contextmanager
def logging_refusals(replica: Replica, plan: RepairPlan, settings: RunSettings) -> Iterator[None]:
    """Put a refusal of this plan into the decision log."""
    try:
        yield
    except RefusedError as error:
        skipped = list(plan.exclusions.transactions)
        transaction = skipped[0] if len(skipped) == 1 else None
        details = {"command": plan.arguments(), "cause": error.cause}
        replica.log_if_possible(Decision(Action.REFUSE, error.message, transaction, details=details), settings.run)
        raise


class _PlanRunner:
    """Runs a plan again after a lost connection. Each attempt takes over afresh, and recovers as from a crash."""

    def __init__(self, replica: Replica, plan: RepairPlan, settings: RunSettings, progress: Progress | None) -> None:
        self._replica = replica
        self._plan = plan
        self._settings = settings
        self._progress = progress
        self._has_connected = False
        self._run_id = settings.run
        self._result = ApplyResult()

    def apply(self) -> ApplyResult:
        try:
            self._repeat(self._apply_once, self._note_retry)
        except ConnectionLostError as error:
            if self._has_connected:  # the address was right, and the server may be fenced out
                error.hint = (
                    "The run is not finished, and the server may apply nothing until you finish the run. Once the "
                    "server can be reached, run the same command again."
                )
            raise
        self._result.sign(self._run_id)
        return self._result

    def rehearse(self) -> ApplyResult:
        self._repeat(self._rehearse_once)
        return self._result

    def rehearse_on_copy(self) -> ApplyResult:
        """Make a real run on a scratch copy, and report it as a dry run."""
        with Takeover(self._replica, write=False, wait=self._settings.wait) as takeover:
            check_stays_in_copy(takeover, self._plan)
            with scratch_replica(takeover) as copy:
                settings = replace(self._settings, dry_run=False, on_copy=False)
                result = run_plan(copy, self._plan, settings, self._progress)
        return as_dry_run(result, copy, takeover)

    def _repeat(self, attempt: Callable[[], None], note: Callable[[RetryCallState], None] | None = None) -> None:
        retrying = Retrying(
            retry=retry_if_exception(lambda error: isinstance(error, ConnectionLostError) and self._has_connected),
            stop=lambda state: state.idle_for >= self._settings.wait,
            wait=wait_exponential(0.2, max=3),
            before_sleep=note,
            reraise=True,
        )
        retrying(attempt)

    def _apply_once(self) -> None:
        """What earlier attempts have committed stays in the result."""
        self._result = replace(self._result, failures=[], notes=[], waiting_for=[])
        self._run(RealRun)

    def _rehearse_once(self) -> None:
        self._result = ApplyResult(dry_run=True)
        self._run(DryRun)

    def _run(self, replay: type[RealRun | DryRun]) -> None:
        with taking_over(self._replica, self._plan, self._settings) as takeover:
            self._has_connected = True
            replay(takeover, self._plan, self._settings, self._result, self._progress).run()
            self._result.notes += takeover.closing_notes()
            self._run_id = takeover.ledger.run or self._run_id

    def _note_retry(self, state: RetryCallState) -> None:
        decision = Decision(
            Action.RETRY, f"The connection was lost; fbreplay tries again (attempt {state.attempt_number + 1})."
        )
        self._replica.log_if_possible(decision, self._run_id)
        self._result.count([decision])
