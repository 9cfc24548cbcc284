"""Private, durable files."""

import json
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, Literal

from fbreplay.errors import FormatError, UnavailableError, unreadable


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failed write into an error that says what to do."""
    try:
        yield
    except OSError as error:
        raise UnavailableError(
            f"Cannot write {error.filename or path}: {error.strerror or error}.",
            "Make room there, or make it writable, and run the same command again.",
        ) from error


def make_directory(path: Path, owner: os.stat_result | None = None) -> None:
    """Readable by its owner alone, since it holds rows. Root makes it for `owner`, or for its parent's owner."""
    if not path.is_dir():
        if not path.parent.is_dir():
            make_directory(path.parent, owner)
        path.mkdir(mode=0o700, exist_ok=True)
        if _is_root():
            owner = owner or path.parent.stat()
            with suppress(PermissionError):
                os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)
        sync_directory(path.parent)


def open_private(path: str | Path, flags: int) -> int:
    """As `os.open`. Root leaves the file to its directory's owner, whose next run must be able to open it.

    That owner could have put a link there, which root must not follow.
    """
    if not _is_root():
        return os.open(path, flags, 0o600)
    descriptor = os.open(path, flags | os.O_NOFOLLOW, 0o600)
    owner = Path(path).parent.stat()
    if owner.st_uid and os.fstat(descriptor).st_nlink == 1:
        with suppress(PermissionError):  # on NFS, root may count as nobody
            os.fchown(descriptor, owner.st_uid, owner.st_gid)
    return descriptor


def check_access(state_dir: Path) -> None:
    """Name the cure for files that another account has left in the state directory."""
    if sys.platform == "win32" or _is_root():
        return
    for path in chain([state_dir], state_dir.rglob("*")):
        if os.path.exists(path) and not os.access(path, os.R_OK):  # noqa: PTH110
            raise UnavailableError(
                f"Cannot read {path}. Another account, such as root, may have made it.",
                f"Run fbreplay as that account or as root. Or, as root, give the directory to this account: "
                f"{shlex.join(['chown', '-R', str(os.geteuid()), str(state_dir)])}",
            )


def _is_root() -> bool:
    return sys.platform != "win32" and os.geteuid() == 0


def sync_directory(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def durable(path: Path, mode: Literal["wb", "a+b"] = "wb") -> Iterator[BinaryIO]:
    """A private file whose content is on disk when the block ends."""
    with open(path, mode, opener=open_private) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def replace(path: Path, data: bytes) -> None:
    """Afterwards, and after a crash, the file is whole: either the old one or the new."""
    with writing(path):
        make_directory(path.parent)
        draft = path.with_name(path.name + ".new")
        with durable(draft) as file:
            file.write(data)
        draft.replace(path)
        sync_directory(path.parent)


def save_json(path: Path, version: int, content: dict[str, Any]) -> None:
    replace(path, json.dumps({"version": version, **content}).encode() + b"\n")


def load_json(path: Path, version: int) -> dict[str, Any] | None:
    """None if there is no such file."""
    try:
        content = json.loads(path.read_bytes())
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
