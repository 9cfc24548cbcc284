"""The header of a database file, and the fix-up of a copy that was made under the backup lock."""

import struct
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from fbreplay.errors import InputError, unreadable
from fbreplay.state import files
from fbreplay.system import system

NEW_COPY = "Make a new copy: `fbreplay seed` prints the steps."
_HEADER = struct.Struct("<B7xI4xHH22xH")
"""The page's type, its change number, the page size, the version of the structure, and the flags."""
_COUNTERS = struct.Struct("<32xII80xH2xH")
"""The oldest open transaction and the newest one; then the high words of the newest and of the oldest open one."""
_FLAGS_AT = 42
_ITEMS_AT = 128
_LARGEST_PAGE = 32_768
_STRUCTURE_13 = 0x800D
_BACKUP_STATE = 0xC00
_LOCKED = 0x400
_REPLICA_MODE = 0x6000
_SECOND_FILE = 2
_GUID = 10
_SEQUENCE = 11
_INVENTORY = struct.Struct("<B23xI")
"""A page that lists the pages in use: its type, and how many of them have ever been used."""
_INVENTORY_PAGE = 2
_STRIDE = 1 << 22


@dataclass(frozen=True, slots=True)
class DatabaseFile:
    """What a database's first page says."""

    path: Path
    guid: uuid.UUID
    sequence: int
    page_size: int
    flags: int
    change_number: int
    has_second_file: bool
    oldest_open_transaction: int
    """No older one was open. This one may have ended too."""
    newest_transaction: int

    @property
    def is_replica(self) -> bool:
        return bool(self.flags & _REPLICA_MODE)

    @property
    def is_locked(self) -> bool:
        return self.flags & _BACKUP_STATE == _LOCKED


def read_header(path: Path, option: str) -> DatabaseFile:
    """`option` is the one that names the file."""
    try:
        with open(path, "rb", opener=system.open_to_read) as file:
            page = file.read(_LARGEST_PAGE)
    except OSError as error:
        raise unreadable(path, error, option) from error
    if page.startswith(b"NBAK"):
        raise InputError(f"{path} is an incremental nbackup, of level 1 or more.", f"Only level 0 serves. {NEW_COPY}")
    type, change_number, page_size, structure, flags = _HEADER.unpack_from(page.ljust(_HEADER.size))
    items = _items(page[_ITEMS_AT:page_size])
    if type != 1 or structure != _STRUCTURE_13 or page_size % 4096 or len(items.get(_GUID, b"")) != 16:
        raise InputError(
            f"{path} is not a Firebird 4 or 5 database file, nor an nbackup of level 0.",
            f"Unpack the file if it is compressed. A gbak backup does not serve. {NEW_COPY}",
        )
    sequence = int.from_bytes(items.get(_SEQUENCE, b""), "little")
    guid = uuid.UUID(bytes_le=items[_GUID])
    oldest, newest, newest_high, oldest_high = _COUNTERS.unpack_from(page)
    counters = oldest_high << 32 | oldest, newest_high << 32 | newest
    return DatabaseFile(path, guid, sequence, page_size, flags, change_number, _SECOND_FILE in items, *counters)


def _items(data: bytes) -> dict[int, bytes]:
    """Each has a tag and a length of one byte. The tag 0 ends the list."""
    found = {}
    while len(data) >= 2 and data[0]:
        found[data[0]] = data[2 : 2 + data[1]]
        data = data[2 + data[1] :]
    return found


def check_copy(copy: DatabaseFile) -> None:
    """Refuse a file that is not a whole copy of a locked database."""
    if not copy.is_locked:
        raise InputError(
            f"{copy.path} was not copied under the backup lock, or has been fixed up since. So fbreplay cannot tell "
            "which segments it has.",
            f"Give the copy as it was made, before any nbackup -F or -R. {NEW_COPY}",
        )
    if copy.has_second_file:
        raise InputError(f"{copy.path} is the first of several files.", "nbackup copies only a database of one file.")
    size = copy.path.stat().st_size
    with open(copy.path, "rb", opener=system.open_to_read) as file:
        needed = _pages_in_use(file, copy.page_size) * copy.page_size
    if size < needed or size % copy.page_size:
        message = f"{copy.path} is cut short: it has {size:,} bytes, and needs {max(needed, size + 1):,} or more."
        raise InputError(message, "Wait until it has been copied whole, or copy it again.")


def _pages_in_use(file: BinaryIO, page_size: int) -> int:
    """The first inventory is page 1. Each further one is the last page of the stretch before its own."""
    stretch = (page_size - _INVENTORY.size) * 8
    first = 0
    while True:
        page = max(first - 1, 1)
        file.seek(page * page_size)
        type, used = _INVENTORY.unpack(file.read(_INVENTORY.size).ljust(_INVENTORY.size, b"\0"))
        if type != _INVENTORY_PAGE:
            return page + 1
        if used < stretch:
            return first + int(used)
        first += stretch


def fix_up(copy: DatabaseFile, target: Path, progress: Callable[[int], None]) -> None:
    """Write the copy to `target` as `nbackup -SEQ -F` would leave it: unlocked, with its GUID and its sequence."""
    with (
        open(copy.path, "rb", opener=system.open_to_read) as reading,
        files.writing(target),
        files.durable(target) as written,
    ):
        done = 0
        while data := reading.read(_STRIDE):
            _check_pages(copy, data, done)
            written.write(data)
            done += len(data)
            progress(done)
        written.seek(_FLAGS_AT)
        written.write((copy.flags & ~_BACKUP_STATE).to_bytes(2, "little"))


def _check_pages(copy: DatabaseFile, data: bytes, at: int) -> None:
    """The lock gives the header a new change number, which no other page of the locked file has."""
    for start in range(0 if at else copy.page_size, len(data), copy.page_size):
        if int.from_bytes(data[start + 8 : start + 12], "little") >= copy.change_number:
            raise InputError(
                f"Page {(at + start) // copy.page_size:,} of {copy.path} is newer than the backup lock. The primary "
                "was unlocked before the copy was complete, or the file is damaged.",
                NEW_COPY,
            )
