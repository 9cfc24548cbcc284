"""One segment file: its header and the frames of its blocks."""

import hashlib
import io
import os
import struct
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self, cast

from fbreplay.errors import FormatError, unreadable
from fbreplay.journal.position import FINISHED, offset_of, position, segment_of
from fbreplay.system import system

SIGNATURE = b"FBCHANGELOG\0"
HEADER = struct.Struct("<12sHH16sQQ")
BLOCK_HEADER = struct.Struct("<QHHI")
STATES = ("free", "used", "full", "archive")
BEGINS = 1
ENDS = 2
MAX_BLOCK = 256 << 20
MAX_SEGMENT = FINISHED - 1

RECOPY = "Get a whole copy of this segment from the primary's archive, and pass its folder as --archive."


class NotASegmentError(FormatError):
    """The file is something else; the server ignores it."""


class DamagedSegmentError(FormatError):
    """The header is sound, but what follows it is not."""

    def __init__(self, path: Path | str, at: int, problem: str) -> None:
        super().__init__(path, offset_of(at), problem, RECOPY)
        self.sequence = segment_of(at)


class ZeroFilledError(DamagedSegmentError):
    """Zeros stand where a block should begin."""


@dataclass(slots=True)
class Block:
    """A block's frame. `at` and `end` are the positions of its header and of the byte after its payload."""

    transaction: int
    protocol: int
    flags: int
    at: int
    end: int


@dataclass(frozen=True, slots=True)
class Segment:
    """One segment file, as its header describes it."""

    path: Path
    version: int
    state: str
    guid: uuid.UUID
    sequence: int
    length: int
    file_size: int

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with open(path, "rb", opener=system.open_to_read) as file:
                data = file.read(HEADER.size)
                size = os.fstat(file.fileno()).st_size
        except OSError as error:
            raise unreadable(path, error) from error
        _check_signature(path, data)
        _, version, state, guid, sequence, length = HEADER.unpack(data)
        if version == 0x0100:
            raise FormatError(path, 12, "this is a big-endian journal", "fbreplay reads little-endian journals only.")
        if version != 1:
            raise FormatError(path, 12, f"segment version {version} is unknown", "Only version 1 can be read.")
        if state >= len(STATES):
            raise FormatError(path, 14, f"segment state {state} is unknown", RECOPY)
        if not HEADER.size <= length <= MAX_SEGMENT:
            raise FormatError(path, 40, f"a length of {length} bytes is not between 48 and the 4 GiB limit", RECOPY)
        return cls(path, version, STATES[state], uuid.UUID(bytes_le=guid), sequence, length, size)

    @property
    def whole(self) -> bool:
        return self.file_size >= self.length

    def open(self) -> BinaryIO:
        try:
            return open(self.path, "rb", buffering=1 << 16, opener=system.open_to_read)
        except OSError as error:
            raise unreadable(self.path, error) from error

    def digest(self) -> bytes:
        with self.open() as file:
            return hashlib.file_digest(cast(io.BufferedReader, file), "sha256").digest()

    def blocks(self, start: int = HEADER.size) -> Iterator[Block]:
        """Walk the frames from a block's offset to the end, without reading payloads."""
        base = position(self.sequence, 0)
        offset = start
        length = self.length
        present = min(length, self.file_size)
        unpack = BLOCK_HEADER.unpack
        with self.open() as file:
            while offset < length:
                try:
                    file.seek(offset)
                    frame = file.read(min(16, length - offset))
                except OSError as error:
                    raise unreadable(self.path, error) from error
                if len(frame) < 16:
                    raise self._bad_frame(offset, frame)
                transaction, protocol, flags, size = unpack(frame)
                end = offset + 16 + size
                if not (0 < size <= MAX_BLOCK and end <= present and 1 <= protocol <= 2 and flags <= 3):
                    raise self._bad_frame(offset, frame)
                yield Block(transaction, protocol, flags, base + offset, base + end)
                offset = end

    def _bad_frame(self, offset: int, frame: bytes) -> DamagedSegmentError:
        at = position(self.sequence, offset)
        problem = "the segment ends inside a block header"
        if frame and not any(frame):
            return ZeroFilledError(self.path, at, "zeros stand where a block should begin")
        if len(frame) == BLOCK_HEADER.size:
            _, protocol, flags, size = BLOCK_HEADER.unpack(frame)
            if not (1 <= protocol <= 2 and flags <= 3 and size):
                problem = f"not a block header (protocol {protocol}, flags {flags}, length {size})"
                return DamagedSegmentError(self.path, at, problem)
            if size > MAX_BLOCK:
                return DamagedSegmentError(self.path, at, f"a block of {size} bytes is over the 256 MiB limit")
            problem = f"a block of {size} bytes runs past the end of the segment"
        if not self.whole:
            problem = f"the file is cut short: it has {self.file_size} of its {self.length} bytes"
        return DamagedSegmentError(self.path, at, problem)


def _check_signature(path: Path, data: bytes) -> None:
    if data.startswith(b"FBREPLLOG"):
        raise FormatError(path, 0, "this is an HQbird 2.5 or 3 journal", "fbreplay reads Firebird 4 and 5 journals.")
    if not data or not SIGNATURE.startswith(data[: len(SIGNATURE)]):
        problem = "not a journal segment: it does not begin with FBCHANGELOG" if data else "the file is empty"
        raise NotASegmentError(path, 0, problem, "Segments are the files in the replica's journal_source_directory.")
    if len(data) < HEADER.size:
        raise FormatError(path, len(data), "the file is cut short inside its header", RECOPY)


def pack_header(guid: uuid.UUID, sequence: int, length: int) -> bytes:
    return HEADER.pack(SIGNATURE, 1, STATES.index("archive"), guid.bytes_le, sequence, length)


def format_guid(guid: uuid.UUID) -> str:
    return f"{{{str(guid).upper()}}}"
