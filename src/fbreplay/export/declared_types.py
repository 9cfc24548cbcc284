"""Whether a field is stored as the type that DDL has declared for it."""

import re

from fbreplay.records import charsets
from fbreplay.records.formats import Field, Type
from fbreplay.sql import lexer

_NUMBERS = {
    "SMALLINT": Type.SMALLINT,
    "INT": Type.INTEGER,
    "INTEGER": Type.INTEGER,
    "BIGINT": Type.BIGINT,
    "INT128": Type.INT128,
    "REAL": Type.FLOAT,
    "DOUBLE": Type.DOUBLE,
    "LONG": Type.DOUBLE,
}
"""By the first word. LONG begins LONG FLOAT."""
_TEXTS = ("CHAR", "CHARACTER", "VARCHAR", "NCHAR", "NATIONAL", "BINARY", "VARBINARY")
_IMPLIED_CHARSETS = {"NCHAR": "ISO8859_1", "NATIONAL": "ISO8859_1", "BINARY": "OCTETS", "VARBINARY": "OCTETS"}
_BINARY_BLOB = 0
_TEXT_BLOB = 1
_SUB_TYPES = {"BINARY": _BINARY_BLOB, "TEXT": _TEXT_BLOB}
_SINGLE_PRECISION_BITS = 24


def names_domain(spelled: str, domain: str) -> bool:
    return [lexer.name_of(word) for word in lexer.words(spelled)[:1]] == [domain]


def has_type(field: Field, spelled: str, dialect: int, *, altered: bool = False) -> bool | None:
    """Is the field stored as this type is?

    None if the spelling does not tell: for a domain, and for a character set or a blob sub-type that a user has added.
    `altered` is for the type in ALTER ... TYPE.
    """
    words = lexer.words(spelled)
    if "[" in words:  # a format has no element type, and each array carries its own
        return field.type == Type.ARRAY
    match words:
        case [first, *_] if first in _TEXTS:
            return _is_text(field, words, altered=altered)
        case ["BLOB", *_]:
            return _is_blob(field, words)
        case ["NUMERIC" | "DECIMAL" | "DEC", *_]:
            return _is_scaled(field, words, dialect)
        case [first, *_] if first in _NUMBERS:
            return field.type == _NUMBERS[first] and not field.scale
    type = _other_type(words, dialect)
    if type is None:
        return None
    return field.type == type


def _other_type(words: list[str], dialect: int) -> Type | None:
    match words:
        case ["FLOAT", *_]:
            return Type.DOUBLE if _argument(words, 0, default=0) > _SINGLE_PRECISION_BITS else Type.FLOAT
        case ["DECFLOAT", *_]:
            return Type.DECFLOAT16 if _argument(words, 0, default=34) == 16 else Type.DECFLOAT34
        case ["BOOLEAN", *_]:
            return Type.BOOLEAN
        case ["DATE", *_]:
            return Type.TIMESTAMP if dialect == 1 else Type.DATE
        case ["TIME", "WITH", *_]:
            return Type.TIME_TZ
        case ["TIME", *_]:
            return Type.TIME
        case ["TIMESTAMP", "WITH", *_]:
            return Type.TIMESTAMP_TZ
        case ["TIMESTAMP", *_]:
            return Type.TIMESTAMP
    return None


def _is_scaled(field: Field, words: list[str], dialect: int) -> bool:
    digits = _argument(words, 0, default=9)
    if digits > 18:
        type = Type.INT128
    elif digits > 9:
        type = Type.DOUBLE if dialect == 1 else Type.BIGINT
    elif digits > 4 or words[0] != "NUMERIC":
        type = Type.INTEGER
    else:
        type = Type.SMALLINT
    return field.type == type and field.scale == -_argument(words, 1, default=0)


def _is_text(field: Field, words: list[str], *, altered: bool) -> bool | None:
    is_varying = words[0] in ("VARCHAR", "VARBINARY") or "VARYING" in words
    if field.type != (Type.VARCHAR if is_varying else Type.CHAR):
        return False
    if field.characters != _argument(words, 0, default=1):
        return False
    if altered and words[0] not in ("BINARY", "VARBINARY"):
        return True  # Firebird 4 and 5 keep the column's character set, whichever one the statement names
    return _has_charset(field, _IMPLIED_CHARSETS.get(words[0]) or _name_after("SET", words))


def _is_blob(field: Field, words: list[str]) -> bool | None:
    if field.type != Type.BLOB:
        return False
    charset = _name_after("SET", words)
    sub_type: int | None = _argument(words, 1, default=_BINARY_BLOB)
    if charset:
        sub_type = _TEXT_BLOB
    elif name := _name_after("SUB_TYPE", words):
        sub_type = _SUB_TYPES.get(name, _integer(words[words.index("SUB_TYPE") + 1 :]))
    if sub_type is None:
        return None
    return field.sub_type == sub_type and _has_charset(field, charset)


def _has_charset(field: Field, name: str | None) -> bool | None:
    """Without a name, a column takes the database's default. The formats do not have that, so any set matches."""
    if name is None:
        return True
    number = charsets.number_of(name)
    if number is None:
        return None
    return field.charset == number


def _name_after(keyword: str, words: list[str]) -> str | None:
    if keyword not in words[:-1]:
        return None
    return lexer.name_of(words[words.index(keyword) + 1])


def _argument(words: list[str], index: int, *, default: int) -> int:
    """The first or the second number in the brackets after a type's name."""
    opener = "(,"[index]
    if opener not in words:
        return default
    number = _integer(words[words.index(opener) + 1 :])
    return default if number is None else number


def _integer(words: list[str]) -> int | None:
    """The number with which these words begin."""
    match words:
        case ["-", digits, *_] if (number := _integer([digits])) is not None:
            return -number
        case [digits, *_] if re.fullmatch(r"[0-9]{1,40}", digits):
            return int(digits)
        case [digits, *_] if re.fullmatch(r"0X[0-9A-F]+", digits):
            return int(digits, 16)
    return None
