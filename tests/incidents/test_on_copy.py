"""`--dry-run --on-copy`: everything is tried, and the replica is as it was."""

import itertools
import os
import shutil
import signal

import pytest
from faults.harness import AFTER_COMMIT, BEFORE_APPLY, KILL, Run, at

from fbreplay.errors import NoCopyError
from fbreplay.takeover import scratch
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


REHEARSAL = ("apply", "--reorder-fk", "--dry-run", "--on-copy")
COPIED = "after fbreplay.takeover.scratch._copy_at_rest"


def test_the_copy_is_removed_after_a_full_disk_a_signal_or_a_kill(lab5):
    stuck_before_ddl(lab5)
    before = state(lab5)

    for fault, code in [
        (at(BEFORE_APPLY, ("fill_disk", 100_000)), 3),
        (at(COPIED, ("send", "SIGINT")), 128 + signal.SIGINT),
        (at(AFTER_COMMIT, ("send", "SIGTERM"), nth=2), 128 + signal.SIGTERM),
    ]:
        Run(lab5, REHEARSAL, (fault,), ()).wait_fired().finish(code)
        assert state(lab5) == before

    Run(lab5, REHEARSAL, (at(COPIED, KILL),), ()).wait_fired().finish(-signal.SIGKILL)
    assert state(lab5) != before
    assert lab5.json(*REHEARSAL)["outcome"] == "would_apply"
    assert state(lab5) == before


def test_too_little_space_is_found_before_copying(lab4):
    stuck_before_ddl(lab4)
    os.truncate(lab4.replica_path, 2 * shutil.disk_usage(lab4.root).free)  # a hole, which takes no room
    limit = at(BEFORE_APPLY, ("fill_disk", 10 << 20))  # should the check fail, the real disk must not fill

    run = Run(lab4, REHEARSAL, (limit,), ())
    folder_changed = lab4.root.stat().st_mtime_ns
    error = run.finish(3)["error"]

    os.truncate(lab4.replica_path, 0)
    assert "needs about" in error["message"]
    assert lab4.root.stat().st_mtime_ns == folder_changed


def test_a_copy_outlasts_a_burst_of_writes_and_gives_up_on_endless_ones(tmp_path, monkeypatch):
    original, copy = tmp_path / "original", tmp_path / "copy"
    original.touch()
    one_pass = scratch._catch_up

    def disturbed(*args):
        if (number := next(writes, None)) is not None:
            original.write_bytes(b"\x05" + number.to_bytes(4095))  # a data page
        return one_pass(*args)

    monkeypatch.setattr(scratch, "_catch_up", disturbed)
    writes = iter(range(10))
    scratch._copy_at_rest(original, copy, 4096)
    assert copy.read_bytes() == original.read_bytes() == b"\x05" + (9).to_bytes(4095)

    monkeypatch.setattr(scratch, "_PATIENCE", 0)
    writes = itertools.count()
    with pytest.raises(NoCopyError, match="keeps changing"):
        scratch._copy_at_rest(original, copy, 4096)
