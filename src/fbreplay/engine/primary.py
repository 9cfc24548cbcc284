"""The primary, which is only ever read."""

import uuid
from contextlib import ExitStack, closing
from dataclasses import dataclass

from firebird.driver.types import StateResult

from fbreplay.engine.catalog import Catalog
from fbreplay.engine.connection import Database, translated
from fbreplay.engine.login import Login
from fbreplay.engine.monitor import database_facts
from fbreplay.errors import RefusedError
from fbreplay.journal.segment import format_guid
from fbreplay.records import sql
from fbreplay.records.formats import BLOB_TYPES, TEXT_TYPES, Field, Format, Type


@dataclass(frozen=True, slots=True)
class CopiedRow:
    image: bytes
    blobs: dict[int, bytes]
    """By the low half of the ids that the image gives them."""


class Primary:
    """All rows come from one snapshot."""

    def __init__(self, login: Login, source: uuid.UUID, replica_path: str) -> None:
        with ExitStack() as exits:
            self.database = exits.enter_context(Database(login))
            facts = database_facts(self.database)
            if facts.guid != source:
                message = (
                    f"{login.dsn} is database {format_guid(facts.guid)}, but the journal is from {format_guid(source)}."
                )
                raise RefusedError(message, "Give --primary the database that writes this journal.")
            if facts.is_replica and facts.path == replica_path:
                raise RefusedError(f"{login.dsn} is the replica itself.", "Give --primary the primary.")
            self.snapshot = exits.enter_context(self.database.transaction())
            self.catalog = Catalog(self.database)
            self._exits = exits.pop_all()

    def close(self) -> None:
        self._exits.close()

    def copy_row(self, table: str, format: Format, condition: str) -> CopiedRow | None:
        """A row as an image in `format`, whose columns must have the primary's types.

        The bytes go straight from the fetched message into the image, so no conversion can change a value.
        """
        dialect, image, blobs = self.catalog.dialect, bytearray(format.length), {}
        source = f"FROM {sql.quote(table, dialect)} WHERE {condition}"
        columns = ", ".join(_raw_column(field, dialect) for field in format.fields)
        with translated(), closing(self.snapshot.manager.cursor()) as cursor:
            cursor.execute(f"SELECT {columns} {source}")
            if cursor._result.fetch_next(cursor._stmt._out_buffer) != StateResult.OK:
                return None
            message, items = cursor._stmt._out_buffer.raw, list(cursor._stmt._out_desc)
        first = min(field.offset for field in format.fields)
        image[:first] = b"\xff" * first
        for field, item in zip(format.fields, items, strict=True):
            if any(message[item.null_offset : item.null_offset + 2]):
                continue
            image[field.id >> 3] &= ~(1 << (field.id & 7))
            value = message[item.offset : item.offset + field.length]
            if field.type == Type.ARRAY:
                raise RefusedError(f"{table}.{field.name} is an array, which cannot be copied.", "Use --run-sql.")
            if field.type == Type.BLOB:
                # A cast alone yields the same blob, which the server transliterates as it is read. This makes a new one.
                raw = f"CAST('' AS BLOB SUB_TYPE 0) || CAST({sql.quote(field.name, dialect)} AS BLOB SUB_TYPE 0)"
                blobs[field.id + 1] = bytes(self.snapshot.query(f"SELECT {raw} {source}")[0][0])
                value = bytes(4) + (field.id + 1).to_bytes(4, "little")
            image[field.offset : field.offset + field.length] = value
        return CopiedRow(bytes(image), blobs)


def _raw_column(field: Field, dialect: int) -> str:
    name = sql.quote(field.name, dialect)
    if field.type in TEXT_TYPES:
        kind = f"VARCHAR({field.length - 2})" if field.type == Type.VARCHAR else f"CHAR({field.length})"
        return f"CAST({name} AS {kind} CHARACTER SET OCTETS)"
    return f"IIF({name} IS NULL, NULL, 1)" if field.type in BLOB_TYPES else name
