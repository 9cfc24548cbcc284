"""Operations as JSON Lines."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fbreplay.journal import operations as op
from fbreplay.journal.operations import BlobPart, Operation, Row, SequenceValue, Statement
from fbreplay.journal.position import offset_of, segment_of
from fbreplay.journal.segment import Segment, format_guid
from fbreplay.printing.lines import blob_pieces
from fbreplay.printing.rows import Reading, RowReader
from fbreplay.printing.selection import Shown
from fbreplay.records import charsets

_BATCH = 500


def header_event(segment: Segment) -> list[str]:
    facts = {"file": str(segment.path), "version": segment.version, "guid": format_guid(segment.guid)}
    return [
        json.dumps(
            {"kind": "segment", "segment": segment.sequence, **facts, "state": segment.state, "length": segment.length}
        )
    ]


@dataclass(frozen=True, slots=True)
class EventWriter:
    """Turns operations into JSON Lines."""

    blobs: bool = False
    rows: RowReader | None = None

    def lines(self, shown: Shown) -> Iterator[list[str]]:
        block = shown.block
        place = {"transaction": block.transaction, "segment": segment_of(block.at), "block": offset_of(block.at)}
        for start in range(0, len(shown.operations), _BATCH):
            yield [
                json.dumps({"kind": op.KINDS[item.tag], **place, "offset": offset_of(item.at), **details})
                for item in shown.operations[start : start + _BATCH]
                for details in self._details(shown, item)
            ]

    def _details(self, shown: Shown, item: Operation) -> Iterator[dict[str, Any]]:
        if isinstance(item, BlobPart):
            for offset, data in blob_pieces(shown.journal, item):
                content = {"data": data.hex().upper()} if self.blobs else {}
                yield {"offset": offset, "blob": f"{item.high}:{item.low}", "length": len(data), **content}
        elif isinstance(item, Row):
            details: dict[str, Any] = {"table": item.table, "length": len(item.new or item.old)}
            if self.rows:
                first, *others = [_values(reading) for reading in self.rows.readings(item)] or [{"row": None}]
                details |= first | ({"other_readings": others} if others else {})
            yield details
        elif isinstance(item, Statement):
            yield {"user": item.user, "sql": charsets.readable(item.text, item.charset)}
        elif isinstance(item, SequenceValue):
            yield {"sequence": item.name, "value": item.value}
        else:
            yield {}


def _values(reading: Reading) -> dict[str, Any]:
    update = {"old": reading.old, "changed": reading.changed} if reading.old and reading.new else {}
    return {"format": reading.format.number, "row": reading.new or reading.old, **update}
