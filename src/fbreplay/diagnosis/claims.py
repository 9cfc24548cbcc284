"""What may be said of a remedy. It is lossless only if nothing is in doubt, and rehearsed only as it is printed."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from fbreplay.diagnosis.report import NOT_REHEARSED
from fbreplay.diagnosis.schema import Comparison
from fbreplay.diagnosis.trial import Trial, same_place
from fbreplay.engine.failures import ConnectionLostError
from fbreplay.errors import FbreplayError
from fbreplay.journal.operations import Statement
from fbreplay.model.causes import Cause
from fbreplay.model.decisions import Action, Decision
from fbreplay.model.results import ApplyResult, Failure
from fbreplay.planner.transactions import Fate, changes, committed_ddl
from fbreplay.planner.windows import transactions_from
from fbreplay.sql import ddl
from fbreplay.sql.ddl import Ddl
from fbreplay.state.quarantine import REPLACED
from fbreplay.steps.plan import RepairPlan


@dataclass(frozen=True, slots=True)
class Claim:
    """What may be said of one remedy: its doubts, and how its rehearsal went."""

    doubts: list[str]
    rehearsed: bool = False
    rehearsal: str = NOT_REHEARSED


class Claims:
    """Collects the doubts about remedies that are meant to lose nothing."""

    def __init__(self, trial: Trial, comparison: Comparison | None) -> None:
        self._trial = trial
        self._takeover = trial.takeover
        self._comparison = comparison

    def untried(self, corrected: set[str]) -> Claim:
        """For a replay that is meant to lose nothing. Its SQL gives the tables `corrected` the right columns."""
        misread = [doubt for table, doubt in self._misread_tables.items() if table not in corrected]
        return Claim([*misread, *self._own_primary_keys(), *self._open_across_ddl])

    def judge(self, plan: RepairPlan, failure: Failure | None, corrected: set[str]) -> Claim:
        """The same after a rehearsal, in which it must get past `failure`."""
        doubts = self.untried(corrected).doubts
        try:
            result = self._trial.rehearse(plan)
        except ConnectionLostError:
            raise
        except FbreplayError as error:
            return Claim([*doubts, f"The dry run of this remedy could not start. {error.message}"])
        stops = (f for f in result.failures if f.cause == Cause.SQL_FAILED or (failure and same_place(f, failure)))
        if stop := next(stops, None):
            doubts.append(f"The dry run of this remedy does not get past the failure. {stop.explanation}")
        doubts += dict.fromkeys(filter(None, map(self._doubt_about, result.decisions)))
        return Claim(doubts, result.ok, _story(result))

    def _doubt_about(self, decision: Decision) -> str | None:
        if decision.action != Action.OVERWRITE:
            return decision.details.get("doubt")
        replaces = (
            f"This remedy replaces rows of {decision.details['table']} that have the same primary key as an inserted "
            "row."
        )
        if others := self._takeover.situation.other_feeds:
            return f"{replaces} The replaced rows may have come from {', '.join(others)}."
        if self._comparison and decision.details["table"] in self._comparison.tables_with_changing_keys():
            return f"{replaces} DDL in the backlog changes that table's keys, so the primary may have had both rows."
        return (
            None
            if self._comparison
            else f"{replaces} With --primary DSN, fbreplay checks that the primary's table has that key too."
        )

    @cached_property
    def _open_across_ddl(self) -> list[str]:
        """The primary journals a transaction's rows late, so one that is older than DDL may send the old layout."""
        if not any(each.ddl.changes_columns for each in self._trial.backlog().read().ddl):
            return []
        journal = self._takeover.journal
        catalog = self._takeover.catalog
        earlier: list[tuple[int, list[Statement]]] = []
        doubts: dict[str, str] = {}
        for transaction in transactions_from(journal, self._trial.start):
            younger = [each for number, statements in earlier if number > transaction.number for each in statements]
            if younger and transaction.fate is not Fate.ROLLED_BACK:
                for table in filter(None, map(catalog.table, sorted(transaction.written | transaction.erased))):
                    if any(Ddl.of(each).reshapes(table) for each in younger) and self._may_be_misread(table.name):
                        doubts[table.name] = (
                            f"Transaction {transaction.number} was open while {table.name} was altered, so its rows "
                            "may get wrong values, whether fbreplay or the server applies them. Run `fbreplay verify` "
                            "afterwards."
                        )
            if statements := [each for each in committed_ddl(transaction, journal) if Ddl.of(each).changes_columns]:
                earlier.append((transaction.number, statements))
        return list(doubts.values())

    def _may_be_misread(self, name: str) -> bool:
        theirs = self._comparison.table(name) if self._comparison else None
        return theirs is None or bool(theirs.hidden_formats)

    def _own_primary_keys(self) -> Iterator[str]:
        """An insert replaces the row that has its primary key. Two of the primary's rows may then become one."""
        if self._comparison is None:
            return
        for name in sorted(self._backlog[0]):
            if key := self._comparison.own_primary_key(name):
                yield f"Only the replica has the primary key {key.name}, so an insert can replace another {name} row."

    @cached_property
    def _misread_tables(self) -> dict[str, str]:
        """The tables whose rows in the backlog the replica may read with the wrong columns, each with the reason.

        The engine tells a row's format by its length alone, and so does not notice.
        """
        left_out = set() if self._comparison else self._ddl_in_quarantine()
        if not (self._comparison or left_out):
            return {}
        written, altered = self._backlog
        doubts = {}
        for name in sorted(written):
            if self._comparison:
                if lines := self._comparison.misreadings(name, ddl_to_come=self._is_about(altered, name)):
                    doubts[name] = f"Rows of {name} can get wrong values. {' '.join(lines[:3])}"
            elif self._is_about(left_out, name):
                doubts[name] = (
                    f"DDL for {name} is held in the quarantine, so the table's rows may get wrong values. With "
                    "--primary DSN, fbreplay compares the table."
                )
        return doubts

    def _is_about(self, subjects: set[str], name: str) -> bool:
        table = self._takeover.catalog.table(name)
        return not subjects.isdisjoint([name, *(table.domains.values() if table else ())])

    @cached_property
    def _backlog(self) -> tuple[set[str], set[str]]:
        """The tables that it writes to, and the objects that its DDL is about."""
        backlog = self._trial.backlog().read()
        return backlog.written, ddl.subjects(each.statement for each in backlog.ddl)

    def _ddl_in_quarantine(self) -> set[str]:
        quarantine = self._takeover.ledger.quarantine
        found = set[str]()
        for entry in (entry for entry in quarantine.held() if entry.kind != REPLACED):
            with quarantine.open(entry) as (journal, transaction):
                if transaction.statements:
                    found |= ddl.subjects(changes(transaction, journal, forgiving=True))
        return found


def _story(result: ApplyResult) -> str:
    if result.ok:
        return "Rehearsed: it goes through."
    if result.failures:
        first = result.failures[0]
        where = "" if first.transaction is None else f" in transaction {first.transaction}"
        return f"Rehearsed: it stops at {first.cause}{where}."
    if result.waiting_for:
        return f"Rehearsed: it stops, waiting for transaction {result.waiting_for[0]} to end."
    return (
        "Not rehearsed to its end: a dry run stops at DDL, and at SQL that can fire a trigger or call a routine. To "
        "test the rest, add --dry-run --on-copy."
    )
