"""`watch` under live load. By default it runs for a short time; `scripts/soak --watch SECONDS` asks for more."""

import os
from statistics import median

import pytest

from soak.vigil import Vigil

SEED = int(os.environ.get("FBREPLAY_SOAK_FIRST", 0))
SECONDS = int(os.environ.get("FBREPLAY_SOAK_WATCH", 40))


def keep_watch(lab, record_property, *, kills):
    vigil = Vigil(lab, SEED + kills, SECONDS)
    try:
        vigil.run(kills=kills)
    finally:
        for name, count in vigil.counts.items():
            record_property(name, count)
    assert vigil.counts["watch: events steps"] > 0
    return vigil


@pytest.mark.timeout(SECONDS + 400)
def test_with_random_kills_the_replica_ends_equal(lab5, record_property):
    vigil = keep_watch(lab5, record_property, kills=True)

    record_property("watch: most MB of a process that is killed", round(max(vigil.memory)))


@pytest.mark.timeout(SECONDS + 400)
def test_one_process_keeps_its_memory_flat(lab4, record_property):
    """A kill would hide a leak."""
    memory = keep_watch(lab4, record_property, kills=False).memory

    quarter = len(memory) // 4
    quarters = [median(memory[n * quarter : (n + 1) * quarter]) for n in range(4)]
    for number, size in enumerate(quarters, 1):
        record_property(f"watch: MB of one process in quarter {number}", round(size))
    assert quarters[3] < quarters[1] + 10
