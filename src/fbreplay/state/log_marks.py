"""What fbreplay knows about entries in replication.log: which ones its rehearsals caused, and which `verify` answered.

These marks only make a diagnosis more exact. So a failure to read or write them is never an error.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from fbreplay.errors import FbreplayError
from fbreplay.journal.log import Span
from fbreplay.state import files

VERSION = 1
_MOST_SPANS = 100


@dataclass(frozen=True, slots=True)
class LogMarks:
    """The content of `log-marks.json`."""

    rehearsals: list[Span] = field(default_factory=list)
    """The parts of the log that were written while fbreplay rehearsed."""
    verified: dict[str, float] = field(default_factory=dict)
    """By the primary's GUID: the time of the newest warning after which `verify` has found all tables equal."""


def load_marks(state_dir: Path | None) -> LogMarks:
    with suppress(FbreplayError, KeyError, TypeError, ValueError):
        if state_dir and (content := files.load_json(state_dir / "log-marks.json", VERSION)):
            verified = {guid: float(time) for guid, time in dict(content["verified"]).items()}
            return LogMarks([Span(*map(int, span)) for span in content["rehearsals"]], verified)
    return LogMarks()


def save_marks(state_dir: Path, marks: LogMarks) -> None:
    content = {"rehearsals": marks.rehearsals[-_MOST_SPANS:], "verified": marks.verified}
    with suppress(FbreplayError):
        files.save_json(state_dir / "log-marks.json", VERSION, content)
