"""The `fbreplay repair` command."""

from typing import Annotated

from fbreplay.cli import describe
from fbreplay.cli.common import Archive, Json, PrimaryOptions, Rewound, Wait, Where, Yes, command, option
from fbreplay.cli.replaying import confirm, few, next_steps, show_failures, show_headline, summary_of
from fbreplay.cli.screen import Screen, progress_bar
from fbreplay.cli.terminal import print_json
from fbreplay.model.results import Failure
from fbreplay.model.words import count
from fbreplay.repair.report import DEFAULT_WAIT, PlannedStep, RepairOptions, RepairPreview, RepairResult
from fbreplay.repair.whole import repair_replica

_MOST_FAILURES = 5
_MOST_STATEMENTS = 5


@command
def repair(
    where: Where,
    primary_options: PrimaryOptions,
    dry_run: Annotated[
        bool, option("--dry-run", help="Rehearse the whole plan, on a scratch copy if the backlog has DDL.")
    ] = False,
    allow: Annotated[
        list[str] | None,
        option(
            "--allow",
            metavar="KIND",
            help="Also take this kind of step, which may lose changes: skip, quarantine, skip_op, overwrite, "
            "exclude_table, exclude_sequence, delete_in_the_way, resync, or one that a choice names. Repeatable.",
        ),
    ] = None,
    archive: Archive = None,
    yes: Yes = False,
    as_json: Json = False,
    wait: Wait = DEFAULT_WAIT,
    rewound: Rewound = None,
) -> int:
    """Get through the whole backlog with steps that are proved to lose nothing, and hand the replica back."""

    RepairOptions(allow=allow or ())  # a slip in an option is named before a password is asked for
    replica = where.replica()
    options = RepairOptions(
        dry_run=dry_run,
        allow=allow or (),
        primary=primary_options.given_login(replica),
        archive=archive,
        wait=wait,
        rewound=rewound,
    )
    with progress_bar("Working through the backlog") as progress:

        def approve(plan: RepairPreview) -> None:
            with progress.paused():
                _show_plan(Screen(stderr=True), plan, options, replica.path)
                confirm(yes)

        result = repair_replica(replica, options, progress, approve)
    if as_json:
        print_json(result.to_json())
    else:
        _show(Screen(), result)
    return 0 if result.ok else 1


def _show_plan(screen: Screen, plan: RepairPreview, options: RepairOptions, database: str | None) -> None:
    backlog = plan.backlog
    screen.section("Plan", [describe.replay(backlog) if backlog else f"Repair {database}."])
    screen.section("Steps", _step_lines(plan.steps))
    if plan.stops_at:
        text = f"{_fault(plan.stops_at)}. {plan.stops_at.explanation} What comes before is committed."
        screen.section("Stops at", [text], "yellow")
    others = "".join(f", or {kind}" for kind in options.allowed_kinds())
    later = f"At a fault that is not listed here, the repair takes a step that is proved to lose nothing{others}."
    screen.section("Note", [*(backlog.notes if backlog else ()), plan.untried, None if plan.stops_at else later])
    screen.line()


def _fault(failure: Failure) -> str:
    table = f" on {failure.operation.table}" if failure.operation and failure.operation.table else ""
    transaction = f" in transaction {failure.transaction}" if failure.transaction is not None else ""
    return f"{failure.cause}{table}{transaction}"


def _step_lines(steps: list[PlannedStep]) -> list[str]:
    """A step is never shown without its doubts and its forecast, so none is left out."""
    lines = []
    for number, step in enumerate(steps, 1):
        fault = _fault(step.first) if step.first else step.cause
        if step.first and step.faults > 1:
            fault += f", and {step.faults - 1:,} more"
        lines.append(f"{number}. {fault}: {step.summary}. {describe.cost(step.lossless, step.doubts)}")
        lines += [f"SQL: {' '.join(text.split())}" for text in step.sql[:_MOST_STATEMENTS]]
        if len(step.sql) > _MOST_STATEMENTS:
            lines.append(f"SQL: and {count(len(step.sql) - _MOST_STATEMENTS, 'more statement')}; --json has them all.")
        lines += [*describe.caveats(step.doubts, step.forecast), *(f"Note: {note}" for note in step.notes)]
    return lines


def _show(screen: Screen, result: RepairResult) -> None:
    facts = summary_of(result)
    if result.steps:
        facts.insert(1, count(len(result.steps), "step"))
    show_headline(screen, result, facts)
    screen.section("Steps", _step_lines(result.steps))
    show_failures(screen, result.failures[:1])
    screen.section(
        "Later", few([f"{_fault(each)}. {each.explanation}" for each in result.failures[1:]], _MOST_FAILURES)
    )
    screen.line()
    for number, choice in enumerate(result.choices, 1):
        head = f"{number}. {choice.summary}. {describe.cost(choice.lossless, choice.doubts)}"
        screen.section("Choose" if number == 1 else "", [head, *describe.caveats(choice.doubts, choice.forecast)])
        screen.command(choice.command)
    screen.section("Note", result.notes)
    screen.section("Next", next_steps(result, has_choices=bool(result.choices)))
