"""The control file, under a lock that keeps the server out."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fbreplay.errors import FbreplayError, RefusedError, unreadable
from fbreplay.journal.control import MAX_SIZE, SEQUENCE_OFFSET, VERSION_OFFSET, ControlState, parse_control
from fbreplay.journal.source import SourceDirectory
from fbreplay.model.causes import Cause
from fbreplay.state.files import writing
from fbreplay.state.locks import try_lock
from fbreplay.system import system


class ControlLock:
    """The control file, locked against the server and against any other fbreplay.

    The file is only ever written in place: the server may be waiting on this very inode, and must own it.
    """

    def __init__(self, path: Path, *, write: bool, may_be_gone: bool = False) -> None:
        """With `may_be_gone`, a file that is not there counts as empty, and locks nobody out."""
        self.path = path
        self._write = write
        self._may_be_gone = may_be_gone
        self._descriptor: int | None = None

    def acquire(self) -> bool:
        if self._may_be_gone and not self.path.exists():
            return True
        try:
            descriptor = self._descriptor = system.open_control(self.path, write=self._write)
            if descriptor is not None and try_lock(descriptor, self.path) and system.is_still_at(descriptor, self.path):
                return True
        except OSError as error:
            self.release()
            raise unreadable(self.path, error) from error
        self.release()
        return False

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def raw(self) -> bytes:
        if self._descriptor is None:
            assert self._may_be_gone
            return b""
        return system.read_at(self._descriptor, min(os.fstat(self._descriptor).st_size, MAX_SIZE), 0)

    def read(self) -> ControlState:
        return parse_control(self.raw(), self.path)

    def write(self, state: ControlState) -> None:
        """The body changes only behind the fence, so that the server never trusts a torn write."""
        assert self._descriptor is not None
        if not system.is_still_at(self._descriptor, self.path):
            hint = (
                "Stop the server, put the original control file back (not an older copy), and run the same command "
                "again."
            )
            raise RefusedError(f"{self.path} was removed or replaced during the run.", hint, cause=Cause.CONTROL_FILE)
        fenced = ControlState(state.checkpoint, state.database_sequence, fenced=True).pack()
        version = slice(VERSION_OFFSET, VERSION_OFFSET + 2)
        self._put(fenced[version], VERSION_OFFSET)
        self._put(fenced, 0)
        self._put(state.pack()[version], VERSION_OFFSET)

    def write_sequence(self, sequence: int) -> None:
        """One small write, which needs no fence."""
        self._put(sequence.to_bytes(8, "little"), SEQUENCE_OFFSET)

    def _put(self, data: bytes, offset: int) -> None:
        assert self._descriptor is not None
        with writing(self.path):
            if system.read_at(self._descriptor, len(data), offset) != data:
                while data:
                    written = system.write_at(self._descriptor, data, offset)
                    data = data[written:]
                    offset = offset + written
                os.fsync(self._descriptor)


@contextmanager
def control_file_to_lock(path: Path, model: Path) -> Iterator[None]:
    """Make an empty control file if there is none, with the owner of `model`. The server treats the two cases alike.

    The file is removed in the end if it is still empty, unless the server has a segment for which it may be waiting.
    """
    is_new = False
    with writing(path), suppress(FileExistsError):
        path.touch(exist_ok=False)
        is_new = True
        if not system.copy_access(model, path):
            path.chmod(0o666)
    try:
        yield
    finally:
        with suppress(OSError, FbreplayError):
            is_unused = is_new and path.stat().st_size == 0
            if is_unused and not SourceDirectory.scan(path.parent).by_sequence(uuid.UUID(path.name)):
                system.remove(path)
