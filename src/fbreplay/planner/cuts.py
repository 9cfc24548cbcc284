"""The position in the journal that matches a snapshot, or a physical copy, of the primary.

The primary writes a commit to the journal first, and makes it visible afterwards. So a snapshot can lack a transaction
whose commit is in the journal already, and it can even have one whose commit comes later.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import islice

from fbreplay.journal.position import END, Checkpoint, segment_of
from fbreplay.journal.segment import BEGINS, ENDS
from fbreplay.planner.transactions import Blocks, Fate, ends_all
from fbreplay.planner.windows import transactions_from

_PAGE = 200


@dataclass(frozen=True, slots=True)
class Cut:
    """The place before which the journal has just the transactions that the snapshot has."""

    checkpoint: Checkpoint
    is_clean: bool
    """False if the snapshot also has a transaction that commits after this place."""
    lost_starts: Mapping[int, Fate]
    """The transactions that go on after this place, and whose first blocks are not in the journal."""


def find_cut(journal: Blocks, end: int, lacking: Callable[[list[int]], set[int]], certain_before: int = 0) -> Cut:
    """The cut is at the position `end`, or before it. The snapshot has every commit before `certain_before`.

    Of the transactions that commit later, `lacking` says which the snapshot does not have.
    """
    at = end
    is_clean = True
    headless = []
    transactions = transactions_from(journal, Checkpoint(0))
    while page := [(each.number, each.fate, each.end, each.whole) for each in islice(transactions, _PAGE)]:
        commits = {n: place for n, fate, place, _ in page if fate is Fate.COMMITTED and place >= certain_before}
        absent = lacking(list(commits))
        for number, place in commits.items():
            if number in absent:
                at = min(at, place)
            elif place >= at:
                is_clean = False
        headless += [(number, fate, place) for number, fate, place, is_whole in page if not is_whole]
    lost = {number: fate for number, fate, place in headless if place >= at}
    return Cut(Checkpoint(at, open_at(journal, Checkpoint(0), at)), is_clean, lost)


def open_at(journal: Blocks, start: Checkpoint, stop: int = END) -> dict[int, int]:
    """The first segment of each transaction that is open at `stop`, as the server would list them."""
    listed = dict(start.open)
    for block in journal.blocks(start.at, stop):
        if ends_all(block):
            listed.clear()
        elif block.flags & ENDS:
            listed.pop(block.transaction, None)
        elif block.flags & BEGINS:
            listed[block.transaction] = segment_of(block.at)
    return listed
