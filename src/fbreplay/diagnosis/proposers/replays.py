"""Remedies that replay the backlog in a better way than the server does, and leave nothing out."""

from collections.abc import Iterator

from fbreplay.diagnosis.proposers.case import Case, Proposal
from fbreplay.model.causes import Cause
from fbreplay.model.decisions import Action
from fbreplay.model.results import Failure
from fbreplay.model.step_kinds import StepKind
from fbreplay.model.words import count
from fbreplay.steps.fetch_parents import FetchParents
from fbreplay.steps.match_all_columns import MatchAllColumns
from fbreplay.steps.reorder_fk import ReorderForeignKeys
from fbreplay.steps.step import RepairStep

_PASSED_BY_A_REPLAY = {
    Cause.TRANSIENT_ROW: "Replay only what the primary kept",
    Cause.JOURNAL_ORDER: "Replay only what the primary kept",
    Cause.MISSING_START: "Replay only what the primary kept",
    Cause.BLOB_ERROR: "Replay with each blob sent once",
    Cause.NO_KEY: "Replay with each such row found by SQL",
}


def plain_replay(case: Case) -> Proposal | None:
    """The remedy for a failure that fbreplay's own replay gets past, where the server's does not."""
    rehearsal = case.trial.rehearsal
    summary = _PASSED_BY_A_REPLAY.get(case.failure.cause)
    if summary is None or case.among(rehearsal.failures):
        return None
    supplied = any(decision.action == Action.SUPPLY for decision in rehearsal.decisions)
    if case.failure.cause is Cause.MISSING_START and supplied:
        summary = "Replay with the start from the archive"
    return Proposal(StepKind.REPLAY, summary, lossless=True)


def reorder(case: Case) -> Iterator[Proposal]:
    yield from _if_it_helps(
        case, StepKind.REORDER_FK, "Replay with parents before children", [case.fit(ReorderForeignKeys())]
    )


def match_all_columns(case: Case) -> Iterator[Proposal]:
    yield from _if_it_helps(
        case, StepKind.MATCH_ALL_COLUMNS, "Find each such row by all of its columns", [case.fit(MatchAllColumns())]
    )


def fetch_parents(case: Case) -> Iterator[Proposal]:
    if case.lacks_the_primary("copies the parent"):
        return
    steps = [case.fit(FetchParents())]
    reordering = case.fit(ReorderForeignKeys())
    left = _failures_with(case, steps)
    # A fetched parent's own parent may come later in the backlog.
    if any(map(case.is_like, left)) and len(_failures_with(case, [*steps, reordering])) < len(left):
        steps.append(reordering)
    yield from _if_it_helps(case, StepKind.FETCH_PARENTS, "Copy the parents from the primary", steps)


def ask_for_the_archive(case: Case) -> list[Proposal]:
    case.notes.append(
        "If an archive still has the first segments of this transaction, give that folder as --archive. Then nothing "
        "is lost."
    )
    return []


def _failures_with(case: Case, steps: list[RepairStep]) -> list[Failure]:
    return case.rehearse_with(steps).failures


def _if_it_helps(case: Case, kind: StepKind, summary: str, steps: list[RepairStep]) -> Iterator[Proposal]:
    """Offer these steps only after the engine has got past the failure with them."""
    left = _failures_with(case, steps)
    option = f"The step {kind}" if case.is_one_of_many else " ".join(steps[0].arguments())
    if still := case.among(left):
        case.notes.append(f"{option} does not help. {still.explanation}")
        return
    if alike := list(filter(case.is_like, left)):
        case.notes.append(
            f"{option} gets past this, but not past {count(len(alike), 'later failure')} like it: it stops at "
            f"transaction {alike[0].transaction}. {alike[0].explanation}"
        )
    yield Proposal(kind, summary, lossless=True, steps=steps)
