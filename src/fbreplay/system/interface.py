"""What fbreplay asks of an operating system. A method that fails raises OSError."""

import errno
import signal
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Any


class InUseError(OSError):
    """Another program has the file open, and does not share it. Only Windows has such a state."""

    def __init__(self, path: str | Path) -> None:
        super().__init__(errno.EBUSY, "Another program has it open, and does not share it", str(path))


class System(ABC):
    """The differences between Windows and POSIX."""

    is_windows: bool
    """A Windows server does not wait for its control file: it fails, and sleeps. It also has a mutex."""
    superuser: str
    """The account that may do anything, as a message names it."""
    temporary_variable: str
    """The environment variable that moves temporary files."""
    stop_signals: tuple[signal.Signals, ...]
    """Those with which a user or a service manager asks a program to stop."""

    # Locks

    @abstractmethod
    def open_control(self, path: Path, *, write: bool) -> int | None:
        """Open a control file so that, after `try_lock`, the server is kept out. None while someone else has it.

        It is open for writing wherever that is allowed. With `write`, that must be allowed.
        """

    @abstractmethod
    def try_lock(self, descriptor: int, *, shared: bool = False) -> bool:
        """Lock a file until its descriptor is closed, without waiting. The lock stops nobody from reading."""

    @abstractmethod
    def is_still_at(self, descriptor: int, path: Path) -> bool:
        """Does the path still lead to the file that `open_control` opened?"""

    # Reading and writing

    @abstractmethod
    def open_to_read(self, path: str | Path, flags: int) -> int:
        """An opener for `open`. Others can still write, rename and delete the file."""

    @abstractmethod
    def reopen_to_read(self, descriptor: int) -> int:
        """Another descriptor for a file that is open for writing only."""

    @abstractmethod
    def read_at(self, descriptor: int, size: int, offset: int) -> bytes: ...

    @abstractmethod
    def write_at(self, descriptor: int, data: bytes, offset: int) -> int:
        """Returns how many bytes were written."""

    @abstractmethod
    def sync_directory(self, path: Path) -> None:
        """Put the directory's list of names on disk."""

    @abstractmethod
    def rename(self, path: Path, target: Path) -> None:
        """In one step, which replaces a file that has the target's name."""

    @abstractmethod
    def remove(self, path: Path) -> None:
        """Delete a file, if it is there."""

    # Ownership

    @abstractmethod
    def make_private_directory(self, path: Path, owned_like: Path) -> None:
        """Only its owner and the superuser may enter it. The superuser makes it for the owner of `owned_like`."""

    @abstractmethod
    def open_private(self, path: str | Path, flags: int, *, for_owner: bool = True) -> int:
        """An opener for `open` that makes a new file private. `for_owner`: its directory's owner can open it too."""

    @abstractmethod
    def copy_access(self, model: Path, path: Path) -> bool:
        """Give this file of ours the permissions of `model`. False if the owner of `model` is not given its own."""

    @abstractmethod
    def can_read(self, path: Path) -> bool:
        """Is it there, and may this account read it?"""

    @abstractmethod
    def command_to_own(self, folder: Path) -> list[str]:
        """The superuser's command that gives a folder, with all in it, to this account."""

    # Signals and streams

    @abstractmethod
    def holding_signals(self) -> AbstractContextManager[None]:
        """`stop_signals` take effect only when the block ends."""

    @abstractmethod
    def prepare_streams(self) -> None:
        """Call once, at the start of the command. It settles the encoding of paths and of text."""

    @abstractmethod
    def is_terminal(self, stream: IO[Any] | None) -> bool:
        """Can a person be at the other end?"""

    @abstractmethod
    def wait_until_read(self, pipe: int) -> None:
        """Return once the reader has taken all that was written, where the system can tell."""

    @abstractmethod
    def is_closed_pipe(self, error: OSError) -> bool:
        """Did a write to standard output fail because its reader has gone?"""

    # The user's shell

    @abstractmethod
    def command_line(self, words: Sequence[str]) -> str:
        """A line that gives the program exactly these words when it is pasted into a shell."""

    @abstractmethod
    def expand_wildcards(self, path: Path) -> list[Path]:
        """The files that an argument means, where the shell leaves `*` and `?` to the program."""

    @abstractmethod
    def command_to_move_out(self, files: Sequence[Path], folder: Path) -> tuple[list[str], str]:
        """A command that moves these files out of their folder and overwrites nothing, and where it puts them."""

    # Firebird

    @abstractmethod
    def installations(self) -> list[Path]:
        """The folders that may hold a server's replication.conf, the likeliest first."""

    @abstractmethod
    def client_libraries(self) -> list[Path]:
        """The files that may be the host's client library, the likeliest first."""
