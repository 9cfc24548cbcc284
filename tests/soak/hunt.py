"""One seed: rounds of work, incidents and random commands; then the replica is brought back to the server."""

import random
from collections import Counter

from lab import Lab
from soak import commands
from soak.changes import Changes
from soak.commands import Command, Effect, Options
from soak.incidents import Incidents
from soak.judge import BrokenPromiseError, Judge
from soak.launcher import Launcher
from soak.pair import Pair
from soak.reading import UnreadableError
from soak.schema import Schema

_ROUNDS = 2
_COMMANDS_A_ROUND = 3
_TRIES_TO_CATCH_UP = 6


class Hunt:
    def __init__(self, lab: Lab, launcher: Launcher, seed: int) -> None:
        self._lab = lab
        self._launcher = launcher
        # Commands have a stream of their own, so that a change in fbreplay leaves the primary's history as it was.
        self._rng = random.Random(f"history {seed}")
        self._command_rng = random.Random(f"commands {seed}")
        self.story = [f"seed {seed}, engine {lab.engine}, in {lab.root}"]
        self.counts = Counter[str]()
        self._stuck_at: int | None = None
        self._heartbeats = 0

    def run(self) -> None:
        self._schema = Schema(self._rng, self._lab.engine)
        self._pair = Pair(self._lab, self._schema, self._rng, self.story)
        self._changes = Changes(self._rng, self._schema, self._pair.timeline)
        self._incidents = Incidents(self._rng, self._schema, self._changes, self._pair)
        try:
            self._fill_tables()
            self._judge = Judge(self._pair, self._launcher, self.counts)
            for _ in range(_ROUNDS):
                self._round()
            self._finish()
        except UnreadableError as error:  # after a command, the judge makes a broken promise of this
            self.story.append(f"a row cannot be read: {error}")
            self.counts["seeds cut short: the server left a row that cannot be read"] += 1
        self.counts["commits on the primary"] += len(self._pair.timeline.commits)

    def _fill_tables(self) -> None:
        for table in self._schema.tables:
            self._pair.commit([self._changes.insert(table) for _ in range(4)])
        self._pair.archive()
        self._pair.deliver()
        self._pair.give_server_a_turn()

    def _round(self) -> None:
        if self._rng.random() < 0.3:
            self._move_keys_under_a_reader()
        for _ in range(self._rng.randint(1, 2)):
            self._work(self._rng.randint(0, 2))
            incident = self._incidents.choose()
            self.counts[f"incident: {incident.__name__.replace('_', ' ')}"] += 1
            incident()
        self._work(self._rng.randint(2, 6))
        self._deliver(may_withhold=True)
        if self._rng.random() < 0.7:
            self._server_turn()
        if self._rng.random() < 0.35:
            self._run_ahead()
        self._run_commands()
        self._pair.close_old_reader()

    def _work(self, transactions: int) -> None:
        for _ in range(transactions):
            self._pair.commit(self._changes.transaction())

    def _deliver(self, *, may_withhold: bool = False) -> None:
        if may_withhold and self._rng.random() < 0.12:
            self._pair.archive()
            self._work(2)
            self._pair.archive()
            self._pair.deliver(withheld=self._pair.undelivered[-2:][0])
            self.counts["incident: segment withheld"] += 1
        else:
            self._pair.archive()
            self._pair.deliver()
        self._judge.take_in_incidents()

    def _server_turn(self) -> None:
        now = self._judge.now
        if self._options().backlog and not now.fenced and now.position != self._stuck_at:
            self._judge.server_turn()
            self._stuck_at = self._judge.now.position if self._options().backlog else None

    def _move_keys_under_a_reader(self) -> None:
        """While the reader lasts, the indexes keep an entry for each key that a row has had."""
        self.counts["rounds with an old reader"] += 1
        self._pair.open_old_reader()
        keyed = [table for table in self._schema.tables if not table.keyless]
        for table in self._rng.choices(keyed, k=6):
            self._pair.commit(self._changes.move_key(table))
        self._deliver()
        self._server_turn()

    def _run_ahead(self) -> None:
        self.counts["rounds with the primary ahead"] += 1
        self.story.append("the primary runs ahead")
        self._work(self._rng.randint(3, 8))
        if self._rng.random() < 0.5:
            self._pair.archive()
            self.story.append("the archive has all of that")

    def _options(self) -> Options:
        changes = Changes(self._command_rng, self._schema, self._pair.timeline)
        return Options(self._command_rng, self._pair, changes, self._judge.now)

    def _run_commands(self) -> None:
        """A command is not drawn again until the replica has changed, since it would only answer the same."""
        spent = set[str]()
        for _ in range(_COMMANDS_A_ROUND):
            options = self._options()
            if not (options.backlog or options.held) and self._command_rng.random() < 0.9:
                return
            command = commands.choose(options, spent)
            before = self._judge.now
            self._run_command(command, command.words(options))
            if (self._judge.now.rows, self._judge.now.position) == (before.rows, before.position):
                spent.add(command.name)
            else:
                spent.clear()

    def _run_command(self, command: Command, words: list[str]) -> None:
        if command.effect is not Effect.LOOKS:
            self._write(command.name, words, command.effect)
            return
        found = self._judge.look(command.name, words).document
        ahead = [group["remedy"] for group in found.get("ahead", []) if group["remedy"]]
        remedies = [remedy for remedy in found.get("remedies") or ahead[:1] if remedy["command"]]
        remedies = [each for each in remedies if each["command"][1] not in ("resync", "seed")]  # see LossHunt
        if remedies:
            self._follow(self._command_rng.choice([remedies[0], remedies[0], *remedies]))

    def _follow(self, remedy: dict) -> None:
        """Run a remedy as diagnose printed it."""
        program, *words = remedy["command"]
        assert program == "fbreplay", f"No incident here calls for {remedy}"
        kinds = (
            "--archive",
            "--fetch-parents",
            "--match-all-columns",
            "--reorder-fk",
            "--run-sql",
            "--skip-op",
            "--delete-own-rows",
        )
        kind = next((word for word in words if word in kinds), "")
        if "--run-sql" in words:
            script = self._lab.root / words[words.index("--run-sql") + 1]
            self.story += [f"    {script.name}: {line[:300]}" for line in script.read_text().splitlines()]
        if remedy["lossless"]:
            self._write(f"lossless remedy: {words[0]} {kind}".strip(), words, Effect.REPLAYS)
        else:
            effect = Effect.DISCARDS if {"--run-sql", "--delete-in-the-way"} & set(words) else Effect.LEAVES_OUT
            self._write(f"lossy remedy: {words[0]} {kind}".strip(), words, effect)

    def _write(self, name: str, words: list[str], effect: Effect) -> None:
        rng = self._command_rng
        if rng.random() < 0.15:
            self._judge.look(f"dry run of {words[0]}", [*words, "--dry-run"])
        kill_at = rng.randint(1, 20) if rng.random() < 0.2 else None
        before = self._judge.now
        run = self._judge.write(name, words, effect, kill_at).document.get("run")
        if run and (self._lab.state / "kept" / run).exists() and rng.random() < 0.7:
            exact = before if effect is Effect.FIXES and not kill_at else None
            self._judge.undo_and_redo(run, exact, rng.randint(1, 15) if rng.random() < 0.3 else None)

    def _finish(self) -> None:
        self._deliver()
        caught_up = self._catch_up()
        options = self._options()
        if options.held:
            words = ["quarantine", "retry", "--all", "--match-all-columns", "--reorder-fk", "--fetch-parents"]
            self._write("quarantine retry --all", [*words, *options.primary, *options.archive], Effect.RETRIES)
        if self._judge.now.rows != self._pair.timeline.latest.rows and self._command_rng.random() < 0.3:
            self._write("verify --fix", ["verify", "--fix", *options.primary], Effect.FIXES)
        if self._judge.now.fenced:
            raise BrokenPromiseError("No command lets the server in again", [])
        if not caught_up:
            self.counts["seeds that ended stuck"] += 1
            return
        self._prove_resumed()

    def _catch_up(self) -> bool:
        """Get through the backlog at any price, as an administrator in a hurry would."""
        skips = []
        for _ in range(_TRIES_TO_CATCH_UP):
            backlog = self._options().backlog
            if not (backlog or self._judge.now.fenced):
                return True
            words = ["apply", "--match-all-columns", "--on-error", "quarantine", "--on-conflict", "overwrite", *skips]
            result = self._judge.write("apply, to catch up", words, Effect.LEAVES_OUT).document
            if "error" in result:
                return False
            backlog = self._options().backlog
            failed = [str(failure["transaction"]) for failure in result.get("failures", [])]
            skips = [word for number in backlog if number in (*failed, backlog[0]) for word in ("--skip", number)]
        return not self._options().backlog

    def _prove_resumed(self) -> None:
        if not self._heartbeat_arrives():
            raise BrokenPromiseError("The server does not go on after fbreplay has caught up", [])
        self.counts["seeds in which the server resumed"] += 1
        self.counts["seeds that ended equal"] += self._judge.now.rows == self._pair.timeline.latest.rows

    def _commit_heartbeat(self) -> None:
        self._heartbeats += 1
        self._pair.commit([f"INSERT INTO HEARTBEAT (ID) VALUES ({self._heartbeats})"])

    def _heartbeat_arrives(self) -> bool:
        """Commit one more row, deliver all, and give the server a turn."""
        self._commit_heartbeat()
        self._deliver()
        self._judge.server_turn()
        return self._pair.has_heartbeat(self._heartbeats)
