"""Which segments, blocks and operations to show."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from fbreplay.errors import InputError
from fbreplay.journal.operations import BlobPart, DamagedBlockError, Operation, Row
from fbreplay.journal.position import position
from fbreplay.journal.reader import Journal
from fbreplay.journal.segment import ENDS, Block, Segment
from fbreplay.journal.source import SourceDirectory
from fbreplay.planner.transactions import ends_all
from fbreplay.records.tables import spellings


@dataclass(slots=True)
class Shown:
    """Some or all of a block's operations. `journal` reads their blobs."""

    journal: Journal
    block: Block
    operations: list[Operation]


def find_segments(paths: Iterable[Path]) -> list[Segment]:
    """In sequence order. A directory gives the files that the server would take for segments."""
    found: dict[Path, Segment] = {}
    for path in paths:
        if path.is_dir():
            source = SourceDirectory.scan(path, option=None)
            if source.unusable:
                raise source.unusable[0]
            if not source.segments:
                raise InputError(f"{path} holds no segment.", "The server deletes segments that it has applied.")
            found |= {segment.path.absolute(): segment for segment in source.segments}
        else:
            found[path.absolute()] = Segment.read(path)
    return sorted(found.values(), key=lambda segment: (segment.guid, segment.sequence))


def transaction_at(segments: Iterable[Segment], sequence: int, offset: int) -> int:
    matches = [segment for segment in segments if segment.sequence == sequence]
    if not matches:
        raise InputError(f"None of these files is segment {sequence}.", "Give the directory that holds it.")
    at = position(sequence, min(offset, matches[0].length))
    for block in matches[0].blocks():
        if block.at <= at < block.end:
            return block.transaction
    message = f"Segment {sequence} has no block at offset {offset}; its blocks lie between 48 and {matches[0].length}."
    raise InputError(message, "Check the position.")


class Selection:
    """Picks the operations of some transactions and tables out of segments."""

    def __init__(self, transactions: Collection[int] = (), tables: Collection[str] = ()) -> None:
        """A table's name matches as given, or in capitals; in protocol 2, with or without its schema."""
        self._transactions = transactions
        self._tables = spellings(tables)
        self._blobs: dict[int, list[Shown]] = {}
        self._open: set[int] = set()

    def read(self, segment: Segment) -> Iterator[Shown]:
        """At damage, this gives all that comes before it, then raises."""
        with Journal([segment]) as journal:
            for block in journal.blocks():
                if not self._transactions or self._wants(block):
                    yield from self._read_block(journal, block)

    def _read_block(self, journal: Journal, block: Block) -> Iterator[Shown]:
        try:
            operations = journal.operations(block, savepoints=True)
        except DamagedBlockError as damage:
            yield from self._narrow(Shown(journal, block, damage.parsed))
            raise
        yield from self._narrow(Shown(journal, block, operations))

    def _wants(self, block: Block) -> bool:
        """The block that rolls back every open transaction belongs to each of them."""
        if ends_all(block):
            wanted = bool(self._open) or 0 in self._transactions
            self._open.clear()
            return wanted
        if block.transaction not in self._transactions:
            return False
        (self._open.discard if block.flags & ENDS else self._open.add)(block.transaction)
        return True

    def _narrow(self, shown: Shown) -> Iterator[Shown]:
        """Keep the tables' rows with their blobs, which may lie in earlier blocks."""
        if not self._tables:
            yield shown
            return
        number = shown.block.transaction
        earlier = self._blobs.pop(number, [])
        kept: list[Operation] = []
        blobs: list[Operation] = []
        for operation in shown.operations:
            if isinstance(operation, BlobPart):
                blobs.append(operation)
            elif isinstance(operation, Row):
                if self.has_table(operation.table, shown.block):
                    for held in earlier:
                        yield held
                        if held.journal is not shown.journal:
                            held.journal.close()
                    kept += [*blobs, operation]
                earlier = []
                blobs = []
        if kept:
            yield Shown(shown.journal, shown.block, kept)
        if (earlier or blobs) and not shown.block.flags & ENDS:
            self._blobs[number] = earlier
            if blobs:
                earlier.append(Shown(shown.journal, shown.block, blobs))

    def has_table(self, table: str, block: Block) -> bool:
        unqualified = table.partition(".")[2] if block.protocol == 2 else table
        return not self._tables or table in self._tables or unqualified in self._tables
