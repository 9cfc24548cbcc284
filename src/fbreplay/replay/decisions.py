"""The decision about each source transaction, and the quarantine entry for what is left out of it."""

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from fbreplay.errors import FbreplayError
from fbreplay.journal.encoder import as_transaction
from fbreplay.journal.log import read_log
from fbreplay.journal.operations import Change, Row
from fbreplay.journal.position import describe, position, split
from fbreplay.model.decisions import Action, Decision
from fbreplay.model.words import count
from fbreplay.planner.plan import Planned, Planner
from fbreplay.planner.spill import Spool
from fbreplay.planner.summaries import summarize
from fbreplay.planner.transactions import Fate, Transaction
from fbreplay.replay.error_queue import SetAside
from fbreplay.replay.reshaped import misread_rows
from fbreplay.state.quarantine import OPERATIONS, SET_ASIDE, SKIPPED, QuarantineEntry
from fbreplay.takeover.takeover import Takeover

_IN_MEMORY = 10_000


class TransactionDecisions:
    """Collects the decisions of one batch, and has the replica's transaction keep what is left out."""

    def __init__(self, takeover: Takeover, planner: Planner, aside: Mapping[int, SetAside]) -> None:
        self._takeover = takeover
        self._planner = planner
        self._aside = aside
        self._decisions = Spool[Decision](_IN_MEMORY)

    def take(self) -> Spool[Decision]:
        taken = self._decisions
        self._decisions = Spool(_IN_MEMORY)
        return taken

    def note(self, decision: Decision) -> None:
        self._decisions.append(decision)

    def add(self, transaction: Transaction, planned: Planned | None) -> None:
        number = transaction.number
        where = split(transaction.start)
        if planned:
            self._note_dropped(planned)
            if planned.excluded:
                self._skip_operations(planned)
            reason = f"Committed on the primary, with {count(transaction.rows + transaction.statements, 'change')}."
            self.note(Decision(Action.APPLY, reason, number, *where))
        elif number in self._planner.exclusions.transactions:
            self._skip(transaction)
        elif number in self._aside:
            self._set_aside(transaction, self._aside[number])
        elif transaction.fate is Fate.ROLLED_BACK and transaction.last_data:
            self.note(Decision(Action.DROP, "The primary rolled it back.", number, *where))

    def _note_dropped(self, planned: Planned) -> None:
        number = planned.transaction.number
        if planned.undone and (stretches := planned.undone.stretches):
            reason = f"The primary undid {count(len(stretches), 'part')} of it by savepoint."
            self.note(Decision(Action.DROP, reason, number, *split(stretches[0][0] or planned.transaction.start)))
        if planned.netting and planned.netting.rows:
            reason = (
                f"{count(planned.netting.rows, 'row')} had a key only for a short time; only the net change is sent."
            )
            self.note(Decision(Action.DROP, reason, number, *split(planned.netting.first)))

    def _skip(self, transaction: Transaction) -> None:
        where = split(transaction.start)
        if transaction.fate is Fate.ROLLED_BACK:
            reason = "Left out on request. The primary rolled it back, so there is nothing to keep."
            self.note(Decision(Action.SKIP, reason, transaction.number, *where))
            return
        entry = self._whole(transaction, SKIPPED)
        entry = replace(entry, reason=f"Left out on request, with its {count(entry.operations, 'change')}.")
        details = self._takeover.transaction.keep(entry, map(self._takeover.journal.raw, transaction.blocks))
        self.note(Decision(Action.SKIP, entry.reason, transaction.number, *where, details))

    def _set_aside(self, transaction: Transaction, why: SetAside) -> None:
        entry = self._whole(transaction, SET_ASIDE)
        entry = replace(entry, reason=why.reason, cause=why.cause, error=why.error, depends_on=why.depends_on)
        details = self._takeover.transaction.keep(entry, map(self._takeover.journal.raw, transaction.blocks))
        details |= {"cause": why.cause, "error": why.error, "depends_on": why.depends_on}
        if why.conflict:
            self.note(why.conflict)
        self.note(Decision(Action.QUARANTINE, why.reason, transaction.number, *split(transaction.start), details))

    def _whole(self, transaction: Transaction, kind: str) -> QuarantineEntry:
        summary = summarize(transaction, self._takeover.journal)
        size = sum(sum(kinds.values()) for kinds in summary.changes.values()) + len(summary.statements)
        return self._entry(transaction, kind, transaction.start, size, summary.changes)

    def _skip_operations(self, planned: Planned) -> None:
        planner = self._planner
        number = planned.transaction.number

        def left_out() -> Iterator[Change]:
            return filter(planner.exclusions.covers, planner.net_changes(planned))

        first = next(left_out()).at
        tables = {change.table for change in left_out() if isinstance(change, Row)}
        reason = (
            f"{count(planned.excluded, 'change')} left out on request, from {describe(first)}; the rest of the "
            "transaction is applied."
        )
        entry = replace(self._entry(planned.transaction, OPERATIONS, first, planned.excluded, tables), reason=reason)
        details = self._takeover.transaction.keep(
            entry, as_transaction(number, left_out(), self._takeover.journal.blob)
        )
        details["operations"] = [list(split(c.at)) for c in left_out() if c.at in planner.exclusions.operations]
        self.note(Decision(Action.SKIP_OP, reason, number, *split(first), details))

    def _entry(self, transaction: Transaction, kind: str, at: int, size: int, tables: Iterable[str]) -> QuarantineEntry:
        segment, offset = split(at)
        logged = self._logged_error
        misread = misread_rows(self._takeover, transaction, self._takeover.ledger.checkpoint.at)
        here = logged and any(block.at == logged[0] for block in transaction.blocks)
        return QuarantineEntry(
            id=0,
            transaction=transaction.number,
            kind=kind,
            reason="",
            source=str(self._takeover.guid),
            segment=segment,
            offset=offset,
            operations=size,
            tables=sorted(tables),
            error=logged[1] if logged and here else None,
            whole=transaction.whole,
            last_block=list(split(transaction.last_data or transaction.start)),
            formats={row.table: format.number for row, format in misread},
        )

    @cached_property
    def _logged_error(self) -> tuple[int, str] | None:
        """The block at which the server says that it stops, and its message."""
        log = self._takeover.replica.find_log()
        try:
            path = self._takeover.facts.path
            error = read_log(log, path, since=time.time()).error if log and log.is_file() else None
        except FbreplayError:  # the entry is whole without it
            return None
        return (
            (position(error.segment, error.offset), error.message) if error and error.segment and error.offset else None
        )
