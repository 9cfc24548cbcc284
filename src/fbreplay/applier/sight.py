"""Looks at rows as the open replica transaction has left them, which no other connection can do."""

import hashlib
from dataclasses import dataclass
from decimal import Decimal

from fbreplay.applier.indexes import ComputedKeys
from fbreplay.applier.keyless import same_row
from fbreplay.applier.takeover import Takeover
from fbreplay.journal.operations import BlobPart, Row, pieces
from fbreplay.records import charsets, sql
from fbreplay.records.formats import BLOB_TYPES, INTEGER_TYPES, TEXT_TYPES, Field, Format, Type
from fbreplay.records.tables import Table
from fbreplay.records.values import JsonValue, row_to_json, to_json

_LONGEST_HEX = 8_000


@dataclass(frozen=True, slots=True)
class Target:
    """One image of a change, and the SQL that finds its row."""

    table: Table
    format: Format
    image: bytes
    source: str
    """The table's quoted name."""
    key: dict[str, JsonValue]
    by_key: str
    equal: str
    """Holds for a row with the image's values, and with those of its blobs that the change carries."""
    keyless: bool


@dataclass(frozen=True, slots=True)
class Seen:
    equal: bool
    version: int
    """The transaction that last wrote the row."""


def finder(target: Target) -> str:
    """An expression for `read_seen`. Of several rows with a NULL key, an equal one counts."""
    found = f"IIF({target.equal}, 'Y', 'N') || RDB$RECORD_VERSION"
    return f"(SELECT MAX({found}) FROM {target.source} WHERE {target.by_key})"


def read_seen(answer: str | None) -> Seen | None:
    return Seen(answer[0] == "Y", int(answer[1:])) if answer else None


class Sight:
    def __init__(self, takeover: Takeover) -> None:
        self._takeover, self._computed = takeover, ComputedKeys(takeover)

    def target(self, row: Row, image: bytes) -> Target | None:
        """None for a system table, and where the engine itself will say that the table or the format is missing."""
        table, dialect = self._takeover.catalog.table(row.table), self._takeover.catalog.dialect
        format = table.format_of(image) if table and not table.system else None
        if not (table and format):
            return None
        blobs = self._blobs(row, format, table.formats[0], image)
        equal = " AND ".join([same_row(format, table.formats[0], image, dialect)[0], *blobs])
        ids = [id for id in table.identity.fields if id in format.by_id] if table.identity else []
        values = format.extractor(ids)(image)
        keyless = not ids or any(value is None for value in values)
        key = {format.by_id[id].name: to_json(value) for id, value in zip(ids, values, strict=True)}
        by_key = sql.matching(format, image, ids, dialect) if ids else equal
        return Target(table, format, image, sql.quote(table.name, dialect), key, by_key, equal, keyless)

    def _blobs(self, row: Row, format: Format, newest: Format, image: bytes) -> list[str]:
        carried: dict[object, list[BlobPart]] = {}
        for part in row.blobs:
            carried.setdefault((part.high, part.low), []).append(part)
        values, terms = format.decode(image) if carried else {}, []
        for field in format.fields:
            if field.type == Type.BLOB and values.get(field.name) in carried and field.id in newest.by_id:
                digest = hashlib.sha256()
                for part in carried[values[field.name]]:
                    for _, piece in pieces(self._takeover.channel.read_blob(part)):
                        digest.update(piece)
                name = sql.quote(field.name, self._takeover.catalog.dialect)
                terms.append(f"CRYPT_HASH({name} USING SHA256) = x'{digest.hexdigest()}'")
        return terms

    def find(self, target: Target) -> Seen | None:
        return read_seen(self._takeover.channel.evaluate(finder(target)))

    def count(self, target: Target, condition: str) -> int:
        return int(self._takeover.channel.evaluate(f"(SELECT COUNT(*) FROM {target.source} WHERE {condition})") or 0)

    def holder(self, target: Target) -> tuple[dict[str, JsonValue], str] | None:
        """The first unique key in which some row has this image's value: that value, and its condition."""
        table, format, dialect = target.table, target.format, self._takeover.catalog.dialect
        present = {index for index, _ in self._takeover.keys.unique(table.name, target.image)}
        for key in sorted(table.unique_keys, key=lambda key: key is not table.identity):
            condition = None if key.plain else self._computed.condition(table, key, format, target.image)
            if key.plain and key.index in present:
                condition = sql.matching(format, target.image, key.fields, dialect)
            if condition and self._takeover.channel.exists(target.source, condition):
                values = format.extractor(key.fields)(target.image)
                return row_to_json(dict(zip(table.column_names(key.fields), values, strict=True))), condition
        return None

    def row(self, target: Target, condition: str) -> dict[str, JsonValue] | None:
        """For the record. A blob is given by its size, and a time in the engine's spelling."""
        fields, dialect = target.table.formats[0].fields, self._takeover.catalog.dialect
        cells = [f"COALESCE({_as_text(field, sql.quote(field.name, dialect))}, '-')" for field in fields]
        joined = " || ',' || ".join(["CAST('' AS BLOB SUB_TYPE TEXT CHARACTER SET ASCII)", *cells])
        text = self._takeover.channel.evaluate_long(f"(SELECT FIRST 1 {joined} FROM {target.source} WHERE {condition})")
        if not text:
            return None
        pairs = zip(fields, text.split(",")[1:], strict=True)
        return {field.name: None if cell == "-" else _from_text(field, cell) for field, cell in pairs}


def _as_text(field: Field, name: str) -> str:
    if field.type in TEXT_TYPES:
        short = f"VARCHAR({field.length}) CHARACTER SET OCTETS"
        return f"HEX_ENCODE(CAST({name} AS {short if field.length <= _LONGEST_HEX else 'BLOB SUB_TYPE 0'}))"
    if field.type in BLOB_TYPES:
        shown = f"'<blob of ' || OCTET_LENGTH({name}) || ' bytes>'" if field.type == Type.BLOB else "'<array>'"
        return f"IIF({name} IS NULL, NULL, {shown})"
    plain = f"CAST({name} AS VARCHAR(80) CHARACTER SET ASCII)"
    if field.type == Type.DOUBLE:  # the plain cast gives 16 digits, one too few
        return f"IIF({name} = {name} AND ABS({name}) < 1e308, CAST(CAST({name} AS DECFLOAT) AS VARCHAR(80)), {plain})"
    return plain


def _from_text(field: Field, text: str) -> JsonValue:
    if field.type in TEXT_TYPES:
        value = charsets.decode_text(bytes.fromhex(text), charsets.charset(field.sub_type & 0xFF).codec or None)
        fixed = field.type == Type.CHAR and isinstance(value, str)
        return to_json(str(value).rstrip(" ").ljust(field.characters) if fixed else value)
    text = text.strip()
    if field.type in INTEGER_TYPES or field.type in (Type.DECFLOAT16, Type.DECFLOAT34):
        return to_json(int(text) if field.type in INTEGER_TYPES and not field.scale else Decimal(text))
    if field.type in (Type.FLOAT, Type.DOUBLE):
        return to_json(float(text))
    if field.type == Type.BOOLEAN:
        return text == "TRUE"
    return text.replace(" ", "T", 1) if field.type in (Type.TIMESTAMP, Type.TIMESTAMP_TZ) else text
