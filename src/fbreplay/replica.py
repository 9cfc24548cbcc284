"""A replica, as the places of its parts."""

import os
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from fbreplay.engine.login import Login, names_host, without_host
from fbreplay.errors import FbreplayError, InputError, UnavailableError
from fbreplay.journal.config import ConfiguredReplica, Publishing, ServerConfig
from fbreplay.journal.installation import path_key, usual_log
from fbreplay.model.decisions import Decision
from fbreplay.settings import NAME, ReplicaSettings, read_password
from fbreplay.state import files
from fbreplay.state.decision_log import DecisionLog
from fbreplay.state.quarantine import Quarantine
from fbreplay.system import system


@dataclass(frozen=True, slots=True)
class Original:
    """What a scratch copy needs to know of the replica that it stands in for."""

    source_dir: Path
    """Segments go on arriving there."""
    other_feeds: tuple[str, ...]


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
    feed: ConfiguredReplica | None = field(default=None, repr=False)
    """Its own section of replication.conf."""
    server_config: ServerConfig | None = field(default=None, repr=False, compare=False)
    """The content of `config`."""
    settings: ReplicaSettings = field(default=ReplicaSettings(), repr=False)
    """What fbreplay.toml has for it."""
    settings_file: Path | None = None
    """That file, if it is not the one beside replication.conf."""
    original: Original | None = field(default=None, repr=False)
    """Set for a scratch copy."""

    @property
    def path(self) -> str | None:
        """The database's file, as far as it is known without the server."""
        if self.feed:
            return self.feed.database
        return without_host(self.login.database) if self.login else None

    @property
    def feeds_from_its_source(self) -> list[ConfiguredReplica]:
        """The sections of replication.conf that name its source directory."""
        source = self.source_dir and path_key(self.source_dir)
        return [feed for feed in self.configured if feed.source_key == source]

    @property
    def primaries(self) -> list[Publishing]:
        """The databases that replicate to others, by the same replication.conf."""
        return self.server_config.primaries if self.server_config else []

    @property
    def other_feeds(self) -> list[ConfiguredReplica]:
        """The other sections of replication.conf that feed its database."""
        own = self.feed
        return [feed for feed in self.configured if own and feed != own and feed.database_key == own.database_key]

    def primary_login(
        self, database: str | None = None, username: str | None = None, password_file: Path | None = None
    ) -> Login | None:
        """What is not given is taken from fbreplay.toml, the environment, or the replica's own login."""
        database = database or self.settings.primary
        if database is None:
            return None
        own = self.need_login()
        if password_file:
            password: str | None = read_password(password_file, "--primary-password-file")
        elif self.settings.primary_password_file:
            password = read_password(self.settings.primary_password_file, f"`primary_password_file` of {NAME}")
        else:
            password = os.environ.get("FBREPLAY_PRIMARY_PASSWORD") or own.password
        return replace(
            own,
            database=database,
            username=username or self.settings.primary_username or own.username,
            password=password,
            embedded=own.embedded and not names_host(database),
        )

    def find_log(self) -> Path | None:
        """Read the log by this path: the server makes the file with its first entry, perhaps after `find_replica`."""
        return self.log or (usual_log(self.feed.config) if self.feed else None)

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
                files.make_directory(state_dir, control)
            except OSError as error:
                hint = (
                    f"Ask {system.superuser} to create the directory for this account, or give --state-dir a directory "
                    "that this account can write."
                )
                raise UnavailableError(f"Cannot write {state_dir}: {error.strerror}.", hint) from error
        return state_dir

    @property
    def longest_pause(self) -> int:
        """The most seconds for which the server sleeps between two tries."""
        return self.feed.longest_pause if self.feed else ConfiguredReplica.longest_pause

    def held_entries(self) -> int | None:
        """How many quarantine entries are held. None if the state directory cannot be read."""
        with suppress(FbreplayError):
            if self.state_dir:
                return len(Quarantine(self.state_dir).held())
        return None

    def log_if_possible(self, decision: Decision, run: str | None = None) -> None:
        """For decisions that change nothing: failing to log one must not hide what it is about."""
        with suppress(FbreplayError):
            DecisionLog(self.make_state_dir(), run).append([decision])

    def arguments(self) -> list[str]:
        """The options that name this replica to another command. The password is never among them."""
        login = self.login
        given: dict[str, object] = {"--config": self.config, "--settings": self.settings_file}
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
    return Path(f"{real_path(source_dir)}.fbreplay")


def real_path(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises at a loop of symbolic links


def read_decisions(replica: Replica) -> Iterator[Decision]:
    """The replica's decision log, oldest first."""
    return iter(DecisionLog(replica.need_state_dir()))
