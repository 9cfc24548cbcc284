"""The changes of a run that are still to be taken back, from the newest to the oldest."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from fbreplay.journal import operations as op
from fbreplay.journal.operations import BlobPart, Row
from fbreplay.journal.reader import Journal
from fbreplay.state.kept_rows import KeptChange, KeptCommit, KeptRows
from fbreplay.takeover.channel import NUMBER, foreign_blob


@dataclass(frozen=True, slots=True)
class Change:
    """What a run did to one row."""

    name: str
    """The number of its commit in the run, and its own number in that commit, such as 2:17."""
    kept: KeptChange
    commit: KeptCommit
    former: Row | None
    """The row that the run replaced or deleted, as an insert."""

    @property
    def written(self) -> Row | None:
        """The row that the run wrote, as an insert with no blobs."""
        image = self.kept.written
        return Row(op.INSERT, NUMBER, 0, self.kept.table, b"", bytes.fromhex(image)) if image else None


def changes_of(kept: KeptRows, run: str, passed_over: Collection[str]) -> Iterator[Change]:
    """`passed_over` has the names of changes that are not wanted."""
    for commit_name in reversed(kept.commits(run)):
        commit = kept.read(commit_name)
        expected = sum(change.has_former for change in commit.changes)
        with kept.open_former_rows(commit_name, expected) as (journal, rows):
            for number, change in reversed(list(enumerate(commit.changes, 1))):
                former = rows.pop() if change.has_former else None
                name = f"{commit_name.rpartition('/')[2]}:{number}"
                if name not in passed_over:
                    yield Change(name, change, commit, former and _with_blobs(former, journal))


def _with_blobs(row: Row, journal: Journal) -> Row:
    """Read them now, since the row may have to wait until its journal is closed."""

    def held(part: BlobPart) -> BlobPart:
        content = journal.blob(part)
        return foreign_blob(part, lambda _: content)

    return replace(row, blobs=tuple(map(held, row.blobs)))
