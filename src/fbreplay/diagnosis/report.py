"""What a diagnosis says. The screen and the JSON are both drawn from this."""

from dataclasses import asdict, dataclass, field
from typing import Any

from fbreplay.journal.log import LoggedError
from fbreplay.model.results import Consequence, Failure, Operation, Parent

NOT_REHEARSED = "Not rehearsed."


@dataclass(frozen=True, slots=True)
class Remedy:
    summary: str
    lossless: bool
    command: list[str]
    """Whole: it runs as it stands, given the password and --yes."""
    forecast: list[Consequence] = field(default_factory=list)
    """What it does to the rest of the backlog, if it leaves something out."""
    rehearsed: bool = False
    """This very command has just been through a dry run, to its end and with no failure."""
    rehearsal: str = NOT_REHEARSED
    """The same in words, with where it stopped if it did."""
    doubts: list[str] = field(default_factory=list)
    """For one that leaves no change out: why it is not proved to lose nothing."""


@dataclass(frozen=True, slots=True, kw_only=True)
class FailureGroup:
    """Failures further on in the backlog that have one cause in one place."""

    cause: str
    table: str | None
    constraint: str | None
    count: int
    transactions: list[int]
    first: Failure
    remedy: Remedy | None = None
    """For the whole group, once the replica has got that far."""
    origin: str | None = None
    prevention: str | None = None


@dataclass(slots=True, kw_only=True)
class Diagnosis:
    state: str = "unknown"
    cause: str | None = None
    explanation: str = ""
    database: str | None = None
    logged: LoggedError | None = None
    position: dict[str, int] | None = None
    backlog: dict[str, int] | None = None
    transaction: int | None = None
    operation: Operation | None = None
    message: str | None = None
    constraint: str | None = None
    parent: Parent | None = None
    reproduced: bool | None = None
    """Did the engine raise the error again just now? False when it is taken from the log."""
    ahead: list[FailureGroup] = field(default_factory=list)
    remedies: list[Remedy] = field(default_factory=list)
    origin: str | None = None
    prevention: str | None = None
    conflicts: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return self.state in ("healthy", "behind")

    def conclude(self, state: str, cause: str | None, explanation: str) -> None:
        self.state, self.cause, self.explanation = state, cause, explanation

    def blame(self, state: str, failure: Failure, *, reproduced: bool) -> None:
        self.conclude(state, failure.cause, failure.explanation)
        self.transaction, self.operation, self.message = failure.transaction, failure.operation, failure.message
        self.constraint, self.parent, self.reproduced = failure.constraint, failure.parent, reproduced

    def to_json(self) -> dict[str, Any]:
        return asdict(self)
