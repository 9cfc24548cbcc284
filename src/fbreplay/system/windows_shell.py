"""Command lines that mean the same in cmd and in PowerShell. A program cannot tell which of the two its user has.

Both take a word in double quotes. Inside them, though, cmd expands `%NAME%`, and PowerShell expands `$name`. Both
join the quoted and the bare parts of a word that starts bare, so `RDB"$"X` is safe in each.
"""

import re
from collections.abc import Sequence
from subprocess import list2cmdline

_BARE = r"\w\\/:.=+-"
_NEEDS_QUOTES = re.compile(rf"(?:\\*[^{_BARE}])+")
"""It takes in the backslashes ahead, since a backslash would escape the opening quote."""
_SPLIT_BY_POWERSHELL = re.compile(r"-[^-].*[.:]")
_EXPANDS = re.compile(r"\$[\w:]|%.*%")
_NO_COMMON_SPELLING = re.compile(r'["`\u201c-\u201e]|\$[({$?^]')


def command_line(words: Sequence[str]) -> str:
    program, *arguments = words
    spelled = [_in_parts(program), *map(_argument, arguments)]
    if all(spelled):
        return " ".join(filter(None, spelled))
    # To cmd, a leading @ means nothing. To PowerShell it is a syntax error, so nothing wrong can run there.
    escaped = re.sub(r'([()%!^"<>&|])', r"^\1", list2cmdline(arguments))
    return f"@{list2cmdline([program])} {escaped} & rem This line is for cmd, not PowerShell."


def _argument(word: str) -> str | None:
    """None if no spelling suits both shells."""
    if _EXPANDS.search(word) or _NO_COMMON_SPELLING.search(word):
        return _in_parts(word)
    if word and not _NEEDS_QUOTES.search(word) and not _SPLIT_BY_POWERSHELL.match(word):
        return word
    return '"' + re.sub(r"(\\+)\Z", r"\1\1", word) + '"'


def _in_parts(word: str) -> str | None:
    """Quote only what needs it. PowerShell takes a program's name in no other way that cmd takes too."""
    if _NO_COMMON_SPELLING.search(word) or _NEEDS_QUOTES.match(word) or word.startswith("-"):
        return None
    return _NEEDS_QUOTES.sub(r'"\g<0>"', word)
