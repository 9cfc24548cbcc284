"""`--on-conflict`: the replica's row is not the one that the primary changed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from fbreplay import sql
from fbreplay.errors import InputError
from fbreplay.journal import operations as op
from fbreplay.journal.operations import Row
from fbreplay.journal.position import split
from fbreplay.model.causes import Cause
from fbreplay.model.decisions import Action, Decision
from fbreplay.planner.netting import FirstHalf, GuardedInsert, as_guarded_insert
from fbreplay.planner.summaries import decode
from fbreplay.records.formats import BLOB_TYPES, DecodeError, Field, with_nulls
from fbreplay.records.tables import Schema, Table
from fbreplay.records.values import JsonValue, show_row
from fbreplay.steps.match_all_columns import MatchAllColumns
from fbreplay.steps.policies import Policy, parse_policies
from fbreplay.steps.step import Handler, RepairStep, RowAction, RowHandler, RunContext, repeated
from fbreplay.takeover.copying import NoExactCopyError
from fbreplay.takeover.faults import Fault
from fbreplay.takeover.lookup import RowLookup, Target
from fbreplay.takeover.takeover import Takeover
from fbreplay.takeover.writer import OverwritingInsert

_STORIES = {
    Cause.INSERT_EXISTS: "already has a row",
    Cause.UPDATE_MISSING: "has no row to update",
    Cause.UPDATE_DIFFERS: "has other values than the primary had in the row to update",
    Cause.DELETE_MISSING: "has no row to delete",
    Cause.DELETE_DIFFERS: "has other values than the primary had in the row to delete",
}
_ENDINGS = {
    "overwrite": "The primary's change is applied.",
    "discard": "The change is discarded.",
    "quarantine": "The change's transaction is quarantined.",
    "stop": "The run stops here.",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class ConflictFault(Fault):
    """A conflict whose policy is to stop, or to quarantine the transaction."""

    decision: Decision
    set_aside: bool = False


@dataclass(frozen=True, slots=True)
class Conflict:
    """A change whose row on the replica is not as the primary had it."""

    kind: Cause
    row: Row
    target: Target
    key: dict[str, JsonValue]
    condition: str | None
    """Finds the replica's row, if there is one."""

    def story(self) -> str:
        which = f" with {show_row(self.key)}" if self.key else ""
        return f"{self.kind}: {self.row.table} on the replica {_STORIES[self.kind]}{which}."

    def decision(self, lookup: RowLookup, schema: Schema, policy: str, resolution: str, ending: str) -> Decision:
        row = self.row
        details = {
            "conflict": self.kind,
            "table": row.table,
            "key": self.key,
            "policy": policy,
            "resolution": resolution,
            "old": decode(schema, row.table, row.old),
            "new": decode(schema, row.table, row.becomes if isinstance(row, FirstHalf) else row.new),
            "replica": lookup.row(self.target, self.condition) if self.condition else None,
        }
        return Decision(Action.CONFLICT, f"{self.story()} {ending}", row.transaction, *split(row.at), details)


def _resolve_names(policies: Mapping[str | None, Policy], schema: Schema) -> dict[str | None, Policy]:
    """A misspelt table would get another policy in silence, so each must be on the replica."""
    resolved: dict[str | None, Policy] = {}
    for name, policy in policies.items():
        table = name and (schema.table(name) or schema.table(name.upper()))
        if name and not table:
            raise InputError(f"--on-conflict names table {name}, which the replica does not have.", "Check the name.")
        if table and policy.column and _column(table, policy.column) is None:
            message = (
                f"--on-conflict compares {table.name}.{policy.column}, but that column is a blob, or is not a stored "
                "column."
            )
            raise InputError(message, "Name a column such as a timestamp or a version number.")
        resolved[table.name if table else None] = policy
    return resolved


def _column(table: Table, name: str) -> Field | None:
    fields = {field.name: field for field in table.formats[0].fields if field.type not in BLOB_TYPES}
    return fields.get(name) or fields.get(name.upper())


@dataclass(frozen=True)
class ResolveConflicts(RepairStep):
    """Compare each row with the replica's before it is sent. Each rule is POLICY or TABLE=POLICY."""

    kind = "resolve_conflicts"
    lossless = False
    order = 55
    is_open_ended = True

    rules: tuple[str, ...]

    def arguments(self) -> list[str]:
        return repeated("--on-conflict", self.rules)

    def sentences(self) -> list[str]:
        policies = parse_policies(self.rules).items()
        return [f"Resolve conflicts{f' in {table}' if table else ''} by: {policy}." for table, policy in policies]

    @property
    def sets_aside(self) -> bool:
        return any(policy.name == "quarantine" for policy in parse_policies(self.rules).values())

    def server_would_undo(self, takeover: Takeover) -> bool:
        return True

    def policies(self, schema: Schema) -> dict[str | None, Policy]:
        """By the table's name on the replica; None stands for all the other tables."""
        return _resolve_names(parse_policies(self.rules), schema)

    def start(self, context: RunContext) -> Handler:
        matching = any(isinstance(step, MatchAllColumns) for step in context.steps)
        return _Resolver(context.takeover, self, match_all_columns=matching)


class _Resolver(RowHandler):
    """Looks for a conflict at each row, and applies its table's policy."""

    def __init__(self, takeover: Takeover, step: ResolveConflicts, *, match_all_columns: bool) -> None:
        self._takeover = takeover
        self._step = step
        self._matching = match_all_columns
        self.before_batch()

    def before_batch(self) -> None:
        self._lookup = self._takeover.lookup
        self._policies = self._step.policies(self._takeover.catalog)
        self._withheld: set[int] = set()
        """The positions of the updates whose first half has not gone in."""
        self._half_done: dict[int, Decision] = {}
        """By position, the decisions about updates whose first half has overwritten a conflict."""

    def watches(self, row: Row) -> bool:
        return None in self._policies or row.table in self._policies

    def before_row(self, row: Row) -> RowAction | Fault:
        if isinstance(row, GuardedInsert):  # it overwrites nothing
            return self._second_half(row)
        try:
            conflict = self._find(row)
        except DecodeError as error:
            return Fault(row, None, Cause.FORMAT_MISMATCH, error.message)
        if conflict is None:
            return RowAction(row)
        policy = self._policies.get(row.table) or self._policies[None]
        resolution, why = self._compare(conflict, policy) if policy.column else (policy.name, "")
        ending = why + _ENDINGS[resolution]
        decision = conflict.decision(self._lookup, self._takeover.catalog, str(policy), resolution, ending)
        if resolution == "overwrite":
            return self._overwrite(conflict, decision)
        if isinstance(row, FirstHalf):
            self._withheld.add(row.at)
        if resolution == "discard":
            return RowAction(None, decision)
        aside = resolution == "quarantine"
        return ConflictFault(
            row, None, conflict.kind, f"{conflict.story()} {why}".strip(), decision=decision, set_aside=aside
        )

    def _overwrite(self, conflict: Conflict, decision: Decision) -> RowAction | Fault:
        """Keep the replica's row. The decision about an update in two halves waits for the second."""
        row = conflict.row
        transaction = self._takeover.transaction
        try:
            found = transaction.copier.copy(conflict.target.table, conflict.condition) if conflict.condition else None
        except NoExactCopyError as error:
            return Fault(row, None, Cause.UNKNOWN, str(error))
        if found or row.new:
            decision = transaction.keeper.tie(decision, found.as_insert if found else None, row if row.new else None)
        if isinstance(row, FirstHalf):
            self._half_done[row.at] = decision
            return RowAction(_overwriting(conflict))
        return RowAction(_overwriting(conflict), decision)

    def _second_half(self, row: Row) -> RowAction:
        if row.at in self._withheld:
            return RowAction(None)
        if decision := self._half_done.get(row.at):
            return RowAction(row, self._takeover.transaction.keeper.tie(decision, None, row))
        return RowAction(row)

    def _find(self, row: Row) -> Conflict | None:
        target = self._lookup.target(row, row.old or row.new)
        if target is None:
            return None
        if not row.old:
            holders = self._lookup.holders(target)
            return (
                Conflict(Cause.INSERT_EXISTS, row, target, holders[0].values, holders[0].condition) if holders else None
            )
        if not (target.table.lookup_key or self._matching):
            return None  # the engine says that there is no key
        own_row = (self._lookup.own_row(target) or target.equal) if target.keyless else target.by_key
        seen = self._lookup.find(target, own_row)
        verb = "update" if row.new or isinstance(row, FirstHalf) else "delete"
        if seen is None:
            return Conflict(Cause(f"{verb}_missing"), row, target, target.key, None)
        return None if seen.equal else Conflict(Cause(f"{verb}_differs"), row, target, target.key, own_row)

    def _compare(self, conflict: Conflict, policy: Policy) -> tuple[str, str]:
        """NULL loses to any value, and the primary wins a tie."""
        row = conflict.row
        target = conflict.target
        if conflict.condition is None:
            return "overwrite", ""
        field = _column(target.table, policy.column or "")
        image = (row.becomes if isinstance(row, FirstHalf) else row.new) or row.old
        format = target.table.format_of(image)
        if not (field and format and field.id in format.by_id):
            return "stop", f"{row.table} has no column {policy.column} to compare. "
        name = sql.quote(field.name, self._takeover.catalog.dialect)
        (value,) = sql.stored_values(format, image, [field.id])
        sign, word = (">", "greater") if policy.name == "maximum" else ("<", "less")
        beats = "IS NOT NULL" if value is None else f"{sign} ({sql.literal(value, format.by_id[field.id])})"
        if self._lookup.exists(target, f"{conflict.condition} AND {name} {beats}"):
            return "discard", f"The replica's {field.name} is {word}. "
        return "overwrite", f"The replica's {field.name} is not {word}. "


def _overwriting(conflict: Conflict) -> Row | None:
    row = conflict.row
    if conflict.condition is None and not row.new:
        return None
    if conflict.condition is None and conflict.target.keyless:
        return as_guarded_insert(row)
    if conflict.kind == Cause.INSERT_EXISTS:
        return OverwritingInsert(op.INSERT, row.transaction, row.at, row.table, b"", row.new, row.blobs)
    if conflict.kind == Cause.UPDATE_DIFFERS and row.blobs:
        # The engine keeps the replica's blob where both images name the same one, and it may be what differs.
        return replace(row, old=with_nulls(row.old, (field.id for field in conflict.target.format.blobs)))
    return row
