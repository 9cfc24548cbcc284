"""A script for isql: one transaction for each of the primary's."""

from fbreplay.export import sql_blocks as blocks
from fbreplay.export.layouts import Compiled, Layouts
from fbreplay.export.options import ExportOptions, UnexportableError
from fbreplay.export.output import Output
from fbreplay.export.sql_changes import RowStatements
from fbreplay.export.sql_ddl import script_text
from fbreplay.export.sql_rows import SqlRow
from fbreplay.export.writer import Origin, Writer
from fbreplay.journal.operations import Row, SequenceValue, Statement
from fbreplay.planner.transactions import Transaction
from fbreplay.sql.ddl import Ddl


class ScriptWriter(Writer):
    """Writes changes as a script for isql."""

    def __init__(self, output: Output, layouts: Layouts, options: ExportOptions, none_codec: str) -> None:
        super().__init__(output, layouts, options, none_codec)
        output.never_tear = True  # after half a statement, isql would miss the ROLLBACK and commit
        self._dialect = dialect = layouts.formats.dialect
        self._compiled = Compiled(layouts, lambda layout: SqlRow(layout, dialect))
        self._sequences: dict[str, tuple[int, int]] = {}
        self._opened = self._switched_off = self._begun = False

    def begin(self, origin: Origin, transaction: Transaction) -> None:
        super().begin(origin, transaction)
        self._form = self._compiled.within(transaction)
        self._begun = False

    def row(self, row: Row) -> None:
        change = RowStatements(row, self.origin, self.options.max_blob)
        if not row.old:
            statements = change.insert(self._form(row.table, row.new))
        elif row.new:
            statements = change.update(self._form(row.table, row.old), self._form(row.table, row.new))
        else:
            statements = change.delete(self._form(row.table, row.old))
        if not self._begun:
            self._begin()
        for statement in statements:
            self.write(statement)

    def statement(self, statement: Statement) -> None:
        text, needs_utf8 = script_text(statement, self.none_codec, self._dialect)
        ddl = Ddl(text)
        if not _is_for_the_server(ddl):
            raise UnexportableError("isql would not treat this statement as DDL", "See it with `fbreplay print`.")
        if not self._begun:
            self._begin()
        if needs_utf8:
            self.write(blocks.need_utf8())
        if self._switched_off and ddl.has_keyword("TRIGGER"):  # it must meet the triggers as they were on the primary
            on = blocks.triggers_on(self._dialect)
            off = blocks.triggers_off(self._dialect, check_alone=False)
            self.write(on + blocks.ddl(text) + off)
        else:
            self.write(blocks.ddl(text))

    def commit(self) -> bool:
        if self._begun:
            self.write("COMMIT;\n")
        return self._begun

    def sequences(self, values: list[SequenceValue]) -> None:
        if not (self.options.tables or self.options.operations):
            for item in values:
                low, high = self._sequences.get(item.name, (item.value, item.value))
                self._sequences[item.name] = min(low, item.value), max(high, item.value)

    def settle(self) -> None:
        if self._sequences:
            self._open()
            steps = (blocks.advance_sequence(name, *range, self._dialect) for name, range in self._sequences.items())
            self.write(f"\n-- Sequences\n{''.join(steps)}COMMIT;\n")
            self._sequences.clear()

    def ending(self, *, failed: bool) -> str:
        """At the end of its input, isql commits whatever is under way."""
        text = "\n-- The export stopped early: changes are missing from here on.\nROLLBACK;\n" if failed else ""
        if self._switched_off:
            text += (
                "\n-- Switch the triggers on again. If the script fails before this point, run this part by itself.\n"
            )
            text += f"{blocks.triggers_on(self._dialect)}COMMIT;\n"
        return text if self._opened else ""

    def _open(self) -> None:
        if not self._opened:
            self._opened = True
            self.write(blocks.opening(self._dialect))

    def _begin(self) -> None:
        transaction = self.transaction
        self._begun = True
        self._open()
        if transaction.statements:
            self.settle()  # DDL can drop a sequence, or restart it
        if transaction.rows and self.options.triggers == "off" and not self._switched_off:
            self._switched_off = True
            self.write(
                "\n-- The rows below include all that triggers did, so the tables' triggers are off until the end.\n"
                f"{blocks.triggers_off(self._dialect, check_alone=True)}COMMIT;\n"
            )
        self.output.mark()  # all of that stands, whatever becomes of this transaction
        self.write(f"\n-- Transaction {transaction.number}, committed in {self.origin.describe(transaction.end)}\n")


def _is_for_the_server(ddl: Ddl) -> bool:
    """isql acts on some statements by itself: a forged segment must not get to run SHELL or DROP DATABASE."""
    return ddl.is_ddl and (ddl.verb == "ALTER" or ddl.kind not in ("DATABASE", "SCHEMA"))
