"""Merging: a row's several updates are sent as one, and no other row can tell."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from planner.journals import START, Journal
from planner.model import Database, Schema, backlog, histories, values_of

from fbreplay.journal.position import Checkpoint
from fbreplay.planner import merging, windows
from fbreplay.planner.keys import Keys
from fbreplay.planner.merging import Merged
from fbreplay.planner.plan import Exclusions, Planner
from fbreplay.planner.windows import Limits, Scanner


def sent(rows, *, may_merge=True, **exclusions):
    """Each row is a transaction, and all are in one window."""
    journal = Journal()
    for number, row in enumerate(rows, 1):
        journal.row(number, row.table, row.old, row.new)
        journal.finish(number, commit=True)
    planner = Planner(journal, Keys(Schema()), Exclusions(**exclusions))
    ended = [each for window in Scanner(journal, Checkpoint(START)).windows(Limits()) for each in window.ended]
    plans = [planner.plan(each) for each in ended if planner.sends(each)]
    return [row for run in planner.runs(plans, may_merge=may_merge) for row in run]


def steps(rows):
    return [(row.transaction, values_of(row.old), values_of(row.new)) for row in rows]


def counting(id, *codes):
    """Updates of a CHILD row's CODE, which is in no key."""
    return [("CHILD", (id, old, None), (id, new, None)) for old, new in pairwise(codes)]


def test_the_first_change_goes_with_the_last_image():
    rows = backlog(("CHILD", None, (1, 0, None)), *counting(2, 0, 1), *counting(1, 0, 1, 2), *counting(3, 0, 1, 0))

    merged = sent(rows)

    assert steps(merged) == [(1, None, (1, 2, None)), (2, (2, 0, None), (2, 1, None)), (5, (3, 0, None), (3, 0, None))]
    assert [isinstance(row, Merged) for row in merged] == [True, False, True]


def test_a_skipped_update_does_not_come_in_with_an_earlier_one():
    assert steps(sent(backlog(*counting(1, 0, 1, 2, 3)), transactions={3})) == [(1, (1, 0, None), (1, 2, None))]


def test_a_key_that_a_skipped_transaction_has_changed_is_not_sent_early():
    versions = [(1, 0, 1), (1, 1, 1), (1, 1, 2), (1, 2, 2)]
    rows = backlog(*[("CHILD", old, new) for old, new in pairwise(versions)])

    assert steps(sent(rows, transactions={2})) == [(1, *versions[:2]), (3, *versions[2:])]


@pytest.mark.parametrize(
    "between",
    [
        ("CHILD", (1, 1, None), None),
        ("CHILD", None, (1, 7, None)),
        ("CHILD", (1, 1, None), (1, 1, 0)),
        ("CHILD", (2, 0, None), (3, 0, None)),
    ],
    ids=["delete", "insert over it", "parent from NULL to 0", "change of key"],
)
def test_nothing_is_merged_in_a_table_whose_keys_come_and_go(between):
    rows = backlog(*counting(1, 0, 1), between, *counting(1, 1, 2))

    assert sent(rows) == sent(rows, may_merge=False)


@given(histories())
def test_any_history_gives_the_same_end_result_and_breaks_no_key(history):
    start, rows = history

    assert Database(start, check_children=False).apply_all(sent(rows)).rows == Database(start).apply_all(rows).rows


@given(
    st.lists(st.tuples(st.integers(1, 5), st.sampled_from([None, 0, 1, 1 << 30]))), st.integers(0, 1_000), st.booleans()
)
def test_every_row_ends_right_when_the_memory_runs_out(writes, room, are_blocks_long):
    last = {}
    changes = []
    for id, code in writes:
        changes.append(("CHILD", last.get(id), (id, code, None)))
        last[id] = id, code, None

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(merging, "_MOST_BYTES", room)
        patch.setattr(windows, "_LONGEST_KEPT", 1 if are_blocks_long else 1 << 16)
        merged = sent(backlog(*changes))

    assert {values_of(row.new)[0]: values_of(row.new) for row in merged} == last
    assert len([row for row in merged if not row.old]) == len(last)
