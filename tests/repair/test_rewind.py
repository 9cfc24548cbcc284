"""A failed replay of an open transaction moves the server's position back over work that it has applied."""

import pytest

from lab import run
from shop import flushed, item, numbers, order, stick, strict_shop, tally


@pytest.mark.parametrize("begun_earlier", [False, True], ids=["shown by the open list", "shown by the rows"])
def test_work_behind_a_rewound_position_is_not_applied_twice(lab, begun_earlier):
    strict_shop(lab, order(1))
    lab.commit(tally(0))
    slow = lab.primary()
    if begun_earlier:
        flushed(slow, tally(5))
    number = flushed(slow, item(1, 1), "DELETE FROM ITEM")
    lab.commit("DELETE FROM ORDERS", tally(1))
    lab.wait_caught_up()
    slow.commit()
    stick(lab)
    assert lab.control().offset > 0  # it was 0, "finished", a moment ago

    found = lab.json("diagnose", expect=1)

    assert (found["cause"], found["transaction"]) == ("transient_row", number)
    result = lab.run_remedy(found["remedies"][0])
    assert (result["transactions"], result["decisions"][0]["action"]) == (1, "correct")
    lab.assert_resumed()


def test_a_first_failure_in_an_open_transaction_is_not_taken_for_one(lab):
    strict_shop(lab)
    lab.unpublished(order(812))
    slow = lab.primary()
    flushed(slow, tally(5))
    number = flushed(slow, item(1, 812))
    lab.commit(tally(1), order(2))
    lab.cut()
    slow.commit()
    stick(lab)

    assert lab.json("skip", number, "--yes")["transactions"] == 1
    lab.assert_resumed(equal=False)
    assert numbers(lab) == [1]


def test_when_the_rows_cannot_tell_it_asks(lab4):
    lab = strict_shop(lab4, tally(1))
    lab.unpublished(order(812))
    slow = lab.primary()
    flushed(slow, tally(5))
    number = flushed(slow, item(1, 812))
    lab.commit(tally(1))  # an equal row is there already
    lab.cut()
    run(slow, tally(6))
    slow.commit()
    stick(lab)

    assert "--not-rewound" in lab.fbreplay("skip", number, "--yes", expect=4).stderr
    lab.json("skip", number, "--not-rewound", "--yes")
    lab.assert_resumed(equal=False)
    assert numbers(lab) == [1, 1]
