"""Where a Firebird installation keeps its files, and what firebird.conf and databases.conf say."""

import os
import re
from pathlib import Path

from fbreplay.errors import FbreplayError
from fbreplay.journal.conf_syntax import Setting, read_conf
from fbreplay.system import system
from fbreplay.system.folders import DEBIAN_ROOTS, matching

LOG_NAME = "replication.log"


def same_path(one: str | os.PathLike[str], other: str | os.PathLike[str]) -> bool:
    return path_key(one) == path_key(other)


def path_key(path: str | os.PathLike[str]) -> str:
    """Equal for all the names of one file or folder."""
    return os.path.normcase(os.path.realpath(path))


def usual_configs() -> list[Path]:
    """The replication.conf under $FIREBIRD, or else those of the installations. Each file comes once."""
    named = [Path(root)] if (root := os.environ.get("FIREBIRD")) else []
    for folders in (named, system.installations()):
        found: dict[str, Path] = {}
        for path in (folder / "replication.conf" for folder in folders):
            if os.path.isfile(path):  # noqa: PTH113 - it never raises
                found.setdefault(path_key(path), path)
        if found:
            return list(found.values())
    return []


def is_installed(config: Path) -> bool:
    """Is it a server's own file, and no copy or excerpt of one?"""
    return config.name.lower() == "replication.conf" and os.path.lexists(config.with_name("firebird.conf"))


def _debian_root(config: Path) -> Path | None:
    """The root of the Debian package whose folder under /etc has this file."""
    beside = config.with_name("firebird.conf")
    return next((root for root in matching(DEBIAN_ROOTS) if same_path(root / "firebird.conf", beside)), None)


def why_not_read(config: Path) -> str | None:
    """Why the server never opens this replication.conf, if that is so."""
    root = _debian_root(config)
    if root is None or same_path(root / "replication.conf", config):
        return None
    return f"{config}: this package's server reads only {root / 'replication.conf'}. Make that a link to this file"


def usual_log(config: Path) -> Path | None:
    folders = (_debian_root(config), config.parent, Path("/var/log/firebird"))
    return next((folder / LOG_NAME for folder in folders if folder and system.can_read(folder / LOG_NAME)), None)


def _settings_beside(config: Path, name: str) -> list[Setting]:
    path = config.with_name(name)
    return read_conf(path).settings if system.can_read(path) else []


def server_port(config: Path) -> int | None:
    settings = _settings_beside(config, "firebird.conf")
    ports = [setting.value for setting in settings if setting.key.lower() == "remoteserviceport"]
    port = int(ports[-1]) if ports and re.fullmatch(r"[0-9]{1,5}", ports[-1]) else 0
    return port if 0 < port < 1 << 16 else None


def aliased_path(config: Path, name: str) -> str | None:
    """The file that databases.conf gives this alias."""
    if any(separator in name for separator in "/\\"):
        return None
    try:
        aliases = _settings_beside(config, "databases.conf")
    except FbreplayError:  # the server then knows no alias either
        return None
    return next((alias.value for alias in aliases if os.path.normcase(alias.key) == os.path.normcase(name)), None)
