"""How a command ends: its output flushed, its error put into words, and its exit code."""

import json
import os
import sys
from collections.abc import Callable

from fbreplay.errors import FbreplayError, UnavailableError
from fbreplay.system import system


def write_lines(lines: list[str]) -> None:
    """In UTF-8, whatever the locale."""
    if lines:
        sys.stdout.buffer.write(("\n".join(lines) + "\n").encode())


def guarded(work: Callable[[], int | None], *, as_json: bool = False, is_verdict: bool = False) -> int:
    try:
        try:
            return work() or 0
        finally:
            sys.stdout.flush()
    except (FbreplayError, OSError) as error:
        if isinstance(error, OSError) and system.is_closed_pipe(error):  # as after `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141 if is_verdict else 0  # a verdict that was lost must not read as fine
        return report(error, as_json=as_json)


def report(error: FbreplayError | OSError, *, as_json: bool) -> int:

    from fbreplay.cli.screen import Screen  # `print` and `export` draw no screen, unless they fail

    if isinstance(error, OSError):
        error = UnavailableError(str(error), "Correct that, and run the same command again.")
    screen = Screen(stderr=True)
    screen.line(f"{'Refused' if error.exit_code == 4 else 'Error'}: {error.message}", "bold red")
    if error.hint:
        screen.line(error.hint)
    if as_json:
        details = {"message": error.message, "hint": error.hint, "cause": error.cause, "exit_code": error.exit_code}
        print(json.dumps({"error": details}))  # one line, so that it can end JSON Lines too
    return error.exit_code
