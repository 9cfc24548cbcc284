"""A script for isql: one transaction for each of the primary's."""

from fbreplay.export import sql_blocks as blocks
from fbreplay.export.changes import Change, PerShape, Source
from fbreplay.export.offsets import Offsets
from fbreplay.export.options import ExportOptions, UnexportableError
from fbreplay.export.output import Output
from fbreplay.export.sinks.stream import StreamSink
from fbreplay.export.sql_changes import RowStatements
from fbreplay.export.sql_ddl import script_text
from fbreplay.export.sql_rows import SqlRow
from fbreplay.journal.operations import SequenceValue, Statement
from fbreplay.sql.ddl import Ddl


class ScriptSink(StreamSink):
    """Writes changes as a script for isql."""

    def __init__(self, output: Output, options: ExportOptions, dialect: int, none_codec: str) -> None:
        super().__init__(options)
        self.use(output)
        self.none_codec = none_codec
        output.never_tear = True  # after half a statement, isql would miss the ROLLBACK and commit
        self._dialect = dialect
        self._forms = PerShape(lambda shape: SqlRow(shape.layout, dialect))
        self._sequences: dict[str, tuple[int, int]] = {}
        self._opened = self._switched_off = self._begun = False

    def begin(self, source: Source) -> None:
        super().begin(source)
        self._begun = False

    def row(self, change: Change) -> None:
        row = RowStatements(change, self.source, self.options.max_blob)
        forms = self._forms
        if change.before and change.after:
            statements = row.update(forms[change.before], forms[change.after])
        elif change.before:
            statements = row.delete(forms[change.before])
        elif change.after:
            statements = row.insert(forms[change.after])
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
        self.output.mark()
        return self._begun

    def sequences(self, values: list[SequenceValue]) -> None:
        if not (self.options.tables or self.options.operations):
            for item in values:
                low, high = self._sequences.get(item.name, (item.value, item.value))
                self._sequences[item.name] = min(low, item.value), max(high, item.value)

    def save(self, offsets: Offsets) -> None:
        self._settle()
        super().save(offsets)

    def _settle(self) -> None:
        """Write the sequence values that have been held back."""
        if self._sequences:
            self._open()
            steps = (blocks.advance_sequence(name, *range, self._dialect) for name, range in self._sequences.items())
            self.write(f"\n-- Sequences\n{''.join(steps)}COMMIT;\n")
            self._sequences.clear()

    def end(self, *, failed: bool) -> None:
        if failed:
            self.output.discard()
        else:
            self._settle()
        if self._opened:
            self.write(self._ending(failed=failed))
            self.output.flush()

    def _ending(self, *, failed: bool) -> str:
        """At the end of its input, isql commits whatever is under way."""
        text = "\n-- The export stopped early: changes are missing from here on.\nROLLBACK;\n" if failed else ""
        if self._switched_off:
            text += (
                "\n-- Switch the triggers on again. If the script fails before this point, run this part by itself.\n"
            )
            text += f"{blocks.triggers_on(self._dialect)}COMMIT;\n"
        return text

    def _open(self) -> None:
        if not self._opened:
            self._opened = True
            self.write(blocks.opening(self._dialect))

    def _begin(self) -> None:
        source = self.source
        self._begun = True
        self._open()
        if source.has_ddl:
            self._settle()  # DDL can drop a sequence, or restart it
        if source.has_rows and self.options.triggers == "off" and not self._switched_off:
            self._switched_off = True
            self.write(
                "\n-- The rows below include all that triggers did, so the tables' triggers are off until the end.\n"
                f"{blocks.triggers_off(self._dialect, check_alone=True)}COMMIT;\n"
            )
        self.output.mark()  # all of that stands, whatever becomes of this transaction
        self.write(f"\n-- Transaction {source.transaction}, committed in {source.describe(source.end)}\n")


def _is_for_the_server(ddl: Ddl) -> bool:
    """isql acts on some statements by itself: a forged segment must not get to run SHELL or DROP DATABASE."""
    return ddl.is_ddl and (ddl.verb == "ALTER" or ddl.kind not in ("DATABASE", "SCHEMA"))
