"""Operations and transactions of the journal, as the records that people read."""

from collections import Counter, defaultdict

from fbreplay.journal import operations as op
from fbreplay.journal.operations import Row, SequenceValue, Statement
from fbreplay.journal.position import offset_of, segment_of
from fbreplay.model.results import Operation, TransactionSummary
from fbreplay.planner.transactions import Blocks, Transaction, changes
from fbreplay.records import charsets
from fbreplay.records.formats import DecodeError
from fbreplay.records.tables import Schema
from fbreplay.records.values import JsonValue, row_to_json


def decode(schema: Schema, name: str, image: bytes) -> dict[str, JsonValue] | None:
    table = schema.table(name) if image else None
    format = table.format_of(image) if table else None
    try:
        return row_to_json(format.decode(image)) if format else None
    except DecodeError:
        return None


def describe_operation(operation: op.Operation, schema: Schema) -> Operation:
    kind = op.KINDS[operation.tag]
    segment = segment_of(operation.at)
    offset = offset_of(operation.at)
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
