"""The `fbreplay verify` command."""

from typing import Annotated

from fbreplay.cli.common import DryRun, Json, PrimaryOptions, Where, Yes, command, option
from fbreplay.cli.differences import Limit, row_steps, show_findings, show_verification
from fbreplay.cli.replaying import confirm
from fbreplay.cli.screen import Screen, clearing_status, show_status
from fbreplay.cli.terminal import print_json
from fbreplay.errors import InputError
from fbreplay.verification import api
from fbreplay.verification.report import Verification, VerifyOptions


@command
def verify(
    where: Where,
    primary_options: PrimaryOptions,
    table: Annotated[list[str] | None, option("--table", metavar="NAME", help="Only this table. Repeatable.")] = None,
    fix: Annotated[
        bool, option("--fix", help="Give the replica the primary's rows, and quarantine the rows that this replaces.")
    ] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    wait: Annotated[
        float,
        option(
            "--wait",
            metavar="SECONDS",
            min=0,
            show_default=True,
            help="How long to wait for rows that may be on their way.",
        ),
    ] = 90,
    limit: Limit = 100,
    as_json: Json = False,
) -> int:
    """Compare formats, rows and sequences with the primary's, and look for orphans. The primary may be in use."""

    replica = where.replica()
    primary = primary_options.login(replica)
    if primary is None:
        raise InputError("verify compares the replica with its primary.", "Name it with --primary HOST:PATH.")
    options = VerifyOptions(primary=primary, tables=table or (), wait=wait, limit=limit, fix=fix, dry_run=dry_run)

    def approve(found: Verification) -> None:
        show_status("")
        _show_plan(Screen(stderr=True), found)
        confirm(yes)

    with clearing_status():
        found = api.verify(replica, options, show_status, approve)
    if as_json:
        print_json(found.to_json())
    else:
        show_verification(Screen(), found)
    return 0 if found.ok else 1


def _show_plan(screen: Screen, found: Verification) -> None:
    show_findings(screen, "Differs", found.differences)
    steps = row_steps(found)
    screen.section("Plan", [*steps, "Raise any sequence that is behind, and hand the replica back to the server."])
    screen.line()
