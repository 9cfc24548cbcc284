"""replication.log, read from its end so that its size does not matter."""

import os
import re
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from fbreplay.errors import FormatError, unreadable
from fbreplay.journal.text import decode_legacy, sniff

WARNING_WINDOW = 4 << 20
"""Conflict warnings are counted in this many bytes at the end of the log."""

_CHUNK = 1 << 20
_HEADER = re.compile(
    rb"\((primary|replica)\)[ \t]+([A-Z][a-z]{2}[ \t]+[A-Z][a-z]{2}[ \t]+\d\d?[ \t]+\d\d:\d\d:\d\d[ \t]+\d{4})", re.I
)
_HEADER_HINT = re.compile(rb"\((?:primary|replica)\)[ \t]", re.I)
_DECORATION = re.compile(r"[\s>\ufeff]*")
_LEVEL = re.compile(r"(ERROR|WARNING|VERBOSE):\s*(.*)", re.I)
_DATABASE = re.compile(r"Database:\s*(.*)", re.I)
_POSITION = re.compile(r"At\s+segment\s+(\d{1,20}),\s+offset\s+(\d{1,10})", re.I)
_OLD_POSITION = re.compile(r"Segment (\d{1,20}) replication failure at offset (\d{1,10})")
_MISSING = re.compile(r"Required segment (\d{1,20}) is missing")
_CONFLICT = re.compile(r"Record being (?:inserted into|updated in|deleted from) table (.+) (?:already|does not) exist")
# No block raises these, so a position under one is left over from an earlier error.
_NOT_FROM_A_BLOCK = re.compile(
    r"Required segment |Control file |Journal file |Replica database was replaced|Database is not in the replica"
    r"|database .* shutdown|I/O error during \"(open|CreateFile)|Incorrect entry in "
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
    error = None
    for text in _stretches(file, path):
        if error is None and b"ERROR:" not in text:
            continue
        for entry in _entries(text, database):
            if error:  # 4.0.0 gives the position in the entry before the error
                old = _OLD_POSITION.match(entry.lines[0])
                return (
                    LoggedError(error.message, int(old[1]), int(old[2]), error.database, error.time) if old else error
                )
            if entry.level == "ERROR":
                error = _error(entry)
                if error.segment is not None or _NOT_FROM_A_BLOCK.match(error.message):
                    return error
        if error:
            database = error.database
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
        if b"Record being" in text:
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
    if head.startswith((b"FBCHANGELOG", b"FBREPLCTL", b"\x1f\x8b", b"PK\x03\x04")):
        raise FormatError(path, 0, "this is a binary or compressed file", "Give --log a replication.log as plain text.")
    encoding, first = sniff(head)
    end, carried = file.seek(0, os.SEEK_END), b""
    while end > first:
        start = first + max(0, end - first - _CHUNK) // 4 * 4
        file.seek(start)
        text = file.read(end - start)
        if encoding != "utf-8":
            text = text.decode(encoding, "replace").encode()
        text, end = text + carried, start
        hint = _HEADER_HINT.search(text)
        cut = 0 if start == first else text.rfind(b"\n", 0, hint.start()) + 1 if hint else len(text)
        carried = text[: min(cut, _CHUNK)]
        yield text[cut:]


def _entries(text: bytes, database: str | None) -> Iterator[_Entry]:
    """The replica's entries, newest first. Text with no header above it counts too: people paste it so."""
    end = len(text)
    for header in reversed(list(_HEADER.finditer(text))):
        if header[1].lower() == b"replica":
            yield from _parse(text[header.end() : end], header[2].decode(), database)
        end = max(
            text.rfind(b"\n", 0, header.start()), text.rfind(b"\r", max(0, header.start() - 300), header.start()), 0
        )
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
