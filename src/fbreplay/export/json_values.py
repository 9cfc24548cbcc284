"""A record image as a JSON object. The encoder of each field is chosen once for a format."""

import codecs
import datetime as dt
import math
from base64 import b64encode
from collections.abc import Callable, Iterator
from decimal import Decimal
from json.encoder import encode_basestring_ascii as string
from typing import Any

from fbreplay.export.blobs import Blob
from fbreplay.export.options import UnexportableError
from fbreplay.records import charsets, numbers, times
from fbreplay.records.formats import BLOB_TYPES, INTEGER_TYPES, TEXT_TYPES, Convert, Field, Format, Type
from fbreplay.records.values import to_json

UNAVAILABLE = "__debezium_unavailable_value"
_RUN = 3 << 18
"""A multiple of three, so that base64 pads only the last run."""
_UNIX = dt.datetime(1970, 1, 1)
_MICROSECOND = dt.timedelta(microseconds=1)

Encode = Callable[[Any], str]


class JsonRow:
    """Writes the images of one format as JSON objects."""

    def __init__(self, format: Format, *, epoch: bool) -> None:
        self.format = format
        self.values = format.values
        self.keys = [f"{',' if index else ''}{string(name)}:" for index, name in enumerate(format.names)]
        self.blobs = [index for index, field in enumerate(format.fields) if field.type in BLOB_TYPES]
        self._epoch = epoch
        self.members = format.speller(self._speller, "null")
        """Each blob is the marker for an unavailable value."""
        self._template = "{" + "".join(key.replace("%", "%%") + "%s" for key in self.keys) + "}"

    def text(self, image: bytes) -> str:
        return self._template % tuple(self.members(image))

    def codec(self, field: Field) -> str | None:
        """None for a field whose bytes are not text."""
        if field.charset is None:
            return None
        return (
            self.format.none_codec or None if field.charset == charsets.NONE else charsets.charset(field.charset).codec
        )

    def _speller(self, field: Field, convert: Convert | None) -> Encode:
        """The commonest types go from their bytes to text with no value in between."""
        if field.type in (Type.SMALLINT, Type.INTEGER, Type.BIGINT) and field.scale < 0:
            return numbers.fixed_point(field.scale, '"')
        if field.type == Type.TIMESTAMP and not self._epoch:
            return lambda raw: f'"{times.iso_timestamp(raw)}"'
        if field.type == Type.DATE and not self._epoch:
            return lambda days: f'"{times.iso_date(days)}"'
        if field.type == Type.VARCHAR and (codec := self.codec(field)):
            return _varchar(field, codec)
        encode = self._encoder(field)
        return (lambda raw: encode(convert(raw))) if convert else encode

    def _encoder(self, field: Field) -> Encode:
        if field.type in BLOB_TYPES:
            marker = string(UNAVAILABLE) if self.codec(field) else _base64(UNAVAILABLE.encode())
            return lambda _: marker
        if field.type in TEXT_TYPES:
            return _text(field) if self.codec(field) else _base64
        if field.type in INTEGER_TYPES:
            exact = field.scale or field.sub_type or field.type == Type.INT128
            if field.scale:
                return '"{:f}"'.format
            return '"{}"'.format if exact else str
        return (_EPOCH_TIMES.get(field.type) if self._epoch else None) or _OTHERS.get(field.type, _base64)


def blob_text(blob: Blob, field: Field, codec: str | None) -> Iterator[str]:
    """Text that is not valid raises here and now, before any of its line has been written."""
    if codec is None:
        return _quoted(b64encode(run).decode() for run in blob.runs(_RUN))
    try:
        if blob.size < _RUN:
            return iter([string(b"".join(blob.chunks()).decode(codec))])
        for _ in codecs.iterdecode(blob.chunks(), codec):
            pass
    except UnicodeDecodeError:
        raise _not_text(field) from None
    return _quoted(string(text)[1:-1] for text in codecs.iterdecode(blob.chunks(), codec))


def _quoted(runs: Iterator[str]) -> Iterator[str]:
    yield '"'
    yield from runs
    yield '"'


def _not_text(field: Field) -> UnexportableError:
    if field.charset == charsets.NONE:
        hint = "Name the text's character set with --charset-none-fields; OCTETS gives its bytes in base64."
        return UnexportableError(
            f"the text in {field.name} has no character set, and is not valid in the character set that export assumed",
            hint,
        )
    name = charsets.charset(field.charset or 0).name
    return UnexportableError(f"{field.name} holds bytes that are not {name} text", "--format sql keeps every byte.")


def _text(field: Field) -> Encode:
    def encode(value: str | bytes) -> str:
        if isinstance(value, bytes):
            raise _not_text(field)
        return string(value)

    return encode


def _varchar(field: Field, codec: str) -> Encode:
    def encode(raw: bytes) -> str:
        end = 2 + (raw[0] | raw[1] << 8)
        if end > len(raw):
            raise ValueError(f"{field.name} claims {end - 2} bytes")
        try:
            return string(raw[2:end].decode(codec))
        except UnicodeDecodeError:
            raise _not_text(field) from None

    return encode


def _base64(data: bytes) -> str:
    return f'"{b64encode(data).decode()}"'


def _float(value: float) -> str:
    return repr(value) if math.isfinite(value) else f'"{Decimal(value)}"'


def _iso(value: dt.datetime | dt.time) -> str:
    return f'"{times.iso(value)}"'


_OTHERS: dict[int, Encode] = {
    Type.BOOLEAN: lambda value: "true" if value else "false",
    **dict.fromkeys([Type.FLOAT, Type.DOUBLE], _float),
    **dict.fromkeys([Type.DECFLOAT16, Type.DECFLOAT34], lambda value: f'"{to_json(value)}"'),
    Type.DATE: lambda value: f'"{value}"',
    **dict.fromkeys([Type.TIME, Type.TIMESTAMP], _iso),
    **dict.fromkeys([Type.TIME_TZ, Type.TIMESTAMP_TZ], lambda value: f'"{str(value).partition(" ")[0]}"'),
}
_EPOCH_TIMES: dict[int, Encode] = {
    Type.DATE: lambda value: str((value - _UNIX.date()).days),
    Type.TIME: lambda value: str((dt.datetime.combine(_UNIX, value) - _UNIX) // _MICROSECOND),
    Type.TIMESTAMP: lambda value: str((value - _UNIX) // _MICROSECOND),
}
