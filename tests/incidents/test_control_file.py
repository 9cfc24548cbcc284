"""A control file that no longer gives the position."""

import pytest
from faults.harness import AFTER_COMMIT, KILL, Run, at

from shop import evidence, flushed, item, lax_shop, order, stick, strict_shop, tally


@pytest.mark.parametrize(("lab", "size"), [("4.0", 20), ("5.0", 45)], ids=["header", "open list"], indirect=["lab"])
def test_a_control_file_cut_short_is_refused(lab, size):
    strict_shop(lab)
    slow = lab.primary()
    flushed(slow, tally(1))
    lab.commit(tally(2))
    lab.wait_caught_up()
    whole = lab.control_path.read_bytes()
    with lab.control_path.open("r+b") as file:
        file.truncate(size)
    slow.commit()
    stick(lab, "Control file")
    before = evidence(lab)

    for more in ((), ("--no-probe",)):
        found = lab.json("diagnose", *more, expect=1)
        assert (found["state"], found["cause"], found["remedies"]) == ("stuck", "control_file", [])
        assert "Do not delete it" in found["explanation"]
    assert "cut short" in lab.fbreplay("apply", "--yes", expect=4).stderr

    assert evidence(lab) == before
    with lab.control_path.open("r+b") as file:
        file.write(whole)
    lab.assert_resumed()


def test_a_control_file_fenced_by_an_interrupted_run(lab):
    lax_shop(lab)
    lab.commit(tally(1), item(1, 5), order(5))
    stick(lab)
    Run(lab, ("apply", "--reorder-fk", "--yes"), (at(AFTER_COMMIT, KILL),), ()).wait_fired().finish(-9)
    lab.commit(tally(2))
    stick(lab, "appears corrupted")

    unprobed, found = lab.json("diagnose", "--no-probe", expect=1), lab.json("diagnose", expect=1)

    assert (found["state"], found["cause"]) == (unprobed["state"], unprobed["cause"]) == ("stuck", "control_file")
    assert found["remedies"] == unprobed["remedies"]
    assert lab.run_remedy(found["remedies"][0])["outcome"] == "applied"
    lab.assert_resumed()
