"""A connection that has used a table in a procedure goes on writing that format after another has altered the table."""

import pytest
from export.exporting import assert_postgresql_equals, events, export

from lab import run


def procedure(*statements):
    """P(I, N) runs the statement with number N."""
    body = " ".join(f"IF (N = {n}) THEN {text};" for n, text in enumerate(statements))
    return f"CREATE PROCEDURE P (I INTEGER, N INTEGER) AS BEGIN {body} END"


def call(application, id, statement=0):
    run(application, f"EXECUTE PROCEDURE P({id}, {statement})")
    application.commit()


CHANGES = procedure(
    "INSERT INTO T (ID, V) VALUES (:I, 1)", "UPDATE T SET V = 2 WHERE ID = :I", "DELETE FROM T WHERE ID = :I"
)


@pytest.mark.parametrize("added", ["W INTEGER DEFAULT 3", "W INTEGER DEFAULT 3 NOT NULL"])
def test_an_added_column_is_followed(lab, postgresql, added):
    lab.create("CREATE TABLE T (ID INTEGER PRIMARY KEY, V INTEGER)", CHANGES)
    application = lab.primary()
    call(application, 1)
    export(lab, "--snapshot", "--to", postgresql.url)
    lab.commit(f"ALTER TABLE T ADD {added}")
    lab.commit("INSERT INTO T VALUES (2, 1, 8)", "INSERT INTO T VALUES (3, 1, 8)")
    for id, statement in ((4, 0), (1, 1), (2, 1), (3, 2)):
        call(application, id, statement)

    export(lab, "--to", postgresql.url)

    assert_postgresql_equals(lab, postgresql)
    assert events(lab)[3]["after"] == {"ID": 4, "V": 1}
    assert "reconnect any application" in export(lab, "--format", "sql", expect=2).stderr


def test_a_row_with_no_key_is_not_found_by_a_part_of_its_values(lab5, postgresql):
    lab = lab5.create(
        "CREATE TABLE T (ID INTEGER)", procedure("INSERT INTO T (ID) VALUES (:I)", "DELETE FROM T WHERE ID = :I ROWS 1")
    )
    application = lab.primary()
    call(application, 1)
    export(lab, "--snapshot", "--to", postgresql.url)
    lab.commit("ALTER TABLE T ADD W INTEGER")
    lab.commit("INSERT INTO T VALUES (2, 8)")
    call(application, 2)
    export(lab, "--to", postgresql.url)
    assert_postgresql_equals(lab, postgresql)

    call(application, 2, 1)

    assert "lacks some of its values" in export(lab, "--to", postgresql.url, expect=2).stderr


def test_an_older_format_of_the_same_length_shows_no_hidden_value(lab, postgresql):
    lab.create(
        "CREATE TABLE T (ID INTEGER PRIMARY KEY, OLD VARCHAR(20), SSN VARCHAR(20), CITY VARCHAR(20))",
        procedure("INSERT INTO T (ID, SSN, CITY) VALUES (:I, 'secret', 'Oslo')"),
    )
    (rules := lab.root / "rules.toml").write_text('[table.T]\nmask = ["SSN"]')
    outputs = ("--offsets", lab.root / "offsets"), ("--to", postgresql.url)
    application = lab.primary()
    call(application, 1)
    lab.commit("ALTER TABLE T DROP OLD")
    lab.commit("ALTER TABLE T ADD NOTE VARCHAR(20)")
    for output in outputs:
        export(lab, "--rules", rules, "--snapshot", *output)
    lab.commit("INSERT INTO T VALUES (2, 'secret', 'Bergen', NULL)")
    assert "--reconnected T=3" in export(lab, "--rules", rules, *outputs[0], expect=2).stderr
    (event,) = events(lab, "--rules", rules, *outputs[0], "--reconnected", "t=3")
    assert event["after"] == {"ID": 2, "SSN": "***", "CITY": "Bergen", "NOTE": None}

    call(application, 3)

    for output in outputs:
        done = export(lab, "--rules", rules, *output, "--reconnected", "T=2", expect=2)
        assert (done.stdout, "bytes of a hidden column" in done.stderr) == ("", True)
    assert postgresql.rows("SELECT city FROM t") == [("Oslo",)]
    assert "Format 1 has the same length" in export(lab).stderr
    assert export(lab, "--reconnected", "T=3").stderr == ""
