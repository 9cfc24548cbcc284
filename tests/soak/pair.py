"""A primary and its replica, whose server applies segments only when it is given a turn."""

import random
from pathlib import Path

from firebird.driver import TPB, Isolation, TraAccessMode

from lab import Lab, files, sql, wait_for
from soak.reading import Reader
from soak.schema import Schema
from soak.timeline import Timeline
from soak.writer import Writer

_OLD_SNAPSHOT = TPB(isolation=Isolation.SNAPSHOT, access_mode=TraAccessMode.READ)
_VISITS = """SELECT MON$NEXT_ATTACHMENT, (SELECT COUNT(*) FROM MON$ATTACHMENTS
                                         WHERE MON$SYSTEM_FLAG = 0 AND MON$REMOTE_PROTOCOL IS NULL)
             FROM MON$DATABASE"""


class Pair:
    def __init__(self, lab: Lab, schema: Schema, rng: random.Random, story: list[str]) -> None:
        self.lab = lab
        self.story = story
        """All that has happened, in order, for the report of a failure."""
        self.writable = rng.random() < 0.6
        self._create(schema, rng)
        self._set_up_turns()
        self._primary_writer = Writer(lab.primary())
        self._primary_reader = Reader(lab.primary())
        self._replica = lab.replica(no_gc=True)  # reading must not clear away the stale index entries
        self._replica_writer = Writer(lab.replica(), any_refusal=True)
        self._old_reader = None
        self.reader = Reader(self._replica)
        self.timeline = Timeline(self._primary_reader.contents(self._primary_reader.fields()))
        self.undelivered: list[int] = []
        """Segments that the primary has archived, and that the replica has not been given."""
        self._delivered: set[int] = set()

    def _create(self, schema: Schema, rng: random.Random) -> None:
        self.story += [f"schema: {statement}" for statement in schema.statements]
        self.story += [f"schema of the replica alone: {statement}" for statement in schema.replica_statements]
        with (self.lab.root / "firebird.conf").open("a") as settings:
            settings.write("GCPolicy = cooperative\n")  # a background collector would keep a seed from repeating
        self.lab.create(
            *schema.statements,
            replica_only=schema.replica_statements,
            buffer_size=rng.choice([200, 50_000, 50_000]),
            segment_size=rng.choice([3_000, 50_000, 1_000_000]),
        )
        if self.writable:
            self.lab.gfix("-replica", "read_write")
            self.story.append("the replica is read-write")

    def _set_up_turns(self) -> None:
        """Make the server's source directory a link, which leads to an empty directory between its turns.

        A restart would stop the server too, but it would end the old reader. The server has read its section
        of replication.conf by now, so the file can name the real directory for fbreplay.
        """
        lab = self.lab
        self._link = lab.source
        self._empty = lab.root / "empty"
        self._empty.mkdir()
        lab.source = self._link.rename(lab.root / "delivered")
        lab.state = lab.root / "delivered.fbreplay"
        lab.control_path = lab.source / lab.control_path.name
        self._point_server_at(self._empty)
        settings = lab.config.read_text().replace(str(self._link), str(lab.source))
        # Segments that end by the clock would keep a seed from repeating.
        lab.config.write_text(settings.replace("journal_archive_timeout = 1\n", "journal_archive_timeout = 600\n"))

    def _point_server_at(self, directory: Path) -> None:
        draft = self.lab.root / "link"
        draft.symlink_to(directory)
        draft.replace(self._link)

    def commit(self, statements: list[str], *, published: bool = True) -> list[str]:
        """One transaction on the primary. Returns the statements that went in."""
        if published:
            number, done = self._primary_writer.commit(statements)
        else:
            number, done = self._commit_unpublished(statements)
        if not done:
            return done
        fields = self.timeline.latest.fields
        if any(statement.startswith(("CREATE", "ALTER")) for statement in done):
            fields = self._primary_reader.fields()
        self.timeline.record(number, self._primary_reader.contents(fields), published=published)
        kind = "transaction" if published else "UNPUBLISHED transaction"
        self.story += [f"{kind} {number}: {statement}" for statement in done]
        return done

    def _commit_unpublished(self, statements: list[str]) -> tuple[int, list[str]]:
        self._primary_writer.commit(["ALTER DATABASE DISABLE PUBLICATION"])
        outcome = self._primary_writer.commit(statements)
        self._primary_writer.commit(["ALTER DATABASE ENABLE PUBLICATION"])
        # On engine 4.0, an attachment that has seen publication off never journals again.
        self._primary_writer = Writer(self.lab.primary())
        return outcome

    def commit_on_replica(self, statements: list[str]) -> list[str]:
        _, done = self._replica_writer.commit(statements)
        self.story += [f"ON THE REPLICA: {statement}" for statement in done]
        return done

    def archive(self) -> None:
        segments = self.lab.cut()
        self.timeline.read(segments)
        for commit in self.timeline.commits:
            journalled = commit.transaction in self.timeline.ends
            assert journalled == commit.published or not commit.touched, f"Publication failed at {commit.transaction}"
        self.undelivered += map(files.sequence_of, segments)

    def deliver(self, withheld: int | None = None) -> None:
        """Deliver what has been archived. A segment that `--archive` has supplied meanwhile is not sent again."""
        control = files.read_control(self.lab.control_path)
        applied = control.segment if control else 0
        present = {files.sequence_of(path) for path in self.lab.source.glob("*.journal-*")}
        wanted = [number for number in self.undelivered if number > applied and number not in {withheld, *present}]
        self.lab.ship(wanted)
        self._delivered.update(wanted)
        self.undelivered = [number for number in self.undelivered if number == withheld]
        self.story.append(f"delivered segments {wanted}, withheld {self.undelivered}")

    def lose_undelivered(self, *, from_the_archive: bool) -> None:
        self.story.append(f"segments {self.undelivered} are lost{', from the archive too' * from_the_archive}")
        for path in self.lab.archive.iterdir():
            if from_the_archive and files.sequence_of(path) in self.undelivered:
                path.unlink()
        self.undelivered = []

    @property
    def last_delivered(self) -> int:
        return max(self._delivered)

    def give_server_a_turn(self) -> None:
        """Let the server's loop make one pass: it attaches, goes as far as it can, and detaches."""
        traces = self._server_traces()
        attachments, _ = self._visits()

        def has_come_and_gone() -> bool:
            has_worked = self._server_traces() != traces
            attachments_now, appliers = self._visits()
            # An error that repeats is not logged again. Then only the next pass shows that one has been made.
            return not appliers and (has_worked or attachments_now > attachments + 1)

        errors = len(files.replica_errors(self.lab.log))
        self._point_server_at(self.lab.source)
        wait_for(has_come_and_gone, "the server's loop to make a pass")
        self._point_server_at(self._empty)
        wait_for(has_come_and_gone, "the server's applier to detach")
        control = self.lab.control()
        self.story.append(f"the server went to {control.segment}:{control.offset}")
        for error in files.replica_errors(self.lab.log)[errors:][:1]:
            self.story.append(f"    {' '.join(error.partition('ERROR:')[2].split())}")

    def _server_traces(self) -> tuple[int, int, int]:
        """The position, and the number of errors in the log."""
        errors = len(files.replica_errors(self.lab.log))
        control = files.read_control(self.lab.control_path)
        # The server makes the control file before it attaches, with a position before the first segment.
        if control is None or control.segment < min(self._delivered):
            return 0, 0, errors
        return control.segment, control.offset, errors

    def _visits(self) -> tuple[int, int]:
        """The number of the replica's latest attachment, and how many appliers are attached."""
        (found,) = sql.query(self._replica, _VISITS)
        self._replica.commit()
        return found

    def has_heartbeat(self, id: int) -> bool:
        found = sql.query(self._replica, f"SELECT 1 FROM HEARTBEAT WHERE ID = {id}")
        self._replica.commit()
        return bool(found)

    @property
    def has_old_reader(self) -> bool:
        return self._old_reader is not None

    def open_old_reader(self) -> None:
        self._old_reader = self.lab.replica()
        self._old_reader.begin(_OLD_SNAPSHOT.get_buffer())
        self.story.append("an old reader begins on the replica")

    def close_old_reader(self) -> None:
        if self._old_reader:
            self._old_reader.close()
            self._old_reader = None
            self.story.append("the old reader ends")
