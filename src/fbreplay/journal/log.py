"""replication.log, read from its end in flat memory."""

import codecs
import locale
import os
import re
import sys
import tempfile
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import IO

from fbreplay.errors import FormatError, unreadable
from fbreplay.journal.text import encoding_of

WARNING_WINDOW = 4 << 20
"""Conflict warnings are counted in this many bytes at the end of the log."""

_CHUNK = 1 << 20
_LONGEST_HOST = 1024
_GLANCE = 1 << 14
_MONTHS = [b"jan", b"feb", b"mar", b"apr", b"may", b"jun", b"jul", b"aug", b"sep", b"oct", b"nov", b"dec"]
_COMPRESSED = (b"\x1f\x8b", b"PK\x03\x04", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf")
_HEADER = re.compile(
    rb"\((primary|replica)\)[ \t]+([A-Z][a-z]{2}[ \t]+[A-Z][a-z]{2}[ \t]+\d\d?[ \t]+\d\d:\d\d:\d\d[ \t]+\d{4})", re.I
)
_WIDE_TEXT = re.compile(rb"(?:[ -~]\0){8}")
_LINE_END = re.compile(rb"[\r\n]")
_DECORATION = re.compile(r"[\s>\ufeff\0]*")
_LEVEL = re.compile(r"(ERROR|WARNING|VERBOSE):\s*(.*)", re.I)
_DATABASE = re.compile(r"Database:\s*(.*)", re.I)
_POSITION = re.compile(r"At\s+segment\s+(\d{1,20}),\s+offset\s+(\d{1,10})", re.I)
_OLD_POSITION = re.compile(r"Segment (\d{1,20}) replication failure at offset (\d{1,10})", re.I)
_MISSING = re.compile(r"Required segment (\d{1,20}) is missing", re.I)
_CONFLICT = re.compile(
    r"Record being (?:inserted into|updated in|deleted from) table (.+) (?:already|does not) exist", re.I
)
# No block raises these, so a position under one is left over from an earlier error.
_NOT_FROM_A_BLOCK = re.compile(
    r"Required segment |Control file |Journal file |Replica database was replaced|Database is not in the replica"
    r"|database .* shutdown|I/O error during \"(open|CreateFile)|Incorrect entry in ",
    re.I,
)


@dataclass(frozen=True, slots=True)
class LoggedError:
    """A replica's newest error. `segment` and `offset` name a block, and are None when missing or stale."""

    message: str
    segment: int | None = None
    offset: int | None = None
    database: str | None = None
    time: str | None = None


@dataclass(frozen=True, slots=True)
class LogReport:
    """What replication.log says of one replica."""

    error: LoggedError | None = None
    conflicts: dict[str, int] = field(default_factory=dict)
    uncounted: int = 0
    """Bytes in which conflicts were not counted."""
    unread: int = 0
    """Bytes that were passed over, and that may hold an error newer than `error`."""
    unread_is_recent: bool = False
    """Some of those were written after the time that was asked about."""


@dataclass(slots=True)
class _Entry:
    """One entry of the log."""

    time: str | None
    database: str | None = None
    level: str = ""
    lines: list[str] = field(default_factory=list)


def read_log(path: Path, database: str | None = None, *, since: float | None = None) -> LogReport:
    """Find the newest replica error, of `database` if given. The path `-` is standard input.

    With `since`, the time taken does not depend on the log's size: only its end is read, then what was written just
    after that time, then its start.
    """
    try:
        with _open(path) as file:
            log = _Log(file)
            tail = max(0, log.size - WARNING_WINDOW)
            report = LogReport(None, _conflicts(log.stretches(tail, log.size), database), tail)
            if since is None or tail <= WARNING_WINDOW:
                return replace(report, error=_newest_error(log.stretches(0, log.size), database))
            return _sample(log, tail, since, database, report)
    except OSError as error:
        raise unreadable(path, error) from error


def timestamp(text: str | None) -> float | None:
    """An entry's time, which the server writes in local time and with no zone."""
    try:
        _, month, day, *clock, year = (text or "").encode().lower().replace(b":", b" ").split()
        hour, minute, second = map(int, clock)
        return time.mktime((int(year), _MONTHS.index(month) + 1, int(day), hour, minute, second, 0, 0, -1))
    except (ValueError, OverflowError):
        return None


class _Log:
    """A log in an encoding that extends ASCII."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.size = file.seek(0, os.SEEK_END)

    def stretches(self, low: int, high: int) -> Iterator[bytes]:
        """Runs of the whole entries between two offsets, the newest run first."""
        end = high
        carried = b""
        while end > low:
            start = max(low, end - _CHUNK)
            self._file.seek(start)
            text = self._file.read(end - start)
            if end == high < self.size:  # half of an entry could give half of a number
                last = _header_before(text, len(text))
                text = text[: _line_start(text, last.start())] if last else b""
            text = text + carried
            end = start
            cut = _first_entry(text) if start else 0
            carried = text[: min(cut, _CHUNK)]
            yield text[cut:]

    def offset_of(self, moment: float) -> int:
        """An offset a little before the first entry written at or after this time."""

        def reached(offset: int) -> bool:
            header = _HEADER.search(b"".join(self.stretches(offset, min(offset + _GLANCE, self.size))))
            written = timestamp(header[2].decode()) if header else None
            return written is None or written >= moment

        offsets = range(0, self.size - _GLANCE, _GLANCE)
        return offsets[max(0, bisect_left(offsets, True, key=reached) - 1)]


def _sample(log: _Log, tail: int, since: float, database: str | None, report: LogReport) -> LogReport:
    recent = log.offset_of(since - 1)  # entries have whole seconds
    low = log.size
    unread = 0
    for start, length in ((tail, WARNING_WINDOW), (recent, 2 * _CHUNK), (0, _CHUNK)):
        if start < low:
            unread += max(0, low - start - length)
            end = min(start + length, low + _GLANCE, log.size)
            low = start
            if error := _newest_error(log.stretches(start, end), database):
                report = replace(report, error=error)
                break
    return replace(report, unread=unread, unread_is_recent=unread > 0 and recent + 2 * _CHUNK < tail)


@contextmanager
def _open(path: Path) -> Iterator[IO[bytes]]:
    """A pipe is copied to a temporary file, and so is a log that was saved as UTF-16 or UTF-32, in UTF-8."""
    with ExitStack() as files:
        source = sys.stdin.fileno() if str(path) == "-" else path
        file = files.enter_context(open(source, "rb", closefd=source is path))
        head = file.read(4096)
        if head.startswith((b"FBCHANGELOG", b"FBREPLCTL", *_COMPRESSED)):
            hint = "Give --log a replication.log as plain text."
            raise FormatError(path, 0, "this is a binary or compressed file", hint)
        has_a_hole = head.startswith(bytes(4))  # the log was truncated under its writer
        encoding = "utf-8" if has_a_hole else encoding_of(head)
        extends_ascii = encoding.startswith("utf-8")
        if extends_ascii and _WIDE_TEXT.search(head):
            raise FormatError(path, 0, "this looks like UTF-16 with no byte order mark", "Save the log as UTF-8.")
        if file.seekable() and extends_ascii:
            yield file
            return
        chunks: Iterable[bytes] = chain([head], iter(lambda: file.read(_CHUNK), b""))
        if not extends_ascii:
            chunks = map(str.encode, codecs.iterdecode(chunks, encoding, "replace"))
        copy = files.enter_context(tempfile.TemporaryFile())
        copy.writelines(chunks)
        yield copy


def _newest_error(stretches: Iterator[bytes], database: str | None) -> LoggedError | None:
    error = None
    patience = 2  # the entry with a 4.0.0 position is in the error's stretch, or in the next
    for text in stretches:
        for entry in _entries(text, database, lambda: b"" if error else b"error:"):  # noqa: B023
            if error is None and entry.level == "ERROR":
                error = _error(entry)
                if error.segment is not None or _NOT_FROM_A_BLOCK.match(error.message):
                    return error
            elif error and entry.database == error.database:
                # 4.0.0 gives the position in this database's entry before the error.
                old = _OLD_POSITION.match(entry.lines[0])
                return replace(error, segment=int(old[1]), offset=int(old[2])) if old else error
        if error and (patience := patience - 1) == 0:
            break
    return error


def _error(entry: _Entry) -> LoggedError:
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
    message = "\n".join(lines).strip()
    if _NOT_FROM_A_BLOCK.match(message):
        missing = _MISSING.match(message)
        segment = int(missing[1]) if missing else None
        offset = None
    return LoggedError(message, segment, offset, entry.database, entry.time)


def _conflicts(stretches: Iterator[bytes], database: str | None) -> dict[str, int]:
    entries = (entry for text in stretches for entry in _entries(text, database, lambda: b"record being"))
    matches = (_CONFLICT.match(entry.lines[0]) for entry in entries)
    return dict(Counter(match[1] for match in matches if match).most_common())


def _first_entry(text: bytes) -> int:
    """Where the first whole header line begins. What is ahead of it belongs with the bytes before this text."""
    line_end = _LINE_END.search(text)
    header = _HEADER.search(text, line_end.end()) if line_end else None
    return _line_start(text, header.start()) if header else len(text)


def _line_start(text: bytes, index: int) -> int:
    low = max(0, index - _LONGEST_HOST)
    return max(text.rfind(b"\n", low, index) + 1, text.rfind(b"\r", low, index) + 1, low)


def _header_before(text: bytes, index: int) -> re.Match[bytes] | None:
    while (index := text.rfind(b"(", 0, index)) >= 0:
        if header := _HEADER.match(text, index):
            return header
    return None


def _entries(text: bytes, database: str | None, needle: Callable[[], bytes]) -> Iterator[_Entry]:
    """The replica's entries that hold what `needle` asks for at the time, in any case; the newest first.

    Text with no header above it counts too: people paste it so.
    """
    end = len(text)
    lowered = text.lower()
    while (hit := lowered.rfind(needle(), 0, end)) >= 0:
        if following := _HEADER.search(text, hit, end):
            end = _line_start(text, following.start())
        header = _header_before(text, hit)
        if header is None:
            yield from _parse(text[:end], None, database)
            return
        if header[1].lower() == b"replica":
            yield from _parse(text[header.end() : end], header[2].decode(), database)
        end = _line_start(text, header.start())


def _parse(body: bytes, time: str | None, database: str | None) -> Iterator[_Entry]:
    entry = _Entry(time)
    is_wanted = True
    for raw in body.splitlines():
        line = _DECORATION.sub("", raw.decode(errors="replace"), count=1).rstrip()
        if entry.level:
            if line:
                entry.lines.append(line)
        elif level := _LEVEL.match(line):
            entry.level = level[1].upper()
            entry.lines = [level[2]]
        elif named := _DATABASE.match(line):
            entry.database = named[1]
            if "\ufffd" in entry.database:  # the server writes a path in its machine's code page
                entry.database = raw.partition(b":")[2].decode(locale.getencoding(), "replace").strip()
            is_wanted = database is None or _same_database(entry.database, database)
    if entry.level and is_wanted:
        yield entry


def _same_database(logged: str, wanted: str) -> bool:
    logged, wanted = (path.replace("\\", "/") for path in (logged, wanted))
    if ":" in logged:  # Windows logs the path in capitals
        logged = logged.upper()
        wanted = wanted.upper()
    if "\ufffd" in logged:  # the log is from a machine with another code page: compare what is left
        return logged.encode("ascii", "ignore") == wanted.encode("ascii", "ignore")
    return logged == wanted
