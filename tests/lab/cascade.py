"""A replica whose own journal feeds a third database, "downstream".

The middle database has one header field for two sequences: that of the copy which it was made from, and that of its
own journal. Each segment that it writes moves the field. The apply loop reads the field whenever it attaches, and
takes a change for a replaced database: it goes on from that number, and drops segments without applying them. Left
alone, a cascade thus works only while the middle database writes exactly one segment for each that it receives.

Here the delivery of segments keeps the cascade working. When the loop has nothing left to do, the delivery first
writes the database's sequence into the control file. Two limits remain:

- The loop must be that of 4.0.6 or later. An older one deletes all segments up to the sequence in any case.
- The replica stays stuck only if the loop journals nothing in the pass that fails. So the failing transaction must be
  small, and the first of its delivery. Otherwise the loop's next pass drops the backlog.

Before 5.0.4, the loop leaves an idle attachment to the middle database behind after each pass that wrote to it.
"""

from collections.abc import Sequence
from pathlib import Path

from lab import files, sql
from lab.config import Section
from lab.replication import APPLIERS
from lab.server import Server
from lab.standby import Standby
from lab.waiting import wait_for


class Cascade(Standby):
    def __init__(self, engine: str, server: Server, first_sequence: int = 0) -> None:
        super().__init__(engine, server, first_sequence)
        self.downstream_path = self.root / "downstream.fdb"
        self.downstream_dsn = self._dsn(self.downstream_path)

    @property
    def where(self) -> tuple:
        return (*super().where, "--source-dir", self.source)

    def on_replica(self, *statements: str) -> None:
        """Such a change is not journalled, so the downstream database gets it in the same way."""
        self._set_replica_mode("read_write", self.downstream_path)
        with self._reader("downstream") as downstream:
            sql.commit_each(downstream, *statements)
        self._set_replica_mode("read_only", self.downstream_path)
        super().on_replica(*statements)

    def assert_resumed(self, equal: bool = True) -> None:
        """The downstream database must equal the replica, even where the replica differs from the primary."""
        super().assert_resumed(equal)
        beat = f"SELECT 1 FROM HEARTBEAT WHERE ID = {self._heartbeats}"
        wait_for(lambda: self.rows(beat, "downstream"), "a fresh row to reach the downstream database")
        assert self.contents("downstream") == self.contents("replica")
        assert self.rows(_EXCEPTIONS, "downstream") == self.rows(_EXCEPTIONS, "replica")

    def _own_settings(self) -> dict[str, object]:
        settings = super()._own_settings()
        if self.engine == "5.0":  # engine 4.0 has no such setting, and always passes changes on
            settings["cascade_replication"] = "true"
        return settings

    def _other_sections(self) -> list[Section]:
        return [*super()._other_sections(), Section(self.downstream_path, source=self.own_archive)]

    def _create_replica(self, replica_only: Sequence[str]) -> None:
        super()._create_replica(replica_only)
        self._copy_locked(self.replica_path, self.downstream_path)
        self._fix_up(self.downstream_path)

    def _deliver(self, staged: list[Path]) -> list[Path]:
        if staged and self._backlog_is_empty():
            self._wait_idle()
            files.write_database_sequence(self.control_path, self.replication_sequence())
        return super()._deliver(staged)

    def _wait_idle(self) -> None:
        """Leaked attachments look like a busy loop. But the loop ends its pass right after it frees this lock."""
        if self.control_path.exists():
            wait_for(lambda: not files.is_locked(self.control_path), "the control file's lock to be free")

    def _clear_replica(self) -> None:
        with self._reader("replica") as replica:
            sql.commit_each(replica, f"DELETE FROM {APPLIERS}")

    def _backlog_is_empty(self) -> bool:
        control = files.read_control(self.control_path)
        if control is None or control.version != 1:
            return False
        return (control.segment, control.offset) == (max(self._shipped), 0)


_EXCEPTIONS = "SELECT RDB$EXCEPTION_NAME, RDB$MESSAGE FROM RDB$EXCEPTIONS ORDER BY 1"
