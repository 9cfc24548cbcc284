"""The `fbreplay quarantine` command."""

from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from fbreplay.cli import describe, remedies
from fbreplay.cli.common import Archive, DryRun, Json, PrimaryOptions, Wait, Where, Yes, command, option
from fbreplay.cli.help import Group, GroupedCommand
from fbreplay.cli.replaying import confirm, show_result
from fbreplay.cli.schema import open_schema
from fbreplay.cli.screen import Screen
from fbreplay.cli.terminal import print_json
from fbreplay.errors import FbreplayError, InputError
from fbreplay.model.causes import Cause
from fbreplay.model.words import count
from fbreplay.quarantine import entries as keeping
from fbreplay.quarantine.choice import choose, retry_plan
from fbreplay.quarantine.entries import operations_of
from fbreplay.quarantine.retry import run_retry
from fbreplay.records.tables import Schema
from fbreplay.state.quarantine import DROPPED, Quarantine, QuarantineEntry
from fbreplay.steps.options import ApplyOptions, settings_of

app = typer.Typer(help="What was left out of the replica, or replaced.", no_args_is_help=True, rich_markup_mode=None)

Ids = Annotated[
    list[int] | None, typer.Argument(metavar="[ID]...", help="Entry IDs, from `quarantine list`.", show_default=False)
]
_ON_SCREEN = 100
_IN_A_PLAN = 20


@app.command("list", cls=GroupedCommand)
@command
def list_entries(
    where: Where,
    every: Annotated[bool, option("--all", help="Also list the entries that were applied or dropped.")] = False,
    as_json: Json = False,
) -> None:
    """List the entries that are held."""

    quarantine = Quarantine(where.state_directory())
    entries = quarantine.entries() if every else quarantine.held()
    if as_json:
        print_json({"entries": [entry.to_json() for entry in entries]})
    elif entries:
        rows = (
            (e.id, e.time, e.transaction, e.kind, e.status, e.cause, e.operations, ", ".join(e.tables)) for e in entries
        )
        Screen().table(("ID", "Time", "Txn", "Kind", "Status", "Cause", "Changes", "Tables"), rows)
    else:
        Screen().line(f"{quarantine.path} holds no entry.")


@app.command("show", cls=GroupedCommand)
@command
def show(
    where: Where,
    id: Annotated[int, typer.Argument(metavar="ID", help="An entry ID, from `quarantine list`.", show_default=False)],
    formats: Annotated[
        Path | None, option("--formats", metavar="FILE", help="Decode with this file, not with the replica.")
    ] = None,
    limit: Annotated[
        int | None, option("--limit", metavar="N", min=0, help=f"Only N changes [{_ON_SCREEN}; all with --json].")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show an entry: why it is here, its error, and its rows."""

    quarantine = Quarantine(where.state_directory())
    entry = quarantine.entry(id)
    limit = _ON_SCREEN if limit is None and not as_json else limit
    with ExitStack() as exits:
        found = () if entry.status == DROPPED else operations_of(quarantine, entry, _schema(where, formats, exits))
        shown = list(islice(found, limit))
    if as_json:
        print_json({**entry.to_json(), "changes": [{**change.to_json(), "blobs": blobs} for change, blobs in shown]})
        return
    screen = Screen()
    screen.line(f"ENTRY {entry.id}  {entry.status}", "bold")
    screen.section("What", [_summary(entry)])
    screen.section("From", [f"{describe.place(entry.segment, entry.offset)}; kept since {entry.time}"])
    screen.section("Why", [entry.reason])
    screen.section("Error", [entry.error], "dim")
    lines = (f"{c.segment}:{c.offset}  {describe.operation(c, blobs)}" for c, blobs in shown)
    hidden = entry.operations - len(shown) if len(shown) == limit else 0
    screen.section("Changes", [*lines, f"and {hidden:,} more; see --limit" if hidden > 0 else None])
    screen.section("Files", [str(quarantine.path / str(entry.id))])


def _schema(where: Where, formats: Path | None, exits: ExitStack) -> Schema | None:

    try:
        return exits.enter_context(open_schema(where, formats, "utf-8"))
    except FbreplayError as error:
        if formats:
            raise
        Screen(stderr=True).line(f"The rows are not decoded. {error.message} {error.hint}", "yellow")
        return None


def _summary(entry: QuarantineEntry) -> str:
    owner = {"operations": f"a part of transaction {entry.transaction}", "replaced": "the replica's former rows"}
    tables = f" in {', '.join(entry.tables)}" if entry.tables else ""
    what = owner.get(entry.kind, f"transaction {entry.transaction}")
    return f"{what}: {count(entry.operations, 'change')}{tables}"


def _show_plan(verb: str, entries: list[QuarantineEntry], steps: list[str]) -> None:
    lines = [f"{verb} entry {entry.id}, {_summary(entry)}." for entry in entries[:_IN_A_PLAN]]
    more = f"And {len(entries) - _IN_A_PLAN:,} more." if len(entries) > _IN_A_PLAN else None
    screen = Screen(stderr=True)
    screen.section("Plan", [*lines, more, *steps])
    screen.line()


def _chosen(ids: list[int] | None, every: bool) -> list[int] | None:
    if bool(ids) == every:
        raise InputError("Give entry IDs, or --all, but not both.", "`fbreplay quarantine list` shows the entries.")
    return sorted(set(ids)) if ids else None


@app.command("retry", cls=GroupedCommand)
@command
def retry(
    where: Where,
    primary_options: PrimaryOptions,
    ids: Ids = None,
    every: Annotated[bool, option("--all", help="Every entry that is held, in order.")] = False,
    dry_run: DryRun = False,
    archive: Archive = None,
    reorder_fk: remedies.ReorderFk = False,
    fetch_parents: remedies.FetchParents = False,
    match_all_columns: remedies.MatchAllColumns = False,
    run_sql: remedies.RunSql = None,
    skip_op: remedies.SkipOp = None,
    exclude_table: remedies.ExcludeTable = None,
    on_conflict: Annotated[
        list[str] | None,
        option(
            "--on-conflict",
            group=Group.LOSSY,
            metavar="[TABLE=]POLICY",
            help="What to do if a row has changed since the entry was made: stop or discard.",
        ),
    ] = None,
    yes: Yes = False,
    as_json: Json = False,
    wait: Wait = 30,
) -> int:
    """Apply entries now. It never overwrites a row that has changed since, nor brings back a deleted one."""

    wanted = _chosen(ids, every)
    replica = where.replica()
    options = ApplyOptions(
        dry_run=dry_run,
        skip_operations=remedies.places(skip_op),
        exclude_tables=exclude_table or (),
        reorder_fk=reorder_fk,
        fetch_parents=fetch_parents,
        match_all_columns=match_all_columns,
        run_sql=run_sql,
        on_conflict=on_conflict or (),
        primary=primary_options.login(replica),
        archive=archive or replica.settings.archive,
        wait=wait,
    )
    plan = retry_plan(wanted, options)
    entries, _ = choose(Quarantine(replica.need_state_dir()), wanted)
    if (entries or run_sql) and not dry_run:
        _show_plan("Apply", entries, [*([f"First run {run_sql}."] if run_sql else []), *plan.sentences()])
        confirm(yes)
    result = run_retry(replica, plan, settings_of(options))
    if as_json:
        print_json(result.to_json())
    else:
        show_result(Screen(), result)
    if result.failures and all(failure.cause is Cause.UNDECIDED for failure in result.failures):
        return 4
    return 0 if result.ok else 1


@app.command("drop", cls=GroupedCommand)
@command
def drop(
    where: Where,
    ids: Ids = None,
    every: Annotated[bool, option("--all", help="Every entry, held or applied.")] = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Delete entries' rows for good. The replica is not touched."""

    wanted = _chosen(ids, every)
    state_dir = where.state_directory()
    quarantine = Quarantine(state_dir)
    entries = quarantine.entries() if wanted is None else [quarantine.entry(id) for id in wanted]
    if doomed := [entry for entry in entries if entry.status != DROPPED]:
        _show_plan("Delete", doomed, [])
        confirm(yes, "This permanently deletes rows that may exist only in the quarantine")
    decisions = keeping.drop(state_dir, [entry.id for entry in entries]) if entries else []
    if as_json:
        print_json({"dropped": [entry.id for entry in doomed], "decisions": [d.to_json() for d in decisions]})
    elif decisions:
        describe.show_decisions(Screen(), decisions, stamps=False)
    else:
        Screen().line("There is nothing to drop.")
