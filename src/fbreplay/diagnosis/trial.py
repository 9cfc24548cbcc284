"""What the engine shows: first where the server fails, then what fbreplay's own replay would meet."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from fbreplay.diagnosis.files import Files, logged_block
from fbreplay.diagnosis.report import Diagnosis, FailureGroup, Stop
from fbreplay.engine import objects
from fbreplay.engine.failures import LockConflictError
from fbreplay.journal.operations import Row, Statement
from fbreplay.journal.position import Checkpoint, describe, position, split
from fbreplay.journal.segment import Block, DamagedSegmentError
from fbreplay.model.causes import Cause
from fbreplay.model.decisions import Action
from fbreplay.model.messages import cause_of_message
from fbreplay.model.results import ApplyResult, Consequence, Failure
from fbreplay.model.states import State
from fbreplay.planner.plan import Exclusions, Planner
from fbreplay.planner.summaries import describe_operation
from fbreplay.planner.transactions import Fate, Transaction, changes, rebuild_each
from fbreplay.planner.windows import transactions_from
from fbreplay.replay.dry_run import DryRun
from fbreplay.replay.explain import Explainer, likely_culprit
from fbreplay.replay.probe import Probed, probe
from fbreplay.replay.scope import damage_gap, find_scope, foresee
from fbreplay.steps.archive import SupplySegments
from fbreplay.steps.options import Progress
from fbreplay.steps.plan import RepairPlan, RunSettings
from fbreplay.takeover.backlog import BacklogIndex
from fbreplay.takeover.faults import Fault
from fbreplay.takeover.lag import Lag
from fbreplay.takeover.takeover import Takeover


class Trial:
    """Probes where the server stops, and rehearses plans. Making one runs the probe. Close it in the end."""

    def __init__(
        self, takeover: Takeover, plan: RepairPlan, settings: RunSettings, progress: Progress | None, lag: Lag | None
    ) -> None:
        self.takeover = takeover
        self.plan = plan
        self.settings = settings
        self._progress = progress
        self._lag = lag
        self.start = takeover.ledger.checkpoint
        self.next_segment = self.start.next_segment
        as_it_is = find_scope(takeover, plan.without(SupplySegments))
        self.damage = as_it_is.gap if as_it_is.gap and as_it_is.gap.whole else None
        """A damaged segment that the server takes for a sound one."""
        try:
            moved_on = as_it_is.start.next_segment > self.next_segment  # the replica has what the server would send
            self._probed = None if moved_on else probe(takeover, self.start)
        except DamagedSegmentError as damage:
            self._probed = None
            self.damage = damage_gap(takeover, damage)
        self._rehearsed: dict[RepairPlan, ApplyResult] = {}
        self._backlogs: dict[Hashable, BacklogIndex] = {}

    def close(self) -> None:
        for backlog in self._backlogs.values():
            backlog.close()

    @property
    def rehearsal(self) -> ApplyResult:
        """That of `plan`."""
        return self.rehearse(self.plan)

    def backlog(self, start: Checkpoint | None = None) -> BacklogIndex:
        """The index of the journal as it is read now: a rehearsal can put the archive's segments into it."""
        start = start or self.start
        subject = start.at, frozenset(start.open), tuple(self.takeover.journal.segments.values())
        if subject not in self._backlogs:
            self._backlogs[subject] = BacklogIndex(self.takeover, start)
        return self._backlogs[subject]

    def first_look(self) -> Stop | None:
        """Where the server is stuck, if the probe alone makes that certain. This takes no time for the backlog."""
        probed = self._probed
        if not (probed and probed.error) or isinstance(probed.error, LockConflictError) or self.damage:
            return None
        transaction = self.transaction(probed.block.transaction)
        if transaction is None or transaction.fate is Fate.OPEN:
            return None
        operation = describe_operation(probed.operation, self.takeover.catalog)
        return Stop(self.takeover.facts.path, transaction.number, operation, probed.error.message)

    def rehearse(self, plan: RepairPlan) -> ApplyResult:
        """A dry run of this plan. Each is made once."""
        if plan not in self._rehearsed:
            if plan.find(SupplySegments):  # an earlier rehearsal has put its spares in place of the files
                self.takeover.rescan()
            result = ApplyResult(dry_run=True)
            DryRun(self.takeover, plan, self.settings, result, self._progress).run(self._lag, self.backlog)
            self._rehearsed[plan] = result
        return self._rehearsed[plan]

    def adopt(self, plan: RepairPlan) -> None:
        """Go on from this plan: proposers add their steps to it, and are asked about its failures."""
        self.plan = plan
        self.rehearse(plan)

    def transaction(self, number: int) -> Transaction | None:
        return next(self.transactions([number]), None)

    def transactions(self, numbers: Iterable[int]) -> Iterator[Transaction]:
        """Those that end before any damage."""
        with suppress(DamagedSegmentError):
            yield from rebuild_each(self.takeover.journal, self.start, numbers)

    def forecast(self, left_out: Exclusions) -> list[Consequence]:
        return foresee(self.takeover, self.start, left_out, self.settings)

    def find_stop(self, files: Files, found: Diagnosis) -> Failure | None:
        """Blame the operation at which the server stops, if it does."""
        probed = self._probed
        if probed is None:
            return None
        transaction = self.transaction(probed.block.transaction)
        if probed.error:
            failure = self._explain(probed, transaction)
        elif (logged := self._from_log(files, found, transaction)) is None:
            return None
        else:
            failure = logged
            transaction = self.transaction(logged.transaction) if logged.transaction else transaction
        unfinished = transaction is None or transaction.fate is Fate.OPEN
        state = State.WAITING if unfinished else State.STUCK
        if failure.cause is Cause.LOCAL_LOCK:
            state = State.BLOCKED
        found.blame(state, failure, reproduced=probed.error is not None)
        if state == State.WAITING:
            found.notes.append(
                f"The end of transaction {failure.transaction} has not arrived, and fbreplay never applies or skips "
                "half of a transaction. End it on the primary, wait for that segment, and diagnose again."
            )
        return failure

    def _explain(self, probed: Probed, transaction: Transaction | None) -> Failure:
        raw = self._describe(Fault(probed.operation, probed.error))
        own = [failure for failure in self.rehearsal.failures if failure.transaction == raw.transaction]
        for failure in own:
            if failure.cause == Cause.MISSING_START or (
                failure.operation and place_of(failure) == split(probed.operation.at)
            ):
                return replace(failure, operation=raw.operation, message=failure.message or raw.message)
        moot = self._why_moot(probed, transaction)
        reached = transaction is not None and self._was_rehearsed(transaction)
        if isinstance(probed.error, LockConflictError) and (reached or moot):
            text = (
                "This change conflicts with another transaction. That transaction had already ended on the primary, "
                "but its end comes later in the journal."
            )
            return replace(raw, cause=Cause.JOURNAL_ORDER, explanation=text)
        if raw.cause == Cause.MISSING_START:
            return raw
        if raw.cause == Cause.BLOB_ERROR and reached:
            return replace(raw, explanation="The primary journalled a blob twice, and the server cannot apply that.")
        if reached and not moot and (missed := self._missed_by_engine(raw)):
            return missed
        if moot or (reached and raw.constraint):
            why = moot or "Another transaction held this key only for a while"
            text = f"{why}, but the server replays every step. The replica's rows are not at fault."
            return replace(raw, cause=Cause.TRANSIENT_ROW, explanation=text, parent=None)
        return raw

    def _was_rehearsed(self, transaction: Transaction) -> bool:
        """A rehearsal stops short of the first transaction with DDL, but only after it has sent that one's rows."""
        if self.rehearsal.position and transaction.end < _end(*self.rehearsal.position):
            return True
        if not transaction.statements or any(failure.cause == Cause.LOCAL_LOCK for failure in self.rehearsal.failures):
            return False
        backlog = transactions_from(self.takeover.journal, self.start)
        first = next((other for other in backlog if other.statements and other.fate is Fate.COMMITTED), None)
        return first is not None and first.number == transaction.number

    def _why_moot(self, probed: Probed, transaction: Transaction | None) -> str | None:
        if transaction is None or not transaction.whole or not isinstance(probed.operation, Row):
            return None
        if transaction.fate is Fate.ROLLED_BACK:
            return "The primary rolled this transaction back"
        planned = Planner(self.takeover.journal, self.takeover.keys).plan(transaction)
        at = probed.operation.at
        if planned.undone and at in planned.undone:
            return "The primary undid this change by savepoint"
        if planned.netting and at in planned.netting.dropped:
            return "The transaction changed or deleted this row again before it committed"
        return None

    def _from_log(self, files: Files, found: Diagnosis, transaction: Transaction | None) -> Failure | None:
        """A probe sends no DDL, so a failure in it can only be taken from the log."""
        assert self._probed
        block = logged_block(files, found.logged)
        stop = self._probed.operation
        if isinstance(stop, Row):
            return self._at_untried_row(stop, block, found)
        replayed = block is not None and block.at < self.start.at  # the server sends open transactions again
        if block and replayed:
            transaction = self.transaction(block.transaction)
        if transaction is None or not transaction.statements:
            return None
        if not (block and found.logged and (replayed or block.at == self._probed.block.at)):
            found.unchecked.append(f"The DDL at {describe(stop.at)} is next, and cannot be tried without being run.")
            return None
        for failure in self.rehearsal.failures:
            if failure.transaction == transaction.number and failure.message == found.logged.message:
                return failure
        every = [c for c in changes(transaction, self.takeover.journal, forgiving=True) if isinstance(c, Statement)]
        candidates = [statement for statement in every if block.at < statement.at < block.end] or every
        if not candidates:
            return None
        failure = self._describe(Fault(likely_culprit(candidates, found.logged.message)))
        if cause_of_message(found.logged.message) == Cause.LOCAL_LOCK:
            if not objects.lock_holders(self.takeover.live, None):
                return None
            failure = replace(
                failure, cause=Cause.LOCAL_LOCK, explanation="A user of the replica has this object in use."
            )
        return replace(failure, message=found.logged.message)

    def _at_untried_row(self, row: Row, logged: Block | None, found: Diagnosis) -> Failure | None:
        """The probe has stopped short of this row. The log says whether the server stops, and the rehearsal where."""
        found.unchecked.append(
            f"The change to {row.table} at {describe(row.at)} was not tried as the server sends it: through the "
            "table's indexes, the engine could mix its row up with another."
        )
        if not (logged and found.logged):
            return None
        in_block = (f for f in self.rehearsal.failures if f.transaction == logged.transaction and not f.server_passes)
        failure = next(in_block, None) or self._missed_by_engine(self._describe(Fault(row)))
        return failure and replace(failure, message=found.logged.message)

    def _missed_by_engine(self, failure: Failure) -> Failure | None:
        """Where the rehearsal had to find a row of this transaction by SQL, since the engine's key does not."""
        for decision in self.rehearsal.decisions:
            if (decision.action, decision.transaction) == (Action.MATCH, failure.transaction):
                text = (
                    f"The engine looks for the rows of {decision.details['table']} in an index that does not lead to "
                    "this row: the index is partial or on an expression, or the row's key is NULL."
                )
                return replace(failure, cause=Cause.NO_KEY, explanation=text, constraint=None, parent=None)
        return None

    def _describe(self, fault: Fault) -> Failure:
        return Explainer(self.takeover.keys, self.backlog(), Exclusions()).explain(fault)


def place_of(failure: Failure) -> tuple[int, int]:
    return (failure.operation.segment, failure.operation.offset) if failure.operation else (0, 0)


def same_place(failure: Failure, other: Failure) -> bool:
    """A transaction whose start is gone fails as a whole."""
    whole = failure.cause == Cause.MISSING_START and failure.transaction == other.transaction
    return whole or place_of(failure) == place_of(other)


def _end(segment: int, offset: int) -> int:
    return position(segment, offset) if offset else position(segment + 1, 0)


def group_key(failure: Failure) -> tuple[Cause, str | None, str | None]:
    operation = None if failure.cause == Cause.MISSING_START else failure.operation  # one lost file fails them all
    return failure.cause, (operation.table or operation.sequence) if operation else None, failure.constraint


def group(failures: list[Failure], but: Failure | None) -> list[FailureGroup]:
    groups = defaultdict(list)
    for failure in failures:
        if but is None or (place_of(failure), failure.cause) != (place_of(but), but.cause):
            groups[group_key(failure)].append(failure)
    return [
        FailureGroup(
            cause=cause,
            table=table,
            constraint=constraint,
            count=len(members),
            transactions=list(dict.fromkeys(m.transaction for m in members if m.transaction is not None)),
            first=members[0],
        )
        for (cause, table, constraint), members in groups.items()
    ]
