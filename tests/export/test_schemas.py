"""Events with schemas, as Kafka Connect's JsonConverter and Debezium's own classes read them."""

import datetime as dt
import json
import struct
from decimal import Decimal

from export import every_type
from export.every_type import is_infinite, is_nan
from export.exporting import events, export

from shop import item, order, strict_shop, tally


def through(debezium, lines):
    """The lines are those of --keys."""
    records = [
        (line["topic"], *(line[part] and json.dumps(line[part]).encode() for part in ("key", "value")))
        for line in lines
    ]
    reports = debezium([(topic, key, value and value.replace(b"Infinity", b"1e999")) for topic, key, value in records])
    assert [report for report in reports if report["error"] or report["source_members_lacking"]] == []
    return reports


def from_java(type, text):
    if text is None:
        return None
    if type.startswith(("NUMERIC", "DECIMAL", "INT128", "DECFLOAT")):
        return Decimal(text)
    if type in ("FLOAT", "DOUBLE PRECISION"):
        return comparable(type, float(text))
    return comparable(type, text) if type.startswith(("DATE", "TIME")) else text


def comparable(type, value):
    if type == "FLOAT" and value is not None:
        return struct.pack("f", value)
    if type.startswith(("DATE", "TIME")) and isinstance(value, str):
        kind = {"DATE": dt.date, "TIME": dt.time, "TIMESTAMP": dt.datetime}[type.split()[0]]
        return kind.fromisoformat(value.split()[0])
    return value.hex() if isinstance(value, bytes) else value


def test_every_type_from_the_journal_and_from_a_snapshot(lab, debezium):
    tables = every_type.create(lab, lambda type, value: is_nan(value) or ("DECFLOAT" in type and is_infinite(value)))

    journal = events(lab, "--schemas", "--keys")
    snapshot = events(lab, "--schemas", "--keys", "--snapshot")

    found = {}
    for row in (report["row"] for report in through(debezium, journal + snapshot)):
        found[row["__op"], row["__table"], row["ID"]] = from_java(tables[row["__table"]][0], row["V"])
    assert found == {
        (op, table, id): comparable(type, value)
        for op in "cr"
        for table, (type, values) in tables.items()
        for id, value in enumerate(values)
    }


def test_keys_deletes_and_the_other_kinds_of_event(lab5, debezium):
    lab = strict_shop(lab5, 'CREATE TABLE "Пара" (A DATE, B NUMERIC(9, 2), C INTEGER[2], PRIMARY KEY (B, A))')
    lab.commit(order(1, note="'kept'"), item(1, 1), tally(1), """INSERT INTO "Пара" VALUES ('2024-02-29', 1.5, NULL)""")
    lab.commit("UPDATE ITEM SET NAME = 'new'", "UPDATE ITEM SET ID = 2", "DELETE FROM TALLY", "DELETE FROM ITEM")
    lab.commit("UPDATE ORDERS SET ID = 7", "CREATE SEQUENCE LATER")

    lines = events(lab, "--schemas", "--keys", "--ddl", "--boundaries")

    reports = through(debezium, lines)
    rows = [(line["topic"], report) for line, report in zip(lines, reports, strict=True) if not report["passed"]]
    assert [(topic, each["row"] and each["row"]["__op"], each["key"], each["is_delete"]) for topic, each in rows] == [
        ("fbreplay.ORDERS", "c", {"ID": 1}, False),
        ("fbreplay.ITEM", "c", {"ID": 1}, False),
        ("fbreplay.TALLY", "c", None, False),
        ("fbreplay._u041f_u0430_u0440_u0430", "c", {"B": "1.50", "A": "2024-02-29"}, False),
        ("fbreplay.ITEM", "u", {"ID": 1}, False),
        *(("fbreplay.ITEM", op, {"ID": 1}, True) for op in ("d", None)),
        ("fbreplay.ITEM", "c", {"ID": 2}, False),
        ("fbreplay.TALLY", "d", None, True),
        *(("fbreplay.ITEM", op, {"ID": 2}, True) for op in ("d", None)),
        *(("fbreplay.ORDERS", op, {"ID": 1}, True) for op in ("d", None)),
        ("fbreplay.ORDERS", "c", {"ID": 7}, False),
    ]
    assert rows[-1][1]["row"].items() >= {"NOTE": "kept", "__source_db": "primary", "__deleted": "false"}.items()
    assert [line["topic"] for line, each in zip(lines, reports, strict=True) if each["is_schema_change"]] == [
        "fbreplay"
    ]
    assert sum(line["topic"] == "fbreplay.transaction" for line in lines) == 6
    bare = events(lab, "--schemas")
    assert [list(line) for line in bare] == [["schema", "payload"]] * 11
    places = [list(map(int, json.loads(line["payload"]["source"]["sequence"]))) for line in bare]
    assert places == sorted(places) and len(set(map(tuple, places))) == 11
    assert [line["key"] for line in events(lab, "--keys", "--table", "orders")] == [{"ID": 1}] * 3 + [{"ID": 7}]


def test_values_that_a_schema_cannot_hold(lab5, debezium):
    lab = lab5.create("CREATE TABLE D (V DECFLOAT, N NUMERIC(9, 2))", "CREATE TABLE F (V FLOAT)")
    lab.commit("INSERT INTO D VALUES ('NaN', 1.5)")
    with lab.primary() as primary:
        primary.cursor().execute("INSERT INTO F VALUES (?)", [float("nan")])
        primary.commit()

    assert "--decimals string" in export(lab, "--schemas", expect=2).stderr
    done = export(lab, "--schemas", "--keys", "--decimals", "string", expect=2)

    (report,) = through(debezium, [json.loads(done.stdout)])
    assert (report["row"]["V"], report["row"]["N"], "would read as 0" in done.stderr) == ("NaN", "1.50", True)
