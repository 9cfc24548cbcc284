import stat

from fbreplay.journal.operations import Row
from fbreplay.state.quarantine import Quarantine
from lab import run
from shop import actions, evidence, flushed, item, numbers, order, orphan, stick, strict_shop, tally


def test_the_whole_transaction_stays_out_and_all_else_goes_in(lab):
    strict_shop(lab)
    lab.commit(tally(1))
    number = orphan(lab, tally(2), order(7, "NEXT VALUE FOR TICKET", "'kept in the quarantine'"))
    lab.commit(tally(3))
    stick(lab)

    result = lab.json("skip", number, "--yes")

    assert (result["outcome"], result["skipped"], result["transactions"]) == ("applied", [number], 0)
    lab.assert_resumed(equal=False)
    assert (numbers(lab), lab.rows("SELECT ID FROM ORDERS"), lab.sequences()) == ([1, 3], [], {"TICKET": 1})
    assert [(entry["id"], entry["transaction"]) for entry in lab.json("quarantine", "list")["entries"]] == [(1, number)]
    with Quarantine(lab.state).journal(1) as kept:
        operations = [operation for block in kept.blocks() for operation in kept.operations(block)]
        assert b"kept in the quarantine" in b"".join(map(kept.raw, kept.blocks()))
    assert [row.table for row in operations if isinstance(row, Row)] == ["TALLY", "ORDERS", "ITEM"]
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [lab.state, *lab.state.rglob("*")])
    (logged,) = lab.json("decisions", "--action", "skip")["decisions"]
    assert logged in result["decisions"]
    assert all(logged[key] for key in ("time", "user", "segment", "offset", "reason"))
    assert logged["reason"] in lab.fbreplay("decisions", env={"COLUMNS": "200"}).stdout
    assert lab.rows("SELECT 1 FROM RDB$EXCEPTIONS") == []

    assert lab.json("skip", number, "--yes")["outcome"] == "nothing_to_do"
    assert (actions(lab, "skip"), numbers(lab)) == ([number], [1, 3])


def test_refusals_change_nothing_and_are_logged(lab4):
    lab = strict_shop(lab4)
    number = orphan(lab, tally(1))
    stick(lab)
    before = evidence(lab)

    assert "not in the backlog" in lab.fbreplay("skip", 9999, "--yes", expect=4).stderr
    assert lab.json("apply", "--skip", number, "--skip", 9999, "--yes", expect=4)["error"]["exit_code"] == 4
    unasked = lab.fbreplay("skip", number, expect=4).stderr

    assert "--yes" in unasked
    assert "ITEM: 1 insert" in unasked
    assert evidence(lab) == before
    assert actions(lab, "refuse") == [9999, None, number]


def test_apply_stops_just_short_of_the_next_failure(lab):
    strict_shop(lab)
    first = orphan(lab)
    good = lab.commit(tally(1))
    second = orphan(lab, tally(2), id=2, parent=813)
    lab.commit(tally(3))
    stick(lab)

    result = lab.json("apply", "--skip", first, "--yes", expect=1)

    assert (result["outcome"], result["skipped"], result["failures"][0]["transaction"]) == ("failed", [first], second)
    assert (numbers(lab), actions(lab, "apply")) == ([1], [good])
    lab.wait_stuck("813")
    assert lab.json("apply", "--skip", first, "--skip", second, "--yes")["skipped"] == [second]
    lab.assert_resumed(equal=False)
    assert numbers(lab) == [1, 3]


def test_skip_goes_on_to_where_nothing_is_open(lab):
    strict_shop(lab)
    slow = lab.primary()
    flushed(slow, tally(1))
    number = orphan(lab)
    run(slow, tally(2))
    slow.commit()
    lab.commit(tally(3))
    stick(lab)

    with lab.paused():
        assert lab.json("skip", number, "--yes")["transactions"] == 1
        assert (numbers(lab), lab.control().open) == ([1, 2], {})

    lab.assert_resumed(equal=False)
    assert numbers(lab) == [1, 2, 3]


def test_a_transaction_that_is_still_open_goes_back_to_the_server_whole(lab):
    strict_shop(lab)
    number = orphan(lab)
    slow = lab.primary()
    still_open = flushed(slow, tally(1))
    lab.commit(tally(2))
    stick(lab)

    assert lab.json("apply", "--skip", number, "--yes")["outcome"] == "applied"

    assert (numbers(lab), list(lab.control().open)) == ([2], [still_open])
    run(slow, tally(3))
    slow.commit()
    lab.assert_resumed(equal=False)
    assert numbers(lab) == [1, 2, 3]


def test_an_open_transaction_that_would_fail_makes_the_run_incomplete(lab):
    strict_shop(lab)
    number = orphan(lab, order(5))
    slow = lab.primary()
    dependent = flushed(slow, item(2, 5))
    lab.commit(tally(1))
    stick(lab)

    for mode in ("--dry-run", "--yes"):
        result = lab.json("apply", "--skip", number, mode, expect=1)
        assert (result["outcome"], result["waiting_for"]) == ("incomplete", [dependent])

    assert lab.json("diagnose", expect=1)["state"] == "waiting"
    slow.rollback()
    lab.ship()
    lab.json("apply", "--yes")
    lab.assert_resumed(equal=False)
    assert (numbers(lab), lab.rows("SELECT ID FROM ITEM")) == ([1], [])
