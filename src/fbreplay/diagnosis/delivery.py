"""The way from the primary's commit to the source directory: how many segments are on it, where, and since when."""

import time
import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fbreplay.diagnosis.files import Files, modified
from fbreplay.diagnosis.primary import PrimaryState
from fbreplay.diagnosis.report import Diagnosis, ReplicationLag, Stage
from fbreplay.errors import UnavailableError
from fbreplay.journal.config import Publishing
from fbreplay.journal.segment import Segment
from fbreplay.journal.source import SourceDirectory, scan_archive, segments_in_journal
from fbreplay.model.causes import Cause
from fbreplay.model.states import State
from fbreplay.model.words import count, duration
from fbreplay.system import system

_NEXT_STEPS = {
    Cause.NOT_ARCHIVED: "On the primary, check journal_archive_command, journal_archive_timeout and the archive "
    "directory. Run `fbreplay diagnose --log` on the primary's replication.log.",
    Cause.NOT_DELIVERED: "Check the job or the share that carries segments from the primary's archive to the source "
    "directory.",
}


class Delivery:
    """Measures the lag of one feed."""

    def __init__(self, source: SourceDirectory, files: Files | None, guid: uuid.UUID | None, first: int | None) -> None:
        """`first` is the first segment that the replica needs, if that is known."""
        self._guid = guid
        self._first = first
        own = source.by_sequence(guid) if guid else {}
        self._arrived = {number: found[0] for number, found in own.items() if number >= (first or 0)}
        self._last_arrival = max(
            [files.moved_at if files else modified(source.path), *(modified(s.path) for s in self._arrived.values())]
        )

    def measure(self, primary: PrimaryState | None, archive: Path | None, local: Publishing | None) -> ReplicationLag:
        """A primary on this host shows its own archive and journal, which tell where its segments are."""
        if primary and local:
            own = local.archive_dir
            archive = archive or (own if own and system.can_read(own) else None)
        archived = self._archived(archive) if archive else None
        waiting = {number: each for number, each in (archived or {}).items() if number not in self._arrived}
        not_delivered = None if archived is None else _stage(list(waiting.values()))
        not_archived = None
        if primary and self._first is not None:
            last = primary.facts.sequence
            unseen = max(0, last + 1 - self._first - sum(number <= last for number in (*self._arrived, *waiting)))
            if (in_journal := self._in_journal(local)) is not None:
                not_archived = _stage([each for each in in_journal if each.sequence >= self._first])
                not_delivered = _join(not_delivered, self._bound(max(0, unseen - not_archived.segments), {}))
            elif archived is None:
                not_delivered = self._bound(unseen, {})
            else:
                not_archived = self._bound(unseen, archived)
        return _lag(not_archived, not_delivered, _stage(list(self._arrived.values())))

    def _in_journal(self, local: Publishing | None) -> list[Segment] | None:
        """None if the primary's journal is not at hand."""
        with suppress(UnavailableError):
            if local and local.journal_dir:
                return [each for each in segments_in_journal(local.journal_dir, self._guid) if each.state != "free"]
        return None

    def _archived(self, archive: Path) -> dict[int, Segment] | None:
        """Those that the replica needs. None if the folder has nothing that shows it to be this primary's archive."""
        if self._first is None:
            return None
        folder = scan_archive(archive, max(0, self._first - 1))
        guids = {segment.guid for segment in folder.segments}
        guid = self._guid or (guids.pop() if len(guids) == 1 else None)
        own = folder.by_sequence(guid) if guid else {}
        return {number: found[0] for number, found in own.items() if number >= self._first} if own else None

    def _bound(self, segments: int, archived: dict[int, Segment]) -> Stage:
        """For segments that no folder at hand has. They are younger than all that have come through."""
        if not segments:
            return Stage(0)
        newest = max([self._last_arrival, *(modified(each.path) for each in archived.values())])
        return Stage(segments, _age(newest), exact=False)


def _age(moment: float) -> int:
    return max(0, int(time.time() - moment))


def _stage(segments: list[Segment]) -> Stage:
    if not segments:
        return Stage(0)
    return Stage(len(segments), _age(modified(min(segments, key=lambda each: each.sequence).path)))


def _join(one: Stage | None, other: Stage) -> Stage:
    if one is None or not one.segments:
        return other
    return Stage(one.segments + other.segments, one.seconds, one.exact)


def _lag(not_archived: Stage | None, not_delivered: Stage | None, not_applied: Stage) -> ReplicationLag:
    lag = ReplicationLag(not_archived=not_archived, not_delivered=not_delivered, not_applied=not_applied)
    filled = [(cause, stage) for cause, stage in reversed(lag.stages.items()) if stage.segments]
    if not filled:
        return lag
    where, oldest = max(filled, key=lambda pair: pair[1].seconds)
    return replace(lag, segments=sum(stage.segments for _, stage in filled), seconds=oldest.seconds, where=where)


def judge(lag: ReplicationLag, found: Diagnosis, stalled_after: float) -> None:
    for cause, stage in ((Cause.NOT_DELIVERED, lag.not_delivered), (Cause.NOT_ARCHIVED, lag.not_archived)):
        if stage is None or not stage.segments:
            continue
        segments = count(stage.segments, "segment")
        text = f"The primary has {segments} that it has not archived."
        if cause is Cause.NOT_DELIVERED:
            text = f"The source directory lacks {segments} that the primary has written."
        if stage.seconds < stalled_after:
            found.add(State.BEHIND, None, text)
        elif stage.exact:
            text += f" The oldest has waited for {duration(stage.seconds)}."
            found.add(State.WAITING, cause, text, _NEXT_STEPS[cause])
        else:
            text += f" No segment has come through for {duration(stage.seconds)}."
            step = f"If the primary was idle until just now, look again in a few minutes. {_NEXT_STEPS[cause]}"
            found.add(State.UNKNOWN, cause, text, step)


def doubt_empty_source(source: SourceDirectory, found: Diagnosis, stalled_after: float) -> None:
    """A share that is not mounted leaves an empty directory, just as a new replica has."""
    if (seconds := _age(modified(source.path))) >= stalled_after:
        explanation = (
            f"{source.path} has no segment and no control file of this replica, and has not changed for "
            f"{duration(seconds)}. Either the replica is new and its primary idle, or a share is not mounted."
        )
        step = "Check that the share is mounted. With --primary, fbreplay can tell whether anything is to come."
        found.add(State.UNKNOWN, Cause.NOT_DELIVERED, explanation, step)
