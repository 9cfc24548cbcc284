"""The measurements. Each yields lines of the report."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench import workloads
from bench.backlog import Backlog
from bench.measure import Cost
from lab.postgresql import running_server

_MEMORY_LIMIT = 150


@dataclass(frozen=True)
class Line:
    work: str
    cost: str
    baseline: str
    result: str
    target: str
    met: bool


def at_most(work: str, cost: Cost, baseline: Cost, times: float) -> Line:
    ratio = cost.seconds / baseline.seconds
    result = f"{ratio:.3g} times as long" + (f", {cost.megabytes:.0f} MB" if cost.megabytes else "")
    met = ratio <= times and cost.megabytes < _MEMORY_LIMIT
    return Line(work, _seconds(cost), _seconds(baseline), result, f"at most {times:g}", met)


def memory(work: str, cost: Cost) -> Line:
    return Line(
        work, _seconds(cost), "", f"{cost.megabytes:.0f} MB", f"under {_MEMORY_LIMIT}", cost.megabytes < _MEMORY_LIMIT
    )


def _seconds(cost: Cost) -> str:
    return f"{cost.seconds:.2f} s"


@dataclass(frozen=True)
class Cases:
    make: Callable[..., AbstractContextManager[Backlog]]
    scale: float
    repeats: int

    def _sized(self, count: int) -> int:
        return max(10, int(count * self.scale))

    def _best(self, *runs: Callable[[], Cost], times: int = 1) -> list[Cost]:
        """They take turns, so that a slow spell of the machine hits them alike."""
        rounds = [[run() for run in runs] for _ in range(self.repeats * times)]
        return [min(costs) for costs in zip(*rounds, strict=True)]

    def orders(self) -> Iterator[Line]:
        count = self._sized(8_000)
        with self.make(partial(workloads.orders, count=10), before=workloads.products, stuck=True) as backlog:
            (few,) = self._best(backlog.first_word)
        with self.make(partial(workloads.orders, count=count), before=workloads.products, stuck=True) as backlog:
            runs = backlog.server, backlog.skip, backlog.first_word, backlog.diagnose, backlog.repair
            server, skipped, first_word, diagnosed, repaired = self._best(*runs)
        yield at_most(f"`apply --skip`, {count:,} orders, against the server", skipped, server, 0.15)
        yield at_most("`diagnose` until the failing row is shown, against 10 orders", first_word, few, 2)
        yield at_most("`diagnose --primary`, against `apply --skip`", diagnosed, skipped, 1.2)
        yield at_most("`repair`, against `apply --skip`", repaired, skipped, 1.5)

    def small(self) -> Iterator[Line]:
        count = self._sized(20_000)
        with self.make(partial(workloads.small_transactions, count=count), stuck=True) as backlog:
            server, skipped = self._best(backlog.server, backlog.skip)
        yield at_most(f"`apply --skip`, {count:,} two-row transactions, against the server", skipped, server, 0.125)

    def large(self) -> Iterator[Line]:
        rows = self._sized(1_000_000)
        with self.make(partial(workloads.large_transactions, rows=rows), stuck=True) as backlog:
            rehearse = partial(backlog.apply, "--dry-run", "--skip", backlog.failing)
            export = partial(backlog.run, "export", *backlog.segments)
            server, skipped, rehearsed, exported = self._best(backlog.server, backlog.skip, rehearse, export)
        yield at_most(f"`apply --skip`, {rows:,} inserts, against the server", skipped, server, 1.3)
        yield at_most("The same with `--dry-run`", rehearsed, server, 1.3)
        yield at_most("`export` of the same", exported, server, 2.5)

    def updates(self) -> Iterator[Line]:
        rows = self._sized(1_000_000)
        with self.make(partial(workloads.large_updates, rows=rows), stuck=True) as backlog:
            server, skipped = self._best(backlog.server, backlog.skip)
        work = f"`apply --skip`, {rows // 5:,} inserts and {rows // 5 * 4:,} updates of them, against the server"
        yield at_most(work, skipped, server, 1.3)

    def postgresql(self) -> Iterator[Line]:
        """PostgreSQL syncs its commits, as the replica does."""
        orders, small, rows = self._sized(8_000), self._sized(20_000), self._sized(1_000_000)
        journals = (
            (f"{orders:,} orders", partial(workloads.orders, count=orders), workloads.products),
            (f"{small:,} two-row transactions", partial(workloads.small_transactions, count=small), None),
            (f"{rows:,} inserts", partial(workloads.large_transactions, rows=rows), None),
            (f"{rows // 5:,} inserts and {rows // 5 * 4:,} updates", partial(workloads.large_updates, rows=rows), None),
        )
        with tempfile.TemporaryDirectory() as folder, running_server(Path(folder), fsync=True) as target:
            for what, workload, before in journals:
                with self.make(workload, before=before) as backlog:
                    server, exported = self._best(backlog.server, partial(backlog.to_postgresql, target))
                yield at_most(f"`export` to PostgreSQL, {what}, against the server", exported, server, 1)

    def verify(self) -> Iterator[Line]:
        rows = self._sized(500_000)
        filled = partial(workloads.large_transactions, rows=rows)
        spoil = ["UPDATE ORDERS SET NAME = 'differs' WHERE MOD(ID, 1000) = 7"]
        with self.make(workloads.heartbeat, before=filled, on_replica=spoil) as backlog:
            backlog.server()
            backed_up, verified = self._best(backlog.back_up, partial(backlog.verify, expect=1))
        yield at_most(f"`verify`, {rows:,} rows, one in 1,000 differs, against `gbak -b`", verified, backed_up, 3)
        count = self._sized(200)
        with self.make(workloads.heartbeat, before=partial(workloads.small_tables, count=count)) as backlog:
            backlog.server()
            (cost,) = self._best(backlog.verify)
        yield memory(f"`verify`, {count:,} tables of one row", cost)

    def remedies(self) -> Iterator[Line]:
        """The baseline applies the same rows to a replica that has no foreign key, or has a key."""
        count = self._sized(50_000)
        for how, workload in (
            ("each in a transaction", workloads.children_first),
            ("in one", workloads.all_children_first),
        ):
            unkeyed = ["ALTER TABLE ITEM DROP CONSTRAINT ITEM_ORDER"]
            with self.make(partial(workload, count=count), foreign_keys=True, on_replica=unkeyed) as backlog:
                plain, reordered = self._best(
                    partial(backlog.apply, sound=True), partial(backlog.apply, "--reorder-fk")
                )
            yield at_most(f"`--reorder-fk`, {count:,} children first, {how}, against `apply`", reordered, plain, 5)
        keyed = ["CREATE UNIQUE INDEX BY_SENSOR ON READING (SENSOR)"]
        filled = partial(workloads.readings, count=count)
        with self.make(workloads.corrected_readings, before=filled, on_replica=keyed) as backlog:
            runs = partial(backlog.apply, sound=True), partial(backlog.apply, "--match-all-columns")
            plain, matched = self._best(*runs)
        yield at_most(f"`--match-all-columns`, {count:,} updates, against `apply`", matched, plain, 5)

    def skips(self) -> Iterator[Line]:
        """Every transaction of the backlog is skipped."""
        costs = []
        count = self._sized(400)
        for size in (count, 10 * count):
            with self.make(partial(workloads.small_transactions, count=size)) as backlog:
                costs += self._best(partial(backlog.skip_all, size))
        yield at_most(f"`skip` of {10 * count:,} transactions, against {count:,}", costs[1], costs[0], 12)

    def transaction(self) -> Iterator[Line]:
        with self.make(partial(workloads.one_huge_transaction, size=self._sized(10**9)), foreign_keys=True) as backlog:
            yield self._monitoring(backlog)
            yield from self._memory(backlog, f"a transaction of {backlog.size / 1e9:.2f} GB")

    def blob(self) -> Iterator[Line]:
        with self.make(partial(workloads.one_huge_blob, size=self._sized(5 * 10**8)), foreign_keys=True) as backlog:
            yield from self._memory(backlog, f"a blob of {backlog.size / 1e6:.0f} MB")

    def lost(self) -> Iterator[Line]:
        """Every segment is lost, so `resync` must bring every row. A second one only compares."""
        for rows in (self._sized(10_000), self._sized(100_000)):
            with self.make(partial(workloads.large_transactions, rows=rows)) as backlog:
                backlog.rewind(segments=0)
                resync = partial(backlog.run, "resync", "--primary", backlog.lab.primary_dsn, "--yes")
                yield memory(f"`resync`, {rows:,} rows, all of them lost", resync())
                backlog.check()
                yield memory(f"`resync`, {rows:,} rows, all of them equal", resync())

    def host(self) -> Iterator[Line]:
        """Each replica is a copy with a source directory of its own, and `status` connects to each."""
        count = self._sized(100)
        with self.make(partial(workloads.small_transactions, count=1)) as backlog:
            backlog.add_replicas(count - 1)
            (cost,) = self._best(partial(backlog.run, "status"))
        yield Line(f"`status`, {count:,} replicas", _seconds(cost), "", "", "under 5 s", cost.seconds < 5)

    def _memory(self, backlog: Backlog, what: str) -> Iterator[Line]:
        backlog.rewind()
        yield memory(f"`diagnose`, {what}", backlog.run("diagnose", expect=1))
        yield memory(f"`skip`, {what}", backlog.run("skip", backlog.transaction, "--yes"))
        yield memory(f"`apply --reorder-fk`, {what}", backlog.apply("--reorder-fk"))
        yield memory(f"`print -R`, {what}", backlog.run("print", "-R", *backlog.segments))
        yield memory(f"`export`, {what}", backlog.run("export", "--max-blob", 1_000, *backlog.segments))

    def _monitoring(self, backlog: Backlog) -> Line:
        """The log's only error is at its start, as far from its end as can be."""
        lab, costs = backlog.lab, []
        head = f"\nhost (replica) {time.ctime()}\n\tDatabase: {lab.replica_path}\n"
        error = head + "\tERROR: Table GONE is not found\n\tAt segment 2, offset 48\n"
        noise = (head + "\tVERBOSE: No new segments found, suspending for 1 seconds\n") * 1_000
        for segments, size in ((None, self._sized(10**9)), (1, 0)):
            backlog.rewind(segments=segments)
            with lab.log.open("w") as log:
                log.writelines([error, *[noise] * (size // len(noise))])
            costs += self._best(partial(backlog.run, "diagnose", "--no-probe", expect=1), times=3)
        return at_most(
            f"`diagnose --no-probe`, {backlog.size / 1e9:.2f} GB of backlog, a log of {self.scale:g} GB", *costs, 2
        )


CASES = (
    "orders",
    "small",
    "large",
    "updates",
    "postgresql",
    "verify",
    "remedies",
    "skips",
    "transaction",
    "blob",
    "lost",
    "host",
)
