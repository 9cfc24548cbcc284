"""The primary, which is only ever read."""

import uuid
from contextlib import ExitStack

from fbreplay.engine.catalog import Catalog
from fbreplay.engine.connection import Database
from fbreplay.engine.images import CopiedRow, copy_row
from fbreplay.engine.login import Login
from fbreplay.engine.monitor import DatabaseFacts, database_facts
from fbreplay.errors import RefusedError
from fbreplay.journal.segment import format_guid
from fbreplay.records.formats import Format


def check_primary(database: Database, source: uuid.UUID | None, replica_path: str) -> DatabaseFacts:
    """Refuse a database that is not the one that writes the journal, if `source` says which that is."""
    facts, dsn = database_facts(database), database.login.dsn
    if source and facts.guid != source:
        message = f"{dsn} is database {format_guid(facts.guid)}, but the journal is from {format_guid(source)}."
        raise RefusedError(message, "Give --primary the database that writes this journal.")
    if facts.is_replica and facts.path == replica_path:
        raise RefusedError(f"{dsn} is the replica itself.", "Give --primary the primary.")
    return facts


class Primary:
    """All rows come from one snapshot."""

    def __init__(self, login: Login, source: uuid.UUID, replica_path: str) -> None:
        with ExitStack() as exits:
            self.database = exits.enter_context(Database(login))
            check_primary(self.database, source, replica_path)
            self.snapshot = exits.enter_context(self.database.transaction())
            self.catalog = Catalog(self.database)
            self._exits = exits.pop_all()

    def close(self) -> None:
        self._exits.close()

    def copy_row(self, table: str, format: Format, condition: str) -> CopiedRow | None:
        """A row as an image in `format`, whose columns must have the primary's types."""
        return copy_row(self.snapshot, table, format, condition, self.catalog.dialect)
