"""`--map-sequence`: a sequence has another name on the replica, as an identity column's has after a gbak restore."""

from dataclasses import dataclass, replace

from fbreplay.journal.operations import SequenceValue
from fbreplay.model.decisions import Decision
from fbreplay.steps.step import RepairStep, repeated


@dataclass(frozen=True)
class MapSequences(RepairStep):
    """Give the values of each sequence to another. Each pair has the journal's name, then the replica's."""

    kind = "map_sequences"
    lossless = True
    order = 40

    pairs: tuple[tuple[str, str], ...]

    def arguments(self) -> list[str]:
        return repeated("--map-sequence", (f"{theirs}={ours}" for theirs, ours in self.pairs))

    def sentences(self) -> list[str]:
        return [f"Give the values of sequence {theirs} to {ours}." for theirs, ours in self.pairs]

    def before_sequence(self, value: SequenceValue) -> SequenceValue | Decision:
        return replace(value, name=dict(self.pairs).get(value.name, value.name))
