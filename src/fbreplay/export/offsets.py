"""The file of --offsets: where an export goes on from."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self
from uuid import UUID

from fbreplay.errors import FormatError
from fbreplay.export.history import DdlEvent
from fbreplay.export.snapshot_state import SnapshotState
from fbreplay.journal.position import FINISHED, offset_of, position, segment_of
from fbreplay.journal.segment import format_guid
from fbreplay.sql.effects import Effect
from fbreplay.state import files

VERSION = 2
"""Offsets that have nothing of a snapshot, a target or rules are still written as version 1."""


class Hidden(NamedTuple):
    """A field that a rule has hidden. It stays hidden: the formats can show a rename before the journal does."""

    table: str
    removals: int
    """How often the exported DDL had dropped a table of that name."""
    rule: str
    id: int


@dataclass(frozen=True, slots=True)
class Offsets:
    """The content of an offsets file.

    All that was committed before `at` has been written.
    """

    format: str
    guid: UUID | None = None
    at: int = 0
    finished: bool = False
    """`at` is the end of its segment."""
    open: dict[int, int] = field(default_factory=dict)
    """The first block of each transaction that has begun and not ended."""
    steps: list[DdlEvent] = field(default_factory=list)
    output: tuple[str, int] | None = None
    """The file of --output, and its size at this point."""
    snapshot: SnapshotState = field(default_factory=SnapshotState)
    incomplete: frozenset[str] = frozenset()
    """The tables of which a target lacks rows or changes, because they were not selected."""
    hidden: frozenset[Hidden] = frozenset()

    @classmethod
    def load(cls, path: Path) -> Self | None:
        content = files.load_json(path, VERSION)
        if content is None:
            return None
        try:
            return cls.from_json(content)
        except (KeyError, TypeError, ValueError, AttributeError):
            hint = "Restore it from a backup. Or name a new file, and the export starts again from the first segment."
            raise FormatError(path, 0, "this is not an offsets file of fbreplay's", hint) from None

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        output = content["output"]
        return cls(
            str(content["format"]),
            UUID(content["guid"]) if content["guid"] else None,
            _position(content),
            content["finished"] is True,
            {_number(item["transaction"]): _position(item) for item in content["open"]},
            [
                DdlEvent(_position(item), _number(item["transaction"]), Effect(*map(str, item["effect"])))
                for item in content["ddl"]
            ],
            (str(output["file"]), _number(output["size"])) if output else None,
            SnapshotState.from_json(content["snapshot"]) if content["version"] > 1 else SnapshotState(),
            frozenset(map(str, content.get("incomplete", ()))),
            frozenset(_hidden(*item) for item in content.get("hidden", ())),
        )

    def save(self, path: Path) -> None:
        files.replace(path.absolute(), json.dumps(self.to_json()).encode() + b"\n")

    def to_json(self) -> dict[str, Any]:
        content: dict[str, Any] = {
            "version": 1,
            "format": self.format,
            "guid": self.guid and format_guid(self.guid),
            **_place(self.at),
            "finished": self.finished,
            "open": [{"transaction": number, **_place(at)} for number, at in sorted(self.open.items())],
            "ddl": [{"transaction": step.transaction, **_place(step.at), "effect": step.effect} for step in self.steps],
            "output": self.output and {"file": self.output[0], "size": self.output[1]},
        }
        if self.snapshot != SnapshotState() or self.incomplete or self.hidden:
            content |= {"version": VERSION, "snapshot": self.snapshot.to_json(), "incomplete": sorted(self.incomplete)}
            content["hidden"] = sorted(self.hidden)
        return content


def _number(value: object, limit: int = 1 << 64) -> int:
    if type(value) is not int or not 0 <= value < limit:
        raise ValueError(value)
    return value


def _hidden(table: object, removals: object, rule: object, id: object) -> Hidden:
    return Hidden(str(table), _number(removals), str(rule), _number(id))


def _position(item: dict[str, Any]) -> int:
    return position(_number(item["segment"]), _number(item["offset"], FINISHED))


def _place(at: int) -> dict[str, int]:
    return {"segment": segment_of(at), "offset": offset_of(at)}
