"""`diagnose --no-probe`, and settings that must not pass for health."""

import fcntl
import uuid

from shop import evidence, order, orphan, stick, strict_shop, tally


def test_no_probe_takes_no_lock_and_sends_nothing(lab):
    strict_shop(lab)
    lab.unpublished(order(1), order(2), tally(1))
    lab.commit("UPDATE ORDERS SET NUM = ID")  # of rows that the replica lacks
    lab.wait_caught_up()

    with lab.paused():
        lab.unpublished(order(3))
        lab.commit("DELETE FROM ORDERS WHERE ID = 3")  # sending this would log a third conflict
        lab.cut()
        lab.commit(tally(2))
        segments = lab.ship()
        before = evidence(lab), lab.log.read_bytes()
        with lab.control_path.open("rb") as control:
            fcntl.flock(control, fcntl.LOCK_EX)
            found = lab.json("diagnose", "--no-probe")
            without_password = lab.json("diagnose", "--no-probe", env={"ISC_PASSWORD": None})

        assert (evidence(lab), lab.log.read_bytes()) == before
        assert not lab.state.exists()
        size = sum(segment.stat().st_size - 48 for segment in segments)
    for report in (found, without_password):
        assert (report["state"], report["backlog"]) == ("behind", {"segments": len(segments), "bytes": size})
        assert report["conflicts"] == {"ORDERS": 2}


def test_no_probe_takes_a_failure_from_the_log(lab4):
    lab = strict_shop(lab4)
    number = orphan(lab)
    stick(lab)

    found = lab.json("diagnose", "--no-probe", expect=1)

    assert (found["state"], found["transaction"], found["reproduced"]) == ("stuck", number, False)


def test_a_mistyped_source_is_not_healthy(lab4):
    lab = strict_shop(lab4)
    assert lab.json("diagnose")["state"] == "healthy"  # empty, but replication.conf names it
    lab.commit(tally(1))
    lab.wait_caught_up()
    (elsewhere := lab.root / "elsewhere").mkdir()

    refusal = lab.fbreplay("diagnose", "--source-guid", uuid.uuid4(), expect=2)
    found = lab.json("diagnose", "--source-dir", elsewhere, expect=1)

    assert str(lab.guid).upper() in refusal.stderr
    assert found["state"] == "unknown"
    assert lab.json("diagnose", "--source-guid", lab.guid)["state"] == "healthy"
