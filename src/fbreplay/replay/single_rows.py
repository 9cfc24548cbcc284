"""Sends the rows that need care: through the handlers of the plan's steps, and in the order that the waitlist keeps."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import islice

from fbreplay.journal import operations as op
from fbreplay.journal.operations import Row
from fbreplay.journal.position import describe, split
from fbreplay.model.decisions import Action, Decision
from fbreplay.planner.merging import Merged
from fbreplay.planner.spill import Spool
from fbreplay.planner.waiting import Waiting
from fbreplay.planner.waitlist import Waitlist
from fbreplay.replay.known_errors import PIECE, KnownErrors, StartAgainError
from fbreplay.steps.step import Handler, RowAction, RowHandler, TryAgain
from fbreplay.takeover.faults import Fault
from fbreplay.takeover.takeover import Takeover

PLAIN = (Row, Merged)
"""A row of any other class needs a write of its own."""
_WAITING_IN_A_CHUNK = 2_000
_DECISIONS_IN_MEMORY = 60_000


class SingleRows:
    """The part of `sender.Sender` that deals with one row at a time. No chunk may be on its way meanwhile."""

    def __init__(
        self,
        takeover: Takeover,
        handlers: Sequence[Handler],
        known_errors: KnownErrors,
        may_wait: Callable[[Row], bool],
        fail: Callable[[Fault], None],
    ) -> None:
        self._transaction = takeover.transaction
        self._keys = takeover.keys
        self._handlers = handlers
        self.row_handlers = [handler for handler in handlers if isinstance(handler, RowHandler)]
        self._known_errors = known_errors
        self._may_wait = may_wait
        self._report = fail
        self.waitlist = Waitlist()
        self.decisions = Spool[Decision](_DECISIONS_IN_MEMORY)

    def take_decisions(self) -> Spool[Decision]:
        taken = self.decisions
        self.decisions = Spool(_DECISIONS_IN_MEMORY)
        return taken

    def place(self, row: Row) -> None:
        self.drain(self.waitlist.add(row, self._keys.footprint(row)))
        self.waitlist.make_room()

    def drain(self, newest: Waiting | None = None) -> None:
        """Send the rows of the waitlist whose turn has come, several at a time. Such rows have no key in common."""
        while ready := list(islice(iter(self.waitlist.next_ready, None), _WAITING_IN_A_CHUNK)):
            self._write_ready(ready, newest)

    def _write_ready(self, entries: list[Waiting], newest: Waiting | None) -> None:
        if len(entries) > 1 and self._write_together([entry.row for entry in entries]):
            for entry in entries:
                self._went_in(entry, newest)
        elif len(entries) > PIECE:
            for start in range(0, len(entries), PIECE):
                self._write_ready(entries[start : start + PIECE], newest)
        else:
            for entry in entries:
                self._write_waiting(entry, newest)

    def _write_together(self, rows: list[Row]) -> bool:
        if len(rows) > PIECE and any(row.at in self._known_errors.send_in_pieces for row in rows):
            return False
        for row in rows:
            if type(row) not in PLAIN or self._known_errors.suspects(row):
                return False
            if any(handler.watches(row) for handler in self.row_handlers):
                return False
        error = self._transaction.write_rows(rows)
        if error:
            self._known_errors.start_again_unless_undone(rows, error)
        return not error

    def _write_waiting(self, entry: Waiting, newest: Waiting | None) -> None:
        row = entry.row
        fault = self._try_with_remedies(row)
        if fault is None:
            self._went_in(entry, newest)
        elif fault.error and fault.error.is_foreign_key and not fault.explanation and self._may_wait(row):
            entry.error = fault.error
            entry.constraint = fault.error.constraint
            entry.is_fetched_later |= bool(fault.awaits)
            parent = fault.awaits or self._keys.references(row.table, row.new).get(entry.constraint or "")
            self.waitlist.orphaned(entry, parent)
        else:
            self.fail(fault)
            self.waitlist.finished(entry)

    def _went_in(self, entry: Waiting, newest: Waiting | None) -> None:
        if entry is not newest:
            self.decisions.append(_reordered(entry))
        self.waitlist.finished(entry)

    def _try_with_remedies(self, row: Row) -> Fault | None:
        while fault := self._try(row):
            handled = self._handle(row, fault)
            if isinstance(handled, Fault):
                return handled
            self.decisions.extend(handled.decisions)
        return None

    def _handle(self, row: Row, fault: Fault) -> Fault | TryAgain:
        for handler in self._handlers:
            handled = handler.at_fault(row, fault)
            if isinstance(handled, TryAgain):
                return handled
            fault = handled
        return fault

    def _try(self, row: Row) -> Fault | None:
        """Each handler that watches the row sees it as the one before has left it."""
        if known := self._known_errors.error_for(row):
            return Fault(row, known)
        sent: Row | None = row
        asked: list[tuple[RowHandler, RowAction]] = []
        for handler in self.row_handlers:
            if sent and handler.watches(sent):
                action = handler.before_row(sent)
                if isinstance(action, Fault):
                    return action
                asked.append((handler, action))
                sent = action.row
        if sent:
            if fault := self._send_one(sent, by_all_columns=any(action.by_all_columns for _, action in asked)):
                return fault
            for handler, _ in asked:
                handler.after_row(sent)
        self.decisions.extend(action.decision for _, action in asked if action.decision)
        return None

    def _send_one(self, row: Row, *, by_all_columns: bool) -> Fault | None:
        done = self._transaction.write_row(row, by_all_columns=by_all_columns)
        if isinstance(done, Decision):
            self._start_again_if_merged(row)
            self.decisions.append(done)
            return None
        if done and done.error and not done.error.can_be_undone:
            self.fail(done)
            self._known_errors.learn(row, done.error)
            raise StartAgainError
        return done

    def fail(self, fault: Fault) -> None:
        self._start_again_if_merged(fault.operation)
        self._report(fault)

    def _start_again_if_merged(self, operation: op.Operation) -> None:
        """What is reported, logged or kept must be about the journal's own changes."""
        if isinstance(operation, Merged):
            self._known_errors.merging_has_failed = True
            raise StartAgainError


def _reordered(entry: Waiting) -> Decision:
    row = entry.row
    after = entry.after
    what = f"The {op.KINDS[row.tag]} on {row.table}"
    until = f", until after {describe(after.at)} in transaction {after.transaction}" if after else ""
    why = "was delayed to stay after another delayed change"
    if entry.missing:
        why = f"waited for its parent in {entry.constraint}"
    details = _details(row.table, entry.constraint)
    return Decision(Action.REORDER, f"{what} {why}{until}.", row.transaction, *split(row.at), details)


@cache
def _details(table: str, constraint: str | None) -> dict[str, str | None]:
    """One object for all the decisions that have these details."""
    return {"table": table, "constraint": constraint}
