"""Printed commands, pasted into Wine's cmd and into PowerShell, which parses on Linux as it does on Windows."""

import json
import re
import subprocess
import sys

import pytest
from windows.wine import HOME, WINE, environment, on_z

from fbreplay.system.windows_shell import command_line

SHOW = "import json, sys; print(json.dumps(sys.argv[1:]))"
WORDS = [
    *("--skip-op", "3:48", "007", "1kb", "-a.b", "a,b", "@file", "#1", "it's", "a;b", "a&b|c", "<a>", "a^b", "(x)"),
    *(r"C:\Program Files (x86)\Firebird\replication.conf", r"localhost/3051:D:\data\shop.fdb", "inet://[::1]/shop"),
    *(r"\\host\c$\in coming", r"\\host\share\$data\a $b", "RDB$X", "$", "{5A1E0000-0000-0000-0000-000000000000}"),
    *("100%", r"C:\%PATH%\a b", "C:\\no-space\\"),
]
FOR_CMD_ONLY = ['say "a&b" %PATH%', "$first", "a`nb", "a$(b)"]


@pytest.fixture
def show(tmp_path):
    script = tmp_path / "show.py"
    script.write_text(SHOW)
    return script


def in_cmd(line):
    done = subprocess.run(
        [WINE, "run", "cmd"], input=f"{line}\r\nexit\r\n".encode(), env=environment(), capture_output=True
    )
    return json.loads(re.search(rb'\[".*\]', done.stdout)[0])


def in_powershell(line, passing="Standard"):
    command = [
        HOME / "powershell/bin/pwsh",
        "-NoProfile",
        "-Command",
        f"$PSNativeCommandArgumentPassing = '{passing}'; {line}",
    ]
    quiet = {
        "POWERSHELL_TELEMETRY_OPTOUT": "1",
        "POWERSHELL_UPDATECHECK": "Off",
        "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",
    }
    return subprocess.run(command, env=environment() | quiet, capture_output=True, text=True)


@pytest.mark.parametrize("words", [[*WORDS, "C:\\a folder\\"], FOR_CMD_ONLY], ids=["common", "cmd-only"])
def test_cmd_passes_each_word_as_it_is(windows, show, words):
    assert in_cmd(command_line([r"C:\Python\python.exe", on_z(show), *words])) == words


@pytest.mark.slow
@pytest.mark.parametrize("passing", ["Legacy", "Standard"], ids=["as-5.1", "as-7"])
def test_powershell_passes_each_word_as_it_is(show, passing):
    program = show.with_name("my python")
    program.symlink_to(sys.executable)

    done = in_powershell(command_line([str(program), str(show), *WORDS]), passing)

    assert json.loads(done.stdout) == WORDS


@pytest.mark.slow
def test_powershell_runs_nothing_of_a_line_that_it_would_misread(show):
    line = command_line(["env", sys.executable, str(show), "$first"])

    done = in_powershell(line)

    assert (done.returncode, done.stdout) == (1, "")
    assert "for cmd, not PowerShell" in line
