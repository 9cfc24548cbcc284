"""The primary and the replica: making them, writing to them, reading them."""

import lzma
import re
import shutil
import signal
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from firebird.driver import Connection, Error, connect

from lab import sql
from lab.config import Section, journal_settings
from lab.empty import create_empty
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
        self.primary_dsn = self._dsn(self.primary_path)
        self.replica_dsn = self._dsn(self.replica_path)
        self._connections: list[Connection] = []
        self._kept: Connection | None = None
        self._shared: dict[str, Connection] = {}
        self.is_paused = False
        self._copies = 0
        self._make_folders(self.journal, self.archive, self.source)

    def create(
        self, *statements: str, replica_only=(), buffer_size=None, segment_size=None, dialect=3, charset="UTF8"
    ) -> Self:
        self._dialect = dialect
        self._configure(buffer_size, segment_size)
        self.start()
        heartbeat = "CREATE TABLE HEARTBEAT (ID INTEGER NOT NULL PRIMARY KEY)"
        self.guid = self._create_primary(self.primary_path, [heartbeat, *statements], charset)
        self.control_path = self.source / f"{{{str(self.guid).upper()}}}"
        self._create_replica(replica_only)
        return self

    def restore(self, folder: Path) -> Self:
        """Start from a saved lab: its two compressed databases, its source directory and its state directory."""
        self._dialect = 3
        self._configure(None, None)
        for database in (self.primary_path, self.replica_path):
            database.write_bytes(lzma.decompress((folder / f"{database.name}.xz").read_bytes()))
        shutil.copytree(folder / "source", self.source, dirs_exist_ok=True)
        shutil.copytree(folder / "state", self.state)
        (self.control_path,) = self.source.glob("{*}")
        self.guid = uuid.UUID(self.control_path.name)
        self.start()
        return self

    def physical_copy(self) -> Path:
        """Copy the primary as between `nbackup -L` and `nbackup -N`. The copy still needs its fix-up."""
        self._copies += 1
        copy = self.root / f"copy{self._copies}.fdb"
        self._copy_locked(self.primary_path, copy)
        return copy

    def replace_replica(self, copy: Path | None = None, *, keep_sequence: bool = True) -> None:
        """Put a physical copy, by default a fresh one, in the replica's place. This restarts the server.

        `keep_sequence` is nbackup's -SEQ. The control file and the source directory stay as they are.
        """
        copy = copy or self.physical_copy()
        self.stop()
        shutil.copyfile(copy, self.replica_path)
        self._fix_up(self.replica_path, keep_sequence)
        self.tool("gfix", "-replica", "read_only", self.replica_path)
        self.start()

    def primary_skips_a_segment(self) -> None:
        """Raise the sequence in the primary's header, so that one number is never issued. This restarts the server."""
        sequence = self.replication_sequence("primary")
        self.stop()
        with self.primary_path.open("r+b") as file:
            item = bytes([11, 8])
            file.seek(file.read(1024).index(item + sequence.to_bytes(8, "little")))
            file.write(item + (sequence + 1).to_bytes(8, "little"))
        self.start()

    def replication_sequence(self, on: str = "replica") -> int:
        """The sequence in the database's header."""
        return int(self.rows(_SEQUENCE, on)[0][0])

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
            self._write_to_replica(statements)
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
        """Fails at every error and warning of a full validation, but for orphan back versions.

        Firebird's garbage collector unlinks an old version of a row, and then frees it. A locked copy or a kill of the
        server can fall between the two, which wastes the version's space and harms no row.
        """
        done = self._gfix_alone("-v", "-full")
        report = done.stdout + done.stderr
        assert not report or _ONLY_ORPHAN_BACK_VERSIONS.fullmatch(report), report

    def start(self) -> None:
        if not self.is_paused:
            self.server.start()
            return
        # The server looks for replicas only as it starts, so the whole file can be back at once for fbreplay.
        whole = self.config.read_text()
        self.config.write_text(self._paused_config)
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
        self.is_paused = paused
        self.start()

    def _make_folders(self, *folders: Path) -> None:
        for folder in folders:
            folder.mkdir()
        self.server.account.own(*folders)

    def _configure(self, buffer_size: int | None, segment_size: int | None) -> None:
        sizes = {"journal_segment_size": segment_size, "buffer_size": buffer_size}
        primary = Section(self.primary_path, journal_settings(self.journal, self.archive) | sizes)
        sections = [primary, *self._other_sections()]
        self._paused_config = "".join(section.text(applying=False) for section in sections)
        self.config.write_text("".join(section.text() for section in sections))

    def _other_sections(self) -> list[Section]:
        """All of replication.conf but the primary's section."""
        return [Section(self.replica_path, source=self.source)]

    def _create_primary(self, path: Path, statements: Sequence[str], charset: str = "UTF8") -> uuid.UUID:
        """Create a database that publishes every table. Returns its GUID."""
        guid = create_empty(self.server, path, self._dialect, charset)
        with self._open(path) as primary:
            sql.commit_each(primary, *statements)
            sql.commit_each(primary, "ALTER DATABASE INCLUDE ALL TO PUBLICATION", "ALTER DATABASE ENABLE PUBLICATION")
        return guid

    def _create_replica(self, replica_only: Sequence[str]) -> None:
        self._copy_locked(self.primary_path, self.replica_path)
        self._fix_up(self.replica_path)
        if replica_only:
            self._write_to_replica(replica_only)
        self._set_replica_mode("read_only")

    def _write_to_replica(self, statements: Sequence[str]) -> None:
        with self.replica() as replica:
            sql.commit_each(replica, *statements)

    def _copy_locked(self, original: Path, copy: Path) -> None:
        with self._open(original) as connection:
            sql.commit_each(connection, "ALTER DATABASE BEGIN BACKUP")
            shutil.copy(original, copy)
            sql.commit_each(connection, "ALTER DATABASE END BACKUP")
        self.server.account.own(copy)

    def _fix_up(self, copy: Path, keep_sequence: bool = True) -> None:
        if keep_sequence:
            self.tool("nbackup", "-SEQ", "-F", copy)
        else:
            self.tool("nbackup", "-F", copy)

    def _dsn(self, path: Path) -> str:
        return f"{HOST}/{self.port}:{path}"

    def _open(self, path: Path) -> Connection:
        return self._connect(self._dsn(path), user=sql.USER, password=sql.PASSWORD, no_db_triggers=True)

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

    @contextmanager
    def _reader(self, on: str) -> Iterator[Connection]:
        """`on` is "primary", "replica", or the name of a set-up's further database."""
        if shared := self._shared.get(on):
            yield shared
            if shared.main_transaction.is_active():
                shared.rollback()
            return
        with self._open(getattr(self, f"{on}_path")) as connection:
            yield connection

    @contextmanager
    def _sharing_reader(self, on: str) -> Iterator[None]:
        """All reads of this database use one connection meanwhile. Connecting costs more than most queries."""
        with self._reader(on) as self._shared[on]:
            try:
                yield
            finally:
                del self._shared[on]

    def _alone(self, *statements: str) -> int:
        with self.primary(no_db_triggers=True) as primary:
            number = sql.run(primary, *statements)
            primary.commit()
        return number

    def _set_replica_mode(self, mode: str, path: Path | None = None) -> None:
        self._gfix_alone("-replica", mode, path=path)

    def _clear_replica(self) -> None:
        """End the attachments to the replica that would never go by themselves. As a rule there are none."""

    def _gfix_alone(self, *args: str, path: Path | None = None):
        """Run gfix between two of the apply loop's visits, since it needs the replica to itself."""

        def attempt():
            self._clear_replica()
            done = self.tool("gfix", *args, self._dsn(path or self.replica_path), check=False)
            if done.returncode == 0:
                return done
            assert any(sign in done.stderr for sign in _BUSY), done.stdout + done.stderr
            return None

        return wait_for(attempt, f"sole use of the replica for gfix {' '.join(args)}")


_BUSY = ("in use", "lock time-out", "secondary server attachments", "exclusive")
# Firebird counts nothing else as a record level warning (validation.cpp).
_ONLY_ORPHAN_BACK_VERSIONS = re.compile(r"Summary of validation errors\s+Number of record level warnings\s+: \d+\s*")
_SEQUENCE = "SELECT RDB$GET_CONTEXT('SYSTEM', 'REPLICATION_SEQUENCE') FROM RDB$DATABASE"
