"""The `fbreplay diagnose` command."""

from typing import Annotated

from fbreplay.cli import describe
from fbreplay.cli.common import Archive, Json, PrimaryOptions, Rewound, StalledAfter, Wait, Where, command, option
from fbreplay.cli.page import ALWAYS, Page
from fbreplay.cli.screen import Screen, progress_bar
from fbreplay.cli.terminal import print_json
from fbreplay.diagnosis.diagnose import diagnose as run
from fbreplay.diagnosis.report import Diagnosis, Stop
from fbreplay.model.states import State
from fbreplay.model.words import count

_MOST_GROUPS = 6
_LINES_FOR_A_ROW = 2


@command
def diagnose(
    where: Where,
    primary_options: PrimaryOptions,
    archive: Archive = None,
    no_probe: Annotated[bool, option("--no-probe", help="Take no lock and send nothing; for monitoring.")] = False,
    stalled_after: StalledAfter = None,
    full: Annotated[bool, option("--full", help="Show all of the report, even if it does not fit the screen.")] = False,
    as_json: Json = False,
    wait: Wait = 10,
    rewound: Rewound = None,
) -> int:
    """Say what state the replica is in, why, and which commands repair it. Changes no data."""

    replica = where.replica(connect=not no_probe)
    with progress_bar("Trying the backlog") as progress:

        def at_stop(stop: Stop) -> None:
            with progress.paused():
                _show_stop(Screen(stderr=as_json), stop)

        found = run(
            replica,
            probe=not no_probe,
            primary=primary_options.given_login(replica),
            archive=archive,
            wait=wait,
            stalled_after=replica.settings.stalled_after if stalled_after is None else stalled_after,
            rewound=rewound,
            progress=progress,
            at_stop=at_stop,
        )
    if as_json:
        print_json(found.to_json())
    else:
        show_diagnosis(Screen(), found, full=full)
    return 0 if found.ok else 1


def _show_stop(screen: Screen, stop: Stop) -> None:
    operation = stop.operation
    screen.line(f"{State.STUCK.upper()}  {stop.database}", f"bold {describe.colour(State.STUCK)}")
    screen.line()
    screen.section(
        "Where", [f"transaction {stop.transaction}, at {describe.place(operation.segment, operation.offset)}"]
    )
    screen.section("What", [describe.operation(operation)])
    screen.section("Engine", [stop.message], "dim")
    screen.section("Next", ["fbreplay now tries the whole backlog, to find the cause and the remedies."])
    screen.line()


def show_diagnosis(screen: Screen, found: Diagnosis, *, full: bool = True) -> None:
    verdict = "  ".join(filter(None, (found.state.upper(), found.cause, found.database)))
    page = Page(screen, verdict, f"bold {describe.colour(found.state)}")
    page.section("Where", _where(found))
    if found.operation:
        what = describe.operation(found.operation)
        if not full and len(what) > _LINES_FOR_A_ROW * screen.text_width:
            what = describe.operation_in_short(found.operation, found.key_columns, _LINES_FOR_A_ROW * screen.text_width)
        page.section("What", [what])
    page.section("Why", [found.explanation.removesuffix(f" {found.next_step}")])
    page.section("", [found.origin], 3, "the origin")
    rank = 6 if found.operation else 2  # with no row to show, the message is what names the object
    page.section("Engine" if found.reproduced else "Log", [found.message], rank, "the message", "dim")
    page.section("Lag", describe.lag_lines(found.lag), 5, "the lag")
    for other in found.findings[1:]:
        text = f"{other.state}, {other.cause}: {other.explanation} {other.next_step or ''}"
        page.section("Also", [text], 1, count(len(found.findings) - 1, "more finding"))
    page.section("Ahead", _ahead(found), 4, "later failures")
    page.section("Note", [note for note in found.notes if note != found.next_step], 4 if found.remedies else 2, "notes")
    page.section("Next", [found.next_step])
    _add_remedies(page, found)
    page.section("Prevent", [found.prevention], 8, "prevention")
    conflicts = ", ".join(f"{table} {number:,}" for table, number in found.conflicts.items())
    text = f"Conflicts that the engine resolved by itself, by table: {conflicts}. `fbreplay verify` compares the rows."
    page.section("Warnings", [conflicts and text], 7, "warnings")
    page.section("Unchecked", found.unchecked, ALWAYS if found.ok else 7, "what was not checked")
    page.show(full=full)


def _ahead(found: Diagnosis) -> list[str]:
    ahead = [
        f"{count(group.count, 'more failure')}: {group.cause}"
        + (f" on {group.table}" if group.table else "")
        + (f", from transaction {group.transactions[0]}" if group.transactions else f". {group.first.explanation}")
        + (f". {group.origin}" if group.origin else "")
        for group in found.ahead
    ]
    if len(ahead) > _MOST_GROUPS:
        ahead[_MOST_GROUPS:] = [f"and {len(ahead) - _MOST_GROUPS} more kinds; `apply --dry-run` lists them all"]
    if not ahead and found.reproduced and not found.unchecked:
        return ["Nothing else in the backlog fails."]
    return ahead


def _add_remedies(page: Page, found: Diagnosis) -> None:
    """A command is never shown without its doubts and its forecast."""
    screen = page.screen
    for number, remedy in enumerate(found.remedies, 1):
        texts = [
            f"{number}. {remedy.summary}. {describe.cost(remedy.lossless, remedy.doubts)} {remedy.rehearsal}",
            *describe.caveats(remedy.doubts, remedy.forecast),
        ]
        lines = [*screen.section_lines("Do" if number == 1 else "", texts), screen.command_line(remedy.command)]
        page.add(lines, ALWAYS if number == 1 else 5, "other remedies")
    if not found.remedies:
        later = [(group.cause, group.remedy) for group in found.ahead[:_MOST_GROUPS] if group.remedy]
        for number, (cause, remedy) in enumerate(later):
            text = f"For {cause}: {remedy.summary}. {remedy.rehearsal}"
            lines = [*screen.section_lines("Later", [text]), screen.command_line(remedy.command)]
            page.add(lines, 5 if number else 1, "other remedies")


def _where(found: Diagnosis) -> list[str]:
    lines = []
    logged = found.logged
    operation = found.operation
    if operation:
        lines.append(f"transaction {found.transaction}, at {describe.place(operation.segment, operation.offset)}")
    elif found.transaction is not None:
        lines.append(f"transaction {found.transaction}")
    if logged and logged.segment is not None and found.message:
        block = f"the block at segment {logged.segment}, offset {logged.offset}"
        lines.append(f"the log names {block if logged.offset else f'segment {logged.segment}'}")
    elif found.position:
        place = describe.place(**found.position) if found.position["segment"] else "the start of segment 1"
        lines.append(f"the replica stands at {place}")
    if found.backlog and found.backlog["segments"]:
        segments = count(found.backlog["segments"], "segment")
        length = describe.size(found.backlog["bytes"])
        lines[-1:] = ["; ".join([*lines[-1:], f"backlog {length} in {segments}"])]
    return lines
