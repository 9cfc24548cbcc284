"""Which entries a retry takes on, and with which options."""

import uuid
from collections.abc import Collection, Sequence
from dataclasses import replace

from fbreplay.errors import InputError, RefusedError
from fbreplay.quarantine.held import in_order
from fbreplay.state.quarantine import APPLIED, DROPPED, HELD, REPLACED, Quarantine, QuarantineEntry
from fbreplay.steps.archive import SupplySegments
from fbreplay.steps.options import ApplyOptions, plan_of
from fbreplay.steps.plan import OnEntries, RepairPlan
from fbreplay.steps.policies import parse_policies


def _check_options(options: ApplyOptions, ids: list[int] | None) -> None:
    if options.skip or options.until or options.on_copy or options.on_error != "stop":
        raise InputError("A retry takes no --skip, --until, --on-copy or --on-error.", "Leave the option out.")
    if options.delete_own_rows or options.delete_in_the_way or options.delete_all_own_rows:
        raise InputError("A retry deletes no row that is in its way.", "Leave the option out, and use `verify --fix`.")
    if any(policy.name not in ("discard", "stop") for policy in parse_policies(options.on_conflict).values()):
        hint = "Give --on-conflict discard or stop. `verify --fix` brings a row to the primary's state."
        raise InputError("A retry never overwrites a row that has changed since the entry was made.", hint)
    if options.skip_operations and len(ids or ()) != 1:
        raise InputError("--skip-op names a place in one entry, as `quarantine show` gives it.", "Give one ID.")


def retry_plan(ids: list[int] | None, options: ApplyOptions) -> RepairPlan:
    """The plan that retries these entries, or with None all that are held. A retry only reads the archive."""
    _check_options(options, ids)
    archive = str(options.archive.absolute()) if options.archive else None
    work = OnEntries(None if ids is None else tuple(ids), archive)
    return replace(plan_of(options).without(SupplySegments), work=work)


def choose(
    quarantine: Quarantine, ids: Sequence[int] | None, source: uuid.UUID | None = None, done: Collection[int] = ()
) -> tuple[list[QuarantineEntry], list[str]]:
    """The entries to try, and notes on the others. `done` went in with a commit that is not confirmed yet."""
    entries = [e for e in quarantine.held() if e.kind != REPLACED] if ids is None else map(quarantine.entry, ids)
    chosen = []
    notes = []
    for entry in entries:
        if entry.status == DROPPED:
            raise InputError(f"Entry {entry.id} was dropped, and its rows are gone.", "See `fbreplay quarantine list`.")
        if entry.kind == REPLACED:
            raise RefusedError(
                f"Entry {entry.id} has the replica's own rows, which `verify --fix` replaced with the primary's.",
                "`fbreplay undo RUN` puts them back. `fbreplay decisions --action fix` shows the run's ID.",
            )
        if source and entry.source != str(source):
            raise RefusedError(f"Entry {entry.id} is from another primary, {entry.source}.", "Check --state-dir.")
        if entry.status == APPLIED or entry.id in done:
            notes.append(f"Entry {entry.id} was applied before, and is not applied again.")
        elif entry.status == HELD:
            chosen.append(entry)
    return in_order(chosen), notes
