"""The demo, from a copy installed outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parent.parent


def call(*command, expect=0, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, input="", **options)
    assert done.returncode == expect, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_demo_runs_and_so_do_the_commands_that_it_suggests(tmp_path, origin):
    source = tmp_path / "source"
    shutil.copytree(CHECKOUT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, source)
    if origin == "wheel":
        call(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, source)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy"]):
            call("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *words, cwd=source)
        requirement = f"git+{source.as_uri()}"
    call(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    call(sys.executable, "-m", "pip", "--python", tmp_path / "venv/bin/python", "install", "--no-compile", requirement)
    shutil.rmtree(source)
    own = {"PATH": f"{tmp_path / 'venv/bin'}:{os.environ['PATH']}", "PYTHONDONTWRITEBYTECODE": ""}
    where = {"cwd": tmp_path, "env": os.environ | own}

    demo = json.loads(call("fbreplay", "demo", "my demo", "--json", **where))

    assert (demo["diagnosis"]["cause"], demo["diagnosis"]["reproduced"]) == ("parent_out_of_order", True)
    outcomes = demo["dry_run"]["outcome"], demo["repair"]["outcome"], demo["after"]["state"], demo["rows_equal"]
    assert outcomes == ("would_apply", "applied", "healthy", True)
    for command, code in zip(demo["commands"], (1, 0, 0, 0, 0, 0), strict=True):
        writes = command[1] == "skip" or command[1:3] == ["repair", "--config"]
        call(*command, *["--yes"] * writes, expect=code, **where)
    call("fbreplay", "demo", "my demo", expect=2, **where)
