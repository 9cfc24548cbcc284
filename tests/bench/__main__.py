"""Make real journals, and time whole commands beside their baselines. docs/performance.md has the method."""

import argparse
import os
import platform
import sys
import tempfile
from functools import partial
from pathlib import Path

from bench.backlog import backlog
from bench.cases import CASES, Cases
from fbreplay.engine import client


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)} (default: all)")
    parser.add_argument("--engine", choices=("4.0", "5.0"), default="4.0")
    parser.add_argument("--scale", type=float, default=1, help="multiply every size by this (default: 1)")
    parser.add_argument("--repeats", type=int, default=3, help="take the best of so many (default: 3)")
    parser.add_argument("--folder", type=Path, help="where to work; it needs 6 GB (default: the temporary folder)")
    given = parser.parse_args()
    if set(given.cases) - set(CASES) or given.scale <= 0 or given.repeats < 1:
        parser.error(f"the cases are {', '.join(CASES)}; --scale and --repeats must be above 0")
    client.load()
    print(f"Engine {given.engine}, Python {platform.python_version()}, {os.cpu_count()} cores, {platform.machine()}\n")
    print("| Work | fbreplay | Baseline | Result | Target | Met |\n|---|---|---|---|---|---|", flush=True)
    missed = 0
    with tempfile.TemporaryDirectory(prefix="fbreplay-bench-", dir=given.folder) as folder:
        cases = Cases(partial(backlog, Path(folder).resolve(), given.engine), given.scale, given.repeats)
        for line in (line for name in given.cases or CASES for line in getattr(cases, name)()):
            cells = line.work, line.cost, line.baseline, line.result, line.target, "yes" if line.met else "no"
            print(f"| {' | '.join(cells)} |", flush=True)
            missed += not line.met
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
