"""Fixed rows on their way to a commit, with their decisions and the rows that they replace."""

from dataclasses import replace

from fbreplay.journal.encoder import as_transaction
from fbreplay.journal.operations import Row
from fbreplay.journal.position import split
from fbreplay.model.decisions import Action, Decision
from fbreplay.model.words import count
from fbreplay.records.values import show_row
from fbreplay.state.quarantine import REPLACED, QuarantineEntry
from fbreplay.takeover.channel import NUMBER
from fbreplay.takeover.copying import as_insert
from fbreplay.takeover.takeover import Takeover
from fbreplay.verification.check import Status
from fbreplay.verification.report import Fix
from fbreplay.verification.row_fixer import RowFix

_MOST_ROWS = 1_000
_MOST_BYTES = 16 << 20
_REASONS = {
    "missing": "Copied {rows} of {table} with {key} from the primary.",
    "extra": "Deleted {rows} of {table} with {key}, which the primary does not have.",
    "changed": "Gave the row of {table} with {key} the primary's values.",
}


class FixCommits:
    """Commits whenever enough rows have been fixed."""

    def __init__(self, takeover: Takeover, fix: Fix, status: Status | None, command: str) -> None:
        self._takeover = takeover
        self._command = command
        self._fix = fix
        self._status = status
        self._decisions: list[tuple[Decision, bool]] = []
        """Each with whether it replaces a row."""
        self._replaced: list[Row] = []
        self._size = 0

    def add(self, row_fixes: list[RowFix]) -> None:
        """These go into one commit."""
        for row_fix in row_fixes:
            layout = row_fix.layout
            kind = row_fix.kind
            row = row_fix.old or row_fix.new
            assert row
            key = layout.key_of(row.image)
            copies = len(row_fix.places) or row_fix.copies
            reason = _REASONS[kind].format(rows=count(copies, "row"), table=layout.name, key=show_row(key))
            details = {"table": layout.name, "kind": kind, "key": key}
            decision = Decision(Action.FIX, reason, details=details)
            former = as_insert(layout.name, row_fix.old) if row_fix.old else None
            for _ in range(copies):
                decision = self._takeover.transaction.keeper.tie(decision, former, row_fix.written)
            self._decisions.append((decision, former is not None))
            if former:
                self._replaced += [former] * copies
            self._size += len(row.image) + sum(map(len, row.blobs.values()))
            self._fix.done[kind] += 1
        if len(self._decisions) >= _MOST_ROWS or self._size >= _MOST_BYTES:
            self.commit()
            self._takeover.transaction.begin()

    def add_sequence(self, name: str, held: int | None, value: int) -> None:
        verb = "Lowered" if held is not None and held > value else "Raised"
        reason = f"{verb} sequence {name} from {held} to the primary's {value}."
        self._decisions.append(
            (Decision(Action.FIX, reason, details={"kind": "sequence", "key": {"name": name}}), False)
        )
        self._fix.done["sequence"] += 1

    def commit(self) -> None:
        if self._decisions:
            entry_id = self._keep_replaced_rows() if self._replaced else None
            decisions = [
                replace(decision, details={**decision.details, "quarantine": entry_id}) if replaces else decision
                for decision, replaces in self._decisions
            ]
            self._takeover.transaction.commit(decisions)
            if isinstance(entry_id, int):
                self._fix.quarantined.append(entry_id)
        self._decisions = []
        self._replaced = []
        self._size = 0
        if self._status:
            self._status(f"Fixing; {self._fix.done.total():,} so far")

    def _keep_replaced_rows(self) -> object:
        """Returns the ID of their entry in the quarantine, which a rehearsal does not make."""
        takeover = self._takeover
        rows = self._replaced
        segment, offset = split(takeover.ledger.checkpoint.at)
        entry = QuarantineEntry(
            id=0,
            transaction=None,
            kind=REPLACED,
            reason=f"{count(len(rows), 'row')} of the replica that `{self._command}` replaced or deleted.",
            source=str(takeover.guid),
            segment=segment,
            offset=offset,
            operations=len(rows),
            tables=sorted({row.table for row in rows}),
        )
        blocks = as_transaction(NUMBER, rows, takeover.channel.read_blob)
        return takeover.transaction.keep(entry, blocks).get("quarantine")
