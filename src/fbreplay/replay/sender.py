"""Sends a batch's changes, finds the one that fails, and holds back children until their parents are in."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fbreplay.engine.failures import EngineError
from fbreplay.journal import operations as op
from fbreplay.journal.operations import Row
from fbreplay.journal.position import describe, split
from fbreplay.model.causes import fails_every_row_like_it
from fbreplay.model.decisions import Action, Decision
from fbreplay.planner.keys import Token
from fbreplay.planner.waitlist import Waiting, Waitlist
from fbreplay.takeover.faults import Fault
from fbreplay.takeover.takeover import Takeover
from fbreplay.takeover.writer import RowWriter, attempt, undo_on_error

if TYPE_CHECKING:
    from fbreplay.steps.conflicts import Referee
    from fbreplay.steps.fetch_parents import Fetcher

_CHUNK_BYTES, _CHUNK_ROWS = 3 << 18, 10_000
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
    """Rows go in chunks, each under a savepoint. One that fails is undone and goes in pieces, then row by row."""

    def __init__(
        self,
        takeover: Takeover,
        known_errors: KnownErrors,
        may_wait: Callable[[Row], bool],
        fail: Callable[[Fault], None],
        fetcher: "Fetcher | None",
        writer: RowWriter,
        referee: "Referee | None" = None,
    ) -> None:
        """`fail` raises, unless this is a rehearsal."""
        self._takeover, self._channel, self._known_errors = takeover, takeover.channel, known_errors
        self._may_wait, self._fail = may_wait, fail
        self._fetcher, self._writer, self._referee = fetcher, writer, referee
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
        wary = bool(suspects or self._writer.match_all_columns or self._referee or self.waitlist)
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
        if self._referee and self._referee.watches(row):
            return True
        if self.waitlist and self.waitlist.concerns(self._takeover.keys.footprint(row)):
            return True
        return bool(row.at in known_errors.send_singly or known_errors.error_for(row) or self._writer.matches(row))

    def _launch(self) -> None:
        """Leave a full chunk with the engine, and go on to read the next."""
        chunk, self._chunk, self._size = self._chunk, [], 0
        block = self._channel.prepare(chunk)
        if not self._land():  # rows may have begun to wait, which these must not pass
            self._send_again(chunk)
        elif block and not self.waitlist:
            self._channel.start(block)
            self._in_flight = chunk
        else:
            self._send_chunk(chunk)

    def _land(self) -> bool:
        """Did the chunk in flight go in as a whole?"""
        chunk, self._in_flight = self._in_flight, []
        error = undo_on_error(self._takeover, self._channel.finish) if chunk else None
        if error:
            self._after_error(chunk, error)
        return not error

    def flush(self) -> None:
        chunk, self._chunk, self._size = self._chunk, [], 0
        if self._land() and len(chunk) > 1:
            self._send_chunk(chunk)
        else:
            self._send_again(chunk)

    def _send_chunk(self, chunk: list[Row]) -> None:
        self._channel.control(op.SAVE)
        if error := attempt(self._takeover, chunk):
            self._after_error(chunk, error)
        else:
            self._channel.control(op.RELEASE)

    def _after_error(self, chunk: list[Row], error: EngineError) -> None:
        if not error.can_be_undone:
            suspects = self._known_errors.send_in_pieces if len(chunk) > _PIECE else self._known_errors.send_singly
            suspects.update(row.at for row in chunk)
            raise StartAgainError
        self._channel.control(op.UNDO)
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
        self._drain(self.waitlist.add(row, self._takeover.keys.footprint(row)))

    def _drain(self, newest: Waiting | None) -> None:
        while entry := self.waitlist.next_ready():
            fault, ancestor = self._try_with_parents(entry.row)
            if (
                fault
                and fault.error
                and fault.error.is_foreign_key
                and not fault.explanation
                and self._may_wait(entry.row)
            ):
                references = self._takeover.keys.references(entry.row.table, entry.row.new)
                self.errors[entry.order] = fault.error
                self.waitlist.orphaned(entry, ancestor or references.get(fault.error.constraint or ""))
                if ancestor:
                    self.fetched_later.add(entry.order)
                continue
            if fault:
                self._fail(fault)
            elif entry is not newest:
                self.decisions.append(self._reordered(entry, newest))
            self.errors.pop(entry.order, None)
            self.waitlist.finished(entry)

    def _try_with_parents(self, row: Row) -> tuple[Fault | None, Token | None]:
        """With a fault, the key that the backlog must bring before the row's parent can be had."""
        fault = self._try(row)
        while self._fetcher and fault and fault.error and fault.error.is_foreign_key:
            fetched = self._fetcher.fetch(row, fault.error)
            if not fetched.done:
                return Fault(row, fault.error, None, fetched.obstacle), fetched.awaits
            self.decisions += fetched.decisions
            fault = self._try(row)
        return fault, None

    def _try(self, row: Row) -> Fault | None:
        if known := self._known_errors.error_for(row):
            return Fault(row, known)
        if not (self._referee and self._referee.watches(row)):
            return self._send_one(row)
        ruling = self._referee.rule(row)
        if isinstance(ruling, Fault):
            return ruling
        fault = self._send_one(ruling.row) if ruling.row else None
        if ruling.row and not fault:
            self._referee.sent(ruling.row)
        if ruling.decision and not fault:
            self.decisions.append(ruling.decision)
        return fault

    def _send_one(self, row: Row) -> Fault | None:
        done = self._writer.send(row)
        if isinstance(done, Decision):
            self.decisions.append(done)
            return None
        if done and done.error and not done.error.can_be_undone:
            self._fail(done)
            self._known_errors.learn(row, done.error)
            raise StartAgainError
        return done

    def _reordered(self, entry: Waiting, newest: Waiting | None) -> Decision:
        row, error = entry.row, self.errors.get(entry.order)
        what = f"The {op.KINDS[row.tag]} on {row.table}"
        until = f", until after {describe(newest.row.at)} in transaction {newest.row.transaction}" if newest else ""
        why = f"waited for its parent in {error.constraint}" if error else "kept its place behind a row that waited"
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
