"""What a DDL statement does to the stored columns and keys of tables. `sql.ddl` is the way in."""

from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from fbreplay.sql.lexer import name_of

_CONSTRAINTS = ("CONSTRAINT", "PRIMARY", "UNIQUE", "FOREIGN", "CHECK")
_AFTER_A_TYPE = frozenset([*_CONSTRAINTS, "DEFAULT", "GENERATED", "NOT", "REFERENCES", "COLLATE", ";"])


class Effect(NamedTuple):
    """One change to a table or a domain."""

    table: str
    kind: str
    """Of a table: `create`, `remove` or `keys`. Of a column: `add`, `drop`, `type` or `rename`. Or `domain`."""
    column: str = ""
    detail: str = ""
    """The new name, or the words of the type. For `create`, the numbers of the stored columns among all, from 0."""


def effects(words: list[str]) -> Iterator[Effect]:
    """The effects of the statement that has these `lexer.words`."""
    match words:
        case ["DROP", "TABLE", table, *_]:
            yield Effect(name_of(table), "remove")
        case ["RECREATE", "GLOBAL", "TEMPORARY", "TABLE", *rest]:  # it can take the place of an ordinary table
            yield from effects(["RECREATE", "TABLE", *rest])
        case ["CREATE" | "RECREATE" as verb, "TABLE", table, *rest] if "(" in rest:
            if verb == "RECREATE":
                yield Effect(name_of(table), "remove")
            columns = [part for part in parts(rest[rest.index("(") + 1 :]) if _is_column(part)]
            stored = [str(number) for number, column in enumerate(columns) if not _is_computed(column)]
            yield Effect(name_of(table), "create", detail=" ".join(stored))
            for column in columns:
                yield from _added(name_of(table), column)
        case ["ALTER", "TABLE", table, *rest]:
            for part in parts(rest):
                yield from _altered(name_of(table), part)
        case ["CREATE", "UNIQUE", *rest] if "ON" in rest[:-1]:
            yield Effect(name_of(rest[rest.index("ON") + 1]), "keys")
        case ["ALTER", "DOMAIN", domain, *rest] if "TYPE" in rest:
            yield Effect(name_of(domain), "domain", detail=_type(rest[rest.index("TYPE") + 1 :]))


def parts(words: list[str]) -> list[list[str]]:
    """Split at the outermost commas, up to the bracket that closes the list."""
    found: list[list[str]] = [[]]
    depth = 0
    for word in words:
        depth += (word in ("(", "[")) - (word in (")", "]"))
        if depth < 0:
            break
        if word == "," and not depth:
            found.append([])
        else:
            found[-1].append(word)
    return found


def _is_column(words: list[str]) -> bool:
    return bool(words) and words[0] not in _CONSTRAINTS


def _is_computed(column: list[str]) -> bool:
    """COMPUTED and GENERATED are not reserved, so a column, a domain or a table can have such a name."""
    for index in range(1, len(column)):
        match column[index : index + 4]:
            case ["COMPUTED", "BY" | "(", *_] | ["GENERATED", "ALWAYS", "AS", "("]:
                return True
            case ["CHECK" | "REFERENCES", *_]:
                break
    return False


def _type(words: list[str]) -> str:
    """The type or the domain with which these words begin."""
    return " ".join([*words[:1], *takewhile(lambda word: word not in _AFTER_A_TYPE, words[1:])])


def _added(table: str, words: list[str]) -> Iterator[Effect]:
    if _is_column(words) and not _is_computed(words):
        yield Effect(table, "add", name_of(words[0]), _type(words[1:]))


def _altered(table: str, words: list[str]) -> Iterator[Effect]:
    if {"PRIMARY", "UNIQUE"}.intersection(words) or words[:2] == ["DROP", "CONSTRAINT"]:
        yield Effect(table, "keys")
    match [word for word in words if word not in ("COLUMN", ";")]:
        case ["ADD", *rest]:
            yield from _added(table, rest)
        case ["DROP", column] | ["DROP", column, "CASCADE" | "RESTRICT"] if column != "CONSTRAINT":
            yield Effect(table, "drop", name_of(column))
        case ["ALTER", column, "TO", new]:
            yield Effect(table, "rename", name_of(column), name_of(new))
        case ["ALTER", column, "TYPE", *rest] if not _is_computed([column, *rest]):
            yield Effect(table, "type", name_of(column), _type(rest))
