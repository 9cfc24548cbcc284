"""Remedies after which the replica differs from the primary. The narrowest comes first."""

from collections.abc import Iterator

from fbreplay.diagnosis.proposers.case import Case, Proposal
from fbreplay.diagnosis.trial import place_of
from fbreplay.model.causes import Cause
from fbreplay.model.messages import DdlRefusal, ddl_refusal
from fbreplay.model.step_kinds import StepKind
from fbreplay.model.words import count
from fbreplay.steps.conflicts import ResolveConflicts
from fbreplay.steps.exclude_sequences import ExcludeSequences
from fbreplay.steps.exclude_tables import ExcludeTables
from fbreplay.steps.skip import SkipTransactions
from fbreplay.steps.skip_operations import SkipOperations

_KEPT = "(kept in the quarantine)"


def leave_out_or_overwrite(case: Case) -> Iterator[Proposal]:
    failure = case.failure
    sequence = failure.operation.sequence if failure.operation else None
    if failure.cause is Cause.MISSING_TABLE and case.table:
        summary = f"Leave out every change to {case.table} {_KEPT}"
        yield Proposal(StepKind.EXCLUDE_TABLE, summary, lossless=False, steps=[ExcludeTables((case.table,))])
    elif failure.cause is Cause.MISSING_SEQUENCE and sequence:
        summary = f"Leave out the values of {sequence}"
        yield Proposal(StepKind.EXCLUDE_SEQUENCE, summary, lossless=False, steps=[ExcludeSequences((sequence,))])
    elif failure.cause in (Cause.DUPLICATE_KEY, Cause.DDL_FAILED):
        yield from _skip_operations(case)
    if failure.cause is Cause.DUPLICATE_KEY:
        yield from _overwrite(case)
    yield _skip_transactions(case)


def _skip_operations(case: Case) -> Iterator[Proposal]:
    is_needless = ddl_refusal(case.failure.message) is DdlRefusal.ALREADY_THERE
    if is_needless and not case.is_one_of_many:
        return  # the lossless remedy leaves out the same statements
    places = tuple(dict.fromkeys([*map(place_of, case.alike()), *case.failed_before()]))
    noun = "statement" if case.failure.operation and case.failure.operation.sql else "row change"
    what = f"this {noun}" if len(places) == 1 else f"the {count(len(places), noun)} that fail this way"
    yield Proposal(StepKind.SKIP_OP, f"Leave out only {what} {_KEPT}", lossless=False, steps=[SkipOperations(places)])


def _overwrite(case: Case) -> Iterator[Proposal]:
    if case.table and case.failure.server_passes and not case.takeover.facts.can_bugcheck:
        summary = f"Let inserts into {case.table} overwrite the rows in their way, as the server would"
        yield Proposal(
            StepKind.OVERWRITE, summary, lossless=False, steps=[ResolveConflicts((f"{case.table}=overwrite",))]
        )


def _skip_transactions(case: Case) -> Proposal:
    numbers = tuple(dict.fromkeys(other.transaction for other in case.alike() if other.transaction is not None))
    what = f"the {len(numbers):,} transactions that fail this way"
    if len(numbers) == 1:
        what = f"all of transaction {numbers[0]}"
    steps = [SkipTransactions(numbers)]
    return Proposal(StepKind.SKIP, f"Leave out {what} {_KEPT}", lossless=False, steps=steps, only_past_skips=True)
