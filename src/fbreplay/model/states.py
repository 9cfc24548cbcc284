"""The verdicts: the state that a diagnosis finds, and the outcome of a replay."""

from enum import StrEnum, auto


class State(StrEnum):
    """The state of a replica, from the best to the worst."""

    HEALTHY = auto()
    BEHIND = auto()
    UNKNOWN = auto()
    DIVERGING = auto()
    WAITING = auto()
    BLOCKED = auto()
    STUCK = auto()

    @property
    def is_ok(self) -> bool:
        return self in (State.HEALTHY, State.BEHIND)

    @property
    def severity(self) -> int:
        return list(State).index(self)


class Outcome(StrEnum):
    """How a replay, a retry or a dry run of either has ended."""

    APPLIED = auto()
    WOULD_APPLY = auto()
    NOTHING_TO_DO = auto()
    FAILED = auto()
    INCOMPLETE = auto()
