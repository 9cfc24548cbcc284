"""fbreplay is killed or signalled; the same command, or the one that diagnose prints, finishes the work."""

import itertools
import signal

import pytest

from faults.harness import (
    AFTER_BLOCKS,
    AFTER_COMMIT,
    BEFORE_COMMIT,
    BEFORE_UNDO,
    FINALIZING,
    FREEING,
    PREPARING,
    at,
    killed_at,
)

_SHARES = 3


def unfinished_run(scene):
    """The remedy that diagnose gives for it."""
    found = scene.lab.json("diagnose", expect=1)
    assert (found["state"], found["cause"]) == ("stuck", "control_file")
    assert "was interrupted" in found["explanation"]
    return found["remedies"][0]


def assert_round_settled(scene):
    scene.assert_settled()
    assert set(scene.backlog) <= set(scene.decisions("apply"))


@pytest.mark.parametrize("share", range(1, _SHARES + 1))
def test_kill_at_each_step_of_one_batch(scene5, share):
    for step in itertools.count(share, _SHARES):
        command = scene5.stick()
        if not killed_at(scene5.lab, command, step):
            break
        if scene5.fenced:
            assert scene5.lab.run_remedy(unfinished_run(scene5))["outcome"] == "applied"
        else:
            scene5.lab.fbreplay(*command)
        assert_round_settled(scene5)
    assert step > 15
    scene5.assert_repaired()


@pytest.mark.parametrize("share", range(1, _SHARES + 1))
def test_kill_at_each_step_of_several_batches(scene4, share):
    for step in itertools.count(share, _SHARES):
        command = (*scene4.stick(orphans=2), "--batch-size", 2)
        if not killed_at(scene4.lab, command, step):
            break
        scene4.lab.fbreplay(*command)
        assert_round_settled(scene4)
    assert step > 25
    scene4.assert_repaired()


@pytest.mark.parametrize("first", [BEFORE_COMMIT, AFTER_COMMIT], ids=["uncommitted", "committed"])
def test_kill_at_each_step_of_recovery(scene5, first):
    for step in range(1, 6):
        command = scene5.stick()
        scene5.kill(command, first)
        assert killed_at(scene5.lab, command, step)
        scene5.lab.fbreplay(*command)
        assert_round_settled(scene5)
    scene5.assert_repaired()


def test_server_stays_out_until_the_run_is_finished(scene):
    lab, command = scene.lab, scene.stick()
    scene.kill(command, AFTER_COMMIT)
    fence, rows = lab.control_path.read_bytes(), lab.contents()
    scene.good()
    lab.ship()
    lab.wait_stuck("appears corrupted")
    lab.stop()
    lab.start()
    lab.gfix("-sweep")
    remedy = unfinished_run(scene)
    assert (lab.control_path.read_bytes(), lab.contents()) == (fence, rows)
    assert lab.run_remedy(remedy)["skipped"] == scene.orphans
    scene.assert_repaired()


@pytest.mark.parametrize(("options", "point"), [((), AFTER_BLOCKS), (("--dry-run",), BEFORE_UNDO)], ids=["run", "dry"])
def test_next_run_ends_a_left_over_attachment(scene, options, point):
    command = scene.stick()
    scene.kill((*command, *options), point)
    assert scene.attachments()
    assert scene.lab.rows(
        """SELECT 1 FROM MON$TRANSACTIONS JOIN MON$RECORD_STATS USING (MON$STAT_ID)
           WHERE MON$RECORD_UPDATES > 0 AND MON$ATTACHMENT_ID = """
        + str(scene.attachments()[0])
    )
    scene.lab.fbreplay(*command)
    assert not scene.decisions("retry")
    scene.assert_repaired()


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_signal_leaves_no_attachment(scene5, name):
    command = scene5.stick()
    for point in (AFTER_BLOCKS, BEFORE_COMMIT, AFTER_COMMIT):
        run = scene5.start(command, at(point, ("send", name))).wait_fired()
        run.finish(128 + signal.Signals[name])
        assert "run the same command again" in run.messages
        assert not scene5.attachments()
    scene5.lab.fbreplay(*command)
    assert_round_settled(scene5)
    scene5.assert_repaired()


def test_signal_inside_the_driver_or_a_finalizer_still_stops_the_run(scene5):
    command = scene5.stick()
    for point in (PREPARING, FREEING, FINALIZING):
        run = scene5.start(command, at(point, ("send", "SIGINT"), since=AFTER_BLOCKS)).wait_fired()
        run.finish(128 + signal.SIGINT)
        assert "run the same command again" in run.messages
        assert not scene5.attachments()
    scene5.lab.fbreplay(*command)
    scene5.assert_repaired()


def test_two_signals_at_once_stop_the_run_once(scene5):
    """systemd sends SIGHUP right after SIGTERM, if the unit asks for it."""
    command = scene5.stick()
    run = scene5.start(command, at(BEFORE_COMMIT, ("send_together", "SIGHUP", "SIGTERM")))
    run.finish(128 + signal.SIGHUP)
    assert not scene5.attachments()
    scene5.lab.fbreplay(*command)
    scene5.assert_repaired()
