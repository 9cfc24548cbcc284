"""`--exclude-sequence`: the values of some sequences are left out."""

from dataclasses import dataclass

from fbreplay.journal.operations import SequenceValue
from fbreplay.model.decisions import Decision
from fbreplay.steps.skip_operations import leave_out_value
from fbreplay.steps.step import RepairStep, repeated
from fbreplay.takeover.takeover import Takeover


@dataclass(frozen=True)
class ExcludeSequences(RepairStep):
    """Leave out the values of the sequences with these names."""

    kind = "exclude_sequences"
    lossless = False
    order = 35
    is_open_ended = True

    names: tuple[str, ...]

    def arguments(self) -> list[str]:
        return repeated("--exclude-sequence", self.names)

    def sentences(self) -> list[str]:
        return [f"Leave out the values of sequence {name}." for name in self.names]

    def server_would_undo(self, takeover: Takeover) -> bool:
        return True

    def before_sequence(self, value: SequenceValue) -> SequenceValue | Decision:
        return leave_out_value(value) if value.name in self.names else value
