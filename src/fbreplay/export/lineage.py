"""Which of a table's formats a row has, and what its columns were called at the time.

An image tells only its length. The formats come from one moment in the table's history, which may lie before, inside
or after the exported DDL. So each moment that agrees with the table's columns is tried, and all must give one answer.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from fbreplay.export.declared_types import has_type, names_domain
from fbreplay.export.history import AlteredDomains, DdlEvent
from fbreplay.records.formats import Field, Format
from fbreplay.records.tables import Table
from fbreplay.sql.effects import Effect

_WHOLE_TABLE = ("create", "remove")
_RESHAPING = (*_WHOLE_TABLE, "add", "drop", "type")


@dataclass(frozen=True, slots=True)
class Layout:
    """The format in which a row was written, and what is known of its columns."""

    table: Table
    format: Format
    nameless: frozenset[int] = frozenset()
    """Fields that have been dropped since, and whose names are lost."""
    dropped_in_range: bool = False
    """The exported DDL accounts for each of those."""
    keys_change: bool = False
    is_guessed: bool = False
    """The user has chosen it, and nothing shows that the row can have it."""
    is_presumed: bool = False
    """It is right only if a later ALTER ... TYPE has changed the way in which its column is stored."""
    epoch: int | None = None
    """The format has the names that the columns had after so many steps. None if that is not certain."""
    rivals: tuple[Format, ...] = ()
    """Older formats of the same length, which a connection that is older than the DDL may have written instead."""

    @property
    def lacks_key(self) -> bool:
        """Is the format older than a column of the key that the table has now?"""
        key = self.table.identity
        return bool(key and not self.format.by_id.keys() >= set(key.fields))


class Hints(NamedTuple):
    """What is known of a row, and of the formats, beside the table's own DDL."""

    floor: int = 0
    """The row has this format or a later one."""
    domains: AlteredDomains = AlteredDomains()
    from_primary: bool = False
    """The formats are the primary's own, or those of a copy that has reached the last segment."""
    is_past: bool = False
    """That database has left the last segment, so the formats have certainly had all of the steps."""
    are_ahead: bool = False
    """They have also had DDL that is not among the steps."""
    maker: int | None = None
    """The transaction that made the table which the formats describe."""


@dataclass(frozen=True, slots=True)
class _Definition:
    """The stored columns that the exported DDL has given a table since it created that table."""

    created: int
    """The index of the step that created it."""
    first_ids: list[int]
    """The field ids that CREATE gave out. A computed column takes one too. Empty from an older offsets file."""
    columns: list[Effect]
    """In the order of their field ids. Each has its latest name and its latest type."""


def _definitions(effects: Sequence[Effect], commits: Sequence[int]) -> Iterator[tuple[int, _Definition]]:
    """The table's definition at each commit where the steps tell all of it."""
    definition = None
    for start, stop in pairwise(commits):
        for index, effect in enumerate(effects[start:stop], start):
            if effect.kind == "create":
                definition = _Definition(index, [int(id) for id in effect.detail.split() if id.isdecimal()], [])
            elif effect.kind == "remove":
                definition = None
            elif definition:
                definition = replace(definition, columns=_changed(definition.columns, effect))
        if definition:
            yield stop, definition


def _changed(columns: list[Effect], effect: Effect) -> list[Effect]:
    if effect.kind == "add":
        return [*columns, effect]
    changed = []
    for column in columns:
        if column.column != effect.column:
            changed.append(column)
        elif effect.kind == "type":
            changed.append(effect)
        elif effect.kind == "rename":
            changed.append(column._replace(column=effect.detail))
    return changed


def _by_id(format: Format) -> list[Field]:
    return sorted(format.fields, key=lambda field: field.id)


class Lineage:
    """Works out which of a table's formats was in force at each place in the journal."""

    def __init__(self, table: Table, steps: Sequence[DdlEvent], dialect: int, hints: Hints) -> None:
        self._hints = hints
        self._table = table
        self._dialect = dialect
        self._steps = steps
        self._effects = [step.effect for step in steps]
        self._current = {field.name: field for field in table.formats[0].fields}
        self._commits = [n for n in range(len(steps) + 1) if n in (0, len(steps)) or steps[n - 1].at != steps[n].at]
        self._definitions = dict(_definitions(self._effects, self._commits))
        moments = [moment for moment in self._commits if self._has_had(moment) and self._has_not_had(moment)]
        self._moments = [moment for moment in moments if not self._has_replaced(moment, moments[-1])]
        if hints.is_past or (hints.from_primary and len(steps) in self._moments):
            self._moments = [moment for moment in self._moments if moment == len(steps)]

    def layouts(self, length: int, least: int, most: int) -> list[Layout] | None:
        """The distinct readings of a row written after `least` to `most` steps. None if the formats cannot tell."""
        found: dict[object, Layout] = {}
        for moment in self._moments:
            if self._any(moment, most, _RESHAPING) or self._any(most, moment, _WHOLE_TABLE):
                return None
            for epoch in self._commits:
                if not least <= epoch <= most or self._any(epoch, most, _WHOLE_TABLE):  # no row outlives its table
                    continue
                formats, is_presumed = self._formats(length, min(epoch, moment), moment)
                for format in formats:
                    if self._may_be_stale(format, epoch):
                        return None
                    layout = replace(self.named(format, least, most, moment), is_presumed=is_presumed, epoch=most)
                    found.setdefault(frozenset((f.name, f.id, f.offset, f.shape) for f in layout.format.fields), layout)
        return list(found.values()) if self._moments else None

    def named(self, format: Format, least: int, epoch: int, moment: int | None = None) -> Layout:
        """For a row written after `least` steps or more, with the names that the columns had after `epoch`."""
        moment = max(self._moments, default=epoch) if moment is None else moment
        names = {id: name for name, id in self._columns(epoch, moment).items()}
        nameless = {field.id for field in format.fields} - {field.id for field in self._current.values()}
        lost = [name for id, name in names.items() if id < 0]
        if len(lost) == len(nameless) == 1:
            names[nameless.pop()] = lost[0]
        fields = tuple(replace(field, name=names.get(field.id, field.name)) for field in format.fields)
        explained = sum(effect.kind == "drop" for effect in self._effects[least:]) >= len(nameless)
        keys_change = any(effect.kind == "keys" for effect in self._effects)
        return Layout(self._table, replace(format, fields=fields), frozenset(nameless), explained, keys_change)

    def _any(self, start: int, stop: int, kinds: Sequence[str]) -> bool:
        return any(effect.kind in kinds for effect in self._effects[start:stop])

    def _is(self, field: Field | None, effect: Effect) -> bool | None:
        if field is None:
            return None
        answer = has_type(field, effect.detail, self._dialect, altered=effect.kind == "type")
        domain = self._table.domains.get(field.id)
        newest = self._table.formats[0].by_id.get(field.id)
        if answer is None and domain and newest and names_domain(effect.detail, domain):
            if field.shape == newest.shape:
                return True
            # The domain itself may have had another type then.
            altered = self._hints.domains
            is_settled = domain in altered.earlier or (effect.kind == "type" and domain not in altered.later)
            return False if is_settled and not self._hints.are_ahead else None
        return answer

    def _has_had(self, moment: int) -> bool:
        """Could the table's columns have come from the steps before this moment?"""
        columns: dict[str, Field | None] = dict(self._current)
        for effect in reversed(self._effects[:moment]):
            kind = effect.kind
            name = effect.column
            if kind in _WHOLE_TABLE:
                return kind == "create"
            if kind in ("add", "type") and self._is(columns.get(name), effect) is False:
                return False
            if (kind == "add" and name not in columns) or (kind in ("drop", "rename") and name in columns):
                return False
            if kind == "add":
                del columns[name]
            elif kind in ("drop", "type"):
                columns[name] = None
            elif kind == "rename" and effect.detail in columns:
                columns[name] = columns.pop(effect.detail)
        return True

    def _has_not_had(self, moment: int) -> bool:
        """Could the steps from this moment on still be to come?"""
        columns: dict[str, Field | None] = dict(self._current)
        for index, effect in enumerate(self._effects[moment:], moment):
            kind = effect.kind
            name = effect.column
            if kind in _WHOLE_TABLE:
                return kind == "remove" and not self._is_defined_after(index)
            if (kind == "add" and name in columns) or (kind in ("drop", "rename") and name not in columns):
                return False
            if (kind == "type" and self._is(columns.get(name), effect)) or (
                kind == "rename" and effect.detail in columns
            ):
                return False
            if kind == "drop":
                del columns[name]
            elif kind in ("add", "type"):
                columns[name] = None
            elif kind == "rename":
                columns[effect.detail] = columns.pop(name)
        return True

    def _has_replaced(self, start: int, stop: int) -> bool:
        """A new column can take the name of a dropped one. Then its type, and the dropped field, show that it has."""
        fields = {field.id: field for field in self._current.values()}
        steps = list(self._walk_back(self._columns(stop, stop), start, stop))
        added = [self._is(fields[id], effect) for _, effect, id in steps if effect.kind == "add" and id in fields]
        dropped = {id for format in self._table.formats for id in format.by_id} - fields.keys()
        return bool(added) and all(added) and 0 < sum(effect.kind == "drop" for _, effect, _ in steps) <= len(dropped)

    def _is_defined_after(self, index: int) -> bool:
        """Are the formats those of a table that is created after this step, as it is at some later commit?"""
        return any(self._is_defined_at(moment) for moment in self._definitions if moment > index)

    def _is_defined_at(self, moment: int) -> bool:
        """Do the formats show the table's CREATE, each change up to this moment, and exactly its columns then?"""
        definition = self._definitions[moment]
        current = self._table.formats[0]
        if [field.name for field in _by_id(current)] != [column.column for column in definition.columns]:
            return False
        oldest = min(self._table.formats, key=lambda format: format.number)
        if definition.first_ids and definition.first_ids != sorted(oldest.by_id):
            return False
        for commit, earlier in self._definitions.items():
            is_on_the_way = definition.created < commit < moment
            if is_on_the_way and all(self._fits(format, earlier) is False for format in self._table.formats):
                return False
        return bool(self._fits(current, definition))

    def _fits(self, format: Format, definition: _Definition) -> bool | None:
        """Has the format just these columns' types? None if it may, but some type is not known."""
        if len(format.fields) != len(definition.columns):
            return False
        answers = [self._is(field, column) for field, column in zip(_by_id(format), definition.columns, strict=True)]
        if False in answers:
            return False
        return None if None in answers else True

    def _may_be_stale(self, format: Format, epoch: int) -> bool:
        """May this be a format of an earlier table that had the same name, and other types?"""
        definition = self._definitions.get(epoch)
        if definition is None or not self._any(0, definition.created, ["remove"]):
            return False
        if self._steps[definition.created].transaction == self._hints.maker:
            return False
        return not self._fits(format, definition)

    def _walk_back(self, columns: dict[str, int], start: int, stop: int) -> Iterator[tuple[int, Effect, int]]:
        """Undo steps in `columns`, and give each with its column's id. A dropped column gets a negative one."""
        for index in reversed(range(start, stop)):
            effect = self._effects[index]
            if effect.kind in _WHOLE_TABLE:
                return
            yield index, effect, columns.get(effect.column, -1)
            if effect.kind == "add":
                columns.pop(effect.column, None)
            elif effect.kind == "drop":
                columns[effect.column] = -1 - index
            elif effect.kind == "rename" and effect.detail in columns:
                columns[effect.column] = columns.pop(effect.detail)

    def _columns(self, epoch: int, moment: int) -> dict[str, int]:
        columns = {name: field.id for name, field in self._current.items()}
        for _ in self._walk_back(columns, epoch, moment):
            pass
        for effect in self._effects[moment:epoch]:
            if effect.kind == "rename" and effect.column in columns:
                columns[effect.detail] = columns.pop(effect.column)
        return columns

    def _formats(self, length: int, epoch: int, moment: int) -> tuple[list[Format], bool]:
        """Those that a row can have, and whether another one is ruled out only by what later DDL is likely to do."""
        formats = [format for format in self._table.formats if format.length == length]
        formats = [format for format in formats if format.number >= self._hints.floor] or formats
        typed: set[int] = set()
        later = []
        for index, effect, id in self._walk_back(self._columns(moment, moment), 0, moment):
            if effect.kind == "add" and id >= 0:
                formats = [format for format in formats if (id in format.by_id) == (index < epoch)]
            if effect.kind == "type" and index >= epoch:
                later.append((id, effect))
            elif effect.kind in ("add", "type") and index < epoch and id not in typed:
                formats = [format for format in formats if self._is(format.by_id.get(id), effect) is not False]
                typed.add(id)
        if self._any(0, moment, ["drop"]):
            count = len(self._columns(epoch, moment))
            formats = [format for format in formats if len(format.fields) == count] or formats
        likely = formats
        for id, effect in later:  # a change of only a NUMERIC's precision can leave the format as it was
            likely = [format for format in likely if not self._comes_from(format.by_id.get(id), effect)] or likely
        is_narrowed = len({format.layout for format in likely}) < len({format.layout for format in formats})
        return likely, is_narrowed and not self._hints.floor  # above the floor, each format comes from a known step

    def _comes_from(self, field: Field | None, effect: Effect) -> bool:
        """Has it the type that this step states, and has no change of a domain given that type to a column before?"""
        if field is None or not self._is(field, effect):
            return False
        return all(has_type(field, type, self._dialect, altered=True) is False for type in self._hints.domains.types)
