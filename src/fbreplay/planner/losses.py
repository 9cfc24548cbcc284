"""How a replica differs from its primary once some rows are left out, and what later rows meet there.

An update carries its whole row. So a later update also brings the values of an earlier one that was left out, and it
replaces the values that the replica has, which need not be those of its old image.
"""

from collections import Counter
from dataclasses import dataclass

from fbreplay.journal.operations import Row
from fbreplay.planner.keys import Keys, Token, TokenSieve
from fbreplay.records.formats import DecodeError
from fbreplay.records.strips import Strip
from fbreplay.records.values import Value


@dataclass(slots=True)
class _RowKeys:
    """The keys of one version of a row."""

    values: tuple[Token, ...] = ()
    """Its unique values."""
    parents: tuple[Token, ...] = ()
    old_blobs: frozenset[str] = frozenset()
    """The columns in which the primary has another blob by now."""


_NO_ROW = _RowKeys()


class Losses:
    """The differences that left-out rows make between the replica and the primary.

    Give it the backlog's rows in order: to `leave_out` those that are left out, and to `meet` the others.
    """

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self.tables: set[str] = set()
        self._unreadable: set[str] = set()
        """Tables with a left-out row whose keys are not known."""
        self._stale: dict[Token | None, _RowKeys] = {}
        """Rows that the replica keeps in a version that the primary no longer has."""
        self._missing: dict[Token | None, bool] = {}
        """Rows of the primary that the engine will not find; True for one that is there under its old key."""
        self._missing_copies = Counter[Token | None]()
        """For rows that no key is known to find: how many more such rows the primary has than the replica."""
        self._extra_values = Counter[Token]()
        """1 for a unique value that only the replica has, and -1 for one that only the primary has."""
        self._released_parents: set[Token] = set()
        """Parents that keep a child on the replica which they have lost on the primary."""
        self._used_parents: set[Token] = set()
        """Values of left-out changes that have had a child on the replica."""
        self._kept_in_computed: set[str] = set()
        """The indexes that keep a value, and whose keys only the engine can work out."""
        self._watched = TokenSieve()
        """The tokens of the members above. A row that has a key is known by its unique values."""
        self._concerned: dict[str, bool] = {}

    def concerns(self, name: str) -> bool:
        """Is this table one with losses, or a parent or child of one?"""
        if name not in self._concerned:
            parents = self._keys.parent_tables
            is_parent = any(name in parents(other) for other in self.tables)
            self._concerned[name] = is_parent or not self.tables.isdisjoint([name, *parents(name)])
        return self._concerned[name]

    def may_meet(self, table: str, images: Strip | None) -> bool:
        """False if `meet` has nothing to say or to note for a row with such images."""
        if not (images and self.concerns(table)):
            return False
        if self._unreadable and self._unreadable & {table, *self._keys.parent_tables(table)}:
            return True
        if self._kept_in_computed and any(index in self._kept_in_computed for index, _ in self._keys.opaque(table)):
            return True
        return self._keys.may_have(table, images, self._watched)

    def leave_out(self, row: Row) -> None:
        before = self._keys.identity(row.table, row.old)
        after = self._keys.identity(row.table, row.new)
        old = self._keys_of(row.table, row.old)
        new = self._keys_of(row.table, row.new)
        if row.table not in self.tables:
            self.tables.add(row.table)
            self._concerned.clear()
        self._watched.add(old.parents)
        for identity, image in ((before, row.old), (after, row.new)):
            if identity and not self._keys.is_keyed(row.table, image):
                self._watched.add_row_with_no_key(identity)
        if not (before or after):
            self._unreadable.add(row.table)

        self._count(more=old, fewer=new)
        was_on_replica = bool(row.old) and self._leave_behind(row, before, old)
        if was_on_replica:
            self._note_what_stays(row.table, old, new)
        if row.new:
            self._leave_out_new_image(row, before, after, was_on_replica)

    def _leave_behind(self, row: Row, before: Token | None, old: _RowKeys) -> bool:
        """Note that the primary no longer has the old image. Returns whether the replica has a version of it."""
        if not self._keys.is_keyed(row.table, row.old):
            self._missing_copies[before] -= 1
            return True  # of equal rows, it is not known which one the replica lacks
        if before in self._missing:
            return self._missing.pop(before) or before in self._stale
        self._stale.setdefault(before, old)
        return True

    def _note_what_stays(self, table: str, old: _RowKeys, new: _RowKeys) -> None:
        self._used_parents.update(old.parents)
        self._released_parents.update(set(old.parents).difference(new.parents))
        for index, _ in set(old.values).difference(new.values):
            if (index, ()) in self._keys.opaque(table):
                self._kept_in_computed.add(index)

    def _leave_out_new_image(self, row: Row, before: Token | None, after: Token | None, was_on_replica: bool) -> None:
        if not self._keys.is_keyed(row.table, row.new):
            self._missing_copies[after] += 1
            return
        if row.old and before in self._stale and not self._keys.moves(row.table, row.old, row.new):
            stale = self._stale[after] = self._stale.pop(before)
            stale.old_blobs |= self._changed_blobs(row)
            return
        self._missing[after] = was_on_replica
        if after == before:  # only an index on an expression, or a partial one, has lost the row
            self._stale.pop(after, None)
        elif after in self._stale:  # the engine will take another row for this one
            self._stale[after].old_blobs |= set(self._blobs(row.table, row.new))

    def meet(self, row: Row) -> list[str]:
        """What happens to this row, which is sent. The results are those of `model.results.Consequence`."""
        results = []
        is_readable = self._keys.identity(row.table, row.old or row.new) is not None
        if not is_readable or self._unreadable & {row.table, *self._keys.parent_tables(row.table)}:
            results.append("unknown")

        old = self._keys_of(row.table, row.old)
        new = self._keys_of(row.table, row.new)
        present, finding = self._find(row, old)
        collision = None if finding == "no_row" else self._collision(row, old, present, new)
        if present is not old:
            self._count(more=old, fewer=present)

        self._used_parents.update(parent for parent in new.parents if parent in self._extra_values)
        if any(self._extra_values[parent] < 0 for parent in new.parents):
            results.append("stuck_again")
        if collision:
            results.append(collision)
        if any(self._leaves_a_child(value, old) for value in present.values if value not in new.values):
            results.append("orphan")
        if finding and collision != "overwritten":
            results.append(finding)
        return results

    def _find(self, row: Row, old: _RowKeys) -> tuple[_RowKeys, str | None]:
        """The row that the engine finds for this change, with the result if it is not the primary's."""
        before = self._keys.identity(row.table, row.old)
        if before is None:
            return old, None
        if self._missing_copies[before] > 0:
            self._missing_copies[before] -= 1
            return _NO_ROW, "no_row"
        is_under_old_key = self._missing.pop(before, None)
        if stale := self._stale.pop(before, None):
            if row.new and stale.old_blobs - self._changed_blobs(row):
                return stale, "stale_blob"
            return stale, None
        if is_under_old_key is None:
            return old, None
        if is_under_old_key:
            return _NO_ROW, "duplicate_row" if row.new else "row_stays"
        return _NO_ROW, "heals" if row.new else None

    def _collision(self, row: Row, old: _RowKeys, present: _RowKeys, new: _RowKeys) -> str | None:
        """The result if another row of the replica has one of the new values. That row then counts as gone."""
        taken = set(new.values).difference(present.values)
        held = {value for value in taken if value[1] and self._extra_values[value] + (value in old.values) > 0}
        if not held:
            return "may_collide" if any(index in self._kept_in_computed for index, _ in taken) else None
        replaced = self._stale.pop(self._keys.identity(row.table, row.new), _NO_ROW)
        self._extra_values.subtract(held.union(replaced.values))
        is_update = bool(row.old) and present is not _NO_ROW
        return "key_collision" if is_update else "overwritten"

    def _leaves_a_child(self, value: Token, old: _RowKeys) -> bool:
        """Has the replica a child of this value, which a change is about to free there?"""
        if value in self._released_parents:
            return True
        is_now_only_on_primary = value not in old.values and self._extra_values[value] < 0
        return is_now_only_on_primary and value in self._used_parents

    def _count(self, *, more: _RowKeys, fewer: _RowKeys) -> None:
        """Compared with the primary, the replica now has one row more and one row fewer than it had."""
        self._extra_values.update(more.values)
        self._extra_values.subtract(fewer.values)
        self._watched.add([*more.values, *fewer.values])

    def _keys_of(self, table: str, image: bytes) -> _RowKeys:
        if not image:
            return _RowKeys()
        values = self._keys.unique(table, image)
        # An expression can make a key of NULLs. A token with no values stands for that key, which is not known.
        with_values = {index for index, _ in values}
        from_nulls = [token for token in self._keys.opaque(table) if token[0] not in with_values]
        return _RowKeys((*values, *from_nulls), tuple(self._keys.parents(table, image)))

    def _changed_blobs(self, row: Row) -> set[str]:
        old = self._blobs(row.table, row.old)
        return {name for name, blob in self._blobs(row.table, row.new).items() if blob != old.get(name)}

    def _blobs(self, name: str, image: bytes) -> dict[str, Value]:
        table = self._keys.schema.table(name)
        format = table.format_of(image) if table else None
        if not (format and format.blobs):
            return {}
        try:
            values = format.decode(image)
        except DecodeError:
            return {}
        return {field.name: values[field.name] for field in format.blobs}
