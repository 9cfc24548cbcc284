"""Finding a replica: what the caller gives, completed from fbreplay.toml and replication.conf."""

import os
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from fbreplay.engine.login import Login, holds_password, names_host, without_host
from fbreplay.errors import FileInUseError, InputError, UnavailableError
from fbreplay.journal.config import ConfiguredReplica, ServerConfig
from fbreplay.journal.installation import aliased_path, path_key, same_path, server_port, usual_configs, usual_log
from fbreplay.replica import Replica, default_state_dir, real_path
from fbreplay.settings import NAME, ReplicaSettings, SettingsFile, read_password, read_settings

AnyPath = str | os.PathLike[str]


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
    settings: AnyPath | None = None,
) -> Replica:
    """What is not given is read from `config`, or from a replication.conf in the usual install folders.

    `settings` is an fbreplay.toml. By default it is the one beside replication.conf, if there is one.
    """
    wanted = Wanted(
        database=database,
        source_dir=source_dir,
        log=log,
        config=config,
        state_dir=state_dir,
        source_guid=source_guid,
        username=username,
        password=password,
        role=role,
        embedded=embedded,
        client_library=client_library,
        settings=settings,
    )
    host = Host(wanted)
    return host.replica(host.only_feed())


@dataclass(frozen=True, slots=True, kw_only=True)
class Wanted:
    """What the caller gives. The fields are the parameters of `find_replica`."""

    database: str | None = None
    source_dir: AnyPath | None = None
    log: AnyPath | None = None
    config: AnyPath | None = None
    state_dir: AnyPath | None = None
    source_guid: uuid.UUID | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    role: str | None = None
    embedded: bool = False
    client_library: AnyPath | None = None
    settings: AnyPath | None = None


class Host:
    """The replicas of this host: its replication.conf, and the fbreplay.toml that goes with it."""

    def __init__(self, wanted: Wanted) -> None:
        if wanted.database and holds_password(wanted.database):
            hint = "Give --database as HOST:PATH, the user with --username, and the password in ISC_PASSWORD."
            raise InputError("The database's name must not contain a user and a password.", hint)
        self._wanted = wanted
        self._config = _absolute(wanted.config)
        self._settings = _absolute(wanted.settings)
        self.configs = [ServerConfig(self._config)] if self._config else _usual_configs(wanted)
        self.feeds = tuple(feed for each in self.configs for feed in each.replicas)
        self._port = cache(server_port)
        self._read_settings = cache(read_settings)
        self._key = cache(self._database_key)

    def matching_feeds(self) -> list[ConfiguredReplica]:
        """Those that the caller may mean. None at all is an error, unless the caller has given enough to do without."""
        wanted = self._wanted
        matches = [
            feed
            for feed in dict.fromkeys(self.feeds)
            if (not wanted.database or self._key(wanted.database, feed.config) == feed.database_key)
            and (wanted.source_dir is None or path_key(wanted.source_dir) == feed.source_key)
            and (wanted.source_guid is None or feed.source_guid in (None, wanted.source_guid))
        ]
        can_do_without = wanted.source_dir or wanted.log or (wanted.database and not self.feeds)
        if self._config and not (matches or can_do_without):
            raise self.no_such_replica()
        return matches

    def _database_key(self, database: str, config: Path | None) -> str:
        name = without_host(database)
        return path_key((config and aliased_path(config, name)) or name)

    def chosen_feeds(self) -> list[ConfiguredReplica | None]:
        """For a command that takes any number of feeds. None stands for one that only the options describe."""
        feeds: list[ConfiguredReplica | None] = [*self.matching_feeds()]
        if not feeds and not self._wanted.source_dir:
            raise self.no_such_replica()
        return feeds or [None]

    def only_feed(self) -> ConfiguredReplica | None:
        matches = self.matching_feeds()
        return _the_only(matches) if matches else None

    def no_such_replica(self) -> InputError:
        if not self.configs:
            return InputError("No replication.conf was found.", "Give --config with the server's replication.conf.")
        path = self.configs[0].path
        if self.feeds:
            message = f"{path} has no such replica. It has:{_listing(self.feeds)}"
            option = "--database" if self._wanted.database else "--source-guid"
            return InputError(message, f"Name one of these with {option}, or give --source-dir too.")
        ignored = "".join(f"\n  The server ignores {text}." for text in self.configs[0].ignored[:10])
        hint = (
            "Check that the replica's section in that file sets journal_source_directory. Or give --database and "
            "--source-dir."
        )
        return InputError(f"{path} configures no replica.{ignored}", hint)

    def _settings_for(self, config: Path | None) -> SettingsFile | None:
        folders = (config.parent, real_path(config).parent) if config else ()
        path = self._settings or next((f / NAME for f in folders if os.path.lexists(f / NAME)), None)
        return self._read_settings(path) if path else None

    def settings_files(self) -> list[SettingsFile]:
        paths: list[Path | None] = [each.path for each in self.configs]
        found = (self._settings_for(path) for path in paths or [None])
        return list({file.path: file for file in found if file}.values())

    def _is_about(self, entry: ReplicaSettings, database: str, source: Path | None, config: Path | None) -> bool:
        """Is this table of fbreplay.toml about that database, as it is fed from that directory?"""
        if self._key(entry.database or "", config) != self._key(database, config):
            return False
        return entry.source_dir is None or source is None or same_path(entry.source_dir, source)

    def unknown_entries(self) -> Iterator[tuple[Path, ReplicaSettings]]:
        """The tables of fbreplay.toml for which replication.conf has no feed, each with its file."""
        for file in self.settings_files():
            for entry in file.replicas:
                if not any(self._is_about(entry, feed.database, feed.source_dir, feed.config) for feed in self.feeds):
                    yield file.path, entry

    def _entry(
        self, database: str, source: Path | None, guid: uuid.UUID | None, config: Path | None
    ) -> ReplicaSettings:
        file = self._settings_for(config)
        if file is None:
            return ReplicaSettings()
        entries = [entry for entry in file.replicas if database and self._is_about(entry, database, source, config)]
        entries = [entry for entry in entries if entry.source_guid in (None, guid)]
        if len(entries) > 1:
            hint = "Keep one table for each feed. For several feeds, give each its `source_dir` or `source_guid`."
            raise InputError(f"{file.path} has several [[replica]] tables for {database}.", hint)
        return entries[0] if entries else file.defaults

    def replica(self, feed: ConfiguredReplica | None, source_guid: uuid.UUID | None = None) -> Replica:
        """Fill in what the caller leaves open: from fbreplay.toml first, and then from replication.conf."""
        wanted = self._wanted
        config = feed.config if feed else self._config
        database = wanted.database or (feed.database if feed else "")
        source = _absolute(wanted.source_dir) or (feed.source_dir.absolute() if feed else None)
        guid = source_guid or wanted.source_guid or (feed.source_guid if feed else None)
        entry = self._entry(database, source, guid, config)
        source = source or entry.source_dir
        state = _absolute(wanted.state_dir) or entry.state_dir or (default_state_dir(source) if source else None)
        if state and source and real_path(state).is_relative_to(real_path(source)):
            hint = "Choose a --state-dir elsewhere: the server reads the source directory's files as segments."
            raise InputError(f"The state directory {state} is inside the source directory.", hint)
        password = wanted.password
        if not password and entry.password_file:
            password = read_password(entry.password_file, f"`password_file` of {NAME}")
        if not wanted.database and entry.database and names_host(entry.database):
            database = entry.database
        login = Login(
            database=database,
            username=wanted.username or entry.username or os.environ.get("ISC_USER") or "SYSDBA",
            password=password or os.environ.get("ISC_PASSWORD") or None,
            role=wanted.role or entry.role,
            embedded=wanted.embedded,
            client_library=_absolute(wanted.client_library),
            port=self._port(config) if config and database else None,
        )
        return Replica(
            login=login if database else None,
            source_dir=source,
            log=_absolute(wanted.log) or entry.log or (usual_log(feed.config) if feed else None),
            state_dir=state,
            source_guid=guid,
            config=config,
            configured=self.feeds,
            sole=len(self.feeds) == 1 and not (wanted.database or wanted.source_dir),
            feed=feed,
            server_config=next((each for each in self.configs if each.path == config), None),
            settings=entry,
            settings_file=self._settings,
        )


def _absolute(path: AnyPath | None) -> Path | None:
    if path is None:
        return None
    return Path(path) if str(path) == "-" else Path(path).absolute()


def _usual_configs(wanted: Wanted) -> list[ServerConfig]:
    """One that this account may not read is passed over only if the caller has said what to work on."""
    found = []
    for path in usual_configs():
        try:
            found.append(ServerConfig(path))
        except UnavailableError as error:
            if isinstance(error, FileInUseError) or not (wanted.database or wanted.source_dir or wanted.log):
                raise
    return found


def _the_only(matches: list[ConfiguredReplica]) -> ConfiguredReplica:
    choices = {
        "--database": len({replica.database for replica in matches}),
        "--source-dir": len({replica.source_dir for replica in matches}),
        "--source-guid": len({replica.source_guid for replica in matches} - {None}),
    }
    option = max(choices, key=choices.__getitem__)
    if choices[option] > 1:
        raise InputError(f"{matches[0].config} has several replicas:{_listing(matches)}", f"Choose one with {option}.")
    return matches[0]


def _listing(replicas: Iterable[ConfiguredReplica]) -> str:
    return "".join(
        f"\n  {replica.database} from {replica.source_dir}"
        + (f", source {replica.source_guid}" if replica.source_guid else "")
        for replica in replicas
    )
