"""What leaving changes out will do to the rest of the backlog."""

from collections.abc import Iterable

from fbreplay.journal.operations import Change, Statement
from fbreplay.journal.position import split
from fbreplay.model.results import Consequence
from fbreplay.planner.keys import Keys
from fbreplay.planner.losses import Losses
from fbreplay.sql.ddl import Ddl

_MOST_FOLLOWED = 50_000
_RESULTS = {
    "heals": "updates a {table} row whose insert is left out, so the update inserts the whole row: that heals the "
    "difference",
    "stuck_again": "needs a parent for {table} that is left out: the replica will be stuck again",
    "no_row": "changes a {table} row whose insert or update is left out, and no key is known to find that row: "
    "the replica can be stuck again, with no lossless remedy",
    "stale_blob": "updates a {table} row whose new blob is left out: the old blob will stay, silently",
    "duplicate_row": "updates a {table} row whose change of key is left out: the row will be there twice",
    "row_stays": "deletes a {table} row whose change of key is left out: the row will stay, silently",
    "overwritten": "inserts a unique value that a left-out change frees in {table}: the old row will be overwritten, "
    "or on Firebird 4 the replica may be stuck again",
    "key_collision": "sets a unique value that a left-out change frees in {table}: the replica will be stuck again",
    "may_collide": "gives a {table} row a value in a partial or expression index, in which a left-out change frees a "
    "value: if the two values are equal, the old row will be overwritten, or the replica will be stuck "
    "again",
    "orphan": "removes a {table} row whose child's removal is left out: that child will be an orphan, silently",
    "misread": "writes to {table}, and DDL for that table is left out: unless the replica has that change already, "
    "the replica will be stuck again, or the row will get wrong values, silently",
    "ddl_depends": "has DDL that names {table}, and earlier DDL for that object is left out: the later DDL may fail, "
    "or give another result",
    "schema_differs": "has DDL about {table} that is left out: unless the replica has that change already, rows that "
    "arrive later can fail, or get wrong values silently",
    "unknown": "changes {table}, where a row that is involved fits no format of the replica: what happens is not known",
}


class _LostDdl:
    """The objects that left-out statements are about."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._subjects: set[str] = set()
        self._tables: dict[str, bool] = {}

    def leave_out(self, statement: Statement) -> str:
        name = Ddl.of(statement).subject
        if name:
            self._subjects.add(name)
            self._tables.clear()
        return name or "the schema or its privileges"

    def named_by(self, statement: Statement) -> str | None:
        return min(self._subjects & Ddl.of(statement).names, default=None)

    def concerns(self, name: str) -> bool:
        """Is it about this table, or about the domain of one of its columns?"""
        if self._subjects and name not in self._tables:
            table = self._keys.schema.table(name)
            self._tables[name] = not self._subjects.isdisjoint([name, *(table.domains.values() if table else ())])
        return self._tables.get(name, False)


def forecast(changes: Iterable[tuple[Change, bool]], keys: Keys) -> list[Consequence]:
    """`changes` are the backlog's committed ones in order, each with whether it is left out."""
    losses = Losses(keys)
    lost_ddl = _LostDdl(keys)
    found = dict[tuple[str, str], Consequence]()
    concerned: dict[tuple[str, int], bool] = {}
    followed = 0

    def note(result: str, name: str, change: Change) -> None:
        if (result, name) not in found:
            text = f"Transaction {change.transaction} {_RESULTS[result].format(table=name)}."
            found[result, name] = Consequence(result, name, change.transaction, *split(change.at), text)
        found[result, name].count += 1

    for row, left_out in changes:
        if isinstance(row, Statement):
            if left_out:
                note("schema_differs", lost_ddl.leave_out(row), row)
            elif name := lost_ddl.named_by(row):
                note("ddl_depends", name, row)
            continue
        if left_out:
            followed += 1
            if followed <= _MOST_FOLLOWED:
                losses.leave_out(row)
            elif ("unknown", "") not in found:
                text = (
                    f"The forecast covers only the first {_MOST_FOLLOWED:,} changes that are left out; more may break."
                )
                found["unknown", ""] = Consequence("unknown", row.table, row.transaction, *split(row.at), text, 1)
            continue
        if lost_ddl.concerns(row.table):
            note("misread", row.table, row)
        state = row.table, len(losses.tables)
        if state not in concerned:
            concerned[state] = losses.concerns(row.table)
        if concerned[state]:
            for result in losses.meet(row):
                note(result, row.table, row)
    return list(found.values())
