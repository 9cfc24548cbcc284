"""The measurements. Each yields lines of the report."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

from bench import workloads
from bench.backlog import Backlog
from bench.measure import Cost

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
    return Line(
        work, _seconds(cost), _seconds(baseline), f"{ratio:.2f} times as long", f"at most {times:g}", ratio <= times
    )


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

    def small(self) -> Iterator[Line]:
        count = self._sized(20_000)
        with self.make(partial(workloads.small_transactions, count=count)) as backlog:
            server, ours = self._best(backlog.server, backlog.apply)
        times = server.seconds / ours.seconds
        work = f"`apply`, {count:,} two-row transactions"
        yield Line(work, _seconds(ours), _seconds(server), f"{times:.1f} times as fast", "at least 5", times >= 5)

    def large(self) -> Iterator[Line]:
        rows = self._sized(1_000_000)
        with self.make(partial(workloads.large_transactions, rows=rows)) as backlog:
            runs = backlog.apply, partial(backlog.apply, "--dry-run"), partial(backlog.run, "export", *backlog.segments)
            server, applied, rehearsed, exported = self._best(backlog.server, *runs)
        yield at_most(f"`apply`, {rows:,} rows in large transactions", applied, server, 1.3)
        yield at_most("`apply --dry-run`, the same", rehearsed, server, 1.3)
        yield at_most("`export`, the same", exported, server, 2.5)

    def updates(self) -> Iterator[Line]:
        rows = self._sized(1_000_000)
        with self.make(partial(workloads.large_updates, rows=rows)) as backlog:
            server, applied = self._best(backlog.server, backlog.apply)
        yield at_most(f"`apply`, {rows:,} changes, four fifths of them updates", applied, server, 1.3)

    def growth(self) -> Iterator[Line]:
        for name, workload, options in (
            ("`apply`", workloads.small_transactions, ()),
            ("`apply --reorder-fk`", workloads.children_first, ("--reorder-fk",)),
        ):
            costs, count = [], self._sized(5_000)
            for size in (count, 10 * count):
                with self.make(partial(workload, count=size), foreign_keys=True) as backlog:
                    costs += self._best(partial(backlog.apply, *options))
            yield at_most(f"{name}, {10 * count:,} parents and children against {count:,}", costs[1], costs[0], 12)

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


CASES = ("small", "large", "updates", "growth", "transaction", "blob", "lost", "host")
