"""Where the text goes, and how to know that it has got there."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

from fbreplay.errors import InputError, RefusedError, UnavailableError
from fbreplay.state import files
from fbreplay.state.locks import try_lock
from fbreplay.system import system

_USUAL = 1 << 16
_MOST = 4 << 20


class Output:
    """The file or stream that an export writes to.

    It holds a transaction back until its end, unless it is large, so that an error seldom leaves half of one.
    """

    def __init__(self, file: BinaryIO, size: int = 0, path: Path | None = None) -> None:
        """`path` is that of a file which a later run cuts back to the size that the offsets have."""
        self.path = path
        self._file = file
        self._held = bytearray()
        self._sent = size
        self.size = size
        """The bytes up to the end of the last whole transaction."""
        self.never_tear = False
        """A signal waits for the write to end, however slow the reader."""

    def write(self, text: str) -> None:
        self._held += text.encode()
        if len(self._held) > _MOST:
            self.flush()

    def mark(self) -> None:
        self.size = self._sent + len(self._held)
        if len(self._held) > _USUAL:
            self.flush()

    @property
    def torn(self) -> bool:
        """Some of an unfinished transaction has gone out."""
        return self._sent > self.size

    def abandon(self) -> None:
        """Forget what is still held of an unfinished transaction."""
        del self._held[max(0, self.size - self._sent) :]

    def flush(self) -> None:
        data = memoryview(self._held)
        self._held = bytearray()
        self._sent += len(data)
        with system.holding_signals() if self.never_tear else nullcontext():
            while data:  # an unbuffered file may take only some
                data = data[self._file.write(data) :]
            self._file.flush()

    def discard(self) -> None:
        self._held.clear()

    def secure(self) -> None:
        """Return once the text is on disk, or has been read from the pipe."""
        self.flush()
        try:
            descriptor = self._file.fileno()
        except (OSError, AttributeError):  # not a real file
            return
        mode = os.fstat(descriptor).st_mode
        if stat.S_ISREG(mode):
            os.fsync(descriptor)
        elif stat.S_ISFIFO(mode):
            system.wait_until_read(descriptor)


def end_torn_line(file: BinaryIO) -> None:
    """After a kill, a file that the shell appends to can end in half a line, which must not swallow the next."""
    with suppress(OSError, AttributeError):
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            with os.fdopen(system.reopen_to_read(file.fileno()), "rb") as reader:
                reader.seek(-1, os.SEEK_END)
                if reader.read(1) != b"\n":
                    file.write(b"\n")


def _private(name: str, flags: int) -> int:
    return system.open_private(name, flags, for_owner=False)


def _size(path: Path) -> int:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a file.", "Name a file, or leave --output out and redirect standard output.")
    return path.stat().st_size if path.exists() else 0


def _taken(path: Path) -> InputError:
    return InputError(f"{path} already exists.", "Remove it, or choose another name.")


@contextmanager
def whole_file(path: Path) -> Iterator[Output]:
    """The file appears only when it is complete."""
    draft = Path(f"{path}.part")
    with files.writing(path):
        if _size(path):
            raise _taken(path)
        try:
            with files.durable(draft) as file:
                yield Output(file)
            system.rename(draft, path)
        finally:
            system.remove(draft)


@contextmanager
def growing_file(path: Path, saved: tuple[str, int] | None) -> Iterator[Output]:
    """Cut the file back to its size in the offsets, so that nothing repeats. One that was moved away starts anew."""
    with files.writing(path):
        size = _size(path)
        if size and not (saved and saved[0] == str(path)):
            raise _taken(path)
        keep = saved[1] if size and saved else 0
        if size < keep:
            message = f"{path} has {size} bytes, but the offsets say that {keep} were written."
            raise RefusedError(
                message,
                "Restore the complete output file. Or move the file away, and the export continues in a new file.",
            )
        with open(path, "ab", opener=_private) as file:
            file.truncate(keep)
            system.sync_directory(path.parent)
            yield Output(file, keep, path)


@contextmanager
def sole_use(offsets: Path) -> Iterator[None]:
    """The offsets file is replaced at each save, so the lock is on a file beside it."""
    if offsets.is_dir():
        raise InputError(f"{offsets} is a directory.", "Give --offsets a file's name.")
    path = Path(f"{offsets}.lock")
    with files.writing(path):
        file = open(path, "ab", opener=_private)  # noqa: SIM115
    with file:
        if not try_lock(file.fileno(), path):
            raise UnavailableError(
                f"Another export is using {offsets}.",
                "Stop the other export, or give each export its own offsets file.",
            )
        yield
