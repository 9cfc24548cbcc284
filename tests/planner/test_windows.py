"""Windows: each transaction ends in exactly one, and a replay can stop or resume after any of them."""

from functools import partial
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from planner.journals import START, Journal, journals
from planner.model import Schema, image

from fbreplay.journal.operations import Row
from fbreplay.journal.position import Checkpoint, segment_of
from fbreplay.planner import windows as cutting
from fbreplay.planner.keys import Keys
from fbreplay.planner.plan import Exclusions, Planner
from fbreplay.planner.transactions import Fate, changes
from fbreplay.planner.windows import EntangledError, Limits, Scanner

limits = st.builds(Limits, size=st.sampled_from([1, 100, 10_000]), transactions=st.integers(1, 4))


def cut(journal, limits, start=None, entangled=None):
    return list(Scanner(journal, start or Checkpoint(START)).windows(limits, entangled=entangled))


def commits(journal, windows):
    """The number and content of each committed transaction."""
    found = []
    for window in windows:
        for transaction in window.ended:
            if transaction.fate is Fate.COMMITTED:
                content = [item.new if isinstance(item, Row) else item.text for item in changes(transaction, journal)]
                found.append((transaction.number, content))
    return found


def commits_from(journal, at):
    """The same, from the record of what was written."""
    in_order = sorted(journal.transactions.values(), key=lambda written: written.end)
    return [(written.number, written.changes) for written in in_order if written.committed and written.end >= at]


@given(journals(), limits)
def test_each_commit_comes_once_in_order_and_without_what_it_undid(journal, limits):
    assert commits(journal, cut(journal, limits)) == commits_from(journal, START)


@given(journals(), limits)
def test_a_checkpoint_follows_its_windows_and_lists_what_is_open(journal, limits):
    ended = set()
    sequence_values = []
    for window in cut(journal, limits):
        at = window.after.at
        ended.update(transaction.number for transaction in window.ended)
        sequence_values += [sequence.value for sequence in window.sequences]

        assert ended == {number for number, written in journal.transactions.items() if written.end < at}
        assert sequence_values == [value for block, value in journal.sequence_values if block < at]
        assert window.after.open == {written.number: segment_of(written.start) for written in journal.open_at(at)}


@given(journals(), limits, limits)
def test_a_replay_resumes_from_any_checkpoint(journal, limits, later_limits):
    for window in cut(journal, limits):
        rest = cut(journal, later_limits, window.after)

        assert commits(journal, rest) == commits_from(journal, window.after.at)
        assert all(transaction.whole for later in rest for transaction in later.ended)


@given(journals(), limits)
def test_a_commit_with_ddl_has_a_window_to_itself(journal, limits):
    for window in cut(journal, limits):
        ended = [journal.transactions[transaction.number] for transaction in window.ended]

        assert window.has_ddl == any(written.has_ddl and written.committed for written in ended)
        assert len(ended) == 1 or not window.has_ddl


def numbers(windows):
    return [[transaction.number for transaction in window.ended] for window in windows]


def test_a_window_grows_to_twice_its_limit_while_a_transaction_is_open():
    quiet, busy = Journal(), Journal()
    busy.row(99, "LOG", b"", b"open")
    for number in range(1, 7):
        quiet.finish(number, commit=True)
        busy.finish(number, commit=True)

    assert numbers(cut(quiet, Limits(transactions=2))) == [[1, 2], [3, 4], [5, 6]]
    assert numbers(cut(busy, Limits(transactions=2))) == [[1, 2, 3, 4], [5, 6]]


@given(journals(), limits, st.sets(st.integers(1, 50)))
def test_stretched_windows_lose_nothing_and_can_be_resumed(journal, limits, heavy):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cutting, "_LONGEST_KEPT", 30)
        found = list(Scanner(journal, Checkpoint(START)).windows(limits, is_light=lambda t: t.number not in heavy))

    assert commits(journal, found) == commits_from(journal, START)
    assert [value.value for each in found for value in each.sequences] == [v for _, v in journal.sequence_values]
    for window in found:
        assert commits(journal, cut(journal, limits, window.after)) == commits_from(journal, window.after.at)


def test_only_large_transactions_that_insert_or_merge_share_a_window(monkeypatch):
    monkeypatch.setattr(cutting, "_LONGEST_KEPT", 30)
    journal = Journal()
    versions = [b"", *(image((1, code, None)) for code in range(4))]
    for number, (old, new) in enumerate([*pairwise(versions[:4]), (versions[3], b""), (b"", versions[4])], 1):
        journal.row(number, "CHILD", old, new)
        journal.finish(number, commit=True)
    planner = Planner(journal, Keys(Schema()))

    def windows(may_merge):
        is_light = partial(planner.is_light, may_merge=may_merge)
        return numbers(Scanner(journal, Checkpoint(START)).windows(Limits(size=55), is_light=is_light))

    assert windows(may_merge=True) == [[1, 2, 3], [4], [5]]
    assert windows(may_merge=False)[:2] == [[1], [2]]


def test_a_transaction_whose_segment_is_lost_is_not_whole():
    journal = Journal()
    journal.row(7, "LOG", b"", b"row")

    scanner = Scanner(journal, Checkpoint(journal.end, {7: 1}), lost=lambda first, last: True)

    assert not scanner.open[7].whole


FIRST, SECOND, OTHER = image((1, 1, None)), image((1, 2, None)), image((2, 3, None))


def overtaken(table, old, new):
    """Transaction 1 inserts a parent. Transaction 2 makes this change, and gets its commit into the journal first."""
    journal = Journal()
    journal.row(1, "PARENT", b"", FIRST)
    journal.row(2, table, old, new)
    journal.finish(2, commit=True)
    return journal


def cut_small(journal, **exclusions):
    planner = Planner(journal, Keys(Schema()), Exclusions(**exclusions))
    return numbers(cut(journal, Limits(size=1), entangled=planner.entanglement))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (("PARENT", FIRST, SECOND), [[2, 1]]),
        (("CHILD", b"", image((5, None, 1))), [[2, 1]]),
        (("PARENT", b"", OTHER), [[2], [1]]),
    ],
    ids=["the same row", "its child", "another row"],
)
def test_a_commit_is_not_parted_from_the_one_that_it_overtook_and_needs(change, expected):
    journal = overtaken(*change)
    journal.finish(1, commit=True)

    assert cut_small(journal) == expected


def test_a_journal_that_ends_between_the_two_is_an_error():
    journal = overtaken("PARENT", FIRST, SECOND)

    with pytest.raises(EntangledError) as caught:
        cut_small(journal)

    found = caught.value.entanglement
    assert (found.held_back.number, found.dependent.number, found.table) == (1, 2, "PARENT")
    assert cut_small(journal, transactions={1}) == [[2]]


def test_a_transaction_that_writes_again_had_not_committed():
    journal = overtaken("PARENT", FIRST, SECOND)
    journal.row(1, "PARENT", b"", OTHER)

    assert cut_small(journal) == [[2], []]
