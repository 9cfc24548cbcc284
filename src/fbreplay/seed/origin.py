"""What the primary shows about a copy of it, and whether the copy's last segment can have later commits."""

from dataclasses import dataclass

from fbreplay.engine import objects
from fbreplay.engine.connection import Database
from fbreplay.engine.login import Login
from fbreplay.engine.primary import check_primary, open_primary
from fbreplay.errors import RefusedError
from fbreplay.journal.at_hand import SegmentsAtHand
from fbreplay.model.causes import Cause
from fbreplay.seed.database_file import NEW_COPY, DatabaseFile


def has_several_processes(database: Database) -> bool | None:
    """Under Classic and SuperClassic, several processes can open a database. None if this user cannot see the mode.

    The backup lock closes the current segment only if the locking process has journalled a change. Otherwise later
    commits go into the segment that the copy counts as its own, and a server never applies them to the copy.
    """
    mode = objects.setting(database, "ServerMode")
    return None if mode is None else mode.lower() not in ("super", "threadeddedicated")


@dataclass(frozen=True, slots=True)
class Origin:
    """The primary, as it is now."""

    sequence: int
    has_several_processes: bool | None


def read_origin(login: Login, copy: DatabaseFile, at_hand: SegmentsAtHand, replica_path: str) -> Origin:
    """Refuse files from before a restore of the primary: it now gives their numbers to other segments."""
    with open_primary(login) as database:
        sequence = check_primary(database, copy.guid, replica_path).sequence
        origin = Origin(sequence, has_several_processes(database))
    restored = f"{login.dsn} is at segment {sequence}, so it has been restored from an older copy since"
    if sequence < copy.sequence:
        message = f"{restored} {copy.path} was made at segment {copy.sequence}."
        raise RefusedError(message, f"Check --primary. {NEW_COPY}", cause=Cause.CONTROL_FILE)
    if sequence < at_hand.newest:
        raise RefusedError(
            f"{restored} segment {at_hand.newest} was written. The segments from before that restore have changes "
            "that the primary no longer has.",
            "Check --primary. Then move all segments from before the restore out of the source directory and the "
            "archive, and run the command again.",
            cause=Cause.CONTROL_FILE,
        )
    return origin
