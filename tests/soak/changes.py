"""Random statements that change the rows of a random schema."""

import itertools
import random

from soak import values
from soak.schema import TAG, Column, Schema, Table
from soak.timeline import Timeline

_DRAW = "EXECUTE BLOCK AS DECLARE N BIGINT; BEGIN N = NEXT VALUE FOR TICKET; END"


class Changes:
    def __init__(self, rng: random.Random, schema: Schema, timeline: Timeline) -> None:
        self._rng = rng
        self._schema = schema
        self._timeline = timeline
        self._tags = itertools.count(1)
        self._inserts: dict[str, list[str]] = {}
        self._recent: dict[str, str] = {}
        self.last_tag = 0

    def any_table(self) -> Table:
        return self._rng.choice(self._schema.tables)

    def transaction(self, table: Table | None = None) -> list[str]:
        """A few statements. Unless `table` is given, a table with no key gets only inserts, which the server takes."""
        statements = []
        for _ in range(self._rng.choice([1, 1, 2, 3])):
            chosen = table or self.any_table()
            if chosen.keyless and table is None:
                statements.append(self.insert(chosen))
            else:
                statements += self._change(chosen)
        if self._rng.random() < 0.15:
            statements.append(_DRAW)
        return statements

    def insert(self, table: Table, given: dict[str, str] | None = None) -> str:
        row = {column.name: self.value(column) for column in table.columns}
        if table.reference:
            row |= self.parent_key(table, self._some_row(table.reference.parent))
        row |= given or {}
        if not table.keyless:
            self.last_tag = next(self._tags)
            row[TAG] = str(self.last_tag)
        statement = f"INSERT INTO {table.name} ({', '.join(row)}) VALUES ({', '.join(row.values())})"
        self._inserts.setdefault(table.name, []).append(statement)
        return statement

    def update(self, table: Table, columns: list[Column] | None = None) -> str:
        column = self._rng.choice(columns or table.columns)
        row = {column.name: self.value(column)}
        if table.reference and column in table.reference.columns:
            row = self.parent_key(table, self._some_row(table.reference.parent))
        assignments = ", ".join(f"{name} = {value}" for name, value in row.items())
        return f"UPDATE {table.name} SET {assignments} {self._some_row(table)}"

    def delete(self, table: Table) -> str:
        return f"DELETE FROM {table.name} {self._some_row(table)}"

    def move_key(self, table: Table) -> list[str]:
        """Give a row another key. Then, sometimes, give its former key to another row, or to a new one."""
        keys = [column for column in table.columns if column.in_key and column.type is not values.ARRAY]
        if not keys or self._rng.random() < 0.4:
            return [self.update(table, keys)]
        column = self._rng.choice(keys)
        former = column.type.value(self._rng)
        move = f"UPDATE {table.name} SET {column.name} = {self.value(column)} WHERE {column.name} = {former}"
        take_over = f"UPDATE {table.name} SET {column.name} = {former} {self._some_row(table)}"
        return [move, self._rng.choice([take_over, take_over, self.insert(table, {column.name: former})])]

    def value(self, column: Column) -> str:
        if column.nullable and self._rng.random() < 0.2:
            return "NULL"
        return column.type.value(self._rng)

    def parent_key(self, table: Table, which: str) -> dict[str, str]:
        """Values for the table's foreign key, from the parent row that the clause `which` selects."""
        parent = table.reference.parent
        pairs = zip(table.reference.columns, parent.target, strict=True)
        return {own.name: f"(SELECT FIRST 1 {theirs.name} FROM {parent.name} {which})" for own, theirs in pairs}

    def _change(self, table: Table) -> list[str]:
        (kind,) = self._rng.choices(["insert", "repeat", "update", "move", "delete"], [3, 2, 5, 3, 3])
        if kind == "repeat" and table.name in self._inserts:  # an equal row, or a deleted one once more
            return [self._rng.choice(self._inserts[table.name][-3:])]
        if kind == "update":
            return [self.update(table)]
        if kind == "move":
            return self.move_key(table)
        if kind == "delete":
            return [self.delete(table)]
        return [self.insert(table)]

    def _some_row(self, table: Table) -> str:
        """A clause that selects a row. It is often the last one again, so that changes build on each other."""
        rows = [row for row in self._timeline.latest.rows.elements() if row.table == table.name]
        if table.keyless:
            number = self._rng.randint(1, max(len(rows), 1))
            return f"ROWS {number} TO {number}"
        tags = sorted(int(row.tag) for row in rows) or [0]
        clauses = [f"WHERE {TAG} = {tag}" for tag in tags]
        chosen = self._rng.choice([self._recent.get(table.name), clauses[-1], None, None])
        if chosen not in clauses:
            chosen = self._rng.choice(clauses)
        self._recent[table.name] = chosen
        return chosen
