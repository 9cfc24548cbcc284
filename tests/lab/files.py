"""Just enough of Firebird's files to watch the server. It shares no code with the product, which it checks."""

import fcntl
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

_SEGMENT = struct.Struct("<12sHH16sQQ")
_CONTROL = struct.Struct("<10sHIQI4xQ")
_FREE = 0


@dataclass(frozen=True)
class Control:
    version: int
    segment: int
    offset: int
    open: dict[int, int]  # transaction: its first segment
    database_sequence: int


def read_control(path: Path) -> Control | None:
    """None until the server has written the file whole."""
    data = path.read_bytes() if path.exists() else b""
    if len(data) < _CONTROL.size:
        return None
    _, version, count, segment, offset, sequence = _CONTROL.unpack_from(data)
    pairs = data[_CONTROL.size :][: count * 16]
    if len(pairs) < count * 16:
        return None
    return Control(version, segment, offset, dict(struct.iter_unpack("<QQ", pairs)), sequence)


def is_locked(control: Path) -> bool:
    with control.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@contextmanager
def locked(control: Path) -> Iterator[None]:
    """Keep the apply loop from its next segment."""
    with control.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def write_database_sequence(control: Path, sequence: int) -> None:
    """Set the last field of a control file's header. Nothing else may be using the file."""
    with control.open("r+b") as file:
        file.seek(_CONTROL.size - 8)
        file.write(struct.pack("<Q", sequence))


def sequence_of(segment: Path) -> int:
    """From the name that the primary gave it, so that a test may damage the contents."""
    return int(segment.name.rpartition("-")[2])


def split_segment(segment: Path) -> tuple[bytes, list[bytes]]:
    """Its header and its blocks."""
    data, blocks, offset = segment.read_bytes(), [], _SEGMENT.size
    while offset < _SEGMENT.unpack_from(data)[-1]:
        blocks.append(data[offset : offset + 16 + struct.unpack_from("<I", data, offset + 12)[0]])
        offset += len(blocks[-1])
    return data[: _SEGMENT.size], blocks


def awaits_archiving(segment: Path) -> bool:
    try:
        with segment.open("rb") as file:
            _, _, state, _, _, length = _SEGMENT.unpack(file.read(_SEGMENT.size))
    except (FileNotFoundError, struct.error):  # being renamed or created
        return True
    return state != _FREE and length > _SEGMENT.size


def replica_errors(log: Path) -> list[str]:
    text = log.read_text(errors="replace") if log.exists() else ""
    entries = re.findall(r"^\S+ \(replica\) .*\n(?:.+\n)+", text, re.M)
    return [entry for entry in entries if "\tERROR: " in entry]


def logged_position(entry: str) -> tuple[int, int] | None:
    found = re.search(r"At segment (\d+), offset (\d+)", entry)
    return (int(found[1]), int(found[2])) if found else None
