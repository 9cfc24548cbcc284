"""What a DDL statement is about, and what it does to a table's rows, none of which shows in the journal as a row."""

import re
from collections.abc import Iterable
from itertools import dropwhile, islice, pairwise

from fbreplay.journal.operations import Change, Statement
from fbreplay.records import charsets
from fbreplay.records.tables import Table

_WORDS = re.compile(r"""--[^\n]*|/\*.*?\*/|"((?:[^"]|"")+)"|([\w$]+)""", re.S)
_BEFORE_THE_KIND = frozenset(
    ["OR", "ALTER", "UNIQUE", "ASC", "ASCENDING", "DESC", "DESCENDING", "GLOBAL", "TEMPORARY", "EXTERNAL"]
)
_BEYOND_A_PLAIN_COLUMN = frozenset(["PRIMARY", "UNIQUE", "REFERENCES", "ALTER", "DROP"])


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


def changes_columns(statement: Statement) -> bool:
    """May it add, alter or drop a column of any table?"""
    match _words(statement):
        case ["ALTER", "TABLE", _, "ADD", "CONSTRAINT" | "PRIMARY" | "FOREIGN" | "UNIQUE" | "CHECK", *words]:
            return not {"ADD", "ALTER", "DROP"}.isdisjoint(words)
        case ["ALTER" | "DROP" | "RECREATE", "TABLE" | "DOMAIN", *_]:
            return True
    return False


def reshapes(statement: Statement, table: Table) -> bool:
    """May it lay the table's fields out otherwise, and keep the length by which the engine tells a row's format?"""
    match _words(statement):
        case ["ALTER", "TABLE", name, *words] if name == table.name:
            drops = (after for word, after in pairwise(words) if word == "DROP")
            return "TYPE" in words or any(after not in ("CONSTRAINT", "DEFAULT", "NOT", "IDENTITY") for after in drops)
        case ["ALTER", "DOMAIN", name, *words]:
            return "TYPE" in words and name in table.domains.values()
    return False


def redefines(statement: Statement, table: str) -> bool:
    """May it change the table's keys, or what its columns are or were given? Adding a plain column does not."""
    match _words(statement):
        case ["ALTER", "TABLE", name, "ADD", *words] if name == table:
            return not _BEYOND_A_PLAIN_COLUMN.isdisjoint(words)
        case ["CREATE", "UNIQUE", *words]:
            return table in words
    return subject(statement) == table


def reaches_outside(statement: Statement) -> bool:
    """Does it change the server's security database or settings, or make a file?"""
    match _words(statement):
        case ["GRANT" | "REVOKE", *words]:
            return ("CREATE", "DATABASE") in pairwise(words)
        case ["ALTER", "DATABASE" | "SCHEMA", *words]:
            return "FILE" in words
        case ["COMMENT", "ON", kind, *_]:
            return kind in ("USER", "GLOBAL")
        case ["CREATE" | "RECREATE" | "ALTER" | "DROP", *words]:
            named = list(dropwhile(lambda word: word in ("OR", "ALTER", "CURRENT"), words))[:2]
            return named in (["GLOBAL", "MAPPING"], ["EXTERNAL", "CONNECTIONS"]) or named[:1] in (["USER"], ["SHADOW"])
    return False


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
