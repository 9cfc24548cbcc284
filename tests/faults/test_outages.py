"""The server, the connection, the disk or a row is out of reach for a while."""

import pytest

from faults.harness import AFTER_BLOCKS, AFTER_COMMIT, BEFORE_APPLY, BEFORE_COMMIT, PAUSE, PREPARING, at
from faults.proxy import Link, Proxy
from lab import run as execute
from lab import wait_for


def through(proxy, scene):
    return "--database", f"{proxy.address}:{scene.lab.replica_path}"


@pytest.mark.parametrize(
    ("point", "nth", "trap"),
    [
        pytest.param(AFTER_BLOCKS, 1, Link.lose_request, id="rows"),
        pytest.param(BEFORE_COMMIT, 1, Link.lose_request, id="commit"),
        pytest.param(BEFORE_COMMIT, 1, Link.lose_answer, id="answer"),
        pytest.param(BEFORE_COMMIT, 2, Link.lose_answer, id="answer-to-dropping-the-marker"),
    ],
)
def test_same_run_gets_over_a_cut_connection(scene, point, nth, trap):
    command = scene.stick()
    with Proxy(scene.lab.port) as proxy:
        run = scene.start((*command, *through(proxy, scene)), at(point, PAUSE, nth)).wait_fired()
        link = proxy.links[-1]
        trap(link)
        result = run.resume().finish()
        assert link.sprung.is_set()
    assert (result["outcome"], result["transactions"], result["skipped"]) == ("applied", 1, scene.orphans)
    assert scene.decisions("retry") == [None]
    scene.assert_repaired()


def test_commit_that_arrives_after_recovery_does_nothing(scene):
    command = scene.stick()
    with Proxy(scene.lab.port) as proxy:
        faults = at(BEFORE_COMMIT, PAUSE), at("after fbreplay.takeover.ledger.Ledger.recover", PAUSE, 2)
        run = scene.start((*command, *through(proxy, scene)), *faults).wait_fired()
        link = proxy.links[-1]
        link.delay_request()
        run.resume().wait_fired(2)
        assert link.sprung.is_set()
        link.deliver()
        assert not scene.markers()
        run.resume().finish()
    scene.assert_repaired()


@pytest.mark.parametrize("committed", [False, True], ids=["uncommitted", "committed"])
def test_same_run_gets_over_a_killed_server(scene, committed):
    lab, command = scene.lab, scene.stick()
    run = scene.start(command, at(AFTER_COMMIT if committed else BEFORE_COMMIT, PAUSE)).wait_fired()
    lab.kill()
    run.resume()
    wait_for(lambda: (lab.state / "decisions.jsonl").exists() and scene.decisions("retry"), "a retry")
    lab.start()
    result = run.finish()
    assert (result["outcome"], result["transactions"], result["skipped"]) == ("applied", 1, scene.orphans)
    scene.assert_repaired()


@pytest.mark.parametrize("point", [PREPARING, "after firebird.driver.core.Cursor._execute"])
def test_server_dies_in_a_query(scene5, point):
    command = scene5.stick()
    run = scene5.start((*command, "--wait", 10), at(point, PAUSE, since=BEFORE_APPLY)).wait_fired()
    scene5.lab.kill()
    run.resume().finish(3)
    scene5.lab.start()
    scene5.lab.fbreplay(*command)
    scene5.assert_repaired()


def test_server_ends_the_attachment_and_then_answers_no_more(scene5):
    lab = scene5.lab
    with Proxy(lab.port) as proxy:
        command = ("verify", "--primary", f"{proxy.address}:{lab.primary_path}")
        opened = "after fbreplay.verification.api.open_primary"
        in_a_query = at("before firebird.driver.core.Cursor._execute", PAUSE, since=opened)
        run = scene5.start(command, in_a_query).wait_fired()
        proxy.links[-1].go_silent()
        lab.commit(f"DELETE FROM MON$ATTACHMENTS WHERE MON$REMOTE_PID = {run.process.pid}")
        error = run.resume().finish(3)["error"]
    assert "connection shutdown" in error["message"]


def test_same_run_gets_over_an_ended_attachment_that_gets_no_more_answers(scene):
    command = scene.stick()
    with Proxy(scene.lab.port) as proxy:
        run = scene.start((*command, *through(proxy, scene)), at(BEFORE_COMMIT, PAUSE)).wait_fired()
        link = proxy.links[-1]
        link.go_silent()
        with scene.lab.replica() as replica:
            execute(replica, f"DELETE FROM MON$ATTACHMENTS WHERE MON$ATTACHMENT_ID = {scene.attachments()[0]}")
            replica.commit()
        run.resume().finish()
        assert link.sprung.is_set()
    assert scene.decisions("retry") == [None]
    scene.assert_repaired()


def test_server_dies_with_the_commit_unanswered_and_stays_down(scene):
    lab, command = scene.lab, scene.stick()
    with Proxy(lab.port) as proxy:
        run = scene.start((*command, *through(proxy, scene), "--wait", 2), at(BEFORE_COMMIT, PAUSE)).wait_fired()
        link = proxy.links[-1]
        link.on_answer = lab.kill
        link.lose_answer()
        error = run.resume().finish(3)["error"]
        assert link.sprung.is_set()
    assert "run the same command again" in error["hint"]
    lab.start()
    assert scene.fenced
    assert scene.markers()
    lab.fbreplay(*command)
    scene.assert_repaired()


@pytest.mark.parametrize(
    ("point", "nth", "committed"),
    [
        pytest.param(BEFORE_APPLY, 1, False, id="quarantine"),
        pytest.param("after fbreplay.state.quarantine.Quarantine.stage", 1, False, id="intent"),
        pytest.param(AFTER_COMMIT, 1, True, id="decision-log"),
        pytest.param("before fbreplay.takeover.ledger.Ledger.finish", 1, True, id="hand-back"),
    ],
)
def test_full_state_directory(scene5, point, nth, committed):
    lab, command = scene5.lab, scene5.stick()
    error = scene5.start(command, at(point, ("fill_disk", 100), nth)).wait_fired().finish(3)["error"]
    assert error["message"].startswith(f"Cannot write {lab.state}")
    assert scene5.fenced == bool(lab.rows("SELECT 1 FROM EVENT")) == committed
    assert not scene5.attachments()
    lab.fbreplay(*command)
    logged = [decision["action"] for decision in lab.json("decisions")["decisions"]]
    assert logged.count("skip") == 1
    scene5.assert_repaired()


def test_read_only_state_directory(scene5):
    lab, command = scene5.lab, scene5.stick()
    before = lab.control_path.read_bytes()
    lab.state.mkdir(0o500)
    error = scene5.start(command, at(BEFORE_APPLY, ("obey_permissions",))).wait_fired().finish(3)["error"]
    assert error["message"].startswith(f"Cannot write {lab.state}")
    assert (lab.control_path.read_bytes(), lab.rows("SELECT 1 FROM EVENT")) == (before, [])
    lab.state.chmod(0o700)
    lab.fbreplay(*command)
    scene5.assert_repaired()


def test_row_lock_is_waited_for_and_never_skipped(scene):
    lab = scene.lab
    lab.gfix("-replica", "read_write")
    command = scene.stick()
    with lab.replica() as local:
        execute(local, "UPDATE PARENT SET N = -1")
        result = lab.json(*command, "--wait", 1, expect=1)
        assert [failure["cause"] for failure in result["failures"]] == ["local_lock"]
        tries = len(scene.decisions("retry"))
        run = scene.start(command)
        wait_for(lambda: len(scene.decisions("retry")) > tries, "a retry")
        local.rollback()
    run.finish()
    assert set(scene.decisions("retry")) == set(scene.backlog)
    scene.assert_repaired()
