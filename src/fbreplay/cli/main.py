"""The `fbreplay` command. Each command imports its machinery when it runs, so that --help is quick."""

import os
import signal
import sys
from typing import Annotated

import typer

from fbreplay import __version__
from fbreplay.cli import apply, decisions, demo, diagnose, quarantine, skip

app = typer.Typer(
    help="Diagnose and repair a stuck Firebird 4 or 5 replica. Start with `fbreplay diagnose`.",
    epilog="Exit codes: 0 fine, 1 a finding, 2 bad usage or input, 3 the environment, 4 refused for safety.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command("diagnose")(diagnose.diagnose)
app.command("apply")(apply.apply)
app.command("skip")(skip.skip)
app.command("decisions")(decisions.decisions)
app.add_typer(quarantine.app, name="quarantine")
app.command("demo")(demo.demo)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"fbreplay {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", "-z", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


class _Signalled(BaseException):
    """Unwinds the stack, so that the replicator is closed: the server would keep its locks."""


def _stop(number: int, _: object) -> None:
    for other in _signals():
        signal.signal(other, signal.SIG_IGN)  # a second one must not cut the clean-up short
    raise _Signalled(number)


def _signals() -> list[int]:
    return [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


def main() -> None:
    for number in _signals():
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, _stop)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="fbreplay")
    except _Signalled as stop:
        try:
            print("\nInterrupted. Nothing is lost: run the same command again to finish.", file=sys.stderr, flush=True)
        finally:  # after a hang-up there is no terminal to write to
            os._exit(128 + stop.args[0])
