"""A real backlog, and a replica that can be put back to its start."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.measure import FBREPLAY, Cost, measure
from lab import Lab, files
from lab.config import Section
from lab.providers import local_provider
from lab.server import Server, build_template, clone_template

SCHEMA = (
    "CREATE TABLE ORDERS (ID INTEGER NOT NULL PRIMARY KEY, NUM INTEGER, NAME VARCHAR(20))",
    "CREATE TABLE ITEM (ID INTEGER NOT NULL PRIMARY KEY, ORDER_ID INTEGER, NAME VARCHAR(20))",
    "CREATE TABLE WIDE (ID INTEGER NOT NULL PRIMARY KEY, ORDER_ID INTEGER, TEXT VARCHAR(1000) CHARACTER SET ASCII)",
    "CREATE TABLE DOCUMENT (ID INTEGER NOT NULL PRIMARY KEY, ORDER_ID INTEGER, BODY BLOB SUB_TYPE BINARY)",
)
TABLES = ("ORDERS", "ITEM", "WIDE", "DOCUMENT")
_PATIENCE = 1_800


class Backlog:
    def __init__(self, lab: Lab, workload: Callable[[Lab], int | None], *, foreign_keys: bool) -> None:
        """The foreign keys are the replica's alone."""
        keys = [f"ALTER TABLE {table} ADD FOREIGN KEY (ORDER_ID) REFERENCES ORDERS" for table in TABLES[1:]]
        self.lab = lab.create(*SCHEMA, replica_only=keys if foreign_keys else ())
        lab.gfix("-write", "sync")  # Firebird's default, which the tests turn off
        lab.commit("INSERT INTO HEARTBEAT VALUES (0)")
        lab.wait_caught_up()
        lab.stop()
        self._control = lab.control_path.read_bytes()
        self._pristine = Path(shutil.copy(lab.replica_path, lab.root / "pristine"))
        lab.start()
        self.transaction = workload(lab)
        self.segments = lab.cut()
        self.size = sum(path.stat().st_size for path in self.segments)
        self._counts = self._count("primary")

    def _count(self, on: str) -> list[tuple]:
        return [self.lab.rows(f"SELECT COUNT(*), SUM(ID) FROM {table}", on)[0] for table in TABLES]

    def rewind(self, *, loop: bool = False, segments: int | None = None) -> None:
        """With `loop`, the server starts on the backlog within a second."""
        lab = self.lab
        lab.stop()
        shutil.rmtree(lab.state, ignore_errors=True)
        for path in lab.source.iterdir():
            path.unlink()
        lab.control_path.write_bytes(self._control)
        shutil.copy(self._pristine, lab.replica_path)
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
        self.rewind(loop=True)
        first, last = files.read_control(self.lab.control_path), files.sequence_of(self.segments[-1])
        start = self._when(lambda control: control != first)
        end = self._when(lambda control: (control.segment, control.offset) == (last, 0))
        self.check()
        return Cost(end - start)

    def _when(self, condition: Callable[[files.Control], bool]) -> float:
        deadline = time.perf_counter() + _PATIENCE
        while not ((control := files.read_control(self.lab.control_path)) and condition(control)):
            if time.perf_counter() > deadline:
                raise TimeoutError(f"The server has not got through the backlog; see {self.lab.log}")
            time.sleep(0.005)
        return time.perf_counter()

    def run(self, *arguments: object, expect: int = 0) -> Cost:
        return measure(*FBREPLAY, *arguments, "--config", self.lab.config, expect=expect, env=self.lab.environment)

    def apply(self, *options: object) -> Cost:
        self.rewind()
        cost = self.run("apply", "--yes", *options)
        if "--dry-run" not in options:
            self.check()
        return cost

    def check(self) -> None:
        if self._count("replica") != self._counts:
            raise RuntimeError("The replica does not have the primary's rows.")


@contextmanager
def backlog(
    folder: Path, engine: str, workload: Callable[[Lab], int | None], *, foreign_keys: bool = False
) -> Iterator[Backlog]:
    provider, template, root = local_provider(engine), folder / "template", folder / "lab"
    if not template.exists():
        template.mkdir()
        build_template(provider, template)
    clone_template(template, root)
    with provider.port() as port:
        lab = Lab(engine, Server(provider, root, port))
        try:
            yield Backlog(lab, workload, foreign_keys=foreign_keys)
        finally:
            lab.close()
            shutil.rmtree(root)
