"""Each forecast is checked against what the server's own loop then does."""

import pytest

from shop import FOREIGN_KEY, SCHEMA, item, numbers, order, orphan, stick, strict_shop

# Engine 4.0.5 overwrites a row only through a key whose index has the constraint's name; otherwise it stops.
NAMED_KEY = ("ALTER TABLE ORDERS DROP CONSTRAINT INTEG_5", "ALTER TABLE ORDERS ADD CONSTRAINT ONE_NUM UNIQUE (NUM)")


def results(forecast):
    return {(found["result"], found["table"], found["transaction"]) for found in forecast}


def test_silent_consequences_of_a_skip(lab):
    strict_shop(lab, order(1, note="'old'"), order(2), order(3, 33), order(4), item(4, 4), order(9), *NAMED_KEY)
    number = orphan(
        lab,
        order(5),
        "UPDATE ORDERS SET NOTE = 'new' WHERE ID = 1",
        "UPDATE ORDERS SET ID = 20 WHERE ID = 2",
        "DELETE FROM ORDERS WHERE ID = 3",
        "DELETE FROM ITEM WHERE ID = 4",
    )
    expected = {
        ("heals", "ORDERS", lab.commit("UPDATE ORDERS SET NUM = 55 WHERE ID = 5", item(5, 5))),
        ("stale_blob", "ORDERS", lab.commit("UPDATE ORDERS SET NUM = 11 WHERE ID = 1")),
        ("duplicate_row", "ORDERS", lab.commit("UPDATE ORDERS SET NUM = 22 WHERE ID = 20")),
        ("overwritten", "ORDERS", lab.commit(order(30, 33))),
        ("orphan", "ORDERS", lab.commit("DELETE FROM ORDERS WHERE ID = 4")),
    }
    lab.commit("UPDATE ORDERS SET NUM = 99 WHERE ID = 9")
    stick(lab)

    assert results(lab.json("skip", number, "--dry-run")["forecast"]) == expected
    assert results(lab.json("diagnose", expect=1)["remedies"][-1]["forecast"]) == expected
    assert "the old blob will stay" in " ".join(lab.fbreplay("skip", number, expect=4).stderr.split())

    lab.json("skip", number, "--yes")
    lab.assert_resumed(equal=False)
    assert numbers(lab, "SELECT ID FROM ORDERS") == [1, 2, 5, 9, 20, 30]
    assert lab.rows("SELECT NOTE FROM ORDERS WHERE ID = 1") == [("old",)]
    assert numbers(lab, "SELECT ORDER_ID FROM ITEM") == [4, 5]


def test_a_skip_that_gets_the_replica_stuck_again(lab):
    strict_shop(lab, order(1, 11), order(2))
    number = orphan(lab, order(5), "DELETE FROM ORDERS WHERE ID = 1")
    child = lab.commit(item(5, 5), item(6, 5))
    collides = lab.commit("UPDATE ORDERS SET NUM = 11 WHERE ID = 2")
    stick(lab)

    forecast = lab.json("skip", number, "--yes")["forecast"]

    assert results(forecast) == {("stuck_again", "ITEM", child), ("key_collision", "ORDERS", collides)}
    assert forecast[0]["count"] == 2
    lab.wait_stuck('"ORDER_ID" = 5')
    found = lab.json("diagnose", expect=1)
    assert (found["transaction"], found["ahead"][-1]["transactions"]) == (child, [collides])
    assert "quarantine entry 1" in found["origin"]
    assert "quarantine entry 1" in found["ahead"][-1]["origin"]


def test_a_later_update_brings_a_unique_value_that_was_left_out(lab):
    strict_shop(lab, order(1, 11), order(2, 22))
    number = orphan(lab, "DELETE FROM ORDERS WHERE ID = 1", "UPDATE ORDERS SET NUM = 11 WHERE ID = 2")
    collides = lab.commit("UPDATE ORDERS SET NOTE = 'another column' WHERE ID = 2")
    stick(lab)

    forecast = lab.json("skip", number, "--yes")["forecast"]

    assert results(forecast) == {("key_collision", "ORDERS", collides)}
    lab.wait_stuck('"NUM" = 11')
    assert lab.json("diagnose", expect=1)["transaction"] == collides


@pytest.mark.parametrize("left_out", ["UPDATE LOOSE SET N = 2, NOTE = 'new'", "INSERT INTO LOOSE VALUES (2, 'new')"])
@pytest.mark.parametrize(
    ("between", "result"), [([], "no_row"), (["ALTER TABLE LOOSE ADD EXTRA BIGINT"], "unknown")], ids=["plain", "DDL"]
)
def test_a_row_with_no_key_is_not_found_after_its_change_is_left_out(lab, left_out, between, result):
    strict_shop(lab, "CREATE TABLE LOOSE (N INT, NOTE BLOB SUB_TYPE TEXT)", "INSERT INTO LOOSE VALUES (1, 'old')")
    number = orphan(lab, left_out)
    for statement in between:
        lab.commit(statement)
    later = lab.commit("DELETE FROM LOOSE WHERE N = 2")
    stick(lab)

    stopped = lab.json("apply", "--skip", number, "--match-all-columns", "--yes", expect=1)

    assert results(stopped["forecast"]) == {(result, "LOOSE", later)}
    assert [failure["transaction"] for failure in stopped["failures"]] == [later]


@pytest.mark.parametrize(
    ("action", "change"),
    [("DELETE", "DELETE FROM ORDERS WHERE ID = 1"), ("UPDATE", "UPDATE ORDERS SET ID = 7 WHERE ID = 1")],
    ids=["delete", "update"],
)
def test_a_child_that_stays_is_an_orphan_even_if_another_is_left_out_too(lab, action, change):
    lab.create(*SCHEMA, f"{FOREIGN_KEY} ON {action} CASCADE", order(1), item(10, 1))
    number = orphan(lab, "DELETE FROM ITEM WHERE ID = 10", item(11, 1))
    later = lab.commit(change)
    stick(lab)

    assert ("orphan", "ORDERS", later) in results(lab.json("skip", number, "--yes")["forecast"])

    lab.assert_resumed(equal=False)
    assert numbers(lab, "SELECT ID FROM ITEM WHERE ORDER_ID NOT IN (SELECT ID FROM ORDERS)") == [10]


@pytest.mark.parametrize(
    "key",
    ["ALTER TABLE TAG ADD UNIQUE (CODE)", "CREATE UNIQUE INDEX ONE_TAG ON TAG (V) WHERE CODE > 0"],
    ids=["a key with NULL", "outside a partial index"],
)
def test_a_row_that_its_key_does_not_find_counts_as_one_with_no_key(lab5, key):
    rows = "INSERT INTO TAG VALUES (NULL, 1, 'a')", "INSERT INTO TAG VALUES (NULL, 2, 'z')"
    lab = strict_shop(lab5, "CREATE TABLE TAG (CODE INTEGER, V INTEGER, NAME VARCHAR(5))", key, *rows)
    number = orphan(lab, "UPDATE TAG SET NAME = 'b' WHERE V = 1")
    later = lab.commit("UPDATE TAG SET NAME = 'c' WHERE V = 1")
    stick(lab)

    stopped = lab.json("apply", "--skip", number, "--match-all-columns", "--yes", expect=1)

    assert results(stopped["forecast"]) == {("no_row", "TAG", later)}
    assert [failure["transaction"] for failure in stopped["failures"]] == [later]


@pytest.mark.parametrize(("freed", "taken"), [("NULL", "0"), ("0", "NULL"), ("NULL", "NULL")])
def test_an_expression_makes_a_key_of_null(lab5, freed, taken):
    table = "CREATE TABLE SLOT (ID INTEGER PRIMARY KEY, N INTEGER)"
    index = "CREATE UNIQUE INDEX ONE_SLOT ON SLOT COMPUTED BY (COALESCE(N, 0))"
    lab = strict_shop(lab5, table, index, f"INSERT INTO SLOT VALUES (1, {freed})", "INSERT INTO SLOT VALUES (2, 5)")
    number = orphan(lab, "DELETE FROM SLOT WHERE ID = 1")
    later = lab.commit(f"UPDATE SLOT SET N = {taken} WHERE ID = 2")
    stick(lab)

    assert results(lab.json("skip", number, "--yes")["forecast"]) == {("may_collide", "SLOT", later)}

    lab.wait_stuck("ONE_SLOT")
