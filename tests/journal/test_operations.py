import struct
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import ANY

import pytest
from hypothesis import given
from hypothesis import strategies as st
from journal.samples import BLOCKS, SEGMENT, atom, block, piece, read_operations, sized, tagged

from fbreplay.journal import encoder
from fbreplay.journal import operations as op
from fbreplay.journal.operations import BlobPart, Control, DamagedBlockError, Row, SequenceValue, Statement
from fbreplay.journal.segment import Block
from fbreplay.planner.transactions import Transaction, images_in


def parse(data, **options):
    """A block that stands at position 0."""
    return op.parse(Block(*struct.unpack_from("<QHH", data), 0, len(data)), data[16:], "file", **options)


def test_every_kind_of_operation(tmp_path):
    (tmp_path / "segment").write_bytes(SEGMENT)
    assert read_operations(tmp_path / "segment") == [
        Control(op.START, 20, 7 << 32 | 64),
        Control(op.SAVE, 20, 7 << 32 | 65),
        BlobPart(op.BLOB, 20, 7 << 32 | 66, 128, 1, 7 << 32 | 75, 14, closed=False),
        Control(op.START, 21, ANY),
        Statement(op.SQL, 21, ANY, "SYSDBA", 52, b"drop table old"),
        Control(op.PREPARE, 21, ANY),
        BlobPart(op.BLOB, 20, ANY, 128, 1, ANY, 15, closed=True),
        Row(op.INSERT, 20, ANY, "ЗАКАЗ", b"", b"row one"),
        Row(op.UPDATE, 20, ANY, "ЗАКАЗ", b"row one", b"row two"),
        Row(op.DELETE, 20, ANY, "ITEM", b"gone", b""),
        Control(op.UNDO, 20, ANY),
        Control(op.ROLLBACK, 21, ANY),
        Control(op.RELEASE, 20, ANY),
        SequenceValue(op.SEQUENCE, 20, ANY, "NEXT_ID", -3),
        Control(op.COMMIT, 20, ANY),
    ]


def test_without_savepoints_an_undo_stays():
    assert [found.tag for found in parse(block(5, 0, bytes([6, 7, 6, 8])), savepoints=False)] == [op.UNDO]


def test_sql_without_a_character_set_is_utf8():
    (found,) = parse(block(5, 0, atom("ME"), tagged(13, 0), sized(b"sql")))
    assert (found.charset, found.text) == (4, b"sql")


def test_a_blob_piece_can_be_longer_than_32767_bytes():
    data = block(5, 0, tagged(12, 1, 2), piece(b"x" * 65535), piece(b""))
    (part,) = parse(data)
    assert list(op.pieces(data[part.start : part.start + part.size])) == [(0, b"x" * 65535), (65537, b"")]


def test_protocol_2_has_schemas():
    row, sequence = tagged(9, 0, 1) + sized(b"row"), tagged(14, 0, 1) + struct.pack("<q", 8)
    assert parse(
        block(5, 0, atom("S"), atom("T"), row, sequence, tagged(15, 1, 0), b"\4", sized(b"q"), protocol=2)
    ) == [
        Row(op.INSERT, 5, ANY, "S.T", b"", b"row"),
        SequenceValue(op.SEQUENCE, 5, ANY, "S.T", 8),
        Statement(op.SQL, 5, ANY, "T", 4, b"q", "S"),
    ]


@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        (b"\0", "zeros"),
        (b"\x11", "operation 17 is unknown"),
        (tagged(9, 1) + sized(b"row"), "has not defined"),
        (tagged(9, 0) + sized(b""), "empty"),
        (tagged(10, 0) + sized(b"row") + sized(b"row")[:-1], "runs past"),
        (tagged(12, 1, 1) + piece(b"text")[:-1], "runs past"),
        (b"\x10\x01\xff", "not UTF-8"),
        (b"\x10\x02a\0", "holds zeros"),
        (tagged(1), "starts in the middle"),
        (tagged(3), "commit stands before the end"),
    ],
)
def test_damage_is_named_with_its_offset(bad, problem):
    with pytest.raises(DamagedBlockError, match=problem) as caught:
        parse(block(5, 0, atom("T"), tagged(6), bad))
    assert (caught.value.offset, caught.value.parsed) == (20, [Control(op.SAVE, 5, 19)])


def test_a_first_block_must_start_its_transaction():
    with pytest.raises(DamagedBlockError, match="does not start"):
        parse(block(5, 1, tagged(6)))


def test_the_encoder_writes_what_the_engine_would():
    (data,) = encoder.encode(20, parse(BLOCKS[2]), lambda part: BLOCKS[2][part.start : part.start + part.size])
    assert data == BLOCKS[2]


NAMES = st.sampled_from(["T", "ЗАКАЗ", "😀" * 63, 'a "b"'])
IMAGES = st.binary(min_size=1, max_size=40)
ZERO = st.just(0)
OPERATIONS = st.one_of(
    st.builds(Row, st.just(op.INSERT), ZERO, ZERO, NAMES, st.just(b""), IMAGES),
    st.builds(Row, st.just(op.UPDATE), ZERO, ZERO, NAMES, IMAGES, IMAGES),
    st.builds(Row, st.just(op.DELETE), ZERO, ZERO, NAMES, IMAGES, st.just(b"")),
    st.builds(Statement, st.just(op.SQL), ZERO, ZERO, NAMES, st.integers(0, 255), st.binary()),
    st.builds(SequenceValue, st.just(op.SEQUENCE), ZERO, ZERO, NAMES, st.integers(-(2**63), 2**63 - 1)),
    st.builds(Control, st.sampled_from([op.SAVE, op.RELEASE, op.UNDO]), ZERO, ZERO),
)


@given(st.lists(OPERATIONS), st.sampled_from([1, 100, 1 << 20]), st.booleans())
def test_round_trip(operations, block_size, isolate):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encoder, "BLOCK_SIZE", block_size)
        blocks = list(encoder.encode(0, operations, bytes, isolate=isolate))
    if isolate:
        operations = [one for own in operations for one in (Control(op.SAVE, 0, 0), own, Control(op.RELEASE, 0, 0))]
    assert [replace(found, at=0) for data in blocks for found in parse(data)] == operations


def test_an_unclosed_blob_ends_its_block_and_names_are_defined_again():
    stored = [piece(b"one"), piece(b"two") + piece(b"")]
    parts = tuple(BlobPart(op.BLOB, 5, 0, 128, 1, index, len(data), bool(index)) for index, data in enumerate(stored))
    rows = [Row(op.INSERT, 5, 0, "T", b"", b"plain"), Row(op.INSERT, 5, 0, "T", b"", b"blob", parts)]
    assert list(encoder.encode(5, rows, lambda part: stored[part.start])) == [
        block(5, 0, atom("T"), tagged(9, 0), sized(b"plain"), tagged(12, 128, 1), stored[0]),
        block(5, 0, tagged(12, 128, 1), stored[1], atom("T"), tagged(9, 0), sized(b"blob")),
    ]


_ROWS = st.sampled_from(
    [
        *(tagged(tag, table) + sized(image) for tag in (9, 11) for table in (0, 1) for image in (b"ab", b"abc")),
        *(tagged(10, 0) + sized(b"ab") + sized(new) for new in (b"cd", b"cde")),
        *(bytes([tag]) for tag in (6, 7, 8)),
    ]
)


@given(st.lists(_ROWS, min_size=1), st.integers(0, 12))
def test_an_outline_tells_the_same_of_a_transaction_and_of_damage(rows, lost):
    payload = b"".join(rows)
    data = block(5, 0, atom("A"), atom("B"), payload[: max(1, len(payload) - lost)])

    def summary(**options):
        transaction = Transaction(5, 1)
        try:
            transaction.absorb(Block(5, 1, 0, 0, len(data)), parse(data, **options))
        except DamagedBlockError as damage:
            return damage.message
        return transaction

    assert summary(outline=True) == summary()


_STRETCHES = st.tuples(st.lists(_ROWS, min_size=1, max_size=3), st.integers(1, 12))


@given(st.lists(_STRETCHES, min_size=1, max_size=5), st.integers(0, 12), st.booleans(), st.randoms())
def test_a_stretch_of_like_rows_reads_as_it_does_row_by_row(stretches, lost, savepoints, random):
    rows = [row for pattern, times in stretches for row in pattern * times]
    payload = b"".join(row.replace(b"ab", random.randbytes(2)) for row in rows)
    data = block(5, 0, atom("A"), atom("B"), payload[: max(1, len(payload) - lost)])

    def read(streak, **options):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(op, "_STREAK", streak)
            try:
                return parse(data, savepoints=savepoints, **options)
            except DamagedBlockError as damage:
                return damage.message

    def images(operations):
        frame = Block(5, 1, 0, 0, len(data))
        journal = SimpleNamespace(operations=lambda *_, **__: operations)
        found = []
        for table, places, *strips in images_in(Transaction(5, 1, blocks=[frame]), journal):
            old, new = (strip.images() if strip else [b""] * len(places) for strip in strips)
            found += [(table, *row) for row in zip(places, old, new, strict=True)]
        return sorted(found)

    row_by_row = read(streak=len(rows))
    outline = read(streak=1, outline=True)
    assert read(streak=1) == row_by_row
    if isinstance(row_by_row, str):
        assert outline == row_by_row
    else:
        assert images(outline) == sorted((r.table, r.at, r.old, r.new) for r in row_by_row if isinstance(r, Row))
        assert [each for each in outline if type(each) is Control] == [c for c in row_by_row if type(c) is Control]
