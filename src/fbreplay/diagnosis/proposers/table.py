"""Which proposer serves which cause, and in what order the remedies come."""

from fbreplay.diagnosis.proposers import definitions, deletions, lossy, refused_ddl, replays
from fbreplay.diagnosis.proposers.case import Case, Proposal, Proposer
from fbreplay.model.causes import Cause

_LOSSLESS: dict[Cause, Proposer] = {
    Cause.PARENT_OUT_OF_ORDER: replays.reorder,
    Cause.MISSING_PARENT: replays.fetch_parents,
    Cause.NO_KEY: replays.match_all_columns,
    Cause.MISSING_START: replays.ask_for_the_archive,
    Cause.DUPLICATE_KEY: deletions.delete_rows_in_the_way,
    Cause.DDL_FAILED: refused_ddl.get_past_ddl,
    Cause.MISSING_TABLE: definitions.copy_definition,
    Cause.MISSING_SEQUENCE: definitions.copy_definition,
    Cause.FORMAT_MISMATCH: definitions.copy_definition,
}
_NEVER_LOSSY = (Cause.TRANSIENT_ROW, Cause.JOURNAL_ORDER)


def proposals(case: Case) -> list[Proposal]:
    """The remedies for a failure, the lossless ones first. There are none for a lock, or for half a transaction."""
    failure = case.failure
    if failure.transaction is None or failure.cause is Cause.LOCAL_LOCK:
        return []
    if failure.transaction in case.trial.rehearsal.waiting_for:
        return []
    if replay := replays.plain_replay(case):
        return [replay]
    proposer = _LOSSLESS.get(failure.cause)
    found = list(proposer(case)) if proposer else []
    if not any(proposal.is_proved for proposal in found):
        found[:0] = definitions.last_resort(case)
    if failure.cause not in _NEVER_LOSSY:
        found += lossy.leave_out_or_overwrite(case)
    return found
