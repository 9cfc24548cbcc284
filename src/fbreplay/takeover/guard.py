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
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum

from fbreplay.engine.catalog import Catalog
from fbreplay.engine.failures import ALARM
from fbreplay.journal.operations import Operation, Row
from fbreplay.planner.keys import fold
from fbreplay.records.formats import DecodeError, Field, Format
from fbreplay.records.strips import Strip
from fbreplay.records.values import Value
from fbreplay.sql import cells
from fbreplay.takeover.indexes import KeySearch, UniqueIndex, UniqueIndexes

RAISE = f"N = CAST('{ALARM}' AS INTEGER);"
"""PSQL that raises the alarm. It needs an integer variable N."""
_ALWAYS = f"EXECUTE BLOCK AS DECLARE N INTEGER; BEGIN {RAISE} END"
_FILED_UNDER_ZERO = -(1 << 63)
"""An index gives the smallest BIGINT the key of zero. So a range that starts there misses all negative numbers."""


class _Need(Enum):
    """What a check requires of an index."""

    FOUND = "The key leads to the image's own row or to none."
    FREE = "No row has the key."


@dataclass(frozen=True, slots=True, eq=False)
class _Check:
    """What must hold in one index, for images of one format."""

    index: UniqueIndex
    format: Format
    need: _Need
    read_keys: Callable[[list[bytes]], Sequence[Hashable]]

    def read_key(self, image: bytes) -> Hashable:
        return self.read_keys([image])[0]


@dataclass(slots=True)
class _RowGroup:
    """Operations that can all be checked before the first of them is sent."""

    operations: list[Operation] = field(default_factory=list)
    images: defaultdict[_Check, list[bytes]] = field(default_factory=lambda: defaultdict(list))
    unread: defaultdict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))
    """By table, its updates and deletes whose keys are not in `keys` yet."""
    keys: defaultdict[UniqueIndex, set[Hashable]] = field(default_factory=lambda: defaultdict(set))
    """What its rows take or give up. None stands for a value that only the engine can compare."""
    freed: dict[tuple[UniqueIndex, Hashable], Sequence[Value]] = field(default_factory=dict)
    """The keys by which it has deleted a row, with their exact values. An insert of just those needs no check."""


class Guard:
    """Writes the SQL checks that go ahead of rows, and that fail if the engine might touch the wrong row."""

    def __init__(self, catalog: Catalog, indexes: UniqueIndexes) -> None:
        self._catalog = catalog
        self._indexes = indexes
        self._known: dict[tuple[str, int, bool], list[_Check]] = {}

    def runs(self, operations: Iterable[Operation]) -> Iterator[tuple[list[str], list[Operation]]]:
        """The operations in order, cut into runs, each with the statements that must go ahead of it."""
        operations = list(operations)
        if whole := self._as_one_run(operations):
            yield _statements(whole), operations
            return
        run = _RowGroup()
        for row in operations:
            if isinstance(row, Row):
                checks = self._checks(row.table, row.old or row.new, insert=not row.old)
                if row.old:
                    run.unread[row.table].append(row)
                elif (needed := self._take_keys(run, row, checks)) is not None:
                    checks = needed
                else:
                    yield _statements(run), run.operations
                    run = _RowGroup()
                    self._take_keys(run, row, checks)
                for check in checks:
                    run.images[check].append(row.old or row.new)
            run.operations.append(row)
        yield _statements(run), run.operations

    def _as_one_run(self, operations: list[Operation]) -> _RowGroup | None:
        """Mostly no insert has a key of another of the rows. That is quicker to see for all of them at once."""
        inserted: defaultdict[tuple[str, int], list[bytes]] = defaultdict(list)
        sought: defaultdict[tuple[str, int], list[bytes]] = defaultdict(list)
        updated: defaultdict[tuple[str, int], list[bytes]] = defaultdict(list)
        for row in operations:
            if not isinstance(row, Row):
                continue
            if row.old:
                sought[row.table, len(row.old)].append(row.old)
                if row.new:
                    updated[row.table, len(row.new)].append(row.new)
            else:
                inserted[row.table, len(row.new)].append(row.new)
        run = _RowGroup()
        for (table, _), images in inserted.items():
            for check in self._checks(table, images[0], insert=True):
                keys = [key for key in check.read_keys(images) if key != ()]
                taken = run.keys[check.index]
                count = len(taken) + len(keys)
                taken.update(keys)
                if len(taken) < count or None in taken:
                    return None
                run.images[check] += images
        for (table, _), images in (*sought.items(), *updated.items()):
            for check in self._checks(table, images[0], insert=True):
                taken = run.keys[check.index]
                if taken and not {None, *taken}.isdisjoint(check.read_keys(images)):
                    return None
        for (table, _), images in sought.items():
            for check in self._checks(table, images[0], insert=False):
                run.images[check] += images
        return run

    def _checks(self, name: str, image: bytes, *, insert: bool) -> list[_Check]:
        kind = name, len(image), insert
        if kind not in self._known:
            table = self._catalog.table(name)
            format = table.format_of(image) if table and not table.system else None
            if not (table and format):
                checks = []  # the engine refuses the row before it looks for anything
            elif insert:
                checks = [
                    _Check(index, format, _Need.FREE, _key_reader(index, format)) for index in self._indexes.of(table)
                ]
            else:
                index = self._indexes.for_lookup(table)
                checks = [_Check(index, format, _Need.FOUND, _key_reader(index, format))] if index else []
            self._known[kind] = checks
        return self._known[kind]

    def _take_keys(self, run: _RowGroup, insert: Row, checks: list[_Check]) -> list[_Check] | None:
        """Note an insert's keys in the run, and return the checks that it needs.

        None if an earlier row of the run may take or give up one of the keys, so that it cannot be checked ahead.
        """
        for earlier in run.unread.pop(insert.table, ()):
            self._note_keys(run, earlier)
        needed = checks
        for check in checks:
            held = run.keys[check.index]
            key = check.read_key(insert.new)
            if held and key != () and (key is None or key in held or None in held):
                if (
                    key is None
                    or None in held
                    or run.freed.pop((check.index, key), None) != _exact_key(check, insert.new)
                ):
                    return None
                needed = [other for other in needed if other is not check]
            held.add(key)
        return needed

    def _note_keys(self, run: _RowGroup, change: Row) -> None:
        for image in filter(None, (change.old, change.new)):
            for check in self._checks(change.table, image, insert=True):
                key = check.read_key(image)
                run.keys[check.index].add(key)
                run.freed.pop((check.index, key), None)
        if not (change.new):
            for check in self._checks(change.table, change.old, insert=False):
                key = check.read_key(change.old)
                if key is not None and key != ():
                    run.freed[check.index, key] = _exact_key(check, change.old)


def _exact_key(check: _Check, image: bytes) -> Sequence[Value]:
    return check.format.extractor(check.index.key.fields)(image)


def _key_reader(index: UniqueIndex, format: Format) -> Callable[[list[bytes]], Sequence[Hashable]]:
    """It gives a result for each image, which is equal for keys that the index takes for equal.

    A result is () for a key that meets no other, and None where only the engine can tell.
    """
    key = index.key
    if not key.plain:
        return lambda images: [None] * len(images)
    extract = format.extractor(key.fields)
    fields = [format.by_id.get(id) for id in key.fields]

    if _is_whole_number(fields):
        (id,) = key.fields
        return lambda images: [() if number is None else number for number in format.column(id, Strip.of(images))]

    def read(image: bytes) -> Hashable:
        try:
            values = extract(image)
        except DecodeError:
            return None
        if all(value is None for value in values):
            return ()
        for value, column in zip(values, fields, strict=True):
            collated = isinstance(value, str) and column and column.sub_type >> 8
            if collated and not (str(value).isascii() and str(value).isprintable()):
                return None
        folded = tuple(map(fold, values, key.collations))
        return folded[0] if len(folded) == 1 else folded  # in another format, the field may be a whole number

    return lambda images: list(map(read, images))


def _is_whole_number(key: Sequence[Field | None]) -> bool:
    first, *others = key
    return bool(first and not others and first.is_whole_number)


def _statements(run: _RowGroup) -> list[str]:
    try:
        return [text for check, images in run.images.items() for text in _check(check, images)]
    except DecodeError:
        return [_ALWAYS]


def _check(check: _Check, images: list[bytes]) -> Iterator[str]:
    index = check.index
    format = check.format
    in_loops = index.searchable and len(images) > 1 and cells.have_cells(format, index.fields)
    if in_loops and (statements := _in_loops(check, images)):
        yield from statements
        return
    for image in images:
        search = index.search(format, image)
        if search and search.plan:
            yield f"EXECUTE BLOCK AS DECLARE N INTEGER; BEGIN {_test(check, search)} WHEN ANY DO {RAISE} END"
        else:
            yield _ALWAYS


def _test(check: _Check, search: KeySearch) -> str:
    table = check.index.table
    if check.need is _Need.FREE:
        return f"IF ({search.identifies}) THEN IF (EXISTS(SELECT 1 FROM {table} WHERE {search.holds})) THEN {RAISE}"
    look = f"{search.count_live(table, search.compares)} INTO N;"
    twice = f"BEGIN {look} WHEN ANY DO {look} END"  # the first look collects the garbage, if it can
    return f"IF ({search.identifies}) THEN {twice} ELSE {RAISE}"


def _in_loops(check: _Check, images: list[bytes]) -> list[str]:
    index = check.index
    types = [index.column_type(column) for column in index.fields]
    test = _test(check, index.search_for({column.id: f":K{column.id}" for column in index.fields}))
    return [
        f"""EXECUTE BLOCK AS DECLARE N INTEGER; {loop.declarations}
            BEGIN {_exit_if_range_is_empty(check, loop.keys)} {loop.over(test)} WHEN ANY DO {RAISE} END"""
        for loop in cells.loops(index.fields, types, cells.keys_in(check.format, index.fields, images))
    ]


def _exit_if_range_is_empty(check: _Check, keys: list[cells.Cells]) -> str:
    """New rows mostly have numbers that lie past all others, and one look at their range settles them all."""
    index = check.index
    if check.need is _Need.FOUND or not (index.key.plain and _is_whole_number(index.fields) and ("",) not in keys):
        return ""
    numbers = [int(number) for (number,) in keys]
    if min(numbers) == _FILED_UNDER_ZERO:
        return ""
    return f"BEGIN IF (NOT EXISTS({index.rows_in_range(min(numbers), max(numbers))})) THEN EXIT; WHEN ANY DO N = 0; END"
