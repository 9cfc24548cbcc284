"""The options that name a replica, and the handling of errors, for every command."""

import functools
import getpass
import inspect
import sys
import uuid
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from fbreplay import __version__
from fbreplay.cli.help import Group
from fbreplay.cli.outcome import guarded
from fbreplay.engine.login import Login
from fbreplay.errors import InputError
from fbreplay.host import find_replica
from fbreplay.replica import Replica
from fbreplay.settings import read_password
from fbreplay.state.files import check_access
from fbreplay.system import system

_PRINTS_JSON = object()
"""Marks the annotation of the option that asks for JSON, so that an error is printed as JSON too."""


def option(*names: str, help: str, metavar: str | None = None, group: Group | None = None, **settings: Any) -> Any:
    settings.setdefault("show_default", False)
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel=group, **settings)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"fbreplay {__version__}")
        raise typer.Exit


Version = Annotated[bool, option("--version", "-z", callback=_show_version, is_eager=True, help="Show the version.")]
Json = Annotated[bool, option("--json", help="Print one JSON document; messages go to standard error."), _PRINTS_JSON]
JsonLines = Annotated[bool, option("--json", help="Print JSON Lines, one for each operation."), _PRINTS_JSON]
JsonEvents = Annotated[bool, option("--json", help="Print JSON Lines, one for each event."), _PRINTS_JSON]
JsonErrors = Annotated[
    bool, option("--json", help="Print errors as JSON too, and with --output or --to a summary."), _PRINTS_JSON
]
Yes = Annotated[bool, option("--yes", "-y", help="Do not ask before writing.")]
DryRun = Annotated[bool, option("--dry-run", help="Let the engine try the changes, then undo them.")]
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
StalledAfter = Annotated[
    float | None,
    option(
        "--stalled-after",
        metavar="SECONDS",
        min=0,
        help="Report a problem if a segment has waited this long to be archived, delivered or applied [600].",
    ),
]
Rewound = Annotated[
    bool | None,
    option(
        "--rewound/--not-rewound",
        help="Say whether the server has moved its position back over changes that the replica already has. "
        "Give this only if fbreplay cannot tell, and stops to ask for it.",
    ),
]


Archive = Annotated[
    Path | None,
    option(
        "--archive",
        group=Group.PRIMARY,
        metavar="DIR",
        help="A folder with copies of segments, such as the primary's archive.",
    ),
]


@dataclass(frozen=True)
class PrimaryOptions:
    """The options that name the primary."""

    primary: Annotated[
        str | None,
        option("--primary", group=Group.PRIMARY, metavar="DSN", help="The primary database. fbreplay only reads it."),
    ] = None
    primary_username: Annotated[
        str | None,
        option(
            "--primary-username",
            group=Group.PRIMARY,
            metavar="NAME",
            help="The user on the primary, if not the same as on the replica.",
        ),
    ] = None
    primary_password_file: Annotated[
        Path | None,
        option(
            "--primary-password-file",
            group=Group.PRIMARY,
            metavar="FILE",
            help="A file with that user's password. Or set FBREPLAY_PRIMARY_PASSWORD.",
        ),
    ] = None

    def login(self, replica: Replica) -> Login | None:
        return replica.primary_login(self.primary, self.primary_username, self.primary_password_file)

    def given_login(self, replica: Replica) -> Login | None:
        """None if no option names the primary. A diagnosis then takes it from fbreplay.toml, and can do without it."""
        return None if self == PrimaryOptions() else self.login(replica)


@dataclass(frozen=True)
class Where:
    """The options that name a replica. Each field is an option of every command that takes a `Where`."""

    config: Annotated[
        Path | None, option("--config", group=Group.REPLICA, metavar="FILE", help="The server's replication.conf.")
    ] = None
    settings: Annotated[
        Path | None,
        option(
            "--settings",
            group=Group.REPLICA,
            metavar="FILE",
            help="A file with each replica's primary, archive and logins [fbreplay.toml beside replication.conf].",
        ),
    ] = None
    database: Annotated[
        str | None,
        option(
            "--database",
            "-d",
            group=Group.REPLICA,
            metavar="DSN",
            help="The replica; a bare path means the local server.",
        ),
    ] = None
    source_dir: Annotated[
        Path | None,
        option("--source-dir", group=Group.REPLICA, metavar="DIR", help="The replica's journal_source_directory."),
    ] = None
    log: Annotated[
        Path | None, option("--log", group=Group.REPLICA, metavar="FILE", help="replication.log; - is standard input.")
    ] = None
    state_dir: Annotated[
        Path | None,
        option(
            "--state-dir",
            group=Group.REPLICA,
            metavar="DIR",
            help="Where fbreplay keeps its decision log and quarantine [SOURCE_DIR.fbreplay].",
        ),
    ] = None
    source_guid: Annotated[
        uuid.UUID | None,
        option(
            "--source-guid",
            group=Group.REPLICA,
            metavar="GUID",
            help="The primary's GUID, if several feed this replica.",
        ),
    ] = None
    username: Annotated[
        str | None,
        option("--username", "-u", group=Group.LOGIN, metavar="NAME", help="The user [ISC_USER, or SYSDBA]."),
    ] = None
    password: Annotated[
        str | None,
        option(
            "--password",
            "-p",
            group=Group.LOGIN,
            metavar="TEXT",
            help="The password. Other users of this host can see it, so prefer ISC_PASSWORD.",
        ),
    ] = None
    password_file: Annotated[
        Path | None,
        option("--password-file", group=Group.LOGIN, metavar="FILE", help="A file whose first line is the password."),
    ] = None
    role: Annotated[str | None, option("--role", group=Group.LOGIN, metavar="NAME", help="The SQL role.")] = None
    embedded: Annotated[
        bool, option("--embedded", group=Group.LOGIN, help="Open the database file directly, with no server.")
    ] = False
    client_library: Annotated[
        Path | None,
        option("--client-library", group=Group.LOGIN, metavar="FILE", help="The Firebird client library to load."),
    ] = None

    def replica(self, *, connect: bool = True) -> Replica:

        found = find_replica(**self.keywords())
        login = found.login
        if connect and login and login.password is None and not login.embedded and system.is_terminal(sys.stdin):
            typed = getpass.getpass(f"Password for {login.username}: ")
            return replace(found, login=replace(login, password=typed or None))
        return found

    def state_directory(self) -> Path:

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

    def keywords(self) -> dict[str, Any]:
        """As `find_replica` takes them."""
        given = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "password_file"}
        if self.password_file and not self.password:
            given["password"] = read_password(self.password_file, "--password-file")
        return given


def command(function: Callable[..., int | None]) -> Callable[..., None]:
    """Make a command of a function. If it returns a number, that is a verdict, and becomes the exit code.

    A parameter whose type is a dataclass stands for an option for each of its fields. Errors become messages.
    """
    signature = inspect.signature(function)
    groups: dict[str, Any] = {}
    options = []
    for parameter in signature.parameters.values():
        if is_dataclass(parameter.annotation):
            groups[parameter.name] = parameter.annotation
        else:
            options.append(parameter)
    for group in groups.values():
        options += inspect.signature(group).parameters.values()
    json_options = [each.name for each in options if _PRINTS_JSON in get_args(each.annotation)]

    @functools.wraps(function)
    def run(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        as_json = any(given[name] for name in json_options)
        is_verdict = signature.return_annotation is int
        raise typer.Exit(guarded(lambda: function(**given), as_json=as_json, is_verdict=is_verdict))

    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in options]
    run.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in keywords}
    return run
