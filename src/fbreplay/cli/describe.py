"""Results in words, for the screens that share them."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence

from fbreplay.cli.screen import Screen
from fbreplay.diagnosis.report import ReplicationLag
from fbreplay.model.decisions import Decision
from fbreplay.model.results import Consequence, Operation, Preview, TransactionSummary
from fbreplay.model.states import State
from fbreplay.model.words import count
from fbreplay.quarantine.entries import BlobSample
from fbreplay.records.values import show

_VERBS = {"insert": "INSERT into", "update": "UPDATE of", "delete": "DELETE from"}
_MOST_COLUMNS = 24
_ROOM_FOR_THE_REST = 30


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
    return _row(found, _first_values(found, blobs or {}))


def values(found: Operation) -> str:
    """A row's columns, on one line."""
    return ", ".join(_first_values(found, {})).replace("\n", "\\n")


def _first_values(found: Operation, blobs: Mapping[str, BlobSample]) -> list[str]:
    shown = list(_values(found, blobs).values())
    if len(shown) > _MOST_COLUMNS:
        shown[_MOST_COLUMNS:] = [f"and {len(shown) - _MOST_COLUMNS} more (see --json)"]
    return shown


def operation_in_short(found: Operation, key_columns: Sequence[str], room: int) -> str:
    """For a wide row: its key columns, and then as many of the changed ones as there is room for."""
    if not found.row:
        return textwrap.shorten(operation(found), room, placeholder=" ...")
    values = _values(found, {})
    changed = [name for name, value in found.row.items() if (found.old or {}).get(name, value) != value]
    shown = [name for name in key_columns if name in values]
    for name in (name for name in changed or ([] if shown else values) if name not in shown):
        if shown and len(_row(found, [values[each] for each in (*shown, name)])) > room - _ROOM_FOR_THE_REST:
            break
        shown.append(name)
    rest = len(values) - len(shown)
    return _row(found, [values[name] for name in shown] + ([f"and {count(rest, 'more column')}"] if rest else []))


def _values(found: Operation, blobs: Mapping[str, BlobSample]) -> dict[str, str]:
    old = found.old or {}
    sampled = {name: f"<{size(blob['length'])}: {show(blob['start'])}>" for name, blob in blobs.items()}
    return {
        name: f"{name} = {sampled.get(name) or show(value)}"
        + (f" (was {show(old[name])})" if old.get(name, value) != value else "")
        for name, value in (found.row or {}).items()
    }


def _row(found: Operation, values: list[str]) -> str:
    return f"{_VERBS[found.kind]} {found.table}" + (": " + ", ".join(values).replace("\n", "\\n") if values else "")


def colour(state: State) -> str:
    if state.is_ok:
        return "green"
    return "red" if state in (State.STUCK, State.DIVERGING) else "yellow"


def lag_lines(lag: ReplicationLag | None) -> list[str]:
    """Nothing unless the primary or its archive shows more than the backlog does."""
    if lag is None or not (lag.not_archived or lag.not_delivered):
        return []
    waiting = [
        f"{count(stage.segments, 'segment')} {name.replace('_', ' ')}, for {stage.waited}"
        for name, stage in lag.stages.items()
        if stage.segments
    ]
    return ["; ".join(waiting) or "No segment is on its way."]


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


def replay(plan: Preview) -> str:
    span = f"from {place(*plan.start)} to {place(*plan.stop)}"
    return f"Replay {count(plan.transactions, 'transaction')} ({size(plan.size)}) into {plan.database}, {span}."


def cost(lossless: bool, doubts: Sequence[str]) -> str:
    if doubts:
        return "It is not proved that this loses nothing."
    return "Loses nothing." if lossless else "The replica may then differ from the primary."


def caveats(doubts: Sequence[str], consequences: list[Consequence]) -> list[str]:
    return [*(f"Doubt: {doubt}" for doubt in doubts), *(f"Then: {line}" for line in forecast(consequences))]


def show_decisions(screen: Screen, decisions: Iterable[Decision], *, stamps: bool) -> None:
    first = 0 if stamps else 2
    rows = (
        (d.time, d.user, d.action, d.transaction, d.segment and f"{d.segment}:{d.offset or 'end'}", d.reason)[first:]
        for d in decisions
    )
    screen.table(("Time", "User", "Action", "Txn", "Position", "Reason")[first:], rows)


def run_lines(run: str | None, *, has_kept_rows: bool) -> list[str]:
    if run and has_kept_rows:
        return [f"{run}. `fbreplay undo {run}` takes back the rows that this run chose to write or delete."]
    return [run] if run else []
