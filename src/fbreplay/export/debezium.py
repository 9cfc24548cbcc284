"""Change events, as Debezium's JSON without schemas has them."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import cast

from fbreplay.export.blobs import find_blob, need_blob
from fbreplay.export.json_values import JsonRow, blob_text
from fbreplay.export.layouts import Compiled, Layouts
from fbreplay.export.lineage import Layout
from fbreplay.export.options import ExportOptions
from fbreplay.export.output import Output
from fbreplay.export.writer import Origin, Writer
from fbreplay.journal import operations as op
from fbreplay.journal.operations import Row, Statement
from fbreplay.journal.position import FINISHED
from fbreplay.journal.segment import Segment, format_guid
from fbreplay.planner.transactions import Transaction
from fbreplay.records.values import BlobId

_OPS = {op.INSERT: "c", op.UPDATE: "u", op.DELETE: "d"}


class DebeziumWriter(Writer):
    """Writes changes as Debezium's events, one JSON object on each line."""

    def __init__(self, output: Output, layouts: Layouts, options: ExportOptions, none_codec: str) -> None:
        super().__init__(output, layouts, options, none_codec)
        self._compiled = Compiled(layouts, self._compile)
        self._names: dict[str, str] = {}
        self._segment: Segment | None = None

    def _compile(self, layout: Layout) -> JsonRow:
        self._names[layout.table.name] = json.dumps(layout.table.name)
        return JsonRow(layout.format, epoch=self.options.times == "epoch")

    def begin(self, origin: Origin, transaction: Transaction) -> None:
        super().begin(origin, transaction)
        segment = origin.journal.segments[transaction.end >> 32]
        if segment is not self._segment:
            entry = f',"quarantine":{origin.entry.id}' if origin.entry else ""
            self._segment = segment
            self._source = (
                f'"connector":"firebird","guid":"{format_guid(origin.guid)}","ts_ms":{_written(segment)}{entry}'
            )
        self._encoder = self._compiled.within(transaction)
        self._counts: dict[str, int] = {}
        self._order = 0
        self._begun = False
        self._now = _now()

    def row(self, row: Row) -> None:
        table = row.table
        number = row.transaction
        before = self._encoder(table, row.old).text(row.old) if row.old else "null"
        after = "null"
        runs = None
        if row.new:
            encoder = self._encoder(table, row.new)
            if encoder.blobs:
                runs = self._with_blobs(encoder, row)
            else:
                after = encoder.text(row.new)
        if not self._begun:
            self._begin()
        self._order += 1
        count = self._counts[table] = self._counts.get(table, 0) + 1
        segment, offset = self.origin.place(row.at) if self.origin.entry else (row.at >> 32, row.at & FINISHED)
        rest = (
            f',"source":{{{self._source},"table":{self._names[table]},"transaction":{number},"segment":{segment},'
            f'"offset":{offset}}},"op":"{_OPS[row.tag]}","ts_ms":{self._now},"transaction":{{"id":"{number}",'
            f'"total_order":{self._order},"data_collection_order":{count}}}}}\n'
        )
        if runs is None:
            self.write(f'{{"before":{before},"after":{after}{rest}')
            return
        self.write(f'{{"before":{before},"after":')
        for run in runs:
            self.write(run)
        self.write(rest)

    def _with_blobs(self, encoder: JsonRow, row: Row) -> Iterator[str]:
        """All that can fail does so before this returns."""
        values = encoder.values(row.new)
        journal = self.origin.journal
        members: list[Iterable[str]] = [[member] for member in encoder.members(row.new)]
        for index in encoder.blobs:
            id = cast(BlobId | None, values[index])
            field = encoder.format.fields[index]
            if id is None or (not find_blob(journal, row, id) and self._keeps(row, id)):
                continue
            blob = need_blob(journal, row, id, field, self.options.max_blob)
            members[index] = blob_text(blob, field, encoder.codec(field))
        return _object(encoder.keys, members)

    def _keeps(self, row: Row, id: BlobId) -> bool:
        return bool(row.old) and id in self._encoder(row.table, row.old).values(row.old)

    def statement(self, statement: Statement) -> None:
        text = self.text_of(statement)
        (segment, offset) = self.origin.place(statement.at)
        if not self._begun:
            self._begin()
        place = {"transaction": statement.transaction, "segment": segment, "offset": offset, "user": statement.user}
        source = json.loads(f"{{{self._source}}}") | {"table": None, **place}
        self._event({"source": source, "ts_ms": self._now, "ddl": text, "tableChanges": []})

    def commit(self) -> bool:
        if self._begun and self.options.boundaries:
            tables = [{"data_collection": table, "event_count": count} for table, count in self._counts.items()]
            self._boundary("END", self._order, tables)
        return self._begun

    def _begin(self) -> None:
        self._begun = True
        if self.options.boundaries:
            self._boundary("BEGIN", None, None)

    def _boundary(self, status: str, count: int | None, tables: object) -> None:
        id = str(self.transaction.number)
        self._event({"status": status, "id": id, "ts_ms": self._now, "event_count": count, "data_collections": tables})

    def _event(self, event: dict[str, object]) -> None:
        self.write(json.dumps(event, separators=(",", ":")) + "\n")


def _object(keys: list[str], members: list[Iterable[str]]) -> Iterator[str]:
    yield "{"
    for key, member in zip(keys, members, strict=True):
        yield key
        yield from member
    yield "}"


def _now() -> int:
    return time.time_ns() // 1_000_000


def _written(segment: Segment) -> int:
    """The journal holds no times. The file's is the nearest thing."""
    with suppress(OSError):
        return segment.path.stat().st_mtime_ns // 1_000_000
    return _now()
