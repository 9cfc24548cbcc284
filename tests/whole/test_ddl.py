"""A deployment script of which a statement fails, with rows for the new columns behind it."""

import pytest

from shop import evidence, item, numbers, order, orphan, stick, strict_shop, tally
from whole.steps import BEYOND_A_COPY, kinds, mended, primary, repair

OBJECTS = {
    "table": ("CREATE TABLE T (ID INTEGER NOT NULL, A INTEGER)", "CREATE TABLE T (ID INTEGER NOT NULL, A BIGINT)"),
    "column": ("ALTER TABLE ITEM ADD A VARCHAR(9)", "ALTER TABLE ITEM ADD A VARCHAR(9) DEFAULT 'x'"),
    "columns": ("ALTER TABLE ITEM ADD A INTEGER, ADD B INTEGER", "ALTER TABLE ITEM ADD B INTEGER, ADD A INTEGER"),
    "index": ("CREATE INDEX I ON ITEM (NAME)", "CREATE DESCENDING INDEX I ON ITEM (NAME)"),
    "constraint": (
        "ALTER TABLE ITEM ADD CONSTRAINT C CHECK (ID > 0)",
        "ALTER TABLE ITEM ADD CONSTRAINT C CHECK (ID > 1)",
    ),
    "procedure": ("CREATE PROCEDURE P (A INTEGER) AS BEGIN END", "CREATE PROCEDURE P (B INTEGER) AS BEGIN END"),
    "function": (
        "CREATE FUNCTION F (A INTEGER = 1) RETURNS INTEGER AS BEGIN RETURN A; END",
        "CREATE FUNCTION F (A INTEGER = 2) RETURNS INTEGER AS BEGIN RETURN A; END",
    ),
}
"""The primary's statement, and one that makes another object of that name."""
NEW_ROW = "INSERT INTO ORDERS (ID, EXTRA) VALUES (1, 'new')"


def deploy(lab, statement):
    lab.commit(tally(1))
    lab.commit("ALTER TABLE ORDERS ADD EXTRA VARCHAR(30)", statement, "CREATE TABLE FRESH (N INTEGER)")
    lab.commit(NEW_ROW, "INSERT INTO FRESH VALUES (1)")
    stick(lab)
    lab.restart(paused=True)  # each of the server's tries at DDL changes what a dry run must leave alone


@pytest.mark.parametrize("kind", OBJECTS)
def test_a_statement_is_left_out_if_its_object_is_the_same(lab5, kind):
    statement, _ = OBJECTS[kind]
    lab = strict_shop(lab5, replica_only=[statement])
    deploy(lab, statement)

    assert mended(lab, *primary(lab)) == ["leave_out_ddl"]


@pytest.mark.parametrize("kind", OBJECTS)
def test_it_stops_if_the_object_differs(lab5, kind):
    statement, other = OBJECTS[kind]
    lab = strict_shop(lab5, replica_only=[other])
    deploy(lab, statement)

    result = repair(lab, *primary(lab), expect=1)

    assert (result["failures"][0]["operation"]["sql"], result["quarantined"]) == (statement, [])
    assert (result["choices"][0]["lossless"], bool(result["choices"][0]["doubts"])) == (False, True)


def test_without_the_primary_the_statement_is_left_out_only_on_request(lab4):
    statement, _ = OBJECTS["index"]
    lab = strict_shop(lab4, replica_only=[statement])
    deploy(lab, statement)

    choice = repair(lab, expect=1)["choices"][0]

    assert (choice["kind"], "--primary" in choice["doubts"][0]) == ("leave_out_ddl", True)
    assert not lab.run_remedy(choice)["steps"][0]["lossless"]
    lab.restart(paused=False)
    lab.assert_resumed()


def long_deployment(lab):
    """The server stops at a row. Behind it are two failing statements, and more failing rows behind those."""
    own = ["CREATE INDEX I ON ITEM (NAME)", "DROP INDEX OLD", order(77, 9)]
    strict_shop(lab, "CREATE INDEX OLD ON TALLY (N)", order(5, 5), tally(0), replica_only=own)
    lab.commit("UPDATE TALLY SET N = 1")
    lab.commit("CREATE INDEX I ON ITEM (NAME)", "DROP INDEX OLD", "ALTER TABLE ORDERS ADD EXTRA VARCHAR(30)")
    lab.commit(NEW_ROW, "UPDATE ORDERS SET NUM = 9, EXTRA = 'x' WHERE ID = 5")
    orphan(lab, tally(2))


def test_faults_behind_ddl_are_in_the_plan(lab):
    long_deployment(lab)
    stick(lab)

    plan = lab.fbreplay("repair", *primary(lab), expect=4).stderr

    assert all(cause in plan for cause in ("no_key", "ddl_failed", "duplicate_key", "missing_parent"))
    assert mended(lab, *primary(lab)) == [
        "match_all_columns",
        "leave_out_ddl",
        "leave_out_ddl",
        "delete_own_rows",
        "fetch_parents",
    ]


def test_a_dry_run_reports_the_faults_behind_those_that_need_a_decision(lab5):
    lab = lab5
    long_deployment(lab)
    stick(lab)
    before = evidence(lab)

    result = lab.json("repair", "--dry-run", expect=1)

    causes = [failure["cause"] for failure in result["failures"]]
    assert (causes, evidence(lab)) == (["ddl_failed", "duplicate_key", "missing_parent"], before)
    assert (result["dry_run"], result["quarantined"], result["skipped"]) == (True, [], [])


def test_with_no_copy_the_dry_run_says_where_it_stops_and_the_repair_gets_through(lab5):
    lab = lab5
    long_deployment(lab)
    lab.commit(BEYOND_A_COPY)
    stick(lab)

    rehearsed = lab.json("repair", "--dry-run", *primary(lab), expect=1)

    assert (rehearsed["outcome"], kinds(rehearsed)) == ("incomplete", ["match_all_columns"])
    assert "No scratch copy" in rehearsed["untried"]
    assert len(lab.json("repair", "--yes", *primary(lab))["steps"]) == 5
    lab.assert_resumed()


def test_own_rows_that_break_a_new_constraint_are_deleted_and_kept(lab):
    strict_shop(lab, order(1), item(1, 1), replica_only=["INSERT INTO ITEM VALUES (90, 1, 'item 1', 'own')"])
    lab.commit("CREATE UNIQUE INDEX BY_NAME ON ITEM (NAME)")
    lab.commit(tally(1))
    stick(lab)

    assert mended(lab, *primary(lab)) == ["delete_own_rows"]
    assert numbers(lab) == [1]
    lab.json("undo", "--last", "--displace", "--yes")
    assert lab.rows("SELECT ID, NOTE FROM ITEM") == [(90, "own")]


def stopped_with_no_loss(lab, words):
    result = lab.json("repair", "--yes", *primary(lab), expect=1)
    said = [
        *(each["explanation"] for each in result["failures"]),
        *(doubt for each in result["choices"] for doubt in each["doubts"]),
    ]
    assert words in " ".join(said) and not lab.json("decisions", "--action", "overwrite")["decisions"]
    return result


@pytest.mark.parametrize("first", ["INSERT INTO TALLY VALUES (1)", "CREATE TABLE EARLIER (N INTEGER)"])
def test_two_rows_that_the_primary_had_before_it_got_the_key_do_not_become_one(lab, first):
    key = "ALTER TABLE T ADD CONSTRAINT PK_T PRIMARY KEY (ID)"
    table = ("CREATE TABLE T (ID INTEGER NOT NULL, NOTE VARCHAR(9))", "INSERT INTO T VALUES (1, 'keep')")
    strict_shop(lab, *table, replica_only=[key])
    orphan(lab)
    for statement in (first, "INSERT INTO T VALUES (1, 'twin')", "DELETE FROM T WHERE NOTE = 'twin'", key):
        lab.commit(statement)
    stick(lab)

    result = stopped_with_no_loss(lab, "may have had both rows")

    assert (lab.rows("SELECT NOTE FROM T"), result["handed_back"]) == ([("keep",)], False)
    (lab.root / "drop.sql").write_text("ALTER TABLE T DROP CONSTRAINT PK_T;")
    lab.json("apply", "--run-sql", lab.root / "drop.sql", "--match-all-columns", "--yes")
    lab.assert_resumed()


def test_a_drop_is_not_left_out_if_the_replica_may_have_the_key_under_another_name(lab5):
    add = "ALTER TABLE T ADD CONSTRAINT {} PRIMARY KEY (ID)".format
    own = ["ALTER TABLE T DROP CONSTRAINT A", add("B")]
    lab = strict_shop(lab5, "CREATE TABLE T (ID INTEGER NOT NULL)", add("A"), replica_only=own)
    lab.commit("ALTER TABLE T DROP CONSTRAINT A")
    lab.commit(add("A"))
    stick(lab)

    stopped_with_no_loss(lab, "under another name")


@pytest.mark.parametrize(
    ("theirs", "ours", "words"),
    [
        (
            ["ALTER TABLE TALLY ADD A INTEGER DEFAULT 5 NOT NULL", "ALTER TABLE TALLY ALTER A SET DEFAULT 0"],
            ["ALTER TABLE TALLY ADD A INTEGER DEFAULT 0 NOT NULL"],
            "older rows have kept",
        ),
        (
            ["CREATE TABLE T (ID INTEGER PRIMARY KEY)", "INSERT INTO T VALUES (1)"],
            ["CREATE TABLE T (ID INTEGER PRIMARY KEY)", "INSERT INTO T VALUES (101)"],
            "under other keys",
        ),
        (
            ["CREATE TABLE T (ID INTEGER GENERATED BY DEFAULT AS IDENTITY)"],
            [f"CREATE TABLE {name} (ID INTEGER GENERATED BY DEFAULT AS IDENTITY)" for name in "UT"],
            "another name on the replica",
        ),
        (["CREATE DOMAIN D INTEGER", "CREATE TABLE T (N D)"], ["CREATE TABLE T (N INTEGER)"], "not defined as"),
    ],
    ids=["filler", "rows", "identity", "domain"],
)
def test_what_equal_definitions_do_not_show(lab5, theirs, ours, words):
    lab = strict_shop(lab5, tally(1), replica_only=ours)
    for statement in theirs:
        lab.commit(statement)
    stick(lab)

    stopped_with_no_loss(lab, words)


def test_a_step_whose_sql_fails_ends_the_repair_with_the_choices(lab5):
    lab = strict_shop(lab5, replica_only=["CREATE PROCEDURE LATE AS BEGIN END"])
    lab.unpublished("CREATE TABLE LATE (ID INTEGER PRIMARY KEY)")
    lab.commit("INSERT INTO LATE VALUES (1)")
    stick(lab)

    result = lab.json("repair", "--yes", *primary(lab), expect=1)

    assert ([each["cause"] for each in result["failures"]], result["steps"]) == (["sql_failed", "missing_table"], [])
    assert len(lab.json("decisions", "--action", "step")["decisions"]) == 1
    assert kinds(lab.run_remedy(result["choices"][0], expect=1)) == ["exclude_table"]
    lab.assert_resumed(equal=False)


def test_sql_that_fails_half_way_is_a_failure(lab5):
    lab = strict_shop(lab5, replica_only=["CREATE INDEX UX ON TALLY (N)"])
    lab.unpublished("CREATE TABLE T (N INTEGER)", "CREATE UNIQUE INDEX UX ON T (N)")
    lab.commit("INSERT INTO T VALUES (1)")
    stick(lab)

    plan = lab.fbreplay("repair", "--yes", *primary(lab), expect=1)

    assert "sql_failed" in plan.stdout and "Index UX already exists" in plan.stdout
    lab.assert_resumed()
