"""The steps that `watch` has taken in the last hour, so that a restart does not renew its limits."""

import time
from pathlib import Path

from fbreplay.errors import FormatError
from fbreplay.model.causes import Cause
from fbreplay.model.policy import Use
from fbreplay.model.step_kinds import StepKind
from fbreplay.state import files

VERSION = 1
_HOUR = 3_600


class RecentSteps:
    """Reads and writes `watch.json`."""

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / "watch.json"

    def load(self) -> list[Use]:
        return [use for _, use in self._read()]

    def add(self, uses: list[Use]) -> None:
        now = time.time()
        steps = [
            {"time": taken, "kind": use.kind, "cause": use.cause, "tables": use.tables, "count": use.count}
            for taken, use in [*self._read(), *((now, use) for use in uses)]
        ]
        files.save_json(self._path, VERSION, {"steps": steps})

    def _read(self) -> list[tuple[float, Use]]:
        """A step from the future, after the clock was set back, counts for an hour at most."""
        try:
            content = files.load_json(self._path, VERSION) or {"steps": []}
            return [
                (
                    each["time"],
                    Use(StepKind(each["kind"]), Cause(each["cause"]), tuple(each["tables"]), int(each["count"])),
                )
                for each in content["steps"]
                if abs(time.time() - each["time"]) < _HOUR
            ]
        except (FormatError, KeyError, TypeError, ValueError):
            hint = "Delete the file. The limits of the policy then start again from zero."
            raise FormatError(self._path, 0, "this fbreplay cannot read the file", hint) from None
