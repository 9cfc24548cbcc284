"""A table for each type, with its extreme values."""

import math
from decimal import Decimal

from records.test_types import NUMBERS, TEXTS, TIMES, same, write

BLOBS = {
    "BLOB": same(b"", b"\0\xff\\"),
    "BLOB SUB_TYPE TEXT": same("", "tab\tline\nЖ😀\\N"),
    "BLOB SUB_TYPE TEXT CHARACTER SET WIN1251": same("Жё"),
    "BLOB SUB_TYPE -5": same(b"own"),
}
_BEYOND_UTC = ("0001-01-01 00:00 +02:00", "9999-12-31 23:59:59.9999 -05:00", "9999-12-31 23:00 America/New_York")
"""The engine stores these, but gives them to no client."""


def is_nan(value):
    return isinstance(value, float | Decimal) and str(value).lower().endswith("nan")


def is_infinite(value):
    return isinstance(value, float | Decimal) and not is_nan(value) and abs(value) == math.inf


def create(lab, leave_out=lambda type, value: False):
    """Insert the rows. Returns each table's type and its rows' values; ID 0 has NULL. Text is valid in its type."""
    tables = {}
    for number, (type, pairs) in enumerate((NUMBERS | TIMES | TEXTS | BLOBS).items()):
        valid = [pair for pair in pairs[:14] if not ("NONE" in type and isinstance(pair[1], bytes))]
        valid = [pair for pair in valid if pair[0] not in _BEYOND_UTC]
        tables[f"T{number}"] = type, [(None, None), *(pair for pair in valid if not leave_out(type, pair[1]))]
    lab.create(*(f"CREATE TABLE {table} (ID INTEGER, V {type})" for table, (type, _) in tables.items()))
    with lab.primary() as primary:
        primary.begin()
        for table, (_, pairs) in tables.items():
            for id, (written, _) in enumerate(pairs):
                write(primary, table, id, written)
        primary.commit()
    return {table: (type, [value for _, value in pairs]) for table, (type, pairs) in tables.items()}
