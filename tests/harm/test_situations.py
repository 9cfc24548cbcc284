"""Replicas that are more than one database fed by one primary, or that have been replaced."""

import shutil
from contextlib import contextmanager

import pytest
from cli.running import UNPRIVILEGED, closed, failure

from harm.steps import with_primary
from lab import run
from lab.setups import SETUPS, Setup
from lab.standby import Standby
from shop import evidence, flushed, item, lax_shop, numbers, order, orphan, stick, strict_shop, tally


def on(*names):
    return pytest.mark.parametrize("setup_lab", names, indirect=True)


@on("standby")
def test_no_remedy_moves_a_standbys_sequence(setup_lab):
    lab = strict_shop(setup_lab)
    number = orphan(lab)
    stick(lab)
    before = lab.replication_sequence()

    lab.fbreplay("skip", number, "--yes")
    lab.fbreplay("verify", "--fix", *with_primary(lab), "--yes", expect=None)

    assert (lab.replication_sequence(), list(lab.own_archive.iterdir())) == (before, [])
    assert lab.rows("SELECT 1 FROM RDB$BACKUP_HISTORY WHERE RDB$BACKUP_LEVEL < 0") == []
    lab.assert_resumed()


@on("standby")
@pytest.mark.parametrize("named", [True, False], ids=["with its configuration", "without"])
def test_ddl_moves_a_standbys_sequence_and_the_control_file_follows(setup_lab, named):
    lab = lax_shop(setup_lab)
    lab.commit(item(1, 812), order(812))
    lab.commit("CREATE TABLE LATE (ID INTEGER)")
    stick(lab)
    before = lab.replication_sequence()
    where = lab.where if named else ("--database", lab.replica_dsn, "--source-dir", lab.source)

    lab.fbreplay("apply", "--reorder-fk", "--yes", *where, where=False)

    assert lab.control().database_sequence == lab.replication_sequence() > before
    lab.assert_resumed()


@on("standby")
def test_an_old_loop_is_kept_from_segments_that_the_standbys_sequence_has_passed(setup_lab):
    lab = setup_lab.create()
    lab.unpublished("CREATE TABLE T (ID INTEGER PRIMARY KEY)")
    lab.commit("INSERT INTO T VALUES (0)")
    stick(lab)

    result = lab.run_remedy(lab.json("diagnose", *with_primary(lab), expect=1)["remedies"][0], expect=None)

    passed = lab.replication_sequence() - lab.control().segment
    assert passed > 0
    for n in range(passed):
        lab.commit(f"INSERT INTO T VALUES ({n + 1})")
        lab.ship()
    if not result["handed_back"]:  # a later server program needs no help
        with closed(*lab.own_journal.iterdir()):  # without them, the replica would pass for a fresh copy
            refusal = failure("apply", "--yes", *lab.where, expect=3, program=UNPRIVILEGED, env=lab.environment)
        assert str(lab.own_journal) in refusal
        lab.run_remedy({"command": ["fbreplay", "apply", *lab.where]})
    lab.assert_resumed()


@pytest.fixture
def later_standby(open_setup, monkeypatch):
    """Its server may be handed a replica whose sequence is ahead of the position."""
    monkeypatch.setitem(SETUPS, "standby-4.0.7", Setup("5.0", "4.0.7", layout=Standby))
    with open_setup("standby-4.0.7") as lab:
        yield lab


@contextmanager
def paused_with_its_sequence_ahead(lab):
    """Yields the rows of the waiting segments, which a fresh copy with that sequence would have."""
    lab.assert_resumed()
    while lab.replication_sequence() <= lab.control().segment:
        lab.write_own_segment()
        lab.fbreplay("apply", "--yes")
    with lab.paused():
        lab.fbreplay("apply", "--yes")
        passed = range(lab.replication_sequence() - lab.control().segment)
        for n in passed:
            lab.commit(tally(n))
            lab.ship()
        yield passed


def test_a_standby_whose_journal_is_no_longer_configured_does_not_pass_for_a_fresh_copy(later_standby):
    lab = strict_shop(later_standby)
    plain = lab.root / "plain.conf"
    plain.write_text(f"database = {lab.replica_path}\n{{\njournal_source_directory = {lab.source}\n}}\n")
    with paused_with_its_sequence_ahead(lab) as passed:
        where = ("--config", plain, "--database", lab.replica_dsn)

        refused = lab.json("apply", "--yes", *where, where=False, expect=4)["error"]

        assert "Its rows do not show that it is a copy" in refused["message"]
        lab.fbreplay("apply", "--yes")
    lab.assert_resumed()
    assert numbers(lab) == list(passed)


def test_a_standby_whose_own_journal_is_lost_does_not_pass_for_a_fresh_copy(later_standby):
    lab = strict_shop(later_standby)
    with paused_with_its_sequence_ahead(lab) as passed:
        kept = lab.own_journal.rename(lab.root / "kept")
        lab.own_journal.mkdir()  # as a mount point is

        assert str(lab.own_journal) in lab.json("apply", "--yes", expect=4)["error"]["hint"]

        kept.replace(lab.own_journal)
        lab.fbreplay("apply", "--yes")
    lab.assert_resumed()
    assert numbers(lab) == list(passed)


@on("cascade-5.0")
def test_a_cascade_with_no_room_for_a_copy_is_not_tried(setup_lab):
    lab = lax_shop(setup_lab)
    lab.commit(item(1, 812), order(812))
    stick(lab)
    with lab.replica() as replica:
        run(replica, "ALTER DATABASE BEGIN BACKUP")
        replica.commit()
    before = evidence(lab)

    found = lab.json("diagnose", expect=1)
    refused = lab.fbreplay("apply", "--reorder-fk", "--dry-run", expect=3)

    assert (found["reproduced"], "needs a scratch copy" in found["unchecked"][0]) == (False, True)
    assert ("needs a scratch copy" in refused.stderr, evidence(lab)) == (True, before)


@on("two-primaries")
def test_a_row_of_the_other_primary_is_not_deleted_as_the_replicas_own(setup_lab):
    lab = strict_shop(setup_lab, order(1, 1), replica_only=[order(77, 9)])
    lab.commit("UPDATE ORDERS SET NUM = 9")
    stick(lab)

    remedy = lab.json("diagnose", *with_primary(lab), expect=1)["remedies"][0]

    assert (remedy["lossless"], "also fed from" in remedy["doubts"][0]) == (False, True)


@on("4.0.7")
def test_a_position_before_what_a_fresh_copy_holds_is_corrected(setup_lab):
    lab = strict_shop(setup_lab)
    lab.assert_resumed()
    lab.commit(tally(1))
    lab.cut()
    spanning = lab.primary()
    flushed(spanning, tally(2))
    lab.commit(tally(3))
    lab.cut()
    copy = lab.physical_copy()
    spanning.commit()
    lab.commit(tally(4))
    *held, last = lab.cut()
    with lab.paused():
        for path in lab.ship():
            path.unlink()
    lab.replace_replica(copy)
    shutil.copy(last, lab.root / "draft").rename(lab.source / last.name)
    lab.wait_stuck("is missing")
    assert held == []

    remedy = lab.json("diagnose", "--archive", lab.archive, expect=1)["remedies"][0]
    result = lab.run_remedy(remedy)

    assert "fresh copy" in result["decisions"][0]["reason"]
    lab.assert_resumed()
    assert numbers(lab) == [1, 2, 3, 4]


@pytest.mark.parametrize("first_copy", ["at sequence 0", "later"])
def test_a_copy_fixed_up_without_its_sequence_is_refused_and_the_cure_works(lab4, open_setup, first_copy):
    with open_setup("4.0.7") as later:
        lab = strict_shop(later if first_copy == "later" else lab4)
        lab.assert_resumed()
        lab.commit(tally(1))
        lab.cut()
        with lab.paused():
            lab.replace_replica(keep_sequence=False)
            lab.ship()

            error = lab.json("apply", "--yes", expect=4)["error"]

            assert ("without -SEQ" in error["message"], "fbreplay resync" in error["hint"]) == (True, True)
            assert lab.json("diagnose", expect=1)["cause"] == "control_file"
            assert numbers(lab) == [1]
            lab.fbreplay("resync", *with_primary(lab), "--yes")
        lab.assert_resumed()


def test_a_newer_embedded_engine_sends_rows_but_no_ddl(lab4, tmp_path):
    lab = strict_shop(lab4)
    lab.assert_resumed()
    script = tmp_path / "view.sql"
    script.write_text("CREATE VIEW OWN AS SELECT N FROM TALLY WHERE N IN (1, 2, 3);")
    with lab.paused():
        lab.commit(tally(1))
        first = lab.cut()[-1]
        lab.commit("CREATE VIEW V AS SELECT N FROM TALLY WHERE N IN (1, 2, 3)")
        lab.ship()
        lab.stop()
        rows_only = ("apply", "--embedded", "--until", int(first.name[-9:]), "--yes")

        for command in (("apply", "--embedded", "--yes"), (*rows_only, "--run-sql", script)):
            assert "leave out --embedded" in lab.fbreplay(*command, expect=4).stderr
        assert lab.json(*rows_only)["transactions"] == 1

    lab.assert_resumed()
    assert lab.rows("SELECT N FROM V") == [(1,)]
