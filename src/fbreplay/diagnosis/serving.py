"""Will the server take this feed's segments at all? Its configuration, its account and its sequence decide that."""

import stat
import time
from contextlib import suppress

from fbreplay.diagnosis import files as on_disk
from fbreplay.diagnosis.files import Files
from fbreplay.diagnosis.report import Diagnosis, Remedy
from fbreplay.engine.monitor import DatabaseFacts
from fbreplay.errors import RefusedError
from fbreplay.journal.position import FINISHED, Checkpoint, position
from fbreplay.journal.segment import format_guid
from fbreplay.model.causes import Cause
from fbreplay.model.messages import RESYNC
from fbreplay.model.states import State
from fbreplay.model.words import count
from fbreplay.replay.scope import SEQUENCE_HAS_MOVED
from fbreplay.replica import Replica
from fbreplay.takeover.checks import check_sequence
from fbreplay.takeover.situation import Situation

TOO_EARLY = (
    "The position in the control file is too early: the replica already has changes that come after that position."
)


def check_configuration(replica: Replica, files: Files | None, found: Diagnosis) -> None:
    feed = replica.feed
    if feed is None:
        if replica.config and replica.source_dir:
            found.unchecked.append(f"Whether the server feeds this replica: {replica.config} has no section for it.")
        return
    found.notes += [f"The server ignores {text}." for text in feed.ignored]
    if feed.flaw is None:
        return
    step = "Correct replication.conf, and restart the server."
    explanation = f"A server that starts with this replication.conf does not feed the replica: {feed.flaw}."
    if files and files.moved_at > on_disk.modified(feed.config):
        explanation += " The position has moved since the file was saved, so the server may still have older settings."
        found.add(State.UNKNOWN, Cause.CONFIGURATION, explanation, step)
    else:
        found.add(State.STUCK, Cause.CONFIGURATION, explanation, step)


def check_access(files: Files, found: Diagnosis) -> None:
    """The server passes over a file that it may not read, and logs nothing. It owns the control file."""
    with suppress(OSError):  # the server has just deleted the segment
        server = files.source.control_path(files.guid).stat().st_uid
        for segment in files.backlog.segments:
            status = segment.path.stat()
            if server not in (0, status.st_uid) and not status.st_mode & (stat.S_IRGRP | stat.S_IROTH):
                explanation = (
                    f"The server cannot read {segment.path.name}: only its owner, user {status.st_uid}, may read it, "
                    f"and the server runs as user {server}."
                )
                step = "Give the segments to the server's account, and make the job that copies them do the same."
                found.add(State.STUCK, Cause.FILE_ACCESS, explanation, step)
                return


def check_passed_over(replica: Replica, files: Files, found: Diagnosis, stalled_after: float) -> None:
    """Under a source_guid, the server leaves another primary's segments where they are, and logs nothing."""
    taken = {feed.source_guid for feed in replica.feeds_from_its_source}
    if not files.filtered or None in taken:
        return
    arrivals = {segment: files.arrival_of(segment) for segment in files.source.segments if segment.guid not in taken}
    if not arrivals:
        return
    guids = ", ".join(sorted({format_guid(segment.guid) for segment in arrivals}))
    text = f"Because of source_guid, the server passes over {count(len(arrivals), 'segment')} of primary {guids}."
    recent = [arrived for arrived in arrivals.values() if arrived >= files.moved_at]
    if recent and files.upcoming is None and time.time() - min(recent) >= stalled_after:
        explanation = f"{text} Nothing else has arrived since {time.ctime(min(recent))}."
        found.add(State.UNKNOWN, Cause.FOREIGN_SEGMENT, explanation, on_disk.WRONG_GUID)
    else:
        found.notes.append(text)


def is_fresh_copy(facts: DatabaseFacts, files: Files, situation: Situation) -> bool:
    """A copy of the primary that the server has not begun to feed. The server will go on after the copy's sequence."""
    is_later = facts.sequence > files.control.database_sequence and facts.sequence >= files.next_segment - 1
    return is_later and situation.known and situation.journal_dir is None and not files.control.fenced


def conclude_for_fresh_copy(facts: DatabaseFacts, files: Files, found: Diagnosis, *, scans: bool) -> None:
    """`scans`: the server's loop reads every segment from its old position up to the copy's, so it needs them all."""
    own = Checkpoint(position(facts.sequence, FINISHED))
    found.backlog = on_disk.measure(files.source, files.guid, own)
    gap = files.backlog.gap if scans else files.source.backlog(files.guid, own).gap
    text = f"The replica is a fresh copy, which has all changes up to segment {facts.sequence}."
    if gap:
        step = "Copy that segment from the primary's archive into the source directory."
        found.conclude(State.WAITING, gap.cause, f"{text} {gap.explanation}", step)
    elif found.backlog["bytes"]:
        found.conclude(State.BEHIND, None, f"{text} The server has not yet applied the segments after that.")
    elif scans and files.upcoming is None and files.next_segment <= facts.sequence:
        explanation = (
            f"{text} But the control file stands before segment {files.next_segment}, and this server reads all "
            "segments from there on before it applies a new one."
        )
        step = f"Deliver those segments. If they are gone: {RESYNC}"
        found.conclude(State.WAITING, Cause.MISSING_SEGMENT, explanation, step)
    else:
        found.conclude(State.HEALTHY, None, f"{text} No later segment has arrived.")


def check_own_sequence(
    replica: Replica, facts: DatabaseFacts, files: Files, situation: Situation, found: Diagnosis
) -> None:
    """The server deletes segments unapplied while the database's sequence is not the one in the control file."""
    if files.control.fenced:
        return
    try:
        check_sequence(facts, files.control, situation)
    except RefusedError as error:
        if not found.explanation.startswith(error.message):  # the full diagnosis has met the same refusal
            explanation = f"{error.message} The server may delete each new segment without applying it."
            found.add(State.STUCK, Cause.CONTROL_FILE, explanation, error.hint)
        return
    apply = ["fbreplay", "apply", *replica.arguments()]
    if facts.sequence not in (files.control.database_sequence, files.next_segment - 1):
        found.add(State.STUCK, Cause.CONTROL_FILE, SEQUENCE_HAS_MOVED, "Run `fbreplay apply` before a segment arrives.")
        doubt = "The server may have deleted segments already. `fbreplay verify` shows that."
        found.remedies = found.remedies or [
            Remedy("Write the new sequence into the file", False, apply, doubts=[doubt])
        ]
    elif facts.sequence >= files.next_segment and situation.known and situation.journal_dir is None and found.ok:
        found.add(State.STUCK, Cause.CONTROL_FILE, TOO_EARLY, "Run `fbreplay diagnose --archive DIR` for the remedy.")
