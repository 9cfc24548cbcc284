"""Segments that are missing, damaged or another database's."""

import os
import struct
import uuid

import pytest

from lab import run, wait_for
from lab.files import sequence_of
from shop import evidence, flushed, numbers, order, stick, strict_shop, tally


def verdict(found):
    return found["state"], found["cause"]


def segment_with(lab, *values):
    for value in values:
        lab.commit(tally(value))
    return lab.cut()[-1]


def started(lab):
    strict_shop(lab)
    lab.commit(tally(0))
    lab.wait_caught_up()


def deliver(lab, segment, content, name=None):
    """As `ship` does, but with this content."""
    lab.ship(only=range(lab.control().segment + 1, sequence_of(segment)))
    lab._shipped.add(sequence_of(segment))
    (lab.root / "draft").write_bytes(content)
    return (lab.root / "draft").rename(lab.source / (name or segment.name))


def mend_from_archive(lab, expected):
    """With no archive there is no remedy, least of all a skip. With one, nothing is lost."""
    bare, found = lab.json("diagnose", expect=1), lab.json("diagnose", "--archive", lab.archive, expect=1)
    assert verdict(bare) == verdict(found) == expected
    assert bare["remedies"] == []
    assert "--archive" in " ".join(bare["notes"])
    assert [remedy["lossless"] for remedy in found["remedies"]] == [True]
    assert lab.run_remedy(found["remedies"][0])["outcome"] == "applied"
    lab.assert_resumed()
    lab.wait_caught_up()
    assert lab.json("diagnose")["state"] == "healthy"


def lose_the_second_of_three(lab):
    started(lab)
    lost = segment_with(lab, 1)
    segment_with(lab, 2)
    lab._shipped.add(sequence_of(lost))
    stick(lab, "is missing")
    return lost


def test_a_missing_segment(lab):
    lose_the_second_of_three(lab)
    assert verdict(lab.json("diagnose", "--no-probe", expect=1)) == ("waiting", "missing_segment")
    mend_from_archive(lab, ("waiting", "missing_segment"))


def test_a_dry_run_supplies_no_file_and_a_real_one_leaves_it_to_the_servers_account(lab4):
    lab = lab4
    lost = lose_the_second_of_three(lab)
    lost.chmod(0o600)
    with lab.paused():
        if os.geteuid() == 0:
            os.chown(lab.control_path, 4321, 4321)
        before = evidence(lab)

        assert lab.json("apply", "--archive", lab.archive, "--dry-run")["outcome"] == "would_apply"
        assert evidence(lab) == before
        lab.json("apply", "--archive", lab.archive, "--yes")

        supplied = lab.source / lost.name
        assert supplied.read_bytes() == lost.read_bytes()
        assert supplied.stat().st_uid == lab.control_path.stat().st_uid
        assert supplied.stat().st_mode & 0o400
    lab.assert_resumed()


@pytest.mark.parametrize("kept", [0.5, 20], ids=["half of it", "part of its header"])
def test_a_half_copied_segment(lab, kept):
    started(lab)
    segment = segment_with(lab, 1, 2, 3)
    content = segment.read_bytes()
    deliver(lab, segment, content[: int(len(content) * kept) if kept < 1 else kept])

    mend_from_archive(lab, ("waiting", "damaged_segment"))


def blocks_of(content, transaction):
    offset, found = 48, []
    while offset < len(content):
        number, _, _, size = struct.unpack_from("<QHHI", content, offset)
        found += [(offset, offset + 16 + size)] * (number == transaction)
        offset += 16 + size
    return found


def deliver_zeros(lab, place, aligned, hold_open=False):
    """Zeros from the second of three transactions on. `aligned` lets the server's 16-byte steps end with the file."""
    started(lab)
    if hold_open:
        slow = lab.primary()
        flushed(slow, tally(9))
    lab.commit(tally(1))
    number = lab.commit(tally(2))
    lab.commit(tally(3))
    if hold_open:
        slow.commit()
    segment = lab.cut()[-1]
    content = segment.read_bytes()
    content = content[: struct.unpack_from("<Q", content, 40)[0]]
    data, commit = blocks_of(content, number)
    first_zero, steps_from = {
        "between transactions": (data[0], data[0]),
        "block border": (commit[0], commit[0]),
        "mid-block": (data[1] - 5, data[1]),
        "commit block": (commit[1] - 1, commit[1]),
    }[place]
    content = with_tail(content, steps_from, aligned)
    segment.write_bytes(content)
    deliver(lab, segment, content[:first_zero].ljust(len(content), b"\0"))
    if aligned:
        wait_for(lambda: (lab.control().segment, lab.control().offset) == (sequence_of(segment), 0), "the server")
    else:
        lab.wait_stuck("read failed")
    return segment


def with_tail(content, start, aligned):
    """End the segment with an empty transaction, of a size that sets the length from `start` on."""
    name = b"X" * ((start - len(content) - 20 + (0 if aligned else 7)) % 16 + 16)
    payload = bytes([1, 16, len(name)]) + name + bytes([4])
    content += struct.pack("<QHHI", 999_999, 1, 3, len(payload)) + payload
    return content[:40] + struct.pack("<Q", len(content)) + content[48:]


@pytest.mark.parametrize("place", ["between transactions", "block border", "mid-block", "commit block"])
def test_zeros_that_stop_the_server(lab, place):
    deliver_zeros(lab, place, aligned=False)
    assert numbers(lab) == [0, 1]
    assert verdict(lab.json("diagnose", "--no-probe", expect=1)) == ("stuck", "damaged_segment")
    assert lab.json("apply", "--yes", expect=1)["transactions"] == 0

    mend_from_archive(lab, ("stuck", "damaged_segment"))


@pytest.mark.parametrize(
    ("place", "hold_open"), [("block border", False), ("mid-block", False), ("commit block", True)]
)
def test_zeros_that_the_server_walks_to_their_end(lab, place, hold_open):
    """It logs nothing. The file is still there only because a transaction in it seems to be open."""
    deliver_zeros(lab, place, aligned=True, hold_open=hold_open)
    assert verdict(lab.json("diagnose", "--no-probe", expect=1)) == ("stuck", "damaged_segment")

    mend_from_archive(lab, ("stuck", "damaged_segment"))


def test_it_refuses_once_the_server_has_applied_what_follows_the_zeros(lab):
    deliver_zeros(lab, "block border", aligned=True)
    lab.commit(tally(4))
    lab.wait_caught_up()
    before = evidence(lab)

    for more in ((), ("--archive", lab.archive)):
        found = lab.json("diagnose", *more, expect=1)
        assert (*verdict(found), found["remedies"]) == ("stuck", "damaged_segment", [])
    assert "afresh" in lab.fbreplay("apply", "--archive", lab.archive, "--yes", expect=4).stderr

    assert evidence(lab) == before
    assert numbers(lab) == [0, 1, 4]


def test_it_refuses_a_good_copy_put_over_the_zeros_by_hand(lab4):
    segment = deliver_zeros(lab4, "block border", aligned=False)
    with lab4.paused():
        (lab4.source / segment.name).write_bytes(segment.read_bytes())

        assert verdict(lab4.json("diagnose", expect=1)) == ("stuck", "damaged_segment")
        assert "no block begins" in lab4.fbreplay("apply", "--archive", lab4.archive, "--yes", expect=4).stderr
        assert numbers(lab4) == [0, 1]


def behead(lab, listed, more):
    """Lose the segment in which a transaction starts, after the server has been through it."""
    started(lab)
    slow = lab.primary()
    number = flushed(slow, tally(1))
    lab.commit(tally(2))
    lab.wait_caught_up()
    (lab.source / next(p.name for p in lab.archive.iterdir() if sequence_of(p) == lab.control().open[number])).unlink()
    if not listed:  # as on a replica that was copied while the transaction was open
        content = lab.control_path.read_bytes()
        with lab.control_path.open("r+b") as file:
            file.write(content[:12] + bytes(4))
    run(slow, *more)
    slow.commit()
    lab.commit(tally(4))
    stick(lab, "is missing" if listed else "is not found")
    return number


BEHEADINGS = pytest.mark.parametrize(
    ("listed", "more"),
    [(True, [tally(3)]), (False, [tally(3), order(1)]), (True, []), (False, [])],
    ids=["listed", "unlisted", "listed, only its commit left", "unlisted, only its commit left"],
)


@BEHEADINGS
def test_a_missing_start_comes_from_the_archive(lab, listed, more):
    number = behead(lab, listed, more)

    found = lab.json("diagnose", "--archive", lab.archive, expect=1)

    assert (*verdict(found), found["transaction"]) == ("stuck", "missing_start", number)
    assert found["remedies"][0]["lossless"]
    assert lab.run_remedy(found["remedies"][0])["outcome"] == "applied"
    lab.assert_resumed()


@BEHEADINGS
def test_a_missing_start_with_no_archive_is_skipped(lab, listed, more):
    number = behead(lab, listed, more)

    found = lab.json("diagnose", expect=1)

    assert (*verdict(found), found["transaction"]) == ("stuck", "missing_start", number)
    assert not lab.json("diagnose", "--no-probe", expect=1)["remedies"]
    assert [remedy["lossless"] for remedy in found["remedies"]] == [False]
    assert lab.run_remedy(found["remedies"][0])["skipped"] == [number]
    lab.assert_resumed(equal=False)
    assert numbers(lab) == [0, 2, 4]


def mend_by_moving(lab, stray):
    found = lab.json("diagnose", expect=1)
    assert verdict(found) == verdict(lab.json("diagnose", "--no-probe", expect=1)) == ("stuck", "foreign_segment")
    assert stray.name in found["explanation"]
    (remedy,) = found["remedies"]
    lab.run_remedy(remedy)
    assert (lab.root / stray.name).exists()


def test_another_primarys_segment(lab):
    started(lab)
    content = segment_with(lab, 1).read_bytes()
    (lab.root / "draft").write_bytes(content[:16] + uuid.uuid4().bytes + struct.pack("<Q", 70) + content[40:])
    stray = (lab.root / "draft").rename(lab.source / "other.journal-000000070")
    lab.wait_stuck("ERROR")

    mend_by_moving(lab, stray)

    lab.assert_resumed()


def test_a_backup_copy_of_a_segment(lab):
    started(lab)
    segment = segment_with(lab, 1)
    with lab.paused():
        lab.ship()
        stray = lab.source / f"{segment.name}.bak"
        stray.write_bytes(segment.read_bytes())
        assert lab.json("apply", "--yes", expect=1)["transactions"] == 0

        mend_by_moving(lab, stray)
    lab.assert_resumed()
