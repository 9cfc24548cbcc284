"""Ways to lose a replica's place in the journal, and a primary that stays in use."""

import itertools
import threading
from contextlib import contextmanager

from firebird.driver import DatabaseError, connect_server

from lab import run, wait_for
from lab.ports import HOST
from lab.sql import PASSWORD, USER
from shop import item, order, strict_shop, tally

AFTER_SNAPSHOT = "after fbreplay.resync.moment.MomentSearch._judge"


def running_shop(lab, *more, **options):
    """The server has applied one segment."""
    strict_shop(lab, *more, **options)
    lab.commit(order(1, 1, "'one'"), order(2, 2), item(1, 1), item(2, 2), tally(1), tally(1))
    lab.wait_caught_up()
    return lab


def change_everything(lab):
    lab.commit(
        order(3, "NEXT VALUE FOR TICKET + 100", "'three'"),
        item(3, 3),
        "UPDATE ORDERS SET NOTE = 'changed' WHERE ID = 1",
        "DELETE FROM ITEM WHERE ID = 2",
        "DELETE FROM ORDERS WHERE ID = 2",
        tally(1),
        tally(2),
    )


def stick_at_a_gap(lab):
    """Lose the segments that wait, and deliver a later one."""
    (first, *_) = lab.lose()
    lab.commit(tally(100 + first))
    lab.ship()
    lab.wait_stuck(f"Required segment {first} is missing")


def seed(lab, copy, *more, expect=0):
    return lab.json("seed", "--from", copy, "--yes", *more, expect=expect)


def resync(lab, *more, expect=0):
    return lab.json("resync", "--primary", lab.primary_dsn, "--yes", *more, expect=expect)


def diagnosis(lab, *more):
    return lab.json("diagnose", "--primary", lab.primary_dsn, *more, expect=1)


def run_offered_resync(lab, cause):
    found = diagnosis(lab)
    assert (found["cause"], found["remedies"][0]["kind"]) == (cause, "resync"), found
    return lab.run_remedy(found["remedies"][0])


def assert_in_step(lab):
    lab.assert_resumed()
    lab.wait_caught_up()
    assert lab.json("diagnose", "--primary", lab.primary_dsn)["state"] == "healthy"


def level_0(lab):
    path = lab.root / f"level0-{len(list(lab.root.glob('level0-*')))}.nbk"
    return nbackup(lab, 0, path)


def nbackup(lab, level, path):
    """Through the server, since Firebird 4's own nbackup does not read the files of engine 5.0."""
    with connect_server(f"{HOST}/{lab.port}", user=USER, password=PASSWORD) as server:
        server.database.nbackup(database=lab.primary_path, backup=path, level=level)
    return path


@contextmanager
def shipping(lab):
    """Deliver each segment soon after the primary has archived it."""
    with _in_threads(lambda stop: stop.wait(0.1) or lab.ship_archived()):
        yield


@contextmanager
def in_use(lab, writers=3):
    """Several clients commit rows with and without a key, in transactions that overlap. Segments are delivered."""
    numbers = itertools.count(1_000)
    commits = []

    def writer(connection):
        def step(stop):
            n = next(numbers)
            run(connection, tally(n), order(n, "NEXT VALUE FOR TICKET + 1000"))
            if n % 7 == 0:
                run(connection, "SAVEPOINT FLUSH", tally(-1), "ROLLBACK TO SAVEPOINT FLUSH")
            stop.wait(0.01)
            run(connection, item(n, n), f"UPDATE ORDERS SET NOTE = 'note {n}' WHERE ID = {n}")
            connection.commit()
            commits.append(n)

        return step

    with shipping(lab), _in_threads(*(writer(lab.primary()) for _ in range(writers))):
        wait_for(lambda: len(commits) > 10, "the writers to get going")
        yield


@contextmanager
def _in_threads(*steps):
    stop = threading.Event()
    errors = []

    def repeat(step):
        try:
            while not stop.is_set():
                step(stop)
        except (DatabaseError, OSError) as error:
            errors.append(error)

    threads = [threading.Thread(target=repeat, args=(step,)) for step in steps]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert not errors
