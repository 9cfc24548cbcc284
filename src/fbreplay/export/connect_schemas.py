"""Kafka Connect's schemas for Debezium's events, and the values whose form a schema changes."""

import json
import math
from decimal import Decimal
from functools import partial
from typing import Any

from fbreplay.export.json_values import Encode, base64, is_decimal
from fbreplay.export.options import UnexportableError
from fbreplay.export.texts import codec_of
from fbreplay.records.formats import Field, Format, Type
from fbreplay.records.numbers import MOST_DIGITS
from fbreplay.sql.literals import DECFLOATS

Schema = dict[str, Any]


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _needed(type: str) -> Schema:
    return {"type": type, "optional": False}


def _optional(type: str) -> Schema:
    return {"type": type, "optional": True}


def _logical(type: str, name: str) -> Schema:
    return _optional(type) | {"name": name, "version": 1}


def _struct(name: str, fields: dict[str, Schema], *, optional: bool = False) -> Schema:
    members = [schema | {"field": field} for field, schema in fields.items()]
    return {"type": "struct", "fields": members, "optional": optional, "name": name}


def _array(items: Schema, *, optional: bool) -> Schema:
    return {"type": "array", "items": items, "optional": optional}


_TEXT = _needed("string")
_LONG = _needed("int64")
_SNAPSHOT = _logical("string", "io.debezium.data.Enum") | {
    "parameters": {"allowed": "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental"},
    "default": "false",
}
_SOURCE = _struct(
    "io.debezium.connector.firebird.Source",
    {
        "version": _TEXT,
        "connector": _TEXT,
        "name": _TEXT,
        "ts_ms": _LONG,
        "snapshot": _SNAPSHOT,
        "db": _TEXT,
        "sequence": _optional("string"),
        "ts_us": _optional("int64"),
        "ts_ns": _optional("int64"),
        "table": _optional("string"),
        "guid": _TEXT,
        "transaction": _LONG,
        "segment": _LONG,
        "offset": _LONG,
        "quarantine": _optional("int64"),
        "user": _optional("string"),
    },
)
_IN_TRANSACTION = _struct(
    "event.block", {"id": _TEXT, "total_order": _LONG, "data_collection_order": _LONG}, optional=True
)
_COUNTS = _struct("event.collection", {"data_collection": _TEXT, "event_count": _LONG})
_VARIABLE_SCALE = _struct(
    "io.debezium.data.VariableScaleDecimal", {"scale": _needed("int32"), "value": _needed("bytes")}, optional=True
) | {"version": 1}
_TYPES: dict[int, Schema] = {
    Type.SMALLINT: _optional("int16"),
    Type.INTEGER: _optional("int32"),
    Type.BIGINT: _optional("int64"),
    Type.FLOAT: _optional("float"),
    Type.DOUBLE: _optional("double"),
    Type.BOOLEAN: _optional("boolean"),
    Type.DATE: _logical("int32", "io.debezium.time.Date"),
    Type.TIME: _logical("int64", "io.debezium.time.MicroTime"),
    Type.TIMESTAMP: _logical("int64", "io.debezium.time.MicroTimestamp"),
    Type.TIME_TZ: _logical("string", "io.debezium.time.ZonedTime"),
    Type.TIMESTAMP_TZ: _logical("string", "io.debezium.time.ZonedTimestamp"),
    Type.DECFLOAT16: _VARIABLE_SCALE,
    Type.DECFLOAT34: _VARIABLE_SCALE,
}

HEARTBEAT_KEY = _struct("io.debezium.connector.common.ServerNameKey", {"serverName": _TEXT})
HEARTBEAT = _struct("io.debezium.connector.common.Heartbeat", {"ts_ms": _LONG})
BOUNDARY_KEY = _struct("io.debezium.connector.common.TransactionMetadataKey", {"id": _TEXT})
BOUNDARY = _struct(
    "io.debezium.connector.common.TransactionMetadataValue",
    {
        "status": _TEXT,
        "id": _TEXT,
        "event_count": _optional("int64"),
        "data_collections": _array(_COUNTS, optional=True),
        "ts_ms": _LONG,
    },
)
DDL_KEY = _struct("io.debezium.connector.firebird.SchemaChangeKey", {"databaseName": _TEXT})
DDL = _struct(
    "io.debezium.connector.firebird.SchemaChangeValue",
    {
        "source": _SOURCE,
        "ts_ms": _optional("int64"),
        "databaseName": _optional("string"),
        "schemaName": _optional("string"),
        "ddl": _optional("string"),
        "tableChanges": _array(
            _struct("io.debezium.connector.schema.Change", {"type": _TEXT, "id": _TEXT}), optional=False
        ),
    },
)


class RowSchemas:
    """The schemas of one table's events. With `as_text`, exact decimal numbers are strings."""

    def __init__(self, topic: str, *, as_text: bool) -> None:
        self._name = topic.replace("-", "_")
        self._as_text = as_text

    def key(self, format: Format) -> Schema:
        fields = {field.name: self._column(format, field) | {"optional": False} for field in format.fields}
        return _struct(f"{self._name}.Key", fields)

    def envelope(self, before: Format, after: Format) -> Schema:
        """Debezium's classes know an event by the end of this schema's name."""
        fields = {
            "before": self._row(before),
            "after": self._row(after),
            "source": _SOURCE,
            "transaction": _IN_TRANSACTION | {"version": 1},
            "op": _TEXT,
            **dict.fromkeys(["ts_ms", "ts_us", "ts_ns"], _optional("int64")),
        }
        return _struct(f"{self._name}.Envelope", fields) | {"version": 2}

    def _row(self, format: Format) -> Schema:
        fields = {field.name: self._column(format, field) for field in format.fields}
        return _struct(f"{self._name}.Value", fields, optional=True)

    def _column(self, format: Format, field: Field) -> Schema:
        if self._as_text and (is_decimal(field) or field.type in DECFLOATS):
            return _optional("string")
        if is_decimal(field):
            parameters = {"scale": str(-field.scale), "connect.decimal.precision": str(MOST_DIGITS[field.length])}
            return _logical("bytes", "org.apache.kafka.connect.data.Decimal") | {"parameters": parameters}
        return _TYPES.get(field.type) or _optional("string" if codec_of(format, field) else "bytes")

    def encoder(self, field: Field) -> Encode | None:
        """None where the value is the same as without a schema."""
        if field.type in (Type.FLOAT, Type.DOUBLE):
            return partial(_float, field)
        if self._as_text:
            return None
        if field.type in DECFLOATS:
            return partial(_variable_scale, field)
        return _unscaled if is_decimal(field) else None


def _float(field: Field, value: float) -> str:
    """JsonConverter reads any string as 0.0, and a number that is too large as infinite."""
    if math.isnan(value):
        hint = "Drop or mask the column with --rules."
        raise UnexportableError(f"{field.name} is NaN, which Kafka Connect would read as 0", hint)
    return repr(value).replace("inf", "1e999")


def _unscaled(value: int | Decimal) -> str:
    """Its digits as one integer, in two's complement, as Java's BigInteger has it."""
    if isinstance(value, Decimal):
        sign, digits, _ = value.as_tuple()
        value = int(Decimal((sign, digits, 0)))
    return base64(value.to_bytes(max(value, ~value).bit_length() // 8 + 1, "big", signed=True))


def _variable_scale(field: Field, value: Decimal) -> str:
    if not value.is_finite():
        raise UnexportableError(
            f"{field.name} is {value}, which Debezium's type cannot hold", "Give --decimals string."
        )
    return f'{{"scale":{-int(value.as_tuple().exponent)},"value":{_unscaled(value)}}}'
