"""fbreplay calls a section ignored exactly when a real server does not feed its replica."""

import pytest

from fbreplay.journal import installation
from fbreplay.journal.config import ServerConfig, read_config
from fbreplay.system import posix
from lab import wait_for

SOUND = "database = DB\n{\njournal_source_directory = DIR\n}\n"
GUID = "0A1B2C3D-4E5F-6071-8293-A4B5C6D7E8F9"


def with_line(line):
    return SOUND.replace("}", f"{line}\n}}")


FORMS = {
    "sound": (SOUND, None),
    "crlf and capitals in the heading": (SOUND.replace("\n", "\r\n").replace("database", "DataBase"), None),
    "braces on the lines of settings": ('database = "DB" {\njournal_source_directory = DIR } # end\n', None),
    "a mark before a comment": ("\ufeff# comment\n" + SOUND, None),
    "the directory from the defaults": ("database\n{\njournal_source_directory = DIR\n}\ndatabase = DB\n{\n}\n", None),
    "an unknown key": (with_line("colour = blue"), None),
    "a mark before the section": ("\ufeff" + SOUND, "byte order mark"),
    "a key in capitals": (SOUND.replace("journal_s", "JOURNAL_S"), "in lower case"),
    "indented as on a web page": (SOUND.replace("\njournal", "\n\xa0\xa0journal"), "non-breaking space"),
    "a slip in the key": (SOUND.replace("directory", "dir"), "`journal_source_directory`"),
    "a slip in the heading": (SOUND.replace("database", "databse"), "misspelled"),
    "all on one line": (SOUND.replace("\n", " "), "text follows a brace"),
    "text after a quote elsewhere": (SOUND + 'database = "/a" b\n{\n}\n', "closing quote"),
    "carriage returns alone": (SOUND.replace("\n", "\r"), "carriage return"),
    "utf-16": (SOUND, "UTF-16"),
    "a GUID with no braces": (with_line(f"source_guid = {GUID}"), "in braces"),
    "a bad GUID earlier": ("database = /a\n{\nsource_guid = 1\n}\n" + SOUND, "from that line on"),
    "two default sections": ("database\n{\n}\n" * 2 + SOUND, "second default section"),
    "an alias": (SOUND.replace("DB", "shop"), "alias"),
}


def save(lab, name):
    text, _ = FORMS[name]
    text = text.replace("DB", str(lab.replica_path)).replace("DIR", str(lab.source))
    lab.config.write_bytes(text.encode("utf-16" if name == "utf-16" else "utf-8"))


def test_a_real_server_agrees(lab4):
    """For an alias, the loop does run, but for a database that does not exist."""
    lab = lab4.create()
    (lab.root / "databases.conf").write_text(f"shop = {lab.replica_path}\n")
    for name, (_, flaw) in FORMS.items():
        lab.stop()
        save(lab, name)
        (replica,) = read_config(lab.config)
        assert (replica.database, replica.source_dir) == (str(lab.replica_path), lab.source), name
        assert replica.flaw is None if flaw is None else flaw in replica.flaw, name
        free = lab.source / "free"
        free.write_bytes(b"FBCHANGELOG\0\1\0".ljust(48, b"\0"))  # a running loop deletes a free segment at once
        lab.start()
        if flaw is None:
            wait_for(lambda: not free.exists(), f"the server to feed the replica, with {name}", 20)  # noqa: B023
        else:
            lab.stop()
            assert free.exists() or name == "an alias", name


def read(tmp_path, text):
    (tmp_path / "replication.conf").write_text(text)
    return ServerConfig(tmp_path / "replication.conf")


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("apply_idle_timeout = 10s", "with no unit"),
        ("journal_segment_count = 0", "above 0"),
        ("verbose_logging = True", "in lower case"),
        ("Source_Guid = x", "`source_guid`"),
        ("sysdba:s3cret@db3:/a", "does not know this key"),
    ],
)
def test_an_ignored_setting_is_named_by_its_line_and_never_quoted(tmp_path, line, reason):
    (replica,) = read(tmp_path, with_line(line).replace("DB", "/a")).replicas

    (ignored,) = replica.ignored
    assert "line 4: " in ignored and reason in ignored and "s3cret" not in ignored and replica.flaw is None


def test_the_server_takes_a_journal_only_from_the_first_section_and_from_defaults_before_it(tmp_path):
    journal = "{\njournal_directory = /j\n}\n"
    config = read(tmp_path, f"database = /a\n{{\n}}\ndatabase = /a\n{journal}database\n{journal}")

    assert config.publishing("/a") is None and config.publishing("/b").by_default
    assert len(config.ignored) == 2


@pytest.mark.parametrize(("value", "cascades"), [("true", True), ("1", True), ("TRUE", False), ("off", False)])
def test_a_boolean_is_in_lower_case(tmp_path, value, cascades):
    config = read(tmp_path, f"database = /a\n{{\njournal_directory = /j\ncascade_replication = {value}\n}}\n")

    assert config.publishing("/a").cascades is cascades


def test_a_path_with_braces_and_a_shared_directory_are_flaws(tmp_path):
    def flaws(*sources):
        text = "".join(SOUND.replace("DB", f"/{n}").replace("DIR", source) for n, source in enumerate(sources))
        return [replica.flaw for replica in read(tmp_path, text).replicas]

    assert "braces" in flaws('"/in/{a}"')[0]
    assert all("same directory" in flaw for flaw in flaws("/in", "/in/"))
    assert flaws(f'/in\nsource_guid = "{{{GUID}}}"', f'/in\nsource_guid = "{{1{GUID[1:]}}}"') == [None, None]


def test_debians_layout(tmp_path, monkeypatch):
    root = tmp_path / "usr/lib/x86_64-linux-gnu/firebird/4.0"
    etc = tmp_path / "etc/firebird/4.0"
    for folder in (root, etc):
        folder.mkdir(parents=True)
    (etc / "firebird.conf").touch()
    (root / "firebird.conf").symlink_to(etc / "firebird.conf")
    (root / "replication.log").touch()
    monkeypatch.delenv("FIREBIRD", raising=False)
    monkeypatch.setattr(posix, "_USUAL_FOLDERS", [f"{tmp_path}{each}" for each in posix._USUAL_FOLDERS])
    monkeypatch.setattr(installation, "DEBIAN_ROOTS", f"{tmp_path}{installation.DEBIAN_ROOTS}")

    assert f"reads only {root}" in read(etc, SOUND.replace("DB", "/a")).replicas[0].flaw

    (root / "replication.conf").symlink_to(etc / "replication.conf")
    assert installation.usual_configs() == [root / "replication.conf"]
    assert read_config(etc / "replication.conf")[0].flaw is None
    assert installation.usual_log(etc / "replication.conf") == root / "replication.log"
