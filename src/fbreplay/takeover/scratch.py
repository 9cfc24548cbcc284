"""A scratch copy of the live replica's file, for what must not be tried on the replica itself."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from fbreplay.engine import objects
from fbreplay.engine.connection import Database
from fbreplay.engine.login import Login
from fbreplay.errors import NoCopyError, RefusedError
from fbreplay.polling import until
from fbreplay.state import files
from fbreplay.system import system
from fbreplay.takeover.channel import run_statements
from fbreplay.takeover.situation import Situation

_SUFFIX = ".fbreplay-copy-"
_STRIDE = 1 << 20
_FIRST_PASSES = 5
_PATIENCE = 10
"""Seconds for further passes. Those over a small file are so quick that one burst of writes outlasts them all."""
_HEADER_PAGE = 1
_TRANSACTION_PAGE = 3


@contextmanager
def scratch_copy(database: Database, original: Path, situation: Situation, backlog: int) -> Iterator[Login]:
    """The copy stands beside the replica, where the server can open it. `backlog` is in bytes."""
    if not system.can_read(original):
        hint = f"Run fbreplay on the replica's host, as the account that runs Firebird or as {system.superuser}."
        raise NoCopyError(f"fbreplay cannot read {original}, so it cannot make a scratch copy.", hint)
    if objects.has_other_files(database):
        message = f"{original} has a shadow, a second file or an nbackup difference file, which a copy would write to."
        raise RefusedError(message, "No scratch copy can be made while the database has such a file.")
    if situation.publishing and situation.publishing.by_default:
        message = (
            "The default section of replication.conf also applies to a scratch copy, so the copy would replicate its "
            "changes onward."
        )
        raise RefusedError(message, "Move journal_directory, sync_replica and plugin into each database's section.")
    with files.writing(original.parent):
        for stale in files.left_beside(original, _SUFFIX):
            system.remove(stale)
    _check_space(original, backlog)
    copy = files.new_name_beside(original, _SUFFIX)
    try:
        with files.writing(copy):
            _copy_at_rest(original, copy, database.value("SELECT MON$PAGE_SIZE FROM MON$DATABASE"))
        scratch = database.login.beside(copy)
        _isolate(scratch)
        yield scratch
    finally:
        with files.writing(copy):
            system.remove(copy)


def _check_space(original: Path, backlog: int) -> None:
    needed = (original.stat().st_size + 2 * backlog) * 11 // 10
    free = shutil.disk_usage(original.parent).free
    if free < needed:
        raise NoCopyError(
            f"A scratch copy needs about {needed:,} bytes in {original.parent}, which has {free:,} free.",
            "Make room there.",
        )


def _copy_at_rest(original: Path, copy: Path, page_size: int) -> None:
    """Copy until a whole pass finds no change: the engine keeps its file consistent at every moment.

    Nothing is being applied, but readers start transactions and collect garbage. The pages that only count
    transactions are not waited for.
    """
    with files.durable(copy):
        system.copy_access(original, copy)
    with original.open("rb", buffering=0) as source, copy.open("r+b") as target:
        is_at_rest = partial(_catch_up, source, target, page_size)
        if not (any(is_at_rest() for _ in range(_FIRST_PASSES)) or until(is_at_rest, _PATIENCE)):
            raise NoCopyError(
                f"{original} keeps changing, so fbreplay cannot make a consistent copy.",
                "Try again when the replica is less busy.",
            )


def _catch_up(source: BinaryIO, target: BinaryIO, page_size: int) -> bool:
    """Make one pass. True if it found no change that matters."""
    changed = False
    at = source.seek(0)
    while data := source.read(_STRIDE):
        target.seek(at)
        if (held := target.read(len(data))) != data:
            pages = (slice(start, start + page_size) for start in range(0, len(data), page_size))
            changed |= any(data[p] != held[p] and data[p.start] not in (_HEADER_PAGE, _TRANSACTION_PAGE) for p in pages)
            target.seek(at)
            target.write(data)
        at += len(data)
    return not changed


def _isolate(scratch: Login) -> None:
    """A copy of a cascading replica must send nothing downstream. One that lingers would stay open after its use."""
    with Database(scratch) as database:
        run_statements(database, "ALTER DATABASE DISABLE PUBLICATION", "ALTER DATABASE DROP LINGER")
