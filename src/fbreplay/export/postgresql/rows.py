"""The rows of one shape as lines for COPY."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import cast

from fbreplay.export.changes import Bulk, Change, Shape, Source
from fbreplay.export.layouts import OLD_CONNECTIONS
from fbreplay.export.options import UnexportableError
from fbreplay.export.postgresql import values
from fbreplay.export.postgresql.batches import ManyRows, OldRow
from fbreplay.export.postgresql.store import CopiedTable
from fbreplay.records.formats import BLOB_TYPES
from fbreplay.records.typenames import type_name
from fbreplay.records.values import BlobId


class Lines:
    """Spells the columns that the target's table has. Any other has been dropped on the primary."""

    def __init__(self, shape: Shape, table: CopiedTable, max_blob: int) -> None:
        self.table = table
        format = self._format = replace(
            shape.format, fields=tuple(f for f in shape.format.fields if f.id in table.columns)
        )
        self.ids = list(format.by_id)
        self.is_keyed = table.primary_key is not None
        self._lacking = [id for id in table.columns if id not in format.by_id]
        self._check_older_format()
        self._max_blob = max_blob
        self._spell = format.speller(partial(values.speller, format), values.NULL)
        self._blobs = [(index, field) for index, field in enumerate(format.fields) if field.type in BLOB_TYPES]
        self._read_blobs = format.extractor([field.id for _, field in self._blobs])
        key = replace(format, fields=tuple(format.by_id[id] for id in table.indexed if id in format.by_id))
        self._spell_key = key.speller(partial(values.speller, key), values.NULL)
        places = [self.ids.index(id) for id in key.by_id]
        self._key_places = places
        self._columns = [
            format.column_speller(each, partial(values.speller, format), values.NULL) for each in format.fields
        ]
        self._key_of = itemgetter(*places) if len(places) == 1 else lambda row: "\t".join([row[n] for n in places])

    def _check_older_format(self) -> None:
        table = self.table
        if self.is_keyed and set(self._lacking).intersection(table.indexed):
            raise UnexportableError("the row has an older format, which lacks a column of the key", OLD_CONNECTIONS)
        for field in self._format.fields:
            column = table.columns[field.id].source
            if field.shape != column.shape and not values.widens(field, column):
                types = f"{type_name(field)} and not {type_name(column)}"
                raise UnexportableError(
                    f"the row has an older format, in which {column.name} is {types}", OLD_CONNECTIONS
                )

    def new(self, change: Change, source: Source) -> tuple[str | None, str]:
        """The new row's primary key, if the table has one, and its line."""
        row = self._spell(change.new)
        if self._blobs:
            for (index, field), id in zip(self._blobs, self._read_blobs(change.new), strict=True):
                if id is not None:
                    blob = source.need_blob(change, cast(BlobId, id), field, self._max_blob)
                    row[index] = values.blob_value(self._format, field, blob)
        return self._key_of(row) if self.is_keyed else None, "\t".join(row)

    def many(self, bulk: Bulk) -> ManyRows | None:
        """None if their order can matter, or if some value cannot be spelled."""
        if bulk.old and not self.is_keyed:
            return None
        try:
            new = [_joined(map(column, bulk.new)) for column in self._columns]
            if not self.is_keyed:
                return ManyRows([], _lines(new), are_new=True)
            if not bulk.new:
                keys = _lines([_joined(map(self._columns[place], bulk.old)) for place in self._key_places])
                return ManyRows(keys, None, are_new=False) if len(set(keys)) == len(keys) else None
        except (UnexportableError, ValueError, OverflowError):
            return None
        keys = _lines([new[place] for place in self._key_places])
        if len(set(keys)) < len(keys) or (bulk.old and not self._keeps_keys(bulk)):
            return None
        return ManyRows(keys, _lines(new), are_new=not bulk.old)

    def _keeps_keys(self, bulk: Bulk) -> bool:
        fields = [self._format.fields[place] for place in self._key_places]
        return all(
            old.items(field.offset, f"{field.length}s") == new.items(field.offset, f"{field.length}s")
            for old, new in zip(bulk.old, bulk.new, strict=True)
            for field in fields
        )

    def old(self, change: Change, source: Source) -> str | OldRow:
        """The old row's primary key, or else all that is known of that row."""
        if self.is_keyed:
            return "\t".join(self._spell_key(change.old))
        row = self._spell(change.old)
        kept = change.after.format.extractor([f.id for _, f in self._blobs])(change.new) if change.after else []
        unknown = list(self._lacking)
        for number, id in enumerate(self._read_blobs(change.old)):
            index, field = self._blobs[number]
            if id is not None and kept and kept[number] == id:
                blob = source.need_blob(change, cast(BlobId, id), field, self._max_blob)
                row[index] = values.blob_value(self._format, field, blob)
            elif id is not None:
                unknown.append(field.id)
        key = self._spell_key(change.old)
        has_null = values.NULL in key or len(key) < len(self.table.indexed)
        return OldRow("\t".join(row), tuple(unknown), has_null)


def _joined(parts: Iterable[list[str]]) -> list[str]:
    return list(chain.from_iterable(parts))


def _lines(columns: list[list[str]]) -> list[str]:
    return columns[0] if len(columns) == 1 else list(map("\t".join, zip(*columns, strict=True)))
