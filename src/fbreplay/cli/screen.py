"""Screens and progress bars. Text from users' data is never markup, and never reaches it with control codes."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import progress
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from fbreplay.cli.terminal import safe, shell_line

_LABEL_WIDTH = 10
_NARROWEST = 30


class Screen:
    """Standard output or standard error, with the layout that all commands share."""

    def __init__(self, *, stderr: bool = False) -> None:

        self.console: Console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)

    def line(self, text: str = "", style: str | None = None) -> None:

        self.console.print(Text(safe(text), style or ""), soft_wrap=True)

    def section(self, label: str, lines: Iterable[str | None], style: str = "") -> None:
        """A label, and paragraphs wrapped beside it."""

        width = max(_NARROWEST, self.console.width - _LABEL_WIDTH)
        for paragraph in filter(None, lines):
            for line in Text(safe(paragraph), style).wrap(self.console, width):
                line.rstrip()
                self.console.print(Text.assemble((label.ljust(_LABEL_WIDTH), "bold"), line), soft_wrap=True)
                label = ""

    def command(self, words: Sequence[str], indent: int = _LABEL_WIDTH + 3) -> None:
        """Never wrapped, so that it can be copied."""
        self.line(" " * indent + shell_line(words), "cyan")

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


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None] | None]:
    """On a terminal only; it disappears when the work is done."""
    if not sys.stderr.isatty():
        yield None
        return

    console = Screen(stderr=True).console
    columns = (
        progress.SpinnerColumn("line" if console.options.ascii_only else "dots"),
        title,
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
