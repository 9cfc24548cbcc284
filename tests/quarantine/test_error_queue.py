"""`apply --on-error quarantine`"""

from lab import run
from shop import evidence, item, lax_shop, numbers, order, stick, tally

QUEUE = ("apply", "--on-error", "quarantine")


def held(lab):
    return [(e["transaction"], e["cause"], e["depends_on"]) for e in lab.json("quarantine", "list")["entries"]]


def test_failing_transactions_and_their_dependents_are_set_aside_whole(lab):
    lax_shop(lab)
    lab.commit(order(5))
    lab.unpublished(order(812), order(813))
    first = lab.commit(tally(1), order(1, note="'kept'"), item(1, 812))
    lab.commit(tally(2), item(2, 5))
    same_row = lab.commit(tally(3), "UPDATE ORDERS SET NUM = 7 WHERE ID = 1", order(2))
    child = lab.commit(tally(4), item(3, 2))
    second = lab.commit(item(4, 813), tally(5))
    lab.commit(tally("NEXT VALUE FOR TICKET"))
    stick(lab)
    before = evidence(lab)

    rehearsed = lab.json(*QUEUE, "--dry-run")
    assert (rehearsed["outcome"], rehearsed["skipped"]) == ("would_apply", [first, same_row, child, second])
    assert evidence(lab) == before
    assert not held(lab)

    done = lab.json(*QUEUE, "--yes")
    assert (done["outcome"], done["skipped"], done["failures"]) == ("applied", rehearsed["skipped"], [])
    assert held(lab) == [
        (first, "missing_parent", None),
        (same_row, "depends", first),
        (child, "depends", same_row),
        (second, "missing_parent", None),
    ]
    lab.assert_resumed(equal=False)
    assert (numbers(lab), numbers(lab, "SELECT ID FROM ORDERS")) == ([1, 2], [5])
    assert "FK_ITEM_ORDER" in lab.json("quarantine", "show", 1)["error"]

    retried = lab.json("quarantine", "retry", "--all", "--fetch-parents", "--primary", lab.primary_dsn, "--yes")
    assert retried["retried"] == [1, 2, 3, 4]
    assert not held(lab)
    lab.assert_resumed()


def test_it_stops_after_max_errors_and_a_later_run_knows_the_dependents(lab5):
    lab = lax_shop(lab5)
    bad = [lab.commit(order(n), item(n, 800 + n)) for n in (1, 2, 3)]
    follower = lab.commit("UPDATE ORDERS SET NUM = 1 WHERE ID = 1")
    lab.commit(tally(1))
    stick(lab)

    stopped = lab.json(*QUEUE, "--max-errors", 2, "--yes", expect=1)
    assert (stopped["outcome"], stopped["skipped"]) == ("failed", bad[:2])
    assert [failure["transaction"] for failure in stopped["failures"]] == bad[2:]
    assert "--max-errors is 2" in stopped["notes"][0]
    assert not numbers(lab)

    assert lab.json(*QUEUE, "--max-errors", 1, "--yes")["skipped"] == [bad[2], follower]
    lab.assert_resumed(equal=False)
    assert (numbers(lab), numbers(lab, "SELECT ID FROM ORDERS")) == ([1], [])


def test_errors_that_need_a_rollback_are_set_aside_too(lab):
    lax_shop(lab, tally(1))
    lab.unpublished("CREATE TABLE HIDDEN (ID INTEGER PRIMARY KEY, NOTE BLOB SUB_TYPE TEXT)")
    lab.unpublished("ALTER DATABASE INCLUDE TABLE HIDDEN TO PUBLICATION")
    keyless = lab.commit(order(1), "UPDATE TALLY SET N = 2")
    hidden = lab.commit("INSERT INTO HIDDEN VALUES (1, 'stray blob')")
    lab.commit(order(2, note="'its own blob'"))
    stick(lab)
    assert lab.json(*QUEUE, "--dry-run")["skipped"] == [keyless, hidden]
    lab.fbreplay(*QUEUE, "--yes")
    assert held(lab) == [(keyless, "no_key", None), (hidden, "missing_table", None)]
    lab.assert_resumed(equal=False)
    assert lab.rows("SELECT ID, NOTE FROM ORDERS") == [(2, "its own blob")]


def test_nothing_is_set_aside_for_a_lock_or_for_ddl(lab5):
    lab = lab5.create(
        "CREATE TABLE T (ID INTEGER PRIMARY KEY, N INTEGER)",
        "INSERT INTO T VALUES (1, 0)",
        replica_only=["CREATE TABLE LOCAL_ONE (N INTEGER)"],
    )
    with lab.paused():
        lab.gfix("-replica", "read_write")
    lab.commit("INSERT INTO T VALUES (2, 0)")
    lab.wait_caught_up()
    with lab.paused():
        lab.commit("UPDATE T SET N = 1")
        lab.commit("CREATE TABLE LOCAL_ONE (N INTEGER)")
        lab.ship()
        holder = lab.replica()
        run(holder, "UPDATE T SET N = -1")
        assert lab.json(*QUEUE, "--wait", 0, "--yes", expect=1)["failures"][0]["cause"] == "local_lock"
        holder.rollback()
        stopped = lab.json(*QUEUE, "--yes", expect=1)
        assert stopped["failures"][0]["cause"] == "ddl_failed"
        assert not held(lab)
        operation = stopped["failures"][0]["operation"]
        lab.fbreplay(*QUEUE, "--skip-op", f"{operation['segment']}:{operation['offset']}", "--yes")
    lab.assert_resumed()


def test_an_error_is_not_taken_for_granted_after_ddl(lab5):
    lab = lax_shop(lab5, "CREATE TABLE LATE (ID INTEGER NOT NULL, N INTEGER)", "INSERT INTO LATE VALUES (1, 0)")
    keyless = lab.commit("UPDATE LATE SET N = 1")
    lab.commit("INSERT INTO LATE VALUES (2, 0)")
    lab.commit("ALTER TABLE LATE ADD PRIMARY KEY (ID)")
    lab.commit("UPDATE LATE SET N = 2 WHERE ID = 2")
    stick(lab)
    assert lab.json(*QUEUE, "--yes")["skipped"] == [keyless]


def test_an_insert_waits_for_a_value_that_is_freed_in_a_partial_index(lab5):
    lab = lax_shop(lab5, "CREATE UNIQUE INDEX ONE_NAME ON ITEM (NAME) WHERE ID > 0", item(1, "NULL"))
    frees = lab.commit("UPDATE ITEM SET NAME = 'other'", item(2, 812))
    takes = lab.commit("INSERT INTO ITEM (ID, NAME) VALUES (3, 'item 1')")
    stick(lab)
    skipped = lab.json(*QUEUE, "--yes")["skipped"]
    assert (numbers(lab, "SELECT ID FROM ITEM"), skipped) == ([1], [frees, takes])


def test_an_entry_can_be_retried_while_its_dependent_keeps_the_server_out(lab5):
    lab = lax_shop(lab5)
    lab.unpublished(order(812))
    lab.commit(order(1), item(1, 812))
    lab.commit("UPDATE ORDERS SET NUM = 1 WHERE ID = 1", "CREATE SEQUENCE LATE")
    stick(lab)
    stopped = lab.json(*QUEUE, "--yes", expect=1)
    assert (stopped["failures"][0]["cause"], stopped["handed_back"]) == ("depends", False)

    assert lab.json("quarantine", "retry", 1, "--fetch-parents", "--primary", lab.primary_dsn, "--yes")["retried"]
    assert lab.control().version != 1
    lab.fbreplay(*QUEUE, "--yes")
    lab.assert_resumed()
