"""A primary in use, and a replica that lags: what is on its way is no difference."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from faults.harness import PAUSE, Run, at
from incidents.test_segments import deliver_zeros

from lab import run, wait_for
from shop import item, order, strict_shop, tally
from verify.steps import keys, lose, verify


@contextmanager
def load(lab):
    """Inserts, hot rows, deletes and keyless inserts, while segments travel as the primary archives them."""
    stop = threading.Event()

    def write(primary):
        for n in itertools.takewhile(lambda _: not stop.is_set(), itertools.count(1_000)):
            hot = "UPDATE ORDERS SET NUM = GEN_ID(TICKET, 1) WHERE ID IN (1, 2)"
            gone = (f"DELETE FROM ITEM WHERE ID = {n - 30}", f"DELETE FROM ORDERS WHERE ID = {n - 30}")
            run(primary, order(n), item(n, n, f"'note {n}'"), tally(n), hot, *gone)
            primary.commit()
            lab.ship_archived()

    with ThreadPoolExecutor(1) as pool, lab.primary() as primary:
        writer = pool.submit(write, primary)
        try:
            wait_for(lambda: writer.done() or lab.rows("SELECT 1 FROM ITEM"), "the load to reach the replica")
            yield
        finally:
            stop.set()
            writer.result()


def test_under_load_only_true_differences_are_found_and_fixed(lab):
    strict_shop(lab, order(1, "NULL", "'hot'"), order(2), order(3))
    lose(lab, order(4), "UPDATE ORDERS SET NUM = -3 WHERE ID = 3", tally(5))

    with load(lab):
        done = verify(lab, "--fix", "--yes", expect=0)
        after = verify(lab, expect=0)

    assert keys(done) == [("ORDERS", "changed", 3), ("ORDERS", "missing", 4), ("TALLY", "missing", 5)]
    assert (after["outcome"], after["on_their_way"] > 0) == ("equal", True)
    lab.assert_resumed()


def test_rows_that_have_not_been_shipped_are_undecided_until_they_arrive(lab5):
    strict_shop(lab5)
    lose(lab5, order(1))
    lab5.commit(order(2), tally(2), "ALTER TABLE ITEM ADD COLOUR INTEGER")
    unsure = [("ITEM", "format"), ("ORDERS", "missing", 1), ("ORDERS", "missing", 2), ("TALLY", "missing", 2)]

    found = verify(lab5, "--fix", "--yes", "--wait", 0)

    assert (found["outcome"], keys(found), keys(found, "undecided")) == ("undecided", [], unsure)
    assert "has received up to" in found["undecided"][0]["explanation"]
    waiting = at("after fbreplay.verification.backlog.BacklogReader.reach", PAUSE)
    run = Run(lab5, ("verify", "--primary", lab5.primary_dsn), (waiting,), ()).wait_fired().resume()
    lab5.ship()
    found = run.finish(1)
    assert (keys(found), found["undecided"], found["tables"]) == ([("ORDERS", "missing", 1)], [], 4)


def test_rows_in_a_tail_of_zeros_are_left_to_the_archive(lab5):
    deliver_zeros(lab5, "block border", aligned=True)

    found = verify(lab5, "--fix", "--yes", "--wait", 0)

    assert (keys(found), keys(found, "undecided")) == ([], [("TALLY", "missing", 2), ("TALLY", "missing", 3)])
    assert "damaged" in found["undecided"][0]["explanation"]


def test_without_the_source_directory_a_mismatch_stays_undecided(lab5):
    strict_shop(lab5, order(1))
    alone = ("-d", lab5.replica_dsn, "--wait", 0)
    assert verify(lab5, *alone, where=False, expect=0)["outcome"] == "equal"
    lose(lab5, order(2))

    found = verify(lab5, *alone, where=False)

    assert (keys(found), keys(found, "undecided")) == ([], [("ORDERS", "missing", 2)])
    assert "--source-dir" in found["undecided"][0]["explanation"]
    assert "--source-dir" in verify(lab5, *alone, "--fix", where=False, expect=2)["error"]["hint"]
