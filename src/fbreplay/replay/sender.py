"""Sends a batch's changes, finds the one that fails, and holds back children until their parents are in."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import islice

from fbreplay.engine.failures import EngineError
from fbreplay.journal import operations as op
from fbreplay.journal.operations import Row
from fbreplay.journal.position import describe, split
from fbreplay.model.decisions import Action, Decision
from fbreplay.model.messages import fails_every_row_like_it
from fbreplay.planner.merging import Merged
from fbreplay.planner.spill import Spool
from fbreplay.planner.waiting import Waiting
from fbreplay.planner.waitlist import Waitlist
from fbreplay.replay.orphans import orphans_among
from fbreplay.steps.step import Handler, RowAction, RowHandler, TryAgain
from fbreplay.takeover.faults import Fault
from fbreplay.takeover.places import PlacedChange
from fbreplay.takeover.takeover import Takeover
from fbreplay.takeover.writer import matched

_CHUNK_BYTES = 3 << 18
_CHUNK_ROWS = 10_000
"""About a block of the journal, so that the engine is busy with one for as long as it takes to read the next."""
_FIRST_CHUNK_ROWS = 1_250
"""An idle engine gets its first rows soon. Each chunk after that is twice as long."""
_PIECE = 200
_WAITING_IN_A_CHUNK = 2_000
_PLAIN = (Row, Merged)
_FEWEST_FOR_A_SEARCH = 20
_DECISIONS_IN_MEMORY = 60_000


class StartAgainError(Exception):
    """Roll the batch back and send it again; `KnownErrors` has grown, so the next attempt gets further."""


@dataclass(slots=True)
class KnownErrors:
    """What earlier attempts at a batch found out."""

    send_in_pieces: set[int] = field(default_factory=set)
    send_singly: set[int] = field(default_factory=set)
    errors: dict[int, EngineError] = field(default_factory=dict)
    errors_by_shape: dict[tuple[str, int, int], EngineError] = field(default_factory=dict)
    merging_has_failed: bool = False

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
        self._takeover = takeover
        self._transaction = takeover.transaction
        self._keys = takeover.keys
        self._handlers = handlers
        self._row_handlers = [handler for handler in handlers if isinstance(handler, RowHandler)]
        self._known_errors = known_errors
        self._may_wait = may_wait
        self._report = fail
        self._chunk: list[Row] = []
        self._size = 0
        self._room = _FIRST_CHUNK_ROWS
        self._in_flight: list[Row] = []
        self.waitlist = Waitlist()
        self._decisions = Spool[Decision](_DECISIONS_IN_MEMORY)

    def take_decisions(self) -> Spool[Decision]:
        taken = self._decisions
        self._decisions = Spool(_DECISIONS_IN_MEMORY)
        return taken

    def send(self, rows: Iterable[Row]) -> None:
        """Some may still be on their way afterwards; `flush` sees them in."""
        known_errors = self._known_errors
        suspects = known_errors.send_in_pieces or known_errors.send_singly or known_errors.errors
        wary = bool(suspects or self._row_handlers or self.waitlist)
        for row in rows:
            if wary and len(self._chunk) >= _PIECE and row.at in known_errors.send_in_pieces:
                self.flush()
            sent = self._for_a_chunk(row) if wary or type(row) not in _PLAIN else row
            if sent is None:
                self.flush()
                self._place(row)
                wary = wary or bool(self.waitlist)
                continue
            self._chunk.append(sent)
            self._size += len(row.old) + len(row.new)
            if self._size > _CHUNK_BYTES or len(self._chunk) >= self._room:
                self._launch()
                wary = wary or bool(self.waitlist)

    def _for_a_chunk(self, row: Row) -> Row | None:
        """What can go with other rows in this one's place. None if it must go alone."""
        if self._is_suspect(row) or (self.waitlist and self.waitlist.concerns(self._keys.footprint(row))):
            return None
        if type(row) is PlacedChange:
            return row
        watching = [handler for handler in self._row_handlers if handler.watches(row)]
        if watching:
            return watching[0].stand_in(row) if len(watching) == 1 else None
        return row

    def _is_suspect(self, row: Row) -> bool:
        known_errors = self._known_errors
        if type(row) not in (*_PLAIN, PlacedChange) or row.at in known_errors.send_singly:
            return True
        return bool(known_errors.errors and known_errors.error_for(row))

    def _take_chunk(self) -> list[Row]:
        chunk = self._chunk
        self._chunk = []
        self._size = 0
        return chunk

    def _launch(self) -> None:
        """Leave a full chunk with the engine, and go on to read the next."""
        chunk = self._take_chunk()
        self._room = min(2 * self._room, _CHUNK_ROWS)
        block = None if self.waitlist else self._transaction.prepare_rows(chunk)
        if not self._land():  # rows may have begun to wait, which these must not pass
            self.send(chunk)
            self.flush()
        elif block:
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
        else:
            self._after_chunk(chunk)
        return not error

    def flush(self) -> None:
        if self._in_flight and len(self._chunk) > _PIECE:
            self._launch()
        chunk = self._take_chunk()
        self._room = _FIRST_CHUNK_ROWS
        if self._land() and len(chunk) > 1:
            self._send_chunk(chunk)
        else:
            self._send_again(chunk)

    def _send_chunk(self, chunk: list[Row]) -> None:
        if error := self._transaction.write_rows(chunk):
            self._after_error(chunk, error)
        else:
            self._after_chunk(chunk)

    def _after_chunk(self, chunk: list[Row]) -> None:
        if self._row_handlers:
            self._decisions.extend(matched(row) for row in chunk if type(row) is PlacedChange)
        if self.waitlist:
            for row in chunk:
                self.waitlist.arrived(row, self._keys.unique(row.table, row.new))
            self._drain(None)

    def _after_error(self, chunk: list[Row], error: EngineError) -> None:
        self._start_again_unless_undone(chunk, error)
        if not (error.is_foreign_key and error.constraint and self._hold_back_orphans(chunk, error.constraint)):
            self._send_again(chunk)

    def _start_again_unless_undone(self, chunk: list[Row], error: EngineError) -> None:
        if not error.can_be_undone:
            suspects = self._known_errors.send_in_pieces if len(chunk) > _PIECE else self._known_errors.send_singly
            suspects.update(row.at for row in chunk)
            raise StartAgainError

    def _hold_back_orphans(self, chunk: list[Row], constraint: str) -> bool:
        """Let many rows wait at once, and send the others. False if none is found that can wait like that."""
        if len(chunk) < _FEWEST_FOR_A_SEARCH or any(handler.brings_parents for handler in self._handlers):
            return False
        orphans = orphans_among(self._takeover, chunk, constraint, self._may_wait)
        if not orphans:
            return False
        for row, footprint, parent in orphans:
            self.waitlist.add_orphan(row, footprint, parent).constraint = constraint
        self.waitlist.make_room()
        held = {id(orphan.row) for orphan in orphans}
        self.send(row for row in chunk if id(row) not in held)
        self.flush()
        return True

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
        self.waitlist.make_room()

    def _drain(self, newest: Waiting | None) -> None:
        """Send the rows of the waitlist whose turn has come, several at a time. Such rows have no key in common."""
        while ready := list(islice(iter(self.waitlist.next_ready, None), _WAITING_IN_A_CHUNK)):
            self._write_ready(ready, newest)

    def _write_ready(self, entries: list[Waiting], newest: Waiting | None) -> None:
        if len(entries) > 1 and self._write_together([entry.row for entry in entries]):
            for entry in entries:
                self._went_in(entry, newest)
        elif len(entries) > _PIECE:
            for start in range(0, len(entries), _PIECE):
                self._write_ready(entries[start : start + _PIECE], newest)
        else:
            for entry in entries:
                self._write_waiting(entry, newest)

    def _write_together(self, rows: list[Row]) -> bool:
        if len(rows) > _PIECE and any(row.at in self._known_errors.send_in_pieces for row in rows):
            return False
        for row in rows:
            if self._is_suspect(row) or any(handler.watches(row) for handler in self._row_handlers):
                return False
        error = self._transaction.write_rows(rows)
        if error:
            self._start_again_unless_undone(rows, error)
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
            self._fail(fault)
            self.waitlist.finished(entry)

    def _went_in(self, entry: Waiting, newest: Waiting | None) -> None:
        if entry is not newest:
            self._decisions.append(_reordered(entry))
        self.waitlist.finished(entry)

    def _try_with_remedies(self, row: Row) -> Fault | None:
        while fault := self._try(row):
            handled = self._handle(row, fault)
            if isinstance(handled, Fault):
                return handled
            self._decisions.extend(handled.decisions)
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
        self._decisions.extend(action.decision for _, action in asked if action.decision)
        return None

    def _send_one(self, row: Row, *, by_all_columns: bool) -> Fault | None:
        done = self._transaction.write_row(row, by_all_columns=by_all_columns)
        if isinstance(done, Decision):
            self._start_again_if_merged(row)
            self._decisions.append(done)
            return None
        if done and done.error and not done.error.can_be_undone:
            self._fail(done)
            self._known_errors.learn(row, done.error)
            raise StartAgainError
        return done

    def _fail(self, fault: Fault) -> None:
        self._start_again_if_merged(fault.operation)
        self._report(fault)

    def _start_again_if_merged(self, operation: op.Operation) -> None:
        """What is reported, logged or kept must be about the journal's own changes."""
        if isinstance(operation, Merged):
            self._known_errors.merging_has_failed = True
            raise StartAgainError

    def retry_orphans(self) -> None:
        self.flush()
        self.waitlist.wake_all()
        self._drain(None)

    def try_singly(self, entries: list[Waiting]) -> list[Waiting]:
        """Get the engine's own answer for each orphan that has none. Returns the entries that still wait."""
        self.flush()
        for entry in filter(None, map(self.waitlist.current, entries)):
            if entry.error is None:
                self.waitlist.wake(entry)
                self._drain(None)
        return list(filter(None, map(self.waitlist.current, entries)))

    def give_up(self, orphans: list[tuple[Waiting, str | None]]) -> None:
        """Fail these rows, each with its explanation if it has a special one. Others on the list are left alone."""
        explanations = {entry.order: explanation for entry, explanation in orphans}
        for entry in self.try_singly([entry for entry, _ in orphans]):
            if isinstance(entry.error, EngineError):
                self._fail(Fault(entry.row, entry.error, None, explanations[entry.order]))
                self.waitlist.give_up(entry)
        self._drain(None)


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
