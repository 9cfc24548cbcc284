"""What a DDL statement does to the stored columns and keys of tables. `sql.ddl` is the way in."""

from collections.abc import Iterator
from typing import NamedTuple

from fbreplay.sql.lexer import name_of

_CONSTRAINTS = ("CONSTRAINT", "PRIMARY", "UNIQUE", "FOREIGN", "CHECK")


_TYPE_WORDS = 9


class Effect(NamedTuple):
    """One change to a table or a domain."""

    table: str
    kind: str
    """Of a table: `create`, `remove` or `keys`. Of a column: `add`, `drop`, `type` or `rename`. Or `domain`."""
    column: str = ""
    detail: str = ""
    """The new name, or the first words of the type."""


def effects(words: list[str]) -> Iterator[Effect]:
    """The effects of the statement that has these `lexer.words`."""
    match words:
        case ["DROP", "TABLE", table, *_]:
            yield Effect(name_of(table), "remove")
        case ["CREATE" | "RECREATE" as verb, "TABLE", table, *rest] if "(" in rest:
            if verb == "RECREATE":
                yield Effect(name_of(table), "remove")
            yield Effect(name_of(table), "create")
            for part in parts(rest[rest.index("(") + 1 :]):
                yield from _added(name_of(table), part)
        case ["ALTER", "TABLE", table, *rest]:
            for part in parts(rest):
                yield from _altered(name_of(table), part)
        case ["CREATE", "UNIQUE", *rest] if "ON" in rest[:-1]:
            yield Effect(name_of(rest[rest.index("ON") + 1]), "keys")
        case ["ALTER", "DOMAIN", domain, *rest] if "TYPE" in rest:
            yield Effect(name_of(domain), "domain")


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


def _added(table: str, words: list[str]) -> Iterator[Effect]:
    computed = "COMPUTED" in words or "GENERATED ALWAYS AS (" in " ".join(words)
    if words and words[0] not in _CONSTRAINTS and not computed:
        yield Effect(table, "add", name_of(words[0]), " ".join(words[1:][:_TYPE_WORDS]))


def _altered(table: str, words: list[str]) -> Iterator[Effect]:
    if {"PRIMARY", "UNIQUE"}.intersection(words) or words[:2] == ["DROP", "CONSTRAINT"]:
        yield Effect(table, "keys")
    match [word for word in words if word not in ("COLUMN", ";")]:
        case ["ADD", *rest]:
            yield from _added(table, rest)
        case ["DROP", column]:
            yield Effect(table, "drop", name_of(column))
        case ["ALTER", column, "TO", new]:
            yield Effect(table, "rename", name_of(column), name_of(new))
        case ["ALTER", column, "TYPE", *rest] if not {"COMPUTED", "GENERATED"}.intersection(rest):
            yield Effect(table, "type", name_of(column), " ".join(rest[:_TYPE_WORDS]))
