"""A private PostgreSQL server on 127.0.0.1, for the tests and the benchmark of `export --to postgresql://`."""

import itertools
import re
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg

from lab.accounts import unprivileged_account
from lab.ports import HOST, reserved_port
from lab.waiting import wait_for

USER = "exporter"
PASSWORD = "quince-Zebra-7141"  # distinctive, so that a test can search any output for it


def find_programs() -> Path:
    """Return the folder of the newest packaged server, or else of the server on the PATH."""
    packaged = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), *Path("/usr").glob("pgsql-*/bin/initdb")]
    if packaged:
        return max(packaged, key=_version).parent
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    raise RuntimeError(
        "PostgreSQL's initdb is not in /usr/lib/postgresql/*/bin, in /usr/pgsql-*/bin or on the PATH. "
        "Run scripts/setup --dev, or install the PostgreSQL server."
    )


def _version(program: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", str(program))]


class Server:
    """One cluster in a folder. Its only role is the superuser USER, who must give PASSWORD."""

    def __init__(self, folder: Path, port: int, fsync: bool) -> None:
        self.port = port
        self.log = folder / "postgresql.log"
        self._folder = folder
        self._data = folder / "data"
        self._fsync = fsync
        self._programs = find_programs()
        self._process: subprocess.Popen | None = None
        self._numbers = itertools.count(1)
        # PostgreSQL refuses to run as root. Another account may need help to reach a folder that root has made.
        self._account = unprivileged_account()
        reachable = subprocess.run([*self._account.launcher(), "test", "-x", folder.parent]).returncode == 0
        self._launcher = self._account.launcher(reads_all=not reachable)

    def initialize(self) -> None:
        """Create the cluster's files."""
        password_file = self._folder / "password"
        password_file.write_text(PASSWORD)
        self._account.own(self._folder, password_file)
        process = self._launch(
            "initdb",
            f"--username={USER}",
            f"--pwfile={password_file}",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--no-locale",
            "--no-sync",
        )
        if process.wait() != 0:
            raise self._failure("initdb failed")

    def start(self) -> None:
        """Start the server unless it runs, and wait until it accepts connections."""
        if self._process is not None and self._process.poll() is None:
            return
        self._process = self._launch(
            "postgres",
            f"--listen_addresses={HOST}",
            f"--port={self.port}",
            "--unix_socket_directories=",
            f"--fsync={self._fsync}",
            "--timezone=UTC",
        )
        wait_for(self._accepts_connections, "PostgreSQL to accept connections")

    def stop(self) -> None:
        """Stop the server at once, without a checkpoint. The next start recovers as it does after a crash."""
        if self._process is None:
            return
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait(60)
        self._process = None

    def new_database(self) -> "Database":
        name = f"shop{next(self._numbers)}"
        Database(self, "postgres").execute(f"CREATE DATABASE {name}")
        return Database(self, name)

    def _launch(self, program: str, *options: str) -> subprocess.Popen:
        command = [*self._launcher, self._programs / program, "-D", self._data, *options]
        with self.log.open("ab") as log:
            return subprocess.Popen(command, cwd="/", stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def _accepts_connections(self) -> bool:
        if self._process.poll() is not None:
            raise self._failure("PostgreSQL ended while it was starting")
        try:
            Database(self, "postgres").connect().close()
        except psycopg.OperationalError:
            return False
        return True

    def _failure(self, what: str) -> RuntimeError:
        return RuntimeError(f"{what}. The end of {self.log}:\n{self.log.read_text(errors='replace')[-2000:]}")


class Database:
    """One database. `rows` and `execute` connect for each call, so they also work after a restart of the server."""

    def __init__(self, server: Server, name: str) -> None:
        self.server = server
        self.name = name
        self.password = PASSWORD
        self.url = f"postgresql://{USER}:{PASSWORD}@{HOST}:{server.port}/{name}"

    def connect(self) -> psycopg.Connection:
        return psycopg.connect(self.url, autocommit=True, connect_timeout=30)

    def rows(self, sql, parameters=None) -> list[tuple]:
        with self.connect() as connection:
            return connection.execute(sql, parameters).fetchall()

    def execute(self, sql) -> None:
        with self.connect() as connection:
            connection.execute(sql)

    def drop(self) -> None:
        """Drop the database, and end any session that is still connected to it."""
        Database(self.server, "postgres").execute(f"DROP DATABASE IF EXISTS {self.name} WITH (FORCE)")


@contextmanager
def running_server(folder: Path, *, fsync: bool = False) -> Iterator[Server]:
    """Run a new cluster in `folder`, which must be empty or missing. The caller removes the folder afterwards."""
    folder = Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    with reserved_port() as port:
        server = Server(folder, port, fsync)
        server.initialize()
        try:
            server.start()
            yield server
        finally:
            server.stop()
