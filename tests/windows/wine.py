"""Windows Python under Wine, and a lab whose fbreplay runs there."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from lab import Lab
from lab.server import CREDENTIALS

HERE = Path(__file__).parent
WINE = str(HERE.parent.parent / "scripts/wine")
PYTHON = [WINE, "python"]
HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fbreplay-wine")
RUNTIME = HOME / "prefix/drive_c/Python/Lib/site-packages/firebird/embedded/runtime"


def on_z(path) -> str:
    return "Z:" + str(path).replace("/", "\\")


def environment() -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in ("FIREBIRD", "FORCE_COLOR")}
    return inherited | CREDENTIALS | {"COLUMNS": "120", "FBREPLAY_WINE_IS_UP": "1"}


def python(*args, expect=0, **options) -> bytes:
    """Run a new Windows Python, and return its output."""
    __tracebackhide__ = True
    done = subprocess.run([*PYTHON, *map(str, args)], input=b"", env=environment(), capture_output=True, **options)
    assert done.returncode == expect and b"Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout


class Program:
    """A Windows Python program that answers each line of JSON with one."""

    def __init__(self, script: str, *args) -> None:
        env = environment()
        del env["FBREPLAY_WINE_IS_UP"]
        command = [*PYTHON, on_z(HERE / script), *map(str, args)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env, text=True)

    def ask(self, question):
        print(json.dumps(question), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, f"The Windows program has ended at {question}; its standard error says why"
        return json.loads(answer)

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()


class Windows(Program):
    """One Windows process for many commands, since under Wine each new one spends seconds on its imports."""

    def __init__(self) -> None:
        super().__init__("commands.py")
        self.evaluate("None")

    def fbreplay(self, *args, expect=0) -> subprocess.CompletedProcess:
        __tracebackhide__ = True
        done = subprocess.CompletedProcess(args, *self.ask({"words": list(map(str, args))}))
        assert expect in (None, done.returncode) and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done

    def json(self, *args, expect=0):
        __tracebackhide__ = True
        return json.loads(self.fbreplay(*args, "--json", expect=expect).stdout)

    def evaluate(self, expression: str, first: str = ""):
        """Run the statements in `first`, and return the value of the expression. Names last between calls."""
        code, value, errors = self.ask({"first": first, "expression": expression})
        assert code == 0, errors
        return value

    @contextmanager
    def keeping(self, path, share=0):
        """Have a file open as a copy or a backup does. Meanwhile fbreplay does not wait long for it."""
        first = "import _winapi\nfrom fbreplay.system import windows\nusual, windows._PATIENCE = windows._PATIENCE, 0.1"
        handle = self.evaluate(f"_winapi.CreateFile({on_z(path)!r}, _winapi.GENERIC_READ, {share}, 0, 3, 0, 0)", first)
        try:
            yield
        finally:
            self.evaluate(f"_winapi.CloseHandle({handle})", "windows._PATIENCE = usual")


class WindowsLab(Lab):
    """The Linux server makes the incident, and proves the repair. Between the two, the Windows engine has the replica.

    So run fbreplay only inside `paused`: the two systems do not see each other's locks.
    """

    windows: Windows

    @property
    def python(self) -> list[str]:
        return PYTHON

    @property
    def environment(self) -> dict[str, str]:
        return environment()

    @property
    def where(self) -> tuple:
        """Windows takes a path in any letter case."""
        return ("--config", on_z(self.windows_config).upper(), "--embedded")

    @property
    def windows_config(self) -> Path:
        return self.root / "Program Files" / "replication.conf"

    def _configure(self, buffer_size, segment_size) -> None:
        super()._configure(buffer_size, segment_size)
        self.windows_config.parent.mkdir()
        lines = [
            f"database = {on_z(self.replica_path)}",
            "{",
            f"journal_source_directory = {on_z(self.source)}",
            "}",
            "",
        ]
        self.windows_config.write_text("\r\n".join(lines))

    def fbreplay(self, *args, expect=0, where=True):
        __tracebackhide__ = True
        assert self.is_paused
        return self.windows.fbreplay(*args, *(self.where if where else ()), expect=expect)
