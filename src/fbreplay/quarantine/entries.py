"""Reading entries and dropping them. Neither needs the database."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypedDict

from fbreplay.journal.operations import Row, pieces
from fbreplay.journal.reader import Journal
from fbreplay.model.decisions import Action, Decision
from fbreplay.model.results import Operation
from fbreplay.model.runs import new_run_id
from fbreplay.planner.summaries import describe_operation
from fbreplay.planner.transactions import changes
from fbreplay.records import charsets
from fbreplay.records.formats import Type
from fbreplay.records.tables import Schema
from fbreplay.records.values import JsonValue
from fbreplay.replica import Replica
from fbreplay.state.decision_log import DecisionLog
from fbreplay.state.locks import lock_state
from fbreplay.state.quarantine import DROPPED, Quarantine, QuarantineEntry

_SAMPLE = 1_000


def read_quarantine(replica: Replica) -> list[QuarantineEntry]:
    """Every entry, whatever its status, oldest first."""
    return Quarantine(replica.need_state_dir()).entries()


class BlobSample(TypedDict):
    """A blob's length, and its beginning."""

    length: int
    start: JsonValue
    """Its first bytes: text, or hexadecimal."""


class _NoTables:
    """A schema with no tables, so that no row is decoded."""

    def table(self, name: str) -> None:
        return None


def operations_of(
    quarantine: Quarantine, entry: QuarantineEntry, schema: Schema | None
) -> Iterator[tuple[Operation, dict[str, BlobSample]]]:
    """The entry's changes, each with its blobs by column. With no schema, the rows are not decoded."""
    schema = schema or _NoTables()
    with quarantine.open(entry) as (journal, transaction):
        for change in changes(transaction, journal, forgiving=True):
            operation = describe_operation(change, schema)
            yield operation, _blobs(change, schema, journal) if isinstance(change, Row) and operation.row else {}


def _blobs(row: Row, schema: Schema, journal: Journal) -> dict[str, BlobSample]:
    table = schema.table(row.table)
    format = table.format_of(row.new) if table and row.blobs else None
    samples = {}
    if format:
        for field, value in zip(format.fields, format.values(row.new), strict=True):
            parts = [part for part in row.blobs if field.type == Type.BLOB and (part.high, part.low) == value]
            length = 0
            start = b""
            for piece in (piece for part in parts for _, piece in pieces(journal.blob(part))):
                length = length + len(piece)
                start = start + piece[: _SAMPLE - len(start)]
            if parts:
                text = start.hex().upper() if field.charset is None else charsets.readable(start, field.charset)
                samples[field.name] = BlobSample(length=length, start=text)
    return samples


def drop(state_dir: Path, ids: Iterable[int]) -> list[Decision]:
    """Delete these entries' rows for good. Harmless to repeat."""
    quarantine = Quarantine(state_dir)
    decisions = []
    run = new_run_id()
    lock = lock_state(state_dir)
    try:
        for entry in [quarantine.entry(id) for id in sorted(set(ids))]:
            if entry.status != DROPPED:
                reason = f"Quarantine entry {entry.id}, which was {entry.status}, is deleted on request."
                details = {"entry": entry.id, "tables": entry.tables}
                decisions.append(
                    Decision(Action.DISCARD, reason, entry.transaction, entry.segment, entry.offset, details, run=run)
                )
                DecisionLog(state_dir).append(decisions[-1:])  # first: after a crash, a line twice is better than none
            quarantine.settle(entry.id, DROPPED)
    finally:
        os.close(lock)
    return decisions
