"""The file of `--run-sql`: split into statements, and each one classified before anything is sent."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from fbreplay.errors import FormatError, InputError, RefusedError, unreadable
from fbreplay.journal.text import encoding_of
from fbreplay.records import charsets
from fbreplay.sql import lexer
from fbreplay.sql.ddl import Ddl
from fbreplay.sql.lexer import Kind
from fbreplay.system import system

MAX_SIZE = 16 << 20
_SET_TERM = re.compile(r"SET\s+TERM(?:INATOR)?\s+(\S+)\s*", re.I)
_DML = re.compile(r"(INSERT|UPDATE|DELETE|MERGE|EXECUTE BLOCK|EXECUTE PROCEDURE)\b")
_HARMLESS = re.compile(
    r"SET (SQL DIALECT|NAMES \S+|CLIENTLIB|(AUTODDL|AUTO|ECHO|BAIL|COUNT|STATS|LIST|WARNINGS|WNG)( ON| OFF)?)(?= |$)"
)


@dataclass(frozen=True, slots=True)
class ScriptStatement:
    """One statement of a SQL file."""

    line: int
    text: str
    words: tuple[str, ...]
    """Its keywords and names, as the engine spells them."""
    is_ddl: bool
    charset: int
    data: bytes
    """The text in that character set, which is the one that the engine reads it in."""


@dataclass(frozen=True, slots=True)
class Script:
    """A SQL file that has been read and checked."""

    path: Path
    sha256: str
    fingerprint: str
    """The same for one text however it is saved: in any encoding, with any line ends and indentation."""
    steps: list[list[ScriptStatement]]
    """Each is one commit: the statements between two COMMITs, or one DDL statement alone."""


def read_script(path: Path) -> Script:
    try:
        with open(path, "rb", opener=system.open_to_read) as file:
            data = file.read(MAX_SIZE + 1)
    except OSError as error:
        raise unreadable(path, error) from error
    if len(data) > MAX_SIZE:
        raise FormatError(path, MAX_SIZE, "the file is over the 16 MiB limit", "Split it.")
    text, charset = _decode(data, path)
    steps: list[list[ScriptStatement]] = [[]]
    exited = False
    for line, statement, words in _split(text, path):
        head = " ".join(words[:6])
        if exited:
            raise InputError(f"{path}, line {line}: a statement follows EXIT.", "Take it out, or move EXIT to the end.")
        if words[:2] == ("SET", "NAMES") and len(words) == 3 and words[2] != charsets.charset(charset).name:
            raise InputError(
                f"{path}, line {line}: a file can have only one character set.", "Keep one SET NAMES, at its start."
            )
        if setting := _HARMLESS.match(head):
            if setting[0] != head:
                raise InputError(f"{path}, line {line}: {setting[0]} runs on into the next statement.", "End it with ;")
            continue
        if head in ("COMMIT", "COMMIT WORK", "EXIT"):
            steps.append([])
            exited = head == "EXIT"
            continue
        ddl = Ddl(statement)
        is_ddl = ddl.is_ddl and not ddl.is_beyond_the_schema
        if not (is_ddl or _DML.match(head)):
            raise RefusedError(
                f"{path}, line {line}: fbreplay does not send a statement that begins {' '.join(words[:2]) or '?'}.",
                "It sends DDL, INSERT, UPDATE, DELETE, MERGE and EXECUTE, with COMMIT between them; no other "
                "transaction control, and nothing about connections, sessions, users or database files. A body with "
                "semicolons needs SET TERM.",
            )
        item = ScriptStatement(line, statement, words, is_ddl, charset, _encode(statement, charset, path, line))
        if is_ddl:
            steps += [[item], []]
        else:
            steps[-1].append(item)
    if not any(steps):
        raise InputError(f"{path} holds no statement.", "Check the file.")
    fingerprint = hashlib.sha256(ascii(normal_form(text, comments=True)).encode()).hexdigest()
    return Script(path, hashlib.sha256(data).hexdigest(), fingerprint, [step for step in steps if step])


def normal_form(text: str, *, comments: bool = False) -> tuple[str, ...]:
    """The text's tokens, without what an editor may change: blanks, line ends, and the case of keywords."""
    found = []
    for token in lexer.tokens(_with_plain_line_ends(text)):
        if token.kind is not Kind.BLANK:
            found.append(token.normal)
        elif comments:
            found += token.text.split()
    return tuple(found)


def _with_plain_line_ends(text: str) -> str:
    """Inside a string too, as isql reads a file on Windows."""
    return re.sub(r"\r+\n?", "\n", text)


def _decode(data: bytes, path: Path) -> tuple[str, int]:
    """The text, and the character set that its SET NAMES gives: UTF8 if it has none."""
    encoding = encoding_of(data)
    says_encoding = encoding != "utf-8"
    names = _names(data.decode(encoding if says_encoding else "latin-1", "replace"), path)
    charset = charsets.charset(names)
    codec = encoding if says_encoding else charset.codec or "ascii"
    is_utf_8 = not data.isascii() and isinstance(charsets.decode_text(data, "utf-8"), str)
    if is_utf_8 and not says_encoding and codec != "utf-8":
        problem = f"the file says SET NAMES {charset.name}, but it is saved as UTF-8"
        raise FormatError(path, 0, problem, f"Write SET NAMES UTF8, or save the file in {charset.name}.")
    try:
        return _with_plain_line_ends(data.decode(codec, _errors(names))), names
    except UnicodeDecodeError as error:
        hint = "Save the file as UTF-8, or begin it with SET NAMES and its character set, such as SET NAMES WIN1252;"
        offset = len(data) - len(error.object) + error.start  # a codec may have cut off the byte order mark
        raise FormatError(path, offset, f"this is not {charset.name}", hint) from None


def _names(text: str, path: Path) -> int:
    """SET NAMES counts only ahead of all that is sent, as in isql, where it must come before the connection."""
    found = charsets.UTF8
    by_name = {item.name: number for number, item in charsets.CHARSETS.items() if item.codec}
    for line, _, words in _split(_with_plain_line_ends(text), path):
        if not _HARMLESS.fullmatch(" ".join(words)):
            break
        if words[:2] == ("SET", "NAMES"):
            name = " ".join(words[2:])
            if name not in by_name:
                raise InputError(
                    f"{path}, line {line}: SET NAMES cannot take {name}.", f"Choose from {', '.join(sorted(by_name))}."
                )
            found = by_name[name]
    return found


def _errors(charset: int) -> str:
    """Under NONE, bytes go to the engine as they are."""
    return "surrogateescape" if charset == charsets.NONE else "strict"


def _encode(statement: str, charset: int, path: Path, line: int) -> bytes:
    name, codec, _ = charsets.charset(charset)
    try:
        return statement.encode(codec or "ascii", _errors(charset))
    except UnicodeEncodeError:
        message = f"{path}, line {line}: the statement has a character that {name} lacks."
        raise InputError(message, "Write SET NAMES UTF8.") from None


def _split(text: str, path: Path) -> Iterator[tuple[int, str, tuple[str, ...]]]:
    terminator = ";"
    at = 0
    line = 1
    counted = 0
    start: int | None = None
    words: list[str] = []
    while at < len(text):
        if text.startswith(terminator, at):
            statement = "" if start is None else text[start:at].rstrip()
            at = at + len(terminator)
            if new := _SET_TERM.fullmatch(statement):
                terminator = new[1]
            elif statement:
                yield line, statement, tuple(words)
            start = None
            words = []
            continue
        token = lexer.token_at(text, at)
        if token.kind is Kind.WORD:  # the terminator may follow with no space, as in END$$
            token = replace(token, text=token.text.partition(terminator)[0])
        if start is None and token.kind is not Kind.BLANK:
            line += text.count("\n", counted, at)
            start = counted = at
        if token.kind is Kind.UNCLOSED:
            raise FormatError(path, at, f"line {line}: a quote or comment is not closed", "Correct the file.")
        at += len(token.text)
        word = token.normal.lstrip("0123456789")  # a keyword may follow a number with no space
        if word and token.kind in (Kind.WORD, Kind.QUOTED_NAME):
            words.append(lexer.name_of(word))
    if start is not None:
        problem = f"line {line}: the last statement does not end with {terminator}, so the file may be cut short"
        raise FormatError(path, start, problem, f"Check that the statement is whole, and end it with {terminator}")
