"""What the attempts of one retry share: the evidence, the policies, and what earlier attempts found out."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from fbreplay.model.decisions import Action
from fbreplay.planner.plan import Planner
from fbreplay.quarantine.attempt import Attempt, EntryResult
from fbreplay.quarantine.evidence import Sources
from fbreplay.quarantine.held import HeldEntries
from fbreplay.quarantine.history import History
from fbreplay.quarantine.rule import RetryRule
from fbreplay.records.tables import spellings
from fbreplay.replay.executor import Executor
from fbreplay.replay.known_errors import KnownErrors, StartAgainError
from fbreplay.state.quarantine import QuarantineEntry
from fbreplay.steps.conflicts import ResolveConflicts
from fbreplay.steps.plan import OnEntries, RepairPlan


class Attempts:
    """Makes each attempt of one retry. Close it in the end."""

    def __init__(self, executor: Executor, plan: RepairPlan, held: HeldEntries, chosen: list[QuarantineEntry]) -> None:
        assert isinstance(plan.work, OnEntries)
        takeover = executor.takeover
        self._executor = executor
        self.held = held
        conflicts = plan.find(ResolveConflicts)
        self._policies = conflicts.policies(takeover.catalog) if conflicts else {}
        self._known_errors: defaultdict[int, KnownErrors] = defaultdict(KnownErrors)
        self._left_out = replace(plan.exclusions, tables=spellings(plan.exclusions.tables))
        archive = Path(plan.work.archive) if plan.work.archive else None
        history = History(takeover, executor.backlog, archive, chosen, executor.lag)
        retries = {entry.applied_in for entry in takeover.ledger.quarantine.entries() if entry.applied_in}
        matched = {decision.details["table"] for decision in takeover.ledger.log.with_actions(Action.MATCH)}
        self.sources = Sources(held, history, executor.lag, retries, matched)

    def close(self) -> None:
        self.sources.history.close()

    def attempt(self, entry: QuarantineEntry, gone_in: Collection[int]) -> EntryResult:
        takeover = self._executor.takeover
        rule = RetryRule(takeover, entry, self.sources, gone_in, self._policies)
        with takeover.ledger.quarantine.open(entry) as (journal, transaction):
            planner = Planner(journal, takeover.keys, self._left_out)
            attempt = Attempt(self._executor, entry, journal, planner, rule, self._known_errors[entry.id])
            try:
                attempt.run(transaction)
            except StartAgainError:
                attempt.outcome.spoils = True
        if not attempt.outcome.failures:
            self.sources.written.update(rule.written)
        return attempt.outcome

    def after_ddl(self) -> None:
        self._executor.takeover.reconnect()
        self._executor.backlog.forget()
        self.held.forget()
        self.sources.history.forget()
        self._known_errors.clear()
