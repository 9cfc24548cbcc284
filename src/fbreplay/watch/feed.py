"""What `watch` remembers of one feed, and when it tries a repair."""

from dataclasses import dataclass

from fbreplay.diagnosis.report import Diagnosis, Finding
from fbreplay.model.causes import Cause
from fbreplay.model.states import State

_SHORTEST_PAUSE = 5
_LONGEST_PAUSE = 600


def calls_for_repair(found: Diagnosis, *, can_mend_a_gap: bool) -> bool:
    """A repair takes the lock, so a feed that is well, or that no repair can help, gets none."""
    if any(finding.cause is Cause.RUN_IN_PROGRESS for finding in found.findings):
        return False
    return any(_may_be_repaired(finding, can_mend_a_gap) for finding in found.findings)


def _may_be_repaired(finding: Finding, can_mend_a_gap: bool) -> bool:
    if finding.state is State.WAITING:
        lacks_a_segment = finding.cause in (Cause.MISSING_SEGMENT, Cause.DAMAGED_SEGMENT)
        return finding.cause is Cause.CONTROL_FILE or (lacks_a_segment and can_mend_a_gap)
    # The server does not log the same error twice in a row, so a fault that returns shows only as a standstill.
    # A lock may be that of a killed run, which the next one ends.
    return finding.state in (State.STUCK, State.BLOCKED) or finding.cause is Cause.NOT_APPLIED


@dataclass(slots=True)
class Feed:
    """Times are those of the monotonic clock."""

    reported: object = None
    """The state that was last logged."""
    _failures: int = 0
    _tried_at: float = 0
    _situation: object = None
    """The position and the findings at the first look after the last try."""

    def is_news(self, found: Diagnosis) -> bool:
        """Has its state changed since the last call? Under load, a feed is healthy and behind by turns."""
        state = "ok" if found.ok else (found.state, found.cause)
        is_news = state != self.reported
        self.reported = state
        return is_news

    def is_due(self, found: Diagnosis, now: float, interval: float) -> bool:
        """After a repair that did not help, each pause is twice the one before, until something changes."""
        situation = found.position, {finding.cause for finding in found.findings}
        if self._situation not in (None, situation):
            self._failures = min(self._failures, 1)
        self._situation = situation
        return not self._failures or now >= self._tried_at + self.pause(interval)

    def pause(self, interval: float) -> float:
        first = max(2 * interval, _SHORTEST_PAUSE)
        return min(first * 2.0 ** min(self._failures - 1, 20), max(_LONGEST_PAUSE, first))

    def note_try(self, now: float, *, has_helped: bool) -> None:
        self._failures = 0 if has_helped else self._failures + 1
        self._tried_at = now
        self._situation = None

    def note_recovery(self) -> None:
        self._failures = 0
