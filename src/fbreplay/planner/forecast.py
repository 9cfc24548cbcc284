"""What leaving changes out will do to the rest of the backlog."""

from bisect import bisect
from collections.abc import Collection, Hashable, Iterable, Iterator

from fbreplay.journal.operations import Change, Statement
from fbreplay.journal.position import Checkpoint, split
from fbreplay.journal.reader import Journal
from fbreplay.model.results import Consequence
from fbreplay.planner.keys import Keys
from fbreplay.planner.losses import Losses
from fbreplay.planner.plan import Exclusions, Planner
from fbreplay.planner.transactions import Blocks, Fate, Transaction, changes, images_in
from fbreplay.planner.windows import transactions_from
from fbreplay.records.strips import Strip
from fbreplay.sql.ddl import Ddl

_MOST_FOLLOWED = 50_000
_ROWS_IN_A_GROUP = 500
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


class Forecast:
    """Give it the backlog's committed changes, in order."""

    def __init__(self, keys: Keys) -> None:
        self._losses = Losses(keys)
        self._lost_ddl = _LostDdl(keys)
        self._found: dict[tuple[str, str], Consequence] = {}
        self._followed = 0

    @property
    def consequences(self) -> list[Consequence]:
        return list(self._found.values())

    def leave_out(self, change: Change) -> None:
        if isinstance(change, Statement):
            self._note("schema_differs", self._lost_ddl.leave_out(change), change)
            return
        self._followed += 1
        if self._followed <= _MOST_FOLLOWED:
            self._losses.leave_out(change)
        elif ("unknown", "") not in self._found:
            text = f"The forecast covers only the first {_MOST_FOLLOWED:,} changes that are left out; more may break."
            found = Consequence("unknown", change.table, change.transaction, *split(change.at), text, 1)
            self._found["unknown", ""] = found

    def meet(self, change: Change) -> None:
        """This change is sent."""
        if isinstance(change, Statement):
            if name := self._lost_ddl.named_by(change):
                self._note("ddl_depends", name, change)
            return
        table = change.table
        if self._lost_ddl.concerns(table):
            self._note("misread", table, change)
        images = (Strip.of([image]) for image in (change.old, change.new) if image)
        if self._losses.concerns(table) and any(self._losses.may_meet(table, image) for image in images):
            for result in self._losses.meet(change):
                self._note(result, table, change)

    def can_pass_over(self, transaction: Transaction, journal: Blocks) -> bool:
        """Is it certain that `meet` would find nothing in this transaction? That is much quicker to tell."""
        tables = transaction.written | transaction.erased
        if transaction.statements or any(map(self._lost_ddl.concerns, tables)):
            return False
        if any(map(self._losses.concerns, tables)):
            may_meet = self._losses.may_meet
            for table, _, old, new in images_in(transaction, journal):
                if may_meet(table, old) or may_meet(table, new):
                    return False
        return True

    def _note(self, result: str, name: str, change: Change) -> None:
        if (result, name) not in self._found:
            text = f"Transaction {change.transaction} {_RESULTS[result].format(table=name)}."
            self._found[result, name] = Consequence(result, name, change.transaction, *split(change.at), text)
        self._found[result, name].count += 1


def forecast(journal: Blocks, start: Checkpoint, keys: Keys, exclusions: Exclusions) -> list[Consequence]:
    """What these exclusions do to the whole journal from `start` on."""
    planner = Planner(journal, keys)
    found = Forecast(keys)
    places = sorted(exclusions.operations)

    def matters(part: Transaction) -> bool:
        return _has_one_of(part, places, exclusions.tables) or not found.can_pass_over(part, journal)

    for group in _in_groups(transactions_from(journal, start)):
        has_skips = any(each.number in exclusions.transactions for each in group)
        if len(group) > 1 and not has_skips and not matters(_as_one(group)):
            continue
        for transaction in group:
            if transaction.number in exclusions.transactions:
                for change in changes(transaction, journal, forgiving=True):
                    found.leave_out(change)
                continue
            for change in planner.changes_that_matter(transaction, matters):
                if exclusions.covers(change):
                    found.leave_out(change)
                else:
                    found.meet(change)
    return found.consequences


def _in_groups(transactions: Iterable[Transaction]) -> Iterator[list[Transaction]]:
    """Those that are not rolled back. Many small ones are quicker to pass over together."""
    group: list[Transaction] = []
    size = 0
    for transaction in transactions:
        if transaction.fate is Fate.ROLLED_BACK:
            continue
        size += 1 + transaction.rows
        if size > _ROWS_IN_A_GROUP and group:
            yield group
            group = []
            size = 1 + transaction.rows
        group.append(transaction)
    yield group


def _as_one(group: list[Transaction]) -> Transaction:
    """It only serves to ask what is in any of them."""
    whole = Transaction(0, 0)
    for each in group:
        whole.blocks += each.blocks
        whole.parsed |= each.parsed
        whole.written |= each.written
        whole.erased |= each.erased
        whole.statements += each.statements
    return whole


def _has_one_of(transaction: Transaction, places: list[int], tables: Collection[str]) -> bool:
    if tables and not (transaction.written.isdisjoint(tables) and transaction.erased.isdisjoint(tables)):
        return True
    return bool(places) and any(bisect(places, block.at) < bisect(places, block.end) for block in transaction.blocks)


class Forecasts:
    """Makes each forecast once, so that a plan's preview, its rehearsals and its run share the work."""

    def __init__(self) -> None:
        self._made: dict[Hashable, list[Consequence]] = {}

    def of(self, journal: Journal, start: Checkpoint, keys: Keys, exclusions: Exclusions) -> list[Consequence]:
        """It is made anew if the position has moved, or a segment has come or gone."""
        left_out = exclusions.transactions, exclusions.operations, exclusions.tables
        if not any(left_out):
            return []
        subject = start.at, frozenset(start.open), tuple(journal.segments.values()), *map(frozenset[object], left_out)
        if subject not in self._made:
            self._made[subject] = forecast(journal, start, keys, exclusions)
        return list(self._made[subject])
