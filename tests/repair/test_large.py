"""Transactions that are too large for one chunk, one block, or the planner's memory."""

from hypothesis import given
from hypothesis import strategies as st

from fbreplay.planner.spill import Spill, Spool
from shop import evidence, lax_shop, loop, numbers, stick


def test_a_failure_in_a_chunk_that_is_on_its_way_is_found_and_mended(lab):
    lax_shop(lab)
    rows = (
        "INSERT INTO TALLY VALUES (:N); INSERT INTO ITEM (ID, ORDER_ID) VALUES (:N, IIF(:N IN (2500, 7001), 1, NULL))"
    )
    lab.commit(
        loop(1, 9_000, rows), "UPDATE ITEM SET NAME = 'again' WHERE ID > 2400", "INSERT INTO ORDERS (ID) VALUES (1)"
    )
    stick(lab)
    before = evidence(lab)
    found = lab.json("diagnose", expect=1)
    assert (found["cause"], found["operation"]["row"]["ID"]) == ("parent_out_of_order", 2500)
    assert lab.json("apply", "--yes", expect=1)["failures"][0]["operation"]["row"]["ID"] == 2500
    assert evidence(lab) == before
    lab.run_remedy(found["remedies"][0])
    lab.assert_resumed()
    assert numbers(lab) == list(range(1, 9_001))


def test_an_error_that_needs_a_rollback_is_narrowed_down_to_its_row(lab5):
    lab = lax_shop(lab5, "INSERT INTO TALLY VALUES (0)")
    rows = "INSERT INTO ORDERS (ID) VALUES (:N); IF (N = 5555) THEN UPDATE TALLY SET N = 1"
    lab.commit(loop(1, 20_000, rows))
    stick(lab)
    (failure,) = lab.json("apply", "--dry-run", expect=1)["failures"]
    assert (failure["cause"], failure["operation"]["row"]) == ("no_key", {"N": 1})
    lab.fbreplay("apply", "--match-all-columns", "--yes")
    lab.assert_resumed()


def test_netting_is_right_when_it_spills_to_disk(lab5):
    lab = lax_shop(lab5, loop(1, 6_000, "INSERT INTO ORDERS (ID, NUM) VALUES (:N, :N)"))
    lab.commit(
        loop(1, 6_000, "INSERT INTO ITEM (ID, ORDER_ID) VALUES (:N, -1)"),  # a parent that never is
        "DELETE FROM ITEM WHERE MOD(ID, 2) = 0",
        "UPDATE ORDERS SET NUM = -NUM",
        "UPDATE ORDERS SET NUM = 6001 + NUM",  # each takes the value that another had
        "UPDATE ITEM SET ORDER_ID = 1",
    )
    stick(lab)
    lab.fbreplay("apply", "--yes")
    lab.assert_resumed()


@given(st.lists(st.tuples(st.sampled_from([-1, -2, 1, 1.0, 1 << 40, "a", ("a", 1)]), st.none() | st.integers(1, 9))))
def test_a_spill_behaves_as_a_dictionary(steps):
    spill, plain = Spill(1), {}
    for key, value in steps:
        if value is None:
            assert spill.pop(key) == plain.pop(key, None)
        else:
            spill[key] = plain[key] = value
        assert (spill.get(key), bool(spill), sorted(spill.values())) == (
            plain.get(key),
            bool(plain),
            sorted(plain.values()),
        )


@given(st.lists(st.integers()), st.integers(0, 5))
def test_a_spool_keeps_its_items_in_order(items, in_memory):
    spool = Spool(in_memory, items)

    assert list(spool) == list(spool) == items
