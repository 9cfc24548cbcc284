"""The counters from which the engine makes names such as INTEG_7. Later DDL from the primary can use such a name."""

from fbreplay.engine import monitor
from fbreplay.engine.connection import Database

IDENTITY_COUNTER = "RDB$GENERATOR_NAME"
_NAMES = {
    "RDB$CONSTRAINT_NAME": ("RDB$RELATION_CONSTRAINTS", "INTEG_"),
    "RDB$FIELD_NAME": ("RDB$FIELDS", "RDB$"),
    "RDB$INDEX_NAME": ("RDB$INDICES", "RDB$"),
    "RDB$TRIGGER_NAME": ("RDB$TRIGGERS", "CHECK_"),
    IDENTITY_COUNTER: ("RDB$GENERATORS", "RDB$"),
}
"""Each counter is called like the column that has its names. These are that column's table, and how a name begins."""


def read_counters(database: Database) -> dict[str, int]:
    (values,) = database.query(f"SELECT {', '.join(f'GEN_ID({name}, 0)' for name in _NAMES)} FROM RDB$DATABASE")
    return dict(zip(_NAMES, values, strict=True))


def settled_counters(database: Database) -> dict[str, int] | None:
    """None while DDL is open. It has used names already, and the replica must use the same ones when it arrives."""
    counters = read_counters(database)
    written = monitor.tables_being_written(database)
    return None if any(table in written for table, _ in _NAMES.values()) else counters


def highest_in_use(database: Database) -> dict[str, int]:
    """The least that the counters can be. They are higher if the objects with the last names have been dropped."""
    found = {}
    limits = read_counters(database)  # a user can choose such a name too
    for counter, (table, prefix) in _NAMES.items():
        query = f"SELECT TRIM({counter}) FROM {table} WHERE {counter} STARTING WITH ?"
        names = (name.removeprefix(prefix) for (name,) in database.query(query, [prefix]))
        numbers = (name.removeprefix("PRIMARY").removeprefix("FOREIGN") for name in names)
        found[counter] = min(max((int(each) for each in numbers if each.isdecimal()), default=0), limits[counter])
    return found
