"""Runs commands on the replica, and has the oracle judge each one."""

import json
import signal
from collections import Counter

from soak.commands import Effect
from soak.launcher import Finished, Launcher
from soak.oracle import Oracle, Snapshot
from soak.pair import Pair
from soak.reading import UnreadableError

_EXIT_CODES = (0, 1, 3, 4)


class BrokenPromiseError(AssertionError):
    def __init__(self, promise: str, details: list[str]) -> None:
        super().__init__("\n    ".join([promise, *details]))


class Judge:
    def __init__(self, pair: Pair, launcher: Launcher, counts: Counter[str]) -> None:
        self._pair = pair
        self._launcher = launcher
        self._counts = counts
        self._oracle = Oracle(pair.timeline)
        self.now = self._snapshot()

    def server_turn(self) -> None:
        """What the server does to rows is not judged, only remembered."""
        before = self.now
        self._pair.give_server_a_turn()
        self.now = self._snapshot()
        if self._oracle.note_replay(before, self.now):
            self._pair.story.append("    the server has spoilt rows by itself")
            self._counts["turns in which the server spoilt rows by itself"] += 1

    def take_in_incidents(self) -> None:
        """Take in what has been delivered to the replica, or written on it."""
        before = self.now
        self.now = self._snapshot()
        self._oracle.note_changes(before, self.now)

    def look(self, name: str, words: list[str]) -> Finished:
        before = self.now
        done = self._run(name, words)
        self._read_outcome()
        self._demand("Looking changed the replica", self._oracle.looked(before, self.now))
        self._counts["judged: commands that only look"] += 1
        return done

    def ask(self, words: list[str], kill_at: int | None = None) -> Finished:
        """The caller judges this one. The replica's files may be in no state for the oracle."""
        return self._run(words[0], words, kill_at)

    def write(self, name: str, words: list[str], effect: Effect, kill_at: int | None = None) -> Finished:
        """A command that is killed is run again, and the two runs are judged as one."""
        before = self.now
        words = [*words, "--yes"]
        done = self._run(name, words, kill_at)
        if done.code == -signal.SIGKILL:
            self._counts["kills"] += 1
            self._counts["kills that left the fence up"] += self._is_fenced()
            done = self._run(name, words)
        if self._is_locked_out(done) and not before.fenced:
            done = self._find_way_on(name, words)
        self._read_outcome()
        if self.now.fenced and done.document.get("handed_back"):
            raise BrokenPromiseError("The run says that it handed back, but the control file is fenced", [])
        self._judge_rows(name, effect, before, finished=done.code == 0)
        return done

    def undo_and_redo(self, run: str, start: Snapshot | None, kill_at: int | None) -> None:
        """Promise 4. `start` is how the run found the replica, if it changed rows only by its own choice."""
        after_the_run = self.now
        if after_the_run.fenced:
            return
        undone = self._undo(["undo", run, *([] if start else ["--displace"])], start, kill_at)
        if undone and not kill_at and not self._undo(["undo", undone], after_the_run, None):
            self._counts["undos that could not be undone"] += 1
        if self.now.rows != after_the_run.rows:
            self._oracle.note_discards(self.now)

    def _undo(self, words: list[str], expected: Snapshot | None, kill_at: int | None) -> str | None:
        """Returns the undo's own ID, if it has changed rows."""
        before = self.now
        self.look("dry run of undo", [*words, "--dry-run"])
        done = self._run("undo", [*words, "--yes"], kill_at)
        if done.code == -signal.SIGKILL:
            self._counts["kills"] += 1
            done = self._run("undo", [*words, "--yes"])
        self._read_outcome()
        if self.now.fenced:
            raise BrokenPromiseError("An undo leaves the control file fenced", [done.stdout])
        if wanted := before if done.code else expected:
            self._demand("An undo left wrong rows", self._oracle.equals(wanted, self.now))
            self._counts["judged: undos that were refused" if done.code else "judged: undos"] += 1
        return done.document["run"] if self.now.rows != before.rows else None

    def _judge_rows(self, name: str, effect: Effect, before: Snapshot, *, finished: bool) -> None:
        oracle = self._oracle
        after = self.now
        if effect is Effect.REPLAYS:
            self._demand(f"`{name}` left wrong rows", oracle.replayed(before, after, finished=finished))
            kind = "lossless remedies" if name.startswith("lossless") else "other replays"
        elif effect is Effect.RETRIES:
            self._demand("A retry left wrong rows", oracle.retried(before, after))
            kind = "retries"
            self._counts["judged: retries after which all entries were in"] += not after.transactions("held")
        elif effect is Effect.FIXES:
            self._demand("`verify --fix` made right rows wrong", oracle.fixed(before, after))
            kind = "fixes"
        else:
            kind = None
        if kind:
            self._counts[f"judged: {kind}"] += 1
            self._counts[f"judged: {kind} that changed rows"] += before.rows != after.rows
        if effect is Effect.DISCARDS:
            oracle.note_discards(after)
        elif effect in (Effect.REPLAYS, Effect.LEAVES_OUT):
            oracle.note_replay(before, after)

    def _is_locked_out(self, done: Finished) -> bool:
        return "error" in done.document and self._is_fenced()

    def _find_way_on(self, name: str, words: list[str]) -> Finished:
        """An error has left the fence up. The manual says to run the same command again."""
        self._counts["errors that left the fence up"] += 1
        self._pair.close_old_reader()
        done = self._run(name, words)
        if self._is_locked_out(done):
            raise BrokenPromiseError("An error leaves the control file fenced, each time", [done.stdout])
        return done

    def _run(self, name: str, words: list[str], kill_at: int | None = None) -> Finished:
        lab = self._pair.lab
        self._pair.story.append(f"$ fbreplay {' '.join(words)}".replace(f"{lab.root}/", ""))
        words = [*words, "--json"]
        if words[0] != "status":
            words += ["--wait", self._patience(words)]
        if "--config" not in words:
            words += ["--config", str(lab.config)]
        done = self._launcher.run(words, lab.environment, kill_at)
        if kill_at and done.code == -signal.SIGKILL:
            self._pair.story.append(f"    killed at sync {kill_at}")
            return done
        self._pair.story += [f"    {line}" for line in _summary(done)]
        self._counts[f"{name}: exit {done.code}"] += 1
        if done.code not in _EXIT_CODES or "Traceback" in done.stderr or not done.document:
            raise BrokenPromiseError(f"The command crashed or hung: exit {done.code}", [done.stdout, done.stderr])
        return done

    def _patience(self, words: list[str]) -> str:
        """Seconds for --wait. Nothing is on its way while a command runs, and an old reader does not go away."""
        if words[0] == "verify":
            return "2" if self._is_fenced() else "0"  # a killed run's attachment takes a moment to end
        return "0.3" if self._pair.has_old_reader or "--primary" in words else "10"

    def _read_outcome(self) -> None:
        try:
            self.now = self._snapshot()
        except UnreadableError as error:
            raise BrokenPromiseError("The command left a row that cannot be read", [str(error)]) from None

    def _demand(self, promise: str, offences: list[str]) -> None:
        if offences:
            raise BrokenPromiseError(promise, offences)

    def _is_fenced(self) -> bool:
        return self._pair.lab.control().version != 1

    def _snapshot(self) -> Snapshot:
        lab = self._pair.lab
        reader = self._pair.reader
        control = lab.control()
        entries = [json.loads(path.read_text()) for path in lab.state.glob("quarantine/[0-9]*/entry.json")]
        entries.sort(key=lambda entry: entry["id"])
        return Snapshot(
            contents=reader.contents(reader.fields()),
            catalog=reader.catalog(),
            control=lab.control_path.read_bytes(),
            segments=frozenset(path.name for path in lab.source.iterdir()),
            fenced=self._is_fenced(),
            position=self._pair.timeline.position(control.segment, control.offset),
            entries=tuple(entry for entry in entries if entry["kind"] != "replaced"),
        )


def _summary(done: Finished) -> list[str]:
    """What a command answered, in a few lines."""
    document = done.document
    names = ("state", "cause", "transaction", "outcome", "position", "skipped", "quarantined", "retried", "error")
    lines = [", ".join([f"exit {done.code}", *(f"{name} {document[name]}" for name in names if document.get(name))])]
    if document.get("handed_back") is False:
        lines.append("the server is kept out")
    for failure in document.get("failures", [])[:3]:
        lines.append(f"{failure['cause']} in transaction {failure['transaction']}: {failure['explanation']}")
    for remedy in document.get("remedies") or filter(None, (group["remedy"] for group in document.get("ahead", []))):
        lines.append(f"remedy, lossless {remedy['lossless']}: {remedy['summary']}")
    if not document.get("dry_run"):
        for decision in document.get("decisions", []):
            if decision["action"] in (
                "fetch",
                "overwrite",
                "drop",
                "match",
                "reorder",
                "run_sql",
                "conflict",
                "delete",
                "undo",
            ):
                lines.append(f"{decision['action']} in transaction {decision['transaction']}: {decision['reason']}")
    return [line[:300] for line in lines]
