"""Gives single rows the primary's values, through the engine's replicator, without harming any other row."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache

from fbreplay.applier.channel import NUMBER, held_blob, statement
from fbreplay.applier.guard import colliding_key
from fbreplay.applier.sender import attempt
from fbreplay.applier.takeover import Takeover
from fbreplay.engine import images, objects
from fbreplay.engine.images import CopiedRow
from fbreplay.journal import operations as op
from fbreplay.journal.operations import Operation, Row
from fbreplay.planner.keys import Token
from fbreplay.records import sql
from fbreplay.records.tables import Table
from fbreplay.verification import orphans
from fbreplay.verification.layout import Layout
from fbreplay.verification.suspects import Suspect

_KNOT_TRIES = 5


@dataclass(frozen=True, slots=True)
class Repair:
    layout: Layout
    suspect: Suspect
    old: CopiedRow | None
    places: list[bytes]
    """Of the copies of `old` that are to go."""
    new: CopiedRow | None
    copies: int
    """Of `new`."""


class ObstacleError(Exception):
    def __init__(self, reason: str, awaits: Iterable[Token] = ()) -> None:
        """Mending a row that involves one of the keys in `awaits` may clear the way."""
        super().__init__(reason)
        self.awaits = list(awaits)


def as_insert(table: str, row: CopiedRow) -> Row:
    blobs = tuple(held_blob(0, low, content) for low, content in row.blobs.items())
    return Row(op.INSERT, NUMBER, 0, table, b"", row.image, blobs)


def _with_nulls(image: bytes, ids: Iterable[int]) -> bytes:
    changed = bytearray(image)
    for id in ids:
        changed[id >> 3] |= 1 << (id & 7)
    return bytes(changed)


class Mender:
    def __init__(self, takeover: Takeover) -> None:
        self._takeover, self._channel, self._keys = takeover, takeover.channel, takeover.keys
        self._referrers = cache(lambda table: orphans.referrers(takeover.catalog, table))
        self._triggers = cache(lambda table: objects.delete_triggers(takeover.database, table))

    def involved(self, repair: Repair) -> frozenset[Token]:
        table = repair.layout.name
        old, new = (row.image if row else b"" for row in (repair.old, repair.new))
        return self._keys.unique(table, old) | self._keys.unique(table, new) | self._keys.parents(table, old)

    def mend(self, repair: Repair) -> None:
        """All of it, or else ObstacleError and nothing."""
        self._channel.control(op.SAVE)
        try:
            if repair.old and repair.new and self._engine_finds(repair, repair.old):
                self._update(repair, repair.old.image, repair.new)
            else:
                self._remove(repair)
                self._insert(repair, repair.new)
            self._check_children(repair)
        except ObstacleError:
            self._channel.control(op.UNDO)
            raise
        self._channel.control(op.RELEASE)

    def mend_together(self, repairs: list[Repair]) -> list[Repair]:
        """For rows that wait for each other: they have swapped unique values, or refer to each other in a ring.

        All are removed, inserted without their references, and given them back. Returns those that went in.
        """
        steps: list[Callable[[Repair], None]] = [self._remove, self._insert_loose, self._tie, self._check_children]
        for _ in range(_KNOT_TRIES):
            self._channel.control(op.SAVE)
            going = repairs
            for step in steps:
                going = [repair for repair in going if _succeeds(step, repair)]
            if len(going) == len(repairs):
                self._channel.control(op.RELEASE)
                return repairs
            self._channel.control(op.UNDO)
            repairs = going
        return []

    def _table(self, repair: Repair) -> Table:
        table = self._takeover.catalog.table(repair.layout.name)
        assert table
        return table

    def _engine_finds(self, repair: Repair, row: CopiedRow) -> bool:
        """Is it certain which key the engine finds this row by, and that no other row has that value?"""
        table = self._table(repair)
        key = table.identity
        if key is None or not (key.primary or all(other.plain for other in table.unique_keys)):
            return False
        return all(value is not None for value in repair.layout.format.extractor(key.fields)(row.image))

    def _send(self, operation: Operation) -> None:
        error = attempt(self._takeover, [operation])
        if error is None:
            return
        if not (isinstance(operation, Row) and (error.is_foreign_key or error.is_unique_key)):
            raise error  # its blobs may have stayed behind, so nothing more can be sent
        table, image, name = operation.table, operation.new, error.constraint
        if error.is_foreign_key:
            reason = f"The replica lacks its parent in {name}; verify that table too, or let the backlog bring it."
            raise ObstacleError(reason, self._keys.parents(table, image))
        raise self._taken(name, table, image)

    def _taken(self, key: str | None, table: str, image: bytes) -> ObstacleError:
        reason = f"Another row on the replica has its value in {key}, and would be lost."
        return ObstacleError(reason, self._keys.unique(table, image))

    def _update(self, repair: Repair, old: bytes, new: CopiedRow) -> None:
        """With no blob ids in the old image, the engine keeps none of the replica's blobs."""
        old = _with_nulls(old, (field.id for field in repair.layout.blobs))
        self._send(replace(as_insert(repair.layout.name, new), tag=op.UPDATE, old=old))

    def _remove(self, repair: Repair) -> None:
        layout = repair.layout
        if repair.old and self._engine_finds(repair, repair.old):
            self._send(Row(op.DELETE, NUMBER, 0, layout.name, repair.old.image, b""))
            return
        for place in repair.places:
            if triggers := self._triggers(layout.name):
                raise ObstacleError(f"With no key, only SQL can delete it, which would fire trigger {triggers[0]}.")
            self._send(statement(f"DELETE FROM {layout.quoted} WHERE {images.at_place(place)}"))

    def _insert(self, repair: Repair, new: CopiedRow | None) -> None:
        if new is None:
            return
        layout, table, row = repair.layout, self._table(repair), as_insert(repair.layout.name, new)
        if all(key.plain for key in table.unique_keys):
            if taken := colliding_key(self._takeover, row):
                raise self._taken(taken, table.name, new.image)
            for _ in range(repair.copies):
                self._send(row)
            return
        # Only the engine knows the values in an index on an expression. An insert would overwrite the row that it
        # meets there; an update of a missing row inserts too, but fails instead.
        if not (table.identity and self._engine_finds(repair, new)):
            raise ObstacleError("With no key, it could overwrite another row through an index on an expression.")
        if self._channel.exists(
            layout.quoted, sql.matching(layout.format, new.image, table.identity.fields, layout.dialect)
        ):
            raise self._taken(table.identity.constraint or table.identity.index, table.name, new.image)
        self._update(repair, new.image, new)

    def _loose(self, repair: Repair) -> CopiedRow | None:
        """The new row with NULL for its references. The engine's applier checks no NOT NULL."""
        table, new = self._table(repair), repair.new
        if not (new and self._engine_finds(repair, new)):
            return new
        ids = {id for key in table.foreign_keys for id in key.fields}
        ids.difference_update(*(key.fields for key in table.unique_keys if key is table.identity))
        return replace(new, image=_with_nulls(new.image, ids))

    def _insert_loose(self, repair: Repair) -> None:
        self._insert(repair, self._loose(repair))

    def _tie(self, repair: Repair) -> None:
        if repair.new and (loose := self._loose(repair)) and loose != repair.new:
            self._update(repair, loose.image, repair.new)

    def _check_children(self, repair: Repair) -> None:
        """The engine lets a parent go, and leaves orphans."""
        catalog, format, old = self._takeover.catalog, repair.layout.format, repair.old
        for child, key in self._referrers(repair.layout.name) if old else ():
            assert old
            extract = format.extractor(key.target.fields)
            values = extract(old.image)
            if any(value is None for value in values) or (repair.new and values == extract(repair.new.image)):
                continue
            fields = (child.formats[0].by_id[id] for id in key.fields)
            terms = [sql.equals(field, value, catalog.dialect) for field, value in zip(fields, values, strict=True)]
            condition = " AND ".join([*terms, orphans.orphaned(catalog, child, key)])
            if self._channel.exists(sql.quote(child.name, catalog.dialect), condition):
                reason = f"Rows of {child.name} on the replica refer to it in {key.constraint}, and would be orphans."
                raise ObstacleError(reason, self._keys.unique(repair.layout.name, old.image))


def _succeeds(step: Callable[[Repair], None], repair: Repair) -> bool:
    try:
        step(repair)
    except ObstacleError:
        return False
    return True
