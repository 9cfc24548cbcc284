"""A database's formats and keys as a JSON document, which stands in for a connection."""

import struct
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields
from typing import Any, TypeVar

from fbreplay.records.formats import TEXT_TYPES, Field, Format, Type
from fbreplay.records.tables import Filler, ForeignKey, Table, UniqueKey

VERSION = 1
_MAX_RECORD = 1 << 20
_TYPES_BY_LENGTH = {
    1: (Type.BOOLEAN,),
    2: (Type.SMALLINT,),
    4: (Type.INTEGER, Type.FLOAT, Type.DATE, Type.TIME),
    8: (Type.BIGINT, Type.DOUBLE, Type.DECFLOAT16, Type.TIMESTAMP, Type.TIME_TZ, Type.BLOB, Type.ARRAY),
    12: (Type.TIMESTAMP_TZ,),
    16: (Type.INT128, Type.DECFLOAT34),
}
T = TypeVar("T")


def to_document(tables: Iterable[Table], regions: Mapping[int, str], dialect: int = 3) -> dict[str, Any]:
    return {
        "version": VERSION,
        "dialect": dialect,
        "tables": {
            table.name: {
                "system": table.system,
                "always_generated": table.always_generated,
                "domains": {str(id): domain for id, domain in table.domains.items()},
                "formats": [
                    {"number": format.number, "fields": [asdict(field) for field in format.fields]}
                    for format in table.formats
                ],
                "unique_keys": [_saved_key(key) for key in table.unique_keys],
                "foreign_keys": [asdict(key) | {"target": _saved_key(key.target)} for key in table.foreign_keys],
                "fillers": _saved_fillers(table.fillers),
            }
            for table in tables
        },
        "time_zones": {str(id): name for id, name in regions.items()},
    }


def _saved_key(key: UniqueKey) -> dict[str, Any]:
    """Only a replay needs the number of segments, and a replay has a connection."""
    return {name: value for name, value in asdict(key).items() if name != "segments"}


def _saved_fillers(fillers: Mapping[int, Filler] | None) -> list[dict[str, Any]] | None:
    if fillers is None:
        return None
    return [{"id": id, "field": asdict(field), "image": image.hex()} for id, (field, image) in fillers.items()]


class SavedSchema:
    """The tables of a formats file.

    Raises ValueError for a document that is not of this shape. Members that it does not know are ignored.
    """

    def __init__(self, document: Mapping[str, Any], none_codec: str = "utf-8") -> None:
        place = ""
        try:
            self.dialect = _a(int, document["dialect"])
            if self.dialect not in (1, 3):
                raise ValueError("the dialect is neither 1 nor 3")
            regions = {int(id): _a(str, name) for id, name in _a(dict, document["time_zones"]).items()}
            self._tables = {}
            for name, table in _a(dict, document["tables"]).items():
                place = f"table {name}: "
                self._tables[name] = _table(name, _a(dict, table), regions, none_codec)
        except KeyError as error:
            raise ValueError(f"{place}{error} is missing") from None
        except struct.error:
            raise ValueError(f"{place}two fields overlap") from None
        except (TypeError, ValueError) as error:
            raise ValueError(f"{place}{error}") from None

    def table(self, name: str) -> Table | None:
        return self._tables.get(name)


def _a(kind: type[T], value: object) -> T:
    if type(value) is not kind:
        raise TypeError(f"{value!r:.40} is not of type {kind.__name__}")
    return value


def _table(name: str, item: Mapping[str, Any], regions: Mapping[int, str], none_codec: str) -> Table:
    formats = (_format(format, regions, none_codec) for format in _a(list, item["formats"]))
    return Table(
        name,
        tuple(sorted(formats, key=lambda format: -format.number)),
        tuple(map(_unique_key, _a(list, item["unique_keys"]))),
        tuple(
            ForeignKey(
                _a(str, key["constraint"]), _ids(key["fields"]), _a(str, key["parent"]), _unique_key(key["target"])
            )
            for key in _a(list, item["foreign_keys"])
        ),
        _a(bool, item["system"]),
        _a(bool, item["always_generated"]),
        {int(id): _a(str, domain) for id, domain in _a(dict, item["domains"]).items()},
        fillers=None if item.get("fillers") is None else dict(map(_filler, _a(list, item["fillers"]))),
    )


def _filler(item: Mapping[str, Any]) -> tuple[int, Filler]:
    return _a(int, item["id"]), (Field(**_members(item["field"])), bytes.fromhex(item["image"]))


def _ids(items: object) -> tuple[int, ...]:
    return tuple(_a(int, item) for item in _a(list, items))


def _unique_key(key: Mapping[str, Any]) -> UniqueKey:
    ids = _ids(key["fields"])
    collations = _ids(key["collations"])
    return UniqueKey(
        _a(str, key["index"]), key["constraint"], ids, collations, _a(bool, key["primary"]), _a(bool, key["plain"])
    )


def _format(item: Mapping[str, Any], regions: Mapping[int, str], none_codec: str) -> Format:
    found = sorted(map(_field, _a(list, item["fields"])), key=lambda field: field.position)
    format = Format(_a(int, item["number"]), tuple(found), regions, none_codec)
    if not len(found) == len(format.by_id) == len(set(format.names)):
        raise ValueError("two fields have one id or name")
    format.extractor(list(format.by_id))  # fields that overlap fail here
    return format


def _members(item: Mapping[str, Any]) -> dict[str, Any]:
    return {part.name: _a(str if part.name == "name" else int, item[part.name]) for part in fields(Field)}


def _field(item: Mapping[str, Any]) -> Field:
    field = Field(**_members(item))
    if not (0 <= field.id >> 3 < field.offset < field.offset + field.length <= _MAX_RECORD and abs(field.scale) < 129):
        raise ValueError(f"field {field.id} lies outside its record")
    is_text = field.type in TEXT_TYPES and field.length >= 2 * (field.type == Type.VARCHAR)
    if not (is_text or field.type in _TYPES_BY_LENGTH.get(field.length, ())):
        raise ValueError(f"field {field.id} has an unknown type, or the wrong length for it")
    return field
