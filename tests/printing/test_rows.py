"""`print` on the journals of real engines. tests/records compares each type's edge values."""

import json
import os
import pty
import random
import subprocess
import sys
from contextlib import suppress

from lab import run

PRODUCT = """CREATE TABLE PRODUCT (ID BIGINT PRIMARY KEY, UID BINARY(2), NAME VARCHAR(200),
             OLD VARCHAR(9) CHARACTER SET NONE, PRICE NUMERIC(38, 2),
             SEEN TIMESTAMP WITH TIME ZONE, SOLD BOOLEAN, NOTE BLOB SUB_TYPE TEXT)"""
ROW = """INSERT INTO PRODUCT VALUES (1, x'00FF', 'Чай', x'C6F3EA', 123456789012345678901234567890123456.78,
         TIMESTAMP '2026-10-25 01:30:00 +00:00' AT TIME ZONE 'Europe/Berlin', TRUE, NULL)"""
FORMAT_TABLE = """

Record format (fields: 8):
--------------------------------------------------------------------------------
  Id                            Name                  Type         Character set
--------------------------------------------------------------------------------
   0                              ID                BIGINT
   1                             UID             BINARY(2)
   2                            NAME          VARCHAR(200)                  UTF8
   3                             OLD            VARCHAR(9)                  NONE
   4                           PRICE        NUMERIC(38, 2)
   5                            SEEN TIMESTAMP WITH TIME ZONE
   6                            SOLD               BOOLEAN
   7                            NOTE    BLOB SUB_TYPE TEXT                  UTF8
--------------------------------------------------------------------------------

"""


def show(lab, *words, **options):
    return lab.fbreplay("print", lab.archive, *words, where=False, **options)


def events(lab, *words):
    return [json.loads(line) for line in show(lab, "--json", *words).stdout.splitlines()]


def test_rows_and_formats_with_a_connection_and_without(lab):
    lab.create(PRODUCT, "CREATE USER READER PASSWORD 'reader'")
    lab.commit(ROW, "UPDATE PRODUCT SET SOLD = FALSE", "DELETE FROM PRODUCT")
    lab.cut()
    saved = lab.root / "formats.json"
    lab.fbreplay("formats", "-d", lab.primary_dsn, "-o", saved, where=False)

    online = show(lab, "-RF", "-c", "win1251", "-d", lab.primary_dsn, "-u", "READER", "-p", "reader").stdout
    lab.stop()
    offline = show(lab, "-RF", "-c", "win1251", "--formats", saved, env={"LC_ALL": "C"}).stdout

    assert online == offline
    expected = {"ID": 1, "UID": "00ff", "NAME": "Чай", "OLD": "Жук", "PRICE": "123456789012345678901234567890123456.78"}
    expected |= {"SEEN": "2026-10-25T02:30:00.0000+01:00 Europe/Berlin", "SOLD": True, "NOTE": None}
    row, changed = (json.dumps(expected | more, indent=4, ensure_ascii=False) for more in ({}, {"SOLD": False}))
    for text in (f"\n\nData:\n{row}\n", f"\n\nOld Data:\n{row}\n\nNew Data:\n{changed}\n", f"\n\nData:\n{changed}\n"):
        assert text in offline
    assert offline.count(FORMAT_TABLE) == 3
    inserted = next(event for event in events(lab, "--formats", saved) if event["kind"] == "insert")
    assert inserted["row"]["UID"] == "00FF"
    assert "\x1b" not in offline
    assert [event["changed"] for event in events(lab, "--formats", saved) if event["kind"] == "update"] == [["SOLD"]]
    assert "not a formats file" in lab.fbreplay("formats", "-o", lab.config, expect=2).stderr


def test_a_terminal_gets_colour_and_changed_fields_marked(lab5):
    lab = lab5.create(PRODUCT, ROW)
    lab.commit("UPDATE PRODUCT SET SOLD = FALSE")
    lab.cut()
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "fbreplay", "print", lab.archive, "-R", "-d", lab.primary_dsn]
    environment = {name: value for name, value in lab.environment.items() if name != "NO_COLOR"} | {"TERM": "xterm"}
    screen = b""
    with subprocess.Popen(command, stdout=theirs, env=environment), suppress(OSError):
        os.close(theirs)
        while data := os.read(ours, 4096):
            screen += data
    os.close(ours)

    marked = [line for line in screen.decode().splitlines() if "<- changed" in line]
    assert len(marked) == 2
    assert all('"SOLD"' in line and "\x1b[" in line for line in marked)


def test_blobs_come_out_as_they_went_in(lab):
    lab.create("CREATE TABLE B (ID INTEGER PRIMARY KEY, DATA BLOB)", buffer_size=40_000, segment_size=100_000)
    contents = [b"", b"small", random.Random(1).randbytes(300_000)]
    with lab.primary() as primary:
        for id, content in enumerate(contents):
            primary.cursor().execute("INSERT INTO B VALUES (?, ?)", [id, content])
        primary.commit()
    lab.cut()

    found = events(lab, "-B", "--table", "B", "-d", lab.primary_dsn)

    rows = [event["row"] for event in found if event["kind"] == "insert"]
    pieces = [[event for event in found if event.get("blob") == row["DATA"]] for row in rows]
    assert [bytes.fromhex("".join(piece["data"] for piece in blob)) for blob in pieces] == contents
    assert max(piece["length"] for piece in pieces[2]) > 32_768
    assert len({piece["segment"] for piece in pieces[2]}) > 1


def test_formats_of_one_length_give_both_readings_and_a_lost_table_a_warning(lab):
    lab.create("CREATE TABLE P (PRICE NUMERIC(15, 0))", "CREATE TABLE GONE (ID INTEGER)")
    with lab.primary() as primary:
        run(primary, "INSERT INTO GONE VALUES (1)", "INSERT INTO GONE VALUES (2)", "INSERT INTO P VALUES (125)")
        primary.commit()
    lab.commit("ALTER TABLE P ALTER PRICE TYPE NUMERIC(18, 2)", "DROP TABLE GONE")
    lab.cut()

    done = show(lab, "-R", "-d", lab.primary_dsn)
    (event,) = events(lab, "--table", "P", "-d", lab.primary_dsn)

    assert done.stderr.count("no table GONE") == 1
    assert "Formats 2 and 1 share this length" in done.stdout
    assert (
        done.stdout.index('"PRICE": "1.25"') < done.stdout.index('"PRICE": 125') < done.stdout.index("DROP TABLE GONE")
    )
    assert (event["row"], event["other_readings"]) == ({"PRICE": "1.25"}, [{"format": 1, "row": {"PRICE": 125}}])
