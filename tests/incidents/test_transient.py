"""Nobody touched the replica: the server trips over what the primary held only for a while."""

import pytest

from lab import run
from lab.files import split_segment
from shop import evidence, flushed, item, order, stick, strict_shop, tally


def mend(lab, cause, number):
    before = evidence(lab)
    found = lab.json("diagnose", expect=1)
    (remedy,) = found["remedies"]
    rehearsed = lab.json(*remedy["command"][1:], "--dry-run", where=False)

    assert (found["state"], found["cause"], found["transaction"]) == ("stuck", cause, number)
    assert (remedy["lossless"], rehearsed["outcome"], evidence(lab)) == (True, "would_apply", before)
    assert lab.run_remedy(remedy)["outcome"] == "applied"
    lab.assert_resumed()


def test_a_child_held_in_passing_whose_parent_is_deleted(lab):
    slow = strict_shop(lab, order(1), order(2)).primary()
    number = run(slow, item(1, 1, "'gone'"), "DELETE FROM ITEM", item(2, 2, "'stays'"), tally(1))
    lab.commit("DELETE FROM ORDERS WHERE ID = 1")
    slow.commit()
    stick(lab)

    mend(lab, "transient_row", number)


def test_a_unique_value_held_in_passing(lab):
    slow = strict_shop(lab, order(1, 1, "'old'")).primary()
    number = run(slow, "UPDATE ORDERS SET NUM = 9, NOTE = 'new'", "UPDATE ORDERS SET NUM = 10")
    lab.commit(order(2, 9, "'other'"))
    slow.commit()
    stick(lab)

    mend(lab, "transient_row", number)


@pytest.mark.parametrize("with_ddl", ["victim", "holder"])
def test_ddl_nearby_does_not_turn_the_remedy_into_a_skip(lab5, with_ddl):
    lab = strict_shop(lab5, order(1, 1), order(2, 2))
    holder, victim = lab.primary(), lab.primary()
    flushed(holder, "UPDATE ORDERS SET NUM = 9 WHERE ID = 1")
    run(holder, "UPDATE ORDERS SET NUM = 10 WHERE ID = 1")
    flushed(victim, "UPDATE ORDERS SET NUM = 9 WHERE ID = 2")
    first, second = (victim, holder) if with_ddl == "victim" else (holder, victim)
    run(first, "CREATE SEQUENCE NEARBY")
    first.commit()
    second.commit()
    stick(lab)

    found = lab.json("diagnose", expect=1)

    assert (found["cause"] == "transient_row", found["remedies"][0]["lossless"]) == (with_ddl == "victim", True)
    lab.run_remedy(found["remedies"][0])
    lab.assert_resumed()


@pytest.mark.parametrize("undo", ["savepoint", "rollback"])
def test_an_undone_row_met_when_the_server_replays_an_open_transaction(lab, undo):
    slow = strict_shop(lab, order(1)).primary()
    number = flushed(slow, tally(1), "SAVEPOINT A", item(1, 1, "'undone'"))
    if undo == "savepoint":
        run(slow, "ROLLBACK TO SAVEPOINT A")
    else:
        flushed(slow, "DELETE FROM ITEM")
    lab.commit("DELETE FROM ORDERS")
    lab.wait_caught_up()  # the server detaches, and so must replay what is open
    slow.commit() if undo == "savepoint" else slow.rollback()
    stick(lab)

    mend(lab, "transient_row", number)


def test_a_rollback_journalled_after_another_commit_of_its_row(lab4):
    """Engine 5.0 journals an undo ahead of the rollback, which frees the row in time."""
    lab = strict_shop(lab4, order(1, 1))
    slow = lab.primary()
    flushed(slow, "UPDATE ORDERS SET NUM = 2")
    slow.rollback()
    number = lab.commit("UPDATE ORDERS SET NUM = 3", tally(1))
    (path,) = lab.cut()
    header, blocks = split_segment(path)
    blocks.append(blocks.pop(max(i for i, block in enumerate(blocks) if block[:8] == blocks[0][:8])))
    path.write_bytes(header + b"".join(blocks))
    stick(lab, "update conflicts")

    mend(lab, "journal_order", number)
