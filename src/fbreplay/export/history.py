"""The committed DDL in the exported range, found ahead of the rows that it bears on."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from fbreplay.export.options import Warn
from fbreplay.journal.operations import Statement
from fbreplay.journal.position import describe
from fbreplay.journal.reader import Journal
from fbreplay.journal.segment import ENDS, DamagedSegmentError
from fbreplay.planner.transactions import Fate, Transaction, changes, rebuild
from fbreplay.sql.ddl import Ddl
from fbreplay.sql.effects import Effect


class DdlEvent(NamedTuple):
    """One effect of a committed DDL statement, with its place in the journal."""

    at: int
    """The position of its transaction's commit, where it takes effect."""
    transaction: int
    effect: Effect


class DdlHistory:
    """The DDL that the exported segments have for each table."""

    def __init__(self, warn: Warn, known: Iterable[DdlEvent] = (), until: int = 0) -> None:
        """`known` has the steps before `until`, from an earlier run."""
        self._warn = warn
        self._until = until
        self.tables: dict[str, list[DdlEvent]] = defaultdict(list)
        for step in known:
            self.tables[step.effect.table].append(step)
        self._read = 0
        self._starts: dict[int, int] = {}
        self._with_ddl: set[int] = set()

    def before(self, at: int) -> list[DdlEvent]:
        return [step for steps in self.tables.values() for step in steps if step.at < at]

    def epochs(self, table: str, transaction: Transaction) -> tuple[int, int]:
        """How many of the table's steps the transaction's rows come after, at least and at most."""
        steps = self.tables.get(table, [])
        least = most = bisect_left(steps, transaction.end, key=lambda step: step.at)
        # Rows reach the journal late, so one that began before the DDL did may have written them before it.
        while least and (steps[least - 1].at > transaction.start or steps[least - 1].transaction > transaction.number):
            least -= 1
        return least, most

    def scan(self, journal: Journal, start: int) -> None:
        with suppress(DamagedSegmentError):  # it is reported when the export gets there
            for block in journal.blocks(max(start, self._read)):
                number = block.transaction
                self._read = block.end
                first = self._starts.setdefault(number, block.at)
                if block.end - block.at > _SHORTEST_DDL and _may_hold_ddl(journal.raw(block)):
                    found = journal.operations(block)
                    self._with_ddl.update(item.transaction for item in found if isinstance(item, Statement))
                if block.flags & ENDS:
                    del self._starts[number]
                    if number in self._with_ddl and block.at >= self._until:
                        self._add(rebuild(journal, number, first), journal)
                    self._with_ddl.discard(number)

    def _add(self, transaction: Transaction | None, journal: Journal) -> None:
        if transaction is None or transaction.fate is not Fate.COMMITTED:
            return
        for change in changes(transaction, journal, forgiving=True):
            if isinstance(change, Statement):
                for effect in Ddl.of(change).effects:
                    if effect.kind != "domain":
                        self.tables[effect.table].append(DdlEvent(transaction.end, transaction.number, effect))
                    else:
                        self._warn(
                            f"Domain {effect.table} changes its type at {describe(change.at)}. Rows that follow are "
                            "read correctly only if the formats come from a database that has this change."
                        )


_SHORTEST_DDL = 32


def _may_hold_ddl(block: bytes) -> bool:
    text = block.upper()
    return b"TABLE" in text or b"UNIQUE" in text or b"DOMAIN" in text
