"""Carrying segments to the replica, and watching what the server makes of them."""

import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

from lab import files, sql
from lab.databases import Databases
from lab.server import Server
from lab.waiting import wait_for

APPLIERS = "MON$ATTACHMENTS WHERE MON$SYSTEM_FLAG = 0 AND MON$REMOTE_PROTOCOL IS NULL AND MON$USER = 'SYSDBA'"
# Starting a physical backup switches the journal, two seconds sooner than the archive timeout would.
_SWITCH_JOURNAL = ("ALTER DATABASE BEGIN BACKUP", "ALTER DATABASE END BACKUP")


class Replication(Databases):
    def __init__(self, engine: str, server: Server, first_sequence: int = 0) -> None:
        """The primary writes `first_sequence` segments before the replica is copied from it."""
        super().__init__(engine, server)
        self.first_sequence = first_sequence
        self._archived: set[Path] = set()
        self._shipped: set[int] = set()
        self._errors_seen = 0
        self._heartbeats = 0

    def cut(self) -> list[Path]:
        """Get all that the primary has written into archived segments. Returns the new ones."""
        if self.server.mode == "Classic" and self._kept and self._awaits_archiving(self.journal):
            sql.commit_each(self._kept, *_SWITCH_JOURNAL)  # only a process that has written to it can switch it
        self._archive_journal("primary", self.journal)
        new = [path for path in self._spares() if path not in self._archived]
        self._archived.update(new)
        return new

    def ship(self, only: Collection[int] | None = None) -> list[Path]:
        """Copy the segments not yet shipped, or just these sequences, into the source directory."""
        self.cut()
        return self._copy(only)

    def withhold(self) -> list[int]:
        """Never ship the segments that wait now. They stay in the archive. Returns their sequences."""
        self.cut()
        sequences = sorted(set(map(files.sequence_of, self._spares())) - self._shipped)
        self._shipped.update(sequences)
        return sequences

    def lose(self) -> list[int]:
        """The same, and delete them from the archive too."""
        sequences = self.withhold()
        for path in self._spares():
            if files.sequence_of(path) in sequences:
                path.unlink()
        return sequences

    def ship_archived(self) -> list[Path]:
        """Ship what the primary has archived by itself, while it is being written to. The newest may not be whole."""
        self._archived.update(self._spares()[:-1])
        return self._copy(None)

    def _copy(self, only: Collection[int] | None) -> list[Path]:
        spares = {files.sequence_of(path): path for path in self._spares() if path in self._archived}
        wanted = sorted(spares.keys() - self._shipped if only is None else only)
        staged = [Path(shutil.copy(spares[sequence], self.root)) for sequence in wanted]
        self.server.account.own(*staged)
        delivered = self._deliver(staged)
        self._shipped.update(wanted)
        return delivered

    def _deliver(self, staged: list[Path]) -> list[Path]:
        return [path.rename(self.source / path.name) for path in staged]

    def control(self) -> files.Control:
        return wait_for(lambda: files.read_control(self.control_path), "the server to write the control file")

    def wait_stuck(self, text: str = "At segment") -> tuple[int, int] | None:
        """Wait for a new error with this text in the log. Returns the segment and offset that it names."""

        def new_error() -> str | None:
            errors = files.replica_errors(self.log)
            found = [entry for entry in errors[self._errors_seen :] if text in entry]
            if not found:
                return None
            self._errors_seen = len(errors)
            return found[-1]

        return files.logged_position(wait_for(new_error, f"a new error with {text!r} in replication.log"))

    def wait_caught_up(self) -> None:
        self.ship()
        last = max(self._shipped, default=0)

        def finished() -> bool:
            control = files.read_control(self.control_path)
            return control is not None and control.segment >= last and control.offset == 0

        if last:
            wait_for(finished, f"the replica to finish segment {last}")
        self._wait_idle()

    def assert_resumed(self, equal: bool = True) -> None:
        """Prove that the server's own loop goes on, and that the replica then equals the primary."""
        self._heartbeats += 1
        self.commit(f"INSERT INTO HEARTBEAT (ID) VALUES ({self._heartbeats})")
        self.ship()
        beat = f"SELECT 1 FROM HEARTBEAT WHERE ID = {self._heartbeats}"
        with self._sharing_reader("replica"):
            wait_for(lambda: self.rows(beat), "a fresh row to reach the replica")
            self._wait_idle()  # the row shows before the server has saved its place and deleted the segment
            if equal:
                self._assert_equal()

    def _assert_equal(self) -> None:
        with self._sharing_reader("primary"):
            assert self.contents("replica") == self.contents("primary")
            held = self.sequences("replica")
            behind = {name: value for name, value in self.sequences("primary").items() if held[name] < value}
            assert not behind, f"The replica's sequences {held} are behind the primary's {behind}"

    def _wait_idle(self) -> None:
        wait_for(lambda: not self.rows(f"SELECT 1 FROM {APPLIERS}"), "the server's applier to detach")

    def _create_replica(self, replica_only: Sequence[str]) -> None:
        self._write_history("primary", self.journal, self.archive, "HEARTBEAT")
        super()._create_replica(replica_only)

    def _write_history(self, on: str, journal: Path, archive: Path, table: str) -> None:
        """Bring a new primary's sequence to `first_sequence`, with segments that no replica needs."""
        for _ in range(self.first_sequence):
            with self._reader(on) as primary:
                sql.commit_each(primary, f"INSERT INTO {table} VALUES (0)", f"DELETE FROM {table}")
            self._archive_journal(on, journal)
            for segment in archive.iterdir():
                segment.unlink()

    def _archive_journal(self, on: str, journal: Path) -> None:
        if not self._awaits_archiving(journal):
            return
        with self._reader(on) as connection:
            sql.commit_each(connection, *_SWITCH_JOURNAL)
            wait_for(lambda: not self._awaits_archiving(journal), f"the {on} database to archive its journal")

    @staticmethod
    def _awaits_archiving(journal: Path) -> bool:
        return any(map(files.awaits_archiving, journal.iterdir()))

    def _spares(self) -> list[Path]:
        return sorted(self.archive.glob("*.journal-" + "[0-9]" * 9), key=files.sequence_of)
