"""Finds a control file that stands before work which the replica already has.

To replay its open transactions the server reads their segments again, and as it goes through the last finished
one it saves its place, as if the blocks were new. If the replay fails there, the control file is left in the middle
of a segment that was applied to its end. Going on from that place applies the rest of the segment twice.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from fbreplay.errors import RefusedError
from fbreplay.journal.operations import Row
from fbreplay.journal.position import FINISHED, Checkpoint, describe, offset_of, position, segment_of
from fbreplay.journal.segment import BEGINS, ENDS
from fbreplay.model.causes import Cause
from fbreplay.planner.keys import Token
from fbreplay.planner.transactions import Fate, Transaction, changes
from fbreplay.planner.windows import Limits, Scanner
from fbreplay.takeover.takeover import Takeover

_ENOUGH_ROWS = 25


@dataclass(frozen=True, slots=True)
class Correction:
    """Where the replica truly stands, and why that is not where the control file says."""

    checkpoint: Checkpoint
    reason: str


def true_start(takeover: Takeover, told: bool | None) -> Correction | None:
    """The corrected position, if the control file's is wrong. Refuse when it cannot be told."""
    ledger = takeover.ledger
    journal = takeover.journal
    start = ledger.checkpoint
    record = ledger.record
    if ledger.control.fenced:
        return None
    evidence = _evidence(takeover, start, told)
    end = start.at | FINISHED
    if record and journal.settle(record.checkpoint.at) > (end if evidence else journal.settle(start.at)):
        raise RefusedError(
            f"The control file stands at {describe(start.at)}, but an earlier run left the replica at "
            f"{describe(record.checkpoint.at)}. So the control file is an older copy, and continuing from its "
            "position would double rows.",
            "Stop the server and put the newest control file back. If the database was restored together with this "
            f"control file, delete {takeover.replica.need_state_dir() / 'run.json'}.",
            cause=Cause.CONTROL_FILE,
        )
    if not evidence:
        return None
    reason = (
        f"The server moved its position back to {describe(start.at)} while replaying an open transaction, "
        f"but had applied that segment to its end: {evidence}."
    )
    length = journal.segments[segment_of(start.at)].length
    return Correction(Checkpoint(position(segment_of(start.at), length), start.open), reason)


def _evidence(takeover: Takeover, start: Checkpoint, told: bool | None) -> str | None:
    journal = takeover.journal
    end = start.at | FINISHED
    record = takeover.ledger.record
    if not start.open or offset_of(start.at) == FINISHED or segment_of(start.at) not in journal.segments:
        return None
    begun = set[int]()
    ended = set[int]()
    first = None
    for block in journal.blocks(start.at, end):
        first = first or block
        if block.flags & BEGINS:
            begun.add(block.transaction)
        if block.flags & ENDS:
            ended.add(block.transaction)
    # A replay sends only listed transactions, and its list is the one for the segment's end.
    listed = start.open.keys()
    if first is None or first.transaction not in listed or 0 in ended or listed & ended or begun - ended - listed:
        return None
    if early := listed & begun:
        return f"the control file lists transaction {min(early)}, which begins only after that place"
    if record and journal.settle(record.checkpoint.at) == end:
        return "an earlier run of fbreplay left the replica there"
    if not any(segment.sequence > segment_of(start.at) for segment in takeover.source.segments):
        return None  # the server replays only when a later segment has arrived
    if told is not None:
        return "the administrator gave --rewound" if told else None
    return (
        "the replica already has the rows from the rest of that segment" if _rest_is_applied(takeover, start) else None
    )


def _rest_is_applied(takeover: Takeover, start: Checkpoint) -> bool:
    scanner = Scanner(takeover.journal, start)
    windows = scanner.windows(Limits(), start.at | FINISHED)
    rest = [ended for window in windows for ended in window.ended if ended.fate is Fate.COMMITTED]
    if not any(transaction.last_data for transaction in rest):
        return False  # both readings lead to the same rows
    votes: list[bool | None] = []
    takeover.rehearsal.begin()
    try:
        for vote in _votes(takeover, rest):
            votes.append(vote)
            if len(votes) == _ENOUGH_ROWS and True not in votes and False in votes:
                break
    finally:
        takeover.rehearsal.roll_back()
    if (True in votes) != (False in votes):
        return True in votes
    numbers = ", ".join(str(transaction.number) for transaction in rest[:5])
    raise RefusedError(
        f"The control file stands at {describe(start.at)}, on a block of an open transaction. The server may have "
        "applied this segment to its end and then moved back to replay that transaction. fbreplay looked at the "
        "replica's rows, but the rows do not tell whether this happened.",
        f"Look on the replica for the changes of transaction {numbers}. If they are there, add --rewound; if not, "
        "add --not-rewound.",
        cause=Cause.CONTROL_FILE,
    )


def _votes(takeover: Takeover, rest: list[Transaction]) -> Iterator[bool | None]:
    """For each key that the transactions change: is its row as they leave it (True), or as they found it (False)?"""
    before: dict[Token, bytes] = {}
    after: dict[Token, tuple[Row, bytes]] = {}
    found = (change for transaction in rest for change in changes(transaction, takeover.journal))
    for row in sorted((change for change in found if isinstance(change, Row)), key=lambda row: row.at):
        for image, was, becomes in ((row.old, row.old, b""), (row.new, b"", row.new)):
            if image and (key := takeover.keys.identity(row.table, image)):
                before.setdefault(key, was)
                after[key] = row, becomes
    for key, (row, image) in after.items():
        table = takeover.catalog.table(row.table)
        if table and (image or before[key]):
            had = _present(takeover, row, before[key])
            has = _present(takeover, row, image)
            as_found = had if before[key] else not has
            as_left = has if image else not had
            # An equal row in a table with no key may be an older one.
            yield None if as_found == as_left or (as_left and not table.identity) else as_left


def _present(takeover: Takeover, row: Row, image: bytes) -> bool:
    target = takeover.lookup.target(row, image)
    return bool(target and takeover.lookup.exists(target, target.alike))
