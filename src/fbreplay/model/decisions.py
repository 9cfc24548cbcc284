"""The decision record: one shape for the screen, for JSON and for the decision log."""

import getpass
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto
from functools import cache, lru_cache
from typing import Any, Self

from fbreplay.model.plain import plain


@cache
def _account() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError, ImportError):  # a container's user may have no name
        return "unknown"


@lru_cache(maxsize=1)
def _stamp(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(second))


def now() -> str:
    return _stamp(int(time.time()))


class Action(StrEnum):
    """What a decision did. Each value is the member's name in lower case."""

    APPLY = auto()
    DROP = auto()
    REORDER = auto()
    FETCH = auto()
    MATCH = auto()
    OVERWRITE = auto()
    RUN_SQL = auto()
    SUPPLY = auto()
    CORRECT = auto()
    SKIP = auto()
    SKIP_OP = auto()
    QUARANTINE = auto()
    CONFLICT = auto()
    REAPPLY = auto()
    DISCARD = auto()
    FIX = auto()
    RETRY = auto()
    FAIL = auto()
    REFUSE = auto()
    REHEARSE = auto()
    RECOVER = auto()
    HAND_BACK = auto()
    HOLD = auto()
    DELETE = auto()
    STEP = auto()
    UNDO = auto()
    SEED = auto()


@dataclass(frozen=True, slots=True)
class Decision:
    """Something that fbreplay did, or declined to do, and why."""

    action: str
    """An `Action`, unless a later release has written the log."""
    reason: str
    transaction: int | None = None
    segment: int | None = None
    offset: int | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    time: str = field(default_factory=now)
    user: str = field(default_factory=_account)
    run: str | None = None
    """The ID of the run that made it."""

    @property
    def has_kept_rows(self) -> bool:
        """Did fbreplay itself choose to insert, overwrite or delete a row by it?"""
        if self.action == Action.CONFLICT:
            return self.details.get("resolution") == "overwrite" and self.details.get("conflict") != "delete_missing"
        if self.action == Action.FIX:
            return self.details.get("kind") not in ("sequence", "definition")
        if self.action == Action.UNDO:
            return not self.details.get("was_gone")
        return self.action in (Action.FETCH, Action.OVERWRITE, Action.DELETE)

    def to_json(self) -> dict[str, Any]:
        return {
            "time": self.time,
            "user": self.user,
            "run": self.run,
            "action": plain(self.action),
            "transaction": self.transaction,
            "segment": self.segment,
            "offset": self.offset,
            "reason": self.reason,
            "details": {name: plain(value) for name, value in self.details.items()},
        }

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        return cls(
            action=str(record["action"]),
            reason=str(record["reason"]),
            transaction=record["transaction"],
            segment=record["segment"],
            offset=record["offset"],
            details=dict(record["details"]),
            time=str(record["time"]),
            user=str(record["user"]),
            run=record.get("run"),
        )


Decisions = Iterable[Decision]
"""Those of one commit. They can be gone through several times, and may be too many to hold in memory."""
