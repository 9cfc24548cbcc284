"""One primary's sound segments, from the source directory or else from an archive."""

import uuid
from pathlib import Path

from fbreplay.journal.reader import damage_in
from fbreplay.journal.segment import Segment
from fbreplay.journal.source import SourceDirectory, scan_archive


class SegmentsAtHand:
    """Segments may go on arriving: `look` reads the folders again."""

    def __init__(self, source_dir: Path, archive: Path | None, guid: uuid.UUID) -> None:
        self._source_dir = source_dir
        self._archive = archive
        self._guid = guid
        self._verdicts: dict[tuple[Path, int], bool] = {}
        self.look()

    def look(self) -> None:
        self.source = SourceDirectory.scan(self._source_dir)
        self.delivered = self.source.by_sequence(self._guid)
        self._spares = scan_archive(self._archive).by_sequence(self._guid) if self._archive else {}

    @property
    def newest(self) -> int:
        """The highest number of any file, sound or not; 0 if there is none."""
        return max([*self.delivered, *self._spares], default=0)

    def copies_of(self, sequence: int) -> list[Segment]:
        """A copy of the segment that the primary was still writing is none."""
        copies = (*self.delivered.get(sequence, ()), *self._spares.get(sequence, ()))
        return [segment for segment in copies if segment.state != "used"]

    def sound(self, sequence: int) -> Segment | None:
        return next(filter(self._is_sound, self.copies_of(sequence)), None)

    def _is_sound(self, segment: Segment) -> bool:
        try:
            version = segment.path, segment.path.stat().st_mtime_ns
        except FileNotFoundError:
            return False
        if segment.whole and version not in self._verdicts:
            self._verdicts[version] = damage_in(segment) is None
        return segment.whole and self._verdicts[version]

    def unbroken(self, first: int, last: int) -> list[Segment]:
        """The sound segments from `last` back to `first`, or back to the first that is lacking. The oldest is first."""
        found = []
        for sequence in range(last, first - 1, -1):
            segment = self.sound(sequence)
            if segment is None:
                break
            found.append(segment)
        return found[::-1]

    def onwards(self, first: int) -> list[Segment]:
        """The sound segments from `first` up to the first that is lacking."""
        found: list[Segment] = []
        while segment := self.sound(first + len(found)):
            found.append(segment)
        return found

    def to_supply(self, segments: list[Segment]) -> list[tuple[Segment, Segment | None]]:
        """Those of these that come from the archive, each with the file in the source directory that it replaces."""
        here = [(segment, self.delivered.get(segment.sequence, [])) for segment in segments]
        return [(segment, next(iter(files), None)) for segment, files in here if segment not in files]
