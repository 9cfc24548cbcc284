"""The `fbreplay resync` command."""

from typing import Annotated

from fbreplay.cli.common import Archive, Json, PrimaryOptions, Where, Yes, command, option
from fbreplay.cli.differences import Limit, row_steps, show_findings, show_verification
from fbreplay.cli.replaying import confirm, few
from fbreplay.cli.screen import Screen, clearing_status, show_status
from fbreplay.cli.terminal import print_json
from fbreplay.errors import InputError
from fbreplay.model.messages import SEED
from fbreplay.resync.api import resync_replica
from fbreplay.resync.report import Resynchronization, ResyncOptions

_MOST_STATEMENTS = 20
_LONGEST_STATEMENT = 200
_FILTERS = (
    "fbreplay cannot see the primary's replication.conf. If include_filter or exclude_filter keeps a table out of the "
    "journal, name it with --exclude-table. Otherwise that table gets the primary's rows too."
)


@command
def resync(
    where: Where,
    primary_options: PrimaryOptions,
    archive: Archive = None,
    exclude_table: Annotated[
        list[str] | None,
        option(
            "--exclude-table",
            metavar="NAME",
            help="Leave this table's rows as they are, since a filter keeps it out of the journal. Repeatable.",
        ),
    ] = None,
    dry_run: Annotated[
        bool, option("--dry-run", help="Compare and rehearse, on a scratch copy if there is DDL or a replay.")
    ] = False,
    yes: Yes = False,
    wait: Annotated[
        float,
        option(
            "--wait",
            metavar="SECONDS",
            min=0,
            show_default=True,
            help="How long to wait for the primary's open transactions, and for the segment that it is writing.",
        ),
    ] = 90,
    limit: Limit = 100,
    as_json: Json = False,
) -> int:
    """Take a new position, and mend the rows that differ from the primary's there. The primary stays in use.

    This is for lost segments, a lost control file, or a replica that an older copy has replaced.
    """

    replica = where.replica()
    primary = primary_options.login(replica)
    if primary is None:
        raise InputError("resync takes its rows from the primary.", "Name it with --primary HOST:PATH.")
    options = ResyncOptions(
        primary=primary,
        archive=archive,
        wait=wait,
        limit=limit,
        dry_run=dry_run,
        excluded_tables=tuple(exclude_table or ()),
    )

    def approve(found: Resynchronization) -> None:
        show_status("")
        _show_plan(Screen(stderr=True), found)
        confirm(yes)

    with clearing_status():
        found = resync_replica(replica, options, show_status, approve)
    if as_json:
        print_json(found.to_json())
    else:
        _show(Screen(), found, dry_run)
    return 0 if found.ok else 1


def _statements(found: Resynchronization) -> list[str]:
    lines = (" ".join(text.split()) for text in found.sql)
    short = [line if len(line) <= _LONGEST_STATEMENT else f"{line[:_LONGEST_STATEMENT]} ..." for line in lines]
    return few(short, _MOST_STATEMENTS)


def _show_plan(screen: Screen, found: Resynchronization) -> None:
    show_findings(screen, "Differs", found.differences)
    screen.section("SQL", _statements(found))
    if found.replay:
        steps = [
            found.replay,
            "Then give the replica the primary's definitions and rows, where they still differ. Keep the rows that "
            "this replaces or deletes in the quarantine.",
        ]
    else:
        steps = ["Run the SQL above, and copy the rows of the tables that it changes."] if found.sql else []
        steps += row_steps(found)
    place = found.place or "the position of those rows"
    screen.section("Plan", [*steps, f"Give the sequences the primary's values, and let the server go on from {place}."])
    filters = _FILTERS if found.filters_are_unknown else None
    screen.section(
        "Note", [*found.notes, filters, "If this run is interrupted, the server applies nothing until you repeat it."]
    )
    screen.line()


def _show(screen: Screen, found: Resynchronization, dry_run: bool) -> None:
    show_verification(screen, found)
    screen.section("SQL", _statements(found))
    if found.fix and any(kind != "definition" for _, kind in found.fix.left.counts):
        text = "The rows under Left still differ. Remove the cause, and run `fbreplay verify --fix`."
        screen.section("Next", [f"{text} If you cannot: {SEED}"])
    elif dry_run and found.outcome != "equal":
        screen.section("Next", ["Run the same command without --dry-run. It takes a new snapshot of the primary."])
