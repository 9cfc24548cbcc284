"""The net change of rows that hold a key only in passing.

A transaction's blocks reach the journal long after it made the changes in them. By then another transaction may
have taken a key that this one held for a moment, or deleted a parent that it used for a moment. Replaying that
moment fails at best; at worst an insert overwrites the other transaction's row, and a delete then removes it.
The journal cannot show which transactions overlapped in time, so every transaction is treated as if it did.

An update of the key by which the engine finds a row goes as a delete and an insert. As an update, it would leave an
index entry for the old key that leads to a live row. When the engine's applier later looks that key up, it reads that
row over the one that it found: the row gets the other's blobs, and an undo or a rollback restores the other's values.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field

from fbreplay.journal import operations as op
from fbreplay.journal.operations import Change, Row
from fbreplay.journal.position import END
from fbreplay.planner.keys import Keys, Token
from fbreplay.planner.spill import Spill
from fbreplay.planner.transactions import Blocks, Transaction, images_in

_POSITIONS_IN_MEMORY = 40_000
_CHAIN_BYTES_IN_MEMORY = 6 << 20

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


class Netting:
    """The plan by which one transaction's changes are rewritten into their net effect."""

    def __init__(self, keys: Keys, in_memory: int = 0) -> None:
        self._keys = keys
        self.dropped: Spill[int, bool] = Spill(_POSITIONS_IN_MEMORY)
        self.merged: Spill[int, _Chain] = Spill(in_memory)
        """By the position of the chain's last change, which stands for all of them."""
        self.early_deletes: Spill[int, _Chain] = Spill(in_memory)
        """By the position of the chain's first change."""
        self.passing_inserts: Spill[int, bool] = Spill(_POSITIONS_IN_MEMORY)
        self.has_moves = False
        """Some update changes the identifying key."""
        self.rows = 0
        self.first = END
        """The position of the first change that is dropped."""

    def __bool__(self) -> bool:
        return bool(self.rows or self.passing_inserts or self.has_moves)

    def rewrite(self, changes: Iterable[Change]) -> Iterator[Change]:
        moves = self._keys.moves
        for change in self._net(changes):
            if self.has_moves and type(change) is Row and change.old and moves(change.table, change.old, change.new):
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
                    yield as_guarded_insert(change)
                else:
                    tag = op.UPDATE if chain.old else op.INSERT
                    yield Row(tag, change.transaction, change.at, change.table, chain.old, change.new, change.blobs)
            else:
                yield as_guarded_insert(change) if change.at in self.passing_inserts else change


def halves(update: Row) -> tuple[Row, GuardedInsert]:
    first = FirstHalf(op.DELETE, update.transaction, update.at, update.table, update.old, b"", becomes=update.new)
    return first, as_guarded_insert(update)


def as_guarded_insert(row: Row) -> GuardedInsert:
    return GuardedInsert(op.INSERT, row.transaction, row.at, row.table, b"", row.new, row.blobs)


def tables_that_free_keys(transaction: Transaction, journal: Blocks, keys: Keys) -> set[str]:
    """Only a delete, or an update of a key, can give netting anything to do."""
    found = set()
    for table, _, old, new in images_in(transaction, journal):
        if old and table in transaction.rewritten and not (new and keys.keeps_keys(table, old, new)):
            found.add(table)
            if found == transaction.rewritten:
                break
    return found


def net(changes: Changes, tables: Collection[str], count: int, keys: Keys, keep_raw: Collection[int] = ()) -> Netting:
    """Plan the net changes in these tables. A chain whose last position is in `keep_raw` is sent as it is."""

    def rows() -> Iterator[Row]:
        return (change for change in changes() if isinstance(change, Row) and change.table in tables)

    revisited, has_moves, longest = _first_look(rows(), count, keys)
    in_memory = _CHAIN_BYTES_IN_MEMORY // (2 * longest + 1_000)
    plan = Netting(keys, in_memory)
    plan.has_moves = has_moves
    if revisited:
        for chain in _chains(rows(), revisited, keys, in_memory):
            passing = chain.held - _keys(chain.table, chain.old, keys) - _keys(chain.table, chain.new, keys)
            first = chain.positions[0]
            last = chain.positions[-1]
            if not passing and (chain.old or chain.new):
                continue
            if not chain.old:
                plan.passing_inserts[first] = True
            if last not in keep_raw:
                plan.rows += 1
                plan.first = min(plan.first, first)
                for at in chain.positions[:-1] if chain.new else chain.positions:
                    plan.dropped[at] = True
                chain.held = set()
                chain.positions = [first, last]
                if chain.new:
                    plan.merged[last] = chain
                elif chain.old:
                    plan.early_deletes[first] = chain
    if any(chain.old for chain in plan.merged.values()):
        _free_keys_early(plan, rows(), keys)
    return plan


def _keys(table: str, image: bytes, keys: Keys) -> frozenset[Token]:
    return keys.unique(table, image) | keys.parents(table, image)


def _first_look(rows: Iterable[Row], count: int, keys: Keys) -> tuple[Spill[int, bool], bool, int]:
    """Hashes of the rows that may give up a key after an earlier change; whether any key moves; the longest image.

    A bitmap finds the rows that were written before, so that a huge transaction fits in memory.
    """
    size = min(8 * count + 1, 1 << 24)
    identity = keys.identity
    written = bytearray(size)
    found = Spill[int, bool](_POSITIONS_IN_MEMORY)
    moves = False
    longest = 0
    for row in rows:
        table = row.table
        old = row.old
        new = row.new
        after = identity(table, new) if new else None
        if old:
            mark = hash(before := identity(table, old))
            if written[(mark >> 3) % size] >> (mark & 7) & 1 and (
                before != after or _keys(table, old, keys) != _keys(table, new, keys)
            ):
                found[mark] = True
                longest = max(longest, len(old), len(new))
            if new and not moves and (before != after or keys.has_computed_lookup(table, old)):
                moves = keys.moves(table, old, new)
        if new:
            mark = hash(after)
            written[(mark >> 3) % size] |= 1 << (mark & 7)
    return found, moves, longest


def _chains(rows: Iterable[Row], revisited: Spill[int, bool], keys: Keys, in_memory: int) -> Iterator[_Chain]:
    live: Spill[tuple[Token, int], _Chain] = Spill(in_memory)
    depth: Spill[Token, int] = Spill(_POSITIONS_IN_MEMORY // 4)  # a table with no key can hold equal rows
    for row in rows:
        chain = None
        before = keys.identity(row.table, row.old) if row.old else None
        equal = depth.get(before) if before else None
        last = live.get((before, equal)) if before and equal else None
        # Two of the primary's rows can share a key that only the replica has.
        if before and equal and last and keys.can_be_one_row(row.table, last.new, row.old):
            chain = last
            live.pop((before, equal))
            depth.pop(before)
            if equal > 1:
                depth[before] = equal - 1
            chain.held |= _keys(row.table, chain.new, keys)
            chain.new = row.new
            chain.positions.append(row.at)
        after = keys.identity(row.table, row.new) if row.new else None
        if after and hash(after) in revisited:
            depth[after] = equal = (depth.get(after) or 0) + 1
            live[after, equal] = chain or _Chain(row.table, row.old, row.new, [row.at])
        elif chain:
            yield chain
    yield from (chain for chain in live.values() if len(chain.positions) > 1)


def _free_keys_early(plan: Netting, rows: Iterable[Row], keys: Keys) -> None:
    """Split a merged update into a delete and an insert when another row takes its old key in between.

    That also unties a swap. The engine checks nothing on a delete, and an update carries all of its row's blobs.
    """
    taken: Spill[Token, int] = Spill(_POSITIONS_IN_MEMORY // 4)  # where each key was last taken
    for row in rows:
        if row.new and row.at not in plan.dropped:
            chain = plan.merged.get(row.at)
            if chain and chain.old:
                freed = keys.unique(chain.table, chain.old) - keys.unique(chain.table, chain.new)
                if any((taken.get(token) or 0) > chain.positions[0] for token in freed | keys.opaque(chain.table)):
                    plan.early_deletes[chain.positions[0]] = chain
            for token in keys.unique(row.table, row.new) | keys.opaque(row.table):
                taken[token] = row.at
