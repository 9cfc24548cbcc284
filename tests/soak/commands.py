"""The commands that a seed draws from. A new command joins the soak with one entry in `COMMANDS`."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from soak.changes import Changes
from soak.oracle import Snapshot
from soak.pair import Pair


class Effect(Enum):
    """What a command may do to the replica, which decides how it is judged."""

    LOOKS = auto()
    REPLAYS = auto()
    """It applies the backlog, and leaves nothing out."""
    LEAVES_OUT = auto()
    """It applies the backlog, but for what it puts into the quarantine."""
    DISCARDS = auto()
    """It was told to drop changes, or to write rows that the primary does not have."""
    RETRIES = auto()
    FIXES = auto()


class Options:
    """Random words for a command line that fit the replica as it is now."""

    def __init__(self, rng: random.Random, pair: Pair, changes: Changes, now: Snapshot) -> None:
        self.rng = rng
        self._pair = pair
        self._changes = changes
        self.primary = ["--primary", pair.lab.primary_dsn]
        self.archive = ["--archive", str(pair.lab.archive)]
        self.held = [str(entry["id"]) for entry in now.entries if entry["status"] == "held"]
        ends = pair.timeline.ends
        later = [commit.transaction for commit in pair.timeline.commits[now.position :]]
        self.backlog = [str(number) for number in later if number in ends and ends[number][0] <= pair.last_delivered]

    def maybe(self, words: list[str], chance: float = 0.5) -> list[str]:
        return words if self.rng.random() < chance else []

    def some(self, words: list[str]) -> list[str]:
        return self.rng.sample(words, self.rng.randint(1, min(len(words), 4)))

    def evidence(self) -> list[str]:
        return self.maybe(self.primary, 0.7) + self.maybe(self.archive)

    def remedies(self) -> list[str]:
        words = self.maybe(["--match-all-columns"], 0.85) + self.maybe(["--reorder-fk"], 0.3)
        return words + self.maybe(["--fetch-parents", *self.primary], 0.3)

    def apply(self, *words: str) -> list[str]:
        size = self.maybe(["--batch-size", self.rng.choice(["1", "3"])], 0.3)
        return ["apply", *words, *size, *self.maybe(self.archive, 0.3)]

    def skips(self) -> list[str]:
        """The next transaction, which may be the one that fails, and some others."""
        return sorted({*self.maybe(self.backlog[:1], 0.7), *self.some(self.backlog)}, key=int)

    def table(self) -> str:
        return self._changes.any_table().name

    def sql_file(self) -> str:
        """A file with a random change. It cannot hold an array, which needs a parameter."""
        table = self._changes.any_table()
        statement = self._changes.update(table)
        if "?" in statement or self.rng.random() < 0.5:
            statement = self._changes.delete(table)
        path = self._pair.lab.root / f"change-{len(self._pair.story)}.sql"
        path.write_text(f"{statement};\n")
        self._pair.story.append(f"{path.name}: {statement}")
        return str(path)


@dataclass(frozen=True)
class Command:
    name: str
    weight: int
    effect: Effect
    words: Callable[[Options], list[str]]
    """Its words, less those that find the replica. One that writes must also take --dry-run and --yes."""
    needs: Callable[[Options], object] = lambda _: True
    """True if there is anything for it to do."""


def _backlog(options: Options) -> list[str]:
    return options.backlog


def _held(options: Options) -> list[str]:
    return options.held


def _skip_options(options: Options) -> list[str]:
    return [word for number in options.skips() for word in ("--skip", number)]


def _on_error(options: Options) -> list[str]:
    return options.apply("--on-error", "quarantine", *options.maybe(options.remedies()))


def _on_conflict(options: Options, policy: str) -> list[str]:
    return options.apply("--on-conflict", policy, *options.remedies())


def _repair_at_a_loss(options: Options) -> list[str]:
    kinds = options.some(["skip", "quarantine", "skip_op", "overwrite", "exclude_table"])
    return ["repair", *(word for kind in kinds for word in ("--allow", kind)), *options.evidence()]


def _retry(options: Options, *words: str) -> list[str]:
    evidence = options.evidence()
    fetch = options.maybe(["--fetch-parents"], 0.8) if "--primary" in evidence else []
    remedies = options.maybe(["--match-all-columns"], 0.9) + options.maybe(["--reorder-fk"], 0.3)
    return ["quarantine", "retry", *words, *evidence, *fetch, *remedies]


COMMANDS = (
    Command("diagnose", 50, Effect.LOOKS, lambda o: ["diagnose", *o.evidence()], _backlog),
    Command("diagnose --primary", 1, Effect.LOOKS, lambda o: ["diagnose", *o.primary]),
    Command("verify", 1, Effect.LOOKS, lambda o: ["verify", *o.primary]),
    Command("apply --on-copy", 1, Effect.LOOKS, lambda o: o.apply("--dry-run", "--on-copy", *o.remedies()), _backlog),
    Command("repair", 14, Effect.REPLAYS, lambda o: ["repair", *o.evidence()], _backlog),
    Command("repair --allow", 5, Effect.LEAVES_OUT, _repair_at_a_loss, _backlog),
    Command("apply", 2, Effect.REPLAYS, lambda o: o.apply(), _backlog),
    Command("apply --reorder-fk", 1, Effect.REPLAYS, lambda o: o.apply("--reorder-fk"), _backlog),
    Command("apply --match-all-columns", 2, Effect.REPLAYS, lambda o: o.apply("--match-all-columns"), _backlog),
    Command("apply --fetch-parents", 3, Effect.REPLAYS, lambda o: o.apply("--fetch-parents", *o.primary), _backlog),
    Command("apply --on-conflict stop", 1, Effect.REPLAYS, lambda o: _on_conflict(o, "stop"), _backlog),
    Command("skip", 5, Effect.LEAVES_OUT, lambda o: ["skip", *o.skips()], _backlog),
    Command("apply --skip", 6, Effect.LEAVES_OUT, lambda o: o.apply(*_skip_options(o), *o.remedies()), _backlog),
    Command("apply --exclude-table", 3, Effect.LEAVES_OUT, lambda o: o.apply("--exclude-table", o.table()), _backlog),
    Command("apply --on-error", 5, Effect.LEAVES_OUT, _on_error, _backlog),
    Command("apply --on-conflict quarantine", 1, Effect.LEAVES_OUT, lambda o: _on_conflict(o, "quarantine"), _backlog),
    Command("apply --on-conflict overwrite", 1, Effect.LEAVES_OUT, lambda o: _on_conflict(o, "overwrite"), _backlog),
    Command("apply --on-conflict discard", 1, Effect.DISCARDS, lambda o: _on_conflict(o, "discard"), _backlog),
    Command("apply --run-sql", 1, Effect.DISCARDS, lambda o: o.apply("--run-sql", o.sql_file()), _backlog),
    Command("quarantine retry ID", 6, Effect.RETRIES, lambda o: _retry(o, *o.some(o.held)), _held),
    Command("quarantine retry --all", 12, Effect.RETRIES, lambda o: _retry(o, "--all"), _held),
    Command("verify --fix", 2, Effect.FIXES, lambda o: ["verify", "--fix", *o.primary]),
)


def choose(options: Options, spent: set[str]) -> Command:
    """A command that has something to do, other than those named in `spent`."""
    possible = [command for command in COMMANDS if command.needs(options) and command.name not in spent]
    (command,) = options.rng.choices(possible, [command.weight for command in possible])
    return command
