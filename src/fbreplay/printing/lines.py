"""Operations as the lines that fb_repl_print users know."""

import json
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache

from fbreplay.journal import operations as op
from fbreplay.journal.operations import BlobPart, Control, Row, SequenceValue, Statement, pieces
from fbreplay.journal.position import FINISHED
from fbreplay.journal.reader import Journal
from fbreplay.journal.segment import Segment, format_guid
from fbreplay.printing.escapes import escape
from fbreplay.printing.rows import Reading, RowReader, Values
from fbreplay.printing.selection import Shown
from fbreplay.records import charsets
from fbreplay.records.formats import Format
from fbreplay.records.typenames import type_name
from fbreplay.records.values import Hexadecimal, JsonValue

_WORDS = {tag: kind.upper() for tag, kind in op.KINDS.items()}
_RULE = "=" * 80
_BATCH = 5000

Paint = Callable[[str, str], str]
"""Colours a line by its role: an operation's kind, `block`, or `changed`."""


_name = lru_cache(maxsize=4096)(escape)


def blob_pieces(journal: Journal, part: BlobPart) -> Iterator[tuple[int, bytes]]:
    """The first piece has its tag's offset, and a later one the offset of its length."""
    for start, data in pieces(journal.blob(part)):
        yield (part.start + start if start else part.at) & FINISHED, data


def title_lines(segment: Segment) -> list[str]:
    return [f"SEGMENT {segment.sequence} ({escape(segment.path.name)})"]


def header_lines(segment: Segment) -> list[str]:
    facts = {
        "Segment": escape(segment.path.name),
        "Version": segment.version,
        "Guid": format_guid(segment.guid),
        "Sequence": segment.sequence,
        "State": segment.state,
        "Length": segment.length,
    }
    return [_RULE, *(f"{name}: {value}" for name, value in facts.items()), _RULE, "", ""]


@dataclass(frozen=True, slots=True)
class LineWriter:
    """Turns operations into the lines of fb_repl_print."""

    blobs: bool = False
    rows: RowReader | None = None
    formats: bool = False
    paint: Paint | None = None

    def lines(self, shown: Shown) -> Iterator[list[str]]:
        """In batches, since a block's decoded rows can take far more room than the block."""
        head = f"[{shown.block.transaction}]"
        paint = self.paint
        line = f"BLOCK (offset: {shown.block.at & FINISHED})"
        out = [paint(line, "block") if paint else line]
        add = out.append
        words = _WORDS
        for item in shown.operations:
            offset = item.at & FINISHED
            more = None
            if type(item) is Control:
                line = f"{head} {words[item.tag]} (offset: {offset})"
            elif isinstance(item, Row):
                if item.tag == op.UPDATE:
                    lengths = f"orgLength: {len(item.old)}, newLength: {len(item.new)}"
                else:
                    lengths = f"length: {len(item.old or item.new)}"
                line = f"{head} {_WORDS[item.tag]} {_name(item.table)} ({lengths}) (offset: {offset})"
                more = self._records(item, self.rows) if self.rows else None
            elif isinstance(item, BlobPart):
                for at, data in blob_pieces(shown.journal, item):
                    line = f"{head} BLOB {item.high}:{item.low} (length {len(data)}) (offset: {at})"
                    out.append(paint(line, "blob") if paint else line)
                    if self.blobs and data:
                        out.append(data.hex())
                continue
            elif isinstance(item, SequenceValue):
                line = f"[] SET SEQUENCE {_name(item.name)} = {item.value} (offset: {offset})"
            elif isinstance(item, Statement):
                line = f"{head} EXECUTE SQL (offset: {offset})"
                text = charsets.readable(item.text, item.charset).replace("\r\n", "\n")
                more = [f"    {escape(part.expandtabs(4))}" for part in text.split("\n")]  # no imitating an event
            add(paint(line, op.KINDS[item.tag]) if paint else line)
            if more:
                out.extend(more)
                if len(out) > _BATCH:
                    yield out[:]
                    out.clear()
        yield out

    def _records(self, row: Row, reader: RowReader) -> list[str]:
        readings = reader.readings(row)
        out = []
        if len(readings) > 1:
            numbers = " and ".join(str(reading.format.number) for reading in readings)
            out.append(
                f"Formats {numbers} share this length; the journal does not say which. The engine takes the first."
            )
        for reading in readings:
            if len(readings) > 1:
                out.append(f"As format {reading.format.number}:")
            if self.formats:
                out += _format_table(reading.format)
            out += self._images(row, reading)
        return out

    def _images(self, row: Row, reading: Reading) -> list[str]:
        if row.tag != op.UPDATE:
            return ["", "Data:", *self._json(reading.new or reading.old, ())]
        changed = reading.changed if self.paint else ()
        old = ["", "Old Data:", *self._json(reading.old, changed)]
        return [*old, "", "New Data:", *self._json(reading.new, changed)]

    def _json(self, values: Values | None, changed: Collection[str]) -> list[str]:
        if values:
            values = {name: _lower_hexadecimal(value) for name, value in values.items()}
        lines = [escape(line) for line in json.dumps(values, indent=4, ensure_ascii=False).split("\n")]
        for index, name in enumerate(values or (), 1):  # a flat object has one line for each field
            if self.paint and name in changed:
                lines[index] = self.paint(f"{lines[index]}  <- changed", "changed")
        return lines


def _lower_hexadecimal(value: JsonValue) -> JsonValue:
    return value.lower() if isinstance(value, Hexadecimal) else value


def _format_table(format: Format) -> list[str]:
    rule = "-" * 80
    lines = ["", f"Record format (fields: {len(format.fields)}):", rule]
    lines += [_format_line("Id", "Name", "Type", "Character set"), rule]
    for field in sorted(format.fields, key=lambda field: field.id):
        charset = ""
        if field.charset is not None and field.charset != charsets.OCTETS:
            charset = charsets.charset(field.charset).name
        lines.append(_format_line(str(field.id), escape(field.name), type_name(field, charset=False), charset))
    return [*lines, rule]


def _format_line(id: str, name: str, type: str, charset: str) -> str:
    """The columns are 4, 32, 22 and 22 wide. A longer value pushes the rest along, and keeps a space before it."""
    return f"{id:>4} {name:>31} {type:>21} {charset:>21}".rstrip()
