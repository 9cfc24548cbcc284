"""Remedies that delete rows which only the replica has, since they stand in the way of a row or of DDL."""

from collections.abc import Iterator
from dataclasses import replace

from fbreplay import sql
from fbreplay.diagnosis import origins
from fbreplay.diagnosis.own_rows import OwnRow, row_in_the_way
from fbreplay.diagnosis.proposers.case import Case, Proposal
from fbreplay.diagnosis.schema import CorrectiveSql
from fbreplay.engine import objects
from fbreplay.engine.failures import ConnectionLostError, EngineError
from fbreplay.model.words import count
from fbreplay.records.formats import DecodeError
from fbreplay.records.tables import Table
from fbreplay.takeover.backlog import BacklogIndex

_MOST_OWN_ROWS = 100


def delete_rows_in_the_way(case: Case) -> Iterator[Proposal]:
    """For a duplicate key. One command deletes the rows in the way of all the failures like it."""
    first = _own_row_in_the_way(case)
    if not (first and case.table):
        return
    others = [_own_row_in_the_way(replace(case, failure=other, notes=[])) for other in case.alike()[1:]]
    yield from _deletion(case, case.table, list(dict.fromkeys([first, *filter(None, others)])))


def delete_rows_that_break_ddl(case: Case, table: Table | None) -> Iterator[Proposal]:
    rows = _own_rows(case, table) if table else []
    if table and rows:
        shown = [row.shown for row in rows[:5]]
        if len(rows) > 5:
            shown.append("...")
        case.notes.append(f"Only the replica has: {'; '.join(shown)}")
        yield from _deletion(case, table.name, rows)
        return
    note = (
        "Rows on the replica violate the constraint or index that this statement adds. Correct them with `fbreplay "
        "apply --run-sql FILE`."
    )
    if case.comparison is None:
        note += " Diagnose with --primary DSN to find rows that only the replica has."
    case.notes.append(note)


def _own_row_in_the_way(case: Case) -> OwnRow | None:
    try:
        found = row_in_the_way(case.takeover, case.failure)
        if not (found and case.table):
            return None
        case.notes.append(f"The row in the way, on the replica: {found.shown}")
        if case.drop_own_key():
            return None
        skipped = case.comparison is None and origins.earlier_skip(case.takeover, case.failure)
        if not (skipped or _is_the_primarys(case, case.table, found)):
            return found
    except ConnectionLostError:
        raise
    except (EngineError, DecodeError):  # this user may not read the table, or the primary's table differs
        return None
    case.notes.append(
        "That row came from the primary, but has missed a change. To lose nothing, write the UPDATE or DELETE "
        "that brings it up to date into a file, and run `fbreplay apply --run-sql FILE`."
    )
    return None


def _own_rows(case: Case, table: Table) -> list[OwnRow]:
    try:
        found = case.comparison.own_rows(table) if case.comparison else []
        if len(found) > _MOST_OWN_ROWS:
            return []
        return [row for row in found if not _is_the_primarys(case, table.name, row)]
    except ConnectionLostError:
        raise
    except (EngineError, DecodeError):  # this user may not read the table
        return []


def _is_the_primarys(case: Case, table: str, row: OwnRow) -> bool:
    """The primary is ahead, so it also lacks a row that the backlog deletes, or gives another key."""
    if case.comparison and case.comparison.has_row(table, row.condition):
        return True
    keys = case.takeover.keys
    backlog = _up_to_the_primary(case, table) or case.backlog
    later = (backlog.next_change(table, key, 0) for key in keys.unique(table, row.image))
    return any(change and keys.identity(table, change.old) == keys.identity(table, row.image) for change in later)


def _up_to_the_primary(case: Case, table: str) -> BacklogIndex | None:
    return case.backlog.up_to_the_primary(case.comparison.lag, table) if case.comparison else None


def _deletion(case: Case, table: str, rows: list[OwnRow]) -> Iterator[Proposal]:
    """It is lossless only when no primary is known to have had the rows at the replica's position."""
    if triggers := objects.delete_triggers(case.takeover.database, table):
        case.notes.append(
            f"Deleting from {table} fires trigger {triggers[0]}, which may change other rows, so diagnose offers no "
            "command for the delete. If the trigger does no harm, put the DELETE into a file for `fbreplay apply "
            "--run-sql FILE`."
        )
        return
    doubts = case.other_feeds("may have sent such a row")
    if case.comparison is None:
        doubts.append(
            "If the primary has that row too, deleting the row on the replica loses data. Diagnose with --primary DSN "
            "to check."
        )
    elif not _up_to_the_primary(case, table):
        doubts.append(f"The primary may have had such a row until recently: {case.comparison.lag.explanation}.")
    which = "in the way" if doubts else "that only the replica has"
    summary = f"Delete {count(len(rows), f'{table} row')} {which}, then replay"
    target = sql.quote(table, case.takeover.catalog.dialect)
    deletes = [f"DELETE FROM {target} WHERE {row.condition}" for row in rows]
    correction = CorrectiveSql(summary, deletes, rows=[row.shown for row in rows])
    yield Proposal(summary, lossless=True, sql=correction, doubts=doubts)
