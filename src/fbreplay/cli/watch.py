"""The `fbreplay watch` command."""

import json
import os
import sys
import threading
from pathlib import Path
from typing import Annotated

from fbreplay.cli.common import Archive, JsonEvents, PrimaryOptions, StalledAfter, Where, command, option
from fbreplay.cli.signals import stop_at_signals
from fbreplay.cli.terminal import safe
from fbreplay.host import Wanted
from fbreplay.repair.report import DEFAULT_WAIT
from fbreplay.settings.watching import WatchSettings
from fbreplay.watch.events import Event
from fbreplay.watch.watcher import DEFAULT_INTERVAL, Watcher, WatchOptions


@command
def watch(
    where: Where,
    primary_options: PrimaryOptions,
    yes: Annotated[
        bool, option("--yes", "-y", help="Repair, as the policy in fbreplay.toml admits. Without it, only report.")
    ] = False,
    interval: Annotated[
        float | None, option("--interval", metavar="SECONDS", help=f"The pause between two looks [{DEFAULT_INTERVAL}].")
    ] = None,
    on_event: Annotated[
        str | None,
        option("--on-event", metavar="PROGRAM", help="Run this for each event, with the JSON on its standard input."),
    ] = None,
    prometheus: Annotated[
        Path | None, option("--prometheus", metavar="FILE", help="Write the metrics into this file after each look.")
    ] = None,
    wait: Annotated[
        float | None,
        option(
            "--wait",
            metavar="SECONDS",
            min=0,
            help=f"How long a repair waits for the server, a lock, or the primary's newest segment [{DEFAULT_WAIT}].",
        ),
    ] = None,
    stalled_after: StalledAfter = None,
    archive: Archive = None,
    as_json: JsonEvents = False,
) -> int:
    """Look at every replica on this host, and repair those that get stuck. It takes no lock on a healthy one."""

    options = WatchOptions(
        wanted=Wanted(**where.keywords()),
        repairs=yes,
        given=WatchSettings(
            interval=interval,
            wait=wait,
            on_event=(on_event,) if on_event else (),
            prometheus=prometheus and prometheus.absolute(),
        ),
        primary=None if primary_options == PrimaryOptions() else primary_options.login,
        archive=archive,
        stalled_after=stalled_after,
    )
    watcher = Watcher(options, _print_json if as_json else _print_text)
    stop_at_signals(lambda _: watcher.stop())
    watcher.run()
    if threading.active_count() > 1:  # the client library would wait for a look that hangs
        os._exit(0)
    return 0


def _print_json(event: Event) -> None:
    _print(json.dumps(event.to_json()))


def _print_text(event: Event) -> None:
    about = "  ".join(filter(None, (event.database, event.state if event.event == "state" else None, event.cause)))
    parts = [event.time, event.event.upper(), about, event.message]
    if event.run:
        parts.append(f"Run {event.run}.")
    if event.retry_in:
        parts.append(f"The next try is in {event.retry_in:g} s.")
    _print(safe("  ".join(filter(None, parts)).replace("\n", " ")))


def _print(line: str) -> None:
    sys.stdout.write(f"{line}\n")
    sys.stdout.flush()
