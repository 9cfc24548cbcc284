"""Exports to a real PostgreSQL server."""

import datetime as dt
import json
import random
from contextlib import ExitStack, closing
from decimal import Decimal

import pytest
from export import every_type
from export.every_type import is_nan
from export.exporting import assert_postgresql_equals, export, held_back, running, save_formats, while_running

import fbreplay
from lab import run
from lab.postgresql import Database
from shop import flushed, item, loop, order, strict_shop, tally
from soak import workload

TYPES = (
    "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = %s::regclass AND attnum > 0"
)
KEYS = "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = %s::regclass AND contype = 'p'"


def send(lab, postgresql, *words, expect=0):
    done = export(lab, "--to", postgresql.url, *words, expect=expect)
    assert postgresql.password not in done.stdout + done.stderr
    return done.stderr


def is_stored(postgresql, table, type, id, value):
    """PostgreSQL compares, since its driver cannot read the calendar's ends."""
    if is_nan(value):
        value = "NaN"
    elif isinstance(value, float | int | Decimal | dt.date | dt.time):
        value = str(value)
    elif value and "ZONE" in type:
        value = value.split()[0]
    query = f"SELECT count(*) FROM {table} WHERE id = {id} AND v IS NOT DISTINCT FROM %s"
    return postgresql.execute(query, [value]).fetchone() == (1,)


def test_every_type_is_stored_and_found_again_without_a_key(lab, postgresql):
    tables = every_type.create(lab, lambda _, value: value == "nul\0")
    postgresql.execute("CREATE SCHEMA again")
    lab.commit(*(f"UPDATE {table} SET ID = ID + 100" for table in tables))

    send(lab, postgresql)
    export(lab, "--to", postgresql.url + "?options=-csearch_path%3Dagain", "--snapshot")

    with postgresql.connect() as connection:
        assert [
            (schema, type, value)
            for schema in ("public", "again")
            for table, (type, values) in tables.items()
            for id, value in enumerate(values, 100)
            if not is_stored(connection, f"{schema}.{table}", type, id, value)
        ] == []
    mapping = {type: postgresql.rows(TYPES, [table])[1][1] for table, (type, _) in tables.items()}
    assert mapping.items() >= {
        "NUMERIC(4, 2)": "numeric(5,2)",
        "INT128": "numeric(39,0)",
        "CHAR(3)": "character(3)",
        "VARCHAR(30)": "character varying(30)",
        "CHAR(3) CHARACTER SET OCTETS": "bytea",
        "BLOB SUB_TYPE TEXT": "text",
    }.items()  # fmt: skip
    lab.commit(*(f"DELETE FROM {table}" for table in tables))
    export(lab, "--to", postgresql.url + "?options=-csearch_path%3Dagain")
    assert postgresql.rows(" UNION ALL ".join(f"SELECT id FROM again.{table}" for table in tables)) == []


class WorkloadThatKeepsTables(workload.Workload):
    """A dropped table's formats are gone, and so its rows cannot be exported."""

    def _ddl(self, writer):
        made = self._made["TABLE"]
        self._made["TABLE"] = []
        super()._ddl(writer)
        self._made["TABLE"] += made


@pytest.mark.parametrize(("engine", "seed"), [("4.0", 1), ("5.0", 2)])
def test_random_workloads_with_kills(open_lab, postgresql, engine, seed):
    rng = random.Random(seed)

    def place():
        return postgresql.rows("SELECT to_regclass('fbreplay_offsets')") != [(None,)] and postgresql.rows(
            "SELECT content::text FROM fbreplay_offsets"
        )

    with open_lab(engine) as lab:
        lab.create(*workload.schema(rng))
        writers = WorkloadThatKeepsTables(lab, rng)
        writers.play(60)
        for _ in range(5):
            with running(lab, "--to", postgresql.url, "--snapshot", "--follow") as process:
                before = place()
                writers.play(rng.randrange(20, 90))
                lab.commit(loop(1, rng.choice([1, 3_000]), "INSERT INTO TALLY (N) VALUES (:N)"))
                lab.cut()
                if rng.random() < 0.8:
                    while_running(process, lambda: place() != before, "a commit in PostgreSQL")  # noqa: B023
                writers.play(rng.randrange(20))
        writers.finish()

        send(lab, postgresql, "--snapshot", "--use-format", "newest")

        assert_postgresql_equals(lab, postgresql)


def test_a_large_transaction_is_whole_or_absent(lab5, postgresql):
    lab = strict_shop(lab5)
    send(lab, postgresql, "--snapshot")
    lab.commit(tally(0))
    lab.commit(loop(1, 130_000, "INSERT INTO TALLY VALUES (:N)"), order(1))
    lab.cut()
    waits = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"

    for ending in ("kill", "crash"):
        with closing(postgresql.connect()) as holder, running(lab, "--to", postgresql.url) as process:
            holder.execute("BEGIN; LOCK TABLE orders")
            while_running(process, lambda: postgresql.rows(waits), "the export to reach its last row")
            assert postgresql.rows("SELECT pg_relation_size('tally') > 1000000") == [(True,)]
            if ending == "crash":
                postgresql.server.stop()
                assert (process.wait(), "was lost" in process.said()) == (3, True)
                postgresql.server.start()
            else:
                process.kill()
                process.wait()
                holder.execute("ROLLBACK")
        assert postgresql.rows("SELECT n FROM tally") in ([], [(0,)])
    send(lab, postgresql)
    send(lab, postgresql)

    assert postgresql.rows("SELECT count(*), count(DISTINCT n), (SELECT count(*) FROM orders) FROM tally") == [
        (130_001, 130_001, 1)
    ]


def test_keys_that_move_or_are_held_in_passing_and_tables_without_one(lab4, postgresql):
    lab = strict_shop(lab4, "CREATE TABLE NOTES (CODE INTEGER UNIQUE, N INTEGER, TEXT BLOB SUB_TYPE TEXT)")
    lab.commit(order(1, note="'one'"), order(2, note="'two'"), tally(1), tally(1), tally(1), tally("NULL"))
    lab.commit(*(f"INSERT INTO NOTES VALUES ({row})" for row in ("1, 1, 'a'", "NULL, 2, 'b'", "NULL, 2, 'c'")))
    send(lab, postgresql, "--snapshot")
    with lab.primary() as slow:
        run(slow, order(8, note="'passing'"), "DELETE FROM ORDERS WHERE ID = 8")
        lab.commit(order(8, note="'lasting'"))
        slow.commit()
    lab.commit(*(f"UPDATE ORDERS SET ID = {new} WHERE ID = {old}" for old, new in ((1, 9), (2, 1), (9, 2))))
    lab.commit("UPDATE TALLY SET N = 5 WHERE N = 1 ROWS 2", "DELETE FROM TALLY WHERE N IS NULL")
    lab.commit("UPDATE NOTES SET N = 3 WHERE TEXT = 'c'", "UPDATE NOTES SET TEXT = 'new' WHERE CODE = 1")
    lab.commit("UPDATE NOTES SET N = 2 WHERE N = 3")
    lab.commit("DELETE FROM NOTES WHERE N = 2", "INSERT INTO NOTES VALUES (NULL, 2, 'd')")
    lab.commit("INSERT INTO NOTES VALUES (NULL, 2, 'e')")

    send(lab, postgresql)

    assert_postgresql_equals(lab, postgresql)
    lab.commit("DELETE FROM NOTES WHERE TEXT = 'e'")
    assert "differ only in a blob" in send(lab, postgresql, expect=4)
    send(lab, postgresql, "--resnapshot", "notes")
    assert_postgresql_equals(lab, postgresql)


def test_ddl_that_is_followed(lab, postgresql):
    lab.create("CREATE TABLE T (ID INTEGER PRIMARY KEY, S VARCHAR(2), N SMALLINT)", "CREATE TABLE BARE (N INTEGER)")
    lab.commit("INSERT INTO T VALUES (1, 'a', 1)", "INSERT INTO BARE VALUES (1)", "INSERT INTO BARE VALUES (2)")
    send(lab, postgresql, "--snapshot")
    defaults = r"VARCHAR(9) DEFAULT 'it''s \ Ж  '", "NUMERIC(9, 2) DEFAULT 1.005", "DATE DEFAULT '2024-02-29'"
    defaults += "BLOB SUB_TYPE TEXT DEFAULT 'Ж '", "BLOB DEFAULT x'00FF'", "CHAR(3) DEFAULT 'Ж'", "BOOLEAN DEFAULT TRUE"
    added = ", ".join(f"ADD C{number} {column} NOT NULL" for number, column in enumerate(defaults))
    lab.commit("INSERT INTO T (ID) VALUES (2)")
    lab.commit(f"ALTER TABLE T {added}, ADD OPTIONAL INTEGER DEFAULT 5", f"ALTER TABLE BARE {added}")
    lab.commit("ALTER TABLE T ALTER C0 SET DEFAULT 'later'", "CREATE TABLE EMPTY (ID INTEGER PRIMARY KEY)")
    lab.commit("UPDATE BARE SET N = 3 WHERE N = 2")
    lab.commit("ALTER TABLE T ALTER S TYPE VARCHAR(20), ALTER N TYPE NUMERIC(18, 2)")
    lab.commit("INSERT INTO T (ID, S, N) VALUES (3, 'much longer', 1.25)")
    lab.commit("CREATE TABLE LATE (A INTEGER NOT NULL, B INTEGER NOT NULL)")
    lab.commit(*["INSERT INTO LATE VALUES (1, 1)"] * 2)
    lab.commit("DELETE FROM LATE ROWS 1")
    lab.commit("ALTER TABLE LATE ADD CONSTRAINT LATE_KEY PRIMARY KEY (B, A)")

    send(lab, postgresql, "--formats", save_formats(lab))

    assert_postgresql_equals(lab, postgresql)
    assert [postgresql.rows(KEYS, [table]) for table in ("late", "empty", "bare")] == [
        [("PRIMARY KEY (b, a)",)],
        [("PRIMARY KEY (id)",)],
        [],
    ]
    lab.commit("ALTER TABLE LATE DROP CONSTRAINT LATE_KEY")
    lab.commit("INSERT INTO LATE VALUES (1, 1)")
    send(lab, postgresql)
    assert_postgresql_equals(lab, postgresql)


def test_ddl_that_is_not_followed_stops_and_has_a_way_out(lab5, postgresql):
    changes = {
        "ALTER TABLE T0 DROP N": "dropped column N",
        "ALTER TABLE T1 ALTER N TO M": "renamed column N",
        "ALTER TABLE T2 ALTER N TYPE VARCHAR(20)": "changed column N from INTEGER to VARCHAR(20)",
        "RECREATE TABLE T3 (ID INTEGER, N DATE)": "dropped or recreated the table",
        "DROP TABLE T4": "dropped or recreated the table",
    }
    lab = strict_shop(lab5, *(f"CREATE TABLE T{n} (ID INTEGER PRIMARY KEY, N INTEGER)" for n in range(len(changes))))
    lab.commit(*(f"INSERT INTO T{n} VALUES (1, 1)" for n in range(len(changes))))
    send(lab, postgresql, "--snapshot")
    lab.restart(paused=False)  # a table that a connection has used cannot be dropped

    for n, (statement, problem) in enumerate(changes.items()):
        lab.commit(tally(n))
        number = lab.commit(tally(-1), statement)
        said = " ".join(send(lab, postgresql, expect=4).split())
        assert problem in said and f"before transaction {number}" in said and f"--resnapshot T{n}" in said
        assert postgresql.rows("SELECT max(n), count(*) FROM tally") == [(n, 2 * n + 1)]
        send(lab, postgresql, "--resnapshot", f"t{n}")

    assert_postgresql_equals(lab, postgresql)


def test_a_target_that_would_differ_is_refused(lab5, postgresql):
    lab = strict_shop(lab5, 'CREATE TABLE "Odd ""%s;" ("id" INTEGER PRIMARY KEY, "USER" VARCHAR(9), "a b" INTEGER)')
    lab.unpublished(order(1))
    lab.commit("UPDATE ORDERS SET NUM = 1")
    postgresql.execute("CREATE TABLE tally (mine integer)")
    said = send(lab, postgresql, expect=4)
    assert "none of the rows that are older" in said and "lacks the row with the key (1)" in said
    postgresql.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public; CREATE TABLE tally (mine integer)")
    assert "has a table tally already" in send(lab, postgresql, "--snapshot", expect=4)
    postgresql.execute("DROP TABLE tally")
    send(lab, postgresql)
    assert [name for name, _ in postgresql.rows(TYPES, ['"Odd ""%s;"'])] == ["id", "user", "a b"]

    lab.commit(item(1, 1))
    send(lab, postgresql, "--exclude-table", "item")
    assert "--resnapshot ITEM" in send(lab, postgresql, expect=4)
    send(lab, postgresql, "--resnapshot", "ITEM")
    postgresql.execute("INSERT INTO orders (id) VALUES (2)")
    lab.commit(order(2))
    assert "has a row already" in send(lab, postgresql, expect=4)
    send(lab, postgresql, "--resnapshot", "ORDERS")

    odd = 'INSERT INTO "Odd ""%s;" VALUES ({}, {}, NULL)'
    lab.commit(odd.format(1, "'sound'"))
    lab.commit(tally(1), odd.format(2, "'a' || ASCII_CHAR(0)"))
    assert "zero byte" in send(lab, postgresql, expect=2)
    assert postgresql.rows('SELECT id FROM "Odd ""%s;" UNION ALL SELECT n FROM tally') == [(1,)]
    summary = export(lab, "--to", postgresql.url, "--on-error", "skip", "--json").stdout
    assert json.loads(summary) == {"file": None, "transactions": 1, "rows": 1, "left_out": 1, "open": []}


def test_one_export_at_a_time(lab5, postgresql, monkeypatch):
    lab = strict_shop(lab5)
    monkeypatch.setattr("fbreplay.export.postgresql.store._LOCK_WAIT", 0.1)
    with lab.primary() as slow, running(lab, "--to", postgresql.url, "--snapshot", "--follow") as process:
        flushed(slow, order(1))
        while_running(process, lambda: postgresql.rows("SELECT to_regclass('tally')") != [(None,)], "the snapshot")
        with pytest.raises(fbreplay.UnavailableError, match="Another export"):
            fbreplay.export_changes([lab.archive], save_formats(lab), postgresql.url)
        slow.commit()
        lab.cut()
        while_running(process, lambda: postgresql.rows("SELECT id FROM orders") == [(1,)], "the row to follow")


def test_large_transactions_in_bulk_and_where_their_order_matters(lab5, postgresql):
    columns = "N INTEGER, S VARCHAR(9), D DATE"
    lab = lab5.create(
        f"CREATE TABLE ONE (ID INTEGER PRIMARY KEY, {columns})",
        f"CREATE TABLE TWO (ID INTEGER, {columns}, CONSTRAINT TWO_KEY PRIMARY KEY (S, ID))",
        f"CREATE TABLE BARE (ID INTEGER, {columns})",
        buffer_size=16_384,
    )
    send(lab, postgresql, "--snapshot")
    rng = random.Random(1)
    tables = ("ONE", "TWO", "BARE")
    row = "VALUES (:N, NULLIF(MOD(:N, 3), 0), 'a' || ASCII_CHAR(MOD(:N, 99) + 1), DATE '2020-01-01' + :N)"
    for round in range(1, 5):
        first = round * 10_000
        lab.commit(loop(first, first + 500, "; ".join(f"INSERT INTO {table} {row}" for table in tables)))
        for table in tables:
            statements = [
                f"UPDATE {table} SET N = COALESCE(N, 0) + 1",
                f"UPDATE {table} SET D = NULL WHERE MOD(ID, 2) = 0",
                f"UPDATE {table} SET ID = ID + 1000 WHERE ID > {first + 100}",
                f"DELETE FROM {table} WHERE MOD(ID, 2) = 1 AND ID < {first}",
                f"DELETE FROM {table} WHERE ID BETWEEN {first} AND {first + 250}",
            ]
            rng.shuffle(statements)
            for together in (statements[:2], *([each] for each in statements[2:])):
                lab.commit(*together)
        hot = f"UPDATE ONE SET N = {{}} WHERE ID = {first + 1300}"
        lab.commit(loop(1, 300, hot.format(":N")), hot.format(-1))
        if round % 2 == 0:
            send(lab, postgresql)
            assert_postgresql_equals(lab, postgresql)
    lab.commit("UPDATE TWO SET ID = ID + 100000")
    lab.commit("ALTER TABLE TWO DROP CONSTRAINT TWO_KEY")  # so the formats no longer show that the update moved keys
    send(lab, postgresql)
    assert_postgresql_equals(lab, postgresql)
    lab.commit(loop(1, 9_000, "INSERT INTO ONE (ID, S) VALUES (:N, ASCII_CHAR(IIF(:N = 8888, 0, 65)))"))
    assert "zero byte" in send(lab, postgresql, expect=2)
    assert postgresql.rows("SELECT count(*) FROM one WHERE id <= 9000") == [(0,)]
    assert "left out: 1." in send(lab, postgresql, "--on-error", "warn")
    lab.commit("DELETE FROM ONE WHERE ID <= 9000")
    assert "lacks the row with the key (8888)" in send(lab, postgresql, expect=4)


def test_a_table_that_is_no_longer_published(lab5, postgresql):
    lab = strict_shop(lab5)
    send(lab, postgresql, "--snapshot")
    lab.commit("ALTER TABLE TALLY DISABLE PUBLICATION")
    lab.commit(tally(1))

    assert "publication of table TALLY" in send(lab, postgresql)
    assert "--exclude-table TALLY" in send(lab, postgresql, expect=4)
    lab.commit("ALTER TABLE TALLY ENABLE PUBLICATION")
    send(lab, postgresql, "--resnapshot", "TALLY")
    assert_postgresql_equals(lab, postgresql)


def test_a_publication_that_alter_database_has_changed(lab5, postgresql):
    lab = strict_shop(lab5)
    send(lab, postgresql, "--snapshot")
    lab.commit("ALTER DATABASE EXCLUDE TABLE TALLY FROM PUBLICATION")
    lab.commit(tally(1), order(1), "CREATE TABLE PRIVATE (N INTEGER) DISABLE PUBLICATION")
    lab.commit("ALTER TABLE PRIVATE ADD M INTEGER")
    assert "are not published, so their copies get no changes: TALLY." in send(lab, postgresql)
    lab.commit("ALTER DATABASE INCLUDE TABLE TALLY TO PUBLICATION")
    lab.commit(order(2), "DROP TABLE PRIVATE")
    assert "--resnapshot TALLY" in send(lab, postgresql, expect=4)
    send(lab, postgresql, "--resnapshot", "TALLY")
    assert send(lab, postgresql) == ""
    assert_postgresql_equals(lab, postgresql)
    lab.unpublished(order(3))
    lab.commit(order(4))
    assert "these copies lack the changes of that time" in send(lab, postgresql)


def test_following_a_migration_that_is_ahead_of_the_archive(lab5, postgresql):
    lab = lab5.create(
        "CREATE TABLE T (ID INTEGER NOT NULL, V NUMERIC(15, 2), S VARCHAR(1800) CHARACTER SET WIN1251 UNIQUE)"
    )
    send(lab, postgresql, "--snapshot")
    long_key = "".join(random.Random(1).choices("абвгдежзиклмнопрстуфхцчшэюя", k=1800))
    lab.commit(f"INSERT INTO T VALUES (1, 123.45, '{long_key}')", "INSERT INTO T VALUES (1, 1, 'twin')")
    lab.commit("ALTER TABLE T ADD C VARCHAR(5)")
    lab.cut()
    for statement in (
        "DELETE FROM T WHERE V = 1",
        "ALTER TABLE T ADD PRIMARY KEY (ID)",
        "ALTER TABLE T ALTER C TYPE VARCHAR(10)",
        "ALTER TABLE T ALTER C TYPE VARCHAR(20)",
        "UPDATE T SET C = 'arrived at last'",
    ):
        lab.commit(statement)
    others = "SELECT 1 FROM MON$ATTACHMENTS WHERE MON$REMOTE_PID = {}"
    locks = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory'"

    with ExitStack() as exits:
        with held_back(lab):
            assert "when the segment is here" in " ".join(send(lab, postgresql, expect=2).split())
            process = exits.enter_context(running(lab, "--to", postgresql.url, "--follow"))
            while_running(process, lambda: postgresql.rows(locks), "the export to start")
            while_running(process, lambda: lab.rows(others.format(process.pid), "primary"), "a look at the formats")
        while_running(process, lambda: "arrived" in str(postgresql.rows("SELECT * FROM t")), "the last update")

    assert_postgresql_equals(lab, postgresql)


def test_the_servers_settings_do_not_make_two_rows_look_alike(lab5, postgresql):
    for setting in ("DateStyle = German", "TimeZone = 'Europe/Moscow'", "extra_float_digits = -5"):
        postgresql.execute(f"ALTER DATABASE {postgresql.name} SET {setting}")
    lab = lab5.create("CREATE TABLE TIMES (V TIMESTAMP WITH TIME ZONE)", "CREATE TABLE NUMBERS (V DOUBLE PRECISION)")
    lab.commit(*(f"INSERT INTO TIMES VALUES ('2014-10-25 {hour}:30 UTC')" for hour in (21, 22)))  # both are 01:30 MSK
    lab.commit(*(f"INSERT INTO NUMBERS VALUES ({number})" for number in (1, 1.000000000001)))
    send(lab, postgresql)
    lab.commit("DELETE FROM TIMES WHERE V = '2014-10-25 22:30 UTC'", "DELETE FROM NUMBERS WHERE V > 1")

    send(lab, postgresql)

    assert postgresql.rows("SELECT t.v = '2014-10-25 21:30Z', n.v = 1 FROM times t, numbers n") == [(True, True)]


def test_a_database_that_counts_bytes_as_characters_is_refused(lab5, postgresql):
    name = f"{postgresql.name}_bytes"
    postgresql.execute(f"CREATE DATABASE {name} ENCODING 'SQL_ASCII' TEMPLATE template0")

    assert "SQL_ASCII" in send(strict_shop(lab5), Database(postgresql.server, name), "--snapshot", expect=4)


def test_a_table_that_came_and_went_between_two_runs(lab5, postgresql):
    lab = strict_shop(lab5)
    send(lab, postgresql, "--snapshot")
    lab.commit("CREATE TABLE HELPER (N INTEGER)")
    lab.commit("INSERT INTO HELPER VALUES (1)")
    lab.restart(paused=False)
    lab.commit("DROP TABLE HELPER", tally(1))

    assert "--resnapshot HELPER" in send(lab, postgresql, expect=2)
    send(lab, postgresql, "--resnapshot", "HELPER")

    assert_postgresql_equals(lab, postgresql)
