"""What an administrator must do around `seed`: make the copy, and configure a first replica."""

import uuid
from dataclasses import dataclass
from pathlib import Path

from fbreplay.engine.login import Login, without_host
from fbreplay.journal.segment import format_guid
from fbreplay.replica import Replica


@dataclass(frozen=True, slots=True)
class Instruction:
    """One step, with its command if it has one."""

    text: str
    command: list[str] | None = None


def how_to_copy(replica: Replica | None, primary: Login | None) -> list[Instruction]:
    """nbackup reads the primary's file itself, so it must run on the primary's host."""
    database = without_host(primary.database) if primary else "PRIMARY.fdb"
    port = f"/{primary.server_port}" if primary and primary.server_port else ""
    nbackup = ["nbackup", "-user", primary.username if primary else "SYSDBA"]
    copy = "primary.nbk"
    where = replica.arguments() if replica and replica.source_dir else []
    named = ["--primary", primary.dsn, "--primary-username", primary.username] if primary else []
    return [
        Instruction(
            "On the primary's host, set ISC_PASSWORD and make a backup of level 0. The primary stays in use. (If you "
            "make incremental nbackups, this starts a new chain. To avoid that, run nbackup -L, copy the database "
            "file, and run nbackup -N.)",
            [*nbackup, "-B", "0", f"localhost{port}:{database}", copy],
        ),
        Instruction(
            f"Copy {copy} to the replica's host, as it is. Keep the primary's archived segments from the time of the "
            "backup on."
        ),
        Instruction(
            "On the replica's host, put the copy in place. Add --archive DIR if the server deletes segments meanwhile. "
            "For a first replica, add --database PATH and --source-dir DIR.",
            ["fbreplay", "seed", "--from", copy, *named, *where],
        ),
    ]


def section_for(database: Path, source_dir: Path, guid: uuid.UUID) -> str:
    return (
        f"database = {_value(database)}\n{{\n"
        f"    journal_source_directory = {_value(source_dir)}\n"
        f'    source_guid = "{format_guid(guid)}"\n}}\n'
    )


def _value(path: Path) -> str:
    return f'"{path}"' if set("#{}") & set(str(path)) else str(path)
