"""The options of `apply` and of a retry, as a front that builds a plan. It knows every kind of step."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fbreplay.engine.login import Login
from fbreplay.errors import InputError, RefusedError
from fbreplay.model.causes import Cause
from fbreplay.steps.archive import SupplySegments
from fbreplay.steps.conflicts import ResolveConflicts
from fbreplay.steps.exclude_sequences import ExcludeSequences
from fbreplay.steps.exclude_tables import ExcludeTables
from fbreplay.steps.fetch_parents import FetchParents
from fbreplay.steps.keep_rows_apart import KeepRowsApart  # noqa: F401 - it has no option, but a stored plan can have it
from fbreplay.steps.map_sequences import MapSequences
from fbreplay.steps.match_all_columns import MatchAllColumns
from fbreplay.steps.own_rows import DeleteAllOwnRows, DeleteInTheWay, DeleteOwnRows
from fbreplay.steps.plan import (
    DEFAULT_BATCH_SIZE,
    DEFAULT_MAX_ERRORS,
    DEFAULT_WAIT,
    OnBacklog,
    PrimaryName,
    RepairPlan,
    RunSettings,
)
from fbreplay.steps.policies import parse_policies
from fbreplay.steps.quarantine_failures import QuarantineFailures
from fbreplay.steps.reorder_fk import ReorderForeignKeys
from fbreplay.steps.run_sql import RunSql
from fbreplay.steps.skip import SkipTransactions
from fbreplay.steps.skip_operations import SkipOperations
from fbreplay.steps.step import RepairStep, step_classes

Progress = Callable[[int, int], None]
"""Told the bytes of journal done, and the bytes to do."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ApplyOptions:
    """What a replay or a retry is asked to do."""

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
    delete_own_rows: bool = False
    """Delete each row in the way of a unique key, if `primary` proves that only the replica has it."""
    delete_in_the_way: Sequence[str] = ()
    """The same with no proof, in these tables."""
    delete_all_own_rows: Sequence[str] = ()
    """Before the backlog, delete every row of these tables that only the replica has."""
    run_sql: Path | None = None
    until: int | None = None
    """Stop at the first quiet place after this segment."""
    on_error: str = "stop"
    """Or "quarantine": set aside each transaction that fails on its data, and those that depend on it."""
    max_errors: int = DEFAULT_MAX_ERRORS
    """How many failing transactions a run may set aside; their dependents do not count."""
    on_conflict: Sequence[str] = ()
    """Each is POLICY or TABLE=POLICY, as on the command line. With none, rows are not compared."""
    primary: Login | None = None
    archive: Path | None = None
    rewound: bool | None = None
    """Whether the server has moved its position back over applied work. Needed only when the rows cannot tell."""
    wait: float = DEFAULT_WAIT
    """Seconds to wait for the server to let go, for a lock to clear, or for a lost connection to come back."""
    batch_size: int = DEFAULT_BATCH_SIZE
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
        if (self.delete_own_rows or self.delete_all_own_rows) and self.primary is None:
            message = "Only the primary shows which rows are the replica's own."
            raise InputError(message, "Name it with --primary HOST:PATH.")

    def _steps(self) -> Iterator[RepairStep]:
        if self.skip:
            yield SkipTransactions(tuple(self.skip))
        if self.skip_operations:
            yield SkipOperations(tuple((segment, offset) for segment, offset in self.skip_operations))
        if self.exclude_tables:
            yield ExcludeTables(tuple(self.exclude_tables))
        if self.exclude_sequences:
            yield ExcludeSequences(tuple(self.exclude_sequences))
        if self.map_sequences:
            yield MapSequences(tuple(self.map_sequences.items()))
        if self.reorder_fk:
            yield ReorderForeignKeys()
        if self.match_all_columns:
            yield MatchAllColumns()
        if self.fetch_parents:
            yield FetchParents()
        if self.delete_own_rows:
            yield DeleteOwnRows()
        if self.delete_in_the_way:
            yield DeleteInTheWay(tuple(self.delete_in_the_way))
        if self.delete_all_own_rows:
            yield DeleteAllOwnRows(tuple(self.delete_all_own_rows))
        if self.run_sql:
            yield RunSql(str(self.run_sql.absolute()))
        if self.archive:
            yield SupplySegments(str(self.archive.absolute()))
        if self.on_conflict:
            yield ResolveConflicts(tuple(self.on_conflict))
        if self.on_error == "quarantine":
            yield QuarantineFailures()

    @property
    def sets_aside(self) -> bool:
        return plan_of(self).sets_aside

    def arguments(self) -> list[str]:
        """The command line for these options, less the program's name and the replica."""
        return plan_of(self).arguments() + settings_of(self).arguments()

    def steps(self) -> list[str]:
        """These options in words, for the plan."""
        return plan_of(self).sentences()


def plan_of(options: ApplyOptions) -> RepairPlan:
    """The plan that replays the backlog with these options."""
    plan = RepairPlan(
        work=OnBacklog(options.until, options.only_past_skips),
        primary=PrimaryName.of(options.primary),
        max_errors=options.max_errors,
        rewound=options.rewound,
    )
    return plan.with_steps(options._steps())


def settings_of(options: ApplyOptions) -> RunSettings:
    return RunSettings(
        dry_run=options.dry_run,
        on_copy=options.on_copy,
        wait=options.wait,
        batch_size=options.batch_size,
        primary=options.primary,
    )


def stored_plan(document: Mapping[str, Any]) -> RepairPlan:
    """The plan of a run record."""
    try:
        return RepairPlan.from_json(document, list(step_classes()))
    except (KeyError, TypeError, ValueError):
        raise RefusedError(
            "The plan in the state directory's run.json cannot be read. The file is damaged, or from a later release.",
            "Finish the run with the fbreplay that started it, or restore run.json from a backup.",
            cause=Cause.CONTROL_FILE,
        ) from None
