"""`print` on segments that are built here byte by byte, so that each expected offset is known."""

import json
import struct
import subprocess
import sys
import uuid

import pytest

GUID = uuid.UUID("9D66A972-A8B9-42E0-8542-82D1DA5F1692")


def atom(name):
    return bytes([16, len(name.encode())]) + name.encode()


def block(number, flags, *parts, protocol=1):
    payload = b"".join(parts)
    return struct.pack("<QHHI", number, protocol, flags, len(payload)) + payload


def insert(length, name=0):
    return struct.pack("<BII", 9, name, length) + b"\1" * length


def blob(low, *pieces):
    return struct.pack("<BII", 12, 131, low) + b"".join(struct.pack("<H", len(piece)) + piece for piece in pieces)


def segment(path, sequence, *blocks):
    body = b"".join(blocks)
    path.write_bytes(struct.pack("<12sHH16sQQ", b"FBCHANGELOG", 1, 3, GUID.bytes_le, sequence, 48 + len(body)) + body)
    return path


def show(*words, expect=0):
    command = [sys.executable, "-m", "fbreplay", "print", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, input="")
    assert (done.returncode, "Traceback" in done.stderr) == (expect, False), done.stderr
    return done


def events(*words, **options):
    return [json.loads(line) for line in show(*words, "--json", **options).stdout.splitlines()]


@pytest.fixture
def two_segments(tmp_path):
    """Named against their order. Transaction 7's blob spans both; transaction 9 stays open."""
    first = [block(7, 1, b"\1", atom("A"), insert(5), blob(4, b"ab")), block(8, 1, b"\1", atom("B"), insert(90))]
    second = [block(7, 0, blob(4, b"c", b""), atom("B"), insert(6)), block(8, 2, b"\4"), block(7, 2, b"\3")]
    segment(tmp_path / "z", 1, *first)
    segment(tmp_path / "a", 2, *second, block(9, 1, b"\1", atom("A"), insert(1)))
    return tmp_path


def test_the_lines_of_fb_repl_print(tmp_path):
    data = block(200, 1, b"\1\6\6", atom("CUSTOMERS"), insert(3082), b"\7\7")
    commit = block(200, 2, atom("RDB$2"), struct.pack("<BIq", 14, 0, 1), b"\3")
    path = segment(tmp_path / "TEST.FDB.journal-000000001", 1, data, commit)

    assert show("-H", "-i", path).stdout.split("\n") == [
        "=" * 80,
        "Segment: TEST.FDB.journal-000000001",
        "Version: 1",
        "Guid: {9D66A972-A8B9-42E0-8542-82D1DA5F1692}",
        "Sequence: 1",
        "State: archive",
        "Length: 3208",
        "=" * 80,
        "",
        "",
        "BLOCK (offset: 48)",
        "[200] START (offset: 64)",
        "[200] SAVE (offset: 65)",
        "[200] SAVE (offset: 66)",
        "[200] INSERT CUSTOMERS (length: 3082) (offset: 78)",
        "[200] RELEASE (offset: 3169)",
        "[200] RELEASE (offset: 3170)",
        "BLOCK (offset: 3171)",
        "[] SET SEQUENCE RDB$2 = 1 (offset: 3194)",
        "[200] COMMIT (offset: 3207)",
        "",
    ]


def test_blobs_updates_sql_and_hostile_text(tmp_path):
    update = struct.pack("<BII", 10, 0, 2) + b"ab" + struct.pack("<I", 3) + b"abc"
    text = "DROP\x1b[2J\n[1] COMMIT é".encode()
    sql = struct.pack("<BIBI", 15, 0, 4, len(text)) + text
    parts = b"\1\6\6", blob(1110727, b"\xab" * 113, b""), atom("[b]\x1b"), update, sql, b"\x08\2\4"

    assert show("-B", segment(tmp_path / "s", 1, block(605, 3, *parts))).stdout.splitlines()[4:] == [
        "[605] BLOB 131:1110727 (length 113) (offset: 67)",
        "ab" * 113,
        "[605] BLOB 131:1110727 (length 0) (offset: 191)",
        "[605] UPDATE [b]\\u001b (orgLength: 2, newLength: 3) (offset: 199)",
        "[605] EXECUTE SQL (offset: 217)",
        "    DROP\\u001b[2J",
        "    [1] COMMIT é",
        "[605] UNDO (offset: 249)",
        "[605] PREPARE (offset: 250)",
        "[605] ROLLBACK (offset: 251)",
    ]


def test_protocol_2_names_have_a_schema(tmp_path):
    row = struct.pack("<BIII", 9, 0, 1, 1) + b"x"
    path = segment(tmp_path / "s", 1, block(1, 1, b"\1", atom("PUBLIC"), atom("T"), row, protocol=2))

    assert show(path, "--table", "t").stdout.splitlines()[1] == "[1] INSERT PUBLIC.T (length: 1) (offset: 76)"


def test_filters_follow_a_transaction_across_segments(two_segments):
    def brief(*words):
        return [(event["segment"], event["transaction"], event["kind"]) for event in events(two_segments, *words)]

    whole = [(1, 7, "start"), (1, 7, "insert"), (1, 7, "blob"), (2, 7, "blob"), (2, 7, "blob"), (2, 7, "insert")]
    assert brief("--transaction", 7) == brief("--at", "2:70") == [*whole, (2, 7, "commit")]
    assert brief("--table", "B") == [(1, 8, "insert"), *whole[2:]]
    assert "".join(event.get("data", "") for event in events(two_segments, "-B", "--table", "B")) == b"abc".hex()
    assert "Nothing in these segments matches" in show(two_segments, "--transaction", 70).stderr
    assert show(two_segments, "--transaction", 9).stdout.startswith("SEGMENT 2 (a)\nBLOCK")
    segment(two_segments / "crash", 3, block(0, 2, b"\5"))
    assert brief("--transaction", 9)[-1] == (3, 0, "cleanup")
    assert brief("--transaction", 7)[-1] == (2, 7, "commit")
    assert "no block at offset 9999" in show(two_segments, "--at", "2:9999", expect=2).stderr


def test_stats(two_segments):
    (found,) = events(two_segments, "--stats")

    assert [(table["table"], table["inserts"], table["bytes"]) for table in found["tables"]] == [
        ("B", 2, 105),
        ("A", 2, 6),
    ]
    assert [(item["transaction"], item["fate"]) for item in found["largest"]] == [
        (8, "rolled back"),
        (7, "committed"),
        (9, "open"),
    ]
    assert [item["transaction"] for item in found["open"]] == [9]
    assert "1 committed, 1 rolled back, 1 still open" in show(two_segments, "--stats").stdout


@pytest.mark.parametrize(("keep", "fill", "offset"), [(100, b"\0", 100), (100, b"", 83), (83, b"\0", 83)])
def test_damage_is_printed_up_to_and_then_named(tmp_path, keep, fill, offset):
    path = segment(tmp_path / "s", 1, block(1, 1, b"\1", atom("T"), insert(6)), block(1, 2, b"\6\7\3"))
    data = path.read_bytes()
    path.write_bytes(data[:keep] + fill * (len(data) - keep))

    done = show(path, expect=2)

    assert "INSERT T" in done.stdout
    assert ("[1] SAVE (offset: 99)" in done.stdout, "COMMIT" in done.stdout) == (offset == 100, False)
    assert f"{path}, offset {offset}" in done.stderr
    assert events(path, expect=2)[-1]["error"]["exit_code"] == 2


def test_head_ends_it_quietly(tmp_path):
    path = segment(tmp_path / "s", 1, *[block(n, 3, b"\1\6\7\3") for n in range(1, 20_000)])
    pipeline = 'set -o pipefail; "$0" -m fbreplay print "$1" | head -1'

    done = subprocess.run(["bash", "-c", pipeline, sys.executable, path], capture_output=True, text=True)

    assert (done.returncode, done.stdout, done.stderr) == (0, "BLOCK (offset: 48)\n", "")


@pytest.mark.parametrize(
    "content", ["", "[]", '{"version": 1}', '{"version": 99}', '{"version": 1, "tables": 3, "time_zones": {}}']
)
def test_a_bad_formats_file_is_named(two_segments, tmp_path_factory, content):
    path = tmp_path_factory.mktemp("formats") / "formats.json"
    path.write_text(content)

    assert str(path) in show(two_segments, "-R", "--formats", path, expect=2).stderr


def test_bad_usage(two_segments):
    assert "--formats" in show(two_segments, "-R", expect=2).stderr
    assert "WIN1251" in show(two_segments, "-c", "KLINGON", expect=2).stderr
    assert "No segment" in show(expect=2).stderr
    assert show("-z").stdout.startswith("fbreplay ")
