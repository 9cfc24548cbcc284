"""Small pieces of English that messages share."""

from collections.abc import Sequence


def count(number: int, noun: str) -> str:
    """Such as "1 row" or "2,000 rows"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def first_few(values: Sequence[object], most: int) -> str:
    """A list for a sentence. Dots stand for all but the first few."""
    shown = ", ".join(map(str, values[:most]))
    return f"{shown}, ..." if len(values) > most else shown
