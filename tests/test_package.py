"""The executable that scripts/package builds, with no Python on its path."""

import json
import shlex
import sys

import pytest
from cli.running import fbreplay
from test_install import CHECKOUT, call

from lab.server import CREDENTIALS
from shop import item, lax_shop, order, stick


@pytest.mark.timeout(900)
def test_the_executable_runs_the_demo_and_mends_a_real_replica(lab5, tmp_path):
    folder = tmp_path / "a folder"
    call(sys.executable, CHECKOUT / "scripts/package", folder)
    bare = {"PATH": str(tmp_path), **CREDENTIALS}
    options = {"program": [folder / "fbreplay"], "env": bare}
    assert json.loads(fbreplay("demo", tmp_path / "demo", "--json", expect=0, **options).stdout)["rows_equal"]
    lab = lax_shop(lab5)
    lab.commit(item(1, 812), order(812))
    stick(lab)

    screen = fbreplay("diagnose", *lab.where, expect=1, **options).stdout
    line = next(line for line in screen.splitlines() if "apply --reorder-fk" in line)
    call(*shlex.split(line), "--yes", env=bare)

    lab.assert_resumed()
