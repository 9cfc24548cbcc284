"""The user's rules, applied to a format: its names, its columns, and the test that its rows must pass."""

import datetime as dt
import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

from fbreplay.errors import InputError, UnavailableError
from fbreplay.export.changes import Shape
from fbreplay.export.layouts import about_rivals
from fbreplay.export.lineage import Layout
from fbreplay.export.offsets import Hidden
from fbreplay.export.options import UnexportableError
from fbreplay.export.renames import ids_ever_named, linked_names
from fbreplay.export.rules_file import Kept, TableRules, read_rules
from fbreplay.export.selection import START_AGAIN
from fbreplay.export.texts import codec_of, not_text
from fbreplay.planner.keys import fold
from fbreplay.records import charsets
from fbreplay.records.formats import INTEGER_TYPES, TEXT_TYPES, Field, Format, Type
from fbreplay.records.tables import Filler, Schema, Table, typed_table
from fbreplay.records.typenames import type_name
from fbreplay.sql.effects import Effect
from fbreplay.sql.literals import DECFLOATS

_VALUES: dict[int, tuple[tuple[type, ...], str]] = {
    **dict.fromkeys(TEXT_TYPES, ((str,), '"EU"')),
    **dict.fromkeys((*INTEGER_TYPES, *DECFLOATS), ((int, Decimal), "7, with no quotes")),
    Type.BOOLEAN: ((bool,), "true"),
    Type.DATE: ((dt.date,), "2024-02-29, with no quotes"),
    Type.TIME: ((dt.time,), "12:30:00, with no quotes"),
    Type.TIMESTAMP: ((dt.datetime,), "2024-02-29T12:30:00, with no quotes"),
}
"""For each type by which rows can be kept: the types of its values in the file, and an example."""


class Rules:
    """The rules of one export. A name that fits nothing is an error: a misspelled mask would let the column out."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._typed = read_rules(path) if path else {}
        self.tables: dict[str, TableRules] = {}
        """By the tables' real names, after `check`."""
        self._signatures: dict[str, str] = {}
        self.hidden = set[Hidden]()

    def check(self, formats: Schema) -> None:
        """Find each rule's table, and refuse what is wrong for the table as it is now."""
        for typed, rules in self._typed.items():
            table = typed_table(formats, typed)
            if table is None or not table.formats or not table.is_stored:
                raise self._error(f"the formats have no table {typed}", "Correct the name, or remove its rules.")
            if table.name in self.tables:
                raise self._error(f"table {table.name} has two sets of rules", "Put them under one heading.")
            self.tables[table.name] = rules
            current = table.formats[0]
            effects = []
            if any(format.by_id.keys() - current.by_id.keys() for format in table.formats):
                # Only the journal can tell the name of a dropped column. The table's rows check the names again.
                effects = [Effect(table.name, "drop", name) for name in rules.columns]
            self.apply(plain_shape(Layout(table, current)), effects)
            self._signatures[table.name] = _signature(rules, current)
        names = [rules.rename or name for name, rules in self.tables.items()]
        names += [name for name in set(names) - self.tables.keys() if formats.table(name)]
        if twice := _repeated(names):
            raise self._error(f"two tables would have the name {twice}", "Give each table its own name.")

    def signature(self, table: str) -> str:
        """The same for two sets of rules that do the same."""
        return self._signatures.get(table, "")

    def apply(self, shape: Shape, effects: Sequence[Effect]) -> Shape:
        """`effects` are those of all of the table's DDL that the export has met."""
        rules = self.tables.get(shape.name)
        if rules is None:
            if any(each.rename == shape.name for each in self.tables.values()):  # the primary has made it since `check`
                raise self._error(f"two tables would have the name {shape.name}", "Give each table its own name.")
            return shape
        layout = shape.layout
        self._check_columns(rules, layout, effects)
        dropped = {id for name in rules.drop for id in self._hidden(layout, name, effects)}
        masks = {id: text for name, text in rules.mask.items() for id in self._hidden(layout, name, effects)}
        names = {id: new for name, new in rules.rename_columns.items() for id in _ids(layout, name)[:1]}
        dropped |= layout.nameless  # any of them may be a column that the rules hide
        self._check_key(layout.table, dropped | masks.keys())
        if rules.drop or rules.mask:
            _check_rivals(layout, dropped | masks.keys())
        fields = []
        texts = b""
        fillers = None if shape.fillers is None else dict(shape.fillers)
        for field in (field for field in layout.format.fields if field.id not in dropped):
            field = replace(field, name=names.get(field.id, field.name))
            if field.id in masks:
                field, text = _masked(field, masks[field.id], layout.format.length + len(texts))
                texts += text
                if fillers and field.id in fillers:
                    fillers[field.id] = replace(field, id=0, offset=1), b"\0" + text
            fields.append(field)
        if not fields:
            raise self._error(f"every column of {shape.name} is dropped", "Use --exclude-table instead.")
        if twice := _repeated(field.name for field in fields):
            raise self._error(f"two columns of {shape.name} would have the name {twice}", "Give each its own name.")
        return replace(
            shape,
            name=rules.rename or shape.name,
            format=replace(layout.format, fields=tuple(fields)),
            key=() if (dropped | masks.keys()).intersection(shape.key) else shape.key,
            fillers=fillers,
            masks=texts,
            accepts=self._filter(rules, layout) if rules.keep else None,
            lacks_filter_column=any(_is_left_out(layout, name, effects) for name in rules.keep),
        )

    def _hidden(self, layout: Layout, name: str, effects: Sequence[Effect]) -> set[int]:
        """Every field that has or had this name, whatever it has been renamed to."""
        if layout.is_guessed:
            raise UnexportableError(
                "its format is a guess, and in another format the bytes of a hidden column could be exported",
                "Give formats that describe the table as it was when the row was written; --use-format TABLE=NUMBER "
                "only chooses among those. If you have none, give --exclude-table. If you export events, you can also "
                f"{START_AGAIN}.",
            )
        ids = ids_ever_named(layout, name, effects)
        rule = layout.table.name, sum(effect.kind == "remove" for effect in effects), name.upper()
        self.hidden.update(Hidden(*rule, id) for id in ids)
        return {each.id for each in self.hidden if each[:3] == rule}

    def check_snapshot(self, layout: Layout, effects: Sequence[Effect]) -> None:
        """Stop if a hidden field has a name that no DDL explains. It is another column if the table is a new one."""
        rules = self.tables.get(layout.table.name)
        names = [*rules.drop, *rules.mask] if rules else []
        explained = {id for name in names for id in ids_ever_named(layout, name, effects)}
        remembered = {id for name in names for id in self._hidden(layout, name, effects)}
        for field in layout.format.fields:
            if field.id in remembered - explained:
                raise UnavailableError(
                    f"Column {field.name} of {layout.table.name} is in the place of a column that the rules hide. The "
                    "segments do not show yet whether the primary has renamed that column, or has recreated the table.",
                    f"Run the same command again when the next segment has arrived. Or hide {field.name} in the rules.",
                )

    def _check_columns(self, rules: TableRules, layout: Layout, effects: Sequence[Effect]) -> None:
        """A column that the rules hide may have been dropped or renamed. One that they keep rows by must be there."""
        gone = {effect.column for effect in effects if effect.kind == "drop"}
        for name in rules.columns:
            is_known = bool(_ids(layout, name))
            if name in rules.drop or name in rules.mask:
                is_known = bool(self._hidden(layout, name, effects))
            if not gone.isdisjoint(linked_names(name, effects)):
                is_known = True
            if not is_known or (name in rules.keep and not _ids(layout, name)):
                columns = ", ".join(layout.table.formats[0].names)
                raise self._error(f"table {layout.table.name} has no column {name}", f"Its columns are: {columns}.")

    def _check_key(self, table: Table, hidden: set[int]) -> None:
        key = table.identity
        if key and key.primary and (ids := tuple(hidden.intersection(key.fields))):
            raise self._error(
                f"{table.column_names(ids)[0]} is in the primary key of {table.name}, and cannot be dropped or masked",
                "Remove that rule, or leave the table out with --exclude-table.",
            )

    def _filter(self, rules: TableRules, layout: Layout) -> Callable[[bytes], bool]:
        tests = [self._test(layout, _ids(layout, name)[0], values) for name, values in rules.keep.items()]
        return lambda image: all(test(image) for test in tests)

    def _test(self, layout: Layout, id: int, values: Sequence[Kept]) -> Callable[[bytes], bool]:
        table = layout.table
        format = layout.format
        self._check_values(table, format, table.formats[0].by_id.get(id) or format.by_id[id], values)
        if id in format.by_id:
            self._check_values(table, format, format.by_id[id], values)
            return _has_one_of(format, id, values)
        if table.fillers is None:
            hint = "Save the formats again with `fbreplay formats`, or give -d."
            raise UnexportableError("the row is older than a column that the rules keep rows by", hint)
        filler: Filler | None = table.fillers.get(id)
        is_kept = filler is not None and _has_one_of(replace(format, fields=filler[:1]), 0, values)(filler[1])
        return lambda _: is_kept

    def _check_values(self, table: Table, format: Format, field: Field, values: Sequence[Kept]) -> None:
        column = f"{table.name}.{field.name} is {type_name(field, charset=False)}"
        if field.type not in _VALUES or (field.type in TEXT_TYPES and not codec_of(format, field)):
            hint = "Keep rows by a column with text, an exact number, a boolean, or a date or time with no zone."
            raise self._error(f"{column}, and rows cannot be kept by that type", hint)
        types, example = _VALUES[field.type]
        for value in values:
            if type(value) not in types or getattr(value, "tzinfo", None):
                raise self._error(f"{column}, so it cannot have the value {value}", f"Write a value such as {example}.")

    def _error(self, problem: str, hint: str) -> InputError:
        return InputError(f"{self._path}: {problem}.", hint)


def plain_shape(layout: Layout) -> Shape:
    """The shape of a table that has no rules."""
    table = layout.table
    key = table.identity.fields if table.identity and not layout.lacks_key else ()
    return Shape(table.name, layout.format, layout, key, table.fillers)


def _is_left_out(layout: Layout, name: str, effects: Sequence[Effect]) -> bool:
    """Does the format lack this column, though no DDL after the row's commit adds it?"""
    if _ids(layout, name)[0] in layout.format.by_id:
        return False
    names = linked_names(name, effects)
    later = () if layout.epoch is None else effects[layout.epoch :]
    return not any(effect.kind == "add" and effect.column in names for effect in later)


def _check_rivals(layout: Layout, hidden: set[int]) -> None:
    """Stop if an older format of the same length has a hidden or a dropped field where this one has a visible one."""
    own = layout.format
    visible = [field for field in own.fields if field.id not in hidden]
    for rival in layout.rivals:
        secret = [field for field in rival.fields if field.id in hidden or field.id not in own.by_id]
        if any(a.offset < b.offset + b.length and b.offset < a.offset + a.length for a in secret for b in visible):
            raise UnexportableError(
                f"formats {own.number} and {rival.number} share its length, and if the row has format {rival.number}, "
                "the bytes of a hidden column could be exported in another column",
                about_rivals(layout.table),
            )


def _signature(rules: TableRules, format: Format) -> str:
    def real(name: str) -> str:
        return name if name in format.names else name.upper()

    content = {
        "rename": rules.rename,
        "rename_columns": {real(name): new for name, new in rules.rename_columns.items()},
        "drop": sorted(map(real, rules.drop)),
        "mask": {real(name): text for name, text in rules.mask.items()},
        "keep": {real(name): sorted(map(str, values)) for name, values in rules.keep.items()},
    }
    return json.dumps(content, sort_keys=True) if any(content.values()) else ""


def _ids(layout: Layout, name: str) -> list[int]:
    """The field that had this name when the row was written, and the one that has it now."""
    fields = (*layout.format.fields, *layout.table.formats[0].fields)
    exact = [field.id for field in fields if field.name == name]
    return exact or [field.id for field in fields if field.name == name.upper()]


def _masked(field: Field, mask: str, offset: int) -> tuple[Field, bytes]:
    """A VARCHAR that has the field's NULL flag, and whose bytes lie at the offset."""
    text = mask.encode()
    room = 4 * max(len(mask), 1)
    stored = len(text).to_bytes(2, "little") + text.ljust(room)
    return replace(field, type=Type.VARCHAR, scale=0, length=len(stored), sub_type=charsets.UTF8, offset=offset), stored


def _has_one_of(format: Format, id: int, values: Sequence[Kept]) -> Callable[[bytes], bool]:
    read = format.extractor([id])
    wanted = {fold(value, 0) for value in values}

    def test(image: bytes) -> bool:
        (value,) = read(image)
        if isinstance(value, bytes):
            raise not_text(format.by_id[id])
        return fold(value, 0) in wanted

    return test


def _repeated(names: Iterable[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)
