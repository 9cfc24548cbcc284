"""The quarantine: what was left out, kept as small journals of its own so that it outlives its segments.

An entry is a folder with `entry.json` and one or more segments. It is written as `pending-ID` before the commit
that leaves its content out, and takes the name `ID` once that commit is certain.
"""

import shutil
import uuid
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fbreplay.errors import InputError
from fbreplay.journal.reader import Journal
from fbreplay.model.decisions import now
from fbreplay.model.plain import to_plain_dict
from fbreplay.planner.transactions import Transaction
from fbreplay.state import files, segment_files
from fbreplay.system import system

VERSION = 1
SKIPPED = "transaction"
SET_ASIDE = "set_aside"
OPERATIONS = "operations"
REPLACED = "replaced"
HELD = "held"
APPLIED = "applied"
DROPPED = "dropped"
_PENDING = "pending-"


@dataclass(frozen=True, slots=True, kw_only=True)
class QuarantineEntry:
    """The description of one entry, as its `entry.json` has it."""

    id: int
    transaction: int | None
    kind: str
    """A whole transaction, skipped or set aside; some operations of one; or rows that a fix has replaced."""
    reason: str
    source: str
    """The primary's GUID."""
    segment: int
    offset: int
    """Where the content began in the replica's journal."""
    operations: int
    tables: list[str]
    error: str | None = None
    cause: str | None = None
    depends_on: int | None = None
    """The transaction for whose lack this one was set aside."""
    status: str = HELD
    time: str = field(default_factory=now)
    whole: bool = True
    """False if a segment with a part of the transaction was gone."""
    last_block: list[int] | None = None
    """Segment and offset of the transaction's last block of data. Later changes to its rows come after that."""
    database: str | None = None
    """The replica's own GUID."""
    database_sequence: int | None = None
    unchanged_below: int | None = None
    """A row that a replica transaction with a lower number wrote has not changed since, in that same database."""
    formats: dict[str, int] = field(default_factory=dict)
    """The number of each table's newest format at the time that its rows were journalled."""
    applied_in: int | None = None
    """The replica transaction of its retry."""

    def to_json(self) -> dict[str, Any]:
        return to_plain_dict(self)


def read_entry(folder: Path) -> QuarantineEntry:
    path = folder / "entry.json"
    content = files.load_json(path, VERSION)
    if content is None:
        message = f"The quarantine in {folder.parent} has no entry {folder.name}."
        raise InputError(message, "See `fbreplay quarantine list`.")
    del content["version"]
    try:
        return QuarantineEntry(**content)
    except TypeError:
        raise files.damaged(path) from None


class Quarantine:
    """The quarantine of one state directory."""

    def __init__(self, state_dir: Path) -> None:
        self.path = state_dir / "quarantine"

    def ids(self) -> list[int]:
        return files.numbered(self.path)

    def next_id(self) -> int:
        return max(self.ids(), default=0) + 1

    def entries(self) -> list[QuarantineEntry]:
        return [self.entry(id) for id in self.ids()]

    def held(self) -> list[QuarantineEntry]:
        return [entry for entry in self.entries() if entry.status == HELD]

    def entry(self, id: int) -> QuarantineEntry:
        return read_entry(self.path / str(id))

    def journal(self, id: int) -> Journal:
        return segment_files.journal_in(self.path / str(id))

    def open(self, entry: QuarantineEntry) -> AbstractContextManager[tuple[Journal, Transaction]]:
        if entry.status == DROPPED:
            raise InputError(f"Entry {entry.id} was dropped, and its rows are gone.", "See `fbreplay quarantine list`.")
        return segment_files.open_transaction(self.path / str(entry.id))

    def settle(self, id: int, status: str, applied_in: int | None = None) -> None:
        """Harmless to repeat. The description always stays, so that no ID is used twice."""
        folder = self.path / str(id)
        entry = self.entry(id)
        if entry.status != DROPPED:
            settled = replace(entry, status=status, applied_in=applied_in or entry.applied_in)
            files.save_json(folder / "entry.json", VERSION, settled.to_json())
        with files.writing(folder):
            if status == DROPPED:
                for path in folder.glob("*.journal"):
                    system.remove(path)

    def stage(self, entry: QuarantineEntry, blocks: Iterable[bytes]) -> None:
        folder = self.path / f"{_PENDING}{entry.id}"
        with files.writing(folder):
            files.make_directory(folder)
            segment_files.write_segments(folder, uuid.UUID(entry.source), blocks)
            files.save_json(folder / "entry.json", VERSION, entry.to_json())

    def confirm(self, ids: Iterable[int]) -> None:
        """Harmless to repeat."""
        with files.writing(self.path):
            for id in ids:
                if not (self.path / str(id)).exists():
                    system.rename(self.path / f"{_PENDING}{id}", self.path / str(id))
                    system.sync_directory(self.path)

    def discard_pending(self) -> None:
        with files.writing(self.path):
            for name in files.names_in(self.path):
                if name.startswith(_PENDING):
                    shutil.rmtree(self.path / name)
