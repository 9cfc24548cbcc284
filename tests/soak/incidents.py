"""What goes wrong between a primary and its replica."""

import random
from collections.abc import Callable

from soak import values
from soak.changes import Changes
from soak.pair import Pair
from soak.schema import TAG, Column, Schema, Table


class Incidents:
    def __init__(self, rng: random.Random, schema: Schema, changes: Changes, pair: Pair) -> None:
        self._rng = rng
        self._schema = schema
        self._changes = changes
        self._pair = pair

    def choose(self) -> Callable[[], None]:
        weights = {self.unpublished_change: 2, self.unpublished_ddl: 1, self.ddl_among_rows: 2}
        if self._children():
            weights |= {self.unpublished_parent: 6, self.child_before_parent: 2}
        if any(table.keyless for table in self._schema.tables):
            weights |= {self.keyless_changes: 6}
        if self._pair.writable:
            weights |= {self.replicas_own_rows: 3, self.replicas_own_index: 2, self.ddl_on_both: 5}
        (incident,) = self._rng.choices(list(weights), list(weights.values()))
        return incident

    def unpublished_change(self) -> None:
        self._pair.commit(self._changes.transaction(self._changes.any_table()), published=False)

    def unpublished_parent(self) -> None:
        child = self._rng.choice(self._children())
        parent = child.reference.parent
        if self._rng.random() < 0.3:
            self._pair.commit(self._changes.transaction(parent), published=False)
        self._insist(lambda: self._changes.insert(parent), published=False)
        key = self._changes.parent_key(child, f"WHERE {TAG} = {self._changes.last_tag}")
        self._insist(lambda: self._changes.insert(child, key))
        if self._rng.random() < 0.5:
            self._pair.commit(self._changes.transaction(parent))

    def child_before_parent(self) -> None:
        """The primary accepts this order only if it lacks the foreign key."""
        child = self._rng.choice(self._children())
        parent = child.reference.parent
        key = [column.type.value(self._rng) for column in parent.target]
        for table, columns in ((child, child.reference.columns), (parent, parent.target)):
            given = {column.name: value for column, value in zip(columns, key, strict=True)}
            self._pair.commit([self._changes.insert(table, given)])

    def keyless_changes(self) -> None:
        table = self._rng.choice([table for table in self._schema.tables if table.keyless])
        for _ in range(self._rng.randint(1, 4)):
            self._pair.commit(self._changes.transaction(table))

    def replicas_own_rows(self) -> None:
        table = self._changes.any_table()
        for _ in range(3):
            self._pair.commit_on_replica([self._changes.insert(table)])
        self._pair.commit(self._changes.move_key(table))

    def replicas_own_index(self) -> None:
        table = self._changes.any_table()
        self._pair.commit_on_replica([self._schema.unique_index(table)])
        self._pair.commit(self._changes.transaction(table))

    def unpublished_ddl(self) -> None:
        self._any_ddl()(lambda statement: self._pair.commit([statement], published=False))

    def ddl_among_rows(self) -> None:
        """DDL shares a transaction with rows, so it is left out with them if that transaction is skipped."""
        self._any_ddl()(lambda statement: self._pair.commit([*self._changes.transaction(), statement]))

    def ddl_on_both(self) -> None:
        def run(statement: str) -> list[str]:
            self._pair.commit_on_replica([self._rng.choice([statement, _not_quite(statement), _not_quite(statement)])])
            return self._pair.commit([statement])

        self._any_ddl()(run)

    def _insist(self, statement: Callable[[], str], *, published: bool = True) -> None:
        """Try a few random statements, until the primary accepts one."""
        for _ in range(5):
            if self._pair.commit([statement()], published=published):
                return

    def _children(self) -> list[Table]:
        return [table for table in self._schema.tables if table.reference]

    def _any_ddl(self) -> Callable[[Callable[[str], list[str]]], None]:
        """One of the methods below. Each has its statement run by the function that it is given, then writes rows."""
        return self._rng.choice([self._add_column, self._add_column, self._widen, self._add_table, self._add_index])

    def _add_column(self, run: Callable[[str], list[str]]) -> None:
        table = self._changes.any_table()
        column = Column(self._schema.name("C"), self._rng.choice([values.MONEY, *values.WIDER]))
        run(f"ALTER TABLE {table.name} ADD {column.sql}")
        table.columns.append(column)
        self._insist(lambda: self._changes.insert(table))

    def _widen(self, run: Callable[[str], list[str]]) -> None:
        table = self._changes.any_table()
        foreign_key = table.reference.columns if table.reference else []
        free = [column for column in table.columns if not (column.in_key or column in foreign_key)]
        columns = [column for column in free if column.type in values.WIDER]
        if columns:
            column = self._rng.choice(columns)
            run(f"ALTER TABLE {table.name} ALTER {column.name} TYPE {values.WIDER[column.type]}")
            self._insist(lambda: self._changes.insert(table))

    def _add_table(self, run: Callable[[str], list[str]]) -> None:
        table = self._schema.new_table("primary")
        run(table.creation)
        for index in table.indexes:
            self._pair.commit([index])
        self._schema.tables.append(table)
        self._insist(lambda: self._changes.insert(table))

    def _add_index(self, run: Callable[[str], list[str]]) -> None:
        table = self._changes.any_table()
        run(self._schema.unique_index(table))
        for column in table.columns:
            column.in_key = True  # an index may depend on it now, so its type must stay
        self._pair.commit(self._changes.transaction(table))


def _not_quite(statement: str) -> str:
    """The same object with another definition."""
    if statement.startswith("CREATE UNIQUE"):
        return statement.replace("UNIQUE ", "", 1)
    for narrow, wide in reversed(values.WIDER.items()):
        if f" {narrow.sql}" in statement:
            return statement.replace(f" {narrow.sql}", f" {wide}", 1)
    return statement
