"""Which steps a repair may take: for which causes and tables, and how many in an hour."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from fbreplay.model.causes import Cause
from fbreplay.model.step_kinds import LOSSY, ONLY_BY_NAME, StepKind

LOSSLESS = frozenset(StepKind) - LOSSY
DEFAULT_PER_HOUR = 60


@dataclass(frozen=True, slots=True)
class Use:
    """A step, as a rule sees it."""

    kind: StepKind
    cause: Cause
    tables: tuple[str | None, ...]
    """The table of the fault, or all that a skip concerns. None stands for a change that belongs to no table."""
    count: int = 1
    """How much of an hour's limit it takes."""
    is_proved: bool = True
    """It is proved to lose nothing."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Rule:
    """Admits some steps. An empty `causes` or `tables` stands for all."""

    steps: frozenset[StepKind]
    causes: frozenset[Cause] = frozenset()
    tables: tuple[str, ...] = ()
    """As typed. Each also stands for its capitals."""
    per_hour: int | None = None
    unproved: bool = False
    """It admits a step that is meant to lose nothing even if doubts remain."""

    @property
    def table_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(spelling for name in self.tables for spelling in (name, name.upper())))

    def is_about(self, kind: StepKind, cause: Cause) -> bool:
        return kind in self.steps and (not self.causes or cause in self.causes)

    def matches(self, use: Use) -> bool:
        return self.is_about(use.kind, use.cause) and (not self.tables or set(use.tables) <= set(self.table_names))

    def admits(self, use: Use) -> bool:
        """Whatever its limit for an hour."""
        return self.matches(use) and (use.is_proved or self.unproved or use.kind in LOSSY)

    def has_room(self, use: Use, earlier: Iterable[Use]) -> bool:
        """`earlier` are the steps of the last hour."""
        used = sum(each.count for each in earlier if self.matches(each))
        return self.per_hour is None or used + use.count <= self.per_hour


DEFAULT_POLICY = (Rule(steps=LOSSLESS - ONLY_BY_NAME, per_hour=DEFAULT_PER_HOUR),)
"""That of `watch`."""


def rules_allowing(kinds: Collection[StepKind]) -> tuple[Rule, ...]:
    """Those of `repair`: every step that is proved to lose nothing, and the kinds that `--allow` names."""
    return Rule(steps=LOSSLESS), Rule(steps=frozenset(kinds), unproved=True)
