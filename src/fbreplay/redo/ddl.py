"""What a statement does to the rows of a table, none of which shows in the journal as a row."""

import re

from fbreplay.journal.operations import Statement
from fbreplay.records import charsets

_WORDS = re.compile(r"""--[^\n]*|/\*.*?\*/|"((?:[^"]|"")+)"|([\w$]+)""", re.S)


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
