"""The journal is sound, but the database will not take it."""

import pytest

from lab import run, wait_for
from shop import order, stick, strict_shop, tally


def gfix(lab, *options):
    wait_for(lambda: lab.gfix(*options, check=False).returncode == 0, "a gap between the server's visits")


def attachment_of(connection):
    return f"attachment {connection.info.id} (SYSDBA from 127.0.0.1"


@pytest.mark.parametrize(
    ("options", "cause", "logged"),
    [
        ("-replica none", "not_a_replica", "not in the replica mode"),
        ("-mode read_only", "database_unavailable", "read-only"),
        ("-shut full -force 0", "database_unavailable", "shutdown"),
        ("-shut single -force 0", "database_unavailable", "shutdown"),
        ("-shut multi -force 0", "database_unavailable", "shutdown"),
    ],
)
def test_a_mode_that_stops_the_server_is_named_with_its_gfix_command(lab, options, cause, logged):
    strict_shop(lab)
    lab.commit(tally(1))
    lab.wait_caught_up()
    gfix(lab, *options.split())
    lab.commit(tally(2))
    lab.ship()
    wait_for(lambda: lab.log.exists() and logged in lab.log.read_text(), "log", 6)

    found, unprobed = lab.json("diagnose", expect=1), lab.json("diagnose", "--no-probe", expect=1)

    assert (found["state"], found["cause"]) == (unprobed["state"], unprobed["cause"]) == ("stuck", cause)
    (remedy,) = found["remedies"]
    assert (remedy["command"][0], remedy["lossless"]) == ("gfix", True)
    wait_for(lambda: lab.run_remedy(remedy, expect=None).returncode == 0, "the remedy to find the database free")
    lab.assert_resumed()


def assert_blocked(lab, holder):
    found = lab.json("diagnose", expect=1)
    assert (found["state"], found["cause"], found["remedies"]) == ("blocked", "local_lock", [])
    assert attachment_of(holder) in " ".join([found["origin"] or "", *found["notes"]])
    unprobed = lab.json("diagnose", "--no-probe", expect=1)
    assert (unprobed["state"], unprobed["cause"], unprobed["remedies"]) == ("blocked", "local_lock", [])


def test_a_row_held_on_the_replica(lab):
    strict_shop(lab, order(1))
    gfix(lab, "-replica", "read_write")
    holder = lab.replica()
    run(holder, "UPDATE ORDERS SET NUM = 5")
    lab.commit(tally(1), "UPDATE ORDERS SET NUM = 6")
    stick(lab)

    assert_blocked(lab, holder)

    holder.rollback()
    lab.assert_resumed()


def test_a_table_that_is_read_while_it_is_dropped(lab):
    strict_shop(lab, "CREATE TABLE OLD (ID INTEGER)", "INSERT INTO OLD VALUES (1)")
    holder = lab.replica()
    cursor = holder.cursor()
    cursor.execute("SELECT * FROM OLD").fetchone()
    lab.commit(tally(1), "DROP TABLE OLD")
    stick(lab)

    assert_blocked(lab, holder)

    holder.close()
    lab.assert_resumed()
