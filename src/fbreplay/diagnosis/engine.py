"""The part of a diagnosis that asks the engine."""

from contextlib import ExitStack
from dataclasses import dataclass

from fbreplay.diagnosis import divergence, unprobed
from fbreplay.diagnosis import files as on_disk
from fbreplay.diagnosis.adviser import Adviser
from fbreplay.diagnosis.files import Files
from fbreplay.diagnosis.interrupted import interrupted_run
from fbreplay.diagnosis.origins import who_holds_the_lock
from fbreplay.diagnosis.report import AtStop, Diagnosis, Remedy
from fbreplay.diagnosis.schema import Comparison
from fbreplay.diagnosis.serving import TOO_EARLY
from fbreplay.diagnosis.trial import Trial, group
from fbreplay.engine.failures import EngineError
from fbreplay.engine.monitor import DatabaseFacts, database_facts, is_users_transaction
from fbreplay.errors import RefusedError
from fbreplay.model.causes import Cause
from fbreplay.model.decisions import Action
from fbreplay.model.messages import concurrent_transaction
from fbreplay.model.results import Failure
from fbreplay.model.states import State
from fbreplay.model.step_kinds import StepKind
from fbreplay.planner.transactions import Fate
from fbreplay.replay.replay import NO_CONFIG, ON_COPY
from fbreplay.replica import Replica
from fbreplay.steps.options import ApplyOptions, Progress, plan_of, settings_of
from fbreplay.system import system
from fbreplay.takeover.checks import check_feed
from fbreplay.takeover.lag import lag_behind
from fbreplay.takeover.resuming import pause_notes
from fbreplay.takeover.situation import Situation, find_situation
from fbreplay.takeover.takeover import Takeover, open_replica

_OLD_ENGINE = (
    "This engine can end in bugcheck 183 when a replicated insert violates a unique key. fbreplay checks each insert "
    "first, but the server does not: upgrade to 4.0.5 or 5.0.1, or later."
)
_LONG_BACKLOG = 1 << 20
_GFIX = {
    StepKind.BRING_ONLINE: ("Bring it online", "-online"),
    StepKind.MAKE_REPLICA: ("Make it a replica again", "-replica", "read_only"),
    StepKind.MAKE_WRITABLE: ("Let it be written", "-mode", "read_write"),
}
"""The summary of each remedy, and then gfix's options."""


@dataclass(frozen=True, slots=True)
class ReplicaState:
    """The replica's database, as it was at one moment."""

    facts: DatabaseFacts
    situation: Situation
    server: tuple[int, ...] | None
    """The version of the server program. None for an embedded engine."""


def look_at_database(replica: Replica, files: Files | None, found: Diagnosis) -> ReplicaState | None:
    """None if the server cannot write to the database at all. This takes no lock, and sends no block."""
    try:
        with open_replica(replica) as database:
            facts = database_facts(database)
            guid = files.guid if files else replica.source_guid or facts.guid
            situation = find_situation(replica, database, facts, files.source if files else None, guid)
            state = ReplicaState(facts, situation, database.server_version())
    except EngineError as error:
        if error.cause != Cause.DATABASE_UNAVAILABLE:
            raise
        _is_available(replica, None, files, found)
        return None
    if not _is_available(replica, facts, files, found):
        return None
    check_feed(replica, facts, replica.need_source_dir())
    return state


def _is_available(replica: Replica, facts: DatabaseFacts | None, files: Files | None, found: Diagnosis) -> bool:
    """`facts` is None for a database that is shut down."""
    login = replica.need_login()

    def unavailable(cause: Cause, explanation: str, kind: StepKind) -> bool:
        summary, *options = _GFIX[kind]
        found.conclude(State.STUCK, cause, explanation)
        found.remedies = [Remedy(summary, True, login.gfix(*options), kind=kind)]
        found.notes.append(
            "gfix reads the password from ISC_PASSWORD. If it finds the database in use, disconnect its users and "
            "try again."
        )
        return False

    if facts is None:
        return unavailable(Cause.DATABASE_UNAVAILABLE, "The database is shut down.", StepKind.BRING_ONLINE)
    if facts.shutdown > 1:
        explanation = "The database is shut down to a single user, so the server stops whenever anyone is attached."
        return unavailable(Cause.DATABASE_UNAVAILABLE, explanation, StepKind.BRING_ONLINE)
    if facts.shutdown:
        found.notes.append(
            "The database is shut down to all but administrators. Replication goes on, but users cannot connect "
            f"until you run: {system.command_line(login.gfix('-online'))}"
        )
    if not facts.is_replica:
        if files and facts.sequence != files.control.database_sequence:  # a primary's moves on with each segment
            message = f"{facts.path} is not a replica, and is not the database that this control file belongs to."
            raise RefusedError(message, "Check --database: it may name the primary.")
        explanation = "The database is not in replica mode. Check that it is not the primary, nor a promoted replica."
        return unavailable(Cause.NOT_A_REPLICA, explanation, StepKind.MAKE_REPLICA)
    if facts.read_only:
        explanation = "The database file is in read-only mode, in which not even replication can write."
        return unavailable(Cause.DATABASE_UNAVAILABLE, explanation, StepKind.MAKE_WRITABLE)
    return True


def name_lock_holder(replica: Replica, found: Diagnosis) -> None:
    """The log reads the same for a user's lock and for a collision within the journal; who is attached tells."""
    number = concurrent_transaction(found.message)
    if number is None and found.cause != Cause.LOCAL_LOCK:
        return
    with open_replica(replica) as database:
        if number and is_users_transaction(database, number):
            found.revise(State.BLOCKED, Cause.LOCAL_LOCK, "End that transaction on the replica.")
        if found.cause == Cause.LOCAL_LOCK:
            found.origin = who_holds_the_lock(database, number)


def ask_engine(
    replica: Replica, options: ApplyOptions, found: Diagnosis, progress: Progress | None, at_stop: AtStop | None
) -> Files:
    """Returns the files as they stood under the lock."""
    with Takeover(replica, write=False, wait=options.wait) as takeover, ExitStack() as exits:
        files = on_disk.look_at_files(replica, takeover.source, found)  # again, now that nothing moves
        assert files
        if files.control.fenced:
            interrupted_run(replica, options.archive, found)
            if not takeover.ledger.found_held:
                return files
        if takeover.has_backlog:
            takeover.prepare_rehearsal()
        lag = exits.enter_context(lag_behind(takeover, options.primary)) if options.primary else None
        comparison = Comparison(takeover.catalog, lag, takeover.ledger.checkpoint) if lag else None
        trial = Trial(takeover, plan_of(options), settings_of(options), progress, lag)
        exits.callback(trial.close)
        if at_stop and _is_worth_an_early_word(takeover, files) and (stop := trial.first_look()):
            at_stop(stop)
        trial.rehearse(trial.plan)
        adviser = Adviser(trial, comparison, found)
        if files.control.fenced:
            _advise_on_hold(trial, adviser, found)
            return files
        failure = None
        if trial.damage is None or trial.damage.sequence > trial.next_segment:
            failure = _blame_lost_start(files, trial, found) or trial.find_stop(files, found)
        if failure and failure.cause == Cause.MISSING_START and _fate(trial, failure.transaction) is Fate.ROLLED_BACK:
            found.explanation += " The primary rolled that transaction back, so nothing of it is needed."
        found.ahead = group(trial.rehearsal.failures, failure)
        if trial.rehearsal.untried:
            found.unchecked.append(trial.rehearsal.untried)
        corrected = [decision.reason for decision in trial.rehearsal.decisions if decision.action == Action.CORRECT]
        found.notes += corrected
        if takeover.on_copy:
            found.notes.append(ON_COPY)
        if takeover.may_replicate_onward:
            found.unchecked.append(NO_CONFIG)
        if takeover.facts.can_bugcheck:
            found.notes.append(_OLD_ENGINE)
        if failure is None:
            _conclude_with_no_failing_operation(adviser, files, trial, options, found)
        adviser.advise(failure)
        if found.state == State.BEHIND:  # a stuck server sleeps in any case, and an idle one has not tried the file
            found.notes += pause_notes(replica)
        if comparison and found.state == State.HEALTHY:
            _look_for_divergence(comparison, adviser, found)
        elif comparison and found.state == State.BEHIND:
            found.unchecked.append("Tables are compared with the primary's only when the replica has caught up.")
        return files


def _is_worth_an_early_word(takeover: Takeover, files: Files) -> bool:
    """A short backlog is through at once. A fence or a lost segment can stop the server ahead of any operation."""
    is_long = takeover.journal.size(takeover.ledger.checkpoint.at) > _LONG_BACKLOG
    return is_long and not files.control.fenced and on_disk.lost_start(files) is None


def _advise_on_hold(trial: Trial, adviser: Adviser, found: Diagnosis) -> None:
    """A run that has kept the server out at a row which it would damage would only stop there again."""
    if trial.damage:
        found.add(State.WAITING, Cause.DAMAGED_SEGMENT, trial.damage.explanation)
    failure = next(iter(trial.rehearsal.failures), None)
    if failure and failure.server_passes:
        found.notes.append(
            "fbreplay is keeping the server out, because the server would not stop at this change, and would damage a "
            "row."
        )
        found.blame(State.STUCK, failure, reproduced=False)
        found.ahead = group(trial.rehearsal.failures, failure)
        found.remedies = []
        adviser.advise(failure)


def _fate(trial: Trial, number: int | None) -> Fate:
    transaction = trial.transaction(number) if number else None
    return transaction.fate if transaction else Fate.OPEN


def _blame_lost_start(files: Files, trial: Trial, found: Diagnosis) -> Failure | None:
    """The server stops for the lack of a file before it sends anything, so no probe shows this."""
    lost = on_disk.lost_start(files)
    if lost is None:
        return None
    failure = next((failure for failure in trial.rehearsal.failures if failure.cause == lost.cause), lost)
    supplied = any(decision.action == Action.SUPPLY for decision in trial.rehearsal.decisions)
    waiting = failure is lost and _fate(trial, lost.transaction) is Fate.OPEN and not supplied
    found.blame(State.WAITING if waiting else State.STUCK, failure, reproduced=False)
    found.explanation = lost.explanation
    if waiting:
        found.notes.append(
            "Diagnose again with --archive DIR, a folder that has that segment. If no folder has the segment, end the "
            "transaction on the primary, wait for its end to arrive, and diagnose again."
        )
    return failure


def _conclude_with_no_failing_operation(
    adviser: Adviser, files: Files, trial: Trial, options: ApplyOptions, found: Diagnosis
) -> None:
    actions = {decision.action for decision in trial.rehearsal.decisions}
    if trial.damage and trial.damage.sequence <= trial.next_segment:
        on_disk.blame_damage(found, trial.damage.explanation)
    elif Action.CORRECT in actions and Action.SUPPLY not in actions:
        found.conclude(State.STUCK, Cause.CONTROL_FILE, TOO_EARLY)
    else:
        unprobed.conclude(files, found)
        if found.message and not trial.takeover.on_copy:  # a copy shows no lock, so it proves nothing against the log
            _advise_on_error_not_reproduced(adviser, trial, found)
    found.ahead = [later for later in found.ahead if later.cause != found.cause]
    if found.ok and found.ahead:
        _foresee_stop(trial, found.ahead[0].first, found)
    on_disk.advise_on_files(files, found)
    if actions & {Action.SUPPLY, Action.CORRECT} and not found.ok:
        summary = (
            "Copy the segments from the archive, after checking them"
            if Action.SUPPLY in actions
            else "Correct the position, and replay"
        )
        if remedy := adviser.plain_replay(summary):
            found.remedies.insert(0, remedy)
    elif found.cause in (Cause.MISSING_SEGMENT, Cause.DAMAGED_SEGMENT):
        lacking = f"{options.archive} has no whole copy of that segment." if options.archive else None
        found.notes.append(lacking or "If a folder has a whole copy, diagnose again with --archive DIR.")


def _advise_on_error_not_reproduced(adviser: Adviser, trial: Trial, found: Diagnosis) -> None:
    step = (
        "The engine did not raise that error again just now. If its cause is gone, the server goes on at its next "
        "try, after apply_error_timeout. `fbreplay apply` does not wait for that."
    )
    found.revise(found.state, found.cause, step)
    if not trial.rehearsal.failures and (remedy := adviser.plain_replay("Replay the backlog now")):
        found.remedies.append(remedy)


def _foresee_stop(trial: Trial, failure: Failure, found: Diagnosis) -> None:
    """The server has not reached this failure yet. Once it has, no later commit arrives."""
    state = State.STUCK
    outcome = "stop at"
    if failure.server_passes:
        state = State.DIVERGING
        outcome = "damage a row in"
    elif failure.cause is Cause.LOCAL_LOCK:
        state = State.BLOCKED
    elif failure.transaction is None or failure.transaction in trial.rehearsal.waiting_for:
        state = State.WAITING
    what = "its backlog" if failure.transaction is None else f"transaction {failure.transaction}"
    step = "Take the remedy for this failure now, or diagnose again when the server has stopped."
    found.conclude(state, failure.cause, f"The server will {outcome} {what}. {failure.explanation}", step)


def _look_for_divergence(comparison: Comparison, adviser: Adviser, found: Diagnosis) -> None:
    divergences = list(divergence.divergences(comparison))
    if divergences:
        step = "`fbreplay check` gives the fix for each definition that differs, and `fbreplay verify` finds the rows."
        found.conclude(State.DIVERGING, divergences[0].cause, divergences[0].explanation, step)
        found.notes += [each.explanation for each in divergences[1:]]
        remedies = (adviser.for_divergence(each.correction) for each in divergences if each.correction)
        found.remedies = list(filter(None, remedies))
        found.prevention = (
            "Make replicas with nbackup, never with gbak or a script; run DDL on the primary only, while no "
            "transaction is writing to the table. A replica whose field ids differ needs a new copy of the primary: "
            "`fbreplay seed` prints the steps."
        )
