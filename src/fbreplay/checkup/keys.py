"""Keys that will stop the server, or make it overwrite rows."""

from collections.abc import Iterator

from fbreplay import sql
from fbreplay.checkup.report import Risk, RiskKind
from fbreplay.checkup.sides import Sides
from fbreplay.engine import objects
from fbreplay.records.tables import ForeignKey, Table

ON_THE_REPLICA = "put this into a file, and run it with `fbreplay apply --run-sql FILE`"


def risks(sides: Sides) -> Iterator[Risk]:
    parents: dict[str, list[str]] = {}
    published = set(sides.published)
    for name in sides.published:
        ours = sides.ours.catalog.table(name)
        theirs = sides.theirs.catalog.table(name) if sides.theirs else None
        table = theirs if name in sides.names_to_change or ours is None else ours
        if table is None:
            continue
        for key in (key for key in table.foreign_keys if key.parent not in published):
            parents.setdefault(key.parent, []).append(name)
        yield from _lacking_key(sides, table, theirs)
        if ours and theirs and name not in sides.names_to_change:
            yield from _own_keys(sides, theirs, ours)
    for parent, children in parents.items():
        yield _unpublished_parent(sides, parent, list(dict.fromkeys(children)))


def _unpublished_parent(sides: Sides, parent: str, children: list[str]) -> Risk:
    explanation = (
        f"{parent} is not published, but a foreign key of {', '.join(children)} refers to it. The first child of a new "
        f"{parent} row will stop the server."
    )
    backfill = sides.backfill(parent)
    if sides.is_filtered(parent):
        fix = "Let the table through include_filter and exclude_filter, and restart the primary. Then copy its rows."
        return Risk(RiskKind.UNPUBLISHED_PARENT, parent, explanation, fix, backfill=backfill)
    statement = f"ALTER DATABASE INCLUDE TABLE {sql.quote(parent, sides.ours.catalog.dialect)} TO PUBLICATION"
    fix = "Publish the table on the primary, and reconnect the primary's clients. Then copy the table's rows."
    return Risk(RiskKind.UNPUBLISHED_PARENT, parent, explanation, fix, [statement], backfill=backfill)


def _lacking_key(sides: Sides, table: Table, theirs: Table | None) -> Iterator[Risk]:
    name = table.name
    fix = (
        f"On the primary, give {name} a primary key. If that needs a new column, the UPDATE that fills the column "
        "stops the server once: get past it with `fbreplay apply --match-all-columns`."
    )
    if theirs and theirs is not table and theirs.lookup_key and not table.lookup_key:
        fix = f"Give the replica the primary's key {theirs.lookup_key.name}, with `fbreplay apply --run-sql FILE`."
    if table.lookup_key is None:
        text = f"{name} has no primary or unique key. The first update or delete in it will stop the server."
        yield Risk(RiskKind.NO_KEY, name, text, fix)
        return
    key = table.lookup_key
    side = sides.theirs if sides.theirs and table is theirs else sides.ours
    if not key.plain:
        why = "is partial, or on an expression"
    elif not key.primary and objects.nullable_columns(side.catalog.database, name) & {*table.column_names(key.fields)}:
        why = "has a column that may be NULL"
    else:
        return
    text = f"The engine finds the rows of {name} by {key.name}, which {why}. It may miss a row, or stop at it."
    yield Risk(RiskKind.WEAK_KEY, name, text, fix)


def _own_keys(sides: Sides, theirs: Table, ours: Table) -> Iterator[Risk]:
    dialect = sides.ours.catalog.dialect
    name = ours.name
    for key in ours.unique_keys_beyond(theirs):
        text = (
            f"Only the replica has the unique key {key.name} on {name}. A row that the primary accepts may stop the "
            "server, or overwrite another row with no error."
        )
        fix = f"Drop the key on the replica: {ON_THE_REPLICA}. Then restore the rows that it has cost."
        statement = sql.drop_key(name, key.constraint, key.index, dialect)
        yield Risk(RiskKind.REPLICA_ONLY_KEY, name, text, fix, [statement], backfill=sides.backfill(name))
    known = {_shape(theirs, key) for key in theirs.foreign_keys}
    for foreign in (key for key in ours.foreign_keys if _shape(ours, key) not in known):
        text = (
            f"Only the replica has the foreign key {foreign.constraint} on {name}. A row that the primary accepts "
            "without its parent will stop the server."
        )
        fix = f"Drop the key on the replica: {ON_THE_REPLICA}. If the key is wanted, add it on the primary afterwards."
        yield Risk(RiskKind.REPLICA_ONLY_KEY, name, text, fix, [sql.drop_key(name, foreign.constraint, "", dialect)])


def _shape(table: Table, key: ForeignKey) -> tuple[str, ...]:
    return (key.parent, *table.column_names(key.fields))
