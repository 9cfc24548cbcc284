"""The control file, under the lock that the server takes on it."""

import os
import sys
from pathlib import Path

from fbreplay.errors import BusyError, RefusedError, UnavailableError, unreadable
from fbreplay.journal.control import MAX_SIZE, VERSION_OFFSET, ControlState, parse_control
from fbreplay.state.files import make_directory, writing


def require_locking() -> None:
    if sys.platform == "win32":
        raise UnavailableError(
            "This needs the server's lock on the control file, and fbreplay cannot take that lock on Windows.",
            "Use the commands that only read: `diagnose`, `print`, `decisions` and `quarantine list`.",
        )


def try_lock(descriptor: int) -> bool:
    require_locking()
    import fcntl  # POSIX only; the reading commands must import on Windows

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def lock_state(state_dir: Path) -> int:
    """One writer at a time. Closing the descriptor lets go."""
    require_locking()
    with writing(state_dir):
        make_directory(state_dir)
        descriptor = os.open(state_dir / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    if not try_lock(descriptor):
        os.close(descriptor)
        hint = "Wait until it has finished. Each replica needs a --state-dir of its own."
        raise BusyError(f"Another fbreplay is using {state_dir}.", hint)
    return descriptor


class ControlLock:
    """The file is only ever written in place: the server may be waiting on this very inode, and must own it."""

    def __init__(self, path: Path, *, write: bool) -> None:
        self.path, self._write = path, write
        self._descriptor: int | None = None

    def acquire(self) -> bool:
        try:
            self._descriptor = os.open(self.path, os.O_RDWR if self._write else os.O_RDONLY)
            if try_lock(self._descriptor) and os.path.samestat(os.fstat(self._descriptor), self.path.stat()):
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
        assert self._descriptor is not None
        return os.pread(self._descriptor, min(os.fstat(self._descriptor).st_size, MAX_SIZE), 0)

    def read(self) -> ControlState:
        return parse_control(self.raw(), self.path)

    def write(self, state: ControlState) -> None:
        """The body changes only behind the fence, so that the server never trusts a torn write."""
        assert self._descriptor is not None
        if not (self.path.exists() and os.path.samestat(os.fstat(self._descriptor), self.path.stat())):
            hint = "Stop the server, put that very file back, and run the same command again."
            raise RefusedError(f"{self.path} was removed or replaced during the run.", hint, cause="control_file")
        fenced = ControlState(state.checkpoint, state.database_sequence, fenced=True).pack()
        version = slice(VERSION_OFFSET, VERSION_OFFSET + 2)
        self._put(fenced[version], VERSION_OFFSET)
        self._put(fenced, 0)
        self._put(state.pack()[version], VERSION_OFFSET)

    def _put(self, data: bytes, offset: int) -> None:
        assert self._descriptor is not None
        with writing(self.path):
            if os.pread(self._descriptor, len(data), offset) != data:
                while data:
                    written = os.pwrite(self._descriptor, data, offset)
                    data, offset = data[written:], offset + written
                os.fsync(self._descriptor)
