"""Locks on files, which end with the process that holds them."""

import errno
import os
from contextlib import ExitStack, suppress
from pathlib import Path

from fbreplay.errors import BusyError, UnavailableError
from fbreplay.polling import until
from fbreplay.state.files import make_directory, writing
from fbreplay.system import system


def try_lock(descriptor: int, path: Path) -> bool:
    try:
        return system.try_lock(descriptor)
    except OSError as error:
        hint = "Its file system gives no locks. On NFS, start the lock service, or keep the directory on a local disk."
        if error.errno == errno.EBADF:
            hint = (
                "On NFS only an account that may write a file can lock it. Run fbreplay as the account that runs "
                "Firebird: root may count as nobody there."
            )
        raise UnavailableError(f"Cannot lock {path}: {error.strerror}.", hint) from error


def lock_state(state_dir: Path, name: str = "lock") -> int:
    """One writer at a time. Closing the descriptor lets go."""
    with writing(state_dir):
        make_directory(state_dir)
        descriptor = system.open_private(state_dir / name, os.O_RDWR | os.O_CREAT)
    with ExitStack() as exits:
        exits.callback(os.close, descriptor)
        # `is_running` holds the lock for an instant.
        if not until(lambda: try_lock(descriptor, state_dir / name), 1):
            hint = "Wait until it has finished. Each replica needs a --state-dir of its own."
            raise BusyError(f"Another fbreplay is using {state_dir}.", hint)
        exits.pop_all()
    return descriptor


def is_running(state_dir: Path) -> bool:
    """Does a run that writes hold this state directory now? False also if this account cannot tell."""
    with suppress(OSError), (state_dir / "lock").open("rb") as file:
        return not system.try_lock(file.fileno(), shared=True)
    return False
