"""What a run does to a Windows server, which the user must be told. A POSIX server just waits, and goes on."""

from fbreplay.replica import Replica
from fbreplay.system import system

RESTART = (
    'The server may need a restart. If it meets the fence, it logs "appears corrupted", and on Windows it then stops '
    "feeding every other replica of the same primary until it is restarted. This replica goes on without a restart."
)


def pause_notes(replica: Replica) -> list[str]:
    """For any run that has held the lock."""
    if not system.is_windows:
        return []
    seconds = replica.longest_pause
    pause = "a minute" if seconds == 60 else f"{seconds:,} s"
    return [
        f"The server may take {pause} to resume. If it tried its control file while fbreplay had it, it has logged "
        '"open failed (error: 32)", which is harmless, and it waits for apply_error_timeout.'
    ]


def fence_notes() -> list[str]:
    """For a fence that is up, or has been, while no run held the lock."""
    return [RESTART] if system.is_windows else []


def notes_after_run(replica: Replica, *, was_fenced: bool, is_fenced: bool) -> list[str]:
    if is_fenced:
        return fence_notes()
    return pause_notes(replica) + (fence_notes() if was_fenced else [])
