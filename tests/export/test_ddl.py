"""Formats that change within the exported range."""

import subprocess

import pytest
from cli.running import FBREPLAY
from export.exporting import Copy, events, export, handled, held_back, save_formats

from fbreplay.sql.ddl import Ddl
from lab import wait_for


def afters(lab, *words):
    return [event["after"] for event in events(lab, *words)]


def test_each_row_is_read_and_named_as_of_its_time(lab):
    lab.create(
        "CREATE TABLE T (ID INTEGER NOT NULL, PRICE NUMERIC(15, 0), CODE INTEGER NOT NULL)",
        "CREATE DOMAIN MONEY NUMERIC(18, 2)",
    )
    copy, earlier = Copy(lab), save_formats(lab)
    for statement in (
        "INSERT INTO T VALUES (1, 125, 7)",
        "ALTER TABLE T ALTER PRICE TYPE MONEY",  # the same length, another scale
        "INSERT INTO T VALUES (1, 1.25, 8)",
        "ALTER TABLE T ADD DRAFT FLOAT",
        "UPDATE T SET DRAFT = CODE WHERE CODE = 8",
        "ALTER TABLE T DROP CODE",
        'ALTER TABLE T ALTER COLUMN DRAFT TO "CODE"',
        "DELETE FROM T WHERE PRICE = 125",
        "ALTER TABLE T ADD PRIMARY KEY (ID)",
        "INSERT INTO T VALUES (2, 2.5, 0.5)",
    ):
        lab.commit(statement)

    assert afters(lab) == [
        {"ID": 1, "PRICE": "125", "CODE": 7},
        {"ID": 1, "PRICE": "1.25", "CODE": 8},
        {"ID": 1, "PRICE": "1.25", "CODE": 8, "DRAFT": 8.0},
        None,
        {"ID": 2, "PRICE": "2.50", "CODE": 0.5},
    ]
    stale = export(lab, "--formats", earlier, expect=2)
    assert ("may not describe the table" in stale.stderr, stale.stdout.count("\n")) == (True, 1)
    copy.run()
    copy.assert_equal()


def test_what_the_range_cannot_tell_is_asked(lab5):
    lab = lab5.create(
        "CREATE TABLE P (V NUMERIC(15, 0))", "CREATE TABLE R (A INTEGER)", "CREATE TABLE GONE (A INTEGER)"
    )
    for statement in (*(f"INSERT INTO {table} VALUES (125)" for table in ("P", "R", "GONE")), "DROP TABLE GONE"):
        lab.commit(statement)
    lab.commit("RECREATE TABLE R (B FLOAT)")
    lab.commit("INSERT INTO R VALUES (0.5)")
    lab.unpublished("ALTER TABLE P ALTER V TYPE NUMERIC(18, 2)")

    assert "formats 2 and 1 share its length" in export(lab, expect=2).stderr
    assert afters(lab, "--table", "p", "--use-format", "p=1") == [{"V": "125"}]
    assert afters(lab, "--table", "p", "--use-format", "newest") == [{"V": "1.25"}]
    warned, skipped = (export(lab, "--on-error", choice) for choice in ("warn", "skip"))
    assert [line.split(" (")[0] for line in warned.stderr.splitlines()] == [
        *(f"Warning: Left out the insert in {table}" for table in ("P", "R", "GONE")),
        skipped.stderr.strip(),
    ]
    assert '"after":{"B":0.5}' in skipped.stdout
    assert (skipped.stdout.count("\n"), skipped.stderr.endswith("left out: 3.\n")) == (1, True)


def test_a_change_of_type_that_leaves_the_storage_or_that_a_domain_makes(lab5):
    lab = lab5.create("CREATE TABLE T (V NUMERIC(12, 2))", "CREATE DOMAIN PRICE NUMERIC(15, 2)")
    lab.unpublished("ALTER TABLE T ALTER V TYPE NUMERIC(16, 4)")
    snapshot = "--snapshot", "--offsets", lab.root / "offsets", "--table", "T"
    export(lab, *snapshot)
    for statement in (
        "INSERT INTO T VALUES (123.45)",
        "ALTER TABLE T ALTER V TYPE NUMERIC(18, 4)",
        "CREATE TABLE D (V PRICE)",
        "INSERT INTO D VALUES (123.45)",
        "ALTER DOMAIN PRICE TYPE NUMERIC(18, 5)",
        "INSERT INTO D VALUES (6.7891)",
    ):
        lab.commit(statement)

    assert afters(lab, *snapshot) == [{"V": "123.4500"}]
    assert "Their values are wrong if" in export(lab, "--table", "T").stderr
    assert "formats 2 and 1 share its length" in export(lab, "--table", "D", expect=2).stderr
    assert afters(lab, "--table", "D", "--on-error", "skip") == [{"V": "6.78910"}]


def test_formats_that_fit_by_chance_are_not_taken(lab5):
    lab = lab5.create(
        "CREATE DOMAIN PRICE NUMERIC(12, 2)",
        "CREATE TABLE NULLS (ID INTEGER, A INTEGER)",
        "CREATE TABLE SCALED (V PRICE)",
        "CREATE TABLE ANEW (V NUMERIC(9, 2))",
    )
    export(lab, "--snapshot", "--offsets", lab.root / "offsets")
    for statement in (
        "ALTER DOMAIN PRICE TYPE NUMERIC(16, 4)",
        *(f"INSERT INTO {row}" for row in ("NULLS VALUES (1, 5)", "SCALED VALUES (123.45)", "ANEW VALUES (123.45)")),
        "ALTER TABLE NULLS DROP A, ADD B INTEGER",
        "ALTER TABLE NULLS DROP B, ADD C INTEGER",
        "ALTER TABLE SCALED ALTER V TYPE NUMERIC(18, 4)",
    ):
        lab.commit(statement)
    lab.cut()
    lab.restart(paused=False)
    lab.commit("RECREATE TABLE ANEW (V NUMERIC(9, 4))")

    with held_back(lab):
        done = export(lab, "--offsets", lab.root / "offsets", "--on-error", "warn")

    assert (done.stdout, "left out: 3." in done.stderr, "made the table anew" in done.stderr) == ("", True, True)


def test_a_format_that_may_be_of_the_other_table_of_that_name_is_used_only_with_a_warning(lab5):
    lab = lab5.create("CREATE TABLE T (A INTEGER, B INTEGER)")
    saved = "--formats", save_formats(lab)
    lab.commit("INSERT INTO T VALUES (1, 2)")
    lab.commit("RECREATE TABLE T (B INTEGER, A INTEGER)")
    lab.commit("INSERT INTO T VALUES (3, 4)")

    assert "drops or recreates the table" in export(lab, *saved, expect=2).stderr
    for formats in ((), saved):
        assert export(lab, *formats, "--use-format", "T=1").stderr.count("get wrong values") == 1


def test_ddl_that_has_not_arrived_makes_no_wrong_format_fit(lab5):
    lab = lab5.create(
        "CREATE DOMAIN PRICE NUMERIC(12, 2)",
        "CREATE TABLE SCALED (V NUMERIC(12, 2))",
        "CREATE TABLE ANEW (V NUMERIC(9, 2))",
    )
    export(lab, "--snapshot", "--offsets", lab.root / "offsets")
    lab.commit("ALTER TABLE SCALED ALTER V TYPE PRICE")
    lab.commit("INSERT INTO SCALED VALUES (51.5)", "INSERT INTO ANEW VALUES (51.5)")
    lab.restart(paused=False)
    lab.commit("RECREATE TABLE ANEW (V NUMERIC(9, 4))")
    lab.cut()
    lab.commit("ALTER DOMAIN PRICE TYPE NUMERIC(16, 4)", "ALTER TABLE ANEW ALTER V TO W")

    with held_back(lab):
        done = export(lab, "--offsets", lab.root / "offsets", "--on-error", "skip")

    assert (done.stdout, "left out: 2." in done.stderr) == ("", True)


def test_more_ddl_while_a_batch_is_written_does_not_stop_it(lab5):
    lab = lab5.create("CREATE TABLE T (ID INTEGER)")
    lab.commit("ALTER TABLE T ADD V INTEGER")
    lab.commit("INSERT INTO HEARTBEAT VALUES (1)", "INSERT INTO T VALUES (1, 2)")
    found = []

    def handler(change):
        if not found:
            lab.commit("ALTER TABLE T ALTER V TYPE BIGINT")
        found.append(change.after)

    handled(lab, handler)

    assert found[1] == {"ID": 1, "V": 2}


def test_changes_of_domains_that_leave_no_doubt_stop_nothing(lab5):
    lab = lab5.create(
        "CREATE DOMAIN UNUSED VARCHAR(5)",
        "CREATE DOMAIN PRICE NUMERIC(12, 2)",
        "CREATE TABLE WIDER (V NUMERIC(12, 2))",
        "CREATE TABLE ANEW (V INTEGER)",
    )
    words = "--snapshot", "--offsets", lab.root / "offsets"
    export(lab, *words)
    for statement in (
        "RECREATE TABLE ANEW (V PRICE)",
        "ALTER DOMAIN PRICE TO AMOUNT",
        "INSERT INTO ANEW VALUES (1.25)",
        "ALTER DOMAIN UNUSED TYPE VARCHAR(9)",
        "INSERT INTO WIDER VALUES (2.25)",
        "ALTER TABLE WIDER ALTER V TYPE NUMERIC(18, 4)",
    ):
        lab.commit(statement)

    assert afters(lab, *words) == [{"V": "1.25"}, {"V": "2.25"}]


@pytest.mark.parametrize("change", ["A TYPE CHAR(5)", "A TO C"])
def test_a_key_that_changes_its_bytes_is_warned_of(lab5, change):
    lab = lab5.create("CREATE TABLE T (A CHAR(2) NOT NULL, B CHAR(2))", "CREATE UNIQUE INDEX U ON T (A)")
    lab.commit("INSERT INTO HEARTBEAT VALUES (1)", "ALTER TABLE T ALTER B TYPE CHAR(5)")
    assert export(lab, "--keys").stderr == ""

    lab.commit(f"ALTER TABLE T ALTER {change}")

    assert "a compacted topic can keep deleted rows" in export(lab, "--keys").stderr
    assert export(lab).stderr == export(lab, "--keys", "--exclude-table", "T").stderr == ""


def test_following_a_primary_through_its_ddl(lab5):
    lab = lab5.create("CREATE TABLE T (V NUMERIC(15, 0))")
    copy, offsets = Copy(lab), lab.root / "offsets.json"
    words = ["export", lab.archive, "-d", lab.primary_dsn, "--format", "sql", "--offsets", offsets, "-o", copy.script]

    def shown(text):
        lab.cut()
        wait_for(lambda: process.poll() or (copy.script.exists() and text in copy.script.read_text()), text)

    with subprocess.Popen([*FBREPLAY, *words, "--follow"], env=lab.environment) as process:
        try:
            lab.commit("INSERT INTO T VALUES (125)")
            shown("(125)")
            lab.commit("ALTER TABLE T ALTER V TYPE NUMERIC(18, 2)")
            lab.commit("INSERT INTO T VALUES (1.5)")
            shown("(1.50)")
        finally:
            process.kill()
    lab.commit("INSERT INTO T VALUES (2.5)")
    lab.cut()
    lab.fbreplay(*words, where=False)

    lab.tool("isql", "-q", "-i", copy.script, copy.dsn)
    copy.assert_equal()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('alter /* table x */ table "a""b" drop c, drop constraint k', [('a"b', "drop", "C"), ('a"b', "keys", "")]),
        ("ALTER TABLE T ADD A COMPUTED (1), ADD B INT DEFAULT ', ADD C' CHECK (B IN (1, 2))", [("T", "add", "B")]),
        ("ALTER TABLE T ALTER A SET DEFAULT 1, ALTER B POSITION 2, ALTER C DROP NOT NULL", []),
        ("CREATE TABLE T (A INT[1:2, 1:2], UNIQUE (A)) DISABLE PUBLICATION", [("T", "create", ""), ("T", "add", "A")]),
        ("CREATE UNIQUE DESC INDEX I ON T (A)", [("T", "keys", "")]),
        ("CREATE PROCEDURE P AS BEGIN EXECUTE STATEMENT 'DROP TABLE T'; END", []),
        ("ALTER TABLE", []),
    ],
)
def test_effects(text, expected):
    assert [effect[:3] for effect in Ddl(text).effects] == expected
