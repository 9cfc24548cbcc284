"""How far a replay goes, what it leaves out, and whether it may start at all. Finding that out writes nothing."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from fbreplay.errors import InputError, RefusedError
from fbreplay.journal.operations import Operation, Row, SequenceValue, Statement
from fbreplay.journal.position import FINISHED, Checkpoint, describe, position, segment_of, split
from fbreplay.journal.reader import damage_in
from fbreplay.journal.segment import DamagedSegmentError
from fbreplay.journal.source import Gap
from fbreplay.model.causes import Cause
from fbreplay.model.decisions import Action, Decision
from fbreplay.model.messages import RESYNC
from fbreplay.model.results import Consequence
from fbreplay.planner.plan import Exclusions
from fbreplay.planner.survey import Survey, quiet_point, survey
from fbreplay.planner.transactions import Fate
from fbreplay.planner.windows import transactions_from
from fbreplay.replay.copies import refuse_copy_of_unknown_age, start_after_copy
from fbreplay.replay.rewind import true_start
from fbreplay.steps.archive import Supply, SupplySegments
from fbreplay.steps.plan import OnBacklog, RepairPlan, RunSettings
from fbreplay.takeover.checks import check_ddl, is_newer_engine
from fbreplay.takeover.ledger import Ledger
from fbreplay.takeover.takeover import Takeover

SEQUENCE_HAS_MOVED = (
    "The replica's own journal has moved its replication sequence, so the server may treat the replica as a fresh "
    "copy, and delete segments that it has not applied. Any `fbreplay apply` writes the new sequence into the control "
    "file."
)


@dataclass(slots=True)
class Scope:
    """The stretch of the journal that a replay takes on."""

    start: Checkpoint
    correction: Decision | None
    """Says why `start` is not the control file's checkpoint."""
    supply: Supply | None
    stop: int
    backlog: Survey
    gap: Gap | None
    """What keeps the replay from going as far as it was asked to."""
    exclusions: Exclusions = field(default_factory=Exclusions)
    operations: list[Operation] = field(default_factory=list)
    """Those that are left out one by one."""
    notes: list[str] = field(default_factory=list)

    @property
    def decisions(self) -> list[Decision]:
        """The decisions about the position and the segments, which come ahead of all others."""
        found = [self.correction] if self.correction else []
        if self.supply:
            found += self.supply.decisions()
        return found


def damage_gap(takeover: Takeover, damage: DamagedSegmentError) -> Gap:
    segment = takeover.journal.segments[damage.sequence]
    first = damage_in(segment) or damage  # the position may lie deep in the damage
    return Gap(Cause.DAMAGED_SEGMENT, damage.sequence, f"{first.message}.", (segment.path,), whole=True)


def find_scope(takeover: Takeover, plan: RepairPlan) -> Scope:
    """Raises RefusedError if the replica's position is in doubt, or the plan names what the backlog does not have."""
    assert isinstance(plan.work, OnBacklog)
    asked = plan.exclusions
    until = plan.work.until
    start, reasons, supply = _find_start(takeover, plan)
    correction = None
    if reasons:
        correction = Decision(Action.CORRECT, " ".join(reasons), None, *split(takeover.ledger.checkpoint.at))
    refuse_copy_of_unknown_age(takeover, start)
    operations, passed = _find_operations(takeover, set(asked.operations), start)
    backlog = survey(takeover.journal, start, {*asked.transactions, *(each.transaction for each in operations)})
    if backlog.protocol != 1:
        hint = "fbreplay repairs Firebird 4 and 5 replicas only."
        raise InputError(f"The journal is in protocol {backlog.protocol}, which is Firebird 6's.", hint)
    gap = damage_gap(takeover, backlog.damage) if backlog.damage else takeover.backlog.gap
    if walked := _damage_behind(takeover, start):
        gap = damage_gap(takeover, walked)
        backlog = Survey(start.at)
    scope = Scope(start, correction, supply, backlog.end, backlog, gap, operations=operations)
    _check_skips(takeover, asked.transactions, scope, passed)
    scope.exclusions = Exclusions(
        transactions=backlog.ends.keys() & set(asked.transactions),
        operations={operation.at for operation in operations},
        tables=_table_names(takeover, asked.tables, scope.notes),
    )
    if plan.work.only_past_skips or until is not None:
        goal = max([*backlog.ends.values(), 0 if until is None else position(until, FINISHED)])
        scope.stop = quiet_point(takeover.journal, start, goal, backlog) if goal > start.at else start.at
        if takeover.journal.settle(scope.stop) >= goal:
            scope.gap = None
        elif until is not None and scope.gap is None:
            scope.notes.append(f"Segment {until} has not arrived, so the replay ends before it.")
    return scope


def _table_names(takeover: Takeover, typed: Iterable[str], notes: list[str]) -> set[str]:
    """A name stands for its capitals too, unless the replica has a table with just that name."""
    names = set()
    for name in typed:
        names.add(name)
        if takeover.catalog.table(name):
            continue
        names.add(name.upper())
        if not takeover.catalog.table(name.upper()):
            notes.append(
                f"The replica has no table {name}. If the replica should have that table, check the spelling: fbreplay "
                "leaves out only the changes to a table of that name."
            )
    return names


def _find_start(takeover: Takeover, plan: RepairPlan) -> tuple[Checkpoint, list[str], Supply | None]:
    """Where the replica truly stands; why, if the control file says otherwise; and what the archive supplies."""
    start = takeover.ledger.checkpoint
    corrections = []
    archive = plan.find(SupplySegments)
    if copy := start_after_copy(takeover, Path(archive.folder) if archive else None):
        start = copy.checkpoint
        corrections = [copy.reason]
        takeover.read_from(start)
    supply = archive.find_spares(takeover, start) if archive else None
    if supply:
        start = supply.start
        corrections = corrections + supply.corrections
    if corrections:
        return start, corrections, supply
    try:
        rewind = true_start(takeover, plan.rewound)
    except DamagedSegmentError:
        rewind = None  # the survey meets the same damage, and nothing of that segment is sent
    return (rewind.checkpoint, [rewind.reason], supply) if rewind else (start, [], supply)


def refuse_ddl_for_an_older_file(takeover: Takeover, scope: Scope) -> None:
    """Call before a run that writes. An embedded engine that is newer than the database must send no DDL."""
    login = takeover.replica.need_login()
    if not is_newer_engine(login, takeover.facts):
        return
    backlog = (each for each in transactions_from(takeover.journal, scope.start) if each.end < scope.stop)
    sent = (
        each for each in backlog if each.fate is Fate.COMMITTED and each.number not in scope.exclusions.transactions
    )
    if any(each.statements for each in sent):
        check_ddl(login, takeover.facts)


def _damage_behind(takeover: Takeover, start: Checkpoint) -> DamagedSegmentError | None:
    """Damage that the server has walked over. A position inside a segment must also be a block's."""
    try:
        first = position(min(start.open.values(), default=segment_of(start.at)), 0)
        end = max((block.end for block in takeover.journal.blocks(first, start.at)), default=start.at)
    except DamagedSegmentError as damage:
        return damage
    if end > start.at:
        raise RefusedError(
            f"The control file stands at {describe(start.at)}, where no block begins. This means that the server "
            "moved its position through a damaged copy of this segment, and that the file was replaced afterwards.",
            f"Put the damaged file back, and give the folder of the good copy as --archive. Otherwise: {RESYNC}",
            cause=Cause.DAMAGED_SEGMENT,
        )
    return None


def _find_operations(takeover: Takeover, wanted: set[int], start: Checkpoint) -> tuple[list[Operation], list[int]]:
    """The operations of --skip-op that are still to come, and the positions of the others."""
    journal = takeover.journal
    found = list[Operation]()
    for sequence in sorted({segment_of(at) for at in wanted} & journal.segments.keys()):
        places = sorted((at for at in wanted if segment_of(at) == sequence), reverse=True)
        for block in journal.blocks(position(sequence, 0), places[0]):
            if places and places[-1] < block.end and (block.at >= start.at or block.transaction in start.open):
                kinds = Row | Statement | SequenceValue
                found += [item for item in journal.operations(block) if item.at in wanted and isinstance(item, kinds)]
            while places and places[-1] < block.end:
                places.pop()
    return found, sorted(wanted - {operation.at for operation in found})


def _check_skips(takeover: Takeover, numbers: Iterable[int], scope: Scope, passed: list[int]) -> None:
    asked = dict.fromkeys([*numbers, *(operation.transaction for operation in scope.operations)])
    absent = [number for number in asked if number not in scope.backlog.ends]
    if not (absent or passed):
        return
    ledger = takeover.ledger
    skipped, done = _skipped_before(ledger, set(absent), set(passed))
    for number in absent:
        if number in scope.backlog.unfinished:
            raise RefusedError(
                f"The end of transaction {number} has not arrived, so fbreplay cannot skip the whole transaction yet.",
                scope.gap.explanation if scope.gap else "End it on the primary, wait for that segment, and try again.",
            )
        if number not in skipped:
            raise RefusedError(
                f"Transaction {number} is not in the backlog after {describe(scope.start.at)}.",
                "It may be applied already. Use the journal's number, which `fbreplay diagnose` gives; the numbers in "
                "an engine's message are the replica's own.",
            )
        scope.notes.append(f"Transaction {number} was skipped before.")
    for at in passed:
        if at not in done:
            raise RefusedError(
                f"The backlog has no row, SQL or sequence operation at {describe(at)}.",
                "Use the operation's own offset, which `fbreplay diagnose` gives; the log names a block.",
            )
        scope.notes.append(f"The operation at {describe(at)} was skipped before.")


def _skipped_before(ledger: Ledger, numbers: set[int], places: set[int]) -> tuple[set[int], set[int]]:
    """Those of these transactions, and those of these operations, that an earlier run has left out."""
    transactions = set()
    operations = set[int]()
    for decision in ledger.earlier(Action.SKIP, Action.SKIP_OP):
        if decision.action == Action.SKIP and decision.transaction in numbers:
            transactions.add(decision.transaction)
        elif decision.action == Action.SKIP_OP:
            operations |= places.intersection(position(*place) for place in decision.details.get("operations", ()))
    return transactions, operations


def foresee(takeover: Takeover, start: Checkpoint, exclusions: Exclusions, settings: RunSettings) -> list[Consequence]:
    """What these exclusions do to the whole backlog, even past the place where the replay stops."""
    return settings.forecasts.of(takeover.journal, start, takeover.keys, exclusions)
