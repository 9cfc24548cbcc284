"""`diagnose --no-probe`, and settings that must not pass for health."""

import fcntl
import time
import uuid

import fbreplay
from fbreplay.journal.control import ControlState
from fbreplay.journal.encoder import frame
from fbreplay.journal.position import FINISHED, Checkpoint, position
from fbreplay.journal.segment import format_guid, pack_header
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
        for more in ((), ("--no-probe",)):  # a server that does not work logs nothing
            stalled = lab.json("diagnose", *more, "--stalled-after", 0, expect=1)
            assert (stalled["state"], stalled["remedies"]) == ("unknown", [])
        size = sum(segment.stat().st_size - 48 for segment in segments)
    for report in (found, without_password):
        assert (report["state"], report["backlog"]) == ("behind", {"segments": len(segments), "bytes": size})
        assert report["conflicts"] == {"ORDERS": 2}


def test_no_probe_takes_a_failure_from_the_log_and_owns_up_to_what_it_did_not_read(lab4):
    lab = strict_shop(lab4)
    number = orphan(lab)
    stick(lab)

    found = lab.json("diagnose", "--no-probe", expect=1)

    assert (found["state"], found["transaction"], found["reproduced"]) == ("stuck", number, False)

    lab.stop()
    error = lab.log.read_text()
    noise = f"\nhost (replica) {time.ctime(time.time() + 60)}\n\tVERBOSE: Added 1 segment(s) to the queue\n" * 150_000
    for content, state in ((error + noise, "stuck"), (noise + error + noise, "unknown")):
        lab.log.write_text(content)
        found = lab.json("diagnose", "--no-probe", expect=1, env={"ISC_PASSWORD": None})
        assert found["state"] == state
        assert "MB of the log were not searched" in found["unchecked"][0]
    assert lab.json("diagnose", expect=1, env={"ISC_PASSWORD": None})["transaction"] == number
    lab.log.write_text(error)


def test_no_probe_reads_only_the_headers_of_the_backlog(tmp_path):
    guid, size = uuid.uuid4(), 16 << 20
    (tmp_path / format_guid(guid)).write_bytes(ControlState(Checkpoint(position(1, FINISHED)), 0).pack())
    block = frame(7, bytes([1, 3]), 3)
    for sequence in range(2, 66):
        with (tmp_path / str(sequence)).open("wb") as file:
            file.write(pack_header(guid, sequence, size) + block)
            file.seek(size - len(block))  # a reader would stumble at the hole
            file.write(block)

    found = fbreplay.diagnose(fbreplay.find_replica(source_dir=tmp_path), probe=False)

    assert (found.state, found.backlog) == ("behind", {"segments": 64, "bytes": 64 * (size - 48)})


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
