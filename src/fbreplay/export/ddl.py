"""What a DDL statement does to a table's stored columns and keys."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from fbreplay.records import charsets
from fbreplay.records.formats import INTEGER_TYPES, Field, Type

_TOKEN = re.compile(
    r"""\s+|--[^\r\n]*|/\*.*?\*/
      | [qQ]'(?:\(.*?\)|\[.*?\]|\{.*?\}|<.*?>|(?P<mark>[^(\[{<]).*?(?P=mark))'|'(?:[^']|'')*'
      | (?P<name>"(?:[^"]|"")*") | (?P<word>[\w$]+|.)""",
    re.S | re.X,
)
_CONSTRAINTS = ("CONSTRAINT", "PRIMARY", "UNIQUE", "FOREIGN", "CHECK")
_TYPE_WORDS = 9


class Effect(NamedTuple):
    table: str
    kind: str
    """Of a table: `create`, `remove` or `keys`. Of a column: `add`, `drop`, `type` or `rename`. Or `domain`."""
    column: str = ""
    detail: str = ""
    """The new name, or the first words of the type."""


def tokens(text: str) -> list[str]:
    """Words in capitals and quoted names as written, without comments and strings."""
    return [found["name"] or found["word"].upper() for found in _TOKEN.finditer(text) if found["name"] or found["word"]]


def effects(text: str) -> Iterator[Effect]:
    match tokens(text):
        case ["DROP", "TABLE", table, *_]:
            yield Effect(_name(table), "remove")
        case ["CREATE" | "RECREATE" as verb, "TABLE", table, *rest] if "(" in rest:
            if verb == "RECREATE":
                yield Effect(_name(table), "remove")
            yield Effect(_name(table), "create")
            for part in _parts(rest[rest.index("(") + 1 :]):
                yield from _added(_name(table), part)
        case ["ALTER", "TABLE", table, *rest]:
            for part in _parts(rest):
                yield from _altered(_name(table), part)
        case ["CREATE", "UNIQUE", *rest] if "ON" in rest[:-1]:
            yield Effect(_name(rest[rest.index("ON") + 1]), "keys")
        case ["ALTER", "DOMAIN", domain, *rest] if "TYPE" in rest:
            yield Effect(_name(domain), "domain")


def _name(token: str) -> str:
    return token[1:-1].replace('""', '"').rstrip(" ") if token[0] == '"' else token


def _parts(words: list[str]) -> list[list[str]]:
    """Split at the outermost commas, up to the bracket that closes the list."""
    parts: list[list[str]] = [[]]
    depth = 0
    for word in words:
        depth += (word in ("(", "[")) - (word in (")", "]"))
        if depth < 0:
            break
        if word == "," and not depth:
            parts.append([])
        else:
            parts[-1].append(word)
    return parts


def _added(table: str, words: list[str]) -> Iterator[Effect]:
    computed = "COMPUTED" in words or "GENERATED ALWAYS AS (" in " ".join(words)
    if words and words[0] not in _CONSTRAINTS and not computed:
        yield Effect(table, "add", _name(words[0]), " ".join(words[1:][:_TYPE_WORDS]))


def _altered(table: str, words: list[str]) -> Iterator[Effect]:
    if {"PRIMARY", "UNIQUE"}.intersection(words) or words[:2] == ["DROP", "CONSTRAINT"]:
        yield Effect(table, "keys")
    match [word for word in words if word not in ("COLUMN", ";")]:
        case ["ADD", *rest]:
            yield from _added(table, rest)
        case ["DROP", column]:
            yield Effect(table, "drop", _name(column))
        case ["ALTER", column, "TO", new]:
            yield Effect(table, "rename", _name(column), _name(new))
        case ["ALTER", column, "TYPE", *rest] if not {"COMPUTED", "GENERATED"}.intersection(rest):
            yield Effect(table, "type", _name(column), " ".join(rest[:_TYPE_WORDS]))


_SIMPLE = {
    r"SMALLINT": Type.SMALLINT,
    r"INT|INTEGER": Type.INTEGER,
    r"BIGINT": Type.BIGINT,
    r"INT128": Type.INT128,
    r"REAL|FLOAT(?! \()": Type.FLOAT,
    r"DOUBLE": Type.DOUBLE,
    r"DECFLOAT \( 16": Type.DECFLOAT16,
    r"DECFLOAT": Type.DECFLOAT34,
    r"BOOLEAN": Type.BOOLEAN,
    r"TIME WITH": Type.TIME_TZ,
    r"TIME": Type.TIME,
    r"TIMESTAMP WITH": Type.TIMESTAMP_TZ,
    r"TIMESTAMP": Type.TIMESTAMP,
    r"BLOB": Type.BLOB,
}


def names_domain(spelled: str, domain: str) -> bool:
    return [_name(word) for word in tokens(spelled)[:1]] == [domain]


def has_type(field: Field, spelled: str, dialect: int) -> bool | None:
    """Is the field stored as this type is? None for a domain, or a rare spelling."""
    if field.type == Type.ARRAY:
        return None
    if found := re.match(r"(?:NUMERIC|DECIMAL|DEC) \( (\d{1,2})(?: , (\d{1,2}))? \)", spelled):
        digits = int(found[1])
        lengths = (2, 4) if digits < 5 else (4,) if digits < 10 else (8,) if digits < 19 else (16,)
        numeric = field.type in INTEGER_TYPES or (dialect == 1 and field.type == Type.DOUBLE)
        return numeric and field.length in lengths and field.scale == -int(found[2] or 0)
    if found := re.match(r"(VAR)?CHAR \( (\d{1,5}) \)(?: CHARACTER SET (\S+))?", spelled):
        if field.type != (Type.VARCHAR if found[1] else Type.CHAR) or field.characters != int(found[2]):
            return False
        ids = {charset.name: number for number, charset in charsets.CHARSETS.items()}
        return not found[3] or (field.charset == ids[found[3]] if found[3] in ids else None)
    for pattern, type in {**_SIMPLE, "DATE": Type.TIMESTAMP if dialect == 1 else Type.DATE}.items():
        if re.match(rf"(?:{pattern})(?: |$)", spelled):
            return field.type == type and not (type in INTEGER_TYPES and field.scale)
    return None
