"""A connection that has used a table in a procedure goes on writing that format after another has altered the table."""

import pytest
from export.exporting import assert_postgresql_equals, events, export
from firebird.driver import Isolation, tpb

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


@pytest.mark.parametrize("spans_the_ddl", [False, True])
def test_a_row_with_no_key_is_found_unless_only_a_new_column_tells_it_from_another(lab5, postgresql, spans_the_ddl):
    lab = lab5.create(
        "CREATE TABLE T (ID INTEGER)", procedure("INSERT INTO T (ID) VALUES (:I)", "DELETE FROM T WHERE ID = :I ROWS 1")
    )
    application = lab.primary()
    call(application, 1)
    export(lab, "--snapshot", "--to", postgresql.url)
    early = application.transaction_manager(tpb(Isolation.READ_COMMITTED_RECORD_VERSION))
    if spans_the_ddl:
        early.begin()
    lab.commit("ALTER TABLE T ADD W INTEGER")
    lab.commit("INSERT INTO T VALUES (2, 8)", "INSERT INTO T VALUES (3, 8)")
    call(application, 2)
    call(application, 3, 1)
    export(lab, "--to", postgresql.url)
    assert_postgresql_equals(lab, postgresql)

    with early, early.cursor() as cursor:
        cursor.execute("EXECUTE PROCEDURE P(2, 1)")
        early.commit()

    assert "in a newly added column" in export(lab, "--to", postgresql.url, expect=4).stderr


def test_a_change_that_lacks_the_column_of_a_filter_stops_the_export(lab5):
    lab = lab5.create("CREATE TABLE T (ID INTEGER PRIMARY KEY, V INTEGER)", CHANGES)
    (rules := lab.root / "rules.toml").write_text('[table.T]\nkeep = { R = "EU" }')
    application = lab.primary()
    call(application, 1)
    call(application, 1, 1)
    lab.commit("ALTER TABLE T ADD R VARCHAR(5)")
    lab.commit("INSERT INTO T VALUES (2, 1, 'EU')")
    call(application, 3)
    assert [event["after"]["ID"] for event in events(lab, "--rules", rules)] == [2]

    call(application, 2, 2)

    said = export(lab, "--rules", rules, expect=2).stderr
    assert "lacks a column that the rules keep rows by" in said
    assert "a new offsets file and --snapshot" in said
    assert events(lab, "--rules", rules, "--snapshot", "--offsets", lab.root / "offsets") == []


@pytest.mark.parametrize("is_exported", [True, False], ids=["exported DDL", "earlier DDL"])
def test_a_change_that_lacks_a_column_of_the_key_stops_the_export(lab5, postgresql, is_exported):
    lab = lab5.create("CREATE TABLE T (ID INTEGER, V INTEGER)", CHANGES)
    application = lab.primary()
    call(application, 1)
    if is_exported:
        export(lab, "--snapshot", "--to", postgresql.url)
    lab.commit("ALTER TABLE T ADD K INTEGER DEFAULT 0 NOT NULL")
    lab.commit("ALTER TABLE T ADD PRIMARY KEY (K)")
    export(lab, "--snapshot", "--to", postgresql.url)

    call(application, 1, 2)

    assert "lacks a column of the key" in export(lab, "--to", postgresql.url, expect=2).stderr
    export(lab, "--to", postgresql.url, "--resnapshot", "T")
    assert_postgresql_equals(lab, postgresql)


def test_a_unique_key_on_an_added_column_stops_nothing(lab5, postgresql):
    lab = lab5.create("CREATE TABLE T (ID INTEGER, V INTEGER)", CHANGES)
    application = lab.primary()
    call(application, 1)
    export(lab, "--snapshot", "--to", postgresql.url)
    lab.commit("ALTER TABLE T ADD K INTEGER")
    lab.commit("ALTER TABLE T ADD UNIQUE (K)")
    lab.commit("INSERT INTO T VALUES (2, 1, 8)")
    for words in [(3, 0), (1, 1), (2, 2)]:
        call(application, *words)

    export(lab, "--to", postgresql.url)

    assert_postgresql_equals(lab, postgresql)
    assert [event["op"] for event in events(lab)] == ["c", "c", "c", "u", "d"]


@pytest.mark.parametrize(
    ("old", "new", "value", "is_followed"),
    [
        ("TIMESTAMP", "VARCHAR(40)", "'2020-01-02 03:04:05'", False),
        ("CHAR(3)", "VARCHAR(10)", "'a'", False),
        ("CHAR(3)", "CHAR(10)", "'a'", True),
        ("FLOAT", "DOUBLE PRECISION", "0.1", True),
    ],
)
def test_an_older_type_reaches_postgresql_only_if_it_gives_the_same_value(
    lab5, postgresql, old, new, value, is_followed
):
    lab = lab5.create(f"CREATE TABLE T (ID INTEGER PRIMARY KEY, V {old})")
    application = lab.primary()
    with application.cursor() as cursor, cursor.prepare(f"INSERT INTO T VALUES (?, {value})") as insert:
        cursor.execute(insert, [1])
        application.commit()
        lab.commit(f"ALTER TABLE T ALTER V TYPE {new}")
        export(lab, "--snapshot", "--to", postgresql.url)
        cursor.execute(insert, [2])
        application.commit()

    if not is_followed:
        assert f"in which V is {old}" in export(lab, "--to", postgresql.url, expect=2).stderr
    export(lab, "--to", postgresql.url, *(() if is_followed else ["--resnapshot", "T"]))
    assert_postgresql_equals(lab, postgresql)


def test_an_event_that_lacks_a_column_of_the_key_comes_with_a_warning(lab5):
    lab = lab5.create("CREATE TABLE T (ID INTEGER, V INTEGER)", CHANGES)
    application = lab.primary()
    call(application, 1)
    lab.commit("ALTER TABLE T ADD K INTEGER DEFAULT 0 NOT NULL")
    lab.commit("ALTER TABLE T ADD PRIMARY KEY (K)")
    words = "--keys", "--offsets", lab.root / "offsets.json", "--output", lab.root / "events.jsonl"
    assert export(lab, *words, "--snapshot").stderr.count("null key") == 0

    call(application, 1, 2)

    assert export(lab, *words).stderr.count("null key") == 1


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
    assert export(lab, "--rules", rules, *outputs[0], "--use-format", "T=3", expect=2).stdout == ""
    assert postgresql.rows("SELECT city FROM t") == [("Oslo",)]
    assert "Format 1 has the same length" in export(lab).stderr
    assert export(lab, "--reconnected", "T=3").stderr == ""
    assert "no format 4 yet" in export(lab, "--reconnected", "T=4").stderr
