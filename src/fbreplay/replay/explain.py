"""Turns the fault of an operation into a failure that a person can act on."""

import re

from fbreplay.engine.failures import EngineError, LockConflictError
from fbreplay.journal.operations import Row, Statement
from fbreplay.journal.position import describe, offset_of, segment_of
from fbreplay.model.causes import CAUSES, cause_of_message
from fbreplay.model.results import Failure, Parent
from fbreplay.planner.keys import Keys
from fbreplay.planner.plan import Exclusions
from fbreplay.planner.summaries import decode, describe_operation
from fbreplay.records import charsets
from fbreplay.records.tables import ForeignKey
from fbreplay.records.values import show_row
from fbreplay.takeover.faults import Fault, foreign_key
from fbreplay.takeover.lookahead import Arrival, Lookahead


def likely_culprit(statements: list[Statement], message: str) -> Statement:
    """DDL is checked at commit, with no word of which statement failed. Take the one that shares most names."""
    names = set(re.findall(r"[A-Z][A-Z0-9_$]*\b", message)) | {
        name.upper() for name in re.findall(r'"([^"]+)"', message)
    }

    def shared(statement: Statement) -> int:
        text = charsets.readable(statement.text, statement.charset).upper()
        return sum(bool(re.search(rf"(?<![\w$]){re.escape(name)}(?![\w$])", text)) for name in names)

    return max(reversed(statements), key=shared)


class Explainer:
    def __init__(self, keys: Keys, lookahead: Lookahead, exclusions: Exclusions) -> None:
        self._keys, self._lookahead, self._exclusions = keys, lookahead, exclusions

    def arrival(self, row: Row, key: ForeignKey, *, left_out: bool = False) -> Arrival | None:
        """The next change that supplies this row's parent, or else the last; with `left_out`, of those left out."""
        token = self._keys.references(row.table, row.new).get(key.constraint)
        out = self._exclusions
        arrivals = self._lookahead.arrivals_for(key.parent, token, row.at) if token else []
        found = [
            arrival
            for arrival in arrivals
            if left_out
            == (arrival.transaction in out.transactions or arrival.at in out.operations or key.parent in out.tables)
        ]
        return next((arrival for arrival in found if arrival.at >= row.at), found[-1] if found else None)

    def explain(self, fault: Fault) -> Failure:
        operation, error = describe_operation(fault.operation, self._keys.schema), fault.error
        cause, explanation, parent = "unknown", "fbreplay does not know this error, and makes no guess.", None
        if isinstance(error, LockConflictError):
            cause, explanation = "local_lock", "A transaction on the replica holds what this needs."
        elif isinstance(fault.operation, Statement):
            cause, explanation = "ddl_failed", "The primary ran this statement, but the replica refuses it."
        elif error and error.is_foreign_key and isinstance(fault.operation, Row):
            cause, explanation, parent = self._orphan(fault.operation, error)
        elif error and error.is_unique_key:
            cause = "duplicate_key"
            explanation = (
                f"Another {operation.table} row on the replica has this value in unique key {error.constraint}."
            )
        elif error and (known := cause_of_message(error.message)):
            cause, explanation = known, CAUSES[known][1].format(table=operation.table, sequence=operation.sequence)
        return Failure(
            cause=fault.cause or cause,
            transaction=fault.operation.transaction,
            operation=operation,
            message=error.message if error else None,
            explanation=fault.explanation or explanation,
            constraint=error.constraint if error else fault.constraint,
            server_passes=fault.server_passes,
            parent=parent,
        )

    def _orphan(self, row: Row, error: EngineError) -> tuple[str, str, Parent | None]:
        schema = self._keys.schema
        key, values = foreign_key(schema, row, error.constraint), decode(schema, row.table, row.new)
        child, table = schema.table(row.table), key and schema.table(key.parent)
        if not (key and values and child and table):
            return "missing_parent", "Its parent row is not on the replica.", None
        names = zip(table.column_names(key.target.fields), child.column_names(key.fields), strict=True)
        wanted = {theirs: values.get(ours) for theirs, ours in names}
        lack = f"{key.parent} has no row with {show_row(wanted)}"
        arrival = self.arrival(row, key)
        if arrival is None:
            skipped = self.arrival(row, key, left_out=True)
            why = f"transaction {skipped.transaction} brings it, but that is left out" if skipped else None
            return (
                "missing_parent",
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
            text = f"{lack}: {who} inserts it earlier, at {describe(arrival.at)}, but it fails or is gone again by now."
            return "missing_parent", text, parent
        return "parent_out_of_order", text + ("." if arrival.committed else ", but its commit has not arrived."), parent
