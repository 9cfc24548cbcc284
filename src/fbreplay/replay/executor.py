"""The one executor of a plan. A replay feeds it the backlog, and a retry feeds it entries of the quarantine."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from copy import deepcopy
from dataclasses import fields

from fbreplay.engine.login import Login
from fbreplay.journal.operations import Row, SequenceValue
from fbreplay.journal.position import Checkpoint
from fbreplay.model.decisions import Decision, Decisions
from fbreplay.model.results import ApplyResult
from fbreplay.planner.plan import Exclusions
from fbreplay.replay.explain import Explainer
from fbreplay.replay.known_errors import KnownErrors
from fbreplay.replay.sender import Sender
from fbreplay.steps.plan import RepairPlan
from fbreplay.steps.step import Handler, RowHandler, RunContext
from fbreplay.takeover.backlog import BacklogIndex
from fbreplay.takeover.faults import Fault
from fbreplay.takeover.lag import Lag, lag_behind
from fbreplay.takeover.takeover import Takeover


class Executor:
    """Starts a plan's steps, sends rows through their handlers, and counts what is committed in `result`."""

    def __init__(
        self,
        takeover: Takeover,
        plan: RepairPlan,
        result: ApplyResult,
        backlog: BacklogIndex,
        lag: Lag | None,
    ) -> None:
        """This checks each step against the replica, and writes nothing."""
        self.takeover = takeover
        self.plan = plan
        self.result = result
        self.backlog = backlog
        self.lag = lag
        context = RunContext(takeover, plan.steps, backlog, lag, rows_are_older=not plan.is_replay)
        self.handlers = [step.start(context) for step in plan.steps]
        self._result_at_start: ApplyResult | None = None
        """Set once the steps' first work is done."""

    def notes(self) -> list[str]:
        return [note for handler in self.handlers for note in handler.notes()]

    def do_first_work(self) -> None:
        """Have the steps do what comes ahead of every row, unless that is done and stands."""
        if self._result_at_start is not None:
            return
        self._result_at_start = deepcopy(self.result)
        for handler in self.handlers:
            for decision in handler.before_rows():
                self.result.count([decision])

    def sender(
        self,
        known_errors: KnownErrors,
        fail: Callable[[Fault], None],
        is_netted: Callable[[Row], bool],
        rule: RowHandler | None = None,
    ) -> Sender:
        """Begin the replica's transaction, and return a sender for it. `rule` sees each row ahead of the steps."""
        self.takeover.transaction.begin()
        handlers: list[Handler] = [rule, *self.handlers] if rule else self.handlers
        for handler in handlers:
            handler.before_batch()
        reordering = [step for step in self.plan.steps if step.lets_children_wait]

        def may_wait(row: Row) -> bool:
            return any(step.covers(row.table) for step in reordering) or is_netted(
                row
            )  # netting moves rows, parents too

        return Sender(self.takeover, handlers, known_errors, may_wait, fail)

    def sequence_value(self, value: SequenceValue) -> SequenceValue | Decision:
        """The value to send for this one of the journal, or the decision to leave it out."""
        for handler in self.handlers:
            handled = handler.before_sequence(value)
            if isinstance(handled, Decision):
                return handled
            value = handled
        return value

    def explainer(self, exclusions: Exclusions) -> Explainer:
        return Explainer(self.takeover.keys, self.backlog, exclusions)

    def commit(self, decisions: Decisions, after: Checkpoint | None = None) -> None:
        self.takeover.transaction.commit(decisions, after)
        self.result.count(decisions)

    def start_again(self) -> bool:
        """Roll back, in order to send again. Returns whether that has undone the whole run, as it does a rehearsal."""
        transaction = self.takeover.transaction
        transaction.roll_back()
        if transaction.commits:
            return False
        if self._result_at_start is not None:
            for member in fields(ApplyResult):  # in place, since others hold the same result
                setattr(self.result, member.name, getattr(self._result_at_start, member.name))
        self._result_at_start = None
        return True


@contextmanager
def executing(
    takeover: Takeover,
    plan: RepairPlan,
    result: ApplyResult,
    start: Checkpoint,
    primary: Login | Lag | None = None,
    backlog: BacklogIndex | None = None,
) -> Iterator[Executor]:
    """`start` is where the backlog begins. Runs that share a `Lag` see one snapshot of the primary."""
    with ExitStack() as exits:
        backlog = backlog or exits.enter_context(closing(BacklogIndex(takeover, start)))
        if not plan.needs_primary:
            primary = None
        elif isinstance(primary, Login):
            primary = exits.enter_context(lag_behind(takeover, primary))
        yield Executor(takeover, plan, result, backlog, primary)
