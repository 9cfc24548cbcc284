"""Is a change that was left out still right for the replica?

The rule: a retry replays history. A change goes in only if it is proved that the replica has applied no later change
to its row. It is passed over only if it is proved to be needless: the row has its result, or was removed since. In
every other case the entry stays in the quarantine.

That the row equals the old image proves little: it may have been changed and changed back, and the journal lacks the
old content of a blob. That a row is absent proves nothing: the engine ignored the delete of a row that it never had.

Equal rows with no key are only a number. A change to them goes in if it brings that number towards the one with which,
once every held entry is in, the replica has as many as the primary had at the replica's position.
"""

from collections import Counter
from collections.abc import Collection

from fbreplay import sql
from fbreplay.journal import operations as op
from fbreplay.journal.operations import Row, Statement
from fbreplay.model.causes import Cause
from fbreplay.model.decisions import Action, Decision
from fbreplay.planner.netting import as_guarded_insert
from fbreplay.planner.row_names import row_name
from fbreplay.quarantine.evidence import Evidence, Since, Sources
from fbreplay.records.formats import DecodeError
from fbreplay.records.values import show_row
from fbreplay.sql.ddl import Ddl
from fbreplay.state.quarantine import QuarantineEntry
from fbreplay.steps.conflicts import Conflict, ConflictFault
from fbreplay.steps.policies import Policy
from fbreplay.steps.step import RowAction, RowHandler
from fbreplay.takeover.faults import Fault
from fbreplay.takeover.lookup import Target
from fbreplay.takeover.takeover import Takeover


class RetryRule(RowHandler):
    """Applies the rule to each change of one entry."""

    def __init__(
        self,
        takeover: Takeover,
        entry: QuarantineEntry,
        sources: Sources,
        gone_in: Collection[int],
        policies: dict[str | None, Policy],
    ) -> None:
        self._takeover = takeover
        self._lookup = takeover.lookup
        self._entry = entry
        self._policies = policies
        self._evidence = Evidence(takeover, entry, sources, gone_in)
        self._written_before = sources.written
        self.written: Counter[str | None] = Counter()
        """By name, what this entry has added to the number of rows."""
        self._ruled: set[tuple[int, int]] = set()
        self._ruled_copies: Counter[str | None] = Counter()
        """By name, what the changes that have been ruled on add up to, whether or not they went in."""

    def watches(self, row: Row) -> bool:
        return True

    def after_row(self, row: Row) -> None:
        old, new = self._names(row)
        self.written[old] -= 1
        self.written[new] += 1

    def _names(self, row: Row) -> tuple[str | None, str | None]:
        keys = self._takeover.keys
        return row_name(keys, row.table, row.old), row_name(keys, row.table, row.new)

    def _name(self, target: Target) -> str:
        name = row_name(self._takeover.keys, target.table.name, target.image)
        if name is None:
            raise DecodeError(f"A row does not fit format {target.format.number} of {target.table.name}.")
        return name

    def before_row(self, row: Row) -> RowAction | Fault:
        if (row.at, row.tag) not in self._ruled:  # a child that waits is ruled on again
            self._ruled.add((row.at, row.tag))
            old_name, new_name = self._names(row)
            self._ruled_copies[old_name] -= 1
            self._ruled_copies[new_name] += 1
        try:
            old = self._lookup.target(row, row.old)
            new = self._lookup.target(row, row.new)
            if bool(old) != bool(row.old) or bool(new) != bool(row.new):
                return RowAction(row)  # the engine names what is missing
            if fault := next(filter(None, (self._misread(row, target) for target in (old, new) if target)), None):
                return fault
            if old and new and (old.keyless or new.keyless or self._name(old) != self._name(new)):
                return self._replacement(row, old, new)
            if old:
                return self._removal(row, old) if old.keyless else self._change(row, old, new)
            assert new
            return self._addition(row, new)
        except DecodeError as error:
            return Fault(row, None, Cause.FORMAT_MISMATCH, error.message)

    def check_ddl(self, statement: Statement) -> Fault | None:
        catalog = self._takeover.catalog
        name = Ddl.of(statement).emptied_table
        if not (name and catalog.table(name)):
            return None
        newest = f"SELECT MAX(RDB$RECORD_VERSION) FROM {sql.quote(name, catalog.dialect)} WHERE RDB$RECORD_VERSION"
        others = "<> CURRENT_TRANSACTION"
        evidence = self._evidence
        while (found := self._takeover.transaction.evaluate(f"({newest} {others})")) and int(
            found
        ) >= evidence.threshold:
            if evidence.is_recent(int(found)):
                text = (
                    f"This statement would empty {name}, which has rows that may be newer than the entry. Leave the "
                    "statement out with --skip-op."
                )
                return Fault(statement, None, Cause.DELETE_DIFFERS, text)
            others = f"< {int(found)}"
        return None

    def _misread(self, row: Row, target: Target) -> Fault | None:
        """An image is told by its length alone, and an ALTER TYPE can keep the length."""
        number = self._entry.formats.get(row.table, 0)
        newest = target.format
        then = next((f for f in target.table.formats if f.number <= number and f.length == newest.length), newest)
        if then.layout != newest.layout:
            text = (
                f"{row.table} has been altered since the entry was made, and the engine would misread this row. Use "
                "`verify --fix`."
            )
            return Fault(row, None, Cause.FORMAT_MISMATCH, text)
        return None

    def _replacement(self, row: Row, old: Target, new: Target) -> RowAction | Fault:
        """An update after which the row has another name, or none: its two halves are judged apart."""
        if self._name(old) == self._name(new):
            return self._new_blobs(row, new)
        delete = Row(op.DELETE, row.transaction, row.at, row.table, row.old, b"")
        removal = self._removal(delete, old) if old.keyless else self._change(delete, old, None)
        if isinstance(removal, Fault):
            return removal
        addition = self._addition(as_guarded_insert(row), new, replacing=old if removal.row else None)
        if isinstance(addition, Fault):
            return addition
        if removal.row and addition.row:
            return RowAction(row)
        return RowAction(removal.row or addition.row, addition.decision or removal.decision)

    def _addition(self, row: Row, new: Target, replacing: Target | None = None) -> RowAction | Fault:
        ruling = self._keyless_insert(row, new) if new.keyless else self._keyed_insert(row, new)
        if isinstance(ruling, Fault) or ruling.row is None:
            return ruling
        for holder in self._lookup.holders(new):
            if not (replacing and self._lookup.exists(new, f"{holder.condition} AND {replacing.alike}")):
                return self._conflict(Conflict(Cause.INSERT_EXISTS, row, new, holder.values, holder.condition))
        return RowAction(as_guarded_insert(row))

    def _keyed_insert(self, row: Row, new: Target) -> RowAction | Fault:
        seen = self._lookup.find(new)
        if seen and seen.equal:
            return self._needless(row, new, "is there already")
        if seen:
            return self._conflict(Conflict(Cause.INSERT_EXISTS, row, new, new.key, new.by_key))
        since = self._evidence.since(new, self._name(new))
        if since is Since.NOTHING:
            return RowAction(row)
        if since is Since.REMOVED:
            return self._needless(row, new, "has been deleted since, or has got another key")
        if since is Since.CHANGED:
            text = (
                f"The primary has changed {_describe(row, new)} since the entry was made, and the replica lacks that "
                "row. Use `verify --fix`."
            )
            return Fault(row, None, Cause.UNDECIDED, text)
        return self._undecided(row, new, "whether the primary has deleted it since the entry was made")

    def _change(self, row: Row, old: Target, new: Target | None) -> RowAction | Fault:
        seen = self._lookup.find(old)
        verb = "update" if new else "delete"
        if seen is None:
            return self._addition(row, new) if new else self._needless(row, old, "is gone already")
        if new and (now := self._lookup.find(new)) and now.equal:
            return self._needless(row, new, "has these values already")
        name = self._name(old)
        if not seen.equal:
            since: Since | None = Since.CHANGED
        elif name in self.written or name in self._written_before or not self._evidence.is_recent(seen.version):
            since = Since.NOTHING
        else:
            since = self._evidence.since(old, name)
        if since is None:
            return self._undecided(
                row, old, "whether it has changed since the entry was made, although it has the old values"
            )
        if since is Since.NOTHING:
            return RowAction(row)
        return self._conflict(Conflict(Cause(f"{verb}_differs"), row, old, old.key, old.by_key))

    def _keyless_insert(self, row: Row, new: Target) -> RowAction | Fault:
        name = self._name(new)
        wanted = self._evidence.copies_wanted(new, name, self._ruled_copies[name])
        if wanted is None:
            if self._evidence.is_missing(new, name, max(self.written[name], 0)):
                return RowAction(row)
            return self._undecided(row, new, "whether the insert would duplicate a row that the replica already has")
        lacking = wanted - self._lookup.count(new, new.alike)
        if new.has_blobs and lacking != 1:  # which of the rows that are alike is there matters too
            return self._new_blobs(row, new)
        return RowAction(row) if lacking > 0 else self._needless(row, new, "is there as often as on the primary")

    def _new_blobs(self, row: Row, new: Target) -> RowAction | Fault:
        """Rows with no key that differ only in their blobs. No number of rows that are alike shows what is lacking."""
        name = self._name(new)
        wanted = None
        if row.old and self._put_here(name) >= self._lookup.count(new, new.alike) > 0:
            return RowAction(row)
        if self._evidence.copies_wanted(new, name, 0) is not None:
            wanted = self._evidence.copies_with_blobs(new, name)
        if wanted is None:
            return self._undecided(row, new, "which of the rows that differ only in a blob it is", journal=False)
        if self._lookup.count(new, new.equal) < wanted:
            return RowAction(row)
        return self._needless(row, new, "is there as often as on the primary")

    def _removal(self, row: Row, old: Target) -> RowAction | Fault:
        """Of a row with no key. No version shows that an equal row has been deleted in its place."""
        name = self._name(old)
        wanted = self._evidence.copies_wanted(old, name, self._ruled_copies[name])
        if wanted is None:
            if self._put_here(name) > 0:
                return RowAction(row)
            return self._undecided(row, old, "whether an equal row on the replica is that same row", journal=False)
        surplus = self._lookup.count(old, old.alike) > max(wanted, 0)
        return RowAction(row) if surplus else self._needless(row, old, "is gone already")

    def _put_here(self, name: str) -> int:
        """How many rows of this name the run itself has put there."""
        return self._written_before[name] + self.written[name]

    def _needless(self, row: Row, target: Target, state: str) -> RowAction | Fault:
        if key := self._evidence.key_of_the_replica_alone(target):
            text = (
                f"The primary lacks the key {key}, so {_describe(row, target)} may be several rows there. "
                "fbreplay cannot tell whether this change is still needed. Drop that key, or use `verify --fix`."
            )
            return Fault(row, None, Cause.UNDECIDED, text)
        reason = f"The {op.KINDS[row.tag]} is not needed: {_describe(row, target)} {state}."
        return RowAction(
            None, Decision(Action.DROP, reason, row.transaction, details={"table": row.table, "key": target.key})
        )

    def _undecided(self, row: Row, target: Target, doubt: str, *, journal: bool = True) -> Fault:
        advice = self._evidence.advice(journal=journal)
        return Fault(
            row, None, Cause.UNDECIDED, f"For {_describe(row, target)}, fbreplay cannot tell {doubt}. {advice}"
        )

    def _conflict(self, conflict: Conflict) -> RowAction | Fault:
        policy = self._policies.get(conflict.row.table) or self._policies.get(None) or Policy("stop")
        ending = "The change is discarded." if policy.name == "discard" else "The entry stays in the quarantine."
        decision = conflict.decision(self._lookup, self._takeover.catalog, policy.name, policy.name, ending)
        if policy.name == "discard":
            return RowAction(None, decision)
        story = (
            f"{conflict.story()} The row has changed since the entry was made. --on-conflict discard keeps the "
            "replica's row, and applies the rest of the entry."
        )
        return ConflictFault(conflict.row, None, conflict.kind, story, decision=decision)


def _describe(row: Row, target: Target) -> str:
    return f"the {row.table} row" + (f" with {show_row(target.key)}" if target.key else "")
