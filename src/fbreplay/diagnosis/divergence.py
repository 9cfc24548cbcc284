"""Differences from the primary that stop nothing, and spoil rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

from fbreplay import sql
from fbreplay.diagnosis.schema import Comparison, CorrectiveSql
from fbreplay.engine.catalog import Catalog
from fbreplay.model.causes import Cause
from fbreplay.records.formats import Field
from fbreplay.records.tables import Table
from fbreplay.takeover.ownership import MOST_ROWS


@dataclass(frozen=True, slots=True)
class Divergence:
    """One difference from the primary, with the SQL that removes it if there is any."""

    cause: Cause
    explanation: str
    correction: CorrectiveSql | None = None


def divergences(comparison: Comparison) -> Iterator[Divergence]:
    """Ask only when no DDL is on its way."""
    for name in sorted(comparison.published):
        theirs = comparison.primary.table(name)
        ours = comparison.replica.table(name)
        if not (theirs and ours and theirs.formats and ours.formats):
            continue
        if lines := comparison.misreadings(name, ddl_to_come=False):
            yield Divergence(
                Cause.FORMAT_MISMATCH, f"Values of {name} land in the wrong columns, or turn NULL. {' '.join(lines)}"
            )
        else:
            yield from _rescaled(comparison, theirs, ours)
        yield from _own_indexes(comparison, theirs, ours)


def _own_indexes(comparison: Comparison, theirs: Table, ours: Table) -> Iterator[Divergence]:
    for key in ours.unique_keys_beyond(theirs):
        text = (
            f"Only the replica has the unique key {key.name} on {ours.name}. If an inserted row has the same value in "
            "that key as an existing row, the server overwrites the existing row. Rows may already have been lost this "
            "way."
        )
        correction = CorrectiveSql(
            f"Drop {key.name} (this does not restore rows that are already lost)", [comparison.drop_key(ours, key)]
        )
        yield Divergence(Cause.DUPLICATE_KEY, text, correction)


def _rescaled(comparison: Comparison, theirs: Table, ours: Table) -> Iterator[Divergence]:
    """A transaction that was open across an ALTER TYPE sends old images, which are read with the new scale."""
    newest = ours.formats[0]
    shifts = {
        (field.id, field.scale - old.scale)
        for format in ours.formats[1:]
        if format.length == newest.length
        for field in newest.fields
        if (old := format.by_id.get(field.id)) and old.scale != field.scale
    }
    if ours.identity:
        for id, shift in sorted(shifts):
            assert ours.identity
            fields = [newest.by_id[each] for each in (*ours.identity.fields, id)]
            right = {row[:-1]: row[-1] for row in _rows(comparison.primary, theirs, fields)}
            for *key, value in _rows(comparison.replica, ours, fields):
                wanted = right.get(tuple(key))
                if isinstance(wanted, Decimal | int) and wanted and value == wanted * Decimal(10) ** shift:
                    text = (
                        f"{ours.name}.{fields[-1].name} is {value} on the replica and {wanted} on the primary, at key "
                        f"{', '.join(map(str, key))}: a transaction was open during an ALTER TYPE that did not change "
                        "the row's length. Update such rows on the primary to send them again."
                    )
                    yield Divergence(Cause.FORMAT_MISMATCH, text)
                    break


def _rows(side: Catalog, table: Table, fields: list[Field]) -> list[tuple[object, ...]]:
    names = ", ".join(sql.quote(field.name, side.dialect) for field in fields)
    return side.database.query(
        f"SELECT FIRST {MOST_ROWS} {names} FROM {sql.quote(table.name, side.dialect)} ORDER BY 1"
    )
