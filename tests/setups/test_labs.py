"""The set-ups themselves: Firebird replicates in each, and gets stuck in each, with no help from fbreplay."""

import pytest

from lab.setups import FIRST_SEQUENCE
from shop import item, lax_shop, numbers, order, stick, tally


def test_changes_replicate_unless_a_parent_is_missing(setup_lab):
    lab = lax_shop(setup_lab)
    assert lab.replication_sequence() == FIRST_SEQUENCE
    for n in (1, 2):
        lab.commit(tally(n))
        lab.cut()
    lab.wait_caught_up()
    lab.unpublished(order(812))
    lab.commit(item(1, 812))
    lab.commit(tally(3))
    stick(lab)
    assert numbers(lab) == [1, 2]

    lab.on_replica(order(812))

    lab.assert_resumed()


@pytest.mark.parametrize("setup_lab", ["4.0.7", "unprivileged", "standby"], indirect=True)
def test_a_fresh_copy_with_its_sequence_takes_the_place_of_a_stuck_replica(setup_lab):
    lab = lax_shop(setup_lab)
    lab.commit(item(1, 812), tally(1))
    stick(lab)

    lab.replace_replica()

    assert lab.replication_sequence() == lab.replication_sequence("primary") == FIRST_SEQUENCE + 1
    lab.assert_resumed()


def test_a_fresh_copy_without_its_sequence_starts_from_zero(lab4):
    lab = lax_shop(lab4)
    lab.commit(tally(1))

    lab.replace_replica(keep_sequence=False)

    assert lab.replication_sequence("primary") == 1
    assert lab.replication_sequence() == 0
    assert numbers(lab) == [1]
