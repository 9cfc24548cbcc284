"""Each error and warning that Firebird 4.0.0 to 5.0.4 can log, and what ends it."""

import time

import pytest
from cli.running import fbreplay as command

import fbreplay
from verdicts.scenes import HOUR, Site, entry

CONFIG = "Incorrect entry in replication.conf\n"
OF_A_REPLICA = {
    "Control file /s/{A} appears corrupted": "control_file",
    "Control file /s/{A} cannot be written": "file_access",
    "Control file /s/{A} lock failed (error: 37)": "file_access",
    "Control file /s/{A} open failed (error: 13)": "file_access",
    "Control file write failed (error: 28)": "file_access",
    "Journal file /s/a fstat failed (error: 116)": "file_access",
    "Journal file /s/a open failed (error: 2)": "file_access",
    "Journal file /s/a seek failed (error: 5)": "file_access",
    "Journal file /s/a unlink failed (error: 13)": "file_access",
    "Journal file /s/a rename failed (error: 13)": "file_access",
    "Journal file /s/a read failed (error 0)": "damaged_segment",
    "Journal file /s/a read failed (error: 21)": "damaged_segment",
    "Journal file /s/a was unexpectedly changed": "damaged_segment",
    "operating system directive opendir failed\nPermission denied": "file_access",
    "Required segment 5 is missing": "missing_segment",
    "Replica database was replaced but found to be older (sequence = 2) than the one priorly processed": "control_file",
    "Replica database was replaced but found to have zero sequence number,\nprobably after improper": "control_file",
    f"{CONFIG}journal_source_directory specifies missing or inaccessible directory: /s/": "configuration",
    f"{CONFIG}source_guid specifies invalid (misformatted) value: 12": "configuration",
    f"{CONFIG}Only one default DATABASE section is allowed": "configuration",
    "Blob 128.0 is not found for table T": "blob_error",
    "Database is not in the replica mode": "not_a_replica",
    "Generator G is not found": "missing_sequence",
    "Record format with length 20 is not found for table T": "format_mismatch",
    "Record in table T cannot be located via the primary/unique key": "update_missing",
    "Record in table T is ambiguously identified using the primary/unique key": "no_key",
    "Replication block is malformed": "damaged_segment",
    "Replication is impossible for read-only database": "database_unavailable",
    "Table T has no unique key": "no_key",
    "Table T is not found": "missing_table",
    "Transaction 9 already exists": "foreign_segment",
    "Transaction 9 has no savepoints to cleanup": "damaged_segment",
    "Transaction 9 is not found": "missing_start",
    "Unsupported replication protocol version 2": "damaged_segment",
    "Unable to perform operation\nSystem privilege REPLICATE_INTO_DATABASE is missing": "no_privilege",
    "database /db/a.fdb shutdown": "database_unavailable",
    "connection shutdown\nKilled by database administrator.": "database_unavailable",
    'I/O error during "CreateFile (open)" operation for file "D:\\A.FDB"': "database_unavailable",
    'I/O error during "write" operation for file "/db/a.fdb"\nNo space left on device': "database_unavailable",
    "internal Firebird consistency check (wrong record length (183))": "database_unavailable",
    "lock conflict on no wait transaction": "local_lock",
    "deadlock\nupdate conflicts with concurrent update\nconcurrent transaction number is 7": "update_conflict",
    'violation of FOREIGN KEY constraint "FK" on table "T"': "missing_parent",
    'violation of PRIMARY or UNIQUE KEY constraint "UK" on table "T"': "duplicate_key",
    "unsuccessful metadata update\nCREATE INDEX IX failed": "ddl_failed",
    "Dynamic SQL Error\nSQL error code = -104": "ddl_failed",
    "arithmetic exception, numeric overflow, or string truncation": "bad_value",
}
OF_A_PRIMARY = {
    "ERROR: Cannot execute journal archive command (error 12): cp a b": "not_archived",
    "ERROR: Unexpected result (256) while executing journal archive command: cp a b": "not_archived",
    'ERROR: Cannot copy journal segment\nI/O error during "write" operation for file "/a/b"': "not_archived",
    "ERROR: Cannot copy journal segment (reason unknown)": "not_archived",
    "WARNING: Out of available space in journal segments, waiting for archiving...": "not_archived",
    "ERROR: Out of available space in journal segments": "journal_stopped",
    "ERROR: Replication is stopped due to critical error(s)": "journal_stopped",
    "ERROR: Multiple active journal segments found": "journal_stopped",
    "ERROR: Shared memory locking failed (error 22)": "journal_stopped",
    "ERROR: Journal file /j/a mapping failed (error 12)": "journal_stopped",
    "ERROR: Journal file /j/a seek failed (error 5)": "journal_stopped",
    "ERROR: Journal file /j/a truncate failed (error 13)": "journal_stopped",
    "ERROR: Journal file /j/a write failed (error 28)": "journal_stopped",
    "WARNING: Journal file /j/a rename to /j/b failed (error 13)": "file_access",
    "WARNING: Destination journal file /a/b exists, it will be overwritten": "segment_overwritten",
    "ERROR: Replication plugin other is not found": "configuration",
    f"ERROR: {CONFIG}journal_directory specifies missing or inaccessible directory: /j/": "configuration",
    f"ERROR: {CONFIG}password_env specifies missing environment variable: X": "configuration",
    f"ERROR: {CONFIG}One or more replicas configured with errors": "configuration",
    f"ERROR: {CONFIG}All configured replicas skipped": "configuration",
    f"ERROR: {CONFIG}/db/a.fdb specifies unknown key: journal_dir": "configuration",
    'ERROR: Unable to complete network request to host "db3".': "sync_replica",
    "ERROR: Database is not in the replica mode": "sync_replica",
    "ERROR: an error of a later release": "unknown",
}
WARNINGS = {
    "WARNING: Record being inserted into table T already exists, updating instead": "conflict_resolved",
    "WARNING: Record being updated in table T does not exist, inserting instead": "conflict_resolved",
    "WARNING: Record being deleted from table T does not exist, ignoring": "conflict_resolved",
    "VERBOSE: Deleting segment 3 due to fast forward": "fast_forward",
    "VERBOSE: Segment 3 (480 bytes) is scanned in 0.001s, deleting": "fast_forward",
}
EVERY = [
    *((f"ERROR: {text}", "replica", cause) for text, cause in OF_A_REPLICA.items()),
    *((text, "replica", cause) for text, cause in WARNINGS.items()),
    *((text, "primary", cause) for text, cause in OF_A_PRIMARY.items()),
]


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.delenv("ISC_PASSWORD", raising=False)
    monkeypatch.setenv("FIREBIRD", str(tmp_path / "none"))
    return Site(tmp_path, "shop", "hr")


def diagnose(site, name="shop"):
    return fbreplay.diagnose(fbreplay.find_replica(config=site.config, database=str(site.database(name))), probe=False)


def test_each_has_a_cause_an_explanation_and_a_next_step_from_the_log_alone(site):
    for text, side, cause in EVERY:
        site.log.write_text(entry(text, "/db/a.fdb", side))

        found = fbreplay.diagnose(fbreplay.find_replica(log=site.log))

        assert (found.state, found.cause) == ("unknown", cause), text
        assert found.explanation and found.next_step


def test_each_error_holds_until_the_position_has_moved(site):
    for text, cause in [*OF_A_REPLICA.items(), ("an error of a later release", "unknown")]:
        site.log.write_text("")
        site.move("shop", 4, HOUR)
        site.write_log("shop", f"ERROR: {text}")
        assert (diagnose(site).ok, diagnose(site).cause) == (False, cause), text

        site.move("shop", 5)
        assert diagnose(site).state == "healthy", text


def test_a_move_in_the_errors_own_second_proves_nothing(site):
    site.write_log("shop", "ERROR: Journal file x unlink failed (error: 13)", ago=60)
    site.move("shop", 4, 60 + time.time() % 1 - 0.5)

    assert not diagnose(site).ok


def test_an_error_at_start_up_concerns_each_replica_unless_it_names_one(site):
    site.write_log("hr", f"ERROR: {CONFIG}Only one default DATABASE section is allowed")
    assert [diagnose(site, name).cause for name in ("shop", "hr")] == ["configuration"] * 2

    missing = f"journal_source_directory specifies missing or inaccessible directory: {site.source('shop')}/"
    site.log.write_text("")
    site.write_log("hr", f"ERROR: {CONFIG}{missing}")  # the server names the file's last section
    assert [diagnose(site, name).cause for name in ("shop", "hr")] == ["configuration", None]


def test_a_fast_forward_outlasts_later_segments(site):
    site.write_log("shop", "VERBOSE: Deleting segment 3 due to fast forward")
    site.move("shop", 5)

    found = diagnose(site)

    assert (found.cause, "verify" in found.next_step, diagnose(site, "hr").state) == ("fast_forward", True, "healthy")


def test_a_log_that_appears_after_the_replica_was_found(site):
    replica = fbreplay.find_replica(config=site.config, database=str(site.database("shop")))
    assert fbreplay.diagnose(replica, probe=False).state == "healthy"

    site.write_log("shop", "VERBOSE: Deleting segment 3 due to fast forward")

    assert fbreplay.diagnose(replica, probe=False).cause == "fast_forward"


def test_a_primarys_warning_concerns_only_its_own_replicas(site):
    (journal := site.root / "journal").mkdir()
    site.deliver(journal, 4)
    with site.config.open("a") as file:
        file.write(f"database = {site.database('main')}\n{{\njournal_directory = {journal}\n}}\n")
    warning = "WARNING: Destination journal file x exists, it will be overwritten"

    site.write_log("other", warning, "primary")
    assert diagnose(site).state == "healthy"
    site.write_log("main", warning, "primary")
    assert (diagnose(site).cause, "verify" in diagnose(site).next_step) == ("segment_overwritten", True)


@pytest.mark.parametrize("zone", ["EAST-9", "WEST+9:30"])
@pytest.mark.parametrize(("moved_ago", "code"), [(HOUR, 1), (-5, 0)])
def test_a_server_in_another_time_zone(site, zone, moved_ago, code):
    site.write_log("shop", "ERROR: Database is not in the replica mode", ago=0)
    site.move("shop", 4, moved_ago)

    command("diagnose", "--config", site.config, "-d", site.database("shop"), env={"TZ": zone}, expect=code)


@pytest.mark.parametrize(
    ("text", "side"),
    [
        (f'ERROR: {CONFIG}/f/replication.conf: illegal line <sync_replica = "sysdba:s3cret@db3:/a>', "replica"),
        ("ERROR: Unexpected result (1) while executing journal archive command: curl -u me:s3cret", "primary"),
        (f"ERROR: {CONFIG}sysdba:s3cret@db3:/a specifies multiple values: password", "primary"),
    ],
)
def test_a_password_that_the_server_has_logged_is_not_repeated(site, text, side):
    site.write_log("shop", text, side)

    found = fbreplay.diagnose(fbreplay.find_replica(log=site.log))

    assert found.message and "s3cret" not in str(found.to_json())


def test_a_log_that_does_not_exist_yet(site):
    found = fbreplay.diagnose(fbreplay.find_replica(source_dir=site.source("shop"), log=site.log))
    assert found.state == "healthy" and "does not exist" in found.unchecked[0]

    with pytest.raises(fbreplay.InputError, match="Cannot read"):
        fbreplay.diagnose(fbreplay.find_replica(source_dir=site.source("shop"), log=site.root / "replicaton.log"))
