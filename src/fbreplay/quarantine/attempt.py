"""One entry, sent under a savepoint: all of it goes in, or none."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from fbreplay.engine.failures import EngineError
from fbreplay.journal.encoder import as_transaction
from fbreplay.journal.operations import Change, Row, SequenceValue, Statement
from fbreplay.journal.reader import Journal
from fbreplay.model.causes import Cause
from fbreplay.model.decisions import Action, Decision
from fbreplay.model.results import Failure
from fbreplay.model.words import count
from fbreplay.planner.plan import Exclusions, Planned, Planner
from fbreplay.planner.summaries import describe_operation
from fbreplay.planner.transactions import Transaction
from fbreplay.quarantine.rule import RetryRule
from fbreplay.replay.executor import Executor
from fbreplay.replay.known_errors import KnownErrors, StartAgainError
from fbreplay.sql.ddl import Ddl
from fbreplay.state.quarantine import OPERATIONS, QuarantineEntry
from fbreplay.steps.conflicts import ConflictFault
from fbreplay.takeover.channel import foreign_blob
from fbreplay.takeover.faults import Fault
from fbreplay.takeover.takeover import Takeover


@dataclass(slots=True)
class EntryResult:
    """How the attempt at one entry has ended."""

    decisions: list[Decision] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    statements: list[Statement] = field(default_factory=list)
    spoils: bool = False
    """An undo is not enough: the whole replica transaction must be sent again."""


@dataclass(slots=True)
class Attempt:
    """One try at one entry."""

    executor: Executor
    entry: QuarantineEntry
    journal: Journal
    planner: Planner
    rule: RetryRule
    known_errors: KnownErrors
    outcome: EntryResult = field(default_factory=EntryResult)

    @property
    def takeover(self) -> Takeover:
        return self.executor.takeover

    def run(self, transaction: Transaction) -> None:
        """Raises StartAgainError where an undo is not enough; `outcome` then has the failure, if one is known."""
        outcome = self.outcome
        planned = self.planner.plan(transaction)
        sender = self.executor.sender(self.known_errors, self.fail, lambda _: bool(planned.netting), self.rule)
        with self.takeover.transaction.savepoint() as savepoint:
            sender.send(self._rows(planned))
            sender.retry_orphans()
            while sender.waitlist:
                sender.give_up([(waiting, None) for waiting in sender.waitlist])
            for fault in filter(None, map(self.rule.check_ddl, outcome.statements)):
                self.fail(fault)
            if outcome.failures:
                savepoint.undo()
        if not outcome.failures:
            self._send_the_rest(transaction)
            outcome.decisions += [*sender.take_decisions(), *self._keep_left_out(planned), self._reapplied()]
        outcome.decisions = [self._at_origin(decision) for decision in outcome.decisions]

    def _rows(self, planned: Planned) -> Iterator[Row]:
        for run in self.planner.runs([planned]):
            for change in run:
                if isinstance(change, Statement):
                    self.outcome.statements.append(change)
                else:
                    yield replace(change, blobs=tuple(foreign_blob(part, self.journal.blob) for part in change.blobs))

    def _send_the_rest(self, source: Transaction) -> None:
        """Send the DDL last, as a replay does. Sequence values went in then, unless this DDL makes their sequence."""
        statements = self.outcome.statements
        if not statements:
            return
        transaction = self.takeover.transaction
        new_names = {name for each in statements for name in Ddl.of(each).names} - set(self.takeover.catalog.sequences)
        for statement in statements:
            self._must_go_in(statement, transaction.run_ddl(statement))
        for block in source.blocks:
            for item in self.journal.operations(block):
                if isinstance(item, SequenceValue) and item.name in new_names:
                    self._must_go_in(item, transaction.raise_sequence(item))

    def _must_go_in(self, operation: Statement | SequenceValue, error: EngineError | None) -> None:
        if error:
            self.fail(Fault(operation, error))
            raise StartAgainError

    def fail(self, fault: Fault) -> None:
        failure = self.executor.explainer(Exclusions()).explain(
            replace(fault, operation=replace(fault.operation, at=0))
        )
        operation = describe_operation(fault.operation, self.takeover.catalog)
        if failure.cause == Cause.MISSING_PARENT and not (fault.explanation or self.executor.plan.lets_children_wait):
            advice = (
                "If this entry or a later entry has the parent row, add --reorder-fk. Otherwise add --fetch-parents, "
                "which copies the parent from the primary."
            )
            failure = replace(failure, explanation=f"{failure.explanation} {advice}")
        self.outcome.failures.append(replace(failure, operation=operation, entry=self.entry.id))
        if isinstance(fault, ConflictFault):
            self.outcome.decisions.append(self._at_origin(fault.decision))

    def _keep_left_out(self, planned: Planned) -> list[Decision]:
        def left_out() -> Iterator[Change]:
            with self.takeover.ledger.quarantine.journal(self.entry.id) as journal:
                yield from filter(
                    self.planner.exclusions.covers, replace(self.planner, journal=journal).net_changes(planned)
                )

        def blocks() -> Iterator[bytes]:  # read at the commit, when this attempt's journal is closed
            with self.takeover.ledger.quarantine.journal(self.entry.id) as journal:
                yield from as_transaction(planned.transaction.number, left_out(), journal.blob)

        if not planned.excluded:
            return []
        reason = f"{count(planned.excluded, 'change')} of entry {self.entry.id} left out on request."
        tables = sorted({change.table for change in left_out() if isinstance(change, Row)})
        rest = replace(self.entry, kind=OPERATIONS, reason=reason, operations=planned.excluded, tables=tables)
        return [
            Decision(
                Action.SKIP_OP, reason, self.entry.transaction, details=self.takeover.transaction.keep(rest, blocks())
            )
        ]

    def _reapplied(self) -> Decision:
        details = {"replica_transaction": self.takeover.transaction.number}
        reason = f"Quarantine entry {self.entry.id} is applied, on request."
        return Decision(Action.REAPPLY, reason, self.entry.transaction, details=details)

    def _at_origin(self, decision: Decision) -> Decision:
        details = {**decision.details, "entry": self.entry.id}
        return replace(decision, segment=self.entry.segment, offset=self.entry.offset, details=details)
