"""An error that fbreplay does not know."""

from shop import numbers, order, stick, strict_shop, tally


def test_it_gets_the_engines_message_the_transaction_and_the_operation(lab):
    strict_shop(lab, replica_only=["CREATE INDEX SHARE ON ORDERS COMPUTED BY (100 / NUM)"])
    number = lab.commit(tally(1), order(1, 1), order(2, 0, "'fails'"))
    lab.commit(tally(2), order(3, 3, "'passes'"))
    stick(lab)

    found = lab.json("diagnose", expect=1)
    (failure,) = lab.json("apply", "--yes", expect=1)["failures"]

    for report in (found, failure):
        assert (report["cause"], report["transaction"]) == ("unknown", number)
        assert (report["operation"]["table"], report["operation"]["row"]["ID"]) == ("ORDERS", 2)
        assert "divide by zero" in report["message"]
    assert (found["state"], found["ahead"], found["prevention"], numbers(lab)) == ("stuck", [], None, [])
    assert [remedy["lossless"] for remedy in found["remedies"]] == [False]
    lab.run_remedy(found["remedies"][0])
    lab.assert_resumed(equal=False)
    assert (numbers(lab), lab.rows("SELECT ID, NOTE FROM ORDERS")) == ([2], [(3, "passes")])
