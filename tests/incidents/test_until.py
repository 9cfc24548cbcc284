"""Replaying a part of the backlog: `--until` and `--exclude-table`."""

from lab.files import sequence_of
from shop import flushed, numbers, order, strict_shop, tally


def test_it_stops_after_the_segment_or_at_the_next_quiet_place(lab):
    strict_shop(lab)
    lab.commit(tally(0))
    lab.wait_caught_up()

    with lab.paused():
        lab.commit(tally(1))
        quiet = sequence_of(lab.cut()[-1])
        slow = lab.primary()
        flushed(slow, tally(2))
        lab.commit(tally(3))
        busy = sequence_of(lab.cut()[-1])
        slow.commit()
        lab.commit(tally(4))
        lab.ship()

        assert lab.json("apply", "--until", quiet, "--dry-run")["transactions"] == 1
        assert numbers(lab) == [0]
        assert lab.json("apply", "--until", quiet, "--yes")["outcome"] == "applied"
        assert numbers(lab) == [0, 1]
        assert (lab.control().segment, lab.control().offset) == (quiet, 0)
        assert lab.json("apply", "--until", quiet, "--yes")["outcome"] == "nothing_to_do"

        assert lab.json("apply", "--until", busy, "--yes")["outcome"] == "applied"
        assert numbers(lab) == [0, 1, 2, 3]
        assert lab.control().open == {}

        assert "has not arrived" in lab.json("apply", "--until", busy + 100, "--dry-run")["notes"][0]
    lab.assert_resumed()


def test_an_excluded_table_goes_to_the_quarantine_and_the_rest_goes_in(lab):
    strict_shop(lab)
    lab.commit(tally(0))
    lab.wait_caught_up()

    with lab.paused():
        mixed = lab.commit(tally(1), order(1))
        lab.commit(order(2))
        lab.ship()

        assert "check the spelling" in lab.json("apply", "--exclude-table", "taly", "--dry-run")["notes"][0]
        assert lab.json("apply", "--exclude-table", "tally", "--yes")["notes"] == []

    lab.assert_resumed(equal=False)
    assert lab.contents() == lab.contents("primary") | {"TALLY": [(0,)]}
    assert [entry["transaction"] for entry in lab.json("quarantine", "list")["entries"]] == [mixed]
