"""Runs the DDL that the replica has missed, and names what still differs afterwards."""

from collections.abc import Iterable, Iterator

from fbreplay.engine import objects, signatures
from fbreplay.engine.catalog import Catalog
from fbreplay.engine.connection import Database, refusal
from fbreplay.engine.failures import EngineError, LockConflictError
from fbreplay.errors import BusyError
from fbreplay.journal import operations as op
from fbreplay.model.decisions import Action, Decision
from fbreplay.model.words import count, first_few
from fbreplay.resync.counters import IDENTITY_COUNTER
from fbreplay.resync.definitions import Change, MissedDefinitions, Stage, only_a_copy_will_do
from fbreplay.takeover.channel import NUMBER
from fbreplay.takeover.takeover import Takeover
from fbreplay.verification.check import Status
from fbreplay.verification.report import Difference
from fbreplay.verification.sequences import name_on_replica, user_sequences
from fbreplay.verification.tables import format_mismatch

_MOST_NAMES = 10
_BY_HAND = "Take its DDL from the primary (isql -x), and run that with `fbreplay apply --run-sql FILE`."


def planned(missed: MissedDefinitions, replica: Catalog) -> list[Change]:
    """What a run would send, as far as that can be told before any of it has run."""
    return [change for stage in (*missed.before_rows, *missed.after_rows, missed.programs) for change in stage(replica)]


class Definer:
    """Sends each statement in a commit of its own."""

    def __init__(self, takeover: Takeover, frozen: Database, missed: MissedDefinitions, status: Status) -> None:
        self._takeover = takeover
        self._frozen = frozen
        self._missed = missed
        self._status = status
        self.done: list[str] = []
        self._errors: dict[tuple[str, str], str] = {}
        self._written: set[tuple[str, str]] = set()

    def before_rows(self) -> None:
        """Afterwards every table has the primary's columns. Otherwise this refuses."""
        self._run(self._missed.before_rows)
        theirs = Catalog(self._frozen)
        for name in self._missed.tables:
            if mismatch := format_mismatch(theirs, self._takeover.catalog, name):
                raise only_a_copy_will_do(name, mismatch)

    def after_rows(self) -> None:
        self._run(self._missed.after_rows)
        before = None
        while before != len(self._written):
            before = len(self._written)
            changes = self._missed.programs(self._takeover.catalog)
            self._send_all([change for change in changes if change.subject not in self._written])

    def raise_counters(self, counters: dict[str, int]) -> None:
        transaction = self._takeover.transaction
        transaction.begin()
        for name, value in counters.items():
            if error := transaction.raise_sequence(op.SequenceValue(op.SEQUENCE, NUMBER, 0, name, value)):
                raise error
        transaction.commit([])

    def _run(self, stages: Iterable[Stage]) -> None:
        for stage in stages:
            self._send_all(list(stage(self._takeover.catalog)))

    def _send_all(self, changes: list[Change]) -> None:
        failed = set()
        for change in changes:
            self._status(f"Running DDL; {count(len(self.done), 'statement')} so far")
            error = self._send(change)
            if error is None:
                self.done.append(change.text)
            elif isinstance(error, LockConflictError) and change.is_needed:
                message = f"The statement `{' '.join(change.text.split())}` must wait for the replica's users."
                raise BusyError(message, "Disconnect the users of that table, and run the command again.")
            elif change.subject and change.is_needed:
                why = f"The statement `{' '.join(change.text.split())}` fails: {' '.join(error.message.split())}"
                raise only_a_copy_will_do(change.subject[1], why)
            elif change.subject and change.subject not in failed:
                self._errors[change.subject] = " ".join(error.message.split())
                failed.add(change.subject)
        self._written |= {change.subject for change in changes if change.subject} - failed
        if changes:
            self._takeover.reconnect()

    def _send(self, change: Change) -> EngineError | None:
        transaction = self._takeover.transaction
        if change.first_identity and (number := change.first_identity.removeprefix("RDB$")).isdecimal():
            self.raise_counters({IDENTITY_COUNTER: int(number) - 1})
        transaction.begin()
        decision = Decision(Action.FIX, f"Ran: {change.text}", details={"kind": "definition"})
        error = transaction.run_ddl(change.statement) or refusal(lambda: transaction.commit([decision]))
        transaction.roll_back()
        return error

    def remaining(self) -> Iterator[Difference]:
        """The definitions that are not the primary's."""
        replica = self._takeover.catalog
        for kind, name in self._missed.differing(replica):
            is_there = signatures.signature(replica.database, kind, name) is not None
            if kind != "TABLE" and is_there and (kind, name) in self._written:
                continue
            text = f"The replica lacks the {kind.lower()} {name}."
            if is_there:
                text = f"The replica's {kind.lower()} {name} is not defined as the primary's is."
            if kind == "TABLE" and is_there and (columns := _differing_columns(self._frozen, replica.database, name)):
                text += f" These columns differ: {first_few(columns, _MOST_NAMES)}."
            if error := self._errors.get((kind, name)):
                text += f" fbreplay's statement for it has failed: {error}"
            yield Difference(name, "definition", explanation=f"{text} {_BY_HAND}")
        unnamed = signatures.named_constraints(self._frozen) - signatures.named_constraints(replica.database)
        for table, name in sorted(unnamed):
            text = f"The replica's table {table} has no constraint named {name}. {_BY_HAND}"
            yield Difference(table, "definition", explanation=text)
        for name in user_sequences(self._frozen):
            own = name_on_replica(name, self._frozen, replica.database)
            if own != name and (column := objects.identity_column(self._frozen, name)):
                text = (
                    f"The sequence of {'.'.join(column)} is {name} on the primary, and {own or 'missing'} on the "
                    "replica. The server will stop at its next value. `fbreplay diagnose --primary` then has the "
                    "remedy."
                )
                yield Difference(column[0], "definition", explanation=text)
        if lacking := _grants_beyond(self._frozen, replica.database):
            text = f"The replica lacks these grants: {first_few(lacking, _MOST_NAMES)}."
            hint = "Run their GRANT statements with `fbreplay apply --run-sql FILE`."
            yield Difference(None, "definition", explanation=f"{text} {hint}")

    def notes(self) -> Iterator[str]:
        replica = self._takeover.catalog
        own = self._missed.only_on(replica)
        if own:
            names = first_few([f"{kind.lower()} {name}" for kind, name in own], _MOST_NAMES)
            yield (
                f"Only the replica has these objects, and they stay: {names}. The primary may have dropped them in the "
                "lost segments. `fbreplay check` gives the statements that drop them."
            )
        excused = {name for _, name in own}
        if extra := _grants_beyond(replica.database, self._frozen, excused):
            yield f"Only the replica has these grants, and they stay: {first_few(extra, _MOST_NAMES)}."
        compiled = [each for each in self._missed.differing(replica) if each in self._written and each[0] != "TABLE"]
        if compiled:
            names = first_few([f"{kind.lower()} {name}" for kind, name in compiled], _MOST_NAMES)
            yield (
                f"These were written from the primary's source text, but their compiled code differs: {names}. The "
                "primary's DDL may have used another connection character set. Compare them with isql -x."
            )
        if passed := self._missed.outside_the_schema:
            yield f"The segments that were passed over have statements that were not run: {', '.join(passed)}."


def _differing_columns(theirs: Database, ours: Database, table: str) -> list[str]:
    return [
        column
        for column in signatures.column_order(theirs, table)
        if signatures.signature(theirs, "COLUMN", table, column) != signatures.signature(ours, "COLUMN", table, column)
    ]


def _grants_beyond(one: Database, other: Database, excused: Iterable[str] = ()) -> list[str]:
    pairs = {(user, name) for user, name, *_ in signatures.grants(one) - signatures.grants(other)}
    wanted = (pair for pair in pairs if not pair[1].startswith(signatures.OWN_PREFIX) and {*pair}.isdisjoint(excused))
    return sorted(f"{user} on {name}" for user, name in wanted)
