"""The control file, in which the server keeps a replica's position."""

import struct
from dataclasses import dataclass
from pathlib import Path

from fbreplay.errors import FormatError, unreadable
from fbreplay.journal.position import FINISHED, Checkpoint, position, split
from fbreplay.journal.segment import HEADER as SEGMENT_HEADER
from fbreplay.system import system

SIGNATURE = b"FBREPLCTL\0"
VERSION_OFFSET = len(SIGNATURE)
SEQUENCE_OFFSET = 32
VERSION = 1
FENCE = 0xFBFE
"""A version that no server accepts. It logs "appears corrupted", and leaves both the file and the replica alone."""
MAX_OPEN = 1_000_000

_HEADER = struct.Struct("<10sHIQI4xQ")
_PAIR = struct.Struct("<QQ")
MAX_SIZE = _HEADER.size + MAX_OPEN * _PAIR.size
_HINT = "Do not delete it or put back an older copy: either makes the server apply rows twice or drop them."


@dataclass(frozen=True, slots=True)
class ControlState:
    """The content of a control file."""

    checkpoint: Checkpoint
    database_sequence: int
    fenced: bool = False

    def pack(self) -> bytes:
        version = FENCE if self.fenced else VERSION
        pairs = sorted(self.checkpoint.open.items())
        head = _HEADER.pack(SIGNATURE, version, len(pairs), *split(self.checkpoint.at), self.database_sequence)
        return head + b"".join(_PAIR.pack(*pair) for pair in pairs)


def parse_control(data: bytes, path: Path) -> ControlState:
    if len(data) < _HEADER.size:
        raise FormatError(path, len(data), f"the control file is {'cut short' if data else 'empty'}", _HINT)
    signature, version, count, segment, offset, database_sequence = _HEADER.unpack_from(data)
    if signature != SIGNATURE:
        raise FormatError(path, 0, "not a control file: it does not begin with FBREPLCTL", _HINT)
    if version == 0x0100:
        raise FormatError(path, VERSION_OFFSET, "this is a big-endian control file", "Only little-endian is read.")
    if version not in (VERSION, FENCE):
        raise FormatError(path, VERSION_OFFSET, f"control file version {version} is unknown", _HINT)
    if count > MAX_OPEN:
        raise FormatError(path, 12, f"{count} open transactions is over the limit of {MAX_OPEN}", _HINT)
    if 0 < offset < SEGMENT_HEADER.size or offset == FINISHED:
        raise FormatError(path, 24, f"no block can be at offset {offset}", _HINT)
    pairs = data[_HEADER.size : _HEADER.size + count * _PAIR.size]
    if len(pairs) < count * _PAIR.size:
        raise FormatError(path, len(data), "the control file is cut short in its list of open transactions", _HINT)
    listed = dict(_PAIR.iter_unpack(pairs))
    if len(listed) != count or any(not number or first > segment for number, first in listed.items()):
        raise FormatError(path, _HEADER.size, "the list of open transactions contradicts itself", _HINT)
    checkpoint = Checkpoint(position(segment, offset or FINISHED), listed)
    return ControlState(checkpoint, database_sequence, version == FENCE)


def read_control(path: Path) -> ControlState:
    """Read without the lock; the server may change the file at any moment."""
    try:
        with open(path, "rb", opener=system.open_to_read) as file:
            return parse_control(file.read(MAX_SIZE), path)
    except OSError as error:
        raise unreadable(path, error) from error
