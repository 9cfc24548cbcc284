"""The primary, which is only ever read."""

import uuid
from contextlib import ExitStack, suppress
from functools import cached_property

from fbreplay.engine.catalog import Catalog
from fbreplay.engine.connection import Database, open_to_read
from fbreplay.engine.failures import LOGIN, ConnectionLostError, EngineError
from fbreplay.engine.images import CopiedRow, copy_row
from fbreplay.engine.login import Login, holds_password
from fbreplay.engine.monitor import DatabaseFacts, database_facts, replication_sequence
from fbreplay.engine.objects import is_similar, published_tables
from fbreplay.errors import InputError, RefusedError
from fbreplay.journal.config import Publishing
from fbreplay.journal.installation import same_path
from fbreplay.journal.segment import format_guid
from fbreplay.model.causes import Cause
from fbreplay.records.formats import Format
from fbreplay.sql import quote


def open_primary(login: Login) -> Database:
    """Its errors name the primary's options, and not the replica's."""
    if holds_password(login.database):
        hint = "Give --primary as HOST:PATH, and the password in FBREPLAY_PRIMARY_PASSWORD."
        raise InputError("The primary's name must not contain a user and a password.", hint)
    try:
        return open_to_read(login)
    except EngineError as error:
        if isinstance(error, ConnectionLostError):
            error.hint = "Check that the primary's server runs, and its host and port: --primary HOST/PORT:PATH."
        elif error.cause == Cause.DATABASE_UNAVAILABLE:
            error.hint = "The database in --primary is shut down. Bring it back with gfix -online."
        elif error.cause is None:
            error.hint = "Check the path in --primary; the primary's server must be able to open it."
        if LOGIN.intersection(error.codes):
            error.hint = "Give its user with --primary-username, and its password in FBREPLAY_PRIMARY_PASSWORD."
        raise


def check_primary(database: Database, source: uuid.UUID | None, replica_path: str) -> DatabaseFacts:
    """Refuse a database that is not the one that writes the journal, if `source` says which that is."""
    facts = database_facts(database)
    refuse_other_primary(database.login, facts, source, replica_path)
    return facts


def refuse_other_primary(
    login: Login, facts: DatabaseFacts, source: uuid.UUID | None, replica_path: str | None
) -> None:
    dsn = login.dsn
    if source and facts.guid != source:
        message = f"{dsn} is database {format_guid(facts.guid)}, but the journal is from {format_guid(source)}."
        hint = (
            "Give --primary the database that writes this journal. A primary that gbak has restored has a new GUID, "
            "and needs a new replica: `fbreplay seed` prints the steps."
        )
        raise RefusedError(message, hint)
    if facts.is_replica and replica_path and same_path(facts.path, replica_path):
        raise RefusedError(f"{dsn} is the replica itself.", "Give --primary the primary.")


def is_filtered(database: Database, section: Publishing | None, table: str) -> bool:
    """Does include_filter or exclude_filter keep the table out? A broken pattern keeps none out."""

    def matches(key: str) -> bool | None:
        with suppress(EngineError):
            if section and key in section.settings:
                return is_similar(database, table, section.settings[key])
        return None

    return matches("include_filter") is False or matches("exclude_filter") is True


class Primary:
    """A connection to the primary. All rows come from one snapshot."""

    def __init__(self, login: Login, source: uuid.UUID, replica_path: str) -> None:
        with ExitStack() as exits:
            self.database = exits.enter_context(open_primary(login))
            check_primary(self.database, source, replica_path)
            self.snapshot = exits.enter_context(self.database.transaction())
            self.sequence = replication_sequence(self.database)
            """The segment that it is writing. No change that the snapshot shows is in a later one."""
            self.catalog = Catalog(self.database)
            self._exits = exits.pop_all()

    def close(self) -> None:
        self._exits.close()

    def copy_row(self, table: str, format: Format, condition: str) -> CopiedRow | None:
        """A row as an image in `format`, whose columns must have the primary's types."""
        return copy_row(self.snapshot, table, format, condition, self.catalog.dialect)

    def version_of(self, table: str, condition: str) -> int | None:
        """The transaction that last wrote the row that meets the condition; None if there is no such row."""
        query = f"SELECT FIRST 1 RDB$RECORD_VERSION FROM {quote(table, self.catalog.dialect)} WHERE {condition}"
        return next((int(version) for (version,) in self.snapshot.query(query)), None)

    @cached_property
    def published(self) -> set[str]:
        return published_tables(self.database)
