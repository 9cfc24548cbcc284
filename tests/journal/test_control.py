from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from journal.samples import CONTROL, control

from fbreplay.errors import FormatError
from fbreplay.journal.control import ControlState, parse_control, read_control
from fbreplay.journal.position import FINISHED, Checkpoint, position

PATH = Path("control")


def test_a_position_with_open_transactions():
    state = parse_control(CONTROL + b"stale bytes", PATH)
    assert state == ControlState(Checkpoint(position(7, 130), {20: 6, 21: 7}), 5)
    assert state.pack() == CONTROL


def test_offset_zero_means_that_the_segment_is_finished():
    state = parse_control(control(7, 0), PATH)
    assert state.checkpoint.at == position(7, FINISHED)
    assert state.pack() == control(7, 0)


def test_transactions_are_written_in_order():
    assert ControlState(Checkpoint(position(7, 130), {21: 7, 20: 6}), 5).pack() == CONTROL


@given(
    st.integers(100, 2**64 - 1),
    st.integers(48, FINISHED),
    st.dictionaries(st.integers(1, 2**64 - 1), st.integers(0, 100)),
    st.booleans(),
)
def test_round_trip(segment, offset, listed, fenced):
    state = ControlState(Checkpoint(position(segment, offset), listed), 9, fenced)
    assert parse_control(state.pack(), PATH) == state


@pytest.mark.parametrize("size", range(len(CONTROL)))
def test_a_file_cut_anywhere_is_refused(size):
    with pytest.raises(FormatError, match=f"control, offset {size}: .*(cut short|empty)"):
        parse_control(CONTROL[:size], PATH)


@pytest.mark.parametrize(
    ("data", "offset", "problem"),
    [
        (bytes(72), 0, "not a control file"),
        (CONTROL[:10] + b"\0\1" + CONTROL[12:], 10, "big-endian"),
        (CONTROL[:10] + b"\2\0" + CONTROL[12:], 10, "version 2"),
        (control(7, 48, count=2**32 - 1), 12, "over the limit"),
        (control(7, 47), 24, "no block can be at offset 47"),
        (control(7, 48, (20, 8)), 40, "contradicts"),
        (control(7, 48, (20, 6), (20, 7)), 40, "contradicts"),
        (CONTROL[:56] + bytes(16), 40, "contradicts"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_damage_is_named(tmp_path, data, offset, problem):
    (tmp_path / "control").write_bytes(data)
    with pytest.raises(FormatError, match=problem) as caught:
        read_control(tmp_path / "control")
    assert (caught.value.path, caught.value.offset) == (str(tmp_path / "control"), offset)
