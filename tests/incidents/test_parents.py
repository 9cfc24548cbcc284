"""A child whose parent the journal never carries."""

import pytest

from shop import actions, evidence, item, numbers, order, orphan, stick, strict_shop, tally

VALUES = {
    "SMALLINT": "-32768",
    "BIGINT": "9223372036854775807",
    "INT128": "'-170141183460469231731687303715884105728'",
    "NUMERIC(4, 2)": "-1.25",
    "NUMERIC(38, 6)": "'12345678901234567890123456789012.345678'",
    "FLOAT": "0.1",
    "DOUBLE PRECISION": "1.1e300",
    "DECFLOAT(16)": "'1.10'",
    "DECFLOAT(34)": "'-Infinity'",
    "BOOLEAN": "TRUE",
    "DATE": "'0001-01-01'",
    "TIME": "'23:59:59.9999'",
    "TIMESTAMP": "'2024-02-29 12:00:00.0001'",
    "TIME WITH TIME ZONE": "'12:00 +05:45'",
    "TIMESTAMP WITH TIME ZONE": "'2024-10-27 02:30 Europe/Berlin'",
    "CHAR(5)": "'Жё😀'",
    "VARCHAR(9)": "'it''s  '",
    "CHAR(4) CHARACTER SET WIN1251": "'Жук'",
    "VARCHAR(9) CHARACTER SET WIN1251": "'Жук'",
    "VARCHAR(4) CHARACTER SET NONE": "'a b'",
    "BINARY(4)": "x'00FF20'",
    "VARBINARY(4)": "x'FF00'",
    "BLOB SUB_TYPE BINARY": "x'00FF00'",
    "BLOB SUB_TYPE TEXT": "''",
    "BLOB SUB_TYPE TEXT CHARACTER SET WIN1251": "'Жук'",
    "BLOB SUB_TYPE TEXT CHARACTER SET UTF8": "LPAD(CAST('Ж' AS BLOB SUB_TYPE TEXT), 100000, 'ё-')",
}


def diagnose(lab):
    return lab.json("diagnose", "--primary", lab.primary_dsn, expect=1)


def fetch(lab, expect=0):
    return lab.json("apply", "--fetch-parents", "--primary", lab.primary_dsn, "--yes", expect=expect)


def mend(lab, found):
    remedy = found["remedies"][0]
    assert (found["state"], found["cause"], remedy["lossless"]) == ("stuck", "missing_parent", True)
    result = lab.run_remedy(remedy)
    lab.assert_resumed()
    return result


def test_a_parent_comes_with_its_own_parents_and_every_type_of_column(lab):
    columns = ", ".join(f"C{n} {kind}" for n, kind in enumerate(VALUES))
    strict_shop(
        lab,
        f"CREATE TABLE CLIENT (ID INT PRIMARY KEY, BOSS INT REFERENCES CLIENT, {columns}, TWICE COMPUTED (ID * 2))",
        "ALTER TABLE ORDERS ADD CLIENT_ID INTEGER REFERENCES CLIENT",
    )
    lab.unpublished(
        "INSERT INTO CLIENT (ID) VALUES (1)",
        f"INSERT INTO CLIENT VALUES (2, 1, {', '.join(VALUES.values())})",
        "INSERT INTO ORDERS VALUES (812, 5, 'the order''s', 2)",
    )
    number = lab.commit(tally(1), item(1, 812, "'the item''s'"))
    stick(lab)
    before = evidence(lab)

    found = diagnose(lab)
    rehearsed = lab.json(*found["remedies"][0]["command"][1:], "--dry-run", where=False)

    assert (rehearsed["outcome"], evidence(lab)) == ("would_apply", before)
    mend(lab, found)
    assert actions(lab, "fetch") == [number] * 3
    as_text = f"SELECT {', '.join(f'CAST(C{n} AS VARCHAR(60))' for n in range(15))} FROM CLIENT ORDER BY ID"
    assert lab.rows(as_text) == lab.rows(as_text, on="primary")


def test_a_table_that_is_not_published_is_the_origin_of_a_thousand_alike(lab5):
    lab = strict_shop(lab5)
    lab.commit("ALTER DATABASE EXCLUDE TABLE ORDERS FROM PUBLICATION")
    lab.wait_caught_up()
    lab.commit(
        """EXECUTE BLOCK AS DECLARE I INTEGER = 0; BEGIN WHILE (I < 1000) DO BEGIN I = I + 1;
           IN AUTONOMOUS TRANSACTION DO BEGIN
           INSERT INTO ORDERS VALUES (:I, :I, :I); INSERT INTO ITEM (ID, ORDER_ID) VALUES (:I, :I); END END END"""
    )
    stick(lab)

    found = diagnose(lab)

    assert "ORDERS is not published" in found["origin"]
    assert [(group["cause"], group["count"]) for group in found["ahead"]] == [("missing_parent", 999)]
    assert mend(lab, found)["transactions"] >= 1000


def test_an_earlier_skip_is_the_origin(lab4):
    lab = strict_shop(lab4)
    first = orphan(lab, order(5, 55, "'left out'"))
    stick(lab)
    lab.json("skip", first, "--yes")
    lab.commit(item(2, 5))
    stick(lab, '"ORDER_ID" = 5')

    found = diagnose(lab)

    assert "quarantine entry 1" in found["origin"]
    lab.run_remedy(found["remedies"][0])
    lab.assert_resumed(equal=False)
    assert lab.rows("SELECT * FROM ORDERS") == [(5, 55, "left out")]


def test_parents_that_the_backlog_changes_and_deletes_later(lab):
    strict_shop(lab)
    lab.unpublished(order(1, 1, "'deleted'"), order(2, 2, "'changed'"), order(3, 3, "'replaced'"))
    lab.commit(item(1, 1), item(2, 2), item(3, 3))
    lab.commit("UPDATE ORDERS SET NUM = NUM + 10", "DELETE FROM ITEM WHERE ID <> 2")
    lab.commit("DELETE FROM ORDERS WHERE ID <> 2")
    lab.commit(order(3, 1, "'another'"))
    stick(lab)

    mend(lab, diagnose(lab))


def test_a_later_parent_that_cannot_be_had_is_announced(lab5):
    lab = strict_shop(lab5)
    orphan(lab)
    hopeless = orphan(lab, id=2, parent=5)
    lab.unpublished("DELETE FROM ITEM WHERE ID = 2", "DELETE FROM ORDERS WHERE ID = 5")
    stick(lab)

    found = diagnose(lab)
    (failure,) = lab.run_remedy(found["remedies"][0], expect=1)["failures"]

    assert f"stops at transaction {hopeless}" in found["notes"][0]
    assert (failure["transaction"], numbers(lab, "SELECT ID FROM ITEM")) == (hopeless, [1])


def test_a_parent_that_gets_another_key_later_keeps_its_blob(lab):
    strict_shop(lab, "CREATE TABLE LABEL (ID INTEGER PRIMARY KEY, NUM INTEGER REFERENCES ORDERS (NUM))")
    lab.unpublished(order(1, 1, "'kept'"), order(2, 2, "'kept too'"))
    lab.commit("INSERT INTO LABEL VALUES (1, 1)", item(2, 2))
    lab.commit("DELETE FROM LABEL", "UPDATE ORDERS SET NUM = 11 WHERE ID = 1")
    lab.commit("DELETE FROM ITEM", "UPDATE ORDERS SET ID = 22 WHERE ID = 2")
    stick(lab)

    mend(lab, diagnose(lab))


def test_a_parent_that_the_backlog_inserts_is_never_fetched(lab):
    strict_shop(
        lab, "CREATE TABLE CLIENT (ID INTEGER PRIMARY KEY)", "ALTER TABLE ORDERS ADD C INTEGER REFERENCES CLIENT"
    )
    orphan(lab)
    lab.commit("INSERT INTO CLIENT VALUES (7)", "UPDATE ORDERS SET C = 7")
    stick(lab)

    result = mend(lab, diagnose(lab))

    assert [d["details"]["table"] for d in result["decisions"] if d["action"] == "fetch"] == ["ORDERS"]


def test_a_parent_in_a_skipped_transaction_is_not_fetched(lab5):
    lab = strict_shop(lab5)
    first = orphan(lab, order(5))
    lab.commit(item(2, 5))
    stick(lab)

    result = lab.json("apply", "--skip", first, "--fetch-parents", "--primary", lab.primary_dsn, "--yes", expect=1)

    assert "left out" in result["failures"][0]["explanation"]
    assert lab.rows("SELECT ID FROM ORDERS") == []


def test_another_database_is_refused_as_the_primary(lab4):
    lab = strict_shop(lab4)
    other = lab.primary_dsn.replace("primary.fdb", "other.fdb")
    lab.tool("isql", "-q", "-b", stdin=f"CREATE DATABASE '{other}';\n")
    orphan(lab)
    stick(lab)
    before = evidence(lab)

    refusal = lab.fbreplay("apply", "--fetch-parents", "--primary", other, "--yes", expect=4)
    lab.fbreplay("apply", "--fetch-parents", "--primary", lab.replica_dsn, "--yes", expect=4)

    assert str(lab.guid).upper() in refusal.stderr
    assert evidence(lab) == before


@pytest.mark.parametrize("holder", ["replica", "backlog"])
def test_a_parent_whose_unique_value_another_row_holds_is_refused(lab, holder):
    strict_shop(lab, *[order(1, 5)] * (holder == "replica"))
    lab.unpublished(order(812))
    lab.commit(item(1, 812))
    if holder == "backlog":
        lab.commit(order(1, 5))
    lab.unpublished("DELETE FROM ORDERS WHERE ID = 1", "UPDATE ORDERS SET NUM = 5")
    stick(lab)

    found, result = diagnose(lab), fetch(lab, expect=1)

    assert not any(remedy["lossless"] for remedy in found["remedies"])
    assert "same value in unique key INTEG_" in result["failures"][0]["explanation"]
    assert numbers(lab, "SELECT ID FROM ORDERS") == [1] * (holder == "replica")
