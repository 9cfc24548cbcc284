"""What `seed` is asked, and what it reports."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fbreplay.engine.login import Login
from fbreplay.errors import InputError
from fbreplay.model.plain import to_plain_dict


@dataclass(frozen=True, slots=True, kw_only=True)
class SeedOptions:
    """What `seed` is asked to do."""

    file: Path
    """A copy that was made under the backup lock, or an nbackup of level 0. It is only read."""
    archive: Path | None = None
    primary: Login | None = None
    """By default, these two come from fbreplay.toml. The primary is only read, and seed can do without it."""
    cascade: bool = False
    """The copy is of a replica whose own journal feeds this one."""
    wait: float = 90
    """Seconds to wait for the lock, a segment, and the server to go on. After an error, a server sleeps for 60."""

    def __post_init__(self) -> None:
        if not self.wait >= 0:
            raise InputError("The wait must be 0 or more.", "Correct the option.")


@dataclass(slots=True, kw_only=True)
class SeedResult:
    """What `seed` has done. Before it writes, this is also its plan."""

    outcome: str = "incomplete"
    """`seeded`; or `incomplete` if the copy is in place, and the server should have gone on but has not."""
    run: str
    database: str
    source_guid: str
    sequence: int
    """The copy has every segment up to this one."""
    old_database: str | None = None
    old_control_file: str | None = None
    """Where these two are kept."""
    publication: bool = False
    """Is the new replica's publication on?"""
    supplied: list[int] = field(default_factory=list)
    """The segments that come from the archive."""
    resumed: bool = False
    """Was the server seen to apply changes to the new replica?"""
    section: str | None = None
    """The section that replication.conf lacks."""
    notes: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    next_step: str | None = None

    @property
    def ok(self) -> bool:
        return self.outcome == "seeded"

    def to_json(self) -> dict[str, Any]:
        return to_plain_dict(self)
