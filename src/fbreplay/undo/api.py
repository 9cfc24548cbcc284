"""The entry point of `undo`."""

from collections import Counter
from dataclasses import dataclass

from fbreplay.errors import InputError, RefusedError
from fbreplay.model.decisions import Action, Decision
from fbreplay.model.results import ApplyResult
from fbreplay.model.states import Outcome
from fbreplay.model.words import count
from fbreplay.replay.amend import amending
from fbreplay.replica import Replica
from fbreplay.state.decision_log import DecisionLog
from fbreplay.state.files import check_access
from fbreplay.state.kept_rows import KeptRows
from fbreplay.steps.plan import DEFAULT_WAIT, OnKeptRows, RepairPlan, RunSettings
from fbreplay.takeover.takeover import Takeover
from fbreplay.undo.attempt import Attempt
from fbreplay.undo.changes import changes_of
from fbreplay.undo.history import RunHistory, check_run, interrupted_run, last_run

_SENTENCES = {
    (True, True): "Give {rows} of {table} the values from before the run.",
    (True, False): "Put back {rows} of {table} that the run deleted.",
    (False, True): "Delete {rows} of {table} that the run inserted.",
}
"""By whether the run replaced or deleted a row, and whether it wrote one."""
_MAY_DIFFER = (
    "The replica may differ from the primary after an undo, and the server may stop at these rows again. `fbreplay "
    "verify` shows the differences."
)


@dataclass(frozen=True, slots=True)
class UndoPreview:
    """What an undo would take on."""

    steps: list[str]
    stays: list[str]
    """What it cannot take back."""


def undo_run(
    replica: Replica,
    run: str | None = None,
    *,
    dry_run: bool = False,
    displace: bool = False,
    partial: bool = False,
    wait: float = DEFAULT_WAIT,
) -> ApplyResult:
    """Take back the rows that a run chose to insert, overwrite or delete. None stands for the last run. It asks nobody.

    All rows are taken back or none, unless `partial` is true. `displace` also deletes the rows that are in the way.
    """
    return run_undo(
        replica, OnKeptRows(find_run(replica, run), displace, partial), RunSettings(dry_run=dry_run, wait=wait)
    )


def find_run(replica: Replica, run: str | None) -> str:
    """The ID of this run, or with None of the last. Raises InputError if there is no such run."""
    state_dir = replica.need_state_dir()
    check_access(state_dir)
    if run is None:
        return last_run(state_dir)
    check_run(state_dir, run)
    return run


def preview_undo(replica: Replica, work: OnKeptRows) -> UndoPreview:
    """It reads only the state directory."""
    state_dir = replica.need_state_dir()
    history = RunHistory.read(work.run, DecisionLog(state_dir))
    changes = changes_of(KeptRows(state_dir), work.run, history.undone)
    kinds = Counter((each.kept.table, each.kept.has_former, bool(each.kept.written)) for each in changes)
    steps = [
        _SENTENCES[had, wrote].format(rows=count(number, "row"), table=table)
        for (table, had, wrote), number in sorted(kinds.items())
    ]
    if work.run == interrupted_run(state_dir):
        steps.append(
            "The run was interrupted. Take back the rows of its last commit too, which may not be listed here."
        )
    if steps and work.displace:
        steps.append("Delete the rows that have one of their unique values, or would be orphans, and keep copies.")
    if steps and work.partial:
        steps.append("Leave each row as it is if it cannot be taken back.")
    return UndoPreview(steps, history.what_stays())


def run_undo(replica: Replica, work: OnKeptRows, settings: RunSettings) -> ApplyResult:
    """Run an undo, or rehearse it."""
    result = ApplyResult(dry_run=settings.dry_run)
    with amending(replica, RepairPlan(work=work), settings, even_if_held=True) as amendment:
        result.count(amendment.decisions)
        amendment.decisions.clear()
        is_committed = _take_back(amendment.takeover, work, result)
    amendment.complete(result, settings)
    if result.failures and is_committed:
        result.outcome = Outcome.INCOMPLETE
    if settings.dry_run:
        replica.log_if_possible(
            Decision(Action.REHEARSE, f"Dry run of `undo {work.run}`: {result.outcome}."), result.run
        )
    return result


def _take_back(takeover: Takeover, work: OnKeptRows, result: ApplyResult) -> bool:
    """Returns whether any change has been taken back."""
    ledger = takeover.ledger
    if any(decision.run == work.run for decision in ledger.unconfirmed):
        message = f"Run {work.run} was interrupted, so a dry run cannot see the rows of its last commit."
        raise RefusedError(message, "Finish that run first, or run `fbreplay undo` without --dry-run.")
    history = RunHistory.read(work.run, ledger.log, ledger.unconfirmed)
    _check_kept_rows(takeover, history)
    passed_over = set(history.undone)
    left_out: set[str] = set()
    while True:
        attempt = Attempt(takeover, work, left_out)
        attempt.run(changes_of(ledger.kept, work.run, passed_over))
        result.failures += attempt.failures.values()
        if not (attempt.failures and work.partial):
            break
        takeover.transaction.roll_back()
        passed_over |= attempt.failures.keys()
        left_out |= attempt.tables_with_failures
    decisions = [] if attempt.failures else attempt.decisions
    if decisions:
        takeover.transaction.commit(decisions)
        result.count(decisions)
        result.notes.append(_MAY_DIFFER)
    elif not result.failures:
        result.notes.append(_why_nothing(work.run, bool(passed_over)))
    failed = [Decision(Action.FAIL, each.explanation, details={"cause": each.cause}) for each in result.failures]
    takeover.transaction.log(failed)
    result.count(failed)
    result.notes += history.what_stays()
    return bool(decisions)


def _check_kept_rows(takeover: Takeover, history: RunHistory) -> None:
    """Refuse rows that are not all there, or that belong to another state of the replica."""
    kept = takeover.ledger.kept
    run = history.run
    commits = kept.commits(run)
    if len(commits) < len(history.commits_with_kept_rows):
        raise InputError(f"Rows that run {run} kept are gone from {kept.path}.", "Restore that folder from a backup.")
    if again := history.redone_by:
        message = f"Run {run} was undone, and run {again} has put its rows in place again."
        raise InputError(message, f"To take them back once more, run `fbreplay undo {again}`.")
    if commits:
        then = kept.read(commits[-1])
        facts = takeover.facts
        has_moved = facts.sequence != then.database_sequence and takeover.situation.journal_dir is None
        if has_moved or str(facts.guid) != then.database:
            raise RefusedError(
                f"Another copy of the primary has replaced the replica since run {run}.",
                f"The former rows stay in the folders under {kept.path / run}, which `fbreplay export` reads.",
            )


def _why_nothing(run: str, was_undone: bool) -> str:
    if was_undone:
        return f"Run {run} has been undone already."
    return f"Run {run} did not insert, overwrite or delete any row by its own choice."
