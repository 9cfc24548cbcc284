"""The `fbreplay undo` command."""

from typing import Annotated

import typer

from fbreplay.cli import describe
from fbreplay.cli.common import DryRun, Json, Where, Yes, command, option
from fbreplay.cli.replaying import confirm, few, show_decisions_in_short, show_headline
from fbreplay.cli.screen import Screen
from fbreplay.cli.terminal import print_json
from fbreplay.errors import InputError
from fbreplay.model.causes import Cause
from fbreplay.model.decisions import Action
from fbreplay.model.results import ApplyResult
from fbreplay.model.runs import SEE_DECISIONS
from fbreplay.model.words import count
from fbreplay.replica import Replica
from fbreplay.state.kept_rows import KeptRows
from fbreplay.steps.plan import OnKeptRows, RunSettings
from fbreplay.undo import api


@command
def undo(
    where: Where,
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="The run's ID, as `decisions` shows it.")] = None,
    last: Annotated[
        bool, option("--last", help="The newest run that changed the replica, other than an undo.")
    ] = False,
    dry_run: DryRun = False,
    partial: Annotated[
        bool, option("--partial", help="If some rows cannot be taken back, take back the others.")
    ] = False,
    displace: Annotated[
        bool,
        option(
            "--displace",
            help="Also delete the rows that have a former row's unique value, or would be orphans. They are kept.",
        ),
    ] = False,
    yes: Yes = False,
    as_json: Json = False,
    wait: Annotated[
        float, option("--wait", metavar="SECONDS", min=0, show_default=True, help="How long to wait for the server.")
    ] = 30,
) -> int:
    """Take back the rows that a run chose to insert, overwrite or delete: all of them, or none."""

    if (run is not None) == last:
        raise InputError("Give a run's ID, or --last, but not both.", SEE_DECISIONS)
    replica = where.replica()
    work = OnKeptRows(api.find_run(replica, run and run.strip().lower()), displace, partial)
    if not dry_run:
        _ask(replica, work, yes)
    result = api.run_undo(replica, work, RunSettings(dry_run=dry_run, wait=wait))
    if as_json:
        print_json(result.to_json() | {"of_run": work.run})
    else:
        _show(Screen(), result, work, replica)
    return 0 if result.ok else 1


def _ask(replica: Replica, work: OnKeptRows, yes: bool) -> None:
    preview = api.preview_undo(replica, work)
    if preview.steps:
        screen = Screen(stderr=True)
        screen.section("Plan", [f"Undo run {work.run} on {replica.path}.", *few(preview.steps)])
        screen.section("Stays", preview.stays)
        screen.line()
        confirm(yes)


def _show(screen: Screen, result: ApplyResult, work: OnKeptRows, replica: Replica) -> None:
    undone = [decision for decision in result.decisions if decision.action == Action.UNDO]
    displaced = sum("displaced" in decision.details for decision in undone)
    rows = count(len(undone) - displaced, "row")
    facts = [f"{rows} of run {work.run} {'would be ' if result.dry_run else ''}taken back"]
    if displaced:
        facts.append(f"{displaced:,} displaced")
    if result.failures:
        facts.append(f"{len(result.failures):,} refused")
    show_headline(screen, result, facts)
    refusals = [
        f"{failure.explanation}\n  The kept copy has: {describe.values(failure.operation)}"
        if failure.operation
        else failure.explanation
        for failure in result.failures
    ]
    screen.section("Refused", few(refusals))
    show_decisions_in_short(screen, result)
    screen.line()
    screen.section("Note", result.notes)
    screen.section("Next", _next(result, work, replica))


def _next(result: ApplyResult, work: OnKeptRows, replica: Replica) -> list[str]:
    lines = []
    causes = {failure.cause for failure in result.failures}
    if causes and not work.partial:
        lines.append("Nothing was changed. To take back only the other rows, add --partial.")
    if causes & {Cause.DUPLICATE_KEY, Cause.DEPENDS} and not work.displace:
        lines.append(
            "To delete the rows that are in the way, add --displace. The primary may have those rows, so try it with "
            "--dry-run first."
        )
    if causes:
        folder = KeptRows(replica.need_state_dir()).path / work.run
        lines.append(f"The former rows stay in the folders under {folder}, which `fbreplay export` reads.")
    return lines
