"""The key values in a row image, in a form that compares as the engine's indexes do."""

import struct
import unicodedata
from collections.abc import Callable, Hashable, Iterable
from decimal import Decimal
from itertools import repeat
from typing import Any, NamedTuple, cast

from fbreplay.journal.operations import Row
from fbreplay.records.formats import BLOB_TYPES, INTEGER_CODES, DecodeError, Format, Type
from fbreplay.records.strips import Strip
from fbreplay.records.tables import ACCENT_INSENSITIVE, CASE_INSENSITIVE, ForeignKey, Schema, Table, UniqueKey
from fbreplay.records.times import Zoned
from fbreplay.records.values import Value

Token = tuple[str, tuple[Hashable, ...]]
"""A unique index's name and a value in it. A foreign key yields the token of the parent that it needs."""
_NONE = frozenset[Token]()
_WITH_TWINS = (Type.FLOAT, Type.DOUBLE, Type.DECFLOAT16, Type.DECFLOAT34, Type.TIME_TZ, Type.TIMESTAMP_TZ)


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
        self.table = table
        keys: list[UniqueKey | ForeignKey] = [*table.unique_keys, *table.foreign_keys]
        self.key_fields = [field for field in format.fields if any(field.id in key.fields for key in keys)]
        named = [(key.index, key.fields, key.collations) for key in table.unique_keys]
        named += [(key.target.index, key.fields, key.target.collations) for key in table.foreign_keys]
        named.append((self.label, tuple(format.by_id), (0,)))
        self.leads = [(name, ids[0], collations[0]) for name, ids, collations in named if ids]
        """For each key, and for the identity of a row with no key: its token's name, first field and collation."""
        self._with_twins = format.extractor([field.id for field in format.fields if field.type in _WITH_TWINS])

    def spellings(self, image: bytes) -> list[Value]:
        """What tells 1.0 from 1.00, 0.0 from -0.0, and one time zone from another, though they compare equal."""
        return [repr(value) for value in self._with_twins(image) if value is not None]


def _plain_number(table: Table, format: Format) -> tuple[int, int, Callable[[bytes], tuple[int, ...]]] | None:
    """Most keys are one integer: its NULL flag's byte and bit, and a reader that is faster than the general one."""
    ids = table.identity.fields if table.identity else ()
    field = format.by_id.get(ids[0]) if len(ids) == 1 else None
    if not (field and field.is_whole_number):
        return None
    return (
        field.id >> 3,
        1 << (field.id & 7),
        struct.Struct(f"<{field.offset}x{INTEGER_CODES[field.length]}").unpack_from,
    )


def _token(key: UniqueKey, values: list[Value]) -> Token:
    if len(values) == 1 and type(values[0]) is int:
        return key.index, (values[0],)
    return key.index, tuple(map(fold, values, key.collations))


class Footprint(NamedTuple):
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
        self._opaque: dict[str, frozenset[Token]] = {}

    def _of(self, name: str, image: bytes) -> _FormatKeys | None:
        return self._compiled.get((name, len(image))) or self._for_length(name, len(image))

    def _for_length(self, name: str, length: int) -> _FormatKeys | None:
        if (name, length) not in self._compiled:
            table = self.schema.table(name)
            format = table.format_of(bytes(length)) if table and not table.system else None
            self._compiled[name, length] = _FormatKeys(table, format) if table and format else None
        return self._compiled[name, length]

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
                values = [*keys.format.values(image), *keys.spellings(image)]
        except DecodeError:
            return None
        return keys.label, tuple([value if type(value) is int else _exact(value) for value in values])

    def can_be_one_row(self, table: str, one: bytes, other: bytes) -> bool:
        """False if the images differ in a value. A blob's id does not count, since storing the row changes it."""
        keys = self._of(table, one) if one != other and len(one) == len(other) else None
        if keys is None:
            return True
        plain = keys.format.extractor([field.id for field in keys.format.fields if field.type not in BLOB_TYPES])
        if list(map(_exact, _read(plain, one))) != list(map(_exact, _read(plain, other))):
            return False
        return _read(keys.spellings, one) == _read(keys.spellings, other)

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

    def keeps_keys(self, table: str, old: Strip, new: Strip) -> bool:
        """Is it certain that none of these updates changes a unique or a foreign key?"""
        keys = self._for_length(table, old.length)
        if keys is None or old.length != new.length:
            return False
        for field in keys.key_fields:
            code = f"{field.length}s"
            if old.items(field.offset, code) != new.items(field.offset, code):
                return False
            if old.null_flags(field.id) != new.null_flags(field.id):
                return False
        return True

    def numbers(self, table: str, images: Strip) -> list[int] | None:
        """The identities of these images, if each is one whole number."""
        keys = self._for_length(table, images.length)
        if not (keys and keys.number and keys.table.identity):
            return None
        (id,) = keys.table.identity.fields
        return None if 1 in images.null_flags(id) else cast(list[int], keys.format.column(id, images))

    def other_keys(self, table: str, images: Strip) -> list[int] | None:
        """For each image, a hash of its keys beside the identity. None if the table has no others."""
        keys = self._for_length(table, images.length)
        identity = keys.table.identity.fields if keys and keys.table.identity else ()
        fields = [field for field in keys.key_fields if field.id not in identity] if keys else []
        values = [images.items(field.offset, f"{field.length}s") for field in fields]
        flags = [images.null_flags(field.id) for field in fields]
        return list(map(hash, zip(*values, *flags, strict=True))) if fields else None

    def can_merge(self, name: str) -> bool:
        """Does the engine find the table's rows by one whole number, and does an image hold all of a row?"""
        table = self.schema.table(name)
        if not (table and table.identity and table.lookup_key is table.identity) or table.system:
            return False
        key = [table.formats[0].by_id[id] for id in table.identity.fields]
        return len(key) == 1 and key[0].is_whole_number and not any(format.blobs for format in table.formats)

    def may_have(self, table: str, images: Strip, tokens: TokenSieve) -> bool:
        """Can one of these images have one of these tokens? Unreadable ones can."""
        keys = self._for_length(table, images.length)
        if keys is None:
            return True
        for name, id, collation in keys.leads:
            if name in tokens.leads:
                try:
                    values = keys.format.column(id, images)
                except DecodeError:
                    return True
                is_number = id in keys.format.by_id and keys.format.by_id[id].is_whole_number
                if not tokens.leads[name].isdisjoint(values if is_number else map(fold, values, repeat(collation))):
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
        tokens = []
        for key, extract in keys.unique:
            values = _read(extract, image)
            if values.count(None) < len(values):
                tokens.append(_token(key, values))
        return frozenset(tokens)

    def references(self, table: str, image: bytes) -> dict[str, Token]:
        """The parent that each foreign key needs, by constraint."""
        keys = self._of(table, image)
        if keys is None:
            return {}
        found = {}
        for key, extract in keys.foreign:
            values = _read(extract, image)
            if values and None not in values:
                found[key.constraint] = _token(key.target, values)
        return found

    def parents(self, table: str, image: bytes) -> frozenset[Token]:
        return frozenset(self.references(table, image).values())

    def opaque(self, name: str) -> frozenset[Token]:
        """One token for each unique index whose key cannot be worked out here: any two rows may meet in it."""
        if name not in self._opaque:
            table = self.schema.table(name)
            names = [key.index for key in table.unique_keys if not key.plain] if table and not table.system else [name]
            self._opaque[name] = frozenset((each, ()) for each in names)
        return self._opaque[name]

    def parent_tables(self, name: str) -> set[str]:
        table = self.schema.table(name)
        return {key.parent for key in table.foreign_keys} if table else set()

    def footprint(self, row: Row) -> Footprint:
        before = self.unique(row.table, row.old) if row.old else _NONE
        after = self.unique(row.table, row.new)
        identities = [self.identity(row.table, image) for image in (row.old, row.new) if image]
        touches = after.union(before, self.opaque(row.table), filter(None, identities))
        takes = after - before if before else after
        frees = before - after
        return Footprint(touches, takes or _NONE, frees or _NONE, self.parents(row.table, row.new) or _NONE)


def _read(extract: Callable[[bytes], list[Value]], image: bytes) -> list[Value]:
    try:
        return extract(image)
    except DecodeError:
        return []
