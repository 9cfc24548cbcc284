"""Tables, formats and keys, read from the system tables when first needed."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from fbreplay.engine.connection import Database, Snapshot
from fbreplay.records.formats import Field, Format, Type, lay_out, parse_descriptor
from fbreplay.records.tables import ForeignKey, Table, UniqueKey

_COLUMNS = """
    SELECT rf.RDB$FIELD_ID, TRIM(TRAILING FROM rf.RDB$FIELD_NAME), rf.RDB$FIELD_POSITION,
           COALESCE(c.RDB$COLLATION_ATTRIBUTES, 0), f.RDB$FIELD_TYPE, COALESCE(f.RDB$FIELD_SCALE, 0),
           f.RDB$FIELD_LENGTH, COALESCE(f.RDB$FIELD_SUB_TYPE, 0), COALESCE(f.RDB$CHARACTER_SET_ID, 0)
    FROM RDB$RELATION_FIELDS rf
    JOIN RDB$FIELDS f ON f.RDB$FIELD_NAME = rf.RDB$FIELD_SOURCE
    LEFT JOIN RDB$COLLATIONS c ON c.RDB$CHARACTER_SET_ID = f.RDB$CHARACTER_SET_ID
                              AND c.RDB$COLLATION_ID = COALESCE(rf.RDB$COLLATION_ID, f.RDB$COLLATION_ID, 0)
    WHERE rf.RDB$RELATION_NAME = ?"""
_SOURCES = """
    SELECT RDB$FIELD_ID, TRIM(TRAILING FROM RDB$FIELD_SOURCE), RDB$IDENTITY_TYPE = 0
    FROM RDB$RELATION_FIELDS WHERE RDB$RELATION_NAME = ?"""
_INDEXES = """
    SELECT TRIM(TRAILING FROM i.RDB$INDEX_NAME), TRIM(TRAILING FROM c.RDB$CONSTRAINT_NAME),
           c.RDB$CONSTRAINT_TYPE = 'PRIMARY KEY', i.RDB$EXPRESSION_BLR IS NULL {and_unconditional},
           TRIM(TRAILING FROM i.RDB$FOREIGN_KEY), TRIM(TRAILING FROM p.RDB$RELATION_NAME),
           TRIM(TRAILING FROM s.RDB$FIELD_NAME)
    FROM RDB$INDICES i
    LEFT JOIN RDB$RELATION_CONSTRAINTS c ON c.RDB$INDEX_NAME = i.RDB$INDEX_NAME
    LEFT JOIN RDB$INDICES p ON p.RDB$INDEX_NAME = i.RDB$FOREIGN_KEY
    LEFT JOIN RDB$INDEX_SEGMENTS s ON s.RDB$INDEX_NAME = i.RDB$INDEX_NAME
    WHERE i.RDB$RELATION_NAME = ? AND COALESCE(i.RDB$INDEX_INACTIVE, 0) = 0 AND {which}
    ORDER BY i.RDB$INDEX_ID, s.RDB$FIELD_POSITION"""
_DEPENDENCIES = """
    SELECT DISTINCT TRIM(TRAILING FROM RDB$FIELD_NAME) FROM RDB$DEPENDENCIES
    WHERE RDB$DEPENDENT_NAME = ? AND RDB$DEPENDED_ON_NAME = ? AND RDB$FIELD_NAME IS NOT NULL"""
_COMPUTED = """
    SELECT TRIM(TRAILING FROM rf.RDB$FIELD_NAME), TRIM(TRAILING FROM rf.RDB$FIELD_SOURCE)
    FROM RDB$RELATION_FIELDS rf JOIN RDB$FIELDS f ON f.RDB$FIELD_NAME = rf.RDB$FIELD_SOURCE
    WHERE rf.RDB$RELATION_NAME = ? AND f.RDB$COMPUTED_BLR IS NOT NULL"""
_TYPES_BY_BLR = {
    7: Type.SMALLINT,
    8: Type.INTEGER,
    10: Type.FLOAT,
    12: Type.DATE,
    13: Type.TIME,
    14: Type.CHAR,
    16: Type.BIGINT,
    23: Type.BOOLEAN,
    24: Type.DECFLOAT16,
    25: Type.DECFLOAT34,
    26: Type.INT128,
    27: Type.DOUBLE,
    28: Type.TIME_TZ,
    29: Type.TIMESTAMP_TZ,
    35: Type.TIMESTAMP,
    37: Type.VARCHAR,
    261: Type.BLOB,
}
_MAX_NAME = 63


class _Index(NamedTuple):
    """An index, as the system tables describe it."""

    key: UniqueKey
    target: str
    """For a foreign key, the index that it refers to, in the table `parent`."""
    parent: str


class _Regions(Mapping[int, str]):
    """Time zone names by id. Most tables never ask, and the engine needs ICU to answer."""

    def __init__(self, database: Database) -> None:
        self._database = database

    @cached_property
    def _names(self) -> dict[int, str]:
        return dict(self._database.query("SELECT RDB$TIME_ZONE_ID, TRIM(RDB$TIME_ZONE_NAME) FROM RDB$TIME_ZONES"))

    def __getitem__(self, id: int) -> str:
        return self._names[id]

    def __iter__(self) -> Iterator[int]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class Catalog:
    """A database's committed metadata. After a commit with DDL, make a new one."""

    def __init__(self, database: Database, none_codec: str = "utf-8") -> None:
        self.database = database
        self.regions = _Regions(database)
        self._none_codec = none_codec
        self._tables: dict[str, Table | None] = {}

    def table(self, name: str) -> Table | None:
        if name not in self._tables:
            with self.database.transaction() as snapshot:
                self._tables[name] = self._load(snapshot, name) if len(name) <= _MAX_NAME else None
        return self._tables[name]

    def tables(self) -> list[Table]:
        """All that store rows, system tables included."""
        sql = """SELECT TRIM(TRAILING FROM RDB$RELATION_NAME) FROM RDB$RELATIONS
                 WHERE RDB$VIEW_BLR IS NULL AND COALESCE(RDB$RELATION_TYPE, 0) <> 3 ORDER BY 1"""
        return [table for (name,) in self.database.query(sql) if (table := self.table(name))]

    @cached_property
    def sequences(self) -> set[str]:
        return {
            name for (name,) in self.database.query("SELECT TRIM(TRAILING FROM RDB$GENERATOR_NAME) FROM RDB$GENERATORS")
        }

    @cached_property
    def dialect(self) -> int:
        return int(self.database.value("SELECT MON$SQL_DIALECT FROM MON$DATABASE"))

    @cached_property
    def _has_partial_indexes(self) -> bool:
        sql = "SELECT 1 FROM RDB$RELATION_FIELDS WHERE RDB$RELATION_NAME = 'RDB$INDICES' AND RDB$FIELD_NAME = ?"
        return bool(self.database.value(sql, ["RDB$CONDITION_BLR"]))

    def _load(self, snapshot: Snapshot, name: str) -> Table | None:
        sql = """SELECT RDB$RELATION_ID, RDB$SYSTEM_FLAG, RDB$FORMAT,
                        COALESCE(RDB$RELATION_TYPE, 0) = 0 AND RDB$VIEW_BLR IS NULL
                 FROM RDB$RELATIONS WHERE RDB$RELATION_NAME = ?"""
        found = snapshot.query(sql, [name])
        if not found:
            return None
        ((relation, system, current, is_stored),) = found
        columns = snapshot.query(_COLUMNS, [name])
        if system == 1:
            fields = lay_out(declared_field(*column) for column in columns)
            return Table(name, (Format(0, fields, self.regions, self._none_codec),), system=True)
        names = {id: (column, position or 0) for id, column, position, *_ in columns}
        sql = "SELECT RDB$FORMAT, RDB$DESCRIPTOR FROM RDB$FORMATS WHERE RDB$RELATION_ID = ?"
        # After an ALTER TABLE that failed, two formats can have one number. The engine uses the last.
        descriptors = dict(snapshot.query(sql, [relation]))
        formats = tuple(
            Format(number, parse_descriptor(bytes(descriptor), names), self.regions, self._none_codec)
            for number, descriptor in sorted(descriptors.items(), reverse=True)
        )
        formats = _current_first(formats, current or 0)
        foreign = []
        for index in self._indexes(snapshot, name, "i.RDB$FOREIGN_KEY IS NOT NULL"):
            (target,) = (key for key in self._unique_keys(snapshot, index.parent) if key.index == index.target)
            foreign.append(ForeignKey(index.key.name, index.key.fields, index.parent, target))
        sources = snapshot.query(_SOURCES, [name])
        always = any(always for *_, always in sources)
        domains = {id: domain for id, domain, _ in sources}
        keys = self._unique_keys(snapshot, name)
        return Table(name, formats, keys, tuple(foreign), always_generated=always, domains=domains, is_stored=is_stored)

    def _unique_keys(self, snapshot: Snapshot, table: str) -> tuple[UniqueKey, ...]:
        return tuple(index.key for index in self._indexes(snapshot, table, "i.RDB$UNIQUE_FLAG = 1"))

    def _indexes(self, snapshot: Snapshot, table: str, which: str) -> Iterator[_Index]:
        columns = {name: (id, collation) for id, name, _, collation, *_ in snapshot.query(_COLUMNS, [table])}
        condition = "AND i.RDB$CONDITION_BLR IS NULL" if self._has_partial_indexes else ""
        rows = snapshot.query(_INDEXES.format(which=which, and_unconditional=condition), [table])
        for (index, constraint, primary, plain, target, parent), segments in groupby(rows, lambda row: row[:-1]):
            names = [segment[-1] for segment in segments if segment[-1]]
            parts = None
            if not plain:
                parts = len(names) or 1
                names += [name for name in _columns_read_by(snapshot, table, index) if name not in names]
            ids, collations = (tuple(columns[name][part] for name in names) for part in (0, 1))
            yield _Index(UniqueKey(index, constraint, ids, collations, bool(primary), plain, parts), target, parent)


def _current_first(formats: tuple[Format, ...], current: int) -> tuple[Format, ...]:
    """An ALTER TABLE that fails at its commit leaves a format behind, with a number above the current one.

    A server that has that format in its cache can still journal rows in it. So it stays, if its length is its own.
    """
    real = [format for format in formats if format.number <= current]
    lengths = {format.length for format in real}
    return (*real, *(format for format in formats if format.length not in lengths))


def _columns_read_by(snapshot: Snapshot, table: str, index: str) -> list[str]:
    """The stored columns under an index's expression and condition. A computed column is in no record image."""
    computed = dict(snapshot.query(_COMPUTED, [table]))
    seen = set[str]()
    readers = [index]
    while readers:
        names = {name for (name,) in snapshot.query(_DEPENDENCIES, [readers.pop(), table])} - seen
        readers += [computed[name] for name in names if name in computed]
        seen |= names
    return sorted(seen - computed.keys())


def declared_field(
    id: int, name: str, position: int, _: int, blr: int, scale: int, length: int, sub_type: int, charset: int
) -> Field:
    """From its row in RDB$FIELDS, for what is in no format: a system table's column, or an array's element."""
    type = _TYPES_BY_BLR[blr]
    if type in (Type.CHAR, Type.VARCHAR):
        return Field(id, name, position, type, 0, length + 2 * (type == Type.VARCHAR), charset, 0)
    return Field(id, name, position, type, charset if type == Type.BLOB else scale, length, sub_type, 0)
