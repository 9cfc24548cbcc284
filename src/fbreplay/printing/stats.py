"""Counts over a run of blocks."""

import heapq
from dataclasses import asdict, dataclass
from typing import Any

from fbreplay.journal import operations as op
from fbreplay.journal.operations import BlobPart, Row
from fbreplay.journal.position import offset_of, segment_of
from fbreplay.journal.segment import ENDS
from fbreplay.printing.escapes import escape
from fbreplay.printing.selection import Selection, Shown

_LARGEST = 10


@dataclass(slots=True)
class _TableCounts:
    """The counts for one table."""

    table: str
    inserts: int = 0
    updates: int = 0
    deletes: int = 0
    bytes: int = 0
    """Of record images and of blobs."""


@dataclass(slots=True, order=True)
class _TransactionCounts:
    """The counts for one transaction."""

    bytes: int
    transaction: int
    segment: int
    offset: int
    rows: int = 0
    blocks: int = 0
    fate: str = "open"


class Statistics:
    """Counts what the journal holds, undone and rolled-back work included. Memory follows the open transactions."""

    def __init__(self) -> None:
        self._tables: dict[str, _TableCounts] = {}
        self._open: dict[int, _TransactionCounts] = {}
        self._largest: list[_TransactionCounts] = []
        self._blob_bytes: dict[int, int] = {}
        self._totals = {"blocks": 0, "bytes": 0, "committed": 0, "rolled_back": 0}

    def add(self, shown: Shown, selection: Selection) -> None:
        """`shown` is a whole block; only the selection's tables are counted."""
        block = shown.block
        number = shown.block.transaction
        counts = self._open.setdefault(number, _TransactionCounts(0, number, segment_of(block.at), offset_of(block.at)))
        counts.blocks += 1
        counts.bytes += block.end - block.at
        self._totals["blocks"] += 1
        self._totals["bytes"] += block.end - block.at
        for item in shown.operations:
            if isinstance(item, BlobPart):
                self._blob_bytes[number] = self._blob_bytes.get(number, 0) + item.size
            elif isinstance(item, Row):
                blobs = self._blob_bytes.pop(number, 0)
                if selection.has_table(item.table, block):
                    counts.rows += 1
                    table = self._tables.setdefault(item.table, _TableCounts(item.table))
                    table.inserts += item.tag == op.INSERT
                    table.updates += item.tag == op.UPDATE
                    table.deletes += item.tag == op.DELETE
                    table.bytes += len(item.old) + len(item.new) + blobs
        if not number:
            del self._open[0]
        if block.flags & ENDS:
            committed = any(item.tag == op.COMMIT for item in shown.operations[-1:])
            for ended in [number] if number else list(self._open):
                self._end(self._open.pop(ended), committed=committed)

    def _end(self, counts: _TransactionCounts, *, committed: bool) -> None:
        counts.fate = "committed" if committed else "rolled back"
        self._totals[counts.fate.replace(" ", "_")] += 1
        self._blob_bytes.pop(counts.transaction, None)
        if counts.rows:
            (heapq.heappush if len(self._largest) < _LARGEST else heapq.heappushpop)(self._largest, counts)

    def to_json(self) -> dict[str, Any]:
        largest = heapq.nlargest(_LARGEST, [*self._largest, *(c for c in self._open.values() if c.rows)])
        return {
            **self._totals,
            "tables": [asdict(table) for table in sorted(self._tables.values(), key=lambda table: -table.bytes)],
            "largest": [asdict(counts) for counts in largest],
            "open": [asdict(counts) for counts in self._open.values()],
        }

    def lines(self) -> list[str]:
        found = self.to_json()
        out = [
            f"{found['blocks']} blocks, {found['bytes']} bytes; transactions: {found['committed']} committed, "
            f"{found['rolled_back']} rolled back, {len(found['open'])} still open"
        ]
        of_transactions = ("transaction", "fate", "rows", "blocks", "bytes", "segment", "offset")
        for title, key, names in (
            ("By table", "tables", ("table", "inserts", "updates", "deletes", "bytes")),
            ("Largest transactions", "largest", of_transactions),
            ("Still open", "open", of_transactions),
        ):
            rows = [tuple(escape(str(item[name])) for name in names) for item in found[key]]
            if rows:
                out += ["", f"{title}:", *_columns([tuple(map(str.capitalize, names)), *rows])]
        return out


def _columns(rows: list[tuple[str, ...]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(["", *map(str.ljust, row, widths)]).rstrip() for row in rows]
