"""A control file that no longer gives the position."""

import pytest

from shop import evidence, flushed, stick, strict_shop, tally


@pytest.mark.parametrize("size", [20, 45], ids=["in its header", "in its open list"])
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
