"""Faults on the way from the primary's commit to the replica's row, on a real server."""

import fcntl
import os
import time

import pytest
from faults.harness import AFTER_COMMIT, BEFORE_COMMIT, PAUSE, Run, at

import fbreplay
from fbreplay.engine import connection
from lab import run, wait_for
from shop import flushed, item, lax_shop, numbers, order, orphan, stick, strict_shop, tally
from verdicts.scenes import HOUR, age, both_ways, entry, everything, restart_with, running, segments, verdict


def elsewhere(lab):
    """Options under which fbreplay cannot see the primary's section, as when the primary is on another host."""
    text = lab.config.read_text()
    (lab.root / "own.conf").write_text(text[text.index(f"database = {lab.replica_path}") :])
    return "--config", lab.root / "own.conf"


def test_a_share_that_is_not_mounted(lab5):
    lab = running(lab5)
    mounted = lab.source.rename(lab.root / "export")
    lab.source.mkdir()
    segments(lab, 1, 2)

    found = both_ways(lab, *everything(lab), "--stalled-after", 0)
    assert verdict(found) == ("waiting", "not_delivered")

    age(lab.source, HOUR)  # a mount point is old
    assert verdict(both_ways(lab)) == ("unknown", "not_delivered")

    lab.source.rmdir()
    assert verdict(both_ways(lab)) == ("stuck", "file_access")

    mounted.rename(lab.source)
    lab.assert_resumed()
    lab.wait_caught_up()
    assert both_ways(lab, *everything(lab), "--stalled-after", 0, expect=0)["state"] == "healthy"


def test_the_lag_is_given_where_it_lies(lab4):
    lab = running(lab4)
    restart_with(lab, "journal_archive_timeout = 1", "journal_archive_timeout = 600")
    with lab.paused():
        segments(lab, 1)
        lab.ship()
        segments(lab, 2, 3)
        age(sorted(lab.archive.iterdir())[-2], 300)
        lab.commit(tally(4))

        def lag(*options, expect=0):
            found = lab.json("diagnose", "--no-probe", *options, where=False, expect=expect)
            stages = (found["lag"][name] for name in ("not_archived", "not_delivered", "not_applied"))
            return found, [stage and (stage["segments"], stage["exact"]) for stage in stages]

        found, stages = lag(*lab.where, "--primary", lab.primary_dsn)
        assert stages == [(1, True), (2, True), (1, True)]
        assert (found["state"], found["lag"]["segments"], found["lag"]["where"]) == ("behind", 4, "not_delivered")
        assert 300 <= found["lag"]["seconds"] < 600

        assert lag(*elsewhere(lab), *everything(lab))[1] == [(1, False), (2, True), (1, True)]
        assert lag(*elsewhere(lab), "--archive", lab.archive)[1] == [None, (2, True), (1, True)]
        assert lag(*elsewhere(lab), "--primary", lab.primary_dsn)[1] == [None, (3, False), (1, True)]
        assert lag(*elsewhere(lab))[1] == [None, None, (1, True)]
        late, _ = lag(*elsewhere(lab), "--archive", lab.archive, "--stalled-after", 299, expect=1)
        assert verdict(late) == ("waiting", "not_delivered")
        assert "2 segments not delivered, for 5 min" in lab.fbreplay("diagnose", *everything(lab)).stdout
    lab.assert_resumed()


def test_a_primary_that_cannot_archive(lab5):
    lab = running(lab5)
    restart_with(
        lab, "journal_archive_timeout = 1", 'journal_archive_timeout = 1\njournal_archive_command = "false s3cret"'
    )
    lab.commit(tally(1))
    wait_for(lambda: lab.log.exists() and "archive command" in lab.log.read_text(), "archiving to fail")

    found = both_ways(lab)

    assert verdict(found) == ("waiting", "not_archived")
    assert "s3cret" not in str(found)
    restart_with(lab, 'journal_archive_command = "false s3cret"', "")
    failed_at = lab.log.stat().st_mtime
    wait_for(lambda: time.time() > failed_at + 1, "the log's second to end")
    lab.assert_resumed()
    lab.wait_caught_up()
    assert both_ways(lab, expect=0)["state"] == "healthy"


def test_changes_that_the_primary_did_not_journal_keep_the_verdict_red_until_verify(lab4):
    """An error of a synchronous replica stops the journal of that connection too."""
    lab = running(lab4, order(1))
    other = lab.physical_copy()
    lab.tool("nbackup", "-F", other)
    lab.tool("gfix", "-replica", "read_write", other)
    lab.tool("isql", "-q", "-b", other, stdin="DROP TABLE ITEM; COMMIT;")
    setting = f"sync_replica = sysdba:masterkey@127.0.0.1/{lab.port}:{other}\n"
    restart_with(lab, "journal_archive_timeout = 1\n", f"journal_archive_timeout = 1\n{setting}")
    lab.commit(item(1, 1), "DELETE FROM ITEM")
    assert "Replication is stopped" in lab.log.read_text()
    lab.wait_caught_up()
    assert "may still be connected" in lab.json("verify", "--primary", lab.primary_dsn)["unchecked"][0]
    assert verdict(both_ways(lab)) == ("diverging", "journal_stopped")
    lab.commit("UPDATE ORDERS SET NUM = 7")
    restart_with(lab, setting, "")
    lab.assert_resumed(equal=False)
    lab.wait_caught_up()

    assert verdict(both_ways(lab)) == ("diverging", "journal_stopped")
    lab.fbreplay("verify", "--primary", lab.primary_dsn, "--table", "HEARTBEAT")
    lab.fbreplay("verify", "--primary", lab.primary_dsn, expect=1)
    assert verdict(both_ways(lab)) == ("diverging", "journal_stopped")

    lab.fbreplay("verify", "--fix", "--yes", "--primary", lab.primary_dsn)
    assert both_ways(lab, expect=0)["state"] == "healthy"
    lab.assert_resumed()


@pytest.mark.parametrize("slip", ["Journal_Directory", "#journal_directory"])
def test_a_primary_that_replication_conf_gives_no_journal(lab4, slip):
    lab = running(lab4)
    restart_with(lab, "journal_directory", slip)
    sequence = lab.replication_sequence("primary")
    lab.commit(tally(1))
    assert lab.replication_sequence("primary") == sequence

    found = both_ways(lab, "--primary", lab.primary_dsn)

    assert verdict(found) == ("diverging", "journal_stopped") and "journal_directory" in found["explanation"]


def test_an_older_copy_that_an_old_server_feeds_past_a_hole(lab4):
    lab = running(lab4)
    older = lab.physical_copy()
    segments(lab, 1, 2)
    lab.wait_caught_up()
    lab.replace_replica(older)
    lab.assert_resumed(equal=False)
    lab.wait_caught_up()
    assert numbers(lab) == [0]

    assert verdict(both_ways(lab)) == ("unknown", "fast_forward")
    lab.fbreplay("verify", "--fix", "--yes", "--primary", lab.primary_dsn)
    assert both_ways(lab, expect=0)["state"] == "healthy"
    lab.assert_resumed()


def test_a_copys_first_segment_that_fbreplay_has_supplied_is_no_hole(lab4):
    lab = running(lab4)
    lab.replace_replica()
    segments(lab, 1, 2)
    lab.ship([3])
    lab.wait_stuck("Required segment 2")

    lab.fbreplay("apply", "--archive", lab.archive, "--yes")

    assert both_ways(lab, expect=0)["state"] == "healthy"
    lab.assert_resumed()


def test_a_server_that_rewrites_the_control_file_at_each_retry_has_not_moved(lab4):
    lab = running(lab4)
    flushed(lab.primary(), order(1))
    lab.wait_caught_up()
    lab.commit("UPDATE TALLY SET N = 9")
    stick(lab)
    since = time.time()
    wait_for(lambda: lab.control_path.stat().st_mtime > since + 3, "the server to retry for a while")

    def state():
        without_log = "--source-dir", lab.source, "--stalled-after", 3
        return verdict(lab.json("diagnose", *without_log, where=False, expect=None))

    wait_for(lambda: state() == ("unknown", "not_applied"), "the stall to show", 15)


def test_publication_that_is_off(lab5):
    lab = running(lab5)
    lab.commit("ALTER DATABASE DISABLE PUBLICATION")
    lab.wait_caught_up()

    assert verdict(both_ways(lab, "--primary", lab.primary_dsn)) == ("diverging", "journal_stopped")


def test_a_primary_that_an_older_copy_has_replaced(lab4):
    lab = running(lab4)
    older = lab.physical_copy()
    segments(lab, 1, 2, 3)
    lab.wait_caught_up()
    lab.stop()
    older.replace(lab.primary_path)
    lab.tool("nbackup", "-SEQ", "-F", lab.primary_path)
    lab.start()

    found = both_ways(lab, "--primary", lab.primary_dsn)

    assert verdict(found) == ("stuck", "control_file") and "older copy" in found["explanation"]


def test_a_primary_with_a_new_guid_behind_a_filter(lab4):
    lab = running(lab4)
    lab.stop()
    lab.tool("gbak", "-b", lab.primary_path, lab.root / "primary.fbk")
    for path in (lab.primary_path, *lab.journal.iterdir(), *lab.archive.iterdir()):
        path.unlink()
    lab.tool("gbak", "-c", lab.root / "primary.fbk", lab.primary_path)
    lab.start()
    restart_with(lab, "apply_idle_timeout", f'source_guid = "{{{lab.guid}}}"\napply_idle_timeout')
    lab.commit(tally(1))
    lab.ship([1])

    assert verdict(both_ways(lab, "--stalled-after", 0)) == ("unknown", "foreign_segment")
    assert verdict(both_ways(lab, "--primary", lab.primary_dsn)) == ("unknown", "foreign_segment")


@pytest.mark.parametrize("setup_lab", ["4.0.7"], indirect=True)
def test_a_server_that_discards_every_segment(setup_lab):
    lab = running(setup_lab)
    lab.replace_replica(keep_sequence=False)
    lab.commit(tally(1))
    lab.ship()
    wait_for(lambda: not any(lab.source.glob("*.journal-*")), "the server to delete the segments")
    assert numbers(lab) == [0]

    found = both_ways(lab)

    assert verdict(found) == ("stuck", "control_file") and "-SEQ" in found["explanation"]


@pytest.mark.parametrize("setup_lab", ["4.0.7", "classic-4.0"], indirect=True)
def test_a_sound_fresh_copy_is_green_and_goes_on(setup_lab):
    lab = running(setup_lab)
    segments(lab, 1, 2)
    lab.replace_replica()
    lab.ship()

    assert "fresh copy" in both_ways(lab, *everything(lab), expect=0)["explanation"]
    lab.assert_resumed()


def test_a_key_in_capitals(lab4):
    lab = running(lab4)
    restart_with(lab, "journal_source_directory", "Journal_Source_Directory")

    found = both_ways(lab)

    assert verdict(found) == ("stuck", "configuration") and "journal_source_directory" in found["explanation"]
    restart_with(lab, "Journal_Source_Directory", "journal_source_directory")
    lab.assert_resumed()


def test_an_error_at_start_up_holds_until_the_server_itself_has_moved(lab5):
    lab = running(lab5)
    restart_with(lab, "apply_idle_timeout", "source_guid = 12\napply_idle_timeout")
    wait_for(lambda: lab.log.exists() and "Incorrect entry" in lab.log.read_text(), "the server to refuse the file")
    lab.config.write_text(lab.config.read_text().replace("source_guid = 12", ""))
    logged_at = lab.log.stat().st_mtime
    wait_for(lambda: time.time() > logged_at + 1, "the log's second to end")
    lab.commit(tally(1))
    lab.ship()
    lab.fbreplay("apply", "--yes")

    found = both_ways(lab)

    assert verdict(found) == ("stuck", "configuration") and "restart" in found["next_step"]
    lab.restart(paused=False)
    lab.assert_resumed()
    lab.wait_caught_up()
    assert both_ways(lab, expect=0)["state"] == "healthy"


def test_macros_links_and_aliases(lab5):
    lab = strict_shop(lab5)
    (lab.root / "examples/empbuild").mkdir(parents=True)
    (lab.root / "examples/empbuild/in").symlink_to(lab.source)
    (lab.root / "link.fdb").symlink_to(lab.replica_path)
    (lab.root / "databases.conf").write_text(f"shop = {lab.replica_path}\n")
    restart_with(lab, f"= {lab.source}\n", '= "$(dir_sampleDb)/in"\n')
    restart_with(lab, f"= {lab.replica_path}\n", "= $(root)/link.fdb\n")
    number = orphan(lab)
    stick(lab)

    for name in ("shop", lab.replica_path, lab.root / "link.fdb"):
        found = lab.json("diagnose", "--no-probe", "--database", name, expect=1)
        assert (*verdict(found), found["transaction"]) == ("stuck", "missing_parent", number)
    lab.run_remedy(lab.json("diagnose", "-d", "shop", "--primary", lab.primary_dsn, expect=1)["remedies"][0])
    lab.assert_resumed()


@pytest.mark.parametrize("setup_lab", ["unprivileged"], indirect=True)
def test_a_segment_that_the_server_may_not_read(setup_lab):
    lab = running(setup_lab)
    with lab.paused():
        lab.commit(tally(1))
        (segment,) = lab.ship()
        if os.geteuid() == 0:  # as after a copy by root
            os.chown(segment, 0, 0)
            segment.chmod(0o600)
        else:
            segment.chmod(0)

    with lab.as_root():
        done = lab.fbreplay("diagnose", expect=1 if os.geteuid() == 0 else 3)

    assert segment.name in done.stdout + done.stderr
    segment.chmod(0o644)
    lab.assert_resumed()


def test_a_cause_that_is_gone_is_not_green_until_the_server_has_moved(lab5):
    lab = strict_shop(lab5)
    orphan(lab)
    stick(lab)
    with lab.paused():
        lab.on_replica(order(812))

        found = both_ways(lab)

        assert (*verdict(found), found["reproduced"]) == ("stuck", "missing_parent", False)
        assert lab.run_remedy(found["remedies"][0])["outcome"] == "applied"
        assert both_ways(lab, expect=0)["state"] == "healthy"
    lab.assert_resumed()


def test_an_error_that_the_server_does_not_log_again(lab4):
    lab = running(lab4)
    first = lab.commit("UPDATE TALLY SET N = 1")
    lab.commit("DELETE FROM TALLY")
    stick(lab)
    lab.fbreplay("skip", first, "--yes")

    def turned():
        return (found := lab.json("diagnose", "--no-probe", expect=None))["state"] != "behind" and found

    assert verdict(wait_for(turned, "the verdict to turn", 20)) == ("unknown", "not_applied")
    assert lab.log.read_text().count("ERROR") == 1
    assert verdict(lab.json("diagnose", expect=1)) == ("stuck", "no_key")


def test_a_failure_that_the_server_has_not_reached_is_not_green(lab4):
    lab = running(lab4)
    with lab.paused():
        lab.commit(tally(1))
        number = orphan(lab)
        lab.ship()

        found = lab.json("diagnose", "--primary", lab.primary_dsn, expect=1)

        assert (
            verdict(found) == ("stuck", "missing_parent")
            and f"will stop at transaction {number}" in found["explanation"]
        )
        lab.run_remedy(found["ahead"][0]["remedy"])
    lab.assert_resumed()


def test_ddl_with_another_commit_between_it_and_its_own(lab):
    running(lab)
    lab.on_replica("CREATE INDEX BY_N ON TALLY (N)")
    with lab.primary() as slow:
        run(slow, "CREATE INDEX BY_N ON TALLY (N)")
        lab.commit(order(1))
        slow.commit()
    stick(lab)
    lab.fbreplay("apply", "--yes", expect=1)

    found = both_ways(lab, "--primary", lab.primary_dsn)

    assert verdict(found) == ("stuck", "ddl_failed")
    lab.run_remedy(found["remedies"][0])
    lab.assert_resumed()


def test_only_the_servers_conflicts_are_counted(lab):
    strict_shop(lab)
    lab.unpublished(order(1))
    lab.commit("UPDATE ORDERS SET NUM = 1")
    lab.wait_caught_up()
    orphan(lab)
    lab.commit("UPDATE ITEM SET ORDER_ID = NULL")  # in a rehearsal its row is missing
    stick(lab)

    lab.fbreplay("diagnose", expect=1)
    lab.fbreplay("apply", "--dry-run", expect=1)

    assert lab.log.read_text().count("Record being") > 2
    assert lab.json("diagnose", "--no-probe", expect=1)["conflicts"] == {"ORDERS": 1}
    lab.log.write_text(entry("WARNING: Record being deleted from table NEW does not exist", lab.replica_path) * 50)
    assert lab.json("diagnose", "--no-probe", expect=None)["conflicts"] == {"NEW": 50}  # the log was rotated


@pytest.mark.parametrize("point", [BEFORE_COMMIT, AFTER_COMMIT])
def test_a_run_in_progress_is_not_stuck(lab5, point):
    lab = lax_shop(lab5)
    lab.commit(item(1, 5), order(5))
    stick(lab)
    repair = Run(lab, ("apply", "--reorder-fk", "--yes"), (at(point, PAUSE),), ()).wait_fired()

    found = both_ways(lab)

    assert (*verdict(found), found["remedies"]) == ("waiting", "run_in_progress", [])
    repair.resume().finish()
    lab.assert_resumed()


def test_green_screens_say_what_they_left_out(lab4):
    lab = running(lab4, "CREATE TABLE SECRET (ID INTEGER)")
    lab.commit("ALTER DATABASE EXCLUDE TABLE SECRET FROM PUBLICATION")
    lab.wait_caught_up()
    with lab.paused():
        number = lab.commit(order(1))
        lab.commit("DELETE FROM ORDERS")
        lab.ship()
        lab.fbreplay("skip", number, "--yes")
    lab.wait_caught_up()
    lab.commit("COMMENT ON TABLE TALLY IS 'not delivered'")

    def unchecked(*words):
        return " ".join(lab.fbreplay(*words).stdout.partition("Unchecked")[2].split())

    for command in ("diagnose", "status"):
        assert "Undelivered segments, and unpublished tables" in unchecked(command)
    for command in ("diagnose", "status", "verify"):
        text = unchecked(command, "--primary", lab.primary_dsn)
        assert "SECRET" in text and "1 held quarantine entry" in text
    assert "1 segment of the primary, not delivered" in text


def test_an_alter_that_the_primary_refused_is_no_difference(lab):
    running(lab)
    with pytest.raises(Exception, match="Cannot make field"):
        lab.commit("ALTER TABLE TALLY ADD MUST_HAVE INTEGER NOT NULL")
    lab.restart(paused=False)  # until then, the primary's cache has the column
    lab.assert_resumed()
    assert lab.json("verify", "--primary", lab.primary_dsn)["outcome"] == "equal"

    lab.commit("ALTER TABLE TALLY ADD NOTE VARCHAR(9)")
    lab.commit("INSERT INTO TALLY VALUES (1, 'one')")
    lab.assert_resumed()
    assert lab.json("verify", "--primary", lab.primary_dsn)["outcome"] == "equal"


def test_an_error_names_the_option_at_fault(lab4):
    lab = running(lab4)
    absent = lab.root / "absent"
    (wrong := lab.root / "password").write_text("wrong")
    primary = "--primary", lab.primary_dsn
    for options, named in (
        (("--primary", f"127.0.0.1/{lab.port}:{absent}"), "--primary"),
        ((*primary, "--primary-password-file", wrong), "--primary-username"),
        ((*primary, "--primary-password-file", absent), "--primary-password-file"),
        (("--password-file", absent), "--password-file"),
        (("--archive", absent), "--archive"),
        (("--log", absent), "--log"),
        (("--settings", absent), "--settings"),
        (("--source-dir", absent), "--source-dir"),
        (("--database", absent), "--database"),
    ):
        for command in ("diagnose", "check"):
            hint = lab.json(command, *options, expect=None)["error"]["hint"]
            assert named in hint and (named == "--database" or "--database" not in hint), options


def test_status_waits_for_no_lock(lab5):
    lab = strict_shop(lab5)
    orphan(lab)
    stick(lab)
    with lab.control_path.open("rb") as control:
        fcntl.flock(control, fcntl.LOCK_EX)
        (found,) = lab.json("status", expect=1)["replicas"]

    assert verdict(found) == ("stuck", "missing_parent")
    assert not lab.state.exists()


@pytest.mark.parametrize("setup_lab", ["two-primaries"], indirect=True)
def test_one_feeds_error_is_not_blamed_on_the_other_and_does_not_hide_it(setup_lab):
    lab = running(setup_lab)
    lab.assert_second_resumed()
    orphan(lab)
    stick(lab)

    feeds = lab.json("status", "--config", lab.config, where=False, expect=1)["replicas"]

    assert {feed["source_dir"]: feed["state"] for feed in feeds} == {
        str(lab.source): "stuck",
        str(lab.second_source): "healthy",
    }
    lab.assert_second_resumed()

    lab.commit_on_second("DELETE FROM SECOND_FEED")
    lab.wait_stuck("no unique key")
    feeds = lab.json("status", "--config", lab.config, where=False, expect=1)["replicas"]
    assert [verdict(feed) for feed in feeds] == [("stuck", "missing_parent"), ("stuck", "no_key")]


def test_the_settings_file_saves_typing(lab5):
    lab = strict_shop(lab5)
    (lab.root / "secret").write_text("masterkey\n")
    settings = f"[[replica]]\ndatabase = '{lab.replica_path}'\npassword_file = 'secret'\narchive = 'archive'\n"
    (lab.root / "fbreplay.toml").write_text(f"{settings}primary = '{lab.primary_dsn}'\n")
    orphan(lab)
    stick(lab)
    bare = {"env": {"ISC_PASSWORD": None}}

    assert "--fetch-parents" in lab.json("diagnose", expect=1, **bare)["remedies"][0]["command"]
    assert lab.json("status", expect=1, **bare)["replicas"][0]["lag"]["not_delivered"]["segments"] == 0

    (down := lab.root / "down.toml").write_text(f"{settings}primary = '127.0.0.1/{lab.port}:/absent'\n")
    found = lab.json("diagnose", "--settings", down, expect=1, **bare)
    assert [finding["cause"] for finding in found["findings"]] == ["missing_parent", "primary_unavailable"]
    assert str(down) in found["remedies"][0]["command"]

    lab.fbreplay("apply", "--fetch-parents", "--yes", **bare)
    lab.assert_resumed()
    assert lab.json("verify", **bare)["outcome"] == "equal"


def test_the_first_screen_fits_80_by_24(lab5):
    columns = ", ".join(f"COLUMN_NUMBER_{n} VARCHAR(60) DEFAULT '{'x' * 50}'" for n in range(60))
    lab = strict_shop(lab5, f"CREATE TABLE WIDE ({columns}, ID INTEGER PRIMARY KEY, OWNER INTEGER REFERENCES ORDERS)")
    lab.unpublished(order(812))
    for id in range(1, 4):
        lab.commit(f"INSERT INTO WIDE (ID, OWNER) VALUES ({id}, 812)", item(id, 812))
    lab.commit("UPDATE WIDE SET OWNER = NULL")
    stick(lab)
    small = {"env": {"COLUMNS": "80", "LINES": "24"}, "expect": 1}

    screen = lab.fbreplay("diagnose", **small).stdout
    full = lab.fbreplay("diagnose", "--full", **small).stdout
    cut_short = lab.fbreplay("diagnose", env={"COLUMNS": "80", "LINES": "20"}, expect=1).stdout

    assert sum(max(1, -(-len(line) // 80)) for line in screen.splitlines()) < 24
    assert screen.startswith("STUCK  missing_parent")
    text = " ".join(screen.split())
    for wanted in ("ID = 1, OWNER = 812, and 60 more columns", "--primary DSN for a lossless", "fbreplay skip"):
        assert wanted in text
    assert "Add --full" in cut_short and "Prevent" not in cut_short and "fbreplay skip" in cut_short
    assert "Prevent" in full and full.splitlines()[-1] == full.splitlines()[0]


def test_a_file_lock_that_lasts_an_instant_is_waited_out(lab4, monkeypatch):
    lab = running(lab4)
    lab.restart(paused=True)
    replica = fbreplay.find_replica(config=lab.config, password="masterkey")
    attach = connection._attach
    with lab.replica_path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)

        def attach_and_unlock(*args, **options):
            try:
                return attach(*args, **options)
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)

        monkeypatch.setattr(connection, "_attach", attach_and_unlock)
        assert fbreplay.diagnose(replica, probe=False).state == "healthy"
