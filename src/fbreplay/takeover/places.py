"""Where the rows of a table with no key lie, so that many of them can be deleted by one statement.

SQL finds such a row by reading its whole table, unless some index helps. So once many rows have been asked for, the
table is read once, and each row is noted under its values. A note is only a hint: the statement deletes the row at
that place only if it is still the version that was read. Otherwise it raises the guard's alarm, and the rows go singly.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from hashlib import blake2b

from fbreplay import sql
from fbreplay.engine import images, objects
from fbreplay.engine.catalog import Catalog
from fbreplay.engine.connection import refusal
from fbreplay.journal.operations import Operation, Row
from fbreplay.planner.keys import Keys
from fbreplay.planner.netting import as_guarded_insert
from fbreplay.planner.row_names import row_state
from fbreplay.planner.spill import Spill
from fbreplay.records.tables import Table
from fbreplay.takeover.channel import statement
from fbreplay.takeover.guard import RAISE

_FEWEST_MISSES = 32
_ROWS_FOR_A_MISS = 400
"""Noting so many rows takes about twice as long as finding one row through an index."""
_NOTES_IN_MEMORY = 100_000
_PLACE = 16
_CELL = _PLACE + 16
_CELLS_IN_A_STATEMENT = 1_000


@dataclass(slots=True)
class PlacedChange(Row):
    """An update or a delete whose old row has been seen."""

    cell: str = ""
    """That row's RDB$DB_KEY in hexadecimal, and then its record version."""


@dataclass(slots=True)
class _Notes:
    """What is known of the rows of one table."""

    cells: Spill[bytes, list[str]] = field(default_factory=lambda: Spill(_NOTES_IN_MEMORY))
    misses: int = 0
    patience: int = _FEWEST_MISSES
    """After so many misses, the table may be read."""
    is_fresh: bool = False
    """It has been read since the replica's transaction began, and reading it again would show no more."""


class Places:
    """Finds the old rows of changes among the rows that the replica has committed."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._keys = Keys(catalog)
        self._notes: dict[str, _Notes | None] = {}

    def grow_old(self) -> None:
        """Call when a transaction begins: the last one may have committed rows, or put rows back."""
        for notes in filter(None, self._notes.values()):
            notes.is_fresh = False

    def place(self, row: Row) -> PlacedChange | None:
        """The change with the place of a row that equals its old image. No place is given out twice."""
        table = self._catalog.table(row.table)
        notes = table and self._notes_on(table)
        if not (table and notes) or len(row.old) != table.formats[0].length:
            return None
        if not all(field.is_null(row.old) for field in table.formats[0].blobs):
            return None
        digest = self._digest(table, row.old)
        cells = notes.cells.pop(digest) if digest else None
        if not (digest and cells):
            self._miss(table, notes)
            return None
        cell = cells.pop()
        if cells:
            notes.cells[digest] = cells
        return PlacedChange(row.tag, row.transaction, row.at, row.table, row.old, row.new, row.blobs, cell)

    def forget(self, row: Row) -> None:
        """SQL is about to delete any one of the rows that equal this old image."""
        table = self._catalog.table(row.table)
        notes = self._notes.get(row.table)
        if table and notes and notes.cells and (digest := self._digest(table, row.old)):
            notes.cells.pop(digest)

    def operations(self, rows: list[Row]) -> list[Operation]:
        """What to send for these rows. The deletes can go first: no row refers to a table with no key."""
        deletes: dict[str, list[str]] = {}
        rest: list[Operation] = []
        for row in rows:
            if type(row) is not PlacedChange:
                rest.append(row)
                continue
            deletes.setdefault(row.table, []).append(row.cell)
            if row.new:
                rest.append(as_guarded_insert(row))
        texts = (text for table, cells in deletes.items() for text in self._deletes(table, cells))
        return [*map(statement, texts), *rest]

    def _deletes(self, table: str, cells: list[str]) -> Iterator[str]:
        for start in range(0, len(cells), _CELLS_IN_A_STATEMENT):
            text = "".join(cell.ljust(_CELL) for cell in cells[start : start + _CELLS_IN_A_STATEMENT])
            yield f"""EXECUTE BLOCK AS
                DECLARE S VARCHAR({len(text)}) CHARACTER SET ASCII = _ASCII '{text}';
                DECLARE I INTEGER = 1; DECLARE N INTEGER; DECLARE K BINARY(8);
                DECLARE V VARCHAR({_CELL}) CHARACTER SET ASCII;
                BEGIN
                    WHILE (I < {len(text)}) DO BEGIN
                        K = HEX_DECODE(SUBSTRING(S FROM I FOR {_PLACE}));
                        V = SUBSTRING(S FROM I + {_PLACE} FOR {_CELL - _PLACE});
                        DELETE FROM {sql.quote(table, self._catalog.dialect)}
                        WHERE RDB$DB_KEY = :K AND RDB$RECORD_VERSION = :V;
                        IF (ROW_COUNT <> 1) THEN {RAISE}
                        I = I + {_CELL};
                    END
                END"""

    def _notes_on(self, table: Table) -> _Notes | None:
        """None for a table whose rows need more care than this."""
        if table.name not in self._notes:
            is_plain = table.is_stored and table.formats and not (table.system or table.unique_keys)
            fits = is_plain and not objects.delete_triggers(self._catalog.database, table.name)
            self._notes[table.name] = _Notes() if fits else None
        return self._notes[table.name]

    def _miss(self, table: Table, notes: _Notes) -> None:
        notes.misses += 1
        if notes.misses < notes.patience or notes.is_fresh:
            return
        notes.patience = 2 * notes.misses
        if refusal(lambda: self._read_if_it_pays(table, notes)):  # this user may not read the table
            self._notes[table.name] = None

    def _read_if_it_pays(self, table: Table, notes: _Notes) -> None:
        dialect = self._catalog.dialect
        with self._catalog.database.transaction() as snapshot:
            if snapshot.query("SELECT 1 FROM RDB$INDICES WHERE RDB$RELATION_NAME = ?", [table.name]):
                most = notes.misses * _ROWS_FOR_A_MISS
                if snapshot.query(f"SELECT 1 FROM {sql.quote(table.name, dialect)} ROWS {most} TO {most}"):
                    return
            rows = images.scan_images(snapshot, sql.quote(table.name, dialect), table.formats[0], dialect)
            fresh = self._notes[table.name] = _Notes(is_fresh=True)
            self._note(table, fresh, rows)

    def _note(self, table: Table, notes: _Notes, rows: Iterable[tuple[bytes, int, bytes]]) -> None:
        for place, version, image in rows:
            if digest := self._digest(table, image):
                cells = notes.cells.get(digest) or []
                cells.append(f"{place.hex()}{version}")
                notes.cells[digest] = cells

    def _digest(self, table: Table, image: bytes) -> bytes | None:
        state = row_state(self._keys, table.name, image)
        return blake2b(state.encode(), digest_size=16).digest() if state and state != "None" else None
