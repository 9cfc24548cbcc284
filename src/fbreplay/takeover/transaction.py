"""The one way to write to a replica: a transaction that commits, or a rehearsal that never does.

The two have the same methods. A rehearsal itself holds back whatever an undo would not take back.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import ClassVar

from fbreplay.engine.catalog import Catalog
from fbreplay.engine.failures import EngineError
from fbreplay.engine.monitor import DatabaseFacts
from fbreplay.journal import operations as op
from fbreplay.journal.operations import Row, SequenceValue, Statement
from fbreplay.journal.position import Checkpoint
from fbreplay.model.decisions import Decision, Decisions
from fbreplay.model.states import Outcome
from fbreplay.state.kept_rows import KeptCommit
from fbreplay.state.quarantine import REPLACED, SET_ASIDE, QuarantineEntry
from fbreplay.takeover.channel import SMALLEST_VALUE, Channel, Savepoint
from fbreplay.takeover.copying import RowCopier
from fbreplay.takeover.faults import Fault
from fbreplay.takeover.keeping import RowKeeper
from fbreplay.takeover.ledger import Ledger, Staged
from fbreplay.takeover.lookup import RowLookup
from fbreplay.takeover.places import Places
from fbreplay.takeover.writer import RowWriter, attempt, undo_on_error


class RehearsalEndsError(Exception):
    """A rehearsal cannot go on. The message says why."""


class ReplicaTransaction(ABC):
    """Writes to the replica between `begin` and `commit` or `roll_back`. It can be begun again afterwards."""

    commits: ClassVar[bool]
    success: ClassVar[Outcome]
    """The outcome of a run in which all has gone in."""

    def __init__(
        self, channel: Channel, catalog: Catalog, lookup: RowLookup, facts: DatabaseFacts, ledger: Ledger
    ) -> None:
        self._channel = channel
        self._catalog = catalog
        self._facts = facts
        self._ledger = ledger
        self.copier = RowCopier(channel, catalog, lookup)
        self.keeper = RowKeeper(catalog, channel.read_blob)
        """Whoever changes a row by choice ties the change to its decision here, so that it can be undone."""
        self._writer = RowWriter(channel, lookup, facts, self.copier, self.keeper)
        self.places = Places(catalog)
        self._number: int | None = None
        self.lookup = lookup

    @property
    def number(self) -> int:
        """The replica's own number for the transaction that is open."""
        if self._number is None:
            self._number = int(self.evaluate("CURRENT_TRANSACTION") or 0)
        return self._number

    def begin(self) -> None:
        """Does nothing if the transaction is open already."""
        if not self._channel.active:
            self._number = None
            self.keeper.clear()
            self.places.grow_old()
            self._begin()

    def roll_back(self) -> None:
        self._channel.abandon()

    def savepoint(self) -> AbstractContextManager[Savepoint]:
        return self._channel.savepoint()

    def evaluate(self, expression: str) -> str | None:
        """The value of a read-only SQL expression, with the rows as this transaction has left them."""
        return self._channel.evaluate(expression)

    def exists(self, table: str, condition: str) -> bool:
        """Has this table, whose name is quoted, such a row?"""
        return self._channel.exists(table, condition)

    def write_row(self, row: Row, *, by_all_columns: bool = False) -> Fault | Decision | None:
        """Returns the fault if the row has not gone in, and a decision if it went in another way than the engine's."""
        if by_all_columns:
            self.places.forget(row)
        return self._writer.send(row, by_all_columns=by_all_columns)

    def write_rows(self, rows: list[Row]) -> EngineError | None:
        """Write all of these rows or none. After an error that cannot be undone, the caller must roll back."""
        self._channel.control(op.SAVE)
        error = attempt(self._channel, self.places.operations(rows))
        if error is None:
            self._channel.control(op.RELEASE)
        return self._undo_rows(error)

    def prepare_rows(self, rows: list[Row]) -> bytes | None:
        """These rows as one block for `start_rows`. None if they do not fit into one."""
        return self._channel.prepare(self.places.operations(rows))

    def start_rows(self, block: bytes) -> None:
        """Have the engine work on the block, while the caller prepares the next."""
        self._channel.start(block)

    def finish_rows(self) -> EngineError | None:
        """Wait for the block of `start_rows`. The result is that of `write_rows`."""
        return self._undo_rows(undo_on_error(self._channel, self._channel.finish))

    def _undo_rows(self, error: EngineError | None) -> EngineError | None:
        if error and error.can_be_undone:
            self._channel.control(op.UNDO)
        return error

    def run_sql(self, statement: Statement) -> EngineError | None:
        """Run a statement that changes only rows. If it fails, it is undone."""
        return attempt(self._channel, [statement])

    @abstractmethod
    def _begin(self) -> None: ...

    @abstractmethod
    def run_ddl(self, statement: Statement) -> EngineError | None: ...

    @abstractmethod
    def raise_sequence(self, value: SequenceValue) -> EngineError | None: ...

    @abstractmethod
    def end_if_rehearsal(self, reason: Callable[[], str | None]) -> None:
        """Call ahead of work whose effect a rehearsal could not try, or not undo. `reason` gives None if it can."""

    @abstractmethod
    def keep(self, entry: QuarantineEntry, blocks: Iterable[bytes]) -> dict[str, object]:
        """Put rows into the quarantine with the next commit. Returns the details for the decision about them."""

    @abstractmethod
    def commit(self, decisions: Decisions, after: Checkpoint | None = None) -> None:
        """The rows, the decisions, the kept rows and the position `after` all stand afterwards, or none of them does.

        An EngineError other than a lost connection means that the engine has refused, and all is rolled back.
        """

    @abstractmethod
    def log(self, decisions: list[Decision]) -> None:
        """Record decisions that belong to no commit."""


class CommittingTransaction(ReplicaTransaction):
    """Changes the replica. Each commit goes through the ledger's four steps."""

    commits = True
    success = Outcome.APPLIED
    _entries: list[Staged]

    def _begin(self) -> None:
        self._entries = []
        self._ledger.protect_sequence()
        self._channel.begin()

    def run_ddl(self, statement: Statement) -> EngineError | None:
        return attempt(self._channel, [statement])

    def raise_sequence(self, value: SequenceValue) -> EngineError | None:
        return attempt(self._channel, [value])

    def end_if_rehearsal(self, reason: Callable[[], str | None]) -> None:
        return

    def keep(self, entry: QuarantineEntry, blocks: Iterable[bytes]) -> dict[str, object]:
        id = self._entries[-1][0].id + 1 if self._entries else self._ledger.quarantine.next_id()
        if entry.unchanged_below is None and entry.kind != REPLACED:
            entry = self._with_the_replicas_state(entry)
        self._entries.append((replace(entry, id=id), blocks))
        return {"tables": entry.tables, "quarantine": id}

    def _with_the_replicas_state(self, entry: QuarantineEntry) -> QuarantineEntry:
        """Add what a retry needs in order to tell whether the entry's rows have changed since."""
        tables = filter(None, map(self._catalog.table, entry.tables))
        newest = {table.name: table.formats[0].number for table in tables if table.formats}
        # What follows in this transaction may change the same rows, unless dependents are set aside too.
        unchanged_below = self.number + 1 if entry.kind == SET_ASIDE else self.number
        return replace(
            entry,
            unchanged_below=unchanged_below,
            database=str(self._facts.guid),
            database_sequence=self._facts.sequence,
            formats=newest | entry.formats,
        )

    def commit(self, decisions: Decisions, after: Checkpoint | None = None) -> None:
        changes = self.keeper.changes(decisions)
        kept = None
        if changes:
            commit = KeptCommit(self.number, str(self._facts.guid), self._facts.sequence, changes)
            kept = commit, self.keeper.former_rows(decisions)
        self._ledger.commit(self._channel, after or self._ledger.checkpoint, decisions, self._entries, kept)

    def log(self, decisions: list[Decision]) -> None:
        self._ledger.log.append(decisions)


class Rehearsal(ReplicaTransaction):
    """Lets the engine try the changes. It stays open across each `commit`, until it is rolled back."""

    commits = False
    success = Outcome.WOULD_APPLY
    _has_held_back_ddl = False

    def _begin(self) -> None:
        self._has_held_back_ddl = False
        self._channel.begin(rehearsal=True)

    def run_ddl(self, statement: Statement) -> EngineError | None:
        """Sends nothing: even undone, DDL changes a database."""
        self._has_held_back_ddl = True
        return None

    def raise_sequence(self, value: SequenceValue) -> EngineError | None:
        """Checks only the name, since no undo takes a sequence back. DDL that was held back may make that name."""
        if self._has_held_back_ddl:
            return None
        return attempt(self._channel, [replace(value, value=SMALLEST_VALUE)])

    def end_if_rehearsal(self, reason: Callable[[], str | None]) -> None:
        if text := reason():
            raise RehearsalEndsError(text)

    def keep(self, entry: QuarantineEntry, blocks: Iterable[bytes]) -> dict[str, object]:
        return {"tables": entry.tables}

    def commit(self, decisions: Decisions, after: Checkpoint | None = None) -> None:
        return

    def log(self, decisions: list[Decision]) -> None:
        return
