"""Sends a batch's changes, finds the one that fails, and holds back children until their parents are in."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from fbreplay.engine.failures import EngineError
from fbreplay.journal import operations as op
from fbreplay.journal.operations import Row
from fbreplay.journal.position import describe, split
from fbreplay.model.decisions import Action, Decision
from fbreplay.model.messages import fails_every_row_like_it
from fbreplay.planner.waitlist import Waiting, Waitlist
from fbreplay.steps.step import Handler, RowAction, RowHandler, TryAgain
from fbreplay.takeover.faults import Fault
from fbreplay.takeover.takeover import Takeover

_CHUNK_BYTES = 3 << 18
_CHUNK_ROWS = 10_000
"""About a block of the journal, so that the engine is busy with one for as long as it takes to read the next."""
_PIECE = 200


class StartAgainError(Exception):
    """Roll the batch back and send it again; `KnownErrors` has grown, so the next attempt gets further."""


@dataclass(slots=True)
class KnownErrors:
    """What earlier attempts at a batch found out."""

    send_in_pieces: set[int] = field(default_factory=set)
    send_singly: set[int] = field(default_factory=set)
    errors: dict[int, EngineError] = field(default_factory=dict)
    errors_by_shape: dict[tuple[str, int, int], EngineError] = field(default_factory=dict)

    def error_for(self, row: Row) -> EngineError | None:
        return self.errors.get(row.at) or self.errors_by_shape.get(_shape(row))

    def learn(self, row: Row, error: EngineError) -> None:
        self.errors[row.at] = error
        if fails_every_row_like_it(error.message):
            self.errors_by_shape[_shape(row)] = error


def _shape(row: Row) -> tuple[str, int, int]:
    return row.table, len(row.old), len(row.new)


class Sender:
    """Sends rows to the replica, through the handlers of a plan's steps.

    Rows go in chunks, each under a savepoint. One that fails is undone and goes in pieces, then row by row.
    """

    def __init__(
        self,
        takeover: Takeover,
        handlers: Sequence[Handler],
        known_errors: KnownErrors,
        may_wait: Callable[[Row], bool],
        fail: Callable[[Fault], None],
    ) -> None:
        """If `fail` returns, the row is passed over."""
        self._transaction = takeover.transaction
        self._keys = takeover.keys
        self._handlers = handlers
        self._row_handlers = [handler for handler in handlers if isinstance(handler, RowHandler)]
        self._known_errors = known_errors
        self._may_wait = may_wait
        self._fail = fail
        self._chunk: list[Row] = []
        self._size = 0
        self._in_flight: list[Row] = []
        self.waitlist = Waitlist()
        self.errors: dict[int, EngineError] = {}
        """Why each orphan on the waitlist failed, by its order."""
        self.fetched_later: set[int] = set()
        """The orphans, by order, whose parent can be had once the backlog has got further."""
        self.decisions: list[Decision] = []

    def send(self, rows: Iterable[Row]) -> None:
        """Some may still be on their way afterwards; `flush` sees them in."""
        known_errors = self._known_errors
        suspects = known_errors.send_in_pieces or known_errors.send_singly or known_errors.errors
        wary = bool(suspects or self._row_handlers or self.waitlist)
        for row in rows:
            if type(row) is not Row or (wary and self._goes_alone(row)):
                self.flush()
                self._place(row)
                wary = wary or bool(self.waitlist)
                continue
            if wary and len(self._chunk) >= _PIECE and row.at in known_errors.send_in_pieces:
                self.flush()
                if self._goes_alone(row):  # a row of that piece may have begun to wait
                    self._place(row)
                    continue
            self._chunk.append(row)
            self._size += len(row.old) + len(row.new)
            if self._size > _CHUNK_BYTES or len(self._chunk) >= _CHUNK_ROWS:
                self._launch()
                wary = wary or bool(self.waitlist)

    def _goes_alone(self, row: Row) -> bool:
        known_errors = self._known_errors
        if any(handler.watches(row) for handler in self._row_handlers):
            return True
        if self.waitlist and self.waitlist.concerns(self._keys.footprint(row)):
            return True
        return bool(row.at in known_errors.send_singly or known_errors.error_for(row))

    def _launch(self) -> None:
        """Leave a full chunk with the engine, and go on to read the next."""
        chunk = self._chunk
        self._chunk = []
        self._size = 0
        block = self._transaction.prepare_rows(chunk)
        if not self._land():  # rows may have begun to wait, which these must not pass
            self._send_again(chunk)
        elif block and not self.waitlist:
            self._transaction.start_rows(block)
            self._in_flight = chunk
        else:
            self._send_chunk(chunk)

    def _land(self) -> bool:
        """Did the chunk in flight go in as a whole?"""
        chunk = self._in_flight
        self._in_flight = []
        error = self._transaction.finish_rows() if chunk else None
        if error:
            self._after_error(chunk, error)
        return not error

    def flush(self) -> None:
        chunk = self._chunk
        self._chunk = []
        self._size = 0
        if self._land() and len(chunk) > 1:
            self._send_chunk(chunk)
        else:
            self._send_again(chunk)

    def _send_chunk(self, chunk: list[Row]) -> None:
        if error := self._transaction.write_rows(chunk):
            self._after_error(chunk, error)

    def _after_error(self, chunk: list[Row], error: EngineError) -> None:
        if not error.can_be_undone:
            suspects = self._known_errors.send_in_pieces if len(chunk) > _PIECE else self._known_errors.send_singly
            suspects.update(row.at for row in chunk)
            raise StartAgainError
        self._send_again(chunk)

    def _send_again(self, rows: list[Row]) -> None:
        if len(rows) <= _PIECE:
            for row in rows:
                self._place(row)
            return
        for start in range(0, len(rows), _PIECE):
            self.send(rows[start : start + _PIECE])
            self.flush()

    def _place(self, row: Row) -> None:
        self._drain(self.waitlist.add(row, self._keys.footprint(row)))

    def _drain(self, newest: Waiting | None) -> None:
        while entry := self.waitlist.next_ready():
            fault = self._try_with_remedies(entry.row)
            if (
                fault
                and fault.error
                and fault.error.is_foreign_key
                and not fault.explanation
                and self._may_wait(entry.row)
            ):
                references = self._keys.references(entry.row.table, entry.row.new)
                self.errors[entry.order] = fault.error
                self.waitlist.orphaned(entry, fault.awaits or references.get(fault.error.constraint or ""))
                if fault.awaits:
                    self.fetched_later.add(entry.order)
                continue
            if fault:
                self._fail(fault)
            elif entry is not newest:
                self.decisions.append(self._reordered(entry, newest))
            self.errors.pop(entry.order, None)
            self.waitlist.finished(entry)

    def _try_with_remedies(self, row: Row) -> Fault | None:
        while fault := self._try(row):
            handled = self._handle(row, fault)
            if isinstance(handled, Fault):
                return handled
            self.decisions += handled.decisions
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
        for handler in self._row_handlers:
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
        self.decisions += [action.decision for _, action in asked if action.decision]
        return None

    def _send_one(self, row: Row, *, by_all_columns: bool) -> Fault | None:
        done = self._transaction.write_row(row, by_all_columns=by_all_columns)
        if isinstance(done, Decision):
            self.decisions.append(done)
            return None
        if done and done.error and not done.error.can_be_undone:
            self._fail(done)
            self._known_errors.learn(row, done.error)
            raise StartAgainError
        return done

    def _reordered(self, entry: Waiting, newest: Waiting | None) -> Decision:
        row = entry.row
        error = self.errors.get(entry.order)
        what = f"The {op.KINDS[row.tag]} on {row.table}"
        until = f", until after {describe(newest.row.at)} in transaction {newest.row.transaction}" if newest else ""
        why = (
            f"waited for its parent in {error.constraint}"
            if error
            else "was delayed to stay after another delayed change"
        )
        details = {"table": row.table, "constraint": error and error.constraint}
        return Decision(Action.REORDER, f"{what} {why}{until}.", row.transaction, *split(row.at), details)

    def retry_orphans(self) -> None:
        self.flush()
        self.waitlist.wake_all()
        self._drain(None)

    def give_up(self, orphans: list[tuple[Waiting, str | None]]) -> None:
        """Fail these rows, each with its explanation if it has a special one. Others on the list are left alone."""
        self.flush()
        for entry, explanation in orphans:
            if not entry.done and entry.order in self.errors:
                self._fail(Fault(entry.row, self.errors.pop(entry.order), None, explanation))
                self.waitlist.give_up(entry)
        self._drain(None)
