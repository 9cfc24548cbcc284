"""An unprivileged server, whose replica is repaired by root and by the server's own account in turn."""

import pytest
from faults import test_kills as kills
from faults.harness import AFTER_COMMIT

pytestmark = pytest.mark.parametrize("setup_lab", ["unprivileged"], indirect=True)


def test_the_servers_account_goes_on_after_root(scene):
    lab = scene.lab
    with lab.as_root():
        lab.fbreplay(*scene.stick())
    owners = {path.stat().st_uid for path in (lab.control_path, lab.state, *lab.state.rglob("*"))}
    assert owners == {lab.server.account.uid}

    lab.fbreplay(*scene.stick())

    scene.assert_repaired()


def test_the_servers_account_finishes_a_run_of_roots(scene):
    lab = scene.lab
    command = scene.stick()
    with lab.as_root():
        scene.kill(command, AFTER_COMMIT)

    lab.run_remedy(kills.unfinished_run(scene))

    scene.assert_repaired()
