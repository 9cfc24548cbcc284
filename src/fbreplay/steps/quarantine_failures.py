"""`--on-error quarantine`: the run goes on past transactions that fail. `replay.error_queue` sets them aside."""

from dataclasses import dataclass

from fbreplay.steps.step import RepairStep


@dataclass(frozen=True)
class QuarantineFailures(RepairStep):
    """Set aside each transaction that fails on its data, and those that depend on it."""

    kind = "quarantine_failures"
    lossless = False
    order = 90

    def arguments(self) -> list[str]:
        return ["--on-error", "quarantine"]

    def sentences(self) -> list[str]:
        return ["Quarantine each transaction that fails because of its data, and those that depend on it."]

    @property
    def sets_aside(self) -> bool:
        return True
