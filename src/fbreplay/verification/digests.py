"""SQL that has the server digest a row, so that equal digests mean equal values, to the last bit and blank."""

from collections.abc import Sequence

from fbreplay.records.formats import BLOB_TYPES, TEXT_TYPES, Field, Type
from fbreplay.sql import blob_hash, quote

VALUES_SIZE = 32
BLOB_SIZE = 16
KEYED = b"k"
KEYLESS = b"r"
_SHORT_TEXT = 400
_GROUP = 40
"""So many pieces fit in one string, and in an expression that the engine can nest."""


def digest(fields: Sequence[Field], dialect: int) -> str:
    """One hash of all but the blobs, then a short one for each blob: an update may bring the one without the other."""
    blobs = [field for field in fields if field.type in BLOB_TYPES]
    values = _hash_all([_piece(field, dialect) for field in fields if field.type not in BLOB_TYPES] or ["x'00'"])
    hashes = (f"SUBSTRING({blob_hash(field, dialect)} FROM 1 FOR {BLOB_SIZE})" for field in blobs)
    return " || ".join([values, *(f"COALESCE({each}, x'{'00' * BLOB_SIZE}')" for each in hashes)])


def blob_digests(digest: bytes) -> list[bytes]:
    return [digest[start : start + BLOB_SIZE] for start in range(VALUES_SIZE, len(digest), BLOB_SIZE)]


def identity(key: Sequence[Field], row: str, dialect: int, *, nullable: bool) -> str:
    """What names a row on both sides: its key, or its digest `row` where it has none or a NULL in it."""
    by_content = f"x'{KEYLESS.hex()}' || {_hash(row)}"
    if not key:
        return by_content
    by_key = f"x'{KEYED.hex()}' || {_hash_all([_piece(field, dialect) for field in key])}"
    nulls = " OR ".join(f"{quote(field.name, dialect)} IS NULL" for field in key)
    return f"IIF({nulls}, {by_content}, {by_key})" if nullable else by_key


def spread(key: Sequence[Field], identity: str, dialect: int, *, nullable: bool) -> str:
    """A number that is equal for rows of one identity, and mostly differs for others. It is cheap where it can be."""
    if not key or nullable:
        return f"HASH({identity})"
    if len(key) == 1 and key[0].is_whole_number:
        return quote(key[0].name, dialect)
    return f"HASH({' || '.join(_piece(field, dialect) for field in key)})"


def _hash(expression: str) -> str:
    return f"CRYPT_HASH({expression} USING SHA256)"


def _hash_all(pieces: list[str]) -> str:
    hashes = [_hash(" || ".join(pieces[start : start + _GROUP])) for start in range(0, len(pieces), _GROUP)]
    return hashes[0] if len(hashes) == 1 else _hash_all(hashes)


def _bytes(expression: str, length: int = 80) -> str:
    return f"CAST({expression} AS VARCHAR({length}) CHARACTER SET OCTETS)"


def _piece(field: Field, dialect: int) -> str:
    """Never NULL, and it shows where it ends, so no value can run into the next."""
    name = quote(field.name, dialect)
    if field.type in TEXT_TYPES and field.length <= _SHORT_TEXT:
        text = f"{_bytes(f'OCTET_LENGTH({name})')} || x'3A' || {_bytes(name, field.length)}"
    elif field.type in TEXT_TYPES:
        text = f"x'23' || {_hash(name)}"
    elif field.type in (Type.FLOAT, Type.DOUBLE):  # as text they have one digit too few
        text = _bytes(f"CAST({name} AS DECFLOAT(34))")
    elif field.type == Type.TIME_TZ:  # UTC and the zone's name: a wall clock depends on the server's time zone data
        text = _bytes(f"{name} AT TIME ZONE '+00:00'") + f" || SUBSTRING({_bytes(name)} FROM 14)"
    elif field.type == Type.TIMESTAMP_TZ:  # in UTC, the calendar's first and last hours can lie outside it
        moment = f"DATEDIFF(MILLISECOND, TIMESTAMP '2000-01-01 00:00 +00:00', {name})"
        text = f"{_bytes(moment)} || SUBSTRING({_bytes(name)} FROM 25)"
    else:
        text = _bytes(name)
    return f"COALESCE({text}, x'00') || x'2C'"
