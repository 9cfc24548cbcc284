"""Finding the replica, and what each mistake is told."""

import json
import os
import shutil
import struct
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from cli.running import UNPRIVILEGED, closed, failure, fbreplay
from fbreplay.settings import read_password
from lab.ports import HOST, reserved_port
from shop import numbers, orphan, stick, strict_shop, tally

ONE, TWO = uuid.UUID(int=1), uuid.UUID(int=2)


def configure(folder, *replicas):
    config = folder / "replication.conf"
    with config.open("w") as file:
        for database, source, guid in replicas:
            (folder / source).mkdir(exist_ok=True)
            file.write(f"database = /{database}\n{{\njournal_source_directory = {folder / source}\n")
            file.write(f"source_guid = {guid or ''}\n}}\n")
    return config


@pytest.mark.parametrize(
    ("second", "option", "choice"),
    [(("b.fdb", "b", None), "--database", "/b.fdb"), (("a.fdb", "b", None), "--source-dir", "{}/b")],
)
def test_several_replicas_are_listed(tmp_path, second, option, choice):
    config = configure(tmp_path, ("a.fdb", "a", None), second)

    text = failure("diagnose", expect=2, env=os.environ | {"FIREBIRD": str(tmp_path)})

    assert f"/a.fdb from {tmp_path}/a" in text and f"/{second[0]} from {tmp_path}/b" in text and option in text
    chosen = fbreplay("decisions", "--config", config, option, choice.format(tmp_path), expect=0)
    assert "b.fbreplay" in chosen.stdout


def test_a_database_that_is_not_configured(tmp_path):
    config = configure(tmp_path, ("a.fdb", "a", None))

    assert "/a.fdb from" in failure("diagnose", "--config", config, "-d", "/typo.fdb", expect=2)


def test_several_sources_are_listed(tmp_path):
    config = configure(tmp_path, ("a.fdb", "a", ONE), ("a.fdb", "a", TWO))
    for guid in (ONE, TWO):
        (tmp_path / "a" / f"{{{guid}}}").touch()

    for where in ([], ["--config", config, "-d", "/a.fdb"]):
        text = failure("diagnose", "--source-dir", tmp_path / "a", *where, expect=2)
        assert str(ONE) in text and str(TWO) in text and "--source-guid" in text
    assert str(TWO) in fbreplay("diagnose", "--config", config, "--source-guid", TWO, "--json", expect=1).stdout


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("diagnose --log {}/none", "No such file"),
        ("diagnose --log {}", "Is a directory"),
        ("diagnose --config {}/none", "No such file"),
        ("diagnose --config {}/file", "configures no replica"),
        ("diagnose --source-dir {}/file", "Not a directory"),
        ("diagnose --source-dir {}/loop", "symbolic links"),
        ("diagnose --source-dir {0} --state-dir {0}/state", "inside the source"),
        ("diagnose --source-dir {0} --password-file {0}/file", "is empty"),
        ("diagnose --source-guid x", "--source-guid"),
        ("decisions --state-dir {}/none", "no directory"),
        ("quarantine list --source-dir {}/none", "no directory"),
        ("apply --source-dir {}", "--database"),
        ("apply --no-such-thing", "fbreplay apply --help"),
        ("skip", "TXN"),
        ("mend", "No such command"),
    ],
)
def test_bad_usage(tmp_path, line, words):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")

    assert words in failure(*(word.format(tmp_path) for word in line.split()), expect=2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_a_password_file_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "password").write_bytes("my пароль\r\nanother line".encode(encoding))

    assert read_password(tmp_path / "password", "--password-file") == "my пароль"


def test_a_password_file_in_a_code_page_is_refused(tmp_path):
    (tmp_path / "password").write_bytes("secret пароль".encode("cp1251"))

    text = failure("diagnose", "--source-dir", tmp_path, "--password-file", tmp_path / "password", expect=2)

    assert "Save the file as UTF-8" in text and "secret" not in text


def test_help():
    assert "diagnose" in fbreplay("--help", expect=0).stdout
    assert "diagnose" in fbreplay(expect=2).stderr


def test_files_that_this_account_cannot_read(tmp_path):
    (tmp_path / "closed").mkdir()
    config = configure(tmp_path / "closed", ("a.fdb", "a", None))
    with closed(tmp_path / "closed"):
        for option, path in (("--config", config), ("--log", config), ("--source-dir", config.with_name("a"))):
            text = failure("diagnose", option, path, expect=3, program=UNPRIVILEGED)
            assert "Permission denied" in text and "account" in text


def test_no_server_and_no_client(tmp_path):
    (tmp_path / "text.so").write_text("not a library")
    with reserved_port() as port:
        apply = ("apply", "--source-dir", tmp_path, "-p", "x", "-d")
        dsn = f"{HOST}/{port}:/a.fdb"

        assert "server runs" in failure(*apply, dsn, expect=3)
        assert "not a file" in failure(*apply, dsn, "--client-library", tmp_path / "none.so", expect=2)
        assert "Cannot load" in failure(*apply, dsn, "--client-library", tmp_path / "text.so", expect=3)
        assert "UTF-8" in failure(*apply, dsn + os.fsdecode(b"\xff"), expect=2)


def test_a_wrong_login_and_a_log_on_standard_input(lab4):
    lab = strict_shop(lab4)
    orphan(lab)
    segment, offset = stick(lab)

    assert "ISC_PASSWORD" in failure("diagnose", "--config", lab.config, "-p", "wrong", expect=3)
    assert "ISC_PASSWORD" in failure("apply", "--config", lab.config, expect=3)
    missing = ("-d", f"{lab.replica_dsn}.none", "--source-dir", lab.source)
    assert "--database" in failure("diagnose", *missing, env=lab.environment, expect=3)
    log = shutil.copy(lab.log, lab.root / "copy.txt")
    piped = fbreplay("diagnose", "--log", "-", "--json", stdin=log.read_text(), expect=1).stdout
    assert piped == fbreplay("diagnose", "--log", log, "--json", expect=1).stdout
    assert [json.loads(piped)["logged"][key] for key in ("segment", "offset")] == [segment, offset]


def test_nothing_of_a_damaged_segment_reaches_the_engine(lab4):
    lab = strict_shop(lab4)
    lab.assert_resumed()
    lab.wait_caught_up()
    with lab.paused():
        lab.commit(tally(1))
        lab.ship()
        lab.commit(tally(2))
        lab.commit(tally(3))
        (segment,) = lab.ship()
        good = segment.read_bytes()
        second = 48 + 16 + struct.unpack_from("<I", good, 48 + 12)[0]
        damages = [
            (second, good[:second].ljust(len(good), b"\0")),
            (second, good[: second + 12] + b"\xff\xff\xff\x7f" + good[second + 16 :]),
            (second + 16, good[: second + 16] + b"\xee" + good[second + 17 :]),
            (len(good) - 1, good[:-1] + b"\0"),
        ]
        for offset, content in damages:
            segment.write_bytes(content)

            shown = " ".join(lab.fbreplay("apply", "--yes", expect=1, env={"COLUMNS": "500"}).stdout.split())

            assert f"{segment}, offset {offset}" in shown
            assert numbers(lab) == [1]
        segment.write_bytes(good)
        assert lab.json("apply", "--yes")["transactions"] == 2
    lab.assert_resumed()


def test_help_groups_the_options():
    text = fbreplay("apply", "--help", expect=0).stdout
    groups = {part.partition(":\n")[0]: part for part in text.split("\n\n")}

    assert "--dry-run" in groups["Options"]
    assert "--reorder-fk" in groups["Remedies that leave nothing out"]
    assert "--skip " in groups["Remedies after which the replica may differ from the primary"]
    assert "--password-file" in groups["Logging in"]


@pytest.mark.parametrize(
    ("typed", "expected"),
    [("dia", ["diagnose"]), ("apply --reo", ["--reorder-fk"]), ("quarantine retry --fe", ["--fetch-parents"])],
)
def test_the_completion_script_works_in_bash(typed, expected):
    words = ["fbreplay", *typed.split()]
    script = f"""
        eval "$(fbreplay --show-completion)"
        COMP_WORDS=({" ".join(words)}) COMP_CWORD={len(words) - 1}
        _fbreplay_completion fbreplay
        echo "${{COMPREPLY[@]}}"
    """
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"

    done = subprocess.run(["bash", "-c", script], env=os.environ | {"PATH": path}, capture_output=True, text=True)

    assert (done.stdout.split(), done.stderr) == (expected, "")
