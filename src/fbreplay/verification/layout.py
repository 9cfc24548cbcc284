"""A table that has one format on both sides, and the queries that compare its rows."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from fbreplay import sql
from fbreplay.engine import images
from fbreplay.engine.catalog import Catalog
from fbreplay.engine.connection import Database, Snapshot
from fbreplay.planner.keys import fold
from fbreplay.records.formats import BLOB_TYPES, INTEGER_TYPES, TEXT_TYPES, Field, Type
from fbreplay.records.tables import Table, UniqueKey
from fbreplay.records.values import Value, row_to_json
from fbreplay.verification import digests
from fbreplay.verification.report import Values
from fbreplay.verification.sides import Sides, both_sides

RANGE_ROWS = 20_000
_WHOLE_TABLE = "TRUE"
_PLACE_END = 8
_IDENTITY_END = 8 + len(digests.KEYED) + digests.VALUES_SIZE
_RANGE_TYPES = (*INTEGER_TYPES, *TEXT_TYPES, Type.DATE, Type.TIMESTAMP)


@dataclass(frozen=True, slots=True)
class Part:
    """A range of keys. Its rows fall into `buckets` by a hash of their identity."""

    condition: str
    buckets: int


class Sum(NamedTuple):
    """How many rows one side has in a range, and the sum of their hashes."""

    rows: int
    total: int | None


class Layout:
    """One table's format and shared key, with the queries that compare its rows."""

    def __init__(self, theirs: Table, ours: Table, dialect: int) -> None:
        self.name = ours.name
        self.format = ours.formats[0]
        self.dialect = dialect
        self.quoted = sql.quote(self.name, dialect)
        self._keys = _shared_key(theirs, ours)
        self.key = [self.format.by_id[id] for id in self._keys[0].fields] if self._keys else []
        self.blobs = self.format.blobs
        self.plain_values = self.format.extractor([f.id for f in self.format.fields if f.type not in BLOB_TYPES])
        self._key_values = self.format.extractor([field.id for field in self.key])
        self._digest = digests.digest(self.format.fields, dialect)
        nullable = not any(key.primary for key in self._keys)
        self._identity = digests.identity(self.key, self._digest, dialect, nullable=nullable)
        self._spread = digests.spread(self.key, self._identity, dialect, nullable=nullable)
        self._number = f"HASH(CRYPT_HASH({self._digest} USING SHA256))" if self.blobs else f"HASH({self._digest})"

    def ranges(self, primary: Database, replica: Database) -> list[str]:
        """Conditions on the key's first column that together hold for every row, wherever the primary cuts them."""
        descending = "SELECT RDB$INDEX_TYPE FROM RDB$INDICES WHERE RDB$INDEX_NAME = ?"
        indexes = zip((primary, replica), self._keys, strict=False)
        if (
            not self.key
            or self.key[0].type not in _RANGE_TYPES
            or not primary.value(f"SELECT 1 FROM {self.quoted} ROWS {RANGE_ROWS} TO {RANGE_ROWS}")
            or any(d.value(descending, [k.index]) for d, k in indexes)
        ):
            return [_WHOLE_TABLE]
        field = self.key[0]
        name = sql.quote(field.name, self.dialect)
        raw = f"CAST({name} AS VARCHAR({field.length}) CHARACTER SET OCTETS)" if field.type in TEXT_TYPES else name
        conditions = [] if all(key.primary for key in self._keys) else [f"{name} IS NULL"]
        above = f"{name} IS NOT NULL"
        is_exact = True
        while True:
            rows = f"FROM {self.quoted} WHERE {above} ORDER BY {name} ROWS {RANGE_ROWS} TO {RANGE_ROWS}"
            value = primary.value(f"SELECT {raw} {rows}")
            bound = None if value is None else sql.literal(value, field)
            if bound is None or above == f"{name} > {bound}":
                break
            is_exact = is_exact and _index_cuts_exactly(field, value)
            conditions.append(f"{above} AND {name} <= {bound}")
            above = f"{name} > {bound}"
        conditions.append(above)
        if is_exact:
            return conditions
        with both_sides(primary, replica) as sides:
            is_covered = all(sides.ask(lambda snapshot: self._are_all_rows_in(conditions, snapshot)))
        return conditions if is_covered else [_WHOLE_TABLE]

    def _are_all_rows_in(self, conditions: list[str], snapshot: Snapshot) -> bool:
        def count(condition: str) -> int:
            return int(snapshot.query(f"SELECT COUNT(*) FROM {self.quoted} WHERE {condition}")[0][0])

        return sum(map(count, conditions)) == count(_WHOLE_TABLE)

    def checksum(self, sides: Sides, condition: str) -> tuple[Sum, Sum]:
        """The primary's and the replica's. A sum, unlike an exclusive or, does not lose rows that come in pairs."""
        query = f"SELECT COUNT(*), SUM({self._number}) FROM {self.quoted} WHERE {condition}"
        return sides.ask(lambda snapshot: Sum(*snapshot.query(query)[0]))

    def differing_buckets(self, sides: Sides, part: Part) -> tuple[set[int], int, int]:
        """The buckets whose sums differ, and then the number of the primary's rows and of the replica's."""
        # The union makes the server sort two numbers for each row, and not the rows.
        rows = f"""SELECT {self._bucket(part)} AS B, {self._number} AS N FROM {self.quoted} WHERE {part.condition}
                   UNION ALL SELECT NULL, NULL FROM RDB$DATABASE WHERE FALSE"""
        query = f"SELECT CAST(B || ',' || COUNT(*) || ',' || SUM(N) AS VARBINARY(90)) FROM ({rows}) GROUP BY B"
        theirs, ours = sides.ask(lambda snapshot: set(images.stream(snapshot, query)))
        their_rows, our_rows = (sum(int(line.split(b",")[1]) for line in lines) for lines in (theirs, ours))
        return {int(line.split(b",")[0]) for line in theirs ^ ours}, their_rows, our_rows

    def observations(
        self, sides: Sides, part: Part, buckets: set[int]
    ) -> Iterator[tuple[int, bytes, int, bytes, int, bytes]]:
        """Side, identity, bucket, digest, record version and RDB$DB_KEY of each row in these buckets."""
        mask = "".join("01"[bucket in buckets] for bucket in range(part.buckets))
        numbers = f"CAST({self._bucket(part)} || ',' || RDB$RECORD_VERSION || ',' AS VARCHAR(40) CHARACTER SET OCTETS)"
        query = f"""SELECT {numbers} || RDB$DB_KEY || {self._identity} || {self._digest}
                    FROM {self.quoted} WHERE {part.condition}
                     AND SUBSTRING(_ASCII '{mask}' FROM {self._bucket(part)} + 1 FOR 1) = '1'"""
        for side, page in sides.stream(query):
            for row in page:
                bucket, version, rest = row.split(b",", 2)
                identity = rest[_PLACE_END:_IDENTITY_END]
                yield side, identity, int(bucket), rest[_IDENTITY_END:], int(version), rest[:_PLACE_END]

    def _bucket(self, part: Part) -> str:
        return f"CAST(ABS(MOD({self._spread}, {part.buckets})) AS INTEGER)"  # in dialect 1 it is a double

    def images(self, database: Database, rows: Iterable[tuple[bytes, bytes]]) -> dict[bytes, bytes]:
        """By identity, the images of those of these rows that are still at their places. They have no blobs."""
        wanted = {place: identity for identity, place in rows}
        if not wanted:
            return {}
        source = images.at_places(self.quoted, wanted)
        with database.transaction() as snapshot:
            there = snapshot.query(f"SELECT RDB$DB_KEY, {self._identity} FROM {source}")
            rows_there = images.scan_images(snapshot, source, self.format, self.dialect)
            found = {place: image for place, _, image in rows_there}
        return {identity: found[place] for place, identity in there if wanted[place] == identity}

    def unchanged(self, place: bytes, digest: bytes) -> str:
        return f"{images.at_place(place)} AND {self._digest} = x'{digest.hex()}'"

    def keyed(self, image: bytes) -> bool:
        return bool(self.key) and all(value is not None for value in self._key_values(image))

    def token(self, image: bytes) -> str:
        """Names a row in the journal as its index would, or by its content."""
        if not self.keyed(image):
            return self.content(image)
        folded: list[Hashable] = list(map(fold, self._key_values(image), self._keys[1].collations))
        return f"key {folded!r}"

    def content(self, image: bytes) -> str:
        return repr(self.plain_values(image))

    def row(self, image: bytes) -> Values:
        row = row_to_json(self.format.decode(image))
        held = (field for field in self.format.fields if field.type in BLOB_TYPES and row[field.name] is not None)
        return row | {field.name: f"({Type(field.type).name.lower()})" for field in held}

    def key_of(self, image: bytes) -> Values:
        row = self.row(image)
        return {field.name: row[field.name] for field in self.key} if self.keyed(image) else row


def lay_out(primary: Catalog, replica: Catalog, name: str) -> Layout:
    theirs = primary.table(name)
    ours = replica.table(name)
    assert theirs and ours
    return Layout(theirs, ours, min(primary.dialect, replica.dialect))


def _index_cuts_exactly(field: Field, bound: Value) -> bool:
    """Is it certain that a search of an index, on either side of this bound, misses no row?

    The engine misses a row that its index sorts otherwise than a comparison does. It files the smallest BIGINT under
    zero, and text with a control character after the same text without it. Engine 4.0 rounds an INT128 to 34 digits.
    """
    if field.is_whole_number:
        return isinstance(bound, int) and bound >= 0
    return field.type in (Type.DATE, Type.TIMESTAMP)


def _shared_key(theirs: Table, ours: Table) -> tuple[UniqueKey, ...]:
    """The best key that both sides have, as each has it; or none."""
    pairs = [
        (one, other)
        for one in theirs.unique_keys
        for other in ours.unique_keys
        if one.plain and other.plain and one.fields == other.fields
    ]
    return min(pairs, key=lambda pair: (not pair[0].primary, len(pair[0].fields)), default=())
