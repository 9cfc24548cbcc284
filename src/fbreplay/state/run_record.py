"""The record of the latest run: where it has got, and the commit that it may be in the middle of."""

import json
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

from fbreplay.journal.position import FINISHED, Checkpoint, position, split
from fbreplay.state import files, run_record_v1

_PAGE = 5_000
VERSION = 2


@dataclass(frozen=True, slots=True)
class Intent:
    """All that follows from a commit, written down before it. The token tells afterwards whether it happened."""

    token: str
    after: Checkpoint
    decisions: Iterable[dict[str, Any]]
    entries: list[int]
    log_size: int
    kept: str | None = None
    """The name that its kept rows get."""


@dataclass(frozen=True, slots=True)
class RunRecord:
    """The content of `run.json`."""

    source: uuid.UUID
    source_dir: str
    checkpoint: Checkpoint
    """The last position known to be committed."""
    database_sequence: int
    active: bool = False
    """The run has fenced the control file, or is about to."""
    plan: dict[str, Any] = field(default_factory=dict)
    """The plan that finishes the run, as JSON."""
    waiting_for: str | None = None
    """Why a finished run has kept the fence up."""
    intent: Intent | None = None
    marker: str | None = None
    """The marker's token when this was written."""
    control_at: int = 0
    """The control file's position when this was written."""
    run: str | None = None
    """The run's ID."""
    is_void: bool = False
    """The replica's rows match no position, so `checkpoint` means nothing. Only `resync` or `seed` can go on."""


class RunRecordFile:
    """Reads and writes `run.json`. It reads every version, and writes the newest."""

    def __init__(self, state_dir: Path) -> None:
        self.path = state_dir / "run.json"

    def load(self) -> RunRecord | None:
        content = files.load_json(self.path, VERSION)
        if content is None:
            return None
        try:
            if content["version"] == 1:
                content = run_record_v1.upgrade(content)
            intent = content["intent"]
            return RunRecord(
                uuid.UUID(content["source"]),
                content["source_dir"],
                _checkpoint(content["checkpoint"]),
                int(content["database_sequence"]),
                content["active"],
                dict(content["plan"]),
                content["waiting_for"],
                intent and Intent(**{**intent, "after": _checkpoint(intent["after"])}),
                content["marker"],
                int(content["control_at"]),
                content.get("run"),
                bool(content.get("is_void")),
            )
        except (KeyError, TypeError, ValueError, AttributeError):
            raise files.damaged(self.path) from None

    def save(self, record: RunRecord) -> None:
        intent = record.intent
        content: dict[str, Any] = {
            "source": str(record.source),
            "source_dir": record.source_dir,
            "checkpoint": _json(record.checkpoint),
            "database_sequence": record.database_sequence,
            "active": record.active,
            "plan": record.plan,
            "waiting_for": record.waiting_for,
            "marker": record.marker,
            "control_at": record.control_at,
            "run": record.run,
            "is_void": record.is_void,
            "intent": None,
        }
        if intent is None:
            files.save_json(self.path, VERSION, content)
            return
        members = {name: getattr(intent, name) for name in intent.__slots__ if name != "decisions"}
        content["intent"] = members | {"after": _json(intent.after), "decisions": []}
        start, end = json.dumps({"version": VERSION, **content}).rsplit("[]", 1)
        files.replace(self.path, map(str.encode, chain([start], _as_array(intent.decisions), [end, "\n"])))


def _as_array(records: Iterable[dict[str, Any]]) -> Iterator[str]:
    """A page at a time: a batch in which children wait can have millions."""
    rest = iter(records)
    separator = ""
    yield "["
    while page := list(islice(rest, _PAGE)):
        yield separator + json.dumps(page)[1:-1]
        separator = ", "
    yield "]"


def _json(checkpoint: Checkpoint) -> dict[str, Any]:
    segment, offset = split(checkpoint.at)
    return {"segment": segment, "offset": offset, "open": sorted(checkpoint.open.items())}


def _checkpoint(content: dict[str, Any]) -> Checkpoint:
    listed = {int(number): int(first) for number, first in content["open"]}
    return Checkpoint(position(content["segment"], content["offset"] or FINISHED), listed)
