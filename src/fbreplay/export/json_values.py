"""A record image as a JSON object. The encoder of each field is chosen once for a format."""

import codecs
import datetime as dt
import math
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from json.encoder import encode_basestring_ascii as string
from typing import Any, cast

from fbreplay.export.blobs import Blob
from fbreplay.export.changes import Change, Source
from fbreplay.export.texts import blob_text, codec_of, not_text, text_reader
from fbreplay.records import numbers, times
from fbreplay.records.formats import BLOB_TYPES, INTEGER_TYPES, TEXT_TYPES, Convert, Field, Format, Type
from fbreplay.records.values import BlobId, to_json

UNAVAILABLE = "__debezium_unavailable_value"
_RUN = 3 << 18
"""A multiple of three, so that base64 pads only the last run."""
_UNIX = dt.datetime(1970, 1, 1)
_MICROSECOND = dt.timedelta(microseconds=1)

Encode = Callable[[Any], str]


class JsonRow:
    """Writes the images of one format as JSON objects. `special` gives the encoder for a field that has its own."""

    def __init__(self, format: Format, *, epoch: bool, special: Callable[[Field], Encode | None] | None = None) -> None:
        self.format = format
        self.blobs = [index for index, field in enumerate(format.fields) if field.type in BLOB_TYPES]
        self._keys = [f"{',' if index else ''}{string(name)}:" for index, name in enumerate(format.names)]
        self._epoch = epoch
        self._special = special
        self._members = format.speller(self._speller, "null")
        self._template = "{" + "".join(key.replace("%", "%%") + "%s" for key in self._keys) + "}"

    def text(self, image: bytes) -> str:
        """Each blob is the marker for an unavailable value."""
        return self._template % tuple(self._members(image))

    def with_blobs(self, change: Change, source: Source, max_blob: int) -> Iterator[str]:
        """The new image, in runs. All that can fail does so before this returns."""
        values = self.format.values(change.new)
        members: list[Iterable[str]] = [[member] for member in self._members(change.new)]
        for index in self.blobs:
            id = cast(BlobId | None, values[index])
            field = self.format.fields[index]
            if id is not None and not source.lacks_kept_blob(change, id):
                blob = source.need_blob(change, id, field, max_blob)
                members[index] = _blob(blob, field, codec_of(self.format, field))
        return _object(self._keys, members)

    def _speller(self, field: Field, convert: Convert | None) -> Encode:
        """The commonest types go from their bytes to text with no value in between."""
        encode = self._special(field) if self._special else None
        if encode is None:
            if field.type in (Type.SMALLINT, Type.INTEGER, Type.BIGINT) and field.scale < 0:
                return numbers.fixed_point(field.scale, '"')
            if field.type == Type.TIMESTAMP and not self._epoch:
                return lambda raw: f'"{times.iso_timestamp(raw)}"'
            if field.type == Type.DATE and not self._epoch:
                return lambda days: f'"{times.iso_date(days)}"'
            if field.type in TEXT_TYPES and (codec := codec_of(self.format, field)):
                return text_reader(field, codec, convert, string)
            encode = self._encoder(field)
        return (lambda raw: encode(convert(raw))) if convert else encode

    def _encoder(self, field: Field) -> Encode:
        if field.type in BLOB_TYPES:
            marker = string(UNAVAILABLE) if codec_of(self.format, field) else base64(UNAVAILABLE.encode())
            return lambda _: marker
        if field.type in INTEGER_TYPES:
            if field.scale:
                return '"{:f}"'.format
            return '"{}"'.format if is_decimal(field) else str
        return (_EPOCH_TIMES.get(field.type) if self._epoch else None) or _OTHERS.get(field.type, base64)


def is_decimal(field: Field) -> bool:
    """Is it a NUMERIC, a DECIMAL or an INT128?"""
    return field.type in INTEGER_TYPES and bool(field.scale or field.sub_type or field.type == Type.INT128)


def base64(data: bytes) -> str:
    return f'"{b64encode(data).decode()}"'


def _object(keys: list[str], members: list[Iterable[str]]) -> Iterator[str]:
    yield "{"
    for key, member in zip(keys, members, strict=True):
        yield key
        yield from member
    yield "}"


def _blob(blob: Blob, field: Field, codec: str | None) -> Iterator[str]:
    """Text that is not valid raises here and now, before any of its line has been written."""
    if codec is None:
        return _quoted(b64encode(run).decode() for run in blob.runs(_RUN))
    if blob.size < _RUN:
        return iter([string(blob_text(blob, field, codec))])
    try:
        for _ in codecs.iterdecode(blob.chunks(), codec):
            pass
    except UnicodeDecodeError:
        raise not_text(field) from None
    return _quoted(string(text)[1:-1] for text in codecs.iterdecode(blob.chunks(), codec))


def _quoted(runs: Iterator[str]) -> Iterator[str]:
    yield '"'
    yield from runs
    yield '"'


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
    **dict.fromkeys([Type.TIME_TZ, Type.TIMESTAMP_TZ], lambda value: f'"{value.iso()}"'),
}
_EPOCH_TIMES: dict[int, Encode] = {
    Type.DATE: lambda value: str((value - _UNIX.date()).days),
    Type.TIME: lambda value: str((dt.datetime.combine(_UNIX, value) - _UNIX) // _MICROSECOND),
    Type.TIMESTAMP: lambda value: str((value - _UNIX) // _MICROSECOND),
}
