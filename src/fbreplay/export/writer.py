"""What the two output formats have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from uuid import UUID

from fbreplay.export.layouts import Layouts
from fbreplay.export.options import ExportOptions, UnexportableError
from fbreplay.export.output import Output
from fbreplay.journal.operations import Row, SequenceValue, Statement
from fbreplay.journal.position import offset_of, segment_of
from fbreplay.journal.reader import Journal
from fbreplay.planner.transactions import Transaction
from fbreplay.records import charsets
from fbreplay.state.quarantine import QuarantineEntry


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a change comes from: a primary's journal, or an entry of the quarantine."""

    journal: Journal
    guid: UUID
    entry: QuarantineEntry | None = None

    def place(self, at: int) -> tuple[int, int]:
        """An entry's own offsets mean nothing to anyone, so it gives the place where its content began."""
        return (self.entry.segment, self.entry.offset) if self.entry else (segment_of(at), offset_of(at))

    def describe(self, at: int) -> str:
        return f"quarantine entry {self.entry.id}" if self.entry else "segment {}, offset {}".format(*self.place(at))


class Writer(ABC):
    """Writes changes in one output format.

    `row` and `statement` write all of their change, or raise UnexportableError having written none of it.
    """

    origin: Origin
    transaction: Transaction

    def __init__(self, output: Output, layouts: Layouts, options: ExportOptions, none_codec: str) -> None:
        self.output = output
        self.write = output.write
        self.layouts = layouts
        self.options = options
        self.none_codec = none_codec

    def begin(self, origin: Origin, transaction: Transaction) -> None:
        self.origin = origin
        self.transaction = transaction

    @abstractmethod
    def row(self, row: Row) -> None: ...

    @abstractmethod
    def statement(self, statement: Statement) -> None: ...

    @abstractmethod
    def commit(self) -> bool:
        """Return whether anything of the transaction was written."""

    def sequences(self, values: list[SequenceValue]) -> None:
        return

    def settle(self) -> None:
        """Write what has been held back: the position is about to be saved."""
        return

    def ending(self, *, failed: bool) -> str:
        return ""

    def text_of(self, statement: Statement) -> str:
        charset = charsets.charset(statement.charset)
        codec = self.none_codec if statement.charset == charsets.NONE else charset.codec
        try:
            return statement.text.decode(codec or "ascii")
        except UnicodeDecodeError:
            hint = (
                "See it with `fbreplay print`. If the character set is NONE, name the real character set with "
                "--charset-none-fields."
            )
            raise UnexportableError(f"its text does not read as {charset.name}", hint) from None
