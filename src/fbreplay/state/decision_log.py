"""The decision log: JSON Lines, only ever appended to."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from fbreplay.errors import unreadable
from fbreplay.model.decisions import Decision
from fbreplay.state import files
from fbreplay.system import system

VERSION = 1
_PAGE = 5_000


class DecisionLog:
    """The decision log of one state directory."""

    def __init__(self, state_dir: Path, run: str | None = None) -> None:
        self.path = state_dir / "decisions.jsonl"
        self.run = run
        """The ID of the run whose decisions are appended."""
        self.torn_lines = 0
        """Lines that a crash cut short, met by the last read. Recovery has written their decisions again."""

    def size(self) -> int:
        try:
            return self.path.stat().st_size
        except OSError:
            return 0

    def append(self, decisions: Iterable[Decision], batch: str | None = None) -> None:
        self.append_records(self.records_of(decisions), batch)

    def records_of(self, decisions: Iterable[Decision]) -> Iterator[dict[str, Any]]:
        return (decision.to_json() | {"run": decision.run or self.run} for decision in decisions)

    def append_records(self, records: Iterable[dict[str, Any]], batch: str | None) -> None:
        lines = (json.dumps({"version": VERSION, "batch": batch, **record}) + "\n" for record in records)
        page = "".join(islice(lines, _PAGE))
        if not page:
            return
        with files.writing(self.path):
            files.make_directory(self.path.parent)
            with files.durable(self.path, "a+b") as file:
                size = file.seek(0, os.SEEK_END)
                file.seek(max(size - 1, 0))
                file.write((b"" if file.read(1) in (b"", b"\n") else b"\n") + page.encode())
                while page := "".join(islice(lines, _PAGE)):
                    file.write(page.encode())
            if not size:
                system.sync_directory(self.path.parent)

    def count(self, batch: str, since: int) -> int:
        """How many of a batch's decisions have been written after this offset."""
        return sum(record.get("batch") == batch for record in self._records(since if since <= self.size() else 0))

    def __iter__(self) -> Iterator[Decision]:
        return (decision for decision, _ in self.with_commits())

    def with_commits(self) -> Iterator[tuple[Decision, str | None]]:
        """Each decision, with the token of the commit on the replica that it was part of."""
        return ((self._decision(record), record.get("batch")) for record in self._records(0))

    def with_actions(self, *actions: str) -> Iterator[Decision]:
        """Only the lines that name one of them are decoded, and most lines of a long log do not."""
        named = re.compile("|".join(f'"{action}"' for action in actions).encode())
        return (self._decision(record) for record in self._records(0, named) if record.get("action") in actions)

    def _decision(self, record: dict[str, Any]) -> Decision:
        try:
            return Decision.from_json(record)
        except (KeyError, TypeError, ValueError):
            raise files.damaged(self.path) from None

    def _records(self, offset: int, wanted: re.Pattern[bytes] | None = None) -> Iterator[dict[str, Any]]:
        self.torn_lines = 0
        try:
            with open(self.path, "rb", opener=system.open_to_read) as file:
                file.seek(offset)
                for line in file:
                    if wanted and not wanted.search(line):
                        offset += len(line)
                        continue
                    try:
                        record = json.loads(line)
                    except (ValueError, RecursionError):
                        self.torn_lines += bool(line.strip())
                    else:
                        files.check_version(self.path, offset, record, VERSION)
                        yield record
                    offset += len(line)
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            raise unreadable(self.path, error) from error
