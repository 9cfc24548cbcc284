"""`--skip` and the `skip` command: whole transactions are left out, and kept in the quarantine."""

from dataclasses import dataclass

from fbreplay.errors import FbreplayError
from fbreplay.planner.plan import Exclusions
from fbreplay.steps.step import RepairStep, repeated
from fbreplay.takeover.takeover import Takeover


@dataclass(frozen=True)
class SkipTransactions(RepairStep):
    """Leave out the transactions that have these numbers in the journal."""

    kind = "skip"
    lossless = False
    order = 10

    numbers: tuple[int, ...]

    def arguments(self) -> list[str]:
        return repeated("--skip", self.numbers)

    @property
    def exclusions(self) -> Exclusions:
        return Exclusions(transactions=self.numbers)

    def server_would_undo(self, takeover: Takeover) -> bool:
        try:
            kept = {entry.transaction for entry in takeover.ledger.quarantine.entries()}
        except FbreplayError:
            return True
        return not kept.issuperset(self.numbers)
