"""`--skip` and the `skip` command: whole transactions are left out, and kept in the quarantine."""

from dataclasses import dataclass, replace
from typing import Self

from fbreplay.errors import FbreplayError
from fbreplay.model.decisions import Action, Decision
from fbreplay.planner.plan import Exclusions
from fbreplay.steps.step import RepairStep, repeated
from fbreplay.takeover.takeover import Takeover


@dataclass(frozen=True)
class SkipTransactions(RepairStep):
    """Leave out the transactions that have these numbers in the journal."""

    kind = "skip"
    lossless = False
    order = 10
    allows_merging = True

    numbers: tuple[int, ...]

    def arguments(self) -> list[str]:
        return repeated("--skip", self.numbers)

    @property
    def exclusions(self) -> Exclusions:
        return Exclusions(transactions=self.numbers)

    def rest_after(self, decisions: list[Decision]) -> Self | None:
        done = {decision.transaction for decision in decisions if decision.action == Action.SKIP}
        numbers = tuple(number for number in self.numbers if number not in done)
        return replace(self, numbers=numbers) if numbers else None

    def server_would_undo(self, takeover: Takeover) -> bool:
        try:
            kept = {entry.transaction for entry in takeover.ledger.quarantine.entries()}
        except FbreplayError:
            return True
        return not kept.issuperset(self.numbers)
