"""The verdict when nothing may be sent. The work that it takes does not grow with the backlog or the log."""

import time
from contextlib import suppress

from fbreplay.diagnosis import files as on_disk
from fbreplay.diagnosis.files import Files
from fbreplay.diagnosis.report import Diagnosis
from fbreplay.errors import InputError
from fbreplay.journal.control import read_control
from fbreplay.journal.log import LogReport
from fbreplay.journal.position import describe, position
from fbreplay.journal.reader import Journal
from fbreplay.journal.segment import BLOCK_HEADER, DamagedSegmentError
from fbreplay.model.causes import Cause
from fbreplay.model.messages import replica_message
from fbreplay.model.states import State
from fbreplay.polling import until
from fbreplay.system import system

_TIME_FOR_A_BLOCK = 2


def idle_since(files: Files | None) -> float:
    """Since when the server has had work, and has not moved."""
    if files is None:
        return time.time()
    waiting = (
        each for each in files.source.segments if each.guid == files.guid and each.sequence >= files.next_segment
    )
    first = min(waiting, key=lambda each: each.sequence, default=None)
    return max(files.arrival_of(first), files.moved_at) if first else time.time()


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
        known = replica_message(logged.message)
        explanation = f"The server has not got past {describe(block.at)}, where it logged this error. {known.meaning}"
        state = State.BLOCKED if known.cause == Cause.LOCAL_LOCK else State.STUCK
        found.conclude(state, known.cause, explanation, known.next_step)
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


def doubt_progress(files: Files, log: LogReport, found: Diagnosis, stalled_after: float) -> None:
    """A backlog is harmless only while the server works on it. A stopped server logs nothing."""
    if found.state != State.BEHIND:
        return
    since = idle_since(files)
    if files.may_be_retrying and files.upcoming and time.time() - since < stalled_after:
        arrived = files.arrival_of(files.upcoming)
        if time.time() - arrived >= stalled_after and not until(lambda: _has_gone_on(files), _TIME_FOR_A_BLOCK):
            since = arrived
    standing = f"The server has a backlog, but its position has not moved since {time.ctime(since)}."
    if log.unread_is_recent:
        step = "Run `fbreplay diagnose` without --no-probe, which reads the whole log."
        explanation = f"{standing} The reason may be in the part of the log that was not read."
        found.conclude(State.UNKNOWN, Cause.NOT_APPLIED, explanation, step)
    elif time.time() - since >= stalled_after:
        step = (
            "Check that the server is running, that it can read the segments, and that it was restarted after "
            "replication.conf last changed. It may also be busy with one long statement."
        )
        if system.is_windows:
            step += (
                ' If it has logged "appears corrupted" for another replica of the same primary since it started, '
                "restart it."
            )
        found.conclude(State.UNKNOWN, Cause.NOT_APPLIED, standing, step)


def _has_gone_on(files: Files) -> bool:
    with suppress(InputError):  # it is being written
        return read_control(files.source.control_path(files.guid)).checkpoint.at > files.control.checkpoint.at
    return False
