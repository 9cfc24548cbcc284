"""replication.conf: what the server does with it, and what the server ignores in it.

A replica that the server would ignore is still listed, with the reason, so that a diagnosis can give that reason.
No sentence quotes a value, since `sync_replica` lines hold passwords.
"""

import difflib
import re
import uuid
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath

from fbreplay.journal.conf_syntax import Setting, read_conf
from fbreplay.journal.installation import aliased_path, path_key, why_not_read

_SOURCE = "journal_source_directory"
_OUTLETS = frozenset(("journal_directory", "sync_replica", "plugin"))
_IDLE_TIMEOUT = 10
_ERROR_TIMEOUT = 60
_TRUE = ("true", "yes", "on", "1")
_BOOLEAN = (re.compile("true|yes|on|1|false|no|off|0"), "true or false, in lower case")
_NUMBER = (re.compile(r" {0,9}\+?0{0,9}[1-9][0-9]{0,17}"), "a whole number above 0, with no unit")
_TEXT = (re.compile(".*", re.S), "text")
_GUID = (
    re.compile(r"\{[0-9A-Fa-f]{1,8}(-[0-9A-Fa-f]{1,4}){2}-[0-9A-Fa-f]{4}-[0-9A-Fa-f]{12}\}?"),
    'a GUID in braces and double quotes, as in "{...}"',
)
_KEYS = {
    **dict.fromkeys(("plugin", "sync_replica", "include_filter", "exclude_filter", "journal_file_prefix"), _TEXT),
    **dict.fromkeys((_SOURCE, "journal_directory", "journal_archive_directory", "journal_archive_command"), _TEXT),
    **dict.fromkeys(("log_errors", "report_errors", "disable_on_error", "cascade_replication"), _BOOLEAN),
    **dict.fromkeys(("buffer_size", "journal_segment_size", "journal_segment_count"), _NUMBER),
    **dict.fromkeys(("journal_archive_timeout", "apply_idle_timeout", "apply_error_timeout"), _NUMBER),
    "journal_group_flush_delay": (re.compile(r"\s*\+?[0-9]+"), "a whole number, with no unit"),
    "verbose_logging": _BOOLEAN,
    "source_guid": _GUID,
}
"""Each key that the server knows, with the values that it takes."""


@dataclass(frozen=True)
class ConfiguredReplica:
    """One feed: a replica's section of replication.conf."""

    database: str
    source_dir: Path
    source_guid: uuid.UUID | None
    config: Path
    flaw: str | None = None
    """Why a server that starts with this file does not feed the replica."""
    ignored: tuple[str, ...] = ()
    """The settings in and around its section that the server ignores, each with the reason."""
    longest_pause: int = _ERROR_TIMEOUT
    """The most seconds that the server sleeps between two looks at the source directory."""

    @cached_property
    def database_key(self) -> str:
        return path_key(self.database)

    @cached_property
    def source_key(self) -> str:
        return path_key(self.source_dir)


@dataclass(frozen=True, slots=True)
class Publishing:
    """Where a database sends its own changes, once its publication is on."""

    database: str
    settings: dict[str, str] = field(repr=False)
    by_default: bool
    """The default section says so, and so it holds for a copy of the file as well."""
    flaw: str | None = None
    """Why the server does not read these settings at all."""

    def _folder(self, key: str) -> Path | None:
        return Path(self.settings[key]) if key in self.settings else None

    def is_on(self, key: str, default: bool = False) -> bool:
        return self.settings[key] in _TRUE if key in self.settings else default

    @property
    def journal_dir(self) -> Path | None:
        return self._folder("journal_directory")

    @property
    def archive_dir(self) -> Path | None:
        return self._folder("journal_archive_directory")

    @property
    def cascades(self) -> bool:
        """Firebird 5's cascade_replication: changes that come from a primary go on too."""
        return self.is_on("cascade_replication")


@dataclass(slots=True)
class _Section:
    """A `database` section, with what it takes from the default section."""

    database: str
    values: dict[str, str] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    meant_source: str | None = None
    """A source directory that the server does not see."""
    flaw: str | None = None
    hidden: str | None = None
    """Why the server does not take the section for this database's."""
    publishes_by_default: bool = False


class ServerConfig:
    """One replication.conf."""

    def __init__(self, path: Path) -> None:
        self.path = path
        conf = read_conf(path)
        self._rejected = why_not_read(path) or conf.rejected
        self._defaults: _Section | None = None
        self._stop: str | None = None
        """Why the server has stopped reading the file, before the section that is next."""
        self._sections: dict[str, _Section] = {}
        """The first section of each database, which is all that the server reads for a primary."""
        self._strays: list[str] = []
        sections = [section for head in conf.settings if (section := self._read(head))]
        self.replicas = _mark_rivals([replica for section in sections if (replica := self._replica(section))])
        """The replicas that this file feeds from a directory. A database with several sources comes once for each."""
        self.ignored = list(dict.fromkeys([*self._strays, *(text for each in sections for text in each.ignored)]))

    def publishing(self, database: str) -> Publishing | None:
        """None unless this file has the database replicate to others."""
        section = self._sections.get(path_key(database)) or self._defaults
        if section is None or _OUTLETS.isdisjoint(section.values):
            return None
        return Publishing(database, section.values, section.publishes_by_default, self._rejected or section.hidden)

    def why_no_journal(self, database: str) -> str | None:
        """Why a server that opens this database gives it no journal. None if it gives one."""
        publishing = self.publishing(database)
        if publishing and publishing.journal_dir:
            return publishing.flaw
        section = self._sections.get(path_key(database))
        if section is None:
            return f"{self.path} has no section for {database}"
        slips = (text for text in section.ignored if "`journal_directory`" in text)
        return next(slips, f"the section of {database} in {self.path} has no journal_directory")

    @cached_property
    def primaries(self) -> list[Publishing]:
        return [found for section in self._sections.values() if (found := self.publishing(section.database))]

    def _read(self, head: Setting) -> _Section | None:
        """Take in one setting from outside all sections. Returns its section, if that is about one database."""
        if _meant(head.key, ["database"]) is None:
            self._strays.append(f"{head.place}: this line is outside every `database` section")
            return None
        if head.section is None:
            self._strays.append(f"{head.place}: this `database` line has no section in braces")
            return None
        hidden = head.hidden
        if head.key.lower() != "database":
            hidden = f"{head.place}: the word `database` is misspelled"
        if head.value:
            return self._database_section(head, hidden)
        if self._defaults:
            self._stop = self._stop or f"{head.place}: this is a second default section. Remove one of the two"
        elif hidden:
            self._strays.append(hidden)
        else:
            self._defaults = _Section("")
            self._fill(self._defaults, head.section)
            self._defaults.publishes_by_default = not _OUTLETS.isdisjoint(self._defaults.values)
            if self._defaults.values.pop("source_guid", None):
                self._defaults.ignored.append(f"{head.place}: source_guid has no effect in the default section")
            if self._sections and self._defaults.values:
                self._strays.append(f"{head.place}: the default section has no effect on the sections before it")
        return None

    def _database_section(self, head: Setting, hidden: str | None) -> _Section:
        defaults = self._defaults or _Section("")
        section = replace(defaults, database=head.value, values=dict(defaults.values), ignored=list(defaults.ignored))
        self._fill(section, head.section or [])
        if path := aliased_path(self.path, head.value):
            section.database = path
            hidden = hidden or f"{head.place}: the section names an alias. Write the path of the database file"
        elif not _is_absolute(head.value):
            section.ignored.append(f"{head.place}: the path is relative, so it depends on where the server is started")
        if hidden:
            section.ignored.append(hidden)
        section.hidden = hidden
        section.flaw = hidden or self._stop or section.flaw
        first = self._sections.setdefault(path_key(section.database), section)
        if first is not section and _OUTLETS & (section.values.keys() - first.values.keys()):
            section.ignored.append(f"{head.place}: the server takes a journal only from a database's first section")
        return section

    def _fill(self, section: _Section, settings: list[Setting]) -> None:
        for setting in (setting for setting in settings if setting.value or setting.key not in _KEYS):
            problem = _why_ignored(setting)
            if problem is None:
                section.values[setting.key] = setting.value
                if setting.key == _SOURCE:
                    section.flaw = None
                continue
            section.ignored.append(problem)
            if setting.key == "source_guid":
                self._stop = self._stop or f"{problem}. Before 5.0.4, the server reads no replica from that line on"
            elif _meant(setting.key, _KEYS) == _SOURCE and setting.value and _SOURCE not in section.values:
                section.meant_source = setting.value
                section.flaw = problem

    def _replica(self, section: _Section) -> ConfiguredReplica | None:
        source = section.values.get(_SOURCE) or section.meant_source
        if source is None:
            return None
        guid = None
        with suppress(KeyError, ValueError):
            guid = uuid.UUID(section.values["source_guid"])
        flaw = self._rejected or section.flaw
        if flaw is None and set("{}") <= set(source):  # a segment's name brings the dash
            flaw = f"the path {source} has braces, so the server takes each segment there for a control file. Rename it"
        ignored = (*self._strays, *(text for text in section.ignored if not (flaw and flaw.startswith(text))))
        idle = int(section.values.get("apply_idle_timeout", _IDLE_TIMEOUT))
        after_error = int(section.values.get("apply_error_timeout", _ERROR_TIMEOUT))
        return ConfiguredReplica(section.database, Path(source), guid, self.path, flaw, ignored, max(idle, after_error))


def read_config(path: Path) -> list[ConfiguredReplica]:
    return ServerConfig(path).replicas


def _is_absolute(path: str) -> bool:
    return PurePosixPath(path).is_absolute() or PureWindowsPath(path).is_absolute()


def _meant(key: str, known: Iterable[str]) -> str | None:
    """The known key that this one is, but for letter case or a slip."""
    return next(iter(difflib.get_close_matches(key.lower()[:64], known, 1, 0.8)), None)


def _why_ignored(setting: Setting) -> str | None:
    if setting.hidden:
        return setting.hidden
    if setting.key in _KEYS:
        pattern, shape = _KEYS[setting.key]
        return None if pattern.fullmatch(setting.value) else f"{setting.place}: {setting.key} must be {shape}"
    if meant := _meant(setting.key, _KEYS):
        return f"{setting.place}: the server knows the key only as `{meant}`, in lower case and followed by ="
    return f"{setting.place}: the server does not know this key"


def _mark_rivals(replicas: list[ConfiguredReplica]) -> list[ConfiguredReplica]:
    """The server deletes a segment once one replica has it, so two replicas cannot take the same segments."""
    by_folder = defaultdict(list)
    for replica in replicas:
        if replica.flaw is None:
            by_folder[replica.source_key].append(replica)
    marked = []
    for replica in replicas:
        rivals = (
            other.database
            for other in by_folder[replica.source_key]
            if other.database_key != replica.database_key and len({replica.source_guid, other.source_guid} - {None}) < 2
        )
        if replica.flaw is None and (rival := next(rivals, None)):
            flaw = f"{rival} is fed from the same directory, and each segment reaches only one of the two replicas"
            replica = replace(replica, flaw=f"{flaw}. Give each replica a source directory of its own")
        marked.append(replica)
    return marked
