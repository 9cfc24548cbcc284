"""Checks that any table of fbreplay.toml needs."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fbreplay.errors import InputError


def check_keys(path: Path, where: str, table: Mapping[str, Any], known: list[str]) -> None:
    for key in (key for key in table if key not in known):
        if key.lower().endswith("password"):
            raise InputError(f"{path} must not hold a password.", f"Put it in a file, and name that in `{key}_file`.")
        near = difflib.get_close_matches(key.lower(), known, 1, 0.75)
        hint = f"Write `{near[0]}`." if near else f"The keys there are: {', '.join(known)}."
        raise InputError(f"{path}: {where} cannot have the key `{key}`.", hint)


def text_of(name: str, value: Any) -> str:
    """`name` says where the value stands, for an error."""
    if not (isinstance(value, str) and value.strip()):
        raise InputError(f"{name} is empty, or is not text.", "Write the value in quotes, or remove the line.")
    if not value.isprintable():
        raise InputError(f"{name} has a control character.", "Write a path with backslashes in single quotes.")
    return value


def texts_of(name: str, value: Any) -> list[str]:
    if not (isinstance(value, list) and value):
        raise InputError(f"{name} is not a list, or is empty.", 'Write a list such as ["one", "two"].')
    return [text_of(f"{name} has an item that", item) for item in value]


def seconds_of(name: str, value: Any) -> float:
    if isinstance(value, bool) or not (isinstance(value, int | float) and value >= 0):
        raise InputError(f"{name} is not a number of seconds.", "Write a number with no quotes, such as 600.")
    return value
