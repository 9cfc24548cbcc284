"""A database's formats as a JSON document, which stands in for a connection."""

import struct
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

from fbreplay.records.formats import Field, Format
from fbreplay.records.tables import Table

VERSION = 1
_MAX_RECORD = 1 << 20


def to_document(tables: Iterable[Table], regions: Mapping[int, str]) -> dict[str, Any]:
    return {
        "version": VERSION,
        "tables": {
            table.name: {
                "system": table.system,
                "formats": [
                    {"number": format.number, "fields": [asdict(field) for field in format.fields]}
                    for format in table.formats
                ],
            }
            for table in tables
        },
        "time_zones": {str(id): name for id, name in regions.items()},
    }


class SavedSchema:
    """Formats only: the document has no keys. Raises ValueError for one that is not of this shape."""

    def __init__(self, document: Mapping[str, Any], none_codec: str = "utf-8") -> None:
        try:
            regions = {int(id): str(name) for id, name in document["time_zones"].items()}
            self._tables = {
                name: Table(
                    name,
                    tuple(_format(item, regions, none_codec) for item in table["formats"]),
                    system=bool(table["system"]),
                )
                for name, table in document["tables"].items()
            }
        except (KeyError, TypeError, AttributeError, struct.error) as error:
            raise ValueError(f"{type(error).__name__}: {error}") from None

    def table(self, name: str) -> Table | None:
        return self._tables.get(name)


def _format(item: Mapping[str, Any], regions: Mapping[int, str], none_codec: str) -> Format:
    format = Format(int(item["number"]), tuple(Field(**field) for field in item["fields"]), regions, none_codec)
    for field in format.fields:
        numbers = (value for name, value in asdict(field).items() if name != "name")
        if not (isinstance(field.name, str) and all(type(value) is int for value in numbers)):
            raise TypeError("a field has a value of the wrong type")
        if not (
            0 <= field.id >> 3 < field.offset < field.offset + field.length <= _MAX_RECORD and abs(field.scale) < 129
        ):
            raise ValueError(f"field {field.id} lies outside its record")
    format.extractor(list(format.by_id))  # fields that overlap fail here
    return format
