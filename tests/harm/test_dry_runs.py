"""A dry run changes nothing, not even what no rollback takes back."""

from harm.steps import fetching, gate, gated
from lab.sql import PASSWORD, USER
from shop import stick


def test_a_copy_does_not_reach_the_servers_security_database(lab):
    gate(gated(lab))
    stick(lab)
    lab.commit("CREATE GLOBAL MAPPING M USING PLUGIN SRP FROM USER U1 TO USER U2")
    lab.unpublished("DROP GLOBAL MAPPING M")  # here the primary has the same security database
    lab.ship()
    rehearsal = (*fetching(lab), "--dry-run", "--on-copy")

    hint = lab.json(*rehearsal, expect=4)["error"]["hint"]
    lab.fbreplay(*rehearsal, *hint.rstrip(".").split()[-2:])

    assert lab.rows("SELECT 1 FROM SEC$GLOBAL_AUTH_MAPPING") == []


def test_sql_does_not_reach_an_external_table(lab5, tmp_path):
    with (lab5.root / "firebird.conf").open("a") as config:
        print(f"ExternalFileAccess = Restrict {lab5.root}", file=config)
    lab = lab5.create(
        f"CREATE TABLE EXT EXTERNAL FILE '{lab5.root}/ext.dat' (N CHAR(3))",
        "INSERT INTO EXT VALUES ('old')",
        "CREATE PROCEDURE P AS BEGIN INSERT INTO EXT VALUES ('new'); END",
    )
    lab.assert_resumed()
    file = tmp_path / "fix.sql"

    for text in ("INSERT INTO EXT VALUES ('new');", "EXECUTE PROCEDURE P;"):
        file.write_text(text)
        lab.fbreplay("apply", "--run-sql", file, "--dry-run", expect=1)
        lab.fbreplay("apply", "--run-sql", file, "--dry-run", "--on-copy", expect=4)

    assert len(lab.rows("SELECT * FROM EXT")) == 1


def test_sql_does_not_step_a_sequence_through_a_computed_column_and_a_view(lab5, tmp_path):
    lab = lab5.create(
        "CREATE SEQUENCE S",
        "CREATE VIEW V AS SELECT NEXT VALUE FOR S AS N FROM RDB$DATABASE",
        "CREATE TABLE T (A BIGINT, DRAWN COMPUTED BY ((SELECT N FROM V)))",
        "INSERT INTO T (A) VALUES (1)",
    )
    lab.assert_resumed(equal=False)
    (tmp_path / "fix.sql").write_text("UPDATE T SET A = DRAWN;")
    before = lab.sequences()

    lab.fbreplay("apply", "--run-sql", tmp_path / "fix.sql", "--dry-run", expect=1)

    assert lab.sequences() == before


def test_a_copy_does_not_fire_a_trigger_that_connects_to_another_database(lab4, tmp_path):
    other = f"EXTERNAL '{lab4.primary_dsn}' AS USER '{USER}' PASSWORD '{PASSWORD}'"
    audit = f"EXECUTE STATEMENT 'INSERT INTO LOG VALUES (1)' ON {other};"
    tables = ("CREATE TABLE T (N INTEGER)", "CREATE TABLE LOG (N INTEGER)", "INSERT INTO T VALUES (1)")
    lab = lab4.create(*tables, f"CREATE TRIGGER AUDIT FOR T AFTER DELETE AS BEGIN {audit} END")
    lab.assert_resumed()
    (tmp_path / "fix.sql").write_text("DELETE FROM T;")

    lab.fbreplay("apply", "--run-sql", tmp_path / "fix.sql", "--dry-run", "--on-copy", expect=4)

    assert lab.rows("SELECT * FROM LOG", on="primary") == []
