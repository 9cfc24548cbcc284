"""Gives single rows the primary's values, through the engine's replicator, without harming any other row."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from fbreplay import sql
from fbreplay.engine.images import CopiedRow
from fbreplay.journal.operations import Row
from fbreplay.planner.keys import Token
from fbreplay.takeover.backlog import BacklogIndex
from fbreplay.takeover.copying import as_insert
from fbreplay.takeover.editing import RowEditor
from fbreplay.takeover.faults import Fault
from fbreplay.takeover.takeover import Takeover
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

    @property
    def kind(self) -> str:
        if self.old and self.new:
            return "changed"
        return "extra" if self.old else "missing"

    @property
    def written(self) -> Row | None:
        return as_insert(self.layout.name, self.new) if self.new else None


class ObstacleError(Exception):
    """A row cannot be fixed, or not yet. The message says why."""

    def __init__(self, reason: str, awaits: Iterable[Token] = ()) -> None:
        """Fixing a row that involves one of the keys in `awaits` may clear the way."""
        super().__init__(reason)
        self.awaits = list(awaits)


class RowFixer:
    """Writes each row's fix through the replica's transaction."""

    def __init__(self, takeover: Takeover, backlog: BacklogIndex | None) -> None:
        """With no `backlog`, the primary's rows are those of the position at which the server will go on."""
        self._backlog = backlog
        self._takeover = takeover
        self._transaction = takeover.transaction
        self._keys = takeover.keys
        self._editor = RowEditor(takeover)

    def involved(self, fix: RowFix) -> frozenset[Token]:
        table = fix.layout.name
        old, new = (row.image if row else b"" for row in (fix.old, fix.new))
        return self._keys.unique(table, old) | self._keys.unique(table, new) | self._keys.parents(table, old)

    def check_backlog(self, fix: RowFix) -> None:
        """A change made with publication off can be younger than the backlog, which must then go in first."""
        if self._backlog is None:
            return
        table = fix.layout.name
        before, after = (self._keys.unique(table, row.image if row else b"") for row in (fix.old, fix.new))
        for key in after - before:
            if any(arrival.committed for arrival in self._backlog.arrivals(table, key)):
                raise ObstacleError(
                    f"The backlog gives this row's value in {key[0]} to another row. Wait until the backlog is applied."
                )
        for child, _ in self._editor.referrers(table):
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
                    self._update(fix.old.image, as_insert(fix.layout.name, fix.new))
                else:
                    self.remove(fix)
                    self._insert(fix, fix.written)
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
        steps: list[Callable[[RowFix], None]] = [self.remove, self._insert_loose, self._tie, self._check_children]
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

    def _keeps_its_key(self, fix: RowFix, old: CopiedRow, new: CopiedRow) -> bool:
        """An update of the key by which the engine finds a row must go as a delete and an insert."""
        table = fix.layout.name
        return self._editor.is_keyed(as_insert(table, old)) and not self._keys.moves(table, old.image, new.image)

    def _check(self, fault: Fault | None, row: Row) -> None:
        if fault is None:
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
            reason = f"Another row on the replica has the same value in {taken}, and would be lost."
            raise ObstacleError(reason, self._keys.unique(row.table, row.new))
        raise ObstacleError(fault.explanation or "")

    def _update(self, old: bytes, row: Row) -> None:
        self._check(self._editor.update(old, row), row)

    def remove(self, fix: RowFix) -> None:
        if fix.old:
            row = as_insert(fix.layout.name, fix.old)
            for place in fix.places:
                self._check(self._editor.delete(row, place), row)

    def _insert(self, fix: RowFix, row: Row | None) -> None:
        if row:
            for _ in range(fix.copies):
                self._check(self._editor.insert(row), row)

    def _insert_loose(self, fix: RowFix) -> None:
        row = fix.written
        self._insert(fix, row and self._editor.without_references(row))

    def _tie(self, fix: RowFix) -> None:
        row = fix.written
        if row and (loose := self._editor.without_references(row)) != row:
            self._update(loose.new, row)

    def _check_children(self, fix: RowFix) -> None:
        """The engine lets a parent go, and leaves orphans."""
        if fix.old is None:
            return
        for children in self._editor.children(as_insert(fix.layout.name, fix.old)):
            fields = children.key.target.fields
            values = sql.stored_values(fix.layout.format, fix.old.image, fields)
            if fix.new and values == sql.stored_values(fix.layout.format, fix.new.image, fields):
                continue
            source = sql.quote(children.table.name, self._takeover.catalog.dialect)
            if self._transaction.exists(source, children.orphans):
                reason = (
                    f"Rows of {children.table.name} on the replica refer to it in {children.key.constraint}, and would "
                    "be orphans."
                )
                raise ObstacleError(reason, self._keys.unique(fix.layout.name, fix.old.image))


def _succeeds(step: Callable[[RowFix], None], fix: RowFix) -> bool:
    try:
        step(fix)
    except ObstacleError:
        return False
    return True
