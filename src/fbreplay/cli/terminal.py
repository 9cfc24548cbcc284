"""Plain output: text made safe for a terminal or a shell, and JSON."""

import json
import os
import re
import shlex
import sys
from collections.abc import Sequence
from typing import Any


def safe(text: str) -> str:
    """Escape all that is not printable, but for line breaks."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


def _shows_as_it_is(word: str) -> bool:
    try:
        word.encode(sys.stdout.encoding or "ascii")
    except UnicodeError:
        return False
    return word.isprintable()


def shell_word(word: str) -> str:
    if sys.platform == "win32":
        if re.fullmatch(r"[\w:/\\.-]+", word):
            return word
        # Backslashes ahead of a quote would escape it.
        return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", safe(word)).replace('"', '""') + '"'
    if _shows_as_it_is(word):
        return shlex.quote(word)
    return (
        "$'" + "".join(chr(b) if 32 <= b < 127 and b not in b"'\\" else f"\\x{b:02x}" for b in os.fsencode(word)) + "'"
    )


def shell_line(words: Sequence[str]) -> str:
    return " ".join(map(shell_word, words))


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2))
