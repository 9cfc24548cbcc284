"""What an export does beside the stream of changes for a sink that keeps copies of the tables."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from fbreplay.export.decoder import Decoder
from fbreplay.export.options import ExportResult, Warn
from fbreplay.export.selection import Selection
from fbreplay.export.sinks.sink import TableSink
from fbreplay.journal.operations import Row, Statement
from fbreplay.journal.reader import Journal
from fbreplay.model.words import first_few
from fbreplay.planner.transactions import Transaction, changes, committed_ddl, images_in_blocks
from fbreplay.sql.ddl import Ddl


@dataclass(frozen=True, slots=True)
class Mirror:
    """Checks the copies, and gives the sink each table's DDL, and large transactions in bulk."""

    sink: TableSink
    decoder: Decoder
    selection: Selection
    result: ExportResult
    warn: Warn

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

    def alter(self, transaction: Transaction, journal: Journal, is_wanted: Callable[[str], bool]) -> None:
        statements = list(map(Ddl.of, committed_ddl(transaction, journal)))
        for change in self.decoder.table_changes(transaction, statements, is_wanted):
            self.sink.alter_table(change)
        for ddl in statements:
            if ddl.changes_publication and ddl.subject and is_wanted(ddl.subject):
                self.selection.pass_over(ddl.subject)
                self.warn(f"The publication of table {ddl.subject} has changed, so the target may lack its changes.")

    def all_but_bulks(
        self, transaction: Transaction, journal: Journal, floors: Mapping[str, int], is_wanted: Callable[[str], bool]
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
