"""Where Windows keeps things, how it spells them, and how its files and pipes behave."""

import json
import shutil

from windows.wine import HOME, on_z, python

_IN_A_CONSOLE = """import subprocess, sys
sys.exit(subprocess.call(sys.argv[1], shell=True, stdin=0, stdout=1, creationflags=subprocess.CREATE_NO_WINDOW))"""
_TO_A_CLOSED_PIPE = """import os, subprocess, sys
reader, writer = os.pipe()
os.close(reader)
subprocess.call([sys.executable, "-m", "fbreplay", *sys.argv[1:]], stdout=writer, stderr=1)"""


def test_the_demo_and_its_paths_pipes_and_code_page(windows, tmp_path):
    """One test, since the demo takes long."""
    folder = tmp_path / "my démo"
    shown = json.loads(python("-m", "fbreplay", "demo", on_z(folder), "--json"))
    assert (shown["repair"]["outcome"], shown["after"]["state"], shown["rows_equal"]) == ("applied", "healthy", True)
    config = folder / "stuck/replication.conf"

    line = rf'chcp 850 >nul & C:\Python\python.exe -m fbreplay diagnose --config "{on_z(config)}" --embedded'
    assert "my démo".encode("cp850") in python("-c", _IN_A_CONSOLE, line, expect=1)

    assert python("-c", _TO_A_CLOSED_PIPE, "print", "-B", on_z(folder / "archive")) == b""

    share = HOME / "prefix/dosdevices/unc" / "host" / "share"
    share.parent.mkdir(parents=True, exist_ok=True)
    share.unlink(missing_ok=True)
    share.symlink_to(folder / "stuck")
    source = r"\\host\share\INCOMING"
    where = ("-d", on_z(folder / "stuck/replica.fdb").upper(), "--source-dir", source, "--embedded")
    assert windows.json("apply", "--reorder-fk", "--yes", *where)["outcome"] == "applied"
    assert "reorder" in windows.fbreplay("decisions", "--config", on_z(config)).stdout
    shutil.rmtree(share.parent)


def test_the_demo_refuses_a_folder_that_the_code_page_cannot_name(windows, tmp_path):
    assert "cp1252" in windows.fbreplay("demo", on_z(tmp_path / "данные"), expect=2).stderr


def test_an_argument_is_not_expanded(windows, tmp_path):
    (tmp_path / "a.conf").touch()
    name = on_z(tmp_path / "*.conf")

    said = python("-m", "fbreplay", "decisions", "--config", name, "--json", expect=2)

    assert name in json.loads(said)["error"]["message"]


def test_a_folder_in_place_of_a_file_is_no_matter_of_rights(windows, tmp_path):
    said = windows.fbreplay("diagnose", "--log", on_z(tmp_path), expect=2).stderr

    assert "Is a directory" in said and "Check the path" in said


def test_a_job_with_no_input_is_not_asked(windows):
    script = """import sys
from unittest.mock import patch
from fbreplay.cli.replaying import confirm
with open("NUL") as nothing, patch.object(sys, "stdin", nothing):
    claimed = nothing.isatty()
    try:
        confirm(False)
    except Exception as error:
        hint = error.hint"""

    assert windows.evaluate("claimed, hint", script) == [True, "Add --yes to go ahead."]


def test_a_console_is_a_terminal(windows):
    check = "from fbreplay.system import system; raise SystemExit(7 * system.is_terminal(open('CONIN$')))"

    python("-c", _IN_A_CONSOLE, rf'C:\Python\python.exe -c "{check}"', expect=7)


def test_the_installation_is_found(windows, tmp_path):
    """One place after another, since all tests share one registry."""
    for place in ("registry", "32-bit registry", "service", "folder"):
        assert_found(windows, tmp_path / place, place)


def assert_found(windows, tmp_path, place):
    root = tmp_path / "Program Files/Firebird/Firebird_5_0"
    root.mkdir(parents=True)
    (root / "replication.conf").touch()
    instances = r"Firebird Project\Firebird Server\Instances"
    key, name, value = {
        "registry": (rf"SOFTWARE\{instances}", "DefaultInstance", on_z(root) + "\\"),
        "32-bit registry": (rf"SOFTWARE\WOW6432Node\{instances}", "DefaultInstance", on_z(root)),
        "service": (
            r"SYSTEM\CurrentControlSet\Services\FirebirdServerTwo",
            "ImagePath",
            rf'"{on_z(root)}\firebird.exe" -s Two',
        ),
        "folder": (r"SOFTWARE\Nothing", "Nothing", ""),
    }[place]
    programs = on_z(tmp_path / ("Program Files" if place == "folder" else "Elsewhere"))
    script = f"""import os, winreg
from unittest.mock import patch
from fbreplay.journal.installation import usual_configs
with winreg.CreateKey(winreg.HKEY_LOCAL_MACHINE, {key!r}) as key, patch.dict(os.environ, ProgramFiles={programs!r}):
    winreg.SetValueEx(key, {name!r}, 0, winreg.REG_SZ, {value!r})
    found = usual_configs()
    winreg.DeleteValue(key, {name!r})"""

    assert windows.evaluate("found", script) == [on_z(root / "replication.conf")]


def test_a_state_file_is_replaced_once_its_reader_has_closed_it(windows, tmp_path):
    path = tmp_path / "run.json"
    path.write_bytes(b"old")
    script = f"""from pathlib import Path
from unittest.mock import patch
from fbreplay.state import files
from fbreplay.system import win32
path = Path({on_z(path)!r})
reader = path.open("rb")
tries = []
def move(*names, move=win32.move):
    tries.append(names)
    if len(tries) == 3:
        reader.close()
    move(*names)
with patch.object(win32, "move", move):
    files.replace(path, b"new\\n")"""

    assert windows.evaluate("len(tries)", script) == 3
    assert path.read_bytes() == b"new\n"


def test_one_export_at_a_time_uses_an_offsets_file(windows, tmp_path):
    script = f"""from pathlib import Path
from fbreplay.export.output import sole_use
offsets = Path({on_z(tmp_path / "offsets")!r})
try:
    with sole_use(offsets), sole_use(offsets):
        refusal = None
except Exception as error:
    refusal = str(error)"""

    assert "Another export" in windows.evaluate("refusal", script)


def test_a_signal_waits_for_a_write_that_must_not_be_torn(windows):
    script = """import signal
from fbreplay.system import system
order = []
before = signal.signal(signal.SIGBREAK, lambda *_: order.append("signal"))
with system.holding_signals():
    signal.raise_signal(signal.SIGBREAK)
    order.append("written")
signal.signal(signal.SIGBREAK, before)"""

    assert windows.evaluate("order", script) == ["written", "signal"]


def test_a_torn_line_of_an_export_is_ended(windows, tmp_path):
    path = tmp_path / "events"
    path.write_bytes(b"whole\nto")
    script = f"""from fbreplay.export.output import end_torn_line
with open({on_z(path)!r}, "ab", buffering=0) as file:
    end_torn_line(file)
    end_torn_line(file)"""

    windows.evaluate("None", script)

    assert path.read_bytes() == b"whole\nto\n"
