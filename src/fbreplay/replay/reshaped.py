"""Rows that were journalled before DDL reshaped their table, by a transaction that ended after that DDL."""

from collections.abc import Iterator

from fbreplay.journal.operations import Row
from fbreplay.journal.position import Checkpoint
from fbreplay.planner.transactions import Transaction, changes, committed_ddl
from fbreplay.planner.windows import Limits, Scanner
from fbreplay.records.formats import Format
from fbreplay.sql import ddl
from fbreplay.takeover.takeover import Takeover


def misread_rows(takeover: Takeover, transaction: Transaction, applied: int) -> Iterator[tuple[Row, Format]]:
    """Those that the engine would read in the wrong format, each with a format that it may really have.

    The replica has the DDL that ended before position `applied`.
    """
    if transaction.start >= applied:
        return
    found = filter(None, map(takeover.catalog.table, transaction.written | transaction.erased))
    tables = {table.name: table for table in found if table.hidden_formats}
    if not tables:
        return
    altered_at: dict[str, list[int]] = {name: [] for name in tables}
    for window in Scanner(takeover.journal, Checkpoint(transaction.start)).windows(Limits(), applied):
        for ended in window.ended:
            subjects = ddl.subjects(committed_ddl(ended, takeover.journal))
            for table in tables.values():
                if not subjects.isdisjoint([table.name, *table.domains.values()]):
                    altered_at[table.name].append(ended.end)
    if any(altered_at.values()):
        for row in changes(transaction, takeover.journal, forgiving=True):
            if isinstance(row, Row) and row.table in tables:
                table = tables[row.table]
                since = sum(end > row.at for end in altered_at[row.table])
                recent = table.formats[: since + 1]  # a DDL transaction makes one format at most
                alike = [f for f in recent if f.length == len(row.new or row.old) and f in table.hidden_formats]
                yield from ((row, format) for format in alike[:1])
