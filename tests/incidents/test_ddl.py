"""DDL that the primary ran, and the replica refuses."""

import pytest

from lab import run
from shop import evidence, numbers, order, stick, strict_shop, tally


@pytest.mark.parametrize(
    "statement", ["CREATE TABLE EXTRA (ID INTEGER PRIMARY KEY)", "ALTER TABLE ITEM ADD EXTRA INTEGER"]
)
def test_an_object_that_exists_is_left_out_and_the_rows_are_kept(lab, statement):
    strict_shop(lab, replica_only=[statement])
    number = lab.commit(tally(1), "CREATE SEQUENCE INNOCENT", statement, tally(2))
    lab.commit(tally(3))
    stick(lab)
    before = evidence(lab)[:3]  # each try of the server's own steps the counters behind generated names

    found = lab.json("diagnose", "--primary", lab.primary_dsn, expect=1)
    remedy = found["remedies"][0]
    rehearsed = lab.json(*remedy["command"][1:], "--dry-run", "--on-copy", where=False)

    assert (found["state"], found["cause"], found["transaction"]) == ("stuck", "ddl_failed", number)
    assert (found["operation"]["sql"], found["reproduced"], remedy["lossless"]) == (statement, False, True)
    assert not any("--run-sql" in other["command"] for other in found["remedies"])
    assert (rehearsed["outcome"], evidence(lab)[:3]) == ("would_apply", before)
    lab.run_remedy(remedy)
    lab.assert_resumed()


def test_a_script_that_ran_on_both_sides_takes_one_command(lab5):
    both = ["CREATE TABLE A (I INT)", 'CREATE SEQUENCE "b"', "CREATE INDEX C ON A (I)", "ALTER TABLE ITEM ADD D INT"]
    lab = strict_shop(lab5, replica_only=both)
    lab.commit(*both[:2])
    lab.commit(*both[2:], tally(1))
    lab.commit("DROP TABLE A")
    lab.commit("CREATE TABLE A (I INT, J INT)")
    lab.commit("INSERT INTO A VALUES (1, 2)")
    stick(lab)

    remedy = lab.json("diagnose", expect=1)["remedies"][0]

    assert remedy["command"].count("--skip-op") == 4
    lab.run_remedy(remedy)
    lab.assert_resumed()


def test_a_second_failure_in_the_transaction_joins_the_next_remedy(lab5):
    drops = ["DROP SEQUENCE TICKET", "DROP TABLE ITEM"]
    lab = strict_shop(lab5, replica_only=drops)
    lab.commit(*drops, tally(1))
    stick(lab)

    for expect in (1, 0):
        lab.run_remedy(lab.json("diagnose", expect=1)["remedies"][0], expect=expect)

    lab.assert_resumed()


def test_a_table_that_exists_with_other_columns_is_not_called_harmless(lab5):
    lab = strict_shop(lab5, replica_only=["CREATE TABLE PAIR (B INTEGER, A INTEGER)"])
    lab.commit("CREATE TABLE PAIR (A INTEGER, B INTEGER)")
    stick(lab)

    found = lab.json("diagnose", "--primary", lab.primary_dsn, expect=1)

    assert [remedy["lossless"] for remedy in found["remedies"]] == [False, False]
    assert "Field id 0 is A INTEGER on the primary, and B INTEGER on the replica." in found["notes"]


def test_a_grant_made_under_the_admin_role(lab4):
    lab = strict_shop(lab4, "CREATE USER DEPUTY PASSWORD 'deputy'", "GRANT RDB$ADMIN TO DEPUTY")
    deputy = lab.primary("DEPUTY", "deputy", role="RDB$ADMIN")
    number = run(deputy, tally(1), "GRANT SELECT ON ORDERS TO CLERK", "GRANT DELETE ON ORDERS TO CLERK")
    deputy.commit()
    run(deputy, "REVOKE DELETE ON ORDERS FROM CLERK")
    deputy.commit()
    stick(lab)

    found = lab.json("diagnose", expect=1)

    assert (found["state"], found["cause"], found["transaction"]) == ("stuck", "ddl_failed", number)
    assert found["operation"]["sql"] == "GRANT SELECT ON ORDERS TO CLERK"
    rehearsed = lab.json(*found["remedies"][0]["command"][1:], "--dry-run", "--on-copy", where=False)
    assert (rehearsed["outcome"], found["remedies"][0]["lossless"]) == ("would_apply", True)
    lab.run_remedy(found["remedies"][0])
    lab.assert_resumed()
    grants = "SELECT TRIM(RDB$GRANTOR), TRIM(RDB$PRIVILEGE) FROM RDB$USER_PRIVILEGES WHERE RDB$USER = 'CLERK'"
    assert lab.rows(grants) == lab.rows(grants, on="primary") == [("DEPUTY", "S")]


@pytest.mark.parametrize(
    "statement", ["ALTER TABLE ITEM ALTER ORDER_ID SET NOT NULL", "CREATE UNIQUE INDEX BY_NAME ON ITEM (NAME)"]
)
def test_ddl_that_fails_at_commit_over_the_replicas_own_rows(lab, statement):
    own = [f"INSERT INTO ITEM (ID, NAME) VALUES ({id}, 'twin')" for id in (77, 78)]
    strict_shop(lab, order(1), "INSERT INTO ITEM (ID, ORDER_ID) VALUES (1, 1)", replica_only=own)
    number = lab.commit(tally(1), statement, "CREATE SEQUENCE INNOCENT")
    lab.commit(tally(2))
    stick(lab)

    found = lab.json("diagnose", "--primary", lab.primary_dsn, expect=1)

    assert (found["state"], found["cause"], found["transaction"]) == ("stuck", "ddl_failed", number)
    assert (found["operation"]["sql"], found["remedies"][0]["lossless"]) == (statement, True)
    rehearsed = lab.json(*found["remedies"][0]["command"][1:], "--dry-run", "--on-copy", where=False)
    assert (rehearsed["outcome"], numbers(lab, "SELECT ID FROM ITEM")) == ("would_apply", [1, 77, 78])
    lab.run_remedy(found["remedies"][0])
    lab.assert_resumed()


def test_without_the_primary_such_ddl_is_left_out(lab):
    strict_shop(lab, replica_only=["INSERT INTO ITEM (ID) VALUES (77)"])
    lab.commit(tally(1), "ALTER TABLE ITEM ALTER ORDER_ID SET NOT NULL")
    stick(lab)

    remedy = lab.json("diagnose", expect=1)["remedies"][0]

    assert ("--skip-op" in remedy["command"], remedy["lossless"]) == (True, False)
    lab.run_remedy(remedy)
    lab.assert_resumed(equal=False)
    assert (numbers(lab), numbers(lab, "SELECT ID FROM ITEM")) == ([1], [77])
