"""Each input parses, or raises FormatError with the file and an offset inside it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from journal.fuzzing import PARSERS, SEEDS, is_located, mutate, refusal
from journal.samples import atom, block, segment


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("bad") / "input"


@pytest.mark.parametrize("parser", PARSERS)
def test_the_seeds_parse(path, parser):
    assert [refusal(parser, seed, path) for seed in SEEDS[parser]] == [None] * len(SEEDS[parser])


@pytest.mark.parametrize("parser", PARSERS)
@settings(deadline=None, max_examples=200)
@given(st.data())
def test_damaged_and_random_files(path, parser, source):
    damaged = st.randoms().map(lambda rng: mutate(parser, rng))
    data = source.draw(damaged | st.binary() | st.text().map(str.encode))
    error = refusal(parser, data, path)
    assert error is None or is_located(error, data, path)


@settings(deadline=None, max_examples=300)
@given(st.lists(st.integers(0, 17) | st.just(0), min_size=1), st.integers(0, 3), st.integers(1, 2))
def test_any_payload_in_a_sound_frame(path, payload, flags, protocol):
    data = segment(block(5, flags, atom("T"), bytes(payload), protocol=protocol))
    error = refusal("segment", data, path)
    assert error is None or is_located(error, data, path)
