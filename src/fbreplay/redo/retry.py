"""`quarantine retry`: held entries go in, in order, each once."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing

from fbreplay.applier.amend import Amendment, amending
from fbreplay.applier.conflicts import resolve_names
from fbreplay.applier.faults import Explainer
from fbreplay.applier.lookahead import Lookahead
from fbreplay.applier.options import ApplyOptions
from fbreplay.applier.policies import parse_policies
from fbreplay.applier.results import ApplyResult, Failure
from fbreplay.applier.run_sql import ScriptError, ScriptRun
from fbreplay.applier.script import read_script
from fbreplay.applier.sender import Lessons, StartAgainError
from fbreplay.applier.shelf import Shelf
from fbreplay.decisions import Decision
from fbreplay.engine.failures import ConnectionLostError, EngineError
from fbreplay.engine.primary import Primary
from fbreplay.errors import RefusedError
from fbreplay.journal.operations import Change, Row
from fbreplay.journal.position import position, split
from fbreplay.planner.dependence import Absent, Dependence
from fbreplay.planner.keys import Token
from fbreplay.planner.plan import Exclusions, Planner
from fbreplay.planner.transactions import changes
from fbreplay.redo.attempt import Attempt, EarlyFetcher, Outcome
from fbreplay.redo.choice import check_options, choose, command_line
from fbreplay.redo.history import History
from fbreplay.redo.referee import Evidence, RetryReferee
from fbreplay.replica import Replica
from fbreplay.state.quarantine import HELD, REPLACED, QuarantineEntry

_DEFAULTS = ApplyOptions()
_ENTRIES_A_COMMIT = 100
_ORPHANS = ("missing_parent", "depends")


def retry_quarantined(replica: Replica, ids: Iterable[int] | None, options: ApplyOptions = _DEFAULTS) -> ApplyResult:
    """Apply these entries, or with None all that are held. It asks nobody."""
    wanted = None if ids is None else sorted(set(ids))
    check_options(options, wanted)
    result = ApplyResult(dry_run=options.dry_run)
    with (
        amending(replica, command_line(wanted, options), dry_run=options.dry_run, wait=options.wait) as amendment,
        ExitStack() as exits,
    ):
        result.count(amendment.decisions)
        amendment.decisions.clear()
        run = _Run(amendment, options, result, exits)
        run.go(wanted)
    result.count(amendment.decisions)
    if result.failures or run.untried:
        result.outcome = "failed" if result.failures else "incomplete"
    elif result.decisions:
        result.outcome = "would_apply" if options.dry_run else "applied"
    return result


class _Run:
    def __init__(self, amendment: Amendment, options: ApplyOptions, result: ApplyResult, exits: ExitStack) -> None:
        self._amendment, self._options, self._result, self._exits = amendment, options, result, exits
        self._takeover = amendment.takeover
        self._quarantine = self._takeover.ledger.quarantine
        self._script = ScriptRun(self._takeover, read_script(options.run_sql)) if options.run_sql else None
        self._failed: dict[int, Outcome] = {}
        self._lessons: dict[int, Lessons] = {}
        self._done: set[int] = set()
        self.untried = False

    def go(self, wanted: list[int] | None) -> None:
        ledger, result = self._takeover.ledger, self._result
        self._done = {decision.details["entry"] for decision in ledger.unconfirmed if decision.action == "reapply"}
        entries, notes = choose(self._quarantine, wanted, self._takeover.guid, self._done)
        result.notes += notes + (self._script.notes() if self._script else [])
        self._check_places(entries)
        self._prepare(entries)
        try:
            for number in self._script.steps if self._script and not self._options.dry_run else ():
                assert self._script
                result.count([self._script.commit_step(number)])
            self._send_all(entries)
        except ScriptError as error:
            result.failures.append(error.failure)
        refusals = []
        for id, outcome in sorted(self._failed.items()):
            result.failures += outcome.failures
            entry, first = self._quarantine.entry(id), outcome.failures[0]
            details, where = {"entry": id, "cause": first.cause}, (entry.segment, entry.offset)
            refusals += [*outcome.decisions, Decision("fail", first.explanation, entry.transaction, *where, details)]
        result.count(refusals)
        if not self._options.dry_run:
            ledger.log.append(refusals)

    def _check_places(self, entries: list[QuarantineEntry]) -> None:
        for entry in entries if self._options.skip_operations else ():
            places = {split(change.at) for change in self._content(entry)}
            for segment, offset in set(self._options.skip_operations) - places:
                hint = f"Use a place that `fbreplay quarantine show {entry.id}` gives."
                raise RefusedError(f"Entry {entry.id} has no change at {segment}:{offset}.", hint)

    def _prepare(self, entries: list[QuarantineEntry]) -> None:
        takeover, options, enter = self._takeover, self._options, self._exits.enter_context
        self._policies = resolve_names(parse_policies(options.on_conflict), takeover.catalog)
        login = options.primary
        primary = enter(closing(Primary(login, takeover.guid, takeover.facts.path))) if login else None
        self._lookahead = enter(closing(Lookahead(takeover, takeover.ledger.checkpoint)))
        self._fetcher = EarlyFetcher(takeover, primary, self._lookahead) if primary and options.fetch_parents else None
        every = self._quarantine.entries()
        self._held = [e for e in every if e.status == HELD and e.kind != REPLACED and e.id not in self._done]
        self._held_rows: set[tuple[int | None, Token | None]] | None = None
        history = enter(closing(History(takeover, options.archive, entries)))
        retries = {entry.applied_in for entry in every if entry.applied_in}
        self._evidence = Evidence(history, primary, self._holds, retries)

    def _holds(self, transaction: int, row: Token | None) -> bool:
        if self._held_rows is None:
            self._held_rows = {
                (entry.transaction, self._takeover.keys.identity(change.table, image))
                for entry in self._held
                for change in self._content(entry)
                if isinstance(change, Row)
                for image in (change.old, change.new)
            }
        return (transaction, row) in self._held_rows

    def _content(self, entry: QuarantineEntry) -> Iterator[Change]:
        with self._quarantine.open(entry) as (journal, transaction):
            yield from changes(transaction, journal, forgiving=True)

    def _send_all(self, entries: list[QuarantineEntry]) -> None:
        """With --reorder-fk, an entry whose parent came in a later one gets another turn."""
        while True:
            before = len(self._done)
            left = [entry for entry in entries if entry.id not in self._done]
            while left:
                left = self._send_batch(left)
            again = [id for id, outcome in self._failed.items() if outcome.failures[0].cause in _ORPHANS]
            if self.untried or not (self._options.reorder_fk and again and len(self._done) > before):
                return
            for id in again:
                del self._failed[id]

    def _send_batch(self, entries: list[QuarantineEntry]) -> list[QuarantineEntry]:
        """Return those that are still to do."""
        takeover, dry_run = self._takeover, self._options.dry_run
        shelf, decisions, sent, ddl = Shelf(takeover, dry_run=dry_run), list[Decision](), list[int](), False
        if not takeover.channel.active:
            self._amendment.begin()
            decisions += self._rehearse_script()
        written, absent, noted = set(self._evidence.written), Dependence(takeover.keys), 0
        ids = [entry.id for entry in self._held]
        for index, entry in enumerate(entries):
            if self.untried:
                break
            for earlier in self._held[bisect_right(ids, noted) : bisect_left(ids, entry.id)]:
                if earlier.id not in self._done and earlier.id not in sent:
                    absent.add(Absent(earlier.id, earlier.id), self._content(earlier))
            noted = entry.id - 1
            try:
                outcome = self._failed.get(entry.id) or self._try(entry, absent, shelf)
            except StartAgainError:
                return self._start_again(entries, written)
            if outcome.failures:
                self._failed[entry.id] = outcome
            elif outcome.statements and dry_run:
                self._give_up(f"The dry run stops at the DDL of entry {entry.id}: even undone, DDL changes a database.")
            else:
                decisions += outcome.decisions
                sent.append(entry.id)
                ddl = bool(outcome.statements)
                if ddl or (len(sent) >= _ENTRIES_A_COMMIT and not dry_run):
                    return self._commit(decisions, shelf, sent, entries, written, ddl=ddl) or entries[index + 1 :]
        return self._commit(decisions, shelf, sent, entries, written, ddl=False)

    def _start_again(self, entries: list[QuarantineEntry], written: set[Token | None]) -> list[QuarantineEntry]:
        self._takeover.channel.abandon()
        self._evidence.written = written
        if not self._options.dry_run:
            return entries
        # A rehearsal is one transaction, so all that it has done is undone.
        redo = [entry for entry in self._held if entry.id in self._done]
        self._done -= {entry.id for entry in redo}
        self._evidence.written = set()
        self._result.decisions, self._result.retried, self._result.transactions = [], [], 0
        return redo + entries

    def _commit(
        self,
        decisions: list[Decision],
        shelf: Shelf,
        sent: list[int],
        entries: list[QuarantineEntry],
        written: set[Token | None],
        *,
        ddl: bool,
    ) -> list[QuarantineEntry]:
        """Return the entries to send again, if the engine refuses DDL only now."""
        try:
            if sent:
                self._amendment.commit(decisions, shelf.staged)
        except ConnectionLostError:
            raise
        except EngineError as error:
            if not ddl:
                raise
            entry = self._quarantine.entry(sent[-1])
            text = "The replica refuses the entry's DDL at its commit."
            self._failed[entry.id] = Outcome(failures=[_failure(entry, "ddl_failed", text, error.message)])
            return self._start_again(entries, written)
        self._done.update(sent)
        self._result.count(decisions)
        if ddl:
            self._takeover.reconnect()
            self._lookahead.forget()
        return []

    def _rehearse_script(self) -> list[Decision]:
        if not (self._script and self._script.steps and self._options.dry_run):
            return []
        if reason := self._script.why_not_rehearsed():
            self._give_up(reason)
            return []
        return self._script.rehearse()

    def _give_up(self, reason: str) -> None:
        self.untried = True
        self._result.notes.append(f"{reason} What follows was not tried.")

    def _try(self, entry: QuarantineEntry, absent: Dependence, shelf: Shelf) -> Outcome:
        if not entry.whole:
            text = "The entry has only a part of its transaction, whose start was gone. Use `verify --fix`."
            return Outcome(failures=[_failure(entry, "missing_start", text)])
        if found := absent.find(entry.id, self._content(entry)):
            text = f"Its change to {found[1]} builds on entry {found[0].name}. Retry or drop that one first."
            return Outcome(failures=[_failure(entry, "depends", text)])
        takeover, options = self._takeover, self._options
        tables = {spelling for name in options.exclude_tables for spelling in (name, name.upper())}
        left_out = Exclusions(operations={position(*place) for place in options.skip_operations}, tables=tables)
        referee = RetryReferee(takeover, entry, self._evidence, self._policies)
        with self._quarantine.open(entry) as (journal, transaction):
            helpers = referee, Explainer(takeover.keys, self._lookahead, Exclusions()), self._fetcher
            lessons = self._lessons.setdefault(entry.id, Lessons())
            attempt = Attempt(
                takeover, options, entry, journal, Planner(journal, takeover.keys, left_out), *helpers, lessons
            )
            try:
                outcome = attempt.run(transaction, shelf)
            except StartAgainError:
                if attempt.outcome.failures:
                    self._failed[entry.id] = attempt.outcome
                raise
        if not outcome.failures:
            self._evidence.written |= referee.written
        return outcome


def _failure(entry: QuarantineEntry, cause: str, explanation: str, message: str | None = None) -> Failure:
    return Failure(
        cause=cause,
        transaction=entry.transaction,
        operation=None,
        message=message,
        explanation=explanation,
        entry=entry.id,
    )
