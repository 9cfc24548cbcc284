"""Tries blocks raw, as the server would, an operation at a time. Nothing here commits."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from fbreplay.applier.channel import NUMBER, SMALLEST_VALUE, refusal, statement
from fbreplay.applier.faults import Fault
from fbreplay.applier.guard import colliding_key
from fbreplay.applier.takeover import Takeover
from fbreplay.engine.failures import EngineError
from fbreplay.journal import operations as op
from fbreplay.journal.operations import Control, Operation, Row, SequenceValue
from fbreplay.journal.position import Checkpoint, position
from fbreplay.journal.segment import BEGINS, Block
from fbreplay.planner.netting import halves
from fbreplay.planner.plan import Planner
from fbreplay.planner.spill import Spill
from fbreplay.planner.transactions import Transaction, changes, rebuild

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
    pass


def _probe(takeover: Takeover, start: Checkpoint, in_detail: set[int]) -> Probed | None:
    for block in _server_order(takeover, start):
        if block.end - block.at > _LONG_BLOCK and block.at not in in_detail and _send_whole(takeover, block):
            continue
        for operation in takeover.journal.operations(block, savepoints=True):
            if operation.tag == op.SQL and block.at < start.at:
                continue  # the server has run it before, and no row of an open transaction can depend on it
            if operation.tag in (op.PREPARE, op.COMMIT, op.SQL):
                # A savepoint does no harm, and fails as this would if the engine never saw the start.
                stand_in = Control(op.SAVE, block.transaction, operation.at)
                return Probed(block, operation, _send(takeover, stand_in, block.transaction))
            if error := _send(takeover, operation, block.transaction):
                return Probed(block, operation, error)
    return None


def _send_whole(takeover: Takeover, block: Block) -> bool:
    """False if it holds something that must not go as it is."""
    journal, channel = takeover.journal, takeover.channel
    tags = {operation.tag for operation in journal.operations(block, outline=True)}
    if not tags.isdisjoint((op.PREPARE, op.COMMIT, op.SQL, op.SEQUENCE)):
        return False
    rows = journal.operations(block) if tags & {op.UPDATE, op.DELETE} else []
    if any(isinstance(row, Row) and _moves_key(takeover, row) for row in rows):
        return False
    if checks := [statement(text) for text in channel.checks(rows)]:
        if block.flags & BEGINS:  # there is no transaction yet to run them in
            return False
        if refusal(lambda: channel.send(checks, number=block.transaction)):
            raise _BlockFailedError(block.at)
    if refusal(lambda: channel.forward(journal.raw(block))):
        raise _BlockFailedError(block.at)
    return True


def _server_order(takeover: Takeover, start: Checkpoint) -> Iterator[Block]:
    if start.open:
        history = takeover.journal.blocks(position(min(start.open.values()), 0), start.at)
        yield from (block for block in history if block.transaction in start.open)
    yield from takeover.journal.blocks(start.at)


def _send(takeover: Takeover, operation: Operation, number: int) -> EngineError | None:
    if isinstance(operation, SequenceValue):
        operation = replace(operation, value=SMALLEST_VALUE)
    if isinstance(operation, Row) and _moves_key(takeover, operation):
        return _send_in_halves(takeover, operation, number)
    return refusal(lambda: takeover.channel.send([operation], isolate=False, number=number))


def _moves_key(takeover: Takeover, row: Row) -> bool:
    return row.tag == op.UPDATE and takeover.keys.moves(row.table, row.old, row.new)


def _send_in_halves(takeover: Takeover, update: Row, number: int) -> EngineError | None:
    """Even undone, an update of the key can put one committed row's values into another; see `planner.netting`.

    Where the new key is taken, the update itself follows the delete: it finds no row, inserts, and so fails.
    """
    channel, (delete, insert) = takeover.channel, halves(update)

    def send() -> None:
        channel.send([delete], number=number)
        channel.send([update if colliding_key(takeover, insert, number) else insert], number=number)

    if error := refusal(send):
        refusal(lambda: channel.control(op.UNDO, number=number))
    return error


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
        number, journal = transaction.number, takeover.journal
        known = rebuild(journal, number, transaction.start) or transaction
        if number in planner.exclusions.transactions or any(
            map(planner.exclusions.covers, changes(transaction, journal))
        ):
            obstacles.append(Obstacle(number, "it holds something that is to be left out", silent=True))
        elif not transaction.whole:
            obstacles.append(Obstacle(number, "its start is gone, so the server will stop at it", silent=False))
        elif found := _try(takeover, transaction, planner.plan(known).passing_inserts):
            obstacles.append(found)
    return obstacles


def _try(takeover: Takeover, transaction: Transaction, passing_inserts: Spill[int, bool]) -> Obstacle | None:
    channel, depth = takeover.channel, 1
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
                if (
                    isinstance(operation, Row)
                    and operation.at in passing_inserts
                    and colliding_key(takeover, operation)
                ):
                    reason = (
                        f"replaying it would overwrite a row of {operation.table} whose key it held only in passing"
                    )
                    return Obstacle(transaction.number, reason, silent=True)
                if error := _send(takeover, operation, NUMBER):
                    return Obstacle(
                        transaction.number, "the server's replay of it will fail", False, Fault(operation, error)
                    )
                depth += {op.SAVE: 1, op.RELEASE: -1, op.UNDO: -1}.get(operation.tag, 0)
        return None
    finally:
        channel.control(*[op.UNDO] * depth)
