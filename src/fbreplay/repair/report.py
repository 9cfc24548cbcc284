"""What `repair` is asked, and what it reports. The screen and the JSON are both drawn from these."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fbreplay.diagnosis.report import Remedy
from fbreplay.engine.login import Login
from fbreplay.errors import InputError
from fbreplay.model.causes import Cause
from fbreplay.model.plain import to_plain_dict
from fbreplay.model.results import ApplyResult, Consequence, Failure, Preview
from fbreplay.model.step_kinds import StepKind

DEFAULT_WAIT = 90
"""A primary archives its journal every 60 seconds by default, and a proof needs the segment that it is writing."""


@dataclass(frozen=True, slots=True, kw_only=True)
class RepairOptions:
    """What `repair` is asked to do."""

    dry_run: bool = False
    allow: Sequence[str] = ()
    """The kinds of step that it may take although they lose changes, or are not proved not to."""
    primary: Login | None = None
    archive: Path | None = None
    """By default, these two come from fbreplay.toml."""
    wait: float = DEFAULT_WAIT
    rewound: bool | None = None

    def __post_init__(self) -> None:
        if not self.wait >= 0:
            raise InputError("The wait must be 0 or more.", "Correct the option.")
        self.allowed_kinds()

    def allowed_kinds(self) -> list[StepKind]:
        names = (name for given in self.allow for name in given.split(","))
        return list(dict.fromkeys(StepKind.named(name, "--allow") for name in names))


@dataclass(frozen=True, slots=True, kw_only=True)
class PlannedStep:
    """One step of a repair, and the faults that it gets past."""

    kind: StepKind
    cause: Cause
    summary: str
    lossless: bool
    """It is proved to lose nothing."""
    table: str | None = None
    faults: int = 1
    first: Failure | None = None
    doubts: list[str] = field(default_factory=list)
    forecast: list[Consequence] = field(default_factory=list)
    sql: list[str] = field(default_factory=list)
    """The statements that it runs."""
    notes: list[str] = field(default_factory=list)
    """What it leaves for the administrator to do."""

    @property
    def is_plain_replay(self) -> bool:
        """Beside any other step, this goes without saying."""
        return self.cause is Cause.NOT_APPLIED and self.lossless


@dataclass(slots=True, kw_only=True)
class RepairResult(ApplyResult):
    """What a repair or its dry run has done. `failures` are the faults that need a decision."""

    steps: list[PlannedStep] = field(default_factory=list)
    choices: list[Remedy] = field(default_factory=list)
    """The ways past the first failure."""

    def to_json(self) -> dict[str, Any]:
        return ApplyResult.to_json(self) | {
            "steps": list(map(to_plain_dict, self.steps)),
            "choices": list(map(to_plain_dict, self.choices)),
        }


@dataclass(frozen=True, slots=True, kw_only=True)
class RepairPreview:
    """The plan that the user is asked about."""

    backlog: Preview | None
    """None if it cannot be looked at before the first step is taken."""
    steps: list[PlannedStep]
    stops_at: Failure | None
    untried: str | None
    """Why the end of the backlog has not been rehearsed."""
