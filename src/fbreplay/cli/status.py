"""The `fbreplay status` command."""

import os
import sys
from collections.abc import Sequence
from enum import StrEnum, auto
from itertools import pairwise
from pathlib import Path
from typing import Annotated

from rich.cells import cell_len, set_cell_size

from fbreplay.cli import describe
from fbreplay.cli.common import Archive, Json, PrimaryOptions, StalledAfter, Where, command, option
from fbreplay.cli.outcome import write_lines
from fbreplay.cli.screen import Screen
from fbreplay.cli.terminal import print_json, safe
from fbreplay.diagnosis.report import Diagnosis
from fbreplay.errors import FbreplayError, InputError
from fbreplay.host import Wanted
from fbreplay.monitoring import feeds as words
from fbreplay.monitoring import nagios
from fbreplay.monitoring.api import TIMEOUT, HostStatus

_MOST_UNCHECKED = 8


class Format(StrEnum):
    """The values of --format."""

    TEXT = auto()
    NAGIOS = auto()
    PROMETHEUS = auto()


@command
def status(
    where: Where,
    primary_options: PrimaryOptions,
    format: Annotated[
        Format,
        option(
            "--format",
            case_sensitive=False,
            help="nagios has a plug-in's exit codes. prometheus exits with 0 whatever the states are [text].",
        ),
    ] = Format.TEXT,
    output: Annotated[
        Path | None,
        option("--output", "-o", metavar="FILE", help="With --format prometheus: replace this file in one step."),
    ] = None,
    stalled_after: StalledAfter = None,
    timeout: Annotated[
        float,
        option(
            "--timeout",
            metavar="SECONDS",
            min=0,
            max=86_400,
            show_default=True,
            help="A feed that is not judged in this time is unknown.",
        ),
    ] = TIMEOUT,
    archive: Archive = None,
    as_json: Json = False,
) -> int:
    """Show the state, the lag and the cause for each feed of each replica on this host. Takes no lock."""
    try:
        if as_json and format is not Format.TEXT:
            raise InputError("--json and --format each choose the output.", "Give one of the two.")
        if output and format is not Format.PROMETHEUS:
            raise InputError("--output writes Prometheus's metrics.", "Add --format prometheus.")
        primary = None if primary_options == PrimaryOptions() else primary_options.login
        host = HostStatus(Wanted(**where.keywords()), stalled_after, timeout, primary, archive)
        feeds = host.run()
    except FbreplayError as error:
        if format is Format.NAGIOS:
            return fail_as_plugin(error)
        if format is Format.PROMETHEUS:  # the last run's figures must not stay in the file
            _write_metrics(None, output)
        raise
    code = _report(feeds, format, output, as_json)
    if host.is_hanging:  # the client library would wait for that thread as the process ends
        sys.stdout.flush()
        os._exit(code)
    return code


def is_plugin_call(arguments: list[str]) -> bool:
    options = [word.lower() for word in arguments]
    return options[:1] == ["status"] and ("--format=nagios" in options or ("--format", "nagios") in pairwise(options))


def fail_as_plugin(error: FbreplayError) -> int:
    return _print_as_plugin(*nagios.failure(f"{error.message} {error.hint}"))


def _print_as_plugin(level: nagios.Level, lines: list[str]) -> int:
    write_lines([safe(line) for line in lines])
    return int(level)


def _report(feeds: Sequence[Diagnosis], format: Format, output: Path | None, as_json: bool) -> int:
    if format is Format.NAGIOS:
        return _print_as_plugin(*nagios.report(feeds))
    if format is Format.PROMETHEUS:
        _write_metrics(feeds, output)
        return 0
    if as_json:
        print_json({"replicas": [feed.to_json() for feed in feeds]})
    else:
        _show(Screen(), feeds)
    return 0 if all(feed.ok for feed in feeds) else 1


def _write_metrics(feeds: Sequence[Diagnosis] | None, output: Path | None) -> None:
    from fbreplay.monitoring import prometheus  # its library is slow to import

    registry = prometheus.metrics(feeds)
    if output:
        prometheus.write(registry, output)
    else:
        write_lines([prometheus.as_text(registry).rstrip("\n")])


def _show(screen: Screen, feeds: Sequence[Diagnosis]) -> None:
    """No line is wrapped, so that each feed has just one."""
    rows = [(feed.state.value, words.lag_in_words(feed), words.cause_in_words(feed)) for feed in feeds]
    headings = ("State", "Lag", "Cause")
    widths = [max(map(cell_len, column)) + 2 for column in zip(headings, *rows, strict=True)]

    def line(cells: Sequence[str], name: str) -> str:
        return "".join(map(set_cell_size, cells, widths)) + name.replace("\n", "\\n")

    screen.line(line(headings, "Replica"), "bold")
    for row, name, feed in zip(rows, words.feed_names(feeds), feeds, strict=True):
        screen.line(line(row, name), describe.colour(feed.state))
    screen.line()
    screen.section("In all", [words.summary(feeds)])
    if not all(feed.ok for feed in feeds):
        screen.section(
            "Next", ["`fbreplay diagnose --database PATH` explains a replica's state, and gives the remedies."]
        )
    unchecked = words.unchecked(feeds)
    if len(unchecked) > _MOST_UNCHECKED:
        unchecked[_MOST_UNCHECKED:] = [f"And {len(unchecked) - _MOST_UNCHECKED:,} more, which --json lists."]
    screen.section("Unchecked", unchecked)
