"""--rules for each kind of output, and the typed changes of the library."""

import datetime as dt
import json
import random
from decimal import Decimal

import pytest
from export.exporting import events, export, handled, held_back, running, save_formats, while_running

import fbreplay
from lab import wait_for

CUSTOMER = """CREATE TABLE CUSTOMER (ID INTEGER PRIMARY KEY, REGION CHAR(4), SSN VARCHAR(20), PAY NUMERIC(9, 2),
                                     CV BLOB SUB_TYPE TEXT, NOTE BLOB SUB_TYPE TEXT)"""
RULES = """
[table.customer]
rename = "clients"
rename_columns = { id = "number" }
drop = ["ssn"]
mask = { pay = "скрыто", CV = "" }
keep = { REGION = ["EU", "US"] }
"""


def rules(lab, text):
    path = lab.root / "rules.toml"
    path.write_text(text)
    return path


def customer(id, region, pay=31337):
    return f"INSERT INTO CUSTOMER VALUES ({id}, {region}, 'secret', {pay}, 'secret', 'note {id}')"


def test_the_same_rules_for_events_kafka_and_postgresql(lab5, kafka, postgresql):
    lab = lab5.create(CUSTOMER)
    lab.commit(customer(1, "'EU'"), customer(2, "'ASIA'"), customer(3, "NULL"))
    words = "--rules", rules(lab, RULES), "--snapshot"
    outputs = [
        ("-o", lab.root / "events", "--offsets", lab.root / "for-events"),
        ("--to", kafka.url, "--no-schemas", "--offsets", lab.root / "for-kafka"),
        ("--to", postgresql.url),
    ]
    for output in outputs:
        export(lab, *words, *output)
    lab.commit(customer(4, "'US'", "NULL"), "UPDATE CUSTOMER SET PAY = 1 WHERE ID = 3")
    lab.commit("UPDATE CUSTOMER SET REGION = IIF(ID = 1, 'ASIA', 'US') WHERE ID < 3")
    lab.commit("UPDATE CUSTOMER SET REGION = 'EU' WHERE ID = 4")

    for output in outputs:
        export(lab, *words, *output)

    text = (lab.root / "events").read_text()
    messages = [json.loads(each.value) for each in kafka.messages("shop.clients") if each.value]
    for found in ([json.loads(line) for line in text.splitlines()], messages):
        assert sorted((event["op"], (event["after"] or event["before"])["number"]) for event in found) == [
            ("c", 2),
            ("c", 4),
            ("d", 1),
            ("r", 1),
            ("u", 4),
        ]
        assert {"number": 2, "REGION": "US  ", "PAY": "скрыто", "CV": "", "NOTE": "note 2"} in [
            e["after"] for e in found
        ]
        assert "secret" not in str(found) and "31337.00" not in str(found)
    assert postgresql.rows("SELECT * FROM clients ORDER BY number") == [
        (2, "US  ", "скрыто", "", "note 2"),
        (4, "EU  ", None, "", "note 4"),
    ]
    assert "--resnapshot CUSTOMER" in export(lab, "--to", postgresql.url, expect=4).stderr


def test_a_hidden_column_stays_hidden_through_ddl(lab5):
    lab = lab5.create(CUSTOMER, "CREATE TABLE TWICE (B INTEGER, A INTEGER)")
    lab.commit(customer(1, "'EU'"))
    lab.commit("ALTER TABLE CUSTOMER ALTER SSN TO TAX_ID, ADD GRADE INTEGER DEFAULT 7 NOT NULL")
    lab.commit("ALTER TABLE CUSTOMER DROP CV, DROP NOTE")

    def after(text):
        (event,) = events(lab, "--rules", rules(lab, f"[table.CUSTOMER]\n{text}"))
        return event["after"]

    assert "secret" not in str(after('drop = ["TAX_ID", "CV"]\nkeep = { GRADE = 7 }'))
    assert after('mask = ["SSN", "CV"]') == {"ID": 1, "REGION": "EU  ", "SSN": "***", "PAY": "31337.00"}
    assert events(lab, "--rules", rules(lab, "[table.CUSTOMER]\nkeep = { GRADE = 8 }")) == []
    done = export(lab, "--rules", rules(lab, '[table.CUSTOMER]\ndrop = ["TAXID"]'), expect=2)
    assert ("has no column TAXID" in done.stderr, done.stdout) == (True, "")
    lab.commit("UPDATE CUSTOMER SET PAY = 1")
    lab.commit("ALTER TABLE CUSTOMER ADD SSN VARCHAR(21)")
    lab.commit("UPDATE CUSTOMER SET SSN = 'second'")
    lab.commit("ALTER TABLE CUSTOMER ALTER SSN TO NEWEST")
    lab.commit("UPDATE CUSTOMER SET PAY = 2")
    for name, is_first_shown in (("ssn", False), ("NEWEST", True)):
        found = events(lab, "--rules", rules(lab, f"[table.CUSTOMER]\nmask = ['{name}']"))
        assert (len(found), "secret" in str(found), "second" in str(found)) == (4, is_first_shown, False)
    lab.commit("INSERT INTO TWICE VALUES (31337, 1)")
    lab.restart(paused=False)
    lab.commit("RECREATE TABLE TWICE (A INTEGER, B INTEGER)")
    guessed = export(
        lab,
        "--rules",
        rules(lab, "[table.TWICE]\nmask = ['B']"),
        "--table",
        "TWICE",
        "--use-format",
        "newest",
        expect=2,
    )
    assert ("its format is a guess" in guessed.stderr, guessed.stdout) == (True, "")


def test_a_rename_that_the_journal_does_not_show_yet(lab5):
    lab = lab5.create(CUSTOMER)
    lab.commit("INSERT INTO HEARTBEAT VALUES (1)")
    lab.commit(customer(1, "'EU'"))
    found = []

    def handler(change):
        if not found:
            lab.commit("ALTER TABLE CUSTOMER ALTER SSN TO OLD_SSN, ADD SSN INTEGER")
        found.append(change)

    handled(lab, handler, rules=str(rules(lab, "[table.CUSTOMER]\nmask = ['SSN']")))

    assert found[1].after["OLD_SSN"] == "***"


def test_a_mask_holds_from_run_to_run_and_in_a_new_copy(lab5, postgresql):
    lab = lab5.create(CUSTOMER)
    words = "--rules", rules(lab, "[table.CUSTOMER]\nmask = ['SSN', 'CV']"), "--to", postgresql.url
    export(lab, *words, "--snapshot")
    lab.commit(customer(1, "'EU'"))
    lab.cut()
    lab.commit("ALTER TABLE CUSTOMER ALTER SSN TO OLD_SSN, ADD SSN VARCHAR(20)")
    with held_back(lab):
        export(lab, *words)
    assert postgresql.rows("SELECT ssn FROM customer") == [("***",)]

    export(lab, *words, "--resnapshot", "CUSTOMER")
    assert postgresql.rows("SELECT old_ssn, ssn FROM customer") == [("***", None)]
    lab.restart(paused=False)
    lab.commit("RECREATE TABLE CUSTOMER (CV INTEGER, SSN INTEGER, ID INTEGER PRIMARY KEY)")
    lab.commit("INSERT INTO CUSTOMER VALUES (1, 2, 3)")
    with held_back(lab):
        assert "in the place of a column" in export(lab, *words, "--resnapshot", "CUSTOMER", expect=3).stderr
    export(lab, *words)
    assert postgresql.rows("SELECT * FROM customer") == [("***", "***", 3)]


@pytest.mark.parametrize(
    "steps",
    [
        ["ALTER {0} TO TMP", "ADD {0} BIGINT", "UPDATE T SET {0} = TMP", "DROP TMP"],
        ["ADD TMP BIGINT", "UPDATE T SET TMP = {0}", "DROP {0}", "ALTER TMP TO {0}"],
    ],
    ids=["the old column", "the new column"],
)
def test_a_mask_does_not_spread_through_a_temporary_name(lab5, steps):
    lab = lab5.create("CREATE TABLE T (ID INTEGER PRIMARY KEY, SSN INTEGER, PRICE INTEGER)")
    lab.commit("INSERT INTO T VALUES (1, 31337, 100)")
    for column in ("SSN", "PRICE"):
        for step in steps:
            lab.commit(("" if "UPDATE" in step else "ALTER TABLE T ") + step.format(column))
    lab.commit("INSERT INTO T (ID, SSN, PRICE) VALUES (2, 31337, 200)")

    found = events(lab, "--rules", rules(lab, "[table.T]\nmask = ['SSN']"), "--reconnected", "T=255")

    assert "31337" not in str([(event["before"], event["after"]) for event in found])
    assert found[-1]["after"] == {"ID": 2, "SSN": "***", "PRICE": 200}


@pytest.mark.parametrize("first", ["DROP R", "ALTER R TO OLD"])
def test_a_filter_does_not_pass_to_another_column(lab5, postgresql, first):
    lab = lab5.create("CREATE TABLE T (ID INTEGER PRIMARY KEY, R VARCHAR(5))")
    lab.commit("INSERT INTO T VALUES (1, 'EU')", "INSERT INTO T VALUES (2, 'EU')")
    words = "--rules", rules(lab, '[table.T]\nkeep = { r = "EU" }\ndrop = ["r"]'), "--snapshot"
    outputs = to_events, to_copy = ("--offsets", lab.root / "offsets"), ("--to", postgresql.url)
    for output in outputs:
        export(lab, *words, *output)
    lab.commit(f"ALTER TABLE T {first}")
    lab.commit("ALTER TABLE T ADD R VARCHAR(50)")
    lab.commit("DELETE FROM T WHERE ID = 1", "INSERT INTO T (ID, R) VALUES (3, 'EU')")

    for output in (*outputs, *outputs):
        assert "The rules keep rows of T by column R" in export(lab, *words, *output, expect=4).stderr

    export(lab, *words, *to_copy, "--resnapshot", "T")
    assert postgresql.rows("SELECT id FROM t") == [(3,)]
    if "OLD" in first:
        rules(lab, '[table.T]\nkeep = { OLD = "EU" }')
        assert [(event["op"], event["before"]["ID"]) for event in events(lab, *words, *to_events)] == [("d", 1)]


def test_a_filter_outlasts_a_rename_that_is_taken_back(lab5):
    lab = lab5.create("CREATE TABLE T (ID INTEGER PRIMARY KEY, R VARCHAR(5))")
    for statement in ("INSERT INTO T VALUES (1, 'EU')", "ALTER TABLE T ALTER R TO X", "DELETE FROM T"):
        lab.commit(statement)
    lab.commit("ALTER TABLE T ALTER X TO R")

    found = events(lab, "--rules", rules(lab, '[table.T]\nkeep = { R = "EU" }'))

    assert [event["op"] for event in found] == ["c", "d"]


def test_a_filter_is_not_stopped_by_the_ddl_of_an_earlier_table(lab5):
    lab = lab5.create("CREATE TABLE T (ID INTEGER, R VARCHAR(5))")
    lab.commit("ALTER TABLE T DROP R")
    lab.commit("RECREATE TABLE T (ID INTEGER, R VARCHAR(5))")
    lab.commit("INSERT INTO T VALUES (1, 'EU')")

    (event,) = events(lab, "--rules", rules(lab, '[table.T]\nkeep = { R = "EU" }'))

    assert event["after"] == {"ID": 1, "R": "EU"}


def test_a_new_table_does_not_share_the_name_that_a_rule_gives(lab5):
    lab = lab5.create("CREATE TABLE T (ID INTEGER PRIMARY KEY)")
    lab.commit("INSERT INTO T VALUES (1)")
    lab.cut()
    output = lab.root / "events"

    with running(lab, "--rules", rules(lab, '[table.T]\nrename = "U"'), "--follow", "-o", output) as process:
        while_running(process, lambda: output.exists() and output.read_text(), "the first event")
        lab.commit("CREATE TABLE U (ID INTEGER PRIMARY KEY)")
        lab.commit("INSERT INTO U VALUES (1)")
        lab.cut()
        wait_for(lambda: process.poll() is not None, "the export to stop")

    assert (process.returncode, "two tables would have the name U" in process.said()) == (2, True)
    assert output.read_text().count("\n") == 1


def test_rules_that_fit_nothing_are_refused_before_anything_is_written(lab5):
    lab = lab5.create(CUSTOMER)
    lab.commit("INSERT INTO HEARTBEAT VALUES (1)")
    formats = save_formats(lab)
    for text, said in {
        "": "has no rules",
        "[table.CUSTOMR]\ndrop = ['SSN']": "no table CUSTOMR",
        "[tables.CUSTOMER]\ndrop = ['SSN']": "Write `table`",
        "[[table]]\nname = 'CUSTOMER'": "[table.CUSTOMER]",
        "[table.CUSTOMER]\nmasks = ['SSN']": "Write `mask`",
        "[table.CUSTOMER]\ndrop = 'SSN'": "is not a list",
        "[table.CUSTOMER]\nmask = ['SNN']": "has no column SNN",
        "[table.CUSTOMER]\nmask = { PAY = 0 }": "is not text",
        "[table.CUSTOMER]\nmask = ['ID']": "in the primary key",
        "[table.CUSTOMER]\nkeep = { ID = '1' }": "cannot have the value 1",
        "[table.CUSTOMER]\nkeep = { ID = [] }": "has no values",
        "[table.CUSTOMER]\nkeep = { CV = 'a' }": "cannot be kept by that type",
        "[table.CUSTOMER]\nrename = 'HEARTBEAT'": "two tables",
        "[table.CUSTOMER]\nrename_columns = { SSN = 'PAY' }": "two columns",
        "[table.CUSTOMER]\ndrop = ['SSN']\n[table.customer]\ndrop = ['CV']": "two sets of rules",
        "version = 2": "format version 1",
        "[table.CUSTOMER]\nrename = “x”": "not valid TOML",
    }.items():
        found = []
        with pytest.raises(fbreplay.InputError) as refusal:
            fbreplay.export_changes(
                lab.cut() or [lab.archive], formats, found.append, fbreplay.ExportOptions(rules=rules(lab, text))
            )
        assert (said in refusal.value.message + refusal.value.hint, found) == (True, []), text


def test_a_handler_gets_typed_changes_and_resumes_after_its_own_error(lab5):
    lab = lab5.create("CREATE TABLE T (ID INTEGER PRIMARY KEY, N NUMERIC(9, 2), W TIME WITH TIME ZONE, B BLOB)")
    options = {"offsets": lab.root / "offsets", "ddl": True, "boundaries": True}
    lab.commit("INSERT INTO T VALUES (1, 1.5, '12:00 +02:00', x'FF')")
    inserted, _ = handled(lab, **options)
    number = lab.commit("DELETE FROM T", "CREATE SEQUENCE S")

    with pytest.raises(ZeroDivisionError):
        handled(lab, lambda _: 1 / 0, **options)
    with pytest.raises(fbreplay.InputError, match="coroutine or a generator"):
        handled(lab, lambda change: (yield change), **options)
    deleted, ddl, commit = handled(lab, **options)

    row = {"ID": 1, "N": Decimal("1.50"), "W": dt.time(12, tzinfo=dt.timezone(dt.timedelta(hours=2))), "B": b"\xff"}
    assert (inserted.operation, inserted.table, inserted.key_columns, inserted.after) == ("insert", "T", ("ID",), row)
    assert (deleted.before, deleted.after) == (row | {"B": fbreplay.Unavailable.BLOB}, None)
    assert (type(ddl), ddl.text) == (fbreplay.DdlChange, "CREATE SEQUENCE S")
    assert (type(commit), commit.transaction) == (fbreplay.Commit, number)


@pytest.mark.parametrize("seed", range(3))
def test_just_the_columns_that_ever_had_the_name_are_masked(lab5, seed):
    """Each column's values have that column's own number. There is one drop, so its name can be recovered."""
    chance = random.Random(seed)
    lab = lab5.create("CREATE TABLE T (ID INTEGER PRIMARY KEY, SSN BIGINT, A BIGINT)")
    columns = {"SSN": 1, "A": 2}
    hidden = {1}
    written = []
    for step in range(3, 15):
        free = [name for name in ("SSN", "A", "B", "C", "D") if name not in columns]
        old = chance.choice(list(columns))
        if step == 9:
            lab.commit(f"ALTER TABLE T DROP {old}")
            del columns[old]
        elif len(free) > 1 and chance.random() < 0.3:
            lab.commit(f"ALTER TABLE T ADD {free[0]} BIGINT")
            columns[free[0]] = step
        else:
            new = chance.choice(free)
            lab.commit(f"ALTER TABLE T ALTER {old} TO {new}")
            columns[new] = columns.pop(old)
        hidden.add(columns.get("SSN"))
        lab.commit(f"INSERT INTO T (ID, {', '.join(columns)}) VALUES {(step, *columns.values())}")
        written.append((step, dict(columns)))

    found = events(lab, "--rules", rules(lab, "[table.T]\nmask = ['SSN']"), "--reconnected", "T=255")

    assert [event["after"] for event in found] == [
        {"ID": id} | {name: "***" if number in hidden else number for name, number in row.items()}
        for id, row in written
    ]
