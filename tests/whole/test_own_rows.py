"""The replica's own row in the way of a unique key."""

import pytest

from shop import order, orphan, stick, strict_shop
from whole.steps import mended, primary, repair

CASCADE = (
    "CREATE TABLE PART (ID INTEGER PRIMARY KEY, ORDER_ID INTEGER REFERENCES ORDERS ON DELETE CASCADE)",
    "CREATE TABLE BOLT (PART_ID INTEGER REFERENCES PART ON DELETE SET NULL, N INTEGER)",
)
TAKE_9 = "UPDATE ORDERS SET NUM = 9 WHERE ID = 1"


def deleted(lab):
    return [each["details"]["table"] for each in lab.json("decisions", "--action", "delete")["decisions"]]


def left_alone(lab, words):
    """Even where it is allowed to delete with no proof."""
    before = lab.contents()
    result = repair(lab, *primary(lab), expect=1)
    assert (result["failures"][0]["cause"], lab.contents(), deleted(lab)) == ("duplicate_key", before, [])
    assert words in " ".join([result["failures"][0]["explanation"], *result["notes"], *result["choices"][0]["doubts"]])
    return result


def test_its_own_children_go_with_it_and_no_trigger_fires(lab):
    trigger = "CREATE TRIGGER GONE FOR ORDERS AFTER DELETE AS BEGIN INSERT INTO TALLY VALUES (OLD.ID); END"
    own = [order(77, 9), "INSERT INTO PART VALUES (70, 77)", "INSERT INTO BOLT VALUES (70, 1)"]
    strict_shop(lab, *CASCADE, trigger, order(1, 1), "INSERT INTO PART VALUES (1, 1)", replica_only=own)
    lab.commit(TAKE_9)
    stick(lab)

    assert (mended(lab, *primary(lab)), deleted(lab)) == (["delete_own_rows"], ["ORDERS", "PART", "BOLT"])


def test_a_child_that_the_primary_has_keeps_it(lab5):
    own = [order(77, 9), "UPDATE PART SET ORDER_ID = 77"]
    lab = strict_shop(lab5, *CASCADE, order(1, 1), "INSERT INTO PART VALUES (1, 1)", replica_only=own)
    lab.commit(TAKE_9)
    stick(lab)

    left_alone(lab, "Rows of PART refer to it")


@pytest.mark.parametrize("key", ["ID INTEGER PRIMARY KEY, ", "ID INTEGER, "])
@pytest.mark.parametrize("spelling", ["a", "A"])
def test_the_primary_s_row_with_the_value_is_the_one_being_inserted(lab4, key, spelling):
    """Firebird's report 8139. With no primary key, the value is also all that identifies the row."""
    table = f"CREATE TABLE T ({key}CODE VARCHAR(5) UNIQUE COLLATE UNICODE_CI, N INTEGER)"
    lab = strict_shop(lab4, table, replica_only=[f"INSERT INTO T VALUES (99, '{spelling}', 0)"])
    orphan(lab)
    lab.commit("INSERT INTO T VALUES (1, 'a', 1)")
    lab.commit("UPDATE T SET N = 2")
    stick(lab)

    assert mended(lab, *primary(lab)) == ["fetch_parents", "delete_own_rows"]


def test_the_primary_gives_its_key_to_another_row_later(lab5):
    lab = strict_shop(lab5, order(1, 1), replica_only=[order(2, 9)])
    lab.commit(TAKE_9)
    lab.commit(order(2, 2))
    stick(lab)

    assert mended(lab, *primary(lab)) == ["delete_own_rows"]


def test_the_children_of_a_key_that_comes_back_stay(lab5):
    tables = (
        "CREATE TABLE T (CODE CHAR(1) UNIQUE, N INTEGER)",
        "CREATE TABLE C (CODE CHAR(1) REFERENCES T (CODE) ON DELETE CASCADE)",
    )
    lab = strict_shop(lab5, *tables, "INSERT INTO T VALUES ('a', 1)", "INSERT INTO C VALUES ('a')")
    lab.unpublished("DELETE FROM T")
    orphan(lab)
    lab.commit("INSERT INTO T VALUES ('a', 2)")
    lab.unpublished("INSERT INTO C VALUES ('a')")
    stick(lab)

    assert (mended(lab, *primary(lab)), deleted(lab)) == (["fetch_parents", "delete_own_rows"], ["T"])


@pytest.mark.parametrize(
    "afterwards", [[], ["DELETE FROM ORDERS WHERE ID = 2"], ["UPDATE ORDERS SET ID = 3 WHERE ID = 2", order(2)]]
)
def test_a_row_that_only_missed_a_change_is_not_deleted(lab5, afterwards):
    lab = strict_shop(lab5, order(1, 1), order(2, 9))
    lab.unpublished("UPDATE ORDERS SET NUM = 2 WHERE ID = 2")
    lab.commit(TAKE_9)
    if afterwards:
        lab.commit("ALTER TABLE ORDERS ADD EXTRA INTEGER")  # the replica cannot read the rows that follow
        lab.commit(*afterwards)
    stick(lab)

    result = left_alone(lab, "came from the primary")

    assert "delete_in_the_way" not in [each["kind"] for each in result["choices"]]


def test_with_a_segment_on_its_way_there_is_no_proof(lab5):
    lab = strict_shop(lab5, order(1, 1), order(2, 9))
    lab.unpublished("UPDATE ORDERS SET NUM = 2 WHERE ID = 2")
    lab.commit(TAKE_9)
    stick(lab)
    lab.commit("DELETE FROM ORDERS WHERE ID = 2")

    result = lab.json("repair", "--yes", "--primary", lab.primary_dsn, "--wait", 1, expect=1)

    assert (result["choices"][0]["kind"], "until recently" in result["choices"][0]["doubts"][0]) == (
        "delete_in_the_way",
        True,
    )
    assert deleted(lab) == []


def test_a_table_that_the_backlog_empties_gives_no_proof(lab5):
    table = "TABLE T (ID INTEGER PRIMARY KEY, N INTEGER UNIQUE)"
    lab = strict_shop(lab5, f"CREATE {table}", "INSERT INTO T VALUES (1, 1)", "INSERT INTO T VALUES (2, 9)")
    lab.unpublished("UPDATE T SET N = 2 WHERE ID = 2")
    lab.commit("UPDATE T SET N = 9 WHERE ID = 1")
    lab.restart(paused=False)
    lab.commit(f"RECREATE {table}")
    stick(lab)

    left_alone(lab, "has DDL for T")


def test_a_row_whose_new_key_is_in_the_quarantine_is_not_deleted(lab5):
    lab = strict_shop(lab5, order(1, 1), order(2, 9))
    number = orphan(lab, "UPDATE ORDERS SET ID = 3, NUM = 3 WHERE ID = 2")
    lab.commit(TAKE_9)
    stick(lab)
    lab.json("skip", number, "--yes")

    left_alone(lab, "quarantine entry 1 has a change to it")
