"""A table's record format, and the decoder that is compiled from it."""

import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from itertools import starmap
from typing import Any

from fbreplay.errors import InputError
from fbreplay.records import charsets, numbers, times
from fbreplay.records.strips import Strip
from fbreplay.records.values import BlobId, Value


class Type(IntEnum):
    """The engine's `dtype` numbers."""

    CHAR = 1
    VARCHAR = 3
    SMALLINT = 8
    INTEGER = 9
    FLOAT = 11
    DOUBLE = 12
    DATE = 14
    TIME = 15
    TIMESTAMP = 16
    BLOB = 17
    ARRAY = 18
    BIGINT = 19
    BOOLEAN = 21
    DECFLOAT16 = 22
    DECFLOAT34 = 23
    INT128 = 24
    TIME_TZ = 25
    TIMESTAMP_TZ = 26


TEXT_TYPES = (Type.CHAR, Type.VARCHAR)
BLOB_TYPES = (Type.BLOB, Type.ARRAY)
INTEGER_TYPES = (Type.SMALLINT, Type.INTEGER, Type.BIGINT, Type.INT128)
INTEGER_CODES = {2: "h", 4: "i", 8: "q"}
DESCRIPTOR = struct.Struct("<BbHhHI")


class DecodeError(InputError):
    """A record image does not hold what its format says."""


@dataclass(frozen=True, slots=True)
class Field:
    """One stored column of a format."""

    id: int
    name: str
    position: int
    type: int
    scale: int
    length: int
    sub_type: int
    offset: int

    @property
    def charset(self) -> int | None:
        if self.type in TEXT_TYPES:
            return self.sub_type & 0xFF
        return self.scale & 0xFF if self.type == Type.BLOB and self.sub_type == 1 else None

    @property
    def shape(self) -> tuple[int, int, int, int | None]:
        """Two fields with one shape store a value in the same bytes."""
        return self.type, self.scale, self.length, self.charset

    @property
    def is_whole_number(self) -> bool:
        """Of at most 64 bits."""
        return self.type in INTEGER_TYPES and self.length <= 8 and not self.scale

    def text_in(self, image: bytes) -> bytes:
        """A text field's own bytes: a CHAR with its padding, a VARCHAR without its count and what follows it."""
        raw = image[self.offset : self.offset + self.length]
        return raw[2 : 2 + int.from_bytes(raw[:2], "little")] if self.type == Type.VARCHAR else raw

    def unpadded_in(self, image: bytes) -> bytes:
        """A text field's own bytes, less the blanks that fill a CHAR."""
        raw = self.text_in(image)
        return raw.rstrip(b" ") if self.type == Type.CHAR and self.charset != charsets.OCTETS else raw

    def is_null(self, image: bytes) -> bool:
        return bool(image[self.id >> 3] >> (self.id & 7) & 1)

    @property
    def characters(self) -> int:
        return (self.length - 2 * (self.type == Type.VARCHAR)) // charsets.charset(self.sub_type & 0xFF).width


Convert = Callable[[Any], Value]
Speller = Callable[[Field, Convert | None], Convert]
Extract = Callable[[bytes], list[Value]]


@dataclass(frozen=True)
class Format:
    """The stored fields of one version of a table, in column order."""

    number: int
    fields: tuple[Field, ...]
    regions: Mapping[int, str] = field(default_factory=dict, compare=False, repr=False)
    none_codec: str = "utf-8"
    """How to read text whose character set is NONE."""

    @cached_property
    def length(self) -> int:
        return max((field.offset + field.length for field in self.fields), default=0)

    @cached_property
    def layout(self) -> frozenset[object]:
        """Two formats with one layout read an image alike."""
        return frozenset((field.id, field.shape, field.offset) for field in self.fields)

    @cached_property
    def names(self) -> list[str]:
        return [field.name for field in self.fields]

    @cached_property
    def by_id(self) -> dict[int, Field]:
        return {field.id: field for field in self.fields}

    @cached_property
    def values(self) -> Extract:
        return self.extractor([field.id for field in self.fields])

    @cached_property
    def blobs(self) -> list[Field]:
        """Its blobs and arrays, whose content is not in an image."""
        return [field for field in self.fields if field.type in BLOB_TYPES]

    def decode(self, image: bytes) -> dict[str, Value]:
        return dict(zip(self.names, self.values(image), strict=True))

    def extractor(self, ids: Sequence[int]) -> Extract:
        """Compile a function that reads just these fields. One that this format lacks reads as NULL."""
        wanted = tuple(ids)
        if wanted not in self._extractors:
            self._extractors[wanted] = self._compile(wanted, None, lambda _, convert: convert)
        return self._extractors[wanted]

    def column(self, id: int, strip: Strip) -> list[Value]:
        """One field of many images."""
        field_ = self.by_id.get(id)
        if not (field_ and field_.is_whole_number):
            return [value for (value,) in map(self.extractor([id]), strip.images())]
        numbers: list[Value] = [number for (number,) in strip.items(field_.offset, INTEGER_CODES[field_.length])]
        nulls = strip.null_flags(id)
        return (
            [None if null else number for null, number in zip(nulls, numbers, strict=True)] if 1 in nulls else numbers
        )

    @cached_property
    def _extractors(self) -> dict[tuple[int, ...], Extract]:
        return {}

    def speller(self, spell: Speller, null: str) -> Callable[[bytes], list[Any]]:
        """Compile a function that gives each field as text.

        `spell` gets a field and what turns its unpacked item into a value, and returns what turns that item into text.
        """
        return self._compile(list(self.by_id), null, spell)

    def column_speller(self, field_: Field, spell: Speller, null: str) -> Callable[[Strip], list[Any]]:
        """The same for one field of many images. A value that does not fit raises the error of its conversion."""
        code, convert = _reader(field_, self)
        spelled = spell(field_, convert)

        def column(strip: Strip) -> list[Any]:
            items = strip.items(field_.offset, code)
            nulls = strip.null_flags(field_.id)
            if 1 in nulls:
                return [null if is_null else spelled(item) for is_null, (item,) in zip(nulls, items, strict=True)]
            return list(starmap(spelled, items))

        return column

    def _compile(
        self, ids: Sequence[int], null: Value, adapt: Callable[[Field, Convert | None], Convert | None]
    ) -> Extract:
        stored = sorted({self.by_id[id] for id in ids if id in self.by_id}, key=lambda field: field.offset)
        layout = "<"
        end = 0
        slots = {}
        for index, field_ in enumerate(stored):
            code, convert = _reader(field_, self)
            layout = f"{layout}{field_.offset - end}x{code}"
            end = field_.offset + field_.length
            slots[field_.id] = (field_.id >> 3, 1 << (field_.id & 7), index, adapt(field_, convert))
        unpack = struct.Struct(layout).unpack_from
        plan = [slots.get(id, (0, 0, -1, None)) for id in ids]

        def extract(image: bytes) -> list[Value]:
            try:
                raw = unpack(image)
                return [
                    null if index < 0 or image[byte] & bit else convert(raw[index]) if convert else raw[index]
                    for byte, bit, index, convert in plan
                ]
            except (ValueError, OverflowError, struct.error) as error:
                hint = "The table's layout here may differ from the primary's; compare the two."
                raise DecodeError(f"A row does not fit format {self.number}: {error}.", hint) from None

        return extract


def with_nulls(image: bytes, ids: Iterable[int]) -> bytes:
    """The image with NULL in these fields."""
    changed = bytearray(image)
    for id in ids:
        changed[id >> 3] |= 1 << (id & 7)
    return bytes(changed)


def parse_descriptor(data: bytes, columns: Mapping[int, tuple[str, int]]) -> tuple[Field, ...]:
    """Fields from RDB$FORMATS.RDB$DESCRIPTOR. `columns` gives the name and position for each field id."""
    count = int.from_bytes(data[:2], "little")
    fields = []
    for id, (type, scale, length, sub_type, _, offset) in enumerate(DESCRIPTOR.iter_unpack(data[2 : 2 + 12 * count])):
        if type and offset:  # otherwise it is dropped or computed
            name, position = columns.get(id, (f"(dropped field {id})", 1 << 16 | id))
            fields.append(Field(id, name, position, type, scale, length, sub_type, offset))
    return tuple(sorted(fields, key=lambda field: field.position))


def parse_defaults(data: bytes) -> dict[int, tuple[Field, bytes]]:
    """By field id, from the same descriptor: what a row that is older than the field reads there.

    Each value comes as an image with one field.
    """
    at = 2 + DESCRIPTOR.size * int.from_bytes(data[:2], "little") + 2
    defaults = {}
    while at < len(data):
        id = int.from_bytes(data[at : at + 2], "little")
        start = at + 2 + DESCRIPTOR.size
        type, scale, length, sub_type, _, _ = DESCRIPTOR.unpack_from(data, at + 2)
        at = start + length
        defaults[id] = Field(0, "", 0, type, scale, length, sub_type, offset=8), bytes(8) + data[start:at]
    return defaults


def lay_out(fields: Iterable[Field]) -> tuple[Field, ...]:
    """Give offsets to a system table's fields, for which the database stores no format."""
    ordered = sorted(fields, key=lambda field: field.id)
    placed = []
    offset = ((len(ordered) + 32) & ~31) >> 3
    for field_ in ordered:
        alignment = {Type.CHAR: 1, Type.VARCHAR: 2}.get(Type(field_.type), min(field_.length, 8))
        offset += -offset % alignment
        placed.append(replace(field_, offset=offset))
        offset += field_.length
    return tuple(placed)


_DAYS_TICKS = struct.Struct("<iI").unpack
_PLAIN: dict[int, tuple[str, Convert | None]] = {
    Type.FLOAT: ("f", numbers.single),
    Type.DOUBLE: ("d", None),  # a dialect 1 NUMERIC has a scale, but its double is the value itself
    Type.DECFLOAT16: ("8s", numbers.decfloat),
    Type.DECFLOAT34: ("16s", numbers.decfloat),
    Type.BOOLEAN: ("?", None),
    Type.DATE: ("i", times.date),
    Type.TIME: ("I", times.time),
    Type.TIMESTAMP: ("8s", lambda raw: times.timestamp(*_DAYS_TICKS(raw))),
    Type.BLOB: ("Q", lambda raw: BlobId(raw & 0xFFFF_FFFF, raw >> 32)),
    Type.ARRAY: ("Q", lambda raw: BlobId(raw & 0xFFFF_FFFF, raw >> 32)),
}


def _reader(field: Field, format: Format) -> tuple[str, Convert | None]:
    """The struct code for a field's bytes, and what turns the unpacked item into its value."""
    whole = f"{field.length}s"
    if field.type in _PLAIN:
        return _PLAIN[field.type]
    if field.type in INTEGER_TYPES:
        return _integer_reader(field)
    if field.type in TEXT_TYPES:
        return whole, _text_reader(field, format.none_codec)
    if field.type == Type.TIME_TZ:
        return whole, lambda raw: times.zoned(format.regions, None, *struct.unpack_from("<IH", raw))
    if field.type == Type.TIMESTAMP_TZ:
        return whole, lambda raw: times.zoned(format.regions, *struct.unpack_from("<iiH", raw))
    return whole, None


def _integer_reader(field: Field) -> tuple[str, Convert | None]:
    scale = field.scale
    if field.type != Type.INT128:
        return INTEGER_CODES[field.length], (lambda raw: numbers.scaled(raw, scale)) if scale else None

    def convert(raw: bytes) -> Value:
        value = int.from_bytes(raw, "little", signed=True)
        return numbers.scaled(value, scale) if scale else value

    return "16s", convert


def _text_reader(field: Field, none_codec: str) -> Convert:
    number = field.sub_type & 0xFF
    characters = field.characters
    decode = charsets.decode_text
    codec = none_codec if number == charsets.NONE else charsets.charset(number).codec

    def varying(raw: bytes) -> Value:
        end = 2 + (raw[0] | raw[1] << 8)
        if end > len(raw):
            raise ValueError(f"{field.name} claims {end - 2} bytes")
        return decode(raw[2:end], codec)

    def fixed(raw: bytes) -> Value:
        text = decode(raw, codec)
        return text.rstrip(" ").ljust(characters) if len(raw) > characters and isinstance(text, str) else text

    return varying if field.type == Type.VARCHAR else fixed
