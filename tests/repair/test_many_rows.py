"""Remedies for many rows at once. They must do what they do row by row."""

import json

from faults.harness import KILL, PAUSE, Run, at

from shop import actions, evidence, lax_shop, loop, order, orphan, stick, strict_shop

STOCK = "CREATE TABLE STOCK (ID INTEGER PRIMARY KEY, ORDER_ID INTEGER, AMOUNT INTEGER)"
STOCK_KEY = "ALTER TABLE STOCK ADD CONSTRAINT FK_STOCK_ORDER FOREIGN KEY (ORDER_ID) REFERENCES ORDERS"
TAKE_ONE = "UPDATE STOCK SET AMOUNT = AMOUNT - 1"
READING = "CREATE TABLE READING (N INTEGER, NAME VARCHAR(9) COLLATE UNICODE_CI, SIZE DOUBLE PRECISION)"


def test_hot_rows_end_as_the_last_applied_update_left_them(lab):
    strict_shop(lab, STOCK)
    lab.commit(loop(1, 3_000, "INSERT INTO STOCK VALUES (:N, NULL, 10)"), TAKE_ONE)
    lab.wait_caught_up()
    first = orphan(lab)
    lab.commit(TAKE_ONE, TAKE_ONE, "INSERT INTO STOCK VALUES (0, NULL, 10)")
    lab.commit(TAKE_ONE, "SAVEPOINT S", "UPDATE STOCK SET AMOUNT = -1 WHERE ID = 7", "ROLLBACK TO SAVEPOINT S")
    lab.commit(TAKE_ONE)
    last = lab.commit("UPDATE STOCK SET AMOUNT = 0 WHERE ID = 5")
    stick(lab)

    lab.fbreplay("apply", "--skip", first, "--skip", last, "--yes")

    assert lab.rows("SELECT AMOUNT, COUNT(*) FROM STOCK GROUP BY 1") == [(5, 3_000), (8, 1)]
    lab.assert_resumed(equal=False)


def test_a_row_that_fails_or_overwrites_is_reported_with_its_own_values(lab5):
    lab = lab5.create(
        "CREATE TABLE ORDERS (ID INTEGER PRIMARY KEY)",
        STOCK,
        replica_only=[STOCK_KEY, "INSERT INTO STOCK VALUES (2, NULL, 99)"],
    )
    failing = [lab.commit("INSERT INTO STOCK VALUES (1, 1, 10)"), lab.commit(TAKE_ONE), lab.commit(TAKE_ONE)]
    stick(lab)

    failures = lab.json("apply", "--dry-run", expect=1)["failures"]

    assert [(each["transaction"], each["operation"]["row"]["AMOUNT"]) for each in failures] == [
        *zip(failing, (10, 9, 8), strict=True)
    ]
    lab.commit("INSERT INTO ORDERS VALUES (1)", "INSERT INTO STOCK VALUES (2, NULL, 10)")
    lab.commit(TAKE_ONE)
    lab.ship()
    lab.fbreplay("apply", "--reorder-fk", "--yes")
    lab.assert_resumed()
    assert lab.fbreplay("undo", "--last", "--yes", expect=None).returncode, "the journal has changed the row since"
    assert lab.contents() == lab.contents("primary")


def test_more_children_wait_than_stay_in_memory(lab):
    lax_shop(lab, "ALTER TABLE ITEM ADD SPARE_ID INTEGER", order(0))
    lab.on_replica("ALTER TABLE ITEM ADD FOREIGN KEY (SPARE_ID) REFERENCES ORDERS")
    child = (
        "INSERT INTO ITEM (ID, ORDER_ID, SPARE_ID) VALUES (:N, IIF(:N < 900, 1, :N / 10 * 10), IIF(:N = 5, 3, NULL))"
    )
    lab.commit(loop(1, 12_000, f"{child}; IF (MOD(N, 100) = 0) THEN INSERT INTO ITEM (ID, ORDER_ID) VALUES (-:N, 0)"))
    lab.commit(
        "UPDATE ITEM SET NAME = 'later' WHERE MOD(ID, 500) = 1", "DELETE FROM ITEM WHERE ID BETWEEN 2000 AND 2009"
    )
    lab.commit(loop(1, 12_000, "IF (N < 5 OR MOD(N, 10) = 0) THEN INSERT INTO ORDERS (ID) VALUES (:N)"))
    lab.commit("DELETE FROM ORDERS WHERE ID = 2000", "UPDATE ITEM SET NAME = 'last' WHERE MOD(ID, 1000) = 1")
    stick(lab)

    result = lab.json("apply", "--reorder-fk", "--yes")

    waited = [each for each in result["decisions"] if "waited for its parent" in each["reason"]]
    assert len({(each["segment"], each["offset"]) for each in waited}) == len(waited) == 12_000
    assert len(actions(lab, "reorder")) == 12_000 + 24 + 10
    lab.assert_resumed()


def test_among_many_children_the_one_with_no_parent_has_its_own_error(lab5):
    lab = lax_shop(lab5)
    lab.commit(loop(1, 300, "INSERT INTO ITEM (ID, ORDER_ID) VALUES (:N, :N)"))
    lab.commit(loop(1, 300, "IF (N <> 234) THEN INSERT INTO ORDERS (ID) VALUES (:N)"))
    stick(lab)
    before = evidence(lab)

    (failure,) = lab.json("apply", "--reorder-fk", "--yes", expect=1)["failures"]

    assert (failure["cause"], failure["operation"]["row"]["ID"]) == ("missing_parent", 234)
    assert '"ORDER_ID" = 234' in failure["message"]
    assert evidence(lab) == before


def test_a_child_does_not_pass_an_earlier_change_of_its_row_that_waits_too(lab5):
    lab = lax_shop(lab5, "ALTER TABLE ITEM ADD SPARE_ID INTEGER")
    lab.on_replica("ALTER TABLE ITEM ADD FOREIGN KEY (SPARE_ID) REFERENCES ORDERS")
    lab.commit(loop(1, 30, "INSERT INTO ITEM (ID, ORDER_ID) VALUES (:N, 1)"))
    lab.commit("INSERT INTO ITEM (ID, NAME, SPARE_ID) VALUES (99, 'earlier', 2)")
    lab.commit("UPDATE ITEM SET NAME = 'later', ORDER_ID = 1, SPARE_ID = NULL WHERE ID = 99")
    lab.commit(order(1), order(2))
    stick(lab)

    lab.fbreplay("apply", "--reorder-fk", "--yes")

    lab.assert_resumed()


def test_rows_that_compare_equal_do_not_cancel_each_other(lab5):
    twins = {
        "DECFLOAT(16)": ("1.0", "1.00"),
        "TIMESTAMP WITH TIME ZONE": ("'2020-01-01 09:00 +00:00'", "'2020-01-01 10:00 +01:00'"),
        "DOUBLE PRECISION": ("0e0", "CAST(CAST('-0' AS DECFLOAT) AS DOUBLE PRECISION)"),
    }
    tables = {f"T{number}": pair for number, pair in enumerate(twins.values())}
    lab = lab5.create(*(f"CREATE TABLE {name} (V {type})" for name, type in zip(tables, twins, strict=True)))
    lab.commit(*(f"INSERT INTO {name} VALUES ({old})" for name, (old, _) in tables.items()))
    lab.wait_caught_up()
    lab.commit(
        *(f"INSERT INTO {name} VALUES ({new})" for name, (_, new) in tables.items()),
        *(f"DELETE FROM {name} WHERE RDB$RECORD_VERSION <> CURRENT_TRANSACTION" for name in tables),
    )
    stick(lab)

    assert (
        len(
            [
                each
                for each in lab.json("apply", "--match-all-columns", "--yes")["decisions"]
                if each["action"] == "match"
            ]
        )
        == 3
    )

    lab.assert_resumed()
    assert lab.json("verify", "--primary", lab.primary_dsn)["outcome"] == "equal"


def test_many_rows_in_dialect_1(lab):
    lab.create(
        "CREATE TABLE ORDERS (ID INTEGER PRIMARY KEY)",
        STOCK,
        "CREATE TABLE R (N INTEGER)",
        replica_only=[STOCK_KEY],
        dialect=1,
    )
    lab.commit(loop(1, 300, "INSERT INTO R VALUES (:N)"))
    lab.wait_caught_up()
    lab.commit("DELETE FROM R", loop(1, 300, "INSERT INTO STOCK VALUES (:N, :N, 1)"))
    lab.commit(loop(1, 300, "INSERT INTO ORDERS VALUES (:N)"))
    stick(lab)
    starts_again = at("before fbreplay.replay.executor.Executor.start_again", KILL)

    Run(lab, ("apply", "--match-all-columns", "--reorder-fk", "--yes"), (starts_again,), ()).finish()

    lab.assert_resumed()


def readings(lab):
    """Every row has twins, and others that SQL takes for equal."""
    lab.create(READING)
    names = "DECODE(MOD(:N, 4), 0, 'a', 1, CAST('a ' AS VARCHAR(9)), 2, 'A', NULL)"
    lab.commit(loop(0, 799, f"INSERT INTO READING VALUES (:N / 12, {names}, IIF(MOD(:N, 24) < 12, 0.1e0, NULL))"))
    lab.wait_caught_up()
    return lab


def test_many_rows_with_no_key_are_each_found_once(lab):
    readings(lab)
    lab.commit("UPDATE READING SET N = N + 1 WHERE OCTET_LENGTH(NAME) = 2 OR NAME IS NULL")
    lab.commit("DELETE FROM READING WHERE MOD(N, 5) = 0 ROWS 100", "UPDATE READING SET SIZE = 2 WHERE N > 60")
    stick(lab)
    before = evidence(lab)
    assert lab.json("apply", "--match-all-columns", "--dry-run")["outcome"] == "would_apply"
    assert evidence(lab) == before

    lab.fbreplay("apply", "--match-all-columns", "--yes")

    assert len(actions(lab, "match")) == 400 + 100 + lab.rows("SELECT COUNT(*) FROM READING WHERE SIZE = 2")[0][0]
    lab.assert_resumed()


def test_a_row_that_has_changed_since_its_place_was_noted_is_not_deleted(lab5):
    lab = readings(lab5)
    lab.commit("DELETE FROM READING")
    stick(lab)
    lab.gfix("-replica", "read_write")
    noted = at("after fbreplay.takeover.places.Places._read_if_it_pays", PAUSE)
    paused = Run(lab, ("apply", "--match-all-columns", "--yes"), (noted,), ()).wait_fired()
    with lab.replica() as user:
        user.execute_immediate("UPDATE READING SET NAME = 'mine' WHERE N = 50")
        user.commit()

    (failure,) = paused.resume().finish(expect=1)["failures"]

    assert (failure["cause"], failure["operation"]["row"]["N"]) == ("no_key", 50)
    assert lab.rows("SELECT COUNT(*) FROM READING WHERE NAME = 'mine'") == [(12,)]


def test_the_failing_row_is_shown_before_a_long_backlog_is_tried(lab5):
    lab = strict_shop(lab5)
    number = orphan(lab)
    lab.commit(loop(1_000, 41_000, "INSERT INTO ORDERS (ID) VALUES (:N)"))
    stick(lab)

    first, rest = lab.fbreplay("diagnose", expect=1).stdout.split("fbreplay now tries the whole backlog")
    as_json = lab.fbreplay("diagnose", "--json", expect=1)

    assert first.startswith("STUCK") and f"transaction {number}" in first and "ORDER_ID = 812" in first
    assert "STUCK  missing_parent" in rest
    assert json.loads(as_json.stdout)["transaction"] == number
    assert "ORDER_ID = 812" in as_json.stderr
