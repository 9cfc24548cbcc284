"""The position of a snapshot has just the snapshot's commits before it."""

from hypothesis import given
from hypothesis import strategies as st
from planner.journals import journals

from fbreplay.journal.position import segment_of
from fbreplay.planner.cuts import find_cut


@given(journals(), st.data())
def test_a_cut_is_clean_exactly_if_the_snapshot_has_the_first_commits(journal, data):
    commits = sorted((each for each in journal.transactions.values() if each.committed), key=lambda each: each.end)
    count = data.draw(st.integers(0, len(commits)))
    has = {each.number for each in commits[:count]}
    has ^= data.draw(st.sets(st.sampled_from([0, *(each.number for each in commits)]), max_size=1)) - {0}

    cut = find_cut(journal, journal.end, lambda numbers: set(numbers) - has)

    at = cut.checkpoint.at
    before = {each.number for each in commits if each.end < at}
    assert before <= has
    assert cut.is_clean == (before == has) == (has == {each.number for each in commits[: len(has)]})
    assert cut.checkpoint.open == {each.number: segment_of(each.start) for each in journal.open_at(at)}
