"""Plain output: text made safe for a terminal or a shell, and JSON."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fbreplay.journal.installation import same_path
from fbreplay.system import system
from fbreplay.system.folders import listed_in


def safe(text: str) -> str:
    """Escape all that is not printable, but for line breaks."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


def shell_line(words: Sequence[str]) -> str:
    program, *arguments = words
    return system.command_line([_own_name() if program == "fbreplay" else program, *arguments])


def _own_name() -> str:
    """The packaged executable is often run from where it was unpacked. PowerShell does not search that folder."""
    if not getattr(sys, "frozen", False):
        return "fbreplay"
    program = Path(sys.executable)
    if program.stem.lower() == "fbreplay" and any(same_path(folder, program.parent) for folder in listed_in("PATH")):
        return "fbreplay"
    return f".{os.sep}{program.name}" if same_path(os.curdir, program.parent) else str(program)


def expanded(paths: Sequence[Path]) -> list[Path]:
    return [found for path in paths for found in system.expand_wildcards(path)]


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2))
