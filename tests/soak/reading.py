"""Reads all of a database exactly. No query has a condition or an order, so none can use a table's index."""

import struct
from collections import Counter, defaultdict
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from firebird.driver import TPB, Connection, DatabaseError, Isolation, TraAccessMode

from lab import sql
from soak.schema import TAG

_SNAPSHOT = TPB(isolation=Isolation.SNAPSHOT, access_mode=TraAccessMode.READ)
_ARRAY = struct.Struct("<40x3i")

# Values of RDB$FIELD_TYPE
_INTEGERS = (7, 8, 16, 26)
_FLOATS = (10, 27)
_TEXTS = (14, 37)
_BLOB = 261

_COLUMNS = """SELECT LIST(TRIM(C.RDB$RELATION_NAME) || ' ' || TRIM(C.RDB$FIELD_NAME) || ' ' || C.RDB$FIELD_ID || ' '
                  || F.RDB$FIELD_TYPE || ' ' || F.RDB$FIELD_LENGTH || ' ' || F.RDB$FIELD_SCALE || ' '
                  || COALESCE(F.RDB$DIMENSIONS, 0), ';')
              FROM RDB$RELATION_FIELDS C JOIN RDB$FIELDS F ON F.RDB$FIELD_NAME = C.RDB$FIELD_SOURCE
              WHERE C.RDB$SYSTEM_FLAG = 0"""
_CATALOG = """EXECUTE BLOCK RETURNS (LINES BLOB SUB_TYPE TEXT) AS
    DECLARE DRAWN BIGINT;
    BEGIN
      SELECT LIST(LINE, ';') FROM (
        SELECT 'table ' || TRIM(RDB$RELATION_NAME) || ' format ' || RDB$FORMAT
          FROM RDB$RELATIONS WHERE RDB$SYSTEM_FLAG = 0
        UNION ALL SELECT 'index ' || TRIM(RDB$INDEX_NAME) || ' inactive ' || COALESCE(RDB$INDEX_INACTIVE, 0)
          FROM RDB$INDICES WHERE RDB$SYSTEM_FLAG = 0
        UNION ALL SELECT 'constraint ' || TRIM(RDB$CONSTRAINT_NAME) FROM RDB$RELATION_CONSTRAINTS
        UNION ALL SELECT 'trigger ' || TRIM(RDB$TRIGGER_NAME) || ' inactive ' || COALESCE(RDB$TRIGGER_INACTIVE, 0)
          FROM RDB$TRIGGERS
        UNION ALL SELECT 'exception ' || TRIM(RDB$EXCEPTION_NAME) || ' ' || RDB$MESSAGE FROM RDB$EXCEPTIONS
        UNION ALL SELECT 'replication sequence ' || RDB$GET_CONTEXT('SYSTEM', 'REPLICATION_SEQUENCE')
          FROM RDB$DATABASE
      ) ALL_LINES (LINE) INTO LINES;
      FOR SELECT TRIM(RDB$GENERATOR_NAME) NAME FROM RDB$GENERATORS AS CURSOR G DO
      BEGIN
        EXECUTE STATEMENT 'SELECT GEN_ID(' || G.NAME || ', 0) FROM RDB$DATABASE' INTO DRAWN;
        LINES = LINES || ';sequence ' || G.NAME || ' at ' || DRAWN;
      END
      SUSPEND;
    END"""


class Field(NamedTuple):
    """A column as the catalog has it."""

    table: str
    name: str
    id: int
    type: int
    length: int
    scale: int
    dimensions: int

    @property
    def is_blob(self) -> bool:
        """An array is stored and journalled as a blob is."""
        return self.type == _BLOB or self.dimensions > 0


class Row(NamedTuple):
    """Values are `NAME=text`. NULLs are left out, so adding a column changes no row."""

    table: str
    tag: str | None
    values: tuple[str, ...]
    blobs: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.table}({', '.join(self.values + self.blobs)})"


Rows = Counter[Row]


@dataclass(frozen=True)
class Contents:
    fields: frozenset[Field]
    rows: Rows


class UnreadableError(Exception):
    """The engine cannot return a row that it has stored."""


class Reader:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        connection.main_transaction.default_tpb = _SNAPSHOT.get_buffer()

    def fields(self) -> frozenset[Field]:
        words = [line.split() for line in self._lines(_COLUMNS)]
        return frozenset(Field(table, name, *map(int, numbers)) for table, name, *numbers in words)

    def contents(self, fields: frozenset[Field]) -> Contents:
        tables = defaultdict(list)
        for field in sorted(fields):
            tables[field.table].append(field)
        selects = " UNION ALL ".join(map(_select, tables.values()))
        try:
            lines = self._lines(f"SELECT LIST(LINE, ';') FROM ({selects}) LINES (LINE)")
        except DatabaseError as error:
            if error.sqlstate.startswith("08"):  # the connection is lost
                raise
            raise UnreadableError(str(error)) from None
        rows = Rows()
        for line in lines:
            table, *texts = line.split("|")
            rows[_row(tables[table], texts)] += 1
        return Contents(fields, rows)

    def catalog(self) -> frozenset[str]:
        """The other metadata, every sequence's value, and REPLICATION_SEQUENCE."""
        return frozenset(self._lines(_CATALOG))

    def _lines(self, query: str) -> list[str]:
        """Each query returns one text, which is much quicker than fetching rows."""
        try:
            ((text,),) = sql.query(self._connection, query)
        finally:
            self._connection.commit()
        return text.split(";") if text else []


def _select(fields: list[Field]) -> str:
    texts = [f"COALESCE(CAST({_as_text(field)} AS VARCHAR(120) CHARACTER SET ASCII), '')" for field in fields]
    line = " || '|' || ".join([f"'{fields[0].table}'", *texts])
    return f"SELECT {line} FROM {fields[0].table}"


def _as_text(field: Field) -> str:
    name = field.name
    if field.dimensions:  # a replica cannot read single elements; the bytes are a header, then the elements
        return f"HEX_ENCODE(CAST(CAST({name} AS BLOB SUB_TYPE BINARY) AS VARBINARY(60)))"
    if field.type in _FLOATS:
        return f"CAST(CAST({name} AS DOUBLE PRECISION) AS DECFLOAT(34))"  # 17 digits; a cast to text gives 16
    if field.type in _TEXTS:
        octets = f"CAST({name} AS VARBINARY({field.length}))"
    elif field.type == _BLOB:
        octets = f"CAST({name} AS BLOB SUB_TYPE BINARY)"
    else:
        return name
    start = f"HEX_ENCODE(CAST(SUBSTRING({octets} FROM 1 FOR 12) AS VARBINARY(12)))"
    return f"{start} || ' ' || OCTET_LENGTH({name}) || ' ' || HEX_ENCODE(CRYPT_HASH({octets} USING MD5))"


def _row(fields: list[Field], texts: list[str]) -> Row:
    present = {field: _shown(field, text) for field, text in zip(fields, texts, strict=True) if text}
    tag = next((text for field, text in present.items() if field.name == TAG), None)
    values = tuple(f"{field.name}={text}" for field, text in present.items() if not field.is_blob)
    blobs = tuple(f"{field.name}={text}" for field, text in present.items() if field.is_blob)
    return Row(fields[0].table, tag, values, blobs)


def _shown(field: Field, text: str) -> str:
    if field.dimensions:
        return str(list(_ARRAY.unpack(bytes.fromhex(text))))
    if field.type in _INTEGERS and field.scale:
        return f"{Decimal(text).normalize():f}"  # a wider scale changes no value
    if field.type in _FLOATS:
        return repr(float(text))
    if field.type not in (*_TEXTS, _BLOB):
        return text
    start, length, digest = text.split(" ")
    shown = repr(bytes.fromhex(start))[1:]
    if len(start) == 2 * int(length):
        return shown
    return f"{shown}... {length} bytes {digest}"
