"""The forecast: it warns no later than the first change that suffers from what is left out."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from planner.journals import START, Journal
from planner.model import ID, UNIQUE_COLUMNS, Database, Schema, ViolationError, backlog, histories, values_of

from fbreplay.journal import operations as op
from fbreplay.journal.operations import Row, Statement
from fbreplay.journal.position import Checkpoint
from fbreplay.planner import forecast as forecasting
from fbreplay.planner.forecast import Forecast, forecast
from fbreplay.planner.keys import Keys
from fbreplay.planner.losses import Losses
from fbreplay.planner.plan import Exclusions, Planner


def foresee(changes, left_out):
    forecast = Forecast(Keys(Schema()))
    for change in changes:
        if change.transaction in left_out:
            forecast.leave_out(change)
        else:
            forecast.meet(change)
    return forecast.consequences


def as_the_engine_applies(row, replica):
    """The engine finds a row by its primary key, whatever else the row holds. Deleting an absent one does nothing."""
    old = values_of(row.old)
    if not (old and UNIQUE_COLUMNS[row.table]):
        return row
    found = [values for values in replica.rows_of(row.table) if values[ID] == old[ID]]
    if found:
        (present,) = backlog((row.table, found[0], values_of(row.new)))
        return present
    return row if row.new else None


def first_to_suffer(start, rows):
    replica = Database(start)
    for row in rows:
        try:
            if applied := as_the_engine_applies(row, replica):
                replica.apply(applied)
        except ViolationError:
            return row
    return None


@given(histories(commit_chance=1), st.sets(st.integers(1, 10), min_size=1, max_size=3))
def test_the_first_change_that_suffers_is_foreseen(history, left_out):
    start, rows = history

    victim = first_to_suffer(start, [row for row in rows if row.transaction not in left_out])

    if victim:
        assert [item for item in foresee(rows, left_out) if item.transaction <= victim.transaction]


@given(histories(commit_chance=1), st.sets(st.integers(1, 10), min_size=1, max_size=3))
def test_there_is_no_warning_of_a_stop_or_an_overwrite_unless_a_change_suffers(history, left_out):
    start, rows = history

    victim = first_to_suffer(start, [row for row in rows if row.transaction not in left_out])

    for item in foresee(rows, left_out):
        if item.result in ("stuck_again", "overwritten", "key_collision"):
            assert victim
            assert victim.transaction <= item.transaction


@given(histories(commit_chance=1))
def test_leaving_out_nothing_or_only_the_last_change_has_no_consequence(history):
    _, rows = history

    assert foresee(rows, left_out=set()) == []
    assert foresee(rows, left_out={len(rows)}) == []


PARENT, CHILD = (1, 1, None), (1, None, 1)
MOVED = (2, 1, None)


@pytest.mark.parametrize(
    ("result", "left_out", "later"),
    [
        ("heals", ("PARENT", None, PARENT), ("PARENT", PARENT, (1, 1, 5))),
        ("stuck_again", ("PARENT", None, PARENT), ("CHILD", None, CHILD)),
        ("no_row", ("NO_KEY", None, PARENT), ("NO_KEY", PARENT, None)),
        ("no_row", ("NO_KEY", PARENT, MOVED), ("NO_KEY", MOVED, None)),
        ("duplicate_row", ("PARENT", PARENT, MOVED), ("PARENT", MOVED, (2, 5, None))),
        ("overwritten", ("PARENT", PARENT, MOVED), ("PARENT", MOVED, (2, 1, 5))),
        ("row_stays", ("PARENT", PARENT, MOVED), ("PARENT", MOVED, None)),
        ("overwritten", ("PARENT", PARENT, None), ("PARENT", None, MOVED)),
        ("key_collision", ("PARENT", PARENT, None), ("PARENT", (2, 2, None), MOVED)),
        ("orphan", ("CHILD", CHILD, None), ("PARENT", PARENT, None)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_result(result, left_out, later):
    (found,) = foresee(backlog(left_out, later), left_out={1})

    assert (found.result, found.table, found.transaction, found.count) == (result, later[0], 2, 1)


def test_a_later_update_brings_the_unique_value_of_one_that_is_left_out():
    rows = backlog(("PARENT", PARENT, None), ("PARENT", (2, 2, None), MOVED), ("PARENT", MOVED, (2, 1, 5)))

    assert [(item.result, item.transaction) for item in foresee(rows, left_out={1, 2})] == [("key_collision", 3)]


def test_a_later_update_frees_a_value_that_a_child_needs():
    rows = backlog(
        ("PARENT", PARENT, (1, 3, None)),
        ("PARENT", None, MOVED),
        ("LABEL", None, (1, None, 1)),
        ("PARENT", (1, 3, None), (1, 3, 5)),
    )

    assert [(item.result, item.transaction) for item in foresee(rows, left_out={1, 2})] == [("orphan", 4)]


def test_changes_that_fare_alike_are_counted_at_the_first():
    children = [("CHILD", None, (id, None, 1)) for id in (1, 2, 3)]

    (found,) = foresee(backlog(("PARENT", None, PARENT), *children), left_out={1})

    assert (found.transaction, found.count) == (2, 3)


def test_left_out_ddl_concerns_its_own_table_alone():
    def ddl(number, text):
        return Statement(op.SQL, number, number, "SYSDBA", op.UTF8_CHARSET, text.encode())

    rows = backlog(("CHILD", None, CHILD), ("PARENT", None, PARENT))
    changes = [ddl(7, "alter table parent add x int"), *rows, ddl(8, "create index i on parent (x)")]

    found = [(item.result, item.table) for item in foresee(changes, left_out={7})]

    assert found == [("schema_differs", "PARENT"), ("misread", "PARENT"), ("ddl_depends", "PARENT")]


def test_a_left_out_row_that_fits_no_format_makes_the_rest_unknown():
    unreadable = Row(op.INSERT, 7, 0, "PARENT", b"", bytes(99))

    (found,) = foresee([unreadable, *backlog(("CHILD", None, CHILD))], left_out={7})

    assert (found.result, found.table) == ("unknown", "CHILD")


def test_it_says_when_it_stops_following(monkeypatch):
    monkeypatch.setattr(forecasting, "_MOST_FOLLOWED", 2)
    rows = backlog(*[("PARENT", None, (id, None, None)) for id in (1, 2, 3, 4)])

    (found,) = foresee(rows, left_out={1, 2, 3, 4})

    assert (found.result, found.transaction) == ("unknown", 3)


@given(histories(), st.data())
def test_passing_over_rows_and_transactions_changes_no_forecast(history, data):
    _, rows = history
    journal = Journal()
    number = 1
    for row in rows:
        journal.row(number, row.table, row.old, row.new)
        if data.draw(st.booleans()):
            journal.finish(number, commit=True)
            number += 1
    left_out = Exclusions(transactions=data.draw(st.sets(st.integers(1, number), min_size=1, max_size=3)))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(forecasting, "_ROWS_IN_A_GROUP", data.draw(st.integers(1, 8)))
        quick = forecast(journal, Checkpoint(START), Keys(Schema()), left_out)

        patch.setattr(forecasting, "_ROWS_IN_A_GROUP", 1)
        patch.setattr(Losses, "may_meet", lambda self, table, images: self.concerns(table))
        patch.setattr(Planner, "_tables_that_free_keys", lambda self, transaction: transaction.rewritten)
        assert forecast(journal, Checkpoint(START), Keys(Schema()), left_out) == quick
