"""Taking back the rows that a run chose to write."""

import json
import shutil

import pytest
from cli.running import failure, on_terminal

import fbreplay
from lab import sql
from lab.server import CREDENTIALS
from shop import SCHEMA, evidence, item, order, orphan, stick, strict_shop, tally

EVERY_TYPE = """CREATE TABLE WIDE (ID INTEGER PRIMARY KEY, S SMALLINT, N NUMERIC(9, 2), H INT128, F FLOAT,
    D DOUBLE PRECISION, X DECFLOAT(16), Y DECFLOAT(34), B BOOLEAN, DT DATE, T TIME, TS TIMESTAMP,
    TZ TIMESTAMP WITH TIME ZONE, TT TIME WITH TIME ZONE, C CHAR(4), V VARCHAR(9),
    W VARCHAR(5) CHARACTER SET WIN1252, O BINARY(3), BT BLOB SUB_TYPE TEXT, BB BLOB)"""
EVERY_VALUE = """-3, 1.50, 170141183460469231731687303715884105727, 1.00000012, 0.1e0 + 0.2e0, 1.10, -0.000, TRUE,
    '0001-02-03', '04:05:06.0007', '2026-12-29 03:00:00.1234', '2026-07-01 03:00 Europe/Prague', '03:00 +05:30',
    'é', 'ž''  ', 'ü', x'00ff', RPAD(CAST('ř' AS BLOB SUB_TYPE TEXT), 70000, 'x'), x'0001'"""


def fix(lab):
    return lab.json("verify", "--fix", "--primary", lab.primary_dsn, "--yes")


def undo(lab, *options, expect=0):
    """The dry run must change nothing, and must foretell the result."""
    __tracebackhide__ = True
    before = evidence(lab)
    rehearsed = lab.json("undo", *options, "--dry-run", expect=expect)
    assert evidence(lab) == before
    result = lab.json("undo", *options, "--yes", expect=expect)
    assert (rehearsed["failures"], result["handed_back"]) == (result["failures"], True)
    return result


def causes(result):
    return [each["cause"] for each in result["failures"]]


def drifted(lab):
    strict_shop(lab, order(1, 1, "'one'"), order(2, 2, "'two'"), order(3, 3), item(1, 1), tally(1), tally(1))
    lab.commit(tally(2))
    lab.wait_caught_up()
    lab.on_replica(
        "UPDATE ORDERS SET NUM = 7, NOTE = 'mine' WHERE ID = 1",
        "UPDATE ORDERS SET NUM = 1 WHERE ID = 2",
        "UPDATE ORDERS SET NUM = 2 WHERE ID = 1",
        "DELETE FROM ORDERS WHERE ID = 3",
        order(9, 9, "'extra'"),
        item(9, 9, "'child'"),
        "DELETE FROM TALLY WHERE N = 1",
        tally(5),
        tally(5),
    )
    return lab.contents()


def test_a_fix_is_taken_back_and_so_is_the_undo(lab):
    before = drifted(lab)
    run = fix(lab)["run"]

    undone = undo(lab, run)

    assert (lab.contents(), undone["outcome"], undone["of_run"]) == (before, "applied", run)
    assert undo(lab, "--last")["outcome"] == "nothing_to_do"
    redone = undo(lab, undone["run"])
    assert f"fbreplay undo {redone['run']}" in lab.json("undo", run, "--yes", expect=2)["error"]["hint"]
    lab.assert_resumed()
    lab.validate()


def test_a_row_that_has_changed_since_stops_all_of_it(lab5):
    lab = lab5
    before = drifted(lab)
    fix(lab)
    lab.commit("UPDATE ORDERS SET NOTE = 'newer' WHERE ID = 3")
    lab.commit("UPDATE ORDERS SET NOTE = 'onf' WHERE ID = 1")  # only the blob's content differs
    lab.wait_caught_up()
    fixed = lab.contents()

    refused = undo(lab, "--last", expect=1)

    assert (refused["outcome"], lab.contents()) == ("failed", fixed)
    assert causes(refused).count("update_differs") == 2
    assert "--partial" in lab.fbreplay("undo", "--last", "--yes", expect=1).stdout
    assert undo(lab, "--last", "--partial", expect=1)["outcome"] == "incomplete"
    now = lab.contents()
    assert (now["TALLY"], now["ITEM"], now["ORDERS"]) == (
        before["TALLY"],
        before["ITEM"],
        [*fixed["ORDERS"], (9, 9, "extra")],
    )


def test_rows_that_refer_to_each_other_come_back(lab5):
    lab = lab5.create("CREATE TABLE RING (ID INTEGER PRIMARY KEY, NEXT_ID INTEGER REFERENCES RING)")
    lab.assert_resumed()
    lab.on_replica(
        "INSERT INTO RING VALUES (1, NULL)",
        "INSERT INTO RING VALUES (2, 1)",
        "UPDATE RING SET NEXT_ID = 2 WHERE ID = 1",
    )
    before = lab.contents()
    fix(lab)

    undo(lab, "--last")

    assert lab.contents() == before


def test_a_fetched_parent_is_not_taken_from_its_children(lab):
    strict_shop(lab)
    orphan(lab)
    stick(lab)
    run = lab.json("repair", "--primary", lab.primary_dsn, "--yes")["run"]

    refused = undo(lab, run, expect=1)
    lab.commit("DELETE FROM ITEM")
    lab.wait_caught_up()
    undone = undo(lab, run)

    assert (causes(refused), lab.rows("SELECT ID FROM ORDERS")) == (["depends"], [])
    assert any("1 transaction that the run applied from the journal" in note for note in undone["notes"])
    lab.assert_resumed(equal=False)


def test_a_row_in_the_way_comes_back_if_it_may_displace_the_primary_s(lab):
    strict_shop(lab, order(1, 1), item(1, 1), replica_only=[order(77, 9, "'own'"), item(70, 77, "'part'")])
    lab.commit("UPDATE ORDERS SET NUM = 9")
    stick(lab)
    lab.json("repair", "--primary", lab.primary_dsn, "--yes")

    assert "duplicate_key" in causes(undo(lab, "--last", expect=1))
    displacing = undo(lab, "--last", "--displace")

    assert (lab.rows("SELECT * FROM ORDERS"), lab.rows("SELECT ID, NOTE FROM ITEM")) == (
        [(77, 9, "own")],
        [(70, "part")],
    )
    undo(lab, displacing["run"])
    lab.assert_resumed()


def test_resolved_conflicts_are_taken_back(lab):
    own = [
        "UPDATE ORDERS SET NOTE = 'mine', NUM = NUM + 50",
        "DELETE FROM ORDERS WHERE ID = 4",
        order(5, 55, "'five'"),
        order(66, 6),
    ]
    strict_shop(lab, *(order(id, id) for id in range(1, 5)), replica_only=own)
    lab.assert_resumed(equal=False)
    with lab.paused():
        before = lab.contents()
        lab.commit("UPDATE ORDERS SET NOTE = 'theirs' WHERE ID IN (1, 4)", "DELETE FROM ORDERS WHERE ID = 2")
        lab.commit("UPDATE ORDERS SET ID = 30 WHERE ID = 3", order(5, 5, "'new'"))
        lab.ship()
        result = lab.json("apply", "--on-conflict", "overwrite", "--yes")
        assert [each["action"] for each in result["decisions"]].count("conflict") == 5

        undo(lab, result["run"])

        assert lab.contents() == before


@pytest.mark.parametrize("written_by", ["a user", "the same batch"])
def test_an_overwritten_row_comes_back_with_every_type(lab, written_by):
    """A row that the open transaction has written can be read back only as text."""
    former = f"INSERT INTO WIDE VALUES (1, {EVERY_VALUE})"
    lab.create(EVERY_TYPE, replica_only=[former] if written_by == "a user" else [])
    lab.assert_resumed(equal=False)
    with lab.paused():
        lab.commit(former)
        expected = lab.contents("primary")
        if written_by == "a user":
            lab.ship()
            lab.json("apply", "--yes")
        lab.unpublished("DELETE FROM WIDE")
        lab.commit("INSERT INTO WIDE (ID) VALUES (1)")
        lab.ship()
        assert "overwrite" in [each["action"] for each in lab.json("apply", "--yes")["decisions"]]

        undo(lab, "--last")

        assert lab.contents() == expected


def test_it_says_what_it_cannot_undo(lab5, tmp_path):
    lab = strict_shop(lab5)
    number = orphan(lab)
    lab.commit(tally(1))
    stick(lab)
    (tmp_path / "own.sql").write_text(f"{tally(7)};")
    lab.json("apply", "--skip", number, "--run-sql", tmp_path / "own.sql", "--yes")
    before = lab.contents()

    result = lab.json("undo", "--last")

    notes = " ".join(result["notes"])
    assert (result["outcome"], lab.contents()) == ("nothing_to_do", before)
    assert all(words in notes for words in ("from the journal", "the SQL that the run ran", "quarantine retry"))


def test_a_table_that_was_altered_since_is_refused(lab5):
    lab = lab5.create(*SCHEMA, order(1, 1), replica_only=["UPDATE ORDERS SET NUM = 2"])
    lab.assert_resumed(equal=False)
    fix(lab)
    lab.commit("ALTER TABLE ORDERS ADD EXTRA INTEGER")
    lab.commit("UPDATE ORDERS SET EXTRA = 1")
    lab.wait_caught_up()

    assert causes(undo(lab, "--last", expect=1)) == ["format_mismatch"]
    lab.assert_resumed()


CODED = (
    "CREATE TABLE P (ID INTEGER PRIMARY KEY, CODE INTEGER UNIQUE)",
    "CREATE TABLE C (ID INTEGER PRIMARY KEY, CODE INTEGER REFERENCES P (CODE))",
)
ORPHANS = "SELECT ID FROM C WHERE CODE NOT IN (SELECT CODE FROM P)"


def test_a_partial_undo_makes_no_orphan_of_a_child_that_is_older_than_the_run(lab5):
    lab = lab5.create(
        *CODED, "INSERT INTO P VALUES (1, 100)", "INSERT INTO C VALUES (1, 100)", replica_only=["UPDATE P SET ID = 2"]
    )
    lab.assert_resumed(equal=False)
    fix(lab)
    lab.commit("INSERT INTO P VALUES (2, 200)")
    lab.wait_caught_up()

    assert sorted(causes(undo(lab, "--last", "--partial", expect=1))) == ["depends", "duplicate_key"]
    lab.assert_resumed()


def test_a_child_that_comes_back_goes_with_a_parent_that_is_displaced(lab5):
    own = ["INSERT INTO P VALUES (2, 200)", "INSERT INTO C VALUES (1, 100)"]
    lab = lab5.create(*CODED, "INSERT INTO P VALUES (1, 100)", replica_only=own)
    lab.assert_resumed(equal=False)
    fix(lab)
    lab.commit("UPDATE P SET ID = 2")
    lab.wait_caught_up()

    undo(lab, "--last", "--displace")

    assert (lab.rows("SELECT * FROM P"), lab.rows(ORPHANS)) == ([(2, 200)], [])


def test_orphans_that_a_fix_gave_a_parent_are_orphans_again(lab5):
    lab = lab5.create(*CODED, "INSERT INTO P VALUES (1, 100)", "INSERT INTO C VALUES (1, 100)")
    lab.unpublished("DELETE FROM C")
    lab.commit("DELETE FROM P")
    lab.unpublished("INSERT INTO P VALUES (1, 100)", "INSERT INTO C VALUES (1, 100)")
    lab.wait_caught_up()
    before = lab.contents()
    fix(lab)

    undo(lab, "--last")

    assert (lab.contents(), lab.rows(ORPHANS)) == (before, [(1,)])


def test_a_child_that_a_user_has_not_committed_keeps_its_parent(lab):
    strict_shop(lab, order(1), replica_only=["DELETE FROM ORDERS"])
    lab.assert_resumed(equal=False)
    fix(lab)
    lab._set_replica_mode("read_write")
    with lab.replica() as user:
        sql.run(user, item(1, 1))

        error = lab.json("undo", "--last", "--yes", expect=3)["error"]
        user.commit()

    assert "ITEM" in error["message"] and "End that transaction" in error["hint"]
    assert lab.rows("SELECT ID FROM ORDERS") == [(1,)]


def test_a_run_is_not_undone_in_a_fresh_copy(lab4):
    lab = strict_shop(lab4, order(1), replica_only=["DELETE FROM ORDERS"])
    lab.assert_resumed(equal=False)
    fix(lab)
    lab.replace_replica()
    lab.assert_resumed()

    assert "has replaced the replica" in lab.json("undo", "--last", "--yes", expect=4)["error"]["message"]
    lab.assert_resumed()


def test_a_table_that_was_made_again_with_its_columns_in_another_order_is_refused(lab5):
    lab = lab5.create("CREATE TABLE T (A INTEGER, B INTEGER)", replica_only=["INSERT INTO T VALUES (1, 2)"])
    lab.assert_resumed(equal=False)
    fix(lab)
    lab.restart(paused=False)
    lab.commit("RECREATE TABLE T (B INTEGER, A INTEGER)")
    lab.wait_caught_up()

    assert causes(undo(lab, "--last", expect=1)) == ["format_mismatch"]


def test_it_asks_and_the_kept_rows_can_be_read(lab5):
    lab = lab5
    before = drifted(lab)
    run = fix(lab)["fix"]["run"]

    exported = lab.fbreplay("export", lab.state / "kept" / run / "1", "--database", lab.replica_dsn, where=False).stdout
    screen = on_terminal("undo", run, *lab.where, env=lab.environment, expect=4, answers=[("Go ahead?", "\n")])

    assert "extra" in [json.loads(line)["after"].get("NOTE") for line in exported.splitlines()]
    assert "Put back 2 rows of TALLY" in screen and lab.contents() != before
    replica = fbreplay.find_replica(config=lab.config, password=CREDENTIALS["ISC_PASSWORD"])
    assert fbreplay.undo_run(replica).ok and lab.contents() == before


def test_kept_rows_that_are_damaged_or_gone_change_nothing(lab5):
    lab = lab5
    drifted(lab)
    run = fix(lab)["run"]
    folder = lab.state / "kept" / run / "1"

    (folder / "0001.journal").unlink()
    assert "missing" in lab.json("undo", run, "--yes", expect=2)["error"]["message"]
    shutil.rmtree(folder.parent)
    assert "are gone" in lab.json("undo", run, "--yes", expect=2)["error"]["message"]
    lab.assert_resumed()


def test_decisions_by_run_and_time(lab5):
    lab = strict_shop(lab5)
    runs = []
    for parent in (1, 2):
        orphan(lab, id=parent, parent=parent)
        stick(lab, f'"ORDER_ID" = {parent}')
        runs.append(lab.json("repair", "--primary", lab.primary_dsn, "--yes")["run"])

    def found(*options):
        return lab.json("decisions", *options)["decisions"]

    assert [each["run"] for each in found("--action", "fetch")] == runs
    assert {each["run"] for each in found("--run", runs[0].upper())} == {runs[0]}
    assert found("--since", "1h") == found("--since", "2020-01-01T03:00+01:00") == found()
    assert found("--since", found()[-1]["time"])[-1] == found()[-1] and found("--since", "2999-01-01") == []
    assert f"Run {runs[1]}" in lab.fbreplay("decisions").stdout


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["undo"], "or --last"),
        (["undo", "x", "--last"], "not both"),
        (["undo", "../.."], "is not a run's ID"),
        (["undo", "20261229-031500-7f3a"], "no record of run"),
        (["undo", "--last"], "no record of a run"),
        (["decisions", "--since", "yesterday"], "such as 2026-12-29"),
        (["decisions", "--since", "999999999d"], "such as 2026-12-29"),
        (["decisions", "--run", "7"], "is not a run's ID"),
    ],
)
def test_bad_usage(tmp_path, words, advice):
    (tmp_path / "source").mkdir()
    assert advice in failure(*words, "--source-dir", tmp_path / "source", "--database", "x", expect=2)
