"""A replay that comes ahead of the comparison. It is exact and cheap, so the journal is used as far as it goes."""

from dataclasses import dataclass
from pathlib import Path

from fbreplay.diagnosis import statements
from fbreplay.errors import RefusedError
from fbreplay.journal.at_hand import SegmentsAtHand
from fbreplay.journal.position import FINISHED, Checkpoint, describe, position, split
from fbreplay.journal.reader import Journal
from fbreplay.model.decisions import Action, Decision
from fbreplay.model.results import ApplyResult
from fbreplay.model.words import count
from fbreplay.planner.cuts import open_at
from fbreplay.replay.copies import has_inserted_rows
from fbreplay.replay.on_copy import check_stays_in_copy
from fbreplay.replay.real_run import RealRun
from fbreplay.replay.scope import find_scope
from fbreplay.sql.ddl import Ddl
from fbreplay.steps.archive import Supply, SupplySegments, install
from fbreplay.steps.plan import RepairPlan, RunSettings
from fbreplay.takeover.takeover import Takeover
from fbreplay.verification.check import Status

_SEGMENTS_BEFORE_A_COPY = 100
"""So many are searched for the starts of the transactions that were open during the copy."""


@dataclass(frozen=True, slots=True)
class CatchUp:
    """A replay from the control file's position, or from that of an older copy which has replaced the replica."""

    plan: RepairPlan
    summary: str
    of_older_copy: Supply | None = None
    reaches_outside: bool = False

    def check_stays_in_copy(self, takeover: Takeover) -> None:
        """Refuse a replay that would change something which a scratch copy shares with the live server."""
        if self.of_older_copy is None:
            check_stays_in_copy(takeover, self.plan)
            takeover.rescan()
        elif self.reaches_outside:
            raise RefusedError("A statement in the segments changes the server's users, settings or files.")

    def run(self, takeover: Takeover, settings: RunSettings, status: Status) -> ApplyResult:
        """It stops at the first failure, and does not hand the replica back. The comparison mends the rest."""
        if supply := self.of_older_copy:
            takeover.ledger.void_position(takeover.facts.sequence)
            reason = f"An older copy has replaced the replica. It stands at {describe(supply.start.at)}."
            takeover.ledger.move(supply.start, Decision(Action.CORRECT, reason, None, *split(supply.start.at)))
            install(takeover, supply)
            takeover.ledger.log.append(supply.decisions())
        result = ApplyResult()

        def progress(done: int, total: int) -> None:
            status(f"Replaying; {done:,} of {total:,} bytes")

        _Replay(takeover, self.plan, settings, result, progress).run()
        takeover.reconnect()
        return result


class _Replay(RealRun):
    """Leaves the fence up."""

    def _finish(self) -> None:
        self._takeover.transaction.roll_back()


def find_catch_up(takeover: Takeover, at_hand: SegmentsAtHand, archive: Path | None) -> CatchUp | None:
    """None if no position is known, or the journal has nothing that the comparison would not do as well."""
    try:
        return _for_older_copy(takeover, at_hand) if takeover.ledger.doubt else _from_the_position(takeover, archive)
    except RefusedError:
        return None
    finally:
        takeover.rescan()


def _from_the_position(takeover: Takeover, archive: Path | None) -> CatchUp | None:
    plan = RepairPlan().with_steps([SupplySegments(str(archive.absolute()))] if archive else [])
    scope = find_scope(takeover, plan)
    copies = scope.supply.copies if scope.supply else []
    if scope.stop <= scope.start.at or not (copies or any(statements.committed(takeover.journal, scope.start))):
        return None
    supplied = f", with {count(len(copies), 'segment')} from {archive}" if copies else ""
    return CatchUp(plan, f"Replay the journal from {describe(scope.start.at)} as far as it goes{supplied}.")


def _for_older_copy(takeover: Takeover, at_hand: SegmentsAtHand) -> CatchUp | None:
    """A sequence above the control file's proves no copy: the server writes 0 into a control file that it makes."""
    facts = takeover.facts
    control = takeover.ledger.control
    is_older = 0 < facts.sequence < control.database_sequence and not control.fenced
    if not (is_older and facts.guid == takeover.guid and takeover.situation.own_segments(facts.guid) == set()):
        return None
    later = at_hand.onwards(facts.sequence + 1)
    if not later:
        return None
    earlier = at_hand.unbroken(facts.sequence - _SEGMENTS_BEFORE_A_COPY, facts.sequence)
    with Journal(earlier) as journal:
        start = Checkpoint(position(facts.sequence, FINISHED), open_at(journal, Checkpoint(0)))
    first = min(start.open.values(), default=start.next_segment)
    needed = [segment for segment in (*earlier, *later) if segment.sequence >= first]
    with Journal(needed) as journal:
        if has_inserted_rows(takeover, journal, start):  # a backup of a replica, which had applied more
            return None
        reaches_outside = any(Ddl.of(each).reaches_outside for each in statements.committed(journal, start))
    summary = (
        f"Replay segments {later[0].sequence} to {later[-1].sequence}, since an older copy has replaced the replica."
    )
    return CatchUp(RepairPlan(rewound=False), summary, Supply(start, at_hand.to_supply(needed)), reaches_outside)
