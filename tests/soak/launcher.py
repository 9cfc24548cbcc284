"""Runs the real command line in children forked from one process, which has already imported it.

Starting Python and importing fbreplay costs more than most commands do. This file is also that process's program.
"""

import gc
import importlib
import io
import json
import os
import pkgutil
import runpy
import signal
import subprocess
import sys
from contextlib import redirect_stderr, suppress
from dataclasses import dataclass
from pathlib import Path

_DEADLINE = 60


@dataclass(frozen=True)
class Finished:
    code: int
    """The exit code, or minus the signal that ended the command. SIGALRM means that it passed the deadline."""
    stdout: str
    stderr: str

    @property
    def document(self) -> dict:
        """What `--json` printed."""
        return json.loads(self.stdout) if self.stdout.startswith("{") else {}


class Launcher:
    def __init__(self, folder: Path) -> None:
        self._outputs = [folder / "stdout", folder / "stderr"]
        command = [sys.executable, "-P", __file__]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def run(self, words: list[str], environment: dict[str, str], kill_at: int | None = None) -> Finished:
        """With `kill_at`, the command gets SIGKILL as it is about to sync a file for that many times."""
        request = {"words": words, "environment": environment, "outputs": self._outputs, "kill_at": kill_at}
        print(json.dumps(request, default=str), file=self._process.stdin, flush=True)
        code = int(self._process.stdout.readline())
        return Finished(code, *(path.read_text(errors="replace") for path in self._outputs))

    def close(self) -> None:
        self._process.communicate()


def _preload() -> None:
    """Import only. The client library starts threads, which a fork would lose, so each child loads it."""
    package = importlib.import_module("fbreplay")
    for module in pkgutil.walk_packages(package.__path__, "fbreplay."):
        # fbreplay.system imports the modules of this platform by itself.
        if not (module.name.endswith("__main__") or module.name.startswith("fbreplay.system.")):
            importlib.import_module(module.name)
    # The option parser imports much more when it first reads a value. This value is bad, so no command runs.
    sys.argv = ["fbreplay", "apply", "--wait", "never"]
    with suppress(SystemExit), redirect_stderr(io.StringIO()):
        _main()
    gc.freeze()


def _main() -> None:
    runpy.run_module("fbreplay", run_name="__main__")


def _kill_at_sync(count: int) -> None:
    """Each step of a commit ends in a sync. Counting them, and not the time, lets a seed repeat its kills."""
    sync = os.fsync

    def counted(descriptor: int) -> None:
        nonlocal count
        count -= 1
        if not count:
            os.kill(os.getpid(), signal.SIGKILL)
        sync(descriptor)

    os.fsync = counted


def _become_command(words: list[str], environment: dict[str, str], outputs: list[str], kill_at: int | None) -> None:
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["fbreplay", *words]
    signal.alarm(_DEADLINE)
    if kill_at:
        _kill_at_sync(kill_at)
    try:
        _main()
    except SystemExit as ending:  # leave at once: taking the interpreter apart would copy all of its shared memory
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(ending.code)


def _serve() -> None:
    _preload()
    for line in sys.stdin:
        child = os.fork()
        if not child:
            _become_command(**json.loads(line))
            sys.exit()
        _, status = os.waitpid(child, 0)
        print(os.waitstatus_to_exitcode(status), flush=True)


if __name__ == "__main__":
    _serve()
