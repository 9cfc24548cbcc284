"""Fields' types as DDL spells them, and the differences between two formats."""

from fbreplay.records import charsets
from fbreplay.records.formats import INTEGER_TYPES, TEXT_TYPES, Field, Format, Type

_NAMES = {
    Type.DOUBLE: "DOUBLE PRECISION",
    Type.DECFLOAT16: "DECFLOAT(16)",
    Type.DECFLOAT34: "DECFLOAT(34)",
    Type.TIME_TZ: "TIME WITH TIME ZONE",
    Type.TIMESTAMP_TZ: "TIMESTAMP WITH TIME ZONE",
}
_DIGITS = {2: 4, 4: 9, 8: 18, 16: 38}


def type_name(field: Field, precision: int | None = None, *, charset: bool = True) -> str:
    """A format does not hold a NUMERIC's precision; without one, this gives the most that its storage takes."""
    suffix = f" CHARACTER SET {charsets.charset(field.charset).name}" if charset and field.charset is not None else ""
    if field.type in TEXT_TYPES:
        if field.charset == charsets.OCTETS:
            name = "VARBINARY" if field.type == Type.VARCHAR else "BINARY"
            return f"{name}({field.characters})"
        return f"{Type(field.type).name}({field.characters}){suffix}"
    if field.type == Type.BLOB:
        return f"BLOB SUB_TYPE {({0: 'BINARY', 1: 'TEXT'}).get(field.sub_type, field.sub_type)}{suffix}"
    if field.type in INTEGER_TYPES and (field.scale or field.sub_type):
        name = "DECIMAL" if field.sub_type == 2 else "NUMERIC"
        return f"{name}({precision or _DIGITS[field.length]}, {-field.scale})"
    if field.type == Type.DOUBLE and field.scale:
        return f"NUMERIC(15, {-field.scale})"
    return next((_NAMES.get(known, known.name) for known in Type if known == field.type), f"type {field.type}")


def format_differences(theirs: Format, ours: Format) -> list[str]:
    """A sentence for each field id at which the primary's format differs from the replica's."""

    def spell(field: Field | None) -> str:
        return f"{field.name} {type_name(field)}" if field else "nothing"

    pairs = ((id, theirs.by_id.get(id), ours.by_id.get(id)) for id in sorted(theirs.by_id.keys() | ours.by_id.keys()))
    return [
        f"Field id {id} is {spell(one)} on the primary, and {spell(other)} on the replica."
        for id, one, other in pairs
        if not (one and other and (one.name, one.shape) == (other.name, other.shape))
    ]
