"""A replay moves rows and DDL about. It must not change what either of them does."""

import pytest

from harm.steps import (
    causes,
    fetching,
    first_remedy,
    gate,
    gated,
    with_primary,
)
from shop import flushed, item, lax_shop, order, stick

SCHEMA = (
    "CREATE TABLE TALLY (N INTEGER)",
    "CREATE TABLE T (ID INTEGER PRIMARY KEY, OLD INTEGER, PRICE NUMERIC(15, 2))",
)
RESCALE = "ALTER TABLE T ALTER PRICE TYPE NUMERIC(18, 4)"


def open_across_ddl(lab):
    """Returns the connection and the number of a transaction whose row is journalled ahead of the DDL."""
    writer = lab.primary()
    number = flushed(writer, "INSERT INTO T VALUES (1, 7, 125)")
    lab.commit(RESCALE)
    return writer, number


def test_rows_that_were_journalled_before_an_alter_type_go_in_before_it(lab):
    gate(gated(lab, *SCHEMA))
    stick(lab)
    writer, _ = open_across_ddl(lab)
    writer.commit()
    lab.ship()

    lab.fbreplay(*fetching(lab), "--yes")

    lab.assert_resumed()


def test_such_rows_are_not_sent_once_the_replica_has_the_ddl(lab5):
    lab = gated(lab5, *SCHEMA)
    writer, number = open_across_ddl(lab)
    gate(lab)
    writer.commit()
    stick(lab)

    result = lab.json(*fetching(lab), "--yes", expect=1)

    assert (causes(result), result["handed_back"]) == (["format_mismatch"], False)
    remedy = first_remedy(lab, *with_primary(lab))
    assert (remedy["lossless"], lab.run_remedy(remedy)["skipped"]) == (False, [number])
    assert causes(lab.json("quarantine", "retry", "--all", *with_primary(lab), "--yes", expect=1)) == [
        "format_mismatch"
    ]
    lab.fbreplay("verify", "--fix", *with_primary(lab), "--yes")
    lab.assert_resumed()


@pytest.mark.parametrize(
    "migration",
    [
        ["ADD X INTEGER DEFAULT 5 NOT NULL", "ALTER X SET DEFAULT 9"],
        ["ADD OOPS INTEGER", "DROP OOPS", "ADD X INTEGER"],
    ],
    ids=["default", "field id"],
)
def test_ddl_about_one_table_is_not_merged_while_a_child_waits(lab, migration):
    lax_shop(lab, "CREATE TABLE T (ID INTEGER PRIMARY KEY)", "INSERT INTO T VALUES (1)").commit(item(1, 7))
    for change in migration:
        lab.commit(f"ALTER TABLE T {change}")
    lab.commit(order(7))
    lab.commit("INSERT INTO T VALUES (2, 22)")
    stick(lab)

    result = lab.json("apply", "--reorder-fk", "--yes", expect=1)

    assert "comes too late" in result["failures"][0]["explanation"]
    lab.on_replica(order(7))
    lab.assert_resumed()


def test_ddl_at_which_a_replay_has_stopped_is_still_diagnosed(lab):
    ddl = "CREATE TABLE T (ID INTEGER)"
    gate(gated(lab, replica_only=[ddl]))
    lab.commit(ddl)
    stick(lab)
    lab.fbreplay(*fetching(lab), "--yes", expect=1)
    lab.wait_stuck("already exists")

    found = lab.json("diagnose", *with_primary(lab), expect=1)

    assert (found["state"], found["cause"]) == ("stuck", "ddl_failed")
    lab.run_remedy(found["remedies"][0])
    lab.assert_resumed()
