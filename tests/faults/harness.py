"""A stuck replica whose right rows are known, and runs of fbreplay that meet a fault."""

import json
import signal
import subprocess
import tempfile
from collections import Counter
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from faults import driver
from lab import Lab, forked, wait_for
from lab.files import sequence_of

BEFORE_APPLY = "before fbreplay.repair.api.run_plan"
AFTER_BLOCKS = "after fbreplay.takeover.channel.Channel.send"
BEFORE_COMMIT = "before fbreplay.takeover.channel.Channel.commit"
AFTER_COMMIT = "after fbreplay.takeover.channel.Channel.commit"
BEFORE_UNDO = "before fbreplay.takeover.channel.Channel.abandon"
AWAITING_SEGMENTS = "after fbreplay.takeover.lag.Lag._take_arrivals"
DURABLE_STEPS = (
    BEFORE_COMMIT,
    AFTER_COMMIT,
    "after fbreplay.system.system.write_at",
    "before fbreplay.state.files.save_json",  # for a quarantine entry, its rows are written and its description is not
    "after fbreplay.state.files.replace",
    "after fbreplay.state.quarantine.Quarantine.confirm",
    "after fbreplay.state.decision_log.DecisionLog.append_records",
)
PREPARING = "after firebird.driver.core.create_meta_descriptors"
FREEING = "after firebird.driver.interfaces.iStatement.free"
FINALIZING = "before firebird.driver.core.Cursor.__del__"
KILL, PAUSE = ("send", "SIGKILL"), ("pause",)
SMALL_SEGMENTS = {"buffer_size": 2048, "segment_size": 4096}


@dataclass(frozen=True)
class Fault:
    """Do `action`, a function of driver.py and its arguments, the nth time that any of the points is passed.

    With `since`, the count begins at that point.
    """

    action: tuple
    points: tuple[str, ...]
    nth: int = 1
    since: str | None = None


def at(point: str, action: tuple, nth: int = 1, since: str | None = None) -> Fault:
    return Fault(action, (point,), nth, since)


class Run:
    """fbreplay, in the background."""

    def __init__(self, lab: Lab, args: tuple, faults: tuple[Fault, ...], pass_fds: tuple[int, ...]) -> None:
        folder = Path(tempfile.mkdtemp(prefix="run", dir=lab.root))
        self._report = folder / "fired"
        self._report.touch()
        lab.operator.own(folder, self._report)
        program = [*lab.python, driver.__file__, json.dumps([asdict(f) for f in faults])]
        self.process = subprocess.Popen(
            [str(word) for word in (*program, self._report, *args, *lab.where, "--json")],
            env=lab.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            pass_fds=pass_fds,
            start_new_session=True,
        )

    @property
    def fired(self) -> list[str]:
        return self._report.read_text().splitlines()

    def wait_fired(self, count: int = 1) -> "Run":
        wait_for(lambda: len(self.fired) >= count or self.process.poll() is not None, "the fault to fire")
        assert len(self.fired) >= count, self.process.communicate()
        return self

    def resume(self) -> "Run":
        self.process.stdin.write("\n")
        self.process.stdin.flush()
        return self

    def finish(self, expect: int | None = 0) -> dict | None:
        """Wait for the end, and return the JSON document if there is one."""
        output, self.messages = self.process.communicate(timeout=120)
        assert expect in (None, self.process.returncode), f"Exit {self.process.returncode}\n{output}{self.messages}"
        assert "Traceback" not in self.messages, self.messages
        return json.loads(output) if output else None


def killed_at(lab: Lab, args: tuple, step: int, points: tuple[str, ...] = DURABLE_STEPS) -> bool:
    """Kill a run at that step. False if it has fewer steps, and so has succeeded."""
    if lab.forks:
        with tempfile.NamedTemporaryFile(dir=lab.root) as report:
            kill = partial(driver.inject, points, step, KILL, report.name)
            done = forked.run([str(word) for word in (*args, *lab.where, "--json")], lab.environment, kill)
            code, messages, has_fired = done.returncode, done.stderr, bool(report.read())
    else:
        run = Run(lab, args, (Fault(KILL, points, step),), ())
        run.finish(None)
        code, messages, has_fired = run.process.returncode, run.messages, bool(run.fired)
    assert code == (-signal.SIGKILL if has_fired else 0) and "Traceback" not in messages, messages
    return has_fired


class Scene:
    """EVENT has no key, so a row applied twice shows. Only the replica wants a parent for each CHILD."""

    def __init__(self, lab: Lab, **options) -> None:
        self.lab = lab.create(
            "CREATE TABLE EVENT (N INTEGER, NOTE VARCHAR(4000))",
            "CREATE TABLE PARENT (ID INTEGER NOT NULL PRIMARY KEY, N INTEGER)",
            "CREATE TABLE CHILD (PARENT_ID INTEGER)",
            "INSERT INTO PARENT VALUES (1, 0)",
            replica_only=["ALTER TABLE CHILD ADD CONSTRAINT FK_CHILD FOREIGN KEY (PARENT_ID) REFERENCES PARENT"],
            **options,
        )
        self.orphans: list[int] = []
        self.backlog: list[int] = []
        """The good transactions behind the latest orphan."""
        self._events = 0
        self._runs: list[Run] = []

    def close(self) -> None:
        for run in self._runs:
            if run.process.returncode is None:
                run.process.kill()
                run.process.communicate()

    def event(self, note: str = "") -> str:
        self._events += 1
        return f"INSERT INTO EVENT VALUES ({self._events}, '{note}')"

    def good(self) -> int:
        """It also locks a row, which a left-over attachment would keep from the next run."""
        return self.lab.commit(self.event(), "UPDATE PARENT SET N = N + 1", self.event())

    def orphan(self) -> int:
        """Each has a key of its own, since the server does not log the same error twice running."""
        self.orphans.append(self.lab.commit(self.event("orphan"), f"INSERT INTO CHILD VALUES (-{self._events})"))
        return self.orphans[-1]

    def stick(self, orphans: int = 1) -> tuple:
        """Stop the server at an orphan, with a good transaction after each. Returns the command that mends it."""
        numbers, self.backlog = [], []
        for _ in range(orphans):
            numbers.append(self.orphan())
            self.backlog.append(self.good())
        self.ship_until_stuck()
        return ("apply", *(word for number in numbers for word in ("--skip", number)), "--yes")

    def ship_until_stuck(self) -> None:
        first = sequence_of(self.lab.ship()[0])
        while self.lab.wait_stuck("FK_CHILD")[0] < first:  # an error of the round before
            pass

    def start(self, args: tuple, *faults: Fault, pass_fds: tuple[int, ...] = ()) -> Run:
        self._runs.append(Run(self.lab, args, faults, pass_fds))
        return self._runs[-1]

    def kill(self, args: tuple, point: str, nth: int = 1) -> None:
        self.start(args, at(point, KILL, nth)).wait_fired().finish(-9)

    @property
    def fenced(self) -> bool:
        return self.lab.control().version != 1

    def attachments(self) -> list[int]:
        """Those through which fbreplay applies."""
        sql = "SELECT MON$ATTACHMENT_ID FROM MON$CONTEXT_VARIABLES WHERE MON$VARIABLE_NAME = 'FBREPLAY_SOURCE'"
        return [id for (id,) in self.lab.rows(sql)]

    def markers(self) -> list[tuple]:
        return self.lab.rows("SELECT RDB$MESSAGE FROM RDB$EXCEPTIONS")

    def decisions(self, action: str) -> list[int | None]:
        """The transaction of each logged decision of this kind. A line that a fault cut short is none."""
        lines = (self.lab.state / "decisions.jsonl").read_text().splitlines()
        records = [json.loads(line) for line in lines if line.endswith("}}")]
        return [record["transaction"] for record in records if record["action"] == action]

    def assert_settled(self) -> None:
        """The repair left nothing half done, and the replica holds each row once, but for the orphans'."""
        lab = self.lab
        assert not self.fenced
        assert not self.markers()
        assert not self.attachments()
        assert self.decisions("skip") == self.orphans
        assert set(Counter(self.decisions("apply")).values()) <= {1}
        folders = sorted((lab.state / "quarantine").glob("*"), key=lambda folder: folder.name.zfill(9))
        assert [folder.name for folder in folders] == [str(id + 1) for id in range(len(self.orphans))]
        assert [json.loads((folder / "entry.json").read_text())["transaction"] for folder in folders] == self.orphans
        self._assert_rows()

    def assert_repaired(self) -> None:
        self.lab.assert_resumed(equal=False)
        self.assert_settled()
        self.lab.validate()

    def _assert_rows(self) -> None:
        right = self.lab.contents("primary")
        right |= {"CHILD": [], "EVENT": [row for row in right["EVENT"] if row[1] != "orphan"]}
        assert self.lab.contents("replica") == right
