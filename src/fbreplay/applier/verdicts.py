"""The decision about each source transaction, and the quarantine entry for what is left out of it."""

from collections.abc import Iterable, Iterator
from itertools import chain

from fbreplay.applier.faults import summarize
from fbreplay.applier.ledger import Staged
from fbreplay.applier.takeover import Takeover
from fbreplay.decisions import Decision
from fbreplay.journal import operations as op
from fbreplay.journal.encoder import ReadBlob, encode, frame
from fbreplay.journal.operations import Change, Row
from fbreplay.journal.position import describe, split
from fbreplay.journal.segment import BEGINS, ENDS
from fbreplay.planner.plan import Planned, Planner
from fbreplay.planner.transactions import Fate, Transaction
from fbreplay.state.quarantine import QuarantineEntry


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


class Verdicts:
    def __init__(self, takeover: Takeover, planner: Planner, *, dry_run: bool) -> None:
        self._takeover, self._planner, self._dry_run = takeover, planner, dry_run
        self._decisions: list[Decision] = []
        self._staged: list[Staged] = []

    def take(self) -> tuple[list[Decision], list[Staged]]:
        taken, self._decisions, self._staged = (self._decisions, self._staged), [], []
        return taken

    def note(self, decision: Decision) -> None:
        self._decisions.append(decision)

    def add(self, transaction: Transaction, planned: Planned | None) -> None:
        number, where = transaction.number, split(transaction.start)
        if planned:
            self._note_dropped(planned)
            if planned.excluded:
                self._skip_operations(planned)
            reason = f"Committed on the primary, with {count(transaction.rows + transaction.statements, 'change')}."
            self.note(Decision("apply", reason, number, *where))
        elif number in self._planner.exclusions.transactions:
            self._skip(transaction)
        elif transaction.fate is Fate.ROLLED_BACK and transaction.last_data:
            self.note(Decision("drop", "The primary rolled it back.", number, *where))

    def _note_dropped(self, planned: Planned) -> None:
        number = planned.transaction.number
        if planned.undone and (stretches := planned.undone.stretches):
            reason = f"The primary undid {count(len(stretches), 'part')} of it by savepoint."
            self.note(Decision("drop", reason, number, *split(stretches[0][0] or planned.transaction.start)))
        if planned.netting and planned.netting.rows:
            reason = f"{count(planned.netting.rows, 'row')} held a key only in passing; only the net change is sent."
            self.note(Decision("drop", reason, number, *split(min(planned.netting.dropped))))

    def _skip(self, transaction: Transaction) -> None:
        journal, where = self._takeover.journal, split(transaction.start)
        if transaction.fate is Fate.ROLLED_BACK:
            reason = "Left out on request. The primary rolled it back, so there is nothing to keep."
            self.note(Decision("skip", reason, transaction.number, *where))
            return
        summary = summarize(transaction, journal)
        size = sum(sum(kinds.values()) for kinds in summary.changes.values()) + len(summary.statements)
        reason = f"Left out on request, with its {count(size, 'change')}."
        blocks = (journal.raw(block) for block in transaction.blocks)
        details = self._stage(
            transaction.number, "transaction", reason, transaction.start, size, summary.changes, blocks
        )
        self.note(Decision("skip", reason, transaction.number, *where, details))

    def _skip_operations(self, planned: Planned) -> None:
        planner, number = self._planner, planned.transaction.number

        def left_out() -> Iterator[Change]:
            return filter(planner.exclusions.covers, planner.net_changes(planned))

        first = next(left_out()).at
        tables = {change.table for change in left_out() if isinstance(change, Row)}
        reason = f"{count(planned.excluded, 'change')} left out on request, from {describe(first)}; the rest goes in."
        blocks = as_transaction(number, left_out(), self._takeover.journal.blob)
        details = self._stage(number, "operations", reason, first, planned.excluded, tables, blocks)
        details["operations"] = [list(split(c.at)) for c in left_out() if c.at in planner.exclusions.operations]
        self.note(Decision("skip_op", reason, number, *split(first), details))

    def _stage(
        self, number: int, kind: str, reason: str, at: int, size: int, tables: Iterable[str], blocks: Iterable[bytes]
    ) -> dict[str, object]:
        """Return the decision's details."""
        if self._dry_run:
            return {"tables": sorted(tables)}
        segment, offset = split(at)
        entry = QuarantineEntry(
            id=self._staged[-1][0].id + 1 if self._staged else self._takeover.ledger.quarantine.next_id(),
            transaction=number,
            kind=kind,
            reason=reason,
            source=str(self._takeover.guid),
            segment=segment,
            offset=offset,
            operations=size,
            tables=sorted(tables),
        )
        self._staged.append((entry, blocks))
        return {"tables": entry.tables, "quarantine": entry.id}


def as_transaction(number: int, changes: Iterable[Change], read_blob: ReadBlob) -> Iterator[bytes]:
    """Blocks of a committed transaction with just these changes."""
    start, commit = frame(number, bytes([op.START]), BEGINS), frame(number, bytes([op.COMMIT]), ENDS)
    return chain([start], encode(number, changes, read_blob, isolate=True), [commit])
