"""The demo's folder."""

import locale
import multiprocessing
import os
import signal
import tempfile
from collections.abc import Callable
from pathlib import Path

from fbreplay.demo.incident import stage
from fbreplay.demo.sites import Site
from fbreplay.engine.connection import Database
from fbreplay.engine.login import Login
from fbreplay.errors import FbreplayError, InputError, UnavailableError
from fbreplay.state.files import writing
from fbreplay.system import system


def default_folder() -> Path:
    names = (Path("fbreplay-demo" + (f"-{number}" if number > 1 else "")) for number in range(1, 10_000))
    return next(name for name in names if not name.exists())


def build(folder: Path) -> None:
    """The primary needs an engine with its own replication.conf, and a process can load just one; so use another."""
    _check_folder(folder)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    os.environ["PYTHONSAFEPATH"] = "1"  # or the new process would import modules from the current folder
    processes = multiprocessing.get_context("spawn")
    reader, writer = processes.Pipe(duplex=False)
    with reader, tempfile.TemporaryDirectory(prefix="fbreplay-", ignore_cleanup_errors=True) as runtime:
        child = processes.Process(target=_stage, args=(folder, Path(runtime), writer.send))
        try:
            with writer:
                child.start()
            child.join()
        finally:
            if child.is_alive():
                child.kill()
                child.join()
        problem = f"Its process ended with code {child.exitcode}." if child.exitcode else reader.recv()
    if problem:
        raise UnavailableError(f"The demo's replica could not be made. {problem}")


def _check_folder(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder} is already in use.", "Name a new or empty folder; the demo overwrites nothing.")
    name = str(folder)
    refusal = f"replication.conf cannot name {folder}."
    if set('"{}') & set(name) or not name.isprintable() or "$(" in name:
        raise InputError(refusal, "Choose a folder with no quote or brace in its path.")
    if name.encode(locale.getencoding(), "replace").decode(locale.getencoding()) != name:
        raise InputError(refusal, f"Choose a folder whose path can be written in {locale.getencoding()}.")


def _stage(folder: Path, runtime: Path, report: Callable[[str], None]) -> None:
    """Runs in the other process. It reports what went wrong, or else an empty text."""
    for number in system.stop_signals:
        signal.signal(number, signal.SIG_IGN)  # the parent gets it too, and ends this process
    try:
        stage(folder, runtime)
    except FbreplayError as error:
        report(f"{error.message} {error.hint}")
    except (OSError, UnicodeError) as error:
        report(str(error))
    else:
        report("")


def same_rows(folder: Path, site: Site) -> bool:
    def rows(path: Path) -> object:
        with Database(Login(database=str(path), embedded=True)) as database:
            return [database.query(f"SELECT * FROM {table} ORDER BY ID") for table in ("ORDERS", "ITEM")]

    return rows(folder / "primary.fdb") == rows(site.database)
