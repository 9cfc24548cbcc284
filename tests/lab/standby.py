"""A replica that is ready to be promoted: it has a journal of its own, and publication is on."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from lab import files, sql
from lab.config import Section, journal_settings
from lab.lab import Lab
from lab.server import Server


class Standby(Lab):
    """Engine 5.0 does not journal the rows that it applies, so the replica's sequence stays where the copy left it."""

    def __init__(self, engine: str, server: Server, first_sequence: int = 0) -> None:
        super().__init__(engine, server, first_sequence)
        self.own_journal = self.root / "own-journal"
        self.own_archive = self.root / "own-archive"
        self._make_folders(self.own_journal, self.own_archive)

    def write_own_segment(self) -> None:
        """Raise the replica's sequence with a write of its own, which leaves no row."""
        self._set_replica_mode("read_write", self.replica_path)
        with self._reader("replica") as replica:
            sql.commit_each(replica, "INSERT INTO HEARTBEAT VALUES (0)", "DELETE FROM HEARTBEAT WHERE ID = 0")
        self._archive_journal("replica", self.own_journal)
        self._set_replica_mode("read_only", self.replica_path)

    def _own_settings(self) -> dict[str, object]:
        return journal_settings(self.own_journal, self.own_archive)

    def _other_sections(self) -> list[Section]:
        return [Section(self.replica_path, self._own_settings(), self.source)]

    def _fix_up(self, copy: Path, keep_sequence: bool = True) -> None:
        """Also open the copy once, under a name that has no journal.

        The first attachment to a physical copy journals the end of the transactions that were open in it. That would
        move the sequence, and the server would then drop the first segment that the replica needs.
        """
        unlisted = copy.rename(self.root / "unlisted.fdb")
        super()._fix_up(unlisted, keep_sequence)
        self.tool("isql", "-q", "-b", "-nodbtriggers", unlisted)
        unlisted.rename(copy)

    def _write_to_replica(self, statements: Sequence[str]) -> None:
        """Publication is off meanwhile, since a write to the replica's own journal moves its sequence.

        The apply loop must wait, or what it applies would not be passed on.
        """
        with files.locked(self.control_path) if self._shipped else nullcontext():
            with self._reader("replica") as replica:
                sql.commit_each(replica, "ALTER DATABASE DISABLE PUBLICATION")
            try:
                super()._write_to_replica(statements)
            finally:
                with self._reader("replica") as replica:
                    sql.commit_each(replica, "ALTER DATABASE ENABLE PUBLICATION")
