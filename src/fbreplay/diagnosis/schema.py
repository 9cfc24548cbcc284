"""With the primary at hand: how the replica's tables differ from it, and the SQL that brings them into step."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal

from fbreplay.applier.results import Failure
from fbreplay.engine import objects
from fbreplay.engine.catalog import Catalog
from fbreplay.engine.definitions import Definitions
from fbreplay.records import sql
from fbreplay.records.formats import Field, Format
from fbreplay.records.tables import Table
from fbreplay.records.typenames import type_name

_MOST_ROWS = 100_000


@dataclass(slots=True)
class Mend:
    """SQL that makes the replica like the primary in one respect."""

    summary: str
    statements: list[str]
    notes: list[str] = field(default_factory=list)
    sequences: dict[str, str] = field(default_factory=dict)
    rows: list[str] = field(default_factory=list)
    """Those that it deletes, for the record."""


@dataclass(frozen=True, slots=True)
class Divergence:
    cause: str
    explanation: str
    mend: Mend | None = None


def format_differences(theirs: Format, ours: Format) -> list[str]:
    def spell(field: Field | None) -> str:
        return f"{field.name} {type_name(field)}" if field else "nothing"

    pairs = ((id, theirs.by_id.get(id), ours.by_id.get(id)) for id in sorted(theirs.by_id.keys() | ours.by_id.keys()))
    return [
        f"Field id {id} is {spell(one)} on the primary, and {spell(other)} on the replica."
        for id, one, other in pairs
        if not (one and other and (one.name, one.shape) == (other.name, other.shape))
    ]


class Comparison:
    def __init__(self, primary: Catalog, replica: Catalog) -> None:
        self._primary, self._replica = primary, replica
        self._definitions = Definitions(primary, replica)
        self.published = objects.published_tables(primary.database)

    def mend(self, failure: Failure) -> Mend | None:
        """A mend with no statements only explains."""
        operation = failure.operation
        if operation and operation.sequence and failure.cause == "missing_sequence":
            return self._sequence(operation.sequence)
        theirs = self._primary.table(operation.table) if operation and operation.table else None
        format = (
            next((f for f in theirs.formats if f.length == operation.length), None) if theirs and operation else None
        )
        if not (theirs and format):
            return None
        ours = self._replica.table(theirs.name)
        if failure.cause == "missing_table":
            note = (
                f"The DDL has {theirs.name}'s columns and keys, but no trigger, check, grant or plain index; and rows "
                "written while publication was off are in no journal."
            )
            return Mend(
                f"Create {theirs.name} as the primary has it", self._definitions.table(theirs.name, format), [note]
            )
        if failure.cause == "format_mismatch" and ours:
            statements = self._definitions.alterations(theirs.name, format, ours.formats[0]) or []
            return Mend(
                f"Give {theirs.name} the primary's columns", statements, format_differences(format, ours.formats[0])
            )
        return None

    def _sequence(self, name: str) -> Mend | None:
        statements, column = self._definitions.sequence(name), objects.identity_column(self._primary.database, name)
        own = objects.identity_sequence(self._replica.database, *column) if column else None
        if not statements or (column and not own):
            return None
        if not (column and own):
            return Mend(f"Create sequence {name}", statements)
        note = (
            f"{name} is the primary's sequence for the identity column {'.'.join(column)}; the replica's is {own}, as "
            f"after a gbak restore. The remedy brings {own} up to date, and makes a stand-in {name} so that the server "
            f"can go on. Before a failover, restart the column above {name}'s value."
        )
        return Mend(f"Give the values of {name} to {own}", statements, [note], {name: own})

    def table(self, name: str) -> Table | None:
        return self._primary.table(name)

    def own_key(self, table: str, name: str) -> Mend | None:
        """Drops the unique or foreign key of this name, if the primary does not have it."""
        theirs, ours, dialect = self._primary.table(table), self._replica.table(table), self._replica.dialect
        if not (theirs and ours):
            return None
        summary = f"Drop {name}, which only the replica has, then replay"
        alter = f"ALTER TABLE {sql.quote(table, dialect)} DROP CONSTRAINT {sql.quote(name, dialect)}"
        for key in ours.unique_keys:
            columns = set(ours.column_names(key.fields))
            if name in (key.constraint, key.index) and not any(
                set(theirs.column_names(other.fields)) <= columns for other in theirs.unique_keys
            ):
                return Mend(summary, [alter if key.constraint else f"DROP INDEX {sql.quote(name, dialect)}"])
        for foreign in ours.foreign_keys:
            if foreign.constraint == name and all(other.parent != foreign.parent for other in theirs.foreign_keys):
                return Mend(summary, [alter])
        return None

    def has_row(self, table: str, condition: str) -> bool:
        name = sql.quote(table, self._primary.dialect)
        return bool(self._primary.database.value(f"SELECT FIRST 1 1 FROM {name} WHERE {condition}"))

    def own_rows(self, table: Table) -> list[str]:
        """Conditions for the replica's rows that the primary does not have; none if the table is too large to tell."""
        if table.identity is None or self._primary.table(table.name) is None:
            return []
        fields = [table.formats[0].by_id[id] for id in table.identity.fields]
        ours, theirs = (self._rows(side, table, fields) for side in (self._replica, self._primary))
        if max(len(ours), len(theirs)) >= _MOST_ROWS:
            return []
        dialect, known = self._replica.dialect, set(theirs)
        return [
            " AND ".join(sql.equals(field, value, dialect) for field, value in zip(fields, key, strict=True))  # type: ignore[arg-type]
            for key in ours
            if key not in known and all(isinstance(value, int | str | Decimal) for value in key)
        ]

    def _rows(self, side: Catalog, table: Table, fields: list[Field]) -> list[tuple[object, ...]]:
        names = ", ".join(sql.quote(field.name, side.dialect) for field in fields)
        return side.database.query(
            f"SELECT FIRST {_MOST_ROWS} {names} FROM {sql.quote(table.name, side.dialect)} ORDER BY 1"
        )

    def divergences(self) -> Iterator[Divergence]:
        """Differences that stop nothing, and spoil rows. Ask only when no DDL is on its way."""
        for name in sorted(self.published):
            theirs, ours = self._primary.table(name), self._replica.table(name)
            if not (theirs and ours and theirs.formats and ours.formats):
                continue
            # The engine reads a row by the newest format of its length, so only such a pair can swap values.
            same_length = next((f for f in ours.formats if f.length == theirs.formats[0].length), None)
            lines = format_differences(theirs.formats[0], same_length) if same_length else []
            if same_length and not lines and same_length is not ours.formats[0]:
                lines = [
                    line
                    for line in format_differences(theirs.formats[0], ours.formats[0])
                    if "is nothing on the primary" not in line
                ]
            if lines:
                yield Divergence(
                    "format_mismatch", f"Values of {name} land in the wrong columns, or turn NULL. {' '.join(lines)}"
                )
            else:
                yield from self._rescaled(theirs, ours)
            yield from self._own_indexes(theirs, ours)

    def _own_indexes(self, theirs: Table, ours: Table) -> Iterator[Divergence]:
        known = [set(theirs.column_names(key.fields)) for key in theirs.unique_keys]
        for key in ours.unique_keys:
            if not any(columns <= set(ours.column_names(key.fields)) for columns in known):
                name, dialect = key.constraint or key.index, self._replica.dialect
                drop = (
                    f"ALTER TABLE {sql.quote(ours.name, dialect)} DROP CONSTRAINT" if key.constraint else "DROP INDEX"
                )
                text = (
                    f"Only the replica has the unique key {name} on {ours.name}. An insert with a value that it "
                    "already holds overwrites that other row, and rows may have been lost so."
                )
                mend = Mend(f"Drop {name}, which brings back no lost row", [f"{drop} {sql.quote(name, dialect)}"])
                yield Divergence("duplicate_key", text, mend)

    def _rescaled(self, theirs: Table, ours: Table) -> Iterator[Divergence]:
        """A transaction that was open across an ALTER TYPE sends old images, which are read with the new scale."""
        newest = ours.formats[0]
        shifts = {
            (field.id, field.scale - old.scale)
            for format in ours.formats[1:]
            if format.length == newest.length
            for field in newest.fields
            if (old := format.by_id.get(field.id)) and old.scale != field.scale
        }
        for id, shift in sorted(shifts) if ours.identity else ():
            assert ours.identity
            fields = [newest.by_id[each] for each in (*ours.identity.fields, id)]
            right = {row[:-1]: row[-1] for row in self._rows(self._primary, theirs, fields)}
            for *key, value in self._rows(self._replica, ours, fields):
                wanted = right.get(tuple(key))
                if isinstance(wanted, Decimal | int) and wanted and value == wanted * Decimal(10) ** shift:
                    text = (
                        f"{ours.name}.{fields[-1].name} is {value} on the replica and {wanted} on the primary, at "
                        f"key {', '.join(map(str, key))}: a transaction was open across an ALTER TYPE that kept "
                        "the row's length. Update such rows on the primary to send them again."
                    )
                    yield Divergence("format_mismatch", text)
                    break
