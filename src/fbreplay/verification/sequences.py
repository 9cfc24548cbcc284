"""Sequences. A replica's only ever rise, so one that is ahead is fine; one that is behind may hand out used numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fbreplay.engine import objects
from fbreplay.engine.catalog import Catalog
from fbreplay.engine.connection import Database
from fbreplay.records.formats import INTEGER_TYPES, Type
from fbreplay.sql import quote
from fbreplay.verification.pending import Pending
from fbreplay.verification.report import Difference, Values, Verification

_SEQUENCES = """SELECT TRIM(TRAILING FROM RDB$GENERATOR_NAME), RDB$GENERATOR_INCREMENT FROM RDB$GENERATORS
                WHERE COALESCE(RDB$SYSTEM_FLAG, 0) IN (0, 6) ORDER BY 1"""
_TRIGGERED = """SELECT DISTINCT TRIM(TRAILING FROM t.RDB$RELATION_NAME)
                FROM RDB$DEPENDENCIES d JOIN RDB$TRIGGERS t ON t.RDB$TRIGGER_NAME = d.RDB$DEPENDENT_NAME
                WHERE d.RDB$DEPENDED_ON_TYPE = 14 AND d.RDB$DEPENDED_ON_NAME = ? AND t.RDB$RELATION_NAME > ''"""
_HOLDERS = """SELECT RDB$GET_CONTEXT('SYSTEM', 'ENGINE_VERSION'), RDB$SYSTEM_PRIVILEGE(MONITOR_ANY_ATTACHMENT),
                     COUNT(*), COUNT(t.MON$TRANSACTION_ID)
              FROM MON$ATTACHMENTS a LEFT JOIN MON$TRANSACTIONS t ON t.MON$ATTACHMENT_ID = a.MON$ATTACHMENT_ID
              WHERE a.MON$SYSTEM_FLAG = 0 AND a.MON$ATTACHMENT_ID <> CURRENT_CONNECTION"""


@dataclass(slots=True)
class SequenceLag:
    """A sequence that is not as far on the replica as on the primary."""

    name: str
    falls: bool
    wanted: int
    """The primary's value at the first look."""
    latest: int
    own: str | None = None
    """The replica's name for it, which differs for an identity column after a restore."""
    held: int | None = None

    def difference(self, explanation: str) -> Difference:
        ours: Values | None = None if self.held is None else {"value": self.held}
        return Difference(None, "sequence", {"name": self.name}, {"value": self.wanted}, ours, explanation=explanation)


def value_of(catalog: Catalog, name: str) -> int | None:
    if name not in catalog.sequences:
        return None
    return int(catalog.database.value(f"SELECT GEN_ID({quote(name, catalog.dialect)}, 0) FROM RDB$DATABASE"))


class Sequences:
    """Compares sequences, round by round, until each is decided."""

    def __init__(self, primary: Catalog, replica: Catalog, tables: Sequence[str], *, all: bool) -> None:
        """Without `all`, only those that feed these tables."""
        self._tables = tables
        self.open: list[SequenceLag] = []
        self.behind: list[SequenceLag] = []
        """Those that --fix raises, harmless ones included."""
        for name, step in primary.database.query(_SEQUENCES):
            value = value_of(primary, name) if all or _fed_by(primary.database, name) & {*tables} else None
            if value is not None and _lags(lag := SequenceLag(name, step < 0, value, value), primary, replica):
                self.open.append(lag)
        self._may_be_held = bool(self.open) and _may_be_held(primary.database)

    def judge(self, primary: Catalog, replica: Catalog, pending: Pending | None, found: Verification) -> None:
        lags = self.open
        self.open = []
        for lag in lags:
            before = lag.latest
            now = value_of(primary, lag.name)
            if now is None:
                continue
            lag.latest = now
            lag.wanted = now if lag.falls else min(lag.wanted, now)
            coming = pending.sequences.get(lag.name) if pending else None
            if not _lags(lag, primary, replica, coming):
                continue
            if pending is None or pending.has_ddl or (now != before and not lag.falls):
                self.open.append(lag)
            else:
                self._conclude(lag, primary, found)

    def _conclude(self, lag: SequenceLag, primary: Catalog, found: Verification) -> None:
        if lag.held is None or lag.falls:
            text = "The replica has no such sequence." if lag.held is None else "Replication never lowers a sequence."
            found.differences.add(lag.difference(text + " Set it by hand before a failover."))
            return
        self.behind.append(lag)
        fed = _fed_by(primary.database, lag.name)
        column = next(_columns_holding(primary, lag, sorted(fed) or self._tables), None)
        if fed and column:
            found.differences.add(
                lag.difference(f"After a failover, the sequence would give out numbers that {column} holds already.")
            )
        elif not fed and not self._may_be_held:
            found.differences.add(
                lag.difference(
                    "The primary has given out the numbers between the two values, and they will never be journalled."
                )
            )
        elif column:
            text = (
                f"An open or rolled-back transaction may have taken the numbers between the two values, but {column} "
                "holds one of those numbers."
            )
            found.undecided.add(lag.difference(text))
        else:
            found.notes.append(
                f"Sequence {lag.name} is {lag.wanted} on the primary and {lag.held} on the replica. No key holds a "
                "number between the two values, so verify assumes that an open or rolled-back transaction took those "
                "numbers."
            )


def user_sequences(database: Database) -> list[str]:
    """Those of identity columns too."""
    return [name for name, _ in database.query(_SEQUENCES)]


def name_on_replica(name: str, primary: Database, replica: Database) -> str | None:
    """An identity column's sequence is found through the column."""
    column = objects.identity_column(primary, name)
    return objects.identity_sequence(replica, *column) if column else name


def _lags(lag: SequenceLag, primary: Catalog, replica: Catalog, coming: int | None = None) -> bool:
    lag.own = name_on_replica(lag.name, primary.database, replica.database)
    lag.held = value_of(replica, lag.own) if lag.own else None
    if lag.held is None:
        return True
    if coming is not None and lag.own == lag.name:
        lag.held = max(lag.held, coming)
    return lag.held > lag.wanted if lag.falls else lag.held < lag.wanted


def _fed_by(database: Database, sequence: str) -> set[str]:
    column = objects.identity_column(database, sequence)
    return {column[0]} if column else {name for (name,) in database.query(_TRIGGERED, [sequence])}


def _may_be_held(primary: Database) -> bool:
    """Drawn numbers are journalled when their transaction ends; before 5.0.4, with their attachment's next commit."""
    ((version, sees_all, attachments, transactions),) = primary.query(_HOLDERS)
    prompt = tuple(map(int, version.split("."))) >= (5, 0, 4)
    return not sees_all or bool(transactions if prompt else attachments)


def _fed_columns(catalog: Catalog, sequence: str, tables: Sequence[str]) -> list[tuple[str, str]]:
    """Its identity column, or else the first columns of these tables' keys."""
    if identity := objects.identity_column(catalog.database, sequence):
        return [identity]
    columns = []
    for table in filter(None, map(catalog.table, tables)):
        firsts = (table.formats[0].by_id.get(key.fields[0]) for key in table.unique_keys if key.plain)
        columns += [(table.name, f.name) for f in firsts if f and f.type in (*INTEGER_TYPES, Type.DOUBLE)]
    return columns


def _columns_holding(primary: Catalog, lag: SequenceLag, tables: Sequence[str]) -> Iterator[str]:
    """The columns that it may feed, if they hold a number that the replica has not passed."""
    for name, column in _fed_columns(primary, lag.name, tables):
        quoted = quote(column, primary.dialect)
        condition = f"{quoted} > {lag.held} AND {quoted} <= {lag.wanted}"
        if primary.database.value(f"SELECT FIRST 1 1 FROM {quote(name, primary.dialect)} WHERE {condition}"):
            yield f"{name}.{column}"


def overtaken_sequences(catalog: Catalog) -> Iterator[tuple[str, str, str, int]]:
    """Each rising sequence that a column which it feeds has passed, with that table, column and highest number."""
    database = catalog.database
    for name, step in database.query(_SEQUENCES):
        value = value_of(catalog, name)
        if step < 0 or value is None:
            continue
        for table, column in _fed_columns(catalog, name, sorted(_fed_by(database, name))):
            highest = database.value(
                f"SELECT MAX({quote(column, catalog.dialect)}) FROM {quote(table, catalog.dialect)}"
            )
            if highest is not None and highest > value:
                yield name, table, column, int(highest)
