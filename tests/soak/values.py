"""Column types, each with a small pool of values, so that keys are reused and moved."""

import random
from dataclasses import dataclass


@dataclass(frozen=True)
class Type:
    sql: str
    pool: tuple[str, ...]
    """SQL expressions. Some are extreme, and some are equal to others for SQL's `=` but not in their bytes."""
    expression: str | None = None
    """An expression for an index, with {} for the column. It maps several values to one."""

    def value(self, rng: random.Random) -> str:
        return rng.choice(self.pool)


def _cast(sql: str, *texts: str) -> Type:
    return Type(sql, tuple(f"CAST('{text}' AS {sql})" for text in texts))


def _quoted(*texts: str) -> tuple[str, ...]:
    return tuple(f"'{text}'" for text in texts)


def _padded(sql: str, *sizes: int) -> tuple[str, ...]:
    """For each size, two values that differ only in their last character."""
    padding = "LPAD('', 4000, 'x')"  # a blob gets a segment for each copy of this, and each is journalled
    return tuple(f"LPAD(CAST('{last}' AS {sql}), {size}, {padding})" for size in sizes for last in "yz")


INTEGER = Type("INTEGER", ("1", "2", "3", "4", "5", "6", "-1", "-2"), "ABS({})")
TEXT = Type("VARCHAR(12)", _quoted("a", "a ", "A", "b", "B", "c", "d", "", "it''s", "жук"), "UPPER({})")
COLLATED = Type("VARCHAR(12) COLLATE UNICODE_CI_AI", _quoted("e", "E", "é", "f", "F ", "g", "h", "i", "j"), "TRIM({})")
MONEY = Type("NUMERIC(12,2)", ("1.25", "1.5", "2", "0", "-0.01", "125", "9999999999.99"), "FLOOR({})")
FLOAT = _cast("FLOAT", "0", "0.1", "1.5", "-2.25", "16777216", "1.17549435e-38", "3.4028234e38")
DOUBLE = Type("DOUBLE PRECISION", ("0e0", "-0e0", "1e-1", "3e-1", "1e-1 + 2e-1", "1e0 / 3", "1.797693134862315e308"))
DECFLOAT = _cast("DECFLOAT(16)", "1.0", "1.00", "2", "0", "-0", "0.1", "3E+2", "300", "9.999999999999999E+384")
ZONED = _cast(
    "TIMESTAMP WITH TIME ZONE",
    "2020-06-01 12:00 +00:00",
    "2020-06-01 14:00 +02:00",
    "2020-06-01 14:00 Europe/Berlin",
    "2020-06-01 12:00 -03:30",
    "2020-10-25 02:30 Europe/Berlin",
    "1900-01-01 00:00:00.0001 +00:00",
    "9999-12-30 23:59:59.9999 +00:00",
)
HUGE = _cast("INT128", "0", "1", "2", "3", "-1", "9223372036854775808", "170141183460469231731687303715884105727")
OCTETS = Type("VARBINARY(4)", ("x''", "x'00'", "x'0000'", "x'20'", "x'27'", "x'FF'", "x'FFFE'", "x'01'"))
DATE = _cast("DATE", "0001-01-01", "1858-11-17", "2020-02-29", "2020-03-01", "2020-03-02", "9999-12-31")
BOOLEAN = Type("BOOLEAN", ("TRUE", "FALSE"))

LONG_TEXT = Type("VARCHAR(8191)", _padded("VARCHAR(1)", 1, 8191))
LONG_BYTES = Type("VARCHAR(32000) CHARACTER SET NONE", _padded("VARCHAR(1) CHARACTER SET NONE", 1, 32000))
TEXT_BLOB = Type("BLOB SUB_TYPE TEXT", ("''", "'é'", *_padded("BLOB SUB_TYPE TEXT", 3, 3000)))
BINARY_BLOB = Type("BLOB SUB_TYPE BINARY", ("x''", "x'00'", "x'00FF'", *_padded("BLOB SUB_TYPE TEXT", 70000)))
ARRAY = Type("INTEGER[3]", ("? /* 1,2,3 */", "? /* 1,2,4 */", "? /* 7,8,9 */"))
"""SQL has no literal for an array. `Writer` sends the numbers in the comment as the parameter."""

KEY_TYPES = (INTEGER, INTEGER, INTEGER, TEXT, TEXT, COLLATED, MONEY, FLOAT, DOUBLE, DECFLOAT, ZONED, HUGE, OCTETS, DATE)
EXPRESSION_TYPES = tuple(kind for kind in KEY_TYPES if kind.expression)
PLAIN_TYPES = (*KEY_TYPES, MONEY, COLLATED, FLOAT, BOOLEAN)
LARGE_TYPES = (LONG_TEXT, LONG_BYTES, TEXT_BLOB, TEXT_BLOB, BINARY_BLOB, ARRAY)

WIDER = {INTEGER: "BIGINT", TEXT: "VARCHAR(20)", MONEY: "NUMERIC(16,4)"}
"""What ALTER TYPE can make of a type. Also what a replica has, if its column is not quite the primary's."""
