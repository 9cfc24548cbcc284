"""Screens and progress bars. Text from users' data is never markup, and never reaches it with control codes."""

import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import progress
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from fbreplay.cli.terminal import safe, shell_line
from fbreplay.system import system

_LABEL_WIDTH = 10
_NARROWEST = 30


class Screen:
    """Standard output or standard error, with the layout that all commands share."""

    def __init__(self, *, stderr: bool = False) -> None:

        self.console: Console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)

    @property
    def text_width(self) -> int:
        """The room beside a label."""
        return max(_NARROWEST, self.console.width - _LABEL_WIDTH)

    def line(self, text: str = "", style: str | None = None) -> None:

        self.console.print(Text(safe(text), style or ""), soft_wrap=True)

    def section(self, label: str, lines: Iterable[str | None], style: str = "") -> None:
        self.show(self.section_lines(label, lines, style))

    def section_lines(self, label: str, lines: Iterable[str | None], style: str = "") -> Iterator[Text]:
        """A label, and paragraphs wrapped beside it."""
        for paragraph in filter(None, lines):
            for line in Text(safe(paragraph), style).wrap(self.console, self.text_width):
                line.rstrip()
                yield Text.assemble((label.ljust(_LABEL_WIDTH), "bold"), line)
                label = ""

    def command(self, words: Sequence[str], indent: int = _LABEL_WIDTH + 3) -> None:
        self.show([self.command_line(words, indent)])

    def command_line(self, words: Sequence[str], indent: int = _LABEL_WIDTH + 3) -> Text:
        return self.verbatim_line(shell_line(words), indent)

    def verbatim_line(self, text: str, indent: int = _LABEL_WIDTH + 3) -> Text:
        """Never wrapped, so that it can be copied."""
        return Text(" " * indent + safe(text), "cyan")

    def show(self, lines: Iterable[Text]) -> None:
        for line in lines:
            self.console.print(line, soft_wrap=True)

    def height_of(self, lines: Iterable[Text]) -> int:
        """The rows that a terminal needs for them."""
        return sum(max(1, math.ceil(line.cell_len / self.console.width)) for line in lines)

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Only the last column wraps, and no cell is ever cut short, however narrow the terminal."""

        cells = [["" if cell is None else safe(str(cell)) for cell in row] for row in (headings, *rows)]
        widths = [max(cell_len(row[column]) for row in cells) + 2 for column in range(len(headings) - 1)]
        room = max(_NARROWEST, self.console.width - sum(widths))
        for number, (*firsts, last) in enumerate(cells):
            start = "".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(firsts, widths, strict=True))
            for line in Text(last).wrap(self.console, room):
                self.line((start + line.plain).rstrip(), None if number else "bold")
                start = " " * sum(widths)


class ProgressBar:
    """Call it with the bytes that are done and those to do. It is drawn on a terminal only."""

    def __init__(self, title: str) -> None:
        console = Screen(stderr=True).console
        columns = (
            progress.SpinnerColumn("line" if console.options.ascii_only else "dots"),
            title,
            progress.BarColumn(),
            progress.DownloadColumn(),
            progress.TimeRemainingColumn(),
        )
        self._bar = progress.Progress(*columns, console=console, transient=True)
        self._task = self._bar.add_task(title, total=None)
        self._is_drawn = system.is_terminal(sys.stderr)

    def __call__(self, done: int, total: int) -> None:
        self._bar.update(self._task, completed=done, total=total)

    def start(self) -> None:
        if self._is_drawn:
            self._bar.start()

    def stop(self) -> None:
        if self._is_drawn:
            self._bar.stop()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Take the bar away, as for a question."""
        self.stop()
        yield
        self.start()


@contextmanager
def progress_bar(title: str) -> Iterator[ProgressBar]:
    """It disappears when the work is done."""
    bar = ProgressBar(title)
    bar.start()
    try:
        yield bar
    finally:
        bar.stop()


def show_status(text: str) -> None:
    """One line that is written over, on a terminal only."""
    if system.is_terminal(sys.stderr):
        print("\r" + safe(text).replace("\n", " ")[:78].ljust(78) + "\r", end="", file=sys.stderr, flush=True)


@contextmanager
def clearing_status() -> Iterator[None]:
    try:
        yield
    finally:
        show_status("")
