"""What `verify` is asked, and what it finds."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from fbreplay.engine.login import Login
from fbreplay.errors import InputError
from fbreplay.model.decisions import Decision
from fbreplay.records.values import JsonValue
from fbreplay.steps.plan import OnDifferences, PrimaryName, RepairPlan

Values = dict[str, JsonValue]


@dataclass(frozen=True, slots=True, kw_only=True)
class VerifyOptions:
    """What `verify` is asked to do."""

    primary: Login
    tables: Sequence[str] = ()
    """By default, all that the primary publishes."""
    wait: float = 90
    """Seconds to wait for rows that may be on their way. A primary archives its journal every 60 by default."""
    limit: int = 100
    """The most rows to list for each table and kind. The rest are counted."""
    fix: bool = False
    dry_run: bool = False

    def __post_init__(self) -> None:
        if self.limit < 1 or not self.wait >= 0:
            raise InputError("The limit must be 1 or more, and the wait 0 or more.", "Correct the option.")
        if self.dry_run and not self.fix:
            raise InputError("--dry-run rehearses --fix; without that, verify writes nothing.", "Add --fix.")

    def arguments(self) -> list[str]:
        """The command line that fixes, less the program's name and the replica."""
        return fix_plan(self).arguments()


def fix_plan(options: VerifyOptions) -> RepairPlan:
    return RepairPlan(work=OnDifferences(tuple(options.tables)), primary=PrimaryName.of(options.primary))


@dataclass(frozen=True, slots=True)
class Difference:
    """One way in which the replica differs from the primary."""

    table: str | None
    kind: str
    """`missing`, `extra` or `changed` for a row; `orphan`, `format`, `sequence`; `table` for one not compared whole."""
    key: Values | None = None
    primary: Values | None = None
    replica: Values | None = None
    """For a changed row, both sides have just the columns that differ."""
    copies: int = 1
    """How many equal rows with no key are missing or extra."""
    explanation: str | None = None


@dataclass(slots=True)
class Findings:
    """A list of differences.

    All are counted, and the first few of each table and kind are kept.
    """

    limit: int
    listed: list[Difference] = field(default_factory=list)
    counts: Counter[tuple[str | None, str]] = field(default_factory=Counter)

    def has_room(self, table: str | None, kind: str) -> bool:
        return self.counts[table, kind] < self.limit

    def add(self, difference: Difference) -> None:
        if self.has_room(difference.table, difference.kind):
            self.listed.append(difference)
        self.counts[difference.table, difference.kind] += 1

    def absorb(self, other: "Findings") -> None:
        self.listed += other.listed
        self.counts += other.counts

    def sort(self) -> None:
        """By table and kind as they were found, then by key."""
        groups = {group: index for index, group in enumerate(self.counts)}
        self.listed.sort(key=lambda each: (groups[each.table, each.kind], [*map(_rank, (each.key or {}).values())]))

    def __len__(self) -> int:
        return self.counts.total()

    def counts_json(self) -> list[dict[str, Any]]:
        return [{"table": table, "kind": kind, "count": count} for (table, kind), count in self.counts.items()]


def _rank(value: JsonValue) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (math.inf, value or "")


@dataclass(slots=True)
class Fix:
    """What `verify --fix` has done, and what it has left."""

    dry_run: bool
    left: Findings
    """The differences that remain, each with the reason."""
    done: Counter[str] = field(default_factory=Counter)
    """By kind of difference."""
    quarantined: list[int] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    """Of recovery and of handing back. Those about rows are in the decision log."""
    run: str | None = None
    """The run's ID."""

    def to_json(self) -> dict[str, Any]:
        return {
            "run": self.run,
            "dry_run": self.dry_run,
            "fixed": dict(self.done),
            "left": [asdict(difference) for difference in self.left.listed],
            "left_counts": self.left.counts_json(),
            "quarantined": self.quarantined,
        }


@dataclass(slots=True)
class Verification:
    """What `verify` has found."""

    differences: Findings
    undecided: Findings
    """What may be a difference, or may be on its way."""
    tables: int = 0
    rows: int = 0
    on_their_way: int = 0
    notes: list[str] = field(default_factory=list)
    fix: Fix | None = None
    unchecked: list[str] = field(default_factory=list)

    @property
    def outcome(self) -> str:
        if self.fix is None or not (self.differences or self.fix.done or self.fix.left):
            if self.differences:
                return "different"
            return "undecided" if self.undecided else "equal"
        if self.fix.left or self.undecided:
            return "incomplete"
        return "would_fix" if self.fix.dry_run else "fixed"

    @property
    def ok(self) -> bool:
        return self.outcome in ("equal", "fixed", "would_fix")

    def to_json(self) -> dict[str, Any]:
        return {
            "run": self.fix and self.fix.run,
            "outcome": self.outcome,
            "tables": self.tables,
            "rows": self.rows,
            "on_their_way": self.on_their_way,
            "differences": [asdict(difference) for difference in self.differences.listed],
            "difference_counts": self.differences.counts_json(),
            "undecided": [asdict(difference) for difference in self.undecided.listed],
            "undecided_counts": self.undecided.counts_json(),
            "notes": self.notes,
            "unchecked": self.unchecked,
            "fix": self.fix and self.fix.to_json(),
        }
