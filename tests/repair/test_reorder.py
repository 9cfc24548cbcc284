import pytest

from shop import actions, evidence, item, lax_shop, numbers, order, stick, tally

NODE = "CREATE TABLE NODE (ID INTEGER PRIMARY KEY, UP INTEGER)"
NODE_KEY = "ALTER TABLE NODE ADD FOREIGN KEY (UP) REFERENCES NODE"


def test_changes_to_a_waiting_row_keep_their_order(lab):
    lax_shop(lab)
    child = lab.commit(tally(1), item(1, 5, "'first'"), item(2, 5))
    lab.commit("UPDATE ITEM SET NAME = 'renamed', NOTE = 'second' WHERE ID = 1", "DELETE FROM ITEM WHERE ID = 2")
    lab.commit(tally(2), item(2, "NULL"))
    lab.commit(order(5))
    lab.commit("UPDATE ITEM SET NAME = 'last' WHERE ID = 1")
    stick(lab)

    result = lab.json("apply", "--reorder-fk", "--batch-size", 1, "--yes")

    assert (result["outcome"], result["transactions"]) == ("applied", 5)
    assert actions(lab, "reorder")[0] == child
    lab.assert_resumed()


def test_composite_and_self_referencing_keys(lab):
    lab.create(
        NODE,
        "CREATE TABLE P (A BIGINT, B VARCHAR(9) COLLATE UNICODE_CI, PRIMARY KEY (A, B))",
        "CREATE TABLE C (ID INTEGER PRIMARY KEY, B CHAR(5) COLLATE UNICODE_CI, A BIGINT)",
        replica_only=[NODE_KEY, "ALTER TABLE C ADD FOREIGN KEY (A, B) REFERENCES P"],
    )
    lab.commit(*(f"INSERT INTO NODE VALUES ({n}, {n + 1})" for n in range(30)), "INSERT INTO C VALUES (1, 'ab', 1)")
    lab.commit("INSERT INTO P VALUES (1, 'other')", "INSERT INTO NODE VALUES (30, 30)")
    parent = lab.commit("INSERT INTO P VALUES (1, 'AB')")
    stick(lab)

    last = lab.json("apply", "--dry-run", expect=1)["failures"][-1]

    assert (last["cause"], last["parent"]["transaction"]) == ("parent_out_of_order", parent)
    assert lab.json("apply", "--reorder-fk", "--yes")["transactions"] == 3
    lab.assert_resumed()


@pytest.mark.parametrize(
    ("rows", "cause", "words"),
    [
        (["1, 2", "2, 1"], "parent_out_of_order", "cycle"),
        (["1, 2", "2, 99"], "missing_parent", "nothing in the backlog"),
    ],
)
def test_what_no_order_mends_is_explained_and_nothing_goes_in_in_part(lab, rows, cause, words):
    lab.create(NODE, "CREATE TABLE TALLY (N INTEGER)", replica_only=[NODE_KEY])
    for n, row in enumerate(rows):
        lab.commit(tally(n), f"INSERT INTO NODE VALUES ({row})")
    stick(lab)
    before = evidence(lab)

    (failure,) = lab.json("apply", "--reorder-fk", "--batch-size", 1, "--yes", expect=1)["failures"]

    assert failure["cause"] == cause
    assert words in failure["explanation"]
    assert evidence(lab) == before
    assert not any(remedy["lossless"] for remedy in lab.json("diagnose", expect=1)["remedies"])


def test_unrelated_ddl_between_a_child_and_its_parent(lab):
    lax_shop(lab)
    lab.commit(item(1, 5))
    lab.commit("CREATE TABLE FRESH (ID INTEGER)")
    lab.commit(order(5), tally(1))
    lab.commit("INSERT INTO FRESH VALUES (1)")
    stick(lab)

    assert lab.json("apply", "--reorder-fk", "--yes")["transactions"] == 4
    lab.assert_resumed()
    lab.validate()


def test_rows_never_follow_their_own_uncommitted_ddl(lab):
    lax_shop(lab)
    lab.commit(item(1, 5), tally(1))
    lab.commit("CREATE TABLE FRESH (ID INTEGER)")
    lab.commit("INSERT INTO FRESH VALUES (1)")
    lab.commit(order(5))
    stick(lab)

    (failure,) = lab.json("apply", "--reorder-fk", "--yes", expect=1)["failures"]

    assert "DDL" in failure["explanation"]
    assert numbers(lab) == []
    lab.validate()
