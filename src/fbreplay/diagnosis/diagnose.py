"""The diagnosis: as much as the parts at hand allow."""

import sys

from fbreplay.applier.options import ApplyOptions, Progress
from fbreplay.diagnosis import files as on_disk
from fbreplay.diagnosis.files import Files
from fbreplay.diagnosis.report import Diagnosis
from fbreplay.engine.login import without_host
from fbreplay.errors import BusyError, InputError, RefusedError
from fbreplay.journal.log import read_log
from fbreplay.replica import Replica


def diagnose(
    replica: Replica, *, wait: float = 10, rewound: bool | None = None, progress: Progress | None = None
) -> Diagnosis:
    """Say what state the replica is in, why, and how to mend it. Changes no data."""
    if not (replica.log or replica.source_dir):
        hint = "Give --config with the server's replication.conf; or --source-dir and --database; or at least --log."
        raise InputError("No replica was found.", hint)
    found = Diagnosis(database=without_host(replica.login.database) if replica.login else None)
    _read_log(replica, found)
    if replica.source_dir is None:
        _conclude_from_log(found)
        return found
    files = on_disk.look_at_files(replica, found)
    if files is None:
        return found
    obstacle = _why_no_engine(replica)
    if obstacle is None:
        try:
            _ask_engine(replica, ApplyOptions(wait=wait, rewound=rewound), found, progress)
            return found
        except BusyError as error:
            obstacle = error.message
            files = on_disk.look_at_files(replica, found) or files
        except RefusedError as error:
            if error.cause is None:
                raise
            found.conclude("stuck", error.cause, f"{error.message} {error.hint}")
            return found
    found.unchecked.append(f"The failing operation and the rest of the backlog were not tried. {obstacle}")
    _conclude_without_engine(replica, files, found)
    return found


def _read_log(replica: Replica, found: Diagnosis) -> None:
    if replica.log is None:
        found.unchecked.append("No replication.log was read; give one with --log.")
        return
    is_path = found.database and any(separator in found.database for separator in "/\\")
    report = read_log(replica.log, found.database if is_path else None)
    found.logged, found.conflicts = report.error, report.conflicts
    found.database = found.database or (report.error.database if report.error else None)


def _conclude_from_log(found: Diagnosis) -> None:
    found.unchecked.append(
        "Whether the replica is still stuck, and at which operation. Give --config, or --source-dir and --database."
    )
    if found.logged:
        explanation = "The log has this error, but it never records a recovery, so it may have cleared."
        found.conclude("unknown", on_disk.logged_cause(found.logged), explanation)
        found.message, found.reproduced = found.logged.message, False
    else:
        found.conclude("unknown", None, "The log has no replica error. A replica can also stop with nothing logged.")


def _why_no_engine(replica: Replica) -> str | None:
    if replica.login is None:
        return "Give --database."
    if sys.platform == "win32":
        return "That needs the server's lock, which fbreplay cannot take on Windows."
    if replica.login.password is None and not replica.login.embedded:
        return "Give a password, in ISC_PASSWORD or with --password-file."
    return None


def _conclude_without_engine(replica: Replica, files: Files, found: Diagnosis) -> None:
    if files.control.fenced:
        on_disk.interrupted_run(replica, found)
    else:
        on_disk.conclude_from_files(files, found)


def _ask_engine(replica: Replica, options: ApplyOptions, found: Diagnosis, progress: Progress | None) -> None:
    # Imported here, so that a diagnosis from files alone loads no database client.
    from fbreplay.applier.takeover import Takeover
    from fbreplay.diagnosis.remedies import Adviser
    from fbreplay.diagnosis.trial import Trial, group

    with Takeover(replica, write=False, wait=options.wait) as takeover:
        found.notes.clear()
        files = on_disk.look_at_files(replica, found)  # again, now that nothing moves
        assert files
        if files.control.fenced:
            on_disk.interrupted_run(replica, found)
            return
        trial = Trial(takeover, options, progress)
        failure = trial.find_stop(files, found)
        found.ahead = group(trial.rehearsal.failures, failure)
        found.unchecked += [note for note in trial.rehearsal.notes if note.startswith("The dry run stops")]
        for decision in trial.rehearsal.decisions:
            if decision.action == "correct":
                found.notes.append(f"{decision.reason} Left to itself, the server would apply those rows twice.")
        if failure:
            Adviser(trial, options, found).advise(failure)
            return
        logged, found.logged = found.logged, None  # the engine has just got past whatever the log says
        on_disk.conclude_from_files(files, found)
        found.logged = logged
        if logged and found.ok:
            found.explanation += " The last error in the log has cleared."
        found.ahead = [later for later in found.ahead if found.ok or later.cause != found.cause]
