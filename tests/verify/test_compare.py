"""What counts as a difference, on a replica that has caught up."""

from shop import item, order, strict_shop, tally
from verify.steps import fix, keys, lose, rows, verify

NEARLY_EQUAL = [
    ("DOUBLE PRECISION", "0.3e0", "0.1e0 + 0.2e0"),
    ("DOUBLE PRECISION", "0e0", "-1e0 * 0e0"),
    ("FLOAT", "16777214", "16777215"),
    ("VARCHAR(9)", "'a'", "'a '"),
    ("VARCHAR(9)", "''", "NULL"),
    ("VARCHAR(9) COLLATE UNICODE_CI_AI", "'é'", "'E'"),
    ("VARCHAR(8191)", "'a'", "'a '"),
    ("CHAR(3)", "'ж'", "'Ж'"),
    ("VARBINARY(4)", "x'00'", "x'0000'"),
    ("VARCHAR(4) CHARACTER SET NONE", "x'FE'", "x'FF'"),
    ("DECFLOAT(16)", "'1.0'", "'1.00'"),
    ("NUMERIC(38, 2)", "-123456789012345678901234567890123456.78", "-123456789012345678901234567890123456.79"),
    ("TIMESTAMP", "'2024-01-01 10:00:00.0001'", "'2024-01-01 10:00:00.0002'"),
    ("TIME WITH TIME ZONE", "'10:00 +01:00'", "'11:00 +02:00'"),
    ("TIMESTAMP WITH TIME ZONE", "'2024-01-01 10:00 +01:00'", "'2024-01-01 10:00 Europe/Paris'"),
    (
        "TIMESTAMP WITH TIME ZONE",
        "TIMESTAMP '2024-10-27 00:30 UTC' AT TIME ZONE 'Europe/Paris'",
        "TIMESTAMP '2024-10-27 01:30 UTC' AT TIME ZONE 'Europe/Paris'",
    ),
    ("TIMESTAMP WITH TIME ZONE", "'2024-01-01 10:00:00.0001 UTC'", "'2024-01-01 10:00:00.0002 UTC'"),
    ("BOOLEAN", "FALSE", "NULL"),
    ("BLOB SUB_TYPE TEXT CHARACTER SET WIN1251", "'жук'", "'жук '"),
    ("BLOB", "NULL", "''"),
]


def test_values_that_sql_takes_for_equal_differ(lab):
    columns = ", ".join(f"C{n} {type}" for n, (type, _, _) in enumerate(NEARLY_EQUAL))
    lab.create(f"CREATE TABLE T (ID INTEGER PRIMARY KEY, {columns})")
    lab.commit(rows(len(NEARLY_EQUAL), f"INSERT INTO T VALUES (:I - 1, {', '.join(v for _, v, _ in NEARLY_EQUAL)})"))
    lab.wait_caught_up()
    assert verify(lab, expect=0)["rows"] == len(NEARLY_EQUAL)
    lose(lab, *(f"UPDATE T SET C{n} = {value} WHERE ID = {n}" for n, (_, _, value) in enumerate(NEARLY_EQUAL)))

    found = verify(lab)

    shown = {each["key"]["ID"]: list(each["primary"]) for each in found["differences"]}
    assert not found["undecided"], found["undecided"][0]["explanation"]
    assert shown == {n: [f"C{n}"] for n in range(len(NEARLY_EQUAL))}
    verify(lab, "--fix", "--yes", expect=0)
    verify(lab, expect=0)
    lab.assert_resumed(equal=False)  # the driver cannot read all of these values


def test_keys_of_every_shape_and_none(lab):
    odd = '"it\'s ""odd"" [b]"'
    wide = ", ".join(f"C{n} VARCHAR(12)" for n in range(900))
    lab.create(
        f'CREATE TABLE {odd} ("a b" VARCHAR(9) COLLATE UNICODE_CI, N INTEGER, A CHAR(1), B CHAR(1), UNIQUE ("a b", N))',
        f"CREATE TABLE WIDE (ID DOUBLE PRECISION PRIMARY KEY, {wide})",
        "CREATE TABLE BAG (A VARCHAR(3), B VARCHAR(3), NOTE BLOB)",
        *(f"INSERT INTO {odd} VALUES ({row})" for row in ("'k', 1, 'x', 'y'", "'k', 2, 'y', 'x'", "'m', 1, '', ''")),
        *[f"INSERT INTO {odd} VALUES (NULL, NULL, 'n', 'n')"] * 3,
        "INSERT INTO WIDE (ID) VALUES (1.5)",
        "INSERT INTO BAG VALUES ('a,', 'b', 'note')",
    )
    lose(
        lab,
        f"UPDATE {odd} SET A = B, B = A WHERE \"a b\" = 'k'",
        f"UPDATE {odd} SET \"a b\" = 'M' WHERE \"a b\" = 'm'",
        f"DELETE FROM {odd} WHERE N IS NULL ROWS 2",
        "UPDATE WIDE SET C899 = ''",
        "UPDATE BAG SET A = 'a', B = ',b'",
        *["INSERT INTO BAG VALUES ('2', '2', NULL)"] * 2,
    )

    found = verify(lab)

    name = 'it\'s "odd" [b]'
    assert set(keys(found)) == {
        (name, "changed", "k", 1),
        (name, "changed", "k", 2),
        (name, "extra", "m", 1),
        (name, "missing", "M", 1),
        (name, "extra", None, None, "n", "n"),
        ("WIDE", "changed", 1.5),
        ("BAG", "extra", "a,", "b", "(blob)"),
        ("BAG", "missing", "a", ",b", "(blob)"),
        ("BAG", "missing", "2", "2", None),
    }
    assert sorted(each["copies"] for each in found["differences"])[-3:] == [1, 2, 2]
    assert keys(verify(lab, "--table", "wide")) == [("WIDE", "changed", 1.5)]
    fix(lab)


def test_dialect_1(lab):
    lab.create(
        "CREATE TABLE T (DAY_ DATE NOT NULL PRIMARY KEY, PRICE NUMERIC(15, 2), NOTE BLOB SUB_TYPE TEXT)",
        "CREATE GENERATOR G",
        "INSERT INTO T VALUES ('2024-01-01 10:00', 1.001, 'a')",
        "CREATE TABLE U (ID INTEGER NOT NULL PRIMARY KEY)",
        dialect=1,
    )
    lose(
        lab,
        "UPDATE T SET PRICE = 1.002",
        "INSERT INTO T VALUES ('2024-01-02', GEN_ID(G, 5), 'b')",
        "INSERT INTO U VALUES (-7)",
    )
    lab.stop()  # no attachment is left that could still journal those numbers
    lab.start()

    assert [kind for _, kind, _ in keys(verify(lab))] == ["changed", "missing", "missing", "sequence"]
    fix(lab)


def test_many_ranges_and_more_differences_than_are_listed(lab5):
    lab5.create(
        "CREATE TABLE T (CODE VARCHAR(9) CHARACTER SET WIN1251 NOT NULL PRIMARY KEY COLLATE PXW_CYRL, N INTEGER)",
        rows(41_000, "INSERT INTO T VALUES ('ж''' || (100000 + :I), :I)"),
    )
    lose(lab5, "DELETE FROM T WHERE N IN (1, 20000, 20001, 41000)", "UPDATE T SET N = 0 WHERE MOD(N, 37) = 5")

    found = verify(lab5, "--limit", 4)

    assert found["rows"] == 40_996 + 1  # and a heartbeat
    assert {each["kind"]: each["count"] for each in found["difference_counts"]} == {"extra": 4, "changed": 1108}
    assert [key[2] for key in keys(found)[4:]] == ["ж'100001", "ж'120000", "ж'120001", "ж'141000"]
    assert fix(lab5)["fix"]["quarantined"] == [1, 2]


def test_rows_that_an_index_sorts_wrongly_are_in_some_range(lab):
    """Each odd key is next to the end of the first range, or the index files it in another range."""
    kinds = {
        "BIG": ("BIGINT", "-:I", "-9223372036854775808"),
        "HUGE": ("INT128", f"{10**37} + 10000 * :I", f"{10**37 + 200_000_001}"),
        "PAST": ("TIMESTAMP", "DATEADD(:I SECOND TO TIMESTAMP '1700-01-01 00:00')", "'1700-01-01 05:33:20.0001'"),
        "TEXT": ("VARCHAR(9)", "100000 + :I", "'120000' || ASCII_CHAR(9)"),
        "ZERO": ("BIGINT", ":I - 20000", "-9223372036854775808"),
    }
    lab.create(*(f"CREATE TABLE {name} (ID {type} PRIMARY KEY, N INTEGER)" for name, (type, _, _) in kinds.items()))
    both = [rows(20_002, f"INSERT INTO {name} VALUES ({key}, 1)") for name, (_, key, _) in kinds.items()]
    lab.commit(*both, *(f"INSERT INTO {name} VALUES ({odd}, 0)" for name, (_, _, odd) in kinds.items()))
    lose(lab, *(f"UPDATE {name} SET N = 2 WHERE N = 0" for name in kinds))

    found = verify(lab)

    assert [key[:2] for key in keys(found)] == [(name, "changed") for name in kinds]
    assert found["rows"] == 5 * 20_003 + 1  # and a heartbeat


def test_orphans_and_the_screen(lab5):
    strict_shop(lab5, order(1), item(1, 1), item(2, "NULL"))
    lab5.unpublished("DELETE FROM ITEM WHERE ID = 1", "UPDATE ITEM SET NAME = '[red]' || ASCII_CHAR(27)", tally(4))
    lab5.commit("DELETE FROM ORDERS")
    lab5.wait_caught_up()

    screen = lab5.fbreplay("verify", "--primary", lab5.primary_dsn, expect=1).stdout

    assert "ITEM changed: ID = 2; NAME = 'item 2' (primary: '[red]\\x1b')" in screen
    assert "ITEM orphan: ID = 1;" in screen
    assert "TALLY missing: N = 4." in screen
    assert fix(lab5)["fix"]["fixed"] == {"changed": 1, "extra": 1, "missing": 1, "orphan": 1}


def test_an_array_is_compared_and_copied(lab5):
    lab5.create("CREATE TABLE T (ID INTEGER PRIMARY KEY, A INTEGER[2])", "INSERT INTO T (ID) VALUES (1)")
    verify(lab5, expect=0)
    lab5.commit("INSERT INTO T (ID) VALUES (3)")
    lab5.commit("ALTER DATABASE DISABLE PUBLICATION")
    with lab5.primary() as primary:
        primary.cursor().execute("INSERT INTO T VALUES (2, ?)", [[1, 2]])
        primary.commit()
    lab5.wait_caught_up()

    found = verify(lab5, "--fix", "--yes", expect=0)

    assert (keys(found), keys(found, "undecided")) == ([("T", "missing", 2)], [])
    assert lab5.contents() == lab5.contents("primary")
    with lab5.primary() as primary:
        primary.cursor().execute("UPDATE T SET A = ? WHERE ID = 2", [[1, 3]])
        primary.commit()
    assert keys(verify(lab5)) == [("T", "changed", 2)]


def test_bad_usage(lab5):
    strict_shop(lab5)
    primary = ("--primary", lab5.primary_dsn)
    for words, code, text in [
        ((), 2, "--primary"),
        ((*primary, "--table", "nope"), 2, "no table nope"),
        ((*primary, "--dry-run"), 2, "--fix"),
        (("--primary", "SYSDBA:hush@127.0.0.1:x"), 2, "FBREPLAY_PRIMARY_PASSWORD"),
        (("--primary", f"{lab5.primary_dsn}.absent"), 3, "--primary"),
        (("--primary", lab5.replica_dsn), 4, "--primary"),
        (("--primary", lab5.replica_dsn, "-d", lab5.primary_dsn, "--source-dir", lab5.source), 4, "not a replica"),
    ]:
        said = lab5.fbreplay("verify", *words, expect=code).stderr
        assert text in said
        assert "hush" not in said
