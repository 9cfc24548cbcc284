"""`verify --fix`"""

import signal

import pytest
from faults.harness import AFTER_COMMIT, BEFORE_COMMIT, KILL, PAUSE, Run, at

import fbreplay
from fbreplay.journal.operations import Row
from fbreplay.planner.transactions import changes, rebuild
from fbreplay.state.quarantine import Quarantine
from lab.sql import PASSWORD
from shop import actions, evidence, item, numbers, order, orphan, stick, strict_shop, tally
from verify.steps import fix, keys, lose, rows, verify


def start_fix(lab, fault):
    return Run(lab, ("verify", "--primary", lab.primary_dsn, "--fix", "--yes"), (fault,), ()).wait_fired()


def test_a_skipped_transaction_is_found_exactly_and_fixed(lab):
    strict_shop(lab, order(1, 10, "'old note'"), order(2), order(3), tally(7))
    lab.unpublished(order(812))
    skipped = lab.commit(
        item(1, 812, "'text'"),
        tally(7),
        "UPDATE ORDERS SET NOTE = 'new' WHERE ID = 1",
        "DELETE FROM ORDERS WHERE ID = 2",
    )
    lab.commit(order(4), "UPDATE ORDERS SET NUM = 11 WHERE ID = 1")  # which keeps the stale blob
    stick(lab)
    lab.json("skip", skipped, "--yes")
    lab.wait_caught_up()
    before = evidence(lab)

    assert keys(verify(lab)) == [
        ("ITEM", "missing", 1),
        ("ORDERS", "changed", 1),
        ("ORDERS", "extra", 2),
        ("ORDERS", "missing", 812),
        ("TALLY", "missing", 7),
    ]
    assert verify(lab, "--fix", "--dry-run", expect=0)["outcome"] == "would_fix"
    assert "Delete 1 row of ORDERS" in lab.fbreplay("verify", "--primary", lab.primary_dsn, "--fix", expect=4).stderr
    assert evidence(lab) == before
    assert fix(lab)["fix"]["quarantined"] == [2]
    assert len(actions(lab, "fix")) == 5
    quarantine = Quarantine(lab.state)
    with quarantine.journal(2) as journal:
        kept = [row for row in changes(rebuild(journal, 1), journal) if isinstance(row, Row)]
        blobs = [journal.blob(part) for row in kept for part in row.blobs]
    assert (quarantine.entry(2).kind, len(kept), blobs) == ("replaced", 2, [b"\x08\0old note\0\0"])


@pytest.mark.parametrize("fixed_first", [False, True])
def test_a_retry_makes_it_clean_and_doubles_nothing_after_a_fix(lab5, fixed_first):
    strict_shop(lab5)
    skipped = orphan(lab5, tally(1))
    stick(lab5)
    lab5.json("skip", skipped, "--yes")
    lab5.wait_caught_up()
    verify(lab5, *["--fix", "--yes"] * fixed_first, expect=0 if fixed_first else 1)

    lab5.json("quarantine", "retry", 1, "--fetch-parents", "--primary", lab5.primary_dsn, "--yes", expect=None)

    verify(lab5, expect=0)
    lab5.assert_resumed()


def test_chains_rings_and_swapped_unique_values(lab):
    lab.create(
        "CREATE TABLE NODE (ID INTEGER PRIMARY KEY, UP INTEGER REFERENCES NODE, CODE INTEGER UNIQUE, NOTE BLOB)",
        *(f"INSERT INTO NODE VALUES ({row}, 'n')" for row in ("-1, NULL, 1", "-2, -1, 2", "-3, NULL, 3", "-4, -3, 4")),
    )
    lose(
        lab,
        rows(40, "INSERT INTO NODE (ID, UP) VALUES (:I, NULLIF(:I - 1, 0))"),
        *(f"UPDATE NODE SET CODE = {code} WHERE ID = {id}" for id, code in ((-1, 0), (-2, 1), (-1, 2), (-3, 0))),
        "INSERT INTO NODE VALUES (50, NULL, 3, 'takes the place of -3')",
        "UPDATE NODE SET UP = 50 WHERE ID = -4",
        "DELETE FROM NODE WHERE ID = -3",
        "INSERT INTO NODE VALUES (60, NULL, NULL, 'a ring')",
        "INSERT INTO NODE VALUES (61, 60, NULL, 'a ring')",
        "UPDATE NODE SET UP = 61 WHERE ID = 60",
    )

    fix(lab)
    lab.validate()


def test_no_other_row_is_overwritten_or_orphaned_and_no_trigger_fires(lab):
    lab.create(
        "CREATE TABLE U (ID INTEGER PRIMARY KEY, NAME VARCHAR(9))",
        "CREATE TABLE LOG (N INTEGER)",
        "CREATE TRIGGER LOGGED FOR LOG AFTER DELETE AS BEGIN END",
        "INSERT INTO U VALUES (1, 'a')",
        "INSERT INTO U VALUES (2, 'b')",
        "INSERT INTO LOG VALUES (1)",
        replica_only=[
            "CREATE UNIQUE INDEX U_UPPER ON U COMPUTED BY (UPPER(NAME))",
            "CREATE TABLE OWN (U_ID INTEGER REFERENCES U)",
            "INSERT INTO OWN VALUES (2)",
        ],
    )
    inserts = ("INSERT INTO U VALUES (3, 'A')", "INSERT INTO U VALUES (4, 'd')")
    lose(lab, *inserts, "DELETE FROM U WHERE ID = 2", "DELETE FROM LOG")

    done = verify(lab, "--fix", "--yes")

    assert (done["outcome"], done["fix"]["fixed"]) == ("incomplete", {"missing": 1})
    assert keys(done["fix"], "left") == [("LOG", "extra", 1), ("U", "extra", 2), ("U", "missing", 3)]
    lab.assert_resumed(equal=False)
    assert numbers(lab, "SELECT ID FROM U") == [1, 2, 4]


def test_a_stuck_replica_gets_no_row_that_its_backlog_brings(lab):
    strict_shop(lab, order(1), order(2), order(3, "NULL", "'old'"))
    lab.unpublished(tally(1), "UPDATE ORDERS SET NOTE = 'new' WHERE ID = 3")
    orphan(lab, tally(2), "UPDATE ORDERS SET NUM = GEN_ID(TICKET, 1) WHERE ID IN (1, 3)")
    lab.commit(tally(2), "DELETE FROM ORDERS WHERE ID = 2", order(5))
    stick(lab)

    done = verify(lab, "--fix", "--yes", "--wait", 0)

    assert keys(done) == [("ORDERS", "missing", 812), ("TALLY", "missing", 1)]
    assert (done["on_their_way"], keys(done, "undecided")) == (5, [("ORDERS", "changed", 3)])  # its blob is not
    lab.wait_caught_up()
    assert fix(lab)["fix"]["fixed"] == {"changed": 1}


def test_a_row_that_changes_after_the_comparison_is_left(lab5):
    strict_shop(lab5)
    lose(lab5, order(1), order(2), tally(1))
    run = start_fix(lab5, at("before fbreplay.verification.api.amending", PAUSE))
    lab5.commit("DELETE FROM ORDERS WHERE ID = 1", tally(1))

    done = run.resume().finish(1)

    assert (done["fix"]["fixed"], len(done["fix"]["left"])) == ({"missing": 1}, 2)
    lab5.wait_caught_up()
    fix(lab5)


@pytest.mark.parametrize("point", [BEFORE_COMMIT, AFTER_COMMIT])
def test_a_killed_fix_is_finished_by_the_command_that_diagnose_gives(lab5, point):
    strict_shop(lab5, order(1))
    lose(lab5, tally(1), "UPDATE ORDERS SET NUM = 5")
    start_fix(lab5, at(point, KILL)).finish(-signal.SIGKILL)

    lab5.run_remedy(lab5.json("diagnose", expect=1)["remedies"][0])

    assert (len(actions(lab5, "fix")), Quarantine(lab5.state).ids()) == (2, [1])
    lab5.assert_resumed()


def test_the_library(lab5):
    strict_shop(lab5)
    lose(lab5, order(1))
    replica = fbreplay.find_replica(config=lab5.config, password=PASSWORD)
    options = fbreplay.VerifyOptions(primary=fbreplay.Login(database=lab5.primary_dsn, password=PASSWORD))

    (difference,) = fbreplay.verify(replica, options).differences.listed

    assert (difference.table, difference.kind, difference.key) == ("ORDERS", "missing", {"ID": 1})
