"""The changes that the library gives to a handler."""

import datetime as dt
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from typing import Literal


class Unavailable(Enum):
    """Stands for a blob or an array among a row's old values. The journal does not have its content."""

    BLOB = "unavailable"


ColumnValue = bool | int | float | Decimal | str | bytes | dt.date | dt.time | dt.datetime | Unavailable | None


@dataclass(frozen=True, slots=True, kw_only=True)
class RowChange:
    """One change to a row, or one row of a snapshot."""

    operation: Literal["read", "insert", "update", "delete"]
    table: str
    key_columns: tuple[str, ...]
    """Those of the primary key, or else of the shortest unique key. Empty if the table has neither."""
    before: dict[str, ColumnValue] | None
    after: dict[str, ColumnValue] | None
    transaction: int
    segment: int
    offset: int


@dataclass(frozen=True, slots=True, kw_only=True)
class DdlChange:
    """One DDL statement. It comes only with `ExportOptions.ddl`."""

    text: str
    user: str
    transaction: int
    segment: int
    offset: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Commit:
    """The end of a transaction's changes. It comes only with `ExportOptions.boundaries`."""

    transaction: int
    segment: int
    offset: int


TypedChange = RowChange | DdlChange | Commit
