"""`--on-copy`: a scratch replica, with a journal and a state of its own, on which a real replay can run."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fbreplay.applier.takeover import Takeover
from fbreplay.journal.control import ControlState
from fbreplay.replica import Replica
from fbreplay.state import files
from fbreplay.state.decision_log import DecisionLog


@contextmanager
def scratch_replica(takeover: Takeover) -> Iterator[Replica]:
    """Its segments are links to the real ones."""
    with (
        takeover.scratch_copy() as login,
        files.writing(Path(tempfile.gettempdir())),
        tempfile.TemporaryDirectory(prefix="fbreplay-") as folder,
    ):
        scratch = Replica(
            login=login,
            source_dir=Path(folder, "source"),
            state_dir=Path(folder, "state"),
            source_guid=takeover.guid,
            config=takeover.replica.config,
        )
        _lay_out_journal(takeover, scratch)
        yield scratch


def _lay_out_journal(takeover: Takeover, scratch: Replica) -> None:
    source, ledger = scratch.need_source_dir(), takeover.ledger
    files.make_directory(source)
    files.make_directory(scratch.need_state_dir())
    for path in (*(segment.path for segment in takeover.source.segments), *takeover.source.stubs.values()):
        (source / path.name).symlink_to(path.absolute())
    state = ControlState(ledger.checkpoint, takeover.facts.sequence)
    (source / takeover.source.control_path(takeover.guid).name).write_bytes(state.pack())
    earlier = [d for d in (*ledger.log, *ledger.unconfirmed) if d.action in ("skip", "skip_op", "run_sql")]
    DecisionLog(scratch.need_state_dir()).append(earlier)
