"""Remedies that give the replica the primary's definition of a table, a sequence or a key."""

from collections.abc import Iterator

from fbreplay.diagnosis import origins
from fbreplay.diagnosis.proposers.case import Case, Proposal
from fbreplay.model.causes import Cause
from fbreplay.model.step_kinds import StepKind

_WITH_THE_PRIMARY = {
    Cause.MISSING_TABLE: "creates the table",
    Cause.MISSING_SEQUENCE: "creates the sequence",
    Cause.FORMAT_MISMATCH: "shows the difference, and writes the DDL",
}


def copy_definition(case: Case) -> Iterator[Proposal]:
    failure = case.failure
    if case.lacks_the_primary(_WITH_THE_PRIMARY[failure.cause]) or case.comparison is None:
        return
    if failure.server_passes:
        return  # the replica's definition is right, and the row is older
    sql = case.comparison.correction(failure, origins.failing_row(case.takeover, failure))
    if sql is None:
        return
    case.notes.extend(sql.notes)
    if sql.statements:
        yield Proposal(StepKind.COPY_DEFINITION, sql.summary, lossless=True, sql=sql)


def last_resort(case: Case) -> Iterator[Proposal]:
    """For a broken key that has no proved remedy: drop the key if it is the replica's own, or else just try."""
    if not (case.table and case.failure.constraint):
        return
    if sql := case.drop_own_key():
        doubts = case.other_feeds("may have that key")
        yield Proposal(StepKind.DROP_OWN_KEY, sql.summary, lossless=True, sql=sql, doubts=doubts)
    elif all(other.transaction != case.failure.transaction for other in case.trial.rehearsal.failures):
        case.notes.append(
            "The dry run of the backlog did not reach this failure. If a replay stops here too, diagnose again."
        )
        yield Proposal(StepKind.REPLAY, "Replay as far as possible", lossless=True)
