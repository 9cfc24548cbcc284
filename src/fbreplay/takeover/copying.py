"""Whole copies of rows, with their blobs, as the open replica transaction sees them."""

import struct
from dataclasses import dataclass, replace

from fbreplay import sql
from fbreplay.engine import images
from fbreplay.engine.catalog import Catalog
from fbreplay.engine.failures import NO_PRIVILEGE, ConnectionLostError, EngineError
from fbreplay.engine.images import CopiedRow
from fbreplay.journal import operations as op
from fbreplay.journal.operations import Row
from fbreplay.records.formats import BLOB_TYPES, TEXT_TYPES, Field, Type
from fbreplay.records.tables import Table
from fbreplay.takeover import readback
from fbreplay.takeover.channel import NUMBER, Channel, held_blob
from fbreplay.takeover.lookup import RowLookup

_FLOATS: dict[int, str] = {Type.FLOAT: "<f", Type.DOUBLE: "<d"}
_BLOB_SLICE = 60_000


class NoExactCopyError(Exception):
    """A row cannot be copied exactly, so it must be left as it is."""

    def __init__(self, table: str) -> None:
        super().__init__(
            f"fbreplay cannot make an exact copy of the replica's {table} row, so it does not replace or delete that "
            "row. If an earlier transaction of this run wrote the row, run `fbreplay apply --batch-size 1`."
        )


@dataclass(frozen=True, slots=True)
class FoundRow:
    """A row of the replica, in its table's newest format."""

    table: Table
    place: bytes
    """Its RDB$DB_KEY."""
    copy: CopiedRow

    @property
    def as_insert(self) -> Row:
        return as_insert(self.table.name, self.copy)


def as_insert(table: str, row: CopiedRow) -> Row:
    blobs = tuple(held_blob(0, low, content) for low, content in row.blobs.items())
    return Row(op.INSERT, NUMBER, 0, table, b"", row.image, blobs)


class RowCopier:
    """Copies rows out of the replica's open transaction."""

    def __init__(self, channel: Channel, catalog: Catalog, lookup: RowLookup) -> None:
        self._channel = channel
        self._catalog = catalog
        self._lookup = lookup

    def copy(self, table: Table, condition: str) -> FoundRow | None:
        """The first row that meets the condition. Raises NoExactCopyError."""
        source = sql.quote(table.name, self._catalog.dialect)
        found = "HEX_ENCODE(CAST(RDB$DB_KEY AS BINARY(8))) || ' ' || RDB$RECORD_VERSION"
        answer = self._channel.evaluate(f"(SELECT FIRST 1 {found} FROM {source} WHERE {condition})")
        if answer is None:
            return None
        key, version = answer.split()
        place = bytes.fromhex(key)
        copy = self._committed_row(table, place, int(version)) or self._through_text(table, place)
        return FoundRow(table, place, copy)

    def _committed_row(self, table: Table, place: bytes, version: int) -> CopiedRow | None:
        """None if the open transaction has written the row, or this user may not read the table."""
        condition = f"{images.at_place(place)} AND RDB$RECORD_VERSION = {version:d}"
        try:
            with self._channel.database.transaction() as snapshot:
                return images.copy_row(snapshot, table.name, table.formats[0], condition, self._catalog.dialect)
        except EngineError as error:
            if NO_PRIVILEGE.intersection(error.codes):
                return None
            raise

    def _through_text(self, table: Table, place: bytes) -> CopiedRow:
        """The replicator's transaction gives back only text. So build the row again, and compare it with its model."""
        rows = f"FROM {sql.quote(table.name, self._catalog.dialect)} WHERE {images.at_place(place)}"
        try:
            image = self._image(table, rows)
            fields = (field for field in table.formats[0].blobs if not field.is_null(image))
            copy = CopiedRow(image, {field.id + 1: self._blob(field, rows) for field in fields})
            target = self._lookup.target(as_insert(table.name, copy), image)
            is_exact = target and self._lookup.exists(target, f"{images.at_place(place)} AND {target.equal}")
        except ConnectionLostError:
            raise
        except (EngineError, ValueError):
            is_exact = False
        if not is_exact:
            raise NoExactCopyError(table.name)
        return copy

    def _image(self, table: Table, rows: str) -> bytes:
        format = table.formats[0]
        dialect = self._catalog.dialect
        # A FLOAT's own text has a digit too few.
        widened = tuple(replace(f, type=Type.DOUBLE) if f.type == Type.FLOAT else f for f in format.fields)
        text = self._channel.evaluate_long(
            f"(SELECT {readback.as_text(replace(format, fields=widened), dialect)} {rows})"
        )
        cells = list(zip(format.fields, readback.cells(text), strict=True))
        values = [self._expression(table, field, cell) for field, cell in cells]
        with self._channel.database.transaction() as snapshot:
            image = bytearray(images.image_of_values(snapshot, format, values))
        for field, cell in cells:
            if cell is not None and field.type in _FLOATS:  # no SQL expression gives a NaN or an infinity
                struct.pack_into(_FLOATS[field.type], image, field.offset, float(cell))
        return bytes(image)

    def _expression(self, table: Table, field: Field, cell: str | None) -> str:
        dialect = self._catalog.dialect
        if cell is None:
            return "NULL"
        if field.type in TEXT_TYPES:
            return f"x'{bytes.fromhex(cell).hex()}'"
        if field.type in BLOB_TYPES:
            return "1"
        text = "0" if field.type in _FLOATS else cell
        column = f"{sql.quote(table.name, dialect)}.{sql.quote(field.name, dialect)}"
        return f"CAST({sql.string(text)} AS TYPE OF COLUMN {column})"

    def _blob(self, field: Field, rows: str) -> bytes:
        content = images.blob_content(sql.quote(field.name, self._catalog.dialect))
        length = int(self._channel.evaluate(f"(SELECT OCTET_LENGTH({content}) {rows})") or 0)
        slices = (
            f"(SELECT HEX_ENCODE(SUBSTRING({content} FROM {start + 1} FOR {_BLOB_SLICE})) {rows})"
            for start in range(0, length, _BLOB_SLICE)
        )
        return b"".join(bytes.fromhex(self._channel.evaluate_long(each)) for each in slices)
