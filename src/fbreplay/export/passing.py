"""Rows that hold a key only in passing.

A inserts key 8 and deletes it again; B inserts its own key 8 and commits; then A commits. In commit order, A's
insert meets B's row, and A's delete removes it.
"""

from collections.abc import Callable, Collection, Iterator

from fbreplay.export.changes import MANY_ROWS
from fbreplay.export.layouts import Layouts
from fbreplay.export.options import ExportOptions, Warn
from fbreplay.journal.operations import Change, Row
from fbreplay.planner.keys import Keys, Token
from fbreplay.planner.netting import Netting, net, tables_that_free_keys
from fbreplay.planner.transactions import Blocks, Transaction

Changes = Callable[[], Iterator[Change]]
_LARGEST = 4 << 20
"""The check for cascades holds the keys of the rows that are netted, so past this size only --net nets."""
_ROUNDS = 4


class Passing:
    """Rewrites the changes of rows that hold a key only in passing."""

    def __init__(self, layouts: Layouts, options: ExportOptions, warn: Warn) -> None:
        self._layouts = layouts
        self._options = options
        self._warn = warn
        self._cached: Keys | None = None
        self._highest = self._last_commit = 0
        self._warned = False

    def plan(self, transaction: Transaction, journal: Blocks, changes: Changes) -> Netting | None:
        """Call this for each transaction, in commit order. None leaves its changes as they are."""
        overlapped = self._highest > transaction.number or self._last_commit > transaction.start
        self._highest = max(self._highest, transaction.number)
        self._last_commit = transaction.end
        if not transaction.rewritten:
            return None
        if self._options.net:
            tables = transaction.rewritten
            if transaction.rows >= MANY_ROWS:
                tables = tables_that_free_keys(transaction, journal, self._keys)
            return net(changes, tables, transaction.rows, self._keys) if tables else None
        if transaction.rows < 2 or sum(block.end - block.at for block in transaction.blocks) > _LARGEST:
            return None
        if self._options.format == "sql":
            return self._for_script(transaction, changes)
        if (
            overlapped
            and not self._warned
            and net(changes, self._keyed(transaction), transaction.rows, self._keys).rows
        ):
            self._warned = True
            self._warn(
                f"Transaction {transaction.number} held a key in passing (used the key only for a short time) while "
                "another transaction committed. A program that stores rows by key can lose the other transaction's row "
                "when it reads these events. To prevent that, give --net. This warning appears only once."
            )
        return None

    @property
    def _keys(self) -> Keys:
        if self._cached is None or self._cached.schema is not self._layouts.formats:
            self._cached = Keys(self._layouts.formats)
        return self._cached

    def _keyed(self, transaction: Transaction) -> set[str]:
        tables = map(self._keys.schema.table, transaction.rewritten)
        return {table.name for table in tables if table and (table.unique_keys or table.foreign_keys)}

    def _for_script(self, transaction: Transaction, changes: Changes) -> Netting:
        """Net only what no cascade can notice. Where a clash remains, isql fails on it loudly."""
        steps = self._layouts.history.tables
        if any(
            step.effect.kind not in ("create", "add", "keys")
            for name in transaction.written
            for step in steps.get(name, ())
        ):
            return Netting(self._keys)  # the planner reads keys by the newest format of a length
        tables = self._keyed(transaction)
        known = filter(None, map(self._keys.schema.table, transaction.written))
        for wanted in (tables, tables - {key.parent for table in known for key in table.foreign_keys}):
            plan = self._in_place(changes, wanted, transaction.rows)
            if not plan.rows or self._unnoticed(plan, changes):
                return plan
        return Netting(self._keys)

    def _in_place(self, changes: Changes, tables: Collection[str], count: int) -> Netting:
        """A plan that turns no update into a delete and an insert, and brings no delete forward."""
        raw: set[int] = set()
        for _ in range(_ROUNDS):
            plan = net(changes, tables, count, self._keys, raw)
            if not plan.early_deletes:
                plan.has_moves = False
                return plan
            raw.update(chain.positions[-1] for chain in plan.early_deletes.values())
        return Netting(self._keys)

    def _unnoticed(self, plan: Netting, changes: Changes) -> bool:
        """Does no change that stays refer to a key of one that goes, or remove a parent of one that goes?"""
        keys = self._keys
        held = set[Token]()
        needed = set[Token]()
        for row in (row for row in changes() if isinstance(row, Row) and row.at in plan.dropped):
            held |= keys.unique(row.table, row.old) | keys.unique(row.table, row.new)
            needed |= keys.parents(row.table, row.old)
        return not any(
            held & (keys.parents(row.table, row.old) | keys.parents(row.table, row.new))
            or needed & (keys.unique(row.table, row.old) - keys.unique(row.table, row.new))
            for row in plan.rewrite(changes())
            if isinstance(row, Row)
        )
