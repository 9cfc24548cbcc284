"""`--exclude-table`: every change to some tables is left out, and kept in the quarantine."""

from dataclasses import dataclass

from fbreplay.planner.plan import Exclusions
from fbreplay.steps.step import RepairStep, repeated
from fbreplay.takeover.takeover import Takeover


@dataclass(frozen=True)
class ExcludeTables(RepairStep):
    """Leave out the changes to the tables with these names."""

    kind = "exclude_tables"
    lossless = False
    order = 30
    is_open_ended = True

    names: tuple[str, ...]

    def arguments(self) -> list[str]:
        return repeated("--exclude-table", self.names)

    def sentences(self) -> list[str]:
        return [f"Leave out every change to {name}, and quarantine it." for name in self.names]

    @property
    def exclusions(self) -> Exclusions:
        return Exclusions(tables=self.names)

    def server_would_undo(self, takeover: Takeover) -> bool:
        return True
