"""Small pieces of English that messages share."""

from collections.abc import Sequence


def count(number: int, noun: str) -> str:
    """Such as "1 row" or "2,000 rows"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def first_few(values: Sequence[object], most: int) -> str:
    """A list for a sentence. Dots stand for all but the first few."""
    shown = ", ".join(map(str, values[:most]))
    return f"{shown}, ..." if len(values) > most else shown


def duration(seconds: float) -> str:
    """In the largest unit that it fills twice, such as "90 s" or "3 h"."""
    for unit, length in (("days", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:,.0f} {unit}"
    return f"{seconds:.0f} s"
