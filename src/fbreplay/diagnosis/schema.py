"""With the primary at hand: how the replica's tables differ from it, and the SQL that brings them into step."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from fbreplay import sql
from fbreplay.diagnosis import statements
from fbreplay.engine import objects
from fbreplay.engine.catalog import Catalog
from fbreplay.engine.connection import refusal
from fbreplay.engine.definitions import Definitions, stored_filler
from fbreplay.engine.failures import ConnectionLostError, EngineError
from fbreplay.engine.signatures import signature
from fbreplay.journal.operations import Row, Statement
from fbreplay.journal.position import Checkpoint
from fbreplay.model.causes import Cause
from fbreplay.model.results import Failure
from fbreplay.records.formats import DecodeError, Format
from fbreplay.records.tables import Table, UniqueKey
from fbreplay.records.typenames import format_differences
from fbreplay.sql import ddl
from fbreplay.sql.ddl import Ddl
from fbreplay.takeover.lag import Lag
from fbreplay.takeover.lookup import Target
from fbreplay.takeover.ownership import rows_the_primary_lacks


@dataclass(slots=True)
class CorrectiveSql:
    """SQL that makes the replica like the primary in one respect."""

    summary: str
    statements: list[str]
    notes: list[str] = field(default_factory=list)
    sequences: dict[str, str] = field(default_factory=dict)
    table: str | None = None
    """The one whose columns it brings into step."""
    doubts: list[str] = field(default_factory=list)


def _ambiguity(theirs: Table, length: int) -> list[str]:
    """The doubt, if the primary has had two layouts of this length. A row does not say which of them it has."""
    first, *others = (format.layout for format in theirs.formats if format.length == length)
    if all(other == first for other in others):
        return []
    return [
        f"{theirs.name} was altered on the primary, and its row length stayed the same. So fbreplay cannot tell which "
        "layout each row has."
    ]


class Comparison:
    """Compares the replica's definitions with the primary's."""

    def __init__(self, replica: Catalog, lag: Lag, start: Checkpoint) -> None:
        self.primary = lag.primary.catalog
        self.replica = replica
        self.lag = lag
        self._start = start
        self._definitions = Definitions(self.primary, replica)
        self.published = lag.primary.published

    @cached_property
    def _ddl_to_come(self) -> list[Statement]:
        """What the primary's present definitions show, and the replica has yet to get, as far as it has arrived."""
        with self.lag.longer_journal() as journal:
            return list(statements.committed(journal, self._start))

    def _lag_doubts(self) -> list[str]:
        if self.lag.late_segments is not None:
            return []
        return [
            f"This remedy uses the primary's present definitions, which DDL may have changed: {self.lag.explanation}."
        ]

    def _definition_doubts(self, theirs: Table, format: Format, row: Row | None) -> list[str]:
        """Why the primary's present definition of a table may not be the one that it had at this row."""
        doubts = [] if row and self._has_layout(row, theirs, format) else _ambiguity(theirs, format.length)
        if any(Ddl.of(statement).redefines(theirs.name) for statement in self._ddl_to_come):
            doubts.append(
                f"This remedy uses the primary's present definition of {theirs.name}, but DDL in the backlog changes "
                "that table."
            )
        elif self._is_altered_later(theirs) and self._definitions.has_unstored_ids_after(theirs.name, format):
            doubts.append(f"Columns that the backlog adds to {theirs.name} may get other field ids than the primary's.")
        return doubts + self._lag_doubts()

    def _is_altered_later(self, table: Table) -> bool:
        return table.name in ddl.subjects(self._ddl_to_come)

    def correction(self, failure: Failure, row: Row | None) -> CorrectiveSql | None:
        """`row` is the change that fails. A correction with no statements only explains."""
        operation = failure.operation
        if operation and operation.sequence and failure.cause == Cause.MISSING_SEQUENCE:
            return self._sequence(operation.sequence)
        theirs = self.primary.table(operation.table) if operation and operation.table else None
        format = (
            next((f for f in theirs.formats if f.length == operation.length), None) if theirs and operation else None
        )
        if not (theirs and format):
            return None
        ours = self.replica.table(theirs.name)
        name = theirs.name
        doubts = self._definition_doubts(theirs, format, row)
        added = [field for field in format.fields if not (ours and field.id in ours.formats[0].by_id)]
        for domain in self._definitions.differing_domains(theirs, added):
            doubts.append(f"The replica's domain {domain}, which {name} uses, is not defined as the primary's is now.")
        whole = format is theirs.formats[0] and not self._is_altered_later(theirs)
        if failure.cause == Cause.MISSING_TABLE:
            note = (
                f"The DDL has {name}'s columns and keys, but no trigger, check, grant or non-unique index. Rows that "
                "were written while publication was off are not in the journal."
            )
            if not self._definitions.identities_keep_their_names(name):
                doubts.append(f"The sequence of {name}'s identity column gets another name, and may get wrong values.")
            creation = self._definitions.table(name, format, whole=whole)
            return CorrectiveSql(f"Create {name} as the primary has it", creation, [note], table=name, doubts=doubts)
        if failure.cause == Cause.FORMAT_MISMATCH and ours:
            alterations = self._definitions.alterations(name, format, ours.formats[0], whole=whole) or []
            doubts += [
                f"The default of {name}.{field.name} does not give the value that the primary's older rows have there."
                for field in added
                if alterations and not self._definitions.fills_alike(theirs, field)
            ]
            notes = format_differences(format, ours.formats[0])
            return CorrectiveSql(f"Give {name} the primary's columns", alterations, notes, table=name, doubts=doubts)
        return None

    def _has_layout(self, row: Row, theirs: Table, format: Format) -> bool:
        """Does the primary still have just what this change wrote, read in this format? Later rows then have it too."""
        if len(row.new) != format.length or not _ambiguity(theirs, format.length):
            return False
        target = Target(theirs, format, row.new, self.primary.dialect)
        try:
            found = f"{target.by_key} AND {target.alike} AND RDB$RECORD_VERSION = {row.transaction:d}"
            return self.has_row(theirs.name, found)
        except ConnectionLostError:
            raise
        except (EngineError, DecodeError):  # this user may not read the table, or the image has another layout
            return False

    def _sequence(self, name: str) -> CorrectiveSql | None:
        creation = self._definitions.sequence(name)
        column = objects.identity_column(self.primary.database, name)
        own = objects.identity_sequence(self.replica.database, *column) if column else None
        if not creation or (column and not own):
            return None
        if not (column and own):
            return CorrectiveSql(f"Create sequence {name}", creation)
        note = (
            f"{name} is the primary's sequence for the identity column {'.'.join(column)}; the replica's is {own}, as "
            f"after a gbak restore. The remedy brings {own} up to date, and creates a second sequence named {name}, so "
            f"that the server can continue. Before a failover, restart the identity column above {name}'s value."
        )
        return CorrectiveSql(f"Give the values of {name} to {own}", creation, [note], {name: own})

    def table(self, name: str) -> Table | None:
        return self.primary.table(name)

    def own_key(self, table: str, name: str) -> CorrectiveSql | None:
        """Drops the unique or foreign key of this name, if the primary lacks it, and the backlog does not drop it."""
        theirs = self.primary.table(table)
        ours = self.replica.table(table)
        dialect = self.replica.dialect
        if not (theirs and ours):
            return None
        drops = [
            self.drop_key(ours, key) for key in ours.unique_keys_beyond(theirs) if name in (key.constraint, key.index)
        ]
        for foreign in ours.foreign_keys:
            if foreign.constraint == name and all(other.parent != foreign.parent for other in theirs.foreign_keys):
                drops.append(sql.drop_key(table, name, "", dialect))
        if not drops or any(name in Ddl.of(statement).names for statement in self._ddl_to_come):
            return None
        return CorrectiveSql(f"Drop {name}, which only the replica has, then replay", drops, doubts=self._lag_doubts())

    def drop_key(self, table: Table, key: UniqueKey) -> str:
        return sql.drop_key(table.name, key.constraint, key.index, self.replica.dialect)

    def own_primary_key(self, table: str) -> UniqueKey | None:
        """The replica's primary key, if the primary's table can have two rows with one value in it."""
        theirs = self.primary.table(table)
        ours = self.replica.table(table)
        return next((key for key in ours.unique_keys_beyond(theirs) if key.primary), None) if theirs and ours else None

    def tables_with_changing_keys(self, statements: Iterable[Statement] | None = None) -> set[str]:
        """Those whose primary key on the replica the primary may lack for a time, by these statements or by all."""
        names = (
            Ddl.of(each).table_whose_key_may_change
            for each in (self._ddl_to_come if statements is None else statements)
        )
        tables = filter(None, map(self.replica.table, filter(None, names)))
        return {table.name for table in tables if any(key.primary for key in table.unique_keys)}

    def has_row(self, table: str, condition: str) -> bool:
        name = sql.quote(table, self.primary.dialect)
        return bool(self.primary.database.value(f"SELECT FIRST 1 1 FROM {name} WHERE {condition}"))

    def object_doubts(self, kind: str, names: list[str]) -> list[str]:
        """Why the replica's object is not proved to be what the primary's DDL made."""
        label = f"{kind.lower()} {'.'.join(names)}"
        theirs, ours = (signature(side.database, kind, *names) for side in (self.primary, self.replica))
        if theirs is None or ours is None:
            return [f"The {label} could not be compared, since it is not in both databases."]
        if theirs != ours:
            return [f"The replica's {label} is not defined as the primary's is now."]
        table = self.primary.table(names[0]) if kind in ("TABLE", "COLUMN") else None
        if not (table and table.formats):
            return []
        return _ambiguity(table, table.formats[0].length) + self._column_doubts(table, names[1:])

    def _column_doubts(self, theirs: Table, names: list[str]) -> list[str]:
        """What equal definitions do not show, of these columns or else of all."""
        doubts = []
        sides = (self.primary, self.replica)
        for column in theirs.formats[0].fields:
            if names and column.name not in names:
                continue
            label = f"{theirs.name}.{column.name}"
            if len({stored_filler(side, theirs.name, column.id) for side in sides}) > 1:
                doubts.append(f"{label} was added with another default on the replica, which its older rows have kept.")
            if len({objects.identity_sequence(side.database, theirs.name, column.name) for side in sides}) > 1:
                doubts.append(f"The sequence of {label} has another name on the replica, and would not get its values.")
        return doubts

    def row_doubts(self, name: str) -> list[str]:
        """For a table that the backlog creates. An insert replaces a row only if it has that row's primary key."""
        ours = self.replica.table(name)
        if ours is None:
            return []
        if any(key.primary for key in ours.unique_keys):
            return self._doubts_about_own_rows(ours)
        query = f"SELECT FIRST 1 1 FROM {sql.quote(name, self.replica.dialect)}"
        if not (refusal(lambda: self.replica.database.value(query)) or self.replica.database.value(query)):
            return []
        return [f"The replica's {name} has rows already, and no primary key, so the backlog may add those rows again."]

    def _doubts_about_own_rows(self, ours: Table) -> list[str]:
        try:
            if rows_the_primary_lacks(self.primary, self.replica, ours) == []:
                return []
        except ConnectionLostError:
            raise
        except EngineError:  # this user may not read the table
            pass
        return [
            f"The replica's {ours.name} may have rows that the primary lacks, so the backlog may add them again "
            "under other keys."
        ]

    def misreadings(self, name: str, *, ddl_to_come: bool) -> list[str]:
        """How the format in which the replica reads the primary's rows differs from theirs, if both have one length."""
        theirs = self.primary.table(name)
        ours = self.replica.table(name)
        if not (theirs and ours and theirs.formats and ours.formats) or ours.system:
            return []
        if ddl_to_come:  # the replica's table must at least be one that the primary has had
            alike = [format for format in theirs.formats if format.length == ours.formats[0].length]
            known = not alike or any(format.layout == ours.formats[0].layout for format in alike)
            return [] if known else format_differences(alike[0], ours.formats[0])
        # The engine reads a row by the newest format of its length, so only such a pair can swap values.
        same_length = next((f for f in ours.formats if f.length == theirs.formats[0].length), None)
        lines = format_differences(theirs.formats[0], same_length) if same_length else []
        if same_length and not lines and same_length is not ours.formats[0]:
            newest = format_differences(theirs.formats[0], ours.formats[0])
            return [line for line in newest if "is nothing on the primary" not in line]
        return lines
