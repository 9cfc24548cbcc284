"""What an export does beside the stream of changes for a sink that keeps copies of the tables."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from fbreplay.export.decoder import Decoder
from fbreplay.export.options import ExportResult, Warn
from fbreplay.export.selection import Selection
from fbreplay.export.sinks.sink import TableSink
from fbreplay.export.snapshot_state import Floor, SnapshotState
from fbreplay.journal.operations import Row, Statement
from fbreplay.journal.reader import Journal
from fbreplay.model.words import first_few
from fbreplay.planner.transactions import Transaction, changes, committed_ddl, images_in_blocks
from fbreplay.sql.ddl import Ddl
from fbreplay.sql.effects import Effect


@dataclass(frozen=True, slots=True)
class Mirror:
    """Checks the copies, and gives the sink each table's DDL, and large transactions in bulk."""

    sink: TableSink
    decoder: Decoder
    selection: Selection
    result: ExportResult
    warn: Warn
    _said: set[str] = field(default_factory=set)

    def check(self, *, is_new: bool) -> None:
        """Refuse to go on with a copy that has missed something, and name the tables that have no copy."""
        selection = self.selection
        for table in sorted(filter(selection.names, self.sink.tables)):
            selection.takes(table)
            self.sink.check_table(table)
        if lacking := sorted(filter(selection.names, selection.incomplete)):
            self.warn(f"The target does not have these tables, which --resnapshot copies: {first_few(lacking, 10)}.")
        if is_new:
            self.warn("With no --snapshot, the target gets none of the rows that are older than the first segment.")

    def check_publication(self) -> None:
        """ALTER DATABASE is in no journal, so only the primary's system tables show what it did to the publication."""
        primary = self.decoder.layouts.primary
        if primary is None:
            return
        copies = {table: since for table, since in self.sink.tables.items() if self.selection.names(table)}
        unpublished = [table for table in copies if table not in primary.publishers and self._exists(table)]
        if unpublished:
            self._warn_once(
                f"These tables are not published, so their copies get no changes: {first_few(unpublished, 10)}."
            )
        if older := [table for table, since in copies.items() if since < primary.last_publication_switch]:
            self._warn_once(
                f"Transaction {primary.last_publication_switch} changed the primary's publication. If that was off "
                f"for a time, these copies lack the changes of that time, until --resnapshot: {first_few(older, 10)}."
            )
        for table, since in copies.items():
            if primary.publishers.get(table, 0) > since and not self._is_recreated(table, primary.publishers[table]):
                self.selection.pass_over(table)
                self.selection.takes(table)

    def _exists(self, table: str) -> bool:
        return self.decoder.layouts.formats.table(table) is not None

    def _is_recreated(self, table: str, transaction: int) -> bool:
        """Has that transaction made the table anew? The export then stops at its DDL."""
        history = self.decoder.layouts.history
        steps = history.tables.get(table, [])
        return any(step.transaction == transaction and step.effect.kind == "create" for step in steps)

    def _warn_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self.warn(text)

    def alter(self, transaction: Transaction, journal: Journal, snapshot: SnapshotState) -> None:
        statements = list(map(Ddl.of, committed_ddl(transaction, journal)))
        switched = {ddl.subject for ddl in statements if ddl.changes_publication}
        selection = self.selection

        def is_wanted(table: str, effects: list[Effect]) -> bool:
            if snapshot.has(table, transaction):
                return False
            if table in self.sink.tables:
                return selection.takes(table)
            kinds = [effect.kind for effect in effects if effect.kind in ("create", "remove")]
            if kinds:  # all that the target has missed of this table is gone
                selection.incomplete.discard(table)
            if kinds[-1:] == ["create"] and table in switched:
                selection.pass_over(table)
                return False
            return kinds[-1:] == ["create"] and selection.takes(table)

        for change in self.decoder.table_changes(transaction, statements, is_wanted):
            self.sink.alter_table(change)
        for table in switched.intersection(self.sink.tables):
            if table and selection.names(table) and not snapshot.has(table, transaction):
                selection.pass_over(table)
                self.warn(f"The publication of table {table} has changed, so the target may lack its changes.")

    def all_but_bulks(
        self, transaction: Transaction, journal: Journal, floors: Mapping[str, Floor], is_wanted: Callable[[str], bool]
    ) -> Iterator[Row | Statement]:
        """Offer each block to the sink as a whole, and yield the rows of those that it does not take.

        The transaction must have no blobs, no DDL, no undo, and nothing to net.
        """
        for block in transaction.blocks:
            images = (each for each in images_in_blocks(transaction, [block], journal) if is_wanted(each.table))
            bulks = self.decoder.bulks(transaction, floors, images)
            if bulks is not None and self.sink.rows(bulks):
                self.result.rows += sum(bulk.count for bulk in bulks)
            else:
                yield from changes(replace(transaction, blocks=[block]), journal)
