"""A real backlog, and a replica that can be put back to its start."""

import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from bench.measure import FBREPLAY, Cost, measure, time_until
from lab import Lab, files, postgresql
from lab.config import Section
from lab.providers import local_provider
from lab.server import CREDENTIALS, Server, build_template, clone_template

SCHEMA = (
    "CREATE TABLE ORDERS (ID INTEGER NOT NULL PRIMARY KEY, NUM INTEGER, NAME VARCHAR(20))",
    "CREATE TABLE PRODUCT (ID INTEGER NOT NULL PRIMARY KEY, STOCK INTEGER, NAME VARCHAR(20))",
    """CREATE TABLE LINE (ID INTEGER NOT NULL PRIMARY KEY, ORDER_ID INTEGER REFERENCES ORDERS,
                          PRODUCT_ID INTEGER REFERENCES PRODUCT, QUANTITY INTEGER)""",
    "CREATE TABLE READING (SENSOR INTEGER, NUM INTEGER, NAME VARCHAR(20))",
    "CREATE TABLE ITEM (ID INTEGER NOT NULL PRIMARY KEY, ORDER_ID INTEGER, NAME VARCHAR(20))",
    "CREATE TABLE WIDE (ID INTEGER NOT NULL PRIMARY KEY, ORDER_ID INTEGER, TEXT VARCHAR(1000) CHARACTER SET ASCII)",
    "CREATE TABLE DOCUMENT (ID INTEGER NOT NULL PRIMARY KEY, ORDER_ID INTEGER, BODY BLOB SUB_TYPE BINARY)",
)
_CHILDREN = ("ITEM", "WIDE", "DOCUMENT")
_SUMS = {
    "ORDERS": "SUM(ID), SUM(NUM)",
    "PRODUCT": "SUM(ID), SUM(STOCK)",
    "LINE": "SUM(ID)",
    **dict.fromkeys(_CHILDREN, "SUM(ID)"),
}
_COUNTS = (
    *(f"SELECT COUNT(*), {sums} FROM {table} WHERE ID >= 0" for table, sums in _SUMS.items()),
    "SELECT COUNT(*), SUM(NUM) FROM READING",
)
"""The failing order and its product do not count."""
_FAILING_ORDER = ("INSERT INTO ORDERS VALUES (-1, 0, 'fails')", "INSERT INTO LINE VALUES (-1, -1, -1, 1)")
_PATIENCE = 1_800
Workload = Callable[[Lab], int | None]


class Backlog:
    def __init__(
        self,
        lab: Lab,
        workload: Workload,
        *,
        foreign_keys: bool = False,
        stuck: bool = False,
        before: Workload | None = None,
        on_replica: Sequence[str] = (),
    ) -> None:
        """The foreign keys are the replica's alone. What `before` writes is on the replica already.

        With `stuck`, the backlog begins with an order for a product that the replica has lost.
        The server is timed on a sound copy, which has that product. `on_replica` changes only the sound copy.
        """
        keys = [
            f"ALTER TABLE {table} ADD CONSTRAINT {table}_ORDER FOREIGN KEY (ORDER_ID) REFERENCES ORDERS"
            for table in _CHILDREN
        ]
        self.lab = lab.create(*SCHEMA, replica_only=keys if foreign_keys else ())
        lab.gfix("-write", "sync")  # Firebird's default, which the tests turn off
        lab.commit("INSERT INTO PRODUCT VALUES (-1, 0, 'lost')")
        if before:
            before(lab)
        self._wait_until_applied(lab.ship())
        lab.wait_caught_up()
        self._control = lab.control_path.read_bytes()
        self._pristine = self._save("pristine")
        if on_replica:
            lab.on_replica(*on_replica)
        self._sound = self._save("sound")
        if stuck:
            lab.on_replica("DELETE FROM PRODUCT WHERE ID = -1")
            self._pristine = self._save("pristine")
        self.failing = lab.commit(*_FAILING_ORDER) if stuck else None
        self.transaction = workload(lab)
        self.segments = lab.cut()
        self.size = sum(path.stat().st_size for path in self.segments)
        self._counts = self._count("primary")

    def _save(self, name: str) -> Path:
        self.lab.stop()
        copy = Path(shutil.copy(self.lab.replica_path, self.lab.root / name))
        self.lab.start()
        return copy

    def _count(self, on: str) -> list[tuple]:
        return [self.lab.rows(query, on)[0] for query in _COUNTS]

    def rewind(self, *, loop: bool = False, sound: bool = False, segments: int | None = None) -> None:
        """With `loop`, the server starts on the backlog within a second. With `sound`, nothing in it fails."""
        lab = self.lab
        lab.stop()
        shutil.rmtree(lab.state, ignore_errors=True)
        for path in lab.source.iterdir():
            path.unlink()
        lab.control_path.write_bytes(self._control)
        shutil.copy(self._sound if sound else self._pristine, lab.replica_path)
        os.sync()
        lab.restart(paused=not loop)
        for path in reversed(self.segments[:segments]):
            os.link(path, lab.source / path.name)

    def add_replicas(self, count: int) -> None:
        lab = self.lab
        lab.stop()
        for number in range(count):
            (source := lab.root / f"source{number}").mkdir()
            shutil.copy(lab.control_path, source)
            copy = Path(shutil.copy(self._pristine, lab.root / f"replica{number}.fdb"))
            with lab.config.open("a") as config:
                config.write(Section(copy, source=source).text())
        lab.start()

    def server(self) -> Cost:
        """From the server's first change of the control file to its last."""
        self.rewind(loop=True, sound=True)
        first = files.read_control(self.lab.control_path)
        start = self._when(lambda control: control != first)
        end = self._wait_until_applied(self.segments)
        self.check()
        return Cost(end - start)

    def _wait_until_applied(self, segments: list[Path]) -> float:
        last = files.sequence_of(segments[-1])
        return self._when(lambda control: (control.segment, control.offset) == (last, 0))

    def get_stuck(self) -> None:
        """Let the server run into the failing order, and log it. Then it stays idle, as between two of its tries."""
        self.rewind(loop=True)
        self.lab.wait_stuck()
        self.lab.stop()
        self.lab.restart(paused=True)

    def _when(self, condition: Callable[[files.Control], bool]) -> float:
        deadline = time.perf_counter() + _PATIENCE
        while not ((control := files.read_control(self.lab.control_path)) and condition(control)):
            if time.perf_counter() > deadline:
                raise TimeoutError(f"The server has not got through the backlog; see {self.lab.log}")
            time.sleep(0.005)
        return time.perf_counter()

    def command(self, *arguments: object) -> list[object]:
        return [*FBREPLAY, *arguments, "--config", self.lab.config]

    def run(self, *arguments: object, expect: int = 0) -> Cost:
        return measure(*self.command(*arguments), expect=expect, env=self.lab.environment)

    def apply(self, *options: object, sound: bool = False) -> Cost:
        self.rewind(sound=sound)
        cost = self.run("apply", "--yes", *options)
        if "--dry-run" not in options:
            self.check()
        return cost

    def skip(self) -> Cost:
        self.get_stuck()
        cost = self.run("apply", "--yes", "--skip", self.failing)
        self.check()
        return cost

    def diagnose(self) -> Cost:
        self.get_stuck()
        return self.run("diagnose", "--primary", self.lab.primary_dsn, expect=1)

    def first_word(self) -> Cost:
        """Until `diagnose` shows the failing row on a terminal."""
        self.get_stuck()
        return time_until(b"PRODUCT_ID = -1", *self.command("diagnose"), env=self.lab.environment)

    def repair(self) -> Cost:
        self.get_stuck()
        cost = self.run("repair", "--yes", "--primary", self.lab.primary_dsn)
        self.check()
        return cost

    def skip_all(self, count: int) -> Cost:
        """The workload's last transaction has started this many others."""
        self.rewind()
        return self.run("skip", *range(self.transaction + 1, self.transaction + count + 1), "--yes")

    def verify(self, expect: int = 0) -> Cost:
        return self.run("verify", "--primary", self.lab.primary_dsn, expect=expect)

    def to_postgresql(self, server: postgresql.Server) -> Cost:
        """Into a new database, which gets what the replica had before the backlog with no clock running."""
        lab = self.lab
        self.rewind(segments=0)
        database = server.new_database()
        export = [*FBREPLAY, "export", "-d", lab.primary_dsn, "--to", database.url]
        measure(*export, *set(lab.archive.iterdir()) - set(self.segments), env=lab.environment)
        cost = measure(*export, *self.segments, env=lab.environment)
        for query, counts in zip(_COUNTS, self._counts, strict=True):
            if counts[0] and database.rows(query) != [counts]:
                raise RuntimeError("PostgreSQL does not have the primary's rows.")
        database.drop()
        return cost

    def back_up(self) -> Cost:
        """`gbak -b` of the primary, over the same kind of connection as fbreplay's."""
        command = [*self.lab.server.command("gbak"), "-b", self.lab.primary_dsn, self.lab.root / "backup"]
        return measure(*command, env=os.environ | CREDENTIALS)

    def check(self) -> None:
        if self._count("replica") != self._counts:
            raise RuntimeError("The replica does not have the primary's rows.")


@contextmanager
def backlog(folder: Path, engine: str, workload: Workload, **options) -> Iterator[Backlog]:
    provider, template, root = local_provider(engine), folder / "template", folder / "lab"
    if not template.exists():
        template.mkdir()
        build_template(provider, template)
    clone_template(template, root)
    with provider.port() as port:
        lab = Lab(engine, Server(provider, root, port))
        try:
            yield Backlog(lab, workload, **options)
        finally:
            lab.close()
            shutil.rmtree(root)
