"""The steps that delete rows which only the replica has, since they stand in the way of a row or of DDL.

A row goes through the replicator, so no trigger fires and no foreign key cascades. The rows that refer to it go too,
each on its own proof. Every deleted row is kept.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from fbreplay.journal.operations import Row
from fbreplay.journal.position import split
from fbreplay.model.causes import Cause
from fbreplay.model.decisions import Action, Decision
from fbreplay.model.results import Failure
from fbreplay.planner.summaries import decode
from fbreplay.records.values import show_row
from fbreplay.steps.step import Handler, RepairStep, RunContext, StepFailedError, TableStep, TryAgain, repeated
from fbreplay.takeover.copying import FoundRow, NoExactCopyError
from fbreplay.takeover.editing import CannotDeleteError, Children, RowEditor
from fbreplay.takeover.faults import Fault
from fbreplay.takeover.lookup import Target
from fbreplay.takeover.ownership import MOST_ROWS, Ownership, rows_the_primary_lacks

_MOST_CHILDREN_SPARED = 200


@dataclass(frozen=True)
class DeleteOwnRows(TableStep):
    """Delete each row in the way of a unique key, if it is proved that the primary did not have it."""

    kind = "delete_own_rows"
    lossless = True
    order = 72
    needs_primary = True

    def arguments(self) -> list[str]:
        return ["--delete-own-rows"]

    def sentences(self) -> list[str]:
        return ["Delete each row that is in the way of a unique key, if only the replica has it. Keep a copy."]

    def start(self, context: RunContext) -> Handler:
        return _InTheWay(context, self, _Deleter(context, self.tables, needs_proof=True))


@dataclass(frozen=True)
class DeleteInTheWay(TableStep):
    """The same with no proof. It spares only a row that is known to be the primary's."""

    kind = "delete_in_the_way"
    lossless = True
    order = 74
    needs_proof = True
    needs_primary = True

    children_in: tuple[str, ...] = ()
    """The tables in which it may delete children. With none, it may do so in any."""

    def arguments(self) -> list[str]:
        return repeated("--delete-in-the-way", self.tables)

    def sentences(self) -> list[str]:
        return [
            f"Delete each row of {name} that is in the way of a unique key, with no proof that only the replica has "
            "it. Keep a copy."
            for name in self.tables
        ]

    def start(self, context: RunContext) -> Handler:
        tables = tuple(context.table_named(name, "--delete-in-the-way").name for name in self.tables)
        return _InTheWay(context, DeleteInTheWay(tables), _Deleter(context, self.children_in, needs_proof=False))


@dataclass(frozen=True)
class DeleteAllOwnRows(RepairStep):
    """Before the backlog, delete every row of these tables that only the replica has."""

    kind = "delete_all_own_rows"
    lossless = True
    order = 82
    needs_primary = True
    brings_work = True

    tables: tuple[str, ...]

    def arguments(self) -> list[str]:
        return repeated("--delete-all-own-rows", self.tables)

    def start(self, context: RunContext) -> Handler:
        return _WholeTables(context, self.tables)

    def rest_after(self, decisions: list[Decision]) -> None:
        return None


class _ObstacleError(Exception):
    """A row must not be deleted. The message says why."""


class _Deleter:
    """Deletes one row with the rows that refer to it, or else nothing."""

    def __init__(self, context: RunContext, children_in: tuple[str, ...], *, needs_proof: bool) -> None:
        self._children_in = children_in
        self._takeover = context.takeover
        self._ownership = Ownership(context.takeover, context.backlog, context.lag)
        self._needs_proof = needs_proof

    def delete(
        self, row: FoundRow, at: int, change: Row | None = None, successor: Target | None = None
    ) -> list[Decision]:
        """`change` is the one that the row is in the way of. Raises _ObstacleError or CannotDeleteError."""
        doubt = self._check(row, at, successor)
        takeover = self._takeover
        decisions: list[Decision] = []
        failure = None
        with takeover.transaction.savepoint() as savepoint:
            try:
                deleted = RowEditor(takeover).delete_with_children(
                    row, lambda child, children: self._spare(child, children, at, change), _MOST_CHILDREN_SPARED
                )
                for each in deleted:
                    decisions.append(self._decision(each, at, change, None if decisions else doubt, bool(decisions)))
            except (_ObstacleError, CannotDeleteError, NoExactCopyError) as error:
                savepoint.undo()
                failure = error
        if failure:
            raise failure
        return decisions

    def _target(self, row: FoundRow) -> Target:
        return Target(row.table, row.table.formats[0], row.copy.image, self._takeover.catalog.dialect)

    def _check(self, row: FoundRow, at: int, successor: Target | None) -> str | None:
        """Returns the doubt that remains."""
        objection = self._ownership.objection(self._target(row), at, successor)
        if objection and (self._needs_proof or objection.is_the_primarys):
            raise _ObstacleError(objection.text)
        return objection.text if objection else None

    def _spare(self, child: FoundRow, children: Children, at: int, change: Row | None) -> bool:
        """A child that may be the primary's stays, if the change brings a parent with the same key."""
        if self._ownership.objection(self._target(child), at) is None:
            if self._children_in and child.table.name not in self._children_in:
                raise _ObstacleError(
                    f"Rows of {child.table.name} refer to it, and the policy does not name that table."
                )
            return False
        keys = self._takeover.keys
        parent = keys.references(child.table.name, child.copy.image).get(children.key.constraint)
        if change and parent in keys.unique(change.table, change.new):
            return True
        raise _ObstacleError(
            f"Rows of {child.table.name} refer to it through {children.key.constraint}, and it is not proved that only "
            "the replica has them."
        )

    def _decision(self, row: FoundRow, at: int, change: Row | None, doubt: str | None, is_child: bool) -> Decision:
        name = row.table.name
        key = self._target(row).key
        which = f"the {name} row with {show_row(key)}" if key else f"a row of {name}"
        why = "which was in the way" if doubt else "which only the replica had"
        if is_child:
            why += ", and which referred to a deleted row"
        details = {"table": name, "key": key, "replica": decode(self._takeover.catalog, name, row.copy.image)}
        decision = Decision(
            Action.DELETE,
            f"Deleted {which}, {why}.",
            change.transaction if change else None,
            *split(at),
            {**details, "doubt": doubt} if doubt else details,
        )
        return self._takeover.transaction.keeper.tie(decision, row.as_insert, None)


class _InTheWay(Handler):
    """At a duplicate key, deletes the row that has the value."""

    def __init__(self, context: RunContext, step: TableStep, deleter: _Deleter) -> None:
        self._takeover = context.takeover
        self._step = step
        self._deleter = deleter

    def at_fault(self, row: Row, fault: Fault) -> Fault | TryAgain:
        constraint = fault.error.constraint if fault.error and fault.error.is_unique_key else fault.constraint
        target = self._takeover.lookup.target(row, row.new) if constraint and self._step.covers(row.table) else None
        holds = self._takeover.lookup.holding(target, constraint) if target else None
        if not (target and holds):
            return fault
        identity = target.table.identity
        takes_its_key = identity is not None and constraint in (identity.name, identity.index)
        try:
            holder = self._takeover.transaction.copier.copy(target.table, holds)
            if holder is None:
                return fault
            return TryAgain(self._deleter.delete(holder, row.at, row, target if takes_its_key else None))
        except (_ObstacleError, NoExactCopyError) as obstacle:
            why = str(obstacle)
        except CannotDeleteError as refused:
            if refused.fault.error:
                return Fault(row, refused.fault.error)
            why = refused.fault.explanation or ""
        text = f"Another {row.table} row on the replica has this value in {constraint}, and is not deleted. {why}"
        return Fault(row, fault.error, fault.cause, text, fault.constraint, fault.server_passes)


class _WholeTables(Handler):
    """Deletes the rows in one commit, ahead of the backlog. It passes over a row that is not proved to be own."""

    def __init__(self, context: RunContext, names: tuple[str, ...]) -> None:
        self._context = context
        self._names = [context.table_named(name, "--delete-all-own-rows").name for name in names]

    def first_work(self) -> list[str]:
        return [f"First delete the rows of {name} that only the replica has. Keep copies." for name in self._names]

    def before_rows(self) -> Iterator[Decision]:
        transaction = self._context.takeover.transaction
        transaction.begin()
        deleter = _Deleter(self._context, (), needs_proof=True)
        try:
            decisions = [decision for name in self._names for decision in self._delete_from(name, deleter)]
        except (_ObstacleError, CannotDeleteError, NoExactCopyError) as error:
            transaction.roll_back()
            text = f"The rows that only the replica has cannot be deleted, so the backlog was not started. {error}"
            failure = Failure(cause=Cause.SQL_FAILED, transaction=None, operation=None, message=None, explanation=text)
            raise StepFailedError(failure) from None
        if decisions:
            transaction.commit(decisions)
        yield from decisions

    def _delete_from(self, name: str, deleter: _Deleter) -> Iterator[Decision]:
        takeover = self._context.takeover
        lag = self._context.lag
        table = self._context.table_named(name, "--delete-all-own-rows")
        candidates = rows_the_primary_lacks(lag.primary.catalog, takeover.catalog, table) if lag else None
        if candidates is None:
            raise _ObstacleError(
                f"To find them, fbreplay needs the primary, the same key on both sides, and fewer than {MOST_ROWS:,} "
                f"rows in {name}. Use `verify --fix`."
            )
        for candidate in candidates:
            if row := takeover.transaction.copier.copy(table, candidate.by_key):
                try:
                    yield from deleter.delete(row, takeover.ledger.checkpoint.at)
                except _ObstacleError:
                    continue
