"""What a remedy is made of: a step, which is a value, and the hooks through which it takes part in a run.

To add a remedy, derive a frozen dataclass from `RepairStep`, in a file of its own. A step that needs no state
overrides the hooks itself. Any other returns a handler from `start`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import ClassVar, Self

from fbreplay.errors import InputError
from fbreplay.journal.operations import Row, SequenceValue
from fbreplay.model.decisions import Decision
from fbreplay.model.results import Failure
from fbreplay.planner.plan import Exclusions
from fbreplay.records.tables import Table
from fbreplay.takeover.backlog import BacklogIndex
from fbreplay.takeover.faults import Fault
from fbreplay.takeover.lag import Lag
from fbreplay.takeover.places import PlacedChange
from fbreplay.takeover.takeover import Takeover


@dataclass(frozen=True, slots=True)
class RowAction:
    """What to send in a row's place, if anything, and the decision to record once that is done."""

    row: Row | None
    decision: Decision | None = None
    by_all_columns: bool = False
    """Find the old row by comparing all of its columns, and not by a key."""


@dataclass(frozen=True, slots=True)
class TryAgain:
    """A handler has removed the cause of a fault, with these decisions."""

    decisions: list[Decision]


class StepFailedError(Exception):
    """A step's own work has failed, so no row is sent."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Handler:
    """The hooks of a step during one run. By default, each does nothing."""

    brings_parents: ClassVar[bool] = False
    """It acts when a row lacks its parent, so `at_fault` must see each such row before that row waits."""

    def notes(self) -> list[str]:
        """What the user should know before the run."""
        return []

    def first_work(self) -> list[str]:
        """What `before_rows` will do, in sentences."""
        return []

    def refuse_if_it_leaves_the_database(self) -> None:
        """Called before a run on a scratch copy, which shares the server's users and files with the replica."""

    def before_rows(self) -> Iterator[Decision]:
        """Work that comes ahead of every row. Yield each decision after the commit that has recorded it."""
        return iter(())

    def before_batch(self) -> None:
        """Rows are about to be sent, perhaps the same ones again after a rollback, or after DDL."""

    def before_sequence(self, value: SequenceValue) -> SequenceValue | Decision:
        """The value to send, or the decision to leave it out."""
        return value

    def at_fault(self, row: Row, fault: Fault) -> Fault | TryAgain:
        """A row has failed, and nothing of it is in. Remove the cause, or return the fault, perhaps reworded."""
        return fault


class RowHandler(Handler, ABC):
    """A handler that looks at rows just before they are sent. Those rows go one by one, which is slower."""

    @abstractmethod
    def watches(self, row: Row) -> bool: ...

    @abstractmethod
    def before_row(self, row: Row) -> RowAction | Fault: ...

    def stand_in(self, row: Row) -> PlacedChange | None:
        """A form of this row that can go with many others, and then needs no `before_row`."""
        return None

    def after_row(self, row: Row) -> None:
        """The row that `before_row` asked for has gone in."""


@dataclass(frozen=True, slots=True)
class RunContext:
    """What a handler can use."""

    takeover: Takeover
    steps: Sequence["RepairStep"]
    backlog: BacklogIndex
    lag: Lag | None
    """The primary, and how far it is ahead. None if no step needs it, or if nothing will be sent."""
    rows_are_older: bool = False
    """The rows come from the quarantine, and so ahead of the whole backlog, whatever their positions."""

    def table_named(self, name: str, option: str) -> Table:
        """The replica's table with this name, as typed or in capitals."""
        catalog = self.takeover.catalog
        table = catalog.table(name) or catalog.table(name.upper())
        if table is None:
            raise InputError(f"{option} names table {name}, which the replica does not have.", "Check the name.")
        return table


@dataclass(frozen=True)
class RepairStep(Handler, ABC):
    """One remedy, as a value. Its fields are numbers, strings and tuples of them, so that it can be stored."""

    kind: ClassVar[str]
    lossless: ClassVar[bool]
    """It leaves no change of the journal out."""
    order: ClassVar[int] = 100
    """Steps act, and are printed, from the lowest to the highest."""
    needs_proof: ClassVar[bool] = False
    """It writes rows that are not in the journal, so only a comparison with the primary shows that nothing is lost."""
    needs_primary: ClassVar[bool] = False
    brings_work: ClassVar[bool] = False
    """It has something to send even if there is no backlog."""
    is_open_ended: ClassVar[bool] = False
    """It acts at any change that it meets, and not only at those that it names."""
    lets_children_wait: ClassVar[bool] = False
    """A row whose parent is missing waits for the rest of the backlog."""
    allows_merging: ClassVar[bool] = False
    """It neither reads nor changes a row between two updates of that row, so the two may be sent as one."""

    @abstractmethod
    def arguments(self) -> list[str]:
        """The step's options on the command line."""

    def sentences(self) -> list[str]:
        """What it does, for the plan that is shown."""
        return []

    def start(self, context: RunContext) -> Handler:
        """Check the step against the replica, and return its hooks for one run. This writes nothing."""
        return self

    @property
    def exclusions(self) -> Exclusions:
        """What it leaves out of the journal. The quarantine keeps that."""
        return Exclusions()

    @property
    def sets_aside(self) -> bool:
        """Can it have transactions quarantined that nobody has named?"""
        return False

    def server_would_undo(self, takeover: Takeover) -> bool:
        """If the server went on from the replica's position now, might it apply what this step is to keep out?"""
        return False

    def covers(self, table: str) -> bool:
        """Does it act on the rows of this table?"""
        return True

    def rest_after(self, decisions: list[Decision]) -> Self | None:
        """What is left of it for a later run, after a run with these decisions. None if it has done its work."""
        return self

    def combined_with(self, other: Self) -> Self:
        """Tuples are joined. For any other field, the other step's value wins."""
        values = {}
        for field in fields(self):
            value = getattr(other, field.name)
            if isinstance(value, tuple):
                value = tuple(dict.fromkeys(getattr(self, field.name) + value))
            values[field.name] = value
        return replace(self, **values)


@dataclass(frozen=True)
class TableStep(RepairStep, ABC):
    """A step that acts at any row that needs it. The policy of `watch` can limit it to some tables."""

    is_open_ended = True

    tables: tuple[str, ...] = ()
    """With none, it covers every table."""

    def covers(self, table: str) -> bool:
        return not self.tables or table in self.tables

    def combined_with(self, other: Self) -> Self:
        combined = super().combined_with(other)
        return combined if self.tables and other.tables else replace(combined, tables=())


def step_classes(base: type[RepairStep] = RepairStep) -> Iterator[type[RepairStep]]:
    """Every kind of step that has been imported."""
    for each in base.__subclasses__():
        if hasattr(each, "kind"):
            yield each
        yield from step_classes(each)


def repeated(option: str, values: Iterable[object]) -> list[str]:
    """The words of an option that is given once for each value."""
    return [word for value in values for word in (option, str(value))]
