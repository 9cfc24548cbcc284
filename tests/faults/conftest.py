from contextlib import closing

import pytest

from faults.harness import SMALL_SEGMENTS, Scene


@pytest.fixture
def scene(lab):
    with closing(Scene(lab)) as scene:
        yield scene


@pytest.fixture
def scene4(lab4):
    with closing(Scene(lab4)) as scene:
        yield scene


@pytest.fixture
def scene5(lab5):
    with closing(Scene(lab5)) as scene:
        yield scene


@pytest.fixture
def small_segments(lab):
    """A scene in which one long row fills a segment, and reaches the journal before its transaction ends."""
    with closing(Scene(lab, **SMALL_SEGMENTS)) as scene:
        yield scene
