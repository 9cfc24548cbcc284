"""A file that another program keeps to itself is there all the same. No command may take it for absent."""

import json

import pytest
from windows.wine import on_z

from shop import flushed, numbers, orphan, stick, strict_shop, tally


@pytest.fixture
def lab(lab):
    strict_shop(lab)
    lab.assert_resumed()
    lab.wait_caught_up()
    return lab


def shipped(lab, *values):
    segments = []
    for value in values:
        lab.commit(tally(value))
        segments += lab.ship()
    return segments


def test_the_start_of_an_open_transaction_is_not_called_lost(lab):
    writer = lab.primary()
    number = flushed(writer, tally(1))
    (start,) = lab.ship()
    lab.wait_caught_up()
    writer.commit()
    lab.cut()
    with lab.paused():
        lab.ship()
        with lab.windows.keeping(start):
            found = lab.json("diagnose", expect=1)
            refusal = lab.json("skip", number, "--yes", expect=3)["error"]

    assert (found["state"], found["cause"], found["remedies"]) == ("waiting", "file_access", [])
    assert start.name in found["explanation"] and start.name in refusal["message"]
    lab.assert_resumed()
    assert numbers(lab) == [1]


def test_no_verdict_is_green(lab):
    archive = ("--archive", on_z(lab.archive))
    with lab.paused():
        lab.commit(tally(1))
        (undelivered,) = lab.cut()
        with lab.windows.keeping(undelivered):
            assert lab.json("diagnose", "--no-probe", *archive, expect=1)["cause"] == "file_access"
            risks = lab.json("check", "--promotion", *archive, expect=1)["findings"]
            assert "not_delivered" in [risk["kind"] for risk in risks]
        first, second = *lab.ship(), *shipped(lab, 2)
        first.unlink()
        with lab.windows.keeping(second):
            assert second.name in lab.json("diagnose", expect=1)["explanation"]
            assert "waiting" in lab.fbreplay("status", expect=1).stdout
            lab.fbreplay("apply", "--yes", *archive, expect=3)
        lab.fbreplay("apply", "--yes", *archive)
    lab.assert_resumed()
    assert numbers(lab) == [1, 2]


def test_export_and_print_leave_out_no_segment(lab):
    source, events = on_z(lab.source), lab.root / "events"
    export = ("export", source, "-d", on_z(lab.replica_path), "--embedded", "-o", on_z(events))
    export += ("--offsets", on_z(lab.root / "offsets"))
    with lab.paused():
        for segment in shipped(lab, 1, 2, 3):
            with lab.windows.keeping(segment):
                for command in (export, (*export, "--follow", "--gap-wait", 0), ("print", source, "--stats")):
                    assert segment.name in lab.windows.fbreplay(*command, expect=3).stderr
        lab.windows.fbreplay(*export)

    assert [json.loads(line)["after"]["N"] for line in events.read_text().splitlines()] == [1, 2, 3]


def test_the_server_can_delete_a_segment_while_export_compares_its_copies(lab):
    with lab.paused():
        (segment,) = shipped(lab, 1)
        script = f"""import hashlib, os
from unittest.mock import patch
def digest(file, name, digest=hashlib.file_digest):
    if os.path.basename(os.path.dirname(file.name)) == {lab.source.name!r}:
        os.unlink(file.name)
    return digest(file, name)
deleting = patch.object(hashlib, "file_digest", digest)"""
        lab.windows.evaluate("deleting.start()", script)
        try:
            folders = map(on_z, (lab.archive, lab.source))
            done = lab.windows.fbreplay("export", *folders, "-d", on_z(lab.replica_path), "--embedded")
        finally:
            lab.windows.evaluate("deleting.stop()")

    assert '"TALLY"' in done.stdout and not segment.exists()


def test_a_copy_that_ends_soon_is_waited_for_and_a_deleted_file_is_passed_over(lab):
    """Windows lists a deleted file until its last reader has closed it. Wine does not, so that is acted here."""
    with lab.paused():
        copied, deleted = shipped(lab, 1, 2)
        script = f"""import _winapi
from pathlib import Path
from unittest.mock import patch
from fbreplay.journal.source import SourceDirectory
from fbreplay.system import win32
handle = _winapi.CreateFile({on_z(copied)!r}, _winapi.GENERIC_READ, 0, 0, 3, 0, 0)
tries = []
def open_file(path, *modes, open_file=win32.open_file):
    tries.append(path)
    if len(tries) == 4:
        _winapi.CloseHandle(handle)
    return open_file(f"{{path}}.gone" if Path(path).name == {deleted.name!r} else path, *modes)
with patch.object(win32, "open_file", open_file):
    found = SourceDirectory.scan(Path({on_z(lab.source)!r})).segments"""

        assert lab.windows.evaluate("[segment.path.name for segment in found]", script) == [copied.name]


def test_a_reader_of_the_decision_log_is_waited_for(windows, tmp_path):
    log = tmp_path / "decisions.jsonl"
    log.touch()
    script = f"""import _winapi
from pathlib import Path
from unittest.mock import patch
from fbreplay.state import files
from fbreplay.system import win32
handle = _winapi.CreateFile({on_z(log)!r}, _winapi.GENERIC_READ, 1, 0, 3, 0, 0)
tries = []
def open_file(*arguments, open_file=win32.open_file):
    tries.append(arguments)
    if len(tries) == 3:
        _winapi.CloseHandle(handle)
    return open_file(*arguments)
with patch.object(win32, "open_file", open_file), files.durable(Path({on_z(log)!r}), "a+b") as file:
    file.write(b"line")"""

    assert windows.evaluate("len(tries)", script) == 3
    assert log.read_bytes() == b"line"


def test_a_configuration_that_is_in_use_is_not_passed_over(windows, tmp_path):
    config = tmp_path / "replication.conf"
    config.touch()
    first = f"import os\nfrom unittest.mock import patch\nnamed = patch.dict(os.environ, FIREBIRD={on_z(tmp_path)!r})"
    windows.evaluate("named.start() and None", first)
    try:
        with windows.keeping(config):
            said = windows.fbreplay("diagnose", "--source-dir", on_z(tmp_path), "--no-probe", expect=3).stderr
    finally:
        windows.evaluate("named.stop()")

    assert "replication.conf" in said and "Another program" in " ".join(said.split())


def test_the_scratch_copy_of_a_lingering_database_is_deleted(lab):
    lab.on_replica("ALTER DATABASE SET LINGER TO 600")
    lost = orphan(lab, tally(1))
    stick(lab)
    with lab.paused():
        assert lab.json("apply", "--skip", lost, "--dry-run", "--on-copy")["outcome"] == "would_apply"
    assert not list(lab.root.glob("*.fbreplay-copy-*"))
