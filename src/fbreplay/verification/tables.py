"""Which tables to compare, and what can be said of each as a whole."""

from collections.abc import Iterator, Sequence

from fbreplay.engine import objects
from fbreplay.engine.catalog import Catalog
from fbreplay.engine.connection import Database
from fbreplay.errors import InputError
from fbreplay.records.tables import Table
from fbreplay.records.typenames import format_differences


def choose(primary: Database, asked: Sequence[str]) -> list[str]:
    published = objects.stored_tables(primary)
    names = [name if name in published else name.upper() for name in asked]
    for given, name in zip(asked, names, strict=True):
        if name not in published:
            hint = "Spell it as the system tables do, without quotes. Views and temporary tables are not replicated."
            raise InputError(f"The primary has no table {given}.", hint)
    if not (asked or any(published.values())):
        raise InputError(f"{primary.login.dsn} publishes no table.", "Check --primary, or name tables with --table.")
    return list(dict.fromkeys(names)) or [name for name in published if published[name]]


def format_mismatch(primary: Catalog, replica: Catalog, name: str) -> str | None:
    ours = replica.table(name)
    theirs = primary.table(name)
    if not (theirs and theirs.formats):
        return "The primary has dropped this table."
    if not (ours and ours.formats):
        return "The replica has no such table."
    if theirs.is_stored != ours.is_stored:
        side = "replica" if theirs.is_stored else "primary"
        return f"On the {side}, this is a view, a temporary table or an external one."
    return " ".join(format_differences(theirs.formats[0], ours.formats[0])) or None


def key_notes(theirs: Table, ours: Table) -> Iterator[str]:
    for key in ours.unique_keys_beyond(theirs):
        yield (
            f"Only the replica has the unique key {key.name} on {ours.name}. If an inserted row has the same value in "
            "that key as an existing row, the server overwrites the existing row; `fbreplay diagnose --primary` has "
            "the remedy."
        )
    if theirs.identity and not ours.identity:
        yield f"The replica's {ours.name} has no unique key, so its first update or delete will stop the replica."
