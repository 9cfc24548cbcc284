"""Rows of the replica whose parent is gone."""

from fbreplay import sql
from fbreplay.engine import images
from fbreplay.engine.catalog import Catalog
from fbreplay.records.tables import ForeignKey, Table
from fbreplay.records.values import show_row
from fbreplay.takeover.references import orphaned
from fbreplay.verification.layout import Layout
from fbreplay.verification.report import Difference, Findings


def count_query(catalog: Catalog, child: Table, key: ForeignKey) -> str:
    return f"SELECT COUNT(*) FROM {sql.quote(child.name, catalog.dialect)} WHERE {orphaned(catalog, child, key)}"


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
