"""What a proposer is given, and what it returns."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from fbreplay.diagnosis.schema import Comparison, CorrectiveSql
from fbreplay.diagnosis.trial import Trial, group_key, place_of, same_place
from fbreplay.model.causes import Cause
from fbreplay.model.decisions import Action
from fbreplay.model.results import ApplyResult, Failure
from fbreplay.model.step_kinds import CAUSES_OF, StepKind
from fbreplay.steps.step import RepairStep
from fbreplay.takeover.backlog import BacklogIndex
from fbreplay.takeover.takeover import Takeover


@dataclass(frozen=True, slots=True)
class Proposal:
    """A remedy that has yet to be combined with others, rehearsed and written as a command."""

    kind: StepKind
    summary: str
    lossless: bool
    """It is meant to be: it leaves out nothing that the replica needs."""
    steps: Sequence[RepairStep] = ()
    sql: CorrectiveSql | None = None
    """To run first. The SQL of several proposals goes into one file."""
    doubts: Sequence[str] = ()
    """What was not compared, or did not compare equal. With any, the remedy is not called lossless."""
    only_past_skips: bool = False

    @property
    def all_doubts(self) -> list[str]:
        return [*self.doubts, *(self.sql.doubts if self.sql else ())]

    @property
    def is_proved(self) -> bool:
        return self.lossless and not self.all_doubts


def _as_it_is(step: RepairStep) -> RepairStep:
    return step


@dataclass(frozen=True)
class Case:
    """One failure, and the evidence about it."""

    failure: Failure
    trial: Trial
    comparison: Comparison | None
    """None if the primary is not at hand."""
    notes: list[str]
    """A proposer adds what the user should know, such as why it has no remedy."""
    next_steps: list[str] = field(default_factory=list)
    """How to get a better remedy than those at hand."""
    fit: Callable[[RepairStep], RepairStep] = _as_it_is
    """Narrows a step that acts at any row to the rows at which it is allowed to."""
    is_one_of_many: bool = False
    """The caller keeps the steps for earlier failures, and asks again at the next one. So propose only for this."""
    rehearsals: list[ApplyResult] = field(default_factory=list)
    """Those that the proposers have asked for."""

    @property
    def takeover(self) -> Takeover:
        return self.trial.takeover

    @property
    def backlog(self) -> BacklogIndex:
        return self.trial.backlog()

    @property
    def table(self) -> str | None:
        return self.failure.operation.table if self.failure.operation else None

    @property
    def place(self) -> tuple[int, int]:
        return place_of(self.failure)

    def rehearse_with(self, steps: Iterable[RepairStep]) -> ApplyResult:
        self.rehearsals.append(self.trial.rehearse(self.trial.plan.with_steps(steps)))
        return self.rehearsals[-1]

    def among(self, failures: Iterable[Failure]) -> Failure | None:
        """This same failure, if another rehearsal has met it too."""
        return next((other for other in failures if same_place(other, self.failure)), None)

    def is_like(self, other: Failure) -> bool:
        return group_key(other) == group_key(self.failure)

    def alike(self) -> list[Failure]:
        """This failure, then those of its group in transactions that have ended."""
        rehearsal = self.trial.rehearsal
        ended = [other for other in rehearsal.failures if other.transaction not in rehearsal.waiting_for]
        if self.is_one_of_many:  # a later one may fail only for want of a definition, which has its own remedy
            ended = list(takewhile(self._leaves_later_ones_alone, ended))
        return [self.failure, *filter(self.is_like, ended)]

    def _leaves_later_ones_alone(self, other: Failure) -> bool:
        return self.is_like(other) or other.cause not in CAUSES_OF[StepKind.COPY_DEFINITION]

    def failed_before(self) -> list[tuple[int, int]]:
        """The places of this transaction's statements at which earlier runs have failed.

        A run that got past one statement, and failed at another of its transaction, left replication.log as it was.
        """
        if self.failure.cause is not Cause.DDL_FAILED or self.is_one_of_many:
            return []
        return [
            (decision.segment, decision.offset)
            for decision in self.takeover.ledger.log.with_actions(Action.FAIL)
            if decision.transaction == self.failure.transaction
            and decision.details.get("cause") == Cause.DDL_FAILED
            and decision.segment
            and decision.offset
        ]

    def drop_own_key(self) -> CorrectiveSql | None:
        """SQL that drops the key which the row breaks, if only the replica has that key."""
        if self.comparison and self.table and self.failure.constraint:
            return self.comparison.own_key(self.table, self.failure.constraint)
        return None

    def other_feeds(self, doubt: str) -> list[str]:
        """The doubt that another primary raises, if the replica has another."""
        others = self.takeover.situation.other_feeds
        return [f"The replica is also fed from {', '.join(others)}, which {doubt}."] if others else []

    def lacks_the_primary(self, remedy_does: str) -> bool:
        """If so, the next step says what the primary would make possible."""
        if self.comparison is None:
            self.next_steps.append(f"Give --primary DSN for a lossless remedy, which {remedy_does}.")
        return self.comparison is None


Proposer = Callable[[Case], Iterable[Proposal]]
