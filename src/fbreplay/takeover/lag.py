"""How far the primary is ahead of the backlog. Its present rows say nothing of the past unless this allows it.

Neither a transaction's number nor its commit number shows that a row is older than the backlog's end: an old
transaction can write late, and the primary soon forgets the order of its commits. Only the segments show it.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property

from fbreplay.engine.login import Login
from fbreplay.engine.primary import Primary
from fbreplay.journal.reader import Journal
from fbreplay.journal.segment import Segment
from fbreplay.journal.source import SourceDirectory
from fbreplay.polling import until
from fbreplay.takeover.takeover import Takeover


class Lag:
    """A snapshot of the primary, and the segments that lie between the backlog and that snapshot."""

    def __init__(self, takeover: Takeover, primary: Primary) -> None:
        self._takeover = takeover
        self.primary = primary
        self._late: list[Segment] = []
        self.has_waited_in_vain = False

    @property
    def _last_segment(self) -> int:
        takeover = self._takeover
        late = (segment.sequence for segment in self._late)
        return max([takeover.ledger.checkpoint.next_segment - 1, *takeover.journal.segments, *late])

    @cached_property
    def late_segments(self) -> list[Segment] | None:
        """Those that follow the backlog, up to the primary's snapshot. None if they do not arrive within `--wait`.

        A primary that is in use always has a segment that it has not sent yet.
        """
        self.has_waited_in_vain = not until(self._take_arrivals, self._takeover.wait)
        return None if self.has_waited_in_vain else self._late

    def longer_journal(self) -> Journal:
        """The backlog, and the late segments after it. The caller closes it."""
        return Journal([*self._takeover.journal.segments.values(), *(self.late_segments or ())])

    def _take_arrivals(self) -> bool:
        wanted = range(self._last_segment + 1, self.primary.sequence + 1)
        original = self._takeover.replica.original
        folder = original.source_dir if original else self._takeover.source.path
        files = SourceDirectory.scan(folder).by_sequence(self._takeover.guid) if wanted else {}
        for sequence in wanted:
            found = files.get(sequence, [])
            if len(found) != 1 or not found[0].whole:
                return False
            self._late += found
        return True

    @property
    def explanation(self) -> str:
        """Why the changes up to the primary's snapshot are not known."""
        if self.late_segments is not None:
            return "the backlog has a damaged segment, or rows in a format that the replica lacks so far"
        return (
            f"the primary is writing segment {self.primary.sequence}, and the replica has received "
            f"{self._last_segment}. Give a --wait that is longer than the primary's journal_archive_timeout"
        )


@contextmanager
def lag_behind(takeover: Takeover, login: Login) -> Iterator[Lag]:
    """Takes a snapshot of the primary, which lasts as long as the block."""
    with closing(Primary(login, takeover.guid, takeover.facts.path)) as primary:
        yield Lag(takeover, primary)
