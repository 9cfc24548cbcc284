"""Decides whether a repair may take a step, by a policy's rules and the steps that it has taken before."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from fbreplay.model.causes import Cause
from fbreplay.model.policy import Rule, Use
from fbreplay.model.step_kinds import StepKind
from fbreplay.steps.fetch_parents import FetchParents
from fbreplay.steps.own_rows import DeleteInTheWay
from fbreplay.steps.reorder_fk import ReorderForeignKeys
from fbreplay.steps.step import RepairStep, TableStep


class Allowance:
    """What one run of `repair` may do."""

    def __init__(
        self,
        rules: Sequence[Rule],
        earlier: Iterable[Use] = (),
        record: Callable[[list[Use]], None] | None = None,
        *,
        is_attended: bool = True,
    ) -> None:
        """`earlier` are the steps of the last hour. `record` is told of further steps before they are taken."""
        self._rules = rules
        self._used = list(earlier)
        self._record = record
        self.is_attended = is_attended
        """If nobody attends, a step that may lose something is never taken for lack of the primary or its segments."""

    def for_a_rehearsal(self) -> "Allowance":
        """The same, but what it spends is not recorded."""
        return Allowance(self._rules, self._used, is_attended=self.is_attended)

    def names(self, use: Use) -> bool:
        """Is there a rule for this step, whether or not that has reached its limit?"""
        return any(rule.admits(use) for rule in self._rules)

    def admits(self, use: Use, planned: Sequence[Use] = ()) -> bool:
        """`planned` are the steps that would be taken with it."""
        return any(rule.admits(use) and rule.has_room(use, [*self._used, *planned]) for rule in self._rules)

    def spend(self, uses: list[Use]) -> None:
        self._used += uses
        if self._record and uses:
            self._record(uses)

    def fit(self, step: RepairStep, cause: Cause, *, proved: bool) -> RepairStep:
        """Narrow a step that acts at any row to the tables that the rules name. `proved` lets it leave no doubt."""
        rules = self._rules_about(step, cause, proved=proved)
        is_limited = all(rule.tables for rule in rules)
        named = tuple(dict.fromkeys(name for rule in rules for name in rule.table_names)) if is_limited else ()
        if isinstance(step, DeleteInTheWay):
            return replace(step, children_in=named)
        if isinstance(step, TableStep) and named:
            step = replace(step, tables=named)
        if isinstance(step, FetchParents):
            return replace(step, proved_only=proved or bool(step.tables), but_for=() if proved else step.tables)
        return step

    def may_include(self, step: RepairStep, cause: Cause) -> bool:
        """For a step that comes with another, as reordering does with fetched parents."""
        return not isinstance(step, TableStep) or bool(self._rules_about(step, cause, proved=True))

    def _rules_about(self, step: RepairStep, cause: Cause, *, proved: bool) -> list[Rule]:
        if isinstance(step, DeleteInTheWay):
            return [rule for rule in self._rules if rule.is_about(StepKind.DELETE_IN_THE_WAY, cause)]
        if not isinstance(step, TableStep):
            return []
        if isinstance(step, ReorderForeignKeys):  # it may come with a fetch
            cause = Cause.PARENT_OUT_OF_ORDER
        return [rule for rule in self._rules if rule.is_about(StepKind(step.kind), cause) and (proved or rule.unproved)]
