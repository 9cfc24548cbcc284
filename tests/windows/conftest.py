from contextlib import closing

import pytest
from faults.harness import Scene
from windows.wine import Windows, WindowsLab


@pytest.fixture(scope="session")
def windows():
    """It also keeps Wine up."""
    with closing(Windows()) as process:
        yield process


@pytest.fixture
def lab(open_lab, windows):
    with open_lab("5.0", WindowsLab) as lab:
        lab.windows = windows
        yield lab


@pytest.fixture
def scene(lab):
    with closing(Scene(lab)) as scene:
        yield scene
