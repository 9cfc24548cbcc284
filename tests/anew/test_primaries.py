"""Primaries whose segment numbers do not mean what they seem to: those under Classic, and restored ones."""

import re
import shutil

import pytest

from anew.steps import assert_in_step, level_0, resync, running_shop, seed
from lab.sql import commit_each
from shop import evidence, stick, tally


def archive_slowly(lab):
    """As a server does by default. The lab's own timeout would close each segment at once."""
    lab.stop()
    lab.config.write_text(
        re.sub(r"journal_archive_timeout = \d+", "journal_archive_timeout = 60", lab.config.read_text())
    )
    lab.start()


def stop_and_empty_the_primarys_journal(lab):
    lab.stop()
    for path in [*lab.journal.iterdir(), *lab.archive.iterdir()]:
        path.unlink()
    lab._archived.clear()
    lab._shipped.clear()


@pytest.mark.parametrize("setup_lab", ["classic-4.0"], indirect=True)
def test_classic_writes_later_commits_into_the_copys_last_segment(setup_lab):
    lab = running_shop(setup_lab)
    archive_slowly(lab)
    lab.commit(tally(10))
    copy = level_0(lab)
    lab.commit(tally(11))

    refused = seed(lab, copy, "--archive", lab.archive, "--wait", 1, expect=4)["error"]
    assert "the backup lock does not close a segment" in refused["message"]
    lab.cut()
    seed(lab, copy, "--archive", lab.archive)

    lab.assert_resumed()


@pytest.mark.parametrize("setup_lab", ["classic-5.0"], indirect=True)
def test_classic_commits_under_the_lock_have_numbers_that_the_copy_uses_again(setup_lab):
    lab = running_shop(setup_lab)
    archive_slowly(lab)
    lab.commit(tally(10))
    with lab.primary() as primary:
        commit_each(primary, "ALTER DATABASE BEGIN BACKUP")
        for n in range(12):
            lab.commit(tally(20 + n))
        copy = shutil.copy(lab.primary_path, lab.root / "locked.fdb")
        commit_each(primary, "ALTER DATABASE END BACKUP")
    lab.cut()

    seed(lab, copy, "--archive", lab.archive)

    lab.assert_resumed()


def test_a_primary_that_an_older_copy_has_replaced(new_loop):
    lab = running_shop(new_loop)
    older = lab.physical_copy()
    for n in range(3):
        lab.commit(tally(10 + n))
        lab.wait_caught_up()
    lab.commit(tally(20))
    lab.lose()
    lab.commit(tally(21))
    stick(lab, "is missing")
    of_the_old_line = lab.physical_copy()
    stop_and_empty_the_primarys_journal(lab)
    shutil.copyfile(older, lab.primary_path)
    lab._fix_up(lab.primary_path)
    lab.start()
    lab.commit(tally(99))
    copy = lab.physical_copy()
    named = ("--primary", lab.primary_dsn, "--archive", lab.archive)
    before = evidence(lab)

    assert "fbreplay seed" in resync(lab, expect=4)["error"]["hint"]
    assert "was made at segment" in seed(lab, of_the_old_line, *named, expect=4)["error"]["message"]
    assert "no longer has" in seed(lab, copy, *named, expect=4)["error"]["message"]
    assert evidence(lab) == before
    for segment in lab.source.glob("*.journal-*"):
        segment.unlink()
    seed(lab, copy, *named)

    assert_in_step(lab)


def test_a_primary_that_gbak_has_restored(old_loop):
    lab = running_shop(old_loop)
    lab.tool("gbak", "-b", lab.primary_dsn, lab.root / "primary.fbk")
    stop_and_empty_the_primarys_journal(lab)
    lab.primary_path.unlink()
    lab.start()
    lab.tool("gbak", "-c", lab.root / "primary.fbk", lab.primary_dsn)
    lab.commit(tally(5))
    ((guid,),) = lab.rows("SELECT MON$GUID FROM MON$DATABASE", "primary")
    copy = lab.physical_copy()
    rows = lab.contents()

    for more in ((), ("--source-guid", guid)):
        assert "fbreplay seed" in resync(lab, *more, expect=4)["error"]["hint"]
    assert "--source-guid" in seed(lab, copy, expect=4)["error"]["hint"]
    assert (lab.contents(), list(lab.source.iterdir())) == (rows, [lab.control_path])
    lab.ship()
    seed(lab, copy, "--source-guid", guid, "--archive", lab.archive)

    lab.assert_resumed()
