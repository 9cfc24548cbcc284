"""From a row to the one way of reading it, or to the reason why there is none."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from typing import NamedTuple, Protocol, runtime_checkable
from uuid import UUID

from fbreplay.export.history import AlteredDomains, DdlHistory
from fbreplay.export.lineage import Hints, Layout, Lineage
from fbreplay.export.options import ExportOptions, UnexportableError, Warn
from fbreplay.export.selection import START_AGAIN
from fbreplay.records.tables import Table
from fbreplay.system import system

_BETTER_FORMATS = "Take the formats from the primary, or from a file that `fbreplay formats` saved at the time."
_RECREATED = (
    "The exported DDL drops or recreates the table. Rows from before that need a formats file from before it, and "
    "later rows need the formats from after it. If both tables have the same columns, a file does not show which one "
    f"it describes. If you export events, you can also {START_AGAIN}."
)
OLD_CONNECTIONS = (
    "A connection that was open when the table was altered can go on writing an older format, so reconnect any "
    "application that has been connected since then."
)


class Formats(Protocol):
    """A source of table formats: a database, or a formats file."""

    @property
    def dialect(self) -> int: ...

    def table(self, name: str) -> Table | None: ...


class PrimaryFacts(NamedTuple):
    """How far a database that is no replica has come. Each transaction is its own."""

    guid: UUID
    sequence: int
    last_ddl: int
    makers: dict[str, int]
    """For each table, the transaction that has most likely made it."""
    publishers: dict[str, int]
    """For each published table, the transaction that published it."""
    last_publication_switch: int


@runtime_checkable
class _LiveFormats(Protocol):
    def primary_facts(self, tables: Iterable[str]) -> PrimaryFacts | None: ...


class Layouts:
    """The format of each exported row.

    It connects when it first needs to. `forget` lets go, so that the next segments get fresh formats.
    """

    def __init__(
        self,
        open: Callable[[], AbstractContextManager[Formats]],
        history: DdlHistory,
        options: ExportOptions,
        warn: Warn,
    ):
        self.history = history
        self._open = open
        self._options = options
        self._exits = ExitStack()
        self._formats: Formats | None = None
        self._pins = _by_table(options.use_formats)
        self._reconnected = _by_table(options.reconnected)
        self.generation = 0
        self._facts: tuple[int, PrimaryFacts | None] = (-1, None)
        self._warn = warn
        self._said = set[str]()

    @property
    def formats(self) -> Formats:
        self._formats = self._formats or self._exits.enter_context(self._open())
        return self._formats

    @property
    def primary(self) -> PrimaryFacts | None:
        """None unless the formats come from the database that has written the scanned segments."""
        if self._facts[0] != self.generation:
            formats = self.formats
            found = formats.primary_facts(self.history.tables) if isinstance(formats, _LiveFormats) else None
            self._facts = self.generation, found
        facts = self._facts[1]
        last = self.history.last
        return facts if facts and last and facts.guid == last.guid and facts.sequence >= last.sequence else None

    @property
    def are_ahead(self) -> bool:
        """Have the formats had DDL that is in a segment which has yet to arrive?"""
        primary = self.primary
        return bool(primary and self._has_yet_to_arrive(primary, primary.last_ddl))

    def _is_made_later(self, table: str) -> bool:
        primary = self.primary
        return bool(primary and self._has_yet_to_arrive(primary, primary.makers.get(table, 0)))

    def _has_yet_to_arrive(self, primary: PrimaryFacts, transaction: int) -> bool:
        return self._is_past(primary) and not self.history.has_ended(transaction)

    def _is_past(self, primary: PrimaryFacts) -> bool:
        last = self.history.last
        return bool(last and primary.sequence > last.sequence)

    def forget(self) -> None:
        self._formats = None
        self.generation += 1
        self._exits.close()

    def first_after(self, name: str, epoch: int) -> Layout | None:
        """The oldest format that has all that the table's first `epoch` DDL steps gave it."""
        table = self.formats.table(name)
        if table is None or not table.formats or not table.is_stored:
            return None
        lineage = self._lineage(table, 0, AlteredDomains())
        lengths = {format.length for format in table.formats}
        found = (layout for length in lengths for layout in lineage.layouts(length, epoch, epoch) or ())
        return min(found, key=lambda layout: layout.format.number, default=None)

    def find(self, name: str, length: int, least: int, most: int, floor: int, domains: AlteredDomains) -> Layout:
        """For a row written after `least` to `most` of the table's DDL steps, in format `floor` or a later one."""
        table = self.formats.table(name)
        if table is None or not table.formats:
            raise UnexportableError("the formats have no such table", f"{_BETTER_FORMATS} Or use --exclude-table.")
        fitting = [format for format in table.formats if format.length == length]
        if not fitting:
            raise UnexportableError(f"the table has no format of {length} bytes", _BETTER_FORMATS)
        lineage = self._lineage(table, floor, domains)
        is_made_later = self._is_made_later(name)
        found = None if is_made_later else lineage.layouts(length, least, most)
        if found == [] and self.primary and self._options.format != "sql":
            # An old connection has written an earlier format. In a script, its row would get other defaults.
            found = lineage.layouts(length, 0, most)
        is_recreated = is_made_later or any(step.effect.kind == "remove" for step in self.history.tables.get(name, []))
        for format in fitting:
            if format.number == self._pins.get(name):
                if is_recreated and not found:
                    self._say_once(
                        f"Table {name} was dropped or recreated, and its format {format.number} may be that of another "
                        "table with this name. If so, the rows that --use-format reads in it get wrong values."
                    )
                return self._with_rivals(replace(lineage.named(format, least, most), is_guessed=not found))
        if found and len(found) == 1:
            layout = self._with_rivals(found[0])
            self._say_doubts(layout)
            return layout
        if self._options.newest_format:
            newest = max(found or [lineage.named(fitting[0], least, most)], key=lambda layout: layout.format.number)
            return replace(newest, is_guessed=True)
        choose = (
            "`fbreplay print -RF` shows the row decoded with each format; choose with --use-format TABLE=NUMBER, or "
            "guess with --use-format newest, which can give wrong values."
        )
        numbers = sorted({layout.format.number for layout in found or ()}, reverse=True)
        if is_made_later:
            problem = "the primary has made the table anew since, so its formats are those of another table"
            raise UnexportableError(problem, f"Give a formats file that was saved before that. {choose}")
        if len(numbers) < 2:
            problem = (
                "the exported DDL changes the table, and the formats may not describe the table as it was when this "
                "row was written"
            )
            if is_recreated:
                raise UnexportableError(problem, f"{_RECREATED} {choose}")
            raise UnexportableError(problem, f"{_BETTER_FORMATS} {OLD_CONNECTIONS} {choose}")
        listed = " and ".join(map(str, numbers))
        raise UnexportableError(
            f"formats {listed} share its length, and the journal does not say which format the row has", choose
        )

    def _lineage(self, table: Table, floor: int, domains: AlteredDomains) -> Lineage:
        steps = self.history.tables.get(table.name, [])
        hints = Hints(floor, domains)
        if steps and (primary := self.primary):
            hints = hints._replace(
                from_primary=True,
                is_past=self._is_past(primary),
                are_ahead=self.are_ahead,
                maker=primary.makers.get(table.name),
            )
        return Lineage(table, steps, self.formats.dialect, hints)

    def _with_rivals(self, layout: Layout) -> Layout:
        own = layout.format
        if own.number <= self._reconnected.get(layout.table.name, 0):
            return layout
        older = (each for each in layout.table.formats if each.number < own.number and each.length == own.length)
        return replace(layout, rivals=tuple(each for each in older if each.layout != own.layout))

    def _say_once(self, warning: str) -> None:
        if warning not in self._said:
            self._said.add(warning)
            self._warn(warning)

    def say_if_keyless(self, layout: Layout) -> None:
        name = layout.table.name
        number = layout.format.number
        if (self._options.keys or self._options.schemas) and layout.lacks_key:
            self._say_once(
                f"Some rows of {name} have its format {number}, which lacks a column of today's key. Their events have "
                "a null key, and their deletes have no tombstone. They were written before that column was added, or "
                "by a connection that has been open since before then."
            )

    def _say_doubts(self, layout: Layout) -> None:
        """Say why a row may have another format than the one that was worked out for it."""
        name = layout.table.name
        number = layout.format.number
        if layout.is_presumed:
            self._say_once(
                f"Rows of {name} are read in its format {number}, because a later ALTER TABLE changes a column's type. "
                "Their values are wrong if that statement left the column's storage as it was, as a larger precision "
                "with the same scale can. `fbreplay print -RF` shows a row in each format, and --use-format chooses."
            )
        if layout.rivals:
            self._say_once(
                f"Rows of {name} are read in its format {number}. Format {layout.rivals[0].number} has the same "
                f"length, and a row in that format would get wrong values. {about_rivals(layout.table)}"
            )


def about_rivals(table: Table) -> str:
    """What to do about formats that the journal cannot tell apart from a newer one."""
    option = system.command_line(["--reconnected", f"{table.name}={table.formats[0].number}"])
    return f"{OLD_CONNECTIONS} If no such connection has written any of the rows to export, give {option}."


def _by_table(numbers: Mapping[str, int]) -> dict[str, int]:
    """A name matches as it was typed, or in capitals."""
    return {name.upper(): number for name, number in numbers.items()} | dict(numbers)
