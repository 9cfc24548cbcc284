"""A replay moves rows and DDL about. It must not change what either of them does."""

import pytest

from harm.steps import (
    causes,
    doubts,
    fetching,
    first_remedy,
    gate,
    gated,
    mend_losslessly,
    with_primary,
)
from lab import run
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


def test_the_server_is_kept_from_such_rows_while_their_transaction_is_open(lab5):
    lab = gated(lab5, *SCHEMA)
    _, number = open_across_ddl(lab)
    gate(lab)
    stick(lab)

    result = lab.json(*fetching(lab), "--yes", expect=1)

    assert (result["waiting_for"], result["handed_back"]) == ([number], False)


def test_a_row_that_the_primary_journals_only_after_the_ddl_is_a_doubt(lab5):
    lab = gated(lab5, *SCHEMA)
    gate(lab)
    stick(lab)
    writer = lab.primary()
    run(writer, "INSERT INTO T VALUES (1, 7, 125)")
    lab.commit(RESCALE)
    writer.commit()
    lab.ship()

    assert "was open while T was altered" in doubts(lab)


@pytest.mark.parametrize("applied", [False, True], ids=["in the backlog", "applied by the server"])
@pytest.mark.parametrize("ddl", ["ALTER TABLE T ALTER NAME TYPE VARCHAR(50)", "ALTER DOMAIN OTHER TYPE VARCHAR(9)"])
def test_ddl_that_garbles_no_row_stops_nothing(lab5, ddl, applied):
    lab = gated(lab5, *SCHEMA, "ALTER TABLE T ADD NAME VARCHAR(9)", RESCALE, "CREATE DOMAIN OTHER VARCHAR(5)")
    if not applied:
        gate(lab)
    writer = lab.primary()
    flushed(writer, "INSERT INTO T VALUES (1, 7, 125, 'a')")
    lab.commit(ddl)
    lab.commit("INSERT INTO T VALUES (2, 7, 125, 'b')")
    if applied:
        gate(lab)
    writer.commit()
    stick(lab)

    lab.fbreplay(*fetching(lab), "--yes")

    lab.assert_resumed()


def test_a_new_table_and_its_key_and_grant_can_share_a_commit(lab5):
    lab = lax_shop(lab5)
    lab.commit(item(1, 7))
    for ddl in (
        "CREATE TABLE X (ID INTEGER NOT NULL)",
        "ALTER TABLE X ADD PRIMARY KEY (ID)",
        "GRANT SELECT ON X TO PUBLIC",
    ):
        lab.commit(ddl)
    lab.commit(order(7))

    mend_losslessly(lab)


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
