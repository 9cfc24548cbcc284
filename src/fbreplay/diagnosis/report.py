"""What a diagnosis says. The screen and the JSON are both drawn from this."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from fbreplay.journal.log import LoggedError
from fbreplay.model.causes import Cause
from fbreplay.model.plain import to_plain_dict
from fbreplay.model.results import Consequence, Failure, Operation, Parent
from fbreplay.model.states import State

NOT_REHEARSED = "Not rehearsed."


@dataclass(frozen=True, slots=True)
class Remedy:
    """A command that repairs the replica, and what is known of its effect."""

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

    cause: Cause
    table: str | None
    constraint: str | None
    count: int
    transactions: list[int]
    first: Failure
    remedy: Remedy | None = None
    """For the whole group, once the replica has got that far."""
    origin: str | None = None
    prevention: str | None = None


@dataclass(frozen=True, slots=True)
class Finding:
    """What one piece of evidence says of the replica's state."""

    state: State
    cause: Cause | None
    explanation: str


def verdict(findings: Sequence[Finding]) -> Finding:
    """The worst finding. Of several that are as bad, the last one has had the most evidence to go by."""
    return max(reversed(findings), key=lambda finding: finding.state.severity)


@dataclass(slots=True, kw_only=True)
class Diagnosis:
    """A replica's state, its cause, and the remedies."""

    state: State = State.UNKNOWN
    cause: Cause | None = None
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
    _findings: list[Finding] = field(default_factory=list, init=False, repr=False, compare=False)

    @property
    def ok(self) -> bool:
        return State(self.state).is_ok

    def conclude(self, state: State, cause: Cause | None, explanation: str) -> None:
        """Add a finding. It becomes the verdict unless an earlier one is worse."""
        self._findings.append(Finding(State(state), cause, explanation))
        chosen = verdict(self._findings)
        self.state = chosen.state
        self.cause = chosen.cause
        self.explanation = chosen.explanation

    def revise(self, state: State, cause: Cause) -> None:
        """Replace the finding that is the verdict, now that its cause is known better."""
        self._findings.remove(verdict(self._findings))
        self.conclude(state, cause, self.explanation)

    def blame(self, state: State, failure: Failure, *, reproduced: bool) -> None:
        """Add the finding that the server stops at this failure."""
        self.conclude(state, failure.cause, failure.explanation)
        self.transaction = failure.transaction
        self.operation = failure.operation
        self.message = failure.message
        self.constraint = failure.constraint
        self.parent = failure.parent
        self.reproduced = reproduced

    def to_json(self) -> dict[str, Any]:
        document = to_plain_dict(self)
        del document["_findings"]
        return document
