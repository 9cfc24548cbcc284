"""On no set-up do fbreplay and the server's own loop work on the replica at once."""

from contextlib import closing

import pytest
from faults import test_takeover as takeover
from faults.harness import SMALL_SEGMENTS, Scene

from lab.cascade import Cascade
from lab.setups import SETUPS

# The middle of a cascade journals a long transaction in each failing pass, so it does not stay stuck behind one.
_NO_CASCADE = [name for name, setup in SETUPS.items() if setup.layout is not Cascade]


def test_segments_that_arrive_during_a_run_are_left_to_the_server(scene):
    takeover.test_segments_that_arrive_during_a_run_are_left_to_the_server(scene)


@pytest.mark.parametrize("setup_lab", _NO_CASCADE, indirect=True)
def test_server_in_mid_retry_over_a_long_transaction(lab):
    with closing(Scene(lab, **SMALL_SEGMENTS)) as scene:
        takeover.test_server_in_mid_retry_over_a_long_transaction(scene, ended=True)
