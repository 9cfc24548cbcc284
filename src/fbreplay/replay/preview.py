"""What a plan would take on, for the user to approve. Working that out sends nothing."""

from fbreplay.journal.position import split
from fbreplay.model.results import ApplyResult, Preview
from fbreplay.planner.summaries import describe_operation, summarize
from fbreplay.planner.survey import survey
from fbreplay.planner.transactions import rebuild_each
from fbreplay.replay.executor import executing
from fbreplay.replay.scope import SEQUENCE_HAS_MOVED, find_scope, foresee, refuse_ddl_for_an_older_file
from fbreplay.steps.plan import RepairPlan, RunSettings
from fbreplay.takeover.takeover import Takeover


def preview(takeover: Takeover, plan: RepairPlan, settings: RunSettings) -> Preview:
    """It refuses what the run itself would refuse."""
    ledger = takeover.ledger
    scope = find_scope(takeover, plan)
    journal = takeover.journal
    start = scope.start
    with executing(takeover, plan, ApplyResult(), start) as executor:
        notes = executor.notes() + scope.notes
        first_work = [sentence for handler in executor.handlers for sentence in handler.first_work()]
    refuse_ddl_for_an_older_file(takeover, scope)

    if scope.supply:
        first_work[:0] = [decision.reason for decision in scope.supply.decisions()]
    if scope.correction:
        notes.append(scope.correction.reason)
    if ledger.interrupted:
        notes.append("An earlier run was interrupted; this one finishes it first.")
    if takeover.sequence_has_moved:
        notes.append(SEQUENCE_HAS_MOVED)
    if scope.gap:
        notes.append(f"The replay stops short. {scope.gap.explanation}")

    skipped = rebuild_each(journal, start, scope.exclusions.transactions)
    skips = sorted((summarize(transaction, journal) for transaction in skipped), key=lambda summary: summary.number)
    counted = scope.backlog if scope.stop == scope.backlog.end else survey(journal, start, stop=scope.stop)
    must_hand_back = ledger.interrupted or ledger.control.fenced or takeover.sequence_has_moved
    return Preview(
        database=takeover.facts.path,
        start=split(journal.settle(start.at)),
        stop=split(journal.settle(scope.stop)),
        transactions=counted.transactions,
        size=journal.size(start.at, scope.stop),
        steps=first_work + plan.sentences(),
        skips=skips,
        skipped_operations=[describe_operation(operation, takeover.catalog) for operation in scope.operations],
        forecast=foresee(takeover, start, scope.exclusions, settings),
        notes=notes,
        has_work=bool(scope.stop > start.at or first_work or scope.correction or must_hand_back),
    )
