"""A replica that is a fresh copy of the primary, and holds changes that the control file has yet to reach."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from fbreplay.errors import RefusedError
from fbreplay.journal.operations import Row
from fbreplay.journal.position import FINISHED, Checkpoint, describe, position, segment_of
from fbreplay.journal.reader import Journal
from fbreplay.journal.segment import BEGINS, ENDS
from fbreplay.journal.source import scan_archive
from fbreplay.model.causes import Cause
from fbreplay.model.messages import RECREATE
from fbreplay.planner.transactions import Fate, changes, ends_all
from fbreplay.planner.windows import transactions_from
from fbreplay.records.formats import DecodeError
from fbreplay.replay.rewind import Correction
from fbreplay.takeover.takeover import Takeover

_MOST_TRANSACTIONS = 200
_MOST_ROWS_OF_EACH = 3
_MOST_SCANS_OF_A_TABLE = 3


def start_after_copy(takeover: Takeover, archive: Path | None) -> Correction | None:
    """A copy has all segments up to its replication sequence. From 4.0.6 and 5.0.2, the position can stay before it."""
    facts = takeover.facts
    start = takeover.ledger.checkpoint
    end = position(facts.sequence, FINISHED)
    if not facts.sequence or facts.guid != takeover.guid or takeover.journal.settle(start.at) >= end:
        return None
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
        hint = f"{folder} has no segment {facts.sequence}. If that folder has lost files, put them back. {RECREATE}"
        raise RefusedError(doubt, hint, cause=Cause.CONTROL_FILE)
    reason = f"{finding} This is a fresh copy of the primary, which has every segment up to that sequence number."
    return Correction(Checkpoint(end, _open_in_copy(takeover, start, archive)), reason)


def _open_in_copy(takeover: Takeover, start: Checkpoint, archive: Path | None) -> dict[int, int]:
    """The transactions that were open as the copy was made, as far as the segments at hand show their starts."""
    spares = scan_archive(archive).by_sequence(takeover.guid) if archive else {}
    segments = takeover.source.unbroken_run(takeover.guid, spares, segment_of(start.at), takeover.facts.sequence)
    with Journal(segments) as journal:
        unbroken = start.next_segment in journal.segments
        listed = dict(start.open) if unbroken else {}
        for block in journal.blocks(start.at):
            if ends_all(block):
                listed.clear()
            elif block.flags & ENDS:
                listed.pop(block.transaction, None)
            elif block.flags & BEGINS:
                listed[block.transaction] = segment_of(block.at)
    return listed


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
    takeover.rehearsal.begin()
    try:
        held = next(_rows_already_there(takeover, start), None)
    finally:
        takeover.rehearsal.roll_back()
    if held:
        raise RefusedError(
            f"The replica already has the {held.table} row that transaction {held.transaction} writes at "
            f"{describe(held.at)}. This means that the replica is a fresh copy that {why}. So fbreplay cannot tell "
            "which segments the replica has, and a replay would double rows.",
            RECREATE,
            cause=Cause.CONTROL_FILE,
        )


def _rows_already_there(takeover: Takeover, start: Checkpoint) -> Iterator[Row]:
    backlog = (each for each in transactions_from(takeover.journal, start) if each.fate is Fate.COMMITTED)
    scans = Counter[str]()
    for transaction in islice(backlog, _MOST_TRANSACTIONS):
        found = changes(transaction, takeover.journal, forgiving=True)
        for row in islice((row for row in found if isinstance(row, Row) and row.new), _MOST_ROWS_OF_EACH):
            try:
                target = takeover.lookup.target(row, row.new)
                if target is None or (target.keyless and scans[row.table] >= _MOST_SCANS_OF_A_TABLE):
                    continue
                scans[row.table] += target.keyless
                condition = f"{target.by_key} AND {target.alike} AND RDB$RECORD_VERSION = {row.transaction:d}"
            except DecodeError:
                continue
            if takeover.lookup.exists(target, condition):
                yield row
