"""`seed` makes or remakes a replica under a running server."""

import shlex
import shutil
from pathlib import Path

import pytest
from faults.harness import PAUSE, Run, at

from anew.steps import assert_in_step, change_everything, in_use, level_0, nbackup, running_shop, seed, stick_at_a_gap
from lab import run, wait_for
from lab.sql import commit_each, query
from shop import evidence, flushed, numbers, tally

_PUBLISHES = "SELECT RDB$ACTIVE_FLAG FROM RDB$PUBLICATIONS"


def stuck_shop(lab, *more):
    running_shop(lab, *more)
    change_everything(lab)
    stick_at_a_gap(lab)
    return lab


@pytest.mark.parametrize("make_copy", [level_0, lambda lab: lab.physical_copy()], ids=["level-0", "locked"])
def test_a_stuck_replica_is_replaced_while_its_users_are_connected(each_loop, make_copy):
    lab = stuck_shop(each_loop, "ALTER DATABASE SET LINGER TO 600")
    old_rows, old_control = lab.contents(), lab.control_path.read_bytes()
    query(lab.replica(), "SELECT * FROM TALLY")
    copy = make_copy(lab)
    content = copy.read_bytes()
    lab.commit(tally(200))
    lab.ship()

    done = seed(lab, copy)

    assert (done["outcome"], done["resumed"], done["publication"]) == ("seeded", True, False)
    assert lab.contents() == lab.contents("primary")
    assert lab.rows("SELECT MON$REPLICA_MODE FROM MON$DATABASE") + lab.rows(_PUBLISHES) == [(1,), (0,)]
    assert_in_step(lab)
    assert (copy.read_bytes(), Path(done["old_control_file"]).read_bytes()) == (content, old_control)
    lab.old_path = Path(done["old_database"])
    lab.tool("gfix", "-online", lab._dsn(lab.old_path))
    assert lab.contents("old") == old_rows
    assert lab.json("decisions", "--action", "seed")["decisions"][0]["run"] == done["run"]


def test_the_printed_steps_make_a_replica_of_a_primary_in_use(old_loop):
    lab = stuck_shop(old_loop)
    offered = lab.json("diagnose", "--primary", lab.primary_dsn, expect=1)["remedies"][-1]
    backup, _, seeding = (step["command"] for step in lab.run_remedy(offered)["steps"])
    assert shlex.join(backup) in lab.fbreplay(*offered["command"][1:], where=False).stdout
    copy = lab.root / backup[-1]

    with in_use(lab):
        lab.tool(*backup[:-1], copy)
        seeding[seeding.index(backup[-1])] = copy
        done = lab.run_remedy({"command": [*seeding, "--archive", lab.archive]}, expect=None)
        assert "error" not in done, done
        assert done["sequence"] > 0

    lab.ship()
    lab.fbreplay("apply", "--yes")  # an old server is kept out while a transaction of the copy's time is open
    assert_in_step(lab)


def test_a_transaction_that_was_open_during_the_copy(each_loop):
    lab = running_shop(each_loop)
    connection = lab.primary()
    flushed(connection, tally(20))
    lab.withhold()
    lab.commit(tally(30))
    copy = lab.physical_copy()
    run(connection, tally(21))
    connection.commit()
    lab.ship()
    before = evidence(lab)

    assert "was open while" in seed(lab, copy, expect=4)["error"]["message"]
    assert evidence(lab) == before
    assert seed(lab, copy, "--archive", lab.archive)["supplied"]

    assert_in_step(lab)
    assert numbers(lab) == [1, 1, 20, 21, 30]


@pytest.mark.parametrize("prefix", ["", "renamed-"])
def test_a_segment_that_is_delivered_meanwhile_is_not_supplied_too(old_loop, prefix):
    lab = running_shop(old_loop)
    connection = lab.primary()
    flushed(connection, tally(20))
    copy = lab.physical_copy()
    connection.commit()
    lab.commit(tally(21))
    segments = lab.cut()
    command = ("seed", "--from", copy, "--archive", lab.archive, "--yes")
    paused = Run(lab, command, (at("before fbreplay.seed.api.install_copies", PAUSE),), ()).wait_fired()
    lab.ship()
    for segment in segments:
        (lab.source / segment.name).rename(lab.source / (prefix + segment.name))

    assert paused.resume().finish()["supplied"] == []

    assert lab.json("decisions", "--action", "recover")["decisions"] == []
    assert_in_step(lab)


def test_a_prepared_transaction_is_applied_once(each_loop):
    lab = running_shop(each_loop)
    connection = lab.primary()
    other = lab.primary()
    run(connection, tally(60))
    flushed(other, tally(61))
    for each in (connection, other):
        each.main_transaction._tra.prepare()
    copy = lab.physical_copy()
    connection.commit()
    other.commit()
    lab.ship()

    seed(lab, copy, "--archive", lab.archive)

    assert_in_step(lab)
    assert numbers(lab) == [1, 1, 60, 61]


def test_a_transaction_in_limbo_that_no_segment_has(new_loop):
    lab = running_shop(new_loop)
    connection = lab.primary()
    number = run(connection, tally(60))
    connection.main_transaction._tra.prepare()
    lab.lose()
    lab.commit(tally(61))
    copy = lab.physical_copy()
    lab.ship()

    assert f"Transaction {number} is in limbo" in seed(lab, copy, expect=4)["error"]["message"]

    connection.rollback()


def test_ddl_that_was_open_during_the_copy_is_named(new_loop):
    lab = running_shop(new_loop)
    connection = lab.primary()
    run(connection, "CREATE TABLE T (ID INTEGER PRIMARY KEY)")
    copy = lab.physical_copy()
    connection.commit()
    lab.ship()

    (unchecked,) = seed(lab, copy, "--archive", lab.archive)["unchecked"]

    assert "INTEG_7" in unchecked
    assert_in_step(lab)


def test_an_old_server_is_kept_out_until_that_transaction_ends(old_loop):
    lab = running_shop(old_loop)
    connection = lab.primary()
    number = flushed(connection, tally(20))
    copy = lab.physical_copy()
    lab.ship()

    held = seed(lab, copy, expect=1)

    assert "End that transaction" in held["next_step"] and str(number) in held["next_step"]
    connection.commit()
    lab.ship()
    lab.run_remedy(lab.json("diagnose", expect=1)["remedies"][0])
    assert_in_step(lab)


def test_a_first_replica(each_loop):
    lab = running_shop(each_loop)
    lab.second_path, source = lab.root / "second #1.fdb", lab.root / "second source"
    source.mkdir()
    where = ("--database", lab._dsn(lab.second_path), "--source-dir", source)

    done = seed(lab, level_0(lab), *where)

    assert (done["old_database"], done["old_control_file"], done["resumed"]) == (None, None, False)
    lab.config.write_text(lab.config.read_text() + done["section"])
    change_everything(lab)
    for segment in lab.cut():
        shutil.copy(segment, source)
    lab.restart(paused=False)
    wait_for(lambda: lab.contents("second") == lab.contents("primary"), "the new replica to follow")


@pytest.mark.parametrize("damage", ["gone", "overwritten"])
def test_a_replica_that_cannot_be_opened(new_loop, damage):
    lab = running_shop(new_loop)
    lab.replica_path.unlink()
    if damage == "overwritten":
        lab.replica_path.write_bytes(b"x" * 50_000)

    done = seed(lab, lab.physical_copy())

    assert bool(done["old_database"]) == (damage == "overwritten")
    assert_in_step(lab)


@pytest.mark.parametrize("setup_lab", ["classic-5.0", "unprivileged", "standby"], indirect=True)
def test_other_set_ups(setup_lab):
    lab = stuck_shop(setup_lab)
    copy = lab.physical_copy()
    was_standby = hasattr(lab, "own_journal")

    with lab.as_root():
        done = seed(lab, copy)

    lab.assert_resumed()
    assert (done["publication"], lab.rows(_PUBLISHES)) == (was_standby, [(int(was_standby),)])
    assert lab.replication_sequence() == done["sequence"]


def test_a_transaction_that_began_several_segments_before_the_copy(new_loop):
    lab = running_shop(new_loop)
    connection = lab.primary()
    flushed(connection, tally(20))
    for n in range(4):
        lab.commit(tally(30 + n))
        lab.withhold()
    copy = lab.physical_copy()

    seed(lab, copy, "--archive", lab.archive)

    connection.commit()
    assert_in_step(lab)


@pytest.mark.parametrize("kind", ["AUTO", "MANUAL"])
def test_a_primary_with_a_shadow(new_loop, kind):
    lab = running_shop(new_loop)
    shadow = lab.root / "primary.shd"
    lab.commit(f"CREATE SHADOW 1 {kind} '{shadow}'")

    seed(lab, lab.physical_copy(), "--archive", lab.archive)

    assert (lab.rows("SELECT 1 FROM RDB$FILES"), shadow.exists()) == ([], True)
    assert_in_step(lab)


def test_a_mistyped_database_does_not_move_the_real_replicas_position(new_loop):
    lab = stuck_shop(new_loop)
    copy = lab.physical_copy()
    mistyped = ("seed", "--from", copy, "--yes", "--database", lab._dsn(lab.root / "replcia.fdb"))
    before = evidence(lab)

    with_config = lab.json(*mistyped, "--source-dir", lab.source, expect=4)["error"]
    with_none = lab.json(*mistyped, "--source-dir", lab.source, where=False, expect=4)["error"]

    assert "replication.conf feeds" in with_config["message"] and "has fed another database" in with_none["message"]
    assert evidence(lab) == before


def test_a_replica_under_the_backup_lock_is_not_replaced(new_loop):
    lab = running_shop(new_loop)
    copy = lab.physical_copy()
    with lab.replica() as replica:
        commit_each(replica, "ALTER DATABASE BEGIN BACKUP")
        assert "nbackup -N" in seed(lab, copy, expect=4)["error"]["hint"]
        commit_each(replica, "ALTER DATABASE END BACKUP")

    assert_in_step(lab)


def test_refusals_change_nothing(new_loop):
    lab = running_shop(new_loop)
    too_old = lab.physical_copy()
    change_everything(lab)
    lab.wait_caught_up()
    good = level_0(lab).read_bytes()
    other = lab.root / "other.fdb"
    lab._create_primary(other, [])
    lab._copy_locked(other, lab.root / "stranger.fdb")
    lab._copy_locked(lab.replica_path, lab.root / "of-replica.fdb")
    nbackup(lab, 1, lab.root / "level1.nbk")
    lab.tool("gbak", "-b", lab.primary_dsn, lab.root / "primary.fbk")
    lab.commit(tally(9))
    unlocked_early = good[:8192] + lab.primary_path.read_bytes()[8192:]
    for name, content in {"short": good[:-81920], "early": unlocked_early, "empty": b""}.items():
        (lab.root / name).write_bytes(content)
    lab.wait_caught_up()
    lab.withhold()
    before = evidence(lab)

    for copy, code, text in (
        (too_old, 4, "which is gone or damaged"),
        ("stranger.fdb", 4, "is a copy of database {"),
        ("of-replica.fdb", 4, "is a copy of a replica"),
        ("level1.nbk", 2, "incremental"),
        ("primary.fbk", 2, "is not a Firebird 4 or 5 database file"),
        ("empty", 2, "is not a Firebird 4 or 5 database file"),
        ("short", 2, "is cut short"),
        ("absent", 2, "Cannot read"),
        (lab.primary_path, 2, "was not copied under the backup lock"),
    ):
        assert text in seed(lab, lab.root / copy, expect=code)["error"]["message"]
    early = seed(lab, lab.root / "early", "--archive", lab.archive, expect=2)["error"]["message"]
    onto_primary = seed(lab, too_old, "--database", lab.primary_dsn, "--source-dir", lab.source, expect=4)["error"]
    unasked = lab.json("seed", "--from", lab.physical_copy(), expect=4)["error"]

    assert "newer than the backup lock" in early
    assert "is not a replica" in onto_primary["message"] and "--yes" in unasked["hint"]
    assert evidence(lab) == before and not list(lab.root.glob("replica.fdb.*"))
    assert len(seed(lab, too_old, "--archive", lab.archive)["supplied"]) > 1
    assert_in_step(lab)
