"""The short cut must give what the parser gives, on sound and on damaged bytes."""

from hypothesis import given, settings
from hypothesis import strategies as st
from journal.samples import BLOCKS, atom, block, segment, sized, tagged

from fbreplay.journal.segment import DamagedSegmentError, Segment
from fbreplay.listing.lines import LineWriter
from fbreplay.listing.quick import plain_lines
from fbreplay.listing.selection import Selection

ROWS = tagged(9, 0) + sized(b"a") + tagged(10, 1) + sized(b"b") + sized(b"c") + tagged(11, 0) + sized(b"d")
SAMPLE = segment(
    block(5, 1, b"\1\6", atom("Ж"), atom("\x1b"), ROWS, b"\7"), BLOCKS[-1], BLOCKS[2], block(6, 3, b"\1\3")
)


def outcome(batches):
    lines = []
    try:
        for batch in batches:
            lines += batch
    except DamagedSegmentError as error:
        lines.append(error.message)
    return lines


@settings(max_examples=600, deadline=None)
@given(st.dictionaries(st.integers(48, len(SAMPLE) - 1), st.integers(0, 17) | st.just(255), max_size=2))
def test_the_short_cut_agrees_with_the_parser(tmp_path_factory, damage):
    path = tmp_path_factory.getbasetemp() / "segment"
    path.write_bytes(bytes(damage.get(offset, byte) for offset, byte in enumerate(SAMPLE)))
    found, writer = Segment.read(path), LineWriter()

    parsed = (batch for shown in Selection().read(found) for batch in writer.lines(shown))

    assert outcome(plain_lines(found)) == outcome(parsed)
