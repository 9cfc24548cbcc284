"""The two feeds of one replica are repaired apart from each other."""

import pytest
from faults.harness import AFTER_COMMIT

pytestmark = pytest.mark.parametrize("setup_lab", ["two-primaries"], indirect=True)


def test_the_other_feed_goes_on_while_one_is_stuck_or_fenced(scene):
    lab = scene.lab
    command = scene.stick()
    lab.assert_second_resumed()
    scene.kill(command, AFTER_COMMIT)
    lab.assert_second_resumed()
    assert scene.fenced

    lab.fbreplay(*command)

    scene.assert_repaired()
