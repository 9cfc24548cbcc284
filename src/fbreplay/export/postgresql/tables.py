"""Creates the target's tables, and keeps their columns and keys in step with the primary's."""

from dataclasses import replace

from fbreplay.errors import InputError, RefusedError
from fbreplay.export.changes import Shape, TableChange
from fbreplay.export.postgresql import values
from fbreplay.export.postgresql.connection import Connection, DuplicateKeyError
from fbreplay.export.postgresql.store import Column, CopiedTable, Store, target_name
from fbreplay.export.rules import Rules
from fbreplay.export.selection import way_out
from fbreplay.records.formats import Field
from fbreplay.records.typenames import type_name
from fbreplay.sql import quote

_LONGEST_KEY = 850
"""In Firebird's bytes, each of which can become three. PostgreSQL's usual index takes about 2,700."""


class Tables:
    """Columns are known by the primary's field ids, so rows in an older format still find theirs."""

    def __init__(self, connection: Connection, store: Store, rules: Rules) -> None:
        self._connection = connection
        self._store = store
        self._rules = rules
        self.transaction = 0
        """The primary's that is under way."""

    def check(self, table: CopiedTable) -> None:
        if not self._store.exists(table.name):
            raise RefusedError(f"Table {table.name} is gone from schema {self._store.schema}.", way_out(table.source))
        if table.rules != self._rules.signature(table.source):
            raise RefusedError(
                f"The rules for table {table.source} are not those under which its rows were copied.",
                f"Give the earlier rules. Or: {way_out(table.source)}",
            )

    def replace(self, source: str, shape: Shape | None) -> None:
        """Leave the table empty. It stays, with its grants and views, if its columns and its key are the same."""
        old = self._store.tables.get(source)
        new = self._planned(shape) if shape else None
        if old and new and _outline(old) == _outline(new) and self._store.exists(old.name):
            self._connection.run(f"DELETE FROM {self._store.qualified(old.name)}")
            self._store.save_table(new)
            return
        if old:
            self._connection.run(f"DROP TABLE IF EXISTS {self._store.qualified(old.name)}")
            self._store.forget_table(old)
        if shape:
            self.fit(shape)

    def fits(self, shape: Shape) -> CopiedTable | None:
        """The table, if it needs no change to take rows of this shape."""
        table = self._store.tables.get(shape.layout.table.name)
        if table is None or shape.format.number > table.format:
            return None
        is_current = shape.format.number == table.format
        return None if is_current and (self._lacking(table, shape) or self._retyped(table, shape)) else table

    def fit(self, shape: Shape) -> CopiedTable:
        """Create or alter the table for this shape."""
        table = self._store.tables.get(shape.layout.table.name)
        if table is None:
            return self._create(shape)
        if shape.format.number < table.format:
            return table
        for id in table.columns.keys() - shape.format.by_id.keys():
            raise _cannot_follow(table, f"dropped column {table.columns[id].source.name}")
        for field in self._retyped(table, shape):
            self._retype(table, shape, field)
        for field in self._lacking(table, shape):
            if shape.fillers is None:
                raise InputError(
                    f"The formats file does not say what the older rows of {table.source} have in column {field.name}.",
                    "Save the formats again with `fbreplay formats`, or give -d.",
                )
            self._alter(table, f"ADD {self._definition(shape, _add_column(table, shape, field))}")
        table.format = shape.format.number
        self._store.save_table(table)
        return table

    def follow(self, change: TableChange) -> None:
        """All but a new key, which may hold only after the transaction's rows."""
        table = self._store.tables.get(change.table)
        kinds = {effect.kind for effect in change.effects}
        if table is None:
            if "create" in kinds and change.shape:
                self.fit(change.shape)
            return
        if kinds & {"remove", "create"}:
            raise _cannot_follow(table, "dropped or recreated the table")
        copied = {column.source.name for column in table.columns.values()}
        for effect in change.effects:
            if effect.kind in ("drop", "rename") and effect.column in copied:
                raise _cannot_follow(
                    table, f"{'dropped' if effect.kind == 'drop' else 'renamed'} column {effect.column}"
                )
        if change.shape:
            self.fit(change.shape)
        elif kinds & {"add", "type"}:
            raise RefusedError(
                f"The primary has altered table {table.source}, and the formats do not describe it as it was then.",
                f"Take the formats from the primary, with -d. Or: {way_out(table.source)}",
            )
        if table.primary_key in change.dropped_constraints:
            self._drop_primary_key(table)

    def follow_key(self, change: TableChange) -> None:
        table = self._store.tables.get(change.table)
        if table is None or table.primary_key or change.shape is None:
            return
        wanted = replace(table)
        _choose_key(wanted, change.shape)
        if wanted != table:
            self._connection.run(f"DROP INDEX IF EXISTS {self._store.qualified(table.index_name)}")
            self._add_key(wanted)

    def _planned(self, shape: Shape) -> CopiedTable:
        source = shape.layout.table.name
        table = CopiedTable(
            source, target_name(shape.name), self._rules.signature(source), shape.format.number, self.transaction
        )
        for field in self._lacking(table, shape):
            _add_column(table, shape, field)
        _choose_key(table, shape)
        return table

    def _create(self, shape: Shape) -> CopiedTable:
        table = self._planned(shape)
        if self._store.exists(table.name):
            raise RefusedError(
                f"Schema {self._store.schema} has a table {table.name} already, which is not this export's copy of "
                f"{table.source}.",
                "Export into an empty schema, remove that table, or give this one another name with --rules.",
            )
        columns = ", ".join(self._definition(shape, column) for column in table.columns.values())
        self._connection.run(f"CREATE TABLE {self._store.qualified(table.name)} ({columns})")
        self._add_key(table)
        return table

    def _definition(self, shape: Shape, column: Column) -> str:
        """The default gives rows in an older format the value that they read on the primary."""
        id = column.source.id
        text = f"{quote(column.name)} {column.type}"
        is_added = any(id not in format.by_id for format in shape.layout.table.formats)
        if not (is_added and shape.fillers and id in shape.fillers):
            return text
        default = values.filler_text(shape.format, shape.format.by_id[id], shape.fillers[id])
        return f"{text} DEFAULT {self._connection.literal(default)}"

    def _lacking(self, table: CopiedTable, shape: Shape) -> list[Field]:
        """A column that the primary has dropped since is not made."""
        current = shape.layout.table.formats[0].by_id
        return [field for field in shape.format.fields if field.id not in table.columns and field.id in current]

    def _retyped(self, table: CopiedTable, shape: Shape) -> list[Field]:
        known = ((field, table.columns[field.id]) for field in shape.format.fields if field.id in table.columns)
        return [
            field
            for field, column in known
            if (field.shape, values.column_type(shape.format, field)) != (column.source.shape, column.type)
        ]

    def _retype(self, table: CopiedTable, shape: Shape, field: Field) -> None:
        column = table.columns[field.id]
        type = values.column_type(shape.format, field)
        if field.shape == column.source.shape and "bytea" in (type, column.type):
            raise RefusedError(
                f"Column {column.source.name} of {table.source} was copied with another --charset-none-fields.",
                f"Give the earlier value. Or: {way_out(table.source)}",
            )
        if not values.widens(column.source, field):
            types = f"from {type_name(column.source)} to {type_name(field)}"
            raise _cannot_follow(table, f"changed column {column.source.name} {types}")
        if type != column.type:
            self._alter(table, f"ALTER {quote(column.name)} TYPE {type}")
        table.columns[field.id] = Column(column.name, type, replace(field, name=column.source.name))

    def _add_key(self, table: CopiedTable) -> None:
        columns = ", ".join(table.names(table.indexed))
        if table.primary_key:
            try:
                self._alter(table, f"ADD CONSTRAINT {table.index_name} PRIMARY KEY ({columns})")
            except DuplicateKeyError as error:
                message = f"Table {table.name} in PostgreSQL cannot get the primary's key: {error.message}"
                raise RefusedError(message, way_out(table.source)) from None
        elif columns:
            lengths = (table.columns[id].source.length for id in table.indexed)
            is_long = sum(lengths) > _LONGEST_KEY
            index = f"USING hash ({table.names(table.indexed)[0]})" if is_long else f"({columns})"
            self._connection.run(f"CREATE INDEX {table.index_name} ON {self._store.qualified(table.name)} {index}")
        self._store.save_table(table)

    def _drop_primary_key(self, table: CopiedTable) -> None:
        optional = "".join(f", ALTER {name} DROP NOT NULL" for name in table.names(table.indexed))
        self._alter(table, f"DROP CONSTRAINT {table.index_name}{optional}")
        table.primary_key = None
        self._add_key(table)

    def _alter(self, table: CopiedTable, clauses: str) -> None:
        self._connection.run(f"ALTER TABLE {self._store.qualified(table.name)} {clauses}")


def _add_column(table: CopiedTable, shape: Shape, field: Field) -> Column:
    name = target_name(field.name, table.source)
    if any(column.name == name for column in table.columns.values()):
        hint = "Give one of them another name with --rules."
        raise InputError(f"Two columns of {table.source} would have the name {name} in PostgreSQL.", hint)
    source = replace(field, name=shape.layout.format.by_id[field.id].name)
    column = table.columns[field.id] = Column(name, values.column_type(shape.format, field), source)
    return column


def _choose_key(table: CopiedTable, shape: Shape) -> None:
    """A key that later DDL may have made gets a plain index until then. So does a unique key, which can have NULLs."""
    key = shape.layout.table.identity
    if key and shape.key and table.columns.keys() >= set(shape.key):
        table.indexed = list(shape.key)
        table.primary_key = key.name if key.primary and not shape.key_may_change else None


def _outline(table: CopiedTable) -> object:
    columns = {id: (column.name, column.type) for id, column in table.columns.items()}
    return table.name, table.rules, columns, table.indexed, table.primary_key


def _cannot_follow(table: CopiedTable, what: str) -> RefusedError:
    return RefusedError(
        f"Table {table.source}: the primary has {what}, and export cannot follow that in PostgreSQL.",
        way_out(table.source),
    )
