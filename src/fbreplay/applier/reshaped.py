"""Rows that were journalled before DDL reshaped their table, by a transaction that ended after that DDL."""

from collections.abc import Iterator

from fbreplay.applier.takeover import Takeover
from fbreplay.journal.operations import Row
from fbreplay.journal.position import Checkpoint
from fbreplay.planner.transactions import Transaction, changes, reshaped_tables
from fbreplay.planner.windows import Limits, Scanner
from fbreplay.records.formats import Format


def misread_rows(takeover: Takeover, transaction: Transaction, applied: int) -> Iterator[tuple[Row, Format]]:
    """Those that the engine would read in the wrong format, each with a format that it may really have.

    The replica has the DDL that ended before position `applied`.
    """
    if transaction.start >= applied:
        return
    tables = filter(None, map(takeover.catalog.table, transaction.written | transaction.erased))
    hidden = {table.name: table.hidden_formats for table in tables if table.hidden_formats}
    if not hidden:
        return
    reshaped_at = {}
    for window in Scanner(takeover.journal, Checkpoint(transaction.start)).windows(Limits(), applied):
        for ended in window.ended:
            reshaped_at.update(dict.fromkeys(reshaped_tables(ended, takeover.journal, hidden), ended.end))
    for row in changes(transaction, takeover.journal, forgiving=True) if reshaped_at else ():
        if isinstance(row, Row) and row.at < reshaped_at.get(row.table, 0):
            alike = [format for format in hidden[row.table] if format.length == len(row.new or row.old)]
            yield from ((row, format) for format in alike[:1])
