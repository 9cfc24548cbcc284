"""The file of `--run-sql`: split into statements, and each one classified before anything is sent."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fbreplay.errors import FormatError, InputError, RefusedError, unreadable
from fbreplay.journal.text import sniff

MAX_SIZE = 16 << 20
_TOKEN = re.compile(
    r"""(?P<blank>\s+|--[^\r\n]*|/\*.*?\*/)
      | (?P<text>[qQ]'(?:\(.*?\)|\[.*?\]|\{.*?\}|<.*?>|(?P<mark>[^(\[{<]).*?(?P=mark))'|'(?:[^']|'')*')
      | (?P<name>"(?:[^"]|"")*")
      | (?P<word>[A-Za-z_][\w$]*)
      | (?P<unclosed>['"]|/\*)
      | .""",
    re.S | re.X,
)
_SET_TERM = re.compile(r"SET\s+TERM(?:INATOR)?\s+(\S+)\s*", re.I)
_BEYOND_THE_DATABASE = re.compile(
    r"(CREATE OR ALTER|CREATE|RECREATE|ALTER|DROP) (CURRENT |GLOBAL (?=MAPPING))?"
    r"(DATABASE|SCHEMA|SESSION|USER|SHADOW|MAPPING|EXTERNAL CONNECTIONS)\b"
)
_DDL = re.compile(r"(CREATE|RECREATE|ALTER|DROP|GRANT|REVOKE|COMMENT|DECLARE|SET GENERATOR|SET STATISTICS)\b")
_DML = re.compile(r"(INSERT|UPDATE|DELETE|MERGE|EXECUTE BLOCK|EXECUTE PROCEDURE)\b")
_HARMLESS = re.compile(r"SET (SQL DIALECT|NAMES UTF8|AUTODDL|ECHO|BAIL)\b")


@dataclass(frozen=True, slots=True)
class ScriptStatement:
    line: int
    text: str
    words: tuple[str, ...]
    """Its keywords and names, as the engine spells them."""
    is_ddl: bool


@dataclass(frozen=True, slots=True)
class Script:
    path: Path
    sha256: str
    steps: list[list[ScriptStatement]]
    """Each is one commit: the statements between two COMMITs, or one DDL statement alone."""


def read_script(path: Path) -> Script:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SIZE + 1)
    except OSError as error:
        raise unreadable(path, error) from error
    if len(data) > MAX_SIZE:
        raise FormatError(path, MAX_SIZE, "the file is over the 16 MiB limit", "Split it.")
    encoding, mark = sniff(data[:4096])
    try:
        text = data[mark:].decode(encoding)
    except UnicodeDecodeError as error:
        raise FormatError(path, mark + error.start, "this is not UTF-8", "Save the file as UTF-8.") from None
    steps: list[list[ScriptStatement]] = [[]]
    for line, statement, words in _split(text, path):
        head = " ".join(words[:6])
        if _HARMLESS.match(head):
            continue
        if head in ("COMMIT", "COMMIT WORK"):
            steps.append([])
        elif _DDL.match(head) and not _BEYOND_THE_DATABASE.match(head):
            steps += [[ScriptStatement(line, statement, words, is_ddl=True)], []]
        elif _DML.match(head):
            steps[-1].append(ScriptStatement(line, statement, words, is_ddl=False))
        else:
            raise RefusedError(
                f"{path}, line {line}: fbreplay does not send a statement that begins {' '.join(words[:2]) or '?'}.",
                "It sends DDL, INSERT, UPDATE, DELETE, MERGE and EXECUTE, with COMMIT between them; no other "
                "transaction control, and nothing about sessions, users or database files. A body with semicolons "
                "needs SET TERM.",
            )
    if not any(steps):
        raise InputError(f"{path} holds no statement.", "Check the file.")
    return Script(path, hashlib.sha256(data).hexdigest(), [step for step in steps if step])


def _split(text: str, path: Path) -> Iterator[tuple[int, str, tuple[str, ...]]]:
    terminator, at, line, counted = ";", 0, 1, 0
    start: int | None = None
    words: list[str] = []
    while at < len(text) or start is not None:
        if at >= len(text) or text.startswith(terminator, at):
            statement, at = "" if start is None else text[start:at].rstrip(), at + len(terminator)
            if new := _SET_TERM.fullmatch(statement):
                terminator = new[1]
            elif statement:
                yield line, statement, tuple(words)
            start, words = None, []
            continue
        token = _TOKEN.match(text, at)
        assert token
        if start is None and not token["blank"]:
            start, line, counted = at, line + text.count("\n", counted, at), at
        if token["unclosed"]:
            raise FormatError(path, at, f"line {line}: a quote or comment is not closed", "Correct the file.")
        at = token.end()
        if word := token["word"]:
            word = word[: word.find(terminator, 1)] if terminator in word[1:] else word  # as in END$$
            at = token.start() + len(word)
            words.append(word.upper())
        elif token["name"]:
            words.append(token["name"][1:-1].replace('""', '"'))
