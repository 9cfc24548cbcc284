"""Firebird's types and values as PostgreSQL takes them. docs/postgresql.md has the table of types."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fbreplay.export.blobs import Blob
from fbreplay.export.json_values import is_decimal
from fbreplay.export.options import UnexportableError
from fbreplay.export.texts import blob_text, codec_of, text_reader
from fbreplay.records import charsets, numbers, times
from fbreplay.records.formats import BLOB_TYPES, INTEGER_TYPES, TEXT_TYPES, Convert, Field, Format, Type
from fbreplay.records.tables import Filler

NULL = r"\N"
Spell = Callable[[Any], str]
_TYPES: dict[int, str] = {
    Type.SMALLINT: "smallint",
    Type.INTEGER: "integer",
    Type.BIGINT: "bigint",
    Type.FLOAT: "real",
    Type.DOUBLE: "double precision",
    Type.DECFLOAT16: "numeric",
    Type.DECFLOAT34: "numeric",
    Type.BOOLEAN: "boolean",
    Type.DATE: "date",
    Type.TIME: "time",
    Type.TIMESTAMP: "timestamp",
    Type.TIME_TZ: "timetz",
    Type.TIMESTAMP_TZ: "timestamptz",
}
_SPECIAL = re.compile(r"[\\\t\n\r\0]")
_ESCAPES = {"\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r"}
_ESCAPED = {escape: character for character, escape in _ESCAPES.items()}
_BYTES_ONLY = (charsets.NONE, charsets.OCTETS)


def column_type(format: Format, field: Field) -> str:
    if is_decimal(field):
        return f"numeric({numbers.MOST_DIGITS[field.length]},{-field.scale})"
    if field.type in _TYPES:
        return _TYPES[field.type]
    if not codec_of(format, field):
        return "bytea"
    return "text" if field.type == Type.BLOB else f"{Type(field.type).name.lower()}({field.characters})"


def widens(old: Field, new: Field) -> bool:
    """Does PostgreSQL's change from the one's type to the other's give each row the value that Firebird gives it?"""
    if old.type in INTEGER_TYPES and new.type in INTEGER_TYPES:
        return new.scale <= old.scale
    if old.type == new.type and old.type in TEXT_TYPES:
        if old.charset != new.charset and (old.charset in _BYTES_ONLY or new.charset in _BYTES_ONLY):
            return False
        return new.characters >= old.characters and not (old.type == Type.CHAR and old.charset == charsets.OCTETS)
    return (old.type, new.type) in ((Type.FLOAT, Type.DOUBLE), (Type.DECFLOAT16, Type.DECFLOAT34))


def speller(format: Format, field: Field, convert: Convert | None) -> Spell:
    """What turns a field's unpacked item into COPY's text format. Any blob gives the empty value."""
    if field.type in BLOB_TYPES:
        return lambda _: ""
    if field.type in (Type.SMALLINT, Type.INTEGER, Type.BIGINT):
        return numbers.fixed_point(field.scale) if field.scale < 0 else str
    if field.type in (Type.FLOAT, Type.DOUBLE):
        return repr
    if field.type == Type.TIMESTAMP:
        return times.iso_timestamp
    if field.type == Type.DATE:
        return times.iso_date
    if field.type in TEXT_TYPES and (codec := codec_of(format, field)):
        return text_reader(field, codec, convert, _escaper(field))
    spell = _OTHERS.get(field.type, _bytea)
    return (lambda raw: spell(convert(raw))) if convert else spell


def blob_value(format: Format, field: Field, blob: Blob) -> str:
    codec = codec_of(format, field)
    return _escaper(field)(blob_text(blob, field, codec)) if codec else _bytea(blob.whole())


def filler_text(format: Format, field: Field, filler: Filler) -> str:
    """The value as the text of an SQL literal."""
    own, image = filler
    own = replace(own, name=field.name)
    if own.type in TEXT_TYPES and field.type in (Type.BLOB, *TEXT_TYPES):  # it is as long as its literal
        data = own.text_in(image)
        if field.type == Type.CHAR:
            data = data.ljust(field.characters, b"\0" if field.charset == charsets.OCTETS else b" ")
        is_converted = field.type != Type.BLOB and own.charset not in _BYTES_ONLY and field.charset not in _BYTES_ONLY
        copied = blob_value(format, own if is_converted else field, Blob(len(data), lambda: iter([data])))
    else:
        single = replace(format, fields=(own,))
        (copied,) = single.speller(lambda each, convert: speller(single, each, convert), NULL)(image)
    return re.sub(r"\\.", lambda found: _ESCAPED[found[0]], copied)


def _escaper(field: Field) -> Callable[[str], str]:
    def escape(found: re.Match[str]) -> str:
        if found[0] == "\0":
            hint = "Drop or mask the column with --rules."
            raise UnexportableError(f"{field.name} has a zero byte, which PostgreSQL's text cannot hold", hint)
        return _ESCAPES[found[0]]

    return lambda text: text if text.isprintable() and "\\" not in text else _SPECIAL.sub(escape, text)


def _bytea(data: bytes) -> str:
    return rf"\\x{data.hex()}"


_OTHERS: dict[int, Spell] = {
    Type.BOOLEAN: lambda value: "t" if value else "f",
    Type.INT128: str,
    Type.TIME: times.iso,
    **dict.fromkeys([Type.DECFLOAT16, Type.DECFLOAT34], lambda value: "NaN" if value.is_nan() else str(value)),
    **dict.fromkeys([Type.TIME_TZ, Type.TIMESTAMP_TZ], times.Zoned.iso),
}
