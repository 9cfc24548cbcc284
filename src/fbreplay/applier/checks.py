"""The reasons not to touch a database at all."""

import shlex
from pathlib import Path

from fbreplay.engine.login import Login
from fbreplay.engine.monitor import PRIVILEGES, DatabaseFacts
from fbreplay.errors import RefusedError, UnavailableError
from fbreplay.journal.control import ControlState
from fbreplay.records.sql import quote
from fbreplay.replica import Replica, same_path


def missing_privileges(login: Login, missing: tuple[str, ...], user: str | None = None) -> UnavailableError:
    user = user or (login.username[1:-1] if login.username.startswith('"') else login.username.upper())
    database = shlex.quote(login.dsn)
    return UnavailableError(
        f"User {user} lacks the system privilege{'s' * (len(missing) > 1)} {', '.join(missing)}.",
        "Connect as SYSDBA, or have SYSDBA make the grant on the replica itself: from the primary it would wait "
        "behind the backlog. A read-only replica refuses it, so disconnect its users, and keep them out during:\n"
        f"  gfix -user SYSDBA -replica read_write {database}\n"
        f"  isql -user SYSDBA {database}\n"
        f"    CREATE ROLE FBREPLAY SET SYSTEM PRIVILEGES TO {', '.join(PRIVILEGES)};\n"
        f"    GRANT DEFAULT FBREPLAY TO USER {quote(user)};\n"
        "    EXIT;\n"
        f"  gfix -user SYSDBA -replica read_only {database}\n"
        "Set ISC_PASSWORD first. If gfix says that the database is in use, try again. A read-write replica needs no "
        "gfix. If the role exists, write ALTER for CREATE. Do not create this role on the primary afterwards: "
        "that statement would stop the replica.",
        cause="no_privilege",
    )


def check_database(replica: Replica, facts: DatabaseFacts, source_dir: Path) -> None:
    if not facts.is_replica:
        hint = "If it is the right database, and nobody has written to it, run gfix -replica read_only on it."
        raise RefusedError(f"{facts.path} is not a replica.", hint, cause="not_a_replica")
    if facts.read_only:
        hint = "Run gfix -mode read_write on it. Its replica mode keeps users from writing."
        raise RefusedError(f"{facts.path} is a read-only file.", hint, cause="database_unavailable")
    sources = [entry.source_dir for entry in replica.configured if same_path(entry.database, facts.path)]
    targets = [entry.database for entry in replica.configured if same_path(entry.source_dir, source_dir)]
    if sources and not any(same_path(source, source_dir) for source in sources):
        message = f"replication.conf feeds {facts.path} from {sources[0]}, not from {source_dir}."
        raise RefusedError(message, "Correct --database or --source-dir.")
    if not sources and any(Path(target).is_absolute() and Path(target).exists() for target in targets):
        message = f"replication.conf feeds {targets[0]} from {source_dir}, not {facts.path}."
        raise RefusedError(message, "Correct --database or --source-dir.")
    if facts.missing_privileges:
        raise missing_privileges(replica.need_login(), facts.missing_privileges, facts.user)


def check_sequence(facts: DatabaseFacts, state: ControlState) -> None:
    if facts.sequence != state.database_sequence:
        raise RefusedError(
            f"The control file belongs to a database whose replication sequence is {state.database_sequence}, "
            f"but that of {facts.path} is {facts.sequence}: this is another database, or it has been replaced.",
            "Check --database. After a fresh copy of the primary, let the server take its first segment first.",
            cause="control_file",
        )
