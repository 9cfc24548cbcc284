"""The journal is sound, but the database will not take it."""

import shlex

import pytest

from lab import run, wait_for
from shop import order, stick, strict_shop, tally


def gfix(lab, *options):
    wait_for(lambda: lab.gfix(*options, check=False).returncode == 0, "a gap between the server's visits")


def attachment_of(connection):
    return f"attachment {connection.info.id} (SYSDBA from 127.0.0.1"


def verdicts(lab, expect=1):
    """With and without a probe, which must agree."""
    found, unprobed = lab.json("diagnose", expect=expect), lab.json("diagnose", "--no-probe", expect=expect)
    assert (found["state"], found["cause"]) == (unprobed["state"], unprobed["cause"])
    return found, unprobed


def mend_with_gfix(lab, found):
    (remedy,) = found["remedies"]
    assert (remedy["command"][0], remedy["lossless"]) == ("gfix", True)
    wait_for(lambda: lab.run_remedy(remedy, expect=None).returncode == 0, "the remedy to find the database free")
    lab.assert_resumed()


def change_mode(lab, options):
    strict_shop(lab)
    lab.commit(tally(1))
    lab.wait_caught_up()
    gfix(lab, *options.split())
    lab.commit(tally(2))


@pytest.mark.parametrize(
    ("options", "cause", "logged"),
    [
        ("-replica none", "not_a_replica", "not in the replica mode"),
        ("-mode read_only", "database_unavailable", "read-only"),
        ("-shut full -force 0", "database_unavailable", "shutdown"),
    ],
)
def test_a_mode_that_stops_the_server_is_named_with_its_gfix_command(lab, options, cause, logged):
    change_mode(lab, options)
    stick(lab, logged)

    found, _ = verdicts(lab)
    from_files = lab.json("diagnose", expect=1, env={"ISC_PASSWORD": None})

    assert (found["state"], found["cause"]) == (from_files["state"], from_files["cause"]) == ("stuck", cause)
    mend_with_gfix(lab, found)


def test_a_shutdown_to_one_user_stops_the_server_while_anyone_is_attached(lab5):
    change_mode(lab5, "-shut single -force 0")
    with lab5.replica():
        stick(lab5, "shutdown")
        assert verdicts(lab5)[0]["cause"] == "database_unavailable"
    wait_for(lambda: not any(lab5.source.glob("*.journal-*")), "the server to get in")

    found = lab5.json("diagnose", expect=1)

    assert (found["state"], found["cause"]) == ("stuck", "database_unavailable")
    mend_with_gfix(lab5, found)


def test_a_plain_shutdown_does_not_stop_the_server_and_is_only_noted(lab):
    """The server's applier is SYSDBA, whom it still admits."""
    change_mode(lab, "-shut -force 0")
    lab.wait_caught_up()

    for found in verdicts(lab, expect=0):
        (note,) = found["notes"]
        assert found["state"] == "healthy"

    lab.run_remedy({"command": shlex.split(note.partition("run: ")[2])})
    assert lab.json("diagnose")["notes"] == []
    lab.assert_resumed()


def assert_blocked(lab, holder):
    for found in verdicts(lab):
        assert (found["state"], found["cause"], found["remedies"]) == ("blocked", "local_lock", [])
        assert attachment_of(holder) in found["origin"]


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
    lab.wait_caught_up()
    for found in verdicts(lab, expect=0):  # the log never says that an error has cleared
        assert (found["state"], found["cause"], found["remedies"]) == ("healthy", None, [])
        assert "concurrent" in found["logged"]["message"]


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
