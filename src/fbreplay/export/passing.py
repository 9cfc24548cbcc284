"""Rows that hold a key only in passing.

A inserts key 8 and deletes it again; B inserts its own key 8 and commits; then A commits. In commit order, A's
insert meets B's row, and A's delete removes it.
"""

from collections.abc import Callable, Iterator

from fbreplay.export.layouts import Layouts
from fbreplay.journal.operations import Change
from fbreplay.planner.keys import Keys
from fbreplay.planner.netting import net
from fbreplay.planner.transactions import Transaction

Changes = Callable[[], Iterator[Change]]
_LARGEST = 4 << 20
"""Netting holds the rows that are changed twice. Past this size a script goes without: a clash fails it loudly."""


class Passing:
    def __init__(self, layouts: Layouts) -> None:
        self._layouts = layouts
        self._keys: Keys | None = None

    def net_changes(self, transaction: Transaction, changes: Changes) -> Iterator[Change]:
        return net(changes, transaction.rewritten, transaction.rows, self._fresh_keys()).rewrite(changes())

    def for_script(self, transaction: Transaction, changes: Changes) -> Iterator[Change]:
        """Net only new rows that nothing can refer to. In SQL, moving or splitting other changes sets off cascades."""
        if transaction.rows < 2 or sum(block.end - block.at for block in transaction.blocks) > _LARGEST:
            return changes()
        keys = self._fresh_keys()
        written = [table for name in transaction.written if (table := keys.schema.table(name))]
        tables = {table.name for table in written if table.unique_keys or table.foreign_keys} & transaction.rewritten
        tables -= {key.parent for table in written for key in table.foreign_keys}
        if not tables or not transaction.written.isdisjoint(self._layouts.history.tables):
            return changes()
        plan = net(changes, tables, transaction.rows, keys)
        if older := {
            chain.positions[-1] for chain in (*plan.merged.values(), *plan.early_deletes.values()) if chain.old
        }:
            plan = net(changes, tables, transaction.rows, keys, older)
        plan.moves.clear()
        return plan.rewrite(changes())

    def _fresh_keys(self) -> Keys:
        if self._keys is None or self._keys.schema is not self._layouts.formats:
            self._keys = Keys(self._layouts.formats)
        return self._keys
