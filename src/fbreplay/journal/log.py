"""replication.log, read from its end so that its size does not matter."""

import os
import re
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from fbreplay.errors import FormatError, unreadable
from fbreplay.journal.text import decode_legacy, sniff

WARNING_WINDOW = 4 << 20
"""Conflict warnings are counted in this many bytes at the end of the log."""

_CHUNK = 1 << 20
_COMPRESSED = (b"\x1f\x8b", b"PK\x03\x04", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf")
_HEADER = re.compile(
    rb"\((primary|replica)\)[ \t]+([A-Z][a-z]{2}[ \t]+[A-Z][a-z]{2}[ \t]+\d\d?[ \t]+\d\d:\d\d:\d\d[ \t]+\d{4})", re.I
)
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
    error: LoggedError | None = None
    conflicts: dict[str, int] = field(default_factory=dict)


@dataclass(slots=True)
class _Entry:
    time: str | None
    database: str | None = None
    level: str = ""
    lines: list[str] = field(default_factory=list)


def read_log(path: Path, database: str | None = None) -> LogReport:
    """Find the newest replica error, of `database` if given. The path `-` is standard input."""
    try:
        with _open(path) as file:
            return LogReport(_newest_error(file, path, database), _conflicts(file, path, database))
    except OSError as error:
        raise unreadable(path, error) from error


@contextmanager
def _open(path: Path) -> Iterator[IO[bytes]]:
    with open(sys.stdin.fileno(), "rb", closefd=False) if str(path) == "-" else path.open("rb") as file:
        if file.seekable():
            yield file
            return
        with tempfile.TemporaryFile() as spool:
            shutil.copyfileobj(file, spool)
            yield spool


def _newest_error(file: IO[bytes], path: Path, database: str | None) -> LoggedError | None:
    error, patience = None, 2  # the entry with a 4.0.0 position is in the error's stretch, or in the next
    for text in _stretches(file, path):
        if error is None and b"error:" not in text.lower():
            continue
        for entry in _entries(text, database):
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
    lines, segment, offset = entry.lines, None, None
    # Key values are not escaped and can imitate a position, so only the last one counts.
    for index in reversed(range(len(lines))):
        if found := _POSITION.fullmatch(lines[index]):
            lines, segment, offset = lines[:index], int(found[1]), int(found[2])
            break
    message = "\n".join(lines).strip()
    if _NOT_FROM_A_BLOCK.match(message):
        missing = _MISSING.match(message)
        segment, offset = int(missing[1]) if missing else None, None
    return LoggedError(message, segment, offset, entry.database, entry.time)


def _conflicts(file: IO[bytes], path: Path, database: str | None) -> dict[str, int]:
    tables, seen = Counter[str](), 0
    for text in _stretches(file, path):
        if b"record being" in text.lower():
            matches = (_CONFLICT.match(entry.lines[0]) for entry in _entries(text, database))
            tables.update(match[1] for match in matches if match)
        seen += _CHUNK
        if seen >= WARNING_WINDOW:
            break
    return dict(tables.most_common())


def _stretches(file: IO[bytes], path: Path) -> Iterator[bytes]:
    """Runs of whole entries, the newest run first, in an encoding that extends ASCII."""
    file.seek(0)
    head = file.read(4096)
    if head.startswith((b"FBCHANGELOG", b"FBREPLCTL", *_COMPRESSED)):
        raise FormatError(path, 0, "this is a binary or compressed file", "Give --log a replication.log as plain text.")
    encoding, first = sniff(head)
    end, carried = file.seek(0, os.SEEK_END), b""
    while end > first:
        start = first + max(0, end - first - _CHUNK) // 4 * 4
        file.seek(start)
        text = file.read(end - start)
        if encoding != "utf-8":
            if start > first and _is_second_half(text, encoding):
                text, start = text[2:], start + 2
            text = text.decode(encoding, "replace").encode()
        text, end = text + carried, start
        cut = 0 if start == first else _first_entry(text)
        carried = text[: min(cut, _CHUNK)]
        yield text[cut:]


def _is_second_half(text: bytes, encoding: str) -> bool:
    """Whether the text begins in the middle of a UTF-16 surrogate pair."""
    return encoding.startswith("utf-16") and "\udc00" <= text[:2].decode(encoding, "surrogatepass") <= "\udfff"


def _first_entry(text: bytes) -> int:
    """Where the first whole header line begins. What is ahead of it belongs with the bytes before this text."""
    line_end = _LINE_END.search(text)
    header = _HEADER.search(text, line_end.end()) if line_end else None
    return _line_start(text, 0, header.start()) if header else len(text)


def _line_start(text: bytes, low: int, index: int) -> int:
    return max(text.rfind(b"\n", low, index) + 1, text.rfind(b"\r", low, index) + 1, low)


def _entries(text: bytes, database: str | None) -> Iterator[_Entry]:
    """The replica's entries, newest first. Text with no header above it counts too: people paste it so."""
    end, headers = len(text), list(_HEADER.finditer(text))
    while headers:
        header = headers.pop()
        if header[1].lower() == b"replica":
            yield from _parse(text[header.end() : end], header[2].decode(), database)
        end = _line_start(text, headers[-1].end() if headers else 0, header.start())
    yield from _parse(text[:end], None, database)


def _parse(body: bytes, time: str | None, database: str | None) -> Iterator[_Entry]:
    entry = _Entry(time)
    for raw in body.splitlines():
        line = decode_legacy(raw, "replace")
        line = _DECORATION.sub("", line, count=1).rstrip()
        if entry.level:
            entry.lines += [line] if line else []
        elif level := _LEVEL.match(line):
            entry.level, entry.lines = level[1].upper(), [level[2]]
        elif named := _DATABASE.match(line):
            entry.database = named[1]
    if entry.level and (database is None or entry.database is None or _same_database(entry.database, database)):
        yield entry


def _same_database(logged: str, wanted: str) -> bool:
    logged, wanted = (path.replace("\\", "/") for path in (logged, wanted))
    if ":" in logged:  # Windows logs the path in capitals
        logged, wanted = logged.upper(), wanted.upper()
    if "\ufffd" in logged:  # an unknown code page: compare what is left
        return logged.encode("ascii", "ignore") == wanted.encode("ascii", "ignore")
    return logged == wanted
