"""What a replay is asked to do."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fbreplay.engine.login import Login
from fbreplay.errors import InputError
from fbreplay.steps.policies import parse_policies

Progress = Callable[[int, int], None]
"""Told the bytes of journal done, and the bytes to do."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ApplyOptions:
    dry_run: bool = False
    on_copy: bool = False
    """Rehearse on a scratch copy of the replica, DDL included. Needs `dry_run`."""
    skip: Sequence[int] = ()
    """Transactions to leave out whole."""
    only_past_skips: bool = False
    """Stop at the first quiet place after them, as the `skip` command does."""
    skip_operations: Sequence[tuple[int, int]] = ()
    """Single operations to leave out, by segment and offset."""
    exclude_tables: Sequence[str] = ()
    exclude_sequences: Sequence[str] = ()
    map_sequences: Mapping[str, str] = field(default_factory=dict)
    """The journal's name of a sequence, and the replica's own."""
    reorder_fk: bool = False
    fetch_parents: bool = False
    match_all_columns: bool = False
    run_sql: Path | None = None
    until: int | None = None
    """Stop at the first quiet place after this segment."""
    on_error: str = "stop"
    """Or "quarantine": set aside each transaction that fails on its data, and those that depend on it."""
    max_errors: int = 100
    """How many failing transactions a run may set aside; their dependents do not count."""
    on_conflict: Sequence[str] = ()
    """Each is POLICY or TABLE=POLICY, as on the command line. With none, rows are not compared."""
    primary: Login | None = None
    archive: Path | None = None
    rewound: bool | None = None
    """Whether the server has moved its position back over applied work. Needed only when the rows cannot tell."""
    wait: float = 30
    """Seconds to wait for the server to let go, for a lock to clear, or for a lost connection to come back."""
    batch_size: int = 2_500
    """Source transactions in one commit on the replica."""

    def __post_init__(self) -> None:
        if self.batch_size < 1 or self.wait < 0:
            raise InputError("The batch size must be 1 or more, and the wait 0 or more.", "Correct the option.")
        if self.on_error not in ("stop", "quarantine") or self.max_errors < 0:
            raise InputError("--on-error is stop or quarantine, and --max-errors is 0 or more.", "Correct the option.")
        parse_policies(self.on_conflict)
        if self.only_past_skips and not self.skip:
            raise InputError("No transaction to skip was given.", "`fbreplay diagnose` names the failing one.")
        if self.on_copy and not self.dry_run:
            raise InputError("--on-copy is a kind of dry run.", "Add --dry-run.")
        if self.fetch_parents and self.primary is None:
            raise InputError("--fetch-parents copies rows from the primary.", "Name it with --primary HOST:PATH.")

    @property
    def sets_aside(self) -> bool:
        policies = parse_policies(self.on_conflict).values()
        return self.on_error == "quarantine" or any(policy.name == "quarantine" for policy in policies)

    def arguments(self) -> list[str]:
        """The command line for these options, less the program's name and the replica."""

        def each(option: str, values: Iterable[object]) -> list[str]:
            return [word for value in values if value is not None for word in (option, str(value))]

        words = ["skip", *map(str, self.skip)] if self.only_past_skips else ["apply", *each("--skip", self.skip)]
        words += each("--skip-op", (f"{segment}:{offset}" for segment, offset in self.skip_operations))
        words += each("--exclude-table", self.exclude_tables) + each("--exclude-sequence", self.exclude_sequences)
        words += each("--map-sequence", (f"{theirs}={ours}" for theirs, ours in self.map_sequences.items()))
        words += ["--reorder-fk"] * self.reorder_fk + ["--match-all-columns"] * self.match_all_columns
        if self.fetch_parents and self.primary:
            words += ["--fetch-parents", "--primary", self.primary.dsn, "--primary-username", self.primary.username]
        for option, path in (("--run-sql", self.run_sql), ("--archive", self.archive)):
            words += each(option, [path and path.absolute()])
        words += each("--until", [self.until]) + each("--on-conflict", self.on_conflict)
        words += ["--on-error", self.on_error] * (self.on_error != "stop")
        words += ["--max-errors", str(self.max_errors)] * self.sets_aside
        if self.rewound is not None:
            words.append("--rewound" if self.rewound else "--not-rewound")
        return words + ["--dry-run"] * self.dry_run + ["--on-copy"] * self.on_copy

    def steps(self) -> list[str]:
        """These options in words, for the plan."""
        steps = [f"Leave out every change to {name}, and quarantine it." for name in self.exclude_tables]
        steps += [f"Leave out the values of sequence {name}." for name in self.exclude_sequences]
        steps += [f"Give the values of sequence {theirs} to {ours}." for theirs, ours in self.map_sequences.items()]
        steps += ["Hold each child back until its parent is in."] * self.reorder_fk
        steps += ["Find rows that have no key by all of their columns."] * self.match_all_columns
        if self.on_error == "quarantine":
            steps.append(
                f"Set aside up to {self.max_errors} transactions that fail on their data, and their dependents."
            )
        for table, policy in parse_policies(self.on_conflict).items():
            steps.append(f"Resolve conflicts{f' in {table}' if table else ''} by: {policy}.")
        if self.fetch_parents and self.primary:
            steps.append(f"Copy parents that the backlog lacks from {self.primary.dsn}.")
        return steps
