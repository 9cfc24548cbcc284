"""Here `lab` and `scene` run a test on each set-up, so that the tests of other folders can be called with them."""

from contextlib import closing

import pytest
from faults.harness import Scene


@pytest.fixture
def lab(setup_lab):
    return setup_lab


@pytest.fixture
def scene(lab):
    with closing(Scene(lab)) as scene:
        yield scene
