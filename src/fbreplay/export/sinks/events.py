"""Change events as Debezium writes them in JSON: what the sinks for lines and for Kafka have in common."""

import json
import re
import time
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

from fbreplay.errors import InputError
from fbreplay.export import connect_schemas as schemas
from fbreplay.export.changes import Change, Op, PerShape, Shape, Source
from fbreplay.export.connect_schemas import RowSchemas, Schema, compact
from fbreplay.export.json_values import JsonRow
from fbreplay.export.options import ExportOptions
from fbreplay.export.sinks.sink import Sink
from fbreplay.export.texts import statement_text
from fbreplay.journal.operations import Statement
from fbreplay.journal.position import FINISHED
from fbreplay.journal.segment import format_guid
from fbreplay.version import __version__

Runs = Iterable[str]
"""A long text, in parts."""
_NOT_IN_A_TOPIC = re.compile(r"[^A-Za-z0-9._-]")


class Names(NamedTuple):
    """What events call their origin."""

    prefix: str
    """Of the topics and the schemas."""
    database: str | None
    """None stands for the primary's GUID."""


class _TableEvents:
    """The parts of events that are the same for all rows of one shape."""

    def __init__(self, shape: Shape, prefix: str, options: ExportOptions) -> None:
        self.name = shape.name
        self.quoted_name = json.dumps(shape.name)
        self.topic = f"{prefix}.{_NOT_IN_A_TOPIC.sub(lambda found: f'_u{ord(found[0]):04x}', shape.name)}"
        if options.boundaries and options.keys and shape.name == "transaction":
            hint = "Give the table another name with --rules."
            raise InputError(f"A table would share the topic {self.topic} with the events of --boundaries.", hint)
        self._schemas = RowSchemas(self.topic, as_text=options.decimals == "string") if options.schemas else None
        epoch = bool(options.schemas) or options.times == "epoch"
        encoder = partial(JsonRow, epoch=epoch, special=self._schemas.encoder if self._schemas else None)
        self.row = encoder(shape.format)
        self._key = encoder(replace(shape.format, fields=tuple(shape.format.by_id[id] for id in shape.key)))
        self._key_opening = _opening(self._schemas.key(self._key.format)) if self._schemas else ""
        self.opening = self.opening_after(self)

    def opening_after(self, before: "_TableEvents") -> str:
        """What comes ahead of an event's payload."""
        return _opening(self._schemas.envelope(before.row.format, self.row.format)) if self._schemas else ""

    def key(self, image: bytes) -> str | None:
        """None if the table has no key, or if the row has a NULL in it."""
        fields = self._key.format.fields
        if not fields or any(field.is_null(image) for field in fields):
            return None
        return self._key.text(image)

    def with_schema(self, key: str | None) -> str | None:
        return f"{self._key_opening}{key}}}" if key and self._schemas else key


class EventSink(Sink):
    """Turns changes into events, each with a topic, a key and a value. A subclass sends them."""

    def __init__(self, options: ExportOptions, names: Names, none_codec: str) -> None:
        super().__init__(options)
        self._names = names
        self._none_codec = none_codec
        self._tables = PerShape(lambda shape: _TableEvents(shape, names.prefix, options))
        self._has_keys = bool(options.schemas or options.keys)
        self._closing = "}" if options.schemas else ""
        self._origin: object = None

    @abstractmethod
    def send(self, topic: str, key: str | None, value: str | Runs | None) -> None:
        """A value of None is a tombstone."""

    def begin(self, source: Source) -> None:
        super().begin(source)
        origin = source.guid, source.time, source.entry, source.is_snapshot
        if origin != self._origin:
            self._origin = origin
            self._common = compact(self._common_members())[1:-1]
        self._counts: dict[str, int] = {}
        self._order = 0
        self._begun = False
        self._now = now = _now()
        self._times = (
            f'"ts_ms":{now},"ts_us":{now}000,"ts_ns":{now}000000' if self.options.schemas else f'"ts_ms":{now}'
        )

    def _common_members(self) -> dict[str, object]:
        """Those members of `source` that all of a transaction's events share."""
        source = self.source
        members: dict[str, object] = {"connector": "firebird", "guid": format_guid(source.guid), "ts_ms": source.time}
        if source.entry:
            members["quarantine"] = source.entry.id
        if source.is_snapshot or self.options.schemas:
            members["snapshot"] = "true" if source.is_snapshot else "false"
        if self.options.schemas:
            members |= {"version": __version__, "name": self._names.prefix, "db": self._database}
            members |= {"ts_us": source.time * 1_000, "ts_ns": source.time * 1_000_000}
        return members

    @property
    def _database(self) -> str:
        return self._names.database or format_guid(self.source.guid)

    def row(self, change: Change) -> None:
        old: str = "null"
        new: str | Runs = "null"
        if change.before:
            table = before = self._tables[change.before]
            old = before.row.text(change.old)
        if change.after:
            table = self._tables[change.after]
            row = table.row
            new = row.with_blobs(change, self.source, self.options.max_blob) if row.blobs else row.text(change.new)
        if not self._has_keys:
            self._event(table, "", None, change.op, change.at, old, new)
            return
        key = table.key(change.new or change.old)
        if change.op is not Op.UPDATE:
            self._event(table, table.opening, key, change.op, change.at, old, new)
        elif (old_key := before.key(change.old)) != key:
            self._event(before, before.opening, old_key, Op.DELETE, change.at, old, "null")
            self._event(table, table.opening, key, Op.INSERT, change.at, "null", new)
        else:
            opening = table.opening if before is table else table.opening_after(before)
            self._event(table, opening, key, Op.UPDATE, change.at, old, new)

    def _event(
        self, table: _TableEvents, opening: str, key: str | None, op: str, at: int, old: str, new: str | Runs
    ) -> None:
        if not self._begun:
            self._begin()
        source = self.source
        number = source.transaction
        order = self._order + 1
        count = self._counts.get(table.name, 0) + 1
        segment, offset = source.place(at) if source.entry else (at >> 32, at & FINISHED)
        within = "null"
        if not source.is_snapshot:
            within = f'{{"id":"{number}","total_order":{order},"data_collection_order":{count}}}'
        rest = (
            f',"source":{{{self._common},"table":{table.quoted_name},"transaction":{number},"segment":{segment},'
            f'"offset":{offset}{self._sequence(order) if opening else ""}}},"op":"{op}",{self._times},'
            f'"transaction":{within}}}{self._closing}'
        )
        key = key and table.with_schema(key)
        if isinstance(new, str):
            self.send(table.topic, key, f'{opening}{{"before":{old},"after":{new}{rest}')
        else:
            self.send(table.topic, key, _between(f'{opening}{{"before":{old},"after":', new, rest))
        if key and op == Op.DELETE:
            self.send(table.topic, key, None)
        self._order = order
        self._counts[table.name] = count

    def _sequence(self, order: int) -> str:
        """The member that grows from each event to the next: the position of the commit, and the event's number."""
        if self.source.is_snapshot:
            return ',"sequence":null'
        return r',"sequence":"[\"{}\",\"{}\",\"{}\"]"'.format(*self.source.place(self.source.end), order)

    def statement(self, statement: Statement) -> None:
        text = statement_text(statement, self._none_codec)
        (segment, offset) = self.source.place(statement.at)
        if not self._begun:
            self._begin()
        place = {"transaction": statement.transaction, "segment": segment, "offset": offset, "user": statement.user}
        source = self._common_members() | {"table": None, **place}
        key = {"databaseName": self._database}
        event = {"source": source, "ts_ms": self._now, "ddl": text, "tableChanges": []}
        value = self._text(schemas.DDL, event | key if self.options.schemas else event)
        self.send(self._names.prefix, self._text(schemas.DDL_KEY, key), value)

    def commit(self) -> bool:
        if self._begun:
            tables = ({"data_collection": table, "event_count": count} for table, count in self._counts.items())
            self._boundary("END", self._order, tables)
        return self._begun

    def heartbeat(self) -> None:
        prefix = self._names.prefix
        key = self._text(schemas.HEARTBEAT_KEY, {"serverName": prefix})
        self.send(f"__debezium-heartbeat.{prefix}", key, self._text(schemas.HEARTBEAT, {"ts_ms": _now()}))

    def _begin(self) -> None:
        self._begun = True
        self._boundary("BEGIN", None, None)

    def _boundary(self, status: str, count: int | None, tables: Iterator[object] | None) -> None:
        if self.source.is_snapshot or not self.options.boundaries:
            return
        id = str(self.source.transaction)
        event = {"status": status, "id": id, "ts_ms": self._now, "event_count": count}
        value = self._text(schemas.BOUNDARY, event | {"data_collections": tables and list(tables)})
        self.send(f"{self._names.prefix}.transaction", self._text(schemas.BOUNDARY_KEY, {"id": id}), value)

    def _text(self, schema: Schema, payload: object) -> str:
        return compact({"schema": schema, "payload": payload} if self.options.schemas else payload)


def _opening(schema: Schema) -> str:
    return f'{{"schema":{compact(schema)},"payload":'


def _between(head: str, runs: Runs, tail: str) -> Runs:
    return chain([head], runs, [tail])


def _now() -> int:
    return time.time_ns() // 1_000_000
