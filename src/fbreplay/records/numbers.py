"""Exact numbers. Decimals are built from digits, since arithmetic would round to the context's precision."""

import math
import struct
from collections.abc import Callable
from decimal import Decimal

MOST_DIGITS = {2: 5, 4: 10, 8: 19, 16: 39}
"""By the bytes of an integer. The engine does not hold a NUMERIC to its declared precision."""
_SINGLE = struct.Struct("<f")


def scaled(value: int, scale: int) -> Decimal:
    return Decimal(f"{value}E{scale}")


def fixed_point(scale: int, quote: str = "") -> Callable[[int], str]:
    """What spells a stored integer with this negative scale, several times as fast as a Decimal does."""
    unit = 10**-scale
    template = f"%d.%0{-scale}d{quote}"
    plus = f"{quote}{template}"
    minus = f"{quote}-{template}"
    return lambda value: plus % divmod(value, unit) if value >= 0 else minus % divmod(-value, unit)


def single(value: float) -> float:
    """The shortest number that is the same FLOAT: 0.1, not 0.10000000149011612."""
    if math.isfinite(value):
        for digits in range(1, 9):
            short = float(f"{value:.{digits}g}")
            if abs(short) < 3.4028235677973366e38 and _SINGLE.unpack(_SINGLE.pack(short))[0] == value:
                return short
        return float(f"{value:.9g}")
    return value


def _declet(bits: int) -> str:
    """Three digits from ten bits of densely packed decimal (IEEE 754-2008, table 3.3)."""
    high = bits >> 7
    middle = bits >> 4 & 7
    low = bits & 7
    if not bits & 8:
        return f"{high}{middle}{low}"
    big_high = 8 | high & 1
    big_middle = 8 | middle & 1
    big_low = 8 | low & 1
    from_high = high & 6
    from_middle = middle & 6
    shapes = {
        0: (high, middle, big_low),
        1: (high, big_middle, from_middle | low & 1),
        2: (big_high, middle, from_high | low & 1),
        3: {
            0: (big_high, big_middle, from_high | low & 1),
            2: (big_high, from_high | middle & 1, big_low),
            4: (high, big_middle, big_low),
            6: (big_high, big_middle, big_low),
        }[from_middle],
    }
    return "{}{}{}".format(*shapes[low >> 1])


_DECLETS: list[str] = []


def decfloat(data: bytes) -> Decimal:
    if not _DECLETS:
        _DECLETS.extend(map(_declet, range(1024)))
    declets, exponent_bits, bias = (5, 8, 398) if len(data) == 8 else (11, 12, 6176)
    bits = int.from_bytes(data, "little")
    digits = "".join(_DECLETS[bits >> 10 * index & 1023] for index in reversed(range(declets)))
    bits >>= 10 * declets
    exponent = bits & (1 << exponent_bits) - 1
    combination = bits >> exponent_bits & 31
    sign = "-" if bits >> exponent_bits + 5 else ""
    if combination == 30:
        return Decimal(f"{sign}Infinity")
    if combination == 31:
        return Decimal(f"{sign}{'sNaN' if exponent >> exponent_bits - 1 else 'NaN'}{digits.lstrip('0')}")
    if combination >> 3 == 3:
        top = combination >> 1 & 3
        lead = 8 | combination & 1
    else:
        top = combination >> 3
        lead = combination & 7
    return Decimal(f"{sign}{lead}{digits}E{(top << exponent_bits | exponent) - bias}")
