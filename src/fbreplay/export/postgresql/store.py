"""What an export keeps in the target beside the rows: its position, and a record of each table that it made."""

import hashlib
import json
import re
import zlib
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from fbreplay.errors import InputError, RefusedError, UnavailableError
from fbreplay.export import offsets
from fbreplay.export.offsets import Offsets
from fbreplay.export.postgresql.connection import Connection
from fbreplay.polling import until
from fbreplay.records.formats import Field
from fbreplay.sql import quote

VERSION = 1
_PLACE = "fbreplay_offsets"
_TABLES = "fbreplay_tables"
_NEEDS_NO_QUOTES = re.compile(r"[A-Z][A-Z0-9_$]*")
_LONGEST_NAME = 63
_SYSTEM_COLUMNS = ("ctid", "xmin", "xmax", "cmin", "cmax", "tableoid")
_LOCK_WAIT = 10
"""The server needs a moment to notice that a killed export has gone."""


@dataclass(slots=True)
class Column:
    """A column in the target."""

    name: str
    type: str
    source: Field
    """The primary's column, under its name there."""


@dataclass(slots=True)
class CopiedTable:
    """A table in the target."""

    source: str
    name: str
    rules: str
    format: int
    """The primary's newest format that it has followed."""
    since: int
    """The primary's transaction at which the copy began."""
    columns: dict[int, Column] = field(default_factory=dict)
    """By the primary's field id."""
    indexed: list[int] = field(default_factory=list)
    """The columns by which its rows are found."""
    primary_key: str | None = None
    """The name on the primary, if those columns are the primary key."""

    @property
    def index_name(self) -> str:
        return f"fbreplay_{hashlib.sha256(self.name.encode()).hexdigest()[:16]}"

    def names(self, ids: list[int]) -> list[str]:
        return [quote(self.columns[id].name) for id in ids]

    @classmethod
    def from_json(cls, item: dict[str, Any]) -> Self:
        columns = {
            int(id): Column(each["name"], each["type"], Field(**each["source"])) for id, each in item["columns"].items()
        }
        return replace(cls(**item), columns=columns)


def target_name(name: str, of_table: str | None = None) -> str:
    """Of a table, or of a column of a table."""
    found = name.lower() if _NEEDS_NO_QUOTES.fullmatch(name) else name
    what = f"Column {name} of {of_table}" if of_table else f"Table {name}"
    hint = "Give it another name with --rules."
    if len(found.encode()) > _LONGEST_NAME:
        raise InputError(f"{what} has a name of over {_LONGEST_NAME} bytes, which PostgreSQL would cut.", hint)
    if found in (_SYSTEM_COLUMNS if of_table else (_PLACE, _TABLES)):
        raise InputError(f"{what} has a name that is reserved in the target.", hint)
    return found


class Store:
    """One schema of the target, which one export at a time may use."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        ((schema,),) = connection.rows("SELECT current_schema()")
        if schema is None:
            hint = "Create the schema that the search path names, and grant this user USAGE and CREATE on it."
            raise InputError("PostgreSQL has no schema on this connection's search path.", hint)
        self.schema: str = schema
        self._lock()
        connection.commit()  # what follows must see the last commit of the export that had the lock
        self.tables: dict[str, CopiedTable] = {}
        self.offsets = Offsets("postgresql")
        if self.exists(_PLACE):
            self._load()
        else:
            connection.run(f"CREATE TABLE {self.qualified(_PLACE)} (id integer PRIMARY KEY, content json NOT NULL)")
            connection.run(f"CREATE TABLE {self.qualified(_TABLES)} (id text PRIMARY KEY, content json NOT NULL)")

    def qualified(self, table: str) -> str:
        return f"{quote(self.schema)}.{quote(table)}"

    def exists(self, table: str) -> bool:
        return bool(self._connection.rows("SELECT to_regclass(%s) IS NOT NULL", self.qualified(table))[0][0])

    def save_offsets(self, place: Offsets) -> None:
        self._put(_PLACE, 1, place.to_json())

    def save_table(self, table: CopiedTable) -> None:
        self.tables[table.source] = table
        self._put(_TABLES, table.source, {"version": VERSION, "table": asdict(table)})

    def forget_table(self, table: CopiedTable) -> None:
        del self.tables[table.source]
        self._connection.run(
            f"DELETE FROM {self.qualified(_TABLES)} WHERE id = {self._connection.literal(table.source)}"
        )

    def _put(self, table: str, id: object, content: dict[str, Any]) -> None:
        values = ", ".join(map(self._connection.literal, (str(id), json.dumps(content))))
        self._connection.run(
            f"INSERT INTO {self.qualified(table)} VALUES ({values}) "
            "ON CONFLICT (id) DO UPDATE SET content = excluded.content"
        )

    def _lock(self) -> None:
        number = zlib.crc32(b"fbreplay") << 31 ^ zlib.crc32(self.schema.encode())

        def is_taken() -> bool:
            return bool(self._connection.rows(f"SELECT pg_try_advisory_lock({number})")[0][0])

        if not until(is_taken, _LOCK_WAIT):
            raise UnavailableError(
                f"Another export is writing to schema {self.schema} of this PostgreSQL database.",
                "Stop the other export, or give each export its own schema. If it is gone, end its session, whose "
                "application_name is fbreplay.",
            )

    def _load(self) -> None:
        try:
            for content in self._contents(_PLACE, offsets.VERSION):
                self.offsets = Offsets.from_json(content)
            for content in self._contents(_TABLES, VERSION):
                table = CopiedTable.from_json(content["table"])
                self.tables[table.source] = table
            if self.tables and not self.offsets.guid:
                raise ValueError("the position is gone")
        except (KeyError, TypeError, ValueError, AttributeError):
            raise RefusedError(
                f"{_PLACE} or {_TABLES} in schema {self.schema} is not as fbreplay wrote it.",
                "Restore the target from a backup. Or start again in an empty schema, with --snapshot.",
            ) from None

    def _contents(self, table: str, version: int) -> list[dict[str, Any]]:
        found = [content for (content,) in self._connection.rows(f"SELECT content FROM {self.qualified(table)}")]
        if any(content["version"] > version for content in found):
            raise InputError(f"A later fbreplay has written {table} in schema {self.schema}.", "Upgrade fbreplay.")
        return found
