"""What `resync` is asked, and what it reports."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fbreplay.engine.login import Login
from fbreplay.errors import InputError
from fbreplay.journal.position import describe, position
from fbreplay.verification.report import Verification


@dataclass(frozen=True, slots=True, kw_only=True)
class ResyncOptions:
    """What `resync` is asked to do."""

    primary: Login
    archive: Path | None = None
    """By default, this comes from fbreplay.toml."""
    wait: float = 90
    """Seconds to wait for the lock, for the primary's open transactions, and for the segment that it is writing."""
    limit: int = 100
    """The most rows to list for each table and kind. The rest are counted."""
    dry_run: bool = False
    excluded_tables: tuple[str, ...] = ()
    """Those that a filter in the primary's replication.conf keeps out of the journal. Their rows stay as they are."""

    def __post_init__(self) -> None:
        if self.limit < 1 or not self.wait >= 0:
            raise InputError("The limit must be 1 or more, and the wait 0 or more.", "Correct the option.")


@dataclass(slots=True)
class Resynchronization(Verification):
    """What `resync` has found and done. Before it writes, this is also its plan."""

    position: tuple[int, int] | None = None
    """Where the server goes on. None as long as a replay has to come first."""
    replay: str | None = None
    """What is replayed before the comparison, in words."""
    replayed: int = 0
    """The number of transactions in that replay."""
    sql: list[str] = field(default_factory=list)
    """The DDL that gives the replica the primary's definitions."""
    handed_back: bool = True
    filters_are_unknown: bool = False
    """Neither the primary's replication.conf nor the options show which tables a filter keeps out."""

    @property
    def place(self) -> str | None:
        return describe(position(*self.position)) if self.position else None

    def to_json(self) -> dict[str, Any]:
        place = self.position and dict(zip(("segment", "offset"), self.position, strict=True))
        own = {"position": place, "replayed": self.replayed, "sql": self.sql, "handed_back": self.handed_back}
        return Verification.to_json(self) | own
