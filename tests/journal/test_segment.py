import struct
import tracemalloc

import pytest
from journal.samples import BLOCKS, GUID, SEGMENT, atom, block, read_operations, segment, tagged

from fbreplay.errors import FormatError
from fbreplay.journal.position import FINISHED, position, segment_of
from fbreplay.journal.reader import Journal
from fbreplay.journal.segment import NotASegmentError, Segment, ZeroFilledError, format_guid, pack_header


@pytest.fixture
def write(tmp_path):
    def write(data, name="segment"):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return write


def patched(offset, data):
    return SEGMENT[:offset] + data + SEGMENT[offset + len(data) :]


def test_header(write):
    found = Segment.read(write(SEGMENT))
    assert (found.state, found.sequence, found.length, found.whole) == ("archive", 7, len(SEGMENT), True)
    assert format_guid(found.guid) == "{0A1B2C3D-4E5F-6071-8293-A4B5C6D7E8F9}"
    assert pack_header(GUID, 7, len(SEGMENT)) == SEGMENT[:48]


def test_bytes_past_the_stated_length_are_not_read(write):
    blocks = list(Segment.read(write(SEGMENT + BLOCKS[0])).blocks())
    assert [(found.transaction, found.flags) for found in blocks] == [(20, 1), (21, 1), (20, 0), (21, 2), (20, 2)]
    assert (blocks[0].at, blocks[-1].end) == (position(7, 48), position(7, len(SEGMENT)))


def test_a_segment_cut_anywhere_is_never_a_normal_end(write):
    for size in range(1, len(SEGMENT)):
        with pytest.raises(FormatError, match="cut short") as caught:
            read_operations(write(SEGMENT[:size]))
        assert caught.value.offset <= size


def test_a_segment_zeroed_from_anywhere_is_never_a_normal_end(write):
    for size in range(len(SEGMENT)):
        with pytest.raises(FormatError):
            read_operations(write(SEGMENT[:size].ljust(len(SEGMENT), b"\0")))


def test_zeros_at_a_block_border_are_named(write):
    border = 48 + len(BLOCKS[0])
    with pytest.raises(ZeroFilledError) as caught:
        read_operations(write(SEGMENT[:border].ljust(len(SEGMENT), b"\0")))
    assert (caught.value.sequence, caught.value.offset) == (7, border)


@pytest.mark.parametrize(
    ("data", "offset", "problem"),
    [
        (b"FBCHANGELOG\0" + struct.pack(">HH16sQQ", 1, 3, GUID.bytes, 7, 48), 12, "big-endian"),
        (patched(0, b"FBREPLLOG\0\0\0"), 0, "HQbird"),
        (patched(12, b"\2"), 12, "version 2"),
        (patched(14, b"\4"), 14, "state 4"),
        (patched(40, struct.pack("<Q", 47)), 40, "length of 47"),
        (patched(40, struct.pack("<Q", 1 << 32)), 40, "4 GiB limit"),
        (patched(56, b"\3"), 48, "protocol 3"),
        (patched(58, b"\4"), 48, "flags 4"),
        (patched(60, struct.pack("<I", 1 << 30)), 48, "256 MiB limit"),
        (patched(60, struct.pack("<I", 5000)), 48, "runs past the end"),
        (segment(b"short"), 48, "inside a block header"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_damage_is_named(write, data, offset, problem):
    path = write(data)
    with pytest.raises(FormatError, match=problem) as caught:
        read_operations(path)
    assert (caught.value.path, caught.value.offset) == (str(path), offset)
    assert not isinstance(caught.value, NotASegmentError)


@pytest.mark.parametrize("data", [b"", b"notes on the outage"])
def test_other_files_are_not_segments(write, data):
    with pytest.raises(NotASegmentError):
        Segment.read(write(data))


@pytest.mark.parametrize(
    "data",
    [
        SEGMENT[:40] + struct.pack("<Q", 1 << 31) + SEGMENT[48:60] + struct.pack("<I", 200 << 20) + SEGMENT[64:],
        segment(block(5, 0, atom("T"), tagged(9, 0, 2**31 - 1))),
        segment(block(5, 0, atom("U"), tagged(13, 0, 2**31 - 1))),
    ],
    ids=["block", "image", "statement"],
)
def test_a_length_field_never_drives_an_allocation(write, data):
    path = write(data)
    tracemalloc.start()
    try:
        with pytest.raises(FormatError):
            read_operations(path)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_a_journal_is_walked_between_positions(write):
    segments = [Segment.read(write(segment(*BLOCKS, sequence=number), str(number))) for number in range(20, 0, -1)]
    with Journal(segments) as journal:
        blocks = list(journal.blocks())
        assert [journal.raw(found) for found in blocks] == list(BLOCKS) * 20
        assert list(journal.blocks(blocks[3].at, blocks[12].at)) == blocks[3:12]
        assert list(journal.blocks(blocks[3].at, blocks[3].at)) == []
        second = position(1, FINISHED), position(2, FINISHED)
        assert [segment_of(found.at) for found in journal.blocks(*second)] == [2] * len(BLOCKS)
        assert journal.size(*second) == len(SEGMENT) - 48
        assert (journal.settle(blocks[4].end), journal.settle(blocks[3].end)) == (second[0], blocks[4].at)


def test_a_file_that_shrinks_while_it_is_read(write):
    with Journal([Segment.read(write(SEGMENT))]) as journal:
        last = list(journal.blocks())[-1]
        write(SEGMENT[:100])
        with pytest.raises(FormatError, match="shrank"):
            journal.operations(last)
