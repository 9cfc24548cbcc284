"""The segments to export: an unbroken run from one primary, which may still be growing."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from uuid import UUID

from fbreplay.errors import FbreplayError, FileInUseError, FormatError, InputError
from fbreplay.export.options import ExportOptions, Warn
from fbreplay.journal.reader import Journal
from fbreplay.journal.segment import Segment, format_guid
from fbreplay.journal.source import SourceDirectory
from fbreplay.model.causes import Cause

_SHORTEST_PAUSE = 0.2
_RECOPY = "Copy it again from the primary's archive."


class Feed:
    """Finds the segments to export, in order, and waits for new ones if it follows."""

    def __init__(self, paths: Sequence[Path], options: ExportOptions, warn: Warn) -> None:
        self._paths = paths
        self._options = options
        self._warn = warn
        self.guid: UUID | None = options.source_guid
        self.wanted: int | None = None
        """The next segment. None takes the lowest that there is."""
        self.dispensable: int | None = None
        """A segment that has been read to its end before, and so may be gone."""
        self.resumes = False
        """A later run goes on from this one, so a segment is left alone while the primary is writing it."""
        self._lowest_stub = 0
        if options.follow and not any(path.is_dir() for path in paths):
            raise InputError("--follow needs a directory to watch.", "Give the archive directory, not its files.")

    def batches(self) -> Iterator[list[Segment]]:
        """Each continues the one before. What stands in the way is raised after all that comes ahead of it.

        While it follows and nothing is in the way, it yields an empty batch before each pause.
        """
        stalled: tuple[str, float] | None = None
        while True:
            began = time.monotonic()
            ready, obstacle = self._look()
            pause = max(_SHORTEST_PAUSE, 10 * (time.monotonic() - began))
            if ready or (self._options.follow and not obstacle):
                yield ready
            if not self._options.follow:
                if obstacle:
                    raise obstacle
                return
            # A copy that grows changes the message, and so starts the clock again.
            if not (obstacle and stalled and stalled[0] == obstacle.message):
                stalled = (obstacle.message, time.monotonic()) if obstacle else None
            if obstacle and stalled and time.monotonic() - stalled[1] >= self._options.gap_wait:
                raise obstacle
            if not ready:
                time.sleep(min(pause, 5))

    def at_hand(self) -> dict[int, Segment]:
        """The whole segments that are there now, by sequence."""
        files, _ = self._scan()
        return {segment.sequence: segment for copies in files.values() for segment in copies if segment.whole}

    def _look(self) -> tuple[list[Segment], FbreplayError | None]:
        try:
            files, unusable = self._scan()
        except FileInUseError as error:
            return [], error
        if not (files or unusable or self._options.follow or self.wanted):
            hint = "Give segments, the primary's archive directory, or a quarantine entry's directory."
            raise InputError(f"There is no segment in {', '.join(map(str, self._paths))}.", hint)
        if self.wanted is None:
            if not files:
                return [], next(iter(unusable), None)
            if unusable and self._lowest_stub < min(files):  # the first segment has yet to get its header
                return [], unusable[0]
            self.wanted = min(files)
        if self.wanted == self.dispensable and self.wanted not in files:
            self.wanted += 1
        ready: list[Segment] = []
        while self.wanted in files:
            try:
                segment = self._choose(files[self.wanted])
            except (InputError, FileInUseError) as error:
                return ready, error
            if segment.state == "used" and (self._options.follow or self.resumes):
                if not self._options.follow:
                    self._warn(f"The primary is still writing segment {segment.sequence}; it is left for the next run.")
                return ready, None
            ready.append(segment)
            self.wanted += 1
        if later := [sequence for sequence in files if sequence > self.wanted]:
            message = f"Segment {self.wanted} is missing, though segment {min(later)} is there."
            hint = "Get it from the primary's archive: to go on without it would lose its changes."
            return ready, InputError(message, hint, cause=Cause.MISSING_SEGMENT)
        return ready, next(iter(unusable), None)

    def _scan(self) -> tuple[dict[int, list[Segment]], list[FormatError]]:
        found: list[Segment] = []
        unusable: list[FormatError] = []
        stubs: dict[int, Path] = {}
        for path in self._paths:
            if path.is_dir():
                source = SourceDirectory.scan(path, option=None)
                # rsync and others copy under a hidden name, which is about to change.
                found += [segment for segment in source.segments if not segment.path.name.startswith(".")]
                stubs |= source.stubs
                unusable += [error for error in source.unusable if Path(error.path) not in source.stubs.values()]
            else:
                found.append(Segment.read(path))
        guids = {segment.guid for segment in found}
        if self.guid is None and len(guids) > 1:
            message = f"These segments come from several primaries: {', '.join(sorted(map(format_guid, guids)))}."
            raise InputError(message, "Choose one with --source-guid.", cause=Cause.FOREIGN_SEGMENT)
        self.guid = self.guid or next(iter(guids), None)
        if self.guid and guids and self.guid not in guids:
            message = f"None of these segments comes from primary {format_guid(self.guid)}."
            raise InputError(message, "Check the paths, --source-guid and --offsets.", cause=Cause.FOREIGN_SEGMENT)
        files = defaultdict(list)
        for segment in found:
            if segment.guid == self.guid:
                files[segment.sequence].append(segment)
        self._lowest_stub = min(stubs, default=0)
        for sequence, path in sorted(stubs.items()):
            if sequence not in files and sequence >= (self.wanted or 0):
                unusable.append(FormatError(path, 0, "the file has a segment's name, but no valid header", _RECOPY))
        return files, unusable

    def _choose(self, copies: list[Segment]) -> Segment:
        segment, *others = [copy for copy in copies if copy.whole] or copies[:1]
        if not segment.whole:
            problem = f"the file is cut short: it has {segment.file_size} of its {segment.length} bytes"
            raise FormatError(segment.path, segment.file_size, problem, _RECOPY)
        for other in others:
            if segment.digest() != other.digest():
                message = f"{segment.path} and {other.path} each claim to be segment {segment.sequence}, and differ."
                raise InputError(message, "Move the wrong one away.", cause=Cause.FOREIGN_SEGMENT)
        if self._options.follow and segment.state != "used":
            _check_filled(segment)
        return segment


def _check_filled(segment: Segment) -> None:
    """Some programs give a copy its full size first, and fill it afterwards."""
    with Journal([segment]) as journal:
        last = None
        for last in journal.blocks():  # noqa: B007 - walking checks each frame
            pass
        if last:
            journal.operations(last)
