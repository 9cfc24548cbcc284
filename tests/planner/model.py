"""A small model of a database, against which the planner's answers are checked. It uses none of the planner's code.

Every table has three integer columns: ID, CODE and REF. A row is a tuple of their values.
"""

import struct
from collections import Counter
from random import Random
from typing import NamedTuple

from hypothesis import strategies as st

from fbreplay.journal import operations as op
from fbreplay.journal.operations import Row
from fbreplay.records.formats import Field, Format, Type
from fbreplay.records.tables import ForeignKey, Table, UniqueKey

ID, CODE, REF = range(3)
UNIQUE_COLUMNS = {"PARENT": (ID, CODE), "CHILD": (ID,), "LABEL": (ID,), "TREE": (ID,), "NO_KEY": ()}
"""The first of a table's unique columns is its primary key."""
REFERENCES = {"CHILD": ("PARENT", ID), "LABEL": ("PARENT", CODE), "TREE": ("TREE", ID), "NO_KEY": ("PARENT", ID)}
"""The table and column that a row's REF refers to."""
TABLE_SETS = [["PARENT"], ["TREE"], ["PARENT", "CHILD"], ["PARENT", "LABEL"], ["PARENT", "NO_KEY"], [*UNIQUE_COLUMNS]]
VALUES = range(1, 5)
"""There are so few that rows often meet."""

_IMAGE = struct.Struct("<I3i")


def image(values):
    if values is None:
        return b""
    null_flags = sum(1 << column for column, value in enumerate(values) if value is None)
    return _IMAGE.pack(null_flags, *(value or 0 for value in values))


def values_of(data):
    if not data:
        return None
    null_flags, *numbers = _IMAGE.unpack(data)
    return tuple(None if null_flags >> column & 1 else number for column, number in enumerate(numbers))


def change(table, old, new, *, transaction=1, at=0):
    """An insert has no old values, and a delete has no new ones."""
    tag = op.UPDATE
    if old is None:
        tag = op.INSERT
    elif new is None:
        tag = op.DELETE
    return Row(tag, transaction, at, table, image(old), image(new))


def backlog(*steps):
    """Changes from (table, old, new), each in a transaction of its own. Numbers and positions count from 1."""
    return [change(*step, transaction=number, at=number) for number, step in enumerate(steps, 1)]


class Schema:
    """The model's tables, as the planner wants them described."""

    def table(self, name):
        if name not in UNIQUE_COLUMNS:
            return None
        names = enumerate(("ID", "CODE", "REF"))
        fields = tuple(Field(id, column, id, Type.INTEGER, 0, 4, 0, 4 + 4 * id) for id, column in names)
        unique_keys = tuple(self._unique_key(name, column) for column in UNIQUE_COLUMNS[name])
        foreign_keys = ()
        if name in REFERENCES:
            parent, column = REFERENCES[name]
            foreign_keys = (ForeignKey(f"{name}_FK", (REF,), parent, self._unique_key(parent, column)),)
        return Table(name, (Format(1, fields),), unique_keys, foreign_keys)

    def _unique_key(self, table, column):
        return UniqueKey(f"{table}_{column}", None, (column,), (0,), primary=column == ID)


class ViolationError(Exception):
    """A change does not fit the database."""


class MissingParentError(ViolationError):
    pass


class Database:
    """Takes a change only if it fits exactly, and leaves every constraint true."""

    def __init__(self, rows=(), *, check_parents=True, check_children=True):
        self.rows = Counter(rows)
        """How often each (table, values) is there."""
        self.check_parents = check_parents
        self.check_children = check_children

    def rows_of(self, table):
        return [values for name, values in self.rows.elements() if name == table]

    def column(self, table, column):
        return [values[column] for values in self.rows_of(table) if values[column] is not None]

    def apply(self, row):
        old = values_of(row.old)
        new = values_of(row.new)
        if old and not self.rows[row.table, old]:
            raise ViolationError(f"{row.table} has no row {old}")
        after = Database(self.rows)
        if old:
            after.rows -= Counter([(row.table, old)])
        if new:
            after.rows[row.table, new] += 1
        after._check_unique(row.table)
        if self.check_parents:
            after._check_parent(row.table, new)
        if self.check_children:
            after._check_children(row.table, old)
        self.rows = after.rows

    def apply_all(self, rows):
        for row in rows:
            self.apply(row)
        return self

    def _check_unique(self, table):
        for column in UNIQUE_COLUMNS[table]:
            values = self.column(table, column)
            if len(set(values)) < len(values):
                raise ViolationError(f"column {column} of {table} would hold {values}")

    def _check_parent(self, table, new):
        needs_parent = table in REFERENCES and new and new[REF] is not None
        if needs_parent and new[REF] not in self.column(*REFERENCES[table]):
            raise MissingParentError(f"{table} row {new} has no parent")

    def _check_children(self, table, old):
        for child, (parent, column) in REFERENCES.items():
            is_freed = parent == table and old and old[column] not in self.column(table, column)
            if is_freed and old[column] in self.column(child, REF):
                raise ViolationError(f"{table} row {old} still has a child in {child}")


def _attempt(database, random, table):
    """A random change to this table, which may not fit."""
    fresh = (random.choice(VALUES), random.choice([None, *VALUES]), random.choice([None, *VALUES]))
    present = database.rows_of(table)
    kind = random.choice(["insert", "insert", "update", "update", "update", "delete"])
    if kind == "insert" or not present:
        return None, fresh
    old = random.choice(present)
    if kind == "delete":
        return old, None
    column = random.choice([ID, CODE, REF])
    return old, (*old[:column], fresh[column], *old[column + 1 :])


def _work(database, tables, seeds, *, commit_chance):
    """Try one random change for each seed, and return those that fitted."""
    done = []
    transaction = 1
    for random in map(Random, seeds):
        table = random.choice(tables)
        row = change(table, *_attempt(database, random, table), transaction=transaction, at=len(done) + 1)
        try:
            database.apply(row)
        except ViolationError:
            continue
        done.append(row)
        if random.random() < commit_chance:
            transaction += 1
    return done


class History(NamedTuple):
    """The rows at the start, and changes that a primary could have made to them, one transaction after another."""

    start: list
    rows: list

    def __repr__(self):
        lines = [f"From {self.start}"]
        for row in self.rows:
            lines.append(f"{row.at}: [{row.transaction}] {row.table} {values_of(row.old)} -> {values_of(row.new)}")
        return "\n".join(lines)


@st.composite
def histories(draw, *, commit_chance=0.0):
    tables = draw(st.sampled_from(TABLE_SETS))

    def seeds(most):
        count = draw(st.integers(0, most))
        return draw(st.lists(st.integers(0, 65_535), min_size=count, max_size=count))

    database = Database()
    _work(database, tables, seeds(12), commit_chance=0)
    start = list(database.rows.elements())
    return History(start, _work(database, tables, seeds(40), commit_chance=commit_chance))
