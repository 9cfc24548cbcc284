"""The one SQL lexer. It cuts text into tokens, and knows no grammar."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum


class Kind(Enum):
    """A kind of token. Each value is the name of a group in the pattern."""

    BLANK = "blank"
    """White space or a comment."""
    STRING = "string"
    QUOTED_NAME = "name"
    WORD = "word"
    """A keyword, a plain name or a number."""
    UNCLOSED = "unclosed"
    """The start of a string, a quoted name or a comment that never ends."""
    SIGN = "sign"


_TOKEN = re.compile(
    r"""(?P<blank>\s+|--[^\r\n]*|/\*.*?\*/)
      | (?P<string>[qQ]'(?:\(.*?\)|\[.*?\]|\{.*?\}|<.*?>|(?P<mark>[^(\[{<]).*?(?P=mark))'|'(?:[^']|'')*')
      | (?P<name>"(?:[^"]|"")*")
      | (?P<word>[\w$]+)
      | (?P<unclosed>['"]|/\*)
      | (?P<sign>.)""",
    re.S | re.X,
)


@dataclass(frozen=True, slots=True)
class Token:
    """A piece of SQL text, as it is written."""

    kind: Kind
    text: str

    @property
    def normal(self) -> str:
        """A word in capitals, and any other token as it is written."""
        return self.text.upper() if self.kind is Kind.WORD else self.text


def token_at(text: str, start: int) -> Token:
    """The token that begins at this offset, which must lie inside the text."""
    found = _TOKEN.match(text, start)
    assert found
    return Token(Kind(found.lastgroup), found[0])


def tokens(text: str) -> Iterator[Token]:
    for found in _TOKEN.finditer(text):
        yield Token(Kind(found.lastgroup), found[0])


def words(text: str) -> list[str]:
    """The normal form of every token but blanks and strings. A quoted name keeps its quotes, and so is no keyword."""
    return [token.normal for token in tokens(text) if token.kind not in (Kind.BLANK, Kind.STRING)]


def name_of(word: str) -> str:
    """The name that one of `words` stands for, as the system tables spell it."""
    if word.startswith('"'):
        return word[1:-1].replace('""', '"').rstrip(" ")
    return word


def is_name(word: str) -> bool:
    """Can this one of `words` be a name? A sign cannot."""
    return token_at(word, 0).kind in (Kind.WORD, Kind.QUOTED_NAME)
