"""Formats that come from a database, which may be the primary itself."""

from collections.abc import Iterable

from fbreplay.engine import monitor, objects
from fbreplay.engine.catalog import Catalog
from fbreplay.export.layouts import PrimaryFacts


class DatabaseFormats(Catalog):
    """A catalog that also tells how far its database has come."""

    def primary_facts(self, tables: Iterable[str]) -> PrimaryFacts | None:
        """None for a replica, whose transactions have other numbers than the journal's.

        These tables are read first, so that their formats have had no DDL that the facts do not show.
        """
        self.read(tables)
        database = self.database
        facts = monitor.database_facts(database)
        if facts.is_replica:
            return None
        publishers = objects.publishers(database)
        columns = objects.oldest_column_changes(database)
        return PrimaryFacts(
            facts.guid,
            facts.sequence,
            objects.last_table_change(database),
            {table: min(number, publishers.get(table, number)) for table, number in columns.items()},
            publishers,
            objects.last_publication_switch(database),
        )
