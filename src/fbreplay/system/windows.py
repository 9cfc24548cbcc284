"""Windows."""

import codecs
import errno
import glob
import io
import itertools
import os
import re
import signal
import stat
import sys
import threading
import winreg
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

from fbreplay.polling import until
from fbreplay.system import win32, windows_shell
from fbreplay.system.folders import listed_in, matching
from fbreplay.system.interface import InUseError, System

assert sys.platform == "win32"

_T = TypeVar("_T")
_LOCKED_BYTE = 1 << 62
"""Nobody can read a locked range, so the lock is far past the end of any file."""
_PATIENCE = 10
"""Seconds to wait for a copy, a reader, an indexer or a virus scanner to close a file."""
_INSTANCES = r"SOFTWARE\Firebird Project\Firebird Server\Instances"
_SERVICES = r"SYSTEM\CurrentControlSet\Services"


class Windows(System):
    is_windows = True
    superuser = "an administrator"
    temporary_variable = "TMP"
    stop_signals = (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK)

    def open_control(self, path: Path, *, write: bool) -> int | None:
        """Nobody else may write: this fails while the server has the file open, and the server's open fails after it.

        The server's own lock is a mutex, which is of no use here. The server keeps it for good once it has met a fence.
        """
        with suppress(InUseError):
            try:
                return win32.open_file(path, win32.READ | win32.WRITE, win32.SHARE_READ)
            except PermissionError:
                if write:
                    raise
            return win32.open_file(path, win32.READ, win32.SHARE_READ)
        return None

    def try_lock(self, descriptor: int, *, shared: bool = False) -> bool:
        return win32.lock_byte(descriptor, _LOCKED_BYTE, shared=shared)

    def is_still_at(self, descriptor: int, path: Path) -> bool:
        """Nobody can delete or replace a file that `open_control` has open, but a share can go away."""
        return path.exists()

    def open_to_read(self, path: str | Path, flags: int) -> int:
        return _when_closed(lambda: win32.open_file(path, win32.READ, win32.SHARE_ALL), InUseError)

    def reopen_to_read(self, descriptor: int) -> int:
        return win32.reopen_to_read(descriptor)

    def read_at(self, descriptor: int, size: int, offset: int) -> bytes:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, size)

    def write_at(self, descriptor: int, data: bytes, offset: int) -> int:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.write(descriptor, data)

    def sync_directory(self, path: Path) -> None:
        """A share may refuse this, and so may a drive's root. `rename` writes through in any case."""
        with suppress(OSError), ExitStack() as exits:
            descriptor = win32.open_file(path, win32.WRITE, win32.SHARE_ALL, win32.ALSO_DIRECTORY)
            exits.callback(os.close, descriptor)
            os.fsync(descriptor)

    def rename(self, path: Path, target: Path) -> None:
        _when_closed(lambda: win32.move(path, target), InUseError, PermissionError)

    def remove(self, path: Path) -> None:
        with suppress(FileNotFoundError):
            _when_closed(lambda: win32.delete(path), InUseError, PermissionError)

    def make_private_directory(self, path: Path, owned_like: Path) -> None:
        try:
            win32.create_directory(path, _private(owned_like, inherited="OICI"))
        except FileExistsError:
            if not path.is_dir():
                raise

    def open_private(self, path: str | Path, flags: int, *, for_owner: bool = True) -> int:
        if flags & os.O_CREAT and not os.path.lexists(path):
            with suppress(FileExistsError):
                win32.create_file(path, _private(Path(path).parent if for_owner else None))

        def attempt() -> int:
            try:
                return os.open(path, flags | os.O_BINARY)
            except PermissionError:  # the C library says so of a file that is in use too; Win32 tells the two apart
                os.close(win32.open_file(path, win32.READ | win32.WRITE, win32.SHARE_READ | win32.SHARE_WRITE))
            return os.open(path, flags | os.O_BINARY)

        return _when_closed(attempt, InUseError)

    def copy_access(self, model: Path, path: Path) -> bool:
        win32.copy_access_list(model, path)
        return True

    def can_read(self, path: Path) -> bool:
        try:
            os.close(win32.open_file(path, win32.READ, win32.SHARE_ALL, win32.ALSO_DIRECTORY))
        except OSError as error:
            return isinstance(error, InUseError)
        return True

    def command_to_own(self, folder: Path) -> list[str]:
        return ["icacls", str(folder), "/grant", f"*{win32.this_account()}:F", "/T"]

    @contextmanager
    def holding_signals(self) -> Iterator[None]:
        """Windows has no mask for signals. Python runs their handlers in the main thread only."""
        arrived: list[int] = []
        numbers = self.stop_signals if threading.current_thread() is threading.main_thread() else ()
        handlers = {number: signal.signal(number, lambda which, _: arrived.append(which)) for number in numbers}
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
            if arrived:
                signal.raise_signal(arrived[0])

    def prepare_streams(self) -> None:
        """`more`, `type` and PowerShell read redirected text in the console's code page, and not in Python's choice."""
        if "PYTHONIOENCODING" in os.environ or sys.flags.utf8_mode:
            return
        with suppress(LookupError):  # as with no console
            encoding = codecs.lookup(f"cp{win32.console_code_page()}").name
            for stream in (sys.stdout, sys.stderr):
                if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
                    stream.reconfigure(encoding=encoding)

    def is_terminal(self, stream: IO[Any] | None) -> bool:
        """The C library takes NUL for a terminal too."""
        return stream is not None and stream.isatty() and win32.is_console(stream.fileno())

    def wait_until_read(self, pipe: int) -> None:
        try:
            os.fsync(pipe)
        except OSError as error:
            raise BrokenPipeError from error

    def is_closed_pipe(self, error: OSError) -> bool:
        """The C library has no better number for it than EINVAL."""
        if error.errno == errno.EINVAL and error.filename is None:
            return stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
        return isinstance(error, BrokenPipeError)

    def command_line(self, words: Sequence[str]) -> str:
        return windows_shell.command_line(words)

    def expand_wildcards(self, path: Path) -> list[Path]:
        """A bracket is an ordinary character of a name here."""
        return sorted(matching(str(path).replace("[", "[[]"))) or [path]

    def command_to_move_out(self, files: Sequence[Path], folder: Path) -> tuple[list[str], str]:
        """`move` takes one file only, and is another program in PowerShell. robocopy makes the new folder."""
        targets = (Path(f"{folder.resolve()}.strays-{number}") for number in itertools.count(1))
        target = str(next(each for each in targets if not each.exists()))
        return ["robocopy", str(folder), target, *(path.name for path in files), "/MOV"], target

    def installations(self) -> list[Path]:
        """A server's installer writes the registry. An unpacked archive has only its service, or nothing."""
        programs = [*listed_in("ProgramW6432"), *listed_in("ProgramFiles"), *listed_in("ProgramFiles(x86)")]
        drive = glob.escape(os.environ.get("SYSTEMDRIVE", "C:"))
        patterns = [rf"{glob.escape(str(folder))}\Firebird\Firebird*" for folder in programs]
        patterns += [rf"{drive}\Firebird*", rf"{drive}\HQbird\Firebird*"]
        return [*_registered(), *_of_services(), *(folder for pattern in patterns for folder in matching(pattern))]

    def client_libraries(self) -> list[Path]:
        folders = [*listed_in("FIREBIRD"), *self.installations(), *listed_in("PATH")]
        return [folder / "fbclient.dll" for folder in folders if folder.is_absolute()]


def _when_closed(action: Callable[[], _T], *obstacles: type[OSError]) -> _T:
    """Wait for another program to close the file. `obstacles` are the errors that the action meets until then."""
    results: list[_T] = []

    def is_done() -> bool:
        with suppress(*obstacles):
            results.append(action())
        return bool(results)

    return results[0] if is_done() or until(is_done, _PATIENCE) else action()


def _private(owned_like: Path | None, inherited: str = "") -> str:
    """As SDDL: all rights for the system, the administrators, this account and that owner, and none for others."""
    accounts = ["SY", "BA", win32.this_account()]
    with suppress(OSError):  # FAT has no owners
        if owned_like:
            accounts.append(win32.owner_of(owned_like))
    return "D:P" + "".join(f"(A;{inherited};FA;;;{account})" for account in dict.fromkeys(accounts))


def _registered() -> list[Path]:
    """A 32-bit server has a registry of its own."""
    folders = []
    for view in (winreg.KEY_WOW64_64KEY, winreg.KEY_WOW64_32KEY):
        with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _INSTANCES, 0, winreg.KEY_READ | view) as key:
            values = (winreg.EnumValue(key, index)[1] for index in range(winreg.QueryInfoKey(key)[1]))
            folders += [Path(value) for value in values if value and isinstance(value, str)]
    return folders


def _of_services() -> list[Path]:
    folders = []
    with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _SERVICES) as services:
        for name in [winreg.EnumKey(services, index) for index in range(winreg.QueryInfoKey(services)[0])]:
            if name.lower().startswith("firebirdserver"):
                with suppress(OSError), winreg.OpenKey(services, name) as service:
                    command = winreg.ExpandEnvironmentStrings(winreg.QueryValueEx(service, "ImagePath")[0])
                    if program := re.match(r'"?([^"]+?\.exe)', command, re.I):
                        folders.append(Path(program[1]).parent)
    return folders
