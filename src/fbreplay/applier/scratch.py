"""`--on-copy`: a scratch copy of the live replica, on which a real replay can run."""

import glob
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from fbreplay.applier.channel import Channel, statement
from fbreplay.applier.takeover import Takeover
from fbreplay.engine import objects
from fbreplay.engine.connection import Database
from fbreplay.engine.login import without_host
from fbreplay.errors import RefusedError, UnavailableError
from fbreplay.journal.control import ControlState
from fbreplay.replica import Replica
from fbreplay.state import files
from fbreplay.state.decision_log import DecisionLog

_SUFFIX = ".fbreplay-copy-"
_STRIDE = 1 << 20
_MOST_PASSES = 6
_HEADER_PAGE, _TRANSACTION_PAGE = 1, 3


@contextmanager
def scratch_replica(takeover: Takeover) -> Iterator[Replica]:
    """The copy stands beside the replica, where the server can open it. Its segments are links to the real ones."""
    original, login = Path(takeover.facts.path), takeover.replica.need_login()
    if not os.access(original, os.R_OK):
        hint = "Run fbreplay on the replica's host, as the account that runs Firebird or as root."
        raise UnavailableError(f"--on-copy must read {original}, and cannot.", hint)
    if objects.has_other_files(takeover.database):
        message = f"{original} has a shadow, a second file or an nbackup difference file, which a copy would write to."
        raise RefusedError(message, "Rehearse with --dry-run alone.")
    with files.writing(original.parent):
        for stale in original.parent.glob(glob.escape(original.name) + _SUFFIX + "*"):  # of a killed run
            stale.unlink()
    _check_space(original, takeover.journal.size(takeover.ledger.checkpoint.at))
    copy = original.with_name(original.name + _SUFFIX + secrets.token_hex(4))
    host = login.dsn[: len(login.dsn) - len(without_host(login.dsn))]
    try:
        with files.writing(copy), tempfile.TemporaryDirectory(prefix="fbreplay-") as folder:
            _copy_at_rest(original, copy, takeover.database.value("SELECT MON$PAGE_SIZE FROM MON$DATABASE"))
            scratch = Replica(
                login=replace(login, database=host + str(copy)),
                source_dir=Path(folder, "source"),
                state_dir=Path(folder, "state"),
                source_guid=takeover.guid,
            )
            _lay_out_journal(takeover, scratch)
            _stop_publishing(scratch)
            yield scratch
    finally:
        copy.unlink(missing_ok=True)


def _check_space(original: Path, backlog: int) -> None:
    needed, free = original.stat().st_size + 2 * backlog, shutil.disk_usage(original.parent).free
    if free < needed + needed // 10:
        raise UnavailableError(
            f"--on-copy needs about {needed + needed // 10:,} bytes in {original.parent}, which has {free:,} free.",
            "Make room there, or rehearse with --dry-run alone.",
        )


def _copy_at_rest(original: Path, copy: Path, page_size: int) -> None:
    """Copy until a whole pass finds no change: the engine keeps its file consistent at every moment.

    Nothing is being applied, but readers start transactions and collect garbage. The pages that only count
    transactions are not waited for.
    """
    status = original.stat()
    with files.durable(copy):
        copy.chmod(status.st_mode & 0o666)
        if os.geteuid() == 0:
            os.chown(copy, status.st_uid, status.st_gid)
    with original.open("rb", buffering=0) as source, copy.open("r+b") as target:
        for _ in range(_MOST_PASSES):
            changed, at = False, source.seek(0)
            while data := source.read(_STRIDE):
                target.seek(at)
                if (held := target.read(len(data))) != data:
                    pages = (slice(start, start + page_size) for start in range(0, len(data), page_size))
                    changed |= any(
                        data[p] != held[p] and data[p.start] not in (_HEADER_PAGE, _TRANSACTION_PAGE) for p in pages
                    )
                    target.seek(at)
                    target.write(data)
                at += len(data)
            if not changed:
                return
    raise UnavailableError(f"{original} keeps changing, so no copy is whole.", "Try again when its users are quiet.")


def _lay_out_journal(takeover: Takeover, scratch: Replica) -> None:
    source, ledger = scratch.need_source_dir(), takeover.ledger
    files.make_directory(source)
    files.make_directory(scratch.need_state_dir())
    for path in (*(segment.path for segment in takeover.source.segments), *takeover.source.stubs.values()):
        (source / path.name).symlink_to(path.absolute())
    state = ControlState(ledger.checkpoint, ledger.control.database_sequence)
    (source / takeover.source.control_path(takeover.guid).name).write_bytes(state.pack())
    earlier = [d for d in (*ledger.log, *ledger.unconfirmed) if d.action in ("skip", "skip_op", "run_sql")]
    DecisionLog(scratch.need_state_dir()).append(earlier)


def _stop_publishing(scratch: Replica) -> None:
    """A copy of a cascading replica must send nothing downstream."""
    with Database(scratch.need_login()) as database:
        channel = Channel(database, lambda _: b"")
        try:
            channel.begin()
            channel.send([statement("ALTER DATABASE DISABLE PUBLICATION")])
            channel.commit()
        finally:
            channel.close()
