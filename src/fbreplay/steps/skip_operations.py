"""`--skip-op`: single row changes, statements or sequence values are left out."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from fbreplay.journal.operations import SequenceValue
from fbreplay.journal.position import FINISHED, position, split
from fbreplay.model.decisions import Action, Decision
from fbreplay.planner.plan import Exclusions
from fbreplay.steps.step import RepairStep, repeated
from fbreplay.takeover.takeover import Takeover


@dataclass(frozen=True)
class SkipOperations(RepairStep):
    """Leave out the operations at these places, each a segment and an offset."""

    kind = "skip_operations"
    lossless = False
    order = 20

    places: tuple[tuple[int, int], ...]

    def arguments(self) -> list[str]:
        return repeated("--skip-op", (f"{segment}:{offset}" for segment, offset in self.places))

    @cached_property
    def _positions(self) -> set[int]:
        return {position(segment, min(offset, FINISHED)) for segment, offset in self.places}

    @property
    def exclusions(self) -> Exclusions:
        return Exclusions(operations=self._positions)

    def rest_after(self, decisions: list[Decision]) -> Self | None:
        done = {tuple(place) for decision in decisions for place in decision.details.get("operations", ())}
        places = tuple(place for place in self.places if place not in done)
        return replace(self, places=places) if places else None

    def server_would_undo(self, takeover: Takeover) -> bool:
        return any(at >= takeover.ledger.checkpoint.at for at in self._positions)

    def before_sequence(self, value: SequenceValue) -> SequenceValue | Decision:
        return leave_out_value(value) if value.at in self._positions else value


def leave_out_value(value: SequenceValue) -> Decision:
    reason = f"The value {value.value} of sequence {value.name} is left out on request."
    details = {"sequence": value.name, "value": value.value, "operations": [list(split(value.at))]}
    return Decision(Action.SKIP_OP, reason, value.transaction, *split(value.at), details)
