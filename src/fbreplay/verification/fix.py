"""`--fix`: under the lock, every row that is still as it was judged gets the primary's values."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from fbreplay.engine import images
from fbreplay.engine.catalog import Catalog
from fbreplay.engine.connection import Database
from fbreplay.errors import RefusedError
from fbreplay.journal import operations as op
from fbreplay.model.causes import Cause
from fbreplay.takeover.backlog import BacklogIndex
from fbreplay.takeover.channel import NUMBER
from fbreplay.takeover.takeover import Takeover
from fbreplay.verification import orphans, tables
from fbreplay.verification.check import Status
from fbreplay.verification.fix_commits import FixCommits
from fbreplay.verification.layout import Layout
from fbreplay.verification.listing import list_rows
from fbreplay.verification.report import Difference, Findings, Fix, Verification
from fbreplay.verification.row_fixer import ObstacleError, RowFix, RowFixer
from fbreplay.verification.sequences import SequenceLag, value_of
from fbreplay.verification.suspects import MOST_COPIES, Observation, RowState, Suspect, Suspects

_KNOT_ROWS = 500
_CHANGED = "It has changed since it was compared. Run verify again."
_OF_ANOTHER_PRIMARY = "It may be from another primary. If it is not, delete it with `fbreplay apply --run-sql FILE`."
_WAITLIST = """
    CREATE TABLE held (number INTEGER PRIMARY KEY, tab, reason, ready);
    CREATE INDEX by_readiness ON held (ready);
    CREATE TABLE awaited (token, number, PRIMARY KEY (token, number)) WITHOUT ROWID;
    CREATE INDEX by_waiter ON awaited (number);
    CREATE TABLE involved (token, number, PRIMARY KEY (token, number)) WITHOUT ROWID"""
_AWAITED_ROWS = """SELECT DISTINCT h.tab, h.number FROM awaited a JOIN involved i USING (token)
                   JOIN held h ON h.number = i.number WHERE a.number = ? AND h.number <> a.number LIMIT ?"""


@dataclass(frozen=True, slots=True)
class Compared:
    """What a comparison leaves for a fix."""

    suspects: Suspects
    layouts: dict[str, Layout]
    found: Verification
    behind: Sequence[SequenceLag] = ()


def refuse_formats(names: Iterable[str | None]) -> None:
    if listed := ", ".join(filter(None, names)):
        raise RefusedError(
            f"The format of {listed} differs from the primary's, so copied values would land in the wrong columns.",
            "`fbreplay verify` shows the differences. Correct that first, or fix the other tables by naming them with "
            "--table.",
            cause=Cause.FORMAT_MISMATCH,
        )


class Fixer:
    """Fixes every row that differs.

    A row that the engine will not take yet is held until a row that involves one of its keys has gone in.

    So parents go first, in whatever tables and at whatever depth, and a unique value is freed before it is taken.
    """

    command = "verify --fix"
    most_in_a_knot = _KNOT_ROWS

    def __init__(
        self,
        takeover: Takeover,
        primary: Database,
        check: Compared,
        status: Status | None,
        backlog: BacklogIndex | None,
    ) -> None:
        self._takeover = takeover
        self._primary = primary
        self._check = check
        self._databases = primary, self._takeover.database
        self._suspects = check.suspects
        self._store = check.suspects.store
        self._row_fixer = RowFixer(self._takeover, backlog)
        self._fix = Fix(not takeover.write, Findings(check.found.differences.limit))
        self._commits = FixCommits(takeover, self._fix, status, self.command)
        self._store.executescript(_WAITLIST)

    def run(self) -> Fix:
        layouts = [each for each in self._check.layouts.values() if self._suspects.count(each, RowState.DIFFERENT)]
        theirs = Catalog(self._primary)
        ours = self._takeover.catalog
        refuse_formats(
            layout.name
            for layout in layouts
            if tables.format_mismatch(theirs, ours, layout.name)
            or (table := ours.table(layout.name)) is None
            or table.formats[0] != layout.format
        )
        self._takeover.transaction.begin()
        for layout in layouts:
            self._look_again(layout)
            for page in self._suspects.pages(layout, RowState.DIFFERENT):
                for suspect in page:
                    self._try(layout, suspect)
                    self._drain()
        self._untie()
        for table, number, reason in self._store.execute("SELECT tab, number, reason FROM held"):
            self._leave(self._check.layouts[table], self._suspects.get(number), reason)
        self._raise_sequences(theirs)
        self._count_orphans()
        self._commits.commit()
        self._fix.left.sort()
        return self._fix

    def _look_again(self, layout: Layout) -> None:
        self._suspects.look_again(layout, RowState.DIFFERENT, *self._databases)

    def _copy(self, layout: Layout, database: Database, observation: Observation) -> images.CopiedRow:
        with database.transaction() as snapshot:
            condition = layout.unchanged(observation.place(), observation.digest)
            row = images.copy_row(snapshot, layout.name, layout.format, condition, layout.dialect)
        if row is None:
            raise ObstacleError(_CHANGED)
        return row

    def _read(self, layout: Layout, suspect: Suspect) -> RowFix:
        """Both rows must be those that were judged. Then the primary's is not ahead of the replica's position."""
        if not suspect.still:
            raise ObstacleError(_CHANGED)
        if suspect.kind == "extra" and self._takeover.situation.other_feeds:
            raise ObstacleError(_OF_ANOTHER_PRIMARY)
        going = min(suspect.surplus, MOST_COPIES) if suspect.surplus else 1
        coming = -suspect.surplus if suspect.surplus else 1
        old = self._copy(layout, self._takeover.database, suspect.replica_now) if going > 0 else None
        new = self._copy(layout, self._primary, suspect.primary_now) if coming > 0 else None
        row_fix = RowFix(
            layout, suspect, old, [suspect.replica_now.place(n) for n in range(going)], new, max(coming, 0)
        )
        self._row_fixer.check_backlog(row_fix)
        return row_fix

    def _try(self, layout: Layout, suspect: Suspect) -> None:
        row_fix = None
        try:
            row_fix = self._read(layout, suspect)
            self._row_fixer.fix_row(row_fix)
        except ObstacleError as obstacle:
            number = suspect.number
            self._store.execute("INSERT OR REPLACE INTO held VALUES (?, ?, ?, 0)", [number, layout.name, str(obstacle)])
            awaited = ((repr(token), number) for token in obstacle.awaits)
            self._store.executemany("INSERT OR IGNORE INTO awaited VALUES (?, ?)", awaited)
            involved = ((repr(token), number) for token in self._row_fixer.involved(row_fix)) if row_fix else ()
            self._store.executemany("INSERT OR IGNORE INTO involved VALUES (?, ?)", involved)
        else:
            self._went_in([row_fix])

    def _went_in(self, row_fixes: list[RowFix]) -> None:
        for row_fix in row_fixes:
            self._store.execute("DELETE FROM held WHERE number = ?", [row_fix.suspect.number])
            tokens = [[repr(token)] for token in self._row_fixer.involved(row_fix)]
            wake = "UPDATE held SET ready = 1 WHERE number IN (SELECT number FROM awaited WHERE token = ?)"
            self._store.executemany(wake, tokens)
            self._store.executemany("DELETE FROM awaited WHERE token = ?", tokens)
            if row_fix.suspect.surplus > MOST_COPIES:
                self._leave(
                    row_fix.layout,
                    row_fix.suspect,
                    f"One run deletes at most {MOST_COPIES:,} copies of a row. Run the command again.",
                )
        self._commits.add(row_fixes)

    def _drain(self) -> None:
        while found := self._store.execute("SELECT tab, number FROM held WHERE ready = 1 LIMIT 1").fetchone():
            self._try(self._check.layouts[found[0]], self._suspects.get(found[1]))

    def _held_rows(self) -> Iterator[tuple[str, int]]:
        """The table and the number of each row that is still held when its turn comes."""
        query = "SELECT tab, number FROM held WHERE number > ? ORDER BY number LIMIT 1"
        after = 0
        while found := self._store.execute(query, [after]).fetchone():
            after = found[1]
            yield found

    def _awaited_rows(self, number: int) -> list[tuple[str, int]]:
        """The held rows that involve a key for which this one waits."""
        return self._store.execute(_AWAITED_ROWS, [number, _KNOT_ROWS]).fetchall()

    def _untie(self) -> None:
        """Fix the held rows in groups. Each row comes with the rows for which it waits, directly or not."""
        self._store.execute("CREATE TABLE grouped (number INTEGER PRIMARY KEY)")
        group: dict[int, str] = {}
        for table, number in self._held_rows():
            if self._store.execute("INSERT OR IGNORE INTO grouped VALUES (?)", [number]).rowcount:
                knot = self._knot_of(table, number)
                self._store.executemany("INSERT OR IGNORE INTO grouped VALUES (?)", ([each] for each in knot))
                group |= knot
            if len(group) >= _KNOT_ROWS:
                self._fix_together(group)
                group = {}
        self._fix_together(group)

    def _knot_of(self, table: str, number: int) -> dict[int, str]:
        """The table of each row, by the row's number."""
        knot = {number: table}
        fresh = [number]
        while fresh and len(knot) < _KNOT_ROWS:
            for other_table, other in self._awaited_rows(fresh.pop()):
                if other not in knot:
                    knot[other] = other_table
                    fresh.append(other)
        return knot

    def _fix_together(self, group: dict[int, str]) -> None:
        row_fixes = []
        for number, table in sorted(group.items()):
            with suppress(ObstacleError):
                row_fixes.append(self._read(self._check.layouts[table], self._suspects.get(number)))
        if row_fixes:
            self._went_in(self._row_fixer.fix_together(row_fixes))
            self._drain()

    def _leave(self, layout: Layout, suspect: Suspect, reason: str) -> None:
        list_rows(self._fix.left, layout, [suspect], self._databases, reason)

    def _raise_sequences(self, primary: Catalog) -> None:
        raised = set()
        for lag in self._check.behind:
            now = value_of(primary, lag.name)
            if lag.own and now is not None and now >= lag.wanted:
                value = op.SequenceValue(op.SEQUENCE, NUMBER, 0, lag.own, lag.wanted)
                if error := self._takeover.transaction.raise_sequence(value):
                    raise error
                self._commits.add_sequence(lag.own, lag.held, lag.wanted)
                raised.add(lag.name)
        found = self._check.found
        for difference in found.differences.listed:
            if difference.kind == "sequence" and difference.key and difference.key["name"] not in raised:
                self._fix.left.add(difference)

    def _count_orphans(self) -> None:
        catalog = self._takeover.catalog
        for (name, kind), before in self._check.found.differences.counts.items():
            table = catalog.table(name) if name and kind == "orphan" else None
            left = 0
            if table is None:
                continue
            for key in table.foreign_keys:
                if count := int(
                    self._takeover.transaction.evaluate(f"({orphans.count_query(catalog, table, key)})") or 0
                ):
                    text = f"{count:,} of its rows still lack their parent in {key.constraint}."
                    self._fix.left.add(Difference(name, kind, explanation=text))
                    left += count
            if before > left:
                self._fix.done[kind] += before - left
