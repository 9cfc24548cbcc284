"""Searching for folders, on any system."""

import glob
import os
from pathlib import Path

DEBIAN_ROOTS = "/usr/lib/*/firebird/[4-9].*"
"""Debian's build reads replication.conf and writes its log here, and links only its other files to /etc."""


def matching(pattern: str) -> list[Path]:
    """The highest version comes first."""
    return [Path(name) for name in sorted(glob.glob(pattern), reverse=True)]  # noqa: PTH207


def listed_in(variable: str) -> list[Path]:
    """The folders in an environment variable."""
    return [Path(name) for name in os.environ.get(variable, "").split(os.pathsep) if name]
