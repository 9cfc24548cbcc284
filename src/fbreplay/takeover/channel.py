"""One replica transaction at a time, sent through the engine's replicator."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from fbreplay.engine.connection import Database
from fbreplay.engine.failures import EngineError
from fbreplay.engine.replicator import Replicator
from fbreplay.journal import operations as op
from fbreplay.journal.encoder import ReadBlob, encode, frame
from fbreplay.journal.operations import BlobPart, Operation, Row, Statement
from fbreplay.journal.segment import BLOCK_HEADER
from fbreplay.sql import string
from fbreplay.takeover.guard import Guard

NUMBER = 1
"""The replicator maps this to a transaction of its own; any number but 0 serves."""
SMALLEST_VALUE = -(1 << 63)
"""A sequence only ever rises, so this value checks its name and changes nothing."""
_PIECE = 32_000
_ANSWER = "FBREPLAY_ANSWER"
_SLICE = 250


def statement(text: str, user: str = "SYSDBA") -> Statement:
    # REPLICATE_INTO_DATABASE lets a block name any user; the journal's own DDL relies on that too.
    return Statement(op.SQL, NUMBER, 0, user, op.UTF8_CHARSET, text.encode())


@dataclass(slots=True)
class _HeldBlob(BlobPart):
    """A blob whose content is in memory."""

    pieces: bytes


@dataclass(slots=True)
class _ForeignBlob(BlobPart):
    """A blob that is read from another journal than the replica's."""

    read: ReadBlob


def foreign_blob(part: BlobPart, read: ReadBlob) -> BlobPart:
    """A blob that lies in another journal than the replica's."""
    return _ForeignBlob(part.tag, NUMBER, part.at, part.high, part.low, part.start, part.size, part.closed, read)


def held_blob(high: int, low: int, content: bytes) -> BlobPart:
    """A blob that comes from memory, not from the journal."""
    pieces = (content[start : start + _PIECE] for start in range(0, len(content), _PIECE))
    data = b"".join(len(piece).to_bytes(2, "little") + piece for piece in (*pieces, b""))
    return _HeldBlob(op.BLOB, NUMBER, 0, high, low, 0, len(data), True, data)


@dataclass(slots=True)
class Savepoint:
    """What is sent inside its `with` block stays, unless `undo` has been called by the end of the block."""

    is_undone: bool = False

    def undo(self) -> None:
        self.is_undone = True


class Channel:
    """The engine's replicator, with one transaction open at a time. Writers use it through `ReplicaTransaction`."""

    def __init__(self, database: Database, read_blob: ReadBlob) -> None:
        self.database = database
        self._read_journal = read_blob
        self.guard: Guard | None = None
        """Makes the checks that go ahead of rows."""
        self.number = NUMBER
        """The transaction that all is sent in. Only a probe has several, under the journal's own numbers."""
        self._replicator = Replicator(database)
        self.active = False
        self._rehearsal = False

    def close(self) -> None:
        self._replicator.close()

    def read_blob(self, part: BlobPart) -> bytes:
        if isinstance(part, _HeldBlob):
            return part.pieces
        return part.read(part) if isinstance(part, _ForeignBlob) else self._read_journal(part)

    def control(self, *tags: int) -> None:
        self._replicator.process(frame(self.number, bytes(tags)))

    @contextmanager
    def savepoint(self) -> Iterator[Savepoint]:
        """An exception leaves the savepoint open, and the whole transaction must then be rolled back."""
        savepoint = Savepoint()
        self.control(op.SAVE)
        yield savepoint
        self.control(op.UNDO if savepoint.is_undone else op.RELEASE)

    def send(self, operations: Iterable[Operation], *, isolate: bool = True, guarded: bool = True) -> None:
        """After an error the failing operation's savepoint is still open.

        Only a row that `RowLookup` has just looked at may go without the guard.
        """
        sent = self._guarded(operations) if guarded else operations
        for block in encode(self.number, sent, self.read_blob, isolate=isolate):
            self._replicator.process(block)

    def _guarded(self, operations: Iterable[Operation]) -> Iterable[Operation]:
        if self.guard is None:
            return operations
        sent: list[Operation] = []
        for checks, run in self.guard.runs(operations):
            sent += map(statement, checks)
            sent += run
        return sent

    def forward(self, block: bytes) -> None:
        """A block as the journal has it. It must have been parsed whole."""
        self._replicator.process(block)

    def prepare(self, rows: list[Operation]) -> bytes | None:
        """One block that holds these rows under a common savepoint; None if they need more than one."""
        if any([row.blobs for row in rows if isinstance(row, Row)]):  # noqa: C419 - a list is quicker here
            return None
        first, *more = encode(NUMBER, self._guarded(rows), self.read_blob, isolate=True)
        return None if more else frame(NUMBER, bytes([op.SAVE]) + first[BLOCK_HEADER.size :] + bytes([op.RELEASE]))

    def start(self, block: bytes) -> None:
        """Have the engine work on it while the caller prepares the next."""
        self._replicator.start(block)

    def finish(self) -> None:
        self._replicator.finish()

    def begin(self, *, rehearsal: bool = False) -> None:
        if rehearsal:
            self.control(op.START, op.SAVE)
        else:
            self.control(op.START)
        self.active = True
        self._rehearsal = rehearsal

    def commit(self) -> None:
        assert not self._rehearsal
        self.control(op.COMMIT)
        self.active = False

    def abandon(self) -> None:
        """Roll back all that is open. A rehearsal is undone first, so that it leaves no dead rows to sweep."""
        with suppress(EngineError):
            self.finish()
        if self.active and self._rehearsal:
            with suppress(EngineError):  # the engine says when no savepoint is left
                while True:
                    self.control(op.UNDO)
        self.active = False
        self.number = NUMBER
        self._replicator.process(frame(0, bytes([op.CLEANUP])))

    def evaluate(self, expression: str, *, on_error: str | None = None) -> str | None:
        """The value of a read-only SQL expression, as the open replica transaction sees the database.

        With `on_error`, that word is the value if the expression fails as it runs.
        """
        answer = f"RDB$SET_CONTEXT('USER_SESSION', '{_ANSWER}', {{}});".format
        handler = f"WHEN ANY DO {answer(string(on_error))}" if on_error else ""
        self.send([statement(f"EXECUTE BLOCK AS BEGIN {answer(expression)} {handler} END")], isolate=False)
        found = self.database.value(f"SELECT RDB$GET_CONTEXT('USER_SESSION', '{_ANSWER}') FROM RDB$DATABASE")
        return None if found is None else str(found)

    def exists(self, table: str, condition: str) -> bool:
        """`table` is a quoted name."""
        return self.evaluate(f"IIF(EXISTS(SELECT 1 FROM {table} WHERE {condition}), 1, 0)") == "1"

    def evaluate_long(self, expression: str, declarations: str = "", steps: str = "") -> str:
        """The same for a blob of ASCII text. It comes in slices, since the engine gives back 255 bytes at a time.

        The expression can use variables that the PSQL of `declarations` and `steps` has set.
        """
        variable = f"'USER_SESSION', '{_ANSWER}' || N"
        text = f"""EXECUTE BLOCK AS DECLARE T BLOB SUB_TYPE TEXT CHARACTER SET ASCII; DECLARE N INTEGER = 0;
            {declarations} BEGIN
            {steps}
            T = COALESCE({expression}, '');
            WHILE (N * {_SLICE} < CHAR_LENGTH(T)) DO BEGIN
                RDB$SET_CONTEXT({variable}, CAST(SUBSTRING(T FROM N * {_SLICE} + 1 FOR {_SLICE}) AS VARCHAR({_SLICE})));
                N = N + 1;
            END
            RDB$SET_CONTEXT({variable}, NULL);
        END"""
        self.send([statement(text)])
        slices = self.database.query(
            f"""EXECUTE BLOCK RETURNS (PART VARCHAR({_SLICE})) AS DECLARE N INTEGER = 0; BEGIN
                WHILE (RDB$GET_CONTEXT({variable}) IS NOT NULL) DO BEGIN
                    PART = RDB$GET_CONTEXT({variable}); SUSPEND; N = N + 1;
                END
            END"""
        )
        return "".join(part for (part,) in slices)


def run_statements(database: Database, *texts: str) -> None:
    """In one commit, on a copy that nobody else uses. A read-only replica takes them too."""
    channel = Channel(database, lambda _: b"")
    try:
        channel.begin()
        channel.send(map(statement, texts))
        channel.commit()
    finally:
        channel.close()
