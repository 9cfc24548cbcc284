"""Writes one row, so that it reaches its own row and no other. It takes over where the guard has raised its alarm.

Where the engine cannot find a row, SQL deletes it. For an update, the new image is then inserted through the
replicator, which keeps every byte and fires no trigger.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from fbreplay.engine import objects
from fbreplay.engine.connection import refusal
from fbreplay.engine.failures import ConnectionLostError, EngineError, LockConflictError, stale_key_error
from fbreplay.engine.monitor import DatabaseFacts
from fbreplay.journal import operations as op
from fbreplay.journal.operations import Operation, Row
from fbreplay.journal.position import split
from fbreplay.model.causes import Cause
from fbreplay.model.decisions import Action, Decision
from fbreplay.planner.netting import GuardedInsert, as_guarded_insert
from fbreplay.records.formats import DecodeError, with_nulls
from fbreplay.records.values import show_row
from fbreplay.takeover.channel import Channel, statement
from fbreplay.takeover.copying import NoExactCopyError, RowCopier
from fbreplay.takeover.faults import Fault
from fbreplay.takeover.keeping import RowKeeper
from fbreplay.takeover.lookup import Holder, Reach, RowLookup, Target

_BY_ALL_COLUMNS = "found its row by all of its columns"


@dataclass(slots=True)
class OverwritingInsert(Row):
    """An insert that may replace the row that has one of its unique values, since the administrator has said so."""


def attempt(channel: Channel, operations: Iterable[Operation], *, guarded: bool = True) -> EngineError | None:
    """Send operations; at the first that fails, undo that one and return its error."""
    return undo_on_error(channel, lambda: channel.send(operations, guarded=guarded))


def undo_on_error(channel: Channel, send: Callable[[], None]) -> EngineError | None:
    error = refusal(send)
    if error and (error.can_be_undone or isinstance(error, LockConflictError)):
        channel.control(op.UNDO)
    return error


def as_update(insert: Row, target: Target) -> Row:
    """An update to the same image. The engine keeps a blob that both images name, so the old one names none."""
    old = with_nulls(target.image, (field.id for field in target.format.blobs))
    return Row(op.UPDATE, insert.transaction, insert.at, insert.table, old, insert.new, insert.blobs)


def matched(row: Row, how: str = _BY_ALL_COLUMNS) -> Decision:
    reason = f"The {op.KINDS[row.tag]} on {row.table} {how}."
    return Decision(Action.MATCH, reason, row.transaction, *split(row.at), {"table": row.table})


class RowWriter:
    """Sends single rows through a channel whose transaction is open."""

    def __init__(
        self, channel: Channel, lookup: RowLookup, facts: DatabaseFacts, copier: RowCopier, keeper: RowKeeper
    ) -> None:
        self._copier = copier
        self._keeper = keeper
        self._channel = channel
        self._lookup = lookup
        self._facts = facts
        self._triggers: dict[str, list[str]] = {}

    def send(self, row: Row, *, by_all_columns: bool = False) -> Fault | Decision | None:
        """The fault, if the row has not gone in; a decision, if it went in another way than the engine's."""
        try:
            return self._send(row, by_all_columns)
        except DecodeError as error:
            return Fault(row, None, Cause.FORMAT_MISMATCH, error.message)
        except NoExactCopyError as error:
            return Fault(row, None, Cause.UNKNOWN, str(error))
        except ConnectionLostError:
            raise
        except EngineError as error:  # in a look at the row, such as from an index's expression
            return Fault(row, error)

    def _send(self, row: Row, by_all_columns: bool) -> Fault | Decision | None:
        target = self._lookup.target(row, row.old or row.new)
        if target and by_all_columns:
            return self._replace(row, target, _BY_ALL_COLUMNS)
        error = attempt(self._channel, [row])
        if not (target and error and error.is_alarm):
            return Fault(row, error) if error else None
        return self._change(row, target) if row.old else self._insert(row, target)

    def _send_unguarded(self, row: Row, sent: Row) -> Fault | None:
        error = attempt(self._channel, [sent], guarded=False)
        return Fault(row, error) if error else None

    def _change(self, row: Row, target: Target) -> Fault | Decision | None:
        reach = self._lookup.reach(target)
        if reach is Reach.RIGHT:
            return self._send_unguarded(row, row)
        if reach is Reach.STALE:
            return Fault(row, stale_key_error())
        assert target.table.lookup_key
        index = target.table.lookup_key.index
        done = self._replace(row, target, f"found its row by SQL, since index {index} may not lead the engine to it")
        if isinstance(done, Fault) and done.cause == Cause.NO_KEY:
            text = f"The engine looks for this row in index {index}, which may not lead to it. {done.explanation}"
            return replace(done, explanation=text, server_passes=reach is Reach.WRONG)
        return done

    def _replace(self, row: Row, target: Target, how: str) -> Fault | Decision:
        """Delete the old row by SQL, and insert the new one."""
        by_key = self._lookup.own_row(target)
        if other := self._lookup.stranger(target):
            text = (
                f"A row on the replica has the same value in {other.name}, but differs from the old image, so it may "
                "be another row."
            )
            return Fault(row, None, Cause.NO_KEY, text)
        condition = by_key or target.alike
        found = self._lookup.count(target, condition, 2)
        if obstacle := self._obstacle(target, found, keyed=bool(by_key)):
            return Fault(row, None, Cause.NO_KEY, obstacle)
        fault = None
        with self._channel.savepoint() as savepoint:
            if found:
                fault = self._delete(row, f"DELETE FROM {target.source} WHERE {condition} ROWS 1")
            if row.new and not fault:
                inserted = self.send(as_guarded_insert(row))
                fault = replace(inserted, operation=row) if isinstance(inserted, Fault) else None
            if fault:
                savepoint.undo()
        return fault or matched(row, how)

    def _obstacle(self, target: Target, found: int, *, keyed: bool) -> str | None:
        name = target.table.name
        if name not in self._triggers:
            self._triggers[name] = objects.delete_triggers(self._channel.database, name)
        if self._triggers[name] and (found or not keyed):
            return (
                "fbreplay would have to remove this row with a SQL DELETE, which would fire trigger "
                f"{self._triggers[name][0]} on the replica."
            )
        if not (found or keyed):
            return f"No row of {name} on the replica equals the old image."
        if found > 1 and self._lookup.blobs_differ(target):
            return f"Several rows of {name} match in all but their blobs, whose old content the journal lacks."
        return None

    def _delete(self, row: Row, delete: str) -> Fault | None:
        error = attempt(self._channel, [statement(delete)])
        if error and error.is_foreign_key:
            text = (
                "fbreplay would have to remove this row with a SQL DELETE, but other rows refer to the row through "
                f"{error.constraint}."
            )
            return Fault(row, None, Cause.NO_KEY, text)
        return Fault(row, error) if error else None

    def _insert(self, row: Row, target: Target) -> Fault | Decision | None:
        holders = self._lookup.holders(target)
        if not holders:
            return self._insert_new(row, target)
        if holders[0].key.primary and not isinstance(row, GuardedInsert):
            return self._overwrite_own_row(row, target, holders[0])
        return self._collide(row, target, holders[0])

    def _overwrite_own_row(self, row: Row, target: Target, holder: Holder) -> Fault | Decision | None:
        """As the engine does with a row that it has already. Only a primary key shows that it is the same row."""
        asked_for = isinstance(row, OverwritingInsert)  # the conflict's own decision has the replica's row
        replaced = None if asked_for else self._lookup.row(target, holder.condition)
        former = None if asked_for else self._copier.copy(target.table, holder.condition)
        done = self.send(as_update(row, target))
        if isinstance(done, Fault):
            return replace(done, operation=row)
        if asked_for:
            return None
        reason = f"The insert replaced the {row.table} row with {show_row(holder.values)}, which the replica had."
        details = {"table": row.table, "key": holder.values, "replica": replaced}
        decision = Decision(Action.OVERWRITE, reason, row.transaction, *split(row.at), details)
        return self._keeper.tie(decision, former.as_insert if former else None, row)

    def _insert_new(self, row: Row, target: Target) -> Fault | None:
        hidden = self._lookup.unsearchable(target)
        if hidden is None:
            return self._send_unguarded(row, row)
        # The update of a missing row inserts too, but at a unique violation it fails and overwrites nothing.
        if self._lookup.engine_finds_nothing(target):
            return self._send_unguarded(row, as_update(row, target))
        text = (
            f"The new row's key in index {hidden.index} cannot be worked out, so the insert could overwrite another "
            f"{row.table} row. A primary key on the table would prevent this problem."
        )
        return Fault(row, None, Cause.NO_KEY, text)

    def _collide(self, row: Row, target: Target, holder: Holder) -> Fault | None:
        """Another row has one of the insert's unique values. Some engines fail at that, and some overwrite the row."""
        text = f"Another row of {row.table} on the replica has {show_row(holder.values)} in {holder.key.name}"
        fault = Fault(row, None, Cause.DUPLICATE_KEY, f"{text}.", constraint=holder.key.name)
        if isinstance(row, GuardedInsert):
            return fault
        if self._facts.can_bugcheck:
            return replace(
                fault,
                explanation=f"{text}; this engine may overwrite that row, or fail with a bugcheck.",
                server_passes=True,
            )
        overwrites = replace(fault, explanation=f"{text}; the engine would overwrite it.", server_passes=True)
        if self._lookup.has_stale_entry(target):
            return Fault(row, stale_key_error()) if isinstance(row, OverwritingInsert) else overwrites
        if isinstance(row, OverwritingInsert):
            return self._send_unguarded(row, row)
        with self._channel.savepoint() as savepoint:
            refused = self._send_unguarded(row, row)
            savepoint.undo()
        return refused or overwrites
