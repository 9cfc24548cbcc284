"""The `fbreplay decisions` command."""

import re
from collections import deque
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import Annotated

from fbreplay.cli.common import Json, Where, command, option
from fbreplay.cli.describe import show_decisions
from fbreplay.cli.screen import Screen
from fbreplay.cli.terminal import print_json
from fbreplay.errors import InputError
from fbreplay.model.decisions import Decision
from fbreplay.model.runs import check_run_id
from fbreplay.state.decision_log import DecisionLog

_ON_SCREEN = 200
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


@command
def decisions(
    where: Where,
    transaction: Annotated[
        int | None, option("--transaction", metavar="TXN", help="Only decisions about this transaction.")
    ] = None,
    action: Annotated[
        list[str] | None, option("--action", metavar="NAME", help="Only this action, such as skip. Repeatable.")
    ] = None,
    run: Annotated[str | None, option("--run", metavar="ID", help="Only the decisions of this run.")] = None,
    since: Annotated[
        str | None,
        option(
            "--since",
            metavar="TIME",
            help="Only decisions from this time on: 2026-12-29, 2026-12-29T03:00 (UTC unless it has a zone), or an "
            "age such as 90m, 12h or 3d.",
        ),
    ] = None,
    last: Annotated[
        int | None, option("--last", metavar="N", min=1, help=f"Only the newest N [{_ON_SCREEN}; all with --json].")
    ] = None,
    as_json: Json = False,
) -> None:
    """Read the decision log: what fbreplay did or declined to do, when, for whom, and why."""

    start = _start_of(since) if since is not None else ""
    wanted_run = run and run.strip().lower()
    if wanted_run is not None:
        check_run_id(wanted_run)
    log = DecisionLog(where.state_directory())
    shown = deque[Decision](maxlen=last or (None if as_json else _ON_SCREEN))
    total = 0
    for decision in log:
        is_about = transaction in (None, decision.transaction) and (not action or decision.action in action)
        if is_about and wanted_run in (None, decision.run) and decision.time >= start:
            shown.append(decision)
            total += 1
    if as_json:
        print_json({"decisions": [decision.to_json() for decision in shown]})
    elif shown:
        _show_by_run(Screen(), shown)
    else:
        is_filtered = transaction or action or run or since
        Screen().line(f"No such decisions in {log.path}." if is_filtered else f"{log.path} has no decisions.")
    messages = Screen(stderr=True)
    if total > len(shown) and not last:
        messages.line(f"These are the newest {len(shown)} of {total:,}. See --last, --since and --run.")
    if log.torn_lines:
        messages.line(
            f"{log.torn_lines} line(s) of {log.path} cannot be read; a crash during a write can leave an incomplete "
            "line."
        )


def _show_by_run(screen: Screen, decisions: Iterable[Decision]) -> None:
    for number, (run, its_decisions) in enumerate(groupby(decisions, lambda decision: decision.run)):
        if number:
            screen.line()
        if run:
            screen.line(f"Run {run}", "bold cyan")
        show_decisions(screen, its_decisions, stamps=True)


def _start_of(since: str) -> str:
    """The time as the log spells it, so that the two compare as text."""
    try:
        if age := re.fullmatch(r"([0-9]{1,9}) ?([smhd])", since.strip()):
            time = datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: int(age[1])})
        else:
            time = datetime.fromisoformat(since.strip().upper())
        utc = time.astimezone(UTC) if time.tzinfo else time
    except (ValueError, OverflowError):
        hint = "Write a time such as 2026-12-29 or 2026-12-29T03:00, or an age such as 90m, 12h or 3d."
        raise InputError(f"--since cannot take {since}.", hint) from None
    return f"{utc.replace(tzinfo=None).isoformat(timespec='seconds')}Z"
