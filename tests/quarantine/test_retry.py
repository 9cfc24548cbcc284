"""`quarantine show`, `retry` and `drop`"""

import pytest
from faults.harness import killed_at

from lab import run
from shop import actions, evidence, item, lax_shop, numbers, order, stick, tally

RETRY = ("quarantine", "retry")


def skipped(lab, *statements, parent=812):
    """Skip a transaction for its orphan, let the server delete its segment, and give it its parent at last."""
    number = lab.commit(*statements, item(parent, parent))
    stick(lab)
    lab.fbreplay("skip", number, "--yes")
    lab.commit(order(parent))
    lab.assert_resumed(equal=False)
    return number


def with_primary(lab):
    return "--primary", lab.primary_dsn


def causes(result):
    return [failure["cause"] for failure in result["failures"]]


def statuses(lab):
    return [entry["status"] for entry in lab.json("quarantine", "list", "--all")["entries"]]


def test_an_entry_outlives_its_segments_and_goes_in_once(lab):
    lax_shop(lab, order(1, 10), order(2))
    changes = "UPDATE ORDERS SET ID = 3, NOTE = 'a [bold]note' WHERE ID = 1", "DELETE FROM ORDERS WHERE ID = 2"
    number = skipped(lab, tally(1), tally(1), *changes)

    shown = lab.json("quarantine", "show", 1)
    assert (shown["transaction"], "FK_ITEM_ORDER" in shown["error"]) == (number, True)
    assert [change["kind"] for change in shown["changes"]] == ["insert", "insert", "update", "delete", "insert"]
    assert (shown["changes"][2]["old"]["ID"], shown["changes"][2]["row"]["ID"]) == (1, 3)
    assert "NOTE = <12 bytes: 'a [bold]note'>" in lab.fbreplay("quarantine", "show", 1).stdout

    before = evidence(lab)
    refused = lab.json(*RETRY, 1, "--yes", expect=4)
    assert set(causes(refused)) == {"undecided"}
    assert "--primary" in refused["failures"][0]["explanation"]
    assert lab.json(*RETRY, 1, *with_primary(lab), "--dry-run")["outcome"] == "would_apply"
    assert "--yes" in lab.fbreplay(*RETRY, 1, *with_primary(lab), expect=4).stderr
    assert (evidence(lab), statuses(lab)) == (before, ["held"])

    assert lab.json(*RETRY, 1, *with_primary(lab), "--yes")["retried"] == [1]
    assert lab.json(*RETRY, 1, *with_primary(lab), "--yes")["outcome"] == "nothing_to_do"
    assert (statuses(lab), actions(lab, "reapply")) == (["applied"], [number])
    lab.assert_resumed()


@pytest.mark.parametrize("proof", ["--primary", "--archive"])
def test_what_has_changed_since_is_never_undone(lab5, proof):
    lab = lax_shop(lab5, *(order(id, id, "'first'") for id in range(1, 6)))
    skipped(
        lab,
        "UPDATE ORDERS SET NUM = NUM + 10 WHERE ID IN (1, 2, 3)",
        "UPDATE ORDERS SET NOTE = 'second' WHERE ID = 4",
        "DELETE FROM ORDERS WHERE ID = 5",
        order(6),
        order(7),
    )
    lab.commit(
        "UPDATE ORDERS SET NUM = 21 WHERE ID = 1",
        "UPDATE ORDERS SET NUM = 2 WHERE ID = 2",  # back to the old image
        "UPDATE ORDERS SET NOTE = 'third' WHERE ID = 4",  # no other column shows it
        order(5, 5, "'again'"),
        "DELETE FROM ORDERS WHERE ID = 6",
    )
    lab.assert_resumed(equal=False)
    before, given = evidence(lab), (proof, lab.primary_dsn if proof == "--primary" else lab.archive)

    assert causes(lab.json(*RETRY, 1, "--yes", expect=1)) == ["update_differs", *["undecided"] * 6]
    result = lab.json(*RETRY, 1, *given, "--yes", expect=1)
    assert causes(result) == ["update_differs"] * 3 + ["delete_differs"]
    assert [d["details"]["key"]["ID"] for d in result["decisions"] if d["action"] == "conflict"] == [1, 2, 4, 5]
    assert (evidence(lab), statuses(lab)) == (before, ["held"])
    assert "never overwrites" in lab.fbreplay(*RETRY, 1, "--on-conflict", "overwrite", expect=2).stderr

    lab.fbreplay(*RETRY, 1, *given, "--on-conflict", "discard", "--yes")
    lab.assert_resumed()


def test_a_keyless_row_is_not_doubled(lab):
    lax_shop(lab, tally(1))
    skipped(lab, tally(1), tally(2), tally(2))
    lab.on_replica(tally(2))
    refused = lab.json(*RETRY, 1, "--archive", lab.archive, "--yes", expect=4)
    assert [failure["operation"]["row"] for failure in refused["failures"]] == [{"N": 2}] * 2

    lab.commit(tally(2))  # on its way, so the primary's count says nothing yet
    assert causes(lab.json(*RETRY, 1, *with_primary(lab), "--wait", 2, "--yes", expect=4)) == ["undecided"]
    lab.wait_caught_up()
    lab.fbreplay(*RETRY, 1, *with_primary(lab), "--yes")
    lab.assert_resumed()
    assert numbers(lab) == [1, 1, 2, 2, 2]


def test_an_equal_row_on_its_way_neither_doubles_a_keyless_row_nor_loses_it(lab5):
    lab = lax_shop(lab5, tally(2))
    lab.commit(order(1))
    older = lab.primary()
    run(older, "SAVEPOINT BEGUN")
    skipped(lab, tally(1))
    skipped(lab, tally(2), parent=813)
    lab.on_replica(tally(1))
    run(older, tally(1), "DELETE FROM TALLY WHERE N = 2")
    older.commit()
    result = lab.json(*RETRY, "--all", *with_primary(lab), "--wait", 2, "--yes", expect=None)
    assert (numbers(lab), causes(result)) == ([1, 2, 2], ["undecided"])


def test_a_restored_replica_has_new_transaction_numbers(lab5):
    lab = lax_shop(lab5, order(1, note="'first'"))
    skipped(lab, "UPDATE ORDERS SET NOTE = 'second' WHERE ID = 1")
    lab.commit("UPDATE ORDERS SET NOTE = 'third' WHERE ID = 1")
    lab.wait_caught_up()
    with lab.paused():
        lab.tool("gbak", "-b", lab.replica_dsn, lab.root / "replica.fbk")
        lab.tool("gbak", "-rep", "-replica", "read_only", lab.root / "replica.fbk", lab.replica_dsn)
        assert causes(lab.json(*RETRY, 1, *with_primary(lab), "--yes", expect=1)) == ["update_differs"]


def test_entries_keep_their_order_and_dropping_one_lets_the_next_in(lab5):
    lab = lax_shop(lab5)
    first = lab.commit(order(1), item(1, 812))
    second = lab.commit("UPDATE ORDERS SET NUM = 5 WHERE ID = 1")
    third = lab.commit(tally(1))
    stick(lab)
    lab.fbreplay("skip", first, second, third, "--yes")
    result = lab.json(*RETRY, "--all", *with_primary(lab), "--yes", expect=1)
    assert (causes(result), result["retried"]) == (["missing_parent", "depends"], [3])
    assert causes(lab.json(*RETRY, 2, *with_primary(lab), "--yes", expect=1)) == ["depends"]

    lab.fbreplay("quarantine", "drop", 1, expect=4)
    assert lab.json("quarantine", "drop", 1, "--yes")["dropped"] == [1]
    assert not list((lab.state / "quarantine" / "1").glob("*.journal"))
    assert "was dropped" in lab.fbreplay(*RETRY, 1, "--yes", expect=2).stderr
    assert "no entry 9" in lab.fbreplay("quarantine", "show", 9, expect=2).stderr
    lab.fbreplay(*RETRY, 2, *with_primary(lab), "--yes")
    assert (statuses(lab), actions(lab, "discard")) == (["dropped", "applied", "applied"], [first])
    lab.assert_resumed(equal=False)
    assert (lab.rows("SELECT ID, NUM FROM ORDERS"), numbers(lab)) == ([(1, 5)], [1])


def test_the_remedies_of_apply(lab):
    lax_shop(lab, tally(1), tally(1))
    child = lab.commit(item(1, 1), "UPDATE TALLY SET N = 2 ROWS 1")
    parent = lab.commit(item(2, 1), order(1), item(3, 9, "'left out again'"))
    stick(lab)
    lab.fbreplay("skip", child, parent, "--yes")
    orphan = lab.json("quarantine", "show", 2)["changes"][2]
    remedies = (*with_primary(lab), "--reorder-fk", "--match-all-columns", "--yes")
    assert "no change at 1:1" in lab.fbreplay(*RETRY, 2, "--skip-op", "1:1", *remedies, expect=4).stderr
    result = lab.json(*RETRY, 2, "--skip-op", f"{orphan['segment']}:{orphan['offset']}", *remedies)
    assert (result["retried"], result["quarantined"]) == ([2], [3])

    script = lab.root / "parent.sql"
    script.write_text(order(9) + ";")
    lab.unpublished(order(9))
    for dry_run in (["--dry-run"], []):
        assert lab.json(*RETRY, "--all", "--run-sql", script, *remedies, *dry_run)["retried"] == [1, 3]
    lab.assert_resumed()


def test_ddl_goes_in_and_a_row_is_not_misread_after_an_alter(lab5):
    lab = lax_shop(lab5, "CREATE TABLE PRICE (ID INTEGER PRIMARY KEY, AMOUNT NUMERIC(10, 0))")
    skipped(lab, "CREATE SEQUENCE LATE", "CREATE TABLE EXTRA (ID INTEGER PRIMARY KEY)")
    skipped(lab, "INSERT INTO PRICE VALUES (1, 125)", parent=813)
    lab.commit("ALTER TABLE PRICE ALTER AMOUNT TYPE NUMERIC(18, 2)")
    lab.assert_resumed(equal=False)
    assert lab.json(*RETRY, "--all", *with_primary(lab), "--dry-run", expect=1)["outcome"] == "incomplete"
    result = lab.json(*RETRY, "--all", *with_primary(lab), "--yes", expect=1)
    assert (result["retried"], causes(result)) == ([1], ["format_mismatch"])
    lab.commit("INSERT INTO EXTRA VALUES (NEXT VALUE FOR LATE)")
    lab.assert_resumed(equal=False)
    assert (lab.rows("SELECT * FROM EXTRA"), lab.rows("SELECT * FROM PRICE")) == ([(1,)], [])


def test_an_insert_does_not_overwrite_through_an_index_on_an_expression(lab):
    lax_shop(lab, "CREATE UNIQUE INDEX ONE_NAME ON ITEM COMPUTED BY (UPPER(NAME))")
    skipped(lab)
    lab.on_replica("INSERT INTO ITEM (ID, NAME) VALUES (1, 'ITEM 812')")
    assert causes(lab.json(*RETRY, 1, *with_primary(lab), "--yes", expect=1)) == ["insert_exists"]
    lab.on_replica("DELETE FROM ITEM")
    lab.fbreplay(*RETRY, 1, *with_primary(lab), "--yes")
    lab.assert_resumed()


def test_an_entry_goes_in_once_across_a_kill_at_each_step(lab4):
    lab, rounds = lax_shop(lab4), 30
    numbers_skipped = [lab.commit(tally(n), item(n, 812)) for n in range(1, rounds)]
    lab.commit(order(812))
    stick(lab)
    lab.fbreplay("apply", *(word for number in numbers_skipped for word in ("--skip", number)), "--yes")
    for step in range(1, rounds):
        command = (*RETRY, step, "--archive", lab.archive, "--yes")
        if not killed_at(lab, command, step):
            break
        if lab.control().version != 1 and step % 2:
            lab.run_remedy(lab.json("diagnose", expect=1)["remedies"][0])
        else:
            lab.fbreplay(*command)
        assert numbers(lab) == list(range(1, step + 1))
    assert 10 < step < rounds - 1
    lab.fbreplay(*RETRY, "--all", "--archive", lab.archive, "--yes")
    assert actions(lab, "reapply") == numbers_skipped
    lab.assert_resumed()
    lab.validate()


def test_a_recreated_table_neither_gets_old_rows_back_nor_loses_new_ones(lab5):
    table = "TABLE DRAFT (ID INTEGER PRIMARY KEY)"
    lab = lax_shop(lab5, f"CREATE {table}")
    skipped(lab, "INSERT INTO DRAFT VALUES (1)")
    lab.commit(f"RECREATE {table}")
    skipped(lab, f"RECREATE {table}", parent=813)
    lab.commit("INSERT INTO DRAFT VALUES (2)")
    lab.wait_caught_up()
    result = lab.json(*RETRY, "--all", "--archive", lab.archive, "--yes", expect=None)
    assert (numbers(lab, "SELECT ID FROM DRAFT"), causes(result)) == ([2], ["undecided", "delete_differs"])

    lab.fbreplay(*RETRY, 1, *with_primary(lab), "--yes")
    place = result["failures"][1]["operation"]
    lab.fbreplay(*RETRY, 2, *with_primary(lab), "--skip-op", f"{place['segment']}:{place['offset']}", "--yes")
    lab.assert_resumed()


def test_the_rest_of_an_entry_keeps_its_place_in_the_order(lab5):
    lab = lax_shop(lab5, order(1, note="'first'"))
    changes = [lab.commit(f"UPDATE ORDERS SET NOTE = 'note {n}'", item(n, 812)) for n in (1, 2)]
    lab.commit(order(812))
    stick(lab)
    lab.fbreplay("skip", *changes, "--yes")
    lab.wait_caught_up()
    assert lab.json(*RETRY, 1, *with_primary(lab), "--exclude-table", "ORDERS", "--yes")["quarantined"] == [3]
    lab.fbreplay(*RETRY, "--all", *with_primary(lab), "--yes")
    lab.assert_resumed()


def test_dialect_1(lab5):
    columns = "ID INTEGER PRIMARY KEY, AMOUNT NUMERIC(15, 2), BORN DATE, RATE DOUBLE PRECISION, NAME VARCHAR(9)"
    rows = [f"INSERT INTO OLD_ONE VALUES ({id}, 12.34, '2024-02-29 01:02', 0.1, 'x')" for id in (1, 2, 3)]
    lab = lax_shop(lab5, f"CREATE TABLE OLD_ONE ({columns})", *rows[:2], dialect=1)
    skipped(lab, "UPDATE OLD_ONE SET AMOUNT = 0.07", rows[2], tally(1))
    lab.commit("UPDATE OLD_ONE SET RATE = 0.3 WHERE ID = 2")
    lab.wait_caught_up()
    result = lab.json(*RETRY, 1, *with_primary(lab), "--on-conflict", "discard", "--yes")
    assert [d["details"]["replica"]["RATE"] for d in result["decisions"] if d["action"] == "conflict"] == [0.3]
    lab.assert_resumed()
