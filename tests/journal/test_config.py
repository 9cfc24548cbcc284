import os
from pathlib import Path

import pytest
from journal.samples import CONFIG, GUID

from fbreplay.errors import FormatError
from fbreplay.journal import conf_syntax
from fbreplay.journal.config import read_config
from fbreplay.journal.installation import server_port, usual_configs

SHOP = ("/srv/db/shop.fdb", Path("/srv/incoming/shop"), GUID)


def section(database, source):
    return f"database = {database}\n{{\njournal_source_directory = {source}\n}}\n"


@pytest.fixture
def read(tmp_path):
    def read(content, folder=tmp_path):
        path = folder / "replication.conf"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return [(replica.database, replica.source_dir, replica.source_guid) for replica in read_config(path)]

    return read


SAVED_AS = {
    "clean": CONFIG,
    "crlf": CONFIG.replace("\n", "\r\n"),
    "cr": CONFIG.replace("\n", "\r"),
    "bom": CONFIG.partition("\n")[2].encode("utf-8-sig"),
    "utf-16": CONFIG.encode("utf-16"),
    "utf-16-be": CONFIG.encode("utf-16-be"),
    "code page": ("# Реплика магазина\n" + CONFIG).encode("cp1251"),
    "comments": CONFIG.replace("\n", ' # a "comment { with } = signs\n'),
    "quotes": CONFIG.replace("/srv/incoming/shop", '"/srv/incoming/shop"').replace(SHOP[0], f'"{SHOP[0]}"'),
    "capitals": CONFIG.replace("database", "Database").replace("journal_source", "JOURNAL_SOURCE"),
    "brace on the same line": CONFIG.replace("\n{", " {"),
    "no spaces": CONFIG.replace(" = ", "=").strip(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_however_it_was_saved(read, form):
    assert read(SAVED_AS[form]) == [SHOP]


def test_a_path_keeps_its_bytes_in_a_legacy_code_page(read):
    ((_, source, _),) = read(section("/a.fdb", "/данные").encode("cp1251"))
    assert os.fsencode(source) == "/данные".encode("cp1251")


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ('"/a #1 {b}"', "/a #1 {b}"),
        ("/a{{b}}", "/a{b}"),
        ('"/a{{b}}"', "/a{b}"),
        ("/a=b c", "/a=b c"),
        ("D:\\in", None),
    ],
)
def test_special_characters_in_a_value(read, written, meant):
    assert read(section("/a.fdb", written)) == [("/a.fdb", Path(meant or written), None)]


def test_defaults_give_the_directory_but_not_the_guid(read):
    defaults = f'database\n{{\njournal_source_directory = /all\nsource_guid = "{{{GUID}}}"\n}}\n'
    text = defaults + "database = /a.fdb\n{\n}\n" + section("/b.fdb", "/own")
    assert read(text) == [("/a.fdb", Path("/all"), None), ("/b.fdb", Path("/own"), None)]


def test_a_nested_section_keeps_its_settings_to_itself(read):
    nested = "sync_replica = db3:/a.fdb\n{\njournal_source_directory = /wrong\n}\n"
    assert read(section("/a.fdb", "/right\n" + nested)) == [("/a.fdb", Path("/right"), None)]


def test_one_database_with_two_sources(read):
    found = read(section("/a.fdb", "/east") + section("/a.fdb", "/west"))
    assert [source.name for _, source, _ in found] == ["east", "west"]


def test_includes_and_macros(read, tmp_path):
    root = tmp_path / "firebird [live]"
    (root / "conf.d").mkdir(parents=True)
    (root / "conf.d/1.conf").write_text(section("/1.fdb", "$(this)/one"))
    (root / "conf.d/2.conf").write_text(section("/2.fdb", "$(root)/two"))
    (root / "inner").write_text("journal_source_directory = $(dir_conf)/three\n")
    text = "include conf.d/*.conf\ninclude none/*.conf\ndatabase = /3.fdb\n{\nInclude $(root)/inner\n}\n"
    assert [source for _, source, _ in read(text, root)] == [root / "conf.d/one", root / "two", root / "three"]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('database = /a\n{\nsync_replica = "sysdba:s3cret@db3:/a\n}\n', "line 3: a quote is not closed"),
        ("\ndatabase = s3cret\n{\n", "line 2: the section's closing } is missing"),
        ("password = s3cret }\n", "line 1: a } closes nothing"),
        ("{ s3cret\n", "line 1: a { has no setting"),
        ("include s3cret.conf\n", "line 1: the included file does not exist"),
        ("include replication.conf # s3cret\n", "line 1: the included files include each other in a cycle"),
        ("include " + "s3cret*/" * 2000, "line 1: the included path is too deep"),
        (section("/a", f"/in\nsource_guid = {{{GUID}}} # s3cret"), "line 4: source_guid needs double quotes"),
        ("password = s3cret\0", "not a text file"),
    ],
    ids=lambda value: value[:20],
)
def test_an_error_names_the_line_and_never_quotes_it(read, tmp_path, text, problem):
    with pytest.raises(FormatError) as caught:
        read(text)
    assert problem in caught.value.problem
    assert caught.value.path == str(tmp_path / "replication.conf")
    assert "s3cret" not in caught.value.message + caught.value.hint


def test_the_size_limit(tmp_path):
    with (tmp_path / "huge.conf").open("wb") as file:
        file.truncate(1 << 36)
    with pytest.raises(FormatError, match="16 MiB limit") as caught:
        read_config(tmp_path / "huge.conf")
    assert caught.value.offset == conf_syntax.MAX_SIZE


def test_includes_count_towards_the_size_limit(read, tmp_path):
    (tmp_path / "big").write_text("\n#" + "x" * (6 << 20))
    with pytest.raises(FormatError, match="16 MiB limit"):
        read("include big\n" * 3)


def test_includes_that_multiply_are_refused(read, tmp_path):
    for level in range(40):
        (tmp_path / f"{level}").write_text(f"include {level + 1}\n" * 2)
    (tmp_path / "40").touch()
    with pytest.raises(FormatError, match="limit of 10000 files"):
        read("include 0\n")


@pytest.mark.parametrize(
    ("text", "port"),
    [
        (None, None),
        ("#RemoteServicePort = 3050\n", None),
        ("RemoteServicePort = 3051\r\nremoteserviceport=3052 # moved\r\n", 3052),
        ("RemoteServicePort = 0\n", None),
        ("RemoteServicePort = 70000\n", None),
    ],
)
def test_server_port(tmp_path, text, port):
    if text:
        (tmp_path / "firebird.conf").write_text(text)
    assert server_port(tmp_path / "replication.conf") == port


def test_the_firebird_variable_names_the_usual_config(tmp_path, monkeypatch):
    (tmp_path / "replication.conf").touch()
    monkeypatch.setenv("FIREBIRD", str(tmp_path))
    assert usual_configs() == [tmp_path / "replication.conf"]
