import gzip
import json
import locale
import subprocess
import sys
import time
import tracemalloc

import pytest
from journal.samples import LOGS, SEGMENT

from fbreplay.errors import FormatError, InputError
from fbreplay.journal import log_text
from fbreplay.journal.log import LoggedError, LogReport, read_log

EXPECTED = json.loads((LOGS / "expected.json").read_text())
SHOP, HR, TIME = "/srv/db/shop.fdb", "/srv/db/hr.fdb", "Mon Mar  2 03:14:05 2026"
MESSAGE = 'violation of FOREIGN KEY constraint "FK"\nProblematic key value is ("CODE" = \'Ж😀😀\')'
STUCK = LoggedError(MESSAGE, 106, 130012, SHOP, TIME)


def entry(text, database=SHOP, side="replica"):
    return f"\ndb2 ({side}) {TIME}\n\tDatabase: {database}\n\t" + text.replace("\n", "\n\t") + "\n"


ERROR = entry(f"ERROR: {MESSAGE}\nAt segment 106, offset 130012")
NOISE = entry("VERBOSE: Segment 105 (16777216 bytes) is replicated in 2s, deleting the file")
SAVED_AS = {
    "clean": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-le": lambda text: text.encode("utf-16-le"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "spaces": lambda text: text.replace("\t", "    ").replace("\n", "  \n").encode(),
    "mail": lambda text: text.replace("\n", "\n> > ").encode(),
    "lower-case": lambda text: text.replace("ERROR:", "error:").replace("At segment", "at segment").encode(),
    "zeros-after-a-truncation": lambda text: bytes(512) + text.encode(),
    "zeros-after-a-crash": lambda text: text.encode() + bytes(100),
}


@pytest.fixture
def read(tmp_path):
    def read(content, database=None):
        path = tmp_path / "replication.log"
        path.unlink(missing_ok=True)  # a file system may flush a file that is overwritten
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_log(path, database)

    return read


@pytest.mark.parametrize("name", sorted(path.name for path in LOGS.glob("*.log")))
def test_position_in_each_shape(name):
    error = read_log(LOGS / name).error
    assert {"segment": error.segment, "offset": error.offset} == EXPECTED[name]


@pytest.mark.parametrize("name", ["windows-cp1251-crlf.log", "powershell-utf16.log"])
def test_windows_path_matches_in_any_case_and_code_page(name):
    assert read_log(LOGS / name, "d:/Данные/My Shop.fdb").error.segment == 106
    assert read_log(LOGS / name, "d:/Данные/Other.fdb").error is None


def test_a_path_on_a_share_matches_in_any_case(read):
    assert read(entry("ERROR: first", r"\\NAS\DB\SHOP.FDB").encode(), r"\\nas\db\shop.fdb").error.message == "first"


def test_paths_that_differ_only_in_this_machines_code_page_are_told_apart(read, monkeypatch):
    monkeypatch.setattr(locale, "getencoding", lambda: "cp1251")
    text = entry("ERROR: first", "D:\\СКЛАД.FDB") + entry("ERROR: second", "D:\\ЗАКАЗ.FDB")

    for encoding in ("cp1251", "utf-8", "utf-16"):
        error = read(text.encode(encoding), "d:/склад.fdb").error
        assert (error.message, error.database) == ("first", "D:\\СКЛАД.FDB")


@pytest.mark.parametrize("form", SAVED_AS)
def test_however_it_was_saved(read, form):
    assert read(SAVED_AS[form](NOISE + ERROR + NOISE), SHOP).error == STUCK


@pytest.mark.parametrize("form", ["clean", "crlf", "cr", "mail"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (ERROR, STUCK),
        (entry("ERROR: no position"), LoggedError("no position", None, None, SHOP, TIME)),
        (
            entry("VERBOSE: Segment 9 replication failure at offset 150") + entry("ERROR: from 4.0.0"),
            LoggedError("from 4.0.0", 9, 150, SHOP, TIME),
        ),
    ],
    ids=["position", "none", "4.0.0"],
)
def test_a_chunk_border_at_every_byte(read, monkeypatch, form, text, expected):
    monkeypatch.setattr(log_text, "CHUNK", 1024)
    for padding in range(520):
        content = NOISE * 8 + text + NOISE * 2 + entry("VERBOSE: " + "x" * (padding + 200))
        assert read(SAVED_AS[form](content)).error == expected, padding


def test_a_huge_verbose_log_is_read_in_flat_memory(tmp_path):
    path, noise = tmp_path / "replication.log", NOISE.encode() * 150_000
    path.write_bytes(entry("ERROR: older").encode() + noise + ERROR.encode() + noise)
    tracemalloc.start()
    try:
        report, (_, peak) = read_log(path, SHOP), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert report.error == STUCK
    assert peak < 12 << 20 < len(noise)


@pytest.mark.parametrize("form", ["clean", "utf-16"])
@pytest.mark.parametrize(
    ("logged", "since", "seen", "recent"),
    [
        (0, 999, True, False),
        (999, 0, True, False),
        (400, 400, True, True),
        (400, 600, False, True),
        (400, 999, False, False),
    ],
    ids=["at the start", "at the end", "just after the time", "before the time", "all since the time is read"],
)
def test_with_a_time_only_three_places_are_read(tmp_path, form, logged, since, seen, recent):
    start, path = log_text.timestamp(TIME), tmp_path / "replication.log"
    minutes = [
        ((ERROR if minute == logged else "") + NOISE * 160).replace(TIME, time.ctime(start + 60 * minute))
        for minute in range(1000)
    ]
    size = path.write_bytes(SAVED_AS[form]("".join(minutes)))

    report = read_log(path, SHOP, since=start + 60 * since)

    path.unlink()
    assert (report.error and report.error.offset, report.unread_is_recent) == (130012 if seen else None, recent)
    assert 0 < report.unread <= size - (5 << 20)


def test_a_place_that_ends_inside_an_error_gives_no_part_of_it(tmp_path):
    path, head = tmp_path / "replication.log", (NOISE * 10_000).encode()[: (1 << 20) - len(ERROR.encode()) + 3]
    path.write_bytes(head + ERROR.encode() + NOISE.encode() * 80_000)
    assert read_log(path, since=time.time() + 1e9).error is None


def test_each_database_has_its_own_error(read):
    text = ERROR + entry("ERROR: other\nAt segment 2, offset 48", HR) + entry("ERROR: disk full", SHOP, "primary")
    assert read(text, SHOP).error == STUCK
    assert read(text, HR).error == read(text).error == LoggedError("other", 2, 48, HR, TIME)
    assert read(text, "/srv/db/SHOP.fdb").error is None


@pytest.mark.parametrize("database", [None, SHOP])
def test_a_4_0_0_position_is_never_taken_from_another_database(read, database):
    position = "VERBOSE: Segment {} replication failure at offset 150"
    text = entry(position.format(9)) + entry(position.format(500), HR) + entry("ERROR: Blob 128.0 is not found")
    assert read(text, database).error.segment == 9


def test_an_unrelated_error_does_not_keep_the_stale_position(read):
    error = read(ERROR + entry("ERROR: Control file /x appears corrupted\nAt segment 106, offset 130012")).error
    assert error == LoggedError("Control file /x appears corrupted", None, None, SHOP, TIME)


def test_conflict_warnings_are_counted_by_table(read):
    inserted = "WARNING: Record being inserted into table ITEM already exists, updating instead"
    deleted = "WARNING: Record being deleted from table Order lines does not exist, ignoring"
    text = entry(inserted) * 2 + entry(deleted) + entry(inserted, HR)
    assert read(text, SHOP) == LogReport([], {"ITEM": 2, "Order lines": 1})


@pytest.mark.parametrize("content", ["", "\ufeff", NOISE])
def test_no_error(read, content):
    assert read(content) == LogReport()


@pytest.mark.parametrize("piped", [True, False], ids=["pipe", "redirected file"])
def test_standard_input(piped):
    code = "import pathlib, fbreplay.journal.log as log; print(log.read_log(pathlib.Path('-')).error.offset)"
    with (LOGS / "powershell-utf16.log").open("rb") as file:
        source = {"input": file.read()} if piped else {"stdin": file}
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, **source)
    assert done.stdout.strip() == b"130012"


@pytest.mark.parametrize("content", [SEGMENT, gzip.compress(ERROR.encode(), mtime=0)], ids=["segment", "gzip"])
def test_a_binary_file_is_refused(read, content):
    with pytest.raises(FormatError, match=r"replication\.log, offset 0: .*binary or compressed"):
        read(content)


def test_utf_16_that_its_first_bytes_do_not_show_is_refused(read):
    with pytest.raises(FormatError, match="UTF-16"):
        read(("Журнал" + ERROR).encode("utf-16-le"))


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    with pytest.raises(InputError, match=r"Cannot read .*absent"):
        read_log(tmp_path / "absent")
    with pytest.raises(InputError, match="Cannot read"):
        read_log(tmp_path)
