"""The primary and the replica: making them, writing to them, reading them."""

import shutil
import signal
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from firebird.driver import Connection, Error, connect

from lab import sql
from lab.ports import HOST
from lab.server import Server
from lab.waiting import wait_for


class Databases:
    def __init__(self, engine: str, server: Server) -> None:
        self.engine = engine
        self.server = server
        self.root = root = server.root
        self.port = server.port
        self.journal, self.archive, self.source = root / "journal", root / "archive", root / "source"
        self.state = Path(f"{self.source}.fbreplay")
        self.config, self.log = root / "replication.conf", root / "replication.log"
        self.primary_path, self.replica_path = root / "primary.fdb", root / "replica.fdb"
        self.primary_dsn = f"{HOST}/{self.port}:{self.primary_path}"
        self.replica_dsn = f"{HOST}/{self.port}:{self.replica_path}"
        self._connections: list[Connection] = []
        self._kept: Connection | None = None
        self._paused = False
        for folder in (self.journal, self.archive, self.source):
            folder.mkdir()

    def create(
        self, *statements: str, replica_only=(), buffer_size=None, segment_size=None, dialect=3, charset="UTF8"
    ) -> Self:
        self._dialect = dialect
        self._configure(buffer_size, segment_size)
        self.start()
        creation = f"SET SQL DIALECT {dialect}; CREATE DATABASE '{self.primary_dsn}' DEFAULT CHARACTER SET {charset};\n"
        self.tool("isql", "-q", "-b", stdin=creation)
        self.tool("gfix", "-write", "async", self.primary_dsn)  # tests kill processes, never the machine
        with self.primary() as primary:
            sql.commit_each(primary, "CREATE TABLE HEARTBEAT (ID INTEGER NOT NULL PRIMARY KEY)", *statements)
            sql.commit_each(primary, "ALTER DATABASE INCLUDE ALL TO PUBLICATION", "ALTER DATABASE ENABLE PUBLICATION")
            self.guid = uuid.UUID(sql.query(primary, "SELECT MON$GUID FROM MON$DATABASE")[0][0])
        self.control_path = self.source / f"{{{str(self.guid).upper()}}}"
        shutil.copy(self.primary_path, self.replica_path)
        if replica_only:
            with self.replica() as replica:
                sql.commit_each(replica, *replica_only)
        self._set_replica_mode("read_only")
        return self

    def primary(self, user: str = sql.USER, password: str = sql.PASSWORD, **options) -> Connection:
        return self._connect(self.primary_dsn, user=user, password=password, **options)

    def replica(self, user: str = sql.USER, password: str = sql.PASSWORD, **options) -> Connection:
        return self._connect(self.replica_dsn, user=user, password=password, **options)

    def commit(self, *statements: str) -> int:
        """One transaction on the primary. Returns its number."""
        self._kept = self._kept or self.primary()
        try:
            number = sql.run(self._kept, *statements)
            self._kept.commit()
        except Error:
            self._kept.rollback()
            raise
        return number

    def unpublished(self, *statements: str) -> int:
        """One transaction on the primary that never reaches the journal."""
        self._alone("ALTER DATABASE DISABLE PUBLICATION")
        try:
            return self._alone(*statements)
        finally:
            self._alone("ALTER DATABASE ENABLE PUBLICATION")

    def on_replica(self, *statements: str) -> None:
        """Change the replica behind the primary's back. The test's own connections to it must be closed."""
        self._set_replica_mode("read_write")
        try:
            with self.replica() as replica:
                sql.commit_each(replica, *statements)
        finally:
            self._set_replica_mode("read_only")

    def rows(self, query: str, on: str = "replica") -> list[tuple]:
        with self._reader(on) as connection:
            return sql.query(connection, query)

    def contents(self, on: str = "replica") -> dict[str, list[tuple]]:
        with self._reader(on) as connection:
            return sql.contents(connection)

    def sequences(self, on: str = "replica") -> dict[str, int]:
        with self._reader(on) as connection:
            return sql.sequences(connection)

    def tool(self, name: str, *args: object, stdin: str | None = None, check: bool = True):
        return self.server.tool(name, *args, stdin=stdin, check=check)

    def gfix(self, *args: object, check: bool = True):
        return self.tool("gfix", *args, self.replica_dsn, check=check)

    def validate(self) -> None:
        done = self._gfix_alone("-v", "-full")
        assert "error" not in (done.stdout + done.stderr).lower(), done.stdout + done.stderr

    def start(self) -> None:
        if not self._paused:
            self.server.start()
            return
        # The server looks for replicas only as it starts, so the whole file can be back at once for fbreplay.
        whole = self.config.read_text()
        self.config.write_text(self._primary_section)
        try:
            self.server.start()
        finally:
            self.config.write_text(whole)

    def stop(self) -> None:
        """Close the test's connections, which rolls their work back, and shut the server down."""
        self._disconnect()
        self.server.stop()

    def kill(self) -> None:
        self.server.stop(signal.SIGKILL)
        self._disconnect()

    def close(self) -> None:
        try:
            self._disconnect()
        finally:
            self.kill()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Both databases are reachable, but the apply loop is off. Entering and leaving restart the server."""
        self.restart(paused=True)
        try:
            yield
        finally:
            self.restart(paused=False)

    def restart(self, paused: bool) -> None:
        self.stop()
        self._paused = paused
        self.start()

    def _configure(self, buffer_size: int | None, segment_size: int | None) -> None:
        self._primary_section = _section(
            self.primary_path,
            journal_directory=self.journal,
            journal_archive_directory=self.archive,
            journal_archive_timeout=1,
            journal_segment_count=10_000,
            journal_segment_size=segment_size,
            buffer_size=buffer_size,
        )
        replica = _section(
            self.replica_path, journal_source_directory=self.source, apply_idle_timeout=1, apply_error_timeout=1
        )
        self.config.write_text(self._primary_section + replica)

    def _connect(self, dsn: str, **options) -> Connection:
        connection = connect(dsn, **{"charset": "UTF8"} | options)
        if self._dialect == 1:
            connection._Connection__sql_dialect = 1  # the driver takes a dialect only from its global configuration
        self._connections.append(connection)
        return connection

    def _disconnect(self) -> None:
        self._kept = None
        while self._connections:
            with suppress(Error):
                self._connections.pop().close()

    def _reader(self, on: str) -> Connection:
        return {"primary": self.primary, "replica": self.replica}[on](no_db_triggers=True)

    def _alone(self, *statements: str) -> int:
        with self.primary(no_db_triggers=True) as primary:
            number = sql.run(primary, *statements)
            primary.commit()
        return number

    def _set_replica_mode(self, mode: str) -> None:
        self._gfix_alone("-replica", mode)

    def _gfix_alone(self, *args: str):
        """Run gfix between two of the apply loop's visits, since it needs the replica to itself."""

        def attempt():
            done = self.gfix(*args, check=False)
            if done.returncode == 0:
                return done
            assert any(sign in done.stderr for sign in _BUSY), done.stdout + done.stderr
            return None

        return wait_for(attempt, f"sole use of the replica for gfix {' '.join(args)}")


_BUSY = ("in use", "lock time-out", "secondary server attachments", "exclusive")


def _section(database: Path, **settings: object) -> str:
    lines = "".join(f"    {key} = {value}\n" for key, value in settings.items() if value is not None)
    return f"database = {database}\n{{\n{lines}}}\n"
