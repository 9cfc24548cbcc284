"""The record of an operation that did not go in."""

from dataclasses import dataclass

from fbreplay.engine.failures import EngineError
from fbreplay.journal import operations as op
from fbreplay.journal.operations import Row
from fbreplay.model.causes import Cause
from fbreplay.planner.keys import Token
from fbreplay.records.tables import ForeignKey, Schema


@dataclass(frozen=True, slots=True)
class Fault:
    """An operation that did not go in.

    The engine refused an operation, or fbreplay would not send it; then `cause` and `explanation` say why.
    """

    operation: op.Operation
    error: EngineError | None = None
    cause: Cause | None = None
    explanation: str | None = None
    constraint: str | None = None
    server_passes: bool = False
    """The server would not stop here. It would damage a row, and log no error."""
    awaits: Token | None = None
    """For a missing parent: the key that the backlog must bring before that parent can be fetched."""


def foreign_key(schema: Schema, row: Row, constraint: str | None) -> ForeignKey | None:
    table = schema.table(row.table)
    return next((key for key in table.foreign_keys if key.constraint == constraint), None) if table else None
