"""fbreplay is killed on each set-up, and the next run finishes the work."""

import itertools

from faults import test_kills as kills
from faults.harness import AFTER_BLOCKS, AFTER_COMMIT, BEFORE_COMMIT, DURABLE_STEPS, killed_at

# A kill after each write. Kills just before a write are left to tests/faults: they leave the server's files the same.
_WRITES = tuple(point for point in DURABLE_STEPS if point.startswith("after "))


def test_kill_at_each_step_of_one_batch(scene, request):
    """Classic and the cascade each have a set-up for either engine, and those two take the steps in turn."""
    name = request.node.callspec.params["setup_lab"]
    is_paired = name.startswith(("classic", "cascade"))
    for step in itertools.count(1 + name.endswith("5.0"), 2 if is_paired else 1):
        command = scene.stick()
        if not killed_at(scene.lab, command, step, _WRITES):
            break
        scene.lab.fbreplay(*command)
        kills.assert_round_settled(scene)
    assert step > 10
    scene.assert_repaired()


def test_kills_in_a_row_and_in_recovery(scene):
    """Runs die with their rows sent, before the commit and after it, and as they recover from the last two."""
    command = scene.stick()
    scene.kill(command, AFTER_BLOCKS)
    scene.kill(command, BEFORE_COMMIT)
    assert killed_at(scene.lab, command, 2)
    scene.kill(command, AFTER_COMMIT)
    assert killed_at(scene.lab, command, 2)
    scene.lab.fbreplay(*command)
    kills.assert_round_settled(scene)
    scene.assert_repaired()


def test_server_stays_out_until_the_run_is_finished(scene):
    kills.test_server_stays_out_until_the_run_is_finished(scene)
