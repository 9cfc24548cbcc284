"""Gaps, --follow and --offsets, on segments that are built here so that each lands exactly when the test says."""

import json
import os
import select
import struct
import subprocess
from contextlib import contextmanager

import pytest
from cli.running import FBREPLAY, fbreplay, on_terminal
from export.exporting import parse
from journal.samples import atom, block, segment, sized, tagged

from fbreplay.records.formats import Field, Format, Type
from fbreplay.records.saved import to_document
from fbreplay.records.tables import Table
from lab import wait_for


def rows(*ids):
    return atom("T") + b"".join(tagged(9, 0) + sized(struct.pack("<4xi", id)) for id in ids)


def start(number, *ids):
    return block(number, 1, b"\1", rows(*ids))


def commit(number):
    return block(number, 2, b"\3")


def whole(number, *ids):
    return start(number, *ids) + commit(number)


def ids(text):
    return [event["after"]["ID"] for event in parse(text)]


class Archive:
    def __init__(self, root):
        self.path, self.offsets, self.output = root / "archive", root / "offsets.json", root / "events.jsonl"
        self.path.mkdir()
        formats = tuple(Format(2 + scale, (Field(0, "ID", 0, Type.INTEGER, scale, 4, 0, 4),)) for scale in (0, -1))
        self.saved = root / "formats.json"
        self.save(formats[:1])
        self.formats = formats
        self.words = ["export", self.path, "--formats", self.saved]

    def save(self, formats):
        self.saved.write_text(json.dumps(to_document([Table("T", formats)], {})))

    def put(self, sequence, *blocks):
        path = self.path / f"db.journal-{sequence:09}"
        path.write_bytes(segment(*blocks, sequence=sequence))
        return path

    def export(self, *words, expect=0):
        return fbreplay(*self.words, *words, expect=expect)

    def resume(self, *words, expect=0):
        return self.export("--offsets", self.offsets, *words, expect=expect)

    @contextmanager
    def running(self, *words, stdout=subprocess.PIPE):
        command = [*FBREPLAY, *map(str, [*self.words, "--offsets", self.offsets, *words])]
        with subprocess.Popen(command, stdout=stdout, stderr=subprocess.PIPE, text=True) as process:
            try:
                yield process
            finally:
                process.kill()

    def place(self):
        found = json.loads(self.offsets.read_text()) if self.offsets.exists() else {}
        return found.get("segment"), found.get("finished")

    def written(self):
        return self.output.stat().st_size if self.output.exists() else 0


@pytest.fixture
def archive(tmp_path):
    return Archive(tmp_path)


def test_a_restart_misses_nothing_and_repeats_nothing(archive):
    first = archive.put(1, start(10, 1), whole(11, 2), start(12, 3))
    assert ids(archive.resume().stdout) == [2]
    assert archive.resume().stdout == ""
    second = archive.put(2, block(10, 0, rows(4)), whole(13, 5), commit(10))
    assert ids(archive.resume().stdout) == [5, 1, 4]

    third, kept = archive.put(3, block(0, 2, b"\5"), whole(14, 6)), first.read_bytes()
    first.unlink()
    assert "Segment 1 is missing" in archive.resume(expect=2).stderr  # transaction 12 is still open
    first.write_bytes(kept)
    assert ids(archive.resume().stdout) == [6]

    for path in (first, second, third):
        path.unlink()
    assert archive.resume().stdout == ""
    archive.put(4, whole(15, 7))
    assert ids(archive.resume().stdout) == [7]
    assert "another format" in archive.resume("--format", "sql", expect=2).stderr


def test_an_error_keeps_the_place_and_the_ddl_seen_so_far(archive):
    ddl = atom("SYSDBA") + tagged(13, 0) + sized(b"ALTER TABLE T ALTER ID TYPE INTEGER")
    archive.save(archive.formats)
    archive.put(1, whole(1, 10), block(2, 3, b"\1", ddl, b"\3"), whole(3, 2))
    archive.put(2, block(4, 3, b"\1", rows(3), tagged(9, 0), sized(b"too long for it"), b"\3"))

    assert ids(archive.resume(expect=2).stdout) == ["1.0", 2]
    (archive.path / "db.journal-000000001").unlink()
    assert archive.resume(expect=2).stdout == ""
    assert ids(archive.resume("--on-error", "skip").stdout) == [3]


def test_gaps_twins_and_a_lost_beginning(archive):
    archive.put(2, block(1, 0, rows(1)), commit(1), whole(2, 2))
    fourth = archive.put(4, whole(4, 4))
    assert "began before the first segment" in archive.export(expect=2).stderr
    done = archive.export("--on-error", "warn", expect=2)
    assert (ids(done.stdout), "Segment 3 is missing" in done.stderr) == ([2], True)

    archive.put(3, whole(3, 3))
    (archive.path / "copy.bak").write_bytes(fourth.read_bytes())
    assert ids(archive.export("--on-error", "skip").stdout) == [2, 3, 4]
    (archive.path / "copy.bak").write_bytes(segment(whole(4, 5), sequence=4))
    assert "each claim to be segment 4" in archive.export("--on-error", "skip", expect=2).stderr


def test_follow_waits_for_late_and_half_copied_segments(archive):
    with archive.running("--follow") as process:
        wait_for(archive.offsets.exists, "the export to start")
        assert "Another export" in archive.resume(expect=3).stderr
        for sequence, spoil in enumerate((lambda data: b"", lambda data: data[:90], lambda data: data[:-1] + b"\0"), 1):
            data, late = segment(whole(100 + sequence, -sequence), sequence=2 * sequence), 2 * sequence
            (archive.path / f"db.journal-{late:09}").write_bytes(spoil(data))
            if sequence == 1:  # the first segment decides where an export begins, so it comes in one piece
                (archive.path.parent / "draft").write_bytes(segment(whole(1, 1), sequence=1))
                (archive.path.parent / "draft").rename(archive.path / "first")
            else:
                archive.put(late - 1, whole(sequence, sequence))
            assert ids(process.stdout.readline()) == [sequence]
            wait_for(lambda: archive.place() == (late - 1, True), "the offsets to be saved")  # noqa: B023
            (archive.path / f"db.journal-{late:09}").write_bytes(data)
            assert ids(process.stdout.readline()) == [-sequence]
        wait_for(lambda: archive.place() == (6, True), "the offsets to be saved")
    archive.put(8, whole(8, 8))

    done = archive.resume("--follow", "--gap-wait", 0.1, expect=2)

    assert (done.stdout, "Segment 7 is missing" in done.stderr) == ("", True)


def test_what_the_reader_never_took_from_the_pipe_is_sent_again(archive):
    archive.put(1, whole(1, 1))
    with archive.running() as process:
        wait_for(lambda: select.select([process.stdout], [], [], 0)[0], "the event to lie in the pipe")
        process.stdout.close()
        assert process.wait() == 3

    assert ids(archive.resume().stdout) == [1]


def test_kills_leave_an_output_file_with_each_change_once(archive):
    for n in range(4):  # each segment's last transaction ends in the next
        archive.put(n + 1, *[commit(n)] * bool(n), whole(100 + n, *range(20_000)), start(n + 1, -n))
    for goal in (1, 9 << 20, 18 << 20):
        with archive.running("-o", archive.output, "--follow"):
            wait_for(lambda: archive.written() >= goal, "some more output")  # noqa: B023
    with archive.output.open("a") as file:
        file.write('{"half a line')

    archive.resume("-o", archive.output)

    assert ids(archive.output.read_text()) == [id for n in range(4) for id in [1 - n] * bool(n) + [*range(20_000)]]
    archive.output.write_text("shorter")
    assert "were written" in archive.resume("-o", archive.output, expect=4).stderr


@pytest.mark.parametrize("format", ["debezium", "sql"])
def test_a_signal_while_the_reader_is_slow(archive, format):
    archive.put(1, whole(1, *range(150_000)))
    with archive.running("--format", format) as process:
        wait_for(lambda: select.select([process.stdout], [], [], 0)[0], "the pipe to fill")
        process.terminate()
        if format == "sql":  # at the end of its input, isql commits whatever is under way
            statements = [line for line in process.stdout.read().splitlines() if line and not line.startswith("--")]
            assert statements[statements.index("ROLLBACK;") - 1].endswith(");")
        assert process.wait() == 143

    assert archive.resume("--format", format).stdout.count("\n") >= 150_000


def test_a_torn_line_does_not_swallow_the_next_event(archive):
    archive.put(1, whole(1, 1))
    archive.output.write_text('{"half a line')
    with archive.output.open("a") as file, archive.running(stdout=file) as process:
        assert process.wait() == 0

    assert ids(archive.output.read_text().split("\n", 1)[1]) == [1]


def test_a_script_reaches_a_terminal_without_control_codes(archive):
    archive.put(1, block(1, 3, b"\1", atom("SYSDBA"), tagged(13, 0), sized(b'DROP VIEW "\x1b[2J"'), b"\3"))

    shown = on_terminal(*archive.words, "--format", "sql", env=os.environ, expect=0)

    assert ('DROP VIEW "\\x1b[2J";' in shown, "\x1b" in shown) == (True, False)


def test_bad_usage_and_bad_files(archive):
    assert "no segment in" in archive.export(expect=2).stderr
    forged = archive.put(1, block(1, 3, b"\1", atom("SYSDBA"), tagged(13, 0), sized(b"SHELL true"), b"\3"))
    assert "not treat this statement as DDL" in archive.export("--format", "sql", expect=2).stderr
    assert "Choose from debezium, sql" in archive.export("--format", "csv", expect=2).stderr
    assert "already exists" in archive.export("-o", forged, expect=2).stderr
    for content in ("", '{"version": 99}', archive.saved.read_text()):
        archive.offsets.write_text(content)
        assert str(archive.offsets) in archive.resume(expect=2).stderr
