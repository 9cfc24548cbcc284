"""The commands that mend a failure, lossless ones first."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from fbreplay.applier.options import ApplyOptions
from fbreplay.applier.results import Failure
from fbreplay.applier.scope import foresee
from fbreplay.diagnosis import origins
from fbreplay.diagnosis.report import Diagnosis, Remedy
from fbreplay.diagnosis.schema import Comparison, Mend
from fbreplay.diagnosis.scripts import write_script
from fbreplay.diagnosis.trial import Trial, group_key
from fbreplay.engine.failures import EngineError
from fbreplay.errors import UnavailableError
from fbreplay.journal.position import position
from fbreplay.planner.plan import Exclusions
from fbreplay.records import sql

_ALREADY_THERE = re.compile(r"already exists|violation of PRIMARY or UNIQUE KEY constraint \"RDB\$INDEX")
_OVER_OWN_ROWS = re.compile(r"NOT NULL|duplicate value|violation of (PRIMARY|FOREIGN)")
_NEED_THE_PRIMARY = {
    "missing_parent": "copies the parent",
    "missing_table": "creates the table",
    "missing_sequence": "creates the sequence",
    "format_mismatch": "shows the difference, and writes the DDL",
}
_MOST_OWN_ROWS = 100


@dataclass(slots=True)
class _Fix:
    summary: str
    lossless: bool
    options: dict[str, Any] = field(default_factory=dict)
    mend: Mend | None = None


class Adviser:
    def __init__(self, trial: Trial, options: ApplyOptions, comparison: Comparison | None, found: Diagnosis) -> None:
        self._trial, self._takeover, self._comparison, self._found = trial, trial.takeover, comparison, found
        self._options, self._failures = options, trial.rehearsal.failures

    def advise(self, failure: Failure | None) -> None:
        """The first remedy also carries the lossless ones for what lies ahead, so that one command does it all."""
        found, ahead = self._found, list[_Fix]()
        for index, group in enumerate(found.ahead):
            same = failure is not None and group_key(group.first) == group_key(failure)
            fixes = [] if same else list(self._fixes(group.first))
            ahead += [fix for fix in fixes[:1] if fix.lossless]
            remedy = self.remedy(fixes[0]) if fixes else None
            source = None if same else origins.origin(self._takeover, group.first, self._comparison)
            found.ahead[index] = replace(
                group, remedy=remedy, origin=source, prevention=origins.prevention(group.first)
            )
        if failure is None:
            return
        found.origin = origins.origin(self._takeover, failure, self._comparison)
        found.prevention = origins.prevention(failure)
        if found.state != "stuck":
            return
        for fix in self._fixes(failure, found.notes):
            remedy = self.remedy(fix, ahead if fix.lossless else [])
            if not fix.lossless:
                remedy = replace(remedy, forecast=foresee(self._takeover, self._trial.start, _exclusions(fix)))
            found.remedies += [remedy] if remedy.command else []

    def remedy(self, fix: _Fix, more: list[_Fix] | None = None) -> Remedy:
        options, fixes, replica = self._options, [fix, *(more or [])], self._takeover.replica
        for each in fixes:
            merged: dict[str, Any] = {
                name: [*getattr(options, name), *value] if isinstance(value, list) else value
                for name, value in each.options.items()
            }
            options = replace(options, **merged)
        if mends := [each.mend for each in fixes if each.mend]:
            purpose = [f"For {self._takeover.facts.path} at {self._found.position}.", *(mend.summary for mend in mends)]
            statements = list(dict.fromkeys(statement for mend in mends for statement in mend.statements))
            try:
                path = write_script(replica.need_state_dir(), purpose, statements)
            except UnavailableError as error:
                self._found.unchecked.append(f"A remedy needs a SQL file. {error.message}")
                return Remedy(fix.summary, fix.lossless, [])
            mapping = {theirs: ours for mend in mends for theirs, ours in mend.sequences.items()}
            options = replace(options, run_sql=path, map_sequences=mapping)
        if options.only_past_skips:
            options = replace(options, archive=None)
        summary = fix.summary + (", and mend what lies ahead" if more else "")
        return Remedy(summary, fix.lossless, ["fbreplay", *options.arguments(), *replica.arguments()])

    def for_divergence(self, mend: Mend) -> Remedy:
        return self.remedy(_Fix(mend.summary, False, mend=mend))

    def _fixes(self, failure: Failure, notes: list[str] | None = None) -> Iterator[_Fix]:
        notes = [] if notes is None else notes
        if failure.transaction is None or failure.cause == "local_lock":
            return
        if failure.transaction in self._trial.rehearsal.waiting_for:
            return
        yield from self._lossless(failure, notes)
        if failure.cause not in ("transient_row", "journal_order") and not self._passes_anyway(failure):
            yield from self._lossy(failure)

    def _passes_anyway(self, failure: Failure) -> bool:
        """fbreplay's own replay gets past it, where the server's does not."""
        mendable = failure.cause in ("transient_row", "journal_order", "blob_error", "missing_start")
        return mendable and _still(failure, self._failures) is None

    def _lossless(self, failure: Failure, notes: list[str]) -> Iterator[_Fix]:
        cause, comparison = failure.cause, self._comparison
        if self._passes_anyway(failure):
            what = "with the start from the archive" if cause == "missing_start" else "just what the primary committed"
            yield _Fix(f"Replay {what}", True)
        elif cause == "parent_out_of_order":
            yield from self._tried(
                failure, _Fix("Replay with parents before children", True, {"reorder_fk": True}), notes
            )
        elif cause == "no_key":
            fix = _Fix("Find each such row by all of its columns", True, {"match_all_columns": True})
            yield from self._tried(failure, fix, notes)
        elif cause == "duplicate_key":
            yield from self._remove_own_rows(failure, notes)
        elif cause == "ddl_failed":
            yield from self._for_ddl(failure, notes)
        elif cause == "missing_start":
            notes.append("If an archive still has its first segments, give it as --archive: then nothing is lost.")
        elif cause in _NEED_THE_PRIMARY and comparison is None:
            notes.append(f"Diagnose again with --primary DSN for a lossless remedy, which {_NEED_THE_PRIMARY[cause]}.")
        elif cause == "missing_parent":
            yield from self._tried(
                failure, _Fix("Copy the parents from the primary", True, {"fetch_parents": True}), notes
            )
        elif comparison and (mend := comparison.mend(failure)):
            notes += mend.notes
            yield from [_Fix(mend.summary, True, mend=mend)] if mend.statements else []

    def _tried(self, failure: Failure, fix: _Fix, notes: list[str]) -> Iterator[_Fix]:
        """Offer a remedy only after the engine has got past the failure with it."""
        still = _still(failure, self._trial.rehearse(replace(self._options, **fix.options)).failures)
        if still and fix.options.get("fetch_parents"):  # a fetched parent's own may come later in the backlog
            fix.options["reorder_fk"] = True
            still = _still(failure, self._trial.rehearse(replace(self._options, **fix.options)).failures)
        if still:
            notes.append(f"--{next(iter(fix.options)).replace('_', '-')} does not help. {still.explanation}")
        else:
            yield fix

    def _remove_own_rows(self, failure: Failure, notes: list[str]) -> Iterator[_Fix]:
        table, first = failure.operation and failure.operation.table, self._own_row(failure, notes)
        if not (table and first):
            return
        if self._comparison is None:
            notes.append("Make sure that the primary does not have that row; --primary DSN checks it.")
        rows = dict([first, *filter(None, (self._own_row(other, []) for other in self._alike(failure)[1:]))])
        target = sql.quote(table, self._takeover.catalog.dialect)
        statements = [f"DELETE FROM {target} WHERE {condition}" for condition in rows.values()]
        what = "the replica's own row" if len(rows) == 1 else f"the replica's {len(rows):,} own rows"
        more = f", and {len(rows) - 1:,} more" * (len(rows) > 1)
        yield _Fix(f"Delete {what}, then replay", True, mend=Mend(f"Delete from {table}: {first[0]}{more}", statements))

    def _own_row(self, failure: Failure, notes: list[str]) -> tuple[str, str] | None:
        found, table = origins.row_in_the_way(self._takeover, failure), failure.operation and failure.operation.table
        if not (found and table):
            return None
        notes.append(f"The row in the way, on the replica: {found[0]}")
        if origins.earlier_skip(self._takeover, failure) or (
            self._comparison and self._comparison.has_row(table, found[1])
        ):
            notes.append("That row is not the replica's own, but out of date. Correct it with --run-sql.")
            return None
        return found

    def _for_ddl(self, failure: Failure, notes: list[str]) -> Iterator[_Fix]:
        message, text = failure.message or "", failure.operation.sql or "" if failure.operation else ""
        if _ALREADY_THERE.search(message):
            notes.append("The replica has this object already. Check that it is defined as the statement defines it.")
            yield _Fix("Leave out that statement, and keep the transaction's rows", True, self._operations(failure))
        elif _OVER_OWN_ROWS.search(message):
            conditions, name = self._own_rows(text)
            if 0 < len(conditions) <= _MOST_OWN_ROWS:
                summary = f"Delete the {len(conditions)} row(s) of {name} that only the replica has"
                target = sql.quote(name, self._takeover.catalog.dialect)
                yield _Fix(summary, True, mend=Mend(summary, [f"DELETE FROM {target} WHERE {c}" for c in conditions]))
            else:
                hint = "" if self._comparison else " With --primary DSN, diagnose writes that SQL."
                notes.append(f"Rows on the replica stand against it. Correct them with `apply --run-sql FILE`.{hint}")

    def _own_rows(self, statement: str) -> tuple[list[str], str]:
        named = re.search(r'\b(?:TABLE|ON)\s+(?:"((?:[^"]|"")+)"|([\w$]+))', statement, re.I)
        name = (named[1] or "").replace('""', '"') or named[2].upper() if named else ""
        table = self._takeover.catalog.table(name) if name else None
        try:
            return self._comparison.own_rows(table) if self._comparison and table else [], name
        except EngineError:  # this user may not read the table
            return [], name

    def _alike(self, failure: Failure) -> list[Failure]:
        waiting = self._trial.rehearsal.waiting_for
        return [
            failure,
            *(f for f in self._failures if group_key(f) == group_key(failure) and f.transaction not in waiting),
        ]

    def _operations(self, failure: Failure) -> dict[str, Any]:
        places = ((f.operation.segment, f.operation.offset) for f in self._alike(failure) if f.operation)
        return {"skip_operations": list(dict.fromkeys(places))}

    def _lossy(self, failure: Failure) -> Iterator[_Fix]:
        operation, kept = failure.operation, "; the quarantine keeps what is left out"
        if operation and operation.table and failure.cause == "missing_table":
            yield _Fix(
                f"Leave out every change to {operation.table}{kept}", False, {"exclude_tables": [operation.table]}
            )
        elif operation and operation.sequence and failure.cause == "missing_sequence":
            yield _Fix(
                f"Leave out the values of {operation.sequence}", False, {"exclude_sequences": [operation.sequence]}
            )
        elif failure.cause in ("duplicate_key", "ddl_failed") and not _ALREADY_THERE.search(failure.message or ""):
            yield _Fix(f"Leave out just the failing operation{kept}", False, self._operations(failure))
        numbers = list(dict.fromkeys(other.transaction for other in self._alike(failure)))
        what = f"transaction {numbers[0]}" if len(numbers) == 1 else f"the {len(numbers)} transactions that fail so"
        yield _Fix(f"Leave out {what}{kept}", False, {"skip": numbers, "only_past_skips": True})


def _still(failure: Failure, failures: list[Failure]) -> Failure | None:
    def same(other: Failure) -> bool:
        whole = other.cause == "missing_start" and other.transaction == failure.transaction
        return whole or other.operation == failure.operation

    return next(filter(same, failures), None)


def _exclusions(fix: _Fix) -> Exclusions:
    places = {position(*place) for place in fix.options.get("skip_operations", ())}
    return Exclusions(set(fix.options.get("skip", ())), places, set(fix.options.get("exclude_tables", ())))
