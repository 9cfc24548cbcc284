"""What `check` finds. The screen and the JSON are both drawn from this."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any

from fbreplay.model.plain import to_plain_dict


class RiskKind(StrEnum):
    """The kind of a finding. Each value is the member's name in lower case."""

    NOT_HEALTHY = auto()
    SERVER_FAULT = auto()
    UNPUBLISHED_PARENT = auto()
    NO_KEY = auto()
    WEAK_KEY = auto()
    REPLICA_ONLY_KEY = auto()
    REPLICA_ONLY_INDEX = auto()
    REPLICA_ONLY_OBJECT = auto()
    MISSING_OBJECT = auto()
    FORMAT_DIFFERS = auto()
    METADATA_DIFFERS = auto()
    REPLICA_JOURNALS = auto()
    REPLICA_WRITABLE = auto()
    RISKY_SETTING = auto()
    DIVERGING_DDL = auto()
    SERVER_VERSION = auto()
    NOT_DELIVERED = auto()
    NOT_APPLIED = auto()
    OPEN_TRANSACTION = auto()
    HELD_ENTRIES = auto()
    SEQUENCE_BEHIND = auto()
    ROWS_DIFFER = auto()
    NOT_PROVED = auto()


_ONLY_LATER = frozenset(
    (
        RiskKind.SERVER_FAULT,
        RiskKind.UNPUBLISHED_PARENT,
        RiskKind.NO_KEY,
        RiskKind.WEAK_KEY,
        RiskKind.REPLICA_ONLY_KEY,
        RiskKind.REPLICA_ONLY_INDEX,
        RiskKind.REPLICA_ONLY_OBJECT,
        RiskKind.REPLICA_JOURNALS,
        RiskKind.REPLICA_WRITABLE,
        RiskKind.RISKY_SETTING,
        RiskKind.DIVERGING_DDL,
        RiskKind.SERVER_VERSION,
    )
)
"""These threaten later replication. Any harm that they have done shows in the rows, which are compared."""


@dataclass(frozen=True, slots=True)
class Risk:
    """One finding, with its fix."""

    kind: RiskKind
    table: str | None
    explanation: str
    fix: str
    sql: Sequence[str] = ()
    """The statements that `fix` speaks of."""
    command: Sequence[str] = ()
    """The command that `fix` speaks of, as a list of words."""
    backfill: Sequence[str] = ()
    """A command, as a list of words, that brings the rows into step afterwards."""

    @property
    def blocks_promotion(self) -> bool:
        return self.kind not in _ONLY_LATER


@dataclass(slots=True)
class Checkup:
    """What `check` has found."""

    database: str
    promotion: bool
    """Was the question whether the replica may take over?"""
    findings: list[Risk] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not any(risk.blocks_promotion or not self.promotion for risk in self.findings)

    @property
    def outcome(self) -> str:
        if self.promotion:
            return "ready" if self.ok else "not_ready"
        return "clear" if self.ok else "at_risk"

    def to_json(self) -> dict[str, Any]:
        findings = [
            to_plain_dict(risk)
            | {"sql": [*risk.sql], "command": [*risk.command], "backfill": [*risk.backfill]}
            | {"blocks_promotion": risk.blocks_promotion}
            for risk in self.findings
        ]
        return {"outcome": self.outcome, **to_plain_dict(self), "findings": findings}
