"""Rows that are hard to mend, the position of the snapshot, refusals, and `repair --allow resync`."""

import pytest
from faults.harness import BEFORE_COMMIT, KILL, PAUSE, Run, at

from anew.steps import AFTER_SNAPSHOT, assert_in_step, change_everything, resync, running_shop, stick_at_a_gap
from lab import run, wait_for
from shop import evidence, item, numbers, orphan, stick, tally

_BEFORE_SNAPSHOT = "after fbreplay.resync.moment.MomentSearch._wait_for"


def many(statement, count):
    return (
        f"EXECUTE BLOCK AS DECLARE N INTEGER = 1; BEGIN WHILE (N <= {count}) DO BEGIN {statement}; N = N + 1; END END"
    )


@pytest.mark.timeout(600)
def test_long_rings_and_many_copies(new_loop):
    lab = running_shop(
        new_loop,
        "CREATE TABLE RANKED (ID INTEGER PRIMARY KEY, PLACE INTEGER UNIQUE)",
        "CREATE TABLE PAIRED (ID INTEGER PRIMARY KEY, OTHER INTEGER REFERENCES PAIRED)",
        many("INSERT INTO RANKED VALUES (:N, :N)", 520),
        many(tally(7), 1_010),
    )
    lab.commit("UPDATE RANKED SET PLACE = -PLACE", "UPDATE RANKED SET PLACE = MOD(-PLACE, 520) + 1")
    lab.commit(many("INSERT INTO PAIRED VALUES (:N, NULL)", 600), "UPDATE PAIRED SET OTHER = 601 - ID")
    lab.commit("DELETE FROM TALLY WHERE N = 7")
    stick_at_a_gap(lab)

    assert resync(lab)["outcome"] == "fixed"

    assert_in_step(lab)


def test_a_row_that_cannot_be_mended_is_named_and_the_server_goes_on(new_loop):
    lab = running_shop(new_loop, "CREATE TRIGGER AUDIT FOR TALLY AFTER DELETE AS BEGIN END")
    lab.commit("DELETE FROM TALLY ROWS 1", item(5, 1))
    stick_at_a_gap(lab)

    done = resync(lab, expect=1)

    (left,) = done["fix"]["left"]
    assert (done["outcome"], left["table"], "trigger AUDIT" in left["explanation"]) == ("incomplete", "TALLY", True)
    lab.assert_resumed(equal=False)
    assert lab.contents()["ITEM"] == lab.contents("primary")["ITEM"]


def test_an_excluded_table_keeps_its_rows_even_if_repair_finishes_the_run(new_loop):
    lab = running_shop(new_loop)
    change_everything(lab)
    stick_at_a_gap(lab)
    before = numbers(lab)
    assert "no table NONE" in resync(lab, "--exclude-table", "NONE", expect=2)["error"]["message"]
    command = ("resync", "--primary", lab.primary_dsn, "--exclude-table", "tally", "--yes")
    Run(lab, command, (at(BEFORE_COMMIT, KILL),), ()).finish(None)
    assert "tally" in lab.json("diagnose", expect=1)["remedies"][0]["command"]

    lab.fbreplay("repair", "--allow", "resync", "--primary", lab.primary_dsn, "--yes")

    assert (numbers(lab), lab.contents()["ITEM"]) == (before, lab.contents("primary")["ITEM"])
    lab.assert_resumed(equal=False)


def test_the_plan_warns_of_filters_that_cannot_be_seen(new_loop):
    lab = running_shop(new_loop)
    change_everything(lab)
    stick_at_a_gap(lab)
    command = ("resync", "--primary", lab.primary_dsn)
    by_hand = ("--database", lab.replica_dsn, "--source-dir", lab.source)

    assert "--exclude-table" in lab.fbreplay(*command, *by_hand, where=False, expect=4).stderr
    assert "--exclude-table" not in lab.fbreplay(*command, expect=4).stderr


def test_a_sequence_is_lowered_over_its_whole_range(new_loop):
    lab = running_shop(new_loop, "CREATE SEQUENCE BIG START WITH 9000000000000000000")
    lab.commit("ALTER SEQUENCE BIG RESTART WITH -9000000000000000000")
    stick_at_a_gap(lab)

    resync(lab)

    assert lab.sequences() == lab.sequences("primary")
    assert_in_step(lab)


def test_a_row_that_a_user_of_the_replica_holds(new_loop):
    lab = running_shop(new_loop)
    change_everything(lab)
    stick_at_a_gap(lab)
    lab._set_replica_mode("read_write")
    with lab.replica() as user:
        run(user, "UPDATE ORDERS SET NUM = 55 WHERE ID = 1")
        assert "End that transaction" in resync(lab, expect=3)["error"]["hint"]
        user.rollback()

    resync(lab)

    assert_in_step(lab)


def test_commits_just_before_and_after_the_snapshot_go_in_once(each_loop):
    lab = running_shop(each_loop)
    change_everything(lab)
    stick_at_a_gap(lab)
    command = ("resync", "--primary", lab.primary_dsn, "--yes")
    point = "before fbreplay.resync.moment.MomentSearch._arrives"
    paused = Run(lab, command, (at(_BEFORE_SNAPSHOT, PAUSE), at(point, PAUSE)), ()).wait_fired()
    lab.commit(tally(40))
    paused.resume().wait_fired(2)
    lab.commit(tally(41), "UPDATE ORDERS SET NUM = 41 WHERE ID = 1")
    lab.ship()

    done = paused.resume().finish()

    keys = [each["key"] for each in done["differences"]]
    assert {"N": 40} in keys and {"N": 41} not in keys
    assert_in_step(lab)


def test_a_table_that_is_altered_after_the_snapshot(new_loop):
    lab = running_shop(new_loop)
    change_everything(lab)
    stick_at_a_gap(lab)
    before = evidence(lab)[:2]
    paused = Run(lab, ("resync", "--primary", lab.primary_dsn, "--yes"), (at(AFTER_SNAPSHOT, PAUSE),), ()).wait_fired()
    lab.commit("ALTER TABLE TALLY ALTER N TYPE BIGINT")

    assert "TALLY was altered" in paused.resume().finish(3)["error"]["message"]

    assert evidence(lab)[:2] == before
    lab.ship()
    resync(lab)
    assert_in_step(lab)


def test_a_skipped_transaction_is_not_applied_again_after_a_resync(new_loop):
    lab = running_shop(new_loop)
    lost = orphan(lab, tally(60), id=9)
    stick(lab)
    (entry,) = lab.json("skip", lost, "--yes")["quarantined"]
    resync(lab)

    lab.fbreplay("quarantine", "retry", entry, "--yes", expect=None)
    lab.fbreplay("quarantine", "retry", entry, "--primary", lab.primary_dsn, "--yes", expect=None)

    assert numbers(lab) == [1, 1, 60]
    assert_in_step(lab)


def test_the_replaced_rows_can_be_put_back(new_loop):
    lab = running_shop(new_loop)
    before = lab.contents()
    change_everything(lab)
    stick_at_a_gap(lab)

    lab.fbreplay("undo", resync(lab)["run"], "--yes")

    assert lab.contents() == before
    resync(lab)
    assert_in_step(lab)


def test_refusals_change_nothing(new_loop):
    lab = running_shop(new_loop)
    stale, other = lab.physical_copy(), lab.root / "other.fdb"
    lab._fix_up(stale)
    lab._create_primary(other, [])
    lab.commit("CREATE USER READER PASSWORD 'masterkey'")
    change_everything(lab)
    stick_at_a_gap(lab)
    before = evidence(lab)
    lab.config.write_text(f"{lab.config.read_text()}database = {stale}\n{{\njournal_directory = {lab.root}\n}}\n")

    for options, code, text in (
        ((lab._dsn(other), "--yes"), 4, "but the journal is from"),
        ((lab._dsn(stale), "--yes"), 4, "is an older copy of the primary"),
        ((lab.replica_dsn, "--yes"), 4, "is the replica itself"),
        ((lab.primary_dsn, "--yes", "--primary-username", "READER"), 3, "open transactions"),
        ((lab.primary_dsn,), 4, "no terminal"),
    ):
        assert text in lab.json("resync", "--primary", *options, expect=code)["error"]["message"]
    assert "--primary" in lab.json("resync", expect=2)["error"]["hint"]
    lab.commit("ALTER DATABASE DISABLE PUBLICATION")
    assert "journals nothing" in resync(lab, expect=4)["error"]["message"]
    assert evidence(lab) == before


@pytest.mark.parametrize("fault", ["gap", "control-file"])
def test_repair_takes_a_resync_only_when_it_is_allowed(new_loop, fault):
    lab = running_shop(new_loop)
    change_everything(lab)
    stick_at_a_gap(lab)
    if fault == "control-file":
        lab.control_path.write_bytes(b"FBREPL")
    before = evidence(lab)

    refused = lab.json("repair", "--primary", lab.primary_dsn, "--yes", expect=1)
    assert evidence(lab) == before
    done = lab.run_remedy(refused["choices"][0])

    assert (done["outcome"], [step["kind"] for step in done["steps"]]) == ("applied", ["resync"])
    assert {each["run"] for each in lab.json("decisions", "--action", "fix")["decisions"]} == {done["run"]}
    wait_for(lambda: lab.contents() == lab.contents("primary"), "equal rows")
    assert_in_step(lab)
