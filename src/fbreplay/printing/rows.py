"""Every way in which a record image can be read."""

from collections.abc import Callable
from dataclasses import dataclass

from fbreplay.journal.operations import Row
from fbreplay.records.formats import DecodeError, Format
from fbreplay.records.tables import Schema
from fbreplay.records.values import JsonValue, row_to_json

Values = dict[str, JsonValue]


@dataclass(frozen=True, slots=True)
class Reading:
    """A row's images, decoded with one format."""

    format: Format
    old: Values | None
    new: Values | None

    @property
    def changed(self) -> list[str]:
        old = self.old
        new = self.new
        return [name for name in new if repr(old.get(name)) != repr(new[name])] if old and new else []


class RowReader:
    """Decodes rows, and warns once of each table or format that the schema lacks."""

    def __init__(self, schema: Schema, warn: Callable[[str], None]) -> None:
        self._schema = schema
        self._warn = warn
        self._formats: dict[tuple[str, int], list[Format]] = {}

    def readings(self, row: Row) -> list[Reading]:
        """The engine's reading first. There are more where formats that differ share the image's length."""
        found = []
        for format in self._candidates(row.table, len(row.new or row.old)):
            olds = [format] if len(row.old) in (0, format.length) else self._candidates(row.table, len(row.old))
            try:
                old = row_to_json(olds[0].decode(row.old)) if row.old and olds else None
                found.append(Reading(format, old, row_to_json(format.decode(row.new)) if row.new else None))
            except DecodeError as error:
                self._warn(f"{row.table}, offset {row.at & 0xFFFF_FFFF}: {error.message}")
        return found

    def _candidates(self, name: str, length: int) -> list[Format]:
        if (name, length) not in self._formats:
            table = self._schema.table(name)
            distinct: dict[object, Format] = {}
            if table:
                for format in table.formats:
                    if format.length == length:
                        distinct.setdefault(
                            tuple((field.id, field.offset, field.shape) for field in format.fields), format
                        )
            if not distinct:
                lack = f"format of {length} bytes for {name}" if table else f"table {name}"
                self._warn(f"The database has no {lack}, so those rows are not decoded.")
            self._formats[name, length] = list(distinct.values())
        return self._formats[name, length]
