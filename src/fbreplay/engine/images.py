"""Rows read from a database as record images, ready for the replicator."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import Any

from firebird.driver.types import StateResult

from fbreplay import sql
from fbreplay.engine.connection import Snapshot, translated
from fbreplay.records.formats import BLOB_TYPES, TEXT_TYPES, Field, Format, Type

_LONGEST_VARCHAR = 32_765


@dataclass(frozen=True, slots=True)
class CopiedRow:
    """A row that was read from a database, as a record image with the content of its blobs."""

    image: bytes
    blobs: dict[int, bytes]
    """By the low half of the ids that the image gives them."""


def at_place(place: bytes) -> str:
    """The condition for the row with this RDB$DB_KEY."""
    return f"RDB$DB_KEY = x'{place.hex()}'"


def at_places(quoted_table: str, places: Iterable[bytes]) -> str:
    """What follows FROM for up to 200 rows with these RDB$DB_KEYs. For a long OR, the engine would read all rows."""
    listed = " UNION ALL ".join(f"SELECT x'{place.hex()}' AS FBREPLAY$K FROM RDB$DATABASE" for place in places)
    return f"({listed}) FBREPLAY$P JOIN {quoted_table} ON {quoted_table}.RDB$DB_KEY = FBREPLAY$K"


def stream(snapshot: Snapshot, query: str) -> Generator[bytes, None, None]:
    """The values of a query's one VARBINARY column, which is never NULL. The driver's own conversion is slow."""
    with snapshot.cursor() as cursor:
        cursor.execute(query)
        fetch = cursor._result.fetch_next
        buffer = cursor._stmt._out_buffer
        start = cursor._stmt._out_desc[0].offset + 2
        while fetch(buffer) == StateResult.OK:
            yield buffer[start : start + int.from_bytes(buffer[start - 2 : start], "little")]


def read_images(snapshot: Snapshot, table: str, format: Format, condition: str, dialect: int) -> dict[bytes, bytes]:
    """Images in `format`, whose columns must have this database's types, by RDB$DB_KEY."""
    rows = f"{sql.quote(table, dialect)} WHERE {condition}"
    return {place: image for place, _, image in scan_images(snapshot, rows, format, dialect)}


def scan_images(
    snapshot: Snapshot, rows: str, format: Format, dialect: int, *, blob_ids: bool = False
) -> Generator[tuple[bytes, int, bytes], None, None]:
    """The RDB$DB_KEY, the record version and the image of each of `rows`, which is what follows FROM.

    The bytes go straight from the fetched message into the image, so no conversion can change a value.
    With `blob_ids`, an image has the ids under which this snapshot can open its blobs.
    """
    value = _raw_value_or_id if blob_ids else _raw_value
    columns = ", ".join(value(field, sql.quote(field.name, dialect)) for field in format.fields)
    with translated(), snapshot.cursor() as cursor:
        cursor.execute(f"SELECT RDB$DB_KEY, RDB$RECORD_VERSION, {columns} FROM {rows}")
        place, version, *items = cursor._stmt._out_desc
        while cursor._result.fetch_next(cursor._stmt._out_buffer) == StateResult.OK:
            message = cursor._stmt._out_buffer.raw
            number = int.from_bytes(message[version.offset : version.offset + version.length], "little")
            image = _image(format, message, items, blob_ids=blob_ids)
            yield message[place.offset : place.offset + place.length], number, image


def copy_row(snapshot: Snapshot, table: str, format: Format, condition: str, dialect: int) -> CopiedRow | None:
    """The first row that meets the condition, with its blobs."""
    found = read_images(snapshot, table, format, f"{condition} ROWS 1", dialect)
    if not found:
        return None
    ((place, image),) = found.items()
    blobs = {}
    for field in format.blobs:
        if field.is_null(image):
            continue
        content = blob_content(sql.quote(field.name, dialect))
        query = f"SELECT {content} FROM {sql.quote(table, dialect)} WHERE {at_place(place)}"
        blobs[field.id + 1] = bytes(snapshot.query(query)[0][0])
    return CopiedRow(image, blobs)


def blob_content(column: str) -> str:
    """An expression for a blob's bytes. A cast alone gives the same blob, which is transliterated as it is read."""
    return f"CAST('' AS BLOB SUB_TYPE 0) || CAST({column} AS BLOB SUB_TYPE 0)"


def image_of_values(snapshot: Snapshot, format: Format, values: list[str]) -> bytes:
    """An image with the values of these expressions, one for each field. All but text must have the field's type."""
    columns = ", ".join(map(_raw_value, format.fields, values))
    with translated(), snapshot.cursor() as cursor:
        cursor.execute(f"SELECT {columns} FROM RDB$DATABASE")
        cursor._result.fetch_next(cursor._stmt._out_buffer)
        return _image(format, cursor._stmt._out_buffer.raw, cursor._stmt._out_desc)


def _image(format: Format, message: bytes, items: list[Any], *, blob_ids: bool = False) -> bytes:
    image = bytearray(format.length)
    first = min(field.offset for field in format.fields)
    image[:first] = b"\xff" * first
    for field, item in zip(format.fields, items, strict=True):
        if any(message[item.null_offset : item.null_offset + 2]):
            continue
        image[field.id >> 3] &= ~(1 << (field.id & 7))
        if field.type in BLOB_TYPES and not blob_ids:
            value = bytes(4) + (field.id + 1).to_bytes(4, "little")
        elif field.type == Type.CHAR and field.length <= _LONGEST_VARCHAR:
            start = item.offset + 2
            value = message[start : start + int.from_bytes(message[item.offset : start], "little")].ljust(field.length)
        else:
            value = message[item.offset : item.offset + field.length]
        image[field.offset : field.offset + field.length] = value
    return bytes(image)


def _raw_value_or_id(field: Field, name: str) -> str:
    """For a text blob in another character set than the connection's, the engine would make a converted copy."""
    if field.type == Type.BLOB:
        return f"CAST({name} AS BLOB SUB_TYPE 0)"
    return name if field.type == Type.ARRAY else _raw_value(field, name)


def _raw_value(field: Field, name: str) -> str:
    if field.type in TEXT_TYPES:
        # A multi-byte CHAR is read without its spare blanks, and a cast to CHAR would put zeros in their place.
        length = field.length - 2 * (field.type == Type.VARCHAR)
        return f"CAST({name} AS {'VARCHAR' if length <= _LONGEST_VARCHAR else 'CHAR'}({length}) CHARACTER SET OCTETS)"
    return f"IIF({name} IS NULL, NULL, 1)" if field.type in BLOB_TYPES else name
