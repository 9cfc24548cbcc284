"""Each cause that has a lossless remedy is mended by `repair` alone."""

import shutil

import pytest

from lab import run
from lab.files import sequence_of
from shop import FOREIGN_KEY, SCHEMA, flushed, item, lax_shop, order, orphan, stick, strict_shop, tally
from whole.steps import kinds, mended, primary, repair


def test_parent_out_of_order(lab):
    lax_shop(lab)
    lab.commit(item(1, 812))
    lab.commit(order(812))
    stick(lab)

    assert mended(lab) == ["reorder_fk"]


def test_transient_row(lab):
    strict_shop(lab, order(1))
    with lab.primary() as slow:
        run(slow, item(1, 1), "DELETE FROM ITEM", tally(1))
        lab.commit("DELETE FROM ORDERS")
        slow.commit()
    stick(lab)

    result = repair(lab)

    assert [(step["kind"], step["cause"]) for step in result["steps"]] == [("replay", "transient_row")]
    lab.assert_resumed()


def test_a_key_that_only_the_replica_has(lab5):
    lab = lab5.create(
        *SCHEMA, order(1), item(1, 1), item(2, 1), replica_only=["CREATE UNIQUE INDEX U ON ITEM (NAME)", FOREIGN_KEY]
    )
    lab.commit("UPDATE ITEM SET NAME = 'twin'")
    lab.commit(item(3, 404))
    stick(lab)

    assert mended(lab, *primary(lab)) == ["drop_own_key", "drop_own_key"]


def test_missing_sequence_and_format_mismatch(lab):
    strict_shop(lab)
    lab.unpublished("CREATE SEQUENCE LATE")
    lab.commit("INSERT INTO TALLY VALUES (NEXT VALUE FOR LATE)")
    lab.unpublished("ALTER TABLE ORDERS ADD EXTRA VARCHAR(30)")
    lab.commit("INSERT INTO ORDERS (ID, EXTRA) VALUES (1, 'new')", item(1, 1))
    stick(lab)

    assert mended(lab, *primary(lab)) == ["copy_definition", "copy_definition"]


def three_segments(lab):
    """Returns the archive's files."""
    strict_shop(lab)
    lab.commit(tally(0))
    lab.wait_caught_up()
    segments = []
    for n in (1, 2, 3):
        lab.commit(tally(n))
        segments += lab.cut()
    return segments


def test_missing_segment(lab):
    first, lost, last = map(sequence_of, three_segments(lab))
    lab.ship(only=[first, last])
    lab.wait_stuck(f"Required segment {lost} is missing")

    without = repair(lab, expect=1)

    assert (without["failures"][0]["cause"], any("--archive" in note for note in without["notes"])) == (
        "missing_segment",
        True,
    )
    assert mended(lab, "--archive", lab.archive) == ["supply_segments"]


def test_damaged_segment(lab5):
    lab = lab5
    first, *_ = three_segments(lab)
    with lab.paused():
        lab.ship()
        content = first.read_bytes()
        (lab.source / first.name).write_bytes(content[:60].ljust(len(content), b"\0"))

        assert kinds(repair(lab, "--archive", lab.archive)) == ["supply_segments"]
    lab.assert_resumed()


def test_missing_start(lab5):
    lab = strict_shop(lab5)
    with lab.primary() as slow:
        flushed(slow, tally(1))
        lab.wait_caught_up()
        for kept in lab.source.glob("*.journal-*"):
            kept.unlink()
        slow.commit()
    stick(lab, "ERROR")

    assert mended(lab, "--archive", lab.archive) == ["supply_segments"]


def test_a_second_copy_of_a_segment(lab5):
    lab = strict_shop(lab5)
    orphan(lab)
    stick(lab)
    (segment,) = lab.source.glob("*.journal-*")
    shutil.copy(segment, f"{segment}.bak")

    assert kinds(lab.json("repair", "--dry-run", *primary(lab), expect=1)) == ["move_stray_files"]
    assert kinds(lab.json("repair", "--yes", *primary(lab))) == ["move_stray_files", "fetch_parents"]
    assert [path.name.rpartition(".")[0] for path in (lab.state / "strays").iterdir()] == [f"{segment.name}.bak"]
    lab.assert_resumed()


@pytest.mark.parametrize(
    ("setting", "kind"),
    [
        (("-shut", "full", "-force", "0"), "bring_online"),
        (("-mode", "read_only"), "make_writable"),
        (("-replica", "none"), "make_replica"),
    ],
)
def test_the_database_s_mode(lab, setting, kind):
    strict_shop(lab)
    lab.commit(tally(1))
    lab.wait_caught_up()
    lab.gfix(*setting)
    lab.commit(tally(2))
    stick(lab, "ERROR")

    assert kinds(lab.json("repair", "--dry-run", *primary(lab), expect=1)) == [kind]
    assert kinds(lab.json("repair", "--yes", *primary(lab)))[0] == kind
    lab.assert_resumed()


def test_a_database_that_may_have_been_promoted_is_left_alone(lab5):
    lab = strict_shop(lab5)
    lab.commit(tally(1))
    lab.wait_caught_up()
    lab.gfix("-replica", "none")

    result = lab.json("repair", "--yes", expect=1)

    assert [(each["kind"], each["lossless"]) for each in result["choices"]] == [("make_replica", False)]
    assert lab.rows("SELECT MON$REPLICA_MODE FROM MON$DATABASE") == [(0,)]
