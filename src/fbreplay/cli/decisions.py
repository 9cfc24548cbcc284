"""The `fbreplay decisions` command."""

from collections import deque
from typing import Annotated

from fbreplay.cli.common import Json, Where, command, option
from fbreplay.cli.describe import show_decisions
from fbreplay.cli.screen import Screen
from fbreplay.cli.terminal import print_json
from fbreplay.model.decisions import Decision
from fbreplay.state.decision_log import DecisionLog

_ON_SCREEN = 200


@command
def decisions(
    where: Where,
    transaction: Annotated[
        int | None, option("--transaction", metavar="TXN", help="Only decisions about this transaction.")
    ] = None,
    action: Annotated[
        list[str] | None, option("--action", metavar="NAME", help="Only this action, such as skip. Repeatable.")
    ] = None,
    last: Annotated[
        int | None, option("--last", metavar="N", min=1, help=f"Only the newest N [{_ON_SCREEN}; all with --json].")
    ] = None,
    as_json: Json = False,
) -> None:
    """Read the decision log: what fbreplay did or declined to do, when, for whom, and why."""

    log = DecisionLog(where.state_directory())
    shown = deque[Decision](maxlen=last or (None if as_json else _ON_SCREEN))
    total = 0
    for decision in log:
        if transaction in (None, decision.transaction) and (not action or decision.action in action):
            shown.append(decision)
            total += 1
    if as_json:
        print_json({"decisions": [decision.to_json() for decision in shown]})
    elif shown:
        show_decisions(Screen(), shown, stamps=True)
    else:
        Screen().line(f"No such decisions in {log.path}." if transaction or action else f"{log.path} has no decisions.")
    messages = Screen(stderr=True)
    if total > len(shown) and not last:
        messages.line(f"These are the newest {len(shown)} of {total:,}. See --last, --action and --transaction.")
    if log.torn_lines:
        messages.line(
            f"{log.torn_lines} line(s) of {log.path} cannot be read; a crash during a write can leave an incomplete "
            "line."
        )
