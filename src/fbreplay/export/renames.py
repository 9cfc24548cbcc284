"""Follows a column's name through the renames in the exported DDL."""

from collections.abc import Iterable, Sequence

from fbreplay.export.lineage import Layout
from fbreplay.records.tables import spellings
from fbreplay.sql.effects import Effect


def ids_ever_named(layout: Layout, name: str, effects: Sequence[Effect]) -> set[int]:
    """The fields that have or had this name, or will have it. If the row's epoch is not certain, there may be more."""
    if layout.epoch is None:
        then = now = linked_names(name, effects)
    else:
        now = _followed(name, effects)
        undone = map(_backwards, reversed(effects[layout.epoch :]))
        then = _followed(name, effects[: layout.epoch]) | _followed(name, undone)
    ids = {field.id for field in layout.format.fields if field.name in then}
    return ids | {field.id for field in layout.table.formats[0].fields if field.name in now}


def _backwards(effect: Effect) -> Effect:
    return effect._replace(column=effect.detail, detail=effect.column) if effect.kind == "rename" else effect


def _followed(name: str, effects: Iterable[Effect]) -> set[str]:
    """What the columns that have had this name on the way are called after these effects."""
    typed = spellings([name])
    others = set[str]()
    for effect in effects:
        if effect.kind == "rename" and effect.column in typed | others:
            others.add(effect.detail)
        if effect.kind in ("add", "drop", "rename"):
            others.discard(effect.column)
    return typed | others


def linked_names(name: str, effects: Sequence[Effect]) -> set[str]:
    """The name as typed and in capitals, and all that renames have led to it or from it."""
    names = spellings([name])
    renames = [{effect.column, effect.detail} for effect in effects if effect.kind == "rename"]
    while more := {each for pair in renames if pair & names for each in pair} - names:
        names |= more
    return names
