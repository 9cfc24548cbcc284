"""Random schemas, incidents and commands, with every command judged. scripts/soak asks for more seeds."""

import os
from contextlib import closing

import pytest

from soak.hunt import Hunt
from soak.launcher import Launcher

FIRST = int(os.environ.get("FBREPLAY_SOAK_FIRST", 0))
SEEDS = int(os.environ.get("FBREPLAY_SOAK_PROMISES", 4))


@pytest.fixture(scope="session")
def launcher(tmp_path_factory):
    with closing(Launcher(tmp_path_factory.mktemp("launcher"))) as launcher:
        yield launcher


@pytest.mark.parametrize("seed", range(FIRST, FIRST + SEEDS))
def test_promises(open_lab, launcher, record_property, seed):
    with open_lab("5.0" if seed % 2 else "4.0") as lab:
        hunt = Hunt(lab, launcher, seed)
        try:
            hunt.run()
        finally:
            print("\n".join(hunt.story))
    for name, count in hunt.counts.items():
        record_property(name, count)
