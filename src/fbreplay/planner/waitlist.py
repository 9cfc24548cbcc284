"""Rows that wait for a parent, and the rows that must stay behind them."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from fbreplay.journal.operations import Row
from fbreplay.planner.keys import Footprint, Token


@dataclass(slots=True, eq=False)
class Waiting:
    """A row on the waitlist."""

    order: int
    row: Row
    footprint: Footprint
    missing: Token | None = None
    """The parent that the engine asked for; None for a row that only waits its turn."""
    ahead: int = 0
    behind: list["Waiting"] = field(default_factory=list)
    done: bool = False

    def __lt__(self, other: "Waiting") -> bool:
        return self.order < other.order


class Waitlist:
    """Keeps the order of changes to one row, or to one unique value, while others pass them."""

    def __init__(self) -> None:
        self._rows: dict[int, Waiting] = {}
        self.count = 0
        self._last_to_touch: dict[Token, Waiting] = {}
        self._children: defaultdict[Token, list[Waiting]] = defaultdict(list)
        self._orphans: defaultdict[Token | None, list[Waiting]] = defaultdict(list)
        self._ready: list[Waiting] = []

    def __bool__(self) -> bool:
        return bool(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Waiting]:
        return iter(list(self._rows.values()))

    def after(self, order: int) -> list[Waiting]:
        """The rows that joined the list later than this one, and are still on it."""
        return [self._rows[later] for later in range(order + 1, self.count + 1) if later in self._rows]

    def add(self, row: Row, footprint: Footprint) -> Waiting:
        """Queue a row behind those that it must not pass. If there are none, it is ready at once."""
        self.count += 1
        entry = self._rows[self.count] = Waiting(self.count, row, footprint)
        blockers = {self._last_to_touch[token] for token in footprint.touches if token in self._last_to_touch}
        for token in footprint.frees:  # a parent stays until its waiting children are in
            blockers.update(child for child in self._children.pop(token, ()) if not child.done)
        for blocker in blockers:
            blocker.behind.append(entry)
        entry.ahead = len(blockers)
        self._last_to_touch.update(dict.fromkeys(footprint.touches, entry))
        if blockers:
            self._hold_parents(entry)
        else:
            heapq.heappush(self._ready, entry)
        return entry

    def concerns(self, footprint: Footprint) -> bool:
        """Must a row with these keys go through the list, to keep its turn or to wake a child?"""
        return (
            any(token in self._last_to_touch for token in footprint.touches)
            or any(token in self._orphans or token in self._children for token in footprint.takes | footprint.frees)
            or any(token in self._last_to_touch for token in footprint.needs)
        )

    def next_ready(self) -> Waiting | None:
        return heapq.heappop(self._ready) if self._ready else None

    def orphaned(self, entry: Waiting, parent: Token | None) -> None:
        """The engine found no parent; the row is ready again when some row takes that key."""
        entry.missing = parent or ("", ())
        self._orphans[parent].append(entry)
        self._hold_parents(entry)

    def _hold_parents(self, entry: Waiting) -> None:
        for token in entry.footprint.needs:
            self._children[token].append(entry)

    def finished(self, entry: Waiting) -> None:
        entry.done = True
        del self._rows[entry.order]
        for token in entry.footprint.touches:
            if self._last_to_touch.get(token) is entry:
                del self._last_to_touch[token]
        for token in entry.footprint.takes:
            for orphan in self._orphans.pop(token, ()):
                heapq.heappush(self._ready, orphan)
        for follower in entry.behind:
            follower.ahead -= 1
            if not follower.ahead:
                heapq.heappush(self._ready, follower)
        if not self._rows:
            self._children.clear()

    def wake_all(self) -> None:
        """Try every orphan again: a collation may find two keys equal that look different here."""
        for orphans in self._orphans.values():
            self._ready += orphans
        self._orphans.clear()
        heapq.heapify(self._ready)

    def give_up(self, entry: Waiting) -> None:
        """Take out an orphan whose parent never comes, so that the rows behind it can be tried."""
        for key in (entry.missing, None):
            if entry in self._orphans.get(key, ()):
                self._orphans[key].remove(entry)
        self.finished(entry)

    def cycles(self) -> dict[int, list[Waiting]]:
        """For each row that waits for itself, by its order, the ring of rows in which it does."""
        provider = {token: entry for entry in reversed(self._rows.values()) for token in entry.footprint.takes}
        waits_for = {follower: entry for entry in self._rows.values() for follower in entry.behind}
        waits_for |= {entry: provider[entry.missing] for entry in self._rows.values() if entry.missing in provider}
        rings: dict[int, list[Waiting]] = {}
        walk_of: dict[Waiting, int] = {}
        for start in self._rows.values():
            path: list[Waiting] = []
            entry: Waiting | None = start
            while entry and entry not in walk_of:
                walk_of[entry] = start.order
                path.append(entry)
                entry = waits_for.get(entry)
            if entry and path and walk_of[entry] == start.order:
                ring = path[path.index(entry) :]
                rings.update(dict.fromkeys((member.order for member in ring), ring))
        return rings
