"""`--fetch-parents`: parents that the journal never carries, copied from the primary.

The primary is ahead of the backlog, and its present row may be another row under the same key. So a parent comes from
the old image of its next change in the backlog. It comes from the primary only if no change to it has yet to arrive.
"""

from dataclasses import dataclass, replace

from fbreplay import sql
from fbreplay.applier.channel import held_blob
from fbreplay.applier.faults import Fault, foreign_key
from fbreplay.applier.lag import Lag
from fbreplay.applier.lookahead import Lookahead
from fbreplay.applier.takeover import Takeover
from fbreplay.applier.writer import RowWriter
from fbreplay.decisions import Decision
from fbreplay.engine.failures import EngineError
from fbreplay.engine.primary import Primary
from fbreplay.journal import operations as op
from fbreplay.journal.operations import Row
from fbreplay.journal.position import describe, split
from fbreplay.planner.keys import Token
from fbreplay.planner.netting import GuardedInsert
from fbreplay.records.formats import with_nulls
from fbreplay.records.tables import ForeignKey, Table
from fbreplay.records.values import show_row, to_json


@dataclass(slots=True)
class Fetched:
    decisions: list[Decision]
    done: bool = False
    obstacle: str | None = None
    """Why the parent cannot be had."""
    awaits: Token | None = None
    """The parent, or a parent of that, which the backlog brings later."""


class _ObstacleError(Exception):
    pass


class Fetcher:
    def __init__(self, takeover: Takeover, primary: Primary, lookahead: Lookahead, lag: Lag) -> None:
        self._takeover, self._primary, self._lookahead, self._lag = takeover, primary, lookahead, lag

    def fetch(self, child: Row, error: EngineError) -> Fetched:
        """Insert the parent that `error` asks for, after its own parents. All or nothing."""
        channel, fetched = self._takeover.channel, Fetched([])
        channel.control(op.SAVE)
        try:
            fetched.done = self._insert_ancestors(child, error, fetched)
        except _ObstacleError as obstacle:
            fetched.obstacle = f"Its parent cannot be fetched: {obstacle}."
        channel.control(op.RELEASE if fetched.done else op.UNDO)
        return fetched

    def _insert_ancestors(self, child: Row, first: EngineError, fetched: Fetched) -> bool:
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
                arrivals = self._lookahead.arrivals_for(key.parent, token, child.at)
                if any(arrival.at > child.at or not arrival.committed for arrival in arrivals):
                    fetched.awaits = token
                    return False
                if token in pending:
                    raise _ObstacleError(f"the {key.parent} rows that it needs refer to each other in a cycle")
                pending[token] = self._parent(row, key, token)
            last = next(reversed(pending))
            row, decision = pending[last]
            done = RowWriter(self._takeover).send(row)
            fault = done if isinstance(done, Fault) else None
            if fault and fault.constraint:
                raise _ObstacleError(
                    f"it would overwrite another {row.table} row, which has the same value in unique key "
                    f"{fault.constraint}"
                )
            if fault and fault.error is None:
                raise _ObstacleError(f"{fault.explanation}".rstrip("."))
            if (error := fault.error if fault else None) is None:
                fetched.decisions.append(decision)
                del pending[last]
        return True

    def _parent(self, child: Row, key: ForeignKey, token: Token) -> tuple[Row, Decision]:
        catalog = self._takeover.catalog
        table, own = catalog.table(key.parent), catalog.table(child.table)
        format = own.format_of(child.new) if own else None
        assert table and format
        targets = [table.formats[0].by_id[id] for id in key.target.fields]
        shown = format.extractor(key.fields)(child.new)
        wanted = {field.name: to_json(value) for field, value in zip(targets, shown, strict=True)}
        name = f"{key.parent} row with {show_row(wanted)}"
        if self._lookahead.arrivals_for(key.parent, token, child.at):
            raise _ObstacleError(f"the backlog itself has {key.parent} {show_row(wanted)}, but it is left out or fails")
        if later := self._lookahead.next_change(key.parent, token, child.at):
            row, origin = _before(later, table, child), "its next change in the backlog"
        else:
            values = zip(targets, key.fields, sql.stored_values(format, child.new, key.fields), strict=True)
            dialect = self._primary.catalog.dialect
            terms = (sql.equals(replace(format.by_id[id], name=f.name), value, dialect) for f, id, value in values)
            row, origin = self._from_primary(child, table, sql.all_of(terms), name), "the primary"
            self._check_unique_values(row, table)
        reason = f"Copied the {name} from {origin}; {child.table} needs it."
        return row, Decision("fetch", reason, child.transaction, *split(child.at), {"table": key.parent, "key": wanted})

    def _check_unique_values(self, row: Row, table: Table) -> None:
        """The primary can have given it a value, with publication off, that another row of the backlog has first."""
        for value in self._takeover.keys.unique(row.table, row.new):
            key = next(key for key in table.unique_keys if key.index == value[0])
            for later in self._lookahead.arrivals(row.table, value):
                if later.at > row.at and later.inserted:
                    raise _ObstacleError(
                        f"the insert at {describe(later.at)} has the same value in unique key {key.name}, "
                        "and would overwrite it"
                    )
                if later.at > row.at:
                    raise _ObstacleError(f"the update at {describe(later.at)} needs its value in unique key {key.name}")

    def _from_primary(self, child: Row, table: Table, condition: str, name: str) -> Row:
        format, theirs = table.formats[0], self._primary.catalog.table(table.name)
        shapes = {field.name: field.shape for field in theirs.formats[0].fields} if theirs else {}
        for field in format.fields:
            if shapes.get(field.name) != field.shape:
                raise _ObstacleError(f"{table.name}.{field.name} is not the same on the primary")
        if extra := shapes.keys() - set(format.names):
            raise _ObstacleError(
                f"the replica's {table.name} does not have {min(extra)} yet, whose value would be lost"
            )
        version, copied = self._primary.version_of(table.name, condition), None
        if version is not None:
            copied = self._primary.copy_row(table.name, format, condition)
        if version is None or copied is None:
            raise _ObstacleError(f"the primary has no {name} any more")
        if not self._lookahead.is_readable(table.name):
            raise _ObstacleError(f"the backlog changes rows of {table.name} in a format that the replica lacks so far")
        if table.name in self._primary.published and not self._lag.has_arrived(version):
            raise _ObstacleError(
                f"the primary's {name} may have changed in segments that have not arrived, and be another row by now: "
                f"{self._lag.explanation}. Try again when the rest has arrived"
            )
        blobs = tuple(held_blob(0, low, data) for low, data in copied.blobs.items())
        return GuardedInsert(op.INSERT, child.transaction, child.at, table.name, b"", copied.image, blobs)


def _before(change: Row, table: Table, child: Row) -> Row:
    """The row as it was ahead of this change. A blob that the change replaces is in no journal, so it is NULL."""
    format = table.format_of(change.old)
    assert format
    carried, old = {(part.high, part.low) for part in change.blobs}, format.decode(change.old)
    lost = [field for field in format.blobs if old[field.name] not in carried and not field.is_null(change.old)]
    after = table.format_of(change.new)
    new = after.decode(change.new) if after else {}
    for field in lost:
        if new.get(field.name) == old[field.name]:
            raise _ObstacleError(f"the journal lacks the content of its {field.name}")
    image = with_nulls(change.old, (field.id for field in lost))
    return GuardedInsert(op.INSERT, child.transaction, child.at, table.name, b"", image, change.blobs)
