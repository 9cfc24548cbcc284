"""The commands that mend a failure, lossless ones first."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from fbreplay import sql
from fbreplay.diagnosis import origins, statements
from fbreplay.diagnosis.claims import Claims
from fbreplay.diagnosis.own_rows import OwnRow, row_in_the_way
from fbreplay.diagnosis.report import Diagnosis, Remedy
from fbreplay.diagnosis.schema import Comparison, CorrectiveSql
from fbreplay.diagnosis.scripts import write_script
from fbreplay.diagnosis.trial import Trial, group_key, same_place
from fbreplay.engine import objects
from fbreplay.engine.failures import ConnectionLostError, EngineError
from fbreplay.errors import UnavailableError
from fbreplay.journal.position import describe, position, split
from fbreplay.model.causes import Cause, DdlRefusal, ddl_refusal
from fbreplay.model.decisions import Action
from fbreplay.model.results import Failure
from fbreplay.model.states import State
from fbreplay.model.words import count
from fbreplay.planner.plan import Exclusions
from fbreplay.records.formats import DecodeError
from fbreplay.records.tables import Table
from fbreplay.records.typenames import format_differences
from fbreplay.replay.scope import foresee
from fbreplay.sql.ddl import Ddl
from fbreplay.steps.options import ApplyOptions
from fbreplay.takeover.backlog import BacklogIndex

_NEED_THE_PRIMARY = {
    Cause.MISSING_PARENT: "copies the parent",
    Cause.MISSING_TABLE: "creates the table",
    Cause.MISSING_SEQUENCE: "creates the sequence",
    Cause.FORMAT_MISMATCH: "shows the difference, and writes the DDL",
}
_HOW_A_REPLAY_PASSES = {Cause.BLOB_ERROR: "with each blob sent once", Cause.NO_KEY: "with each such row found by SQL"}
_MOST_OWN_ROWS = 100


@dataclass(slots=True)
class _Fix:
    summary: str
    lossless: bool
    """It is meant to be: it leaves out nothing that the replica needs."""
    options: dict[str, Any] = field(default_factory=dict)
    mend: CorrectiveSql | None = None
    doubts: list[str] = field(default_factory=list)
    """What was not compared, or did not compare equal. With any, the remedy is not called lossless."""

    @property
    def all_doubts(self) -> list[str]:
        return [*self.doubts, *(self.mend.doubts if self.mend else ())]


class Adviser:
    def __init__(self, trial: Trial, options: ApplyOptions, comparison: Comparison | None, found: Diagnosis) -> None:
        self._trial, self._takeover, self._comparison, self._found = trial, trial.takeover, comparison, found
        self._options, self._failures = options, trial.rehearsal.failures
        self._claims = Claims(trial, comparison)
        self._published = comparison.published if comparison else None
        self._backlog = BacklogIndex(self._takeover, trial.start)

    def close(self) -> None:
        self._backlog.close()

    def advise(self, failure: Failure | None) -> None:
        """The first remedy also carries the lossless ones for what lies ahead, so that one command does it all."""
        found, ahead = self._found, list[_Fix]()
        for index, group in enumerate(found.ahead):
            same = failure is not None and group_key(group.first) == group_key(failure)
            fixes = [] if same else list(self._fixes(group.first))
            ahead += [fix for fix in fixes[:1] if fix.lossless and not fix.all_doubts]
            remedy = self._remedy(fixes[0], rehearse=False) if fixes else None
            source = None if same else origins.origin(self._takeover, group.first, self._published)
            found.ahead[index] = replace(
                group, remedy=remedy, origin=source, prevention=origins.prevention(group.first)
            )
        if failure is None:
            return
        found.origin = origins.origin(self._takeover, failure, self._published)
        found.prevention = origins.prevention(failure)
        if found.state != State.STUCK:
            return
        for fix in self._fixes(failure, found.notes):
            remedy = self._remedy(fix, ahead if fix.lossless else [], failure)
            if not remedy.lossless:
                remedy = replace(remedy, forecast=foresee(self._takeover, self._trial.start, _exclusions(fix)))
            found.remedies += [remedy] if remedy.command else []

    def plain_replay(self, summary: str) -> Remedy:
        return self._remedy(_Fix(summary, True))

    def _remedy(
        self, fix: _Fix, more: list[_Fix] | None = None, failure: Failure | None = None, *, rehearse: bool = True
    ) -> Remedy:
        options, fixes, replica = self._options, [fix, *(more or [])], self._takeover.replica
        for each in fixes:
            merged: dict[str, Any] = {
                name: [*getattr(options, name), *value] if isinstance(value, list) else value
                for name, value in each.options.items()
            }
            options = replace(options, **merged)
        if mends := [each.mend for each in fixes if each.mend]:
            purpose = [f"For {self._takeover.facts.path} at {describe(self._trial.start.at)}."]
            purpose += [line for mend in mends for line in (mend.summary, *mend.rows)]
            lines = list[str]()
            for mend in mends:  # two mends may share a statement; one may repeat its own, as in grant, revoke, grant
                lines += [statement for statement in mend.statements if statement not in lines]
            try:
                path = write_script(replica.make_state_dir(), purpose, lines)
            except UnavailableError as error:
                self._found.unchecked.append(f"A remedy needs a SQL file. {error.message}")
                return Remedy(fix.summary, False, [])
            mapping = {theirs: ours for mend in mends for theirs, ours in mend.sequences.items()}
            options = replace(options, run_sql=path, map_sequences=mapping)
        if options.only_past_skips:
            options = replace(options, archive=None)
        others = list(dict.fromkeys(each.summary for each in fixes))[1:]
        shown = others if len(others) <= 3 else [*others[:2], f"mend {len(others) - 2} more kinds"]
        summary = "; ".join([fix.summary, *(other[0].lower() + other[1:] for other in shown)])
        command = ["fbreplay", *options.arguments(), *replica.arguments()]
        if options.fetch_parents and options.wait > ApplyOptions().wait:  # it needs as long as its rehearsal had
            command += ["--wait", f"{options.wait:g}"]
        if not fix.lossless:
            return Remedy(summary, False, command)
        mended = {mend.table for mend in mends if mend.table}
        claim = self._claims.judge(options, failure, mended) if rehearse else self._claims.untried(mended)
        doubts = [*fix.all_doubts, *claim.doubts]
        return Remedy(summary, not doubts, command, [], claim.rehearsed, claim.rehearsal, doubts)

    def for_divergence(self, mend: CorrectiveSql) -> Remedy:
        return self._remedy(_Fix(mend.summary, False, mend=mend))

    def _fixes(self, failure: Failure, notes: list[str] | None = None) -> Iterator[_Fix]:
        notes = [] if notes is None else notes
        if failure.transaction is None or failure.cause == Cause.LOCAL_LOCK:
            return
        if failure.transaction in self._trial.rehearsal.waiting_for:
            return
        fixes = list(self._lossless(failure, notes))
        if not any(fix.lossless and not fix.all_doubts for fix in fixes):
            fixes[:0] = self._last_lossless(failure, notes)
        yield from fixes
        if failure.cause not in (Cause.TRANSIENT_ROW, Cause.JOURNAL_ORDER) and not self._passes_anyway(failure):
            yield from self._lossy(failure)

    def _last_lossless(self, failure: Failure, notes: list[str]) -> Iterator[_Fix]:
        table = failure.operation and failure.operation.table
        if not (table and failure.constraint):
            return
        if mend := self._own_key(table, failure.constraint):
            yield _Fix(mend.summary, True, mend=mend, doubts=self._other_feeds("may have that key"))
        elif not any(other.transaction == failure.transaction for other in self._failures):
            notes.append("The backlog could not be tried this far. If a replay stops here too, diagnose again.")
            yield _Fix("Replay as far as possible", True)

    def _own_key(self, table: str, name: str) -> CorrectiveSql | None:
        return self._comparison.own_key(table, name) if self._comparison else None

    def _passes_anyway(self, failure: Failure) -> bool:
        """fbreplay's own replay gets past it, where the server's does not."""
        mendable = failure.cause in (
            Cause.TRANSIENT_ROW,
            Cause.JOURNAL_ORDER,
            Cause.BLOB_ERROR,
            Cause.MISSING_START,
            Cause.NO_KEY,
        )
        return mendable and _still(failure, self._failures) is None

    def _lossless(self, failure: Failure, notes: list[str]) -> Iterator[_Fix]:
        cause, comparison = failure.cause, self._comparison
        if self._passes_anyway(failure):
            supplied = cause == Cause.MISSING_START and any(
                d.action == Action.SUPPLY for d in self._trial.rehearsal.decisions
            )
            what = "with the start from the archive" if supplied else "only what the primary kept"
            yield _Fix(f"Replay {_HOW_A_REPLAY_PASSES.get(cause, what)}", True)
        elif cause == Cause.PARENT_OUT_OF_ORDER:
            yield from self._tried(
                failure, _Fix("Replay with parents before children", True, {"reorder_fk": True}), notes
            )
        elif cause == Cause.NO_KEY:
            fix = _Fix("Find each such row by all of its columns", True, {"match_all_columns": True})
            yield from self._tried(failure, fix, notes)
        elif cause == Cause.DUPLICATE_KEY:
            yield from self._remove_own_rows(failure, notes)
        elif cause == Cause.DDL_FAILED:
            yield from self._for_ddl(failure, notes)
        elif cause == Cause.MISSING_START:
            notes.append("If an archive still has its first segments, give it as --archive: then nothing is lost.")
        elif cause in _NEED_THE_PRIMARY and comparison is None:
            notes.append(f"Diagnose again with --primary DSN for a lossless remedy, which {_NEED_THE_PRIMARY[cause]}.")
        elif cause == Cause.MISSING_PARENT:
            yield from self._tried(
                failure, _Fix("Copy the parents from the primary", True, {"fetch_parents": True}), notes
            )
        elif failure.server_passes:
            return  # the replica's definition is right, and the row is older
        elif comparison and (mend := comparison.mend(failure, origins.failing_row(self._takeover, failure))):
            notes += mend.notes
            yield from [_Fix(mend.summary, True, mend=mend)] if mend.statements else []

    def _tried(self, failure: Failure, fix: _Fix, notes: list[str]) -> Iterator[_Fix]:
        """Offer a remedy only after the engine has got past the failure with it."""
        left = self._trial.rehearse(replace(self._options, **fix.options)).failures
        if fix.options.get("fetch_parents") and any(group_key(other) == group_key(failure) for other in left):
            # A fetched parent's own may come later in the backlog.
            reordered = self._trial.rehearse(replace(self._options, **fix.options, reorder_fk=True)).failures
            if len(reordered) < len(left):
                fix.options["reorder_fk"], left = True, reordered
        option = f"--{next(iter(fix.options)).replace('_', '-')}"
        if still := _still(failure, left):
            notes.append(f"{option} does not help. {still.explanation}")
            return
        if alike := [other for other in left if group_key(other) == group_key(failure)]:
            notes.append(
                f"{option} gets past this, but not past {count(len(alike), 'later failure')} like it: it stops at "
                f"transaction {alike[0].transaction}. {alike[0].explanation}"
            )
        yield fix

    def _remove_own_rows(self, failure: Failure, notes: list[str]) -> Iterator[_Fix]:
        table = failure.operation and failure.operation.table
        if not table:
            return
        first = self._own_row(failure, notes)
        if first:
            others = [self._own_row(other, []) for other in self._alike(failure)[1:]]
            yield from self._deletion(table, list(dict.fromkeys([first, *filter(None, others)])), notes)

    def _own_row(self, failure: Failure, notes: list[str]) -> OwnRow | None:
        table = failure.operation and failure.operation.table
        try:
            found = row_in_the_way(self._takeover, failure)
            if not (found and table):
                return None
            notes.append(f"The row in the way, on the replica: {found.shown}")
            if failure.constraint and self._own_key(table, failure.constraint):
                return None
            skipped = self._comparison is None and origins.earlier_skip(self._takeover, failure)
            if not (skipped or self._is_the_primarys(table, found)):
                return found
        except ConnectionLostError:
            raise
        except (EngineError, DecodeError):  # this user may not read the table, or it is another on the primary
            return None
        notes.append(
            "That row came from the primary, but has missed a change. To lose nothing, write the UPDATE or DELETE "
            "that brings it up to date into a file, and run `fbreplay apply --run-sql FILE`."
        )
        return None

    def _is_the_primarys(self, table: str, row: OwnRow) -> bool:
        """The primary is ahead: it also lacks a row that the backlog deletes, or gives another key."""
        if self._comparison and self._comparison.has_row(table, row.condition):
            return True
        keys, backlog = self._takeover.keys, self._up_to_the_primary(table) or self._backlog
        changes = (backlog.next_change(table, key, 0) for key in keys.unique(table, row.image))
        return any(change and keys.identity(table, change.old) == keys.identity(table, row.image) for change in changes)

    def _up_to_the_primary(self, table: str) -> BacklogIndex | None:
        return self._backlog.up_to_the_primary(self._comparison.lag, table) if self._comparison else None

    def _deletion(self, table: str, rows: list[OwnRow], notes: list[str]) -> Iterator[_Fix]:
        """Lossless only when no primary is known to have had the rows at the replica's position."""
        if triggers := objects.delete_triggers(self._takeover.database, table):
            notes.append(
                f"Deleting from {table} fires trigger {triggers[0]}, which may change other rows, so no command is "
                "offered for it. If that does no harm, put the DELETE into a file for `fbreplay apply --run-sql FILE`."
            )
            return
        doubts = self._other_feeds("may have sent such a row")
        if self._comparison is None:
            doubts.append(
                "If the primary has that row too, deleting it loses it. Diagnose with --primary DSN to check."
            )
        elif not self._up_to_the_primary(table):
            doubts.append(f"The primary may have had such a row until lately: {self._comparison.lag.explanation}.")
        which = "in the way" if doubts else "that only the replica has"
        summary = f"Delete {count(len(rows), f'{table} row')} {which}, then replay"
        target = sql.quote(table, self._takeover.catalog.dialect)
        deletes = [f"DELETE FROM {target} WHERE {row.condition}" for row in rows]
        yield _Fix(summary, True, mend=CorrectiveSql(summary, deletes, rows=[row.shown for row in rows]), doubts=doubts)

    def _other_feeds(self, what: str) -> list[str]:
        others = self._takeover.situation.other_feeds
        return [f"The replica is also fed from {', '.join(others)}, which {what}."] if others else []

    def _for_ddl(self, failure: Failure, notes: list[str]) -> Iterator[_Fix]:
        message, text = failure.message or "", failure.operation.sql or "" if failure.operation else ""
        table = self._table(text)
        if ddl_refusal(message) is DdlRefusal.ALREADY_THERE:
            yield self._leave_out_what_exists(failure, text, notes)
        elif ddl_refusal(message) is DdlRefusal.LACKS_PRIVILEGE:
            yield from self._as_sysdba(failure, notes)
        elif ddl_refusal(message) is DdlRefusal.BROKEN_BY_ROWS:
            rows = self._own_rows(table) if table else []
            if table and rows:
                notes.append(
                    f"Only the replica has: {'; '.join(row.shown for row in rows[:5])}" + "; ..." * (len(rows) > 5)
                )
                yield from self._deletion(table.name, rows, notes)
            else:
                hint = (
                    "" if self._comparison else " Diagnose with --primary DSN to find rows that only the replica has."
                )
                notes.append(
                    f"Rows on the replica break this rule. Correct them with `fbreplay apply --run-sql FILE`.{hint}"
                )

    def _table(self, text: str) -> Table | None:
        name = Ddl(text).table
        return self._takeover.catalog.table(name) if name else None

    def _leave_out_what_exists(self, failure: Failure, text: str, notes: list[str]) -> _Fix:
        """All such statements at once: a script that ran on both sides has many, often in one transaction."""
        found = {_place(failure): text}
        found |= {
            split(each.at): Ddl.of(each).text for each in statements.already_there(self._takeover, self._trial.start)
        }
        tables = (self._table(text) for text in found.values() if Ddl(text).kind == "TABLE")
        differences = [line for table in {t.name: t for t in tables if t}.values() for line in self._differences(table)]
        notes += differences
        what = "this statement, whose object" if len(found) == 1 else f"the {len(found):,} statements whose objects"
        options = {"skip_operations": list(dict.fromkeys([*found, *self._failed_before(failure)]))}
        more = len(options["skip_operations"]) - len(found)
        summary = f"Leave out {what} the replica has already" + f", and {more} that failed in an earlier run" * bool(
            more
        )
        doubts = [doubt for text in found.values() for doubt in self._object_doubts(text)]
        return _Fix(summary, not more, options, doubts=list(dict.fromkeys([*differences[:1], *doubts])))

    def _object_doubts(self, text: str) -> list[str]:
        if self._comparison is None:
            return ["What the replica has was not compared with the primary's. Diagnose with --primary DSN for that."]
        ddl = Ddl(text)
        if ddl.new_object is None:
            return [f"What this statement makes was not compared with the primary's: {' '.join(text.split())[:80]}"]
        kind, names = ddl.new_object.kind, list(ddl.new_object.names)
        if kind == "COLUMN" and ddl.has_keyword("PRIMARY", "UNIQUE", "REFERENCES", "CHECK"):
            kind, names = "TABLE", names[:1]
        doubts = self._comparison.object_doubts(kind, names)
        if kind == "TABLE" and ddl.verb == "CREATE":
            doubts += self._comparison.row_doubts(names[0])
        return doubts

    def _failed_before(self, failure: Failure) -> list[tuple[int, int]]:
        """A run that got past this statement, and failed at another of its transaction, left the log as it was."""
        return [
            (decision.segment, decision.offset)
            for decision in self._takeover.ledger.log
            if (decision.action, decision.transaction) == (Action.FAIL, failure.transaction)
            and decision.details.get("cause") == failure.cause == Cause.DDL_FAILED
            and decision.segment
            and decision.offset
        ]

    def _differences(self, ours: Table) -> list[str]:
        """How the replica's table differs from the primary's, if the primary's has never been like it."""
        theirs = self._comparison.table(ours.name) if self._comparison else None
        found = [format_differences(format, ours.formats[0]) for format in theirs.formats] if theirs else []
        if not (found and all(found)):
            return []
        return [f"The replica's {ours.name} is not the primary's, so rows may fail or get wrong values.", *found[0]]

    def _as_sysdba(self, failure: Failure, notes: list[str]) -> Iterator[_Fix]:
        grants = statements.leading_grants(self._takeover, self._trial.start)
        places, dialect = [split(grant.at) for grant in grants], self._takeover.catalog.dialect
        if _place(failure) not in places:
            notes.append(
                "To keep its effect, leave it out, and run it from a file with `fbreplay apply --run-sql FILE`, "
                "which acts as SYSDBA."
            )
            return
        what = "this statement" if len(grants) == 1 else f"the backlog's next {len(grants):,} grants and revokes"
        summary = f"Run {what} as SYSDBA, with the same grantor, then replay"
        texts = [f"{Ddl.of(grant).text.strip()}\nGRANTED BY {sql.quote(grant.user, dialect)}" for grant in grants]
        yield _Fix(summary, True, {"skip_operations": places}, CorrectiveSql(summary, texts))

    def _own_rows(self, table: Table) -> list[OwnRow]:
        try:
            found = self._comparison.own_rows(table) if self._comparison else []
            if len(found) > _MOST_OWN_ROWS:
                return []
            return [row for row in found if not self._is_the_primarys(table.name, row)]
        except ConnectionLostError:
            raise
        except (EngineError, DecodeError):  # this user may not read the table
            return []

    def _alike(self, failure: Failure) -> list[Failure]:
        waiting = self._trial.rehearsal.waiting_for
        return [
            failure,
            *(f for f in self._failures if group_key(f) == group_key(failure) and f.transaction not in waiting),
        ]

    def _operations(self, failure: Failure) -> dict[str, Any]:
        places = [*map(_place, self._alike(failure)), *self._failed_before(failure)]
        return {"skip_operations": list(dict.fromkeys(places))}

    def _lossy(self, failure: Failure) -> Iterator[_Fix]:
        operation, kept = failure.operation, " (kept in the quarantine)"
        if operation and operation.table and failure.cause == Cause.MISSING_TABLE:
            yield _Fix(
                f"Leave out every change to {operation.table}{kept}", False, {"exclude_tables": [operation.table]}
            )
        elif operation and operation.sequence and failure.cause == Cause.MISSING_SEQUENCE:
            yield _Fix(
                f"Leave out the values of {operation.sequence}", False, {"exclude_sequences": [operation.sequence]}
            )
        elif (
            failure.cause in (Cause.DUPLICATE_KEY, Cause.DDL_FAILED)
            and ddl_refusal(failure.message) is not DdlRefusal.ALREADY_THERE
        ):
            options = self._operations(failure)
            number, noun = len(options["skip_operations"]), "statement" if operation and operation.sql else "row change"
            what = f"this {noun}" if number == 1 else f"the {count(number, noun)} that fail this way"
            yield _Fix(f"Leave out only {what}{kept}", False, options)
        can_overwrite = failure.server_passes and not self._takeover.facts.can_bugcheck
        if can_overwrite and failure.cause == Cause.DUPLICATE_KEY and operation and operation.table:
            summary = f"Let inserts into {operation.table} overwrite the rows in their way, as the server would"
            yield _Fix(summary, False, {"on_conflict": [f"{operation.table}=overwrite"]})
        numbers = list(dict.fromkeys(other.transaction for other in self._alike(failure)))
        what = (
            f"all of transaction {numbers[0]}"
            if len(numbers) == 1
            else f"the {len(numbers):,} transactions that fail this way"
        )
        yield _Fix(f"Leave out {what}{kept}", False, {"skip": numbers, "only_past_skips": True})


def _place(failure: Failure) -> tuple[int, int]:
    return (failure.operation.segment, failure.operation.offset) if failure.operation else (0, 0)


def _still(failure: Failure, failures: list[Failure]) -> Failure | None:
    return next((other for other in failures if same_place(other, failure)), None)


def _exclusions(fix: _Fix) -> Exclusions:
    places = {position(*place) for place in fix.options.get("skip_operations", ())}
    return Exclusions(set(fix.options.get("skip", ())), places, set(fix.options.get("exclude_tables", ())))
