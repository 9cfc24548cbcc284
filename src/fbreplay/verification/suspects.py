"""Rows that did not match, in a temporary database that spills to disk."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple, Self

from fbreplay.engine.connection import Database
from fbreplay.errors import UnavailableError
from fbreplay.system import system
from fbreplay.verification import digests
from fbreplay.verification.layout import Layout, Part
from fbreplay.verification.sides import Sides, both_sides

MOST_COPIES = 1_000
"""Of equal rows with no key, the places of so many are kept."""
_PAGE = 100
_BUCKET_ROWS = 32
_MOST_BUCKETS = 4_096
_SCHEMA = """
    CREATE TABLE suspect (tab, id, state, pn, pd, pv, pp, rn, rd, rv, rp, UNIQUE (tab, id));
    CREATE TABLE home (tab, id, part, bucket, PRIMARY KEY (tab, id, part)) WITHOUT ROWID;
    CREATE TABLE seen (tab, id, side, part, bucket, n, d, v, p, PRIMARY KEY (tab, id, side)) WITHOUT ROWID"""
_SEE = f"""INSERT INTO seen VALUES (?, ?, ?, ?, ?, 1, ?, ?, ?) ON CONFLICT (tab, id, side) DO UPDATE
           SET n = n + 1, v = v + excluded.v, p = CASE WHEN n < {MOST_COPIES} THEN p || excluded.p ELSE p END"""
_NOW = """LEFT JOIN seen p ON (p.tab, p.id, p.side) = (s.tab, s.id, 0)
          LEFT JOIN seen r ON (r.tab, r.id, r.side) = (s.tab, s.id, 1)"""
_OBSERVATIONS = "p.n, p.d, p.v, p.p, r.n, r.d, r.v, r.p"


class RowState(IntEnum):
    """The verdict on a row that did not match."""

    OPEN = 0
    EQUAL = 1
    ON_ITS_WAY = 2
    DIFFERENT = 3


class Observation(NamedTuple):
    """What one side had under one identity at one moment."""

    copies: int = 0
    digest: bytes = b""
    version: int = 0
    places: str = ""
    """RDB$DB_KEYs, in hexadecimal."""

    def matches(self, other: "Observation") -> bool:
        return self[:2] == other[:2]

    def place(self, copy: int = 0) -> bytes:
        return bytes.fromhex(self.places[16 * copy : 16 * copy + 16])


@dataclass(frozen=True, slots=True)
class Suspect:
    """A row that did not match, as each side had it when it was judged and at the latest look."""

    number: int
    id: bytes
    primary: Observation
    replica: Observation
    primary_now: Observation
    replica_now: Observation
    """These two are as of the latest `look_again`."""

    def settled(self) -> "Suspect":
        """As it was judged: a later look at other rows has not seen this one."""
        return replace(self, primary_now=self.primary, replica_now=self.replica)

    @property
    def keyed(self) -> bool:
        return self.id.startswith(digests.KEYED)

    @property
    def still(self) -> bool:
        return (self.primary[:3], self.replica[:3]) == (self.primary_now[:3], self.replica_now[:3])

    @property
    def surplus(self) -> int:
        return self.replica.copies - self.primary.copies

    @property
    def kind(self) -> str:
        if self.surplus == 0:
            return "changed"
        return "extra" if self.surplus > 0 else "missing"


class Suspects:
    """The rows that did not match."""

    def __init__(self) -> None:
        self.store = sqlite3.connect("")
        self.store.executescript(_SCHEMA)
        self._parts: list[Part] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.store.close()
        if isinstance(error, sqlite3.OperationalError):
            hint = f"Set {system.temporary_variable} to a folder with more room, or narrow the work with --table."
            raise UnavailableError(f"Cannot keep the rows that differ in a temporary file: {error}.", hint) from None

    def scan(self, layout: Layout, primary: Database, replica: Database) -> Iterator[int]:
        """Compare a table, range by range. Yields the number of the primary's rows in each."""
        self.forget(layout)
        size = 0  # of the last range, if it had a difference: the next one is then searched at once
        for condition in layout.ranges(primary, replica):
            with both_sides(primary, replica) as sides:
                if not size:
                    theirs, ours = layout.checksum(sides, condition)
                    rows = theirs.rows
                    size = max(theirs.rows, ours.rows) if theirs != ours else 0
                if size:
                    rows, size = self._search(layout, sides, condition, size)
            yield rows

    def _search(self, layout: Layout, sides: Sides, condition: str, size: int) -> tuple[int, int]:
        """Find the rows that differ in a range of about this size.

        Returns the number of the primary's rows in it, and its true size if any differ.
        """
        part = Part(condition, min(size // _BUCKET_ROWS, _MOST_BUCKETS) | 1)
        buckets, theirs, ours = layout.differing_buckets(sides, part)
        if not buckets:
            return theirs, 0
        self._parts.append(part)
        self._look(layout, {len(self._parts) - 1: buckets}, sides)
        self._keep_mismatches(layout)
        return theirs, max(theirs, ours)

    def _look(self, layout: Layout, parts: dict[int, set[int]], sides: Sides) -> None:
        self.store.execute("DELETE FROM seen WHERE tab = ?", [layout.name])
        for part, buckets in parts.items():
            rows = layout.observations(sides, self._parts[part], buckets)
            self.store.executemany(
                _SEE, ((layout.name, id, side, part, b, d, v, p.hex()) for side, id, b, d, v, p in rows)
            )

    def _keep_mismatches(self, layout: Layout) -> None:
        """Where the two sides sort a key differently, a row has a home in two ranges; `look_again` reads both."""
        rows = f"FROM seen s {_NOW} WHERE s.tab = ? AND (p.n IS NOT r.n OR p.d IS NOT r.d)"
        self.store.execute(
            f"INSERT OR IGNORE INTO suspect SELECT s.tab, s.id, 0, {_OBSERVATIONS} {rows}", [layout.name]
        )
        self.store.execute(f"INSERT OR IGNORE INTO home SELECT s.tab, s.id, s.part, s.bucket {rows}", [layout.name])

    def look_again(self, layout: Layout, state: RowState, primary: Database, replica: Database) -> None:
        query = "SELECT DISTINCT part, bucket FROM suspect JOIN home USING (tab, id) WHERE tab = ? AND state = ?"
        parts = defaultdict(set)
        for part, bucket in self.store.execute(query, [layout.name, state]):
            parts[part].add(bucket)
        with both_sides(primary, replica) as sides:
            self._look(layout, parts, sides)

    def pages(self, layout: Layout, state: RowState) -> Iterator[list[Suspect]]:
        after = b""
        rest = "WHERE s.tab = ? AND s.id > ? AND state = ? ORDER BY s.id LIMIT ?"
        while page := self._select(rest, [layout.name, after, state, _PAGE]):
            yield page
            after = page[-1].id

    def get(self, number: int) -> Suspect:
        return self._select("WHERE s.rowid = ?", [number])[0]

    def _select(self, rest: str, parameters: list[object]) -> list[Suspect]:
        query = f"SELECT s.rowid, s.id, pn, pd, pv, pp, rn, rd, rv, rp, {_OBSERVATIONS} FROM suspect s {_NOW} {rest}"
        return [
            Suspect(
                row[0], row[1], *(Observation(*row[at : at + 4]) if row[at] else Observation() for at in (2, 6, 10, 14))
            )
            for row in self.store.execute(query, parameters)
        ]

    def settle(self, suspect: Suspect, state: RowState) -> None:
        """The latest observations become the ones to compare with."""
        query = "UPDATE suspect SET (state, pn, pd, pv, pp, rn, rd, rv, rp) = (?,?,?,?,?,?,?,?,?) WHERE rowid = ?"
        self.store.execute(query, [state, *suspect.primary_now, *suspect.replica_now, suspect.number])

    def count(self, layout: Layout, state: RowState) -> int:
        query = "SELECT COUNT(*) FROM suspect WHERE tab = ? AND state = ?"
        return int(self.store.execute(query, [layout.name, state]).fetchone()[0])

    def copies_in(self, state: RowState) -> int:
        """The number of rows in this state, in all tables. Equal rows with no key count one by one."""
        query = "SELECT SUM(MAX(ABS(COALESCE(pn, 0) - COALESCE(rn, 0)), 1)) FROM suspect WHERE state = ?"
        return int(self.store.execute(query, [state]).fetchone()[0] or 0)

    def forget(self, layout: Layout) -> None:
        for table in ("suspect", "home", "seen"):
            self.store.execute(f"DELETE FROM {table} WHERE tab = ?", [layout.name])
