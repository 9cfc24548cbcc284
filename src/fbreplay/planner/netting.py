"""The net change of rows that hold a key only in passing.

A transaction's blocks reach the journal long after it made the changes in them. By then another transaction may
have taken a key that this one held for a moment, or deleted a parent that it used for a moment. Replaying that
moment fails at best; at worst an insert overwrites the other transaction's row, and a delete then removes it.
The journal cannot show which transactions overlapped in time, so every transaction is treated as if it did.

An update of the key that identifies a row goes as a delete and an insert. As an update, it would leave an index entry
for the old key that leads to a live row. When the engine's applier later looks that key up, it reads that row over
the one that it found: the row gets the other's blobs, and an undo or a rollback restores the other's values into it.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field

from fbreplay.journal import operations as op
from fbreplay.journal.operations import Change, Row
from fbreplay.planner.keys import Keys, Token

Changes = Callable[[], Iterable[Change]]
"""Reads a transaction's changes afresh, so that they need not be held."""


@dataclass(slots=True)
class GuardedInsert(Row):
    """An insert that must not meet an existing key, which the engine would overwrite without an error."""


@dataclass(slots=True)
class FirstHalf(Row):
    """The delete that stands for an update, with an insert of `becomes` to follow at the same position."""

    becomes: bytes = b""


@dataclass(slots=True)
class _Chain:
    """The changes of one transaction to one row."""

    table: str
    old: bytes
    new: bytes
    positions: list[int]
    held: set[Token] = field(default_factory=set)
    """The keys and parents of the images between the first and the last."""


@dataclass(slots=True)
class Netting:
    dropped: set[int] = field(default_factory=set)
    merged: dict[int, _Chain] = field(default_factory=dict)
    """By the position of the chain's last change, which stands for all of them."""
    early_deletes: dict[int, _Chain] = field(default_factory=dict)
    """By the position of the chain's first change."""
    passing_inserts: set[int] = field(default_factory=set)
    moves: set[int] = field(default_factory=set)
    """The positions of the updates, merged or not, that change the identifying key."""
    rows: int = 0

    def __bool__(self) -> bool:
        return bool(self.rows or self.passing_inserts or self.moves)

    def rewrite(self, changes: Iterable[Change]) -> Iterator[Change]:
        for change in self._net(changes):
            if change.at in self.moves and isinstance(change, Row) and change.tag == op.UPDATE:
                yield from halves(change)
            else:
                yield change

    def _net(self, changes: Iterable[Change]) -> Iterator[Change]:
        for change in changes:
            if chain := self.early_deletes.get(change.at):
                # It shares its position with the insert that follows, so that they are skipped together or not at all.
                fields = op.DELETE, change.transaction, chain.positions[-1], chain.table, chain.old, b""
                yield FirstHalf(*fields, becomes=chain.new) if chain.new else Row(*fields)
            if change.at in self.dropped:
                continue
            if not isinstance(change, Row):
                yield change
            elif chain := self.merged.get(change.at):
                if chain.positions[0] in self.early_deletes:
                    yield _guarded(change)
                else:
                    tag = op.UPDATE if chain.old else op.INSERT
                    yield Row(tag, change.transaction, change.at, change.table, chain.old, change.new, change.blobs)
            else:
                yield _guarded(change) if change.at in self.passing_inserts else change


def halves(update: Row) -> tuple[Row, GuardedInsert]:
    first = FirstHalf(op.DELETE, update.transaction, update.at, update.table, update.old, b"", becomes=update.new)
    return first, _guarded(update)


def _guarded(row: Row) -> GuardedInsert:
    return GuardedInsert(op.INSERT, row.transaction, row.at, row.table, b"", row.new, row.blobs)


def net(changes: Changes, tables: Collection[str], count: int, keys: Keys, keep_raw: Collection[int] = ()) -> Netting:
    """Plan the net changes in these tables. A chain whose last position is in `keep_raw` is sent as it is."""

    def rows() -> Iterator[Row]:
        return (change for change in changes() if isinstance(change, Row) and change.table in tables)

    plan = Netting()
    revisited, plan.moves = _first_look(rows(), count, keys)
    for chain in _chains(rows(), revisited, keys) if revisited else ():
        passing = chain.held - _keys(chain.table, chain.old, keys) - _keys(chain.table, chain.new, keys)
        first, last = chain.positions[0], chain.positions[-1]
        if not passing and (chain.old or chain.new):
            continue
        if not chain.old:
            plan.passing_inserts.add(first)
        if last not in keep_raw:
            plan.rows += 1
            plan.dropped.update(chain.positions[:-1] if chain.new else chain.positions)
            if chain.new:
                plan.merged[last] = chain
                plan.moves.discard(last)
                if keys.moves(chain.table, chain.old, chain.new):
                    plan.moves.add(last)
            elif chain.old:
                plan.early_deletes[first] = chain
    if plan.merged:
        _free_keys_early(plan, rows(), keys)
    return plan


def _keys(table: str, image: bytes, keys: Keys) -> frozenset[Token]:
    return keys.unique(table, image) | keys.parents(table, image)


def _first_look(rows: Iterable[Row], count: int, keys: Keys) -> tuple[set[int], set[int]]:
    """Hashes of the rows that may be changed twice, and positions of the updates that change the identifying key.

    A bitmap finds the former, so that a huge transaction fits in memory.
    """
    size = min(8 * count + 1, 1 << 25)
    written, found, moves = bytearray(size), set(), set()
    for row in rows:
        before = None
        if row.old:
            mark = hash(before := keys.identity(row.table, row.old))
            if written[(mark >> 3) % size] >> (mark & 7) & 1:
                found.add(mark)
        if row.new:
            mark = hash(after := keys.identity(row.table, row.new))
            written[(mark >> 3) % size] |= 1 << (mark & 7)
            if before and before != after and keys.moves(row.table, row.old, row.new):
                moves.add(row.at)
    return found, moves


def _chains(rows: Iterable[Row], revisited: set[int], keys: Keys) -> Iterator[_Chain]:
    live: dict[Token | None, list[_Chain]] = {}  # a table with no key can hold equal rows
    for row in rows:
        chain = None
        before = keys.identity(row.table, row.old) if row.old else None
        if before and before in live:
            chain = live[before].pop()
            if not live[before]:
                del live[before]
            chain.held |= _keys(row.table, chain.new, keys)
            chain.new = row.new
            chain.positions.append(row.at)
        after = keys.identity(row.table, row.new) if row.new else None
        if after and hash(after) in revisited:
            live.setdefault(after, []).append(chain or _Chain(row.table, row.old, row.new, [row.at]))
        elif chain:
            yield chain
    yield from (chain for chains in live.values() for chain in chains if len(chain.positions) > 1)


def _free_keys_early(plan: Netting, rows: Iterable[Row], keys: Keys) -> None:
    """Split a merged update into a delete and an insert when another row takes its old key in between.

    That also unties a swap. The engine checks nothing on a delete, and an update carries all of its row's blobs.
    """
    waiting: dict[Token, list[_Chain]] = {}
    for chain in plan.merged.values():
        if chain.old:
            freed = keys.unique(chain.table, chain.old) - keys.unique(chain.table, chain.new)
            for token in freed | keys.opaque(chain.table):
                waiting.setdefault(token, []).append(chain)
    for row in rows if waiting else ():
        if row.new and row.at not in plan.dropped:
            for token in keys.unique(row.table, row.new) | keys.opaque(row.table):
                for chain in waiting.get(token, ()):
                    if chain.positions[0] < row.at < chain.positions[-1]:
                        plan.early_deletes[chain.positions[0]] = chain
                if token in waiting:
                    waiting[token] = [
                        chain
                        for chain in waiting[token]
                        if chain.positions[-1] > row.at and chain.positions[0] not in plan.early_deletes
                    ]
