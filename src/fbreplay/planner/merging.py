"""A row that one window changes several times, in nothing but plain values, is sent once.

Its first change goes with the last one's image, and its later updates are left out. Since no key of the row changes,
that first change meets whatever it would have met, and no other row can tell the difference. The whole window is
committed at once, so no reader can either.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat

from fbreplay.journal.operations import Change, Row
from fbreplay.planner.keys import Keys
from fbreplay.planner.transactions import Blocks, Images, Transaction, images_in_blocks
from fbreplay.records.strips import Strip

_MOST_BYTES = 56 << 20
"""Once its notes take so much memory, a window merges no further rows."""
_BYTES_FOR_A_KEY = 120
_BYTES_FOR_AN_IMAGE = 80
"""Beside the image itself."""

_Change = tuple[int, int, int | None, bytes, bool]
"""Its position, its identity, a hash of any other keys, its new image, and whether it is an update."""


@dataclass(slots=True)
class Merged(Row):
    """A change that also stands for later updates of its row. If anything but a plain write is needed, undo it."""


@dataclass(slots=True)
class _TableRows:
    """The rows of one table that a window changes."""

    length: int
    first_by_key: dict[int, int] = field(default_factory=dict)
    other_keys: dict[int, int] = field(default_factory=dict)
    """A transaction that is skipped, or is not in the journal, can change them between two updates."""
    last_images: dict[int, bytes] = field(default_factory=dict)
    """By the position of a row's first change. The zeros at an image's end are cut off."""
    left_out: dict[int, Sequence[int]] = field(default_factory=dict)
    """By the position of a block: how far from it each of its later updates is."""


class Merging:
    """Plans the merging of these transactions' rows, which must be sent in journal order and with none left out."""

    def __init__(self, transactions: list[Transaction], journal: Blocks, keys: Keys, but_for: set[str]) -> None:
        self._keys = keys
        self._tables: dict[str, _TableRows] = {}
        self._rows_in: dict[int, int] = {}
        """By the position of a block."""
        self._room = _MOST_BYTES
        updated = {name for each in transactions for name in each.written & each.erased}
        self._names = set(filter(keys.can_merge, updated - but_for))
        involved = (each for each in transactions if self._names & (each.written | each.erased))
        blocks = [(block, each) for each in involved for block in each.blocks]
        for block, transaction in sorted(blocks, key=lambda pair: pair[0].at):
            if self._names:
                self._take_block(block.at, images_in_blocks(transaction, [block], journal))
        self._tables = {
            name: replace(rows, first_by_key={}, other_keys={})
            for name, rows in self._tables.items()
            if rows.last_images
        }

    def __bool__(self) -> bool:
        return bool(self._tables)

    def has_spent(self, block: int) -> bool:
        """Is every row of the block at this position left out?"""
        return 0 < sum(len(rows.left_out.get(block, ())) for rows in self._tables.values()) == self._rows_in[block]

    def rewrite(self, block: int, changes: list[Change]) -> list[Change]:
        """What to send for these changes, which are those of the block at this position."""
        if not (changes and block in self._rows_in):
            return changes
        left_out = {block + offset for rows in self._tables.values() for offset in rows.left_out.get(block, ())}
        sent: list[Change] = []
        for row in changes:
            if row.at in left_out:
                continue
            if isinstance(row, Row) and (rows := self._tables.get(row.table)) and row.at in rows.last_images:
                image = rows.last_images[row.at].ljust(rows.length, b"\0")
                row = Merged(row.tag, row.transaction, row.at, row.table, row.old, image)
            sent.append(row)
        return sent

    def _take_block(self, block: int, groups: Iterable[Images]) -> None:
        by_table: defaultdict[str, list[_Change]] = defaultdict(list)
        self._rows_in[block] = 0
        for table, at, old, new in groups:
            self._rows_in[block] += len(at)
            if table not in self._names:
                continue
            if new and (numbers := self._keys_if_mergeable(table, old, new)):
                others = self._keys.other_keys(table, new) or repeat(None)
                by_table[table] += zip(at, numbers, others, new.images(), repeat(old is not None))
            else:
                self._give_up(table)
        for table in self._names.intersection(by_table):
            self._take(table, block, sorted(by_table[table]))

    def _keys_if_mergeable(self, table: str, old: Strip | None, new: Strip) -> list[int] | None:
        rows = self._tables.setdefault(table, _TableRows(new.length))
        if rows.length != new.length or (old and not self._keys.keeps_keys(table, old, new)):
            return None
        return self._keys.numbers(table, new)

    def _take(self, table: str, block: int, changes: list[_Change]) -> None:
        rows = self._tables[table]
        first_by_key = rows.first_by_key
        last_images = rows.last_images
        left_out = rows.left_out[block] = array("I")
        room = self._room
        for at, key, others, image, is_update in changes:
            first = first_by_key.get(key)
            if first is None:
                if room > 0:
                    first_by_key[key] = at
                    room -= _BYTES_FOR_A_KEY
                    if others is not None:
                        rows.other_keys[key] = others
                        room -= _BYTES_FOR_A_KEY
                continue
            if not is_update or (others is not None and others != rows.other_keys[key]):
                self._give_up(table)
                return
            earlier = last_images.get(first)
            image = image.rstrip(b"\0")
            growth = len(image) + (_BYTES_FOR_AN_IMAGE if earlier is None else -len(earlier))
            if growth > 0 >= room:
                del first_by_key[key]  # this update is sent, and so are all that follow it
                continue
            room -= max(growth, 0)
            last_images[first] = image
            left_out.append(at - block)
        self._room = room

    def _give_up(self, table: str) -> None:
        self._names.discard(table)
        self._tables.pop(table, None)
