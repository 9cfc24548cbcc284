"""Locks on files, of the kind that the server takes on its control file."""

import errno
import os
import sys
from contextlib import ExitStack
from pathlib import Path

from fbreplay.errors import BusyError, UnavailableError
from fbreplay.polling import until
from fbreplay.state.files import make_directory, open_private, writing


def require_locking() -> None:
    if sys.platform == "win32":
        raise UnavailableError(
            "This needs the server's lock on the control file, and fbreplay cannot take that lock on Windows.",
            "Use the commands that only read: `diagnose`, `print`, `decisions` and `quarantine list`.",
        )


def try_lock(descriptor: int, path: Path) -> bool:
    require_locking()
    import fcntl  # POSIX only; the reading commands must import on Windows

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        hint = "Its file system gives no locks. On NFS, start the lock service, or keep the directory on a local disk."
        if error.errno == errno.EBADF:
            hint = (
                "On NFS only an account that may write a file can lock it. Run fbreplay as the account that runs "
                "Firebird: root may count as nobody there."
            )
        raise UnavailableError(f"Cannot lock {path}: {error.strerror}.", hint) from error
    return True


def lock_state(state_dir: Path) -> int:
    """One writer at a time. Closing the descriptor lets go."""
    require_locking()
    with writing(state_dir):
        make_directory(state_dir)
        descriptor = open_private(state_dir / "lock", os.O_RDWR | os.O_CREAT)
    with ExitStack() as exits:
        exits.callback(os.close, descriptor)
        # `is_running` holds the lock for an instant.
        if not until(lambda: try_lock(descriptor, state_dir / "lock"), 1):
            hint = "Wait until it has finished. Each replica needs a --state-dir of its own."
            raise BusyError(f"Another fbreplay is using {state_dir}.", hint)
        exits.pop_all()
    return descriptor


def is_running(state_dir: Path) -> bool:
    """Does a run that writes hold this state directory now? False also if this account cannot tell."""
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        with (state_dir / "lock").open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
