"""`--run-sql` with files as people and their tools save them."""

import pytest

from fbreplay.errors import FormatError, InputError, RefusedError
from fbreplay.steps.sql_file import read_script
from shop import numbers, strict_shop, tally

RAISE = "UPDATE TALLY\n   SET N = N + 5;\nCOMMIT;\n"


@pytest.fixture
def file(tmp_path):
    def write(data, name="fix.sql"):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return tmp_path / name

    return write


@pytest.fixture
def settled(lab5):
    strict_shop(lab5, tally(10), tally(20), "CREATE TABLE NAMES (RAW VARCHAR(9) CHARACTER SET NONE, NAME VARCHAR(9))")
    lab5.assert_resumed()
    return lab5


def test_a_step_runs_once_however_the_file_is_saved(settled, file):
    text = RAISE + "DELETE FROM TALY WHERE N = 2;\n"
    resaved = [
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.replace("   ", "\t").replace(";", " ;  ").encode("utf-16"),
        text.lower().rstrip(),
    ]
    for data in (text, *resaved):
        settled.fbreplay("apply", "--run-sql", file(data), "--yes", expect=1)
    settled.fbreplay("apply", "--run-sql", file(resaved[0], "copy.sql"), "--yes", expect=1)
    corrected = file(text.replace("TALY", "TALLY").replace("\n", "\r\n"))
    assert "committed before" in settled.fbreplay("apply", "--run-sql", corrected, "--yes", expect=4).stderr

    assert numbers(settled) == [15, 25]


def test_each_statement_says_how_many_rows_it_changes(settled, file):
    path = file(f"UPDATE TALLY SET N = 0;\nDELETE FROM TALLY WHERE N = 7;\n{tally(1)} RETURNING N;\n")

    shown = " ".join(settled.fbreplay("apply", "--run-sql", path, "--dry-run").stdout.split())
    result = settled.json("apply", "--run-sql", path, "--yes")

    assert "line 1 changes 2 rows; line 2 changes 0 rows; line 3 changes 1 row" in shown
    assert result["decisions"][0]["details"]["rows"] == [2, 0, 1]


@pytest.mark.parametrize(("names", "codec"), [("WIN1251", "cp1251"), ("UTF8", "utf-8")])
def test_a_file_as_ibexpert_writes_it(settled, file, names, codec):
    text = f"""/**** Создано IBExpert ****/

SET SQL DIALECT 3;

SET NAMES {names};

SET CLIENTLIB 'C:\\Firebird\\fbclient.dll';

INSERT INTO NAMES (RAW, NAME) VALUES ('Жук', 'Жук');

COMMIT WORK;
EXIT;
"""
    settled.fbreplay("apply", "--run-sql", file(text.replace("\n", "\r\n").encode(codec)), "--yes")

    assert settled.rows("SELECT HEX_ENCODE(RAW), NAME FROM NAMES") == [("Жук".encode(codec).hex().upper(), "Жук")]


def test_a_file_as_isql_extracts_it(settled, file):
    other = settled.root / "other.fdb"
    schema = """CREATE DOMAIN D AS INTEGER CHECK (VALUE > 0); CREATE SEQUENCE S; CREATE EXCEPTION E 'no; never';
        CREATE TABLE A (ID D PRIMARY KEY, B INTEGER REFERENCES A); CREATE VIEW V AS SELECT ID FROM A; SET TERM ^;
        CREATE PROCEDURE P RETURNS (N INTEGER) AS BEGIN N = 7; SUSPEND; END^
        CREATE TRIGGER G FOR A BEFORE INSERT AS BEGIN EXCEPTION E; END^ SET TERM ;^
        GRANT SELECT ON A TO PUBLIC; COMMENT ON TABLE A IS 'it''s'; COMMIT;"""
    settled.tool("isql", "-q", "-b", stdin=f"CREATE DATABASE '{other}'; {schema}\n")

    settled.fbreplay("apply", "--run-sql", file(settled.tool("isql", "-x", other).stdout + "EXIT;\n"), "--yes")

    assert settled.rows("SELECT N FROM P LEFT JOIN V ON FALSE") == [(7,)]


@pytest.mark.parametrize(
    ("data", "error", "words"),
    [
        ("DELETE FROM T\n", FormatError, "cut short"),
        ("DELETE FROM T WHERE A = 1; DELETE FROM T -- WHERE A = 2;", FormatError, "cut short"),
        ("SET TERM ^;\nEXECUTE BLOCK AS BEGIN DELETE FROM T; END;", FormatError, r"end with \^"),
        ("DELETE FROM T; EXIT; DELETE FROM U;", InputError, "follows EXIT"),
        ("DELETE FROM T; QUIT;", RefusedError, "QUIT"),
        ("CONNECT 'db' USER 'SYSDBA' PASSWORD 'secret'; DELETE FROM T;", RefusedError, "CONNECT USER[.]"),
        ("SET NAMES KLINGON; DELETE FROM T;", InputError, "cannot take KLINGON"),
        ("DELETE FROM T; SET NAMES WIN1251; DELETE FROM U;", InputError, "one character set"),
        ("SET NAMES WIN1251; DELETE FROM T WHERE A = 'Ж';", FormatError, "saved as UTF-8"),
        ("DELETE FROM T WHERE A = 'Ж';".encode("cp1251"), FormatError, "not UTF8"),
        ("SET NAMES WIN1252; DELETE FROM T WHERE A = 'Ж';".encode("utf-16"), InputError, "WIN1252 lacks"),
    ],
)
def test_a_file_that_cannot_be_taken_at_its_word_is_refused(file, data, error, words):
    with pytest.raises(error, match=words):
        read_script(file(data))


def test_under_no_character_set_bytes_stay_as_they_are(file):
    ((statement,),) = read_script(file(b"SET NAMES NONE;\nINSERT INTO T VALUES ('\xc6\xf3\xea'); -- the end")).steps

    assert (statement.charset, statement.data) == (0, b"INSERT INTO T VALUES ('\xc6\xf3\xea')")


@pytest.mark.parametrize(
    "setting", ["SET SQL DIALECT 3", "SET NAMES UTF8", "SET AUTODDL OFF", "SET CLIENTLIB 'fb.dll'"]
)
def test_a_setting_with_no_terminator_does_not_swallow_the_next_statement(file, setting):
    with pytest.raises(InputError, match=r"line 1: .* runs on"):
        read_script(file(f"{setting}\nDELETE FROM T;\nINSERT INTO T VALUES (1);\n"))


def test_a_fingerprint_never_changes(tmp_path):
    """Decision logs hold it. With another value, a later release would run a file again that was saved anew."""
    path = tmp_path / "repair.sql"
    path.write_text("-- why\nupdate \"T\" set n = 77, s = 'it''s Ж' where a$1 = 1.5e3;\n", encoding="utf-8")

    assert read_script(path).fingerprint == "d3f21178f8fec8ab5704a3a9eef32405d16822ea8e3946a883160c795f3317dc"
