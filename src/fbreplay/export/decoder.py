"""From the journal's rows to the stream that sinks take: each row gets its shape, and passes the user's rules."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from fbreplay.export.changes import Bulk, Change, Op, Shape, TableChange
from fbreplay.export.history import AlteredDomains
from fbreplay.export.layouts import OLD_CONNECTIONS, Layouts
from fbreplay.export.lineage import Layout
from fbreplay.export.options import UnexportableError
from fbreplay.export.rules import Rules, plain_shape
from fbreplay.export.selection import START_AGAIN
from fbreplay.export.snapshot_state import Floor
from fbreplay.journal import operations as op
from fbreplay.journal.operations import Row
from fbreplay.planner.transactions import Images, Transaction
from fbreplay.records.tables import Table
from fbreplay.sql.ddl import Ddl
from fbreplay.sql.effects import Effect

_OPS = {op.INSERT: Op.INSERT, op.UPDATE: Op.UPDATE, op.DELETE: Op.DELETE}


class Decoder:
    """Makes one shape for each way of reading a table's rows, when its first row comes."""

    def __init__(self, layouts: Layouts, rules: Rules) -> None:
        self.layouts = layouts
        self.rules = rules
        self._generation = layouts.generation
        self._made: dict[tuple[str, int, int, int, int, AlteredDomains], Shape | UnexportableError] = {}

    def shape(self, layout: Layout, epoch: int = 0) -> Shape:
        """For rows written after `epoch` of the table's DDL steps."""
        steps = self.layouts.history.tables.get(layout.table.name, [])
        key_may_change = any(step.effect.kind == "keys" for step in steps[epoch:])
        shape = replace(plain_shape(layout), key_may_change=key_may_change, generation=self.layouts.generation)
        return self.rules.apply(shape, [step.effect for step in steps])

    def snapshot_shape(self, table: Table) -> Shape:
        """For the rows of a table as the primary has it now."""
        steps = self.layouts.history.tables.get(table.name, [])
        layout = Layout(table, table.formats[0], epoch=len(steps))
        self.rules.check_snapshot(layout, [step.effect for step in steps])
        return self.shape(layout, len(steps))

    def within(self, transaction: Transaction, floors: Mapping[str, Floor]) -> Callable[[Row], Change | None]:
        """What decodes this transaction's rows. It gives None for a row that the rules leave out."""
        own: dict[tuple[str, int], Shape] = {}
        ruled = self.rules.tables

        def make(table: str, length: int) -> Shape:
            shape = own[table, length] = self._shape_of(table, length, transaction, floors.get(table))
            return shape

        def decode(row: Row) -> Change | None:
            table = row.table
            old = row.old
            new = row.new
            before = own.get((table, len(old))) or make(table, len(old)) if old else None
            after = own.get((table, len(new))) or make(table, len(new)) if new else None
            change = Change(_OPS[row.tag], row.at, before, old, after, new, row.blobs)
            return after_rules(change) if table in ruled else change

        return decode

    def bulks(
        self, transaction: Transaction, floors: Mapping[str, Floor], found: Iterable[Images]
    ) -> list[Bulk] | None:
        """One for each table. None if a table has changes of several kinds, or if its rows need a look one by one."""
        bulks: dict[str, Bulk] = {}
        kinds: dict[str, tuple[int, int]] = {}
        for table, _, old, new in found:
            kind = old.length if old else 0, new.length if new else 0
            if kinds.setdefault(table, kind) != kind or min(kind) not in (0, max(kind)):
                return None
            try:
                shape = self._shape_of(table, max(kind), transaction, floors.get(table))
            except UnexportableError:
                return None
            if shape.accepts or shape.masks or shape.format.blobs:
                return None
            bulk = bulks.setdefault(table, Bulk(shape, [], []))
            if old:
                bulk.old.append(old)
            if new:
                bulk.new.append(new)
        return list(bulks.values())

    def table_changes(
        self, transaction: Transaction, statements: Iterable[Ddl], is_wanted: Callable[[str, list[Effect]], bool]
    ) -> Iterator[TableChange]:
        history = self.layouts.history
        effects: dict[str, list[Effect]] = defaultdict(list)
        dropped: dict[str, set[str]] = defaultdict(set)
        for ddl in statements:
            for effect in ddl.effects:
                if effect.kind != "domain":
                    effects[effect.table].append(effect)
                    dropped[effect.table] |= ddl.dropped_constraints
        for table in (table for table in effects if is_wanted(table, effects[table])):
            epoch = sum(step.at <= transaction.end for step in history.tables.get(table, []))
            layout = self.layouts.first_after(table, epoch)
            yield TableChange(table, effects[table], dropped[table], self.shape(layout, epoch) if layout else None)

    def _shape_of(self, table: str, length: int, transaction: Transaction, floor: Floor | None) -> Shape:
        if self._generation != self.layouts.generation:
            self._generation = self.layouts.generation
            self._made = {}
        history = self.layouts.history
        steps = history.tables.get(table)
        least, most = history.epochs(table, transaction) if steps else (0, 0)
        oldest = 0
        if floor and transaction.number >= floor.transaction and all(s.effect.kind != "remove" for s in steps or ()):
            oldest = floor.format
        key = table, length, least, most, oldest, history.domains(transaction)
        if key not in self._made:
            try:
                layout = self.layouts.find(*key)
                self._made[key] = self.shape(layout, least)
                self.layouts.say_if_keyless(layout)
            except UnexportableError as error:
                self._made[key] = error
        made = self._made[key]
        if isinstance(made, UnexportableError):
            raise UnexportableError(made.message, made.hint)
        return made


def after_rules(change: Change) -> Change | None:
    """An update that moves a row into the filter is an insert, and one that moves it out is a delete."""
    if change.before and change.before.lacks_filter_column:
        problem = "it has an older format, which lacks a column that the rules keep rows by"
        raise UnexportableError(problem, f"{OLD_CONNECTIONS} If you export events, {START_AGAIN}.")
    change.before, change.old = _kept(change.before, change.old)
    change.after, change.new = _kept(change.after, change.new)
    if not (change.old or change.new):
        return None
    if change.op is Op.UPDATE and not (change.old and change.new):
        change.op = Op.DELETE if change.old else Op.INSERT
    return change


def _kept(shape: Shape | None, image: bytes) -> tuple[Shape | None, bytes]:
    if shape is None or (shape.accepts and not shape.accepts(image)):
        return None, b""
    return shape, image + shape.masks
