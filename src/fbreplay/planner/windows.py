"""Cuts the journal into windows: runs of whole transactions after which a replica may commit."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field

from fbreplay.journal.operations import SequenceValue
from fbreplay.journal.position import END, Checkpoint, position, segment_of
from fbreplay.journal.segment import ENDS, Block, DamagedSegmentError
from fbreplay.planner.transactions import Blocks, Fate, Transaction, ends_all

_LONGEST_KEPT = 1 << 16
"""A longer block is only outlined at first; it is parsed in full while the engine works on the one before."""


@dataclass(frozen=True, slots=True)
class Limits:
    """The sizes at which a window ends.

    A window ends at the first quiet place past these sizes, and at any safe place past twice these.
    """

    size: int = 2 << 20
    transactions: int = 2_500
    long_blocks: int = 256 << 20
    """In a stretched window, their bytes count against this, and not against `size`."""


@dataclass(slots=True)
class Window:
    """The transactions that end in a stretch of the journal, and those that are still open after it."""

    ended: list[Transaction] = field(default_factory=list)
    sequences: list[SequenceValue] = field(default_factory=list)
    size: int = 0
    long_blocks: int = 0
    """The bytes of those blocks, which `size` leaves out."""
    is_stretched: bool | None = None
    """It would have ended by now, but its transactions are light. None until that matters."""
    has_ddl: bool = False
    after: Checkpoint = field(default_factory=lambda: Checkpoint(0))
    held_back: list[Transaction] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Entanglement:
    """Two transactions that no commit may part.

    `dependent` has ended, but uses a row or reshapes a table that `held_back` changed, and that has not ended.
    """

    held_back: Transaction
    dependent: Transaction
    table: str


class EntangledError(Exception):
    """The journal ends where a commit would part two transactions that belong together."""

    def __init__(self, entanglement: Entanglement) -> None:
        self.entanglement = entanglement


FindEntanglement = Callable[[Window], Entanglement | None]


class Scanner:
    """Reads on from a checkpoint, after catching up on the transactions that were open there."""

    def __init__(self, journal: Blocks, start: Checkpoint, lost: Callable[[int, int], bool] | None = None) -> None:
        """`lost` tells whether any segment from one number up to another is missing."""
        self._journal = journal
        self._start = start
        self.eager = False
        """Set between windows: end the next one as soon as a transaction ends."""
        self.unreported: list[Transaction] = []
        """The transactions that have ended since the last window."""
        self.open = {number: Transaction(number, first) for number, first in start.open.items()}
        if start.open:
            for block in journal.blocks(position(min(start.open.values()), 0), start.at):
                if block.transaction in self.open and not block.flags & ENDS:
                    self.open[block.transaction].absorb(block, journal.operations(block, outline=True))
        for transaction in self.open.values():
            if lost and lost(transaction.first_segment, segment_of(start.at)):
                transaction.whole = False

    def windows(
        self,
        limits: Limits,
        stop: int = END,
        entangled: FindEntanglement | None = None,
        is_light: Callable[[Transaction], bool] = lambda _: False,
    ) -> Iterator[Window]:
        """Raise EntangledError if the last window cannot stand without a transaction that is open at `stop`.

        A window is stretched over several large transactions only if `is_light` holds for all of its transactions.
        """
        window = Window()
        at = self._start.at
        budget = 1
        for block in self._journal.blocks(at, stop):
            at = block.end
            self.unreported = window.ended
            is_long = _is_long(block)
            if is_long:
                window.long_blocks += block.end - block.at
            else:
                window.size += block.end - block.at
            for transaction in self._absorb(block, window, keep=not is_long and window.size <= 2 * limits.size):
                ddl = transaction.statements > 0 and transaction.fate is Fate.COMMITTED
                is_heavy = bool(window.is_stretched) and not is_light(transaction)
                if (ddl or is_heavy) and window.ended and self._closes(window, block.at, entangled):
                    sequences = [value for value in window.sequences if value.at > block.at]
                    del window.sequences[len(window.sequences) - len(sequences) :]
                    yield window
                    length = sum(each.end - each.at for each in transaction.blocks) if is_heavy else 0
                    window = Window(sequences=sequences, size=length)
                    budget = 1
                del self.open[transaction.number]
                window.ended.append(transaction)
                window.has_ddl |= ddl
                if is_heavy:
                    window.is_stretched = False
            if not block.flags & ENDS:
                continue
            if window.is_stretched is None and window.long_blocks and window.size + window.long_blocks >= limits.size:
                window.is_stretched = all(map(is_light, window.ended))
            fullness = _fullness(window, limits)
            if window.has_ddl or self.eager or fullness >= (2 * budget if self.open else 1):
                if self._closes(window, at, entangled):
                    yield window
                    window = Window()
                    budget = 1
                else:
                    budget += not window.has_ddl
        if window.size or window.long_blocks or window.ended:
            self._describe(window, at)
            if entangled and (found := entangled(window)):
                raise EntangledError(found)
            yield window

    def _absorb(self, block: Block, window: Window, *, keep: bool) -> list[Transaction]:
        """Return the transactions that this block ends."""
        operations = self._journal.operations(block, outline=not keep)
        if not block.transaction:
            window.sequences += [operation for operation in operations if isinstance(operation, SequenceValue)]
            ended = list(self.open.values()) if ends_all(block) else []
            for transaction in ended:
                transaction.finish(Fate.ROLLED_BACK, block)
            return ended
        found = self.open.get(block.transaction)
        if found is None:
            found = self.open[block.transaction] = Transaction(block.transaction, segment_of(block.at))
        window.sequences += found.absorb(block, operations, keep=keep)
        return [] if found.fate is Fate.OPEN else [found]

    def _closes(self, window: Window, at: int, entangled: FindEntanglement | None) -> bool:
        self._describe(window, at)
        if entangled and window.held_back and entangled(window):
            return False
        for transaction in window.held_back:
            transaction.parsed = {at: changes for at, changes in transaction.parsed.items() if not changes}
        return True

    def _describe(self, window: Window, at: int) -> None:
        window.held_back = list(self.open.values())
        begun = (transaction for transaction in window.held_back if not transaction.blocks or transaction.start < at)
        window.after = Checkpoint(at, {transaction.number: transaction.first_segment for transaction in begun})


def _is_long(block: Block) -> bool:
    return block.end - block.at >= _LONGEST_KEPT


def _fullness(window: Window, limits: Limits) -> float:
    by_count = len(window.ended) / limits.transactions
    if window.is_stretched:
        return max(by_count, window.size / limits.size, window.long_blocks / limits.long_blocks)
    return max(by_count, (window.size + window.long_blocks) / limits.size)


def transactions_from(journal: Blocks, start: Checkpoint, stop: int = END) -> Generator[Transaction, None, bool]:
    """The transactions that end, in that order, then the open ones. Returns whether damage cut the list short."""
    scanner = None
    damaged = False
    try:
        scanner = Scanner(journal, start)
        for window in scanner.windows(Limits(), stop):
            yield from window.ended
            scanner.unreported = []
    except DamagedSegmentError:
        damaged = True
        yield from scanner.unreported if scanner else ()
    yield from scanner.open.values() if scanner else ()
    return damaged
