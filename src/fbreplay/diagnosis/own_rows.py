"""Rows of the replica that stand in the backlog's way, and whether they are the replica's own."""

from dataclasses import dataclass, replace

from fbreplay import sql
from fbreplay.diagnosis.origins import failing_row
from fbreplay.engine.catalog import Catalog
from fbreplay.engine.images import read_images
from fbreplay.model.results import Failure
from fbreplay.records.formats import Format
from fbreplay.records.tables import Table
from fbreplay.records.values import row_to_json, show_row
from fbreplay.takeover.lookup import Target
from fbreplay.takeover.takeover import Takeover

MOST_ROWS = 100_000


@dataclass(frozen=True, slots=True)
class OwnRow:
    """A row of the replica that may not be the primary's."""

    image: bytes
    """It has at least the row's key."""
    shown: str
    condition: str
    """Finds it on the replica, and its counterpart on the primary."""


def row_in_the_way(takeover: Takeover, failure: Failure) -> OwnRow | None:
    """The committed row that holds the unique value."""
    row = failing_row(takeover, failure)
    target = takeover.lookup.target(row, row.new) if row else None
    holds = takeover.lookup.holding(target, failure.constraint) if target else None
    if not (target and holds):
        return None
    newest = target.table.formats[0]
    images = _read(takeover.catalog, target.table, newest, holds)
    if len(images) != 1:
        return None
    holder = Target(target.table, newest, images[0], target.dialect)
    values = newest.decode(holder.image)
    for field in newest.blobs:
        del values[field.name]
    return OwnRow(holder.image, show_row(row_to_json(values)), holder.alike if holder.keyless else holder.by_key)


def rows_only_on_replica(primary: Catalog, replica: Catalog, table: Table) -> list[OwnRow]:
    """Those whose key is not spelled so on the primary; none if the table is too large to tell."""
    other = primary.table(table.name)
    if table.identity is None or other is None:
        return []
    ids = table.identity.fields
    ours, theirs = (_only(each.formats[0], ids) for each in (table, other))
    if [field.shape for field in ours.fields] != [field.shape for field in theirs.fields]:
        return []
    own = _read(replica, table, ours, f"TRUE ROWS {MOST_ROWS}")
    known = _read(primary, table, theirs, f"TRUE ROWS {MOST_ROWS}")
    if max(len(own), len(known)) >= MOST_ROWS:
        return []
    keys = {repr(sql.stored_values(theirs, image, ids)) for image in known}
    found = []
    for image in own:
        values = sql.stored_values(ours, image, ids)
        if repr(values) not in keys and all(value is not None for value in values):
            whole = image.ljust(table.formats[0].length, b"\0")
            shown = show_row(row_to_json(ours.decode(image)))
            found.append(OwnRow(whole, shown, sql.matching(ours, image, ids, replica.dialect)))
    return found


def _only(format: Format, ids: tuple[int, ...]) -> Format:
    return replace(format, fields=tuple(field for field in format.fields if field.id in ids))


def _read(catalog: Catalog, table: Table, format: Format, condition: str) -> list[bytes]:
    with catalog.database.transaction() as snapshot:
        return list(read_images(snapshot, table.name, format, condition, catalog.dialect).values())
