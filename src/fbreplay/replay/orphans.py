"""Finds, with one question to the engine, the rows of a failed chunk that lack a parent."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from fbreplay.journal.operations import Row
from fbreplay.planner.keys import Footprint, Token
from fbreplay.takeover.faults import foreign_key
from fbreplay.takeover.references import lack_parents
from fbreplay.takeover.takeover import Takeover


class Orphan(NamedTuple):
    """A row, its keys, and the parent that it lacks."""

    row: Row
    footprint: Footprint
    parent: Token


def orphans_among(
    takeover: Takeover, chunk: list[Row], constraint: str, may_wait: Callable[[Row], bool]
) -> list[Orphan]:
    """Those that break this foreign key, and that share no key with an earlier row, so that they can wait at once.

    None of the chunk may be in.
    """
    samples = {row.table: row for row in chunk}.values()
    found = ((row.table, key) for row in samples if (key := foreign_key(takeover.catalog, row, constraint)))
    child, key = next(found, ("", None))
    if key is None or not any(row.table == child and may_wait(row) for row in chunk):
        return []
    candidates = [each for each in _free_to_wait(takeover, chunk, child, constraint) if may_wait(each.row)]
    lacking = lack_parents(takeover.catalog, takeover.channel, child, key, [each.row.new for each in candidates])
    return [each for each in candidates if each.row.new in lacking]


def _free_to_wait(takeover: Takeover, chunk: list[Row], child: str, constraint: str) -> Iterator[Orphan]:
    keys = takeover.keys
    touched = set[Token]()
    needed = set[Token]()
    freed = set[Token]()
    for row in chunk:
        footprint = keys.footprint(row)
        parent = keys.references(child, row.new).get(constraint) if row.table == child else None
        is_checked = parent and (not row.old or parent != keys.references(child, row.old).get(constraint))
        if parent and is_checked and parent not in touched and parent not in footprint.touches:
            is_free = touched.isdisjoint(footprint.touches) and needed.isdisjoint(footprint.touches)
            if is_free and freed.isdisjoint(footprint.needs):
                yield Orphan(row, footprint, parent)
        touched |= footprint.touches
        needed |= footprint.needs
        freed |= footprint.frees
