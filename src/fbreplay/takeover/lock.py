"""The control file, under the lock that the server takes on it."""

import errno
import os
from pathlib import Path

from fbreplay.errors import RefusedError, unreadable
from fbreplay.journal.control import MAX_SIZE, SEQUENCE_OFFSET, VERSION_OFFSET, ControlState, parse_control
from fbreplay.model.causes import Cause
from fbreplay.state.files import writing
from fbreplay.state.locks import try_lock


class ControlLock:
    """The control file, locked as the server locks it.

    The file is only ever written in place: the server may be waiting on this very inode, and must own it.
    """

    def __init__(self, path: Path, *, write: bool) -> None:
        self.path = path
        self._write = write
        self._descriptor: int | None = None

    def acquire(self) -> bool:
        try:
            self._descriptor = self._open()
            if try_lock(self._descriptor, self.path) and os.path.samestat(os.fstat(self._descriptor), self.path.stat()):
                return True
        except OSError as error:
            self.release()
            raise unreadable(self.path, error) from error
        self.release()
        return False

    def _open(self) -> int:
        """For writing wherever that is allowed, since NFS grants the lock on no other descriptor."""
        try:
            return os.open(self.path, os.O_RDWR)
        except OSError as error:
            if self._write or error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
        return os.open(self.path, os.O_RDONLY)

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def raw(self) -> bytes:
        assert self._descriptor is not None
        return os.pread(self._descriptor, min(os.fstat(self._descriptor).st_size, MAX_SIZE), 0)

    def read(self) -> ControlState:
        return parse_control(self.raw(), self.path)

    def write(self, state: ControlState) -> None:
        """The body changes only behind the fence, so that the server never trusts a torn write."""
        assert self._descriptor is not None
        if not (self.path.exists() and os.path.samestat(os.fstat(self._descriptor), self.path.stat())):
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
            if os.pread(self._descriptor, len(data), offset) != data:
                while data:
                    written = os.pwrite(self._descriptor, data, offset)
                    data = data[written:]
                    offset = offset + written
                os.fsync(self._descriptor)
