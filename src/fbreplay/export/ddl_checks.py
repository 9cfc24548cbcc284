"""DDL after which the exported changes no longer fit the rows that a consumer has already."""

from collections.abc import Callable, Sequence

from fbreplay.errors import RefusedError
from fbreplay.export.decoder import Decoder
from fbreplay.export.options import Warn
from fbreplay.export.selection import START_AGAIN, way_out
from fbreplay.planner.transactions import Transaction
from fbreplay.records.tables import spellings
from fbreplay.sql.effects import Effect


def check_filters(
    decoder: Decoder, transaction: Transaction, is_wanted: Callable[[str], bool], *, copies: bool
) -> None:
    """Stop where a `keep` rule's column loses its name. Another column could take it, and deletes would be lost."""
    for table, rules in decoder.rules.tables.items():
        steps = decoder.layouts.history.tables.get(table, [])
        kept_by = spellings(rules.keep)
        for index, step in enumerate(steps):
            effect = step.effect
            if step.at != transaction.end or effect.kind not in ("drop", "rename") or effect.column not in kept_by:
                continue
            later = [each.effect for each in steps[index + 1 :]]
            is_removed = any(each.kind == "remove" for each in later)
            if is_removed or _is_renamed_back(effect, later) or not is_wanted(table):
                continue
            if copies:
                hint = f"Check that the rules name the right column. {way_out(table)}"
            elif effect.kind == "rename":
                hint = f"If the column still exists, write its new name in the rules. If not, {START_AGAIN}."
            else:
                hint = f"Check that the rules name the right column, and {START_AGAIN}."
            raise RefusedError(
                f"The rules keep rows of {table} by column {effect.column}, and transaction {transaction.number} "
                f"{effect.kind}s that column. Later changes to the rows that were exported could be missed.",
                hint,
            )


def _is_renamed_back(effect: Effect, later: Sequence[Effect]) -> bool:
    names = {effect.column, effect.detail}
    following = (
        each for each in later if each.kind in ("add", "drop", "rename") and names & {each.column, each.detail}
    )
    return next(following, None) == effect._replace(column=effect.detail, detail=effect.column)


def warn_of_keys(decoder: Decoder, transaction: Transaction, is_wanted: Callable[[str], bool], warn: Warn) -> None:
    """Kafka compares keys as bytes, and those have the columns' names, types and padding."""
    for name, steps in decoder.layouts.history.tables.items():
        effects = [step.effect for step in steps if step.at == transaction.end]
        changed = {each.column for each in effects if each.kind == "type"}
        changed |= {each.detail for each in effects if each.kind == "rename"}
        table = decoder.layouts.formats.table(name) if changed else None
        if (
            table
            and table.identity
            and changed.intersection(table.column_names(table.identity.fields))
            and is_wanted(name)
        ):
            warn(
                f"Transaction {transaction.number} changes the name or the type of a key column of {name}. A row's "
                "later events can have another key than its earlier ones, so a compacted topic can keep deleted rows."
            )
