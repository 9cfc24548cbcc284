"""The `fbreplay check` command."""

from typing import Annotated

from fbreplay.checkup import api
from fbreplay.checkup.report import Checkup
from fbreplay.cli.common import Archive, Json, PrimaryOptions, StalledAfter, Where, command, option
from fbreplay.cli.page import Page
from fbreplay.cli.screen import Screen, clearing_status, show_status
from fbreplay.cli.terminal import print_json
from fbreplay.model.words import count

_HOW_TO_PROMOTE = (
    "Keep all clients off the old primary. Take journal_source_directory out of this replica's section of "
    "replication.conf, restart the server, and run gfix -replica none on the database."
)


@command
def check(
    where: Where,
    primary_options: PrimaryOptions,
    promotion: Annotated[
        bool, option("--promotion", help="Say whether this replica may take over. This compares all rows.")
    ] = False,
    archive: Archive = None,
    stalled_after: StalledAfter = None,
    wait: Annotated[
        float,
        option(
            "--wait",
            metavar="SECONDS",
            min=0,
            show_default=True,
            help="With --promotion: how long to wait for rows that may be on their way.",
        ),
    ] = 10,
    as_json: Json = False,
) -> int:
    """Find what will stop or bend this replica later, or whether it may be promoted. Changes no data."""
    replica = where.replica()
    with clearing_status():
        found = api.check(
            replica,
            primary=primary_options.given_login(replica),
            archive=archive,
            promotion=promotion,
            stalled_after=stalled_after,
            wait=wait,
            status=show_status,
        )
    if as_json:
        print_json(found.to_json())
    else:
        _show(Screen(), found)
    return 0 if found.ok else 1


def _show(screen: Screen, found: Checkup) -> None:
    failing = sum(risk.blocks_promotion or not found.promotion for risk in found.findings)
    counts = [count(failing, "finding")]
    if warnings := len(found.findings) - failing:
        counts.append(count(warnings, "warning"))
    verdict = f"{found.outcome.replace('_', ' ').upper()}  {', '.join(counts)}  {found.database}"
    page = Page(screen, verdict, "bold green" if found.ok else "bold red")
    for risk in found.findings:
        label = "Finding" if risk.blocks_promotion or not found.promotion else "Warning"
        page.section(label, [f"{risk.kind}: {risk.explanation}"])
        page.section("  Fix", [risk.fix])
        page.add(screen.verbatim_line(f"{statement};") for statement in risk.sql)
        page.add(screen.command_line(words) for words in (risk.command, risk.backfill) if words)
    page.section("Note", found.notes)
    page.section("Unchecked", found.unchecked)
    if found.promotion and found.ok:
        page.section("Next", [_HOW_TO_PROMOTE])
    page.show(full=True)
