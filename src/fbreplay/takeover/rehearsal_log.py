"""The engine logs a conflict even for a change that is undone. This notes which warnings a rehearsal has caused."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from fbreplay.errors import FbreplayError
from fbreplay.journal.log import conflicts_since
from fbreplay.replica import Replica
from fbreplay.state.log_marks import load_marks, save_marks


@contextmanager
def marking_rehearsal(replica: Replica) -> Iterator[None]:
    """Use it while the server is kept out, so that none of the warnings is the server's."""
    log = replica.find_log()
    start = 0
    with suppress(OSError):
        start = log.stat().st_size if log else 0
    try:
        yield
    finally:
        log = replica.find_log()  # the rehearsal may have made the file
        with suppress(FbreplayError, OSError):
            if log and log.is_file() and (span := conflicts_since(log, start)):
                marks = load_marks(replica.state_dir)
                save_marks(replica.make_state_dir(), replace(marks, rehearsals=[*marks.rehearsals, span]))
