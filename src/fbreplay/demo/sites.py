"""The demo's two replicas."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Site:
    """One replica, with the files that its server would have."""

    path: Path

    @property
    def config(self) -> Path:
        return self.path / "replication.conf"

    @property
    def database(self) -> Path:
        return self.path / "replica.fdb"

    @property
    def source(self) -> Path:
        return self.path / "incoming"


def sites(folder: Path) -> tuple[Site, Site]:
    """The replica that the demo repairs, and its twin that stays stuck for the user."""
    return Site(folder / "mended"), Site(folder / "stuck")
