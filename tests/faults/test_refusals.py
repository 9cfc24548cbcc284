"""Where a run could lose or double rows, it changes nothing."""

import shutil
import struct
from contextlib import contextmanager

import pytest

from faults.harness import AFTER_COMMIT, BEFORE_COMMIT, PAUSE, at

_SEQUENCE_OFFSET = 32


def assert_refused(scene, command, text):
    def snapshot():
        files = {path.name: path.read_bytes() for path in lab.source.iterdir()}
        return files, lab.contents(), scene.markers(), sorted(lab.state.glob("quarantine/*"))

    lab = scene.lab
    before = snapshot()
    assert text in lab.json(*command, expect=4)["error"]["message"]
    assert snapshot() == before


@contextmanager
def changed(path, content):
    """In place; with None, the file is away."""
    original, aside = path.read_bytes(), path.parent.with_name("aside")
    path.rename(aside) if content is None else path.write_bytes(content)
    yield
    aside.rename(path) if content is None else path.write_bytes(original)


def test_wrong_database_or_directory(scene):
    lab, command = scene.lab, scene.stick()
    other = shutil.copytree(lab.source, lab.root / "other")
    assert_refused(scene, (*command, "--database", lab.replica_dsn, "--source-dir", other), "replication.conf feeds")
    rows = lab.contents("primary")
    assert_refused(scene, (*command, "--database", lab.primary_dsn, "--source-dir", lab.source), "is not a replica")
    assert lab.contents("primary") == rows
    lab.fbreplay(*command)
    scene.assert_repaired()


def test_control_file_that_proves_no_position(scene5):
    lab, command = scene5.lab, scene5.stick()
    another = bytearray(lab.control_path.read_bytes())
    struct.pack_into("<Q", another, _SEQUENCE_OFFSET, lab.control().database_sequence + 7)
    with lab.paused():  # the server itself would make a new file, and apply rows twice
        for content, text in ((None, "no control file"), (b"", "empty"), (another, "replication sequence")):
            with changed(lab.control_path, content):
                assert_refused(scene5, command, text)
    lab.fbreplay(*command)
    scene5.assert_repaired()


def test_bare_path_is_opened_embedded_only_when_asked(scene5):
    lab = scene5.lab
    command = (*scene5.stick(), "--database", lab.replica_path)
    lab.stop()
    before = lab.replica_path.read_bytes(), lab.control_path.read_bytes()
    assert f"localhost/{lab.port}" in lab.json(*command, expect=3)["error"]["message"]
    assert (lab.replica_path.read_bytes(), lab.control_path.read_bytes()) == before
    lab.fbreplay(*command, "--embedded")
    lab.start()
    scene5.assert_repaired()


def test_control_file_keeps_its_inode_and_an_older_copy_is_refused(scene5):
    lab, command = scene5.lab, scene5.stick()
    older, before = lab.control_path.read_bytes(), lab.control_path.stat()
    with lab.paused(), lab.control_path.open("rb") as held:  # an open file's inode number cannot be used again
        lab.fbreplay(*command)
        assert lab.control_path.stat().st_ino == before.st_ino
        assert held.read() == lab.control_path.read_bytes() != older
        assert [backup.read_bytes() for backup in (lab.state / "control").iterdir()] == [older]
        with changed(lab.control_path, older):
            assert_refused(scene5, command, "older copy")
    scene5.assert_repaired()


@pytest.mark.parametrize("point", [BEFORE_COMMIT, AFTER_COMMIT], ids=["uncommitted", "committed"])
def test_fence_without_a_readable_record(scene5, point):
    lab, command = scene5.lab, scene5.stick()
    scene5.kill(command, point)
    record = lab.state / "run.json"
    assert_refused(scene5, (*command, "--state-dir", lab.root / "elsewhere"), "record of that run is not in")
    for content, text in ((None, "record of that run is not in"), (record.read_bytes()[:50], "run.json")):
        with changed(record, content):
            assert_refused(scene5, command, text)
            assert lab.json("diagnose", expect=1)["remedies"] == []
    lab.fbreplay(*command)
    scene5.assert_repaired()


def test_fence_with_an_older_record(scene5):
    """The state directory is restored from a backup, made in mid-run."""
    lab = scene5.lab
    command = (*scene5.stick(orphans=2), "--batch-size", 2)
    scene5.kill(command, BEFORE_COMMIT)
    older = (lab.state / "run.json").read_bytes()
    for nth in (1, 2):  # the same batch under another token; then the last batch, and the marker dropped
        scene5.kill(command, AFTER_COMMIT, nth)
        with changed(lab.state / "run.json", older):
            assert_refused(scene5, command, "older copy")
    lab.fbreplay(*command)
    scene5.assert_repaired()


def test_older_copy_put_over_a_fence(scene5):
    """The server calls the fenced file corrupted, which tempts one to put the backup in its place."""
    lab, command = scene5.lab, scene5.stick()
    older = lab.control_path.read_bytes()
    with lab.paused():
        scene5.kill(command, AFTER_COMMIT)
        with changed(lab.control_path, older):
            assert_refused(scene5, command, "older copy")
        lab.fbreplay(*command)
    scene5.assert_repaired()


def test_control_file_replaced_during_a_run(scene5):
    lab, command = scene5.lab, scene5.stick()
    run = scene5.start(command, at("before fbreplay.takeover.ledger.Ledger.commit", PAUSE)).wait_fired()
    shutil.copy(lab.control_path, lab.root / "copy").rename(lab.control_path)
    assert "replaced" in run.resume().finish(4)["error"]["message"]
    assert not lab.rows("SELECT 1 FROM EVENT")
    lab.fbreplay(*command)
    scene5.assert_repaired()
