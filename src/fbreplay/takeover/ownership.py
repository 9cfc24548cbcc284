"""Is a row the replica's own? It is if the primary had no such row at a given position of the journal.

The primary is ahead, so its present rows do not tell. The first change to the row's key in the backlog does: an update
or a delete shows that the primary had the row, and an insert shows that it had not. With no change, the primary has
the row now if it had it then.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache, partial

from fbreplay import sql
from fbreplay.engine.catalog import Catalog
from fbreplay.engine.failures import ConnectionLostError, EngineError
from fbreplay.engine.images import read_images
from fbreplay.journal.operations import Row
from fbreplay.planner.index import ChangeIndex
from fbreplay.planner.keys import Keys
from fbreplay.planner.transactions import changes
from fbreplay.records.formats import BLOB_TYPES, DecodeError, Format
from fbreplay.records.tables import Table
from fbreplay.takeover.backlog import BacklogIndex, View, whole_committed_changes
from fbreplay.takeover.lag import Lag
from fbreplay.takeover.lookup import Target
from fbreplay.takeover.takeover import Takeover

MOST_ROWS = 100_000
_UNREADABLE = "unreadable"
NO_PRIMARY = "If the primary has that row too, deleting the row on the replica loses data. Give --primary DSN to check."


@dataclass(frozen=True, slots=True)
class Objection:
    """Why a row is not proved to be the replica's own."""

    text: str
    is_the_primarys: bool = False
    """It is known not to be. Otherwise that is only in doubt."""


_THE_PRIMARYS = Objection(
    "That row came from the primary, but has missed a change, or the replica got this key before the primary did. To "
    "lose nothing, write the UPDATE, DELETE or DROP that corrects this into a file, and run `fbreplay apply --run-sql "
    "FILE`.",
    is_the_primarys=True,
)


class _Event(Enum):
    """What a change of the journal shows of the primary's row with some key."""

    HAD = auto()
    GETS = auto()


class Ownership:
    """Judges rows by the backlog, and by the primary if `lag` is given."""

    def __init__(self, takeover: Takeover, backlog: BacklogIndex, lag: Lag | None) -> None:
        self._takeover = takeover
        self._backlog = backlog
        self._lag = lag
        self._views: dict[tuple[int, ...], View[_Event]] = {}
        self._held_updates = cache(self._read_held_updates)

    def objection(self, row: Target, at: int, successor: Target | None = None) -> Objection | None:
        """None if the primary is proved not to have had this row at position `at`.

        `successor` is the row that the change at `at` writes, if the index gives it this row's identity.
        """
        try:
            return self._judge(row, at, successor)
        except ConnectionLostError:
            raise
        except (EngineError, DecodeError) as error:  # such as for a user who may not read the primary's table
            return Objection(f"The row cannot be looked up on the primary: {error.message}")

    def _judge(self, row: Target, at: int, successor: Target | None) -> Objection | None:
        table = row.table
        ids = _naming_fields(row)
        if entry := self._held_updates(table.name, ids).get(repr(_name(table.name, row.format, row.image, ids))):
            text = f"That row came from the primary, and quarantine entry {entry} has a change to it. Retry that entry."
            return Objection(text, is_the_primarys=True)
        theirs = self._their_table(row, ids)
        backlog = self._backlog.as_the_primary_reads_it(self._lag) if self._lag and theirs else self._backlog
        view = self._views.setdefault(ids, View(whole_committed_changes, partial(_events, ids)))
        index = backlog.index(view, [table.name])
        # Only while the primary has had the same key does an insert of that key prove that no row had it.
        has_the_key = (
            theirs is not None
            and not row.keyless
            and _identity(theirs) == ids
            and not any(each.ddl.redefines(table.name) for each in backlog.ddl)
        )
        is_inserted = False
        for event in index.find(_name(table.name, row.format, row.image, ids)):
            if event.value is _Event.HAD or event.at < at:
                return _THE_PRIMARYS
            if has_the_key:
                is_inserted = True
                break
        if has_the_key and successor:
            events = index.find(_name(table.name, successor.format, successor.image, ids), after=at - 1)
            is_inserted |= any(event.at == at and event.value is _Event.GETS for event in events)
        doubt = self._doubt(table, theirs, backlog, index)
        if theirs and not is_inserted and self._primary_has(row):
            return _THE_PRIMARYS
        return Objection(doubt) if doubt else None

    def _read_held_updates(self, table: str, ids: tuple[int, ...]) -> dict[str, int]:
        """By the name of a row, the entry of the quarantine that holds an update of it."""
        quarantine = self._takeover.ledger.quarantine
        found = {}
        for entry in (entry for entry in quarantine.held() if table in entry.tables):
            with quarantine.open(entry) as (journal, transaction):
                for change in changes(transaction, journal, forgiving=True):
                    if isinstance(change, Row) and change.table == table and change.old and change.new:
                        name, _ = next(_events(ids, self._takeover.keys, change))
                        found[repr(name)] = entry.id
        return found

    def _their_table(self, row: Target, ids: tuple[int, ...]) -> Table | None:
        """The primary's table, if it stores these fields as the replica's does."""
        theirs = self._lag.primary.catalog.table(row.table.name) if self._lag else None
        if not (theirs and theirs.formats):
            return None
        ours = [row.format.by_id[id] for id in ids]
        fields = theirs.formats[0].by_id
        alike = all(f.id in fields and (fields[f.id].name, fields[f.id].shape) == (f.name, f.shape) for f in ours)
        return theirs if alike else None

    def _primary_has(self, row: Target) -> bool:
        assert self._lag
        return self._lag.primary.version_of(row.table.name, row.alike if row.keyless else row.by_key) is not None

    def _doubt(
        self, table: Table, theirs: Table | None, backlog: BacklogIndex, index: ChangeIndex[_Event]
    ) -> str | None:
        name = table.name
        if others := self._takeover.situation.other_feeds:
            return f"The replica is also fed from {', '.join(others)}, which may have sent such a row."
        if self._lag is None:
            return NO_PRIMARY
        if name not in self._lag.primary.published:
            return f"The primary does not publish {name}, so the journal does not show which rows it had."
        if theirs is None:
            return f"{name} has other columns on the primary, so their rows cannot be compared."
        if self._lag.late_segments is None or backlog.damaged or any(index.find((_UNREADABLE, name))):
            return f"The primary may have had such a row until recently: {self._lag.explanation}."
        for each in backlog.ddl:
            hides_changes = each.ddl.kind != "TABLE" and each.ddl.obscures(name)
            if hides_changes or each.ddl.emptied_table == name or each.ddl.reshapes(table):
                return f"Transaction {each.transaction} has DDL for {name}, after which its rows cannot be compared."
        return None


def _identity(table: Table) -> tuple[int, ...]:
    return table.identity.fields if table.identity else ()


def _naming_fields(row: Target) -> tuple[int, ...]:
    """The row's key, or else all of its fields but the blobs."""
    if row.keyless:
        return tuple(field.id for field in row.format.fields if field.type not in BLOB_TYPES)
    return _identity(row.table)


def _name(table: str, format: Format, image: bytes, ids: tuple[int, ...]) -> object:
    return table, sql.stored_values(format, image, ids)


def _events(ids: tuple[int, ...], keys: Keys, row: Row) -> Iterator[tuple[object, _Event]]:
    table = keys.schema.table(row.table)
    names = []
    for image, event in ((row.old, _Event.HAD), (row.new, _Event.GETS)):
        if not image:
            continue
        format = table.format_of(image) if table else None
        try:
            name = _name(row.table, format, image, ids) if format else (_UNREADABLE, row.table)
        except DecodeError:
            name = _UNREADABLE, row.table
        if repr(name) not in names:
            names.append(repr(name))
            yield name, event


def rows_the_primary_lacks(primary: Catalog, replica: Catalog, table: Table) -> list[Target] | None:
    """Those whose key is not spelled so on the primary now. None if there is no such key, or too many rows."""
    other = primary.table(table.name)
    if table.identity is None or other is None:
        return None
    ids = table.identity.fields
    ours, theirs = (_only(each.formats[0], ids) for each in (table, other))
    if [field.shape for field in ours.fields] != [field.shape for field in theirs.fields]:
        return None
    own = committed_images(replica, table, ours, f"TRUE ROWS {MOST_ROWS}")
    known = committed_images(primary, table, theirs, f"TRUE ROWS {MOST_ROWS}")
    if max(len(own), len(known)) >= MOST_ROWS:
        return None
    keys = {repr(sql.stored_values(theirs, image, ids)) for image in known}
    lacking = (image for image in own if repr(sql.stored_values(ours, image, ids)) not in keys)
    rows = (Target(table, ours, image, replica.dialect) for image in lacking)
    return [row for row in rows if not row.keyless]


def _only(format: Format, ids: tuple[int, ...]) -> Format:
    return replace(format, fields=tuple(field for field in format.fields if field.id in ids))


def committed_images(catalog: Catalog, table: Table, format: Format, condition: str) -> list[bytes]:
    with catalog.database.transaction() as snapshot:
        return list(read_images(snapshot, table.name, format, condition, catalog.dialect).values())
