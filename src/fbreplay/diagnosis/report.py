"""What a diagnosis says. The screen and the JSON are both drawn from this."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from fbreplay.journal.log import LoggedError
from fbreplay.model.causes import Cause
from fbreplay.model.plain import to_plain_dict
from fbreplay.model.results import Consequence, Failure, Operation, Parent
from fbreplay.model.states import State
from fbreplay.model.step_kinds import StepKind
from fbreplay.model.words import duration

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
    kind: StepKind | None = None
    """Its main step, by the name that `repair --allow` takes."""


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
class Stop:
    """The operation at which the server is stuck. It is known before its cause is."""

    database: str
    transaction: int
    operation: Operation
    message: str


AtStop = Callable[[Stop], None]


@dataclass(frozen=True, slots=True)
class Finding:
    """What one piece of evidence says of the replica's state."""

    state: State
    cause: Cause | None
    explanation: str
    next_step: str | None = None


@dataclass(frozen=True, slots=True)
class Stage:
    """The segments that wait at one place on their way."""

    segments: int
    seconds: int = 0
    """How long the oldest has waited."""
    exact: bool = True
    """False if `seconds` is only the longest that it can have waited."""

    @property
    def waited(self) -> str:
        return duration(self.seconds) if self.exact else f"at most {duration(self.seconds)}"


@dataclass(frozen=True, slots=True, kw_only=True)
class ReplicationLag:
    """How far the replica is behind, and where. A stage that could not be seen is None."""

    segments: int = 0
    seconds: int = 0
    where: Cause | None = None
    """The stage in which a segment has waited longest."""
    not_archived: Stage | None
    not_delivered: Stage | None
    """If the primary's archive cannot be seen, this includes the segments that are not archived."""
    not_applied: Stage

    @property
    def stages(self) -> dict[Cause, Stage]:
        """Those that could be seen, in the order of a segment's way."""
        stages = {
            Cause.NOT_ARCHIVED: self.not_archived,
            Cause.NOT_DELIVERED: self.not_delivered,
            Cause.NOT_APPLIED: self.not_applied,
        }
        return {cause: stage for cause, stage in stages.items() if stage}


def verdict(findings: Sequence[Finding]) -> Finding:
    """The worst finding. Of several that are as bad, the last one has had the most evidence to go by."""
    return max(reversed(findings), key=lambda finding: finding.state.severity)


@dataclass(slots=True, kw_only=True)
class Diagnosis:
    """A replica's state, its cause, and the remedies."""

    state: State = State.UNKNOWN
    cause: Cause | None = None
    explanation: str = ""
    next_step: str | None = None
    """What to do, where that is not one of the remedies."""
    findings: list[Finding] = field(default_factory=list)
    """All that is wrong, the verdict first."""
    database: str | None = None
    source_dir: str | None = None
    source_guid: str | None = None
    logged: LoggedError | None = None
    position: dict[str, int] | None = None
    backlog: dict[str, int] | None = None
    lag: ReplicationLag | None = None
    held: int | None = None
    """How many quarantine entries are held."""
    transaction: int | None = None
    operation: Operation | None = None
    key_columns: list[str] = field(default_factory=list)
    """Those that identify the operation's row, then those of the constraint that it breaks."""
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

    def conclude(self, state: State, cause: Cause | None, explanation: str, next_step: str | None = None) -> None:
        """Add a finding. It becomes the verdict unless an earlier one is worse."""
        self._findings.append(Finding(State(state), cause, explanation, next_step))
        self._choose()

    def add(self, state: State, cause: Cause | None, explanation: str, next_step: str | None = None) -> None:
        """Add a finding from elsewhere on the path. It becomes the verdict only if it is worse than all so far."""
        self._findings.insert(0, Finding(state, cause, explanation, next_step))
        self._choose()

    def revise(self, state: State, cause: Cause | None, next_step: str | None = None) -> None:
        """Replace the finding that is the verdict, now that more is known."""
        self._findings.remove(verdict(self._findings))
        self.conclude(state, cause, self.explanation, next_step)

    def _choose(self) -> None:
        chosen = verdict(self._findings)
        self.state = chosen.state
        self.cause = chosen.cause
        self.explanation = chosen.explanation
        self.next_step = chosen.next_step
        wrong = dict.fromkeys(finding for finding in reversed(self._findings) if not finding.state.is_ok)
        self.findings = sorted(wrong, key=lambda finding: -finding.state.severity)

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
