"""fbreplay and the server's own loop, or two runs, never work on the replica at once."""

import fcntl
import os

import pytest

from faults.harness import AFTER_BLOCKS, BEFORE_APPLY, BEFORE_COMMIT, PAUSE, at
from fbreplay.engine import monitor
from fbreplay.engine.connection import Database
from fbreplay.engine.login import Login
from lab import run as execute
from lab import sql, wait_for
from lab.files import sequence_of
from lab.sql import query

_BEFORE_HAND_BACK = "before fbreplay.takeover.ledger.Ledger.finish"
_LONG = "x" * 3900
_ROWS_APPLIED = """SELECT MON$RECORD_INSERTS FROM MON$ATTACHMENTS JOIN MON$TABLE_STATS USING (MON$STAT_ID)
                   JOIN MON$RECORD_STATS ON MON$RECORD_STATS.MON$STAT_ID = MON$RECORD_STAT_ID
                   WHERE MON$SYSTEM_FLAG = 0 AND MON$REMOTE_PROTOCOL IS NULL AND MON$TABLE_NAME = 'EVENT'"""


def start_while_server_is_attached(scene, command, give_work=lambda: None, has_work=lambda: True, rows=range(3, 25)):
    """Give a run the control file's lock at the worst moment: between two segments of one of the server's passes.

    By then that pass has inserted a number of rows in `rows`. Returns the run, paused just before it hands back.
    """
    lab = scene.lab
    with lab.control_path.open("r+b") as control, lab.replica() as watcher:
        fault = at(BEFORE_APPLY, ("inherit_lock", str(lab.control_path), control.fileno()))
        run = scene.start(command, fault, at(_BEFORE_HAND_BACK, PAUSE), pass_fds=(control.fileno(),)).wait_fired()

        def caught():
            if not has_work():
                # The last pass must end first. Caught at its tail, the server would detach without the new work.
                fcntl.flock(control, fcntl.LOCK_UN)
                lab.wait_caught_up()
                fcntl.flock(control, fcntl.LOCK_EX)
                give_work()
            for _ in range(50):
                fcntl.flock(control, fcntl.LOCK_UN)
                os.sched_yield()
                fcntl.flock(control, fcntl.LOCK_EX)
                watcher.begin()
                if any(count in rows for (count,) in query(watcher, _ROWS_APPLIED)):
                    return has_work()
            return False

        fcntl.flock(control, fcntl.LOCK_EX)
        wait_for(caught, "the server to be caught between two segments")
    return run.resume().wait_fired(2)


@pytest.mark.parametrize("ended", [True, False], ids=["ended-in-the-backlog", "still-open"])
def test_server_in_mid_retry_over_a_long_transaction(small_segments, ended):
    """A server that is still attached remembers the transaction as open, and replays it after the run."""
    scene, lab = small_segments, small_segments.lab
    long = lab.primary()
    for _ in range(30):
        execute(long, scene.event(_LONG))
        lab.commit(scene.event(_LONG))
    lab.ship()
    command = scene.stick()
    assert lab.control().open

    def end():
        execute(long, scene.event())
        long.commit()
        lab.ship()

    if ended:
        end()
    run = start_while_server_is_attached(scene, command)
    if not ended:
        end()
    result = run.resume().finish()
    assert (result["outcome"], result["skipped"]) == ("applied", scene.orphans)
    scene.assert_repaired()


@pytest.mark.parametrize("open_transaction", [True, False], ids=["open-transaction", "nothing-open"])
def test_lock_alone_is_not_enough(small_segments, open_transaction):
    scene, lab, last = small_segments, small_segments.lab, 0
    late = lab.primary()  # begins after the place where the server is caught, and stays open in the backlog
    scene.good()
    lab.wait_caught_up()

    def give_work():
        nonlocal last
        with lab.primary() as long:
            for _ in range(30):
                lab.commit(scene.event(_LONG))
                if open_transaction:
                    execute(long, scene.event(_LONG))
            if open_transaction:
                long.commit()
        execute(late, scene.event(_LONG), scene.event(_LONG))
        lab.commit(scene.event(_LONG))
        last = sequence_of(lab.ship()[-1])

    def has_work():
        return lab.control().segment < last - 2

    run = start_while_server_is_attached(scene, ("apply", "--yes"), give_work, has_work, range(3, 10_000))
    late.commit()
    lab.ship()
    result = run.resume().finish()
    lab.assert_resumed()
    assert result["outcome"] == "nothing_to_do"
    lab.validate()


def test_segments_that_arrive_during_a_run_are_left_to_the_server(scene):
    lab, command = scene.lab, scene.stick(orphans=2)
    faults = at(AFTER_BLOCKS, PAUSE), at(BEFORE_COMMIT, PAUSE, 2)
    run = scene.start((*command, "--batch-size", 2), *faults)
    for count in (1, 2):
        run.wait_fired(count)
        scene.good()
        assert lab.ship()
        run.resume()
    assert run.finish()["transactions"] == 2
    scene.assert_repaired()


def test_second_run_waits_for_the_first(scene5):
    lab, command = scene5.lab, scene5.stick()
    first = scene5.start(command, at(BEFORE_COMMIT, PAUSE)).wait_fired()
    attachments = scene5.attachments()
    for options in ((), ("--dry-run",), ("--state-dir", lab.root / "elsewhere")):
        assert "another fbreplay" in lab.json(*command, *options, "--wait", 0, expect=3)["error"]["message"]
    second = scene5.start(command, at("after fbreplay.takeover.lock.ControlLock.acquire", PAUSE, 2)).wait_fired()
    assert scene5.attachments() == attachments
    second.resume()
    assert first.resume().finish()["outcome"] == "applied"
    assert second.finish()["outcome"] == "nothing_to_do"
    scene5.assert_repaired()


def test_two_runs_that_made_the_same_plan(scene5):
    command = scene5.stick()
    runs = [scene5.start(command, at(BEFORE_APPLY, PAUSE)) for _ in range(2)]
    for run in [run.wait_fired() for run in runs]:
        run.resume()
    assert sorted(run.finish()["outcome"] for run in runs) == ["applied", "nothing_to_do"]
    scene5.assert_repaired()


@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_a_transaction_that_is_listed_after_its_end_keeps_no_attachment_busy(lab, ending):
    """The server leaves such rows by chance. Here a snapshot keeps them."""
    lab.create()
    writer = lab.primary()
    execute(writer, "INSERT INTO HEARTBEAT VALUES (0)")
    ids = [writer.info.id]
    login = Login(database=lab.primary_dsn, username=sql.USER, password=sql.PASSWORD)
    with Database(login) as database, database.transaction() as snapshot:
        assert monitor.idle_attachments(snapshot, ids) == []

        getattr(writer, ending)()

        assert snapshot.query(f"SELECT 1 FROM MON$TRANSACTIONS WHERE MON$ATTACHMENT_ID = {ids[0]}")
        assert monitor.idle_attachments(snapshot, ids) == ids
