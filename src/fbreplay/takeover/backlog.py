"""What the backlog does to each key.

For the first few keys, one quick pass finds the transactions that have them. After that, a table is indexed whole.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Generic, Self

from fbreplay.journal.operations import UPDATE, Change, Row, Statement
from fbreplay.journal.position import END, Checkpoint
from fbreplay.journal.reader import Journal
from fbreplay.planner.index import ChangeIndex, V
from fbreplay.planner.keys import Keys, Token, TokenSieve
from fbreplay.planner.netting import FirstHalf
from fbreplay.planner.plan import Planner
from fbreplay.planner.transactions import Fate, Transaction, committed_ddl, images_in
from fbreplay.planner.windows import transactions_from
from fbreplay.records.strips import Strip
from fbreplay.sql.ddl import Ddl
from fbreplay.takeover.channel import foreign_blob
from fbreplay.takeover.lag import Lag
from fbreplay.takeover.takeover import Takeover

_FEW_KEYS = 3
_FEW_TRANSACTIONS = 1_000


@dataclass(frozen=True)
class View(Generic[V]):
    """One way to index a journal."""

    changes: Callable[[Planner, Transaction], Iterable[Change]]
    """The changes of a transaction that count."""
    entries: Callable[[Keys, Row], Iterable[tuple[object, V]]]
    """The keys under which a change is filed, each with a value."""


@dataclass(frozen=True, slots=True)
class Arrival:
    """A change that gives a row a unique value."""

    transaction: int
    at: int
    committed: bool
    inserted: bool


@dataclass(frozen=True, slots=True)
class CommittedDdl:
    """A statement, with the number of its transaction and the position at which that ends."""

    transaction: int
    end: int
    ddl: Ddl
    statement: Statement


class BacklogIndex:
    """Answers questions about the journal from `start` to `stop`."""

    def __init__(
        self,
        takeover: Takeover,
        start: Checkpoint,
        journal: Journal | None = None,
        stop: int = END,
        keys: Keys | None = None,
    ) -> None:
        """With `journal`, it reads that in place of the backlog, and closes it in the end.

        With `keys`, it reads rows by their tables, and not by the replica's.
        """
        self._keys = keys
        self._by_the_primary: BacklogIndex | None = None
        self._takeover = takeover
        self._start = start
        self._stop = stop
        self._own_journal = journal
        self._longer: BacklogIndex | None = None
        self._indexes: dict[View[Any], ChangeIndex[Any]] = {}
        self._indexed: set[tuple[View[Any], str]] = set()
        self._having: dict[Token, list[Transaction]] = {}
        """For the few keys: the transactions that may have each."""
        self._most_keys = _FEW_KEYS
        self._key_indexes: dict[tuple[View[Any], Token], ChangeIndex[Any]] = {}
        self._readable: set[str] = set()
        self._is_read = False
        self.ddl: list[CommittedDdl] = []
        self.written: set[str] = set()
        """The tables that committed transactions change."""
        self.damaged = False
        """These three are known after `read`, and once a table has been indexed."""

    def close(self) -> None:
        self._drop_indexes()
        if self._own_journal:
            self._own_journal.close()
        for other in filter(None, (self._longer, self._by_the_primary)):
            other.close()

    def forget(self, start: Checkpoint | None = None) -> None:
        """Call after DDL, which can change keys and formats. With `start`, the journal is read from there on."""
        self._drop_indexes()
        self._start = start or self._start
        for other in filter(None, (self._longer, self._by_the_primary)):
            other.forget(start)

    def _drop_indexes(self) -> None:
        for index in (*self._indexes.values(), *self._key_indexes.values()):
            index.close()
        for known in (self._indexes, self._key_indexes, self._indexed, self._having, self._readable):
            known.clear()
        self.written = set()
        self._is_read = False

    @property
    def _journal(self) -> Journal:
        return self._own_journal or self._takeover.journal

    def index(self, view: View[V], tables: Iterable[str]) -> ChangeIndex[V]:
        """An index that has these tables. Those that it lacked are added in one pass over the journal."""
        if view not in self._indexes:
            self._indexes[view] = ChangeIndex()
        index: ChangeIndex[V] = self._indexes[view]
        lacking = {table for table in tables if (view, table) not in self._indexed}
        if not lacking:
            return index
        planner = self._planner
        for transaction in self._transactions():
            if lacking & (transaction.written | transaction.erased):
                entries = _entries(view, planner, transaction, lambda row: row.table in lacking)
                index.add(entries, committed=transaction.fate is Fate.COMMITTED)
        self._indexed.update((view, table) for table in lacking)
        return index

    def expect_questions(self, count: int) -> None:
        """About so many keys. For more than a few, a pass for each of the first would be wasted."""
        if count > _FEW_KEYS:
            self._most_keys = 0

    def read(self) -> Self:
        """Go through the journal, unless that has been done."""
        if not self._is_read:
            deque(self._transactions(), maxlen=0)
        return self

    @property
    def _planner(self) -> Planner:
        return Planner(self._journal, self._keys or self._takeover.keys)

    def _transactions(self) -> Iterator[Transaction]:
        def every() -> Iterator[Transaction]:
            self.damaged = yield from transactions_from(self._journal, self._start, self._stop)

        ddl = []
        for transaction in every():
            if transaction.fate is Fate.COMMITTED:
                self.written.update(transaction.written, transaction.erased)
                for statement in committed_ddl(transaction, self._journal):
                    ddl.append(CommittedDdl(transaction.number, transaction.end, Ddl.of(statement), statement))
            yield transaction
        self.ddl = ddl
        self._is_read = True

    def _index_with(self, view: View[V], table: str, key: Token) -> ChangeIndex[V]:
        """An index that has at least the changes with this unique value of the table."""
        if (view, key) in self._key_indexes:
            return self._key_indexes[view, key]
        is_one_of_few = key in self._having or len(self._having) < self._most_keys
        if (view, table) in self._indexed or not is_one_of_few:
            return self.index(view, [table])
        planner = self._planner
        sieve = TokenSieve()
        sieve.add([key])
        if key not in self._having:
            self._having[key] = self._transactions_having(table, sieve)
        if len(self._having[key]) > _FEW_TRANSACTIONS:
            return self.index(view, [table])

        def has_key(row: Row) -> bool:
            images = filter(None, (row.old, row.new))
            return row.table == table and any(
                planner.keys.may_have(table, Strip.of([image]), sieve) for image in images
            )

        index = ChangeIndex[V]()
        for transaction in self._having[key]:
            index.add(_entries(view, planner, transaction, has_key), committed=transaction.fate is Fate.COMMITTED)
        self._key_indexes[view, key] = index
        return index

    def _transactions_having(self, table: str, sieve: TokenSieve) -> list[Transaction]:
        """The list ends once it has more than a few."""
        keys = self._planner.keys
        found: list[Transaction] = []
        is_readable = True
        for transaction in self._transactions():
            if table not in transaction.written and table not in transaction.erased:
                continue
            has_key = False
            for name, _, old, new in images_in(transaction, self._journal):
                if name == table:
                    is_readable = is_readable and (not old or bool(keys.numbers(table, old)))
                    has_key = has_key or any(keys.may_have(table, images, sieve) for images in (old, new) if images)
            if has_key:
                found.append(replace(transaction, parsed={}))
            if len(found) > _FEW_TRANSACTIONS:
                return found
        if is_readable:
            self._readable.add(table)
        return found

    def with_late_segments(self, lag: Lag) -> "BacklogIndex | None":
        """An index that reaches as far as the primary's snapshot. None if those segments have not all arrived."""
        if lag.late_segments is None:
            return None
        if lag.late_segments and self._longer is None:
            self._longer = BacklogIndex(self._takeover, self._start, lag.longer_journal())
        return self._longer or self

    def as_the_primary_reads_it(self, lag: Lag) -> "BacklogIndex":
        """An index with the late segments, if they arrive. It also reads the rows that follow DDL in the backlog."""
        if self._by_the_primary is None:
            keys = Keys(lag.primary.catalog)
            self._by_the_primary = BacklogIndex(self._takeover, self._start, lag.longer_journal(), keys=keys)
        return self._by_the_primary

    def up_to_the_primary(self, lag: Lag, table: str) -> "BacklogIndex | None":
        """The same, but None also if it may lack a change to this table."""
        whole = self.with_late_segments(lag)
        if whole and whole.is_readable(table) and not whole.damaged:
            return whole
        return None

    def arrivals(self, table: str, key: Token) -> list[Arrival]:
        """The changes that give a row this key, in journal order. Rolled-back and undone ones do not count."""
        found = self._index_with(_KEY_CHANGES, table, key).find((_TAKEN, key))
        return [Arrival(each.transaction, each.at, each.committed, inserted=each.value) for each in found]

    def arrivals_for(self, table: str, key: Token, child: int) -> list[Arrival]:
        """Those that can be this child's parent. Once the key has been taken away, it comes back as another row."""
        removals = self._index_with(_KEY_CHANGES, table, key).find((_FREED, key), after=child)
        gone = next((removal.at for removal in removals), END)
        return [arrival for arrival in self.arrivals(table, key) if arrival.at < gone]

    def is_needed(self, child: str, parent: Token) -> bool:
        """Does a change to the table `child` refer to the row with this key?"""
        return any(self.index(_PARENTS, [child]).find(parent))

    def next_change(self, table: str, key: Token, after: int) -> Row | None:
        """The next committed update or delete of the row that has this key. Its old image is the row until then."""
        found = next(self._index_with(_OLD_KEYS, table, key).find(key, after), None)
        if found is None or found.value is None:
            return None
        return replace(found.value, blobs=tuple(foreign_blob(part, self._journal.blob) for part in found.value.blobs))

    def is_readable(self, table: str) -> bool:
        """Do all of the table's changes fit a format of the replica? If not, `next_change` may have missed one."""
        return table in self._readable or not any(self.index(_OLD_KEYS, [table]).find((_UNREADABLE, table)))


def _entries(
    view: View[V], planner: Planner, transaction: Transaction, is_wanted: Callable[[Row], bool]
) -> Iterator[tuple[Row, object, V]]:
    for change in view.changes(planner, transaction):
        if isinstance(change, Row) and is_wanted(change):
            for key, value in view.entries(planner.keys, change):
                yield change, key, value


def _net_changes(planner: Planner, transaction: Transaction) -> Iterator[Change]:
    """The changes as a replay would send them, also of a transaction whose end has not arrived."""
    if transaction.fate is not Fate.ROLLED_BACK:
        yield from planner.net_changes(planner.plan(transaction))


def whole_committed_changes(planner: Planner, transaction: Transaction) -> Iterator[Change]:
    """Here an update that is sent as a delete and an insert is one change again. Only the insert has the blobs."""
    if transaction.fate is not Fate.COMMITTED:
        return
    deletes: dict[int, Row] = {}
    for change in _net_changes(planner, transaction):
        if isinstance(change, FirstHalf):
            deletes[change.at] = change
        elif isinstance(change, Row) and (delete := deletes.pop(change.at, None)):
            yield Row(UPDATE, change.transaction, change.at, change.table, delete.old, change.new, change.blobs)
        else:
            yield change


def _key_changes(keys: Keys, row: Row) -> Iterator[tuple[object, bool]]:
    """Each unique value that the change takes or frees, with whether it is an insert."""
    before = keys.unique(row.table, row.old)
    after = keys.unique(row.table, row.new)
    for key in after - before:
        yield (_TAKEN, key), not row.old
    for key in before - after:
        yield (_FREED, key), False


def _parents(keys: Keys, row: Row) -> Iterator[tuple[object, None]]:
    for key in keys.parents(row.table, row.new):
        yield key, None


def _old_keys(keys: Keys, row: Row) -> Iterator[tuple[object, Row | None]]:
    if row.old and keys.identity(row.table, row.old) is None:
        yield (_UNREADABLE, row.table), None
    for key in keys.unique(row.table, row.old):
        yield key, row


_TAKEN = "taken"
_FREED = "freed"
_UNREADABLE = "unreadable"
_KEY_CHANGES = View(_net_changes, _key_changes)
_PARENTS = View(_net_changes, _parents)
_OLD_KEYS = View(whole_committed_changes, _old_keys)
