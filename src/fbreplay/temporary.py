"""The temporary files that stand in for memory. SQLite keeps them, and reports their faults as its own."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from fbreplay.errors import UnavailableError
from fbreplay.system import system

_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)


@contextmanager
def temporary_files() -> Iterator[None]:
    """Turn a failure to write one into an error that says what to do. It also serves as a decorator."""
    try:
        yield
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & 0xFF not in _NO_ROOM:
            raise
        is_named = os.environ.get("SQLITE_TMPDIR") and not system.is_windows
        variable = "SQLITE_TMPDIR" if is_named else system.temporary_variable
        folder = os.environ.get(variable) or "the system's temporary folder (on Linux, usually /var/tmp)"
        raise UnavailableError(
            f"Cannot write a temporary file in {folder}: {error}.",
            f"Make room there, or set {variable} to a folder that has room, and run the same command again.",
        ) from error
