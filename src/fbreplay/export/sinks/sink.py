"""What an export needs of the place that it writes to."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from fbreplay.export.changes import Bulk, Change, Shape, Source, TableChange
from fbreplay.export.offsets import Offsets
from fbreplay.export.options import ExportOptions
from fbreplay.journal.operations import SequenceValue, Statement


class Sink(ABC):
    """Takes transactions in commit order: `begin`, then `row` and `statement` for each change, then `commit`.

    `row` and `statement` may raise UnexportableError, and the export may then go on without that change.
    """

    source: Source
    save_every = 1.0
    """In seconds, while there is more to read."""
    retracts = False
    """After a kill, all that was written since the last `save` is gone."""

    def __init__(self, options: ExportOptions) -> None:
        self.options = options

    @property
    def has_place(self) -> bool:
        """Does `save` keep the position?"""
        return self.options.offsets is not None

    def begin(self, source: Source) -> None:
        self.source = source

    @abstractmethod
    def row(self, change: Change) -> None: ...

    def statement(self, statement: Statement) -> None:
        return

    @abstractmethod
    def commit(self) -> bool:
        """Return whether anything of the transaction was written."""

    def save(self, offsets: Offsets) -> None:
        """Make all that is committed durable, and only then the position: the other way round would lose changes."""
        if self.options.offsets:
            offsets.save(self.options.offsets)

    def abandon(self) -> bool:
        """Give up the transaction that is under way. Return whether the position before it can still be saved."""
        return True

    def sequences(self, values: list[SequenceValue]) -> None:
        return

    def idle(self) -> None:
        """The export has written all that has arrived, and waits for more."""
        return

    def end(self, *, failed: bool) -> None:
        """Nothing more comes. Unless the export has failed, one more `save` follows."""
        return


class TableSink(Sink):
    """A sink that keeps copies of the tables. It must get every change of a table, and must follow its DDL."""

    retracts = True

    @property
    @abstractmethod
    def tables(self) -> Mapping[str, int]:
        """Those that it has, by their names on the primary, each with the transaction at which its copy began."""

    @abstractmethod
    def check_table(self, table: str) -> None:
        """Refuse to go on with one of those, if the export would now treat its rows otherwise."""

    @abstractmethod
    def start_table(self, table: str, shape: Shape | None) -> None:
        """After `begin`: a snapshot's rows replace the table's. With no shape, the primary has no such table."""

    @abstractmethod
    def rows(self, bulks: list[Bulk]) -> bool:
        """Take all of these changes, or none of them. If it takes none, they come to `row`, in their order."""

    @abstractmethod
    def alter_table(self, change: TableChange) -> None:
        """After `begin`, and before the transaction's rows."""
