"""Finding a replica: what the caller gives, completed from replication.conf."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from fbreplay.engine.login import Login, holds_password, without_host
from fbreplay.errors import FbreplayError, InputError, UnavailableError
from fbreplay.journal.config import ConfiguredReplica, read_config, server_port, usual_configs, usual_log
from fbreplay.model.decisions import Decision
from fbreplay.state import files
from fbreplay.state.decision_log import DecisionLog

AnyPath = str | os.PathLike[str]


@dataclass(frozen=True, slots=True, kw_only=True)
class Replica:
    """Where a replica's parts are. Make one with `find_replica`. A part that is not known is None."""

    login: Login | None = None
    source_dir: Path | None = None
    log: Path | None = None
    state_dir: Path | None = None
    source_guid: uuid.UUID | None = None
    config: Path | None = None
    configured: tuple[ConfiguredReplica, ...] = field(default=(), repr=False)
    """Every replica in the replication.conf at hand."""
    sole: bool = field(default=False, repr=False)
    """`config` names this replica and no other, so that it says all."""

    def need_login(self) -> Login:
        if self.login is None:
            raise _not_found("database", "--database")
        return self.login

    def need_source_dir(self) -> Path:
        if self.source_dir is None:
            raise _not_found("source directory", "--source-dir")
        return self.source_dir

    def need_state_dir(self) -> Path:
        if self.state_dir is None:
            raise _not_found("state directory", "--source-dir or --state-dir")
        return self.state_dir

    def make_state_dir(self) -> Path:
        """Made by root, it belongs to the control file's owner: the server's account may be the next to use it."""
        state_dir = self.need_state_dir()
        if not os.path.isdir(state_dir):  # noqa: PTH112 - it never raises
            try:
                control = next(self.source_dir.glob("{*}"), None) if self.source_dir else None
                files.make_directory(state_dir, control.stat() if control else None)
            except OSError as error:
                hint = (
                    "Ask root to create the directory for this account, or give --state-dir a directory that this "
                    "account can write."
                )
                raise UnavailableError(f"Cannot write {state_dir}: {error.strerror}.", hint) from error
        return state_dir

    def log_if_possible(self, decision: Decision) -> None:
        """For decisions that change nothing: failing to log one must not hide what it is about."""
        with suppress(FbreplayError):
            DecisionLog(self.make_state_dir()).append([decision])

    def arguments(self) -> list[str]:
        """The options that name this replica to another command. The password is never among them."""
        login = self.login
        given: dict[str, object] = {"--config": self.config}
        if not self.sole:
            given |= {"--source-dir": self.source_dir, "--database": login and login.dsn}
        if login:
            usual = login.username.upper() == os.environ.get("ISC_USER", "SYSDBA").upper() == "SYSDBA"
            given["--username"] = None if usual else login.username
            given |= {"--role": login.role, "--client-library": login.client_library}
        if self.source_dir is None or self.state_dir != default_state_dir(self.source_dir):
            given["--state-dir"] = self.state_dir
        given["--source-guid"] = self.source_guid
        words = [word for option, value in given.items() if value for word in (option, str(value))]
        return words + (["--embedded"] if login and login.embedded else [])


def _not_found(part: str, option: str) -> InputError:
    hint = f"Give {option}, or --config with the server's replication.conf."
    return InputError(f"The replica's {part} is not known.", hint)


def default_state_dir(source_dir: Path) -> Path:
    return Path(f"{_real(source_dir)}.fbreplay")


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises at a loop of symbolic links


def same_path(one: AnyPath, other: AnyPath) -> bool:
    return os.path.normcase(os.path.realpath(one)) == os.path.normcase(os.path.realpath(other))


def find_replica(
    *,
    database: str | None = None,
    source_dir: AnyPath | None = None,
    log: AnyPath | None = None,
    config: AnyPath | None = None,
    state_dir: AnyPath | None = None,
    source_guid: uuid.UUID | None = None,
    username: str | None = None,
    password: str | None = None,
    role: str | None = None,
    embedded: bool = False,
    client_library: AnyPath | None = None,
) -> Replica:
    """What is not given is read from `config`, or from a replication.conf in the usual install folders."""
    if database and holds_password(database):
        hint = "Give --database as HOST:PATH, the user with --username, and the password in ISC_PASSWORD."
        raise InputError("The database's name must not contain a user and a password.", hint)
    source = _absolute(source_dir)
    log_path = _absolute(log)
    config_path = _absolute(config)
    configured = tuple(read_config(config_path)) if config_path else _usual_replicas()
    chosen = _choose(configured, database, source, source_guid)
    sole = len(configured) == 1 and not (database or source)
    if chosen:
        database = database or chosen.database
        source = source or chosen.source_dir.absolute()
        source_guid = source_guid or chosen.source_guid
        log_path = log_path or usual_log(chosen.config)
    elif config_path and configured and not (source or log_path):
        message = f"{config_path} has no such replica. It has:{_listing(configured)}"
        raise InputError(message, "Name one of these, or give --source-dir too.")
    elif config_path and not (database or source or log_path):
        hint = (
            "Check that the replica's section in that file sets journal_source_directory. Or give --database and "
            "--source-dir."
        )
        raise InputError(f"{config_path} configures no replica.", hint)
    state = _absolute(state_dir) or (default_state_dir(source) if source else None)
    if state and source and _real(state).is_relative_to(_real(source)):
        hint = "Choose a --state-dir elsewhere: the server reads the source directory's files as segments."
        raise InputError(f"The state directory {state} is inside the source directory.", hint)
    server_config = chosen.config if chosen else config_path
    login = database and Login(
        database=database,
        username=username or os.environ.get("ISC_USER") or "SYSDBA",
        password=password or os.environ.get("ISC_PASSWORD"),
        role=role,
        embedded=embedded,
        client_library=_absolute(client_library),
        port=server_port(server_config) if server_config else None,
    )
    return Replica(
        login=login or None,
        source_dir=source,
        log=log_path,
        state_dir=state,
        source_guid=source_guid,
        config=server_config,
        configured=configured,
        sole=sole,
    )


def read_decisions(replica: Replica) -> Iterator[Decision]:
    """The replica's decision log, oldest first."""
    return iter(DecisionLog(replica.need_state_dir()))


def _absolute(path: AnyPath | None) -> Path | None:
    if path is None:
        return None
    return Path(path) if str(path) == "-" else Path(path).absolute()


def _usual_replicas() -> tuple[ConfiguredReplica, ...]:
    found: list[ConfiguredReplica] = []
    for path in {_real(path): path for path in usual_configs()}.values():  # one folder may link to another
        try:
            found += read_config(path)
        except UnavailableError:  # not readable by this account, so not at hand
            continue
    return tuple(found)


def _choose(
    configured: tuple[ConfiguredReplica, ...], database: str | None, source: Path | None, guid: uuid.UUID | None
) -> ConfiguredReplica | None:
    matches = [
        replica
        for replica in configured
        if (database is None or same_path(replica.database, without_host(database)))
        and (source is None or same_path(replica.source_dir, source))
        and (guid is None or replica.source_guid in (None, guid))
    ]
    choices = {
        "--database": len({replica.database for replica in matches}),
        "--source-dir": len({replica.source_dir for replica in matches}),
        "--source-guid": len({replica.source_guid for replica in matches} - {None}),
    }
    option = max(choices, key=choices.__getitem__)
    if choices[option] > 1:
        raise InputError(f"{matches[0].config} has several replicas:{_listing(matches)}", f"Choose one with {option}.")
    return matches[0] if matches else None


def _listing(replicas: Iterable[ConfiguredReplica]) -> str:
    return "".join(
        f"\n  {replica.database} from {replica.source_dir}"
        + (f", source {replica.source_guid}" if replica.source_guid else "")
        for replica in replicas
    )
