"""What `watch` checks at its start and before each repair, so that a mistake shows before it matters."""

from collections.abc import Callable
from contextlib import suppress

from fbreplay.engine import objects
from fbreplay.engine.connection import open_to_read
from fbreplay.engine.failures import LOGIN, EngineError
from fbreplay.engine.login import Login
from fbreplay.errors import InputError, UnavailableError
from fbreplay.host import Host
from fbreplay.model.causes import Cause
from fbreplay.model.policy import Rule
from fbreplay.model.step_kinds import NEED_THE_PRIMARY, StepKind
from fbreplay.replica import Replica
from fbreplay.settings.watching import WatchSettings


def watch_settings(host: Host) -> WatchSettings:
    """Those of the first fbreplay.toml that has any."""
    given = (file.watch for file in host.settings_files() if file.watch != WatchSettings())
    return next(given, WatchSettings())


def check_replicas(host: Host, primary: Callable[[Replica], Login | None], *, has_archive: bool, repairs: bool) -> int:
    """Returns the number of feeds. A server that is down is no error: it may come up later."""
    replicas = [host.replica(feed) for feed in host.chosen_feeds()]
    shared = [file.defaults.policy for file in host.settings_files()]
    for path, entry in host.unknown_entries():
        if entry.policy is not None and all(entry.policy is not policy for policy in shared):
            message = f"{path} has a policy for {entry.database}, but replication.conf has no such feed."
            raise InputError(message, "Correct one of the two files.")
    for replica in replicas:
        login = replica.need_login()
        has_primary = primary(replica) is not None  # this reads the password file
        if all(replica.settings.policy is not policy for policy in shared):
            _check_means(replica, has_primary=has_primary, has_archive=has_archive or bool(replica.settings.archive))
        if repairs and login.password is None and not login.embedded:
            hint = "Name a `password_file` in fbreplay.toml, or give --password-file."
            raise InputError(f"There is no password for {replica.path}, so watch could not repair it.", hint)
    for policy in {id(each.settings.policy): each.settings.policy for each in replicas}.values():
        users = [each for each in replicas if each.settings.policy is policy]
        if policy and (len(replicas) >= len(host.feeds) or all(policy is not each for each in shared)):
            _check_tables(policy, users)
    return len(replicas)


def check_logins(host: Host) -> None:
    """Refuse a login that a running server refuses."""
    for feed in host.chosen_feeds():
        login = host.replica(feed).need_login()
        try:
            if login.password:
                open_to_read(login).close()
        except EngineError as error:
            if LOGIN.intersection(error.codes):
                raise InputError(error.message, error.hint) from None


def _check_means(replica: Replica, *, has_primary: bool, has_archive: bool) -> None:
    for rule in replica.settings.policy or ():
        lacking = None
        if rule.steps <= NEED_THE_PRIMARY and not has_primary:
            lacking = "primary"
        elif rule.steps == {StepKind.SUPPLY_SEGMENTS} and not has_archive:
            lacking = "archive"
        if lacking:
            message = f"The policy for {replica.path} has the step {min(rule.steps)}, which needs the {lacking}."
            raise InputError(message, f"Add `{lacking}` to that replica's table.")


def _check_tables(policy: tuple[Rule, ...], replicas: list[Replica]) -> None:
    """One of the replicas with this policy must have each of its tables, unless the rule is about missing tables."""
    names = [
        name
        for rule in policy
        if StepKind.EXCLUDE_TABLE not in rule.steps and Cause.MISSING_TABLE not in rule.causes
        for name in rule.tables
    ]
    if not names:
        return
    with suppress(UnavailableError):
        for replica in replicas:
            with open_to_read(replica.need_login()) as database:
                known = objects.stored_tables(database)
            names = [name for name in names if name not in known and name.upper() not in known]
        if names:
            hint = "Correct the name. For a table that the replica lacks, add missing_table to the rule's `causes`."
            raise InputError(f"The policy names table {names[0]}, which {replicas[0].path} does not have.", hint)
