"""The primary is ahead of the backlog, so its present row need not be the child's parent."""

import pytest
from faults.harness import AWAITING_SEGMENTS, PAUSE, Run, at

from harm.steps import NO_WAIT, fetching, with_primary
from lab import run
from shop import stick

SCHEMA = (
    "CREATE TABLE P (ID INTEGER PRIMARY KEY, CODE INTEGER CONSTRAINT ONE_CODE UNIQUE, DOC BLOB SUB_TYPE TEXT)",
    "CREATE TABLE C (ID INTEGER PRIMARY KEY, P INTEGER REFERENCES P ON UPDATE CASCADE)",
)
WAITS = at(AWAITING_SEGMENTS, PAUSE)
REUSE = ("UPDATE C SET P = NULL", "UPDATE P SET ID = 2", "UPDATE C SET P = 2", "INSERT INTO P VALUES (1, 20, 'Bob')")


def orphaned(lab):
    lab.create(*SCHEMA).unpublished("INSERT INTO P VALUES (1, 10, 'Ann')")
    return lab


@pytest.mark.parametrize("restarted", [False, True], ids=["running", "restarted"])
def test_a_later_owner_of_the_key_is_not_fetched(lab5, restarted):
    """The transaction that reuses the key is older than the child's, so its number gives nothing away."""
    lab = orphaned(lab5)
    older = lab.primary()
    older.begin(tpb=bytes([3, 9, 15, 17, 6]))  # read committed, to see the child
    lab.commit("INSERT INTO C VALUES (1, 1)")
    stick(lab)
    run(older, *REUSE)
    older.commit()
    if restarted:
        lab.restart(paused=False)

    result = lab.json(*fetching(lab), "--yes", *NO_WAIT, expect=1)

    assert "have not arrived" in result["failures"][0]["explanation"]
    found = lab.json("diagnose", *with_primary(lab), *NO_WAIT, expect=1)
    assert not any(remedy["lossless"] for remedy in found["remedies"])
    lab.ship()
    lab.fbreplay(*fetching(lab), "--yes")
    lab.assert_resumed()


@pytest.mark.parametrize("later", [REUSE, ["INSERT INTO P VALUES (2, 20, 'Bob')"]], ids=["reused", "unchanged"])
def test_a_fetch_waits_for_the_segment_that_a_busy_primary_is_writing(lab, later):
    orphaned(lab).commit("INSERT INTO C VALUES (1, 1)")
    stick(lab)
    lab.commit(*later)

    waiting = Run(lab, (*fetching(lab), "--yes"), (WAITS,), ()).wait_fired()
    lab.ship()
    result = waiting.resume().finish(0)

    assert [decision["details"].get("doubt") for decision in result["decisions"] if decision["action"] == "fetch"] == [
        None
    ]
    lab.assert_resumed()


def test_a_parent_that_is_fetched_without_proof_is_not_called_lossless(lab5):
    lab = lab5.create(*SCHEMA)
    lab.unpublished("INSERT INTO P VALUES (1, 10, NULL)")
    lab.commit("INSERT INTO C VALUES (1, 1)")
    stick(lab)
    lab.commit("INSERT INTO P VALUES (2, 20, 'not shipped yet')")

    remedy = lab.json("diagnose", *with_primary(lab), *NO_WAIT, expect=1)["remedies"][0]
    result = lab.json(*fetching(lab), "--yes", *NO_WAIT)

    assert ("--fetch-parents" in remedy["command"], remedy["lossless"]) == (True, False)
    assert "not proved" in remedy["doubts"][0]
    assert remedy["doubts"][0] in result["notes"]
    lab.assert_resumed()


def test_a_parent_comes_as_it_was_before_the_backlog_gives_it_another_rows_value(lab):
    orphaned(lab).commit("INSERT INTO C VALUES (1, 1)")
    lab.cut()
    lab.commit("INSERT INTO P VALUES (2, 20, 'Bob')")
    lab.commit("UPDATE P SET CODE = 30 WHERE ID = 2")
    lab.commit("UPDATE P SET CODE = 20 WHERE ID = 1")
    stick(lab)

    with lab.paused():
        lab.fbreplay(*fetching(lab), "--until", lab.control().segment + 1, "--yes")
        assert lab.rows("SELECT * FROM P") == [(1, 10, "Ann")]

    lab.assert_resumed()


def test_a_parent_whose_key_the_backlog_changes_comes_with_its_blob(lab5):
    lab = orphaned(lab5)
    lab.commit("INSERT INTO C VALUES (1, 1)")
    lab.cut()
    lab.commit("UPDATE P SET ID = 2")
    stick(lab)

    lab.fbreplay(*fetching(lab), "--until", 1, "--yes")

    lab.assert_resumed()


@pytest.mark.parametrize("key", ["(EMAIL) WHERE STATUS <> 'closed'", "COMPUTED BY (UPPER(EMAIL))"])
def test_a_fetched_parent_overwrites_no_row(lab5, key):
    lab = lab5.create(
        "CREATE TABLE P (ID INTEGER PRIMARY KEY, EMAIL VARCHAR(9), STATUS VARCHAR(9))",
        "CREATE TABLE C (ID INTEGER PRIMARY KEY, P INTEGER REFERENCES P)",
        f"CREATE UNIQUE INDEX UX ON P {key}",
        "INSERT INTO P VALUES (1, 'a', 'new')",
    )
    lab.unpublished("UPDATE P SET EMAIL = 'old'", "INSERT INTO P VALUES (2, 'a', 'vip')")
    lab.commit("INSERT INTO C VALUES (1, 2)")
    stick(lab)

    result = lab.json(*fetching(lab), "--yes", expect=1)

    assert "would overwrite" in result["failures"][0]["explanation"]
    assert lab.rows("SELECT ID FROM P") == [(1,)]


def test_a_parent_is_not_fetched_across_columns_that_have_swapped_their_names(lab5):
    lab = orphaned(lab5)
    lab.commit("ALTER TABLE P ADD A INTEGER, ADD B INTEGER")
    lab.commit("INSERT INTO C VALUES (1, 1)")
    for change in ("A TO X", "B TO A", "X TO B"):
        lab.commit(f"ALTER TABLE P ALTER {change}")
    stick(lab)

    assert "not the same on the primary" in lab.json(*fetching(lab), "--yes", expect=1)["failures"][0]["explanation"]
