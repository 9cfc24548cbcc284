"""The key values in a row image, in a form that compares as the engine's indexes do."""

import struct
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any

from fbreplay.journal.operations import Row
from fbreplay.records.formats import BLOB_TYPES, DecodeError, Format, Type
from fbreplay.records.tables import ACCENT_INSENSITIVE, CASE_INSENSITIVE, ForeignKey, Schema, Table, UniqueKey
from fbreplay.records.times import Zoned
from fbreplay.records.values import Value

Token = tuple[str, tuple[Hashable, ...]]
"""A unique index's name and a value in it. A foreign key yields the token of the parent that it needs."""
ReadLeads = Callable[[list[bytes]], Iterable[Hashable]]
_NONE = frozenset[Token]()
_CODES: dict[int, str] = {Type.SMALLINT: "h", Type.INTEGER: "i", Type.BIGINT: "q"}


def fold(value: Value, collation: int) -> Hashable:
    if isinstance(value, str):
        if collation & ACCENT_INSENSITIVE:
            value = "".join(c for c in unicodedata.normalize("NFD", value) if not unicodedata.combining(c))
        return (value.casefold() if collation & CASE_INSENSITIVE else value).rstrip(" ")
    if isinstance(value, bytes):
        return value.rstrip(b"\0 ")
    if isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) < 100:
        top, bottom = value.as_integer_ratio()  # 1.50 and 1.5, or 2.0 and 2, are spelled alike
        return top if bottom == 1 else (top, bottom)
    return (value.days, value.ticks) if isinstance(value, Zoned) else _exact(value)


def _exact(value: Value) -> Hashable:
    is_nan = value.is_nan() if isinstance(value, Decimal) else isinstance(value, float) and value != value
    return ("not a number", str(value)) if is_nan else value


class _FormatKeys:
    """The readers of each key's values, compiled for one format of a table."""

    def __init__(self, table: Table, format: Format) -> None:
        self.format = format
        self.unique = [(key, format.extractor(key.fields)) for key in table.unique_keys]
        self.foreign = [(key, format.extractor(key.fields)) for key in table.foreign_keys]
        self.identity = format.extractor(table.identity.fields) if table.identity else None
        self.lookup = format.extractor(table.lookup_key.fields) if table.lookup_key else None
        self.lookup_is_computed = table.lookup_key is not table.identity
        self.label = "row of " + table.name
        self.number = _plain_number(table, format)
        keys: list[UniqueKey | ForeignKey] = [*table.unique_keys, *table.foreign_keys]
        self.mask = format.mask(id for key in keys for id in key.fields)
        self.leads = list(_leads(table, format, self.label))


def _leads(table: Table, format: Format, label: str) -> Iterator[tuple[str, ReadLeads]]:
    """A reader of the first value of each key, and of the identity of a row with no key, under its token's name."""
    named = [(key.index, key.fields, key.collations) for key in table.unique_keys]
    named += [(key.target.index, key.fields, key.target.collations) for key in table.foreign_keys]
    named.append((label, tuple(format.by_id), (0,)))
    for name, ids, collations in named:
        if ids:
            read = format.column(ids[0])
            is_number = ids[0] in format.by_id and format.by_id[ids[0]].is_whole_number
            yield name, read if is_number else partial(_folded, read, collations[0])


def _folded(read: Callable[[Iterable[bytes]], list[Value]], collation: int, images: list[bytes]) -> list[Hashable]:
    return [fold(value, collation) for value in read(images)]


def _plain_number(table: Table, format: Format) -> tuple[int, int, Callable[[bytes], tuple[int, ...]]] | None:
    """Most keys are one integer: its NULL flag's byte and bit, and a reader that is faster than the general one."""
    ids = table.identity.fields if table.identity else ()
    field = format.by_id.get(ids[0]) if len(ids) == 1 else None
    if not (field and field.is_whole_number):
        return None
    return field.id >> 3, 1 << (field.id & 7), struct.Struct(f"<{field.offset}x{_CODES[field.type]}").unpack_from


def _token(key: UniqueKey, values: list[Value]) -> Token:
    return key.index, tuple(map(fold, values, key.collations))


@dataclass(frozen=True, slots=True)
class Footprint:
    """The keys that one change involves."""

    touches: frozenset[Token]
    """The row itself, and its unique values before and after."""
    takes: frozenset[Token]
    frees: frozenset[Token]
    needs: frozenset[Token]
    """The parents of the new image."""


class TokenSieve:
    """Tokens, each known only by its name and its first value. That is quick to look for in many images."""

    def __init__(self) -> None:
        self.leads: dict[str, set[Hashable]] = {}

    def add(self, tokens: Iterable[Token]) -> None:
        """Of unique or foreign keys."""
        for name, values in tokens:
            self.leads.setdefault(name, set()).update(values[:1])

    def add_row_with_no_key(self, identity: Token) -> None:
        label, values = identity
        first: Any = values[0]
        self.leads.setdefault(label, set()).add(fold(first, 0))


class Keys:
    """Reads keys from images. An image that fits no format has none: the engine will name that error itself."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self._compiled: dict[tuple[str, int], _FormatKeys | None] = {}

    def _of(self, name: str, image: bytes) -> _FormatKeys | None:
        try:
            return self._compiled[name, len(image)]
        except KeyError:
            table = self.schema.table(name)
            format = table.format_of(image) if table and not table.system else None
            compiled = self._compiled[name, len(image)] = _FormatKeys(table, format) if table and format else None
            return compiled

    def identity(self, table: str, image: bytes) -> Token | None:
        """What tells this row from the table's others: its key, or all of its values where it has none."""
        keys = self._of(table, image)
        if keys is None:
            return None
        if (number := keys.number) and not image[number[0]] & number[1]:
            return keys.label, number[2](image)
        try:
            values = keys.identity(image) if keys.identity else None
            if values is None or any(value is None for value in values):
                values = keys.format.values(image)
        except DecodeError:
            return None
        return keys.label, tuple([value if type(value) is int else _exact(value) for value in values])

    def can_be_one_row(self, table: str, one: bytes, other: bytes) -> bool:
        """False if the images differ in a value. A blob's id does not count, since storing the row changes it."""
        keys = self._of(table, one) if one != other and len(one) == len(other) else None
        if keys is None:
            return True
        plain = keys.format.extractor([field.id for field in keys.format.fields if field.type not in BLOB_TYPES])
        return list(map(_exact, _read(plain, one))) == list(map(_exact, _read(plain, other)))

    def is_keyed(self, table: str, image: bytes) -> bool:
        """Has the table an identity, and the image no NULL in it?"""
        keys = self._of(table, image)
        values = _read(keys.identity, image) if keys and keys.identity else []
        return bool(values) and all(value is not None for value in values)

    def moves(self, table: str, old: bytes, new: bytes) -> bool:
        """Is this an update of the key by which the engine finds the table's rows?"""
        before = self._of(table, old)
        after = self._of(table, new)
        if not (before and before.lookup and after and after.lookup):
            return False
        was = _read(before.lookup, old)
        becomes = _read(after.lookup, new)
        if before.lookup_is_computed:  # an expression can tell 1.0 from 1.00, or one time zone from another
            return repr(was) != repr(becomes)
        return bool(was and becomes) and list(map(_exact, was)) != list(map(_exact, becomes))

    def keeps_keys(self, table: str, old: list[bytes], new: list[bytes]) -> bool:
        """Is it certain that none of these updates changes a unique or a foreign key? Each list has one length."""
        keys = self._of(table, old[0])
        if keys is None or len(old[0]) != len(new[0]):
            return False
        changed = int.from_bytes(b"".join(old)) ^ int.from_bytes(b"".join(new))
        return not changed & int.from_bytes(keys.mask * len(old))

    def are_numbered(self, table: str, images: list[bytes]) -> bool:
        """Has each of these images, which have one length, a whole number as its identity? It is then readable."""
        keys = self._of(table, images[0])
        if not (keys and keys.number):
            return False
        byte, bit, _ = keys.number
        return not any([image[byte] & bit for image in images])  # noqa: C419 - a list is quicker here

    def may_have(self, table: str, images: list[bytes], tokens: TokenSieve) -> bool:
        """Can one of these images, which have one length, have one of these tokens? Unreadable ones can."""
        keys = self._of(table, images[0])
        if keys is None:
            return True
        try:
            for name, read in keys.leads:
                if name in tokens.leads and not tokens.leads[name].isdisjoint(read(images)):
                    return True
        except DecodeError:
            return True
        return False

    def has_computed_lookup(self, table: str, image: bytes) -> bool:
        """Does the engine find the table's rows through an index on an expression, or a partial one?"""
        keys = self._of(table, image)
        return bool(keys and keys.lookup_is_computed)

    def unique(self, table: str, image: bytes) -> frozenset[Token]:
        keys = self._of(table, image)
        if keys is None:
            return _NONE
        found = ((key, _read(extract, image)) for key, extract in keys.unique)
        return frozenset(_token(key, values) for key, values in found if any(v is not None for v in values))

    def references(self, table: str, image: bytes) -> dict[str, Token]:
        """The parent that each foreign key needs, by constraint."""
        keys = self._of(table, image)
        if keys is None:
            return {}
        found = ((key, _read(extract, image)) for key, extract in keys.foreign)
        return {
            key.constraint: _token(key.target, values)
            for key, values in found
            if values and all(value is not None for value in values)
        }

    def parents(self, table: str, image: bytes) -> frozenset[Token]:
        return frozenset(self.references(table, image).values())

    def opaque(self, name: str) -> frozenset[Token]:
        """One token for each unique index whose key cannot be worked out here: any two rows may meet in it."""
        table = self.schema.table(name)
        if table is None or table.system:
            return frozenset([(name, ())])
        return frozenset((key.index, ()) for key in table.unique_keys if not key.plain)

    def parent_tables(self, name: str) -> set[str]:
        table = self.schema.table(name)
        return {key.parent for key in table.foreign_keys} if table else set()

    def footprint(self, row: Row) -> Footprint:
        before = self.unique(row.table, row.old)
        after = self.unique(row.table, row.new)
        identities = {self.identity(row.table, image) for image in (row.old, row.new)}
        touches = before | after | self.opaque(row.table) | {token for token in identities if token}
        takes = after - before if before else after
        frees = before - after
        return Footprint(touches, takes or _NONE, frees or _NONE, self.parents(row.table, row.new) or _NONE)


def _read(extract: Callable[[bytes], list[Value]], image: bytes) -> list[Value]:
    try:
        return extract(image)
    except DecodeError:
        return []
