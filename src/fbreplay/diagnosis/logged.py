"""Reads replication.log for a diagnosis, and gives the verdict when the log is all that there is."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fbreplay.diagnosis.files import Files, is_still_to_pass
from fbreplay.diagnosis.report import Diagnosis
from fbreplay.journal.installation import LOG_NAME
from fbreplay.journal.log import WARNING_WINDOW, Event, Log, LogReport, open_log
from fbreplay.model import messages
from fbreplay.model.messages import Ending
from fbreplay.model.states import State
from fbreplay.replica import Replica
from fbreplay.state.log_marks import load_marks


@contextmanager
def log_of(replica: Replica) -> Iterator[Log | None]:
    """None if there is none. The server makes the file with its first entry, so it may be named before it exists."""
    path = replica.find_log()
    with ExitStack() as exits:
        yield None if path is None or _is_to_come(replica, path) else exits.enter_context(open_log(path))


def _is_to_come(replica: Replica, path: Path) -> bool:
    return bool(replica.source_dir) and path.name.lower() == LOG_NAME and path.parent.is_dir() and not path.exists()


def read(
    replica: Replica, log: Log | None, found: Diagnosis, since: float | None, files: Files | None = None
) -> LogReport:
    if log is None:
        absent = f"{replica.log} does not exist" if replica.log else "No replication.log was found that can be read"
        found.unchecked.append(f"{absent}. If the server has written a log, give it with --log.")
        return LogReport()
    is_path = found.database and any(separator in found.database for separator in "/\\")
    rehearsals = load_marks(replica.state_dir).rehearsals
    report = log.report(found.database if is_path else None, since=since, rehearsals=rehearsals)
    errors = [event.entry for event in report.events if is_own_error(event, replica)]
    if files and has_other_feeds(replica, files):  # the log does not say which feed it means
        errors.sort(key=lambda error: not is_still_to_pass(files, error))
    found.logged = next(iter(errors), None)
    found.conflicts = report.conflicts
    found.database = found.database or (found.logged.database if found.logged else None)
    if report.unread:
        found.unchecked.append(
            f"{report.unread >> 20:,} MB of the log were not searched for errors: only its start, its end, and the "
            "part written after the position last moved were read. A full `fbreplay diagnose` searches it all."
        )
    if report.uncounted:
        found.unchecked.append(f"Conflict warnings were counted in the log's last {WARNING_WINDOW >> 20} MB only.")
    return report


def has_other_feeds(replica: Replica, files: Files) -> bool:
    return bool(replica.other_feeds) or (not files.filtered and len(files.source.controls) > 1)


def is_own_error(event: Event, replica: Replica) -> bool:
    return event.is_apply_error and is_of_feed(event, replica)


def is_of_feed(event: Event, replica: Replica) -> bool:
    """An entry that names a file or folder of another feed only is that feed's."""
    message = os.path.normcase(event.entry.message)

    def is_named(folder: Path | None) -> bool:
        return any(os.path.normcase(f" {folder}{separator}") in message for separator in "/\\")

    return is_named(replica.source_dir) or not any(is_named(feed.source_dir) for feed in replica.configured)


def conclude_from_log_alone(report: LogReport, found: Diagnosis) -> None:
    found.unchecked.append(
        "Whether the replica is still stuck, and at which operation. Give --config, or --source-dir and --database."
    )
    # The replica's error comes first, and then what may have lost changes.
    newest = {event.entry.database: event for event in reversed(report.events) if event.is_apply_error}
    current = (event for event in report.events if not event.is_apply_error or event is newest[event.entry.database])
    events = sorted(current, key=lambda e: (not e.is_apply_error, e.known.ending is not Ending.VERIFIED))
    for event in events:
        text = f"{who_and_when(event)} {event.known.meaning}"
        if event.known.ending is not Ending.VERIFIED:
            text += " The server logs nothing when it recovers, so this may have cleared."
        found.add(State.UNKNOWN, event.known.cause, text, event.known.next_step)
    if report.conflicts:
        found.add(State.UNKNOWN, messages.CONFLICT.cause, messages.CONFLICT.meaning, messages.CONFLICT.next_step)
    if events:
        found.database = found.database or events[0].entry.database
        found.message = events[0].entry.message
        found.reproduced = False
    elif not report.conflicts:
        step = "Run `fbreplay diagnose` on the replica's host, with --config."
        found.add(State.UNKNOWN, None, "The log has no error. A replica can also stop with nothing logged.", step)


def who_and_when(event: Event) -> str:
    who = "The replica's server"
    if event.on_primary:
        who = f"The primary {event.entry.database}" if event.entry.database else "The primary"
    return f"{who} logged this on {event.entry.time}." if event.entry.time else f"{who} logged this."
