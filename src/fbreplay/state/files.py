"""Private, durable files."""

import glob
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, Literal

from fbreplay.errors import CLOSE_THE_PROGRAM, FileInUseError, FormatError, UnavailableError, unreadable
from fbreplay.system import system
from fbreplay.system.interface import InUseError


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failed write into an error that says what to do."""
    try:
        yield
    except InUseError as error:
        raise FileInUseError(f"Cannot change {error.filename}: {error.strerror}.", CLOSE_THE_PROGRAM) from error
    except OSError as error:
        raise UnavailableError(
            f"Cannot write {error.filename or path}: {error.strerror or error}.",
            "Make room there, or make it writable, and run the same command again.",
        ) from error


def make_directory(path: Path, owned_like: Path | None = None) -> None:
    """Private, since it holds rows. The superuser makes it for the owner of `owned_like`, or else of its parent."""
    if not path.is_dir():
        if not path.parent.is_dir() and path.parent != path:
            make_directory(path.parent, owned_like)
        system.make_private_directory(path, owned_like or path.parent)
        system.sync_directory(path.parent)


def names_in(folder: Path) -> list[str]:
    """A folder that is not there has none."""
    try:
        return [path.name for path in folder.iterdir()]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise unreadable(folder, error) from error


def numbered(folder: Path) -> list[int]:
    """The names in a folder that are numbers, from the lowest."""
    return sorted(int(name) for name in names_in(folder) if name.isascii() and name.isdigit())


def check_access(state_dir: Path) -> None:
    """Name the cure for files that another account has left in the state directory."""
    for path in chain([state_dir], state_dir.rglob("*")):
        if not system.can_read(path) and os.path.exists(path):  # noqa: PTH110
            raise UnavailableError(
                f"Cannot read {path}. Another account, such as {system.superuser}, may have made it.",
                f"Run fbreplay as that account or as {system.superuser}. Or, as {system.superuser}, give the directory "
                f"to this account: {system.command_line(system.command_to_own(state_dir))}",
            )


@contextmanager
def durable(path: Path, mode: Literal["wb", "a+b"] = "wb") -> Iterator[BinaryIO]:
    """A private file whose content is on disk when the block ends."""
    with open(path, mode, opener=system.open_private) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def copy(source: Path, target: Path) -> None:
    with open(source, "rb", opener=system.open_to_read) as reading, durable(target) as written:
        shutil.copyfileobj(reading, written)


def replace(path: Path, data: bytes | Iterable[bytes]) -> None:
    """Afterwards, and after a crash, the file is whole: either the old one or the new."""
    with writing(path):
        make_directory(path.parent)
        draft = path.with_name(path.name + ".new")
        with durable(draft) as file:
            file.writelines([data] if isinstance(data, bytes) else data)
        system.rename(draft, path)
        system.sync_directory(path.parent)


def save_json(path: Path, version: int, content: dict[str, Any]) -> None:
    replace(path, json.dumps({"version": version, **content}).encode() + b"\n")


def load_json(path: Path, version: int) -> dict[str, Any] | None:
    """None if there is no such file."""
    try:
        with open(path, "rb", opener=system.open_to_read) as file:
            content = json.load(file)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise unreadable(path, error) from error
    except (ValueError, RecursionError) as error:
        raise damaged(path, getattr(error, "pos", 0)) from None
    check_version(path, 0, content, version)
    return dict(content)


def check_version(path: Path, offset: int, content: object, version: int) -> None:
    if not isinstance(content, dict) or not isinstance(content.get("version"), int):
        raise damaged(path, offset)
    if content["version"] > version:
        problem = f"a later fbreplay wrote this, in format version {content['version']}"
        raise FormatError(path, offset, problem, "Upgrade fbreplay.")


def damaged(path: Path, offset: int = 0) -> FormatError:
    return FormatError(path, offset, "this is not what fbreplay wrote here", "Restore the file from a backup.")


def new_name_beside(database: Path, suffix: str) -> Path:
    """A server finds an open database by its name, and can still have a killed run's file open. So none is reused."""
    return database.with_name(database.name + suffix + secrets.token_hex(4))


def left_beside(database: Path, suffix: str) -> list[Path]:
    """The files with such names that killed runs have left."""
    return list(database.parent.glob(glob.escape(database.name) + suffix + "*"))
