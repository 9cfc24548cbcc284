"""`--reorder-fk`: a child that comes ahead of its parent waits for it. `planner.waitlist` keeps the order."""

from dataclasses import dataclass

from fbreplay.steps.step import TableStep


@dataclass(frozen=True)
class ReorderForeignKeys(TableStep):
    """Hold each child back until its parent is in."""

    kind = "reorder_fk"
    lossless = True
    order = 50
    allows_merging = True
    lets_children_wait = True

    def arguments(self) -> list[str]:
        return ["--reorder-fk"]

    def sentences(self) -> list[str]:
        return ["Delay each child row until its parent row is applied."]
