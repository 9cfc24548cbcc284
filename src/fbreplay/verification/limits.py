"""What a comparison leaves out, and what it settles beyond its own report."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from fbreplay.engine import objects
from fbreplay.engine.connection import Database
from fbreplay.errors import FbreplayError
from fbreplay.journal.log import read_log
from fbreplay.model import unchecked
from fbreplay.model.messages import Ending
from fbreplay.model.words import count, first_few
from fbreplay.replica import Replica
from fbreplay.state.log_marks import load_marks, save_marks

_MOST_TABLES = 8


def left_out(primary: Database, replica: Database, compared: Sequence[str]) -> Iterator[str]:
    """The tables that were not compared."""
    theirs = objects.stored_tables(primary)
    others = [name for name in theirs if name not in compared]
    yield from unchecked.unpublished([name for name in others if not theirs[name]])
    if unnamed := [name for name in others if theirs[name]]:
        yield f"{count(len(unnamed), 'table')} that --table does not name: {first_few(unnamed, _MOST_TABLES)}."
    if own := [name for name in objects.stored_tables(replica) if name not in theirs]:
        yield f"{count(len(own), 'table')} that only the replica has: {first_few(own, _MOST_TABLES)}."


def newest_warning(replica: Replica) -> float | None:
    """The time of the log's newest entry that only a comparison can answer. It is 1 for an entry with no time."""
    with suppress(FbreplayError):
        if replica.log and replica.log.is_file():
            events = read_log(replica.log, replica.path).events
            return max((event.written or 1 for event in events if event.known.ending is Ending.VERIFIED), default=None)
    return None


def mark_answered(replica: Replica, warning: float) -> None:
    with suppress(FbreplayError):
        save_marks(replica.make_state_dir(), replace(load_marks(replica.state_dir), verified=warning))
