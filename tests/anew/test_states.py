"""Each state that the journal cannot mend, on each apply loop. The remedy runs as `diagnose` prints it."""

import shutil
import signal

import pytest
from faults.harness import AFTER_COMMIT, KILL, Run, at

import fbreplay
from anew.steps import (
    assert_in_step,
    change_everything,
    diagnosis,
    in_use,
    resync,
    run_offered_resync,
    running_shop,
    stick_at_a_gap,
)
from lab import files, run, wait_for
from lab.sql import PASSWORD
from shop import evidence, flushed, item, numbers, order, orphan, stick, tally


def test_segments_that_are_lost_for_good(each_loop):
    lab = running_shop(each_loop)
    change_everything(lab)
    stick_at_a_gap(lab)
    before = evidence(lab)

    rehearsed = resync(lab, "--dry-run")
    assert evidence(lab) == before
    done = run_offered_resync(lab, "missing_segment")

    expected = {"missing": 5, "extra": 2, "changed": 1, "sequence": 1, "position": 1}
    assert (rehearsed["outcome"], rehearsed["fix"]["fixed"]) == ("would_fix", expected)
    assert (done["outcome"], done["fix"]["fixed"]) == ("fixed", expected)
    assert "'one'" in lab.fbreplay("quarantine", "show", *done["fix"]["quarantined"]).stdout
    assert_in_step(lab)
    assert resync(lab)["outcome"] == "equal"
    lab.validate()


def test_a_primary_in_use(each_loop):
    lab = running_shop(each_loop)
    change_everything(lab)
    stick_at_a_gap(lab)

    with in_use(lab):
        assert resync(lab)["outcome"] == "fixed"

    assert_in_step(lab)


def test_transactions_that_span_the_gap_or_the_snapshot(each_loop):
    lab = running_shop(each_loop)
    ended, still_open, later = lab.primary(), lab.primary(), lab.primary()
    flushed(ended, tally(10))
    spanning = flushed(still_open, tally(20))
    lab.lose()
    ended.commit()
    flushed(still_open, tally(21))
    open_later = flushed(later, tally(30))
    stick(lab, "is missing")
    before = evidence(lab)

    refused = resync(lab, "--wait", 2, expect=4)["error"]
    assert f"Transaction {spanning} has written to a segment that is lost" in refused["message"]
    assert evidence(lab) == before
    still_open.commit()
    lab.ship()
    resync(lab)

    assert list(lab.control().open) == [open_later]
    run(later, tally(31))
    later.commit()
    assert_in_step(lab)
    assert numbers(lab) == [1, 1, 10, 20, 21, 30, 31]


def test_a_transaction_that_only_the_lost_segments_show_is_named(new_loop):
    lab = running_shop(new_loop)
    hidden = lab.primary()
    number = flushed(hidden, tally(20))
    stick_at_a_gap(lab)

    done = resync(lab, "--wait", 2, expect=1)

    (doubt,) = done["undecided"]
    assert (done["outcome"], doubt["kind"]) == ("incomplete", "transaction")
    assert f"Transaction {number} " in doubt["explanation"]
    hidden.commit()
    stick(lab, f"Transaction {number} is not found")
    run_offered_resync(lab, "missing_start")
    assert_in_step(lab)


def test_a_segment_number_that_was_never_issued(each_loop):
    lab = running_shop(each_loop)
    lab.primary_skips_a_segment()
    lab.commit(tally(5))
    stick(lab, "is missing")

    run_offered_resync(lab, "missing_segment")

    assert_in_step(lab)


def test_the_last_segment_of_an_idle_primary_is_lost(new_loop):
    lab = running_shop(new_loop)
    change_everything(lab)
    lab.lose()
    elsewhere = lab.root / "replica.conf"
    elsewhere.write_text(f"database = {lab.replica_path}\n{{\njournal_source_directory = {lab.source}\n}}\n")
    remote = ("resync", "--primary", lab.primary_dsn, "--yes", "--config", elsewhere, "--database", lab.replica_dsn)

    refused = lab.json(*remote, "--wait", 2, where=False, expect=3)["error"]
    assert "commit any change on the primary" in refused["hint"]
    resync(lab)  # the primary's own journal shows that the segment is closed

    assert_in_step(lab)


@pytest.mark.parametrize("length", [0, 20, None], ids=["empty", "cut-short", "gone"])
def test_a_control_file_that_is_of_no_use(each_loop, length):
    lab = running_shop(each_loop)
    orphan(lab, tally(7), id=9)
    lab.commit(tally(8))
    stick(lab)
    with lab.paused():
        content = lab.control_path.read_bytes()
        lab.control_path.unlink()
        if length is not None:
            lab.control_path.write_bytes(content[:length])
        before = evidence(lab)
        assert resync(lab, "--dry-run")["outcome"] == "would_fix"
        assert evidence(lab) == before
        run_offered_resync(lab, "missing_parent" if length is None else "control_file")  # the log's error still holds

    assert_in_step(lab)


def test_a_control_file_that_the_server_has_made_again(each_loop):
    lab = running_shop(each_loop)
    with lab.paused():
        lab.control_path.unlink()
    change_everything(lab)
    lab.ship()
    wait_for(lambda: files.read_control(lab.control_path), "a new control file")

    done = resync(lab, "--archive", lab.archive)

    assert done["replayed"] <= 1  # not the archive's first segment, which the replica has
    assert_in_step(lab)


def test_a_log_that_appears_after_the_command_has_started(old_loop):
    lab = running_shop(old_loop)
    replica = fbreplay.find_replica(config=lab.config, password=PASSWORD)
    assert not lab.log.exists()
    lab.control_path.unlink()
    change_everything(lab)
    stick(lab, "is missing")

    found = fbreplay.resync_replica(replica, fbreplay.ResyncOptions(primary=replica.primary_login(lab.primary_dsn)))

    assert found.ok
    assert_in_step(lab)


def test_a_fence_whose_state_directory_is_lost(each_loop):
    lab = running_shop(each_loop)
    lost = orphan(lab, id=9)
    lab.commit(tally(8))
    stick(lab)
    Run(lab, ("apply", "--skip", lost, "--yes"), (at(AFTER_COMMIT, KILL),), ()).finish(-signal.SIGKILL)
    shutil.rmtree(lab.state)

    run_offered_resync(lab, "control_file")

    assert_in_step(lab)
    assert lab.rows("SELECT * FROM RDB$EXCEPTIONS") == []


def test_zeros_that_the_server_has_walked_over(each_loop):
    lab = running_shop(each_loop)
    change_everything(lab)
    (segment,) = lab.cut()
    content = segment.read_bytes()
    segment.write_bytes(content[:40] + (48 + 64).to_bytes(8, "little") + bytes(64))
    lab.assert_resumed(equal=False)
    lab.wait_caught_up()
    assert lab.contents() != lab.contents("primary")

    assert resync(lab)["fix"]["fixed"]["changed"] == 1

    assert_in_step(lab)


def replace_by_older_copy(lab):
    """As in Firebird's report 8767. The replica has been made from the newer of two copies."""
    running_shop(lab)
    older = lab.physical_copy()
    change_everything(lab)
    lab.commit("CREATE TABLE LATER (ID INTEGER)", "COMMENT ON TABLE LATER IS 'from the journal'")
    lab.wait_caught_up()
    lab.fbreplay("seed", "--from", lab.physical_copy(), "--yes")
    lab.assert_resumed()
    lab.wait_caught_up()
    lab.replace_replica(older)


@pytest.mark.parametrize("has_archive", [True, False], ids=["archive", "no-archive"])
def test_an_older_copy_has_replaced_the_replica(each_loop, has_archive):
    lab = each_loop
    replace_by_older_copy(lab)
    archive = ["--archive", lab.archive] * has_archive

    rehearsed = resync(lab, "--dry-run", *archive)
    done = lab.run_remedy(diagnosis(lab, *archive)["remedies"][0])

    assert (done["replayed"], rehearsed["replayed"]) == (3 * has_archive, 3 * has_archive)
    assert bool(done["differences"]) != has_archive
    assert_in_step(lab)


def test_segments_that_the_server_has_discarded_for_an_older_copy(each_loop):
    lab = each_loop
    replace_by_older_copy(lab)
    errors = len(files.replica_errors(lab.log))
    for n in range(2):
        lab.commit(tally(50 + n), item(50 + n, 1))
        (segment,) = lab.ship()
        wait_for(lambda: not segment.exists() or files.replica_errors(lab.log)[errors:], "the server")  # noqa: B023

    resync(lab)

    assert_in_step(lab)


def test_a_backup_of_a_replica_is_not_replayed_from_its_sequence(new_loop):
    lab = running_shop(new_loop)
    with lab.paused():
        backup = shutil.copy(lab.replica_path, lab.root / "backup.fdb")
    change_everything(lab)
    lab.wait_caught_up()
    lab.fbreplay("seed", "--from", lab.physical_copy(), "--yes")
    lab.stop()
    shutil.copy(backup, lab.replica_path)
    lab.start()

    assert resync(lab, "--archive", lab.archive)["replayed"] == 0

    assert_in_step(lab)


def test_a_copy_that_was_fixed_up_without_its_sequence(each_loop):
    lab = running_shop(each_loop)
    lab.commit(order(7), tally(7))
    lab.replace_replica(keep_sequence=False)
    change_everything(lab)
    with lab.paused():
        lab.ship()
        run_offered_resync(lab, "control_file")

    assert_in_step(lab)
    assert lab.replication_sequence() == 0


def test_a_fresh_copy_behind_an_old_control_file(each_loop):
    lab = running_shop(each_loop)
    change_everything(lab)
    stick_at_a_gap(lab)
    lab.replace_replica()

    assert resync(lab)["differences"] == []

    assert_in_step(lab)


def test_the_archive_is_used_first(new_loop):
    lab = running_shop(new_loop)
    change_everything(lab)
    lab.withhold()
    lab.commit(tally(9))
    lab.lose()
    lab.commit(tally(10))
    stick(lab, "is missing")

    done = resync(lab, "--archive", lab.archive)

    assert (done["replayed"], [each["key"] for each in done["differences"]]) == (1, [{"N": 9}, {"N": 10}])
    assert_in_step(lab)


@pytest.mark.parametrize("setup_lab", ["classic-5.0", "unprivileged", "standby"], indirect=True)
def test_other_set_ups(setup_lab):
    lab = running_shop(setup_lab)
    change_everything(lab)
    stick_at_a_gap(lab)

    run_offered_resync(lab, "missing_segment")

    lab.assert_resumed()
