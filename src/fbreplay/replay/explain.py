"""Turns the fault of an operation into a failure that a person can act on."""

from fbreplay.engine.failures import EngineError, LockConflictError
from fbreplay.journal.operations import Row, Statement
from fbreplay.journal.position import describe, offset_of, segment_of
from fbreplay.model.causes import Cause, facts_of
from fbreplay.model.messages import cause_of_message, names_in_message
from fbreplay.model.results import Failure, Parent
from fbreplay.planner.keys import Keys
from fbreplay.planner.plan import Exclusions
from fbreplay.planner.summaries import decode, describe_operation
from fbreplay.records.tables import ForeignKey
from fbreplay.records.values import show_row
from fbreplay.sql.ddl import Ddl
from fbreplay.takeover.backlog import Arrival, BacklogIndex
from fbreplay.takeover.faults import Fault, foreign_key

_NAMED_BY_MESSAGE = (
    Cause.MISSING_TABLE,
    Cause.MISSING_SEQUENCE,
    Cause.FORMAT_MISMATCH,
    Cause.NO_KEY,
    Cause.BLOB_ERROR,
    Cause.MISSING_START,
)
"""The engine's applier raises these with no error code of their own."""


def likely_culprit(statements: list[Statement], message: str) -> Statement:
    """The statement that shares the most names with the message. An error at commit does not say which one failed."""
    names = names_in_message(message)
    return max(reversed(statements), key=lambda statement: len(names & Ddl.of(statement).names))


class Explainer:
    """Names the cause of a fault, and looks in the backlog for a missing parent."""

    def __init__(self, keys: Keys, backlog: BacklogIndex, exclusions: Exclusions) -> None:
        self._keys = keys
        self._backlog = backlog
        self._exclusions = exclusions

    def arrival(self, row: Row, key: ForeignKey, *, left_out: bool = False) -> Arrival | None:
        """The next change that supplies this row's parent, or else the last; with `left_out`, of those left out."""
        token = self._keys.references(row.table, row.new).get(key.constraint)
        out = self._exclusions
        arrivals = self._backlog.arrivals_for(key.parent, token, row.at) if token else []
        found = [
            arrival
            for arrival in arrivals
            if left_out
            == (arrival.transaction in out.transactions or arrival.at in out.operations or key.parent in out.tables)
        ]
        return next((arrival for arrival in found if arrival.at >= row.at), found[-1] if found else None)

    def explain(self, fault: Fault) -> Failure:
        operation = describe_operation(fault.operation, self._keys.schema)
        error = fault.error
        constraint = error.constraint if error else fault.constraint
        cause = _cause_of(fault)
        template = facts_of(cause).explanation or ""
        explanation = template.format(table=operation.table, sequence=operation.sequence, constraint=constraint)
        parent = None
        if error and cause is Cause.MISSING_PARENT and isinstance(fault.operation, Row):
            cause, explanation, parent = self._orphan(fault.operation, error) or (cause, explanation, None)
        return Failure(
            cause=fault.cause or cause,
            transaction=fault.operation.transaction,
            operation=operation,
            message=error.message if error else None,
            explanation=fault.explanation or explanation,
            constraint=constraint,
            server_passes=fault.server_passes,
            parent=parent,
        )

    def _orphan(self, row: Row, error: EngineError) -> tuple[Cause, str, Parent] | None:
        schema = self._keys.schema
        key = foreign_key(schema, row, error.constraint)
        values = decode(schema, row.table, row.new)
        child = schema.table(row.table)
        table = key and schema.table(key.parent)
        if not (key and values and child and table):
            return None
        names = zip(table.column_names(key.target.fields), child.column_names(key.fields), strict=True)
        wanted = {theirs: values.get(ours) for theirs, ours in names}
        lack = f"{key.parent} has no row with {show_row(wanted)}"
        arrival = self.arrival(row, key)
        if arrival is None:
            skipped = self.arrival(row, key, left_out=True)
            why = f"transaction {skipped.transaction} brings it, but that change is left out" if skipped else None
            return (
                Cause.MISSING_PARENT,
                f"{lack}, and {why or 'nothing in the backlog brings it'}.",
                Parent(table=key.parent, key=wanted),
            )
        who = (
            "this same transaction" if arrival.transaction == row.transaction else f"transaction {arrival.transaction}"
        )
        text = f"{lack} yet: {who} brings it at {describe(arrival.at)}"
        parent = Parent(
            table=key.parent,
            key=wanted,
            transaction=arrival.transaction,
            segment=segment_of(arrival.at),
            offset=offset_of(arrival.at),
            committed=arrival.committed,
        )
        if arrival.committed and arrival.at < row.at:
            text = (
                f"{lack}: {who} inserts it earlier, at {describe(arrival.at)}, but that insert fails, or the row is "
                "gone again by now."
            )
            return Cause.MISSING_PARENT, text, parent
        return (
            Cause.PARENT_OUT_OF_ORDER,
            text + ("." if arrival.committed else ", but its commit has not arrived."),
            parent,
        )


def _cause_of(fault: Fault) -> Cause:
    """Go by the engine's error codes where they tell, and else by its message."""
    error = fault.error
    if isinstance(error, LockConflictError):
        return Cause.LOCAL_LOCK
    if isinstance(fault.operation, Statement):
        return Cause.DDL_FAILED
    if error is None:
        return Cause.UNKNOWN
    if error.is_foreign_key:
        return Cause.MISSING_PARENT
    if error.is_unique_key:
        return Cause.DUPLICATE_KEY
    named = cause_of_message(error.message)
    return named if named and named in _NAMED_BY_MESSAGE else Cause.UNKNOWN
