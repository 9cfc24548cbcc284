"""What a DDL statement is about, and what it does to a table's rows, none of which shows in the journal as a row."""

import re
from collections.abc import Iterable
from itertools import dropwhile, islice

from fbreplay.journal.operations import Change, Statement
from fbreplay.records import charsets

_WORDS = re.compile(r"""--[^\n]*|/\*.*?\*/|"((?:[^"]|"")+)"|([\w$]+)""", re.S)
_BEFORE_THE_KIND = frozenset(
    ["OR", "ALTER", "UNIQUE", "ASC", "ASCENDING", "DESC", "DESCENDING", "GLOBAL", "TEMPORARY", "EXTERNAL"]
)


def _words(statement: Statement) -> list[str]:
    found = _WORDS.findall(charsets.readable(statement.text, statement.charset))
    return [quoted.replace('""', '"').rstrip(" ") or plain.upper() for quoted, plain in found if quoted or plain]


def emptied_table(statement: Statement) -> str | None:
    match _words(statement):
        case ["DROP", "TABLE", "IF", "EXISTS", name] | ["DROP" | "RECREATE", "TABLE", name, *_]:
            return name
    return None


def obscures(statement: Statement, table: str) -> bool:
    """May the table's rows be gone after it, or be spelled otherwise, or change without a trace in the journal?"""
    match _words(statement):
        case ["ALTER", "TABLE", name, *_]:
            return name == table
        case ["ALTER", "DOMAIN", *words]:
            return "TYPE" in words
        case ["ALTER", "DATABASE", *words]:
            return "DISABLE" in words or ("EXCLUDE" in words and (table in words or "ALL" in words))
    return emptied_table(statement) == table


def names_in(statement: Statement) -> set[str]:
    """Every word and quoted name in it, and so each object that it may be about."""
    return set(_words(statement))


def subject(statement: Statement) -> str | None:
    """The name of the object that it makes, alters or drops."""
    words = _words(statement)
    if words[:1] not in (["CREATE"], ["RECREATE"], ["ALTER"], ["DROP"]):
        return None
    rest = dropwhile(lambda word: word in _BEFORE_THE_KIND, words[1:])
    return next(islice(rest, 1, None), None)


def subjects(changes: Iterable[Change]) -> set[str]:
    statements = (change for change in changes if isinstance(change, Statement))
    return {name for name in map(subject, statements) if name}
