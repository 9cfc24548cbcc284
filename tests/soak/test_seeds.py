"""A few seeds by default; scripts/soak asks for more through the environment."""

import os

import pytest

from soak.relay import Relay

FIRST = int(os.environ.get("FBREPLAY_SOAK_FIRST", 0))
SEEDS = int(os.environ.get("FBREPLAY_SOAK_SEEDS", 4))
KILLS = int(os.environ.get("FBREPLAY_SOAK_KILLS", 3))
KILLS_PER_SEED = 5


@pytest.fixture
def relay(open_lab, record_property):
    def run(seed, steps, kills=0):
        with open_lab("5.0" if (seed + seed // 4) % 2 else "4.0") as lab:
            print(f"Engine {lab.engine}; the databases, segments and logs are in {lab.root}")
            relay = Relay(lab, seed, steps)
            relay.run(kills)
        for name, count in relay.counts.items():
            record_property(name, count)

    return run


def pytest_generate_tests(metafunc):
    if "kills" in metafunc.fixturenames:
        shares = [min(KILLS_PER_SEED, KILLS - done) for done in range(0, KILLS, KILLS_PER_SEED)]
        metafunc.parametrize(("seed", "kills"), list(enumerate(shares, FIRST)))
    else:
        metafunc.parametrize("seed", range(FIRST, FIRST + SEEDS))


def test_seed(relay, seed):
    relay(seed, steps=300)


def test_kills(relay, seed, kills):
    relay(seed, steps=100 * (kills + 3), kills=kills)
