"""The stream that every sink takes: changes whose rows have their formats, after the user's rules."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import TypeVar
from uuid import UUID

from fbreplay.export.blobs import Blob
from fbreplay.export.lineage import Layout
from fbreplay.export.options import UnexportableError
from fbreplay.journal.operations import BlobPart
from fbreplay.journal.position import offset_of, segment_of
from fbreplay.records.formats import Field, Format
from fbreplay.records.strips import Strip
from fbreplay.records.tables import Filler
from fbreplay.records.values import BlobId
from fbreplay.sql.effects import Effect
from fbreplay.state.quarantine import QuarantineEntry

T = TypeVar("T")
MANY_ROWS = 200
"""From this size on, it is quicker to read a transaction's rows column by column."""


class Op(StrEnum):
    """What happened to a row. The values are Debezium's."""

    READ = "r"
    INSERT = "c"
    UPDATE = "u"
    DELETE = "d"


@dataclass(frozen=True, slots=True, eq=False)
class Shape:
    """One format of a table, as it is exported."""

    name: str
    format: Format
    layout: Layout
    """The same before the rules."""
    key: tuple[int, ...]
    """The field ids of the primary key, or else of the shortest unique key. Empty if there is neither."""
    fillers: Mapping[int, Filler] | None
    masks: bytes = b""
    """The text of the masked columns. `format` expects it after the end of each image."""
    accepts: Callable[[bytes], bool] | None = None
    lacks_filter_column: bool = False
    """The table had a column of the filter already, but this format lacks it. So an old image lacks its value."""
    key_may_change: bool = False
    """Later DDL changes the table's keys, so `key` may not hold for these rows."""
    generation: int = 0
    """Shapes of an earlier generation never come again."""


class PerShape(dict[Shape, T]):
    """What a sink has compiled for each shape, made when its first row comes."""

    def __init__(self, compile: Callable[[Shape], T]) -> None:
        super().__init__()
        self._compile = compile
        self._generation = 0

    def __missing__(self, shape: Shape) -> T:
        if shape.generation != self._generation:
            self._generation = shape.generation
            self.clear()
        made = self[shape] = self._compile(shape)
        return made


@dataclass(slots=True)
class Change:
    """One change to a row. An image that it does not have is empty, and has no shape."""

    op: Op
    at: int
    before: Shape | None
    old: bytes
    after: Shape | None
    new: bytes
    blobs: tuple[BlobPart, ...] = ()


@dataclass(frozen=True, slots=True)
class Bulk:
    """Changes of one kind to rows of one shape, in no order. They have no blobs."""

    shape: Shape
    old: list[Strip]
    new: list[Strip]

    @property
    def count(self) -> int:
        return sum(len(strip.starts) for strip in self.old or self.new)


@dataclass(frozen=True, slots=True)
class TableChange:
    """All that one transaction's DDL does to one table."""

    table: str
    effects: list[Effect]
    dropped_constraints: set[str]
    shape: Shape | None
    """The table just after the transaction, if the formats show that."""


@dataclass(slots=True)
class Source:
    """Where a run of changes comes from: one transaction, or one table of a snapshot."""

    guid: UUID
    transaction: int
    end: int
    """The position of the commit. For a snapshot, the start of the segment that the primary was writing."""
    time: int
    """In milliseconds from 1970."""
    find_blob: Callable[[Change, BlobId], Blob | None]
    entry: QuarantineEntry | None = None
    is_snapshot: bool = False
    has_rows: bool = True
    has_ddl: bool = False

    def place(self, at: int) -> tuple[int, int]:
        """An entry's own offsets mean nothing to anyone, so it gives the place where its content began."""
        return (self.entry.segment, self.entry.offset) if self.entry else (segment_of(at), offset_of(at))

    def describe(self, at: int) -> str:
        return f"quarantine entry {self.entry.id}" if self.entry else "segment {}, offset {}".format(*self.place(at))

    def need_blob(self, change: Change, id: BlobId, field: Field, limit: int) -> Blob:
        """`limit` is in MiB."""
        blob = self.find_blob(change, id)
        if blob is None:
            raise UnexportableError(f"the journal lacks the blob in {field.name}", "Take that row from the primary.")
        if blob.size > limit << 20 and sum(map(len, blob.chunks())) > limit << 20:
            raise UnexportableError(
                f"the blob in {field.name} is over the limit of {limit} MiB",
                f"Give --max-blob {(blob.size >> 20) + 1}, if the program that reads the export accepts blobs of that "
                "size.",
            )
        return blob

    def lacks_kept_blob(self, change: Change, id: BlobId) -> bool:
        """Does an update keep this blob, and come without its content?"""
        if change.before is None or self.find_blob(change, id):
            return False
        return id in change.before.format.values(change.old)
