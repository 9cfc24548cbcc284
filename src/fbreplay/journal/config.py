"""replication.conf, and the port in firebird.conf beside it.

Errors never quote a line: `sync_replica` lines hold passwords.
"""

import glob
import locale
import os
import re
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from fbreplay.errors import FormatError, unreadable
from fbreplay.journal.text import encoding_of

MAX_SIZE = 16 << 20
"""For a file and all that it includes."""
MAX_FILES = 10_000
_MAX_DEPTH = 64
_HINT = "Give --config a replication.conf."
_LINE = re.compile(r"([^\r\n]*)(?:\r\n|\r|\n|\Z)")
_TOKEN = re.compile(r'"[^"]*"|\{\{|\}\}|[{}#"]|[^"{}#]+')
_MACRO = re.compile(r"\$\((root|install|dir_conf|this)\)", re.I)
_INCLUDE = re.compile(r"include[ \t]+(.+)", re.I)
_OUTLETS = frozenset(("journal_directory", "sync_replica", "plugin"))
_USUAL_FOLDERS = (
    "/opt/firebird",
    "/etc/firebird/5.0",
    "/etc/firebird/4.0",
    "/etc/firebird",
    "/usr/local/firebird",
    "/usr/local/etc/firebird",
    "/Library/Frameworks/Firebird.framework/Resources",
    r"C:\Program Files\Firebird\Firebird_5_0",
    r"C:\Program Files\Firebird\Firebird_4_0",
)


@dataclass(frozen=True, slots=True)
class ConfiguredReplica:
    """One replica's section of replication.conf."""

    database: str
    source_dir: Path
    source_guid: uuid.UUID | None
    config: Path


@dataclass(frozen=True, slots=True)
class Publishing:
    """Where a database sends its own changes, once its publication is on."""

    journal_dir: Path | None
    cascades: bool
    """Firebird 5's cascade_replication: changes that come from a primary go on too."""
    by_default: bool
    """The default section says so, and so it holds for a copy of the file as well."""


@dataclass(frozen=True, slots=True)
class _Item:
    """A setting, or a brace as its key."""

    key: str
    value: str
    path: Path
    line: int
    offset: int

    def error(self, problem: str) -> FormatError:
        hint = "Correct the file, or name the replica with --database and --source-dir."
        return FormatError(self.path, self.offset, f"line {self.line}: {problem}", hint)


@dataclass(slots=True)
class _Budget:
    """What may still be read, so that includes cannot multiply without end."""

    size: int = MAX_SIZE
    files: int = MAX_FILES


def usual_configs() -> list[Path]:
    """The replication.conf under $FIREBIRD, or else those in the usual install folders."""
    for folders in ([os.environ.get("FIREBIRD")], _USUAL_FOLDERS):
        found = [Path(folder, "replication.conf") for folder in folders if folder]
        if found := [path for path in found if os.path.isfile(path)]:  # noqa: PTH113 - it never raises
            return found
    return []


def usual_log(config: Path) -> Path | None:
    for path in (config.with_name("replication.log"), Path("/var/log/firebird/replication.log")):
        if os.access(path, os.R_OK):
            return path
    return None


def server_port(config: Path) -> int | None:
    path = config.with_name("firebird.conf")
    if not os.access(path, os.R_OK):
        return None
    ports = [item.value for item in _items(path, path.parent, _Budget()) if item.key == "remoteserviceport"]
    port = int(ports[-1]) if ports and re.fullmatch(r"[0-9]{1,5}", ports[-1]) else 0
    return port if 0 < port < 1 << 16 else None


def read_config(path: Path) -> list[ConfiguredReplica]:
    """The replicas that this file feeds from a directory. A database with several sources comes once for each."""
    defaults: dict[str, _Item] = {}
    replicas = []
    for section, settings in _sections(path):
        if not section.value:
            defaults = settings
        elif source := (defaults | settings).get("journal_source_directory"):
            guid = _guid(settings.get("source_guid"))
            replicas.append(ConfiguredReplica(section.value, Path(source.value), guid, path))
    return replicas


def read_publishing(path: Path, is_wanted: Callable[[str], bool]) -> Publishing | None:
    """None unless this file has the database that `is_wanted` picks replicate to others."""
    defaults: dict[str, _Item] = {}
    own: dict[str, _Item] = {}
    for section, settings in _sections(path):
        if not section.value:
            defaults = settings
        elif is_wanted(section.value):
            own = settings | own
    settings = defaults | own
    if _OUTLETS.isdisjoint(settings):
        return None
    journal = settings.get("journal_directory")
    cascade = settings.get("cascade_replication")
    cascades = cascade is not None and cascade.value.lower() not in ("false", "no", "off", "0")
    return Publishing(Path(journal.value) if journal else None, cascades, not _OUTLETS.isdisjoint(defaults))


def _guid(item: _Item | None) -> uuid.UUID | None:
    try:
        return uuid.UUID(item.value) if item else None
    except ValueError:
        assert item
        raise item.error("source_guid is not a GUID") from None


def _sections(path: Path) -> Iterator[tuple[_Item, dict[str, _Item]]]:
    opened: list[_Item] = []
    settings: dict[str, _Item] = {}
    previous = None
    for item in _items(path, path.absolute().parent, _Budget()):
        if item.key == "{":
            if previous is None or previous.key in ("", "{", "}"):
                raise item.error("a { has no setting before it")
            if opened and previous.key in ("source_guid", "journal_source_directory"):
                raise item.error(f"{previous.key} needs double quotes around a value with braces")
            opened.append(previous)
        elif item.key == "}":
            if not opened:
                raise item.error("a } closes nothing")
            section = opened.pop()
            if not opened:
                if section.key == "database":
                    yield section, settings
                settings = {}
        elif len(opened) == 1 and item.value:
            settings[item.key] = item
        previous = item
    if opened:
        raise opened[-1].error("the section's closing } is missing")


def _items(path: Path, root: Path, budget: _Budget, parents: tuple[str, ...] = ()) -> Iterator[_Item]:
    parents += (os.path.realpath(path),)
    for number, line in enumerate(_LINE.finditer(_text(path, budget)), 1):
        if not line[1]:
            continue
        here = _Item("", "", path, number, line.start())
        for part in _parts(line[1], here):
            part = _MACRO.sub(lambda m: str(path.absolute().parent if m[1].lower() == "this" else root), part)
            if included := _INCLUDE.fullmatch(part):
                for file in _included(path.parent / included[1].strip('"'), here):
                    if os.path.realpath(file) in parents:
                        raise here.error("the included files include each other in a cycle")
                    if len(parents) > _MAX_DEPTH or budget.files <= 0:
                        raise here.error(f"includes are over the limit of {MAX_FILES} files, {_MAX_DEPTH} deep")
                    yield from _items(file, root, budget, parents)
            else:
                key, _, value = part.partition("=")
                yield _Item(key.strip().lower(), value.strip().strip('"'), path, number, here.offset)


def _included(pattern: Path, item: _Item) -> list[Path]:
    """Only * and ? are wildcards to Firebird, and they match hidden files too."""
    if len(pattern.parts) > _MAX_DEPTH:
        raise item.error("the included path is too deep")
    names = glob.glob(str(pattern).replace("[", "[[]"), include_hidden=True)  # noqa: PTH207
    files = [Path(name) for name in sorted(names) if os.path.isfile(name)]  # noqa: PTH113 - it never raises
    if not files and not set("*?") & set(str(pattern)):
        raise item.error("the included file does not exist, or this account cannot see it")
    return files


def _text(path: Path, budget: _Budget) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(budget.size + 1)
    except OSError as error:
        raise unreadable(path, error) from error
    if len(data) > budget.size:
        raise FormatError(path, budget.size, "the configuration is over the 16 MiB limit", _HINT)
    budget.size -= len(data)
    budget.files -= 1
    encoding = encoding_of(data)
    if encoding == "utf-8":  # the server takes the bytes of a path as they are, in this machine's code page
        text = data.decode(locale.getencoding(), "surrogateescape")
    else:
        text = data.decode(encoding, "replace")
    if "\0" in text:
        raise FormatError(path, text.index("\0"), "this is not a text file", _HINT)
    return text


def _parts(line: str, item: _Item) -> Iterator[str]:
    """A line's settings and braces, without its comment."""
    text = ""
    for token in _TOKEN.findall(line):
        if token == "#":
            break
        if token == '"':
            raise item.error("a quote is not closed")
        if token in ("{", "}"):
            yield from filter(None, (text.strip(), token))
            text = ""
        else:
            text += token.replace("{{", "{").replace("}}", "}")
    if text.strip():
        yield text.strip()
