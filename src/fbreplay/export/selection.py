"""Which tables an export has, and which of them a target can no longer be given."""

from collections.abc import Iterable

from fbreplay.errors import RefusedError
from fbreplay.export.options import ExportOptions
from fbreplay.records.tables import spellings
from fbreplay.system import system


class Selection:
    """The tables of --table and --exclude-table.

    `incomplete` has those that a target has missed something of. It is None for an output that keeps no tables.
    """

    def __init__(self, options: ExportOptions, incomplete: Iterable[str] | None) -> None:
        self._only = spellings(options.tables)
        self._never = spellings(options.exclude_tables)
        self._is_tracked = incomplete is not None
        self.incomplete = set(incomplete or ())

    def names(self, table: str) -> bool:
        return (not self._only or table in self._only) and table not in self._never

    def takes(self, table: str) -> bool:
        """Call this for a table that has a change."""
        if not self.names(table):
            self.pass_over(table)
            return False
        if table in self.incomplete:
            raise _incomplete(table)
        return True

    def pass_over(self, table: str) -> None:
        if self._is_tracked:
            self.incomplete.add(table)


def _incomplete(table: str) -> RefusedError:
    return RefusedError(
        f"The target lacks rows or changes of table {table}, which was left out or not published for a time.",
        way_out(table),
    )


START_AGAIN = "start again with a new output, a new offsets file and --snapshot"
"""For events. --snapshot alone does nothing once the output has its position."""


def way_out(table: str) -> str:
    again = system.command_line(["--resnapshot", table])
    without = system.command_line(["--exclude-table", table])
    return f"To bring the table into step, run once with {again}. To go on without it, give {without}."
