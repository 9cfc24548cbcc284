"""A DDL statement as a script must spell it to get the primary's result.

A string literal takes the character set of its connection, and a script's connection is UTF8. So a literal from
another connection is written as its own bytes, with the name of its character set: `_WIN1251 X'C6' /* 'Ж' */`. The
comment keeps the stored source readable, because the engine stores any literal that names its set in hexadecimal.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from fbreplay.export.options import UnexportableError
from fbreplay.journal.operations import Statement
from fbreplay.records import charsets
from fbreplay.sql import lexer
from fbreplay.sql.ddl import Ddl
from fbreplay.sql.lexer import Kind, Token
from fbreplay.sql.literals import is_plain_text

_KINDS_WITH_EXPRESSIONS = ("TABLE", "VIEW", "DOMAIN", "INDEX", "TRIGGER", "PROCEDURE", "FUNCTION", "PACKAGE")
_BEFORE_A_BARE_STRING = ("DATE", "TIME", "TIMESTAMP", "SQLSTATE")
"""After these words, the grammar allows no character set."""
_DISPUTED = re.compile(r"[\\~\uff3c\x1a\x1c\x7f\ue000-\uf8ff]")
"""Where Python reads one of these characters in an East Asian character set, the engine may read another."""
_RUN_IT_BY_HAND = "See it with `fbreplay print`, and run it yourself over a connection in that character set."


class ScriptText(NamedTuple):
    """SQL text for a script."""

    text: str
    needs_utf8: bool = False
    """It would have another result over a connection that is not UTF8."""


def script_text(statement: Statement, none_codec: str, dialect: int) -> ScriptText:
    """Raises UnexportableError if a script cannot be sure to get the primary's result."""
    if statement.search_path:
        raise UnexportableError(
            f"it ran with the schema search path {statement.search_path}, which a script does not set",
            "Give --no-ddl. See the statement with `fbreplay print`, and run it yourself after SET SEARCH_PATH.",
        )
    pieces = list(_Speller(statement, none_codec, dialect).pieces())
    text = "".join(piece.text for piece in pieces)
    return ScriptText(text.strip(), any(piece.needs_utf8 for piece in pieces))


class _Speller:
    """Spells one statement token by token. Like the engine, it finds the tokens in the bytes, not in decoded text."""

    def __init__(self, statement: Statement, none_codec: str, dialect: int) -> None:
        self._number = statement.charset
        self._charset = charsets.charset(statement.charset)
        self._dialect = dialect
        self._display_codec = self._charset.codec
        if statement.charset == charsets.NONE:
            self._display_codec = none_codec
        self._ddl = Ddl(statement.text.decode("ascii", "surrogateescape"))

    def pieces(self) -> Iterator[ScriptText]:
        tokens = list(lexer.tokens(self._ddl.text))
        before = ""
        index = 0
        while index < len(tokens):
            token = tokens[index]
            end = index + 1
            if token.kind is Kind.STRING or (token.kind is Kind.QUOTED_NAME and self._dialect == 1):
                end = _end_of_literal(tokens, index)
                if before == "X":
                    yield from map(self._other, tokens[index:end])
                else:
                    yield self._literal(tokens[index:end], before, _text_at(tokens, _skip_blanks(tokens, end)))
            else:
                yield self._other(token)
            if token.kind is not Kind.BLANK:
                before = token.normal
            index = end

    def _other(self, token: Token) -> ScriptText:
        if token.kind is not Kind.QUOTED_NAME and token.text.isascii():
            return ScriptText(token.text)
        if token.kind is Kind.BLANK:
            return ScriptText(self._comment(token.text), needs_utf8=True)
        text = self._exact_text(_bytes(token.text))  # over a NONE connection, the engine takes a name for UTF-8
        if text is None or token.kind is not Kind.QUOTED_NAME or self._may_convert_otherwise(text):
            problem = f"it has a name that fbreplay cannot read for certain in character set {self._charset.name}"
            raise UnexportableError(problem, _RUN_IT_BY_HAND)
        return ScriptText(text, needs_utf8=not text.isascii())

    def _may_convert_otherwise(self, name: str) -> bool:
        is_east_asian = self._charset.width > 1 and self._charset.codec != "utf-8"
        return is_east_asian and bool(_DISPUTED.search(name))

    def _literal(self, tokens: list[Token], before: str, after: str) -> ScriptText:
        source = "".join(token.text for token in tokens)
        value = b"".join(_value(token) for token in tokens if token.kind is not Kind.BLANK)
        is_introduced = before.startswith("_")
        if source.isascii() and (is_introduced or self._is_alike_in_every_charset(value, before, after)):
            return ScriptText(source)
        text = self._exact_text(_bytes(source))
        if text is not None and (self._number == charsets.UTF8 or self._is_converted_description(source, before)):
            return ScriptText(text, needs_utf8=self._number == charsets.UTF8 or not text.isascii())
        digits = f"X'{value.hex().upper()}'"
        if is_introduced:
            return ScriptText(f" {digits}")
        if self._number not in charsets.CHARSETS:
            raise UnexportableError(f"fbreplay does not know its character set, number {self._number}", _RUN_IT_BY_HAND)
        return ScriptText(f" _{self._charset.name} {digits} /* {self._readable(source)} */")

    def _is_alike_in_every_charset(self, value: bytes, before: str, after: str) -> bool:
        """For an ASCII literal. In an expression, its character set can become that of a result or a column."""
        if before in _BEFORE_A_BARE_STRING or self._ddl.kind == "EXCEPTION":
            return True
        is_whole_default = before == "DEFAULT" and after != "|"
        return is_plain_text(value) and (is_whole_default or self._ddl.kind not in _KINDS_WITH_EXPRESSIONS)

    def _is_converted_description(self, source: str, before: str) -> bool:
        """Is it the text of COMMENT ON, and does the engine convert that to UTF-8 just as Python does?

        From NONE, the engine stores a question mark for each byte that is not ASCII.
        """
        if self._ddl.verb != "COMMENT" or before != "IS":
            return False
        if self._number == charsets.NONE:
            return source.isascii()
        return self._charset.width == 1

    def _exact_text(self, data: bytes) -> str | None:
        """None unless the bytes are text in the connection's character set, and that text gives them back."""
        codec = self._charset.codec or "ascii"
        try:
            text = data.decode(codec)
            return text if text.encode(codec) == data else None
        except UnicodeError:
            return None

    def _comment(self, source: str) -> str:
        if source.startswith("--"):
            return f"--{self._readable(source[2:])}"
        return f"/*{self._readable(source[2:-2])}*/"

    def _readable(self, source: str) -> str:
        """Text for the inside of a comment. Bytes that are not text become escapes."""
        text = _bytes(source).decode(self._display_codec or "ascii", "backslashreplace")
        return text.replace("*/", "* /").replace("\x1a", "\\x1a")  # on Windows, Ctrl-Z ends isql's input


def _bytes(source: str) -> bytes:
    return source.encode("ascii", "surrogateescape")


def _value(token: Token) -> bytes:
    """The bytes that a string, or one part of it, stands for."""
    quote = token.text[0]
    if quote in "qQ":
        return _bytes(token.text[3:-2])
    return _bytes(token.text[1:-1].replace(quote * 2, quote))


def _end_of_literal(tokens: list[Token], start: int) -> int:
    """Firebird 5 joins strings in single quotes that have only blanks and comments between them."""
    end = start + 1
    if tokens[start].text.startswith("'"):
        while _text_at(tokens, following := _skip_blanks(tokens, end)).startswith("'"):
            end = following + 1
    return end


def _skip_blanks(tokens: list[Token], index: int) -> int:
    while index < len(tokens) and tokens[index].kind is Kind.BLANK:
        index += 1
    return index


def _text_at(tokens: list[Token], index: int) -> str:
    return tokens[index].text if index < len(tokens) else ""
