"""The rows that refer to a table's rows. The engine's applier checks a foreign key only on the child's side."""

from fbreplay import sql
from fbreplay.engine.catalog import Catalog
from fbreplay.records.tables import ForeignKey, Table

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
