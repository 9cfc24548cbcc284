"""A rule that admits `resync`."""

from anew.steps import assert_in_step, change_everything, running_shop, stick_at_a_gap

from watch.running import watching, write_settings

_RULE = "[[replica.policy]]\nsteps = ['resync']\n"


def test_a_missing_segment_is_waited_for_before_a_resync(new_loop):
    lab = running_shop(new_loop)
    change_everything(lab)
    stick_at_a_gap(lab)
    rows = lab.contents()

    write_settings(lab, _RULE + "tables = ['TALLY']\n")
    assert "cannot be limited to tables" in lab.fbreplay("watch", "--yes", expect=2).stderr
    write_settings(lab, _RULE)
    with watching(lab, "--yes") as watch:
        watch.wait("state", cause="missing_segment")
    assert lab.contents() == rows
    write_settings(lab, "stalled_after = 1\n" + _RULE)
    with watching(lab, "--yes") as watch:
        watch.wait("state", state="healthy")

    assert_in_step(lab)
