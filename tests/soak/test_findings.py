"""What the random workloads have found, each cut down to a few statements."""

import pytest

from lab import run
from shop import flushed, order, stick, strict_shop, tally

ORDERS = "SELECT ID, NUM, NOTE FROM ORDERS ORDER BY ID"
BEFORE = [(3, 30, "second"), (5, 50, "first")]
HAND_DOWN = ("UPDATE ORDERS SET ID = 9 WHERE ID = 3", "UPDATE ORDERS SET ID = 3 WHERE ID = 5")
"""The index still leads from key 3 to the row that had it, which is stored after the row that has it now."""


def two_orders(lab):
    strict_shop(lab).commit(order(5, 50, "'first'"), order(3, 30, "'second'"))
    lab.assert_resumed()
    return lab


@pytest.mark.parametrize("last", ["UPDATE ORDERS SET NUM = 51 WHERE ID = 3", "DELETE FROM ORDERS WHERE ID = 3"])
def test_a_row_that_takes_over_a_primary_key_is_not_mixed_up_with_its_last_owner(lab, last):
    with two_orders(lab).paused():
        for statement in (*HAND_DOWN, last):
            lab.commit(statement)
        lab.ship()

        lab.json("apply", "--dry-run")
        assert lab.rows(ORDERS) == BEFORE

        lab.json("apply", "--yes")
        assert lab.rows(ORDERS) == lab.rows(ORDERS, "primary")


def test_an_update_of_a_primary_key_does_not_overwrite_a_row_of_the_replica(lab):
    two_orders(lab).on_replica(order(9, 90, "'local'"))
    with lab.paused():
        lab.commit(HAND_DOWN[0])
        lab.ship()

        result = lab.json("apply", "--yes", expect=1)

        assert result["failures"][0]["cause"] == "duplicate_key"
        assert lab.rows(ORDERS) == [*BEFORE, (9, 90, "local")]


def test_trying_an_open_transaction_that_hands_a_key_down_leaves_the_rows_alone(lab):
    with two_orders(lab).paused():
        writer = lab.primary()
        flushed(writer, *HAND_DOWN, "UPDATE ORDERS SET NUM = 51 WHERE ID = 3")
        lab.commit(tally(1))
        lab.ship()
        for command in (["diagnose"], ["apply", "--dry-run"], ["apply", "--yes"]):
            lab.json(*command)
            assert lab.rows(ORDERS) == BEFORE
        writer.commit()
        lab.ship()
        lab.json("apply", "--yes")
    lab.assert_resumed()


def test_a_probe_finds_the_collision_of_an_update_of_a_primary_key(lab):
    two_orders(lab).on_replica(order(9, 90, "'local'"))
    lab.commit(HAND_DOWN[0])
    stick(lab)
    found = lab.json("diagnose", expect=1)
    assert (found["cause"], found["operation"]["kind"]) == ("duplicate_key", "update")
    assert lab.rows(ORDERS) == [*BEFORE, (9, 90, "local")]


def test_a_key_held_in_passing_does_not_tie_a_transaction_to_an_open_one_across_ddl(lab5):
    with two_orders(lab5).paused():
        passing, lingering = lab5.primary(), lab5.primary()
        run(passing, order(6), "DELETE FROM ORDERS WHERE ID = 6")
        flushed(lingering, order(6))
        passing.commit()
        lab5.commit("CREATE TABLE LATE (ID INTEGER)")
        lab5.commit("INSERT INTO LATE VALUES (1)")
        lingering.commit()
        lab5.ship()
        lab5.json("apply", "--yes")
    lab5.assert_resumed()


@pytest.mark.parametrize(
    ("columns", "keys"),
    [
        ("ID INTEGER", ("3", "5", "9")),
        (
            "ID VARCHAR(9) COLLATE UNICODE_CI, B CHAR(3), C NUMERIC(9, 2), D TIMESTAMP, E BOOLEAN",
            ("'ж'", "''", "'it''s'"),
        ),
    ],
    ids=["number", "composite"],
)
def test_a_key_that_the_server_has_handed_down_is_not_touched_until_its_garbage_is_gone(lab, columns, keys):
    names = ", ".join(column.split()[0] for column in columns.replace("(9, 2)", "").split(", "))
    rest = ", 'ю', -0.05, '2024-02-29 01:02:03.4567', TRUE" * ("," in names)
    (handed, first, spare), rows = keys, "SELECT N FROM T ORDER BY N"
    inserts = f"INSERT INTO T VALUES (1, {first}{rest})", f"INSERT INTO T VALUES (2, {handed}{rest})"
    lab.create(f"CREATE TABLE T (N INTEGER, {columns}, PRIMARY KEY ({names}))", *inserts)

    reader = lab.replica()
    run(reader)  # its snapshot keeps the garbage
    lab.commit(f"UPDATE T SET ID = {spare} WHERE N = 2")
    lab.commit(f"UPDATE T SET ID = {handed} WHERE N = 1")
    lab.wait_caught_up()
    lab.unpublished("CREATE SEQUENCE HIDDEN")
    lab.commit("INSERT INTO HEARTBEAT VALUES (-NEXT VALUE FOR HIDDEN)")
    lab.commit("UPDATE T SET N = 3 WHERE N = 1")
    stick(lab)
    command = "apply", "--exclude-sequence", "HIDDEN"

    (failure,) = lab.json(*command, "--dry-run", expect=1)["failures"]
    assert (failure["cause"], "gfix -sweep" in failure["message"]) == ("local_lock", True)
    with lab.paused():  # the reader is gone, and so is the server's memory of what to collect
        assert lab.json(*command, "--dry-run")["outcome"] == "would_apply"
        assert lab.rows(rows) == [(1,), (2,)]
        lab.json(*command, "--yes")
    assert lab.contents() == lab.contents("primary")
