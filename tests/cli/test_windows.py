"""A simulation: it finds POSIX-only calls on the reading path, and proves nothing about Windows itself."""

import json
import sys
from pathlib import Path

from cli.running import failure, fbreplay
from shop import orphan, stick, strict_shop

WINDOWS = (sys.executable, str(Path(__file__).with_name("as_windows.py")))


def test_reading_commands_run_and_writing_ones_refuse(lab4):
    lab = strict_shop(lab4)
    lost = orphan(lab)
    stick(lab)
    options = {"program": WINDOWS, "env": lab.environment}

    def windows(*args, expect=0):
        return fbreplay(*args, "--config", lab.config, expect=expect, **options).stdout

    found = json.loads(windows("diagnose", "--json", expect=1))
    assert (found["state"], found["transaction"]) == ("stuck", lost)
    assert "Windows" in windows("diagnose", expect=1)
    assert "FK_ITEM_ORDER" in fbreplay("diagnose", "--log", lab.log, expect=1, **options).stdout
    for command in (["apply", "--yes"], ["apply", "--dry-run"], ["skip", lost, "--yes"]):
        assert "Windows" in failure(*command, "--config", lab.config, expect=3, **options)

    lab.json("skip", lost, "--yes")

    assert "skip" in windows("decisions")
    assert "ITEM" in windows("quarantine", "list")
    lab.assert_resumed(equal=False)
