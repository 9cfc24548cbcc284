"""`quarantine retry`: held entries go in, in order, each once."""

from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field

from fbreplay.engine.connection import refusal
from fbreplay.errors import RefusedError
from fbreplay.journal.operations import Statement
from fbreplay.journal.position import split
from fbreplay.model.causes import Cause
from fbreplay.model.decisions import Action, Decision
from fbreplay.model.results import ApplyResult, Failure
from fbreplay.quarantine.attempt import EntryResult
from fbreplay.quarantine.attempts import Attempts
from fbreplay.quarantine.choice import choose, retry_plan
from fbreplay.quarantine.held import HeldEntries, Predecessors
from fbreplay.replay.amend import amending
from fbreplay.replay.executor import Executor, executing
from fbreplay.replica import Replica
from fbreplay.state.quarantine import QuarantineEntry
from fbreplay.steps.conflicts import ResolveConflicts
from fbreplay.steps.options import ApplyOptions, settings_of
from fbreplay.steps.plan import OnEntries, RepairPlan, RunSettings
from fbreplay.steps.skip_operations import SkipOperations
from fbreplay.steps.step import StepFailedError
from fbreplay.takeover.checks import check_ddl
from fbreplay.takeover.takeover import Takeover
from fbreplay.takeover.transaction import RehearsalEndsError

_DEFAULTS = ApplyOptions()
_ENTRIES_A_COMMIT = 100
_ORPHANS = (Cause.MISSING_PARENT, Cause.DEPENDS)


def retry_quarantined(replica: Replica, ids: Iterable[int] | None, options: ApplyOptions = _DEFAULTS) -> ApplyResult:
    """Apply these entries, or with None all that are held. It asks nobody."""
    wanted = None if ids is None else sorted(set(ids))
    return run_retry(replica, retry_plan(wanted, options), settings_of(options))


def run_retry(replica: Replica, plan: RepairPlan, settings: RunSettings) -> ApplyResult:
    """Run a plan over entries of the quarantine, or rehearse it."""
    result = ApplyResult(dry_run=settings.dry_run)
    with amending(replica, plan, settings, even_if_held=True) as amendment:
        takeover = amendment.takeover
        result.count(amendment.decisions)
        amendment.decisions.clear()
        held, entries, notes = _select(takeover, plan)
        steps = plan.without(ResolveConflicts)  # the retry's own rule applies the policies
        with (
            executing(takeover, steps, result, takeover.ledger.checkpoint, settings.primary) as executor,
            closing(Attempts(executor, plan, held, entries)) as attempts,
        ):
            result.notes += notes + executor.notes()
            _Retry(executor, attempts).run(entries)
    amendment.complete(result, settings)
    return result


def _select(takeover: Takeover, plan: RepairPlan) -> tuple[HeldEntries, list[QuarantineEntry], list[str]]:
    """All the entries that could go in, those of them that are asked for, and notes on the others that are."""
    assert isinstance(plan.work, OnEntries)
    ledger = takeover.ledger
    unconfirmed = {decision.details["entry"] for decision in ledger.unconfirmed if decision.action == Action.REAPPLY}
    entries, notes = choose(ledger.quarantine, plan.work.ids, takeover.guid, unconfirmed)
    held = HeldEntries(takeover, choose(ledger.quarantine, None, done=unconfirmed)[0])
    if skipped := plan.find(SkipOperations):
        for entry in entries:
            for segment, offset in set(skipped.places) - {split(change.at) for change in held.content(entry)}:
                hint = f"Use a place that `fbreplay quarantine show {entry.id}` gives."
                raise RefusedError(f"Entry {entry.id} has no change at {segment}:{offset}.", hint)
    if takeover.write and any(isinstance(change, Statement) for entry in entries for change in held.content(entry)):
        check_ddl(takeover.replica.need_login(), takeover.facts)
    return held, entries, notes


@dataclass(slots=True)
class _EntryGroup:
    """The entries that are to share a commit."""

    written_before: Counter[str | None]
    sent: list[QuarantineEntry] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    ends_in_ddl: bool = False


class _Retry:
    """Sends entries group by group, until each has gone in or failed."""

    def __init__(self, executor: Executor, attempts: Attempts) -> None:
        self._executor = executor
        self._attempts = attempts
        self._takeover = executor.takeover
        self._result = executor.result
        self._failed: dict[int, EntryResult] = {}
        self._done: dict[int, QuarantineEntry] = {}

    def run(self, entries: list[QuarantineEntry]) -> None:
        try:
            self._executor.do_first_work()
            self._send_all(entries)
        except RehearsalEndsError as end:
            self._result.stop_short(str(end))
        except StepFailedError as error:
            self._result.failures.append(error.failure)
        self._report([entry for entry in entries if entry.id in self._failed])

    def _send_all(self, entries: list[QuarantineEntry]) -> None:
        """With --reorder-fk, an entry whose parent came in a later one gets another turn."""
        while True:
            before = len(self._done)
            left = [entry for entry in entries if entry.id not in self._done]
            while left:
                left = self._send_group(left)
            again = [id for id, outcome in self._failed.items() if outcome.failures[0].cause in _ORPHANS]
            if not (self._executor.plan.lets_children_wait and again and len(self._done) > before):
                return
            for id in again:
                del self._failed[id]

    def _send_group(self, entries: list[QuarantineEntry]) -> list[QuarantineEntry]:
        """Returns the entries that are still to do."""
        self._executor.do_first_work()
        group = _EntryGroup(self._attempts.sources.written.copy())
        predecessors = Predecessors(self._attempts.held)
        gone_in = set(self._done)
        rest = []
        for index, entry in enumerate(entries):
            if entry.id in self._failed:
                continue
            outcome = _refusal(entry, predecessors, gone_in) or self._attempts.attempt(entry, gone_in)
            if outcome.failures:
                self._failed[entry.id] = outcome
            if outcome.spoils:
                return self._roll_back(group) + entries
            if outcome.failures:
                continue
            self._join(group, entry, outcome)
            gone_in.add(entry.id)
            if group.ends_in_ddl or len(group.sent) >= _ENTRIES_A_COMMIT:
                rest = entries[index + 1 :]
                break
        return rest if self._commit(group) else self._roll_back(group) + entries

    def _join(self, group: _EntryGroup, entry: QuarantineEntry, outcome: EntryResult) -> None:
        if outcome.statements:
            try:
                self._takeover.transaction.end_if_rehearsal(
                    lambda: (
                        f"The dry run stops at the DDL of entry {entry.id}: a rollback does not undo every effect of "
                        "DDL."
                    )
                )
            except RehearsalEndsError:
                self._commit(group)  # the entries ahead of this one would go in
                raise
        group.sent.append(entry)
        group.decisions += outcome.decisions
        group.ends_in_ddl = bool(outcome.statements)

    def _commit(self, group: _EntryGroup) -> bool:
        """False if the engine refuses the last entry's DDL only now."""
        if not group.sent:
            return True
        number = self._takeover.transaction.number
        if error := refusal(lambda: self._executor.commit(group.decisions)):
            if not group.ends_in_ddl:
                raise error
            entry = group.sent[-1]
            text = "The replica refuses the entry's DDL at its commit."
            self._failed[entry.id] = _failed(entry, Cause.DDL_FAILED, text, error.message)
            return False
        self._attempts.sources.retries.add(number)
        self._done |= {entry.id: entry for entry in group.sent}
        if group.ends_in_ddl:
            self._attempts.after_ddl()
        return True

    def _roll_back(self, group: _EntryGroup) -> list[QuarantineEntry]:
        """Returns the entries of earlier groups that this undoes: a rehearsal is one transaction."""
        if not self._executor.start_again():
            self._attempts.sources.written = group.written_before
            return []
        undone = list(self._done.values())
        self._done = {}
        self._attempts.sources.written = Counter()
        return undone

    def _report(self, failed: list[QuarantineEntry]) -> None:
        decisions = []
        for entry in failed:
            outcome = self._failed[entry.id]
            self._result.failures += outcome.failures
            first = outcome.failures[0]
            where = (entry.segment, entry.offset)
            details = {"entry": entry.id, "cause": first.cause}
            decisions += [
                *outcome.decisions,
                Decision(Action.FAIL, first.explanation, entry.transaction, *where, details),
            ]
        self._result.count(decisions)
        self._takeover.transaction.log(decisions)


def _refusal(entry: QuarantineEntry, predecessors: Predecessors, gone_in: set[int]) -> EntryResult | None:
    if not entry.whole:
        text = (
            "The entry has only a part of its transaction, because the segment in which the transaction began was "
            "missing. Use `verify --fix`."
        )
        return _failed(entry, Cause.MISSING_START, text)
    if found := predecessors.needed_by(entry, gone_in):
        text = f"Its change to {found[1]} depends on entry {found[0]}. Retry or drop that entry first."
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
