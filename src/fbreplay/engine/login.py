"""Which database to open, and as whom. Importing this does not load the client library."""

import os
import re
import socket
from dataclasses import dataclass, field, replace
from pathlib import Path

_WITH_HOST = re.compile(r"\w+://|(\[[^\]]+\]|[^/\\:]{2,})(/[\w-]+)?:")


def names_host(database: str) -> bool:
    return bool(_WITH_HOST.match(database))


def holds_password(database: str) -> bool:
    """Is this `user:password@host:path`, as in a sync_replica line?"""
    return bool(re.match(r"[^/\\:@]{2,}:[^/\\].*@(\[[^\]]+\]|[^/\\:@]+)(/[\w-]+)?:", database, re.S))


def without_host(database: str) -> str:
    """The path or alias in a connection string."""
    if url := re.match(r"\w+://(?:[^/]+/(?=.))?(.*)", database, re.S):
        return url[1]
    found = _WITH_HOST.match(database)
    return database[found.end() :] if found else database


def _server(dsn: str) -> tuple[str, str]:
    """Its host and port. Both are empty for an embedded engine."""
    if not names_host(dsn):
        return "", ""
    address = dsn.removesuffix(without_host(dsn)).rpartition("://")[2].rstrip(":/")
    found = re.fullmatch(r"(\[.*\]|[^/:]*)[/:]?(.*)", address.lower())
    assert found
    is_here = found[1] in ("", "localhost", "127.0.0.1", "[::1]", socket.gethostname().lower())
    return "localhost" if is_here else found[1], found[2] or "3050"


@dataclass(frozen=True, slots=True, kw_only=True)
class Login:
    """A database and the user who opens it.

    A bare path or alias as `database` means the server on this machine, unless `embedded` is set."""

    database: str
    username: str = "SYSDBA"
    password: str | None = field(default=None, repr=False)
    role: str | None = None
    embedded: bool = False
    client_library: Path | None = None
    port: int | None = None
    """The local server's port, where it is not the default."""

    @property
    def dsn(self) -> str:
        if names_host(self.database):
            return self.database
        exists = os.path.exists(self.database)  # noqa: PTH110 - it never raises
        path = str(Path(self.database).absolute()) if exists else self.database
        return path if self.embedded else f"localhost{f'/{self.port}' if self.port else ''}:{path}"

    def is_on_the_server_of(self, other: "Login") -> bool:
        """False also if the two names of the hosts differ and cannot be told to mean this machine."""
        return _server(self.dsn) == _server(other.dsn)

    @property
    def server_port(self) -> str | None:
        """The port in the database's name, if it is not the default."""
        port = _server(self.dsn)[1]
        return None if port in ("", "3050") else port

    def beside(self, path: Path) -> "Login":
        """The same login, for another file on the same server."""
        return replace(self, database=self.dsn.removesuffix(without_host(self.dsn)) + str(path))

    def gfix(self, *options: str) -> list[str]:
        """The gfix command with these options for this database. It takes the password from ISC_PASSWORD."""
        return ["gfix", *options, "-user", self.username, self.dsn]
