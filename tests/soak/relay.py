"""One seed: the server applies the start of a workload, fbreplay the middle, and the server the rest."""

import json
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress

from firebird.driver import DatabaseError

from lab import Lab, files, wait_for
from soak.history import Reader, State, difference
from soak.workload import Workload, schema


class Relay:
    def __init__(self, lab: Lab, seed: int, steps: int) -> None:
        self._lab, self._delivered, self._errors = lab, 0, 0
        # Where segments end depends a little on the clock, so the choices that follow from it have their own stream.
        self._rng, rng = random.Random(f"relay {seed}"), random.Random(seed)
        self._rough = seed % 4 == 3
        """The server gets a stretch in which it can lose rows by itself."""
        lab.create(*schema(rng), buffer_size=rng.choice([200, 2_000, 50_000]), segment_size=rng.choice([2_000, 6_000]))
        workload = Workload(lab, rng)
        self._history, self.counts = workload.history, workload.counts
        workload.play(40, in_order=True)
        workload.flush()
        self._opening = self._cut()
        workload.play(steps)
        if not self._rough:
            workload.flush()
        self._middle = self._cut()
        workload.play(steps // 2 if self._rough else 40, in_order=not self._rough)
        workload.finish()
        self._last = self._cut()

    def _cut(self) -> int:
        segments = self._lab.cut()
        self._history.read(segments)
        return files.sequence_of(segments[-1])

    def run(self, kills: int = 0) -> None:
        self._errors = len(files.replica_errors(self._lab.log))  # the server may have met gfix during the set-up
        self._deliver(self._rng.randint(1, self._opening))
        self._server_gets_through()
        with self._lab.paused():
            while self.counts["kills"] < kills:
                assert self._delivered < self._middle, "The journal ran out before all of the kills had landed"
                share = (self._middle - self._delivered) // (kills - self.counts["kills"] + 3)
                self._apply(self._delivered + max(share, 1), kill=True)
            if not kills and self._delivered + 1 < self._middle:
                self._apply(self._rng.randrange(self._delivered + 1, self._middle))
            self._apply(self._middle)
            self._deliver(self._last)
            self._errors = len(files.replica_errors(self._lab.log))
        self._finish()

    def _deliver(self, last: int) -> None:
        self._lab.ship(range(self._delivered + 1, last + 1))
        self._delivered = last

    def _state(self) -> State:
        with self._lab.replica() as replica:
            return Reader(replica).state()

    def _apply(self, last: int, *, kill: bool = False) -> None:
        self._deliver(last)
        size = self._rng.choice([1, 1, 2] if kill else [1, 2, 5, 20, 2_500])
        command = ["apply", "--yes", "--batch-size", str(size), *["--reorder-fk"] * (self._rng.random() < 0.3)]
        killed = kill and self._kill(command)
        result = self._lab.json(*command, expect=None)
        self._check(result)
        if killed:
            assert "recover" in [decision["action"] for decision in result["decisions"]], result

    def _kill(self, command: list[str]) -> bool:
        """Wait until the run has passed a random transaction, and a random moment more. False if it got away."""
        lab, start = self._lab, _place(self._lab.control())
        ahead = sorted(end for end in self._history.ends.values() if start <= end and end[0] <= self._delivered)
        target, delay = self._rng.choice([start, *ahead[: len(ahead) * 3 // 4]]), self._rng.uniform(0, 0.03)
        if _fenced(lab.control()):
            return False  # a fence that an earlier run held would prove nothing about this one
        with subprocess.Popen(
            [sys.executable, "-m", "fbreplay", *command, "--config", lab.config],
            env=lab.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        ) as process:
            try:
                deadline = time.monotonic() + 60
                # A batch takes a few milliseconds, which is less than wait_for leaves between two looks.
                while _lives(process, 0.003) and not (_fenced(now := lab.control()) and _place(now) >= target):
                    assert time.monotonic() < deadline, "Waited 60 s for fbreplay to write"
                _lives(process, delay)
            finally:
                process.kill()
        run = json.loads((lab.state / "run.json").read_text()) if _fenced(lab.control()) else None
        landed = process.returncode == -signal.SIGKILL and run is not None and not run["waiting_for"]
        if run and landed and run["intent"]:
            committed = lab.rows(f"SELECT 1 FROM RDB$EXCEPTIONS WHERE RDB$MESSAGE = '{run['intent']['token']}'")
            self.counts[f"kills {'after' if committed else 'before'} the commit of the last intent"] += 1
        self.counts["kills" if landed else "kills that came too late"] += 1
        return landed

    def _check(self, result: dict) -> None:
        """Nothing is excused here: the replica is exactly what the primary was at the place that fbreplay reached."""
        assert result.get("outcome") in ("applied", "nothing_to_do", "incomplete"), result
        self.counts[f"runs {result['outcome']}"] += 1
        control, reached = self._lab.control(), (result["position"]["segment"], result["position"]["offset"])
        if result["outcome"] == "incomplete":
            assert result["waiting_for"], result
            assert all(self._history.ends[number][0] > self._delivered for number in result["waiting_for"]), result
        else:
            assert (reached, result["handed_back"]) == ((self._delivered, 0), True), result
        assert _fenced(control) != result["handed_back"], result
        self.counts["runs that left transactions open"] += bool(control.open)
        self.counts["runs that held the fence"] += _fenced(control)
        wrong = difference(self._state(), self._history.before(*reached))
        assert not wrong, f"After fbreplay's part, up to {reached}: {wrong}"
        held = self._lab.sequences()
        for name, drawn in self._lab.rows("SELECT SOURCE, MAX(N) FROM TALLY WHERE SOURCE IS NOT NULL GROUP BY 1"):
            assert held[name] >= drawn, f"Sequence {name} stands at {held[name]}, but a row has {drawn} from it"

    def _server_gets_through(self) -> bool:
        """False if it is stuck."""

        def finished() -> bool:
            control = files.read_control(self._lab.control_path)
            return bool(control and not _fenced(control) and _place(control) >= (self._delivered + 1, 0))

        wait_for(lambda: finished() or files.replica_errors(self._lab.log)[self._errors :], "the server to apply")
        return finished()

    def _finish(self) -> None:
        lab = self._lab
        through = self._server_gets_through()
        if self._rough and self._server_lost_rows():
            self.counts["seeds in which the server lost rows by itself"] += 1
            return
        if not through:
            self.counts["seeds in which the server stopped"] += 1
            remedies = lab.json("diagnose", expect=None)["remedies"]
            assert not remedies or remedies[0]["lossless"], remedies
            self._check(lab.run_remedy(remedies[0], None) if remedies else lab.json("apply", "--yes", expect=None))
        lab.assert_resumed()
        self.counts["seeds that ended equal"] += 1

    def _server_lost_rows(self) -> bool:
        """Asked before fbreplay writes again. No known fault of the server explains a wrong table with no key."""
        control = self._lab.control()
        if _fenced(control):
            return False
        try:
            state = self._state()
        except DatabaseError as error:
            if "BLOB not found" in str(error):
                return True
            raise
        # A failed replay of open transactions can move the server's position back within a finished segment.
        readings = [difference(state, self._history.before(control.segment, at)) for at in (control.offset, 0)]
        return all(readings) and any(not any("TALLY" in line for line in wrong) for wrong in readings)


def _lives(process: subprocess.Popen, seconds: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.returncode is None


def _place(control: files.Control) -> tuple[int, int]:
    return (control.segment, control.offset) if control.offset else (control.segment + 1, 0)


def _fenced(control: files.Control) -> bool:
    return control.version != 1
