"""What a comparison leaves out, and what it settles beyond its own report."""

import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from fbreplay.engine import objects
from fbreplay.engine.connection import Database
from fbreplay.engine.monitor import age_of_oldest_client, database_facts
from fbreplay.errors import FbreplayError
from fbreplay.journal.log import Event, is_about, read_log
from fbreplay.journal.segment import format_guid
from fbreplay.model import unchecked
from fbreplay.model.causes import Cause
from fbreplay.model.messages import Ending
from fbreplay.model.words import count, first_few
from fbreplay.replica import Replica
from fbreplay.state.log_marks import load_marks, save_marks

_MOST_TABLES = 8


def left_out(
    primary: Database, replica: Database, compared: Sequence[str], filtered: Sequence[str] = ()
) -> Iterator[str]:
    """The tables that were not compared. Those in `filtered` count as unpublished."""
    theirs = objects.stored_tables(primary) | dict.fromkeys(filtered, False)
    others = [name for name in theirs if name not in compared]
    yield from unchecked.unpublished([name for name in others if not theirs[name]])
    if unnamed := [name for name in others if theirs[name]]:
        yield f"{count(len(unnamed), 'table')} that --table does not name: {first_few(unnamed, _MOST_TABLES)}."
    if own := [name for name in objects.stored_tables(replica) if name not in theirs]:
        yield f"{count(len(own), 'table')} that only the replica has: {first_few(own, _MOST_TABLES)}."


def open_warnings(replica: Replica, sequence: int) -> list[Event]:
    """The log's entries that only a comparison can answer. `sequence` is the replica's."""
    with suppress(FbreplayError):
        if (log := replica.find_log()) and log.is_file():
            events = read_log(log, replica.path).events
            first = f"Required segment {sequence + 1} is missing"  # some servers go on without it
            return [each for each in events if each.known.ending is Ending.VERIFIED or each.entry.message == first]
    return []


def answer_warnings(replica: Replica, primary: Database, warnings: list[Event]) -> Iterator[str]:
    """Call when all tables are equal. Yields why the warnings must stay open, if they must."""
    facts = database_facts(primary)
    own = [each for each in warnings if not each.on_primary or is_about(each.entry.database, facts.path)]
    stops = (each for each in own if each.known.cause in (Cause.JOURNAL_STOPPED, Cause.CONFIGURATION, Cause.UNKNOWN))
    if stopped := max((each.written or 1 for each in stops), default=None):
        age = age_of_oldest_client(primary)
        if "MONITOR_ANY_ATTACHMENT" in facts.missing_privileges or (
            age is not None and time.time() - age < stopped + 1
        ):
            yield (
                "The primary has logged that it failed to journal, and a client from that time may still be connected. "
                "Its commits may never arrive. Reconnect the primary's clients, and verify again as SYSDBA."
            )
            return
    mark_answered(replica, facts.guid, own)


def mark_answered(replica: Replica, source: uuid.UUID, warnings: list[Event]) -> None:
    """These entries of the log, and all earlier ones, no longer keep a diagnosis from being green."""
    if warnings:
        marks = load_marks(replica.state_dir)
        verified = marks.verified | {format_guid(source): max(each.written or 1 for each in warnings)}
        with suppress(FbreplayError):
            save_marks(replica.make_state_dir(), replace(marks, verified=verified))
