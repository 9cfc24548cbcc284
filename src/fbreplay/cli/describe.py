"""Results in words, for the screens that share them."""

from collections.abc import Iterable, Mapping

from fbreplay.cli.screen import Screen
from fbreplay.model.decisions import Decision
from fbreplay.model.results import Consequence, Operation, TransactionSummary
from fbreplay.model.words import count
from fbreplay.quarantine.entries import BlobSample
from fbreplay.records.values import show

_VERBS = {"insert": "INSERT into", "update": "UPDATE of", "delete": "DELETE from"}
_MOST_COLUMNS = 24


def size(length: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if length >= scale:
            return f"{length / scale:.1f} {unit}"
    return count(length, "byte")


def place(segment: int, offset: int) -> str:
    return f"segment {segment}, offset {offset}" if offset else f"the end of segment {segment}"


def operation(found: Operation, blobs: Mapping[str, BlobSample] | None = None) -> str:

    if found.sql is not None:
        text = " ".join(found.sql.split())
        return text if len(text) <= 400 else text[:400] + " ..."
    if found.sequence is not None:
        return f"SET SEQUENCE {found.sequence} = {found.value}"
    if found.table is None:
        return found.kind.upper()
    old = found.old or {}
    sampled = {name: f"<{size(blob['length'])}: {show(blob['start'])}>" for name, blob in (blobs or {}).items()}
    values = [
        f"{name} = {sampled.get(name) or show(value)}"
        + (f" (was {show(old[name])})" if old.get(name, value) != value else "")
        for name, value in (found.row or {}).items()
    ]
    if len(values) > _MOST_COLUMNS:
        values[_MOST_COLUMNS:] = [f"and {len(values) - _MOST_COLUMNS} more (see --json)"]
    return f"{_VERBS[found.kind]} {found.table}" + (": " + ", ".join(values).replace("\n", "\\n") if values else "")


def transaction(summary: TransactionSummary) -> str:
    parts = [
        f"{table}: {', '.join(count(number, kind) for kind, number in kinds.items())}"
        for table, kinds in summary.changes.items()
    ]
    if summary.statements:
        parts.append(count(len(summary.statements), "DDL statement"))
    return f"transaction {summary.number} ({summary.fate}); {'; '.join(parts) or 'no rows'}"


def forecast(consequences: list[Consequence]) -> list[str]:
    return [
        found.explanation + (f" So will {count(found.count - 1, 'more change')}." if found.count > 1 else "")
        for found in consequences
    ]


def show_decisions(screen: Screen, decisions: Iterable[Decision], *, stamps: bool) -> None:
    first = 0 if stamps else 2
    rows = (
        (d.time, d.user, d.action, d.transaction, d.segment and f"{d.segment}:{d.offset or 'end'}", d.reason)[first:]
        for d in decisions
    )
    screen.table(("Time", "User", "Action", "Txn", "Position", "Reason")[first:], rows)
