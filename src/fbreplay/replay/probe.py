"""Tries blocks raw, as the server would, an operation at a time. Nothing here commits."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from fbreplay.engine.connection import refusal
from fbreplay.engine.failures import ConnectionLostError, EngineError, stale_key_error
from fbreplay.journal import operations as op
from fbreplay.journal.encoder import frame
from fbreplay.journal.operations import Control, Operation, Row, SequenceValue
from fbreplay.journal.position import Checkpoint, position
from fbreplay.journal.segment import BEGINS, BLOCK_HEADER, Block
from fbreplay.planner.netting import halves
from fbreplay.planner.plan import Planner
from fbreplay.planner.spill import Spill
from fbreplay.planner.transactions import Transaction, changes, rebuild
from fbreplay.records.formats import DecodeError
from fbreplay.replay.reshaped import misread_rows
from fbreplay.takeover.channel import SMALLEST_VALUE, statement
from fbreplay.takeover.faults import Fault
from fbreplay.takeover.lookup import Reach, Target
from fbreplay.takeover.takeover import Takeover
from fbreplay.takeover.writer import as_update

_LONG_BLOCK = 1 << 16


@dataclass(frozen=True, slots=True)
class Probed:
    """The first operation that fails, or else the one that a probe must not send."""

    block: Block
    operation: Operation
    error: EngineError | None


def probe(takeover: Takeover, start: Checkpoint) -> Probed | None:
    """Replay the open transactions, then go on from the position up to the first prepare, commit or SQL.

    A long block of plain rows goes whole. If it fails, all is sent again, and that block an operation at a time.
    """
    in_detail: set[int] = set()
    while True:
        try:
            return _probe(takeover, start, in_detail)
        except _BlockFailedError as failed:
            in_detail.add(failed.args[0])
        finally:
            takeover.channel.abandon()


class _BlockFailedError(Exception):
    """A block that was sent whole has failed. The argument is its position."""


class _UnsafeError(Exception):
    """The row cannot be sent as the server would send it, since even an undo might not take all back."""


def _probe(takeover: Takeover, start: Checkpoint, in_detail: set[int]) -> Probed | None:
    for block in _server_order(takeover, start):
        takeover.channel.number = block.transaction
        if block.end - block.at > _LONG_BLOCK and block.at not in in_detail and _send_whole(takeover, block):
            continue
        for operation in takeover.journal.operations(block, savepoints=True):
            if operation.tag == op.SQL and block.at < start.at:
                continue  # the server has run it before, and no row of an open transaction can depend on it
            if operation.tag in (op.PREPARE, op.COMMIT, op.SQL):
                # A savepoint does no harm, and fails as this would if the engine never saw the start.
                stand_in = Control(op.SAVE, block.transaction, operation.at)
                return Probed(block, operation, _send(takeover, stand_in))
            try:
                if error := _send(takeover, operation):
                    return Probed(block, operation, error)
            except _UnsafeError:
                return Probed(block, operation, None)
    return None


def _send_whole(takeover: Takeover, block: Block) -> bool:
    """False if it holds something that must not go as it is."""
    journal = takeover.journal
    channel = takeover.channel
    tags = {operation.tag for operation in journal.operations(block, outline=True)}
    if not tags.isdisjoint((op.PREPARE, op.COMMIT, op.SQL, op.SEQUENCE)):
        return False
    rows = [row for row in journal.operations(block) if isinstance(row, Row)]
    if takeover.facts.can_bugcheck or any(_moves_key(takeover, row) for row in rows):
        return False
    assert channel.guard
    (checks, _), *more = channel.guard.runs(rows)
    payload = journal.raw(block)[BLOCK_HEADER.size :]
    if more or bool(block.flags & BEGINS) != (payload[0] == op.START):
        return False

    def send() -> None:
        if block.flags & BEGINS:  # the checks need the transaction
            channel.control(op.START)
        channel.send(map(statement, checks))
        channel.forward(frame(block.transaction, payload[1:] if block.flags & BEGINS else payload))

    if refusal(send):
        raise _BlockFailedError(block.at)
    return True


def _server_order(takeover: Takeover, start: Checkpoint) -> Iterator[Block]:
    if start.open:
        history = takeover.journal.blocks(position(min(start.open.values()), 0), start.at)
        yield from (block for block in history if block.transaction in start.open)
    yield from takeover.journal.blocks(start.at)


def _send(takeover: Takeover, operation: Operation) -> EngineError | None:
    if isinstance(operation, SequenceValue):
        operation = replace(operation, value=SMALLEST_VALUE)
    if not isinstance(operation, Row):
        return refusal(lambda: takeover.channel.send([operation], isolate=False))
    row = operation
    try:
        return refusal(lambda: (_send_in_halves if _moves_key(takeover, row) else _send_row)(takeover, row))
    except DecodeError:
        raise _UnsafeError from None


def _moves_key(takeover: Takeover, row: Row) -> bool:
    return row.tag == op.UPDATE and takeover.keys.moves(row.table, row.old, row.new)


def _send_row(takeover: Takeover, row: Row) -> None:
    """Raises the engine's error. No savepoint is left open."""
    channel = takeover.channel
    target = takeover.lookup.target(row, row.old or row.new)
    if target and not row.old and target.table.lookup_key and takeover.facts.can_bugcheck:
        row = as_update(row, target)  # the guard cannot see a key that another open transaction holds
    error = refusal(lambda: channel.send([row], isolate=False))
    if target and error and error.is_alarm:
        channel.send([_checked(takeover, row, target)], isolate=False, guarded=False)
    elif error:
        raise error


def _checked(takeover: Takeover, row: Row, target: Target) -> Row:
    """For a row that has raised the guard's alarm: one that fares as it would, and that an undo takes back."""
    lookup = takeover.lookup
    if row.old:
        reach = lookup.reach(target)
        if reach is Reach.STALE:
            raise stale_key_error()
        if reach is Reach.RIGHT or lookup.engine_finds_nothing(target):
            return row
    elif not lookup.has_stale_entry(target) or not (lookup.holders(target) or lookup.unsearchable(target)):
        return row
    elif lookup.engine_finds_nothing(target) and not lookup.holders(target):
        return as_update(row, target)
    raise _UnsafeError


def _send_in_halves(takeover: Takeover, update: Row) -> None:
    """Even undone, an update of the key can put one committed row's values into another; see `planner.netting`.

    The second half is the update of a missing row. That inserts, and fails as the update would if a key is taken.
    """
    channel = takeover.channel
    (delete, insert) = halves(update)
    new = takeover.lookup.target(insert, insert.new)
    channel.control(op.SAVE)
    try:
        _send_row(takeover, delete)
        channel.control(op.RELEASE, op.SAVE)
        if new and (takeover.lookup.holders(new) or takeover.facts.can_bugcheck):
            old = takeover.lookup.target(update, update.old)
            if not (old and takeover.lookup.engine_finds_nothing(old)):
                raise _UnsafeError
            channel.send([update], isolate=False, guarded=False)
        else:
            _send_row(takeover, insert)
    except ConnectionLostError:
        raise
    except (EngineError, _UnsafeError):
        channel.control(op.UNDO)
        raise
    channel.control(op.RELEASE)


@dataclass(frozen=True, slots=True)
class Obstacle:
    """Why the server cannot be left to replay an open transaction."""

    transaction: int
    reason: str
    silent: bool
    """The server would not stop at it, but do harm."""
    fault: Fault | None = None


def try_open(takeover: Takeover, planner: Planner, transactions: Iterable[Transaction]) -> list[Obstacle]:
    """Try each open transaction inside the rehearsal that is open, and undo it."""
    obstacles = []
    for transaction in transactions:
        number = transaction.number
        journal = takeover.journal
        known = rebuild(journal, number, transaction.start) or transaction
        if number in planner.exclusions.transactions or any(
            map(planner.exclusions.covers, changes(transaction, journal))
        ):
            obstacles.append(Obstacle(number, "it contains a change that you asked fbreplay to leave out", silent=True))
        elif not transaction.whole:
            obstacles.append(
                Obstacle(number, "the segment in which it began is gone, so the server will stop at it", silent=False)
            )
        elif misread := next(misread_rows(takeover, transaction, takeover.ledger.checkpoint.at), None):
            reason = f"the server would give its rows wrong values, since {misread[0].table} has been altered"
            obstacles.append(Obstacle(number, reason, silent=True))
        elif found := _try(takeover, transaction, planner.plan(known).passing_inserts):
            obstacles.append(found)
    return obstacles


def _try(takeover: Takeover, transaction: Transaction, passing_inserts: Spill[int, bool]) -> Obstacle | None:
    channel = takeover.channel
    depth = 1
    channel.control(op.SAVE)
    try:
        for block in transaction.blocks:
            for operation in takeover.journal.operations(block, savepoints=True):
                if (
                    operation.tag < op.SAVE
                    or operation.tag == op.SQL
                    or (depth == 1 and operation.tag in (op.RELEASE, op.UNDO))
                ):
                    continue
                if obstacle := _try_operation(takeover, transaction.number, operation, passing_inserts):
                    return obstacle
                depth += {op.SAVE: 1, op.RELEASE: -1, op.UNDO: -1}.get(operation.tag, 0)
        return None
    except _UnsafeError:
        return None  # nothing is known against it, and the server would get this far without fbreplay too
    finally:
        channel.control(*[op.UNDO] * depth)


def _try_operation(
    takeover: Takeover, number: int, operation: Operation, passing_inserts: Spill[int, bool]
) -> Obstacle | None:
    if isinstance(operation, Row) and operation.at in passing_inserts:
        target = takeover.lookup.target(operation, operation.new)
        if target and takeover.lookup.holders(target):
            reason = (
                f"replaying it would overwrite a row of {operation.table} whose key the transaction used only for a "
                "short time"
            )
            return Obstacle(number, reason, silent=True)
    if error := _send(takeover, operation):
        return Obstacle(number, "the server's replay of it will fail", False, Fault(operation, error))
    return None
