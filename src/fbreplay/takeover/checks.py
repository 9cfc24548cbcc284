"""The reasons not to touch a database at all."""

from pathlib import Path

from fbreplay.engine.connection import Database
from fbreplay.engine.login import Login
from fbreplay.engine.monitor import PRIVILEGES, DatabaseFacts
from fbreplay.errors import RefusedError, UnavailableError
from fbreplay.journal.control import ControlState
from fbreplay.journal.installation import path_key, same_path
from fbreplay.model.causes import Cause
from fbreplay.model.messages import RESYNC
from fbreplay.replica import Replica
from fbreplay.sql import quote
from fbreplay.system import system
from fbreplay.takeover.situation import Situation


def missing_privileges(login: Login, missing: tuple[str, ...], user: str | None = None) -> UnavailableError:
    user = user or (login.username[1:-1] if login.username.startswith('"') else login.username.upper())
    noun = "privileges" if len(missing) > 1 else "privilege"
    gfix = ["gfix", "-user", "SYSDBA", "-replica"]
    return UnavailableError(
        f"User {user} lacks the system {noun} {', '.join(missing)}.",
        "Connect as SYSDBA, or have SYSDBA make the grant on the replica itself: a grant made on the primary would "
        "wait behind the backlog. A read-only replica refuses the grant, so disconnect the replica's users, and keep "
        "them out while you run these commands:\n"
        f"  {system.command_line([*gfix, 'read_write', login.dsn])}\n"
        f"  {system.command_line(['isql', '-user', 'SYSDBA', login.dsn])}\n"
        f"    CREATE ROLE FBREPLAY SET SYSTEM PRIVILEGES TO {', '.join(PRIVILEGES)};\n"
        f"    GRANT DEFAULT FBREPLAY TO USER {quote(user)};\n"
        "    EXIT;\n"
        f"  {system.command_line([*gfix, 'read_only', login.dsn])}\n"
        "Set ISC_PASSWORD first. If gfix says that the database is in use, try again. A read-write replica needs no "
        "gfix. If the role exists, write ALTER for CREATE. Do not create this role on the primary afterwards: that "
        "statement would stop the replica.",
        cause=Cause.NO_PRIVILEGE,
    )


def check_same_system(database: Database) -> None:
    """Windows and POSIX servers lock the control file in different ways, and a share carries neither to the other."""
    if database.runs_on_windows() != system.is_windows:
        sides = (
            ("This fbreplay", "the replica's server")
            if system.is_windows
            else ("The replica's server", "this fbreplay")
        )
        raise RefusedError(
            f"{sides[0]} runs on Windows, and {sides[1]} does not, so the lock on the control file would not keep the "
            "server out.",
            "Run fbreplay on the replica's host. From here, `fbreplay diagnose --no-probe` works.",
        )


def check_database(replica: Replica, facts: DatabaseFacts, source_dir: Path) -> None:
    if not facts.is_replica:
        hint = "If it is the right database, and nobody has written to it, run gfix -replica read_only on it."
        raise RefusedError(f"{facts.path} is not a replica.", hint, cause=Cause.NOT_A_REPLICA)
    if facts.read_only:
        hint = "Run gfix -mode read_write on it. Its replica mode keeps users from writing."
        raise RefusedError(f"{facts.path} is a read-only file.", hint, cause=Cause.DATABASE_UNAVAILABLE)
    check_feed(replica, facts, source_dir)
    if facts.missing_privileges:
        raise missing_privileges(replica.need_login(), facts.missing_privileges, facts.user)


def check_feed(replica: Replica, facts: DatabaseFacts, source_dir: Path) -> None:
    """Refuse a database and a source directory that replication.conf does not put together."""
    database = path_key(facts.path)
    folder = path_key(source_dir)
    sources = [entry.source_dir for entry in replica.configured if entry.database_key == database]
    targets = [entry.database for entry in replica.configured if entry.source_key == folder]
    if sources and not any(same_path(source, source_dir) for source in sources):
        message = f"replication.conf feeds {facts.path} from {sources[0]}, not from {source_dir}."
        raise RefusedError(message, "Correct --database or --source-dir.")
    if not sources and any(Path(target).is_absolute() and Path(target).exists() for target in targets):
        message = f"replication.conf feeds {targets[0]} from {source_dir}, not {facts.path}."
        raise RefusedError(message, "Correct --database or --source-dir.")


def check_sequence(facts: DatabaseFacts, state: ControlState, situation: Situation) -> None:
    """Refuse a database that is not the control file's. A journal of its own may have moved the sequence, though."""
    if facts.sequence == state.database_sequence or _moved_by_own_journal(facts, state, situation):
        return
    finding = (
        f"The control file belongs to a database whose replication sequence is {state.database_sequence}, "
        f"but that of {facts.path} is {facts.sequence}"
    )
    if facts.sequence == 0:
        why = "this is probably a copy that was fixed up without -SEQ (by plain nbackup -F), or restored by gbak"
        hint = f"Check --database. {RESYNC}"
    elif facts.sequence < state.database_sequence:
        why = "this is another database, or an older copy has replaced it"
        hint = f"Check --database. {RESYNC}"
    else:
        why = "this is another database, or it has been replaced"
        hint = (
            "Check --database. If the replica is a fresh copy of the primary, wait until the server has read one "
            f"segment, and try again. If the control file was deleted, or the server does not go on: {RESYNC}"
        )
    if not situation.known:
        hint += " If the replica has a journal of its own, give --config the server's replication.conf."
    raise RefusedError(f"{finding}: {why}.", hint, cause=Cause.CONTROL_FILE)


def _moved_by_own_journal(facts: DatabaseFacts, state: ControlState, situation: Situation) -> bool:
    """A fresh copy starts a segment of its own as soon as it is opened, so the newest one alone proves too little."""
    own = situation.own_segments(facts.guid)
    if not own or facts.sequence != max(own) or facts.sequence < state.database_sequence:
        return False
    step_by_step = facts.sequence - state.database_sequence == sum(n > state.database_sequence for n in own)
    return step_by_step or state.fenced or facts.sequence <= state.checkpoint.next_segment


def check_ddl(login: Login, facts: DatabaseFacts) -> None:
    """Call before DDL is sent. An engine compiles it into code that an older one may not be able to read."""
    if is_newer_engine(login, facts):
        raise RefusedError(
            f"This needs DDL, and the embedded engine is Firebird {facts.engine[0]}'s, while {facts.path} is a "
            f"Firebird {facts.file_version} database. The database's server might not be able to read the objects "
            "that this DDL creates.",
            "Start the server and leave out --embedded; or give --client-library the server's own library.",
        )


def is_newer_engine(login: Login, facts: DatabaseFacts) -> bool:
    return login.embedded and facts.engine[0] > facts.file_version
