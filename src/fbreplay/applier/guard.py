"""Looks before an insert. The engine gives no error for an existing key: it overwrites that row."""

from fbreplay.applier.channel import NUMBER
from fbreplay.applier.takeover import Takeover
from fbreplay.journal.operations import Row
from fbreplay.records import sql


def colliding_key(takeover: Takeover, row: Row, number: int = NUMBER) -> str | None:
    """The name of a unique key in which the replica already has this row's new value."""
    table, dialect = takeover.catalog.table(row.table), takeover.catalog.dialect
    format = table.format_of(row.new) if table else None
    if table is None or format is None:
        return None
    present = {index for index, _ in takeover.keys.unique(row.table, row.new)}
    for key in table.unique_keys:
        condition = sql.matching(format, row.new, key.fields, dialect)
        if key.index in present and takeover.channel.exists(sql.quote(table.name, dialect), condition, number=number):
            return key.constraint or key.index
    return None
