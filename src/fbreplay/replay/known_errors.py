"""What one attempt at a batch tells the next."""

from dataclasses import dataclass, field

from fbreplay.engine.failures import EngineError
from fbreplay.journal.operations import Row
from fbreplay.model.messages import fails_every_row_like_it

PIECE = 200
"""So many rows of a chunk that has failed are tried together."""


class StartAgainError(Exception):
    """Roll the batch back and send it again; `KnownErrors` has grown, so the next attempt gets further."""


@dataclass(slots=True)
class KnownErrors:
    """What earlier attempts at a batch found out."""

    send_in_pieces: set[int] = field(default_factory=set)
    send_singly: set[int] = field(default_factory=set)
    errors: dict[int, EngineError] = field(default_factory=dict)
    errors_by_shape: dict[tuple[str, int, int], EngineError] = field(default_factory=dict)
    merging_has_failed: bool = False

    def error_for(self, row: Row) -> EngineError | None:
        return self.errors.get(row.at) or self.errors_by_shape.get(_shape(row))

    def learn(self, row: Row, error: EngineError) -> None:
        self.errors[row.at] = error
        if fails_every_row_like_it(error.message):
            self.errors_by_shape[_shape(row)] = error

    def suspects(self, row: Row) -> bool:
        """Must it go alone, since it may fail in a way that no undo takes back?"""
        return row.at in self.send_singly or bool(self.errors and self.error_for(row))

    def start_again_unless_undone(self, rows: list[Row], error: EngineError) -> None:
        """These rows have failed together. If a rollback is needed, they go in smaller groups after it."""
        if not error.can_be_undone:
            suspects = self.send_in_pieces if len(rows) > PIECE else self.send_singly
            suspects.update(row.at for row in rows)
            raise StartAgainError


def _shape(row: Row) -> tuple[str, int, int]:
    return row.table, len(row.old), len(row.new)
