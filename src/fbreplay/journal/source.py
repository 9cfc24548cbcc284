"""The source directory, seen as the server sees it: segments are known by their headers, never by their names."""

import errno
import os
import re
import uuid
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from fbreplay.errors import FormatError, InputError, unreadable
from fbreplay.journal.position import Checkpoint, segment_of
from fbreplay.journal.segment import NotASegmentError, Segment, format_guid
from fbreplay.model.causes import Cause

_CONTROL_NAME = re.compile(r"\{[0-9A-Fa-f]{8}(-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}\}")
_ARCHIVE_OPTION = "--archive, or in `archive` of fbreplay.toml"
_SEGMENT_NAME = re.compile(r"\.journal-([0-9]{9,20})$")


@dataclass(frozen=True, slots=True)
class Gap:
    """Why the run of usable segments stops short of the files that are there."""

    cause: Cause
    sequence: int
    explanation: str
    files: tuple[Path, ...] = ()
    whole: bool = False
    """The file has its full size, so the server will take it."""


@dataclass(frozen=True, slots=True)
class Backlog:
    """The segments that a replica can use now: those of its open transactions, then an unbroken run of new ones."""

    segments: list[Segment]
    gap: Gap | None


@dataclass(slots=True)
class SourceDirectory:
    """The segments and control files in a folder."""

    path: Path
    segments: list[Segment] = field(default_factory=list)
    controls: list[uuid.UUID] = field(default_factory=list)
    unusable: list[FormatError] = field(default_factory=list)
    stubs: dict[int, Path] = field(default_factory=dict)
    """Files with a segment's name but no header, by the sequence in the name: copies that broke off at their start."""

    @classmethod
    def scan(
        cls, path: Path, option: str | None = "--source-dir, or in replication.conf", first: int = 0
    ) -> "SourceDirectory":
        """`option` is what names the folder. A file whose name has a sequence before `first` is not opened.

        Any file that cannot be read is an error. To pass over it would make a segment that is there count as lost.
        """
        found = cls(path)
        try:
            names = _file_names(path, first)
        except OSError as error:
            raise unreadable(path, error, option) from error
        for file in map(path.joinpath, names):
            if _CONTROL_NAME.fullmatch(file.name):
                found.controls.append(uuid.UUID(file.name))
            elif not set("{}-") <= set(file.name):
                found._add(file)
        return found

    def _add(self, file: Path) -> None:
        try:
            segment = _read_unless_gone(file)
        except FormatError as error:
            if not isinstance(error, NotASegmentError):
                self.unusable.append(error)
            if named := _SEGMENT_NAME.search(file.name):
                self.stubs[int(named[1])] = file
        else:
            if segment and segment.state != "free":
                self.segments.append(segment)

    def control_path(self, guid: uuid.UUID) -> Path:
        return self.path / format_guid(guid)

    def choose_guid(self, wanted: uuid.UUID | None) -> uuid.UUID | None:
        """The primary that feeds this directory, or None when nothing has ever arrived."""
        if wanted:
            return wanted
        with_segments = {segment.guid for segment in self.segments}
        choices = set(self.controls) or with_segments
        if len(choices) > 1:
            names = {guid: [s.path.name for s in self.segments if s.guid == guid][:5] for guid in sorted(choices)}
            listing = "".join(f"\n  {format_guid(guid)}: {', '.join(names[guid]) or 'no segment'}" for guid in names)
            message = f"{self.path} holds the files of several primaries:{listing}"
            raise InputError(message, "Name this replica's primary with --source-guid.", cause=Cause.FOREIGN_SEGMENT)
        if not choices and self.unusable:
            raise self.unusable[0]
        return choices.pop() if choices else None

    def by_sequence(self, guid: uuid.UUID) -> dict[int, list[Segment]]:
        files = defaultdict(list)
        for segment in self.segments:
            if segment.guid == guid:
                files[segment.sequence].append(segment)
        return dict(files)

    def unbroken_run(
        self, guid: uuid.UUID, spares: Mapping[int, list[Segment]], first: int, last: int
    ) -> list[Segment]:
        """Whole segments, from here or from `spares`, from `last` back to `first` or to the first that is lacking."""
        own = self.by_sequence(guid)
        found = []
        for sequence in range(last, first - 1, -1):
            segment = next((s for s in (*spares.get(sequence, ()), *own.get(sequence, ())) if s.whole), None)
            if segment is None:
                break
            found.append(segment)
        return found

    def backlog(self, guid: uuid.UUID, checkpoint: Checkpoint) -> Backlog:
        files = self.by_sequence(guid)
        first_new = checkpoint.next_segment
        oldest = min(checkpoint.open.values(), default=first_new)
        usable = []
        for sequence in sorted(number for number in files if oldest <= number < first_new):
            if len(files[sequence]) > 1:
                return Backlog([], _twins(files[sequence]))
            usable += [segment for segment in files[sequence] if segment.whole]
        sequence = first_new
        while len(files.get(sequence, ())) == 1 and files[sequence][0].whole:
            usable += files[sequence]
            sequence += 1
        if sequence in files:
            return Backlog(usable, _twins(files[sequence]) if len(files[sequence]) > 1 else _short(files[sequence][0]))
        if stub := self.stubs.get(sequence):
            text = f"{stub.name} should be segment {sequence}, but has no whole header, so the server ignores it."
            return Backlog(usable, Gap(Cause.DAMAGED_SEGMENT, sequence, text, (stub,)))
        later = [number for number in files if number > sequence]
        if later:
            text = f"Segment {sequence} is missing, though segment {min(later)} has arrived."
            return Backlog(usable, Gap(Cause.MISSING_SEGMENT, sequence, text))
        if sequence == segment_of(checkpoint.at):
            return Backlog(
                usable,
                Gap(
                    Cause.MISSING_SEGMENT,
                    sequence,
                    f"Segment {sequence} is missing, and the replica has applied only a part of it.",
                ),
            )
        return Backlog(usable, None)


def scan_archive(path: Path, first: int = 0) -> SourceDirectory:
    return SourceDirectory.scan(path, _ARCHIVE_OPTION, first)


def check_archive(path: Path) -> None:
    try:
        os.scandir(path).close()
    except OSError as error:
        raise unreadable(path, error, _ARCHIVE_OPTION) from error


def segments_in_journal(folder: Path, guid: uuid.UUID | None) -> list[Segment]:
    """Those of one database in a journal directory, the free ones too. It is an error if a file cannot be read."""
    found = []
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            for name in _file_names(folder):
                with suppress(FormatError):  # it is being made, or is no segment
                    found.append(_read_unless_gone(folder / name))
    except OSError as error:
        raise unreadable(folder, error) from error
    return [segment for segment in found if segment and segment.guid == guid]


def _read_unless_gone(file: Path) -> Segment | None:
    """The server may just have deleted it. Windows lists such a file until its last reader has closed it."""
    try:
        return Segment.read(file)
    except InputError as error:
        if error.__cause__ and (isinstance(error.__cause__, FileNotFoundError) or not file.exists()):
            return None
        raise


def _file_names(folder: Path, first: int = 0) -> list[str]:
    with os.scandir(folder) as entries:
        return sorted(entry.name for entry in entries if not _is_named_before(entry.name, first) and _is_file(entry))


def _is_file(entry: os.DirEntry[str]) -> bool:
    """What cannot be looked at can be a segment. A link that leads nowhere cannot."""
    try:
        return entry.is_file()
    except OSError as error:
        return error.errno not in (errno.ELOOP, errno.ENOTDIR, errno.ENAMETOOLONG)


def _is_named_before(name: str, first: int) -> bool:
    named = _SEGMENT_NAME.search(name) if first else None
    return named is not None and int(named[1]) < first


def _twins(segments: list[Segment]) -> Gap:
    names = " and ".join(segment.path.name for segment in segments)
    text = (
        f"{names} each claim to be segment {segments[0].sequence}; the server identifies a segment by its header, not "
        "by its file name."
    )
    return Gap(Cause.FOREIGN_SEGMENT, segments[0].sequence, text, tuple(segment.path for segment in segments))


def _short(segment: Segment) -> Gap:
    text = f"{segment.path.name} (segment {segment.sequence}) has {segment.file_size:,} of its {segment.length:,} "
    text += "bytes. Unless it is still being copied, the server will wait for the rest for ever."
    return Gap(Cause.DAMAGED_SEGMENT, segment.sequence, text, (segment.path,))
