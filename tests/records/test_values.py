import datetime as dt
import math
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fbreplay.records.formats import DecodeError, Field, Format, Type, lay_out
from fbreplay.records.times import Zoned
from fbreplay.records.values import BlobId, show, to_json


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (None, None),
        (True, True),
        (2**100, 2**100),
        (0.1, 0.1),
        (-math.inf, "-Infinity"),
        (math.nan, "NaN"),
        (Decimal("1.10"), "1.10"),
        (Decimal("1E-18"), "0.000000000000000001"),
        (Decimal("1E+300"), "1E+300"),
        (b"\0\xff", "00FF"),
        (dt.date(1, 2, 3), "0001-02-03"),
        (dt.time(1, 2, 3, 400), "01:02:03.0004"),
        (dt.datetime(2024, 2, 29), "2024-02-29T00:00:00.0000"),
        (Zoned(0, 0, "-00:30"), "1858-11-16T23:30:00.0000-00:30"),
        (Zoned(None, 0, "No/Such_Region"), "00:00:00.0000+00:00 No/Such_Region"),
        (BlobId(128, 1), "128:1"),
    ],
)
def test_json(value, expected):
    assert repr(to_json(value)) == repr(expected)


def test_show():
    assert [show(value, 5) for value in (None, False, 7, "it's", "ab      ", "too long")] == [
        *("NULL", "FALSE", "7", "'it''s'", "'ab'", "'too l...'")
    ]


LENGTHS = {Type.SMALLINT: 2, Type.BOOLEAN: 1, Type.TIMESTAMP_TZ: 12, Type.INT128: 16, Type.DECFLOAT34: 16}
LENGTHS |= dict.fromkeys([Type.INTEGER, Type.FLOAT, Type.DATE, Type.TIME], 4)


@pytest.mark.parametrize("type", Type)
@given(st.binary(min_size=16, max_size=16) | st.lists(st.sampled_from([0, 1, 255]), min_size=16).map(bytes))
def test_any_bytes_decode_or_are_refused(type, data):
    format = Format(1, lay_out([Field(0, "V", 0, type, 0, LENGTHS.get(type, 8), 4, 0)]))
    try:
        shown = to_json(format.decode(bytes(format.fields[0].offset) + data)["V"])
    except DecodeError as error:
        assert "does not fit format 1" in error.message
    else:
        assert isinstance(shown, int | float | str)
