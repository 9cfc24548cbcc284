"""Each forecast is checked against what the server's own loop then does."""

from shop import item, numbers, order, orphan, stick, strict_shop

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
