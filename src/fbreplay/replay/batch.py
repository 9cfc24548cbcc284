"""One replica transaction: whole source transactions, their sequence values, and the decisions about them."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

from fbreplay.journal.operations import Change, Row, SequenceValue, Statement
from fbreplay.journal.position import describe, split
from fbreplay.model.causes import Cause
from fbreplay.model.decisions import Action, Decision, Decisions
from fbreplay.planner.plan import Planned, Planner
from fbreplay.planner.spill import Spill
from fbreplay.planner.transactions import Transaction, changes
from fbreplay.planner.waiting import Waiting
from fbreplay.planner.windows import Window
from fbreplay.replay.decisions import TransactionDecisions
from fbreplay.replay.error_queue import ErrorQueue
from fbreplay.replay.executor import Executor
from fbreplay.replay.known_errors import KnownErrors, StartAgainError
from fbreplay.replay.reshaped import misread_rows
from fbreplay.sql import ddl
from fbreplay.sql.ddl import Ddl
from fbreplay.takeover.faults import Fault, foreign_key

_LONG_RUN = 500
_TRANSACTIONS_IN_MEMORY = 5_000


class Batch:
    """The source transactions that share one commit on the replica. Making one begins that transaction."""

    def __init__(
        self,
        executor: Executor,
        planner: Planner,
        queue: ErrorQueue,
        known_errors: KnownErrors,
        fail: Callable[[Fault], None],
    ) -> None:
        self._executor = executor
        self._takeover = executor.takeover
        self._planner = planner
        self._explainer = executor.explainer(planner.exclusions)
        self._fail = fail
        self._sender = executor.sender(known_errors, fail, lambda row: row.transaction in self._netted)
        self._decisions = TransactionDecisions(executor.takeover, planner, queue.aside)
        self._queue = queue
        self._netted: set[int] = set()
        self._sequences: dict[str, SequenceValue] = {}
        self._looked_ahead = self._statements_sent = 0
        self._transactions: dict[int, Transaction] = {}
        self._earlier = Spill[int, Transaction](_TRANSACTIONS_IN_MEMORY)
        """Those of earlier windows. While a child waits, the batch can grow far past its limits."""
        self.statements: list[Statement] = []
        """DDL goes last: rows sent after it, in the same transaction, can land in the wrong table."""
        self._names_in: dict[int, set[str]] = {}
        """The names in each of the statements, by its position."""

    @property
    def waiting(self) -> bool:
        """A child is held back, so this is no place to commit."""
        return bool(self._sender.waitlist)

    def transaction(self, number: int) -> Transaction | None:
        """One that has ended since the last commit."""
        return self._transactions.get(number) or self._earlier.get(number)

    def take_decisions(self) -> Decisions:
        decisions = self._sender.take_decisions()
        decisions.extend(self._decisions.take())
        self._transactions = {}
        self._earlier = Spill(_TRANSACTIONS_IN_MEMORY)
        return decisions

    def add(self, window: Window, has_reached: Callable[[int], None], *, may_merge: bool) -> None:
        """`has_reached` is told how far a long window has got."""
        for number, transaction in self._transactions.items():
            self._earlier[number] = transaction
        self._transactions = {transaction.number: transaction for transaction in window.ended}
        for fault in self._queue.sift(window):
            self._fail(fault)
        plans = {ended.number: self._plan(ended) for ended in window.ended if self._planner.sends(ended)}
        has_ddl = window.has_ddl or bool(self.statements)
        for run in self._planner.runs(filter(None, plans.values()), may_merge=may_merge and not has_ddl):
            self._sender.send(self._rows(run) if has_ddl else cast(list[Row], run))
            if len(run) > _LONG_RUN:
                has_reached(run[-1].at)
        self._sender.flush()
        for transaction in window.ended:
            self._decisions.add(transaction, plans.get(transaction.number))
            transaction.parsed.clear()
        for value in window.sequences:
            self._note_sequence(value)
        if self.waiting and self._executor.plan.lets_children_wait:
            self._drop_hopeless()
        elif self.waiting:
            self.give_up_waiting()

    def _plan(self, transaction: Transaction) -> Planned | None:
        if not transaction.whole:
            first = next(changes(transaction, self._takeover.journal), None)
            text = "A segment with this transaction's start, or with some of its rows, is gone; only a part is here."
            self._fail(
                Fault(
                    first or self._takeover.journal.operations(transaction.blocks[-1])[-1],
                    None,
                    Cause.MISSING_START,
                    text,
                )
            )
            return None
        for row, _ in misread_rows(self._takeover, transaction, self._takeover.ledger.checkpoint.at):
            if not self._planner.exclusions.covers(row):
                text = (
                    f"{row.table} was altered after this row was journalled, and the row length stayed the same, so "
                    "the engine would give the row wrong values. Leave the transaction out, and use `verify --fix`."
                )
                self._fail(Fault(row, None, Cause.FORMAT_MISMATCH, text, server_passes=True))
                return None
        planned = self._planner.plan(transaction)
        if planned.netting:
            self._netted.add(transaction.number)
        return planned

    def _rows(self, run: list[Change]) -> list[Row]:
        rows = []
        for change in run:
            if isinstance(change, Statement):
                if all(self._may_pass_ddl(change, name) for name in self._shared_objects(change)):
                    self.statements.append(change)
                    self._names_in[change.at] = Ddl.of(change).names
            elif not self.statements:
                rows.append(change)
            elif (table := self._takeover.catalog.table(change.table)) and table.system:
                self._sender.send(rows)
                self._send_statements()  # a direct change of metadata may build on them
                rows = [change]
            elif self._may_pass_ddl(change, change.table):
                rows.append(change)
        return rows

    def _shared_objects(self, statement: Statement) -> list[str]:
        """Two DDL transactions about one table's columns give other field ids or defaults in one commit."""
        earlier = [other for other in self.statements if other.transaction != statement.transaction]
        if not (earlier and Ddl.of(statement).changes_columns):
            return []
        names = ddl.subjects([statement]) | (ddl.subjects(earlier) & Ddl.of(statement).names)
        return sorted(names)

    def _may_pass_ddl(self, change: Change | SequenceValue, name: str) -> bool:
        """Only a child that waits, or an entangled transaction, keeps a batch open past DDL."""
        if not self.statements:
            return True
        for statement in self.statements:
            owner = self.transaction(statement.transaction)
            after = change.transaction != statement.transaction and (owner is None or change.at > owner.last_data)
            if after and {name, "DOMAIN"} & self._names_in[statement.at]:
                why = (
                    f"the DDL at {describe(statement.at)} must be committed before the change to {name} at "
                    f"{describe(change.at)}, but fbreplay cannot commit"
                )
                self._sender.try_singly(list(self._sender.waitlist))
                if self.waiting:
                    late = f"Its parent comes too late: {why} between a child and its parent."
                    self._sender.give_up([(entry, late) for entry in self._sender.waitlist])
                else:
                    self._fail(
                        Fault(
                            change,
                            None,
                            Cause.UNKNOWN,
                            f"These transactions must be applied together: {why} between them.",
                        )
                    )
                return False
        return True

    def _note_sequence(self, value: SequenceValue) -> None:
        """Values from skipped and rolled-back transactions count too, or a failover would hand out used numbers."""
        handled = self._executor.sequence_value(value)
        if isinstance(handled, Decision):
            self._decisions.note(handled)
            return
        value = handled
        known = self._sequences.get(value.name)
        owner = self.transaction(value.transaction)
        if not (owner and self._planner.sends(owner)) and value.name not in self._takeover.catalog.sequences:
            reason = (
                f"The replica has no sequence {value.name}, and the transaction that set this value is not applied."
            )
            self._decisions.note(Decision(Action.DROP, reason, value.transaction, *split(value.at)))
        elif (known is None or value.value > known.value) and self._may_pass_ddl(value, value.name):
            self._sequences[value.name] = replace(known, value=value.value) if known else value

    def _drop_hopeless(self) -> None:
        """Do not carry a child through the whole backlog when its parent is nowhere in it."""
        self._executor.backlog.expect_questions(len(self._sender.waitlist))
        suspects = list(filter(self._is_hopeless, self._sender.waitlist.after(self._looked_ahead)))
        self._looked_ahead = self._sender.waitlist.count
        self._sender.give_up([(entry, None) for entry in self._sender.try_singly(suspects) if self._is_hopeless(entry)])

    def _is_hopeless(self, entry: Waiting) -> bool:
        if entry.is_fetched_later:
            return False
        key = foreign_key(self._takeover.catalog, entry.row, entry.constraint)
        collated = entry.missing and any(isinstance(value, str) for value in entry.missing[1])  # only the engine knows
        return bool(key and not collated and self._explainer.arrival(entry.row, key) is None)

    def give_up_waiting(self) -> None:
        """No more parents will come: whatever still waits has failed."""
        self._sender.retry_orphans()
        while self.waiting:
            rings = self._sender.waitlist.cycles()
            self._unnet([member for ring in rings.values() for member in ring])
            provided = {token for entry in self._sender.waitlist for token in entry.footprint.takes}
            # First the rows that others wait for, so that a real run names the root of the trouble.
            entries = sorted(self._sender.waitlist, key=lambda e: e.missing in provided and e.order not in rings)
            self._sender.give_up([(entry, _ring_story(rings.get(entry.order))) for entry in entries])

    def _unnet(self, members: list[Waiting]) -> None:
        """A ring that netting made comes apart when the rows go in their steps, as the primary wrote them."""
        made = {entry.row.at for entry in members if entry.row.transaction in self._netted} - self._planner.keep_raw
        if made:
            self._planner.keep_raw |= made
            raise StartAgainError

    def send_the_rest(self) -> None:
        """Send the sequence values and the DDL, which no rollback takes back in full."""
        with_ddl = {statement.transaction for statement in self.statements}
        values = list(self._sequences.values())
        self._sequences = {}
        self._send_sequences([value for value in values if value.transaction not in with_ddl])
        self._send_statements()
        self._send_sequences([value for value in values if value.transaction in with_ddl])

    def _send_sequences(self, values: list[SequenceValue]) -> None:
        for value in values:
            if error := self._takeover.transaction.raise_sequence(value):
                self._fail(Fault(value, error))

    def _send_statements(self) -> None:
        self._sender.flush()
        unsent = self.statements[self._statements_sent :]
        self._statements_sent = len(self.statements)
        for statement in unsent:
            if error := self._takeover.transaction.run_ddl(statement):
                self._fail(Fault(statement, error))


def _ring_story(ring: list[Waiting] | None) -> str | None:
    if not ring:
        return None
    members = [f"the {entry.row.table} row at {describe(entry.row.at)}" for entry in ring[:4]]
    more = f", and {len(ring) - 4} more" if len(ring) > 4 else ""
    return (
        "These changes form a cycle, in which each change must wait for another, so no order works: "
        f"{'; '.join(members)}{more}."
    )
