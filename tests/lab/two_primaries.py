"""A replica that two primaries feed, each through a source directory of its own."""

from collections.abc import Sequence

from lab import sql
from lab.config import Section, journal_settings
from lab.lab import Lab
from lab.server import Server
from lab.waiting import wait_for

_TABLE = "CREATE TABLE SECOND_FEED (N INTEGER)"  # no key, so a row applied twice shows


class TwoPrimaries(Lab):
    """The database "second" writes the table SECOND_FEED. Whatever says "primary" or "source" means the first feed."""

    def __init__(self, engine: str, server: Server, first_sequence: int = 0) -> None:
        super().__init__(engine, server, first_sequence)
        self.second_path = self.root / "second.fdb"
        self.second_dsn = self._dsn(self.second_path)
        self.second_journal = self.root / "second-journal"
        self.second_source = self.root / "second-source"
        self._second_rows = 0
        self._make_folders(self.second_journal, self.second_source)

    @property
    def where(self) -> tuple:
        return (*super().where, "--source-dir", self.source)

    def commit_on_second(self, *statements: str) -> int:
        """One transaction on the second primary, which archives it into its source directory. Returns its number."""
        with self._reader("second") as second:
            number = sql.run(second, *statements)
            second.commit()
        self._archive_journal("second", self.second_journal)
        return number

    def contents(self, on: str = "replica") -> dict[str, list[tuple]]:
        """Those of "primary" are the tables of both primaries: all that the replica should hold."""
        if on == "primary":
            return super().contents("primary") | super().contents("second")
        return super().contents(on)

    def assert_second_resumed(self) -> None:
        """Prove that the second feed goes on, and has brought each of its rows once."""
        self._second_rows += 1
        self.commit_on_second(f"INSERT INTO SECOND_FEED VALUES ({self._second_rows})")
        newest = f"SELECT 1 FROM SECOND_FEED WHERE N = {self._second_rows}"
        wait_for(lambda: self.rows(newest), "a fresh row of the second primary to reach the replica")
        assert self.contents("replica")["SECOND_FEED"] == self.contents("second")["SECOND_FEED"]

    def assert_resumed(self, equal: bool = True) -> None:
        self.assert_second_resumed()
        super().assert_resumed(equal)

    def _other_sections(self) -> list[Section]:
        second = Section(self.second_path, journal_settings(self.second_journal, self.second_source))
        return [*super()._other_sections(), second, Section(self.replica_path, source=self.second_source)]

    def _create_replica(self, replica_only: Sequence[str]) -> None:
        # The server holds the replica's one sequence against both feeds, so both must start from it.
        self._create_primary(self.second_path, [_TABLE])
        self._write_history("second", self.second_journal, self.second_source, "SECOND_FEED")
        super()._create_replica([_TABLE, *replica_only])
