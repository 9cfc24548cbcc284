"""`watch` beside a real server."""

import fcntl
import json
import signal
import sys

import pytest
from faults.harness import AFTER_COMMIT, BEFORE_COMMIT, BEFORE_UNDO, FINALIZING, FREEING, KILL, PREPARING, Run, at

from lab import wait_for
from shop import evidence, item, lax_shop, numbers, order, orphan, stick, strict_shop, tally
from watch.running import watching, write_settings

TAKEOVER = "before fbreplay.takeover.takeover.Takeover._take"
SKIP = "[[replica.policy]]\nsteps = ['lossless']\n[[replica.policy]]\nsteps = ['skip']\n"


def steps(event):
    return [step["kind"] for step in event["steps"]]


def lost_parent(lab, id, *more):
    """A child whose parent no step can bring."""
    number = orphan(lab, *more, id=id, parent=id)
    lab.unpublished(f"DELETE FROM ITEM WHERE ID = {id}", f"DELETE FROM ORDERS WHERE ID = {id}")
    return number


def looks(lab, number=3):
    """Wait until watch has looked this many more times."""
    metrics = lab.root / "watch.prom"
    for _ in range(number):
        metrics.unlink(missing_ok=True)
        wait_for(metrics.exists, "the metrics")
    return metrics.read_text()


def test_a_fault_that_returns_is_repaired_each_time(lab):
    """The server does not log the same error twice in a row."""
    strict_shop(lab, tally(0))
    with watching(lab, "--yes") as watch:
        for _ in range(3):
            lab.commit("UPDATE TALLY SET N = N + 1")
            lab.ship()
            event = watch.wait("repaired")
            assert steps(event) == ["match_all_columns"]
            assert lab.json("decisions", "--run", event["run"], "--action", "match")["decisions"]
        lab.assert_resumed()


def test_it_takes_no_lock_while_the_replica_is_well(lab5):
    lab = strict_shop(lab5)
    lab.commit(order(1))
    lab.wait_caught_up()  # between its first segment and the server's first pass, a feed's state is unknown
    write_settings(lab)
    with watching(lab, "--yes", "--prometheus", lab.root / "watch.prom", fault=at(TAKEOVER, KILL)) as watch:
        for n in range(3):
            lab.commit(tally(n))
            lab.wait_caught_up()
            metrics = looks(lab, 2)

        assert watch.process.poll() is None and not lab.state.exists()
        assert [event["event"] for event in watch.events()] == ["start", "state"]
        assert 'fbreplay_watch_events{event="repaired"} 0.0' in metrics and "fbreplay_replica_ok" in metrics


def test_without_yes_it_only_reports(lab5):
    lab = lax_shop(lab5)
    lab.commit(item(1, 812), order(812))
    stick(lab)
    before = evidence(lab)
    with watching(lab, "--prometheus", lab.root / "watch.prom", fault=at(TAKEOVER, KILL)) as watch:
        watch.wait("state", state="stuck", cause="missing_parent")
        looks(lab)

        assert (watch.process.poll(), evidence(lab)) == (None, before)


def test_it_backs_off_at_a_fault_that_needs_a_decision_and_goes_on_after_it(lab5):
    lab = strict_shop(lab5)
    write_settings(lab)
    number = lost_parent(lab, 1)
    lab.commit(tally(1), "UPDATE TALLY SET N = 2")
    stick(lab)
    with watching(lab, "--yes", "--prometheus", lab.root / "watch.prom") as watch:
        first = watch.wait("needs_decision", cause="missing_parent")
        looks(lab, 5)
        tries = len(watch.events("repairing"))
        second = watch.wait("needs_decision")
        lab.json("skip", number, "--yes")
        watch.wait("repaired")

    assert (first["retry_in"], second["retry_in"], tries <= 2) == (5, 10, True)
    lab.assert_resumed(equal=False)
    assert numbers(lab) == [2]


def test_a_lossy_step_is_taken_only_for_its_tables_and_within_its_limit(lab5):
    lab = strict_shop(lab5)
    write_settings(lab, SKIP + "causes = ['missing_parent']\ntables = ['item']\nper_hour = 1\n")
    first = lost_parent(lab, 1)
    stick(lab)
    with watching(lab, "--yes") as watch:
        assert steps(watch.wait("repaired")) == ["skip"]
    second = lost_parent(lab, 2)
    stick(lab, '"ORDER_ID" = 2')
    with watching(lab, "--yes") as watch:  # a restart does not renew the limit
        assert "limit for one hour" in watch.wait("needs_decision")["message"]
        write_settings(lab, SKIP + "tables = ['ITEM']\n")
        watch.wait("repaired")
        lost_parent(lab, 3, tally(1))  # skipping this would lose a row of another table
        lab.ship()
        watch.wait("needs_decision")

    assert [each["transaction"] for each in lab.json("decisions", "--action", "skip")["decisions"]] == [first, second]


def test_a_lossless_step_keeps_to_its_tables(lab5):
    lab = strict_shop(lab5, "CREATE TABLE OTHER (N INTEGER)", tally(0), "INSERT INTO OTHER VALUES (0)")
    write_settings(lab, "[[replica.policy]]\nsteps = ['match_all_columns']\ntables = ['TALLY']\n")
    lab.commit("UPDATE TALLY SET N = 1")
    lab.commit("UPDATE OTHER SET N = 1")
    stick(lab)
    with watching(lab, "--yes") as watch:
        assert steps(watch.wait("needs_decision", cause="no_key")) == ["match_all_columns"]

    assert (numbers(lab), numbers(lab, "SELECT N FROM OTHER")) == ([1], [0])


def test_a_parent_is_fetched_with_a_doubt_only_for_the_tables_that_the_policy_names(lab5):
    lab = strict_shop(lab5, "CREATE TABLE OTHER (ORDER_ID INTEGER REFERENCES ORDERS)")
    write_settings(lab, "[[replica.policy]]\nsteps = ['fetch_parents']\ntables = ['OTHER']\n")
    lab.unpublished(order(1), order(2))
    lab.commit("INSERT INTO OTHER VALUES (1)")
    lab.commit(item(2, 2))
    stick(lab)
    with watching(lab, "--yes") as watch:
        watch.wait("needs_decision", cause="missing_parent")

    assert numbers(lab, "SELECT ID FROM ORDERS") == [1]


def test_it_does_not_bring_online_what_an_administrator_shut_down(lab5):
    lab = strict_shop(lab5)
    lab.assert_resumed()
    lab.gfix("-shut", "full", "-force", 0)
    with watching(lab, "--yes") as watch:
        assert "bring_online" in watch.wait("needs_decision")["message"]
        write_settings(lab, "[[replica.policy]]\nsteps = ['lossless', 'bring_online']\n")
        assert steps(watch.wait("repaired")) == ["bring_online"]
    lab.assert_resumed()


def test_it_outlives_the_server_and_skips_nothing_for_lack_of_the_primary(lab5):
    lab = strict_shop(lab5)
    write_settings(lab, SKIP)
    with watching(lab, "--yes") as watch:
        lab.assert_resumed()
        lab.stop()
        watch.wait("state", state="unknown")
        lab.start()
        orphan(lab)
        lab.cut()
        lab.restart(paused=False)
        lab.tool("gfix", "-shut", "full", "-force", 0, lab.primary_dsn)
        lab.ship()
        assert "out of reach" in watch.wait("needs_decision")["message"]
        lab.tool("gfix", "-online", lab.primary_dsn)
        assert steps(watch.wait("repaired")) == ["fetch_parents"]
        lab.assert_resumed()


@pytest.mark.parametrize("point", [BEFORE_UNDO, BEFORE_COMMIT, AFTER_COMMIT])
def test_after_a_kill_it_finishes_its_own_run(lab5, point):
    lab = strict_shop(lab5, order(1, 1))
    write_settings(lab, SKIP)
    lab.commit("UPDATE ORDERS SET NUM = 2")
    lab.wait_caught_up()
    lost = lost_parent(lab, 2, "UPDATE ORDERS SET NUM = 3 WHERE ID = 1")
    lab.commit(tally(1))
    stick(lab)
    with watching(lab, "--yes", fault=at(point, KILL)) as watch:
        assert watch.process.wait(60) == -signal.SIGKILL
    with watching(lab, "--yes") as watch:
        event = watch.wait("repaired")

    (skip,) = lab.json("decisions", "--action", "skip")["decisions"]
    assert (skip["transaction"], skip["run"]) == (lost, event["run"])
    lab.assert_resumed(equal=False)
    assert numbers(lab) == [1]


@pytest.mark.parametrize("point", [BEFORE_UNDO, BEFORE_COMMIT, AFTER_COMMIT, PREPARING, FREEING, FINALIZING])
def test_sigterm_in_a_repair_hands_the_replica_back(lab5, point):
    lab = lax_shop(lab5)
    lab.commit(item(1, 812), order(812), tally(1))
    stick(lab)
    with watching(lab, "--yes", fault=at(point, ("send", "SIGTERM"), since=TAKEOVER)) as watch:
        assert watch.process.wait(60) == 0

    assert (watch.events()[-1]["event"], lab.control().version, watch.errors) == ("stop", 1, "")
    assert not watch.events("repaired")
    with lab.control_path.open("rb") as control:
        fcntl.flock(control, fcntl.LOCK_EX)
    lab.json("repair", "--yes")
    lab.assert_resumed()


def test_the_program_gets_each_event_and_no_password(lab5):
    lab = lax_shop(lab5)
    heard = lab.root / "heard; $(x).jsonl"
    script = (
        "import os, sys; open(sys.argv[1], 'a').write(sys.stdin.read()); "
        "print(os.environ.get('ISC_PASSWORD')); sys.exit(3)"
    )
    write_settings(lab, f"[watch]\non_event = {json.dumps([sys.executable, '-c', script, str(heard)])}\n")
    with watching(lab, "--yes") as watch:
        lab.commit(item(1, 812), order(812))
        lab.ship()
        watch.wait("repaired")
        lab.assert_resumed()
        watch.process.send_signal(signal.SIGTERM)
        assert watch.process.wait(60) == 0

    told = [event for event in watch.events() if event["event"] != "error"]
    assert list(map(json.loads, heard.read_text().splitlines())) == told
    assert set(watch.errors.split()) == {"None"} and "exit code 3" in watch.events("error")[0]["message"]


def test_a_mistake_that_is_made_later_stops_the_repairs_until_it_is_corrected(lab5):
    lab = lax_shop(lab5)
    with watching(lab, "--yes") as watch:
        watch.wait("state")
        write_settings(lab, "[[replica.policy]]\nsteps = ['skipp']\n")
        assert "Write skip." in watch.wait("error")["message"]
        lab.commit(item(1, 812), order(812))
        stick(lab)
        assert not watch.events("repairing")
        write_settings(lab)
        watch.wait("repaired")
    lab.assert_resumed()


@pytest.mark.parametrize("slip", ["the file is gone", "another path"])
def test_a_policy_that_disappears_is_not_replaced_by_the_default(lab5, slip):
    lab = lax_shop(lab5)
    write_settings(lab, "[[replica.policy]]\nsteps = ['match_all_columns']\n")
    settings = lab.root / "fbreplay.toml"
    with watching(lab, "--yes", "--prometheus", lab.root / "watch.prom") as watch:
        looks(lab, 2)
        if slip == "another path":
            settings.write_text(settings.read_text().replace("replica.fdb", "repilca.fdb"))
        else:
            settings.unlink()
        lab.commit(item(1, 812), order(812))
        stick(lab)

        assert "policy" in watch.wait("error")["message"]
    assert lab.rows("SELECT ID FROM ITEM") == []


def test_the_open_ended_step_of_a_killed_repair_is_not_taken_further(lab5):
    lab = strict_shop(lab5, order(1, 1), replica_only=[order(77, 7), order(88, 8)])
    lab.commit("UPDATE ORDERS SET NUM = 7 WHERE ID = 1")
    stick(lab)
    command = ("repair", "--allow", "delete_in_the_way", "--yes")
    Run(lab, command, (at(AFTER_COMMIT, KILL),), ()).finish(-signal.SIGKILL)
    lab.commit("UPDATE ORDERS SET NUM = 8 WHERE ID = 1")
    lab.ship()

    with watching(lab, "--yes") as watch:
        event = watch.wait("needs_decision", cause="duplicate_key")

    assert (event["handed_back"], numbers(lab, "SELECT ID FROM ORDERS")) == (True, [1, 88])


@pytest.mark.parametrize(
    ("step", "change"),
    [
        ("delete_own_rows", "UPDATE ORDERS SET NUM = 7 WHERE ID = 1"),
        ("delete_in_the_way", "UPDATE ORDERS SET NUM = 7 WHERE ID = 1; ALTER TABLE ORDERS DROP NOTE"),
    ],
    ids=["own", "with-no-proof"],
)
def test_own_children_in_a_table_that_the_policy_does_not_name_stay(lab5, step, change):
    lab = strict_shop(lab5, order(1, 1), replica_only=[order(77, 7), item(70, 77)])
    policy = f"[[replica.policy]]\nsteps = ['replay']\n[[replica.policy]]\nsteps = ['{step}']\ntables = "
    write_settings(lab, f"{policy}['ORDERS']\n")
    for statement in change.split(";"):
        lab.commit(statement)
    stick(lab)
    with watching(lab, "--yes") as watch:
        watch.wait("needs_decision")
        assert numbers(lab, "SELECT ID FROM ITEM") == [70]
        write_settings(lab, f"{policy}['ORDERS', 'ITEM']\n")
        watch.wait("repaired")
    lab.assert_resumed()


@pytest.mark.parametrize("setup_lab", ["two-primaries"], indirect=True)
def test_each_feed_is_watched(setup_lab):
    lab = lax_shop(setup_lab)
    with watching(lab, "--yes") as watch:
        assert "2 feeds" in watch.wait("start")["message"]
        lab.commit(item(1, 812), order(812))
        lab.ship()
        watch.wait("repaired", source_dir=str(lab.source))
        lab.assert_resumed()


def test_a_table_that_the_replica_lacks_and_a_missing_password_are_errors_at_start(lab5):
    lab = strict_shop(lab5)
    write_settings(lab, "[[replica.policy]]\nsteps = ['skip']\ntables = ['ITEMS']\n")

    assert "names table ITEMS" in lab.fbreplay("watch", expect=2).stderr
    assert "password" in lab.fbreplay("watch", expect=2, env={"ISC_PASSWORD": "wrong"}).stderr
    assert "no password" in lab.fbreplay("watch", "--yes", expect=2, env={"ISC_PASSWORD": None}).stderr
