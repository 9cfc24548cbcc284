"""A source transaction, rebuilt from its blocks and indexed by position rather than held in memory."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple, Protocol

from fbreplay.errors import RefusedError
from fbreplay.journal import operations as op
from fbreplay.journal.operations import BlobPart, Change, Control, Operation, Repeats, Row, SequenceValue, Statement
from fbreplay.journal.position import END, Checkpoint, describe, position
from fbreplay.journal.segment import BEGINS, BLOCK_HEADER, ENDS, Block
from fbreplay.records.strips import Strip


class Blocks(Protocol):
    """What the planner needs of a journal."""

    def blocks(self, start: int = 0, stop: int = END) -> Iterator[Block]: ...

    def operations(self, block: Block, *, savepoints: bool = False, outline: bool = False) -> list[Operation]: ...


class Fate(Enum):
    """How a transaction has ended, as far as the journal shows."""

    OPEN = "open"
    COMMITTED = "committed"
    ROLLED_BACK = "rolled back"


@dataclass(slots=True)
class Transaction:
    """A transaction of the primary: its blocks, and a summary of what they hold."""

    number: int
    first_segment: int
    whole: bool = False
    """Its start and all of its blocks since are at hand."""
    fate: Fate = Fate.OPEN
    end: int = END
    """The position of the block that ends it."""
    blocks: list[Block] = field(default_factory=list)
    last_data: int = 0
    """The position of its last block with rows or SQL. The primary writes that block just before it commits."""
    rows: int = 0
    statements: int = 0
    has_undo: bool = False
    has_blobs: bool = False
    written: set[str] = field(default_factory=set)
    """Tables with an insert or update."""
    erased: set[str] = field(default_factory=set)
    """Tables with a delete or update."""
    rewritten: set[str] = field(default_factory=set)
    """Tables in which it may change a key, or one row twice."""
    parsed: dict[int, list[Change]] = field(default_factory=dict)
    """Blocks that need not be parsed again, by position."""

    def absorb(self, block: Block, operations: list[Operation], *, keep: bool = False) -> list[SequenceValue]:
        """Take in the next block. Return its sequence values, which belong to no transaction.

        Unless the operations are to be kept, their outline serves.
        """
        self.whole |= bool(block.flags & BEGINS)
        self.blocks.append(block)
        changes: list[Change] = []
        sequences = []
        written = self.written
        committed = False
        statements = 0
        for operation in operations:
            if type(operation) is Row:
                changes.append(operation)
                if operation.old:
                    self.erased.add(operation.table)
                    if operation.new or operation.table in written:
                        self.rewritten.add(operation.table)
                if operation.new:
                    written.add(operation.table)
            elif isinstance(operation, Control):
                if type(operation) is Repeats:
                    self.rows += operation.count
                committed |= operation.tag == op.COMMIT
                self.has_undo |= operation.tag == op.UNDO
            elif isinstance(operation, SequenceValue):
                sequences.append(operation)
            elif isinstance(operation, Statement):
                changes.append(operation)
                statements += 1
            else:
                self.has_blobs = True
        self.statements += statements
        self.rows += len(changes) - statements
        if changes:
            self.last_data = block.at
        if keep or not changes:
            self.parsed[block.at] = changes
        if block.flags & ENDS:
            self.finish(Fate.COMMITTED if committed else Fate.ROLLED_BACK, block)
        return sequences

    def finish(self, fate: Fate, block: Block) -> None:
        self.fate = fate
        self.end = block.at

    @property
    def start(self) -> int:
        return self.blocks[0].at if self.blocks else self.end


def rebuild(journal: Blocks, number: int, start: int = 0) -> Transaction | None:
    """One transaction, from `start` to its end or to the end of the journal."""
    return next(rebuild_each(journal, Checkpoint(start), [number]), None)


def rebuild_each(journal: Blocks, start: Checkpoint, numbers: Iterable[int]) -> Iterator[Transaction]:
    """These transactions as they end, and then those that stay open. It takes one pass, which stops at the last."""
    firsts = {number: position(start.open[number], 0) if number in start.open else start.at for number in numbers}
    begun: dict[int, Transaction] = {}
    for block in journal.blocks(min(firsts.values(), default=END)):
        number = block.transaction
        ended = []
        if block.at >= firsts.get(number, END):
            found = begun.get(number) or begun.setdefault(number, Transaction(number, block.at >> 32))
            found.absorb(block, journal.operations(block, outline=True))
            if found.fate is not Fate.OPEN:
                ended = [found]
        elif ends_all(block):
            ended = list(begun.values())
            for found in ended:
                found.finish(Fate.ROLLED_BACK, block)
        for found in ended:
            del firsts[found.number], begun[found.number]
            yield found
        if not firsts:
            return
    yield from begun.values()


def ends_all(block: Block) -> bool:
    """After a crash, the primary rolls back all that were open with one block of transaction 0."""
    return not block.transaction and bool(block.flags & ENDS)


class Undone:
    """The stretches of a transaction that it undid by savepoint."""

    def __init__(self, transaction: Transaction, journal: Blocks, *, forgiving: bool = False) -> None:
        self.stretches: list[tuple[int, int]] = []
        starts: list[int] = []
        if transaction.has_undo:
            for block in transaction.blocks:
                for operation in journal.operations(block, savepoints=True, outline=True):
                    if operation.tag == op.SAVE:
                        starts.append(operation.at)
                    elif operation.tag == op.RELEASE and starts:
                        starts.pop()
                    elif operation.tag == op.UNDO:
                        if not (starts or forgiving) and transaction.whole and transaction.fate is Fate.COMMITTED:
                            raise _unbalanced(operation)
                        self._add(starts.pop() if starts else 0, operation.at)

    def _add(self, start: int, end: int) -> None:
        while self.stretches and self.stretches[-1][0] >= start:
            self.stretches.pop()
        self.stretches.append((start, end))

    def __contains__(self, at: int) -> bool:
        index = bisect_right(self.stretches, (at, END))
        return index > 0 and at < self.stretches[index - 1][1]


def _unbalanced(undo: Operation) -> RefusedError:
    return RefusedError(
        f"Transaction {undo.transaction} undoes a savepoint that it never started, at {describe(undo.at)}, so "
        "fbreplay cannot tell which of its changes the primary kept.",
        f"Leave it out with --skip {undo.transaction}, and compare its tables with the primary's.",
    )


def changes_by_block(transaction: Transaction, journal: Blocks, undone: Undone | None = None) -> Iterator[list[Change]]:
    """For each of its blocks, the rows and SQL that no savepoint undid; each row comes with its blobs."""
    if transaction.has_undo and undone is None:
        undone = Undone(transaction, journal)
    pending: dict[tuple[int, int], list[BlobPart]] = {}
    for block in transaction.blocks:
        changes = None if transaction.has_blobs else transaction.parsed.get(block.at)
        if changes is None:
            operations = journal.operations(block)
            if transaction.has_blobs:
                _hand_out_blobs(operations, pending)
            changes = [operation for operation in operations if isinstance(operation, Row | Statement)]
        yield [change for change in changes if change.at not in undone] if undone and undone.stretches else changes


def changes(
    transaction: Transaction, journal: Blocks, undone: Undone | None = None, *, forgiving: bool = False
) -> Iterator[Change]:
    """`forgiving` is for showing a transaction, never for sending it: it takes savepoints that do not add up."""
    if forgiving:
        undone = Undone(transaction, journal, forgiving=True)
    for run in changes_by_block(transaction, journal, undone):
        yield from run


class Images(NamedTuple):
    """The old and the new images of rows that have one table, one kind and the same lengths."""

    table: str
    at: Sequence[int]
    old: Strip | None
    new: Strip | None


def images_in(transaction: Transaction, journal: Blocks) -> Iterator[Images]:
    """Those of all its rows, undone ones too, in no order. This is much cheaper than `changes` for a large one."""
    return images_in_blocks(transaction, transaction.blocks, journal)


def images_in_blocks(transaction: Transaction, blocks: Iterable[Block], journal: Blocks) -> Iterator[Images]:
    alike: defaultdict[tuple[str, int, int], list[Row]] = defaultdict(list)
    for block in blocks:
        parsed = transaction.parsed.get(block.at)
        for item in journal.operations(block, outline=True) if parsed is None else parsed:
            if type(item) is Row:
                alike[item.table, len(item.old), len(item.new)].append(item)
            elif type(item) is Repeats:
                yield from _images_of(item, block.at + BLOCK_HEADER.size)
        if parsed is None:  # only rows that are in memory anyway wait for those of the next block
            yield from _joined(alike)
            alike.clear()
    yield from _joined(alike)


def _joined(alike: dict[tuple[str, int, int], list[Row]]) -> Iterator[Images]:
    for (table, old_length, new_length), rows in alike.items():
        old = Strip.of([row.old for row in rows]) if old_length else None
        new = Strip.of([row.new for row in rows]) if new_length else None
        yield Images(table, [row.at for row in rows], old, new)


def _images_of(repeats: Repeats, base: int) -> Iterator[Images]:
    """`base` is the position of its payload."""
    payload = repeats.payload

    def strip(starts: Sequence[int], offset: int, like: bytes) -> Strip | None:
        if not like:
            return None
        if isinstance(starts, range):
            return Strip(payload, _shifted(starts, offset), len(like))
        return Strip.of([payload[start + offset : start + offset + len(like)] for start in starts])

    row = repeats.like
    old, new = repeats.image_offsets
    for starts in (repeats.starts, *repeats.stretches):
        at = _shifted(starts, base) if isinstance(starts, range) else [base + start for start in starts]
        yield Images(row.table, at, strip(starts, old, row.old), strip(starts, new, row.new))


def _shifted(starts: range, by: int) -> range:
    return range(starts.start + by, starts.stop + by, starts.step)


def committed_ddl(transaction: Transaction, journal: Blocks) -> list[Statement]:
    if not (transaction.statements and transaction.fate is Fate.COMMITTED):
        return []
    return [change for change in changes(transaction, journal, forgiving=True) if isinstance(change, Statement)]


def _hand_out_blobs(operations: list[Operation], pending: dict[tuple[int, int], list[BlobPart]]) -> None:
    for operation in operations:
        if isinstance(operation, BlobPart):
            parts = pending.setdefault((operation.high, operation.low), [])
            if parts and parts[-1].closed:  # some versions send a blob twice, which the engine cannot take
                parts.clear()
            parts.append(operation)
        elif isinstance(operation, Row) and operation.new:
            operation.blobs = tuple(part for parts in pending.values() if parts[-1].closed for part in parts)
            pending.clear()
