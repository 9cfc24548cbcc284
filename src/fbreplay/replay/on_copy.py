"""`--on-copy`: a scratch replica, with a journal and a state of its own, on which a real replay can run."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from fbreplay.errors import RefusedError
from fbreplay.journal.control import ControlState
from fbreplay.journal.position import describe, split
from fbreplay.model.decisions import Action
from fbreplay.model.results import ApplyResult
from fbreplay.model.states import Outcome
from fbreplay.planner.transactions import committed_ddl
from fbreplay.planner.windows import transactions_from
from fbreplay.replay.executor import executing
from fbreplay.replay.scope import find_scope
from fbreplay.replica import Original, Replica
from fbreplay.sql.ddl import Ddl
from fbreplay.state import files
from fbreplay.state.decision_log import DecisionLog
from fbreplay.steps.plan import RepairPlan
from fbreplay.system import system
from fbreplay.takeover.resuming import notes_after_run
from fbreplay.takeover.takeover import Takeover

R = TypeVar("R", bound=ApplyResult)
SMALL = 1 << 30
"""Before a real run, a replica is copied to work the plan out only up to this many bytes."""


def check_stays_in_copy(takeover: Takeover, plan: RepairPlan) -> None:
    """Refuse a run that would change something which the copy shares with the live server."""
    scope = find_scope(takeover, plan)
    for transaction in transactions_from(takeover.journal, scope.start):
        if transaction.number in scope.exclusions.transactions or transaction.end >= scope.stop:
            continue
        for change in committed_ddl(transaction, takeover.journal):
            if Ddl.of(change).reaches_outside and not scope.exclusions.covers(change):
                raise RefusedError(
                    f"The statement at {describe(change.at)} changes the server's users, settings or files, which a "
                    "scratch copy shares with the replica.",
                    "Leave it out of the rehearsal with --skip-op {}:{}.".format(*split(change.at)),
                )
    with executing(takeover, plan, ApplyResult(), scope.start) as executor:
        for handler in executor.handlers:
            handler.refuse_if_it_leaves_the_database()


@contextmanager
def scratch_replica(takeover: Takeover) -> Iterator[Replica]:
    """Its segments are links to the real ones. On Windows they are copies, since a link takes a privilege."""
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
            original=Original(takeover.source.path, tuple(takeover.situation.other_feeds)),
        )
        _lay_out_journal(takeover, scratch)
        yield scratch


def as_dry_run(result: R, copy: Replica, takeover: Takeover) -> R:
    """The result of a real run on the copy of the replica that was taken over."""
    of_the_copy = notes_after_run(copy, was_fenced=True, is_fenced=False)  # no server has met its control file
    notes = [note for note in result.notes if note not in of_the_copy]
    notes.append("This ran on a scratch copy of the replica, which has been removed.")
    return replace(
        result,
        outcome=Outcome.WOULD_APPLY if result.outcome is Outcome.APPLIED else result.outcome,
        dry_run=True,
        decisions=[replace(each, run=None) for each in result.decisions if each.action != Action.HAND_BACK],
        quarantined=[],
        notes=notes + takeover.closing_notes(),
    )


def _lay_out_journal(takeover: Takeover, scratch: Replica) -> None:
    source = scratch.need_source_dir()
    ledger = takeover.ledger
    files.make_directory(source)
    files.make_directory(scratch.need_state_dir())
    for path in (*(segment.path for segment in takeover.source.segments), *takeover.source.stubs.values()):
        if system.is_windows:
            files.copy(path, source / path.name)
        else:
            (source / path.name).symlink_to(path.absolute())
    state = ControlState(ledger.checkpoint, takeover.facts.sequence)
    (source / takeover.source.control_path(takeover.guid).name).write_bytes(state.pack())
    earlier = [*ledger.earlier(Action.SKIP, Action.SKIP_OP, Action.RUN_SQL)]
    DecisionLog(scratch.need_state_dir()).append(earlier)
