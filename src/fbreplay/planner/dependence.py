"""Which later changes build on changes that are left out."""

from collections.abc import Iterable
from dataclasses import dataclass

from fbreplay.journal.operations import Change, Row
from fbreplay.planner.keys import Keys, Token

_MOST_KEYS = 100_000


@dataclass(frozen=True, slots=True, order=True)
class LeftOut:
    """Something left out. Only changes of a higher rank can build on it."""

    rank: int
    name: int


class Dependence:
    """Finds the changes that depend on changes which are left out.

    A change depends on one that has the same row or unique value, that brings its parent, or that removes a child
    of the row that it removes. Past a limit on memory, whole tables stand for their rows.
    """

    def __init__(self, keys: Keys) -> None:
        self.keys = keys
        self._rows: dict[Token, LeftOut] = {}
        self._brought: dict[Token, LeftOut] = {}
        self._released: dict[Token, LeftOut] = {}
        self._whole_tables: dict[str, LeftOut] = {}
        self._tables: set[str] = set()
        self._concerned: dict[str, bool] = {}

    def __bool__(self) -> bool:
        return bool(self._tables)

    def add(self, left_out: LeftOut, changes: Iterable[Change]) -> None:
        keys = self.keys
        for row in (change for change in changes if isinstance(change, Row)):
            if row.table not in self._tables:
                self._tables.add(row.table)
                self._concerned.clear()
            if len(self._rows) >= _MOST_KEYS:
                self._whole_tables[row.table] = min(left_out, self._whole_tables.get(row.table, left_out))
                continue
            footprint = keys.footprint(row)
            _note(self._rows, footprint.touches - keys.opaque(row.table), left_out)
            _note(self._rows, self._leads(row.table, footprint.frees), left_out)
            _note(self._brought, footprint.takes, left_out)
            _note(self._released, keys.parents(row.table, row.old) - footprint.needs, left_out)

    def find(self, rank: int, changes: Iterable[Change]) -> tuple[LeftOut, str] | None:
        """What these changes depend on first, and in which of their tables."""
        if self:
            for row in changes:
                if isinstance(row, Row) and self._concerns(row.table):
                    earlier = [left_out for left_out in self._met_by(row) if left_out and left_out.rank < rank]
                    if earlier:
                        return min(earlier), row.table
        return None

    def _met_by(self, row: Row) -> Iterable[LeftOut | None]:
        keys = self.keys
        footprint = self.keys.footprint(row)
        # A new row with no key needs nothing of an equal one.
        own = keys.unique(row.table, row.old) | footprint.takes | {keys.identity(row.table, row.old)}
        own |= self._leads(row.table, footprint.takes)
        yield from (self._rows.get(token) for token in own if token)
        yield from map(self._brought.get, footprint.needs)
        yield from map(self._released.get, footprint.frees)
        for table, left_out in self._whole_tables.items():
            if table in (row.table, *keys.parent_tables(row.table)) or (
                footprint.frees and row.table in keys.parent_tables(table)
            ):
                yield left_out

    def _leads(self, table: str, tokens: frozenset[Token]) -> set[Token]:
        """The token of an index with a condition has the condition's columns too, in which two rows that meet may
        differ. Its first value is always a part of the key."""
        opaque = self.keys.opaque(table)
        return {(index, values[:1]) for index, values in tokens if (index, ()) in opaque}

    def _concerns(self, name: str) -> bool:
        if name not in self._concerned:
            near = self._tables.union(*map(self.keys.parent_tables, self._tables))
            self._concerned[name] = name in near or not self._tables.isdisjoint(self.keys.parent_tables(name))
        return self._concerned[name]


def _note(found: dict[Token, LeftOut], tokens: Iterable[Token], left_out: LeftOut) -> None:
    for token in tokens:
        if token not in found or left_out < found[token]:
            found[token] = left_out
