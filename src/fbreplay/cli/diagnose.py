"""The `fbreplay diagnose` command."""

from typing import Annotated

from fbreplay.cli import describe
from fbreplay.cli.common import Archive, Json, PrimaryOptions, Rewound, Wait, Where, command, option
from fbreplay.cli.screen import Screen, progress_bar
from fbreplay.cli.terminal import print_json
from fbreplay.diagnosis.diagnose import diagnose as run
from fbreplay.diagnosis.report import Diagnosis
from fbreplay.model.states import State
from fbreplay.model.words import count

_COLOURS = {State.HEALTHY: "green", State.BEHIND: "green", State.STUCK: "red", State.DIVERGING: "red"}
_MOST_GROUPS = 6


@command
def diagnose(
    where: Where,
    primary_options: PrimaryOptions,
    archive: Archive = None,
    no_probe: Annotated[bool, option("--no-probe", help="Take no lock and send nothing; for monitoring.")] = False,
    stalled_after: Annotated[
        float,
        option(
            "--stalled-after",
            metavar="SECONDS",
            min=0,
            show_default=True,
            help="Report a problem if the server has not touched its backlog for this long.",
        ),
    ] = 600,
    as_json: Json = False,
    wait: Wait = 10,
    rewound: Rewound = None,
) -> int:
    """Say what state the replica is in, why, and which commands repair it. Changes no data."""

    replica = where.replica(connect=not no_probe)
    with progress_bar("Trying the backlog") as progress:
        found = run(
            replica,
            probe=not no_probe,
            primary=primary_options.login(replica),
            archive=archive,
            wait=wait,
            stalled_after=stalled_after,
            rewound=rewound,
            progress=progress,
        )
    if as_json:
        print_json(found.to_json())
    else:
        show_diagnosis(Screen(), found)
    return 0 if found.ok else 1


def show_diagnosis(screen: Screen, found: Diagnosis) -> None:
    verdict = "  ".join(filter(None, (found.state.upper(), found.cause, found.database)))
    screen.line(verdict, f"bold {_COLOURS.get(found.state, 'yellow')}")
    screen.line()
    screen.section("Where", _where(found))
    screen.section("What", [describe.operation(found.operation)] if found.operation else [])
    screen.section("Why", [found.explanation, found.origin])
    screen.section("Engine" if found.reproduced else "Log", [found.message], "dim")
    ahead = [
        f"{count(group.count, 'more failure')}: {group.cause}"
        + (f" on {group.table}" if group.table else "")
        + (f", from transaction {group.transactions[0]}" if group.transactions else f". {group.first.explanation}")
        + (f". {group.origin}" if group.origin else "")
        for group in found.ahead
    ]
    if len(ahead) > _MOST_GROUPS:
        ahead[_MOST_GROUPS:] = [f"and {len(ahead) - _MOST_GROUPS} more kinds; `apply --dry-run` lists them all"]
    tried = found.reproduced and not found.unchecked
    screen.section("Ahead", ahead or ["Nothing else in the backlog fails." if tried else None])
    screen.section("Note", found.notes)
    for number, remedy in enumerate(found.remedies, 1):
        cost = "Loses nothing." if remedy.lossless else "The replica may then differ from the primary."
        if remedy.doubts:
            cost = "It is not proved that this loses nothing."
        screen.section("Do" if number == 1 else "", [f"{number}. {remedy.summary}. {cost} {remedy.rehearsal}"])
        screen.section("", [f"Doubt: {doubt}" for doubt in remedy.doubts])
        screen.section("", [f"Then: {line}" for line in describe.forecast(remedy.forecast)])
        screen.command(remedy.command)
    if not found.remedies:
        for group in (group for group in found.ahead[:_MOST_GROUPS] if group.remedy):
            assert group.remedy
            screen.section("Later", [f"For {group.cause}: {group.remedy.summary}. {group.remedy.rehearsal}"])
            screen.command(group.remedy.command)
    screen.section("Prevent", [found.prevention])
    conflicts = ", ".join(f"{table} {number:,}" for table, number in found.conflicts.items())
    screen.section("Warnings", [conflicts and f"Conflicts that the engine resolved by itself, by table: {conflicts}"])
    screen.section("Unchecked", found.unchecked)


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
