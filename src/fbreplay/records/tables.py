"""What is known of a table: its formats and its keys."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from fbreplay.records.formats import Field, Format

CASE_INSENSITIVE = 2
ACCENT_INSENSITIVE = 4

Filler = tuple[Field, bytes]
"""What the rows that are older than a column read in it, as an image with one field."""


@dataclass(frozen=True, slots=True)
class UniqueKey:
    """A unique index, with the constraint that owns it if one does."""

    index: str
    constraint: str | None
    fields: tuple[int, ...]
    """Field ids; for an index on an expression, those that the expression reads."""
    collations: tuple[int, ...]
    """For each field, its collation's attribute bits."""
    primary: bool = False
    plain: bool = True
    """False for an index on an expression or with a condition, whose key only the engine can work out."""
    segments: int | None = None
    """How many parts its key has, if that is not the number of `fields`. An expression is one part."""

    @property
    def name(self) -> str:
        """As the engine's messages give it."""
        return self.constraint or self.index


@dataclass(frozen=True, slots=True)
class ForeignKey:
    """A foreign key, with the parent's key to which it refers."""

    constraint: str
    fields: tuple[int, ...]
    parent: str
    target: UniqueKey


@dataclass(frozen=True)
class Table:
    """A table's formats and keys."""

    name: str
    formats: tuple[Format, ...]
    """Newest first."""
    unique_keys: tuple[UniqueKey, ...] = ()
    foreign_keys: tuple[ForeignKey, ...] = ()
    system: bool = False
    always_generated: bool = False
    """It has a column that is GENERATED ALWAYS AS IDENTITY."""
    domains: Mapping[int, str] = field(default_factory=dict, compare=False)
    """The domain of each column, by field id."""
    is_stored: bool = field(default=True, compare=False)
    """False for a view, a temporary table or an external one."""
    fillers: Mapping[int, Filler] | None = field(default=None, compare=False)
    """By field id. Older rows read NULL in any other column. None if a formats file does not have them."""

    @cached_property
    def _by_length(self) -> dict[int, Format]:
        return {format.length: format for format in reversed(self.formats)}

    def format_of(self, image: bytes) -> Format | None:
        """An image has no format number. Like the engine, take the newest format of its length."""
        return self._by_length.get(len(image))

    @cached_property
    def hidden_formats(self) -> list[Format]:
        """Those whose images the engine misreads, since a newer format has their length and another layout."""
        return [format for format in self.formats if format.layout != self._by_length[format.length].layout]

    @cached_property
    def identity(self) -> UniqueKey | None:
        """The best key whose value an image shows: the primary key, or else the shortest unique one on columns."""
        return _best(key for key in self.unique_keys if key.plain)

    @cached_property
    def lookup_key(self) -> UniqueKey | None:
        """The key by which the engine finds a row. It takes an index on an expression, or a partial one, as well."""
        return _best(self.unique_keys)

    def column_names(self, ids: tuple[int, ...]) -> list[str]:
        return [self.formats[0].by_id[id].name for id in ids]

    def unique_keys_beyond(self, other: "Table") -> list[UniqueKey]:
        """Those of its keys that the rows of the other table, its namesake in another database, can break."""
        known = [(key.plain, set(other.column_names(key.fields))) for key in other.unique_keys]

        def is_implied(key: UniqueKey) -> bool:
            columns = set(self.column_names(key.fields))
            if key.plain:
                return any(plain and theirs <= columns for plain, theirs in known)
            return (False, columns) in known  # an expression can give one key to rows that differ in all it reads

        return [key for key in self.unique_keys if not is_implied(key)]


def _best(keys: Iterable[UniqueKey]) -> UniqueKey | None:
    """Of several that are as short, the engine takes the first, by index id."""
    return min(keys, key=lambda key: (not key.primary, key.segments or len(key.fields)), default=None)


class Schema(Protocol):
    """A source of tables: a database's catalog, or a formats file."""

    def table(self, name: str) -> Table | None: ...


def typed_table(schema: Schema, name: str) -> Table | None:
    """The table that a user means by this name: as given, or else in capitals."""
    return schema.table(name) or schema.table(name.upper())


def spellings(names: Iterable[str]) -> set[str]:
    """A name that a user types matches as given, or in capitals."""
    return {spelling for name in names for spelling in (name, name.upper())}
