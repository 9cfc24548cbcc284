"""The error tree. Each error says what went wrong, what to do next, and how the command exits."""

import errno
import os
from os import PathLike
from pathlib import Path

from fbreplay.system import system
from fbreplay.system.interface import InUseError

CLOSE_THE_PROGRAM = "Wait until that program has finished, or close it. Then run the same command again."


class FbreplayError(Exception):
    """The root of every error that fbreplay raises on purpose."""

    exit_code = 3

    def __init__(self, message: str, hint: str = "", *, cause: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.cause = cause


class InputError(FbreplayError):
    """Bad usage, or input that cannot be read."""

    exit_code = 2


class FormatError(InputError):
    """A segment, control file, log, configuration or state file is not what it should be."""

    def __init__(self, path: str | PathLike[str], offset: int, problem: str, hint: str = "") -> None:
        super().__init__(f"{path}, offset {offset}: {problem}", hint)
        self.path = str(path)
        self.offset = offset
        self.problem = problem


class UnavailableError(FbreplayError):
    """The environment stands in the way: no connection, no lock, no privilege, no disk space."""

    exit_code = 3


class BusyError(UnavailableError):
    """The server's applier, or another fbreplay, did not let go of the replica in time."""


class FileInUseError(UnavailableError):
    """Another program keeps a file to itself, as Windows does while it copies one."""


class NoCopyError(UnavailableError):
    """A rehearsal needs a scratch copy of the replica, and none can be made."""


class RefusedError(FbreplayError):
    """Going on could lose or double rows."""

    exit_code = 4


class StopRequested(BaseException):
    """The process is to end in good order. A run that it cuts short hands the replica back, as after an error."""


def unreadable(path: str | PathLike[str], error: OSError, option: str | None = None) -> FbreplayError:
    """Explain why a file or directory cannot be read. `option` is the one that names it."""
    if isinstance(error, PermissionError) and _is_readable_folder(error.filename):  # as Windows reports a folder
        error = IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
    message = f"Cannot read {path}: {error.strerror or error}."
    if isinstance(error, PermissionError):
        hint = (
            f"Run fbreplay as the account that runs Firebird, or as {system.superuser}. If that account may not read "
            "it, correct the owner and the permissions."
        )
        return UnavailableError(message, hint)
    if isinstance(error, InUseError):
        return FileInUseError(message, CLOSE_THE_PROGRAM)
    return InputError(message, f"Check the path in {option}." if option else "Check the path.")


def _is_readable_folder(name: str | None) -> bool:
    return name is not None and os.path.isdir(name) and system.can_read(Path(name))  # noqa: PTH112
