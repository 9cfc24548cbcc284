"""`apply --on-conflict`"""

import pytest

STOCK = """CREATE TABLE STOCK (ID INTEGER PRIMARY KEY, CODE VARCHAR(10) UNIQUE, VERSION INTEGER,
                               NOTE BLOB SUB_TYPE TEXT)"""
KINDS = ["insert_exists", "update_missing", "update_differs", "delete_missing", "delete_differs"]


def stock(id, version=1, code="NULL", note="NULL"):
    return f"INSERT INTO STOCK VALUES ({id}, {code}, {version}, {note})"


def versions(lab):
    return dict(lab.rows("SELECT ID, VERSION FROM STOCK"))


def conflicts(lab):
    return [decision["details"] for decision in lab.json("decisions", "--action", "conflict")["decisions"]]


def diverged(lab, *local, schema=()):
    """Rows 2 to 6 are on both sides, and the control file exists."""
    lab.create(STOCK, *schema, *(stock(id) for id in range(2, 7)), replica_only=local)
    lab.commit("INSERT INTO HEARTBEAT VALUES (-1)")
    lab.wait_caught_up()
    return lab


def one_of_each(lab):
    diverged(
        lab, stock(1, 9), "DELETE FROM STOCK WHERE ID IN (2, 4)", "UPDATE STOCK SET VERSION = 9 WHERE ID IN (3, 5)"
    )


def make_one_of_each(lab):
    lab.commit(stock(1, 2))
    lab.commit("UPDATE STOCK SET VERSION = 2 WHERE ID IN (2, 3)")
    lab.commit("DELETE FROM STOCK WHERE ID IN (4, 5)")
    for version in (2, 3):  # the second meets the row as the first, in the same batch, leaves it
        lab.commit(f"UPDATE STOCK SET VERSION = {version}, NOTE = 'note {version}' WHERE ID = 6")
    lab.ship()


def test_each_conflict_is_named_and_logged_with_both_rows(lab):
    one_of_each(lab)
    with lab.paused():
        make_one_of_each(lab)
        rehearsed = lab.json("apply", "--on-conflict", "overwrite", "--dry-run")
        assert [d["details"]["conflict"] for d in rehearsed["decisions"] if d["action"] == "conflict"] == KINDS
        lab.fbreplay("apply", "--on-conflict", "overwrite", "--yes")
    found = conflicts(lab)
    assert [(each["conflict"], each["key"]) for each in found] == [(kind, {"ID": n}) for n, kind in enumerate(KINDS, 1)]
    row = {"ID": 3, "CODE": None, "NOTE": None}
    assert [found[2][side] for side in ("old", "new", "replica")] == [row | {"VERSION": n} for n in (1, 2, 9)]
    lab.assert_resumed()


@pytest.mark.parametrize(
    ("policies", "expected"),
    [
        (["discard"], {1: 9, 3: 9, 5: 9, 6: 3}),
        (["maximum:version"], {1: 9, 2: 2, 3: 9, 5: 9, 6: 3}),
        (["stop", "stock=minimum:VERSION"], {1: 2, 2: 2, 3: 2, 6: 3}),
    ],
    ids=["discard", "maximum", "minimum by table"],
)
def test_policies(lab5, policies, expected):
    one_of_each(lab5)
    with lab5.paused():
        make_one_of_each(lab5)
        lab5.fbreplay("apply", *(word for policy in policies for word in ("--on-conflict", policy)), "--yes")
    lab5.assert_resumed(equal=False)
    assert versions(lab5) == expected
    assert [each["conflict"] for each in conflicts(lab5)] == KINDS


def test_stop_keeps_the_server_from_overwriting_and_quarantine_goes_on(lab4):
    lab = diverged(lab4, "UPDATE STOCK SET VERSION = 9 WHERE ID = 3")
    with lab.paused():
        lab.commit(stock(7))
        number = lab.commit(stock(8), "UPDATE STOCK SET VERSION = 2 WHERE ID = 3")
        follower = lab.commit("DELETE FROM STOCK WHERE ID = 8")
        lab.commit(stock(9))
        lab.ship()
        stopped = lab.json("apply", "--on-conflict", "stop", "--yes", expect=1)
    assert [(f["cause"], f["transaction"]) for f in stopped["failures"]] == [("update_differs", number)]
    assert not stopped["handed_back"]
    lab.wait_stuck("appears corrupted")
    assert versions(lab) == {2: 1, 3: 9, 4: 1, 5: 1, 6: 1, 7: 1}
    assert "--on-conflict" in lab.json("diagnose", expect=1)["explanation"]

    assert lab.json("apply", "--on-conflict", "quarantine", "--yes")["skipped"] == [number, follower]
    lab.assert_resumed(equal=False)
    assert versions(lab) == {2: 1, 3: 9, 4: 1, 5: 1, 6: 1, 7: 1, 9: 1}
    assert [each["resolution"] for each in conflicts(lab)] == ["stop", "quarantine"]


def test_a_change_of_key_a_second_key_and_a_blob(lab):
    diverged(
        lab,
        "UPDATE STOCK SET VERSION = 9 WHERE ID = 2",
        stock(50, code="'taken'"),
        "UPDATE STOCK SET NOTE = 'local' WHERE ID = 60",
        schema=[stock(60, note="'shared'")],
    )
    with lab.paused():
        lab.commit("UPDATE STOCK SET ID = ID + 20 WHERE ID IN (2, 3)", stock(7, code="'taken'"))
        lab.ship()
        lab.fbreplay("apply", "--on-conflict", "discard", "--yes")
        assert versions(lab) == {2: 9, 23: 1, 4: 1, 5: 1, 6: 1, 50: 1, 60: 1}
        lab.commit("UPDATE STOCK SET VERSION = 2 WHERE ID = 60")
        lab.ship()
        lab.fbreplay("apply", "--on-conflict", "overwrite", "--yes")
    assert [(each["conflict"], each["key"]) for each in conflicts(lab)] == [
        ("update_differs", {"ID": 2}),
        ("insert_exists", {"CODE": "taken"}),
        ("update_differs", {"ID": 60}),
    ]
    lab.assert_resumed(equal=False)
    assert lab.rows("SELECT VERSION, NOTE FROM STOCK WHERE ID = 60") == [(2, "shared")]


def test_every_type_compares_equal_and_is_logged_as_the_journal_spells_it(lab):
    columns = {
        "NUMERIC(38, 4)": "-1234567890123456789012345678901234.5678",
        "DOUBLE PRECISION": "0.1e0 + 0.2e0",
        "FLOAT": "1.1",
        "DECFLOAT(34)": "'1.500'",
        "BOOLEAN": "TRUE",
        "DATE": "'2024-02-29'",
        "TIME": "'01:02:03.4567'",
        "TIMESTAMP": "'2024-02-29 01:02:03.4567'",
        "CHAR(5)": "'Ж'''",
        "VARCHAR(3000)": "LPAD('', 3000, 'ж,-')",
        "VARCHAR(9) CHARACTER SET WIN1251": "'Жук '",
        "VARBINARY(4)": "x'00FF'",
        "VARCHAR(1)": "''",
    }
    declared = ", ".join(f'"C {index}" {kind}' for index, kind in enumerate(columns))
    rows = (f"INSERT INTO WIDE VALUES ({id}, 0, {', '.join(columns.values())})" for id in (1, 2))
    table = f"CREATE TABLE WIDE (ID INTEGER PRIMARY KEY, N INTEGER, {declared})"
    diverged(lab, "UPDATE WIDE SET N = 9 WHERE ID = 2", schema=[table, *rows])
    with lab.paused():
        lab.commit("UPDATE WIDE SET N = 1")
        lab.ship()
        lab.fbreplay("apply", "--on-conflict", "overwrite", "--yes")
    (found,) = conflicts(lab)
    assert found["replica"] == found["old"] | {"ID": 2, "N": 9}
    lab.assert_resumed()


def test_a_wrong_policy_table_or_column_is_named(lab5):
    diverged(lab5)
    for rule, text in [("newest", "POLICY"), ("STOK=stop", "STOK"), ("STOCK=maximum:NOTE", "STOCK.NOTE")]:
        assert text in lab5.fbreplay("apply", "--on-conflict", rule, "--yes", expect=2).stderr


def test_a_row_that_only_an_expression_or_a_condition_collides_with(lab5):
    schema = [
        "CREATE UNIQUE INDEX ONE_CODE ON STOCK COMPUTED BY (UPPER(CODE))",
        "CREATE UNIQUE INDEX ONE_HIGH ON STOCK (VERSION) WHERE VERSION > 5 AND ID > 6",
    ]
    lab = diverged(lab5, stock(50, code="'taken'"), stock(51, 9), schema=schema)
    with lab.paused():
        lab.commit(stock(7, code="'TAKEN'"), stock(8, 9), stock(9, code="'free'"), stock(1, 9))
        lab.ship()
        lab.fbreplay("apply", "--on-conflict", "discard", "--yes")
    assert versions(lab).keys() == {1, 2, 3, 4, 5, 6, 9, 50, 51}
    assert [each["replica"]["ID"] for each in conflicts(lab)] == [50, 51]
