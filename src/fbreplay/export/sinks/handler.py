"""Gives typed changes to a function of the library's user."""

import datetime as dt
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Literal

from fbreplay.errors import InputError
from fbreplay.export.changes import Change, Op, Shape, Source
from fbreplay.export.options import ExportOptions
from fbreplay.export.sinks.sink import Sink
from fbreplay.export.texts import blob_text, codec_of, not_text, statement_text
from fbreplay.export.typed_changes import ColumnValue, Commit, DdlChange, RowChange, TypedChange, Unavailable
from fbreplay.journal.operations import Statement
from fbreplay.records.times import Zoned
from fbreplay.records.values import BlobId

Handler = Callable[[TypedChange], object]
_OPERATIONS: dict[Op, Literal["read", "insert", "update", "delete"]] = {
    Op.READ: "read",
    Op.INSERT: "insert",
    Op.UPDATE: "update",
    Op.DELETE: "delete",
}


class HandlerSink(Sink):
    """A change counts as written when the handler has returned."""

    def __init__(self, handler: Handler, options: ExportOptions, none_codec: str) -> None:
        super().__init__(options)
        self._handler = handler
        self._none_codec = none_codec

    def begin(self, source: Source) -> None:
        super().begin(source)
        self._has_changes = False

    def row(self, change: Change) -> None:
        shape = change.after or change.before
        assert shape
        segment, offset = self.source.place(change.at)
        self._give(
            RowChange(
                operation=_OPERATIONS[change.op],
                table=shape.name,
                key_columns=tuple(shape.format.by_id[id].name for id in shape.key),
                before=self._values(change.before, change.old, None) if change.before else None,
                after=self._values(change.after, change.new, change) if change.after else None,
                transaction=self.source.transaction,
                segment=segment,
                offset=offset,
            )
        )

    def statement(self, statement: Statement) -> None:
        text = statement_text(statement, self._none_codec)
        segment, offset = self.source.place(statement.at)
        number = statement.transaction
        self._give(DdlChange(text=text, user=statement.user, transaction=number, segment=segment, offset=offset))

    def commit(self) -> bool:
        source = self.source
        if self._has_changes and self.options.boundaries and not source.is_snapshot:
            segment, offset = source.place(source.end)
            self._give(Commit(transaction=source.transaction, segment=segment, offset=offset))
        return self._has_changes

    def _give(self, change: TypedChange) -> None:
        self._has_changes = True
        result = self._handler(change)
        if isinstance(result, Awaitable | Generator | AsyncGenerator):
            raise InputError(
                "The handler is a coroutine or a generator, so it has not handled the change when it returns.",
                "Give a plain function that stores the change before it returns.",
            )

    def _values(self, shape: Shape, image: bytes, with_blobs: Change | None) -> dict[str, ColumnValue]:
        found: dict[str, ColumnValue] = {}
        format = shape.format
        for field, value in zip(format.fields, format.values(image), strict=True):
            if isinstance(value, Zoned):
                clock, offset = value.local()
                moment = clock.replace(tzinfo=dt.timezone(offset))
                found[field.name] = moment.timetz() if value.days is None else moment
            elif isinstance(value, bytes) and codec_of(format, field):
                raise not_text(field)
            elif not isinstance(value, BlobId):
                found[field.name] = value
            elif with_blobs is None or self.source.lacks_kept_blob(with_blobs, value):
                found[field.name] = Unavailable.BLOB
            else:
                blob = self.source.need_blob(with_blobs, value, field, self.options.max_blob)
                codec = codec_of(format, field)
                found[field.name] = blob_text(blob, field, codec) if codec else blob.whole()
        return found
