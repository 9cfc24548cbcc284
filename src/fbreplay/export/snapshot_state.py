"""What the offsets keep of a snapshot: the tables that remain, and the transactions that it has already."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from fbreplay.journal.position import segment_of
from fbreplay.planner.transactions import Transaction


class View(NamedTuple):
    """The transactions whose changes one snapshot of the database has."""

    newest: int
    unfinished: frozenset[int]
    """It has every transaction up to `newest`, but for these."""
    segment: int
    """None that it has commits in a later segment."""

    def has(self, transaction: Transaction) -> bool:
        number = transaction.number
        return number <= self.newest and number not in self.unfinished and segment_of(transaction.end) <= self.segment

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"unfinished": sorted(self.unfinished)}

    @classmethod
    def from_json(cls, item: Mapping[str, Any]) -> Self:
        return cls(int(item["newest"]), frozenset(map(int, item["unfinished"])), int(item["segment"]))


class Floor(NamedTuple):
    """From this transaction on, a table's rows have this format or a later one."""

    transaction: int
    format: int


@dataclass(frozen=True, slots=True)
class SnapshotState:
    """Empty for an export that began with no snapshot."""

    first: View | None = None
    """It holds for DDL, and for every table that has no later view."""
    later: Mapping[str, View] = field(default_factory=dict)
    """For the tables that a later run has read."""
    pending: tuple[str, ...] = ()
    """The tables that are still to be read. Some rows of the first may have been written."""
    floors: Mapping[str, Floor] = field(default_factory=dict)

    def has(self, table: str, transaction: Transaction) -> bool:
        view = self.later.get(table, self.first)
        return view is not None and view.has(transaction)

    def at(self, position: int) -> Self:
        """Without the views that the export has left behind."""
        views = [*self.later.values(), *filter(None, [self.first])]
        if self.pending or any(view.segment >= segment_of(position) for view in views):
            return self
        return replace(self, first=None, later={})

    def to_json(self) -> dict[str, Any]:
        tables = defaultdict(list)
        for table, view in self.later.items():
            tables[view].append(table)
        return {
            "first": self.first and self.first.to_json(),
            "later": [view.to_json() | {"tables": names} for view, names in tables.items()],
            "pending": self.pending,
            "floors": {table: floor._asdict() for table, floor in self.floors.items()},
        }

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        later: dict[str, View] = {}
        for item in content["later"]:
            later |= dict.fromkeys(map(str, item["tables"]), View.from_json(item))
        return cls(
            View.from_json(content["first"]) if content["first"] else None,
            later,
            tuple(map(str, content["pending"])),
            {table: Floor(int(item["transaction"]), int(item["format"])) for table, item in content["floors"].items()},
        )
