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
from fbreplay.journal.segment import ENDS, DamagedSegmentError, Segment
from fbreplay.planner.transactions import Fate, Transaction, changes, rebuild
from fbreplay.sql.ddl import Ddl
from fbreplay.sql.effects import Effect


class DdlEvent(NamedTuple):
    """One effect of a committed DDL statement, with its place in the journal."""

    at: int
    """The position of its transaction's commit, where it takes effect."""
    transaction: int
    effect: Effect


class AlteredDomains(NamedTuple):
    """The domains whose types the exported DDL changes."""

    earlier: frozenset[str] = frozenset()
    """Only before a row."""
    later: frozenset[str] = frozenset()
    types: frozenset[str] = frozenset()
    """The new types of all of them, as the DDL spells them."""


_NO_DOMAINS = AlteredDomains()


class DdlHistory:
    """The DDL that the exported segments have for each table."""

    def __init__(self, warn: Warn, known: Iterable[DdlEvent] = (), until: int = 0) -> None:
        """`known` has the steps before `until`, from an earlier run."""
        self._warn = warn
        self._until = until
        self.tables: dict[str, list[DdlEvent]] = defaultdict(list)
        self._domains: list[DdlEvent] = []
        for step in known:
            self._note(step)
        self.last: Segment | None = None
        """The last segment that has been scanned."""
        self._highest = max((step.transaction for step in self.before(until)), default=0)
        self._read = 0
        self._starts: dict[int, int] = {}
        self._with_ddl: set[int] = set()

    def before(self, at: int) -> list[DdlEvent]:
        return [step for steps in (*self.tables.values(), self._domains) for step in steps if step.at < at]

    def has_ended(self, transaction: int) -> bool:
        """Is it likely that the scanned segments have its end? That of a long one can come after later ones."""
        return transaction <= self._highest and transaction not in self._starts

    def domains(self, transaction: Transaction) -> AlteredDomains:
        if not self._domains:
            return _NO_DOMAINS
        earlier = [step for step in self._domains if _is_before(step, transaction)]
        later = frozenset(step.effect.table for step in self._domains if step not in earlier)
        types = frozenset(step.effect.detail for step in self._domains)
        return AlteredDomains(frozenset(step.effect.table for step in earlier) - later, later, types)

    def epochs(self, table: str, transaction: Transaction) -> tuple[int, int]:
        """How many of the table's steps the transaction's rows come after, at least and at most."""
        steps = self.tables.get(table, [])
        least = most = bisect_left(steps, transaction.end, key=lambda step: step.at)
        while least and not _is_before(steps[least - 1], transaction):
            least -= 1
        return least, most

    def scan(self, journal: Journal, start: int) -> None:
        self.last = next(reversed(journal.segments.values()), self.last)
        with suppress(DamagedSegmentError):  # it is reported when the export gets there
            for block in journal.blocks(max(start, self._read)):
                number = block.transaction
                self._read = block.end
                self._highest = max(self._highest, number)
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
                    self._note(DdlEvent(transaction.end, transaction.number, effect))
                    if effect.kind == "domain":
                        self._warn(
                            f"Domain {effect.table} changes its type at {describe(change.at)}. Rows that follow are "
                            "read correctly only if the formats come from a database that has this change."
                        )

    def _note(self, step: DdlEvent) -> None:
        (self._domains if step.effect.kind == "domain" else self.tables[step.effect.table]).append(step)


def _is_before(step: DdlEvent, transaction: Transaction) -> bool:
    """Rows reach the journal late, so a transaction that began before the DDL did may have written them before it."""
    return step.at < transaction.start and step.transaction < transaction.number


_SHORTEST_DDL = 32


def _may_hold_ddl(block: bytes) -> bool:
    text = block.upper()
    return b"TABLE" in text or b"UNIQUE" in text or b"DOMAIN" in text
