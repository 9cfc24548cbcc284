"""The waitlist: children wait for their parents, and everything else keeps its order."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from planner.model import (
    ID,
    REF,
    UNIQUE_COLUMNS,
    Database,
    MissingParentError,
    Schema,
    backlog,
    histories,
    values_of,
)

from fbreplay.planner import waiting, waitlist
from fbreplay.planner.keys import Keys
from fbreplay.planner.waitlist import Waitlist


class Replay:
    """Sends rows to the model through a waitlist. Any violation but a missing parent fails the test."""

    def __init__(self, start=()):
        self.database = Database(start, check_children=False)  # the engine checks nothing on a delete
        self.waitlist = Waitlist()
        self.keys = Keys(Schema())
        self.applied = []

    def send(self, rows):
        for row in rows:
            footprint = self.keys.footprint(row)
            if self.waitlist.concerns(footprint) or not self._try(row):
                self.waitlist.add(row, footprint)
            else:
                self.waitlist.arrived(row, footprint.takes)
            self.drain()
            self.waitlist.make_room()
        return self

    def drain(self):
        while entry := self.waitlist.next_ready():
            if self._try(entry.row):
                self.waitlist.finished(entry)
            else:
                (parent,) = entry.footprint.needs
                self.waitlist.orphaned(entry, parent)

    def _try(self, row):
        try:
            self.database.apply(row)
        except MissingParentError:
            return False
        self.applied.append(row.at)
        return True


def unique_values(row):
    images = filter(None, [values_of(row.old), values_of(row.new)])
    found = {(row.table, column, values[column]) for values in images for column in UNIQUE_COLUMNS[row.table]}
    return {value for value in found if value[2] is not None}


def delay(rows, late):
    """Move an insert as far back as it can go: to just ahead of the next change with one of its unique values."""
    rest = [row for row in rows if row is not late]
    index = rows.index(late)
    while index < len(rest) and unique_values(rest[index]).isdisjoint(unique_values(late)):
        index += 1
    return [*rest[:index], late, *rest[index:]]


@pytest.fixture(autouse=True, params=["in memory", "parked"], scope="module")
def storage(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "parked":
            patch.setattr(waitlist, "_MOST_IN_MEMORY", -1_000)
            patch.setattr(waiting, "_PAGE", 2)
            patch.setattr(waiting, "_FILTER_BYTES", 8)
        yield


@given(histories(), st.data())
def test_parents_that_come_late_give_the_same_end_result(history, data):
    start, rows = history
    arrived = rows
    for row in rows:
        is_parent = row.table in ("PARENT", "TREE") and not row.old
        if is_parent and data.draw(st.booleans()):
            arrived = delay(arrived, row)

    replay = Replay(start).send(arrived)

    assert list(replay.waitlist) == []
    assert replay.database.rows == Database(start).apply_all(rows).rows
    assert sorted(replay.applied) == [row.at for row in rows]


@given(histories())
def test_a_sound_history_keeps_its_order(history):
    start, rows = history

    assert Replay(start).send(rows).applied == [row.at for row in rows]


def test_other_rows_pass_a_waiting_child_but_its_own_changes_do_not():
    rows = backlog(
        ("CHILD", None, (1, None, 7)),
        ("CHILD", (1, None, 7), (1, 5, None)),
        ("CHILD", None, (2, None, None)),
        ("PARENT", None, (7, None, None)),
    )

    assert Replay().send(rows).applied == [3, 4, 1, 2]


def test_a_parent_is_not_deleted_ahead_of_a_child_that_waits_its_turn():
    rows = backlog(
        ("CHILD", None, (1, None, 7)),
        ("CHILD", (1, None, 7), (1, None, 8)),
        ("CHILD", (1, None, 8), None),
        ("PARENT", (8, None, None), None),
        ("PARENT", None, (7, None, None)),
    )

    assert Replay([("PARENT", (8, None, None))]).send(rows).applied == [5, 1, 2, 3, 4]


def test_a_row_behind_two_others_waits_for_both():
    rows = backlog(
        ("CHILD", None, (1, None, 7)),
        ("CHILD", (2, None, None), (3, None, 8)),
        ("CHILD", (1, None, 7), (2, None, 7)),
        ("PARENT", None, (7, None, None)),
        ("PARENT", None, (8, None, None)),
    )

    assert Replay([("CHILD", (2, None, None))]).send(rows).applied == [4, 1, 5, 2, 3]


def test_giving_up_on_an_orphan_lets_the_rows_behind_it_go():
    orphan, follower = backlog(("CHILD", None, (1, None, 7)), ("CHILD", None, (1, None, None)))
    replay = Replay().send([orphan, follower])

    replay.waitlist.give_up(next(iter(replay.waitlist)))
    replay.drain()
    replay.send(backlog(("PARENT", None, (7, None, None))))

    assert replay.database.rows_of("CHILD") == [(1, None, None)]
    assert not replay.waitlist


def test_wake_all_tries_an_orphan_whose_parent_came_unseen():
    replay = Replay().send(backlog(("CHILD", None, (1, None, 7))))
    replay.database.apply_all(backlog(("PARENT", None, (7, None, None))))

    replay.waitlist.wake_all()
    replay.drain()

    assert replay.applied == [1]


@given(st.lists(st.integers(0, 8), min_size=1, max_size=8))
def test_cycles_are_the_rows_that_are_their_own_ancestors(parents):
    parent_of = {id: parent for id, parent in enumerate(parents) if parent != id}
    replay = Replay().send(backlog(*[("TREE", None, (id, None, parent)) for id, parent in parent_of.items()]))

    def ancestors(id):
        found = set()
        while id in parent_of and parent_of[id] not in found:
            id = parent_of[id]
            found.add(id)
        return found

    rings = replay.waitlist.cycles()

    for entry in replay.waitlist:
        values = values_of(entry.row.new)
        ring = {values_of(member.row.new)[ID] for member in rings.get(entry.order, ())}
        above = {values[REF], *ancestors(values[REF])}
        assert ring == (above if values[ID] in above else set())
    assert len(replay.waitlist) == len(parent_of)
