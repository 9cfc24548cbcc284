"""The `fbreplay` process: its signals, locale and streams."""

import gc
import os
import signal
import sys

from fbreplay.cli.signals import Signalled, stop_at_signals
from fbreplay.system import system


def _stop(number: int) -> None:
    """End the command, and ignore further signals, which would cut the clean-up short.

    They get a handler that does nothing. With SIG_IGN, a signal that is already pending would print a traceback.
    """
    for other in system.stop_signals:
        signal.signal(other, lambda *_: None)
    raise Signalled(number)


def main() -> None:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # a scheduler may start a program with these closed
            setattr(sys, name, open(os.devnull, "w"))  # noqa: PTH123, SIM115
    system.prepare_streams()
    gc.set_threshold(50_000, 20, 100)  # rows are many small objects with no cycles, and the collector walks them all
    stop_at_signals(_stop)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        from fbreplay.cli.app import run  # only now, so that Ctrl-C during the import gives no traceback

        sys.exit(run(sys.argv[1:]))
    except Signalled as stop:
        try:
            lines = ["\nInterrupted. Nothing is lost: run the same command again to finish."]
            print(*lines, *getattr(stop, "__notes__", ()), sep="\n", file=sys.stderr, flush=True)
        finally:  # after a hang-up there is no terminal to write to
            os._exit(128 + stop.args[0])
