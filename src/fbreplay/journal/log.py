"""What replication.log says of a database: its newest error, the warnings that last, and its conflicts."""

import os
import re
import threading
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from fbreplay.journal import log_text
from fbreplay.journal.log_text import GLANCE, Entry, LogText, entries, timestamp
from fbreplay.model import messages
from fbreplay.model.messages import Ending, Message

WARNING_WINDOW = 4 << 20
"""Conflict warnings are counted in this many bytes at the end of the log."""

_NEEDLES = (b"error:", b"(primary)", b"due to fast forward", b") is scanned", b"replication failure at offset")
_POSITION = re.compile(r"At\s+segment\s+(\d{1,20}),\s+offset\s+(\d{1,10})", re.I)
_OLD_POSITION = re.compile(r"Segment (\d{1,20}) replication failure at offset (\d{1,10})", re.I)
_ZONE_STEP = 900
_WIDEST_ZONE_GAP = 26 * 3600
_SAMPLE = 256
_MOST_ERRORS = 50


@dataclass(frozen=True, slots=True)
class LoggedError:
    """A replica's newest error. `segment` and `offset` name a block, and are None when missing or stale."""

    message: str
    segment: int | None = None
    offset: int | None = None
    database: str | None = None
    time: str | None = None


@dataclass(frozen=True, slots=True)
class Event:
    """An entry of the log, and what is known of its message."""

    entry: LoggedError
    known: Message
    on_primary: bool
    order: int
    """Its offset in the log."""
    written: float | None
    """Its time by this process's clock, to the second."""

    @property
    def is_apply_error(self) -> bool:
        """A server that was turned away has not tried to apply anything, so its error before that still stands."""
        return (
            not self.on_primary and self.known.ending is not Ending.VERIFIED and self.known is not messages.TURNED_AWAY
        )


class Span(NamedTuple):
    """A part of the log. The checksum of its first bytes shows whether the file is still the same one."""

    start: int
    end: int
    checksum: int


@dataclass(frozen=True, slots=True)
class LogReport:
    """What replication.log says of one replica."""

    events: list[Event] = field(default_factory=list)
    """The replica's last errors, one for each place, and the newest entry of each other kind; the newest first."""
    conflicts: dict[str, int] = field(default_factory=dict)
    uncounted: int = 0
    """Bytes in which conflicts were not counted."""
    unread: int = 0
    """Bytes that were passed over, and that may hold an error or a warning."""
    unread_is_recent: bool = False
    """Some of those were written after the time that was asked about, and may hold an error newer than `error`."""

    @property
    def error(self) -> LoggedError | None:
        return next((event.entry for event in self.events if event.is_apply_error), None)


def read_log(path: Path, database: str | None = None, *, since: float | None = None) -> LogReport:
    with open_log(path) as log:
        return log.report(database, since=since)


@contextmanager
def open_log(path: Path) -> Iterator["Log"]:
    """The path `-` is standard input."""
    with log_text.open_log(path) as text:
        yield Log(text, _clock_shift(path, text))


def _clock_shift(path: Path, text: LogText) -> float:
    """The server writes its local time. If this process is in another zone, the file's own time shows the gap."""
    with suppress(OSError):
        if (last := text.last_time()) is not None:
            gap = path.stat().st_mtime - last
            shift = round(gap / _ZONE_STEP) * _ZONE_STEP
            if abs(gap - shift) < 3 and abs(shift) <= _WIDEST_ZONE_GAP:
                return shift
    return 0


class Log:
    """An open log. Each part is read once, however many databases and threads ask about it."""

    def __init__(self, text: LogText, shift: float) -> None:
        self._text = text
        self._shift = shift
        self._tail = max(0, text.size - WARNING_WINDOW)
        self._events = cache(self._read_events)
        self._lock = threading.Lock()

    def report(self, database: str | None, *, since: float | None = None, rehearsals: Sequence[Span] = ()) -> LogReport:
        """Of `database`, or of all. What primaries have logged is included in any case.

        With `since`, the time taken does not depend on the log's size: only its end is read, then what was written
        just after that time, then its start. Conflicts inside `rehearsals` are not counted.
        """
        with self._lock:
            report = LogReport(conflicts=self._count_conflicts(database, rehearsals), uncounted=self._tail)
            if since is None or self._tail <= WARNING_WINDOW:
                return replace(report, events=_select(self._events(0, self._text.size), database))
            return self._sample(since, database, report)

    def _sample(self, since: float, database: str | None, report: LogReport) -> LogReport:
        chunk = log_text.CHUNK
        recent = self._text.offset_of(since - self._shift - 1) // chunk * chunk  # entries have whole seconds
        low = self._text.size
        unread = 0
        events: list[Event] = []
        for start, length in ((self._tail, WARNING_WINDOW), (recent, 3 * chunk), (0, chunk)):
            if start < low:
                events += self._events(start, min(start + length, low + GLANCE, self._text.size))
                unread += max(0, low - start - length)
                low = start
        has_late_error = LogReport(_select(self._events(self._tail, self._text.size), database)).error is not None
        is_recent = unread > 0 and recent + 3 * chunk < self._tail and not has_late_error
        return replace(report, events=_select(events, database), unread=unread, unread_is_recent=is_recent)

    def _read_events(self, low: int, high: int) -> list[Event]:
        """The newest entry of each database and kind between two offsets."""
        newest = _Newest()
        lacks_position: dict[str | None, tuple[object, ...]] = {}
        for start, text in self._text.stretches(low, high):
            seen = set[int]()
            for offset, entry in entries(text, _NEEDLES):
                waiting = None if entry.on_primary else lacks_position.pop(entry.database, None)
                if old := _OLD_POSITION.match(entry.lines[0]):  # 4.0.0 gives it in the entry before the error
                    if waiting:
                        error = newest.events[waiting]
                        placed = replace(error.entry, segment=int(old[1]), offset=int(old[2]))
                        newest.events[waiting] = replace(error, entry=placed)
                elif id(entry) not in seen and (event := self._event(entry, start + offset)):
                    seen.add(id(entry))
                    is_new = newest.keep(event)
                    if is_new and event.known.ending is Ending.PASSED and event.entry.segment is None:
                        lacks_position[entry.database] = _kind(event)
        return list(newest.events.values())

    def _event(self, entry: Entry, order: int) -> Event | None:
        lines = entry.lines
        segment = None
        offset = None
        # Key values are not escaped and can imitate a position, so only the last one counts.
        for index in reversed(range(len(lines))):
            if found := _POSITION.fullmatch(lines[index]):
                lines = lines[:index]
                segment = int(found[1])
                offset = int(found[2])
                break
        text = "\n".join(lines).strip()
        known = messages.primary_message(text) if entry.on_primary else messages.replica_message(text)
        if not entry.on_primary and entry.level != "ERROR" and known.ending is not Ending.VERIFIED:
            return None
        if known.ending is not Ending.PASSED:  # a position under it is left over from an earlier error
            missing = re.match(messages.MISSING_SEGMENT.pattern, text, re.I)
            segment = int(missing[1]) if missing else None
            offset = None
        written = timestamp(entry.time)
        logged = LoggedError(messages.without_secrets(text), segment, offset, entry.database, entry.time)
        return Event(logged, known, entry.on_primary, order, written and written + self._shift)

    @cached_property
    def _conflicts(self) -> dict[str | None, list[tuple[int, str]]]:
        """By database: the offset and the table of each conflict warning."""
        found = defaultdict(list)
        pattern = re.compile(messages.CONFLICT.pattern, re.I)
        for start, text in self._text.stretches(self._tail, self._text.size):
            for offset, entry in entries(text, [b"record being"]):
                if not entry.on_primary and (match := pattern.match(entry.lines[0])):
                    found[entry.database].append((start + offset, match[1]))
        return found

    def _count_conflicts(self, database: str | None, rehearsals: Sequence[Span]) -> dict[str, int]:
        own = [span for span in rehearsals if span.end > self._tail and span == _span(self._text, span.start, span.end)]
        tables = Counter(
            table
            for logged, warnings in self._conflicts.items()
            if is_about(logged, database)
            for offset, table in warnings
            if not any(span.start <= offset < span.end for span in own)
        )
        return dict(tables.most_common())


def _span(text: LogText, start: int, end: int) -> Span:
    return Span(start, end, zlib.crc32(text.read(start, min(end, start + _SAMPLE))))


def conflicts_since(path: Path, start: int) -> Span | None:
    """The part that the log has gained since it had this size, if that part has a conflict warning."""
    with log_text.open_log(path) as text:
        if b"Record being" in text.read(start, max(start, min(text.size, start + WARNING_WINDOW))):
            return _span(text, start, text.size)
    return None


def _kind(event: Event) -> tuple[object, ...]:
    """An error at start-up may be about any replica. Errors at different places may be those of different feeds."""
    if event.known is messages.CONFIGURATION_ERROR:
        return (event.known,)
    place = (event.entry.segment, event.entry.offset) if event.is_apply_error else event.known
    return (event.on_primary, event.entry.database, place)


class _Newest:
    """Takes events from the newest to the oldest, and keeps one of each kind."""

    def __init__(self) -> None:
        self.events: dict[tuple[object, ...], Event] = {}
        self._errors = Counter[str | None]()

    def keep(self, event: Event) -> bool:
        is_placed = event.is_apply_error and event.entry.segment is not None
        if _kind(event) in self.events or (is_placed and self._errors[event.entry.database] >= _MOST_ERRORS):
            return False
        self._errors[event.entry.database] += is_placed
        self.events[_kind(event)] = event
        return True


def _select(events: list[Event], database: str | None) -> list[Event]:
    newest = _Newest()
    for event in sorted(events, key=lambda event: -event.order):
        if event.on_primary or event.known is messages.CONFIGURATION_ERROR or is_about(event.entry.database, database):
            newest.keep(event)
    return list(newest.events.values())


def is_about(logged: str | None, database: str | None) -> bool:
    """The log has a database's real path, with links resolved. An entry that names no database may be about any."""
    if logged is None or database is None:
        return True
    return _same_database(logged, database) or _same_database(logged, os.path.realpath(database))


def _same_database(logged: str, wanted: str) -> bool:
    logged, wanted = (path.replace("\\", "/") for path in (logged, wanted))
    if ":" in logged or logged.startswith("//"):  # Windows logs the path in capitals
        logged = logged.upper()
        wanted = wanted.upper()
    if "\ufffd" in logged:  # the log is from a machine with another code page: compare what is left
        return logged.encode("ascii", "ignore") == wanted.encode("ascii", "ignore")
    return logged == wanted
