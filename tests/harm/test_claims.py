"""What a remedy and a forecast say is so. What was not compared is not called equal."""

import pytest

from harm.steps import NO_WAIT, doubts, first_remedy, gate, gated, mend_losslessly, with_primary
from shop import stick

PRICES = "CREATE TABLE T (ID INTEGER PRIMARY KEY, PRICE NUMERIC(12, 2))"
TWINS = {
    "ALTER TABLE T ADD COST NUMERIC(12, {})": (2, 4),
    "CREATE TABLE U (A INTEGER {}, B INTEGER)": ("PRIMARY KEY", "NOT NULL"),
    "CREATE UNIQUE INDEX UX ON T ({})": ("ID, PRICE", "PRICE, ID"),
    "ALTER TABLE T ADD CONSTRAINT CK CHECK (PRICE > {})": (0, 1),
    "CREATE DOMAIN D AS VARCHAR({})": (5, 6),
    "CREATE SEQUENCE S INCREMENT {}": (1, 2),
    "CREATE VIEW V AS SELECT ID FROM T WHERE ID > {}": (1, 2),
    "CREATE PROCEDURE P (A INTEGER) AS BEGIN A = {}; END": (1, 2),
}


def results(forecast):
    return {(found["result"], found["table"]) for found in forecast}


def test_existing_objects_are_left_out_losslessly_only_once_they_compare_equal(lab):
    statements = [statement.format(same) for statement, (same, _) in TWINS.items()]
    lab.create(PRICES, replica_only=statements)
    for statement in statements:
        lab.commit(statement)
    lab.commit("INSERT INTO T VALUES (1, 2.5, 1.25)")
    stick(lab)

    unsure, remedy = first_remedy(lab), first_remedy(lab, *with_primary(lab))

    assert (unsure["lossless"], "not compared" in unsure["doubts"][0]) == (False, True)
    assert "It is not proved that this loses nothing" in " ".join(lab.fbreplay("diagnose", expect=1).stdout.split())
    assert (remedy["lossless"], remedy["doubts"], remedy["command"].count("--skip-op")) == (True, [], len(TWINS))
    lab.run_remedy(remedy)
    lab.assert_resumed()


def test_each_existing_object_that_differs_is_a_doubt(lab5):
    lab = lab5.create(PRICES, replica_only=[statement.format(other) for statement, (_, other) in TWINS.items()])
    for statement, (same, _) in TWINS.items():
        lab.commit(statement.format(same))
    stick(lab)

    remedy = first_remedy(lab, *with_primary(lab))

    assert not remedy["lossless"]
    assert sum("is not defined as the primary's" in doubt for doubt in remedy["doubts"]) == len(TWINS)


def test_a_column_that_the_primary_has_rescaled_since_is_a_doubt(lab5):
    lab = lab5.create(PRICES, replica_only=["ALTER TABLE T ADD COST NUMERIC(16, 4)"])
    lab.commit("ALTER TABLE T ADD COST NUMERIC(12, 2)")
    lab.commit("INSERT INTO T VALUES (1, 1, 1.25)")
    lab.commit("ALTER TABLE T ALTER COST TYPE NUMERIC(16, 4)")
    stick(lab)

    assert not first_remedy(lab, *with_primary(lab))["lossless"]


@pytest.mark.parametrize(
    ("column", "ddl", "subject"),
    [
        ("NUMERIC(12, 2)", "ALTER TABLE T ALTER PRICE TYPE NUMERIC(16, 4)", "T"),
        ("MONEY", "ALTER DOMAIN MONEY TYPE NUMERIC(16, 4)", "MONEY"),
    ],
    ids=["table", "domain"],
)
def test_ddl_that_is_left_out_is_in_the_forecast_and_in_later_claims(lab5, column, ddl, subject):
    child = "CREATE TABLE C (ID INTEGER PRIMARY KEY, T INTEGER)"
    strict = ["ALTER TABLE C ADD FOREIGN KEY (T) REFERENCES T"]
    table = f"CREATE TABLE T (ID INTEGER PRIMARY KEY, PRICE {column})"
    lab = gated(lab5, "CREATE DOMAIN MONEY AS NUMERIC(12, 2)", table, child, replica_only=strict)
    number = gate(lab, ddl)
    lab.commit("INSERT INTO C VALUES (1, 1)", "INSERT INTO T VALUES (1, 1.25)")
    stick(lab)

    forecast = lab.json("skip", number, "--yes")["forecast"]

    assert results(forecast) == {("schema_differs", subject), ("misread", "T")}
    for options in ((), with_primary(lab)):
        remedy = first_remedy(lab, *options)
        assert ("--reorder-fk" in remedy["command"], remedy["lossless"]) == (True, False)
        assert "wrong values" in remedy["doubts"][0]


def test_a_missing_table_whose_rows_may_have_an_older_layout_is_a_doubt(lab5):
    lab = lab5.create()
    lab.unpublished(PRICES)
    lab.commit("INSERT INTO T VALUES (1, 1.25)")
    lab.unpublished("ALTER TABLE T ALTER PRICE TYPE NUMERIC(16, 4)")
    stick(lab)

    assert "which layout" in first_remedy(lab, *with_primary(lab))["doubts"][0]


def test_a_row_that_cannot_be_read_is_not_forecast_to_do_no_harm(lab5):
    lab = gated(lab5, PRICES)
    lab.unpublished("ALTER TABLE T ADD NAME VARCHAR(20)")
    number = lab.commit("INSERT INTO T VALUES (1, 1, 'a')")
    lab.commit("UPDATE T SET NAME = 'b'")
    stick(lab)

    assert results(lab.json("skip", number, "--dry-run")["forecast"]) == {("unknown", "T")}


def test_each_remedy_says_whether_it_was_rehearsed(lab5):
    lab = gated(lab5, PRICES)
    gate(lab)
    stick(lab)
    remedies = lab.json("diagnose", *with_primary(lab), expect=1)["remedies"]
    assert [(remedy["rehearsed"], remedy["lossless"]) for remedy in remedies] == [(True, True), (False, False)]

    lab.commit("CREATE TABLE LATE (ID INTEGER)")
    lab.ship()

    remedy = first_remedy(lab, *with_primary(lab))
    assert (remedy["rehearsed"], "DDL" in remedy["rehearsal"]) == (False, True)


@pytest.mark.parametrize("arrived", [True, False], ids=["in the backlog", "not arrived"])
def test_a_row_that_the_primary_deletes_later_is_not_called_the_replicas_own(lab5, arrived):
    table = "CREATE TABLE T (ID INTEGER PRIMARY KEY, U INTEGER UNIQUE)"
    lab = lab5.create(table, "INSERT INTO T VALUES (1, 1)", "INSERT INTO T VALUES (2, 9)")
    lab.unpublished("UPDATE T SET U = 2 WHERE ID = 2")
    lab.commit("UPDATE T SET U = 9 WHERE ID = 1")
    stick(lab)
    lab.commit("DELETE FROM T WHERE ID = 2")
    if arrived:
        lab.ship()

    remedies = lab.json("diagnose", *with_primary(lab), *NO_WAIT, expect=1)["remedies"]

    assert not any(remedy["lossless"] for remedy in remedies)


@pytest.mark.parametrize(
    ("own", "theirs", "doubt"),
    [
        (["ALTER TABLE T ADD X INTEGER"], "ALTER TABLE T ADD X INTEGER UNIQUE", "not defined as"),
        (["CREATE SEQUENCE S"], "CREATE SEQUENCE S START WITH 1000", "not defined as"),
        (
            ["CREATE TABLE U (A INTEGER, B DATE)", "ALTER TABLE U DROP B"],
            "CREATE TABLE U (A INTEGER)",
            "not defined as",
        ),
        (["CREATE TABLE U (A INTEGER)", "INSERT INTO U VALUES (1)"], "CREATE TABLE U (A INTEGER)", "has rows already"),
    ],
    ids=["inline key", "start", "dropped last column", "rows"],
)
def test_an_existing_object_that_only_looks_the_same_is_a_doubt(lab5, own, theirs, doubt):
    lab5.create(PRICES, replica_only=own).commit(theirs)
    stick(lab5)

    assert doubt in doubts(lab5)


def test_a_trigger_of_a_table_that_the_backlog_makes_anew_is_not_left_out(lab5):
    trigger, both = "CREATE TRIGGER G FOR T BEFORE INSERT AS BEGIN END", "CREATE EXCEPTION E 'x'"
    lab = lab5.create(PRICES, trigger, replica_only=[both])
    for statement in (both, "DROP TABLE T", PRICES, trigger):
        lab.commit(statement)

    mend_losslessly(lab)

    assert lab.rows("SELECT 1 FROM RDB$TRIGGERS WHERE RDB$TRIGGER_NAME = 'G'")


def test_a_key_that_a_busy_primary_has_dropped_since_is_not_called_the_replicas_own(lab5):
    lab = lab5.create(
        "CREATE TABLE P (ID INTEGER PRIMARY KEY, DOC BLOB)", "CREATE TABLE C (P INTEGER CONSTRAINT FK REFERENCES P)"
    )
    lab.unpublished("INSERT INTO P VALUES (1, 'x')")
    lab.commit("INSERT INTO C VALUES (1)")
    stick(lab)
    lab.commit("ALTER TABLE C DROP CONSTRAINT FK")

    assert "present definitions" in doubts(lab)


def test_the_forecast_allows_for_a_value_that_stays_taken_in_an_expression_index(lab5):
    index = "CREATE UNIQUE INDEX UX ON T COMPUTED BY (ABS(PRICE))"
    lab = gated(lab5, PRICES, index, "INSERT INTO T VALUES (1, 5)")
    number = gate(lab, "DELETE FROM T")
    lab.commit("INSERT INTO T VALUES (2, -5)")
    stick(lab)

    assert results(lab.json("skip", number, "--dry-run")["forecast"]) == {("may_collide", "T")}
