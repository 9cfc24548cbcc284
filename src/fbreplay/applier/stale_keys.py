"""A look ahead of each update and delete, for a fault of the engine's applier.

After an update of a key, the index still leads from the old value to that row, until garbage collection. If another
row has the value by then, the applier reads both into one buffer. The change gets the other row's blobs, and an undo
or a rollback puts the other row's values into this one. fbreplay makes no such entries, but the server does.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from fbreplay.engine.catalog import Catalog
from fbreplay.engine.failures import STALE_KEY
from fbreplay.journal.operations import Operation, Row
from fbreplay.records import sql
from fbreplay.records.charsets import charset
from fbreplay.records.formats import TEXT_TYPES, DecodeError, Field, Format, Type
from fbreplay.records.values import to_json

_LONGEST_TEXT = 32_000
_NO_EXACT_TEXT = (Type.FLOAT, Type.DOUBLE, Type.DECFLOAT16, Type.DECFLOAT34, Type.TIME_TZ, Type.TIMESTAMP_TZ)

Spell = Callable[[bytes], str | None]


class StaleKeys:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._known: dict[tuple[str, int], list[tuple[Field, Spell]]] = {}

    def checks(self, operations: Iterable[Operation]) -> Iterator[str]:
        """SQL that fails if the key of one of these rows leads to another row too."""
        images = defaultdict(list)
        for row in operations:
            if isinstance(row, Row) and row.old:
                images[row.table, len(row.old)].append(row.old)
        for (name, length), found in images.items():
            if (name, length) not in self._known:
                self._known[name, length] = self._key_columns(name, found[0])
            columns = self._known[name, length]
            try:
                keys = [
                    key for key in zip(*(map(spell, found) for _, spell in columns), strict=True) if None not in key
                ]
            except DecodeError:  # then it is not known what the engine will look up
                continue
            widths = [max(map(len, column)) + 2 for column in zip(*keys, strict=True)]  # even, for HEX_DECODE
            step = max(1, _LONGEST_TEXT // (sum(widths) or 1))
            for start in range(0, len(keys), step):
                yield self._check(name, [field for field, _ in columns], widths, keys[start : start + step])

    def _key_columns(self, name: str, image: bytes) -> list[tuple[Field, Spell]]:
        table = self._catalog.table(name)
        format = table.format_of(image) if table and not table.system else None
        if not (table and format and table.identity):
            return []
        fields = [table.formats[0].by_id[id] for id in table.identity.fields]
        as_now = all(field.id in format.by_id and format.by_id[field.id].shape == field.shape for field in fields)
        if not as_now or any(field.type in _NO_EXACT_TEXT for field in fields):
            return []
        return [(field, _speller(format, format.by_id[field.id])) for field in fields]

    def _check(self, name: str, fields: list[Field], widths: list[int], keys: list[tuple[str | None, ...]]) -> str:
        """The keys travel as one text of fixed-width cells: a statement for each would take longer than the change."""
        table, record = sql.quote(name, self._catalog.dialect), sum(widths)
        cells = "".join(f"%-{width}s" for width in widths)
        declared, assigned, terms, offset = [], [], [], 0
        for number, (field, width) in enumerate(zip(fields, widths, strict=True)):
            column, cell = sql.quote(field.name, self._catalog.dialect), f"SUBSTRING(S FROM I + {offset} FOR {width})"
            declared.append(f"DECLARE K{number} TYPE OF COLUMN {table}.{column};")
            if field.type in TEXT_TYPES:
                raw = f"HEX_DECODE(TRIM(CAST({cell} AS VARCHAR({width}) CHARACTER SET ASCII)))"
                cell = f"CAST({raw} AS VARCHAR({width}) CHARACTER SET {charset(field.sub_type & 0xFF).name})"
            assigned.append(f"K{number} = {cell};")
            terms.append(f"{column} = :K{number}")
            offset += width
        match = " AND ".join(terms)
        # The first term sees each row that the index gives, before the others drop those that no longer have the key.
        trap = f"CAST(IIF({match}, '1', '{STALE_KEY}') AS INTEGER) = 1"
        look, text = (
            f"SELECT COUNT(*) FROM {table} WHERE {trap} AND {match} INTO N;",
            "".join([cells % k for k in keys]),
        )
        return f"""EXECUTE BLOCK AS
            DECLARE S VARCHAR({len(text)}) CHARACTER SET ASCII = _ASCII '{text}';
            DECLARE I INTEGER = 1; DECLARE N INTEGER; {" ".join(declared)}
            BEGIN WHILE (I < {len(text)}) DO BEGIN
                BEGIN {" ".join(assigned)} WHEN ANY DO K0 = NULL; END /* a key that text cannot carry goes unchecked */
                BEGIN {look} WHEN ANY DO {look} END /* the first look collects the garbage, if it can */
                I = I + {record};
            END END"""


def _speller(format: Format, field: Field) -> Spell:
    """A key's value in letters, digits and punctuation that is safe inside quotes; None for NULL."""
    extract = format.extractor([field.id])

    def plain(image: bytes) -> str | None:
        (value,) = extract(image)
        if type(value) is int:
            return str(value)
        return None if value is None else str(to_json(value)).replace("T", " ", field.type == Type.TIMESTAMP)

    def text(image: bytes) -> str | None:
        return None if image[field.id >> 3] >> (field.id & 7) & 1 else field.text_in(image).hex() or "20"

    return text if field.type in TEXT_TYPES else plain
