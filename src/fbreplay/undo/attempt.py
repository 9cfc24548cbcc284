"""One try at taking changes back, in the replica's open transaction.

Each row that the run wrote is deleted, if it is still as the run left it. Each former row is inserted, and waits for
the other changes if it cannot go in yet. So rows that swapped unique values, or refer to each other, come back too.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from fbreplay import sql
from fbreplay.engine.failures import LockConflictError
from fbreplay.journal.operations import Row
from fbreplay.model.causes import Cause
from fbreplay.model.decisions import Action, Decision
from fbreplay.model.results import Failure
from fbreplay.planner.summaries import describe_operation
from fbreplay.records.values import show_row
from fbreplay.steps.plan import OnKeptRows
from fbreplay.takeover.copying import FoundRow, NoExactCopyError
from fbreplay.takeover.editing import CannotDeleteError, Children, RowEditor
from fbreplay.takeover.faults import Fault
from fbreplay.takeover.keeping import layout_digest
from fbreplay.takeover.lookup import Target
from fbreplay.takeover.takeover import Takeover
from fbreplay.undo.changes import Change


@dataclass(frozen=True, slots=True)
class _Deleted:
    """A row that this attempt has deleted, and that other rows may refer to."""

    change: Change
    row: Row
    was_written: bool
    """The run wrote it. Otherwise it was displaced."""


class Attempt:
    """If it has failures in the end, its transaction must be rolled back."""

    def __init__(self, takeover: Takeover, work: OnKeptRows, left_out: Collection[str]) -> None:
        """`left_out` are the tables with changes that are not taken back."""
        self._left_out = left_out
        self._sequence = takeover.facts.sequence
        self._catalog = takeover.catalog
        self._transaction = takeover.transaction
        self._editor = RowEditor(takeover)
        self._work = work
        self._waiting: list[tuple[Change, Fault]] = []
        self._deleted: list[_Deleted] = []
        self._decisions: dict[str, Decision] = {}
        self._displaced: list[Decision] = []
        self.failures: dict[str, Failure] = {}
        """By the name of the change."""
        self.tables_with_failures: set[str] = set()

    @property
    def decisions(self) -> list[Decision]:
        return [*self._decisions.values(), *self._displaced]

    def run(self, changes: Iterable[Change]) -> None:
        self._transaction.begin()
        for change in changes:
            try:
                self._take_back(change)
            except NoExactCopyError as error:
                self._fail(change, Cause.UNKNOWN, str(error))
        self._insert_waiting_rows()
        self._refuse_uncommitted_children()
        for deleted in self._deleted:
            for children in self._editor.children(deleted.row):
                self._check_children(deleted, children)

    def _refuse_uncommitted_children(self) -> None:
        for deleted in {each.row.table: each for each in self._deleted}.values():
            _survivable(self._editor.uncommitted_children(deleted.row))

    def _take_back(self, change: Change) -> None:
        if not self._still_fits(change):
            text = f"Table {change.kept.table} has been altered or dropped since the run."
            self._fail(change, Cause.FORMAT_MISMATCH, text)
            return
        self._decisions[change.name] = self._decision(change)
        if change.written and not self._delete_written_row(change, change.written):
            return
        if change.former and (fault := self._insert(change)):
            self._waiting.append((change, fault))

    def _still_fits(self, change: Change) -> bool:
        """A column that was added since may have a value that the comparison with the written row does not see."""
        table = self._catalog.table(change.kept.table)
        if not (table and table.formats):
            return False
        format = table.formats[0]
        if change.former and not change.written:
            format = table.format_of(change.former.new) or format
        return layout_digest(format) == change.kept.layout

    def _target(self, row: Row) -> Target:
        target = self._transaction.lookup.target(row, row.new)
        assert target
        return target

    def _name(self, row: Row) -> str:
        key = self._target(row).key
        return f"the {row.table} row with {show_row(key)}" if key else f"a row of {row.table}"

    def _decision(self, change: Change) -> Decision:
        row = change.former or change.written
        assert row
        reason = (
            f"Put back {self._name(row)}." if change.former else f"Deleted {self._name(row)}, which the run inserted."
        )
        return Decision(Action.UNDO, reason, details=self._details(change, row))

    def _details(self, change: Change, row: Row) -> dict[str, object]:
        return {"table": row.table, "key": self._target(row).key, "of_run": self._work.run, "change": change.name}

    def _delete_written_row(self, change: Change, written: Row) -> bool:
        """False if the former row must not follow."""
        plain = self._target(written)
        hashes = {int(id): digest for id, digest in change.kept.blob_hashes.items()}
        target = Target(plain.table, plain.format, plain.image, plain.dialect, lambda: hashes)
        found = self._transaction.copier.copy(target.table, f"{target.by_key} AND {target.equal}")
        if found is None:
            self._explain_absence(change, written, target)
            return False
        if fault := self._editor.delete(found.as_insert, found.place):
            self._refused(change, fault)
            return False
        self._tie(change, found.as_insert, None)
        self._note_deleted(change, written, was_written=True)
        return True

    def _explain_absence(self, change: Change, written: Row, target: Target) -> None:
        name = self._name(written)
        if target.keyless:
            self._fail(change, Cause.UPDATE_DIFFERS, f"The run wrote {name}, which has been changed or deleted since.")
        elif self._transaction.lookup.exists(target, target.by_key):
            self._fail(change, Cause.UPDATE_DIFFERS, f"The run wrote {name}, which has been changed since.")
        elif change.former:
            self._fail(change, Cause.UPDATE_MISSING, f"The run wrote {name}, which has been deleted since.")
        else:
            reason = f"The run inserted {name}, and the replica has no such row any more."
            details = {**self._details(change, written), "was_gone": True}
            self._decisions[change.name] = Decision(Action.UNDO, reason, details=details)

    def _tie(self, change: Change, former: Row | None, written: Row | None) -> None:
        self._decisions[change.name] = self._transaction.keeper.tie(self._decisions[change.name], former, written)

    def _note_deleted(self, change: Change, row: Row, *, was_written: bool) -> None:
        if self._editor.referrers(row.table):
            self._deleted.append(_Deleted(change, row, was_written))

    def _insert(self, change: Change) -> Fault | None:
        assert change.former
        fault = _survivable(self._editor.insert(change.former))
        if fault is None:
            self._tie(change, None, change.former)
        return fault

    def _insert_waiting_rows(self) -> None:
        self._try_again()
        if self._work.displace:
            for change, _ in self._waiting:
                self._displace_holders(change)
            self._try_again()
        self._insert_rings()

    def _try_again(self) -> None:
        """Each pass goes the other way, since the run may have deleted parents or children first."""
        while self._waiting:
            tried = self._waiting[::-1]
            self._waiting = [(change, fault) for change, _ in tried if (fault := self._insert(change))]
            if len(self._waiting) == len(tried):
                return

    def _insert_rings(self) -> None:
        """Insert the rows that are left without their references, and then give them their references back."""
        loose = []
        for change, fault in self._waiting:
            assert change.former
            row = self._editor.without_references(change.former)
            if _survivable(self._editor.insert(row)):
                self._refused(change, fault)
            else:
                loose.append((change, change.former, row))
        for change, former, row in loose:
            if refused := _survivable(self._editor.update(row.new, former)):
                self._refused(change, refused)
            else:
                self._tie(change, None, former)

    def _displace_holders(self, change: Change) -> None:
        assert change.former
        target = self._target(change.former)
        for holder in self._transaction.lookup.holders(target):
            found = self._transaction.copier.copy(target.table, holder.condition)
            if found is None:  # it had the value of an earlier key too
                continue
            if fault := self._editor.delete(found.as_insert, found.place):
                self._refused(change, fault)
                return
            self._note_displaced(change, found, f"has the same value in {holder.key.name} as a row that is put back")
            self._note_deleted(change, found.as_insert, was_written=False)

    def _check_children(self, deleted: _Deleted, children: Children) -> None:
        change = deleted.change
        condition = children.orphans
        if self._restores_the_table(deleted):  # the children that are older than the run were orphans before it
            since = change.commit.replica_transaction
            condition += f" AND RDB$RECORD_VERSION >= {since:d} AND RDB$RECORD_VERSION <> CURRENT_TRANSACTION"
        if self._work.displace:
            self._displace_children(change, children, condition)
        elif self._transaction.exists(sql.quote(children.table.name, self._catalog.dialect), condition):
            text = (
                f"Rows of {children.table.name} refer to {self._name(deleted.row)} through {children.key.constraint}, "
                "and would be orphans."
            )
            self._fail(change, Cause.DEPENDS, text)

    def _restores_the_table(self, deleted: _Deleted) -> bool:
        """Does every former row of its table come back, in a database whose transaction numbers are the run's?"""
        is_same_database = deleted.change.commit.database_sequence == self._sequence
        return deleted.was_written and is_same_database and deleted.row.table not in self._left_out

    def _displace_children(self, change: Change, children: Children, condition: str) -> None:
        try:
            while child := self._transaction.copier.copy(children.table, condition):
                for found in self._editor.delete_with_children(child, lambda *_: False):
                    self._note_displaced(change, found, "would be an orphan")
        except CannotDeleteError as error:
            self._refused(change, error.fault)

    def _note_displaced(self, change: Change, found: FoundRow, why: str) -> None:
        row = found.as_insert
        details = {**self._details(change, row), "displaced": True}
        decision = Decision(Action.UNDO, f"Deleted {self._name(row)}, which {why}.", details=details)
        self._displaced.append(self._transaction.keeper.tie(decision, row, None))

    def _refused(self, change: Change, fault: Fault) -> None:
        _survivable(fault)
        row = change.former or change.written
        assert row
        error = fault.error
        if error and error.is_foreign_key:
            text = f"The replica lacks the parent of {self._name(row)} in {error.constraint}."
            self._fail(change, Cause.MISSING_PARENT, text)
        elif taken := error.constraint if error else fault.constraint:
            text = f"Another row now has the value that {self._name(row)} had in {taken}."
            self._fail(change, Cause.DUPLICATE_KEY, text)
        else:
            self._fail(change, fault.cause or Cause.UNKNOWN, fault.explanation or "")

    def _fail(self, change: Change, cause: Cause, explanation: str) -> None:
        row = change.former or change.written
        assert row
        operation = describe_operation(row, self._catalog) if cause is not Cause.FORMAT_MISMATCH else None
        failure = Failure(cause=cause, transaction=None, operation=operation, message=None, explanation=explanation)
        self.failures.setdefault(change.name, failure)
        self.tables_with_failures.add(change.kept.table)


def _survivable(fault: Fault | None) -> Fault | None:
    """After any error but that of a key, the row's blobs may have stayed behind, so nothing more can be sent."""
    if fault and fault.error and not fault.error.can_be_undone:
        if isinstance(fault.error, LockConflictError) and isinstance(fault.operation, Row):
            fault.error.hint = (
                f"A transaction on the replica is in the way of a row of {fault.operation.table}, so nothing was "
                "taken back. End that transaction, and run the same command again."
            )
        raise fault.error
    return fault
