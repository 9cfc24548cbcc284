"""Rows of the replica whose parent is gone. The engine's applier checks a foreign key only on the child's side."""

from fbreplay import sql
from fbreplay.engine import images
from fbreplay.engine.catalog import Catalog
from fbreplay.records.tables import ForeignKey, Table
from fbreplay.records.values import show_row
from fbreplay.verification.layout import Layout
from fbreplay.verification.report import Difference, Findings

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


def count_query(catalog: Catalog, child: Table, key: ForeignKey) -> str:
    return f"SELECT COUNT(*) FROM {sql.quote(child.name, catalog.dialect)} WHERE {orphaned(catalog, child, key)}"


def referrers(catalog: Catalog, parent: str) -> list[tuple[Table, ForeignKey]]:
    children = (catalog.table(name) for (name,) in catalog.database.query(_CHILDREN, [parent]))
    return [(child, key) for child in children if child for key in child.foreign_keys if key.parent == parent]


def find(catalog: Catalog, layout: Layout, findings: Findings) -> None:
    table = catalog.table(layout.name)
    if table:
        for key in table.foreign_keys:
            assert table
            with catalog.database.transaction() as snapshot:
                ((count,),) = snapshot.query(count_query(catalog, table, key))
                if not count:
                    continue
                condition = f"{orphaned(catalog, table, key)} ROWS {findings.limit}"
                found = images.read_images(snapshot, table.name, layout.format, condition, catalog.dialect)
            for image in found.values():
                row = layout.row(image)
                wanted = show_row({name: row[name] for name in table.column_names(key.fields)})
                text = f"{key.constraint}: the replica has no {key.parent} row for {wanted}."
                findings.add(Difference(table.name, "orphan", layout.key_of(image), None, row, explanation=text))
            findings.counts[table.name, "orphan"] += count - len(found)
