"""One entry, sent under a savepoint: all of it goes in, or none."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from fbreplay.engine.failures import EngineError
from fbreplay.journal import operations as op
from fbreplay.journal.encoder import as_transaction
from fbreplay.journal.operations import Change, Row, SequenceValue, Statement
from fbreplay.journal.reader import Journal
from fbreplay.model.causes import Cause
from fbreplay.model.decisions import Action, Decision
from fbreplay.model.results import Failure
from fbreplay.model.words import count
from fbreplay.planner.plan import Planned, Planner
from fbreplay.planner.summaries import describe_operation
from fbreplay.planner.transactions import Transaction
from fbreplay.quarantine.rule import RetryReferee
from fbreplay.replay.explain import Explainer
from fbreplay.replay.sender import KnownErrors, Sender, StartAgainError
from fbreplay.sql.ddl import Ddl
from fbreplay.state.quarantine import OPERATIONS, QuarantineEntry
from fbreplay.steps.conflicts import ConflictFault
from fbreplay.steps.fetch_parents import Fetched, Fetcher
from fbreplay.steps.options import ApplyOptions
from fbreplay.takeover.channel import foreign_blob
from fbreplay.takeover.faults import Fault
from fbreplay.takeover.shelf import Shelf
from fbreplay.takeover.takeover import Takeover
from fbreplay.takeover.writer import RowWriter, attempt


class EarlyFetcher(Fetcher):
    """An entry's rows come ahead of the whole backlog, whatever their positions in the entry."""

    def fetch(self, child: Row, error: EngineError) -> Fetched:
        return super().fetch(replace(child, at=0), error)


@dataclass(slots=True)
class EntryResult:
    decisions: list[Decision] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    statements: list[Statement] = field(default_factory=list)
    spoils: bool = False
    """An undo is not enough: the whole replica transaction must be sent again."""


@dataclass(slots=True)
class Attempt:
    takeover: Takeover
    options: ApplyOptions
    entry: QuarantineEntry
    journal: Journal
    planner: Planner
    referee: RetryReferee
    explainer: Explainer
    fetcher: Fetcher | None
    known_errors: KnownErrors
    outcome: EntryResult = field(default_factory=EntryResult)

    def run(self, transaction: Transaction, shelf: Shelf) -> None:
        """Raises StartAgainError where an undo is not enough; `outcome` then has the failure, if one is known."""
        channel, outcome, planned = self.takeover.channel, self.outcome, self.planner.plan(transaction)
        writer = RowWriter(self.takeover, match_all_columns=self.options.match_all_columns)
        may_wait = self.options.reorder_fk or bool(planned.netting)
        sender = Sender(
            self.takeover, self.known_errors, lambda _: may_wait, self.fail, self.fetcher, writer, self.referee
        )
        channel.control(op.SAVE)
        sender.send(self._rows(planned))
        sender.retry_orphans()
        while sender.waitlist:
            sender.give_up([(waiting, None) for waiting in sender.waitlist])
        for fault in filter(None, map(self.referee.rule_on_ddl, outcome.statements)):
            self.fail(fault)
        channel.control(op.UNDO if outcome.failures else op.RELEASE)
        if not (outcome.failures or self.options.dry_run):
            self._send_the_rest(transaction)
        if not outcome.failures:
            outcome.decisions += [*sender.decisions, *self._keep_left_out(planned, shelf), self._verdict(shelf)]
        outcome.decisions = [self._at_origin(decision) for decision in outcome.decisions]

    def _rows(self, planned: Planned) -> Iterator[Row]:
        for run in self.planner.runs([planned]):
            for change in run:
                if isinstance(change, Statement):
                    self.outcome.statements.append(change)
                else:
                    yield replace(change, blobs=tuple(foreign_blob(part, self.journal.blob) for part in change.blobs))

    def _send_the_rest(self, transaction: Transaction) -> None:
        """DDL goes last, as in a replay. Sequence values went in then, unless this DDL makes their sequence."""
        rest: list[Statement | SequenceValue] = list(self.outcome.statements)
        for block in transaction.blocks if rest else ():
            values = (item for item in self.journal.operations(block) if isinstance(item, SequenceValue))
            made = (value for value in values if value.name not in self.takeover.catalog.sequences)
            rest += [
                value for value in made if any(value.name in Ddl.of(each).names for each in self.outcome.statements)
            ]
        for operation in rest:
            if error := attempt(self.takeover, [operation]):
                self.fail(Fault(operation, error))
                raise StartAgainError

    def fail(self, fault: Fault) -> None:
        failure = self.explainer.explain(replace(fault, operation=replace(fault.operation, at=0)))
        operation = describe_operation(fault.operation, self.takeover.catalog)
        if failure.cause == Cause.MISSING_PARENT and not (fault.explanation or self.options.reorder_fk):
            advice = "If this entry or a later one has it, add --reorder-fk; else --fetch-parents copies it."
            failure = replace(failure, explanation=f"{failure.explanation} {advice}")
        self.outcome.failures.append(replace(failure, operation=operation, entry=self.entry.id))
        if isinstance(fault, ConflictFault):
            self.outcome.decisions.append(self._at_origin(fault.decision))

    def _keep_left_out(self, planned: Planned, shelf: Shelf) -> list[Decision]:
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
        return [Decision(Action.SKIP_OP, reason, self.entry.transaction, details=shelf.put(rest, blocks()))]

    def _verdict(self, shelf: Shelf) -> Decision:
        details = {"replica_transaction": shelf.replica_transaction}
        reason = f"Quarantine entry {self.entry.id} goes in, on request."
        return Decision(Action.REAPPLY, reason, self.entry.transaction, details=details)

    def _at_origin(self, decision: Decision) -> Decision:
        details = {**decision.details, "entry": self.entry.id}
        return replace(decision, segment=self.entry.segment, offset=self.entry.offset, details=details)
