"""Applies changes to PostgreSQL. The position is saved there in the same commit, so each is applied exactly once."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from fbreplay.errors import RefusedError
from fbreplay.export.changes import Bulk, Change, PerShape, Shape, Source, TableChange
from fbreplay.export.offsets import Offsets
from fbreplay.export.options import ExportOptions
from fbreplay.export.postgresql.batches import ROW_OVERHEAD, Batch, KeyedBatch, KeylessBatch, ManyRows, Target
from fbreplay.export.postgresql.connection import Connection
from fbreplay.export.postgresql.rows import Lines
from fbreplay.export.postgresql.store import Store
from fbreplay.export.postgresql.tables import Tables
from fbreplay.export.rules import Rules
from fbreplay.export.sinks.sink import TableSink

_MOST_HELD = 1 << 20
_MOST_BATCHED = 40 << 20


@contextmanager
def open_postgresql(url: str, options: ExportOptions, rules: Rules) -> Iterator["PostgreSqlSink"]:
    with closing(Connection(url)) as connection:
        connection.prepare()
        yield PostgreSqlSink(connection, options, rules)


class PostgreSqlSink(TableSink):
    """One commit in PostgreSQL has one or more whole transactions of the primary.

    A transaction is held back until its end, unless it is large. So when it fails, those before it can be committed.
    """

    save_every = 5.0  # a row that changes again before the commit is written only once

    def __init__(self, connection: Connection, options: ExportOptions, rules: Rules) -> None:
        super().__init__(options)
        self._connection = connection
        connection.run("SET extra_float_digits = 3; SET bytea_output = hex; SET jit = off")
        self._store = Store(connection)
        self.offsets = self._store.offsets
        self._tables = Tables(connection, self._store, rules)
        self._lines = PerShape(self._compile)
        self._batches: dict[str, tuple[Lines, Batch]] = {}
        self._held: list[tuple[Lines, Any, Any, str | None]] = []
        self._held_size = self._unweighed = 0
        self._altered: list[TableChange] = []
        self._is_torn = False
        """PostgreSQL has a part of a transaction, or may have."""

    @property
    def has_place(self) -> bool:
        return True

    @property
    def tables(self) -> Mapping[str, int]:
        return {name: table.since for name, table in self._store.tables.items()}

    def check_table(self, table: str) -> None:
        self._tables.check(self._store.tables[table])

    def begin(self, source: Source) -> None:
        super().begin(source)
        self._has_changes = False
        self._tables.transaction = source.transaction

    def start_table(self, table: str, shape: Shape | None) -> None:
        self._before_ddl()
        self._tables.replace(table, shape)

    def alter_table(self, change: TableChange) -> None:
        self._before_ddl()
        self._lines.clear()
        with self._at_the_transaction():
            self._tables.follow(change)
        self._altered.append(change)
        self._has_changes = True

    def row(self, change: Change) -> None:
        old = new_key = line = None
        size = ROW_OVERHEAD
        if change.after:
            lines = after = self._lines[change.after]
            new_key, line = after.new(change, self.source)
            size += len(line)
        if change.before:
            before = self._lines[change.before]
            old = before.old(change, self.source)
            size += len(old if isinstance(old, str) else old.line)
            if not change.after:
                lines = before
            elif before is not after:
                self._held.append((before, old, None, None))
                old = None
        self._held.append((lines, old, new_key, line))
        self._held_size += size
        self._has_changes = True
        if self._held_size > _MOST_HELD:
            self._release()

    def rows(self, bulks: list[Bulk]) -> bool:
        found = []
        for bulk in bulks:
            lines = self._lines[bulk.shape]
            many = lines.many(bulk)
            if many is None:
                return False
            found.append((lines, many))
        for lines, many in found:
            self._held.append((lines, many, None, None))
            self._held_size += many.size
            self._has_changes = True
        if self._held_size > _MOST_HELD:
            self._release()
        return True

    def commit(self) -> bool:
        self._release()
        if self._altered:
            self._before_ddl()
            self._lines.clear()
            while self._altered:
                self._tables.follow_key(self._altered.pop())
        self._is_torn = False
        return self._has_changes

    def save(self, offsets: Offsets) -> None:
        self._is_torn = True
        self._send()
        self._store.save_offsets(offsets)
        self._connection.commit()
        self._is_torn = False

    def abandon(self) -> bool:
        self._held.clear()
        return not self._is_torn

    def _compile(self, shape: Shape) -> Lines:
        table = self._tables.fits(shape)
        if table is None:
            was_torn = self._is_torn
            self._before_ddl()
            with self._at_the_transaction():
                table = self._tables.fit(shape)
            self._is_torn = was_torn  # the earlier transactions can be committed with the new table or column
        return Lines(shape, table, self.options.max_blob)

    @contextmanager
    def _at_the_transaction(self) -> Iterator[None]:
        try:
            yield
        except RefusedError as error:
            source = self.source
            if not source.is_snapshot:
                error.message += f" Stopped before transaction {source.transaction} ({source.describe(source.end)})."
                error.args = (error.message,)
            raise

    def _release(self) -> None:
        """Move the held rows into their tables' batches."""
        self._is_torn = True
        current = None
        for lines, old, new_key, line in self._held:
            if lines is not current:
                current = lines
                batch = self._batch(lines)
            if type(old) is ManyRows:
                batch.add_many(old)
            else:
                batch.add(old, new_key, line)
        self._held.clear()
        self._unweighed += self._held_size
        self._held_size = 0
        if self._unweighed > _MOST_HELD:
            self._unweighed = 0
            if sum(batch.size for _, batch in self._batches.values()) > _MOST_BATCHED:
                self._send()

    def _batch(self, lines: Lines) -> Batch:
        """A batch has rows of one shape."""
        table = lines.table
        found = self._batches.get(table.source)
        if found and found[0] is lines:
            return found[1]
        if found:
            found[1].send()
        target = Target(self._connection, table, self._store.qualified(table.name), lines.ids)
        batch = KeyedBatch(target) if lines.is_keyed else KeylessBatch(target)
        self._batches[table.source] = lines, batch
        return batch

    def _send(self) -> None:
        for _, batch in self._batches.values():
            batch.send()
        self._batches.clear()

    def _before_ddl(self) -> None:
        """The temporary tables are copies of the tables as they were."""
        self._is_torn = True
        self._send()
        self._connection.run("DISCARD TEMP")
