"""What a replay reports. The screen and the JSON are both drawn from these."""

from dataclasses import asdict, dataclass, field
from typing import Any

from fbreplay.model.decisions import Decision
from fbreplay.records.values import JsonValue


@dataclass(frozen=True, slots=True, kw_only=True)
class Operation:
    kind: str
    table: str | None = None
    segment: int
    offset: int
    row: dict[str, JsonValue] | None = None
    """The new values; for a delete, the old ones. None when the replica has no format that fits."""
    old: dict[str, JsonValue] | None = None
    """An update's old values."""
    length: int | None = None
    """Of the record image."""
    sql: str | None = None
    sequence: str | None = None
    value: int | None = None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True, slots=True, kw_only=True)
class Parent:
    """The row that a foreign key needs, and where the backlog supplies it, if it does."""

    table: str
    key: dict[str, JsonValue]
    transaction: int | None = None
    segment: int | None = None
    offset: int | None = None
    committed: bool | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Failure:
    cause: str
    transaction: int | None
    operation: Operation | None
    message: str | None
    """The engine's own words."""
    explanation: str
    constraint: str | None = None
    parent: Parent | None = None
    entry: int | None = None
    """In a retry, the quarantine entry. The operation's place is then one in that entry."""
    server_passes: bool = False
    """The server would not stop here. It would damage a row, and log no error."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(slots=True)
class Consequence:
    """Later changes that fare alike. The position is the first one's."""

    result: str
    table: str
    transaction: int
    segment: int
    offset: int
    explanation: str
    count: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class TransactionSummary:
    number: int
    fate: str
    segment: int
    offset: int
    blocks: int
    changes: dict[str, dict[str, int]]
    """By table, then by kind of change."""
    statements: list[str]


@dataclass(frozen=True, slots=True, kw_only=True)
class Preview:
    """What a replay would take on. Making one sends nothing."""

    database: str
    start: tuple[int, int]
    stop: tuple[int, int]
    """Segment and offset; an offset of 0 is the segment's end."""
    transactions: int
    size: int
    steps: list[str]
    """What the options add to a plain replay."""
    skips: list[TransactionSummary]
    skipped_operations: list[Operation]
    forecast: list[Consequence]
    notes: list[str]
    has_work: bool


@dataclass(slots=True, kw_only=True)
class ApplyResult:
    outcome: str = "nothing_to_do"
    dry_run: bool = False
    transactions: int = 0
    skipped: list[int] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    """All but the routine `apply` ones, which are only counted here."""
    quarantined: list[int] = field(default_factory=list)
    retried: list[int] = field(default_factory=list)
    """The quarantine entries that have gone in."""
    forecast: list[Consequence] = field(default_factory=list)
    position: tuple[int, int] | None = None
    handed_back: bool = True
    waiting_for: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return self.outcome in ("applied", "would_apply", "nothing_to_do")

    def count(self, decisions: list[Decision]) -> None:
        for decision in decisions:
            if decision.action == "apply":
                self.transactions += 1
                continue
            self.decisions.append(decision)
            if decision.action in ("skip", "quarantine") and decision.transaction is not None:
                self.skipped.append(decision.transaction)
            if (doubt := decision.details.get("doubt")) and doubt not in self.notes:
                self.notes.append(doubt)
            if decision.action == "reapply":
                self.transactions += 1
                self.retried.append(decision.details["entry"])
            if (entry := decision.details.get("quarantine")) is not None:
                self.quarantined.append(entry)

    def to_json(self) -> dict[str, Any]:
        return {
            "outcome": self.outcome,
            "dry_run": self.dry_run,
            "transactions": self.transactions,
            "skipped": self.skipped,
            "failures": [failure.to_json() for failure in self.failures],
            "decisions": [decision.to_json() for decision in self.decisions],
            "quarantined": self.quarantined,
            "retried": self.retried,
            "forecast": [asdict(consequence) for consequence in self.forecast],
            "position": self.position and {"segment": self.position[0], "offset": self.position[1]},
            "handed_back": self.handed_back,
            "waiting_for": self.waiting_for,
            "notes": self.notes,
        }
