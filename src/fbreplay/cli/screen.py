"""Writing to the terminal. Text from users' data is never markup, and never reaches it with control codes."""

import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    pass

_LABEL_WIDTH = 10


def safe(text: str) -> str:
    """Escape all that is not printable, but for line breaks."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


def shell_word(word: str) -> str:
    if sys.platform == "win32":
        return word if re.fullmatch(r"[\w:/\\.-]+", word) else '"' + safe(word).replace('"', '""') + '"'
    if word.isprintable():
        return shlex.quote(word)
    return (
        "$'" + "".join(chr(b) if 32 <= b < 127 and b not in b"'\\" else f"\\x{b:02x}" for b in os.fsencode(word)) + "'"
    )


def shell_line(words: Sequence[str]) -> str:
    return " ".join(map(shell_word, words))


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2))


class Screen:
    def __init__(self, *, stderr: bool = False) -> None:
        from rich.console import Console

        self.console: Console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)

    def line(self, text: str = "", style: str | None = None) -> None:
        from rich.text import Text

        self.console.print(Text(safe(text), style or ""), soft_wrap=True)

    def section(self, label: str, lines: Iterable[str | None], style: str = "") -> None:
        """A label, and paragraphs wrapped beside it."""
        from rich.text import Text

        width = max(30, self.console.width - _LABEL_WIDTH)
        for paragraph in filter(None, lines):
            for line in Text(safe(paragraph), style).wrap(self.console, width):
                line.rstrip()
                self.console.print(Text.assemble((label.ljust(_LABEL_WIDTH), "bold"), line), soft_wrap=True)
                label = ""

    def command(self, words: Sequence[str], indent: int = _LABEL_WIDTH + 3) -> None:
        """Never wrapped, so that it can be copied."""
        self.line(" " * indent + shell_line(words), "cyan")

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        from rich.table import Table
        from rich.text import Text

        table = Table(box=None, pad_edge=False)
        for heading in headings:
            table.add_column(heading, overflow="fold", no_wrap=heading != headings[-1])
        for row in rows:
            table.add_row(*(Text("" if cell is None else safe(str(cell))) for cell in row))
        self.console.print(table)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None] | None]:
    """On a terminal only; it disappears when the work is done."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress

    columns = (
        progress.SpinnerColumn(),
        title,
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Screen(stderr=True).console, transient=True) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
