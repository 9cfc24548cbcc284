"""`--fetch-parents`: parents that the journal never carries, copied from the primary."""

from dataclasses import dataclass

from fbreplay.applier.channel import held_blob
from fbreplay.applier.faults import foreign_key
from fbreplay.applier.guard import colliding_key
from fbreplay.applier.lookahead import Lookahead
from fbreplay.applier.sender import attempt
from fbreplay.applier.takeover import Takeover
from fbreplay.decisions import Decision
from fbreplay.engine.failures import EngineError
from fbreplay.engine.primary import Primary
from fbreplay.journal import operations as op
from fbreplay.journal.operations import Row
from fbreplay.journal.position import describe, split
from fbreplay.planner.keys import Token
from fbreplay.records import sql
from fbreplay.records.formats import BLOB_TYPES, Format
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
    def __init__(self, takeover: Takeover, primary: Primary, lookahead: Lookahead) -> None:
        self._takeover, self._primary, self._lookahead = takeover, primary, lookahead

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
            if taken := colliding_key(self._takeover, row):
                raise _ObstacleError(
                    f"it would overwrite another {row.table} row, which has the same value in unique key {taken}"
                )
            if (error := attempt(self._takeover, [row])) is None:
                fetched.decisions.append(decision)
                del pending[last]
        return True

    def _parent(self, child: Row, key: ForeignKey, token: Token) -> tuple[Row, Decision]:
        catalog = self._takeover.catalog
        table, own = catalog.table(key.parent), catalog.table(child.table)
        format = own.format_of(child.new) if own else None
        assert table and format
        values = format.extractor(key.fields)(child.new)
        pairs = [(table.formats[0].by_id[id], value) for id, value in zip(key.target.fields, values, strict=True)]
        wanted = {field.name: to_json(value) for field, value in pairs}
        if self._lookahead.arrivals_for(key.parent, token, child.at):
            raise _ObstacleError(f"the backlog itself has {key.parent} {show_row(wanted)}, but it is left out or fails")
        condition = " AND ".join(sql.equals(field, value, self._primary.catalog.dialect) for field, value in pairs)
        if row := self._from_backlog(child, table, token):
            origin = "a later change in the backlog, which deletes it or gives it another key"
        elif row := self._from_primary(child, table, condition):
            origin = "the primary"
        else:
            raise _ObstacleError(f"the primary has no {key.parent} row with {show_row(wanted)} any more")
        for value in self._takeover.keys.unique(row.table, row.new):
            for later in self._lookahead.arrivals(row.table, value):
                if later.inserted and later.at > child.at and origin == "the primary":
                    name = next(k.constraint or k.index for k in table.unique_keys if k.index == value[0])
                    raise _ObstacleError(
                        f"the insert at {describe(later.at)} has the same value in unique key {name}, "
                        "and would overwrite it"
                    )
        reason = f"Copied the {key.parent} row with {show_row(wanted)} from {origin}; {child.table} needs it."
        return row, Decision("fetch", reason, child.transaction, *split(child.at), {"table": key.parent, "key": wanted})

    def _from_primary(self, child: Row, table: Table, condition: str) -> Row | None:
        format, theirs = table.formats[0], self._primary.catalog.table(table.name)
        shapes = {field.name: field.shape for field in theirs.formats[0].fields} if theirs else {}
        for field in format.fields:
            if shapes.get(field.name) != field.shape:
                raise _ObstacleError(f"{table.name}.{field.name} is not the same on the primary")
        if extra := shapes.keys() - set(format.names):
            raise _ObstacleError(
                f"the replica's {table.name} does not have {min(extra)} yet, whose value would be lost"
            )
        copied = self._primary.copy_row(table.name, format, condition)
        if copied is None:
            return None
        blobs = tuple(held_blob(0, low, data) for low, data in copied.blobs.items())
        return Row(op.INSERT, child.transaction, child.at, table.name, b"", copied.image, blobs)

    def _from_backlog(self, child: Row, table: Table, token: Token) -> Row | None:
        """The primary no longer has it under this key, but the change that takes the key away has its old image."""
        later = self._lookahead.departure(table.name, token, child.at)
        format = table.format_of(later.old) if later else None
        if not (later and format):
            return None
        image = _without_lost_blobs(format, later)
        return Row(op.INSERT, child.transaction, child.at, table.name, b"", image, later.blobs)


def _without_lost_blobs(format: Format, change: Row) -> bytes:
    """The old image, with NULL for the blobs that the change replaces or deletes, which the journal does not carry."""
    image, values = bytearray(change.old), format.decode(change.old)
    carried = {(part.high, part.low) for part in change.blobs}
    for field in format.fields:
        if field.type in BLOB_TYPES and values[field.name] not in carried:
            image[field.id >> 3] |= 1 << (field.id & 7)
    return bytes(image)
