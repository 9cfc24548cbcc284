"""How far the primary is ahead of the backlog. Its present rows say nothing of the past unless this allows it."""

from collections import deque
from collections.abc import Iterable
from functools import cached_property

from fbreplay.applier.takeover import Takeover
from fbreplay.engine.primary import Primary
from fbreplay.journal.segment import ENDS, DamagedSegmentError

_ENDS_TO_ASK_ABOUT = 20
_BEFORE_THE_DATABASE_WAS_OPENED = 1
"""The commit number of every transaction whose place in the order of commits the primary has forgotten."""


class Lag:
    def __init__(self, takeover: Takeover, primary: Primary, applied: Iterable[int] = ()) -> None:
        """`applied` are transactions of the primary that are known to have arrived before the backlog."""
        self._takeover, self._primary, self._applied = takeover, primary, list(applied)

    @property
    def _last_segment(self) -> int:
        return max([self._takeover.ledger.checkpoint.next_segment - 1, *self._takeover.journal.segments])

    @property
    def all_arrived(self) -> bool:
        """Is every change that the primary's snapshot shows either applied or in the backlog?"""
        return self._last_segment >= self._primary.sequence

    @property
    def explanation(self) -> str:
        return f"the primary is at segment {self._primary.sequence}, and the replica has received {self._last_segment}"

    def has_arrived(self, transaction: int) -> bool:
        """Is it certain that this transaction of the primary ended before the backlog does?

        A low number proves nothing, since an old transaction can write late. The order of commits does.
        """
        if self.all_arrived:
            return True
        known = self._last_commit > _BEFORE_THE_DATABASE_WAS_OPENED
        return known and 0 < self._primary.commit_number(transaction) <= self._last_commit

    @cached_property
    def _last_commit(self) -> int:
        ends = deque(self._applied, _ENDS_TO_ASK_ABOUT)
        try:
            for block in self._takeover.journal.blocks():
                if block.flags & ENDS and block.transaction:
                    ends.append(block.transaction)
        except DamagedSegmentError:
            return 0  # what lies behind the damage cannot be read, so it has not arrived
        return max(map(self._primary.commit_number, ends), default=0)
