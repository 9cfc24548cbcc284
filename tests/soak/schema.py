"""A random schema: tables with every kind of key and unique index, and foreign keys between them."""

import itertools
import random
from dataclasses import dataclass, field

from soak import values
from soak.values import Type

TAG = "TAG"
"""The last column of a table with a key. It has no index and is never updated, so it follows a row across keys."""

_RULES = ("", "", "ON DELETE CASCADE ON UPDATE CASCADE", "ON DELETE SET NULL ON UPDATE CASCADE", "ON DELETE CASCADE")
_FIRST_KEYS = {"primary": 7, "unique": 2, "expression": 2, "partial": 2, "descending": 1, "none": 4}
_SECOND_KEYS = {"unique": 3, "expression": 2, "partial": 2, "descending": 1, "none": 6}


@dataclass
class Column:
    name: str
    type: Type
    nullable: bool = True
    in_key: bool = False

    @property
    def sql(self) -> str:
        if self.nullable:
            return f"{self.name} {self.type.sql}"
        data_type, collate, collation = self.type.sql.partition(" COLLATE ")
        return f"{self.name} {data_type} NOT NULL{collate}{collation}"


@dataclass
class Reference:
    columns: list[Column]
    parent: "Table"
    on_primary: bool
    """False if only the replica has the foreign key."""


@dataclass
class Table:
    name: str
    columns: list[Column] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    indexes: list[str] = field(default_factory=list)
    target: list[Column] = field(default_factory=list)
    """The columns that a foreign key can refer to."""
    reference: Reference | None = None

    @property
    def keyless(self) -> bool:
        return not (self.constraints or self.indexes)

    @property
    def creation(self) -> str:
        parts = [column.sql for column in self.columns]
        if not self.keyless:
            parts.append(f"{TAG} INTEGER")
        return f"CREATE TABLE {self.name} ({', '.join(parts + self.constraints)})"


class Schema:
    def __init__(self, rng: random.Random, engine: str) -> None:
        self._rng = rng
        self._has_partial_indexes = engine != "4.0"
        self._serial = itertools.count(1)
        self.tables: list[Table] = []
        self.statements = ["CREATE SEQUENCE TICKET"]
        self.replica_statements: list[str] = []
        """Constraints that only the replica has."""
        self._add(self.new_table(rng.choice(["primary", "primary", "primary", "unique"])))
        for _ in range(rng.choice([1, 1, 2, 2, 3])):
            self._add(self.new_table(self._key_kind(_FIRST_KEYS)))

    def name(self, prefix: str) -> str:
        return f"{prefix}{next(self._serial)}"

    def new_table(self, key: str) -> Table:
        table = Table(self.name("T"))
        if key != "none":
            self._add_key(table, key)
            self._add_key(table, self._key_kind(_SECOND_KEYS))
        for _ in range(self._rng.randint(1, 2)):
            self._add_column(table, values.PLAIN_TYPES)
        if self._rng.random() < 0.5:
            self._add_column(table, values.LARGE_TYPES)
        # The order matters: in an index on an expression, the engine compares the table's first column.
        self._rng.shuffle(table.columns)
        return table

    def unique_index(self, table: Table) -> str:
        """An index of any kind on a column that the table already has."""
        column = self._rng.choice([column for column in table.columns if column.type in values.PLAIN_TYPES])
        kinds = ["plain", "plain", "descending"]
        if column.type.expression:
            kinds.append("expression")
        if self._has_partial_indexes:
            kinds.append("partial")
        return self._index(table, self._rng.choice(kinds), [column])

    def _add(self, table: Table) -> None:
        parents = [other for other in self.tables if other.target]
        foreign_key = None
        if parents and self._rng.random() < 0.75:
            foreign_key = self._refer(table, self._rng.choice(parents))
        self.tables.append(table)
        self.statements += [table.creation, *table.indexes]
        if foreign_key and table.reference.on_primary:
            self.statements.append(foreign_key)
        elif foreign_key:
            self.replica_statements.append(foreign_key)
        if self._rng.random() < 0.05:
            self.replica_statements.append(self.unique_index(table))

    def _refer(self, table: Table, parent: Table) -> str:
        columns = [self._add_column(table, (column.type,)) for column in parent.target]
        table.reference = Reference(columns, parent, on_primary=self._rng.random() < 0.75)
        key = f"FOREIGN KEY ({_names(columns)}) REFERENCES {parent.name} ({_names(parent.target)})"
        return f"ALTER TABLE {table.name} ADD CONSTRAINT {self.name('FK')} {key} {self._rng.choice(_RULES)}"

    def _key_kind(self, weights: dict[str, int]) -> str:
        (kind,) = self._rng.choices(list(weights), list(weights.values()))
        if kind == "partial" and not self._has_partial_indexes:
            return "expression"
        return kind

    def _add_column(self, table: Table, types: tuple[Type, ...]) -> Column:
        column = Column(self.name("C"), self._rng.choice(types))
        table.columns.append(column)
        return column

    def _add_key(self, table: Table, kind: str) -> None:
        if kind == "none":
            return
        if kind == "expression":
            columns = [self._add_column(table, values.EXPRESSION_TYPES)]
        else:
            columns = [self._add_column(table, values.KEY_TYPES) for _ in range(self._rng.choice([1, 1, 1, 2]))]
        for column in columns:
            column.in_key = True
            column.nullable = kind != "primary" and self._rng.random() < 0.6
        if kind not in ("primary", "unique"):
            table.indexes.append(self._index(table, kind, columns))
            return
        # Engine 4.0 treats a conflict in another way if the index does not have the constraint's name.
        name = self._rng.choice(["", f"CONSTRAINT {self.name('K')} "])
        words = {"primary": "PRIMARY KEY", "unique": "UNIQUE"}[kind]
        table.constraints.append(f"{name}{words} ({_names(columns)})")
        table.target = table.target or columns

    def _index(self, table: Table, kind: str, columns: list[Column]) -> str:
        place = f"INDEX {self.name('X')} ON {table.name}"
        if kind == "expression":
            return f"CREATE UNIQUE {place} COMPUTED BY ({columns[0].type.expression.format(columns[0].name)})"
        if kind == "descending":
            return f"CREATE UNIQUE DESCENDING {place} ({_names(columns)})"
        if kind == "partial":
            return f"CREATE UNIQUE {place} ({_names(columns)}) WHERE {self._condition(table)}"
        return f"CREATE UNIQUE {place} ({_names(columns)})"

    def _condition(self, table: Table) -> str:
        if table in self.tables:
            column = self._rng.choice([column for column in table.columns if column.type in values.PLAIN_TYPES])
            return f"{column.name} IS NOT NULL"
        column = self._add_column(table, (values.INTEGER,))
        column.in_key = True
        return f"{column.name} > 2"


def _names(columns: list[Column]) -> str:
    return ", ".join(column.name for column in columns)
