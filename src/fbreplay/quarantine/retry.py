"""`quarantine retry`: held entries go in, in order, each once."""

from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field

from fbreplay.engine.failures import ConnectionLostError, EngineError
from fbreplay.errors import RefusedError
from fbreplay.journal.operations import Statement
from fbreplay.journal.position import split
from fbreplay.model.causes import Cause
from fbreplay.model.decisions import Action, Decision
from fbreplay.model.results import ApplyResult, Failure
from fbreplay.model.states import Outcome
from fbreplay.quarantine.attempt import EntryResult
from fbreplay.quarantine.attempts import Bench
from fbreplay.quarantine.choice import check_options, choose, command_line
from fbreplay.quarantine.held import HeldEntries, Predecessors
from fbreplay.replay.amend import Amendment, amending
from fbreplay.replica import Replica
from fbreplay.state.quarantine import QuarantineEntry
from fbreplay.steps.options import ApplyOptions
from fbreplay.steps.run_sql import ScriptError, ScriptRun
from fbreplay.steps.sql_file import read_script
from fbreplay.takeover.checks import check_ddl
from fbreplay.takeover.shelf import Shelf
from fbreplay.takeover.takeover import Takeover

_DEFAULTS = ApplyOptions()
_ENTRIES_A_COMMIT = 100
_ORPHANS = (Cause.MISSING_PARENT, Cause.DEPENDS)


def retry_quarantined(replica: Replica, ids: Iterable[int] | None, options: ApplyOptions = _DEFAULTS) -> ApplyResult:
    """Apply these entries, or with None all that are held. It asks nobody."""
    wanted = None if ids is None else sorted(set(ids))
    check_options(options, wanted)
    result, arguments = ApplyResult(dry_run=options.dry_run), command_line(wanted, options)
    with (
        amending(replica, arguments, dry_run=options.dry_run, wait=options.wait, even_if_held=True) as amendment,
        ExitStack() as exits,
    ):
        result.count(amendment.decisions)
        amendment.decisions.clear()
        held, entries, notes = _select(amendment.takeover, wanted, options)
        result.notes += notes
        run = _Run(amendment, Bench(held, entries, options, exits), options, result)
        run.go(entries)
    result.count(amendment.decisions)
    if amendment.held_by:
        result.handed_back = False
        result.notes.append(f"The server stays out until `{amendment.held_by}` is run again.")
    if any(decision.action == Action.HOLD for decision in amendment.decisions):
        result.handed_back = False
    if result.failures or result.untried:
        result.outcome = Outcome.FAILED if result.failures else Outcome.INCOMPLETE
    elif result.decisions:
        result.outcome = Outcome.WOULD_APPLY if options.dry_run else Outcome.APPLIED
    return result


def _select(
    takeover: Takeover, wanted: list[int] | None, options: ApplyOptions
) -> tuple[HeldEntries, list[QuarantineEntry], list[str]]:
    """All that could go in, those of them that are asked for, and notes on the others that are."""
    ledger = takeover.ledger
    unconfirmed = {decision.details["entry"] for decision in ledger.unconfirmed if decision.action == Action.REAPPLY}
    entries, notes = choose(ledger.quarantine, wanted, takeover.guid, unconfirmed)
    held = HeldEntries(takeover, choose(ledger.quarantine, None, done=unconfirmed)[0])
    for entry in entries if options.skip_operations else ():
        for segment, offset in set(options.skip_operations) - {split(change.at) for change in held.content(entry)}:
            hint = f"Use a place that `fbreplay quarantine show {entry.id}` gives."
            raise RefusedError(f"Entry {entry.id} has no change at {segment}:{offset}.", hint)
    if not options.dry_run and any(isinstance(change, Statement) for e in entries for change in held.content(e)):
        check_ddl(takeover.replica.need_login(), takeover.facts)
    return held, entries, notes


@dataclass(slots=True)
class _Batch:
    """The entries that are to share a commit."""

    shelf: Shelf
    written_before: Counter[str | None]
    sent: list[QuarantineEntry] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    ends_in_ddl: bool = False


class _Run:
    """Sends entries batch by batch, until each has gone in or failed. A dry run never commits one."""

    def __init__(self, amendment: Amendment, bench: Bench, options: ApplyOptions, result: ApplyResult) -> None:
        self._amendment, self._bench, self._options, self._result = amendment, bench, options, result
        self._takeover = amendment.takeover
        self._script = ScriptRun(self._takeover, read_script(options.run_sql)) if options.run_sql else None
        self._failed: dict[int, EntryResult] = {}
        self._done: dict[int, QuarantineEntry] = {}

    def go(self, entries: list[QuarantineEntry]) -> None:
        try:
            self._commit_script()
            self._send_all(entries)
        except ScriptError as error:
            self._result.failures.append(error.failure)
        self._report([entry for entry in entries if entry.id in self._failed])

    def _commit_script(self) -> None:
        if script := self._script:
            self._result.notes += script.notes()
            for number in () if self._options.dry_run else script.steps:
                self._result.count([script.commit_step(number)])

    def _rehearse_script(self) -> list[Decision]:
        if not (self._script and self._script.steps and self._options.dry_run):
            return []
        if reason := self._script.why_not_rehearsed():
            self._result.stop_short(reason)
            return []
        return self._script.rehearse()

    def _send_all(self, entries: list[QuarantineEntry]) -> None:
        """With --reorder-fk, an entry whose parent came in a later one gets another turn."""
        while True:
            before = len(self._done)
            left = [entry for entry in entries if entry.id not in self._done]
            while left:
                left = self._send_batch(left)
            again = [id for id, outcome in self._failed.items() if outcome.failures[0].cause in _ORPHANS]
            if self._result.untried or not (self._options.reorder_fk and again and len(self._done) > before):
                return
            for id in again:
                del self._failed[id]

    def _send_batch(self, entries: list[QuarantineEntry]) -> list[QuarantineEntry]:
        """Return those that are still to do."""
        dry_run, rest = self._options.dry_run, list[QuarantineEntry]()
        batch = _Batch(Shelf(self._takeover, dry_run=dry_run), self._bench.sources.written.copy())
        if not self._takeover.channel.active:
            self._amendment.begin()
            batch.decisions += self._rehearse_script()
        predecessors, gone_in = Predecessors(self._bench.held), set(self._done)
        for index, entry in enumerate(entries):
            if self._result.untried or entry.id in self._failed:
                continue
            outcome = _refusal(entry, predecessors, gone_in) or self._bench.attempt(entry, batch.shelf, gone_in)
            if outcome.failures:
                self._failed[entry.id] = outcome
            if outcome.spoils:
                return self._roll_back(batch) + entries
            if self._joins(batch, entry, outcome):
                gone_in.add(entry.id)
            if batch.ends_in_ddl or (len(batch.sent) >= _ENTRIES_A_COMMIT and not dry_run):
                rest = entries[index + 1 :]
                break
        return rest if self._commit(batch) else self._roll_back(batch) + entries

    def _joins(self, batch: _Batch, entry: QuarantineEntry, outcome: EntryResult) -> bool:
        if outcome.failures:
            return False
        if outcome.statements and self._options.dry_run:
            self._result.stop_short(
                f"The dry run stops at the DDL of entry {entry.id}: even undone, DDL changes a database."
            )
            return False
        batch.sent.append(entry)
        batch.decisions += outcome.decisions
        batch.ends_in_ddl = bool(outcome.statements)
        return True

    def _commit(self, batch: _Batch) -> bool:
        """False if the engine refuses the last entry's DDL only now."""
        try:
            if batch.sent:
                self._amendment.commit(batch.decisions, batch.shelf.staged)
                self._bench.sources.retries.add(batch.shelf.replica_transaction)
        except ConnectionLostError:
            raise
        except EngineError as error:
            if not batch.ends_in_ddl:
                raise
            entry, text = batch.sent[-1], "The replica refuses the entry's DDL at its commit."
            self._failed[entry.id] = _failed(entry, Cause.DDL_FAILED, text, error.message)
            return False
        self._done |= {entry.id: entry for entry in batch.sent}
        self._result.count(batch.decisions)
        if batch.ends_in_ddl:
            self._bench.after_ddl()
        return True

    def _roll_back(self, batch: _Batch) -> list[QuarantineEntry]:
        """Return the entries of earlier batches that this undoes: a rehearsal is one transaction."""
        self._takeover.channel.abandon()
        if not self._options.dry_run:
            self._bench.sources.written = batch.written_before
            return []
        undone, self._done = list(self._done.values()), {}
        self._bench.sources.written = Counter()
        self._result.decisions, self._result.retried, self._result.transactions = [], [], 0
        return undone

    def _report(self, failed: list[QuarantineEntry]) -> None:
        decisions = []
        for entry in failed:
            outcome = self._failed[entry.id]
            self._result.failures += outcome.failures
            first, where = outcome.failures[0], (entry.segment, entry.offset)
            details = {"entry": entry.id, "cause": first.cause}
            decisions += [
                *outcome.decisions,
                Decision(Action.FAIL, first.explanation, entry.transaction, *where, details),
            ]
        self._result.count(decisions)
        if not self._options.dry_run:
            self._takeover.ledger.log.append(decisions)


def _refusal(entry: QuarantineEntry, predecessors: Predecessors, gone_in: set[int]) -> EntryResult | None:
    if not entry.whole:
        text = "The entry has only a part of its transaction, whose start was gone. Use `verify --fix`."
        return _failed(entry, Cause.MISSING_START, text)
    if found := predecessors.needed_by(entry, gone_in):
        text = f"Its change to {found[1]} builds on entry {found[0]}. Retry or drop that one first."
        return _failed(entry, Cause.DEPENDS, text)
    return None


def _failed(entry: QuarantineEntry, cause: Cause, explanation: str, message: str | None = None) -> EntryResult:
    failure = Failure(
        cause=cause,
        transaction=entry.transaction,
        operation=None,
        message=message,
        explanation=explanation,
        entry=entry.id,
    )
    return EntryResult(failures=[failure])
