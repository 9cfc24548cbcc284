"""Random schemas, incidents and commands, with every command judged. scripts/soak asks for more seeds."""

import os
from contextlib import closing

import pytest

from soak.hunt import Hunt
from soak.launcher import Launcher
from soak.losses import LossHunt
from soak.verdicts import VerdictHunt

FIRST = int(os.environ.get("FBREPLAY_SOAK_FIRST", 0))
SEEDS = int(os.environ.get("FBREPLAY_SOAK_PROMISES", 4))
VERDICT_SEEDS = int(os.environ.get("FBREPLAY_SOAK_VERDICTS", 4))
LOSS_SEEDS = int(os.environ.get("FBREPLAY_SOAK_LOSSES", 4))


@pytest.fixture(scope="session")
def launcher(tmp_path_factory):
    with closing(Launcher(tmp_path_factory.mktemp("launcher"))) as launcher:
        yield launcher


@pytest.fixture
def run_seed(open_lab, launcher, record_property):
    def run(kind, seed):
        with open_lab("5.0" if seed % 2 else "4.0") as lab:
            hunt = kind(lab, launcher, seed)
            try:
                hunt.run()
            finally:
                print("\n".join(hunt.story))
        for name, count in hunt.counts.items():
            record_property(name, count)

    return run


@pytest.mark.parametrize("seed", range(FIRST, FIRST + SEEDS))
def test_promises(run_seed, seed):
    run_seed(Hunt, seed)


@pytest.mark.parametrize("seed", range(FIRST, FIRST + VERDICT_SEEDS))
def test_verdicts(run_seed, seed):
    run_seed(VerdictHunt, seed)


@pytest.mark.parametrize("seed", range(FIRST, FIRST + LOSS_SEEDS))
def test_losses(run_seed, seed):
    run_seed(LossHunt, seed)
