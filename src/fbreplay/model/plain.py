"""Records as the plain values that JSON has."""

from dataclasses import asdict
from enum import StrEnum
from typing import Any


def plain(value: Any) -> Any:
    """A member of an enum as its word. Any other value stays as it is."""
    return value.value if isinstance(value, StrEnum) else value


def to_plain_dict(record: Any) -> dict[str, Any]:
    """A dataclass, and the dataclasses in it, as dictionaries."""
    return asdict(record, dict_factory=lambda pairs: {name: plain(value) for name, value in pairs})
