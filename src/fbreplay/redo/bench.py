"""What the attempts of one retry share: the evidence, the remedies, and what earlier attempts found out."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import ExitStack, closing

from fbreplay.applier.conflicts import resolve_names
from fbreplay.applier.faults import Explainer
from fbreplay.applier.lag import lag_behind
from fbreplay.applier.lookahead import Lookahead
from fbreplay.applier.options import ApplyOptions
from fbreplay.applier.policies import parse_policies
from fbreplay.applier.sender import Lessons, StartAgainError
from fbreplay.applier.shelf import Shelf
from fbreplay.journal.position import position
from fbreplay.planner.plan import Exclusions, Planner
from fbreplay.records.tables import spellings
from fbreplay.redo.attempt import Attempt, EarlyFetcher, Outcome
from fbreplay.redo.evidence import Sources
from fbreplay.redo.held import Held
from fbreplay.redo.history import History
from fbreplay.redo.referee import RetryReferee
from fbreplay.state.quarantine import QuarantineEntry


class Bench:
    def __init__(self, held: Held, chosen: list[QuarantineEntry], options: ApplyOptions, exits: ExitStack) -> None:
        takeover, login, enter = held.takeover, options.primary, exits.enter_context
        self._takeover, self._options, self.held = takeover, options, held
        self._policies = resolve_names(parse_policies(options.on_conflict), takeover.catalog)
        lag = enter(lag_behind(takeover, login)) if login else None
        self._lookahead = enter(closing(Lookahead(takeover, takeover.ledger.checkpoint)))
        self._fetcher = EarlyFetcher(takeover, self._lookahead, lag) if lag and options.fetch_parents else None
        self._lessons: defaultdict[int, Lessons] = defaultdict(Lessons)
        tables = spellings(options.exclude_tables)
        self._left_out = Exclusions(operations={position(*place) for place in options.skip_operations}, tables=tables)
        history = enter(closing(History(takeover, options.archive, chosen, lag)))
        retries = {entry.applied_in for entry in takeover.ledger.quarantine.entries() if entry.applied_in}
        matched = {decision.details["table"] for decision in takeover.ledger.log if decision.action == "match"}
        self.sources = Sources(held, history, lag, retries, matched)

    def attempt(self, entry: QuarantineEntry, shelf: Shelf, gone_in: Collection[int]) -> Outcome:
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
                explainer=Explainer(takeover.keys, self._lookahead, Exclusions()),
                fetcher=self._fetcher,
                lessons=self._lessons[entry.id],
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
        for cache in (self._lookahead, self.held, self.sources.history):
            cache.forget()
        self._lessons.clear()
