"""`--match-all-columns`: a row that the engine cannot find by a key is found by all of its values."""

from dataclasses import dataclass

from fbreplay.journal.operations import Row
from fbreplay.steps.step import Handler, RowAction, RowHandler, RunContext, TableStep
from fbreplay.takeover.places import PlacedChange
from fbreplay.takeover.takeover import Takeover


@dataclass(frozen=True)
class MatchAllColumns(TableStep):
    """Find the old row of an update or delete by SQL, where its table has no key or its key has a NULL."""

    kind = "match_all_columns"
    lossless = True
    order = 60

    def arguments(self) -> list[str]:
        return ["--match-all-columns"]

    def sentences(self) -> list[str]:
        return ["If a row has no key, find it by the values of all its columns."]

    def start(self, context: RunContext) -> Handler:
        return _Matcher(context.takeover, self)


class _Matcher(RowHandler):
    """Picks out the rows for which the engine says that it has no key."""

    def __init__(self, takeover: Takeover, step: MatchAllColumns) -> None:
        self._step = step
        self._takeover = takeover

    def watches(self, row: Row) -> bool:
        target = self._takeover.lookup.target(row, row.old) if row.old and self._step.covers(row.table) else None
        if target is None:
            return False
        key = target.table.lookup_key
        if key is None:
            return True
        key_fields = (target.format.by_id.get(id) for id in key.fields)
        return key.plain and any(field is None or field.is_null(row.old) for field in key_fields)

    def stand_in(self, row: Row) -> PlacedChange | None:
        return self._takeover.transaction.places.place(row)

    def before_row(self, row: Row) -> RowAction:
        return RowAction(row, by_all_columns=True)
