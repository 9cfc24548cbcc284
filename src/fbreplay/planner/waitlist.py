"""Rows that wait for a parent, and the rows that must stay behind them."""

import heapq
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import chain

from fbreplay.journal.operations import Row
from fbreplay.planner.keys import Footprint, Token
from fbreplay.planner.waiting import Parked, Waiting

_MOST_IN_MEMORY = 10_000
_UNKNOWN: Token = ("", ())

_ByToken = defaultdict[Token, dict[int, Waiting]]


class Waitlist:
    """Keeps the order of changes to one row, or to one unique value, while others pass them.

    When it grows long, `make_room` parks the orphans that no other row waits for. A parked orphan comes back, as
    another object, as soon as a row involves one of its keys.
    """

    def __init__(self) -> None:
        self._rows: dict[int, Waiting] = {}
        self.count = 0
        self._last_to_touch: dict[Token, Waiting] = {}
        self._children: _ByToken = defaultdict(dict)
        self._orphans: _ByToken = defaultdict(dict)
        self._ready: list[Waiting] = []
        self._parked = Parked()
        self._waking: deque[Iterator[Waiting]] = deque()
        """Parked orphans whose turn has come."""
        self._room = _MOST_IN_MEMORY

    def __len__(self) -> int:
        return len(self._rows) + len(self._parked)

    def __iter__(self) -> Iterator[Waiting]:
        """This brings every row into memory."""
        for entry in self._parked.after(0):
            self.current(entry)
        return iter(sorted(self._rows.values()))

    def after(self, order: int) -> Iterator[Waiting]:
        """The rows that joined the list later than this one, and are still on it. A parked one stays parked."""
        in_memory = sorted(entry for entry in self._rows.values() if entry.order > order)
        return heapq.merge(in_memory, self._parked.after(order))

    def current(self, entry: Waiting) -> Waiting | None:
        """The object that stands for this entry now, unless its row has left the list."""
        self._bring_back(self._parked.take([entry.order]))
        return self._rows.get(entry.order)

    def add(self, row: Row, footprint: Footprint) -> Waiting:
        """Queue a row behind those that it must not pass. If there are none, it is ready at once."""
        self._bring_back_for(footprint)
        entry = self._join(row, footprint)
        blockers = {self._last_to_touch[token] for token in footprint.touches if token in self._last_to_touch}
        for token in footprint.frees:  # a parent stays until its waiting children are in
            blockers.update(self._children.pop(token, {}).values())
        for blocker in blockers:
            blocker.behind.append(entry)
        entry.ahead = len(blockers)
        self._last_to_touch.update(dict.fromkeys(footprint.touches, entry))
        if blockers:
            self._hold_parents(entry)
        else:
            heapq.heappush(self._ready, entry)
        return entry

    def add_orphan(self, row: Row, footprint: Footprint, parent: Token) -> Waiting:
        """Queue a row that is known to lack this parent, and that the list does not concern."""
        entry = self._join(row, footprint)
        self._last_to_touch.update(dict.fromkeys(footprint.touches, entry))
        self.orphaned(entry, parent)
        return entry

    def _join(self, row: Row, footprint: Footprint) -> Waiting:
        self.count += 1
        entry = self._rows[self.count] = Waiting(self.count, row, footprint)
        return entry

    def concerns(self, footprint: Footprint) -> bool:
        """Must a row with these keys go through the list, to keep its turn? If not, tell `arrived` once it is in."""
        self._bring_back_for(footprint)
        touched = self._last_to_touch.keys()
        return not (
            touched.isdisjoint(footprint.touches)
            and touched.isdisjoint(footprint.needs)
            and self._children.keys().isdisjoint(footprint.frees)
            and self._orphans.keys().isdisjoint(footprint.frees)
        )

    def next_ready(self) -> Waiting | None:
        while not self._ready and self._waking:
            entry = next(self._waking[0], None)
            if entry:
                return entry
            self._waking.popleft()
        return heapq.heappop(self._ready) if self._ready else None

    def orphaned(self, entry: Waiting, parent: Token | None) -> None:
        """The engine found no parent; the row is ready again when some row takes that key."""
        entry.missing = parent or _UNKNOWN
        self._orphans[entry.missing][entry.order] = entry
        self._hold_parents(entry)

    def _hold_parents(self, entry: Waiting) -> None:
        for token in entry.footprint.needs:
            self._children[token][entry.order] = entry

    def arrived(self, row: Row, keys: Iterable[Token]) -> None:
        """This row has gone in, and has taken these keys."""
        for key in keys:
            for orphan in self._orphans.pop(key, {}).values():
                orphan.after = row
                heapq.heappush(self._ready, orphan)
            if self._parked:
                self._waking.append(self._wake_parked(self._parked.take_missing(key), row))

    def _wake_parked(self, entries: Iterable[Waiting], after: Row | None) -> Iterator[Waiting]:
        for entry in entries:
            self._restore(entry)
            entry.after = after
            yield entry

    def finished(self, entry: Waiting) -> None:
        self._remove(entry)
        after = entry.after or entry.row
        self.arrived(after, entry.footprint.takes)
        for follower in entry.behind:
            follower.ahead -= 1
            if not follower.ahead:
                follower.after = after
                heapq.heappush(self._ready, follower)

    def _remove(self, entry: Waiting) -> None:
        del self._rows[entry.order]
        for token in entry.footprint.touches:
            if self._last_to_touch.get(token) is entry:
                del self._last_to_touch[token]
        for token in entry.footprint.needs:
            _discard(self._children, token, entry)

    def wake(self, entry: Waiting) -> None:
        """Try this orphan again."""
        if entry.missing and _discard(self._orphans, entry.missing, entry):
            entry.after = None
            heapq.heappush(self._ready, entry)

    def wake_all(self) -> None:
        """Try every orphan again: a collation may find two keys equal that look different here."""
        for entry in list(self._rows.values()):
            self.wake(entry)
        self._waking.append(self._wake_parked(self._parked.take_missing(None), None))

    def give_up(self, entry: Waiting) -> None:
        """Take out an orphan whose parent never comes, so that the rows behind it can be tried."""
        if not (entry.missing and _discard(self._orphans, entry.missing, entry)):
            self._ready.remove(entry)  # giving up on its parent has woken it
            heapq.heapify(self._ready)
        self.finished(entry)

    def make_room(self) -> None:
        """Call only when no row is ready."""
        if len(self._rows) <= self._room:
            return
        idle = [entry for entry in chain.from_iterable(map(dict.values, self._orphans.values())) if not entry.behind]
        for entry in idle:
            assert entry.missing
            _discard(self._orphans, entry.missing, entry)
            self._remove(entry)
        self._parked.add(idle)
        self._room = _MOST_IN_MEMORY + 2 * len(self._rows)

    def _bring_back_for(self, footprint: Footprint) -> None:
        if self._parked:
            self._bring_back(self._parked.take_concerned(footprint))

    def _bring_back(self, entries: list[Waiting]) -> None:
        for entry in entries:
            self._restore(entry)
            self.orphaned(entry, entry.missing)

    def _restore(self, entry: Waiting) -> None:
        self._rows[entry.order] = entry
        self._last_to_touch.update(dict.fromkeys(entry.footprint.touches, entry))

    def cycles(self) -> dict[int, list[Waiting]]:
        """For each row that waits for itself, by its order, the ring of rows in which it does."""
        entries = list(self)
        provider = {token: entry for entry in reversed(entries) for token in entry.footprint.takes}
        waits_for = {follower: entry for entry in entries for follower in entry.behind}
        waits_for |= {entry: provider[entry.missing] for entry in entries if entry.missing in provider}
        rings: dict[int, list[Waiting]] = {}
        walk_of: dict[Waiting, int] = {}
        for start in entries:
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


def _discard(lists: _ByToken, token: Token, entry: Waiting) -> bool:
    """Returns whether the entry was listed under the token."""
    listed = lists.get(token)
    if listed is None or listed.pop(entry.order, None) is None:
        return False
    if not listed:
        del lists[token]
    return True
