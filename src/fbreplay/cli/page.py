"""A report that fits one screen, so that its verdict stays in view. What matters least is left out first."""

import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass

from rich.text import Text

from fbreplay.cli.screen import Screen
from fbreplay.cli.terminal import safe
from fbreplay.system import system

ALWAYS = 0
_USUAL_HEIGHT = 24


@dataclass(frozen=True, slots=True)
class _Part:
    lines: list[Text]
    rank: int
    name: str


class Page:
    """Collects the parts of a report in the order in which they are shown."""

    def __init__(self, screen: Screen, verdict: str, style: str) -> None:
        self.screen = screen
        self._verdict = Text(safe(verdict), style)
        self._parts: list[_Part] = []

    def add(self, lines: Iterable[Text], rank: int = ALWAYS, name: str = "") -> None:
        """A part is shown whole or not at all. Those with the highest rank go first; `name` then stands for them."""
        if shown := list(lines):
            self._parts.append(_Part(shown, rank, name))

    def section(
        self, label: str, lines: Iterable[str | None], rank: int = ALWAYS, name: str = "", style: str = ""
    ) -> None:
        self.add(self.screen.section_lines(label, lines, style), rank, name)

    def show(self, *, full: bool) -> None:
        """A pipe or a file gets all of it. A report that is longer than the screen ends with its verdict again."""
        has_height = system.is_terminal(sys.stdout) or "LINES" in os.environ
        room = self.screen.console.height - 1 if has_height else _USUAL_HEIGHT  # the prompt needs a row
        left_out: list[_Part] = []
        optional = sorted((part for part in self._parts if part.rank), key=lambda part: part.rank)
        while has_height and not full and optional and self.screen.height_of(self._lines(left_out)) > room:
            left_out.append(optional.pop())
        lines = self._lines(left_out)
        if self.screen.height_of(lines) > room:
            lines += [Text(), self._verdict]
        self.screen.show(lines)

    def _lines(self, left_out: list[_Part]) -> list[Text]:
        shown = (part for part in self._parts if not any(part is other for other in left_out))
        lines = [self._verdict, Text(), *(line for part in shown for line in part.lines)]
        if left_out:
            names = ", ".join(dict.fromkeys(part.name for part in reversed(left_out)))
            lines += self.screen.section_lines("More", [f"Add --full for {names}."])
        return lines
