"""Sends a batch's rows in chunks, and narrows a chunk that fails down to the rows that must go alone."""

from collections.abc import Callable, Iterable, Sequence

from fbreplay.engine.failures import EngineError
from fbreplay.journal.operations import Row
from fbreplay.model.decisions import Decision
from fbreplay.planner.spill import Spool
from fbreplay.planner.waiting import Waiting
from fbreplay.replay.known_errors import PIECE, KnownErrors
from fbreplay.replay.orphans import orphans_among
from fbreplay.replay.single_rows import PLAIN, SingleRows
from fbreplay.steps.step import Handler
from fbreplay.takeover.faults import Fault
from fbreplay.takeover.places import PlacedChange
from fbreplay.takeover.takeover import Takeover
from fbreplay.takeover.writer import matched

_CHUNK_BYTES = 3 << 18
_CHUNK_ROWS = 10_000
"""About a block of the journal, so that the engine is busy with one for as long as it takes to read the next."""
_FIRST_CHUNK_ROWS = 1_250
"""An idle engine gets its first rows soon. Each chunk after that is twice as long."""
_FEWEST_FOR_A_SEARCH = 20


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
        self._brings_parents = any(handler.brings_parents for handler in handlers)
        self._known_errors = known_errors
        self._may_wait = may_wait
        self._chunk: list[Row] = []
        self._size = 0
        self._room = _FIRST_CHUNK_ROWS
        self._in_flight: list[Row] = []
        self._rows = SingleRows(takeover, handlers, known_errors, may_wait, fail)
        self._row_handlers = self._rows.row_handlers
        self.waitlist = self._rows.waitlist

    def send(self, rows: Iterable[Row]) -> None:
        """Some may still be on their way afterwards; `flush` sees them in."""
        known_errors = self._known_errors
        suspects = known_errors.send_in_pieces or known_errors.send_singly or known_errors.errors
        wary = bool(suspects or self._row_handlers or self.waitlist)
        for row in rows:
            if wary and len(self._chunk) >= PIECE and row.at in known_errors.send_in_pieces:
                self.flush()
            sent = self._for_a_chunk(row) if wary or type(row) not in PLAIN else row
            if sent is None:
                self.flush()
                self._rows.place(row)
                wary = wary or bool(self.waitlist)
                continue
            self._chunk.append(sent)
            self._size += len(row.old) + len(row.new)
            if self._size > _CHUNK_BYTES or len(self._chunk) >= self._room:
                self._launch()
                wary = wary or bool(self.waitlist)

    def _for_a_chunk(self, row: Row) -> Row | None:
        """What can go with other rows in this one's place. None if it must go alone."""
        if type(row) not in (*PLAIN, PlacedChange) or self._known_errors.suspects(row):
            return None
        if self.waitlist and self.waitlist.concerns(self._keys.footprint(row)):
            return None
        if type(row) is PlacedChange:
            return row
        watching = [handler for handler in self._row_handlers if handler.watches(row)]
        if watching:
            return watching[0].stand_in(row) if len(watching) == 1 else None
        return row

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
        if self._in_flight and len(self._chunk) > PIECE:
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
            self._rows.decisions.extend(matched(row) for row in chunk if type(row) is PlacedChange)
        if self.waitlist:
            for row in chunk:
                self.waitlist.arrived(row, self._keys.unique(row.table, row.new))
            self._rows.drain()

    def _after_error(self, chunk: list[Row], error: EngineError) -> None:
        self._known_errors.start_again_unless_undone(chunk, error)
        if not (error.is_foreign_key and error.constraint and self._hold_back_orphans(chunk, error.constraint)):
            self._send_again(chunk)

    def _hold_back_orphans(self, chunk: list[Row], constraint: str) -> bool:
        """Let many rows wait at once, and send the others. False if none is found that can wait like that."""
        if len(chunk) < _FEWEST_FOR_A_SEARCH or self._brings_parents:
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
        if len(rows) <= PIECE:
            for row in rows:
                self._rows.place(row)
            return
        for start in range(0, len(rows), PIECE):
            self.send(rows[start : start + PIECE])
            self.flush()

    def take_decisions(self) -> Spool[Decision]:
        return self._rows.take_decisions()

    def retry_orphans(self) -> None:
        self.flush()
        self.waitlist.wake_all()
        self._rows.drain()

    def try_singly(self, entries: list[Waiting]) -> list[Waiting]:
        """Get the engine's own answer for each orphan that has none. Returns the entries that still wait."""
        self.flush()
        for entry in filter(None, map(self.waitlist.current, entries)):
            if entry.error is None:
                self.waitlist.wake(entry)
                self._rows.drain()
        return list(filter(None, map(self.waitlist.current, entries)))

    def give_up(self, orphans: list[tuple[Waiting, str | None]]) -> None:
        """Fail these rows, each with its explanation if it has a special one. Others on the list are left alone."""
        explanations = {entry.order: explanation for entry, explanation in orphans}
        for entry in self.try_singly([entry for entry, _ in orphans]):
            if isinstance(entry.error, EngineError):
                self._rows.fail(Fault(entry.row, entry.error, None, explanations[entry.order]))
                self.waitlist.give_up(entry)
        self._rows.drain()
