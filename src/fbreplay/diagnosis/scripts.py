"""SQL files for the remedies that need `--run-sql`. They go to the state directory, for the administrator to read."""

import hashlib
from pathlib import Path

from fbreplay.state import files


def write_script(state_dir: Path, purpose: list[str], statements: list[str]) -> Path:
    """`purpose` should name the position: a file that has run is known by its hash, and never runs again."""
    comments = [f"-- {line if line.isprintable() else ascii(line)}" for line in purpose]
    content = "\n".join([*comments, *(f"{statement};" for statement in statements), "COMMIT;\n"]).encode()
    path = state_dir / "remedies" / f"{hashlib.sha256(content).hexdigest()[:12]}.sql"
    files.replace(path, content)
    return path
