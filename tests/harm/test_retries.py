"""A retry replays history: it neither loses, doubles nor revives a row."""

import pytest
from faults.harness import AWAITING_SEGMENTS, PAUSE, Run, at

from harm.steps import NO_WAIT, assert_equal_but_for_the_gate, causes, commit_with, gate, gated, leave_out, with_primary
from shop import numbers, stick

RETRY = ("quarantine", "retry")
KEYED = "CREATE TABLE T (ID INTEGER PRIMARY KEY, V VARCHAR(20))"
PROOFS = pytest.mark.parametrize("proof", ["--primary", "--archive"])


def given(lab, proof):
    return proof, lab.primary_dsn if proof == "--primary" else lab.archive


@pytest.mark.parametrize("together", [True, False], ids=["together", "one by one"])
def test_equal_rows_with_no_key_end_as_many_as_on_the_primary(lab5, together):
    lab = gated(lab5, "CREATE TABLE CART (ITEM VARCHAR(9), NOTE BLOB)", "INSERT INTO CART VALUES ('tea', NULL)")
    poisoned = gate(lab)
    tea, less = "INSERT INTO CART VALUES ('tea', NULL)", "DELETE FROM CART WHERE ITEM = 'tea' ROWS 1"
    steps = [tea, tea, less, "UPDATE CART SET ITEM = 'mint' ROWS 1", less, tea]
    steps += ["INSERT INTO CART VALUES ('jam', 'red')", "UPDATE CART SET NOTE = 'blue' WHERE ITEM = 'jam'"]
    for step in steps:
        lab.commit(step)
    stick(lab)
    lab.fbreplay("apply", "--skip", poisoned, "--exclude-table", "CART", "--yes")

    ids = range(2, len(steps) + 2)
    for chosen in [ids] if together else [[id] for id in ids]:
        lab.fbreplay(*RETRY, *chosen, "--match-all-columns", *with_primary(lab), "--yes")

    assert_equal_but_for_the_gate(lab)


def test_a_keyless_change_that_verify_has_made_already_is_not_made_again(lab5):
    lab = gated(lab5, "CREATE TABLE T (N INTEGER)", *["INSERT INTO T VALUES (1)"] * 2)
    leave_out(lab, gate(lab), lab.commit("DELETE FROM T ROWS 1", "INSERT INTO T VALUES (2)"))
    lab.fbreplay("verify", "--fix", *with_primary(lab), "--yes", expect=None)

    refused = lab.json(*RETRY, 2, "--match-all-columns", "--archive", lab.archive, "--yes", expect=4)
    lab.fbreplay(*RETRY, 2, "--match-all-columns", *with_primary(lab), "--yes")

    assert causes(refused) == ["undecided"] * 2
    lab.assert_resumed()


@PROOFS
def test_a_row_that_was_deleted_between_two_entries_stays_deleted(lab5, proof):
    lab = gated(lab5, KEYED)
    poisoned, first = gate(lab), lab.commit("INSERT INTO T VALUES (5, 'deleted long ago')")
    lab.commit("DELETE FROM T")
    leave_out(lab, poisoned, first, lab.commit("INSERT INTO T VALUES (5, 'current')"))

    lab.fbreplay(*RETRY, 2, *given(lab, proof), "--yes")
    assert lab.rows("SELECT * FROM T") == []
    lab.fbreplay(*RETRY, 3, *given(lab, proof), "--yes")

    assert_equal_but_for_the_gate(lab)


@PROOFS
def test_a_parent_that_a_later_entry_deletes_goes_in_for_its_child(lab5, proof):
    lab = gated(lab5, KEYED, "CREATE TABLE C (ID INTEGER PRIMARY KEY, T INTEGER REFERENCES T)")
    steps = ["INSERT INTO T VALUES (5, 'a')", "INSERT INTO C VALUES (1, 5)", "UPDATE C SET T = NULL", "DELETE FROM T"]
    leave_out(lab, gate(lab), *map(lab.commit, steps))

    assert lab.json(*RETRY, 2, 3, 4, 5, *given(lab, proof), "--yes")["retried"] == [2, 3, 4, 5]

    assert_equal_but_for_the_gate(lab)


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""], ids=["keyed", "keyless"])
def test_a_row_that_the_backlog_still_needs_is_not_passed_over(lab5, key):
    """The primary has deleted it, but only after the replica's position."""
    lab = gated(lab5, f"CREATE TABLE T (ID INTEGER {key})")
    leave_out(lab, gate(lab), lab.commit("INSERT INTO T VALUES (5)"))
    lab.assert_resumed(equal=False)  # the server has now deleted the entry's segment
    with lab.paused():
        lab.commit("DELETE FROM T")

        refused = lab.json(*RETRY, 2, *with_primary(lab), *NO_WAIT, "--yes", expect=4)
        assert "The primary is ahead" in refused["failures"][0]["explanation"]

        lab.ship()
        lab.fbreplay(*RETRY, 2, *with_primary(lab), "--yes")
        assert numbers(lab, "SELECT ID FROM T") == [5]
        lab.fbreplay("apply", "--match-all-columns", "--yes")
    assert_equal_but_for_the_gate(lab)


def test_a_retry_waits_for_the_segment_that_a_busy_primary_is_writing(lab5):
    lab = gated(lab5, "CREATE TABLE T (ID INTEGER)", "INSERT INTO T VALUES (5)")
    leave_out(lab, gate(lab), lab.commit("DELETE FROM T"))
    lab.commit("INSERT INTO T VALUES (5)")
    command = (*RETRY, 2, "--match-all-columns", *with_primary(lab), "--yes")

    waiting = Run(lab, command, (at(AWAITING_SEGMENTS, PAUSE),), ()).wait_fired()
    lab.ship()

    assert waiting.resume().finish(0)["retried"] == [2]
    assert_equal_but_for_the_gate(lab)


def test_a_row_that_the_primary_has_made_anew_does_not_revive_its_namesake(lab5):
    lab = gated(lab5, KEYED)
    poisoned, first = gate(lab), lab.commit("INSERT INTO T VALUES (5, 'old')")
    lab.commit("DELETE FROM T")
    leave_out(lab, poisoned, first)
    with lab.paused():
        lab.commit("INSERT INTO T VALUES (5, 'new')")
        assert causes(lab.json(*RETRY, 2, *with_primary(lab), *NO_WAIT, "--yes", expect=4)) == ["undecided"]
        lab.ship()
        lab.fbreplay(*RETRY, 2, *with_primary(lab), "--yes")
        assert lab.rows("SELECT * FROM T") == []
    assert_equal_but_for_the_gate(lab)


@PROOFS
def test_an_update_of_an_array_goes_in(lab, proof):
    gated(lab, "CREATE TABLE T (ID INTEGER PRIMARY KEY, A INTEGER[3])")
    poisoned = gate(lab)
    commit_with(lab, "INSERT INTO T VALUES (1, ?)", [1, 2, 3])
    leave_out(lab, poisoned, commit_with(lab, "UPDATE T SET A = ?", [7, 8, 9]))

    lab.fbreplay(*RETRY, 2, *given(lab, proof), "--yes")

    assert_equal_but_for_the_gate(lab)


def test_text_that_only_collates_equal_is_not_taken_for_the_update(lab5):
    table = "CREATE TABLE T (ID INTEGER PRIMARY KEY, V CHAR(4) COLLATE UNICODE_CI_AI)"
    lab = gated(lab5, table, "INSERT INTO T VALUES (1, 'e\u0301')")
    leave_out(lab, gate(lab), lab.commit("UPDATE T SET V = 'e'"))

    lab.fbreplay(*RETRY, 2, "--yes")

    assert_equal_but_for_the_gate(lab)


def test_an_insert_is_not_dropped_on_the_word_of_a_key_that_only_the_replica_has(lab5):
    lab = gated(lab5, "CREATE TABLE T (N INTEGER, V VARCHAR(9))")
    lab.on_replica("CREATE UNIQUE INDEX ONE_N ON T (N)")
    poisoned = gate(lab)
    leave_out(
        lab, poisoned, lab.commit("INSERT INTO T VALUES (1, 'first')"), lab.commit("INSERT INTO T VALUES (1, 'second')")
    )
    lab.assert_resumed(equal=False)  # the server deletes the segment, so the journal is no evidence

    refused = lab.json(*RETRY, 2, *with_primary(lab), "--yes", expect=4)
    assert "ONE_N" in refused["failures"][0]["explanation"]

    lab.on_replica("DROP INDEX ONE_N")
    lab.fbreplay(*RETRY, 2, 3, *with_primary(lab), "--yes")
    assert_equal_but_for_the_gate(lab)
