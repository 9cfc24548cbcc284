"""Whether a field is stored as the type that DDL has declared for it."""

import re

from fbreplay.records import charsets
from fbreplay.records.formats import INTEGER_TYPES, Field, Type
from fbreplay.sql import lexer

_LENGTHS = {4: (2, 4), 9: (4,), 18: (8,)}
"""The bytes in which a NUMERIC or DECIMAL of up to so many digits may be stored."""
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
    return [lexer.name_of(word) for word in lexer.words(spelled)[:1]] == [domain]


def has_type(field: Field, spelled: str, dialect: int) -> bool | None:
    """Is the field stored as this type is? None for a domain, or a rare spelling."""
    if field.type == Type.ARRAY:
        return None
    if found := re.match(r"(?:NUMERIC|DECIMAL|DEC) \( (\d{1,2})(?: , (\d{1,2}))? \)", spelled):
        digits = int(found[1])
        lengths = next((found for most, found in _LENGTHS.items() if digits <= most), (16,))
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
