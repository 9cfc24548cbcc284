"""Gives the replica the rows and the sequence values of the primary's snapshot."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from fbreplay import sql
from fbreplay.engine import failures
from fbreplay.engine.catalog import Catalog
from fbreplay.engine.connection import Database
from fbreplay.errors import UnavailableError
from fbreplay.journal import operations as op
from fbreplay.model.messages import SEED
from fbreplay.takeover.channel import NUMBER, statement
from fbreplay.takeover.takeover import Takeover
from fbreplay.verification import tables
from fbreplay.verification.check import Status
from fbreplay.verification.fix import Compared, Fixer
from fbreplay.verification.fix_commits import FixCommits
from fbreplay.verification.layout import Layout, lay_out
from fbreplay.verification.listing import list_rows
from fbreplay.verification.report import Difference, Findings, Fix, Verification
from fbreplay.verification.row_fixer import ObstacleError, RowFix
from fbreplay.verification.sequences import name_on_replica, user_sequences, value_of
from fbreplay.verification.suspects import RowState, Suspect, Suspects


class Rows:
    """Compares tables with the snapshot. Nothing is on its way, so a row that does not match is a difference."""

    def __init__(self, takeover: Takeover, frozen: Database, live: Database, status: Status) -> None:
        self._takeover = takeover
        self._frozen = frozen
        self._live = live
        self._status = status

    @contextmanager
    def comparing(self, names: Iterable[str], found: Verification) -> Iterator[Compared]:
        """The tables must have the same format on both sides."""
        with Suspects() as suspects:
            compared = Compared(suspects, {}, found)
            self.add(compared, names)
            yield compared

    def add(self, compared: Compared, names: Iterable[str]) -> None:
        theirs = Catalog(self._frozen)
        for name in names:
            layout = lay_out(theirs, self._takeover.catalog, name)
            try:
                self._compare(compared, layout)
            except failures.EngineError as error:
                self.check_unaltered([name])
                if failures.NO_PRIVILEGE.intersection(error.codes):
                    error.hint = f"Grant SELECT on {name} to this user, in both databases."
                if isinstance(error, failures.ConnectionLostError) or failures.NO_PRIVILEGE.intersection(error.codes):
                    raise
                compared.suspects.forget(layout)
                text = (
                    f"It could not be read, so it may lack changes: {error.message}. Remove that cause, and run "
                    f"`fbreplay resync` again. If the replica's table is damaged: {SEED}"
                )
                compared.found.undecided.add(Difference(name, "table", explanation=text))
            else:
                self.check_unaltered([name])
                compared.layouts[name] = layout

    def _compare(self, compared: Compared, layout: Layout) -> None:
        suspects = compared.suspects
        found = compared.found
        databases = self._frozen, self._takeover.database
        for rows in suspects.scan(layout, *databases):
            found.rows += rows
            self._status(f"Comparing {layout.name}; {found.rows:,} rows so far")
        found.tables += 1
        suspects.look_again(layout, RowState.OPEN, *databases)
        for page in suspects.pages(layout, RowState.OPEN):
            for suspect in page:
                is_equal = suspect.primary_now.matches(suspect.replica_now)
                suspects.settle(suspect, RowState.EQUAL if is_equal else RowState.DIFFERENT)
        for page in suspects.pages(layout, RowState.DIFFERENT):
            list_rows(found.differences, layout, page, databases, None)

    def check_unaltered(self, names: Iterable[str]) -> None:
        """A snapshot's query still reads a table by its newest definition. Only added columns do no harm."""
        then = Catalog(self._frozen)
        now = Catalog(self._live)
        for name in names:
            old = then.table(name)
            new = now.table(name)
            assert old
            columns = {(field.id, field.name, field.shape) for field in new.formats[0].fields} if new else set()
            if any((field.id, field.name, field.shape) not in columns for field in old.formats[0].fields):
                raise UnavailableError(
                    f"{name} was altered on the primary while fbreplay was reading it.", "Run the command again."
                )

    def mend(self, compared: Compared, fix: Fix) -> None:
        """A real run then compares those tables again, and goes on for as long as fewer rows differ."""
        before = compared.suspects.copies_in(RowState.DIFFERENT)
        touched = _tables_with_differences(compared)
        left = self._mend_once(compared, fix)
        while touched and self._takeover.write:
            again = Verification(Findings(left.limit), compared.found.undecided)
            with self.comparing(touched, again) as rest:
                remaining = rest.suspects.copies_in(RowState.DIFFERENT)
                if remaining >= before:
                    left = left if len(left) == len(again.differences) else again.differences
                    break
                before = remaining
                touched = _tables_with_differences(rest)
                left = self._mend_once(rest, fix)
        fix.left.absorb(left)

    def _mend_once(self, compared: Compared, fix: Fix) -> Findings:
        try:
            done = _Mender(self._takeover, self._frozen, compared, self._status, None).run()
        except failures.LockConflictError as error:
            error.hint = "A user of the replica holds a row. End that transaction, and run the command again."
            raise
        fix.done += done.done
        fix.quarantined += done.quarantined
        return done.left

    def matching(self, names: Iterable[str]) -> list[str]:
        """Those of these tables that have the snapshot's format."""
        theirs = Catalog(self._frozen)
        return [name for name in names if not tables.format_mismatch(theirs, self._takeover.catalog, name)]

    def sequences_to_set(self) -> Iterator[tuple[str, int, int]]:
        """The replica's name, its value and the primary's. A sequence's value belongs to no snapshot."""
        takeover = self._takeover
        theirs = Catalog(self._live)
        for name in user_sequences(self._frozen):
            own = name_on_replica(name, self._frozen, takeover.database)
            wanted = value_of(theirs, name)
            held = value_of(takeover.catalog, own) if own else None
            if own is None or held is None or wanted is None:
                continue
            if held < wanted or (held > wanted and not takeover.situation.other_feeds):
                yield own, held, wanted

    def set_sequences(self, fix: Fix) -> None:
        """The replicator only raises a sequence, so SQL lowers one."""
        takeover = self._takeover
        transaction = takeover.transaction
        commits = FixCommits(takeover, fix, self._status, _Mender.command)
        transaction.begin()
        for name, held, wanted in list(self.sequences_to_set()):
            if held < wanted:
                error = transaction.raise_sequence(op.SequenceValue(op.SEQUENCE, NUMBER, 0, name, wanted))
            else:
                error = transaction.run_ddl(_lowering(sql.quote(name, takeover.catalog.dialect), held - wanted))
            if error:
                raise error
            commits.add_sequence(name, held, wanted)
        commits.commit()
        transaction.roll_back()


def _lowering(sequence: str, distance: int) -> op.Statement:
    """In two steps, since the distance between two values may not fit into one."""
    steps = " ".join(f"N = GEN_ID({sequence}, {-step:d});" for step in (distance // 2, distance - distance // 2))
    return statement(f"EXECUTE BLOCK AS DECLARE N BIGINT; BEGIN {steps} END")


def _tables_with_differences(compared: Compared) -> list[str]:
    return [name for name, layout in compared.layouts.items() if compared.suspects.count(layout, RowState.DIFFERENT)]


class _Mender(Fixer):
    """The server stays out until the end, so a row may be absent between two commits."""

    command = "resync"

    def run(self) -> Fix:
        self._store.execute("CREATE TABLE lifted (number INTEGER PRIMARY KEY)")
        fix = super().run()
        self._takeover.transaction.roll_back()
        return fix

    def _look_again(self, layout: Layout) -> None:
        """The comparison was made under the lock."""

    def _raise_sequences(self, primary: Catalog) -> None:
        """They are set once, after all rows."""

    def _read(self, layout: Layout, suspect: Suspect) -> RowFix:
        if self._store.execute("SELECT 1 FROM lifted WHERE number = ?", [suspect.number]).fetchone():
            return RowFix(layout, suspect, None, [], self._copy(layout, self._primary, suspect.primary_now), 1)
        return super()._read(layout, suspect)

    def _untie(self) -> None:
        """A ring of unique values can be too long for one group. Take one row out, and the others follow in turn."""
        super()._untie()
        for table, number in self._held_rows():
            layout = self._check.layouts[table]
            suspect = self._suspects.get(number)
            if suspect.kind == "changed" and len(self._knot_of(table, number)) >= self.most_in_a_knot:
                self._lift_out(layout, suspect)

    def _lift_out(self, layout: Layout, suspect: Suspect) -> None:
        with self._takeover.transaction.savepoint() as savepoint:
            try:
                row_fix = replace(self._read(layout, suspect), new=None, copies=0)
                self._row_fixer.remove(row_fix)
            except ObstacleError:
                savepoint.undo()
                return
        self._store.execute("INSERT INTO lifted VALUES (?)", [suspect.number])
        self._went_in([row_fix])
        self._try(layout, suspect)
        self._drain()
