"""Netting: the same end result as the transaction itself, without the keys that it held only in passing."""

import pytest
from hypothesis import given
from planner.model import ID, REF, REFERENCES, UNIQUE_COLUMNS, Database, Schema, backlog, histories, values_of

from fbreplay.journal import operations as op
from fbreplay.planner import netting
from fbreplay.planner.keys import Keys
from fbreplay.planner.netting import GuardedInsert, net


def netted(rows, keep_raw=()):
    plan = net(lambda: rows, set(UNIQUE_COLUMNS), len(rows), Keys(Schema()), keep_raw)
    return list(plan.rewrite(rows))


def steps(rows):
    return [(values_of(row.old), values_of(row.new)) for row in rows]


@given(histories())
def test_the_end_result_is_the_same_and_no_unique_key_is_broken(history):
    start, rows = history

    # Netting may move a parent behind its child. The sender then sends that parent's changes raw.
    replica = Database(start, check_parents=False, check_children=False).apply_all(netted(rows))

    assert replica.rows == Database(start).apply_all(rows).rows


@given(histories())
def test_no_key_and_no_parent_is_used_that_was_held_only_in_passing(history):
    start, rows = history
    before = Database(start)
    after = Database(start).apply_all(rows)

    def lasting(table, column):
        return {None, *before.column(table, column), *after.column(table, column)}

    for row in netted(rows):
        new = values_of(row.new)
        if new is None:
            continue
        for column in UNIQUE_COLUMNS[row.table]:
            assert new[column] in lasting(row.table, column)
        is_its_own_parent = row.table == "TREE" and new[REF] == new[ID]
        if row.table in REFERENCES and not is_its_own_parent:
            assert new[REF] in lasting(row.table, REF)


@given(histories())
def test_no_update_changes_a_primary_key(history):
    _, rows = history

    updates = [row for row in netted(rows) if row.tag == op.UPDATE and UNIQUE_COLUMNS[row.table]]

    assert [(old, new) for old, new in steps(updates) if old[ID] != new[ID]] == []


@given(histories())
def test_a_plan_that_spills_to_a_file_is_the_same(history):
    _, rows = history
    in_memory = netted(rows)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(netting, "_POSITIONS_IN_MEMORY", 1)
        patch.setattr(netting, "_CHAIN_BYTES_IN_MEMORY", 1)
        assert netted(rows) == in_memory


def test_updates_that_hold_no_key_in_passing_are_sent_as_they_are():
    rows = backlog(("PARENT", None, (1, 1, 1)), ("PARENT", (1, 1, 1), (1, 1, 2)), ("PARENT", (1, 1, 2), (1, 1, 3)))

    assert netted(rows) == rows


def test_a_swap_through_a_third_value_frees_one_key_first():
    first, parked, second = (1, 1, None), (1, 9, None), (2, 2, None)
    rows = backlog(("PARENT", first, parked), ("PARENT", second, (2, 1, None)), ("PARENT", parked, (1, 2, None)))

    sent = netted(rows)

    assert steps(sent) == [(first, None), (second, (2, 1, None)), (None, (1, 2, None))]
    assert sent[0].at == sent[2].at, "a skip must take both halves or neither"
    assert isinstance(sent[2], GuardedInsert)


def test_a_row_that_is_kept_raw_may_not_overwrite_another():
    rows = backlog(("PARENT", None, (1, 1, None)), ("PARENT", (1, 1, None), None))

    sent = netted(rows, keep_raw={2})

    assert netted(rows) == []
    assert steps(sent) == steps(rows)
    assert isinstance(sent[0], GuardedInsert)
