"""The rows that runs have chosen to insert, overwrite or delete, from which `undo` takes a run back.

Each commit has a folder, `kept/RUN/NUMBER`. It is written as `kept/pending` before the commit, and takes its name once
the commit is certain. `changes.json` lists the changes, and a small journal has an insert for each former row.
"""

import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from fbreplay.journal.operations import Row
from fbreplay.journal.reader import Journal
from fbreplay.planner.transactions import changes as changes_of
from fbreplay.state import files, segment_files
from fbreplay.system import system

VERSION = 1


@dataclass(frozen=True, slots=True)
class KeptChange:
    """What a run did to one row."""

    table: str
    layout: str
    """A digest of the table's newest format at the time. The former row is in that format."""
    has_former: bool
    """The run replaced or deleted a row, which is the next insert of the folder's journal."""
    written: str | None
    """The record image that the run wrote, in hexadecimal. None for a delete."""
    blob_hashes: dict[str, str]
    """By field id, the SHA-256 of each blob and array that the run wrote."""


@dataclass(frozen=True, slots=True)
class KeptCommit:
    """The changes that one commit has made by choice, in their order."""

    replica_transaction: int
    database: str
    database_sequence: int
    """The replica's GUID and replication sequence, which show whether another copy has replaced it since."""
    changes: list[KeptChange]


class KeptRows:
    """The kept rows of one state directory. A commit is named RUN/NUMBER."""

    def __init__(self, state_dir: Path) -> None:
        self.path = state_dir / "kept"
        self._pending = self.path / "pending"

    def commits(self, run: str) -> list[str]:
        """The oldest comes first."""
        return [f"{run}/{number}" for number in files.numbered(self.path / run)]

    def stage(self, run: str, source: uuid.UUID, commit: KeptCommit, former_rows: Iterable[bytes]) -> str:
        """`former_rows` are the blocks of the journal. Returns the commit's name."""
        self.discard_pending()
        with files.writing(self._pending):
            files.make_directory(self._pending)
            segment_files.write_segments(self._pending, source, former_rows)
            files.save_json(self._pending / "changes.json", VERSION, asdict(commit))
        return f"{run}/{max(files.numbered(self.path / run), default=0) + 1}"

    def confirm(self, name: str) -> None:
        """Harmless to repeat."""
        folder = self.path / name
        with files.writing(folder):
            if not folder.exists():
                files.make_directory(folder.parent)
                system.rename(self._pending, folder)
                system.sync_directory(folder.parent)

    def discard_pending(self) -> None:
        with files.writing(self._pending):
            if self._pending.exists():
                shutil.rmtree(self._pending)

    def read(self, name: str) -> KeptCommit:
        path = self.path / name / "changes.json"
        content = files.load_json(path, VERSION) or {}
        try:
            changes = [KeptChange(**each) for each in content["changes"]]
            return KeptCommit(
                int(content["replica_transaction"]), content["database"], content["database_sequence"], changes
            )
        except (KeyError, TypeError, ValueError):
            raise files.damaged(path) from None

    @contextmanager
    def open_former_rows(self, name: str, expected: int) -> Iterator[tuple[Journal, list[Row]]]:
        """The commit's former rows as inserts, and the journal that has their blobs."""
        with segment_files.open_transaction(self.path / name) as (journal, transaction):
            rows = [change for change in changes_of(transaction, journal) if isinstance(change, Row)]
            if len(rows) != expected:
                raise files.damaged(self.path / name)
            yield journal, rows
