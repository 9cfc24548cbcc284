"""The text of replication.log, as entries. Any part of it can be read, from the end, in flat memory."""

import codecs
import locale
import os
import re
import stat
import sys
import tempfile
import time
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import IO

from fbreplay.errors import FormatError, unreadable
from fbreplay.journal.text import encoding_of
from fbreplay.system import system

CHUNK = 1 << 20
GLANCE = 1 << 14
_LONGEST_HOST = 1024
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


@dataclass(slots=True)
class Entry:
    """One entry of the log."""

    on_primary: bool
    time: str | None
    database: str | None = None
    level: str = ""
    lines: list[str] = field(default_factory=list)


def timestamp(text: str | None) -> float | None:
    """An entry's time, which the server writes in local time and with no zone."""
    try:
        _, month, day, *clock, year = (text or "").encode().lower().replace(b":", b" ").split()
        hour, minute, second = map(int, clock)
        return time.mktime((int(year), _MONTHS.index(month) + 1, int(day), hour, minute, second, 0, 0, -1))
    except (ValueError, OverflowError):
        return None


class LogText:
    """A log in an encoding that extends ASCII."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self._file = file
        self._path = path
        self.size = file.seek(0, os.SEEK_END)

    def read(self, start: int, end: int) -> bytes:
        try:
            self._file.seek(start)
            return self._file.read(end - start)
        except OSError as error:
            raise unreadable(self._path, error, "--log") from error

    def stretches(self, low: int, high: int) -> Iterator[tuple[int, bytes]]:
        """Runs of the whole entries between two offsets, each with its offset; the newest run first."""
        end = high
        carried = b""
        while end > low:
            start = max(low, end - CHUNK)
            text = self.read(start, end)
            if end == high < self.size:  # half of an entry could give half of a number
                last = _header_before(text, len(text))
                text = text[: _line_start(text, last.start())] if last else b""
            text = text + carried
            end = start
            cut = _first_entry(text) if start else 0
            carried = text[: min(cut, CHUNK)]
            yield start + cut, text[cut:]

    def offset_of(self, moment: float) -> int:
        """An offset a little before the first entry written at or after this time."""

        def reached(offset: int) -> bool:
            header = _HEADER.search(self.read(offset, offset + GLANCE))
            written = timestamp(header[2].decode()) if header else None
            return written is None or written >= moment

        offsets = range(0, self.size - GLANCE, GLANCE)
        return offsets[max(0, bisect_left(offsets, True, key=reached) - 1)]

    def last_time(self) -> float | None:
        end = self.read(max(0, self.size - GLANCE), self.size)
        header = _header_before(end, len(end))
        return timestamp(header[2].decode()) if header else None


@contextmanager
def open_log(path: Path) -> Iterator[LogText]:
    """The path `-` is standard input."""
    with ExitStack() as files:
        try:
            text = LogText(files.enter_context(_open(path)), path)
        except OSError as error:
            raise unreadable(path, error, "--log") from error
        yield text


@contextmanager
def _open(path: Path) -> Iterator[IO[bytes]]:
    """A pipe is copied to a temporary file, and so is a log that was saved as UTF-16 or UTF-32, in UTF-8."""
    with ExitStack() as files:
        source = sys.stdin.fileno() if str(path) == "-" else path
        file = files.enter_context(open(source, "rb", closefd=source is path, opener=system.open_to_read))
        head = file.read(4096)
        if head.startswith((b"FBCHANGELOG", b"FBREPLCTL", *_COMPRESSED)):
            hint = "Give --log a replication.log as plain text."
            raise FormatError(path, 0, "this is a binary or compressed file", hint)
        has_a_hole = head.startswith(bytes(4))  # the log was truncated under its writer
        encoding = "utf-8" if has_a_hole else encoding_of(head)
        extends_ascii = encoding.startswith("utf-8")
        if extends_ascii and _WIDE_TEXT.search(head):
            raise FormatError(path, 0, "this looks like UTF-16 with no byte order mark", "Save the log as UTF-8.")
        is_regular = stat.S_ISREG(os.fstat(file.fileno()).st_mode)  # on Windows, even a pipe claims to be seekable
        if is_regular and extends_ascii:
            yield file
            return
        chunks: Iterable[bytes] = chain([head], iter(lambda: file.read(CHUNK), b""))
        if not extends_ascii:
            chunks = map(str.encode, codecs.iterdecode(chunks, encoding, "replace"))
        copy = files.enter_context(tempfile.TemporaryFile())
        copy.writelines(chunks)
        yield copy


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


def entries(text: bytes, needles: Iterable[bytes]) -> Iterator[tuple[int, Entry]]:
    """The entries that hold one of the needles, in any case, each with its offset; the newest first.

    Text with no header above it counts as the replica's: people paste it so. Entries with one text share one object,
    which has the time of the newest.
    """
    lowered = text.lower()
    parsed: dict[tuple[bytes, bytes], Entry] = {}
    end = len(text)
    for hit in sorted((found for needle in needles for found in _offsets(lowered, needle)), reverse=True):
        if hit >= end:
            continue
        if following := _HEADER.search(text, hit + 1, end):
            end = _line_start(text, following.start())
        header = _header_before(text, hit + 1)
        side, stamp, start = (header[1].lower(), header[2].decode(), header.end()) if header else (b"", None, 0)
        body = text[start:end]
        if (side, body) not in parsed:
            parsed[side, body] = _parse(body, Entry(side == b"primary", stamp))
        if parsed[side, body].level:
            yield start, parsed[side, body]
        end = _line_start(text, header.start()) if header else 0


def _offsets(text: bytes, needle: bytes) -> Iterator[int]:
    index = -1
    while (index := text.find(needle, index + 1)) >= 0:
        yield index


def _parse(body: bytes, entry: Entry) -> Entry:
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
    return entry
