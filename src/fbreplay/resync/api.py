"""The entry point of `resync`."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from fbreplay.diagnosis import statements
from fbreplay.diagnosis.primary import PrimaryState
from fbreplay.diagnosis.ways_out import resync_plan
from fbreplay.engine import objects
from fbreplay.engine.catalog import Catalog
from fbreplay.engine.connection import Database
from fbreplay.engine.primary import open_primary, refuse_other_primary
from fbreplay.errors import NoCopyError, RefusedError, UnavailableError
from fbreplay.journal.at_hand import SegmentsAtHand
from fbreplay.journal.operations import Statement
from fbreplay.journal.position import Checkpoint, describe, split
from fbreplay.journal.reader import Journal
from fbreplay.journal.source import SourceDirectory
from fbreplay.model.causes import Cause
from fbreplay.model.decisions import Action, Decision
from fbreplay.model.messages import DDL_WAS_OPEN, HELD_FROM_BEFORE, SEED
from fbreplay.model.runs import new_run_id
from fbreplay.replay.on_copy import SMALL, scratch_replica
from fbreplay.replay.release import hand_back_in_place, taking_over
from fbreplay.replica import Replica
from fbreplay.resync.catch_up import CatchUp, find_catch_up
from fbreplay.resync.counters import highest_in_use
from fbreplay.resync.defining import Definer, planned
from fbreplay.resync.definitions import MissedDefinitions
from fbreplay.resync.moment import Moment, MomentSearch
from fbreplay.resync.report import Resynchronization, ResyncOptions
from fbreplay.resync.rows import Rows
from fbreplay.steps.archive import Supply, install
from fbreplay.steps.plan import RepairPlan, RunSettings
from fbreplay.takeover.checks import check_ddl
from fbreplay.takeover.takeover import Takeover
from fbreplay.verification import limits, tables
from fbreplay.verification.check import Status
from fbreplay.verification.report import Difference, Findings, Fix

Approve = Callable[[Resynchronization], None]


def resync_replica(
    replica: Replica, options: ResyncOptions, status: Status | None = None, approve: Approve | None = None
) -> Resynchronization:
    """Give the replica a new position, and the primary's rows at that position.

    `approve` is shown the plan once, and may raise to stop the run before it writes.
    """
    return run_resync(replica, options, new_run_id(), status, approve)


def run_resync(
    replica: Replica, options: ResyncOptions, run: str, status: Status | None = None, approve: Approve | None = None
) -> Resynchronization:
    """The same, as a part of the run with this ID."""
    archive = options.archive or replica.settings.archive
    plan = resync_plan(options.primary, archive, options.excluded_tables)
    settings = RunSettings(dry_run=options.dry_run, wait=options.wait, run=run)
    try:
        state = _check_primary(replica, options)
        with (
            open_primary(options.primary) as primary,
            taking_over(replica, plan, settings, anew_for=state.facts.guid) as takeover,
        ):
            refuse_other_primary(options.primary, state.facts, None, takeover.facts.path)
            course = _Course(takeover, primary, options, plan, settings, status or (lambda _: None), approve)
            found = course.run(state, archive)
    except RefusedError as error:
        details = {"command": plan.arguments(), "cause": error.cause}
        replica.log_if_possible(Decision(Action.REFUSE, error.message, details=details), run)
        raise
    if options.dry_run:
        replica.log_if_possible(Decision(Action.REHEARSE, f"Dry run of `resync`: {found.outcome}."), run)
    return found


def _check_primary(replica: Replica, options: ResyncOptions) -> PrimaryState:
    replica.need_login()
    source = SourceDirectory.scan(replica.need_source_dir())
    state = PrimaryState.read(options.primary, replica)
    facts = state.facts
    is_a_feed = facts.guid in source.controls and not replica.source_guid
    refuse_other_primary(
        options.primary, facts, None if is_a_feed else source.choose_guid(replica.source_guid), replica.path
    )
    dsn = options.primary.dsn
    if facts.is_replica and not (state.section and state.section.journal_dir):
        message = f"{dsn} is a replica, and fbreplay cannot see that it writes this journal."
        raise RefusedError(message, f"Give --primary the primary. For a replica in a cascade: {SEED}")
    if not state.is_publishing or state.no_journal:
        raise RefusedError(
            f"{dsn} journals nothing: {state.no_journal or 'its publication is off'}.",
            "Correct that first, or the replica would miss the primary's next changes too.",
            cause=Cause.JOURNAL_STOPPED,
        )
    if "MONITOR_ANY_ATTACHMENT" in facts.missing_privileges:
        raise UnavailableError(
            f"User {facts.user} cannot see the primary's open transactions, which may have written to lost segments.",
            "Give --primary-username SYSDBA, or a user with the system privilege MONITOR_ANY_ATTACHMENT.",
            cause=Cause.NO_PRIVILEGE,
        )
    return state


class _Course:
    """One resync. `_real` has the replica itself. `_target` is written to, and is a scratch copy in some dry runs."""

    def __init__(
        self,
        takeover: Takeover,
        primary: Database,
        options: ResyncOptions,
        plan: RepairPlan,
        settings: RunSettings,
        status: Status,
        approve: Approve | None,
    ) -> None:
        self._real = self._target = takeover
        self._primary = primary
        self._excluded = options.excluded_tables
        self._plan = plan
        self._settings = settings
        self._status = status
        self._approve = approve
        self._exits = ExitStack()
        self._fix = Fix(options.dry_run, Findings(options.limit), run=settings.run)
        self._found = Resynchronization(Findings(options.limit), Findings(options.limit))

    def run(self, state: PrimaryState, archive: Path | None) -> Resynchronization:
        real = self._real
        found = self._found
        warnings = limits.open_warnings(real.replica, real.facts.sequence)
        held = real.replica.held_entries()
        at_hand = SegmentsAtHand(real.source.path, archive, real.guid)
        search = MomentSearch(real, self._primary, state, at_hand, self._status)
        search.refuse_older_primary()
        self._refuse_stranger()
        excluded = [*state.unpublished, *(tables.choose(self._primary, self._excluded) if self._excluded else ())]
        found.filters_are_unknown = state.section is None and not self._excluded
        with self._exits:
            if catch_up := find_catch_up(real, at_hand, archive):
                self._catch_up(catch_up)
            with search.find() as moment:
                names = [name for name in tables.choose(moment.primary, ()) if name not in excluded]
                self._mend(moment, names)
                found.unchecked += limits.left_out(moment.primary, self._target.database, names, excluded)
        found.fix = self._fix
        self._end(moment, at_hand)
        if warnings and real.write and found.ok:
            found.unchecked += limits.answer_warnings(real.replica, self._primary, warnings)
        if held and real.write:
            found.notes.append(HELD_FROM_BEFORE)
        found.notes += real.closing_notes()
        return found

    def _refuse_stranger(self) -> None:
        real = self._real
        ours = objects.stored_tables(real.database).keys()
        if real.facts.guid != real.guid and ours.isdisjoint(objects.stored_tables(self._primary)):
            message = f"{real.facts.path} is not a copy of this primary, and has none of its tables."
            raise RefusedError(message, f"Check --database and --primary. {SEED}")

    def _begin(self) -> None:
        """Call before each stage that writes. The plan is approved once."""
        real = self._real
        if not real.write or real.ledger.run:
            return
        if self._approve:
            self._approve(self._found)
        self._fix.decisions += real.start_run(self._plan.to_json(), self._settings.run, sends=True)
        self._fix.run = real.ledger.run

    def _scratch(self, exits: ExitStack) -> Takeover:
        self._status("Making a scratch copy of the replica")
        copy = exits.enter_context(scratch_replica(self._real))
        scratch = exits.enter_context(Takeover(copy, write=True, wait=self._real.wait, anew_for=self._real.guid))
        scratch.start_run(self._plan.to_json(), self._settings.run, sends=True)
        return scratch

    def _go_to_a_copy(self, what: str, replay: CatchUp | None = None) -> bool:
        """For a dry run that meets work which cannot be rehearsed on the replica itself."""
        try:
            if replay:
                replay.check_stays_in_copy(self._real)
            self._target = self._scratch(self._exits)
        except (NoCopyError, RefusedError) as error:
            text = f"{what} was not tried, since no scratch copy can be used. {error.message}"
            self._found.undecided.add(Difference(None, "untried", explanation=text))
            return False
        self._found.notes.append("This ran on a scratch copy of the replica, which has been removed.")
        return True

    def _catch_up(self, catch_up: CatchUp) -> None:
        self._found.replay = catch_up.summary
        self._begin()
        if not self._real.write and not self._go_to_a_copy("The replay", catch_up):
            return
        result = catch_up.run(self._target, self._settings, self._status)
        self._found.replayed = result.transactions
        if result.transactions:
            self._fix.done["replayed"] = result.transactions
        for failure in result.failures[:1]:
            self._found.notes.append(f"The replay has stopped, and the comparison did the rest. {failure.explanation}")

    def _passed_ddl(self, moment: Moment) -> list[Statement]:
        """The statements that the replica's new position passes over."""
        ledger = self._target.ledger
        applied = 0 if ledger.doubt and not self._found.replayed else ledger.checkpoint.at
        with Journal(moment.segments) as journal:
            return list(statements.committed(journal, Checkpoint(0), applied, moment.checkpoint.at))

    def _mend(self, moment: Moment, names: list[str]) -> None:
        found = self._found
        found.position = split(moment.checkpoint.at)
        counters = moment.counters or highest_in_use(moment.primary)
        if not moment.counters:
            found.unchecked.append(DDL_WAS_OPEN)
        is_only_feed = not self._real.situation.other_feeds
        missed = MissedDefinitions(moment.primary, self._passed_ddl(moment), is_only_feed=is_only_feed)
        found.sql = [change.text for change in planned(missed, self._target.catalog)]
        if not is_only_feed:
            found.notes.append("Another primary feeds this replica too, so no extra row is deleted.")
        if missed.drops_values(self._target.catalog):
            found.notes.append("The SQL drops a table or a column. Its values are not kept.")
        self._prepare_for_ddl(moment, missed)
        target = self._target
        rows = Rows(target, moment.primary, self._primary, self._status)
        definer = Definer(target, moment.primary, missed, self._status)
        matching = rows.matching(names)
        theirs = Catalog(moment.primary)
        for name in (each for each in names if each not in matching):
            found.differences.add(
                Difference(name, "format", explanation=tables.format_mismatch(theirs, target.catalog, name))
            )
        with rows.comparing(matching, found) as compared:
            for name, held, wanted in rows.sequences_to_set():
                found.differences.add(Difference(None, "sequence", {"name": name}, {"value": wanted}, {"value": held}))
            if found.differences or found.sql or not self._is_in_place(moment):
                self._begin()
                if target.write:
                    target.ledger.void_position(target.facts.sequence)
                    definer.before_rows()
                    rows.add(compared, [name for name in names if name not in matching])
                else:
                    target.prepare_rehearsal()
                rows.mend(compared, self._fix)
                rows.check_unaltered(names)
                if target.write:
                    definer.after_rows()
                    definer.raise_counters(counters)
                    found.sql = definer.done
                rows.set_sequences(self._fix)
        if definer.done:
            self._fix.done["definition"] = len(definer.done)
        if target.write or not found.sql:
            for difference in definer.remaining():
                self._fix.left.add(difference)
            found.notes += definer.notes()

    def _prepare_for_ddl(self, moment: Moment, missed: MissedDefinitions) -> None:
        """A real run first tries the tables' DDL on a scratch copy, so that it can refuse before it writes."""
        real = self._real
        if not self._found.sql or self._target is not real:
            return
        check_ddl(real.replica.need_login(), real.facts)
        if not real.write:
            self._go_to_a_copy("The DDL")
        elif any(change.is_needed for change in planned(missed, real.catalog)):
            with ExitStack() as exits:
                scratch = None
                with suppress(OSError, NoCopyError, RefusedError):
                    scratch = self._scratch(exits) if Path(real.facts.path).stat().st_size <= SMALL else None
                if scratch:
                    Definer(scratch, moment.primary, missed, self._status).before_rows()
                else:
                    self._found.notes.append("The DDL was not tried on a scratch copy first. A dry run tries it.")

    def _is_in_place(self, moment: Moment) -> bool:
        """Does the server stand at the snapshot's position already, with nothing in its way?"""
        real = self._real
        ledger = real.ledger
        if ledger.doubt or ledger.control.fenced or real.sequence_has_moved:
            return False
        start = ledger.checkpoint
        return Checkpoint(real.journal.settle(start.at), start.open) == moment.checkpoint

    def _end(self, moment: Moment, at_hand: SegmentsAtHand) -> None:
        real = self._real
        fix = self._fix
        for number, holder in moment.unseen.items():
            text = (
                f"Transaction {number} has been open on the primary since before this run, and has changed rows. It "
                f"belongs to {holder}. If it has written to a lost segment, the server will stop when it ends. Then "
                "run `fbreplay resync` again."
            )
            self._found.undecided.add(Difference(None, "transaction", explanation=text))
        if not self._is_in_place(moment):
            fix.done["position"] = 1
        if not real.ledger.is_void or not real.write:
            return
        start = moment.checkpoint
        first = min([start.next_segment, *start.open.values()])
        at_hand.look()
        real.rescan()
        supply = Supply(start, at_hand.to_supply([each for each in moment.segments if each.sequence >= first]))
        install(real, supply)
        real.ledger.log.append(supply.decisions())
        reason = f"The replica has the rows of a snapshot of the primary, which was taken at {describe(start.at)}."
        real.ledger.place(start, Decision(Action.CORRECT, reason, None, *split(start.at)), RepairPlan().to_json())
        real.rescan()
        result = hand_back_in_place(real, None)
        fix.decisions += [each for each in result.decisions if each.action != Action.HOLD]  # the notes say why
        self._found.handed_back = result.handed_back
        for note in result.notes:
            self._found.undecided.add(Difference(None, "transaction", explanation=note))
