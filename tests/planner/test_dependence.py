"""Dependence: what is left once a transaction and its dependents are out still fits the database."""

from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st
from planner.model import Database, Schema, backlog, histories

from fbreplay.planner import dependence
from fbreplay.planner.dependence import Dependence, LeftOut
from fbreplay.planner.keys import Keys


def sift(rows, failed):
    """The changes that stay in, and those that go out with the failed transactions."""
    found = Dependence(Keys(Schema()))
    kept, left_out = [], []
    for number, group in groupby(rows, key=lambda row: row.transaction):
        transaction = list(group)
        if number in failed or found.find(number, transaction):
            found.add(LeftOut(number, number), transaction)
            left_out += transaction
        else:
            kept += transaction
    return kept, left_out


@pytest.mark.parametrize("most_keys", [100_000, 3, 0], ids=["by row", "past the limit", "by table"])
@given(history=histories(commit_chance=0.6), failed=st.sets(st.integers(1, 8), min_size=1, max_size=2))
def test_the_rest_fits_and_what_was_left_out_can_follow_it(most_keys, history, failed):
    start, rows = history
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dependence, "_MOST_KEYS", most_keys)
        kept, left_out = sift(rows, failed)

    replica = Database(start).apply_all(kept).apply_all(left_out)

    assert replica.rows == Database(start).apply_all(rows).rows


PARENT, OTHER_PARENT, CHILD = (1, 1, None), (2, 2, None), (1, None, 1)


@pytest.mark.parametrize(
    ("first", "second", "depends"),
    [
        (("PARENT", None, PARENT), ("PARENT", PARENT, None), True),
        (("PARENT", PARENT, None), ("PARENT", None, (2, 1, None)), True),
        (("PARENT", None, PARENT), ("CHILD", None, CHILD), True),
        (("CHILD", CHILD, None), ("PARENT", PARENT, None), True),
        (("NO_KEY", None, PARENT), ("NO_KEY", PARENT, None), True),
        (("PARENT", None, PARENT), ("PARENT", None, OTHER_PARENT), False),
        (("PARENT", None, OTHER_PARENT), ("CHILD", None, CHILD), False),
        (("PARENT", PARENT, (1, 1, 5)), ("CHILD", None, CHILD), False),
        (("NO_KEY", None, PARENT), ("NO_KEY", None, PARENT), False),
    ],
    ids=[
        "the same row",
        "a freed unique value",
        "its parent",
        "its child's removal",
        "the same row with no key",
        "another row",
        "another parent",
        "a parent that keeps its key",
        "an equal new row with no key",
    ],
)
def test_what_depends(first, second, depends):
    kept, _ = sift(backlog(first, second), failed={1})

    assert (kept == []) == depends


def test_the_earliest_cause_is_named_and_a_later_one_is_none():
    insert, update, delete = backlog(("PARENT", None, PARENT), ("PARENT", PARENT, PARENT), ("PARENT", PARENT, None))
    found = Dependence(Keys(Schema()))
    found.add(LeftOut(20, 202), [update])
    found.add(LeftOut(10, 101), [insert])

    assert found.find(30, [delete]) == (LeftOut(10, 101), "PARENT")
    assert found.find(10, [delete]) is None
