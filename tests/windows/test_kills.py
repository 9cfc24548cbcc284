"""A run on Windows is ended at each step of its commit. The engine is in the same process, and dies with it."""

import itertools

import pytest
from faults.harness import AFTER_COMMIT, DURABLE_STEPS, Fault, at

TERMINATE = ("terminate",)
_SHARES = 2


def next_round(scene):
    """As `Scene.stick`, while the server's loop is off."""
    lost = scene.orphan()
    scene.good()
    scene.lab.ship()
    return "apply", "--skip", lost, "--yes"


@pytest.mark.timeout(600)
@pytest.mark.parametrize("share", range(1, _SHARES + 1))
def test_kill_at_each_step_of_a_commit(scene, share):
    command = scene.stick()
    with scene.lab.paused():
        for step in itertools.count(share, _SHARES):
            run = scene.start(command, Fault(TERMINATE, DURABLE_STEPS, step))
            run.finish(None)
            assert run.process.returncode == (9 if run.fired else 0), run.messages
            if not run.fired:
                break
            was_fenced = scene.fenced
            notes = " ".join(scene.lab.json(*command)["notes"])
            assert ("may need a restart" in notes) == was_fenced
            scene.assert_settled()
            command = next_round(scene)
    assert step > 15
    scene.assert_repaired()


@pytest.mark.parametrize(("key", "code"), [("CTRL_C_EVENT", 130), ("CTRL_BREAK_EVENT", 149)])
def test_ctrl_c_and_ctrl_break_end_a_run_cleanly(scene, key, code):
    command = scene.stick()
    with scene.lab.paused():
        run = scene.start(command, at(AFTER_COMMIT, ("press", key)))
        run.finish(code)
        said = run.messages
        assert "Interrupted" in said and "server stays out" in said and "may need a restart" in said
        found = scene.lab.json("diagnose", expect=1)
        assert "may need a restart" in " ".join(found["notes"])
        scene.lab.run_remedy(found["remedies"][0])

    scene.assert_repaired()
