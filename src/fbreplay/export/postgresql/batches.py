"""One table's changes, gathered so that PostgreSQL can apply many with one statement."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from fbreplay.errors import RefusedError
from fbreplay.export.postgresql.connection import Connection, DuplicateKeyError
from fbreplay.export.postgresql.store import CopiedTable
from fbreplay.export.selection import way_out
from fbreplay.records.formats import BLOB_TYPES

ROW_OVERHEAD = 150
"""About the bytes that Python takes for a row beside its text."""


class OldRow(NamedTuple):
    """A row of a table with no primary key, which only all of its values can find."""

    line: str
    unknown: tuple[int, ...]
    """The columns that an older format lacks, and each blob that no update keeps. `line` has such a blob as empty."""
    has_null_in_index: bool


class ManyRows(NamedTuple):
    """Inserts, deletes, or updates that keep their keys. No key is there twice."""

    keys: list[str]
    """Empty if the table has no primary key."""
    lines: list[str] | None
    """None for deletes."""
    are_new: bool

    @property
    def size(self) -> int:
        lines = self.lines or []
        return ROW_OVERHEAD * len(self.keys or lines) + sum(map(len, self.keys)) + sum(map(len, lines))


class Target:
    """Runs the statements for one table. The rows come as lines for COPY, with the columns of `ids`."""

    def __init__(self, connection: Connection, table: CopiedTable, name: str, ids: list[int]) -> None:
        self.connection = connection
        self.table = table
        self.name = name
        self.ids = ids

    def insert(self, lines: Sequence[str]) -> None:
        try:
            if lines:
                self.connection.copy(self.name, ", ".join(self.table.names(self.ids)), lines)
        except DuplicateKeyError as error:
            raise self.differs(f"has a row already that the primary has inserted ({error.message})") from None

    def stage(self, ids: list[int], lines: Sequence[str]) -> str:
        """Put the lines into a temporary table like this one, and return its name."""
        name = f"pg_temp.{self.table.index_name}_rows"
        self.connection.run(
            f"CREATE TEMP TABLE IF NOT EXISTS {name} (LIKE {self.name} INCLUDING DEFAULTS); TRUNCATE {name}"
        )
        self.connection.copy(name, ", ".join(self.table.names(ids)), lines)
        return name

    def differs(self, problem: str) -> RefusedError:
        return RefusedError(
            f"Table {self.table.name} in PostgreSQL {problem}.",
            "The table differs from the primary's: the export may have begun with no --snapshot, or someone has "
            f"changed its rows. {way_out(self.table.source)}",
        )

    def equal_in_index(self) -> str:
        return " AND ".join(f"t.{name} = s.{name}" for name in self.table.names(self.table.indexed))


class Batch(ABC):
    """The changes that have yet to be sent."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self.size = 0
        """About the bytes that it holds."""

    @abstractmethod
    def add(self, old: Any, new_key: Any, line: str | None) -> None:
        """One change. `old` is what finds the row, and `line` is the row afterwards."""

    @abstractmethod
    def add_many(self, rows: ManyRows) -> None: ...

    @abstractmethod
    def send(self) -> None: ...


class KeyedBatch(Batch):
    """For a table with a primary key. Only each key's last state is sent."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._lines: dict[str, str | None] = {}
        """By key. None stands for a row that is gone."""
        self._stored = set[str]()
        """Those of the keys that the table has already."""

    def add(self, old_key: str | None, new_key: str | None, line: str | None) -> None:
        lines = self._lines
        if old_key is not None:
            if old_key not in lines:
                self._stored.add(old_key)
                self.size += ROW_OVERHEAD + len(old_key)
            elif (former := lines[old_key]) is None:
                raise self._lacks(old_key)
            else:
                self.size -= len(former)
            lines[old_key] = None
        if new_key is not None and line is not None:
            if new_key not in lines:
                self.size += ROW_OVERHEAD + len(new_key)
            elif lines[new_key] is not None:
                raise self._has_already(new_key)
            self.size += len(line)
            lines[new_key] = line

    def add_many(self, rows: ManyRows) -> None:
        lines = self._lines
        known = lines.keys() & rows.keys
        self.size += rows.size
        for key in known:
            former = lines[key]
            if (former is None) != rows.are_new:
                raise self._has_already(key) if rows.are_new else self._lacks(key)
            self.size -= ROW_OVERHEAD + len(key) + len(former or "")
        if not rows.are_new and len(known) < len(rows.keys):
            self._stored.update(set(rows.keys) - known)
        lines.update(dict.fromkeys(rows.keys) if rows.lines is None else zip(rows.keys, rows.lines, strict=True))

    def send(self) -> None:
        target = self._target
        table = target.table
        stored = self._stored
        gone = []
        changed = []
        new = []
        for key, line in self._lines.items():  # in the journal's order, which is near to the table's own
            if key not in stored:
                if line is not None:
                    new.append(line)
            elif line is None:
                gone.append(key)
            else:
                changed.append(line)
        if gone:
            stage = target.stage(table.indexed, gone)
            deleted = f"DELETE FROM {target.name} t USING {stage} s WHERE {target.equal_in_index()}"
            self._run(deleted, stage, len(gone))
        if changed:
            stage = target.stage(target.ids, changed)
            columns = ", ".join(f"{name} = s.{name}" for name in table.names(list(table.columns)))
            updated = f"UPDATE {target.name} t SET {columns} FROM {stage} s WHERE {target.equal_in_index()}"
            self._run(updated, stage, len(changed))
        target.insert(new)
        self._lines = {}
        self._stored = set()
        self.size = 0

    def _run(self, statement: str, stage: str, count: int) -> None:
        """The statement must change one row for each that is staged."""
        target = self._target
        key = ", ".join(f"s.{name}" for name in target.table.names(target.table.indexed))
        missing = f"SELECT {key} FROM {stage} s EXCEPT SELECT * FROM done"
        ((done, lacking),) = target.connection.rows(
            f"WITH done AS ({statement} RETURNING {key}) SELECT count(*), "
            f"CASE WHEN count(*) <> {count} THEN (SELECT m::text FROM ({missing}) m LIMIT 1) END FROM done"
        )
        if done != count:
            raise self._lacks(lacking or "")

    def _has_already(self, key: str) -> RefusedError:
        return self._target.differs(f"would get two rows with the key {_shown(key)}")

    def _lacks(self, key: str) -> RefusedError:
        return self._target.differs(f"lacks the row with the key {_shown(key)}, which the primary has changed")


class KeylessBatch(Batch):
    """For any other table. Rows that are alike in all columns can stand for each other.

    So an update is a delete and an insert, and all inserts can go first. That does not hold for a delete with
    unknown values, since it could meet a row that was inserted after it.
    """

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._new: list[str] = []
        self._old: list[OldRow] = []
        self._unknown: tuple[int, ...] = ()

    def add(self, old: OldRow | None, _: None, line: str | None) -> None:
        if old:
            if self._old and old.unknown != self._unknown:
                self.send()
            self._unknown = old.unknown
            self._old.append(old)
            self.size += ROW_OVERHEAD + len(old.line)
        if line is not None:
            self._insert([line])

    def add_many(self, rows: ManyRows) -> None:
        self._insert(rows.lines or [])

    def _insert(self, lines: list[str]) -> None:
        if self._old and self._unknown:
            self.send()
        self._new += lines
        self.size += ROW_OVERHEAD * len(lines) + sum(map(len, lines))

    def send(self) -> None:
        self._target.insert(self._new)
        for has_null in (False, True):
            if lines := [old.line for old in self._old if old.has_null_in_index == has_null]:
                self._delete(lines, use_index=not has_null)
        self._new = []
        self._old = []
        self.size = 0

    def _delete(self, lines: list[str], *, use_index: bool) -> None:
        """Rows are compared as text, which tells 1.0 from 1.00, and takes two NULLs for the same."""
        target = self._target
        table = target.table
        stage = target.stage(target.ids, lines)
        blobs = [id for id in target.ids if table.columns[id].source.type in BLOB_TYPES]

        def row(alias: str, ids: Sequence[int]) -> str:
            return f"ROW({', '.join(f'{alias}.{name}' for name in table.names(list(ids)))})::text"

        def plain(alias: str) -> str:
            nulls = "".join(f" || ({alias}.{name} IS NULL)" for name in table.names(blobs))
            return row(alias, [id for id in target.ids if id not in blobs]) + nulls

        def digest(alias: str, ids: Sequence[int]) -> str:
            return f"encode(sha256(convert_to({row(alias, ids)}, 'UTF8')), 'hex')"

        known = [id for id in blobs if id not in self._unknown]
        in_index = f" AND {target.equal_in_index()}" if use_index and table.indexed else ""
        ((deleted, is_a_guess),) = target.connection.rows(
            f"""WITH wanted AS (SELECT {plain("s")} AS plain, {digest("s", known)} AS known, count(*) AS n
                                FROM {stage} s GROUP BY 1, 2),
                     alike AS MATERIALIZED (
                         SELECT t.ctid AS place, {plain("t")} AS plain, {digest("t", known)} AS known,
                                {digest("t", self._unknown)} AS unsure
                         FROM {target.name} t
                         WHERE EXISTS (SELECT FROM {stage} s WHERE {plain("s")} = {plain("t")}{in_index})),
                     ranked AS (
                         SELECT place, row_number() OVER w <= n AS goes,
                                count(*) OVER w > n AND min(unsure) OVER w <> max(unsure) OVER w AS is_a_guess
                         FROM alike JOIN wanted USING (plain, known) WINDOW w AS (PARTITION BY plain, known)),
                     done AS (DELETE FROM {target.name}
                              WHERE ctid = ANY (ARRAY(SELECT place FROM ranked WHERE goes)) RETURNING 1)
                SELECT (SELECT count(*) FROM done), EXISTS (SELECT FROM ranked WHERE is_a_guess)"""
        )
        if is_a_guess:
            raise RefusedError(
                f"Table {table.source} has no primary key, and the primary has changed one of several rows that differ "
                "only in a blob, or in a newly added column. The journal does not say which.",
                f"Give the table a primary key. {way_out(table.source)}",
            )
        if deleted != len(lines):
            raise target.differs("lacks a row that the primary has changed")


def _shown(key: str) -> str:
    return key[:200].replace("\t", ", ")
