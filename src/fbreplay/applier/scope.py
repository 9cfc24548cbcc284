"""How far a replay goes, and whether it may start at all."""

from dataclasses import dataclass, field

from fbreplay.applier.faults import summarize
from fbreplay.applier.options import ApplyOptions
from fbreplay.applier.results import Plan
from fbreplay.applier.rewind import Rewind, true_start
from fbreplay.applier.takeover import Takeover
from fbreplay.errors import InputError, RefusedError
from fbreplay.journal.position import Checkpoint, describe, position, segment_of, split
from fbreplay.journal.segment import DamagedSegmentError
from fbreplay.journal.source import Gap
from fbreplay.planner.plan import Exclusions
from fbreplay.planner.survey import Survey, quiet_point, survey
from fbreplay.planner.transactions import rebuild


@dataclass(slots=True)
class Scope:
    start: Checkpoint
    stop: int
    backlog: Survey
    exclusions: Exclusions
    rewind: Rewind | None
    gap: Gap | None
    """What keeps the replay from going as far as it was asked to."""
    notes: list[str] = field(default_factory=list)


def damage_gap(takeover: Takeover, damage: DamagedSegmentError) -> Gap:
    path = takeover.journal.segments[damage.sequence].path
    return Gap("damaged_segment", damage.sequence, f"{damage.message}.", (path,), whole=True)


def find_scope(takeover: Takeover, options: ApplyOptions) -> Scope:
    try:
        rewind = true_start(takeover, options.rewound)
    except DamagedSegmentError:
        rewind = None  # the survey meets the same damage, and nothing of that segment is sent
    start = rewind.checkpoint if rewind else takeover.ledger.checkpoint
    backlog = survey(takeover.journal, start, set(options.skip))
    if backlog.protocol != 1:
        hint = "fbreplay repairs Firebird 4 and 5 replicas; `fbreplay print` can show these segments."
        raise InputError(f"The journal is in protocol {backlog.protocol}, which is Firebird 6's.", hint)
    gap = damage_gap(takeover, backlog.damage) if backlog.damage else takeover.backlog.gap
    scope = Scope(start, backlog.end, backlog, Exclusions(frozenset(backlog.ends)), rewind, gap)
    _check_skips(takeover, options, scope)
    if options.only_past_skips:
        scope.stop = (
            quiet_point(takeover.journal, start, max(backlog.ends.values(), default=start.at), backlog)
            if backlog.ends
            else start.at
        )
        scope.gap = None
    return scope


def _check_skips(takeover: Takeover, options: ApplyOptions, scope: Scope) -> None:
    absent = [number for number in dict.fromkeys(options.skip) if number not in scope.backlog.ends]
    if not absent:
        return
    ledger = takeover.ledger
    earlier = {decision.transaction for decision in (*ledger.log, *ledger.unconfirmed) if decision.action == "skip"}
    for number in absent:
        if number in scope.backlog.unfinished:
            raise RefusedError(
                f"The end of transaction {number} has not arrived, so the rest of it would come after the skip.",
                scope.gap.explanation if scope.gap else "End it on the primary, wait for that segment, and try again.",
            )
        if number not in earlier:
            raise RefusedError(
                f"Transaction {number} is not in the backlog after {describe(scope.start.at)}.",
                "It may be applied already. Use the journal's number, which `fbreplay diagnose` gives; the numbers in "
                "an engine's message are the replica's own.",
            )
        scope.notes.append(f"Transaction {number} was skipped before.")


def describe_plan(takeover: Takeover, options: ApplyOptions) -> Plan:
    scope, journal, ledger = find_scope(takeover, options), takeover.journal, takeover.ledger
    start = scope.start
    found = (
        rebuild(journal, number, position(start.open[number], 0) if number in start.open else start.at)
        for number in scope.backlog.ends
    )
    notes = list(scope.notes)
    if ledger.interrupted:
        notes.append("An earlier run was interrupted; this one finishes it first.")
    if scope.rewind:
        notes.append(scope.rewind.reason)
    if scope.gap and scope.gap.sequence >= segment_of(start.at):
        notes.append(f"The replay stops short. {scope.gap.explanation}")
    counted = scope.backlog if scope.stop == scope.backlog.end else survey(journal, start, stop=scope.stop)
    return Plan(
        database=takeover.facts.path,
        start=split(journal.settle(start.at)),
        stop=split(journal.settle(scope.stop)),
        transactions=counted.transactions,
        size=journal.size(start.at, scope.stop),
        steps=options.steps(),
        skips=[summarize(transaction, journal) for transaction in found if transaction],
        notes=notes,
        has_work=bool(scope.stop > start.at or scope.rewind or ledger.interrupted or ledger.control.fenced),
    )
