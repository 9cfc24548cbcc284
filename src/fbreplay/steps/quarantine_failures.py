"""`--on-error quarantine`: the run goes on past transactions that fail. `replay.error_queue` sets them aside."""

from dataclasses import dataclass

from fbreplay.steps.step import RepairStep


@dataclass(frozen=True)
class QuarantineFailures(RepairStep):
    """Set aside each transaction that fails on its data, and those that depend on it."""

    kind = "quarantine_failures"
    lossless = False
    order = 90

    numbers: tuple[int, ...] = ()
    """If there are any, only these transactions are set aside for a failure of their own."""

    def arguments(self) -> list[str]:
        return ["--on-error", "quarantine"]

    def sentences(self) -> list[str]:
        return ["Quarantine each transaction that fails because of its data, and those that depend on it."]

    def takes(self, transaction: int) -> bool:
        return not self.numbers or transaction in self.numbers

    @property
    def sets_aside(self) -> bool:
        return True
