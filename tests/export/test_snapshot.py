"""--snapshot, on a primary that is in use."""

import json
import select
import subprocess

import pytest
from export.exporting import events, export, handled, parse, primary_rows, running, save_formats, while_running

import fbreplay
from lab import run
from shop import flushed, item, loop, order, strict_shop, tally


def brief(found):
    return [
        (event["op"], event["source"]["table"], next(iter((event["after"] or event["before"]).values())))
        for event in found
    ]


def test_each_change_comes_once_whatever_was_open(lab):
    strict_shop(lab)
    words = "--snapshot", "--offsets", lab.root / "offsets"
    lab.unpublished(order(1))
    with lab.primary() as early, lab.primary() as quiet, lab.primary() as prepared, lab.primary() as lost:
        flushed(early, tally(1))
        lab.cut()
        lab.commit(tally(2))
        lab.cut()
        run(quiet, tally(3))
        run(prepared, tally(4))
        prepared.main_transaction._tra.prepare()
        flushed(lost, tally(5))
        lab.commit(tally(6))  # the snapshot has it, and its segment is not archived yet
        first = parse(lab.fbreplay("export", lab.archive, "-d", lab.primary_dsn, *words, where=False).stdout)
        for connection in (prepared, quiet, early):
            connection.commit()
        lost.rollback()
    with lab.primary() as brisk:  # it commits in the segment that the primary was writing during the snapshot
        run(brisk, tally(8))
        lab.commit(order(2))
        login = fbreplay.Login(database=lab.primary_dsn, password=lab.environment["ISC_PASSWORD"])
        options = fbreplay.ExportOptions(snapshot=True, offsets=lab.root / "second")
        fbreplay.export_changes([lab.archive], login, lambda _: brisk.is_active() and brisk.commit(), options)
    lab.commit(tally(7))

    assert brief(first) == [("r", "ORDERS", 1), ("r", "TALLY", 2), ("r", "TALLY", 6)]
    assert (first[0]["source"]["snapshot"], first[0]["transaction"]) == ("true", None)
    assert brief(events(lab, *words, "--table", "TALLY")) == [("c", "TALLY", n) for n in (4, 3, 1, 8, 7)]
    assert [change.after["N"] for change in handled(lab, offsets=options.offsets)] == [8, 7]
    assert events(lab, *words) == []


@pytest.mark.parametrize("output", ["file", "pipe"])
def test_a_kill_during_the_snapshot(lab5, output):
    lab = strict_shop(lab5)
    lab.commit(loop(1, 30_000, "INSERT INTO ORDERS (ID) VALUES (:N)"), item(1, 30_000), tally(1))
    lab.cut()
    file = lab.root / "events.jsonl"
    words = "--snapshot", "--offsets", lab.root / "offsets", *(("-o", file) if output == "file" else ())
    with running(lab, *words, stdout=subprocess.PIPE, text=True) as process:
        if output == "file":
            while_running(process, lambda: file.exists() and file.stat().st_size > 1 << 20, "some rows of ORDERS")
            read = ""
        else:
            while_running(process, lambda: select.select([process.stdout], [], [], 0)[0], "the first row")
            read = "".join(process.stdout.readline() for _ in range(5))
    assert json.loads(words[2].read_text())["snapshot"]["pending"] == ["ORDERS", "TALLY"]
    lab.commit("DELETE FROM ORDERS WHERE ID < 29990", item(2, 30_000), tally(2))

    read += export(lab, *words).stdout

    found = brief(parse(file.read_text() if output == "file" else read))
    assert [event for event in found if event[1] != "ORDERS"] == [
        ("r", "ITEM", 1),
        ("r", "TALLY", 1),
        ("r", "TALLY", 2),
        ("c", "ITEM", 2),
    ]
    orders = [(op, id) for op, table, id in found if table == "ORDERS"]
    kept = [("r", id) for id in range(29_990, 30_001)]
    deletes = [("d", id) for id in range(1, 29_990)]
    assert orders == (kept if output == "file" else [("r", id) for id in range(1, 5)] + kept + deletes)


def test_blobs_arrays_and_old_formats(lab):
    lab.create("CREATE TABLE T (V NUMERIC(15, 0), B BLOB SUB_TYPE TEXT CHARACTER SET WIN1251, A INTEGER[2])")
    with lab.primary() as primary:
        primary.cursor().execute("INSERT INTO T VALUES (125, ?, ?)", ["Ж" * 1_200_000, [1, 2]])
        primary.commit()
    (inserted,) = handled(lab)
    offsets, too_soon = lab.root / "offsets", lab.root / "too soon"
    with lab.primary() as older:
        run(older, "INSERT INTO HEARTBEAT VALUES (1)")
        lab.commit("ALTER TABLE T ALTER V TYPE NUMERIC(18, 2)")  # the same length: only the snapshot tells the format
        handled(lab, snapshot=True, offsets=too_soon)
        lab.commit("INSERT INTO T (V) VALUES (2.5)", "DELETE FROM T WHERE V = 2.5")
        assert [str((each.after or each.before)["V"]) for each in handled(lab, offsets=too_soon)] == ["2.50"] * 2
        run(older, "INSERT INTO T (V) VALUES (3)", "DELETE FROM T WHERE V = 3")
        older.commit()

    (read,) = handled(lab, snapshot=True, offsets=offsets, tables="T")
    lab.commit("INSERT INTO T (V) VALUES (1.25)")
    (later,) = handled(lab, snapshot=True, offsets=offsets)

    assert (read.operation, read.after, str(later.after["V"])) == ("read", inserted.after, "1.25")
    assert "formats 2 and 1 share" in export(lab, "--offsets", too_soon, expect=2).stderr
    assert "--max-blob 2" in export(lab, "--snapshot", "--max-blob", 1, expect=2).stderr


def test_a_crash_of_the_server_after_the_snapshot_in_dialect_1(lab5):
    """The engine gives the numbers of its last read-only transactions out again, and goes on in the same segment."""
    lab = lab5.create("CREATE TABLE TALLY (N INTEGER)", dialect=1)
    login = fbreplay.Login(database=lab.primary_dsn, password=lab.environment["ISC_PASSWORD"])
    options = fbreplay.ExportOptions(snapshot=True, offsets=lab.root / "offsets")
    lab.tool("gfix", "-write", "sync", lab.primary_dsn)
    lab.commit(tally(0))
    assert fbreplay.export_changes([lab.archive], login, lambda _: None, options).rows == 1
    lab.kill()
    lab.start()
    for n in range(1, 9):
        lab.commit(tally(n))
    lab.commit("ALTER TABLE TALLY ADD M INTEGER")

    assert [change.after["N"] for change in handled(lab, offsets=options.offsets)] == list(range(1, 9))


def test_ddl_while_the_snapshot_runs(lab5):
    lab = lab5.create("CREATE TABLE A (N INTEGER)", "CREATE TABLE B (N INTEGER)")
    lab.commit("INSERT INTO A VALUES (1)", "INSERT INTO B VALUES (2)")
    options = {"snapshot": True, "offsets": lab.root / "offsets"}

    with pytest.raises(fbreplay.UnavailableError, match="B has been altered"):
        handled(lab, lambda _: lab.commit("ALTER TABLE B ALTER N TYPE VARCHAR(20)"), **options)

    assert [change.after for change in handled(lab, **options)] == primary_rows(lab, "B") == [{"N": "2"}]


def test_what_would_miss_changes_is_refused_or_named(lab5):
    lab = strict_shop(lab5)
    lab.commit("ALTER TABLE ITEM DISABLE PUBLICATION")
    assert "is a replica" in export(lab, "--snapshot", "-d", lab.replica_dsn, expect=4).stderr
    assert "Give -d" in export(lab, "--snapshot", "--formats", save_formats(lab), expect=2).stderr
    with lab.primary() as slow:
        number = flushed(slow, tally(1))
        lab.lose()
        flushed(slow, tally(2))
        assert f"Transaction {number} is open" in export(lab, "--snapshot", expect=4).stderr
        slow.commit()
    lab.lose()

    unsure, sure = (("--snapshot", "--offsets", lab.root / name) for name in ("unsure", "sure"))
    said = export(lab, *unsure).stderr
    assert "not here yet" in said and "not published: ITEM" in said
    assert "not here yet" not in export(lab, *sure, "--config", lab.config).stderr
    lab.commit(tally(3))
    assert "is missing" in export(lab, *unsure, expect=2).stderr
    assert brief(events(lab, *sure)) == [("c", "TALLY", 3)]
