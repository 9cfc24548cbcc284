"""`--on-error quarantine`: transactions that fail on their data are set aside, with those that build on them."""

from dataclasses import dataclass

from fbreplay.journal.operations import Row, Statement
from fbreplay.model.causes import Cause, facts_of
from fbreplay.model.decisions import Action, Decision
from fbreplay.model.results import Failure
from fbreplay.planner.dependence import Dependence, LeftOut
from fbreplay.planner.plan import Planner
from fbreplay.planner.transactions import Transaction, changes
from fbreplay.planner.windows import Window
from fbreplay.state.quarantine import SET_ASIDE
from fbreplay.steps.conflicts import ConflictFault
from fbreplay.steps.plan import RepairPlan
from fbreplay.steps.quarantine_failures import QuarantineFailures
from fbreplay.takeover.faults import Fault
from fbreplay.takeover.takeover import Takeover


@dataclass(frozen=True, slots=True)
class SetAside:
    """Why a transaction goes into the quarantine."""

    reason: str
    cause: Cause
    error: str | None = None
    depends_on: int | None = None
    conflict: Decision | None = None


class ErrorQueue:
    """Decides which transactions of a run are set aside."""

    def __init__(self, takeover: Takeover, plan: RepairPlan, planner: Planner, so_far: list[Decision]) -> None:
        """`so_far` has the decisions of this run's earlier attempts, whose errors count too."""
        self._takeover = takeover
        self._planner = planner
        self._step = plan.find(QuarantineFailures)
        self._max_errors = (
            max(plan.max_errors, len(self._step.numbers)) if self._step and self._step.numbers else plan.max_errors
        )
        self._dependence = Dependence(takeover.keys)
        self._errors = sum(each.action == Action.QUARANTINE and not each.details["depends_on"] for each in so_far)
        self.aside: dict[int, SetAside] = {}
        self.spoiled = False
        """The replica transaction holds rows of one that has been set aside since, and must be sent again."""
        if plan.sets_aside:
            self._remember_earlier_runs()

    def _remember_earlier_runs(self) -> None:
        """A run that is repeated after a crash must set aside what the first would have."""
        quarantine = self._takeover.ledger.quarantine
        for entry in quarantine.held():
            if entry.kind == SET_ASIDE and entry.transaction is not None:
                with quarantine.open(entry) as (journal, transaction):
                    self._dependence.add(LeftOut(0, entry.transaction), changes(transaction, journal, forgiving=True))

    def take(self, fault: Fault, failure: Failure, owner: Transaction | None) -> bool:
        """Set the transaction aside, if that is allowed and there is room."""
        if owner and owner.number in self.aside:
            return True
        if not (owner and self._allows(fault, failure)) or owner.statements:
            return False
        if not self._follows(owner):
            if self._errors >= self._max_errors:
                return False
            self._errors += 1
            conflict = fault.decision if isinstance(fault, ConflictFault) else None
            error = failure.message or failure.explanation
            self._put(owner, SetAside(failure.explanation, failure.cause, error, conflict=conflict))
        self.spoiled = True
        return True

    def why_not(self, fault: Fault, failure: Failure, owner: Transaction | None) -> str | None:
        """For a fault that `take` has declined."""
        if self._allows(fault, failure) and owner and not owner.statements:
            return f"No more transactions are quarantined: --max-errors is {self._max_errors}."
        if self._step and not self._step.numbers:
            return (
                "A transaction is quarantined automatically only if it fails because of its data and contains no DDL."
            )
        return None

    def _allows(self, fault: Fault, failure: Failure) -> bool:
        if isinstance(fault, ConflictFault):
            return fault.set_aside
        bad_value = isinstance(fault.operation, Row) and bool(fault.error and fault.error.is_bad_value)
        is_taken = self._step is not None and self._step.takes(fault.operation.transaction)
        return is_taken and (facts_of(failure.cause).is_in_the_data or bad_value)

    def sift(self, window: Window) -> list[Fault]:
        """Set aside the window's dependents, before any of it is sent. Those with DDL cannot be, and so are faults."""
        self._dependence.keys = self._planner.keys
        faults = []
        if self._dependence:
            for transaction in sorted(window.ended, key=lambda ended: ended.last_data):
                known = self.aside.get(transaction.number)
                if known and known.depends_on is None:
                    self._errors -= self._follows(transaction)  # it failed only for lack of another
                elif self._planner.sends(transaction) and not transaction.statements:
                    self._follows(transaction)
                elif self._planner.sends(transaction) and (found := self._needs(transaction)):
                    first = next(
                        c for c in changes(transaction, self._planner.journal) if isinstance(c, Row | Statement)
                    )
                    text = (
                        f"Transaction {transaction.number} depends on quarantined transaction {found[0].name}. "
                        "It contains DDL, so it cannot be quarantined automatically."
                    )
                    faults.append(Fault(first, None, Cause.DEPENDS, text))
        return faults

    def _needs(self, transaction: Transaction) -> tuple[LeftOut, str] | None:
        kept = changes(transaction, self._planner.journal, forgiving=True)
        return self._dependence.find(transaction.last_data, (c for c in kept if not self._planner.exclusions.covers(c)))

    def _follows(self, transaction: Transaction) -> bool:
        if found := self._needs(transaction):
            number = found[0].name
            table = found[1]
            reason = f"Its change to {table} depends on quarantined transaction {number}."
            self._put(transaction, SetAside(reason, Cause.DEPENDS, depends_on=number))
        return bool(found)

    def _put(self, transaction: Transaction, why: SetAside) -> None:
        self.aside[transaction.number] = why
        self._planner.set_aside.add(transaction.number)
        content = changes(transaction, self._planner.journal, forgiving=True)
        self._dependence.add(LeftOut(transaction.last_data, transaction.number), content)
