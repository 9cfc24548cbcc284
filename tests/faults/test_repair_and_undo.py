"""`repair` and `undo` are killed at each step. The same command finishes the work, and no kept row is lost."""

import itertools
import signal

import pytest
from whole.steps import BEYOND_A_COPY

from faults.harness import AFTER_COMMIT, BEFORE_COMMIT, DURABLE_STEPS, KILL, Fault, Run, killed_at
from shop import item, order, orphan, stick, strict_shop, tally

_SHARES = 4
_STEPS = (*DURABLE_STEPS, "after fbreplay.state.kept_rows.KeptRows.confirm")


def kept_changes(lab):
    return sum(path.read_text().count('"table"') for path in lab.state.glob("kept/2*/*/changes.json"))


@pytest.mark.timeout(600)
@pytest.mark.parametrize("share", range(1, _SHARES + 1))
def test_repair_is_killed_at_each_step_of_two_stages(lab5, share):
    own = [order(-n, -n, "'own'") for n in range(1, 20)]
    indexes = [f"CREATE INDEX I{n} ON TALLY (N)" for n in range(1, 20)]
    lab = strict_shop(lab5, order(0, 0), replica_only=[*own, *indexes])
    command = ("repair", "--primary", lab.primary_dsn, "--yes")
    for n, step in enumerate(itertools.count(share, _SHARES), 1):
        orphan(lab, tally(n), id=n, parent=n)
        lab.commit(indexes[n - 1], BEYOND_A_COPY)  # or else the first kills would land in a rehearsal
        lab.commit(f"UPDATE ORDERS SET NUM = -{n} WHERE ID = 0", tally(n))
        stick(lab, f'"ORDER_ID" = {n}')
        was_killed = killed_at(lab, command, step, _STEPS)
        lab.fbreplay(*command)

        assert kept_changes(lab) == 2 * n and not (lab.state / "kept/pending").exists()
        assert (lab.control().version, list(lab.root.glob("*.fbreplay-copy-*"))) == (1, [])
        if not was_killed:
            break
    assert step > 25
    lab.on_replica("DELETE FROM ORDERS WHERE ID < 0")
    lab.assert_resumed()
    lab.validate()


def test_a_lossy_repair_is_finished_only_with_its_own_allowance(lab5):
    lab = strict_shop(lab5)
    lost = orphan(lab)
    stick(lab)
    Run(lab, ("repair", "--allow", "skip", "--yes"), (Fault(KILL, (BEFORE_COMMIT,)),), ()).finish(-signal.SIGKILL)

    refused = lab.json("repair", "--yes", expect=1)
    finishing = lab.json("diagnose", expect=1)["remedies"][0]

    assert ([each["kind"] for each in refused["choices"]], refused["skipped"]) == (["finish_run"], [])
    assert (finishing["command"][1:4], finishing["lossless"]) == (["repair", "--allow", "skip"], False)
    assert lab.run_remedy(finishing)["skipped"] == [lost]
    lab.assert_resumed(equal=False)


def test_repair_is_killed_while_it_rehearses_on_a_copy(lab5):
    lab = strict_shop(lab5)
    orphan(lab)
    lab.commit("CREATE INDEX I ON TALLY (N)")
    stick(lab)
    command = ("repair", "--primary", lab.primary_dsn, "--yes")
    Run(lab, command, (Fault(KILL, (AFTER_COMMIT,), 2),), ()).finish(-signal.SIGKILL)

    assert (lab.control().version, lab.rows("SELECT ID FROM ORDERS")) == (1, [])
    assert list(lab.root.glob("*.fbreplay-copy-*"))
    lab.fbreplay(*command)
    assert not list(lab.root.glob("*.fbreplay-copy-*"))
    lab.assert_resumed()


@pytest.mark.timeout(600)
@pytest.mark.parametrize("share", [1, 2])
@pytest.mark.parametrize("victim", ["fix", "undo"])
def test_a_fix_or_its_undo_is_killed_at_each_step(lab4, victim, share):
    own = ["UPDATE ORDERS SET NOTE = 'mine'", order(2, 2, "'own'"), item(2, 2), "DELETE FROM TALLY", tally(7)]
    lab = strict_shop(lab4, order(1, 1, "'one'"), tally(1), replica_only=own)
    lab.assert_resumed(equal=False)
    drifted = lab.contents()
    commands = {"fix": ("verify", "--fix", "--primary", lab.primary_dsn, "--yes"), "undo": ("undo", "--last", "--yes")}
    for step in itertools.count(share, 2):
        was_killed = False
        for name, command in commands.items():
            if name == victim:
                was_killed = killed_at(lab, command, step, _STEPS)
                assert lab.contents() in (drifted, lab.contents("primary"))
            lab.fbreplay(*command)

        assert (lab.contents(), lab.control().version) == (drifted, 1)
        if not was_killed:
            break
    assert step > 12
    lab.fbreplay(*commands["fix"])
    lab.assert_resumed()
