"""The two databases as `check` sees them, and the commands that its fixes share."""

from dataclasses import dataclass
from functools import cached_property

from fbreplay.diagnosis import statements
from fbreplay.diagnosis.files import Files
from fbreplay.engine import objects
from fbreplay.engine.catalog import Catalog
from fbreplay.engine.monitor import DatabaseFacts
from fbreplay.engine.primary import is_filtered
from fbreplay.errors import InputError
from fbreplay.journal.config import Publishing
from fbreplay.journal.control import read_control
from fbreplay.journal.reader import Journal
from fbreplay.replica import Replica
from fbreplay.sql.ddl import Ddl
from fbreplay.takeover.situation import Situation


@dataclass(frozen=True, slots=True)
class Side:
    """One open database."""

    catalog: Catalog
    facts: DatabaseFacts


@dataclass(frozen=True)
class Sides:
    """All that the checks go by."""

    replica: Replica
    ours: Side
    theirs: Side | None
    """None if the primary is not at hand."""
    situation: Situation
    files: Files | None
    primary_section: Publishing | None
    """The primary's settings, if it is on this host."""

    @cached_property
    def stored(self) -> dict[str, bool]:
        """The primary's tables, each with whether its rows are journalled. A physical copy has the primary's list."""
        database = (self.theirs or self.ours).catalog.database
        tables = objects.stored_tables(database)
        return {name: is_published and not self.is_filtered(name) for name, is_published in tables.items()}

    @property
    def published(self) -> list[str]:
        """If the replica's list is all that there is, and is empty, any table may be published."""
        names = [name for name, is_published in self.stored.items() if is_published]
        return names if names or self.theirs else list(self.stored)

    def is_filtered(self, table: str) -> bool:
        return is_filtered(self.ours.catalog.database, self.primary_section, table)

    @cached_property
    def ddl_to_come(self) -> list[tuple[int, Ddl]]:
        """The committed statements in the backlog, each with its position."""
        if self.files is None:
            return []
        source = self.files.source
        start = self.files.control.checkpoint
        while True:
            try:
                with Journal(source.backlog(self.files.guid, start).segments) as journal:
                    return [(each.at, Ddl.of(each)) for each in statements.committed(journal, start)]
            except InputError:  # the server may have gone on, and deleted a segment that was to be read
                now = read_control(source.control_path(self.files.guid)).checkpoint
                if now == start:
                    raise
                start = now

    @cached_property
    def names_to_change(self) -> set[str]:
        """The objects that DDL in the backlog makes, alters or drops. They differ until it is applied."""
        names = set[str | None]()
        for _, ddl in self.ddl_to_come:
            names |= {ddl.subject, ddl.table} if ddl.subject else ddl.names
        return {name for name in names if name}

    def backfill(self, *tables: str) -> list[str]:
        """The command that gives the replica the primary's rows of these tables, or of all."""
        login = self.theirs.catalog.database.login if self.theirs else None
        primary = ["--primary", login.dsn, "--primary-username", login.username] if login else ["--primary", "DSN"]
        named = [word for table in tables for word in ("--table", table)]
        return ["fbreplay", "verify", "--fix", *named, *primary, *self.replica.arguments()]
