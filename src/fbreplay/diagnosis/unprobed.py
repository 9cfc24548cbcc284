"""The verdict when nothing may be sent. The work that it takes does not grow with the backlog or the log."""

import time
from contextlib import suppress

from fbreplay.diagnosis import files as on_disk
from fbreplay.diagnosis.files import Files
from fbreplay.diagnosis.report import Diagnosis
from fbreplay.errors import InputError
from fbreplay.journal.control import read_control
from fbreplay.journal.log import LogReport, timestamp
from fbreplay.journal.position import describe, position
from fbreplay.journal.reader import Journal
from fbreplay.journal.segment import BLOCK_HEADER, DamagedSegmentError
from fbreplay.model.causes import Cause, cause_of_message
from fbreplay.model.states import State

_NEED_THE_DATABASE = (Cause.NOT_A_REPLICA, Cause.DATABASE_UNAVAILABLE)


def idle_since(files: Files | None) -> float:
    """Since when the server has had work, and has not moved. It writes the control file after every block."""
    with suppress(OSError):  # it has just finished the segment
        if files:
            for segment in files.backlog.segments:
                if files and segment.sequence == files.next_segment:
                    arrived = segment.path.stat().st_ctime  # a copy may keep its original's other times
                    return max(arrived, files.source.control_path(files.guid).stat().st_mtime)
    return time.time()


def conclude(files: Files, found: Diagnosis) -> None:
    try:
        _look_for_a_stop(files, found)
    except InputError:
        if read_control(files.source.control_path(files.guid)) == files.control:
            raise
        on_disk.conclude_from_files(files, found)  # the server has moved on, and deleted what was being read


def _look_for_a_stop(files: Files, found: Diagnosis) -> None:
    logged = found.logged
    if damage := _damage(files):
        on_disk.blame_damage(found, f"{damage.message}.")
    elif failure := on_disk.lost_start(files):
        found.blame(State.STUCK, failure, reproduced=False)
    elif logged and (block := on_disk.logged_block(files, logged)):
        cause = cause_of_message(logged.message)
        explanation = f"The server has not got past {describe(block.at)}, where it logged this error."
        found.conclude(State.BLOCKED if cause == Cause.LOCAL_LOCK else State.STUCK, cause, explanation)
        found.transaction = block.transaction
        found.message = logged.message
        found.reproduced = False
    else:
        on_disk.conclude_from_files(files, found)


def _damage(files: Files) -> DamagedSegmentError | None:
    """A segment is read through only if the server has reached it, and it ends in zeros or has no block at hand."""
    reached = [segment for segment in files.backlog.segments if segment.sequence <= files.next_segment]
    with Journal(reached) as journal:
        try:
            for segment in reached:
                if not any(journal.read(position(segment.sequence, segment.length) - BLOCK_HEADER.size, 16)):
                    for _ in segment.blocks():
                        pass
            next(journal.blocks(files.control.checkpoint.at), None)
        except DamagedSegmentError as damage:
            return damage
    return None


def doubt_progress(files: Files, log: LogReport, found: Diagnosis, stalled_after: float, *, connected: bool) -> None:
    """A backlog is harmless only while the server works on it. A stopped server logs nothing."""
    if found.state != State.BEHIND:
        return
    since = idle_since(files)
    error = log.error
    standing = f"The server has a backlog, but its position has not moved since {time.ctime(since)}."
    if error and error.offset is None and (timestamp(error.time) or 0) >= int(since):
        cause = cause_of_message(error.message)
        if cause is None or (cause in _NEED_THE_DATABASE and not connected):  # any other was looked for, and is gone
            found.conclude(
                State.STUCK if cause else State.UNKNOWN,
                cause,
                f"{standing} The server logged this error after that time.",
            )
            found.message = error.message
            found.reproduced = False
            return
    if log.unread_is_recent:
        found.conclude(State.UNKNOWN, None, f"{standing} The reason may be in the part of the log that was not read.")
    elif time.time() - since >= stalled_after:
        reasons = (
            "Check that the server is running. If it is running, it may be stuck, or busy with one long statement."
        )
        found.conclude(State.UNKNOWN, None, f"{standing} {reasons}")
