"""The demo's folder."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from fbreplay.engine.connection import Database
from fbreplay.engine.login import Login
from fbreplay.errors import InputError, UnavailableError
from fbreplay.state.files import writing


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


def default_folder() -> Path:
    names = (Path("fbreplay-demo" + (f"-{number}" if number > 1 else "")) for number in range(1, 10_000))
    return next(name for name in names if not name.exists())


def build(folder: Path) -> None:
    """The primary needs an engine with its own replication.conf, and a process can load just one; so use another."""
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder} is already in use.", "Name a new or empty folder; the demo overwrites nothing.")
    if set('"{}') & set(str(folder)) or not str(folder).isprintable() or "$(" in str(folder):
        raise InputError(
            f"replication.conf cannot name {folder}.", "Choose a folder with no quote or brace in its path."
        )
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-P", "-m", "fbreplay.demo.incident", str(folder)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise UnavailableError(f"The demo's replica could not be made. {done.stderr.strip()}")


def same_rows(folder: Path, site: Site) -> bool:
    def rows(path: Path) -> object:
        with Database(Login(database=str(path), embedded=True)) as database:
            return [database.query(f"SELECT * FROM {table} ORDER BY ID") for table in ("ORDERS", "ITEM")]

    return rows(folder / "primary.fdb") == rows(site.database)
