"""The diagnosis: as much as the parts at hand allow."""

import sys
from pathlib import Path

from fbreplay.diagnosis import engine, unprobed
from fbreplay.diagnosis import files as on_disk
from fbreplay.diagnosis.report import Diagnosis
from fbreplay.engine.login import Login, without_host
from fbreplay.errors import BusyError, InputError, NoCopyError, RefusedError
from fbreplay.journal.log import WARNING_WINDOW, LogReport, read_log
from fbreplay.model.causes import Cause, cause_of_message
from fbreplay.model.states import State
from fbreplay.replica import Replica
from fbreplay.steps.options import ApplyOptions, Progress
from fbreplay.temporary import temporary_files


@temporary_files()
def diagnose(
    replica: Replica,
    *,
    probe: bool = True,
    primary: Login | None = None,
    archive: Path | None = None,
    wait: float = 10,
    stalled_after: float = 600,
    rewound: bool | None = None,
    progress: Progress | None = None,
) -> Diagnosis:
    """Say what state the replica is in, why, and how to repair it. Changes no data.

    Without `probe` it takes no lock and sends nothing. `primary` and `archive` open more remedies. A backlog
    that the server has not touched for `stalled_after` seconds is `unknown`, rather than merely `behind`.
    """
    if not (replica.log or replica.source_dir):
        hint = "Give --config with the server's replication.conf; or --source-dir and --database; or at least --log."
        raise InputError("No replica was found.", hint)
    found = Diagnosis(database=without_host(replica.login.database) if replica.login else None)
    if replica.source_dir is None:
        _read_log(replica, found, None)
        _conclude_from_log(found)
        return found
    files = on_disk.look_at_files(replica, found)
    log = _read_log(replica, found, None if probe else unprobed.idle_since(files))
    if files is None:
        return found
    obstacle = _why_no_connection(replica)
    if obstacle is None:
        if not engine.check_availability(replica, files, found):
            return found
        obstacle = _why_no_probe(probe)
        try:
            if obstacle is None:
                options = ApplyOptions(primary=primary, archive=archive, wait=wait, rewound=rewound)
                files = engine.ask_engine(replica, options, found, progress)
        except BusyError as error:
            obstacle = f"{error.message} {error.hint}"
            files = on_disk.look_at_files(replica, found) or files
        except NoCopyError as error:
            obstacle = f"{error.message} {error.hint}"
        except RefusedError as error:
            if error.cause is None:
                raise
            found.conclude(State.STUCK, Cause(error.cause), f"{error.message} {error.hint}")
            return found
    if obstacle:
        found.unchecked.append(f"The backlog was not tried, so no failing row is named. {obstacle}")
        _conclude_untried(replica, files, archive, found)
    unprobed.doubt_progress(files, log, found, stalled_after, connected=not _why_no_connection(replica))
    found.notes = list(dict.fromkeys(found.notes))  # the files may have been looked at twice
    return found


def _conclude_untried(replica: Replica, files: on_disk.Files, archive: Path | None, found: Diagnosis) -> None:
    if files.control.fenced:
        on_disk.interrupted_run(replica, archive, found)
        return
    unprobed.conclude(files, found)
    on_disk.advise_on_files(files, found)
    if found.message and found.cause in (None, Cause.LOCAL_LOCK) and not _why_no_connection(replica):
        engine.name_lock_holder(replica, found)


def _read_log(replica: Replica, found: Diagnosis, since: float | None) -> LogReport:
    if replica.log is None:
        found.unchecked.append("No replication.log was found. If the server has written one, give it with --log.")
        return LogReport()
    is_path = found.database and any(separator in found.database for separator in "/\\")
    report = read_log(replica.log, found.database if is_path else None, since=since)
    found.logged = report.error
    found.conflicts = report.conflicts
    found.database = found.database or (report.error.database if report.error else None)
    if report.unread:
        found.unchecked.append(
            f"{report.unread >> 20:,} MB of the log were not searched for errors: only its start, its end, and the "
            "part written after the position last moved were read. Leave out --no-probe to search it all."
        )
    if report.uncounted:
        found.unchecked.append(f"Conflict warnings were counted in the log's last {WARNING_WINDOW >> 20} MB only.")
    return report


def _conclude_from_log(found: Diagnosis) -> None:
    found.unchecked.append(
        "Whether the replica is still stuck, and at which operation. Give --config, or --source-dir and --database."
    )
    if found.logged:
        explanation = (
            "The log has this error, but the server logs nothing when it recovers, so the error may have cleared."
        )
        found.conclude(State.UNKNOWN, cause_of_message(found.logged.message), explanation)
        found.message = found.logged.message
        found.reproduced = False
    else:
        found.conclude(
            State.UNKNOWN, None, "The log has no replica error. A replica can also stop with nothing logged."
        )


def _why_no_connection(replica: Replica) -> str | None:
    if replica.login is None:
        return "Give --database."
    if replica.login.password is None and not replica.login.embedded:
        return "Give a password, in ISC_PASSWORD or with --password-file."
    return None


def _why_no_probe(probe: bool) -> str | None:
    if sys.platform == "win32":
        return "Trying the backlog needs the server's lock, which fbreplay cannot take on Windows."
    return None if probe else "To try the backlog, run without --no-probe."
