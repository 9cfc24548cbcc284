"""Quarantine entries that are to be made with the next commit."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from fbreplay.state.quarantine import SET_ASIDE, QuarantineEntry
from fbreplay.takeover.ledger import Staged
from fbreplay.takeover.takeover import Takeover


class Shelf:
    """One for each replica transaction."""

    def __init__(self, takeover: Takeover, *, dry_run: bool) -> None:
        self._takeover, self._dry_run = takeover, dry_run
        self.staged: list[Staged] = []

    @cached_property
    def replica_transaction(self) -> int:
        return int(self._takeover.channel.evaluate("CURRENT_TRANSACTION") or 0)

    def put(self, entry: QuarantineEntry, blocks: Iterable[bytes]) -> dict[str, object]:
        """Give the entry its ID, and what a retry must know of the replica. Return the details for its decision."""
        if self._dry_run:
            return {"tables": entry.tables}
        id = self.staged[-1][0].id + 1 if self.staged else self._takeover.ledger.quarantine.next_id()
        if entry.unchanged_below is None:
            tables = filter(None, map(self._takeover.catalog.table, entry.tables))
            entry = replace(
                entry,
                # What follows in this batch may change the same rows, unless dependents are set aside too.
                unchanged_below=self.replica_transaction + (entry.kind == SET_ASIDE),
                database=str(self._takeover.facts.guid),
                database_sequence=self._takeover.facts.sequence,
                formats={table.name: table.formats[0].number for table in tables if table.formats} | entry.formats,
            )
        self.staged.append((replace(entry, id=id), blocks))
        return {"tables": entry.tables, "quarantine": id}
