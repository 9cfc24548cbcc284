"""The `fbreplay seed` command."""

from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from fbreplay.cli.common import Archive, Json, PrimaryOptions, Where, Yes, command, option
from fbreplay.cli.replaying import confirm
from fbreplay.cli.screen import Screen, clearing_status, show_status
from fbreplay.cli.terminal import print_json
from fbreplay.engine.login import Login
from fbreplay.errors import InputError
from fbreplay.model.words import first_few
from fbreplay.seed.advice import how_to_copy
from fbreplay.seed.api import seed_replica
from fbreplay.seed.report import SeedOptions, SeedResult


@command
def seed(
    where: Where,
    primary_options: PrimaryOptions,
    file: Annotated[
        Path | None,
        option(
            "--from",
            metavar="FILE",
            help="A copy of the primary that was made under the backup lock, or an nbackup of level 0. Without this "
            "option, seed prints the commands that make one.",
        ),
    ] = None,
    archive: Archive = None,
    cascade: Annotated[
        bool, option("--cascade", help="The copy is of a replica whose own journal feeds this one.")
    ] = False,
    yes: Yes = False,
    wait: Annotated[
        float,
        option(
            "--wait",
            metavar="SECONDS",
            min=0,
            show_default=True,
            help="How long to wait for the lock, and then to see the server go on.",
        ),
    ] = 90,
    as_json: Json = False,
) -> int:
    """Make or remake a replica from a physical copy of the primary, while the server runs. The old one is kept."""

    if file is None:
        _show_steps(where, primary_options, as_json)
        return 0
    replica = where.replica()
    options = SeedOptions(
        file=file, archive=archive, primary=primary_options.login(replica), cascade=cascade, wait=wait
    )

    def approve(plan: SeedResult) -> None:
        _show_plan(Screen(stderr=True), plan, file)
        confirm(yes, "This replaces the replica" if plan.old_database else "This makes a replica")

    with clearing_status():
        result = seed_replica(replica, options, show_status, approve)
    if as_json:
        print_json(result.to_json())
    else:
        _show(Screen(), result)
    return 0 if result.ok else 1


def _show_steps(where: Where, given: PrimaryOptions, as_json: bool) -> None:
    replica = None
    with suppress(InputError):  # a first replica is in no replication.conf yet
        replica = where.replica(connect=False)
    settings = replica.settings if replica else None
    database = given.primary or (settings and settings.primary)
    username = given.primary_username or (settings and settings.primary_username) or "SYSDBA"
    steps = how_to_copy(replica, Login(database=database, username=username) if database else None)
    if as_json:
        print_json({"outcome": "needs_copy", "steps": [asdict(step) for step in steps]})
        return
    screen = Screen()
    screen.line("A replica is made from a physical copy of its primary. Nothing has been changed.", "bold")
    for number, step in enumerate(steps, 1):
        screen.section("Steps" if number == 1 else "", [f"{number}. {step.text}"])
        if step.command:
            screen.command(step.command)


def _show_plan(screen: Screen, plan: SeedResult, file: Path) -> None:
    steps = [
        f"Make {plan.database} a read-only replica from {file}, which has the changes of primary {plan.source_guid} "
        f"up to segment {plan.sequence}.",
        None if plan.publication else "Turn the copy's publication off.",
        plan.old_database and f"Disconnect the old replica's users, shut it down, and keep it as {plan.old_database}.",
        plan.old_control_file and f"Keep the old control file as {plan.old_control_file}.",
        f"Copy these segments from the archive: {first_few(plan.supplied, 10)}." if plan.supplied else None,
    ]
    screen.section("Plan", steps)
    screen.section("Note", plan.notes)
    screen.section("Unchecked", plan.unchecked)
    screen.line()


def _show(screen: Screen, result: SeedResult) -> None:
    headline = f"{result.outcome.upper()}  {result.database} is a copy of the primary at segment {result.sequence}"
    screen.line(headline, "bold green" if result.ok else "bold yellow")
    kept = [path for path in (result.old_database, result.old_control_file) if path]
    screen.section("Kept", ["Delete these when you no longer need them:"] if kept else [])
    screen.show(map(screen.verbatim_line, kept))
    screen.section("Note", result.notes)
    screen.section("Unchecked", result.unchecked)
    screen.section("Next", [result.next_step])
    if result.section:
        screen.line()
        screen.show(screen.verbatim_line(line, 0) for line in result.section.splitlines())
