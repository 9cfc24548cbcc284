"""The options that name a replica, and the handling of errors, for every command."""

import functools
import getpass
import inspect
import os
import sys
import uuid
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fbreplay import __version__
from fbreplay.cli.outcome import guarded
from fbreplay.engine.login import Login, names_host
from fbreplay.errors import InputError, unreadable
from fbreplay.journal.text import encoding_of

if TYPE_CHECKING:
    from fbreplay.replica import Replica


def option(*names: str, help: str, metavar: str | None = None, **settings: Any) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, **{"show_default": False, **settings})


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"fbreplay {__version__}")
        raise typer.Exit


Version = Annotated[bool, option("--version", "-z", callback=_show_version, is_eager=True, help="Show the version.")]
Json = Annotated[bool, option("--json", help="Print one JSON document; messages go to standard error.")]
Yes = Annotated[bool, option("--yes", "-y", help="Do not ask before writing.")]
DryRun = Annotated[bool, option("--dry-run", help="Let the engine try it, and undo it all.")]
Wait = Annotated[
    float,
    option(
        "--wait",
        metavar="SECONDS",
        min=0,
        show_default=True,
        help="How long to wait for the server, a lock, or the segment that --primary is writing.",
    ),
]
Rewound = Annotated[
    bool | None,
    option(
        "--rewound/--not-rewound", help="Only when asked: has the server moved its position back over applied work?"
    ),
]


Archive = Annotated[
    Path | None, option("--archive", metavar="DIR", help="Spare segments, as in the primary's archive.")
]


@dataclass(frozen=True)
class PrimaryOptions:
    primary: Annotated[str | None, option("--primary", metavar="DSN", help="The primary; it is only read.")] = None
    primary_username: Annotated[
        str | None, option("--primary-username", metavar="NAME", help="If it is not the replica's.")
    ] = None
    primary_password_file: Annotated[
        Path | None, option("--primary-password-file", metavar="FILE", help="Or set FBREPLAY_PRIMARY_PASSWORD.")
    ] = None

    def login(self, replica: "Replica") -> Login | None:
        if self.primary is None:
            return None
        own, file = replica.need_login(), self.primary_password_file
        password = read_password(file) if file else os.environ.get("FBREPLAY_PRIMARY_PASSWORD") or own.password
        embedded = own.embedded and not names_host(self.primary)
        username = self.primary_username or own.username
        return replace(own, database=self.primary, username=username, password=password, embedded=embedded)


@dataclass(frozen=True)
class Where:
    """Each field is an option of every command that takes a `Where`."""

    config: Annotated[Path | None, option("--config", metavar="FILE", help="The server's replication.conf.")] = None
    database: Annotated[
        str | None, option("--database", "-d", metavar="DSN", help="The replica; a bare path means the local server.")
    ] = None
    source_dir: Annotated[Path | None, option("--source-dir", metavar="DIR", help="Its journal_source_directory.")] = (
        None
    )
    log: Annotated[Path | None, option("--log", metavar="FILE", help="replication.log; - is standard input.")] = None
    state_dir: Annotated[
        Path | None, option("--state-dir", metavar="DIR", help="Decision log and quarantine [SOURCE_DIR.fbreplay].")
    ] = None
    source_guid: Annotated[
        uuid.UUID | None, option("--source-guid", metavar="GUID", help="Which primary, if there are several.")
    ] = None
    username: Annotated[str | None, option("--username", "-u", metavar="NAME", help="[ISC_USER, or SYSDBA]")] = None
    password: Annotated[
        str | None, option("--password", "-p", metavar="TEXT", help="Others can see it; prefer ISC_PASSWORD.")
    ] = None
    password_file: Annotated[
        Path | None, option("--password-file", metavar="FILE", help="A file whose first line is the password.")
    ] = None
    role: Annotated[str | None, option("--role", metavar="NAME", help="The SQL role.")] = None
    embedded: Annotated[bool, option("--embedded", help="Open the file itself, with no server.")] = False
    client_library: Annotated[
        Path | None, option("--client-library", metavar="FILE", help="The Firebird client library to load.")
    ] = None

    def replica(self, *, connect: bool = True) -> "Replica":
        from fbreplay.replica import find_replica

        given = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "password_file"}
        found = find_replica(**{**given, "password": self.secret()})
        login = found.login
        if connect and login and login.password is None and not login.embedded and sys.stdin and sys.stdin.isatty():
            typed = getpass.getpass(f"Password for {login.username}: ")
            return replace(found, login=replace(login, password=typed or None))
        return found

    def state_directory(self) -> Path:
        from fbreplay.state.files import check_access

        if self.state_dir and not (self.config or self.source_dir or self.database):
            path = self.state_dir
        else:
            replica = self.replica(connect=False)
            path = replica.need_state_dir()
            check_access(path)
            if replica.source_dir and replica.source_dir.is_dir():  # a replica that has never needed fbreplay
                return path
        if not path.is_dir():
            raise InputError(f"There is no directory {path}.", "Check --source-dir or --state-dir.")
        return path

    def secret(self) -> str | None:
        return self.password or (read_password(self.password_file) if self.password_file else None)


def read_password(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(4096)
    except OSError as error:
        raise unreadable(path, error) from error
    lines = data.decode(encoding_of(data), "replace").splitlines()
    if not (lines and lines[0]):
        raise InputError(f"The first line of {path} is empty.", "Put the password there.")
    if "\ufffd" in lines[0]:
        raise InputError(f"The password in {path} is not in UTF-8 or UTF-16.", "Save the file as UTF-8.")
    return lines[0]


def command(function: Callable[..., int | None]) -> Callable[..., None]:
    """Spread each group of options into its members, turn errors into messages, and exit with the returned code."""
    parameters = dict(inspect.signature(function).parameters)
    groups = {name: parameters.pop(name).annotation for name in ("primary_options", "where") if name in parameters}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}
    shared = {name: parameter for group in members.values() for name, parameter in group.items()}

    @functools.wraps(function)
    def run(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{member: given.pop(member) for member in members[name]})
        as_json, is_verdict = given.get("as_json", False), "wait" in given
        raise typer.Exit(guarded(lambda: function(**given), as_json=as_json, is_verdict=is_verdict))

    every = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*parameters.values(), *shared.values())]
    run.__signature__ = inspect.Signature(every)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in every}
    return run
