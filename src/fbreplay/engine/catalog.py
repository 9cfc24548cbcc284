"""Tables, formats and keys, read from the system tables when first needed."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

from fbreplay.engine.connection import Database, Snapshot
from fbreplay.records.formats import Field, Format, Type, lay_out, parse_defaults, parse_descriptor
from fbreplay.records.tables import Filler, ForeignKey, Table, UniqueKey

# Each of these queries has the table's name as its first column, and {name} for a condition on that name.
_RELATIONS = """
    SELECT TRIM(TRAILING FROM RDB$RELATION_NAME), RDB$SYSTEM_FLAG, RDB$FORMAT,
           COALESCE(RDB$RELATION_TYPE, 0) = 0 AND RDB$VIEW_BLR IS NULL
    FROM RDB$RELATIONS WHERE RDB$RELATION_NAME {name}"""
_FORMATS = """
    SELECT TRIM(TRAILING FROM r.RDB$RELATION_NAME), f.RDB$FORMAT, f.RDB$DESCRIPTOR
    FROM RDB$RELATIONS r LEFT JOIN RDB$FORMATS f ON f.RDB$RELATION_ID = r.RDB$RELATION_ID
    WHERE r.RDB$RELATION_NAME {name}"""
_COLUMNS = """
    SELECT TRIM(TRAILING FROM rf.RDB$RELATION_NAME),
           rf.RDB$FIELD_ID, TRIM(TRAILING FROM rf.RDB$FIELD_NAME), rf.RDB$FIELD_POSITION,
           COALESCE(c.RDB$COLLATION_ATTRIBUTES, 0), f.RDB$FIELD_TYPE, COALESCE(f.RDB$FIELD_SCALE, 0),
           f.RDB$FIELD_LENGTH, COALESCE(f.RDB$FIELD_SUB_TYPE, 0), COALESCE(f.RDB$CHARACTER_SET_ID, 0),
           TRIM(TRAILING FROM rf.RDB$FIELD_SOURCE), rf.RDB$IDENTITY_TYPE = 0
    FROM RDB$RELATION_FIELDS rf
    JOIN RDB$FIELDS f ON f.RDB$FIELD_NAME = rf.RDB$FIELD_SOURCE
    LEFT JOIN RDB$COLLATIONS c ON c.RDB$CHARACTER_SET_ID = f.RDB$CHARACTER_SET_ID
                              AND c.RDB$COLLATION_ID = COALESCE(rf.RDB$COLLATION_ID, f.RDB$COLLATION_ID, 0)
    WHERE rf.RDB$RELATION_NAME {name}"""
_INDEXES = """
    SELECT TRIM(TRAILING FROM i.RDB$RELATION_NAME),
           TRIM(TRAILING FROM i.RDB$INDEX_NAME), TRIM(TRAILING FROM c.RDB$CONSTRAINT_NAME),
           c.RDB$CONSTRAINT_TYPE = 'PRIMARY KEY', i.RDB$EXPRESSION_BLR IS NULL {and_unconditional},
           TRIM(TRAILING FROM i.RDB$FOREIGN_KEY), TRIM(TRAILING FROM p.RDB$RELATION_NAME), i.RDB$UNIQUE_FLAG = 1,
           TRIM(TRAILING FROM s.RDB$FIELD_NAME)
    FROM RDB$INDICES i
    LEFT JOIN RDB$RELATION_CONSTRAINTS c ON c.RDB$INDEX_NAME = i.RDB$INDEX_NAME
    LEFT JOIN RDB$INDICES p ON p.RDB$INDEX_NAME = i.RDB$FOREIGN_KEY
    LEFT JOIN RDB$INDEX_SEGMENTS s ON s.RDB$INDEX_NAME = i.RDB$INDEX_NAME
    WHERE i.RDB$RELATION_NAME {name} AND COALESCE(i.RDB$INDEX_INACTIVE, 0) = 0
      AND (i.RDB$FOREIGN_KEY IS NOT NULL OR i.RDB$UNIQUE_FLAG = 1)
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
_MANY_TABLES = 10


class _Index(NamedTuple):
    """An index, as the system tables describe it."""

    key: UniqueKey
    is_unique: bool
    target: str
    """For a foreign key, the index that it refers to, in the table `parent`."""
    parent: str


class _SystemRows:
    """What the queries above say of each table. With `for_all`, each query is made once, for all tables."""

    def __init__(self, snapshot: Snapshot, *, for_all: bool) -> None:
        self.snapshot = snapshot
        self._for_all = for_all
        self._known: dict[tuple[str, str | None], dict[str, list[tuple[Any, ...]]]] = {}

    def of(self, query: str, table: str) -> list[tuple[Any, ...]]:
        asked = query, None if self._for_all else table
        if asked not in self._known:
            condition, parameters = ("IS NOT NULL", []) if self._for_all else ("= ?", [table])
            by_table = self._known[asked] = {}
            for row in self.snapshot.query(query.format(name=condition), parameters):
                by_table.setdefault(row[0], []).append(row[1:])
        return self._known[asked].get(table.rstrip(" "), [])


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
            self.read([name])
        return self._tables[name]

    def read(self, names: Iterable[str]) -> None:
        """Read these tables now. Many take much less time together than one by one."""
        unknown = [name for name in names if name not in self._tables]
        if unknown:
            with self.database.transaction() as snapshot:
                rows = _SystemRows(snapshot, for_all=len(unknown) >= _MANY_TABLES)
                for name in unknown:
                    self._tables[name] = self._load(rows, name) if len(name) <= _MAX_NAME else None

    def tables(self) -> list[Table]:
        """All that store rows, system tables included."""
        sql = """SELECT TRIM(TRAILING FROM RDB$RELATION_NAME) FROM RDB$RELATIONS
                 WHERE RDB$VIEW_BLR IS NULL AND COALESCE(RDB$RELATION_TYPE, 0) <> 3 ORDER BY 1"""
        names = [name for (name,) in self.database.query(sql)]
        self.read(names)
        return list(filter(None, map(self.table, names)))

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

    def _load(self, rows: _SystemRows, name: str) -> Table | None:
        found = rows.of(_RELATIONS, name)
        if not found:
            return None
        ((system, current, is_stored),) = found
        columns = rows.of(_COLUMNS, name)
        if system == 1:
            fields = lay_out(declared_field(*column[:-2]) for column in columns)
            return Table(name, (Format(0, fields, self.regions, self._none_codec),), system=True)
        names = {id: (column, position or 0) for id, column, position, *_ in columns}
        # After an ALTER TABLE that failed, two formats can have one number. The engine uses the last.
        descriptors = {number: descriptor for number, descriptor in rows.of(_FORMATS, name) if number is not None}
        formats = tuple(
            Format(number, parse_descriptor(bytes(descriptor), names), self.regions, self._none_codec)
            for number, descriptor in sorted(descriptors.items(), reverse=True)
        )
        formats = _current_first(formats, current or 0)
        indexes = list(self._indexes(rows, name))
        foreign = []
        for index in (index for index in indexes if index.target):
            (target,) = (each.key for each in self._indexes(rows, index.parent) if each.key.index == index.target)
            foreign.append(ForeignKey(index.key.name, index.key.fields, index.parent, target))
        always = any(always for *_, always in columns)
        domains = {id: domain for id, *_, domain, _ in columns}
        keys = tuple(index.key for index in indexes if index.is_unique)
        return Table(
            name,
            formats,
            keys,
            tuple(foreign),
            always_generated=always,
            domains=domains,
            is_stored=is_stored,
            fillers=_fillers(formats, descriptors),
        )

    def _indexes(self, rows: _SystemRows, table: str) -> Iterator[_Index]:
        """The unique ones, and those of foreign keys."""
        columns = {name: (id, collation) for id, name, _, collation, *_ in rows.of(_COLUMNS, table)}
        condition = "AND i.RDB$CONDITION_BLR IS NULL" if self._has_partial_indexes else ""
        found = rows.of(_INDEXES.replace("{and_unconditional}", condition), table)
        for (index, constraint, primary, plain, target, parent, unique), segments in groupby(found, lambda r: r[:-1]):
            names = [segment[-1] for segment in segments if segment[-1]]
            parts = None
            if not plain:
                parts = len(names) or 1
                names += [name for name in _columns_read_by(rows.snapshot, table, index) if name not in names]
            ids, collations = (tuple(columns[name][part] for name in names) for part in (0, 1))
            key = UniqueKey(index, constraint, ids, collations, bool(primary), plain, parts)
            yield _Index(key, bool(unique), target, parent)


def _current_first(formats: tuple[Format, ...], current: int) -> tuple[Format, ...]:
    """An ALTER TABLE that fails at its commit leaves a format behind, with a number above the current one.

    A server that has that format in its cache can still journal rows in it. So it stays, if its length is its own.
    """
    real = [format for format in formats if format.number <= current]
    lengths = {format.length for format in real}
    return (*real, *(format for format in formats if format.length not in lengths))


def _fillers(formats: Iterable[Format], descriptors: Mapping[int, bytes]) -> dict[int, Filler]:
    """A column's filler is in the first format that has the column."""
    found: dict[int, Filler] = {}
    older = set[int]()
    for format in sorted(formats, key=lambda format: format.number):
        if new := format.by_id.keys() - older:
            found |= {id: each for id, each in parse_defaults(bytes(descriptors[format.number])).items() if id in new}
            older |= new
    return found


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
