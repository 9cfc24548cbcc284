"""Gives single rows the primary's values, through the engine's replicator, without harming any other row."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache

from fbreplay import sql
from fbreplay.engine import images, objects
from fbreplay.engine.images import CopiedRow
from fbreplay.journal import operations as op
from fbreplay.journal.operations import Row
from fbreplay.planner.keys import Token
from fbreplay.planner.netting import as_guarded_insert
from fbreplay.records.formats import with_nulls
from fbreplay.records.tables import Table
from fbreplay.takeover.backlog import BacklogIndex
from fbreplay.takeover.channel import NUMBER, held_blob, statement
from fbreplay.takeover.faults import Fault
from fbreplay.takeover.takeover import Takeover
from fbreplay.verification import orphans
from fbreplay.verification.layout import Layout
from fbreplay.verification.suspects import Suspect

_KNOT_TRIES = 5


@dataclass(frozen=True, slots=True)
class RowFix:
    """The change that gives one row the primary's values."""

    layout: Layout
    suspect: Suspect
    old: CopiedRow | None
    places: list[bytes]
    """Of the copies of `old` that are to go."""
    new: CopiedRow | None
    copies: int
    """Of `new`."""


class ObstacleError(Exception):
    """A row cannot be fixed, or not yet. The message says why."""

    def __init__(self, reason: str, awaits: Iterable[Token] = ()) -> None:
        """Fixing a row that involves one of the keys in `awaits` may clear the way."""
        super().__init__(reason)
        self.awaits = list(awaits)


def as_insert(table: str, row: CopiedRow) -> Row:
    blobs = tuple(held_blob(0, low, content) for low, content in row.blobs.items())
    return Row(op.INSERT, NUMBER, 0, table, b"", row.image, blobs)


class RowFixer:
    """Writes each row's fix through the replica's transaction."""

    def __init__(self, takeover: Takeover, backlog: BacklogIndex) -> None:
        self._backlog = backlog
        self._takeover = takeover
        self._transaction = takeover.transaction
        self._keys = takeover.keys
        self._referrers = cache(lambda table: orphans.referrers(takeover.catalog, table))
        self._triggers = cache(lambda table: objects.delete_triggers(takeover.database, table))

    def involved(self, fix: RowFix) -> frozenset[Token]:
        table = fix.layout.name
        old, new = (row.image if row else b"" for row in (fix.old, fix.new))
        return self._keys.unique(table, old) | self._keys.unique(table, new) | self._keys.parents(table, old)

    def check_backlog(self, fix: RowFix) -> None:
        """A change made with publication off can be younger than the backlog, which must then go in first."""
        table = fix.layout.name
        before, after = (self._keys.unique(table, row.image if row else b"") for row in (fix.old, fix.new))
        for key in after - before:
            if any(arrival.committed for arrival in self._backlog.arrivals(table, key)):
                raise ObstacleError(
                    f"The backlog gives this row's value in {key[0]} to another row. Wait until the backlog is applied."
                )
        for child, _ in self._referrers(table):
            if any(self._backlog.is_needed(child.name, key) for key in before - after):
                raise ObstacleError(
                    f"Rows of {child.name} in the backlog refer to this row. Wait until the backlog is applied."
                )

    def fix_row(self, fix: RowFix) -> None:
        """All of it, or else ObstacleError and nothing."""
        refused = None
        with self._transaction.savepoint() as savepoint:
            try:
                if fix.old and fix.new and self._keeps_its_key(fix, fix.old, fix.new):
                    self._update(fix, fix.old.image, fix.new)
                else:
                    self._remove(fix)
                    self._insert(fix, fix.new)
                self._check_children(fix)
            except ObstacleError as obstacle:
                refused = obstacle
                savepoint.undo()
        if refused:
            raise refused

    def fix_together(self, fixes: list[RowFix]) -> list[RowFix]:
        """For rows that wait for each other: they have swapped unique values, or refer to each other in a ring.

        All are removed, inserted without their references, and given them back. Returns those that went in.
        """
        steps: list[Callable[[RowFix], None]] = [self._remove, self._insert_loose, self._tie, self._check_children]
        for _ in range(_KNOT_TRIES):
            going = fixes
            with self._transaction.savepoint() as savepoint:
                for step in steps:
                    going = [fix for fix in going if _succeeds(step, fix)]
                if len(going) < len(fixes):
                    savepoint.undo()
            if len(going) == len(fixes):
                return fixes
            fixes = going
        return []

    def _table(self, fix: RowFix) -> Table:
        table = self._takeover.catalog.table(fix.layout.name)
        assert table
        return table

    def _is_keyed(self, fix: RowFix, row: CopiedRow) -> bool:
        target = self._takeover.lookup.target(as_insert(fix.layout.name, row), row.image)
        return bool(target and not target.keyless)

    def _keeps_its_key(self, fix: RowFix, old: CopiedRow, new: CopiedRow) -> bool:
        """An update of the key by which the engine finds a row must go as a delete and an insert."""
        return self._is_keyed(fix, old) and not self._keys.moves(fix.layout.name, old.image, new.image)

    def _send(self, row: Row) -> None:
        fault = self._transaction.write_row(row)
        if not isinstance(fault, Fault):
            return
        error = fault.error
        if error and not error.can_be_undone:
            raise error  # its blobs may have stayed behind, so nothing more can be sent
        if error and error.is_foreign_key:
            reason = (
                f"The replica lacks this row's parent in {error.constraint}; verify the parent's table too, or wait "
                "until the backlog is applied."
            )
            raise ObstacleError(reason, self._keys.parents(row.table, row.new))
        if taken := error.constraint if error else fault.constraint:
            raise self._taken(taken, row.table, row.new)
        raise ObstacleError(fault.explanation or "")

    def _taken(self, key: str | None, table: str, image: bytes) -> ObstacleError:
        reason = f"Another row on the replica has the same value in {key}, and would be lost."
        return ObstacleError(reason, self._keys.unique(table, image))

    def _update(self, fix: RowFix, old: bytes, new: CopiedRow) -> None:
        """With no blob ids in the old image, the engine keeps none of the replica's blobs."""
        old = with_nulls(old, (field.id for field in fix.layout.blobs))
        self._send(replace(as_insert(fix.layout.name, new), tag=op.UPDATE, old=old))

    def _remove(self, fix: RowFix) -> None:
        layout = fix.layout
        if fix.old and self._is_keyed(fix, fix.old):
            self._send(Row(op.DELETE, NUMBER, 0, layout.name, fix.old.image, b""))
            return
        for place in fix.places:
            if triggers := self._triggers(layout.name):
                raise ObstacleError(
                    f"The row has no key, so only a SQL DELETE can remove it, which would fire trigger {triggers[0]}."
                )
            error = self._transaction.run_sql(statement(f"DELETE FROM {layout.quoted} WHERE {images.at_place(place)}"))
            if error and error.is_foreign_key:
                raise ObstacleError(f"Rows on the replica refer to it in {error.constraint}, and would be orphans.")
            if error:
                raise error

    def _insert(self, fix: RowFix, new: CopiedRow | None) -> None:
        if new:
            for _ in range(fix.copies):
                self._send(as_guarded_insert(as_insert(fix.layout.name, new)))

    def _loose(self, fix: RowFix) -> CopiedRow | None:
        """The new row with NULL for its references. The engine's applier checks no NOT NULL."""
        table = self._table(fix)
        new = fix.new
        if not (new and self._is_keyed(fix, new)):
            return new
        ids = {id for key in table.foreign_keys for id in key.fields}
        ids.difference_update(*(key.fields for key in table.unique_keys if key in (table.identity, table.lookup_key)))
        return replace(new, image=with_nulls(new.image, ids))

    def _insert_loose(self, fix: RowFix) -> None:
        self._insert(fix, self._loose(fix))

    def _tie(self, fix: RowFix) -> None:
        if fix.new and (loose := self._loose(fix)) and loose != fix.new:
            self._update(fix, loose.image, fix.new)

    def _check_children(self, fix: RowFix) -> None:
        """The engine lets a parent go, and leaves orphans."""
        catalog = self._takeover.catalog
        format = fix.layout.format
        old = fix.old
        if old:
            for child, key in self._referrers(fix.layout.name):
                assert old
                values = sql.stored_values(format, old.image, key.target.fields)
                kept = fix.new and values == sql.stored_values(format, fix.new.image, key.target.fields)
                if kept or any(value is None for value in values):
                    continue
                fields = (child.formats[0].by_id[id] for id in key.fields)
                terms = [sql.equals(field, value, catalog.dialect) for field, value in zip(fields, values, strict=True)]
                condition = " AND ".join([*terms, orphans.orphaned(catalog, child, key)])
                if self._transaction.exists(sql.quote(child.name, catalog.dialect), condition):
                    reason = (
                        f"Rows of {child.name} on the replica refer to it in {key.constraint}, and would be orphans."
                    )
                    raise ObstacleError(reason, self._keys.unique(fix.layout.name, old.image))


def _succeeds(step: Callable[[RowFix], None], fix: RowFix) -> bool:
    try:
        step(fix)
    except ObstacleError:
        return False
    return True
