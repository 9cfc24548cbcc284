"""fbreplay.toml, which holds what is tedious to type for each replica; and password files."""

import tomllib
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from fbreplay.engine.login import holds_password
from fbreplay.errors import InputError, unreadable
from fbreplay.journal.text import encoding_of
from fbreplay.model.policy import Rule
from fbreplay.settings.tables import check_keys, seconds_of, text_of
from fbreplay.settings.watching import WatchSettings, read_policy, read_watch
from fbreplay.system import system

NAME = "fbreplay.toml"
VERSION = 1
STALLED_AFTER = 600
_MAX_SIZE = 4 << 20
_PATHS = ("source_dir", "archive", "log", "state_dir", "password_file", "primary_password_file")
_ONLY_FOR_ONE = ("database", "source_dir", "source_guid", "state_dir", "primary")


@dataclass(frozen=True, slots=True, kw_only=True)
class ReplicaSettings:
    """One `[[replica]]` table, completed from `[defaults]`. Each key stands for the option of the same name."""

    database: str | None = None
    source_dir: Path | None = None
    source_guid: uuid.UUID | None = None
    primary: str | None = None
    archive: Path | None = None
    log: Path | None = None
    state_dir: Path | None = None
    username: str | None = None
    role: str | None = None
    password_file: Path | None = None
    primary_username: str | None = None
    primary_password_file: Path | None = None
    stalled_after: float = STALLED_AFTER
    policy: tuple[Rule, ...] | None = None
    """The steps that `watch` may take. None stands for the default policy."""


@dataclass(frozen=True, slots=True)
class SettingsFile:
    """The content of one fbreplay.toml."""

    path: Path
    defaults: ReplicaSettings
    replicas: list[ReplicaSettings]
    watch: WatchSettings


def read_settings(path: Path) -> SettingsFile:
    document = load_toml(path, "--settings", f"an {NAME}")
    check_keys(path, "the top of the file", document, ["version", "defaults", "replica", "watch"])
    if document.get("version", VERSION) != VERSION:
        raise InputError(f"{path} is not in format version {VERSION}.", "Correct `version`, or upgrade fbreplay.")
    defaults = document.get("defaults", {})
    tables = document.get("replica", [])
    if not (isinstance(defaults, dict) and isinstance(tables, list) and all(isinstance(t, dict) for t in tables)):
        hint = "Begin each replica's settings with the line [[replica]], and the shared ones with [defaults]."
        raise InputError(f"{path} has `replica` or `defaults` in the wrong form.", hint)
    names = [field.name for field in fields(ReplicaSettings)]
    shared = _values(path, "[defaults]", defaults, [name for name in names if name not in _ONLY_FOR_ONE])
    replicas = []
    for number, table in enumerate(tables, 1):
        own = _values(path, f"[[replica]] number {number}", table, names)
        if "database" not in own:
            raise InputError(f"{path}: [[replica]] number {number} has no `database`.", "Add the replica's path.")
        replicas.append(ReplicaSettings(**shared | own))
    return SettingsFile(path, ReplicaSettings(**shared), replicas, read_watch(path, document.get("watch", {})))


def load_toml(path: Path, option: str, kind: str, parse_float: Callable[[str], object] = float) -> dict[str, Any]:
    """`option` is what names the file, and `kind` says what it must be."""
    text = read_text(path, option, kind)
    try:
        return tomllib.loads(text, parse_float=parse_float)
    except (ValueError, RecursionError) as error:
        hint = "Correct the file. Text needs straight quotes, and a path with backslashes needs single ones: 'D:\\db'."
        raise InputError(f"{path} is not valid TOML: {error}.", hint) from None


def read_text(path: Path, option: str, kind: str) -> str:
    try:
        with open(path, "rb", opener=system.open_to_read) as file:
            data = file.read(_MAX_SIZE + 1)
    except OSError as error:
        raise unreadable(path, error, option) from error
    if len(data) > _MAX_SIZE:
        raise InputError(f"{path} is over the limit of {_MAX_SIZE >> 20} MiB.", f"Give {option} {kind}.")
    try:
        return data.decode(encoding_of(data))
    except UnicodeError:
        raise InputError(f"{path} is not in UTF-8 or UTF-16.", "Save the file as UTF-8.") from None


def _values(path: Path, where: str, table: Mapping[str, Any], known: list[str]) -> dict[str, Any]:
    check_keys(path, where, table, known)
    values: dict[str, Any] = {}
    for key, value in table.items():
        name = f"{path}: `{key}` in {where}"
        if key == "stalled_after":
            values[key] = seconds_of(name, value)
        elif key == "policy":
            values[key] = read_policy(path, where, value)
        elif key in ("database", "primary") and holds_password(text_of(name, value)):
            raise InputError(f"{name} holds a user and a password.", "Write HOST:PATH, and use a password file.")
        else:
            values[key] = path.parent / text_of(name, value) if key in _PATHS else text_of(name, value)
    if "source_guid" in values:
        try:
            values["source_guid"] = uuid.UUID(values["source_guid"])
        except ValueError:
            hint = "Write the primary's MON$GUID."
            raise InputError(f"{path}: `source_guid` in {where} is not a GUID.", hint) from None
    return values


def read_password(path: Path, option: str) -> str:
    """The file's first line. `option` is what names the file."""
    try:
        with open(path, "rb", opener=system.open_to_read) as file:
            data = file.read(4096)
    except OSError as error:
        raise unreadable(path, error, option) from error
    lines = data.decode(encoding_of(data), "replace").splitlines()
    if not (lines and lines[0]):
        raise InputError(f"The first line of {path} is empty.", "Put the password there.")
    if "\ufffd" in lines[0]:
        raise InputError(f"The password in {path} is not in UTF-8 or UTF-16.", "Save the file as UTF-8.")
    return lines[0]
