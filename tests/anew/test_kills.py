"""`resync` and `seed` are killed at each step. No other command goes on from there, and the same one finishes."""

import itertools

import pytest
from faults.harness import AFTER_COMMIT, BEFORE_COMMIT, killed_at

from anew.steps import assert_in_step, running_shop, stick_at_a_gap
from shop import order, tally

_WRITES = ("after fbreplay.system.system.write_at", "after fbreplay.state.files.replace")
_OF_RESYNC = (*_WRITES, BEFORE_COMMIT, AFTER_COMMIT)
_OF_SEED = (
    *_WRITES,
    "after fbreplay.engine.connection.make_replica",
    "after fbreplay.engine.connection.shut_down",
    "after os.link",
    "after fbreplay.seed.swap.Swap._rename",
)


def lose_some(lab, n):
    lab.commit(order(100 + n), tally(n), f"UPDATE ORDERS SET NUM = {1000 + n} WHERE ID = 1")
    stick_at_a_gap(lab)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("share", [1, 2])
def test_resync_is_killed_at_each_step(new_loop, share):
    lab = running_shop(new_loop)
    command = ("resync", "--primary", lab.primary_dsn, "--yes")
    for n, step in enumerate(itertools.count(share, 2), 1):
        lose_some(lab, n)
        old_rows = lab.contents()
        was_killed = killed_at(lab, command, step, _OF_RESYNC)
        if lab.contents() != old_rows and lab.control().version != 1:
            applied = lab.fbreplay("apply", "--yes", expect=None).returncode
            assert applied == 4 or (applied, lab.contents()) == (0, lab.contents("primary"))
            if applied:
                assert lab.json("diagnose", expect=1)["remedies"][0]["command"][:2] == ["fbreplay", "resync"]
        lab.fbreplay(*command)

        assert lab.contents() == lab.contents("primary")
        assert sum(entry["operations"] for entry in lab.json("quarantine", "list")["entries"]) == n
        if not was_killed:
            break
    assert step > 12
    assert_in_step(lab)
    lab.validate()


@pytest.mark.timeout(600)
def test_seed_is_killed_at_each_step(new_loop):
    lab = running_shop(new_loop, "ALTER DATABASE SET LINGER TO 600")  # the server keeps a killed run's copy open
    for step in itertools.count(1):
        lose_some(lab, step)
        old_rows, old_file = lab.contents(), lab.replica_path.stat().st_ino
        command = ("seed", "--from", lab.physical_copy(), "--yes")
        was_killed = killed_at(lab, command, step, _OF_SEED)
        is_old = lab.replica_path.stat().st_ino == old_file
        control = lab.control()
        if control.version == 1:  # the server may go on, so the position must be that database's
            assert (control.segment == lab.replication_sequence("primary")) != is_old
        else:
            assert lab.json("diagnose", expect=1)["remedies"][0]["command"][1] in ("seed", "apply")
        if is_old and control.version == 1:
            lab.gfix("-online", check=False)
            assert lab.contents() == old_rows
        lab.fbreplay(*command)

        assert lab.contents() == lab.contents("primary")
        assert lab.rows("SELECT MON$REPLICA_MODE FROM MON$DATABASE") == [(1,)]
        assert old_file in [path.stat().st_ino for path in lab.root.glob("replica.fdb.before-*")]
        assert not list(lab.root.glob("*.fbreplay-new-*"))
        if not was_killed:
            break
    assert step > 9
    assert_in_step(lab)
