"""From a row to the one way of reading it, or to the reason why there is none."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from typing import Protocol

from fbreplay.export.history import DdlHistory
from fbreplay.export.lineage import Layout, Lineage
from fbreplay.export.options import ExportOptions, UnexportableError
from fbreplay.records.tables import Table

_BETTER_FORMATS = "Take the formats from the primary, or from a file that `fbreplay formats` saved at the time."


class Formats(Protocol):
    """A source of table formats: a database, or a formats file."""

    @property
    def dialect(self) -> int: ...

    def table(self, name: str) -> Table | None: ...


class Layouts:
    """The format of each exported row.

    It connects when it first needs to. `forget` lets go, so that the next segments get fresh formats.
    """

    def __init__(
        self, open: Callable[[], AbstractContextManager[Formats]], history: DdlHistory, options: ExportOptions
    ):
        self.history = history
        self._open = open
        self._options = options
        self._exits = ExitStack()
        self._formats: Formats | None = None
        self._pins = {name.upper(): number for name, number in options.use_formats.items()} | dict(options.use_formats)
        self.generation = 0

    @property
    def formats(self) -> Formats:
        self._formats = self._formats or self._exits.enter_context(self._open())
        return self._formats

    def forget(self) -> None:
        self._formats = None
        self.generation += 1
        self._exits.close()

    def first_after(self, name: str, epoch: int) -> Layout | None:
        """The oldest format that has all that the table's first `epoch` DDL steps gave it."""
        table = self.formats.table(name)
        if table is None or not table.formats or not table.is_stored:
            return None
        lineage = Lineage(table, self.history.tables.get(name, []), self.formats.dialect)
        lengths = {format.length for format in table.formats}
        found = (layout for length in lengths for layout in lineage.layouts(length, epoch, epoch) or ())
        return min(found, key=lambda layout: layout.format.number, default=None)

    def find(self, name: str, length: int, least: int, most: int, floor: int = 0) -> Layout:
        """For a row written after `least` to `most` of the table's DDL steps, in format `floor` or a later one."""
        table = self.formats.table(name)
        if table is None or not table.formats:
            raise UnexportableError("the formats have no such table", f"{_BETTER_FORMATS} Or use --exclude-table.")
        fitting = [format for format in table.formats if format.length == length]
        if not fitting:
            raise UnexportableError(f"the table has no format of {length} bytes", _BETTER_FORMATS)
        lineage = Lineage(table, self.history.tables.get(name, []), self.formats.dialect)
        found = lineage.layouts(length, least, most)
        for format in fitting:
            if format.number == self._pins.get(name):
                return replace(lineage.named(format, least, most), is_guessed=not found)
        found = [layout for layout in found or () if layout.format.number >= floor] or found
        if found and len(found) == 1:
            return found[0]
        if self._options.newest_format:
            newest = max(found or [lineage.named(fitting[0], least, most)], key=lambda layout: layout.format.number)
            return replace(newest, is_guessed=True)
        choose = (
            "`fbreplay print -RF` shows the row decoded with each format; choose with --use-format TABLE=NUMBER, or "
            "--use-format newest."
        )
        numbers = sorted({layout.format.number for layout in found or ()}, reverse=True)
        if len(numbers) < 2:
            problem = (
                "the exported DDL changes the table, and the formats may not describe the table as it was when this "
                "row was written"
            )
            raise UnexportableError(problem, f"{_BETTER_FORMATS} {choose}")
        listed = " and ".join(map(str, numbers))
        raise UnexportableError(
            f"formats {listed} share its length, and the journal does not say which format the row has", choose
        )
