"""`--dry-run --on-copy`: everything is tried, and the replica is as it was."""

import shutil

import pytest

import fbreplay
from fbreplay.errors import UnavailableError
from shop import evidence, item, lax_shop, order, orphan, stick, tally


def stuck_before_ddl(lab):
    lax_shop(lab)
    lab.commit(item(1, 5))
    lab.commit(order(5), tally("NEXT VALUE FOR TICKET"))
    lab.commit("CREATE TABLE FRESH (ID INTEGER NOT NULL PRIMARY KEY)")
    lab.commit("INSERT INTO FRESH VALUES (1)")
    stick(lab)


def state(lab):
    return evidence(lab), sorted(path.name for path in lab.root.glob("replica*"))


def test_a_backlog_with_ddl_is_tried_whole_while_a_reader_is_attached(lab):
    stuck_before_ddl(lab)
    reader = lab.replica().cursor()
    reader.execute("SELECT COUNT(*) FROM TALLY").fetchone()
    before = state(lab)

    assert lab.json("apply", "--reorder-fk", "--dry-run", expect=1)["outcome"] == "incomplete"
    result = lab.json("apply", "--reorder-fk", "--dry-run", "--on-copy")

    assert (result["outcome"], result["transactions"]) == ("would_apply", 4)
    assert state(lab) == before
    assert reader.execute("SELECT COUNT(*) FROM TALLY").fetchone() == (0,)

    number = orphan(lab, id=2)
    lab.ship()
    before = state(lab)
    failed = lab.json("apply", "--reorder-fk", "--dry-run", "--on-copy", expect=1)

    assert (failed["outcome"], failed["failures"][0]["transaction"]) == ("failed", number)
    assert state(lab) == before
    lab.fbreplay("apply", "--skip", 999_999, "--dry-run", "--on-copy", expect=4)
    assert state(lab) == before
    lab.json("apply", "--reorder-fk", "--fetch-parents", "--primary", lab.primary_dsn, "--yes")
    lab.assert_resumed()


def test_the_copy_takes_spares_from_the_archive_and_the_replica_does_not(lab4):
    lab = lax_shop(lab4)
    lab.commit(tally(1))
    lab.wait_caught_up()
    lab.commit("CREATE TABLE FRESH (ID INTEGER)")
    lab.cut()
    lab.commit("INSERT INTO FRESH VALUES (1)")
    with lab.paused():
        short = lab.ship()[0]
        short.write_bytes(short.read_bytes()[:60])
        before = state(lab)

        result = lab.json("apply", "--archive", lab.archive, "--dry-run", "--on-copy")

        assert (result["outcome"], result["transactions"]) == ("would_apply", 2)
        assert state(lab) == before


def test_too_little_space_is_found_before_copying(lab5, monkeypatch):
    stuck_before_ddl(lab5)
    before, usage = state(lab5), shutil.disk_usage(lab5.root)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=lab5.replica_path.stat().st_size))
    replica = fbreplay.find_replica(config=lab5.config, password="masterkey")
    folder_changed = lab5.root.stat().st_mtime_ns

    with pytest.raises(UnavailableError, match="needs about") as raised:
        fbreplay.apply(replica, fbreplay.ApplyOptions(dry_run=True, on_copy=True))

    assert raised.value.exit_code == 3
    assert lab5.root.stat().st_mtime_ns == folder_changed
    assert state(lab5) == before
