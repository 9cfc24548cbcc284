"""Segments that are missing, damaged or another database's."""

import os
import struct
import uuid

import pytest

from lab import run, wait_for
from lab.files import sequence_of
from shop import evidence, flushed, numbers, order, stick, strict_shop, tally


def spread(names, *cases):
    """Each case on one engine, taking turns."""
    cases = [(("4.0", "5.0")[index % 2], *case) for index, case in enumerate(cases)]
    return pytest.mark.parametrize(f"lab, {names}", cases, indirect=["lab"])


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


@spread("kept", [100], [100], [20], [0])
def test_a_half_copied_segment(lab, kept):
    started(lab)
    segment = segment_with(lab, 1, 2, 3)
    short = deliver(lab, segment, segment.read_bytes()[:kept])
    assert verdict(lab.json("diagnose", "--no-probe", expect=1)) == ("waiting", "damaged_segment")

    mend_from_archive(lab, ("waiting", "damaged_segment"))

    assert not short.exists()
    assert [path.stat().st_size for path in (lab.state / "damaged").iterdir()] == [kept]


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


@spread("place", ["between transactions"], ["block border"], ["mid-block"], ["commit block"])
def test_zeros_that_stop_the_server(lab, place):
    deliver_zeros(lab, place, aligned=False)
    assert numbers(lab) == [0, 1]
    assert verdict(lab.json("diagnose", "--no-probe", expect=1)) == ("stuck", "damaged_segment")
    assert lab.json("apply", "--yes", expect=1)["transactions"] == 0

    mend_from_archive(lab, ("stuck", "damaged_segment"))


@spread("place, hold_open", ["block border", False], ["mid-block", False], ["commit block", True])
def test_zeros_that_the_server_walks_to_their_end(lab, place, hold_open):
    """It logs nothing. The file is still there only because a transaction in it seems to be open."""
    deliver_zeros(lab, place, aligned=True, hold_open=hold_open)
    assert verdict(lab.json("diagnose", "--no-probe", expect=1)) == ("stuck", "damaged_segment")

    mend_from_archive(lab, ("stuck", "damaged_segment"))


def test_it_refuses_once_the_server_has_applied_what_follows_the_zeros(lab5):
    lab = lab5
    deliver_zeros(lab, "block border", aligned=True)
    lab.commit(tally(4))
    lab.wait_caught_up()
    before = evidence(lab)

    for more in ((), ("--archive", lab.archive)):
        found = lab.json("diagnose", *more, expect=1)
        assert (*verdict(found), found["remedies"]) == ("stuck", "damaged_segment", [])
    assert "fbreplay resync" in lab.fbreplay("apply", "--archive", lab.archive, "--yes", expect=4).stderr

    assert evidence(lab) == before
    assert numbers(lab) == [0, 1, 4]
    lab.run_remedy(lab.json("diagnose", "--primary", lab.primary_dsn, expect=1)["remedies"][0])
    lab.assert_resumed()


def test_it_refuses_a_good_copy_put_over_the_zeros_by_hand(lab4):
    segment = deliver_zeros(lab4, "block border", aligned=False)
    with lab4.paused():
        (lab4.source / segment.name).write_bytes(segment.read_bytes())

        assert verdict(lab4.json("diagnose", expect=1)) == ("stuck", "damaged_segment")
        assert "no block begins" in lab4.fbreplay("apply", "--archive", lab4.archive, "--yes", expect=4).stderr
        assert numbers(lab4) == [0, 1]


def behead(lab, *, listed, count=1):
    """Lose the segment in which transactions start, after the server has been through it."""
    started(lab)
    slow = [lab.primary() for _ in range(count)]
    found = [flushed(connection, tally(1)) for connection in slow]
    lab.commit(tally(2))
    lab.wait_caught_up()
    first = lab.control().open[found[0]]
    next(path for path in lab.source.glob("*.journal-*") if sequence_of(path) == first).unlink()
    if not listed:  # as on a replica that was copied while the transaction was open
        content = lab.control_path.read_bytes()
        with lab.control_path.open("r+b") as file:
            file.write(content[:12] + bytes(4))
    return dict(zip(found, slow, strict=True))


def stuck_at_missing_start(lab, listed, number, *options):
    lab.commit(tally(4))
    stick(lab, "is missing" if listed else "is not found")
    found, unprobed = lab.json("diagnose", *options, expect=1), lab.json("diagnose", "--no-probe", expect=1)
    for report in (found, unprobed):
        assert (*verdict(report), report["transaction"]) == ("stuck", "missing_start", number)
    assert unprobed["remedies"] == []
    return found


BEHEADINGS = spread("listed, more", [True, [tally(3)]], [False, [tally(3), order(1)]], [False, []], [True, []])


@BEHEADINGS
def test_a_missing_start_comes_from_the_archive(lab, listed, more):
    ((number, slow),) = behead(lab, listed=listed).items()
    run(slow, *more)
    slow.commit()

    remedy = stuck_at_missing_start(lab, listed, number, "--archive", lab.archive)["remedies"][0]

    assert remedy["lossless"] and "from the archive" in remedy["summary"]
    assert lab.run_remedy(remedy)["outcome"] == "applied"
    lab.assert_resumed()


@spread("listed", [True], [False])
def test_missing_starts_with_no_archive_are_skipped_together(lab, listed):
    beheaded = behead(lab, listed=listed, count=2)
    one, other = beheaded.values()
    run(other, order(1))
    one.commit()
    other.commit()

    found = stuck_at_missing_start(lab, listed, min(beheaded))

    assert [remedy["lossless"] for remedy in found["remedies"]] == [False]
    assert "--archive" in " ".join(found["notes"])
    assert lab.run_remedy(found["remedies"][0])["skipped"] == list(beheaded)
    lab.assert_resumed(equal=False)
    assert (numbers(lab), lab.rows("SELECT ID FROM ORDERS")) == ([0, 2, 4], [])


@spread("listed", [False], [True])
def test_the_missing_start_of_a_rolled_back_transaction_is_not_needed(lab, listed):
    ((number, slow),) = behead(lab, listed=listed).items()
    slow.rollback()

    found = stuck_at_missing_start(lab, listed, number)

    (remedy,) = found["remedies"]
    assert remedy["lossless"] and "archive" not in remedy["summary"]
    assert "rolled" in found["explanation"]
    lab.run_remedy(remedy)
    lab.assert_resumed()


def test_the_missing_start_of_a_transaction_that_is_still_open(lab4):
    lab = lab4
    (slow,) = behead(lab, listed=True).values()
    lab.commit(tally(4))
    stick(lab, "is missing")

    bare, found = lab.json("diagnose", expect=1), lab.json("diagnose", "--archive", lab.archive, expect=1)

    assert (*verdict(bare), bare["remedies"]) == ("waiting", "missing_start", [])
    lab.run_remedy(found["remedies"][0])
    slow.commit()
    lab.assert_resumed()


def mend_by_moving(lab, stray):
    found = lab.json("diagnose", expect=1)
    assert verdict(found) == verdict(lab.json("diagnose", "--no-probe", expect=1)) == ("stuck", "foreign_segment")
    assert stray.name in found["explanation"]
    (remedy,) = found["remedies"]
    lab.run_remedy(remedy)
    assert (lab.root / stray.name).exists()


def plant_stranger(lab, segment):
    content = segment.read_bytes()
    (lab.root / "draft").write_bytes(content[:16] + uuid.uuid4().bytes + struct.pack("<Q", 70) + content[40:])
    return (lab.root / "draft").rename(lab.source / "other.journal-000000070")


def test_another_primarys_segment(lab):
    started(lab)
    segment = segment_with(lab, 1)
    with lab.paused():
        mend_by_moving(lab, plant_stranger(lab, segment))
    lab.assert_resumed()

    stray = plant_stranger(lab, segment)  # a running server takes it at once, and logs nothing
    wait_for(lambda: not stray.exists(), "the server to take it")
    asked, named = lab.json("diagnose", expect=2)["error"], lab.json("diagnose", "--source-guid", lab.guid)

    assert asked["cause"] == "foreign_segment"
    assert "rows from a wrong primary" in named["notes"][0] and named["notes"][0] in asked["hint"]
    assert numbers(lab) == [0, 1, 1]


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
