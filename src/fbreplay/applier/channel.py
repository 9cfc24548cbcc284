"""One replica transaction at a time, sent through the engine's replicator."""

import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from fbreplay.engine.connection import Database
from fbreplay.engine.failures import ConnectionLostError, EngineError
from fbreplay.engine.replicator import Replicator
from fbreplay.journal import operations as op
from fbreplay.journal.encoder import ReadBlob, encode, frame
from fbreplay.journal.operations import BlobPart, Operation, Row, Statement
from fbreplay.journal.segment import BLOCK_HEADER

NUMBER = 1
"""The replicator maps this to a transaction of its own; any number but 0 serves."""
SMALLEST_VALUE = -(1 << 63)
"""A sequence only ever rises, so this value checks its name and changes nothing."""
_PIECE = 32_000
_ANSWER = "FBREPLAY_ANSWER"
_SLICE = 250


def statement(text: str) -> Statement:
    # REPLICATE_INTO_DATABASE lets a block name any user; the journal's own DDL relies on that too.
    return Statement(op.SQL, NUMBER, 0, "SYSDBA", op.UTF8_CHARSET, text.encode())


@dataclass(slots=True)
class _HeldBlob(BlobPart):
    pieces: bytes


@dataclass(slots=True)
class _ForeignBlob(BlobPart):
    read: ReadBlob


def foreign_blob(part: BlobPart, read: ReadBlob) -> BlobPart:
    """A blob that lies in another journal than the replica's."""
    return _ForeignBlob(part.tag, NUMBER, part.at, part.high, part.low, part.start, part.size, part.closed, read)


def held_blob(high: int, low: int, content: bytes) -> BlobPart:
    """A blob that comes from memory, not from the journal."""
    pieces = (content[start : start + _PIECE] for start in range(0, len(content), _PIECE))
    data = b"".join(len(piece).to_bytes(2, "little") + piece for piece in (*pieces, b""))
    return _HeldBlob(op.BLOB, NUMBER, 0, high, low, 0, len(data), True, data)


def refusal(send: Callable[[], None]) -> EngineError | None:
    """The error with which the engine answers, if any. A lost connection is no answer, and is raised."""
    try:
        send()
    except ConnectionLostError:
        raise
    except EngineError as error:
        return error.with_traceback(None)  # a child that waits keeps its error, and would keep these frames
    return None


def marker_name(source: uuid.UUID) -> str:
    return f"FBREPLAY${source.hex.upper()}"


def read_marker(database: Database, source: uuid.UUID) -> str | None:
    sql = "SELECT RDB$MESSAGE FROM RDB$EXCEPTIONS WHERE RDB$EXCEPTION_NAME = ?"
    token = database.value(sql, [marker_name(source)])
    return None if token is None else str(token)


class Channel:
    def __init__(self, database: Database, read_blob: ReadBlob) -> None:
        self.database = database
        self._read_journal = read_blob
        self.checks: Callable[[Iterable[Operation]], Iterable[str]] = lambda _: ()
        """The SQL to send ahead of some operations."""
        self._replicator = Replicator(database)
        self.active = False
        self._rehearsal = False

    def close(self) -> None:
        self._replicator.close()

    def read_blob(self, part: BlobPart) -> bytes:
        if isinstance(part, _HeldBlob):
            return part.pieces
        return part.read(part) if isinstance(part, _ForeignBlob) else self._read_journal(part)

    def control(self, *tags: int, number: int = NUMBER) -> None:
        self._replicator.process(frame(number, bytes(tags)))

    def send(self, operations: Iterable[Operation], *, isolate: bool = True, number: int = NUMBER) -> None:
        """After an error the failing operation's savepoint is still open."""
        for block in encode(number, self._checked(operations), self.read_blob, isolate=isolate):
            self._replicator.process(block)

    def _checked(self, operations: Iterable[Operation]) -> list[Operation]:
        listed = list(operations)
        return [*map(statement, self.checks(listed)), *listed]

    def forward(self, block: bytes) -> None:
        """A block as the journal has it. It must have been parsed whole."""
        self._replicator.process(block)

    def prepare(self, rows: list[Row]) -> bytes | None:
        """One block that holds these rows under a common savepoint; None if they need more than one."""
        if any(row.blobs for row in rows):
            return None
        first, *more = encode(NUMBER, self._checked(rows), self.read_blob, isolate=True)
        return None if more else frame(NUMBER, bytes([op.SAVE]) + first[BLOCK_HEADER.size :] + bytes([op.RELEASE]))

    def start(self, block: bytes) -> None:
        """Have the engine work on it while the caller prepares the next."""
        self._replicator.start(block)

    def finish(self) -> None:
        self._replicator.finish()

    def begin(self, *, rehearsal: bool = False) -> None:
        self.control(op.START, *[op.SAVE] * rehearsal)
        self.active, self._rehearsal = True, rehearsal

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
        self.control(op.CLEANUP, number=0)

    def evaluate(self, expression: str, *, number: int = NUMBER) -> str | None:
        """The value of a read-only SQL expression, as the open replica transaction sees the database."""
        text = f"EXECUTE BLOCK AS BEGIN RDB$SET_CONTEXT('USER_SESSION', '{_ANSWER}', {expression}); END"
        self.send([statement(text)], number=number)
        answer = self.database.value(f"SELECT RDB$GET_CONTEXT('USER_SESSION', '{_ANSWER}') FROM RDB$DATABASE")
        return None if answer is None else str(answer)

    def exists(self, table: str, condition: str, *, number: int = NUMBER) -> bool:
        """`table` is a quoted name."""
        return self.evaluate(f"IIF(EXISTS(SELECT 1 FROM {table} WHERE {condition}), 1, 0)", number=number) == "1"

    def evaluate_long(self, expression: str) -> str:
        """The same for a blob of ASCII text. It comes in slices, since the engine gives back 255 bytes at a time."""
        variable = f"'USER_SESSION', '{_ANSWER}' || N"
        text = f"""EXECUTE BLOCK AS DECLARE T BLOB SUB_TYPE TEXT CHARACTER SET ASCII; DECLARE N INTEGER = 0; BEGIN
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
