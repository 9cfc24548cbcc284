"""Remedies that delete rows which only the replica has, since they stand in the way of a row or of DDL."""

from collections.abc import Iterator

from fbreplay.diagnosis import origins
from fbreplay.diagnosis.proposers.case import Case, Proposal
from fbreplay.engine.failures import ConnectionLostError, EngineError
from fbreplay.model.decisions import Action
from fbreplay.model.results import ApplyResult
from fbreplay.model.step_kinds import StepKind
from fbreplay.model.words import count
from fbreplay.records.formats import DecodeError
from fbreplay.records.tables import Table
from fbreplay.records.values import row_to_json, show_row
from fbreplay.steps.own_rows import DeleteAllOwnRows, DeleteInTheWay, DeleteOwnRows
from fbreplay.steps.step import RepairStep
from fbreplay.takeover.ownership import committed_images, rows_the_primary_lacks

_MOST_OWN_ROWS = 100


def delete_rows_in_the_way(case: Case) -> Iterator[Proposal]:
    """For a duplicate key. The step itself looks for the proof, so its rehearsal shows whether there is one."""
    if shown := _row_in_the_way(case):
        case.notes.append(f"The row in the way, on the replica: {shown}")
    if case.table is None or case.drop_own_key():
        return
    if case.comparison is None and origins.earlier_skip(case.takeover, case.failure):
        case.notes.append("That row came from the primary, but has missed a change, which is in the quarantine.")
        return
    steps: dict[StepKind, RepairStep] = {StepKind.DELETE_IN_THE_WAY: case.fit(DeleteInTheWay((case.table,)))}
    if case.comparison:
        steps = {StepKind.DELETE_OWN_ROWS: case.fit(DeleteOwnRows()), **steps}
    for kind, step in steps.items():
        result = case.rehearse_with([step])
        still = case.among(result.failures)
        if still is None and (proposal := _proposal(case, kind, step, result)):
            yield proposal
            return
    if still:
        case.notes.append(still.explanation)
    case.lacks_the_primary("deletes the row if only the replica has it")


def _proposal(case: Case, kind: StepKind, step: RepairStep, result: ApplyResult) -> Proposal | None:
    deleted = [each.details for each in result.decisions if each.action == Action.DELETE]
    own = [each for each in deleted if each["table"] == case.table]
    if not own:
        return None
    doubts = list(dict.fromkeys(each["doubt"] for each in own if "doubt" in each))
    summary = f"Delete {count(len(own), f'{case.table} row')} {'in the way' if doubts else 'that only the replica has'}"
    if others := len(deleted) - len(own):
        summary += f", and {count(others, 'such row')} in other tables"
    return Proposal(kind, f"{summary}, then replay", lossless=True, steps=[step], doubts=doubts)


def _row_in_the_way(case: Case) -> str | None:
    """The committed row that holds the unique value, in words."""
    takeover = case.takeover
    try:
        row = origins.failing_row(takeover, case.failure)
        target = takeover.lookup.target(row, row.new) if row else None
        holds = takeover.lookup.holding(target, case.failure.constraint) if target else None
        if not (target and holds):
            return None
        newest = target.table.formats[0]
        images = committed_images(takeover.catalog, target.table, newest, holds)
        values = newest.decode(images[0]) if len(images) == 1 else {}
    except ConnectionLostError:
        raise
    except (EngineError, DecodeError):  # this user may not read the table
        return None
    blobs = {field.name for field in newest.blobs}
    return show_row(row_to_json({name: value for name, value in values.items() if name not in blobs}))


def delete_rows_that_break_ddl(case: Case, table: Table | None) -> Iterator[Proposal]:
    if table and 0 < _count_candidates(case, table) <= _MOST_OWN_ROWS:
        step = DeleteAllOwnRows((table.name,))
        result = case.rehearse_with([step])
        if proposal := _proposal_for_ddl(case, table, step, result):
            yield proposal
            return
    note = (
        "Rows on the replica violate the constraint or index that this statement adds. Correct them with `fbreplay "
        "apply --run-sql FILE`."
    )
    if case.comparison is None:
        note += " Give --primary DSN to find rows that only the replica has."
    elif case.comparison.lag.late_segments is None:
        note += f" It is not known which rows only the replica has: {case.comparison.lag.explanation}."
    case.notes.append(note)


def _proposal_for_ddl(case: Case, table: Table, step: RepairStep, result: ApplyResult) -> Proposal | None:
    deleted = [each.details for each in result.decisions if each.action == Action.DELETE and each.transaction is None]
    own = [show_row(each["key"]) for each in deleted if each["table"] == table.name]
    if not own:
        return None
    case.notes.append(f"Only the replica has: {'; '.join(own[:5])}{'; ...' if len(own) > 5 else ''}")
    summary = f"Delete {count(len(own), f'{table.name} row')} that only the replica has, then replay"
    return Proposal(StepKind.DELETE_OWN_ROWS, summary, lossless=True, steps=[step])


def _count_candidates(case: Case, table: Table) -> int:
    try:
        rows = (
            rows_the_primary_lacks(case.comparison.primary, case.takeover.catalog, table) if case.comparison else None
        )
        return len(rows or ())
    except ConnectionLostError:
        raise
    except (EngineError, DecodeError):  # this user may not read the table
        return 0
