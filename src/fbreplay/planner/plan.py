"""What to send for a window, in which order, and what is left out of it."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

from fbreplay.journal import operations as op
from fbreplay.journal.operations import Change, Control, Row, Statement
from fbreplay.journal.position import END
from fbreplay.journal.segment import ENDS
from fbreplay.planner.keys import Keys, Token
from fbreplay.planner.merging import Merging
from fbreplay.planner.netting import Netting, net, tables_that_free_keys
from fbreplay.planner.spill import Spill
from fbreplay.planner.transactions import (
    Blocks,
    Fate,
    Transaction,
    Undone,
    changes,
    changes_by_block,
    committed_ddl,
    ends_all,
)
from fbreplay.planner.windows import Entanglement, Window
from fbreplay.sql.ddl import Ddl

_RUN = 1_000
_KEYS_IN_MEMORY = 20_000


@dataclass(frozen=True, slots=True)
class Exclusions:
    """What the administrator wants left out."""

    transactions: Collection[int] = frozenset()
    operations: Collection[int] = frozenset()
    tables: Collection[str] = frozenset()

    def covers(self, change: Change) -> bool:
        return change.at in self.operations or (isinstance(change, Row) and change.table in self.tables)


@dataclass(slots=True)
class Planned:
    """A committed transaction, as it is to be sent."""

    transaction: Transaction
    undone: Undone | None = None
    netting: Netting | None = None
    excluded: int = 0
    """How many of its changes are left out; known once they have been read."""

    @property
    def passing_inserts(self) -> Spill[int, bool]:
        return self.netting.passing_inserts if self.netting else Spill(0)


@dataclass(slots=True)
class Planner:
    """Decides which changes of which transactions are sent, and in what order."""

    journal: Blocks
    keys: Keys
    exclusions: Exclusions = field(default_factory=Exclusions)
    keep_raw: set[int] = field(default_factory=set)
    set_aside: set[int] = field(default_factory=set)
    _light: dict[int, Transaction] = field(default_factory=dict)
    """Those that `is_light` has just read, so that `plan` need not."""
    _next_data: dict[int, int] = field(default_factory=dict)
    _can_wait: dict[tuple[int, int], bool] = field(default_factory=dict)

    def sends(self, transaction: Transaction) -> bool:
        left_out = transaction.number in self.exclusions.transactions or transaction.number in self.set_aside
        return transaction.fate is Fate.COMMITTED and not left_out

    def plan(self, transaction: Transaction) -> Planned:
        undone = Undone(transaction, self.journal) if transaction.has_undo else None
        planned = Planned(transaction, undone)
        if transaction.rewritten and (tables := self._tables_that_free_keys(transaction)):
            planned.netting = net(
                lambda: changes(transaction, self.journal, undone), tables, transaction.rows, self.keys, self.keep_raw
            )
        return planned

    def is_light(self, transaction: Transaction, *, may_merge: bool) -> bool:
        """Does it only insert rows, or update them so that they merge?

        Its plan then takes no memory, and a batch of many such transactions is still quick to undo.
        """
        if not self.sends(transaction):
            return True
        if transaction.has_undo or transaction.statements:
            return False
        if not transaction.erased:
            return True
        if not (may_merge and transaction.erased == transaction.rewritten):
            return False
        if not all(map(self.keys.can_merge, transaction.erased)) or self._tables_that_free_keys(transaction):
            return False
        self._light[transaction.number] = transaction
        return True

    def _tables_that_free_keys(self, transaction: Transaction) -> set[str]:
        if self._light.pop(transaction.number, None) is transaction:
            return set()
        return tables_that_free_keys(transaction, self.journal, self.keys)

    def net_changes(self, planned: Planned) -> Iterator[Change]:
        raw = changes(planned.transaction, self.journal, planned.undone)
        return planned.netting.rewrite(raw) if planned.netting else raw

    def changes_that_matter(self, transaction: Transaction, matters: Callable[[Transaction], bool]) -> Iterator[Change]:
        """Its net changes, less those of parts that do not matter. `matters` is asked about a part just in time."""
        if not matters(transaction):
            return
        planned = self.plan(transaction)
        if planned.netting or transaction.has_blobs or len(transaction.blocks) == 1:
            yield from self.net_changes(planned)
            return
        for block in transaction.blocks:
            part = replace(transaction, blocks=[block])
            if matters(part):
                yield from changes(part, self.journal, planned.undone)

    def runs(self, plans: Iterable[Planned], *, may_merge: bool = False) -> Iterator[list[Change]]:
        """The changes of these transactions in journal order, a few at a time.

        A netted transaction goes whole at its last block of data, so that no other one meets it half done.
        With `may_merge`, they must be committed together; see `planner.merging`.
        """
        plans = list(plans)
        filtered = bool(self.exclusions.operations or self.exclusions.tables)
        merging = self._merging(plans) if may_merge and not filtered else None
        turns: list[tuple[int, Planned, Iterator[list[Change]] | None]] = []
        for planned in plans:
            transaction = planned.transaction
            if merging and (spent := [block.at for block in transaction.blocks if merging.has_spent(block.at)]):
                transaction = replace(transaction, parsed=transaction.parsed | {at: [] for at in spent})
            if planned.netting:
                turns.append((transaction.last_data, planned, None))
            else:
                source = changes_by_block(transaction, self.journal, planned.undone)
                turns += [
                    (block.at, planned, source) for block in transaction.blocks if block.at <= transaction.last_data
                ]
        turns.sort(key=lambda turn: -turn[0])
        while turns:  # a transaction's last block stays in memory for as long as one of its turns does
            at, planned, blocks = turns.pop()
            for run in [next(blocks)] if blocks else _in_runs(self.net_changes(planned)):
                if filtered:
                    kept = [change for change in run if not self.exclusions.covers(change)]
                    planned.excluded += len(run) - len(kept)
                    run = kept
                yield merging.rewrite(at, run) if merging else run

    def _merging(self, plans: list[Planned]) -> Merging:
        """Not in a table of a transaction whose rows are not all sent, or not in their places."""
        rewritten = (each.transaction for each in plans if each.netting or each.undone)
        but_for = {name for each in rewritten for name in each.written | each.erased}
        return Merging([each.transaction for each in plans], self.journal, self.keys, but_for)

    def entanglement(self, window: Window) -> Entanglement | None:
        """Find a transaction of the window that builds on one that is held back.

        The primary writes a commit block only after the commit. In between, another transaction can change the same
        rows and get its own commit written first; applying it without the first would lose its change.

        DDL that reshapes a table waits, if it can, for the rows that were journalled before it: it may garble them.
        """
        for held in window.held_back:
            if window.has_ddl and (found := self._reshaped_under(held, window)):
                return found
            later = [ended for ended in window.ended if self.sends(ended) and ended.last_data > held.last_data]
            if held.rows and later and held.number not in self.exclusions.transactions:
                may_have_committed = self._writes_again(held, window.after.at) is None
                if may_have_committed and (found := self._shared_row(held, later)):
                    return found
        return None

    def _reshaped_under(self, held: Transaction, window: Window) -> Entanglement | None:
        if held.number in self.exclusions.transactions:
            return None
        names = (held.written | held.erased).difference(self.exclusions.tables)
        tables = list(filter(None, map(self.keys.schema.table, sorted(names))))
        for transaction in filter(self.sends, window.ended):
            statements = committed_ddl(transaction, self.journal)
            reshaped = [table.name for table in tables if any(Ddl.of(each).reshapes(table) for each in statements)]
            pair = held.number, transaction.number
            if reshaped and pair not in self._can_wait:
                self._can_wait[pair] = self._ddl_can_wait(statements, transaction.end, held)
            if reshaped and self._can_wait[pair]:
                return Entanglement(held, transaction, reshaped[0])
        return None

    def _ddl_can_wait(self, statements: list[Statement], start: int, held: Transaction) -> bool:
        """Until `held` ends. It cannot if something that comes sooner may need it."""
        names = {name for statement in statements for name in Ddl.of(statement).names}
        for block in self.journal.blocks(start):
            if block.at > start:
                for item in self.journal.operations(block, outline=True):
                    if isinstance(item, Statement) or (
                        isinstance(item, Row) and not names.isdisjoint([item.table, "DOMAIN"])
                    ):
                        return False
            if ends_all(block) or (block.transaction == held.number and block.flags & ENDS):
                break
        return True

    def _writes_again(self, held: Transaction, start: int) -> int | None:
        """Where the journal shows that it had not committed by `start`: more rows, or a rollback."""
        known = self._next_data.get(held.number, 0)
        if known < start:
            known = END
            if held.fate is Fate.OPEN:
                for block in self.journal.blocks(start):
                    if block.transaction == held.number or ends_all(block):
                        operations = self.journal.operations(block)
                        if any(isinstance(item, Control) and item.tag == op.COMMIT for item in operations):
                            break
                        if block.flags & ENDS or any(isinstance(item, Row | Statement) for item in operations):
                            known = block.at
                            break
            self._next_data[held.number] = known
        return None if known == END else known

    def _shared_row(self, held: Transaction, later: list[Transaction]) -> Entanglement | None:
        touched = Spill[Token, int](_KEYS_IN_MEMORY)
        needed = Spill[Token, int](_KEYS_IN_MEMORY)
        tables = held.written | held.erased
        for index, transaction in enumerate(later):
            for change in self.net_changes(self.plan(transaction)):
                if isinstance(change, Row) and change.at > held.last_data:
                    if change.table in tables:
                        for token in self._row_keys(change):
                            touched[token] = index
                    for token in self.keys.parents(change.table, change.new):
                        needed[token] = index
        if touched or needed:
            for change in self.net_changes(self.plan(held)):
                if isinstance(change, Row):
                    met = [
                        *map(touched.get, self._row_keys(change)),
                        *map(needed.get, self.keys.footprint(change).takes),
                    ]
                    if found := [later[index] for index in met if index is not None]:
                        return Entanglement(held, min(found, key=lambda transaction: transaction.end), change.table)
        return None

    def _row_keys(self, row: Row) -> frozenset[Token]:
        return self.keys.unique(row.table, row.old) | self.keys.unique(row.table, row.new)


def _in_runs(source: Iterator[Change]) -> Iterator[list[Change]]:
    while run := list(islice(source, _RUN)):
        yield run
