"""A replica that is a fresh copy of the primary, and holds changes that the control file has yet to reach."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from fbreplay.errors import RefusedError
from fbreplay.journal.at_hand import SegmentsAtHand
from fbreplay.journal.operations import Row
from fbreplay.journal.position import FINISHED, Checkpoint, describe, position, segment_of
from fbreplay.journal.reader import Journal
from fbreplay.journal.source import scan_archive
from fbreplay.model.causes import Cause
from fbreplay.model.messages import RESYNC
from fbreplay.planner.cuts import open_at
from fbreplay.planner.transactions import Fate, Transaction, changes
from fbreplay.planner.windows import transactions_from
from fbreplay.records.formats import DecodeError
from fbreplay.replay.rewind import Correction
from fbreplay.takeover.takeover import Takeover

_MOST_TRANSACTIONS = 200
_MOST_SEGMENTS = 10
_MOST_ROWS_OF_EACH = 3
_MOST_SCANS_OF_A_TABLE = 3


def start_after_copy(takeover: Takeover, archive: Path | None) -> Correction | None:
    """A copy has all segments up to its replication sequence. From 4.0.6 and 5.0.2, the position can stay before it."""
    facts = takeover.facts
    start = takeover.ledger.checkpoint
    end = position(facts.sequence, FINISHED)
    if not facts.sequence or facts.guid != takeover.guid or takeover.journal.settle(start.at) >= end:
        return None
    if takeover.ledger.is_void:
        return None  # `seed` has found this position
    own = takeover.situation.own_segments(facts.guid)
    if own and facts.sequence in own:
        return None  # the replica's own journal has moved it there
    finding = f"The control file stands at {describe(start.at)}, but the replication sequence is {facts.sequence}."
    doubt = (
        f"{finding} Either the replica is a fresh copy of the primary and already has those segments, or the replica's "
        "own journal has raised the sequence."
    )
    if own is None:
        hint = (
            "Give --config the server's replication.conf, and run as an account that can read the replica's own "
            "journal_directory, if it has one."
        )
        raise RefusedError(doubt, hint, cause=Cause.CONTROL_FILE)
    if folder := takeover.situation.journal_dir:  # a file that is lost or damaged there proves no fresh copy
        hint = f"{folder} has no segment {facts.sequence}. If that folder has lost files, put them back."
        raise RefusedError(doubt, f"{hint} Otherwise: {RESYNC}", cause=Cause.CONTROL_FILE)
    if not _is_shown_to_be_a_copy(takeover, start, archive):
        raise RefusedError(f"{doubt} Its rows do not show that it is a copy.", RESYNC, cause=Cause.CONTROL_FILE)
    reason = f"{finding} This is a fresh copy of the primary, which has every segment up to that sequence number."
    return Correction(Checkpoint(end, _open_in_copy(takeover, start, archive)), reason)


def _is_shown_to_be_a_copy(takeover: Takeover, start: Checkpoint, archive: Path | None) -> bool:
    """A replica whose own journal has been taken out of replication.conf looks the same, and lacks those segments.

    A copy has rows that the last of them wrote. If none is at hand, the next segment must at least have arrived.
    """
    sequence = takeover.facts.sequence
    at_hand = SegmentsAtHand(takeover.source.path, archive, takeover.guid)
    passed = list(islice(filter(None, map(at_hand.sound, range(sequence, start.next_segment - 1, -1))), _MOST_SEGMENTS))
    if not passed:
        return at_hand.newest > sequence
    with Journal(passed) as journal:
        committed = (each for each in transactions_from(journal, Checkpoint(0)) if each.fate is Fate.COMMITTED)
        latest = reversed(deque((each for each in committed if each.written), _MOST_TRANSACTIONS))
        return _first_row_there(takeover, journal, latest, as_copied=True) is not None


def _open_in_copy(takeover: Takeover, start: Checkpoint, archive: Path | None) -> dict[int, int]:
    """The transactions that were open as the copy was made, as far as the segments at hand show their starts."""
    spares = scan_archive(archive).by_sequence(takeover.guid) if archive else {}
    segments = takeover.source.unbroken_run(takeover.guid, spares, segment_of(start.at), takeover.facts.sequence)
    with Journal(segments) as journal:
        unbroken = start.next_segment in journal.segments
        return open_at(journal, start if unbroken else Checkpoint(start.at))


def refuse_copy_of_unknown_age(takeover: Takeover, start: Checkpoint) -> None:
    """For a sequence that does not say where a copy stands. The copy's rows bear the primary's transaction numbers."""
    facts = takeover.facts
    if takeover.ledger.control.fenced:
        return
    if not facts.sequence and facts.guid != takeover.guid:
        why = "was fixed up without -SEQ"
    elif takeover.situation.journal_dir and facts.sequence >= start.next_segment:
        why = "has moved its replication sequence with a journal of its own"
    else:
        return
    if held := _first_row_there(takeover, takeover.journal, transactions_from(takeover.journal, start), as_copied=True):
        raise RefusedError(
            f"The replica already has the {held.table} row that transaction {held.transaction} writes at "
            f"{describe(held.at)}. This means that the replica is a fresh copy that {why}. So fbreplay cannot tell "
            "which segments the replica has, and a replay would double rows.",
            RESYNC,
            cause=Cause.CONTROL_FILE,
        )


def has_inserted_rows(takeover: Takeover, journal: Journal, start: Checkpoint) -> bool:
    """Does a sample show that the replica has applied some of this journal after `start`?"""
    return _first_row_there(takeover, journal, transactions_from(journal, start), as_copied=False) is not None


def _first_row_there(
    takeover: Takeover, journal: Journal, transactions: Iterable[Transaction], *, as_copied: bool
) -> Row | None:
    """`as_copied` counts only a row that bears the primary's transaction number. Otherwise only inserts count."""
    takeover.rehearsal.begin()
    try:
        return next(_rows_already_there(takeover, journal, transactions, as_copied), None)
    finally:
        takeover.rehearsal.roll_back()


def _rows_already_there(
    takeover: Takeover, journal: Journal, transactions: Iterable[Transaction], as_copied: bool
) -> Iterator[Row]:
    backlog = (each for each in transactions if each.fate is Fate.COMMITTED)
    scans = Counter[str]()
    for transaction in islice(backlog, _MOST_TRANSACTIONS):
        found = changes(transaction, journal, forgiving=True)
        rows = (row for row in found if isinstance(row, Row) and row.new and (as_copied or not row.old))
        for row in islice(rows, _MOST_ROWS_OF_EACH):
            try:
                target = takeover.lookup.target(row, row.new)
                if target is None or (target.keyless and scans[row.table] >= _MOST_SCANS_OF_A_TABLE):
                    continue
                if target.keyless and not as_copied:
                    continue  # an equal row may be older
                scans[row.table] += target.keyless
                condition = f"{target.by_key} AND {target.alike}"
            except DecodeError:
                continue
            if as_copied:
                condition += f" AND RDB$RECORD_VERSION = {row.transaction:d}"
            if takeover.lookup.exists(target, condition):
                yield row
