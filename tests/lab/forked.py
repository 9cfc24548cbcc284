"""Runs the command in a process that is forked from one with fbreplay imported. Imports are most of a short run."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from fbreplay.cli.app import COMMANDS
from fbreplay.cli.main import main

_READ_AT_START = ("LANG", "LC_", "LD_", "PYTHON", "TZ")
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    [
        "pytest",  # each child imports the parent's main script
        "typer._adapters",  # typer imports this and pydantic as it parses the first option
        "fbreplay.cli.main",
        "fbreplay.cli.app",
        *(f"fbreplay.cli.{home.split('.')[0]}" for home, _ in COMMANDS.values()),
    ]
)


def _start_up_part(environment) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name.startswith(_READ_AT_START)}


_USUAL = _start_up_part(os.environ)


def suits(environment: dict[str, str]) -> bool:
    """Would a new process with this environment start as the forked one has?"""
    return _start_up_part(environment) == _start_up_part(os.environ) == _USUAL


def run(
    args: list[str], environment: dict[str, str], first: Callable[[], None] | None = None
) -> subprocess.CompletedProcess:
    """`first` is called in the new process, before the command."""
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
        process = _processes.Process(target=_command, args=(args, environment, streams, first))
        process.start()
        process.join()
        return subprocess.CompletedProcess(args, process.exitcode, *(path.read_text() for path in streams[1:]))


def _command(
    args: list[str], environment: dict[str, str], streams: list[Path], first: Callable[[], None] | None
) -> None:
    os.setsid()
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), number)
    sys.stdin, sys.stdout, sys.stderr = (os.fdopen(number, mode) for number, mode in enumerate("rww"))
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["fbreplay", *args]
    if first:
        first()
    main()
