"""`--fetch-parents`: parents that the journal never carries, copied from the primary.

The primary is ahead of the backlog, and its present row may be another row under the same key. So a parent comes from
the old image of its next change in the backlog. It comes from the primary if the segments show no such change.
"""

from dataclasses import dataclass, replace
from typing import Any

from fbreplay import sql
from fbreplay.engine.failures import EngineError
from fbreplay.journal import operations as op
from fbreplay.journal.operations import Row
from fbreplay.journal.position import describe, split
from fbreplay.model.decisions import Action, Decision
from fbreplay.planner.keys import Keys, Token
from fbreplay.planner.netting import GuardedInsert
from fbreplay.records.formats import with_nulls
from fbreplay.records.tables import ForeignKey, Table
from fbreplay.records.values import show_row, to_json
from fbreplay.steps.step import Handler, RunContext, TableStep, TryAgain
from fbreplay.takeover.backlog import BacklogIndex
from fbreplay.takeover.channel import held_blob
from fbreplay.takeover.faults import Fault, foreign_key
from fbreplay.takeover.lag import Lag


@dataclass(slots=True)
class _Fetched:
    """How the fetch of one parent has ended."""

    decisions: list[Decision]
    done: bool = False
    obstacle: str | None = None
    """Why the parent cannot be had."""
    awaits: Token | None = None
    """The parent, or a parent of that, which the backlog brings later."""


class _ObstacleError(Exception):
    """A parent cannot be fetched. The message says why."""


@dataclass(frozen=True)
class FetchParents(TableStep):
    """Insert each parent that a row needs and that the backlog does not bring."""

    kind = "fetch_parents"
    lossless = True
    order = 70
    allows_merging = True
    needs_proof = True
    needs_primary = True

    proved_only: bool = False
    """Fetch no parent about which a doubt would remain."""
    but_for: tuple[str, ...] = ()
    """The tables for whose rows it fetches such parents all the same."""

    def arguments(self) -> list[str]:
        return ["--fetch-parents"]

    def sentences(self) -> list[str]:
        return ["Copy parent rows from the primary if the backlog does not have them."]

    def start(self, context: RunContext) -> Handler:
        return _Fetcher(context, context.lag, self) if context.lag else self


class _Fetcher(Handler):
    """At a missing parent, inserts that parent after its own parents, or else nothing."""

    brings_parents = True

    def __init__(self, context: RunContext, lag: Lag, step: FetchParents) -> None:
        self._step = step
        self._takeover = context.takeover
        self._backlog = context.backlog
        self._rows_are_older = context.rows_are_older
        self._primary = lag.primary
        self._lag = lag

    def at_fault(self, row: Row, fault: Fault) -> Fault | TryAgain:
        if not (fault.error and fault.error.is_foreign_key and self._step.covers(row.table)):
            return fault
        child = replace(row, at=0) if self._rows_are_older else row
        fetched = _Fetched([])
        with self._takeover.transaction.savepoint() as savepoint:
            try:
                fetched.done = self._insert_ancestors(child, fault.error, fetched)
            except _ObstacleError as obstacle:
                fetched.obstacle = f"Its parent cannot be fetched: {obstacle}."
            if not fetched.done:
                savepoint.undo()
        if fetched.done:
            return TryAgain(fetched.decisions)
        return Fault(row, fault.error, None, fetched.obstacle, awaits=fetched.awaits)

    def _insert_ancestors(self, child: Row, first: EngineError, fetched: _Fetched) -> bool:
        pending: dict[Token, tuple[Row, Decision]] = {}
        error: EngineError | None = first
        row = child
        while error or pending:
            if error:
                key = foreign_key(self._takeover.catalog, row, error.constraint) if error.is_foreign_key else None
                token = key and self._takeover.keys.references(row.table, row.new).get(key.constraint)
                if not (key and token):
                    if error.is_foreign_key or error.is_unique_key:
                        raise _ObstacleError(f"the replica refuses a {row.table} row: {error.message}")
                    raise error  # its blobs may have stayed behind, so nothing more can be sent
                arrivals = self._backlog.arrivals_for(key.parent, token, child.at)
                if any(arrival.at > child.at or not arrival.committed for arrival in arrivals):
                    fetched.awaits = token
                    return False
                if token in pending:
                    raise _ObstacleError(f"the {key.parent} rows that it needs refer to each other in a cycle")
                pending[token] = self._parent(row, key, token)
            last = next(reversed(pending))
            row, decision = pending[last]
            done = self._takeover.transaction.write_row(row)
            fault = done if isinstance(done, Fault) else None
            if fault and fault.constraint:
                raise _ObstacleError(
                    f"it would overwrite another {row.table} row, which has the same value in unique key "
                    f"{fault.constraint}"
                )
            if fault and fault.error is None:
                raise _ObstacleError(f"{fault.explanation}".rstrip("."))
            if (error := fault.error if fault else None) is None:
                fetched.decisions.append(self._takeover.transaction.keeper.tie(decision, None, row))
                del pending[last]
        return True

    def _parent(self, child: Row, key: ForeignKey, token: Token) -> tuple[Row, Decision]:
        catalog = self._takeover.catalog
        table = catalog.table(key.parent)
        own = catalog.table(child.table)
        format = own.format_of(child.new) if own else None
        assert table and format
        targets = [table.formats[0].by_id[id] for id in key.target.fields]
        shown = format.extractor(key.fields)(child.new)
        wanted = {field.name: to_json(value) for field, value in zip(targets, shown, strict=True)}
        name = f"{key.parent} row with {show_row(wanted)}"
        if self._backlog.arrivals_for(key.parent, token, child.at):
            raise _ObstacleError(
                f"the backlog itself has {key.parent} {show_row(wanted)}, but that change is left out or fails"
            )
        details: dict[str, Any] = {"table": key.parent, "key": wanted}
        later = self._backlog.next_change(key.parent, token, child.at)
        known = self._backlog
        proved = bool(later) or key.parent not in self._primary.published
        if not proved and (whole := self._backlog.up_to_the_primary(self._lag, key.parent)):
            if whole.arrivals_for(key.parent, token, child.at):
                raise _ObstacleError(
                    "the parent is in a segment that has only just arrived. Run again with --reorder-fk"
                )
            later = whole.next_change(key.parent, token, child.at)
            known = whole
            proved = True
        if later:
            row = _before(later, table, child)
            origin = "the old values of its next change in the backlog"
            if known is not self._backlog and row.new != later.old:
                details["doubt"] = (
                    f"The journal lacks the old content of a blob in {key.parent}, so that blob is NULL until the "
                    "server applies the segments that have only just arrived."
                )
        else:
            values = zip(targets, key.fields, sql.stored_values(format, child.new, key.fields), strict=True)
            dialect = self._primary.catalog.dialect
            terms = (sql.equals(replace(format.by_id[id], name=f.name), value, dialect) for f, id, value in values)
            (row, version) = self._from_primary(child, table, sql.all_of(terms), name)
            origin = "the primary"
            _check_unique_values(self._takeover.keys, known, row, table)
            if not proved:
                details["doubt"] = self._accept_unproved(row, version, child)
        if "doubt" in details and self._step.proved_only and child.table not in self._step.but_for:
            raise _ObstacleError(f"that is not proved to lose nothing. {details['doubt']}".rstrip("."))
        reason = f"Copied the {name} from {origin}; {child.table} needs it."
        return row, Decision(Action.FETCH, reason, child.transaction, *split(child.at), details)

    def _accept_unproved(self, parent: Row, version: int, child: Row) -> str:
        """The doubt that remains about a row whose later changes are not all known.

        A row that a transaction older than the child's wrote has most likely not changed. If it has, that change still
        arrives, and carries all of the row's values but its blobs.
        """
        if version >= child.transaction or parent.blobs:
            raise _ObstacleError(
                f"the primary's {parent.table} row may have changed in segments that have not arrived, so its key may "
                f"now belong to a different row: {self._lag.explanation}"
            )
        return (
            f"Rows of {parent.table} are copied as the primary has them now, and it is not proved that they have not "
            f"changed: {self._lag.explanation}."
        )

    def _from_primary(self, child: Row, table: Table, condition: str, name: str) -> tuple[Row, int]:
        """The row, and the transaction that last wrote it."""
        format = table.formats[0]
        theirs = self._primary.catalog.table(table.name)
        shapes = {field.name: (field.id, field.shape) for field in theirs.formats[0].fields} if theirs else {}
        for field in format.fields:
            if shapes.get(field.name) != (field.id, field.shape):
                raise _ObstacleError(f"{table.name}.{field.name} is not the same on the primary")
        if extra := shapes.keys() - set(format.names):
            raise _ObstacleError(
                f"the replica's {table.name} does not have {min(extra)} yet, whose value would be lost"
            )
        version = self._primary.version_of(table.name, condition)
        copied = None
        if version is not None:
            copied = self._primary.copy_row(table.name, format, condition)
        if version is None or copied is None:
            raise _ObstacleError(f"the primary has no {name} any more")
        if not self._backlog.is_readable(table.name):
            raise _ObstacleError(f"the backlog changes rows of {table.name} in a format that the replica lacks so far")
        blobs = tuple(held_blob(0, low, data) for low, data in copied.blobs.items())
        return GuardedInsert(op.INSERT, child.transaction, child.at, table.name, b"", copied.image, blobs), version


def _check_unique_values(keys: Keys, backlog: BacklogIndex, row: Row, table: Table) -> None:
    """The primary can have given it a value, with publication off, that another row of the backlog has first."""
    for value in keys.unique(row.table, row.new):
        key = next(key for key in table.unique_keys if key.index == value[0])
        for later in backlog.arrivals(row.table, value):
            if later.at > row.at and later.inserted:
                raise _ObstacleError(
                    f"the insert at {describe(later.at)} has the same value in unique key {key.name}, and would "
                    "overwrite the parent"
                )
            if later.at > row.at:
                raise _ObstacleError(
                    f"the update at {describe(later.at)} needs the parent's value in unique key {key.name}"
                )


def _before(change: Row, table: Table, child: Row) -> Row:
    """The row as it was ahead of this change. A blob that the change replaces is in no journal, so it is NULL."""
    format = table.format_of(change.old)
    assert format
    carried = {(part.high, part.low) for part in change.blobs}
    old = format.decode(change.old)
    lost = [field for field in format.blobs if old[field.name] not in carried and not field.is_null(change.old)]
    after = table.format_of(change.new)
    new = after.decode(change.new) if after else {}
    for field in lost:
        if new.get(field.name) == old[field.name]:
            raise _ObstacleError(f"the journal lacks the content of its {field.name}")
    image = with_nulls(change.old, (field.id for field in lost))
    return GuardedInsert(op.INSERT, child.transaction, child.at, table.name, b"", image, change.blobs)
