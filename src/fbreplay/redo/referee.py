"""Is a change that was left out still right for the replica?

That the row equals the old image proves little: it may have been changed and changed back, or deleted and inserted
again, and the journal lacks the old content of a blob. That a row is absent proves nothing: the engine ignored the
delete of a row that it never had. So the proof is the row's version on the replica, or the journal since, or the
primary; with none of them the change is not made.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from fbreplay.applier.conflicts import Conflict, ConflictFault, Ruling
from fbreplay.applier.faults import Fault
from fbreplay.applier.policies import Policy
from fbreplay.applier.sight import Seen, Sight, Target, finder, read_seen
from fbreplay.applier.takeover import Takeover
from fbreplay.decisions import Decision
from fbreplay.engine.failures import ConnectionLostError, EngineError
from fbreplay.engine.primary import Primary
from fbreplay.journal import operations as op
from fbreplay.journal.operations import Row, Statement
from fbreplay.journal.position import segment_of, split
from fbreplay.planner.keys import Token
from fbreplay.records import sql
from fbreplay.records.formats import DecodeError
from fbreplay.records.values import show_row
from fbreplay.redo.ddl import emptied_table
from fbreplay.redo.history import History, Later
from fbreplay.state.quarantine import OPERATIONS, QuarantineEntry

UNDECIDED = "undecided"
_ASK = "Give --primary DSN, or --archive DIR with every segment since {segment} if no DDL has changed the table."


@dataclass(slots=True)
class Evidence:
    """What the retries of one run share."""

    history: History
    primary: Primary | None
    holds: Callable[[int, Token | None], bool]
    """Does a held entry have this transaction's change to this row?"""
    retries: set[int]
    """The replica transactions of earlier retries."""
    written: set[Token | None] = field(default_factory=set)


@dataclass(frozen=True, slots=True)
class _Counts:
    """Equal rows on the primary."""

    own: int
    """Those that the entry's transaction wrote."""
    total: int
    caught_up: bool


class RetryReferee:
    def __init__(
        self, takeover: Takeover, entry: QuarantineEntry, evidence: Evidence, policies: dict[str | None, Policy]
    ) -> None:
        self._takeover, self._entry, self._evidence, self._policies = takeover, entry, evidence, policies
        self._sight = Sight(takeover)
        self.written: Counter[Token | None] = Counter()
        self._copies: dict[Token | None, int] = {}

    def watches(self, row: Row) -> bool:
        return True

    def sent(self, row: Row) -> None:
        self.written[self._takeover.keys.identity(row.table, row.new)] += 1

    def rule(self, row: Row) -> Ruling | Fault:
        try:
            old, new = self._sight.target(row, row.old), self._sight.target(row, row.new)
            if bool(old) != bool(row.old) or bool(new) != bool(row.new):
                return Ruling(row)  # the engine names what is missing
            if fault := next(filter(None, (self._misread(row, target) for target in (old, new) if target)), None):
                return fault
            if old:
                return self._keyless_change(row, old) if old.keyless else self._change(row, old, new)
            assert new
            return self._keyless_insert(row, new) if new.keyless else self._insert(row, new)
        except DecodeError as error:
            return Fault(row, None, "format_mismatch", error.message)

    def rule_on_ddl(self, statement: Statement) -> Fault | None:
        catalog, name = self._takeover.catalog, emptied_table(statement)
        if not (name and catalog.table(name)):
            return None
        newest = f"SELECT MAX(RDB$RECORD_VERSION) FROM {sql.quote(name, catalog.dialect)} WHERE RDB$RECORD_VERSION"
        others = "<> CURRENT_TRANSACTION"
        while (found := self._takeover.channel.evaluate(f"({newest} {others})")) and int(found) >= self._threshold:
            if self._is_recent(int(found)):
                text = f"It would empty {name}, which has rows that may be newer. Leave it out with --skip-op."
                return Fault(statement, None, "delete_differs", text)
            others = f"< {int(found)}"
        return None

    def _misread(self, row: Row, target: Target) -> Fault | None:
        """An image is told by its length alone, and an ALTER TYPE can keep the length."""
        number, newest = self._entry.formats.get(row.table, 0), target.format
        then = next((f for f in target.table.formats if f.number <= number and f.length == newest.length), newest)
        if {(f.id, f.shape, f.offset) for f in then.fields} != {(f.id, f.shape, f.offset) for f in newest.fields}:
            text = f"{row.table} has been altered since, and the engine would misread this row. Use `verify --fix`."
            return Fault(row, None, "format_mismatch", text)
        return None

    def _insert(self, row: Row, new: Target) -> Ruling | Fault:
        seen = self._sight.find(new)
        if seen and seen.equal:
            return self._needless(row, new, "is there already")
        if seen:
            return self._conflict(Conflict("insert_exists", row, new, new.key, new.by_key))
        alive = self._is_alive(row, new)
        if alive is None:
            return self._undecided(row, new, "whether the primary has deleted it since")
        if not alive:
            return self._needless(row, new, "has been deleted since, or has got another key")
        if holder := self._sight.holder(new):
            return self._conflict(Conflict("insert_exists", row, new, *holder))
        if any(not key.plain for key in new.table.unique_keys) and not row.old:
            # As the update of a missing row, it fails at an index on an expression, where an insert would overwrite.
            return Ruling(Row(op.UPDATE, row.transaction, row.at, row.table, row.new, row.new, row.blobs))
        return Ruling(row)

    def _is_alive(self, row: Row, new: Target) -> bool | None:
        if (later := self._later(row, new.image)) is not None:
            return not (later and later[-1].removes)
        answers = self._ask_primary(finder(new))
        return None if answers is None else answers[0] is not None

    def _change(self, row: Row, old: Target, new: Target | None) -> Ruling | Fault:
        seen, verb = self._sight.find(old), "update" if new else "delete"
        if seen is None:
            return self._insert(row, new) if new else self._needless(row, old, "is gone already")
        if new and (now := self._sight.find(new)) and now.equal:
            return self._needless(row, new, "has these values already")
        unchanged = seen.equal and self._is_unchanged(row, old, new, seen)
        if unchanged is None:
            return self._undecided(row, old, "whether it has changed since, though it has the old values")
        return Ruling(row) if unchanged else self._conflict(Conflict(f"{verb}_differs", row, old, old.key, old.by_key))

    def _is_unchanged(self, row: Row, old: Target, new: Target | None, seen: Seen) -> bool | None:
        evidence, token = self._evidence, self._takeover.keys.identity(row.table, row.old)
        if token in self.written or token in evidence.written or not self._is_recent(seen.version):
            return True
        if (later := self._later(row, row.old)) is not None:
            return all(evidence.holds(change.transaction, token) for change in later)
        answers = self._ask_primary(finder(new or old))
        if answers is None:
            return None
        there = read_seen(answers[0])
        if there and there.version == self._entry.transaction and self._entry.kind != OPERATIONS:
            return True  # its own later changes are in the entry too
        return bool(there and there.equal) if new else there is None

    def _is_recent(self, version: int) -> bool:
        return not self._threshold or (version >= self._threshold and version not in self._evidence.retries)

    @property
    def _threshold(self) -> int:
        """Transaction numbers mean nothing in another copy. One from gbak has another GUID, but maybe not sequence."""
        entry, facts = self._entry, self._takeover.facts
        same_database = entry.database_sequence == facts.sequence and entry.database in (None, str(facts.guid))
        return entry.unchanged_below or 0 if same_database else 0

    def _keyless_insert(self, row: Row, new: Target) -> Ruling | Fault:
        if holder := self._sight.holder(new):
            return self._conflict(Conflict("insert_exists", row, new, *holder))
        token = self._takeover.keys.identity(row.table, row.new)
        recent = f"{new.equal} AND RDB$RECORD_VERSION >= {self._threshold}"
        if token not in self._copies:
            self._copies[token] = self._sight.count(new, recent)
        later = None if self._copies[token] else self._later(row, row.new)
        if later is not None and all(self._evidence.holds(change.transaction, token) for change in later):
            return Ruling(row)
        if (counts := self._count_on_primary(new)) is None:
            return self._undecided(row, new, "whether it would be there twice", journal=not self._copies[token])
        if counts.caught_up or not counts.total:
            if self._sight.count(new, new.equal) < counts.total:
                return Ruling(row)
            return self._needless(row, new, "is there as often as on the primary")
        # Any other equal row may be on its way in or out, so only the entry's own count.
        maybe_own = f"{recent} AND RDB$RECORD_VERSION <> CURRENT_TRANSACTION"
        if self._sight.count(new, maybe_own) + self.written[token] < counts.own:
            return Ruling(row)
        return Fault(row, None, UNDECIDED, "An equal row may be on its way. Try again when the replica has caught up.")

    def _keyless_change(self, row: Row, old: Target) -> Ruling | Fault:
        token = self._takeover.keys.identity(row.table, row.old)
        if token in self.written or token in self._evidence.written:
            return Ruling(row)
        if (counts := self._count_on_primary(old)) is None:
            return self._undecided(row, old, "whether an equal row is the same one", journal=False)
        if self._sight.count(old, old.equal) > counts.total:
            return Ruling(row)
        new = self._sight.target(row, row.new)
        inserted = Row(op.INSERT, row.transaction, row.at, row.table, b"", row.new, row.blobs)
        return self._keyless_insert(inserted, new) if new else self._needless(row, old, "is gone already")

    def _count_on_primary(self, target: Target) -> _Counts | None:
        rows = f"FROM {target.source} WHERE {target.equal}"
        answers = self._ask_primary(
            f"(SELECT COUNT(*) {rows} AND RDB$RECORD_VERSION = {self._entry.transaction:d})",
            f"(SELECT COUNT(*) {rows})",
            "RDB$GET_CONTEXT('SYSTEM', 'REPLICATION_SEQUENCE')",
        )
        if answers is None:
            return None
        own, total, sequence = (int(answer or 0) for answer in answers)
        at = self._takeover.journal.settle(self._takeover.ledger.checkpoint.at)
        caught_up = segment_of(at) >= sequence and not split(at)[1] and not self._takeover.ledger.checkpoint.open
        return _Counts(own, total, caught_up)

    def _later(self, row: Row, image: bytes) -> list[Later] | None:
        found, entry = self._evidence.history.after(self._entry, row.table, image), self._entry
        later = [change for change in found or () if change.transaction != entry.transaction]
        # Where the rest of the transaction went in, its changes to this row cannot be told from those left out.
        unclear = found is None or (entry.kind == OPERATIONS and len(found) - len(later) > 1)
        return None if unclear else later

    def _ask_primary(self, *expressions: str) -> tuple[str | None, ...] | None:
        if self._evidence.primary is None:
            return None
        try:
            return self._evidence.primary.snapshot.query(f"SELECT {', '.join(expressions)} FROM RDB$DATABASE")[0]
        except ConnectionLostError:
            raise
        except EngineError as error:
            error.message = f"The primary cannot be asked about entry {self._entry.id}: {error.message}"
            error.hint = "The user needs SELECT on the entry's tables there, and they must have the replica's columns."
            raise

    def _needless(self, row: Row, target: Target, state: str) -> Ruling:
        reason = f"The {op.KINDS[row.tag]} is not needed: {_name(row, target)} {state}."
        return Ruling(None, Decision("drop", reason, row.transaction, details={"table": row.table, "key": target.key}))

    def _undecided(self, row: Row, target: Target, doubt: str, *, journal: bool = True) -> Fault:
        advice = _ASK.format(segment=self._entry.segment) if journal else "Give --primary DSN."
        return Fault(row, None, UNDECIDED, f"Of {_name(row, target)}, the replica alone cannot tell {doubt}. {advice}")

    def _conflict(self, conflict: Conflict) -> Ruling | Fault:
        policy = self._policies.get(conflict.row.table) or self._policies.get(None) or Policy("stop")
        ending = "The change is discarded." if policy.name == "discard" else "The entry stays in the quarantine."
        decision = conflict.decision(self._sight, self._takeover.catalog, policy.name, policy.name, ending)
        if policy.name == "discard":
            return Ruling(None, decision)
        story = f"{conflict.story()} It has changed since; --on-conflict discard keeps it, and applies the rest."
        return ConflictFault(conflict.row, None, conflict.kind, story, decision=decision)


def _name(row: Row, target: Target) -> str:
    return f"the {row.table} row" + (f" with {show_row(target.key)}" if target.key else "")
