"""Blocks in, committed transactions out, in commit order."""

from collections.abc import Callable, Collection, Iterator, Mapping

from fbreplay.errors import InputError
from fbreplay.journal.operations import SequenceValue
from fbreplay.journal.position import describe
from fbreplay.journal.reader import Journal
from fbreplay.journal.segment import BEGINS, ENDS, Block
from fbreplay.planner.transactions import Fate, Transaction, ends_all

_SMALL_BLOCK = 1 << 14
_FEW = 64


class Commits:
    """Reads committed transactions from blocks.

    Every transaction that ends before `at` is dealt with. That holds whenever an error is raised, too."""

    def __init__(self, only: Collection[int], at: int = 0, starts: Mapping[int, int] | None = None) -> None:
        self.at = at
        self.starts = dict(starts or {})
        """The first block of each transaction that is open at `at`."""
        self._only = set(only)
        self._open: dict[int, Transaction] = {}
        self._read = self.oldest

    @property
    def oldest(self) -> int:
        return min(self.starts.values(), default=self.at)

    def read(self, journal: Journal, sequences: Callable[[list[SequenceValue]], None]) -> Iterator[Transaction]:
        """Go on to the journal's end. Sequence values are handed over after the commit that carries them."""
        for block in journal.blocks(self._read):
            number = block.transaction
            if block.at < self.at:  # before a restart
                if block.at >= self.starts.get(number, self.at):
                    self._absorb(journal, block)
            elif ends_all(block) and not (block.flags & BEGINS or 0 in self._open):
                self._open.clear()
                self.starts.clear()
            elif not self._only or number in self._only:
                transaction, values = self._absorb(journal, block)
                if transaction.fate is Fate.COMMITTED:
                    yield transaction
                if values:
                    sequences(values)
                if block.flags & ENDS:
                    del self._open[number]
                    self.starts.pop(number, None)
                elif number:
                    self.starts.setdefault(number, block.at)
            self._read = block.end
            self.at = max(self.at, block.end)

    def _absorb(self, journal: Journal, block: Block) -> tuple[Transaction, list[SequenceValue]]:
        number = block.transaction
        transaction = self._open.get(number)
        if transaction is None or block.flags & BEGINS:
            if transaction and number:
                message = f"Transaction {number} starts a second time at {describe(block.at)}."
                raise InputError(
                    message,
                    "The primary may have been restored from a backup. If so, export the segments from before and "
                    "after the restore separately.",
                )
            transaction = self._open[number] = Transaction(number, block.at >> 32)
        keep = block.end - block.at < _SMALL_BLOCK and not transaction.blocks and len(self._open) < _FEW
        return transaction, transaction.absorb(block, journal.operations(block, outline=not keep), keep=keep)
