"""The one row lookup: which row a change is meant for, and which row the engine would take for it.

It sees rows as the open replica transaction has left them, which no other connection can do.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Protocol

from fbreplay import sql
from fbreplay.engine.catalog import Catalog
from fbreplay.journal.encoder import ReadBlob
from fbreplay.journal.operations import Row, pieces
from fbreplay.records.formats import Format
from fbreplay.records.tables import Table, UniqueKey
from fbreplay.records.values import JsonValue, row_to_json
from fbreplay.takeover import readback
from fbreplay.takeover.indexes import KeySearch, UniqueIndexes


class Evaluator(Protocol):
    """Evaluates read-only SQL inside an open replica transaction."""

    def evaluate(self, expression: str, *, on_error: str | None = None) -> str | None: ...

    def evaluate_long(self, expression: str) -> str: ...


@dataclass(frozen=True)
class Target:
    """One image of a change, and the SQL that finds its row. The SQL serves on the primary too."""

    table: Table
    format: Format
    image: bytes
    dialect: int
    blob_hashes: Callable[[], Mapping[int, str]] = dict
    """By field id, the SHA-256 of each blob or array whose content the change carries."""

    @property
    def source(self) -> str:
        """The table's quoted name."""
        return sql.quote(self.table.name, self.dialect)

    @cached_property
    def key(self) -> dict[str, JsonValue]:
        """Its values in the table's identity; empty if there is none."""
        return self.values_in(self.table.identity) if self.table.identity else {}

    @property
    def keyless(self) -> bool:
        """No key on columns is known to tell its row from the others."""
        return not self.key or None in self.key.values()

    @cached_property
    def by_key(self) -> str:
        identity = self.table.identity
        return sql.matching(self.format, self.image, identity.fields, self.dialect) if identity else self.equal

    @cached_property
    def alike(self) -> str:
        """Holds for a row with exactly the image's values, whatever is in its blobs."""
        return sql.same_row(self.format, self.table.formats[0], self.image, self.dialect)

    @cached_property
    def equal(self) -> str:
        """Holds for such a row if it also has the blobs that the change carries."""
        columns = self.table.formats[0].by_id
        hashes = ((columns[id], digest) for id, digest in self.blob_hashes().items() if id in columns)
        return sql.all_of([self.alike, *(f"{sql.blob_hash(f, self.dialect)} = x'{digest}'" for f, digest in hashes)])

    @property
    def has_blobs(self) -> bool:
        return not all(field.is_null(self.image) for field in self.format.blobs)

    def values_in(self, key: UniqueKey) -> dict[str, JsonValue]:
        values = self.format.extractor(key.fields)(self.image)
        return row_to_json(dict(zip(self.table.column_names(key.fields), values, strict=True)))


@dataclass(frozen=True, slots=True)
class Seen:
    """What a search has found of one row."""

    equal: bool
    version: int
    """The transaction that last wrote the row."""


@dataclass(frozen=True, slots=True)
class Holder:
    """The row that already has an image's value in a unique key."""

    key: UniqueKey
    values: dict[str, JsonValue]
    condition: str


class Reach(Enum):
    """What the engine makes of the old image of an update or a delete."""

    RIGHT = auto()
    """It takes the image's own row, or rightly finds none, or fails before it writes."""
    WRONG = auto()
    """It misses the row, or takes another, or reads another over it."""
    STALE = auto()
    """The index still leads from the key to a row that had it earlier."""
    UNKNOWN = auto()


def finder(target: Target, condition: str | None = None) -> str:
    """An expression for `read_seen`. Of several rows that meet the condition, or have the key, an equal one counts."""
    found = f"IIF({target.equal}, 'Y', 'N') || RDB$RECORD_VERSION"
    return f"(SELECT MAX({found}) FROM {target.source} WHERE {condition or target.by_key})"


def read_seen(answer: str | None) -> Seen | None:
    return Seen(answer[0] == "Y", int(answer[1:])) if answer else None


def blob_hashes(row: Row, format: Format, image: bytes, read_blob: ReadBlob) -> dict[int, str]:
    """By field id, for the blobs and arrays of this image that the change carries."""
    hashes = {}
    ids = format.extractor([field.id for field in format.blobs])(image) if row.blobs else []
    for field, id in zip(format.blobs, ids, strict=False):
        if parts := [part for part in row.blobs if (part.high, part.low) == id]:
            digest = hashlib.sha256()
            for part in parts:
                for _, piece in pieces(read_blob(part)):
                    digest.update(piece)
            hashes[field.id] = digest.hexdigest()
    return hashes


class RowLookup:
    """Finds rows in the replica's open transaction."""

    def __init__(self, catalog: Catalog, indexes: UniqueIndexes, evaluator: Evaluator, read_blob: ReadBlob) -> None:
        self._catalog = catalog
        self._indexes = indexes
        self._evaluator = evaluator
        self._read_blob = read_blob

    def target(self, row: Row, image: bytes) -> Target | None:
        """None for a system table, and where the engine itself will say that the table or the format is missing."""
        table = self._catalog.table(row.table)
        format = table.format_of(image) if table and not table.system else None
        if not (table and format):
            return None
        return Target(
            table, format, image, self._catalog.dialect, lambda: blob_hashes(row, format, image, self._read_blob)
        )

    def find(self, target: Target, condition: str | None = None) -> Seen | None:
        return read_seen(self._evaluator.evaluate(finder(target, condition)))

    def count(self, target: Target, condition: str, most: int | None = None) -> int:
        """The rows of the target's table that meet the condition."""
        limit = f"ROWS {most:d}" if most else ""
        rows = f"SELECT 1 AS ONE FROM {target.source} WHERE {condition} {limit}"
        return int(self._evaluator.evaluate(f"(SELECT COUNT(*) FROM ({rows}))") or 0)

    def exists(self, target: Target, condition: str) -> bool:
        return bool(self.count(target, condition, 1))

    def blobs_differ(self, target: Target) -> bool:
        """Do the rows that are alike differ from each other in a blob?"""
        hashes = (sql.blob_hash(field, target.dialect) for field in target.table.formats[0].blobs)
        kinds = " OR ".join(f"COUNT(DISTINCT {each}) > 1" for each in hashes)
        return bool(kinds) and self._is_true(f"(SELECT {kinds} FROM {target.source} WHERE {target.alike})")

    def row(self, target: Target, condition: str) -> dict[str, JsonValue] | None:
        """For the record."""
        newest = target.table.formats[0]
        cells = readback.as_text(newest, target.dialect)
        text = self._evaluator.evaluate_long(f"(SELECT FIRST 1 {cells} FROM {target.source} WHERE {condition})")
        return readback.from_text(newest, text) if text else None

    def holders(self, target: Target) -> list[Holder]:
        """For each unique key in which some row has this image's value, that row. The identity comes first."""
        taken = ((key, search) for key, search in self._identifying(target) if self.exists(target, search.holds))
        return [Holder(key, target.values_in(key), search.holds) for key, search in taken]

    def holding(self, target: Target, key_name: str | None) -> str | None:
        """The condition for the rows that have this image's value in the unique key that the engine has named."""
        named = (index for index in self._indexes.of(target.table) if key_name in (index.key.name, index.key.index))
        searches = filter(None, (index.search(target.format, target.image) for index in named))
        return next((search.holds for search in searches), None)

    def unsearchable(self, target: Target) -> UniqueKey | None:
        """A unique key in which `holders` cannot see."""
        indexes = self._indexes.of(target.table)
        return next((index.key for index in indexes if index.search(target.format, target.image) is None), None)

    def own_row(self, target: Target) -> str | None:
        """A condition that only the image's own row can meet, from any unique key. None if no key identifies it."""
        return next((search.holds for _, search in self._identifying(target)), None)

    def stranger(self, target: Target) -> UniqueKey | None:
        """The key of `own_row`, if the engine does not look in it and its row has other values than the image.

        Only the replica may have that key, and then it does not tell the primary's rows apart.
        """
        key, search = next(self._identifying(target), (None, None))
        if search is None or key is target.table.lookup_key or not self.exists(target, search.holds):
            return None
        return None if self.exists(target, f"{search.holds} AND {target.alike}") else key

    def _identifying(self, target: Target) -> Iterator[tuple[UniqueKey, KeySearch]]:
        for index in self._indexes.of(target.table):
            search = index.search(target.format, target.image)
            if search and self._is_true(search.identifies):
                yield index.key, search

    def reach(self, target: Target) -> Reach:
        index = self._indexes.for_lookup(target.table)
        if index is None:
            return Reach.RIGHT
        search = index.search(target.format, target.image)
        if search is None or search.plan is None:
            return Reach.UNKNOWN if self.exists(target, index.lookalikes(target.format, target.image)) else Reach.RIGHT
        reached = self._count_live(target, search)
        if reached is None:
            return Reach.STALE
        if self._is_true(search.identifies):
            missed = reached and not self.exists(target, f"{search.holds} AND {search.compares}")
            return Reach.WRONG if missed else Reach.RIGHT
        if index.key.plain and reached != 1:
            return Reach.RIGHT  # with several rows, the engine says that the key is ambiguous
        only_own = reached == 1 and self.exists(target, f"{search.holds} AND {target.alike}")
        return Reach.RIGHT if only_own else Reach.WRONG

    def engine_finds_nothing(self, target: Target) -> bool:
        """Is it certain that an update with this old image turns into an insert?"""
        index = self._indexes.for_lookup(target.table)
        if index is None:
            return False
        search = index.search(target.format, target.image)
        if search and search.plan:
            return self._count_live(target, search) == 0
        return not self.exists(target, index.lookalikes(target.format, target.image))

    def has_stale_entry(self, target: Target) -> bool:
        """May any unique index lead from this image's key to a row that does not have it?"""
        for index in self._indexes.of(target.table):
            search = index.search(target.format, target.image)
            if not (search and search.plan) or self._count_live(target, search) is None:
                return True
        return False

    def _count_live(self, target: Target, search: KeySearch) -> int | None:
        """None if the index has a stale entry for the key."""
        query = f"({search.count_live(target.source)})"
        for _ in range(2):  # the first look collects the garbage, if it can
            if (answer := self._evaluator.evaluate(query, on_error="stale")) != "stale":
                return int(answer or 0)
        self.exists(target, search.holds)  # an error of the index's own expression is raised here
        return None

    def _is_true(self, condition: str) -> bool:
        return self._evaluator.evaluate(f"IIF({condition}, 1, 0)") == "1"
