"""What `apply` and `skip` share: show the plan, ask, run, and report."""

import sys

from fbreplay.cli import describe
from fbreplay.cli.screen import Screen, progress_bar
from fbreplay.cli.terminal import print_json
from fbreplay.errors import RefusedError
from fbreplay.model.decisions import Action
from fbreplay.model.results import ApplyResult, Failure, Preview
from fbreplay.model.states import Outcome
from fbreplay.model.words import count
from fbreplay.repair import api
from fbreplay.replica import Replica
from fbreplay.steps.options import ApplyOptions, plan_of, settings_of
from fbreplay.system import system
from fbreplay.takeover.resuming import RESTART

_MOST_LINES = 20
_COLOURS = {Outcome.FAILED: "red", Outcome.INCOMPLETE: "yellow"}


def replay(replica: Replica, options: ApplyOptions, *, yes: bool, as_json: bool) -> int:

    plan = plan_of(options)
    settings = settings_of(options)
    if not settings.dry_run:
        preview = api.preview_plan(replica, plan, settings)
        if preview.has_work:
            show_plan(Screen(stderr=True), preview)
            with api.logging_refusals(replica, plan, settings):
                confirm(yes)
    with progress_bar("Rehearsing" if settings.dry_run else "Applying") as progress:
        result = api.run_plan(replica, plan, settings, progress)
    if as_json:
        print_json(result.to_json())
    else:
        show_result(Screen(), result)
    return 0 if result.ok else 1


def confirm(yes: bool, what: str = "This writes to the replica") -> None:
    if yes:
        return
    if not system.is_terminal(sys.stdin):
        raise RefusedError(f"{what}, and there is no terminal to ask on.", "Add --yes to go ahead.")
    print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise RefusedError("You did not say yes, so nothing was changed.")


def show_plan(screen: Screen, plan: Preview) -> None:
    screen.section("Plan", [describe.replay(plan), *few(plan.steps)])
    left_out = [*map(describe.transaction, plan.skips), *map(describe.operation, plan.skipped_operations)]
    screen.section("Leave out", few(left_out))
    clear = ["Nothing later in the backlog depends on the changes that are left out."] if left_out else []
    screen.section("Forecast", describe.forecast(plan.forecast) or clear)
    screen.section("Note", plan.notes)
    screen.line()


def summary_of(result: ApplyResult) -> list[str]:
    done = count(result.transactions, "transaction") + (" would go in" if result.dry_run else " applied")
    facts = [done]
    if result.skipped:
        facts.append(f"{len(result.skipped):,} skipped")
    if result.failures:
        facts.append(count(len(result.failures), "failure"))
    return facts


def show_failures(screen: Screen, failures: list[Failure]) -> None:
    for failure in failures:
        operation = failure.operation
        where = f" in transaction {failure.transaction}" if failure.transaction is not None else ""
        if failure.entry:
            where += f", entry {failure.entry}" + (f", at {operation.segment}:{operation.offset}" if operation else "")
        elif operation:
            where += f", at {describe.place(operation.segment, operation.offset)}"
        screen.line()
        screen.section(
            "Failure",
            [failure.cause + where, describe.operation(operation) if operation else None, failure.explanation],
        )
        screen.section("", [failure.message], "dim")


def show_result(screen: Screen, result: ApplyResult) -> None:
    show_headline(screen, result, summary_of(result))
    show_failures(screen, result.failures)
    screen.section("SQL", [decision.reason for decision in result.decisions if decision.action == Action.RUN_SQL])
    show_decisions_in_short(screen, result)
    screen.line()
    screen.section("Forecast", describe.forecast(result.forecast if result.dry_run else []))
    screen.section("Note", result.notes)
    screen.section("Next", next_steps(result))


def show_headline(screen: Screen, result: ApplyResult, facts: list[str]) -> None:
    colour = _COLOURS.get(result.outcome, "green")
    screen.line(f"{result.outcome.replace('_', ' ').upper()}  {', '.join(facts)}", f"bold {colour}")
    has_kept_rows = not result.dry_run and any(decision.has_kept_rows for decision in result.decisions)
    screen.section("Run", describe.run_lines(result.run, has_kept_rows=has_kept_rows))


def show_decisions_in_short(screen: Screen, result: ApplyResult) -> None:
    decisions = [
        decision for decision in result.decisions if decision.action not in (Action.FAIL, Action.RUN_SQL, Action.STEP)
    ]
    if decisions:
        screen.line()
        hidden = len(decisions) - _MOST_LINES
        describe.show_decisions(
            screen, decisions[: _MOST_LINES - 1] + decisions[-1:] if hidden > 0 else decisions, stamps=False
        )
        if hidden > 0:
            screen.line(
                f"... and {hidden:,} more; {'--json' if result.dry_run else '`fbreplay decisions`'} has them all."
            )


def next_steps(result: ApplyResult, *, has_choices: bool = False) -> list[str]:
    lines = []
    if result.quarantined:
        first = result.quarantined[0]
        last = result.quarantined[-1]
        entries = f"entry {first}" if first == last else f"entries {first} to {last}"
        lines.append(f"What was left out is in quarantine {entries}.")
    if any(failure.entry for failure in result.failures):
        lines.append("An entry that fails stays in the quarantine, whole. `fbreplay quarantine show ID` has its rows.")
    elif result.failures and result.handed_back and not has_choices:
        lines.append("`fbreplay diagnose` gives the commands that repair the first failure.")
    if result.dry_run:
        lines.append(
            "No row, sequence or file was changed. A dry run holds row locks while it runs. It leaves a dead "
            "transaction until the next sweep, and may leave conflict warnings in replication.log."
        )
    elif not result.handed_back:
        lines.append(
            "The control file stays fenced, so the server applies nothing until a later fbreplay run hands the replica "
            "back."
        )
    elif result.outcome == Outcome.APPLIED and not result.retried:
        restart = "" if RESTART in result.notes else "; it needs no restart"
        lines.append(f"The server goes on by itself at its next try{restart}.")
    return lines


def few(lines: list[str], most: int = _MOST_LINES) -> list[str]:
    return lines if len(lines) <= most else [*lines[:most], f"and {len(lines) - most:,} more"]
