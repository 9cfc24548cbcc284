"""Judges what a command did to the replica's rows. It imports nothing from fbreplay.

The replica may be wrong before a command, so no rule asks for it to equal the primary. Each rule gives a row's exact
values a least and a most number of copies. Fewer is a lost row; more is a doubled, revived or garbled one.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from soak.reading import Contents, Row, Rows
from soak.timeline import Commit, Timeline

Family = tuple
"""One row of the primary through all of its changes. With no key, equal rows are one family."""


@dataclass(frozen=True)
class Snapshot:
    """The replica at one moment."""

    contents: Contents
    catalog: frozenset[str]
    control: bytes
    segments: frozenset[str]
    fenced: bool
    position: int
    entries: tuple[dict, ...]
    """The descriptions of the quarantine's entries that hold changes of the primary."""

    @property
    def rows(self) -> Rows:
        return self.contents.rows

    def transactions(self, status: str) -> set[int]:
        return {entry["transaction"] for entry in self.entries if entry["status"] == status}


@dataclass(frozen=True)
class Offence:
    row: Row
    found: int
    least: int
    most: int

    def __str__(self) -> str:
        word = "lost" if self.found < self.least else "extra"
        return f"{word}: {self.row}; copies {self.found}, allowed {self.least} to {self.most}"


class Oracle:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._spoilt: set[Family] = set()
        """Families that went wrong in a way that no quarantine entry records, so that no retry has to mend them."""

    def looked(self, before: Snapshot, after: Snapshot) -> list[str]:
        """Promise 1: nothing changes."""
        changes = [str(offence) for offence in _outside(after.rows, [before.rows])]
        changes += [f"changed: {field}" for field in before.contents.fields ^ after.contents.fields]
        changes += [f"changed: {line}" for line in before.catalog ^ after.catalog]
        changes += [f"came or went: {name}" for name in before.segments ^ after.segments]
        if before.control != after.control:
            changes.append("the control file changed")
        return changes

    def equals(self, wanted: Snapshot, after: Snapshot) -> list[str]:
        return [str(offence) for offence in _outside(after.rows, [wanted.rows])]

    def replayed(self, before: Snapshot, after: Snapshot, *, finished: bool) -> list[str]:
        """Promise 2: each row is as the primary had it at the position reached, or no more wrong than it had to be.

        A run that did not finish may have fetched a parent in a version that the rest of its backlog leads to. If
        that backlog deletes the parent, the content of its blobs is nowhere to be had.
        """
        offences = self._replay_offences(before, after, set())
        if not finished:
            later = self._timeline.commits[after.position :]
            coming = _families(commit.added for commit in later)
            going = {row._replace(blobs=()) for commit in later for row in commit.removed}
            offences = [
                one for one in offences if one.found < one.least or not (_family(one.row) in coming or one.row in going)
            ]
        return self._report(offences, before, after)

    def retried(self, before: Snapshot, after: Snapshot) -> list[str]:
        """A retry moves rows only towards the primary's. Once all entries for a row are in, it equals the primary's."""
        primary = self._timeline.at(after.position).rows
        held = self._commits(after.transactions("held"))
        applied = self._commits(after.transactions("applied"))
        # An entry that is still held may be all that leads from a row's present values to the primary's.
        floor = (before.rows & primary) - sum((commit.added for commit in held), Rows())
        ceiling = (before.rows | primary) + sum((commit.removed for commit in held), Rows())
        settled = _families(commit.touched for commit in applied) - _families(commit.touched for commit in held)
        offences = [one for one in _outside(after.rows, [floor, ceiling]) if _family(one.row) not in settled]
        offences += [one for one in _outside(after.rows, [primary]) if _family(one.row) in settled]
        spoilt = self._spoilt | _unpublished(self._timeline.commits)
        return self._report([one for one in offences if _family(one.row) not in spoilt], before, after)

    def fixed(self, before: Snapshot, after: Snapshot) -> list[str]:
        """`verify --fix` moves rows only towards the primary's."""
        bounds = [before.rows, self._timeline.at(after.position).rows]
        return self._report(_outside(after.rows, bounds), before, after)

    def note_replay(self, before: Snapshot, after: Snapshot) -> int:
        """Remember the rows that a replay spoilt, beyond what it put into the quarantine. Returns how many."""
        offences = self._replay_offences(before, after, after.transactions("held"))
        self._spoilt |= {_family(offence.row) for offence in offences}
        return len(offences)

    def note_changes(self, before: Snapshot, after: Snapshot) -> None:
        """Remember the rows that a user has written on the replica."""
        self._spoilt |= _families([before.rows - after.rows, after.rows - before.rows])

    def note_discards(self, after: Snapshot) -> None:
        """Remember all wrong rows, after a command that was told to drop changes with no entry for them."""
        primary = self._timeline.at(after.position).rows
        self._spoilt |= _families([primary - after.rows, after.rows - primary])

    def _replay_offences(self, before: Snapshot, after: Snapshot, left_out: set[int]) -> list[Offence]:
        commits = self._timeline.commits[before.position : after.position]
        published = [commit for commit in commits if commit.published]
        sent = [commit for commit in published if commit.transaction not in left_out]
        primary = self._timeline.at(after.position).rows
        bounds = [primary, _replay(before.rows, published), _replay(before.rows, sent)]
        # An update does not carry the blobs that it leaves alone, so a row that was wrong can keep a wrong blob.
        start = self._timeline.at(before.position).rows
        unsent = [commit.touched for commit in commits if commit not in sent]
        wrong = _blob_owners([start - before.rows, before.rows - start, *unsent])
        stale = wrong & _blob_owners(commit.removed for commit in published)
        bounds = [_without_blobs(rows, stale) for rows in bounds]
        return _outside(_without_blobs(after.rows, stale), bounds)

    def _report(self, offences: list[Offence], before: Snapshot, after: Snapshot) -> list[str]:
        """Leave out what no command can be held to."""
        # The primary's present row is all that there is to go by, where a later change to it is in no journal.
        hidden = _unpublished(self._timeline.commits[after.position :])
        # The engine misreads rows once a column is defined in another way than on the primary.
        ours = {(field.table, field.name): field for field in before.contents.fields}
        theirs = self._timeline.at(before.position).fields
        misread = {field.table for field in theirs if ours.get((field.table, field.name), field) != field}
        return [str(one) for one in offences if _family(one.row) not in hidden and one.row.table not in misread]

    def _commits(self, transactions: set[int]) -> list[Commit]:
        return [commit for commit in self._timeline.commits if commit.transaction in transactions]


def _outside(found: Rows, bounds: list[Rows]) -> list[Offence]:
    """The rows that have fewer copies than in each of the bounds, or more than in each."""
    offences = []
    for row in sorted({*found, *bounds[0]}, key=str):
        least = min(rows[row] for rows in bounds)
        most = max(rows[row] for rows in bounds)
        if not least <= found[row] <= most:
            offences.append(Offence(row, found[row], least, most))
    return offences


def _replay(rows: Rows, commits: list[Commit]) -> Rows:
    for commit in commits:
        rows = rows - commit.removed + commit.added
    return rows


def _family(row: Row) -> Family:
    return (row.table, row.tag or row.values)


def _families(groups: Iterable[Rows]) -> set[Family]:
    return {_family(row) for rows in groups for row in rows}


def _unpublished(commits: list[Commit]) -> set[Family]:
    return _families(commit.touched for commit in commits if not commit.published)


def _blob_owners(groups: Iterable[Rows]) -> set[tuple]:
    """Like families, but all rows of a table with no key are one: an update takes a blob to other values."""
    return {(row.table, row.tag) for rows in groups for row in rows}


def _without_blobs(rows: Rows, owners: set[tuple]) -> Rows:
    return Rows(row._replace(blobs=()) if (row.table, row.tag) in owners else row for row in rows.elements())
