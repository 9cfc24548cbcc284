"""From an operation that failed to a failure that a person can act on."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from fbreplay.applier.causes import CAUSES, cause_of_message
from fbreplay.applier.lookahead import Arrival, Lookahead
from fbreplay.applier.results import Failure, Operation, Parent, TransactionSummary
from fbreplay.engine.failures import EngineError, LockConflictError
from fbreplay.journal import operations as op
from fbreplay.journal.operations import Row, SequenceValue, Statement
from fbreplay.journal.position import describe, offset_of, segment_of
from fbreplay.planner.keys import Keys
from fbreplay.planner.plan import Exclusions
from fbreplay.planner.transactions import Blocks, Transaction, changes
from fbreplay.records import charsets
from fbreplay.records.formats import DecodeError
from fbreplay.records.tables import ForeignKey, Schema
from fbreplay.records.values import JsonValue, row_to_json, show_row


@dataclass(frozen=True, slots=True)
class Fault:
    """The engine refused an operation, or fbreplay would not send it; then `cause` and `explanation` say why."""

    operation: op.Operation
    error: EngineError | None = None
    cause: str | None = None
    explanation: str | None = None
    constraint: str | None = None
    server_passes: bool = False
    """The server would not stop here. It would damage a row, and log no error."""


def likely_culprit(statements: list[Statement], message: str) -> Statement:
    """DDL is checked at commit, with no word of which statement failed. Take the one that shares most names."""
    names = set(re.findall(r"[A-Z][A-Z0-9_$]*\b", message)) | {
        name.upper() for name in re.findall(r'"([^"]+)"', message)
    }

    def shared(statement: Statement) -> int:
        text = charsets.readable(statement.text, statement.charset).upper()
        return sum(bool(re.search(rf"(?<![\w$]){re.escape(name)}(?![\w$])", text)) for name in names)

    return max(reversed(statements), key=shared)


def decode(schema: Schema, name: str, image: bytes) -> dict[str, JsonValue] | None:
    table = schema.table(name) if image else None
    format = table.format_of(image) if table else None
    try:
        return row_to_json(format.decode(image)) if format else None
    except DecodeError:
        return None


def describe_operation(operation: op.Operation, schema: Schema) -> Operation:
    kind, segment, offset = op.KINDS[operation.tag], segment_of(operation.at), offset_of(operation.at)
    if isinstance(operation, Row):
        table = operation.table
        row = decode(schema, table, operation.new or operation.old)
        old = decode(schema, table, operation.old) if operation.new else None
        length = len(operation.new or operation.old)
        return Operation(kind=kind, segment=segment, offset=offset, table=table, row=row, old=old, length=length)
    if isinstance(operation, Statement):
        text = charsets.readable(operation.text, operation.charset)
        return Operation(kind=kind, segment=segment, offset=offset, sql=text)
    if isinstance(operation, SequenceValue):
        return Operation(kind=kind, segment=segment, offset=offset, sequence=operation.name, value=operation.value)
    return Operation(kind=kind, segment=segment, offset=offset)


def summarize(transaction: Transaction, journal: Blocks) -> TransactionSummary:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    statements = []
    for change in changes(transaction, journal, forgiving=True):
        if isinstance(change, Row):
            counts[change.table][op.KINDS[change.tag]] += 1
        else:
            statements.append(charsets.readable(change.text, change.charset))
    return TransactionSummary(
        number=transaction.number,
        fate=transaction.fate.value,
        segment=segment_of(transaction.start),
        offset=offset_of(transaction.start),
        blocks=len(transaction.blocks),
        changes={table: dict(kinds) for table, kinds in counts.items()},
        statements=statements,
    )


def foreign_key(schema: Schema, row: Row, constraint: str | None) -> ForeignKey | None:
    table = schema.table(row.table)
    return next((key for key in table.foreign_keys if key.constraint == constraint), None) if table else None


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
