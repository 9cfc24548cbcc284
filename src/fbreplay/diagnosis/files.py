"""What the log, the source directory and the control file show, with no lock and no database."""

import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fbreplay.diagnosis.report import Diagnosis, Remedy
from fbreplay.errors import FileInUseError, FormatError, InputError
from fbreplay.journal.control import ControlState, read_control
from fbreplay.journal.log import LoggedError
from fbreplay.journal.position import FINISHED, Checkpoint, describe, offset_of, position, segment_of, split
from fbreplay.journal.reader import Journal
from fbreplay.journal.segment import HEADER, Block, DamagedSegmentError, Segment, format_guid
from fbreplay.journal.source import Backlog, Gap, SourceDirectory
from fbreplay.model.causes import Cause, facts_of
from fbreplay.model.messages import RESYNC
from fbreplay.model.results import Failure
from fbreplay.model.states import State
from fbreplay.model.step_kinds import StepKind
from fbreplay.replica import Replica
from fbreplay.system import system

WRONG_GUID = (
    "Compare source_guid in replication.conf with MON$GUID in the primary's MON$DATABASE. If gbak has restored the "
    "primary, it has a new GUID, and needs a new replica: `fbreplay seed` prints the steps. "
    "If the files are not for this replica, move them away."
)

_TAKEN = (
    "The server has read segments from every primary that has a control file in the source directory. If only one "
    "primary should feed this replica, the replica may contain rows from a wrong primary. Check with `fbreplay "
    "verify`, and move the wrong primary's files out of the source directory."
)


@dataclass(frozen=True, slots=True)
class Files:
    """The source directory and the control file of one primary, as they were read at one moment."""

    source: SourceDirectory
    guid: uuid.UUID
    control: ControlState
    backlog: Backlog
    filtered: bool
    """replication.conf has a source_guid, so the server passes over other primaries' segments."""
    moved_at: float
    """When the control file was last written. The server writes it after every block."""

    @property
    def next_segment(self) -> int:
        return self.control.checkpoint.next_segment

    @property
    def may_be_retrying(self) -> bool:
        """A server that fails at a segment's first block rewrites the control file as it replays open transactions."""
        start = self.control.checkpoint
        return bool(start.open and offset_of(start.at) == FINISHED and self.upcoming)

    def arrival_of(self, segment: Segment) -> float:
        """A copy may keep its original's modification time, so the time of the last change of status is better.

        But a job that sets the owner of every file renews that time. It shows in the control file's too. On
        Windows it is the time at which the file was made.
        """
        with suppress(OSError):  # the server has just finished the segment
            status = segment.path.stat()
            control = self.source.control_path(self.guid).stat()
            is_renewed = control.st_ctime > max(control.st_mtime, modified(self.source.path))
            return status.st_mtime if is_renewed else status.st_ctime
        return time.time()

    @property
    def upcoming(self) -> Segment | None:
        """The segment that the server must apply next, if it is here."""
        return next((each for each in self.backlog.segments if each.sequence == self.next_segment), None)


def scan_source(replica: Replica, found: Diagnosis) -> SourceDirectory | None:
    """None if a file is in use, or replication.conf names a directory that is not there. `found` then says so."""
    try:
        return SourceDirectory.scan(replica.need_source_dir())
    except FileInUseError as error:
        explanation = f"{error.message} The server passes over such a file, and fbreplay cannot judge without it."
        found.conclude(State.WAITING, Cause.FILE_ACCESS, explanation, error.hint)
        return None
    except InputError as error:
        if replica.feed is None:
            raise
        step = (
            "Mount its share, or correct journal_source_directory in replication.conf. If the directory was missing "
            "when the server started, restart the server too."
        )
        found.conclude(State.STUCK, Cause.FILE_ACCESS, f"The source directory is not there. {error.message}", step)
        return None


def look_at_files(replica: Replica, source: SourceDirectory, found: Diagnosis) -> Files | None:
    """None when there is no position to go by; `found` then has its conclusion."""
    try:
        guid = source.choose_guid(replica.source_guid)
    except InputError as error:
        if error.cause != Cause.FOREIGN_SEGMENT:
            raise
        hint = f"{error.hint} The primary's GUID is MON$GUID in the primary's MON$DATABASE."
        if len(source.controls) > 1:
            hint += f" {_TAKEN}"
        if len({segment.guid for segment in source.segments}) < 2:
            raise InputError(error.message, hint, cause=error.cause) from None
        found.conclude(State.STUCK, Cause.FOREIGN_SEGMENT, error.message)
        found.notes.append(hint)
        found.prevention = facts_of(Cause.FOREIGN_SEGMENT).prevention
        return None
    stubs = set(map(str, source.stubs.values()))  # each is reported as the gap, when its turn comes
    found.notes += [f"The server ignores {error.message}." for error in source.unusable if str(error.path) not in stubs]
    present = {*source.controls, *(segment.guid for segment in source.segments)}
    entries = replica.feeds_from_its_source
    filtered = guid is not None and any(entry.source_guid == guid for entry in entries)
    if guid and present and guid not in present:
        listing = "".join(f"\n  {format_guid(other)}" for other in sorted(present))
        message = f"{source.path} holds no file of primary {format_guid(guid)}, only of:{listing}"
        if not filtered:
            raise InputError(message, "Correct --source-guid.")
        if not all(any(entry.source_guid == other for entry in entries) for other in present):
            found.conclude(State.STUCK, Cause.FOREIGN_SEGMENT, " ".join(message.split()), WRONG_GUID)
            return None
        present = set()  # all are for other replicas
    if not filtered and len(source.controls) > 1:
        found.notes.append(_TAKEN)
    if guid is None or not present:
        empty = f"{source.path} holds no segment and no control file"
        if entries:
            found.conclude(State.HEALTHY, None, f"{empty}: nothing has arrived.")
        else:
            found.conclude(
                State.UNKNOWN,
                None,
                f"{empty}, and fbreplay found no replication.conf that names this directory. Check --source-dir.",
            )
        return None
    if guid not in source.controls:
        found.backlog = measure(source, guid, Checkpoint(0))
        explanation = (
            "There are segments but no control file. Either the server has not read the source directory yet, or the "
            "control file was deleted."
        )
        step = "Check that the server runs, and that it was restarted after this replica was added to replication.conf."
        found.conclude(State.UNKNOWN, Cause.CONTROL_FILE, explanation, step)
        found.prevention = "Never delete the control file: the server starts again at the oldest segment that it finds."
        return None
    try:
        moved_at = modified(source.control_path(guid))  # first, so that the position is at least as new
        control = read_control(source.control_path(guid))
    except FormatError as error:
        explanation = f"{error.message}. Without it, nothing tells which changes the replica has. {error.hint}"
        found.conclude(State.STUCK, Cause.CONTROL_FILE, explanation, RESYNC)
        return None
    found.position = dict(zip(("segment", "offset"), split(control.checkpoint.at), strict=True))
    found.backlog = measure(source, guid, control.checkpoint)
    return Files(source, guid, control, source.backlog(guid, control.checkpoint), filtered, moved_at)


def modified(path: Path) -> float:
    """A file that the server has just deleted counts as new."""
    try:
        return path.stat().st_mtime
    except OSError:
        return time.time()


def measure(source: SourceDirectory, guid: uuid.UUID, checkpoint: Checkpoint) -> dict[str, int]:
    sizes = [
        position(sequence, segments[0].length) - max(checkpoint.at, position(sequence, HEADER.size))
        for sequence, segments in source.by_sequence(guid).items()
    ]
    return {"segments": sum(size > 0 for size in sizes), "bytes": sum(size for size in sizes if size > 0)}


def logged_block(files: Files, error: LoggedError | None) -> Block | None:
    """The block that the log names, if the server must still get past it."""
    start = files.control.checkpoint
    if error is None or error.segment is None or error.offset is None or error.offset >= FINISHED:
        return None
    at = position(error.segment, error.offset)
    if at < start.at and not start.open:
        return None
    with Journal(files.backlog.segments) as journal:
        try:
            upcoming = next(journal.blocks(start.at), None)
            if upcoming is None or at > upcoming.at:
                return None
            if at == upcoming.at:
                return upcoming
            block = next(journal.blocks(at), None) if error.segment in journal.segments else None
        except DamagedSegmentError:
            return None
    return block if block and block.at == at and block.transaction in start.open else None


def is_still_to_pass(files: Files, error: LoggedError) -> bool:
    """Does a block that the server has yet to get past begin just where the log says?"""
    if logged_block(files, error):
        return True
    if error.segment is None or error.offset is None or error.offset >= FINISHED:
        return False
    at = position(error.segment, error.offset)
    segment = next((each for each in files.backlog.segments if each.sequence == error.segment), None)
    with suppress(InputError):  # it is damaged, or the server has just finished it
        if segment and at >= files.control.checkpoint.at:
            return next((block.at for block in segment.blocks() if block.at >= at), None) == at
    return False


def gap_is_next(files: Files) -> Gap | None:
    """The gap, if the server has nothing to do before it."""
    with Journal(files.backlog.segments) as journal:
        return None if journal.size(files.control.checkpoint.at) else files.backlog.gap


def lost_start(files: Files) -> Failure | None:
    """Before anything new, the server reads every segment since the start of the oldest open transaction."""
    listed = files.control.checkpoint.open
    at_hand = {segment.sequence for segment in files.backlog.segments}
    if not listed or (files.backlog.gap and files.backlog.gap.sequence < files.next_segment):
        return None
    number = min(listed, key=listed.__getitem__)
    lost = next((sequence for sequence in range(listed[number], files.next_segment) if sequence not in at_hand), None)
    if lost is None:
        return None
    text = f"Segment {lost} is gone or cut short. The server must read it again: transaction {number} was open in it."
    return Failure(cause=Cause.MISSING_START, transaction=number, operation=None, message=None, explanation=text)


def blame_damage(found: Diagnosis, explanation: str) -> None:
    """For a file of full size, which the server takes for a sound one."""
    found.conclude(
        State.STUCK,
        Cause.DAMAGED_SEGMENT,
        f"{explanation} The server reads zeros as empty blocks, and moves its position past them.",
    )
    found.notes.append(
        "Do not copy the file again by hand: if the server's position is past the damage, replacing the file loses "
        "rows."
    )


def conclude_from_files(files: Files, found: Diagnosis) -> None:
    """The verdict when no operation is known to fail."""
    start = files.control.checkpoint
    logged = found.logged
    if blame_strangers(files, found):
        return
    if gap := files.backlog.gap:
        state = State.STUCK if gap.cause == Cause.FOREIGN_SEGMENT else State.WAITING
        ahead = "" if gap_is_next(files) else "The server cannot get through its backlog. "
        found.conclude(state, gap.cause, ahead + gap.explanation)
    elif found.backlog and found.backlog["bytes"]:
        found.conclude(State.BEHIND, None, f"The server has not yet applied the changes after {describe(start.at)}.")
    else:
        cleared = " The error in the log has cleared." if logged else ""
        found.conclude(
            State.HEALTHY, None, f"All that has arrived is applied, up to segment {segment_of(start.at)}.{cleared}"
        )


def blame_strangers(files: Files, found: Diagnosis) -> bool:
    """Are there another primary's segments that the server would take?"""
    if strangers := _strangers(files):
        names = ", ".join(path.name for path in strangers[:10])
        explanation = f"Another primary's segments are here, and the server would apply them: {names}."
        found.conclude(State.STUCK, Cause.FOREIGN_SEGMENT, explanation)
    return bool(strangers)


def _strangers(files: Files) -> list[Path]:
    return [] if files.filtered else [segment.path for segment in files.source.segments if segment.guid != files.guid]


def stray_files(files: Files) -> list[Path]:
    """Another primary's segments that the server would take, or else the spare copies of a segment."""
    gap = files.backlog.gap
    return _strangers(files) or (_spare_twins(gap.files) if gap else [])


def advise_on_files(files: Files, found: Diagnosis) -> None:
    if found.cause == Cause.FOREIGN_SEGMENT:
        found.prevention = facts_of(Cause.FOREIGN_SEGMENT).prevention
        if spare := stray_files(files):
            command, folder = system.command_to_move_out(spare, files.source.path)
            summary = f"Move the stray files out of the source directory, to {folder}"
            found.remedies = [Remedy(summary, True, command, kind=StepKind.MOVE_STRAY_FILES)]
        else:
            found.notes.append("The files differ. Compare them with the primary's archive, and move the wrong one out.")
    elif found.cause in (Cause.MISSING_SEGMENT, Cause.DAMAGED_SEGMENT):
        found.prevention = facts_of(found.cause).prevention
        if found.state == State.WAITING:
            found.notes.append("The server goes on by itself once a whole copy is in the source directory.")


def _spare_twins(paths: tuple[Path, ...]) -> list[Path]:
    """All but one of the files with one sequence, if each is a copy of that one or of its beginning."""
    keep, *others = sorted(paths, key=lambda path: (-path.stat().st_size, len(path.name)))
    content = _content(keep)
    return others if all(content.startswith(_content(path)) for path in others) else []


def _content(path: Path) -> bytes:
    with open(path, "rb", opener=system.open_to_read) as file:
        return file.read()
