"""The check that goes ahead of every row that is sent. It raises an alarm unless the engine is sure to do right.

The engine's applier has three ways to harm a row other than the one that is meant, all without an error:

- After an update of a key, the index leads from the old value to that row until garbage collection. If another row has
  the value by then, the applier reads both into one buffer. The change gets the other row's blobs, and an undo or a
  rollback puts the other row's values into this one. fbreplay makes no such entries, but the server does.
- It looks for a row in the table's shortest unique index, even if the row's key is NULL or the index leaves it out.
- It answers a unique violation in an insert by overwriting the row that has the value.

The check covers many rows in one statement, and its alarm does not say which row is at fault. The caller then sends
the rows singly, and has `lookup.RowLookup` look at each one that raises it.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum

from fbreplay.engine.catalog import Catalog
from fbreplay.engine.failures import ALARM
from fbreplay.journal.operations import Operation, Row
from fbreplay.planner.keys import fold
from fbreplay.planner.netting import GuardedInsert
from fbreplay.records.formats import INTEGER_TYPES, DecodeError, Format
from fbreplay.records.tables import Table
from fbreplay.sql import cells
from fbreplay.takeover.indexes import KeySearch, UniqueIndex, UniqueIndexes

_LONGEST_TEXT = 32_000
_RAISE = f"N = CAST('{ALARM}' AS INTEGER);"
_ALWAYS = f"EXECUTE BLOCK AS DECLARE N INTEGER; BEGIN {_RAISE} END"


class _Need(Enum):
    FOUND = "The key leads to the image's own row or to none."
    FOUND_IF_KEYED = "The same, for an insert: a key that is NULL throughout meets no row."
    FREE = "No row has the key."


@dataclass(frozen=True, slots=True, eq=False)
class _Check:
    """What must hold in one index, for images of one format."""

    index: UniqueIndex
    format: Format
    need: _Need


@dataclass(slots=True)
class _Run:
    """Operations that can all be checked before the first of them is sent."""

    operations: list[Operation] = field(default_factory=list)
    images: defaultdict[_Check, list[bytes]] = field(default_factory=lambda: defaultdict(list))
    unread: defaultdict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))
    """By table, its rows whose keys are not in `keys` yet."""
    keys: defaultdict[UniqueIndex, set[Hashable]] = field(default_factory=lambda: defaultdict(set))
    """What its rows take or give up. None stands for a value that only the engine can compare."""


class Guard:
    def __init__(self, catalog: Catalog, indexes: UniqueIndexes, *, may_collide: bool) -> None:
        """With `may_collide`, an insert may meet its own row, which the engine then updates."""
        self._catalog, self._indexes, self._may_collide = catalog, indexes, may_collide
        self._known: dict[tuple[str, int, bool, bool], tuple[list[_Check], list[_Check]]] = {}

    def runs(self, operations: Iterable[Operation]) -> Iterator[tuple[list[str], list[Operation]]]:
        """The operations in order, cut into runs, each with the statements that must go ahead of it."""
        run = _Run()
        for row in operations:
            if isinstance(row, Row):
                image = row.old or row.new
                kind = row.table, len(image), bool(row.old), type(row) is GuardedInsert
                checks, exclusive = self._known.get(kind) or self._known.setdefault(kind, self._checks(row, image))
                if exclusive and self._follows_from(run, row, exclusive):
                    yield _statements(run), run.operations
                    run = _Run()
                for check in checks:
                    run.images[check].append(image)
                run.unread[row.table].append(row)
            run.operations.append(row)
        yield _statements(run), run.operations

    def _checks(self, row: Row, image: bytes) -> tuple[list[_Check], list[_Check]]:
        """All that such a row needs, and those of them that an earlier row can change the result of."""
        table = self._catalog.table(row.table)
        format = table.format_of(image) if table and not table.system else None
        if not (table and format):
            return [], []  # the engine refuses the row before it looks for anything
        if row.old:
            index = self._indexes.for_lookup(table)
            return [_Check(index, format, _Need.FOUND)] if index else [], []
        checks = [_Check(index, format, self._need(table, index, row)) for index in self._indexes.of(table)]
        return checks, [check for check in checks if check.need is _Need.FREE]

    def _need(self, table: Table, index: UniqueIndex, insert: Row) -> _Need:
        own_key = index.key is table.identity and index.key is table.lookup_key
        if own_key and self._may_collide and type(insert) is not GuardedInsert:
            return _Need.FOUND_IF_KEYED
        return _Need.FREE

    def _follows_from(self, run: _Run, insert: Row, checks: list[_Check]) -> bool:
        """May an earlier row of the run take or give up a key of this insert?"""
        table = self._catalog.table(insert.table)
        assert table
        for earlier in run.unread.pop(insert.table, ()):
            for index in self._indexes.of(table):
                images = filter(None, (earlier.old, earlier.new))
                run.keys[index].update(_key(index, table.format_of(image), image) for image in images)
        for check in checks:
            held, key = run.keys[check.index], _key(check.index, check.format, insert.new)
            if held and key != () and (key is None or key in held or None in held):
                return True
        return False


def _key(index: UniqueIndex, format: Format | None, image: bytes) -> Hashable:
    """Equal for keys that the index takes for equal. Empty for one that meets no other; None if that is not known."""
    key = index.key
    if format is None or not key.plain:
        return None
    try:
        values = format.extractor(key.fields)(image)
    except DecodeError:
        return None
    if all(value is None for value in values):
        return ()
    for value, id in zip(values, key.fields, strict=True):
        collated = isinstance(value, str) and format.by_id[id].sub_type >> 8
        if collated and not (str(value).isascii() and str(value).isprintable()):
            return None
    return tuple(map(fold, values, key.collations))


def _statements(run: _Run) -> list[str]:
    try:
        return [text for check, images in run.images.items() for text in _check(check, images)]
    except DecodeError:
        return [_ALWAYS]


def _check(check: _Check, images: list[bytes]) -> Iterator[str]:
    index, format = check.index, check.format
    in_cells = all(
        field.type in cells.CELL_TYPES and field.id in format.by_id and format.by_id[field.id].shape == field.shape
        for field in index.fields
    )
    if index.searchable and in_cells and len(images) > 1:
        yield from _in_a_loop(check, images)
        return
    for image in images:
        search = index.search(format, image)
        if search and search.plan:
            yield f"EXECUTE BLOCK AS DECLARE N INTEGER; BEGIN {_test(check, search)} WHEN ANY DO {_RAISE} END"
        else:
            yield _ALWAYS


def _test(check: _Check, search: KeySearch) -> str:
    table = check.index.table
    if check.need is _Need.FREE:
        return f"IF ({search.identifies}) THEN IF (EXISTS(SELECT 1 FROM {table} WHERE {search.holds})) THEN {_RAISE}"
    look = f"{search.count_live(table, search.compares)} INTO N;"
    twice = f"BEGIN {look} WHEN ANY DO {look} END"  # the first look collects the garbage, if it can
    otherwise = f"ELSE {_RAISE}" if check.need is _Need.FOUND else ""
    return f"IF ({search.identifies}) THEN {twice} {otherwise}"


def _in_a_loop(check: _Check, images: list[bytes]) -> Iterator[str]:
    index = check.index
    writers = (cells.cell_writer(check.format, check.format.by_id[field.id]) for field in index.fields)
    columns = [list(map(write, images)) for write in writers]
    widths = list(map(cells.cell_width, columns))
    record = sum(widths)
    if record > _LONGEST_TEXT:
        for image in images:
            yield from _check(check, [image])
        return
    declared, assigned, offset = [], [], 0
    for column, width in zip(index.fields, widths, strict=True):
        declared.append(f"DECLARE K{column.id} {index.column_type(column)};")
        cell = f"SUBSTRING(S FROM I + {offset} FOR {width})"
        assigned.append(f"K{column.id} = {cells.cell_value(column, cell, width)};")
        offset += width
    test = _test(check, index.search_for({column.id: f":K{column.id}" for column in index.fields}))
    layout, step = "".join(f"%-{width}s" for width in widths), _LONGEST_TEXT // record
    keys = list(zip(*columns, strict=True))
    for start in range(0, len(keys), step):
        text = "".join([layout % key for key in keys[start : start + step]])
        yield f"""EXECUTE BLOCK AS
            DECLARE S VARCHAR({len(text)}) CHARACTER SET ASCII = _ASCII '{text}';
            DECLARE I INTEGER = 1; DECLARE N INTEGER; {" ".join(declared)}
            BEGIN
                {_exit_if_range_is_empty(check, columns[0][start : start + step])}
                WHILE (I < {len(text)}) DO BEGIN {" ".join(assigned)} {test} I = I + {record}; END
                WHEN ANY DO {_RAISE}
            END"""


def _exit_if_range_is_empty(check: _Check, column: list[str]) -> str:
    """New rows mostly have numbers that lie past all others, and one look at their range settles them all."""
    index = check.index
    first, *others = index.fields
    whole_number = first.type in INTEGER_TYPES and first.length <= 8 and not first.scale
    if others or not (index.key.plain and whole_number and all(column)) or check.need is _Need.FOUND:
        return ""
    numbers = list(map(int, column))
    return f"BEGIN IF (NOT EXISTS({index.rows_in_range(min(numbers), max(numbers))})) THEN EXIT; WHEN ANY DO N = 0; END"
