"""Changes of single rows that are fbreplay's own, and not the journal's. They fire no trigger."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache

from fbreplay import sql
from fbreplay.engine import images, monitor, objects
from fbreplay.engine.failures import LockConflictError
from fbreplay.journal import operations as op
from fbreplay.journal.operations import Row
from fbreplay.model.causes import Cause
from fbreplay.planner.netting import as_guarded_insert
from fbreplay.records.formats import with_nulls
from fbreplay.records.tables import ForeignKey, Table
from fbreplay.takeover import references
from fbreplay.takeover.channel import NUMBER, statement
from fbreplay.takeover.copying import FoundRow
from fbreplay.takeover.faults import Fault
from fbreplay.takeover.takeover import Takeover


@dataclass(frozen=True, slots=True)
class Children:
    """The rows that refer to one row through one foreign key."""

    table: Table
    key: ForeignKey
    orphans: str
    """The condition for those of them that have no parent now."""


class CannotDeleteError(Exception):
    """A row cannot be deleted. The caller must undo the deletes that went before."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.error.message if fault.error else fault.explanation)
        self.fault = fault


class RowEditor:
    """Writes rows through the replica's transaction. A row is given as an insert, which has its blobs."""

    def __init__(self, takeover: Takeover) -> None:
        self._catalog = takeover.catalog
        self._transaction = takeover.transaction
        self._has_writers = takeover.facts.is_writable_replica
        self.referrers = cache(lambda table: references.referrers(takeover.catalog, table))
        self._triggers = cache(lambda table: objects.delete_triggers(takeover.database, table))

    def is_keyed(self, row: Row) -> bool:
        target = self._transaction.lookup.target(row, row.new)
        return bool(target and not target.keyless)

    def insert(self, row: Row) -> Fault | None:
        """It overwrites nothing."""
        return self._write(as_guarded_insert(row))

    def update(self, old: bytes, row: Row) -> Fault | None:
        """With no blob ids in the old image, the engine keeps none of the replica's blobs."""
        target = self._transaction.lookup.target(row, old)
        assert target
        return self._write(replace(row, tag=op.UPDATE, old=with_nulls(old, (f.id for f in target.format.blobs))))

    def delete(self, row: Row, place: bytes) -> Fault | None:
        """`place` is the row's RDB$DB_KEY. The engine lets a parent go, and leaves orphans."""
        delete = Row(op.DELETE, NUMBER, 0, row.table, row.new, b"")
        if self.is_keyed(row):
            return self._write(delete)
        if triggers := self._triggers(row.table):
            text = (
                f"The {row.table} row has no key, so only a SQL DELETE can remove it, which would fire trigger "
                f"{triggers[0]}."
            )
            return Fault(delete, None, Cause.NO_KEY, text)
        source = sql.quote(row.table, self._catalog.dialect)
        error = self._transaction.run_sql(statement(f"DELETE FROM {source} WHERE {images.at_place(place)}"))
        if error and error.is_foreign_key:
            text = f"Rows on the replica refer to it in {error.constraint}, and would be orphans."
            return Fault(delete, None, Cause.NO_KEY, text)
        return Fault(delete, error) if error else None

    def delete_with_children(
        self, first: FoundRow, spare: Callable[[FoundRow, Children], bool], most_spared: int = 0
    ) -> Iterator[FoundRow]:
        """Delete a row, then the rows that this makes orphans, and so on. Yields each one once it is deleted.

        `spare` may keep a child, or raise an error. Of one row's children, it is asked until it has kept `most_spared`.
        """
        self._delete_or_raise(first)
        yield first
        parents = [first.as_insert]
        while parents:
            parent = parents.pop()
            if fault := self.uncommitted_children(parent):
                raise CannotDeleteError(fault)
            for children in self.children(parent):
                spared: list[str] = []
                while len(spared) <= most_spared:
                    child = self._transaction.copier.copy(children.table, sql.all_of([children.orphans, *spared]))
                    if child is None:
                        break
                    if spare(child, children):
                        spared.append(f"NOT ({images.at_place(child.place)})")
                        continue
                    self._delete_or_raise(child)
                    yield child
                    parents.append(replace(child.as_insert, blobs=()))

    def _delete_or_raise(self, row: FoundRow) -> None:
        if fault := self.delete(row.as_insert, row.place):
            raise CannotDeleteError(fault)

    def uncommitted_children(self, deleted: Row) -> Fault | None:
        """Call after a delete, which keeps new children out. No query shows a child that a user has yet to commit."""
        tables = {child.name for child, _ in self.referrers(deleted.table)}
        if not (self._has_writers and tables):
            return None
        for table in sorted(tables & monitor.tables_being_written(self._catalog.database)):
            message = (
                f"A user's open transaction has written rows of {table}, which may refer to a row of {deleted.table}."
            )
            return Fault(deleted, LockConflictError(message, ()))
        return None

    def children(self, row: Row) -> Iterator[Children]:
        """For each foreign key that can refer to this row."""
        catalog = self._catalog
        target = self._transaction.lookup.target(row, row.new)
        assert target
        for child, key in self.referrers(row.table):
            values = sql.stored_values(target.format, row.new, key.target.fields)
            if any(value is None for value in values):
                continue
            fields = (child.formats[0].by_id[id] for id in key.fields)
            terms = [sql.equals(field, value, catalog.dialect) for field, value in zip(fields, values, strict=True)]
            yield Children(child, key, " AND ".join([*terms, references.orphaned(catalog, child, key)]))

    def without_references(self, row: Row) -> Row:
        """The row with NULL for its references, which `update` can fill in. The applier checks no NOT NULL."""
        table = self._catalog.table(row.table)
        if not (table and self.is_keyed(row)):
            return row
        ids = {id for key in table.foreign_keys for id in key.fields}
        ids.difference_update(*(key.fields for key in table.unique_keys if key in (table.identity, table.lookup_key)))
        return replace(row, new=with_nulls(row.new, ids))

    def _write(self, row: Row) -> Fault | None:
        done = self._transaction.write_row(row)
        return done if isinstance(done, Fault) else None
