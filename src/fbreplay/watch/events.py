"""What `watch` has to say, and the program that it calls to say it."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any

from fbreplay.errors import InputError
from fbreplay.model.decisions import now
from fbreplay.model.plain import to_plain_dict

_PROGRAM_TIMEOUT = 30
_SECRETS = ("ISC_PASSWORD", "FBREPLAY_PRIMARY_PASSWORD")


class EventKind(StrEnum):
    """Each value is the member's name in lower case."""

    START = auto()
    STATE = auto()
    REPAIRING = auto()
    STEPS = auto()
    REPAIRED = auto()
    NEEDS_DECISION = auto()
    NOTHING_TO_DO = auto()
    ERROR = auto()
    STOP = auto()


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    """One line of the log. It has no values of rows, except those that a message names."""

    time: str = field(default_factory=now)
    event: EventKind
    message: str
    database: str | None = None
    source_dir: str | None = None
    source_guid: str | None = None
    state: str | None = None
    cause: str | None = None
    run: str | None = None
    transactions: int | None = None
    steps: list[dict[str, Any]] = field(default_factory=list)
    handed_back: bool | None = None
    retry_in: float | None = None
    """The seconds before the next try, if the feed stays as it is."""

    def to_json(self) -> dict[str, Any]:
        return to_plain_dict(self)


class EventProgram:
    """A program that is run for each event, through no shell, with the event's JSON on its standard input."""

    def __init__(self, words: tuple[str, ...]) -> None:
        program = shutil.which(words[0])
        if program is None:
            hint = (
                "Give the program's full path, and let this account run it. "
                "In fbreplay.toml, each argument is an item of the list."
            )
            raise InputError(f"The program for events, {words[0]}, is not there, or cannot be run.", hint)
        self._words = [program, *words[1:]]

    def call(self, event: Event) -> str | None:
        """Returns what went wrong. The program's output goes to standard error, and it is given no password."""
        try:
            done = subprocess.run(
                self._words,
                input=f"{json.dumps(event.to_json())}\n".encode(),
                stdout=sys.stderr,
                env=_environment(),
                timeout=_PROGRAM_TIMEOUT,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return f"{self._words[0]} was ended after {_PROGRAM_TIMEOUT} s."
        except OSError as error:
            return f"{self._words[0]} cannot be run: {error.strerror}."
        return f"{self._words[0]} ended with exit code {done.returncode}." if done.returncode else None


def _environment() -> dict[str, str]:
    """The packaged executable has put its own libraries on the search path, and has kept the path that it found."""
    environment = {name: value for name, value in os.environ.items() if name not in _SECRETS}
    if getattr(sys, "frozen", False):
        environment.pop("LD_LIBRARY_PATH", None)
        if original := environment.pop("LD_LIBRARY_PATH_ORIG", None):
            environment["LD_LIBRARY_PATH"] = original
    return environment
