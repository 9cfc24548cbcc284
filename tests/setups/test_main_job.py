"""Diagnose, rehearse the printed remedy, and run it, on each set-up.

The failing transaction comes first in each backlog, since only then does the middle of a cascade stay stuck.
"""

from shop import evidence, item, lax_shop, numbers, order, orphan, stick, strict_shop, tally


def with_primary(lab):
    return "--primary", lab.primary_dsn


def diagnose_and_rehearse(lab, cause, *options, choice=0):
    """Prove that neither changes anything. Returns the chosen remedy."""
    before = evidence(lab)
    found = lab.json("diagnose", *options, expect=1)
    assert (found["state"], found["cause"]) == ("stuck", cause)
    assert evidence(lab) == before, "diagnose changed the replica"

    assert found["remedies"], found["unchecked"]
    remedy = found["remedies"][choice]
    rehearsed = lab.json(*remedy["command"][1:], "--dry-run", where=False)
    assert rehearsed["outcome"] == "would_apply"
    assert evidence(lab) == before, "the dry run changed the replica"
    return remedy


def assert_handed_back(lab):
    """The server takes any other sequence for a sign that the database was replaced."""
    assert lab.control().database_sequence == lab.replication_sequence()


def test_reorder(lab):
    lax_shop(lab)
    lab.commit(tally(1), item(1, 812, "'a note'"))
    lab.commit(order(812), tally("1 + NEXT VALUE FOR TICKET"))
    stick(lab)

    remedy = diagnose_and_rehearse(lab, "parent_out_of_order")

    assert remedy["lossless"]
    assert lab.run_remedy(remedy)["transactions"] == 2
    assert_handed_back(lab)
    lab.assert_resumed()


def test_fetch_parents(lab):
    strict_shop(lab)
    orphan(lab, tally(1))
    lab.commit(tally(2))
    stick(lab)

    remedy = diagnose_and_rehearse(lab, "missing_parent", *with_primary(lab))

    assert remedy["lossless"]
    assert "--fetch-parents" in remedy["command"]
    assert lab.run_remedy(remedy)["outcome"] == "applied"
    assert_handed_back(lab)
    lab.assert_resumed()


def test_skip_then_retry(lab):
    lax_shop(lab)
    number = lab.commit(tally(1), item(1, 812))
    lab.commit(tally(2))
    stick(lab)

    remedy = diagnose_and_rehearse(lab, "missing_parent", choice=-1)

    assert lab.run_remedy(remedy)["skipped"] == [number]
    lab.commit(order(812))
    lab.assert_resumed(equal=False)
    assert numbers(lab) == [2]

    retry = ("quarantine", "retry", 1, *with_primary(lab))
    lab.wait_caught_up()
    before = evidence(lab)
    assert lab.json(*retry, "--dry-run")["outcome"] == "would_apply"
    assert evidence(lab) == before, "the dry run of the retry changed the replica"
    assert lab.json(*retry, "--yes")["retried"] == [1]
    assert_handed_back(lab)
    lab.assert_resumed()
