"""Debezium's events, from real journals."""

import base64
import io
import json
import random

from export.exporting import events, export, parse, save_formats

import fbreplay
from shop import flushed, lax_shop, orphan, stick, strict_shop, tally

MARKER = "__debezium_unavailable_value"
TYPES = {
    "BIGINT": ("-9223372036854775808", -(2**63)),
    "INT128": ("1", "1"),
    "NUMERIC(38, 38)": ("CAST('1E-38' AS DECFLOAT)", "0." + "0" * 37 + "1"),
    "NUMERIC(9, 0)": ("7", "7"),
    "NUMERIC(18, 3)": ("-0.05", "-0.050"),
    "DECFLOAT": ("'-Inf'", "-Infinity"),
    "FLOAT": ("0.1", 0.1),
    "BOOLEAN": ("TRUE", True),
    "DATE": ("'1970-01-03'", "1970-01-03"),
    "TIME": ("'00:00:01.0001'", "00:00:01.0001"),
    "TIMESTAMP": ("'1969-12-31 23:59:59'", "1969-12-31T23:59:59.0000"),
    "TIMESTAMP WITH TIME ZONE": ("'2024-07-01 12:00 Europe/Berlin'", "2024-07-01T12:00:00.0000+02:00"),
    "CHAR(3) CHARACTER SET WIN1251": ("'Ж'", "Ж  "),
    "VARCHAR(9)": ("'\"%s\x1b\n😀'", '"%s\x1b\n😀'),
    "VARCHAR(3) CHARACTER SET NONE": ("x'C6'", "Ж"),
    "BINARY(2)": ("x'FF'", "/wA="),
    "BLOB": ("x'FF00'", "/wA="),
    "BLOB SUB_TYPE TEXT": ("''", ""),
    "SMALLINT": ("NULL", None),
}


def test_the_envelope_and_each_type(lab):
    names = [f"%s {number}" for number in range(len(TYPES))]
    lab.create("CREATE TABLE T ({})".format(", ".join(map('"{}" {}'.format, names, TYPES))))
    insert = f"INSERT INTO T VALUES ({', '.join(written for written, _ in TYPES.values())})"
    number = lab.commit(insert, f'UPDATE T SET "{names[-1]}" = 1', "DELETE FROM T")

    done = export(lab, "-c", "WIN1251")

    created, updated, deleted = found = parse(done.stdout)
    row = dict(zip(names, (value for _, value in TYPES.values()), strict=True))
    lacking = {names[-3]: base64.b64encode(MARKER.encode()).decode(), names[-2]: MARKER}
    assert [(event["op"], event["before"], event["after"]) for event in found] == [
        ("c", None, row),
        ("u", row | lacking, row | {names[-1]: 1}),
        ("d", row | lacking | {names[-1]: 1}, None),
    ]
    assert updated["transaction"] == {"id": str(number), "total_order": 2, "data_collection_order": 2}
    printed = parse(lab.fbreplay("print", lab.archive, "--json", "--table", "T", where=False).stdout)[-1]
    source = {"guid": lab.control_path.name, "table": "T", "transaction": number}
    assert deleted["source"].items() >= (source | {key: printed[key] for key in ("segment", "offset")}).items()
    assert created["source"]["ts_ms"] <= created["ts_ms"]
    assert (done.stdout.isascii(), done.stderr) == (True, "")
    (epoch,) = events(lab, "-c", "OCTETS", "--times", "epoch", "--operation", "insert")
    assert [epoch["after"][names[n]] for n in (8, 9, 10, 14)] == [2, 1_000_100, -1_000_000, "xg=="]
    assert "--charset-none-fields" in export(lab, expect=2).stderr


def test_commit_order_filters_boundaries_and_ddl(lab):
    strict_shop(lab)
    with lab.primary() as slow, lab.primary() as lost, lab.primary() as unfinished:
        first = flushed(slow, tally(1), "INSERT INTO ORDERS (ID) VALUES (8)", "DELETE FROM ORDERS")
        flushed(lost, tally(2))
        still_open = flushed(unfinished, tally(3))
        second = lab.commit(tally(4), "CREATE TABLE LATER (ID INTEGER)", "INSERT INTO ORDERS (ID) VALUES (8)")
        lab.cut()
        lost.rollback()
        slow.commit()
        done = export(lab, "--ddl", "--boundaries")
        words = "--formats", save_formats(lab)

    def brief(found):
        return [event.get("status") or event.get("ddl") or event["op"] + event["source"]["table"] for event in found]

    found = parse(done.stdout)
    assert brief(found) == [
        *("BEGIN", "cTALLY", "CREATE TABLE LATER (ID INTEGER)", "cORDERS", "END"),
        *("BEGIN", "cTALLY", "cORDERS", "dORDERS", "END"),
    ]
    assert [(end["id"], end["event_count"]) for end in found if "id" in end][1::2] == [
        (str(second), 2),
        (str(first), 3),
    ]
    assert f"Transaction {first} held a key in passing" in done.stderr
    assert f"not exported: {still_open}." in done.stderr
    assert brief(events(lab, *words, "--net")) == ["cTALLY", "cORDERS", "cTALLY"]
    assert brief(events(lab, *words, "--table", "orders", "--transaction", first)) == ["cORDERS", "dORDERS"]
    assert brief(events(lab, *words, "--exclude-table", "TALLY", "--operation", "delete")) == ["dORDERS"]


def test_large_blobs_through_the_library(lab5):
    lab = lab5.create("CREATE TABLE T (B BLOB, T BLOB SUB_TYPE TEXT, A INTEGER[2])", segment_size=1 << 20)
    data, text = random.Random(1).randbytes(2_000_000), 'x"😀' * 400_000
    with lab.primary() as primary:
        primary.cursor().execute("INSERT INTO T VALUES (?, ?, ?)", [data, text, [1, 2]])
        primary.commit()
    lab.cut()
    output, login = io.BytesIO(), fbreplay.Login(database=lab.primary_dsn, password=lab.environment["ISC_PASSWORD"])

    result = fbreplay.export_changes([lab.archive], login, output, fbreplay.ExportOptions(max_blob=3))

    after = json.loads(output.getvalue())["after"]
    assert (base64.b64decode(after["B"]), after["T"]) == (data, text)
    assert base64.b64decode(after["A"]).endswith(b"\1\0\0\0\2\0\0\0")
    assert result == fbreplay.ExportResult(transactions=1, rows=1)
    refused = export(lab, "--max-blob", 2, expect=2)
    assert (refused.stdout, "the blob in T is over the limit" in refused.stderr) == ("", True)


def test_a_quarantine_entry(lab5):
    lab = lax_shop(lab5)
    number = orphan(lab, tally(1))
    stick(lab)
    lab.fbreplay("skip", number, "--yes")
    entry = lab.state / "quarantine" / "1"

    found = parse(lab.fbreplay("export", entry).stdout)

    assert [(event["source"]["quarantine"], event["source"]["transaction"]) for event in found] == [(1, number)] * 2
    assert found[1]["after"] == {"ID": 1, "ORDER_ID": 812, "NAME": "item 1", "NOTE": None}
    assert "VALUES (1, 812, 'item 1', NULL);\nCOMMIT;" in lab.fbreplay("export", entry, "--format", "sql").stdout
    lab.assert_resumed(equal=False)
    lab.on_replica("INSERT INTO ORDERS VALUES (5, 5, 'stray')")
    lab.fbreplay("verify", "--primary", lab.primary_dsn, "--table", "ORDERS", "--fix", "--yes", expect=None)
    (replaced,) = parse(lab.fbreplay("export", entry.with_name("2")).stdout)
    assert (replaced["op"], replaced["after"]) == ("c", {"ID": 5, "NUM": 5, "NOTE": "stray"})
    assert "by itself" in lab.fbreplay("export", entry, lab.archive, expect=2).stderr
