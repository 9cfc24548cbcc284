"""The rows that refer to a table's rows. The engine's applier checks a foreign key only on the child's side."""

from fbreplay import sql
from fbreplay.engine.catalog import Catalog
from fbreplay.records.tables import ForeignKey, Table
from fbreplay.sql import cells
from fbreplay.takeover.channel import Channel

_CHILDREN = """
    SELECT DISTINCT TRIM(TRAILING FROM c.RDB$RELATION_NAME)
    FROM RDB$INDICES c JOIN RDB$INDICES p ON p.RDB$INDEX_NAME = c.RDB$FOREIGN_KEY WHERE p.RDB$RELATION_NAME = ?"""


def orphaned(catalog: Catalog, child: Table, key: ForeignKey) -> str:
    """A condition on the child's table, under its own name."""
    parent = catalog.table(key.parent)
    dialect = catalog.dialect
    assert parent
    own = [f"{sql.quote(child.name, dialect)}.{sql.quote(name, dialect)}" for name in child.column_names(key.fields)]
    theirs = [f"FBREPLAY$P.{sql.quote(name, dialect)}" for name in parent.column_names(key.target.fields)]
    joined = " AND ".join(f"{one} = {other}" for one, other in zip(theirs, own, strict=True))
    missing = f"NOT EXISTS(SELECT 1 FROM {sql.quote(parent.name, dialect)} FBREPLAY$P WHERE {joined})"
    return " AND ".join([*(f"{name} IS NOT NULL" for name in own), missing])


def referrers(catalog: Catalog, parent: str) -> list[tuple[Table, ForeignKey]]:
    children = (catalog.table(name) for (name,) in catalog.database.query(_CHILDREN, [parent]))
    return [(child, key) for child in children if child for key in child.foreign_keys if key.parent == parent]


def lack_parents(catalog: Catalog, channel: Channel, child: str, key: ForeignKey, images: list[bytes]) -> set[bytes]:
    """Those of the child's images whose parent the open transaction does not have. Keys with no cells are left out."""
    table = catalog.table(child)
    parent = catalog.table(key.parent)
    assert table and parent
    dialect = catalog.dialect
    format = table.formats[0]
    fields = [format.by_id[id] for id in key.fields]
    if not cells.have_cells(format, fields):
        return set()
    types = [f"TYPE OF COLUMN {sql.quote(child, dialect)}.{sql.quote(field.name, dialect)}" for field in fields]
    names = parent.column_names(key.target.fields)
    same = " AND ".join(f"{sql.quote(name, dialect)} = :K{id}" for name, id in zip(names, key.fields, strict=True))
    look = f"R = R || IIF(EXISTS(SELECT 1 FROM {sql.quote(parent.name, dialect)} WHERE {same}), 'Y', 'N');"
    images = [image for image in images if len(image) == format.length]
    if not images:
        return set()
    keys = list(cells.keys_in(format, fields, images))
    absent = set[cells.Cells]()
    for loop in cells.loops(fields, types, keys):
        declarations = f"{loop.declarations} DECLARE R VARCHAR({len(loop.keys)}) CHARACTER SET ASCII = '';"
        answers = channel.evaluate_long("R", declarations, f"BEGIN {loop.over(look)} WHEN ANY DO R = ''; END")
        absent.update(each for each, answer in zip(loop.keys, answers, strict=False) if answer == "N")
    return {image for image, each in zip(images, keys, strict=True) if each in absent}
