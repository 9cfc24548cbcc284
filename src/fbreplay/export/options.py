"""What to export, and what came of it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args
from uuid import UUID

from fbreplay.errors import InputError

Decimals = Literal["precise", "string"]
Format = Literal["debezium", "sql"]
Kind = Literal["insert", "update", "delete"]
OnError = Literal["stop", "warn", "skip"]
Times = Literal["iso", "epoch"]
Triggers = Literal["off", "fire"]
Warn = Callable[[str], None]


@dataclass(frozen=True, slots=True, kw_only=True)
class ExportOptions:
    """What an export is asked to do.

    Each is the option of `fbreplay export` with that name. An empty filter lets everything through.
    """

    format: Format = "debezium"
    tables: Collection[str] = ()
    exclude_tables: Collection[str] = ()
    operations: Collection[Kind] = ()
    transactions: Collection[int] = ()
    ddl: bool | None = None
    """None means yes for an SQL script with no --table or --operation, and otherwise no."""
    boundaries: bool = False
    net: bool = False
    times: Times = "iso"
    triggers: Triggers = "off"
    on_error: OnError = "stop"
    max_blob: int = 64
    """In MiB."""
    charset_none: str | None = None
    use_formats: Mapping[str, int] = field(default_factory=dict)
    newest_format: bool = False
    reconnected: Mapping[str, int] = field(default_factory=dict)
    follow: bool = False
    gap_wait: float = 30
    offsets: Path | None = None
    source_guid: UUID | None = None
    schemas: bool | None = None
    """None means yes for Kafka, and otherwise no."""
    keys: bool = False
    decimals: Decimals = "precise"
    every_change: bool = False
    snapshot: bool = False
    resnapshot: Collection[str] = ()
    rules: Path | None = None
    kafka_config: Path | None = None
    heartbeat: float = 10

    def __post_init__(self) -> None:
        for name in ("tables", "exclude_tables", "resnapshot"):
            if isinstance(one := getattr(self, name), str) and one:  # as a collection, it would be its letters
                object.__setattr__(self, name, (one,))
        for name in ("offsets", "rules", "kafka_config"):
            if isinstance(path := getattr(self, name), str) and path:
                object.__setattr__(self, name, Path(path))
        for option, given, choices in (
            ("--decimals", [self.decimals], Decimals),
            ("--format", [self.format], Format),
            ("--operation", self.operations, Kind),
            ("--on-error", [self.on_error], OnError),
            ("--times", [self.times], Times),
            ("--triggers", [self.triggers], Triggers),
        ):
            for value in given:
                if value not in get_args(choices):
                    raise InputError(f"{option} cannot take {value}.", f"Choose from {', '.join(get_args(choices))}.")
        if self.format == "sql" and (self.net or self.times != "iso"):
            raise InputError("--net and --times are for change events.", "Leave them out with --format sql.")
        if self.net and self.every_change:
            raise InputError("--net and --every-change contradict each other.", "Give one of them.")
        if self.snapshot and self.transactions:
            raise InputError("--snapshot cannot be combined with --transaction.", "Leave one of them out.")

    @property
    def with_ddl(self) -> bool:
        return self.format == "sql" and not (self.tables or self.operations) if self.ddl is None else self.ddl


@dataclass(slots=True)
class ExportResult:
    """What an export has written, and what it has left out."""

    transactions: int = 0
    """Those of which something was written."""
    rows: int = 0
    left_out: int = 0
    """Rows, statements and whole transactions that `on_error` let it pass over."""
    open: list[int] = field(default_factory=list)
    """Transactions that had not ended by the last segment."""


class UnexportableError(InputError):
    """One row, statement or transaction cannot be written for certain. `on_error` decides what follows."""
