"""What a replay reports. The screen and the JSON are both drawn from these."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from fbreplay.model.causes import Cause
from fbreplay.model.decisions import Action, Decision
from fbreplay.model.plain import plain, to_plain_dict
from fbreplay.model.states import Outcome
from fbreplay.records.values import JsonValue

_MOST_LISTED = 100_000
_NOT_ALL_LISTED = (
    f"After {_MOST_LISTED:,} decisions, this result lists no more `reorder` and `match` decisions. A run that writes "
    "has them all in the decision log."
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Operation:
    """One operation of the journal, decoded for people to read."""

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
        return to_plain_dict(self)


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
    """An operation that did not go in, and why."""

    cause: Cause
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
        return to_plain_dict(self)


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
    """A transaction's size and fate, with its changes counted by table."""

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
    """What a replay, a retry or a dry run of either has done."""

    outcome: Outcome = Outcome.NOTHING_TO_DO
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
    untried: str | None = None
    """Why a dry run has stopped short of the end. This is among the `notes` too."""
    run: str | None = None
    """The run's ID."""

    @property
    def ok(self) -> bool:
        return self.outcome in (Outcome.APPLIED, Outcome.WOULD_APPLY, Outcome.NOTHING_TO_DO)

    @property
    def doubts(self) -> set[str]:
        """Why some of its decisions are not proved to lose nothing."""
        return {decision.details["doubt"] for decision in self.decisions if "doubt" in decision.details}

    def stop_short(self, reason: str) -> None:
        self.untried = f"{reason} What follows was not tried."
        self.notes.append(self.untried)

    def sign(self, run: str | None) -> None:
        """Give the result and its decisions the ID of their run. Call at the run's end."""
        self.run = run
        self.decisions = [replace(decision, run=decision.run or run) for decision in self.decisions]

    def count(self, decisions: Iterable[Decision]) -> None:
        for decision in decisions:
            if decision.action == Action.APPLY:
                self.transactions += 1
                continue
            if len(self.decisions) >= _MOST_LISTED and decision.action in (Action.REORDER, Action.MATCH):
                if _NOT_ALL_LISTED not in self.notes:
                    self.notes.append(_NOT_ALL_LISTED)
                continue
            self.decisions.append(decision)
            if decision.action in (Action.SKIP, Action.QUARANTINE) and decision.transaction is not None:
                self.skipped.append(decision.transaction)
            if (doubt := decision.details.get("doubt")) and doubt not in self.notes:
                self.notes.append(doubt)
            if decision.action == Action.REAPPLY:
                self.transactions += 1
                self.retried.append(decision.details["entry"])
            if (entry := decision.details.get("quarantine")) is not None:
                self.quarantined.append(entry)

    def to_json(self) -> dict[str, Any]:
        return {
            "run": self.run,
            "outcome": plain(self.outcome),
            "dry_run": self.dry_run,
            "transactions": self.transactions,
            "skipped": self.skipped,
            "failures": [failure.to_json() for failure in self.failures],
            "decisions": [decision.to_json() for decision in self.decisions],
            "quarantined": self.quarantined,
            "retried": self.retried,
            "forecast": [to_plain_dict(consequence) for consequence in self.forecast],
            "position": self.position and {"segment": self.position[0], "offset": self.position[1]},
            "handed_back": self.handed_back,
            "waiting_for": self.waiting_for,
            "notes": self.notes,
            "untried": self.untried,
        }
