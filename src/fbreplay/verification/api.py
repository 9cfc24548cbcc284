"""The entry point of `verify`."""

from collections.abc import Callable
from contextlib import ExitStack, closing

from fbreplay.engine import objects
from fbreplay.engine.connection import Database, open_to_read
from fbreplay.engine.monitor import database_facts
from fbreplay.engine.primary import check_primary, open_primary
from fbreplay.errors import RefusedError
from fbreplay.journal.source import SourceDirectory
from fbreplay.model import unchecked
from fbreplay.model.causes import Cause
from fbreplay.model.decisions import Action, Decision
from fbreplay.replay.amend import amending
from fbreplay.replica import Replica
from fbreplay.steps.plan import RunSettings
from fbreplay.takeover.backlog import BacklogIndex
from fbreplay.takeover.situation import find_situation
from fbreplay.temporary import temporary_files
from fbreplay.verification import limits
from fbreplay.verification.backlog import BacklogReader
from fbreplay.verification.check import Check, Status
from fbreplay.verification.fix import Compared, Fixer, refuse_formats
from fbreplay.verification.report import Verification, VerifyOptions, fix_plan
from fbreplay.verification.suspects import Suspects

_LOCK_WAIT = 30


@temporary_files()
def verify(
    replica: Replica,
    options: VerifyOptions,
    status: Status | None = None,
    approve: Callable[[Verification], None] | None = None,
) -> Verification:
    """Compare the replica with the primary. With `options.fix`, `approve` may raise to stop it before it writes."""
    if options.fix:
        replica.need_source_dir()
    source = SourceDirectory.scan(replica.source_dir) if replica.source_dir else None
    with ExitStack() as exits:
        suspects = exits.enter_context(Suspects())
        with open_to_read(replica.need_login()) as database:  # closed early: embedded, it looks like the server's
            facts = database_facts(database)
            if not facts.is_replica:
                hint = "Give --database the replica, and --primary the primary."
                raise RefusedError(f"{facts.path} is not a replica.", hint, cause=Cause.NOT_A_REPLICA)
            primary = exits.enter_context(open_primary(options.primary))
            writer = source.choose_guid(replica.source_guid) if source else replica.source_guid
            guid = check_primary(primary, writer, facts.path).guid
            situation = find_situation(replica, database, facts, source, guid)
            backlog_reader = BacklogReader(replica, facts, primary, guid, situation)
            check = Check(primary, database, backlog_reader, suspects, options)
            warnings = limits.open_warnings(replica, facts.sequence)
            found = check.run(status)
            found.unchecked += limits.left_out(primary, database, check.names)
            if undelivered := backlog_reader.undelivered():
                found.unchecked.append(undelivered)
        if situation.other_feeds:
            found.notes.append(
                f"The replica is also fed from {', '.join(situation.other_feeds)}. A row that this primary lacks may "
                "be from there, so --fix deletes none."
            )
        if found.on_their_way:
            found.notes.append(
                "Some rows are on their way: the primary has committed them, but the replica has not applied them yet. "
                "`fbreplay diagnose` says whether the replica is stuck."
            )
        fenced = backlog_reader.is_fenced()
        if fenced and not options.fix:
            found.notes.append("An fbreplay run keeps the server out; `fbreplay diagnose` says how to finish it.")
        if options.fix and (found.differences or check.sequences.behind or fenced):
            try:
                _fix(replica, options, primary, check, status, approve)
            except RefusedError as error:
                details = {"command": options.arguments(), "cause": error.cause}
                replica.log_if_possible(Decision(Action.REFUSE, error.message, details=details))
                raise
        is_whole = objects.published_tables(primary) & objects.stored_tables(primary).keys() <= set(check.names)
        if warnings and is_whole and found.outcome in ("equal", "fixed"):
            found.unchecked += limits.answer_warnings(replica, primary, warnings)
    found.unchecked += unchecked.held(replica.held_entries())
    found.unchecked.append("Definitions other than columns, and what may stop the server later. Run `fbreplay check`.")
    return found


def _fix(
    replica: Replica,
    options: VerifyOptions,
    primary: Database,
    check: Check,
    status: Status | None,
    approve: Callable[[Verification], None] | None,
) -> None:
    found = check.found
    refuse_formats(table for table, kind in found.differences.counts if kind == "format")
    if approve and not options.dry_run:
        approve(found)
    compared = Compared(check.suspects, check.layouts, found, check.sequences.behind)
    settings = RunSettings(dry_run=options.dry_run, wait=max(options.wait, _LOCK_WAIT))
    with amending(replica, fix_plan(options), settings) as amendment:
        takeover = amendment.takeover
        with closing(BacklogIndex(takeover, takeover.ledger.checkpoint)) as backlog:
            found.fix = Fixer(takeover, primary, compared, status, backlog).run()
    found.fix.decisions = amendment.decisions
    found.fix.run = takeover.ledger.run or settings.run
    found.notes += takeover.closing_notes()
    if options.dry_run:
        replica.log_if_possible(Decision(Action.REHEARSE, f"Dry run of `verify --fix`: {found.outcome}."), settings.run)
