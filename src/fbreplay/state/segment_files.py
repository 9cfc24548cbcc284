"""Folders of the state directory that hold one committed transaction, as a small journal of their own."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from fbreplay.errors import FormatError
from fbreplay.journal.reader import Journal
from fbreplay.journal.segment import HEADER, Segment, pack_header
from fbreplay.planner.transactions import Fate, Transaction, rebuild
from fbreplay.state import files

_SEGMENT_SIZE = 1 << 30


def write_segments(folder: Path, source: uuid.UUID, blocks: Iterable[bytes]) -> None:
    """Write these blocks as `0001.journal` onwards. `source` is the primary's GUID."""
    rest = iter(blocks)
    sequence = 0
    block = next(rest, None)
    while block:
        sequence = sequence + 1
        length = HEADER.size
        with files.durable(folder / f"{sequence:04}.journal") as file:
            file.seek(length)
            while block and length < _SEGMENT_SIZE:
                length += file.write(block)
                block = next(rest, None)
            file.seek(0)
            file.write(pack_header(source, sequence, length))


def journal_in(folder: Path) -> Journal:
    return Journal(Segment.read(path) for path in folder.glob("*.journal"))


@contextmanager
def open_transaction(folder: Path) -> Iterator[tuple[Journal, Transaction]]:
    """Positions in it are those of the folder's own segments."""
    with journal_in(folder) as journal:
        first = next(journal.blocks(), None)
        transaction = first and rebuild(journal, first.transaction)
        in_a_row = list(journal.segments) == list(range(1, len(journal.segments) + 1))
        if not (transaction and in_a_row and transaction.fate is Fate.COMMITTED):
            raise FormatError(folder, 0, "a file of this entry is missing", "Restore the folder from a backup.")
        yield journal, transaction
