"""What the attempts of one retry share: the evidence, the remedies, and what earlier attempts found out."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import ExitStack, closing

from fbreplay.journal.position import position
from fbreplay.model.decisions import Action
from fbreplay.planner.plan import Exclusions, Planner
from fbreplay.quarantine.attempt import Attempt, EarlyFetcher, EntryResult
from fbreplay.quarantine.evidence import Sources
from fbreplay.quarantine.held import HeldEntries
from fbreplay.quarantine.history import History
from fbreplay.quarantine.rule import RetryReferee
from fbreplay.records.tables import spellings
from fbreplay.replay.explain import Explainer
from fbreplay.replay.sender import KnownErrors, StartAgainError
from fbreplay.state.quarantine import QuarantineEntry
from fbreplay.steps.conflicts import resolve_names
from fbreplay.steps.options import ApplyOptions
from fbreplay.steps.policies import parse_policies
from fbreplay.takeover.backlog import BacklogIndex
from fbreplay.takeover.lag import lag_behind
from fbreplay.takeover.shelf import Shelf


class Bench:
    def __init__(
        self, held: HeldEntries, chosen: list[QuarantineEntry], options: ApplyOptions, exits: ExitStack
    ) -> None:
        takeover, login, enter = held.takeover, options.primary, exits.enter_context
        self._takeover, self._options, self.held = takeover, options, held
        self._policies = resolve_names(parse_policies(options.on_conflict), takeover.catalog)
        lag = enter(lag_behind(takeover, login)) if login else None
        self._backlog = enter(closing(BacklogIndex(takeover, takeover.ledger.checkpoint)))
        self._fetcher = EarlyFetcher(takeover, self._backlog, lag) if lag and options.fetch_parents else None
        self._known_errors: defaultdict[int, KnownErrors] = defaultdict(KnownErrors)
        tables = spellings(options.exclude_tables)
        self._left_out = Exclusions(operations={position(*place) for place in options.skip_operations}, tables=tables)
        history = enter(closing(History(takeover, self._backlog, options.archive, chosen, lag)))
        retries = {entry.applied_in for entry in takeover.ledger.quarantine.entries() if entry.applied_in}
        matched = {decision.details["table"] for decision in takeover.ledger.log if decision.action == Action.MATCH}
        self.sources = Sources(held, history, lag, retries, matched)

    def attempt(self, entry: QuarantineEntry, shelf: Shelf, gone_in: Collection[int]) -> EntryResult:
        takeover = self._takeover
        referee = RetryReferee(takeover, entry, self.sources, gone_in, self._policies)
        with takeover.ledger.quarantine.open(entry) as (journal, transaction):
            attempt = Attempt(
                takeover=takeover,
                options=self._options,
                entry=entry,
                journal=journal,
                planner=Planner(journal, takeover.keys, self._left_out),
                referee=referee,
                explainer=Explainer(takeover.keys, self._backlog, Exclusions()),
                fetcher=self._fetcher,
                known_errors=self._known_errors[entry.id],
            )
            try:
                attempt.run(transaction, shelf)
            except StartAgainError:
                attempt.outcome.spoils = True
        if not attempt.outcome.failures:
            self.sources.written.update(referee.written)
        return attempt.outcome

    def after_ddl(self) -> None:
        self._takeover.reconnect()
        for cache in (self._backlog, self.held, self.sources.history):
            cache.forget()
        self._known_errors.clear()
