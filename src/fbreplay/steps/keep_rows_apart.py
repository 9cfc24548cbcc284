"""A guard of `repair`, for a table whose primary key the primary adds or drops in the backlog.

While the primary lacks the key, two of its rows can have one value in it. The engine would make one row of the two.
"""

from dataclasses import dataclass, replace

from fbreplay.journal.operations import Row
from fbreplay.model.causes import Cause
from fbreplay.planner.netting import as_guarded_insert
from fbreplay.steps.step import RepairStep, RowAction, RowHandler, TryAgain
from fbreplay.takeover.faults import Fault


@dataclass(frozen=True)
class KeepRowsApart(RepairStep, RowHandler):
    """Let no insert into these tables replace a row."""

    kind = "keep_rows_apart"
    lossless = True
    order = 58
    is_open_ended = True

    names: tuple[str, ...]

    def arguments(self) -> list[str]:
        return []

    def watches(self, row: Row) -> bool:
        return type(row) is Row and not row.old and row.table in self.names

    def before_row(self, row: Row) -> RowAction:
        return RowAction(as_guarded_insert(row))

    def at_fault(self, row: Row, fault: Fault) -> Fault | TryAgain:
        if not (self.watches(row) and fault.cause is Cause.DUPLICATE_KEY):
            return fault
        text = (
            f"{fault.explanation} DDL in the backlog changes the keys of {row.table}, so the primary may have had both "
            "rows. If it had, drop the key with `fbreplay apply --run-sql FILE`."
        )
        return replace(fault, explanation=text, server_passes=True)

    def rest_after(self, decisions: object) -> None:
        return None
