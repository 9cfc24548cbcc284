"""A first look at the backlog, from block headers alone."""

from collections.abc import Collection
from dataclasses import dataclass, field

from fbreplay.journal.position import END, Checkpoint, position
from fbreplay.journal.segment import ENDS, DamagedSegmentError
from fbreplay.planner.transactions import Blocks, ends_all


@dataclass(slots=True)
class Survey:
    """What the block headers show of the backlog."""

    end: int
    """The position after the last sound block."""
    transactions: int = 0
    """How many end in the backlog."""
    unfinished: set[int] = field(default_factory=set)
    ends: dict[int, int] = field(default_factory=dict)
    """For the transactions that were asked about, the position after the block that ends each."""
    damage: DamagedSegmentError | None = None
    protocol: int = 1


def survey(journal: Blocks, start: Checkpoint, asked: Collection[int] = (), stop: int = END) -> Survey:
    """Nothing of a damaged segment counts: the survey ends with the segment before it."""
    found = Survey(start.at, unfinished=set(start.open))
    unfinished = found.unfinished
    try:
        for block in journal.blocks(start.at, stop):
            found.end = block.end
            if block.protocol != 1:
                found.protocol = block.protocol
            if not block.flags & ENDS:
                unfinished.add(block.transaction)
                continue
            for number in list(unfinished) if ends_all(block) else (block.transaction,):
                found.transactions += 1
                unfinished.discard(number)
                if number in asked:
                    found.ends.setdefault(number, block.end)
    except DamagedSegmentError as damage:
        found = survey(journal, start, asked, position(damage.sequence, 0))
        found.damage = damage
    unfinished.discard(0)
    return found


def quiet_point(journal: Blocks, start: Checkpoint, goal: int, backlog: Survey) -> int:
    """The first place from `goal` on where nothing is open, but for transactions whose end has not arrived."""
    still_open = set(start.open) - backlog.unfinished
    at = start.at
    for block in journal.blocks(start.at, backlog.end):
        if block.at >= goal and not still_open:
            break
        if ends_all(block):
            still_open.clear()
        elif block.flags & ENDS:
            still_open.discard(block.transaction)
        elif block.transaction and block.transaction not in backlog.unfinished:
            still_open.add(block.transaction)
        at = block.end
    return at


def last_end_before(journal: Blocks, start: Checkpoint, limit: int) -> int:
    """The position after the last transaction that ends before `limit`."""
    at = start.at
    for block in journal.blocks(start.at, limit):
        if block.flags & ENDS:
            at = block.end
    return at
