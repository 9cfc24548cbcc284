"""However DDL is spelled, and over whatever connection it came, the export must agree with the primary."""

import json
from collections import defaultdict

import pytest
from cli.running import fbreplay
from export.exporting import Copy, events, export, save_formats
from journal.samples import atom, block, read_operations, segment, sized, tagged

from fbreplay.export.options import UnexportableError
from fbreplay.export.sql_ddl import script_text
from fbreplay.journal import operations as op
from fbreplay.records import charsets
from fbreplay.records.saved import to_document
from lab import sql

COMPILED = (
    """SELECT c.RDB$RELATION_NAME, c.RDB$FIELD_NAME, f.RDB$CHARACTER_SET_ID, f.RDB$FIELD_LENGTH, f.RDB$COMPUTED_BLR
       FROM RDB$RELATION_FIELDS c JOIN RDB$FIELDS f ON f.RDB$FIELD_NAME = c.RDB$FIELD_SOURCE
       WHERE c.RDB$SYSTEM_FLAG = 0""",
    "SELECT RDB$RELATION_NAME, RDB$VIEW_BLR, RDB$DESCRIPTION FROM RDB$RELATIONS WHERE RDB$SYSTEM_FLAG = 0",
    "SELECT RDB$TRIGGER_NAME, RDB$TRIGGER_BLR FROM RDB$TRIGGERS WHERE RDB$SYSTEM_FLAG <> 1",
    "SELECT RDB$INDEX_NAME, RDB$EXPRESSION_BLR FROM RDB$INDICES WHERE RDB$SYSTEM_FLAG = 0",
    "SELECT RDB$FUNCTION_NAME, RDB$FUNCTION_BLR FROM RDB$FUNCTIONS WHERE RDB$SYSTEM_FLAG = 0",
    "SELECT RDB$EXCEPTION_NAME, HEX_ENCODE(RDB$MESSAGE) FROM RDB$EXCEPTIONS",
)


def run_bytes(lab, charset, statements, dialect=3):
    """Through isql, because the driver sends only text that its own codec can encode."""
    script = lab.root / "given.sql"
    script.write_bytes(b"SET TERM ^;\n" + b"".join(statement + b"^\nCOMMIT^\n" for statement in statements))
    lab.tool("isql", "-q", "-b", "-s", dialect, "-ch", charset, "-i", script, lab.primary_dsn)


def assert_same_definitions(lab, copy, *tables):
    """The compiled code has each literal's bytes and character set. A new row shows the defaults and the triggers."""
    with lab.primary() as primary, copy.connect() as other:
        for query in COMPILED:
            assert sorted(sql.query(other, query)) == sorted(sql.query(primary, query))
        for connection in (primary, other):
            sql.commit_each(connection, *(f"INSERT INTO {table} (ID) VALUES (2)" for table in tables))


def with_literals(name, text):
    """Statements for the table of this name, with the bytes of `text` in each kind of literal."""
    statements = f"""
        ALTER TABLE {name} ADD W VARCHAR(20) CHARACTER SET WIN1251 DEFAULT'@' NOT NULL, ADD A CHAR(3) DEFAULT 'abc'
        ALTER TABLE {name} ADD N VARCHAR(40) CHARACTER SET NONE DEFAULT 'it''s */ ; @' NOT NULL /* @ */
        ALTER TABLE {name} ADD O VARBINARY(40) DEFAULT q'(@ ' --)' NOT NULL, ADD H BINARY(2) DEFAULT x'C6FF' NOT NULL
        ALTER TABLE {name} ADD I VARBINARY(20) DEFAULT _DOS866'@' NOT NULL, ADD J CHAR(2) DEFAULT _ASCII 'j' NOT NULL
        ALTER TABLE {name} ADD C COMPUTED BY ('abc'), ADD K VARBINARY(99) CHECK (K <> 'x' AND K NOT LIKE '%@')
        CREATE VIEW V_{name} (A, B, C, D) AS SELECT 'abc', '@', DATE '2024-02-29', CAST(ID AS CHAR(9)) || '' FROM {name}
        CREATE INDEX I_{name} ON {name} COMPUTED BY ('x' || W)
        CREATE TRIGGER T_{name} FOR {name} BEFORE INSERT AS BEGIN NEW.K = 'x' || NEW.W || '@'; END
        CREATE FUNCTION F_{name} RETURNS INT AS BEGIN RETURN OCTET_LENGTH('@'); WHEN SQLSTATE '22001' DO RETURN 0; END
        CREATE EXCEPTION E_{name} '@'
        COMMENT ON TABLE {name} IS '@'"""
    return [line.strip().encode().replace(b"@", text) for line in statements.strip().splitlines()]


def test_a_script_gives_each_literal_the_character_set_that_it_had(lab):
    texts = {
        "RAW": ("NONE", b"\xc6\xff"),
        "BARE": ("NONE", "é".encode()),
        "WIN": ("WIN1251", "Жё".encode("cp1251")),
        "SJIS": ("SJIS_0208", "Ж".encode("shift_jis") + b"\x84\x5c"),  # the last byte is also a backslash
        "UTF": ("UTF8", "Жё".encode()),
    }
    lab.create(
        *(f"CREATE TABLE {name} (ID INTEGER)" for name in texts), *(f"INSERT INTO {name} VALUES (1)" for name in texts)
    )
    copy = Copy(lab)
    more = defaultdict(list)
    more["BARE"].append('CREATE TABLE "é" ("è" INTEGER) -- é\n'.encode())
    more["WIN"].append('CREATE TABLE "Ж" ("ё" INTEGER) -- Ж\n'.encode("cp1251"))
    more["UTF"].append(b"ALTER TABLE UTF ADD U VARBINARY(9) DEFAULT _WIN1251 '\xc6' NOT NULL")
    if lab.engine != "4.0":
        more["WIN"].append("CREATE VIEW PARTS (A, B) AS SELECT 'a' /* ё */ 'Ж''', x'C6' 'B8' FROM WIN".encode("cp1251"))
    for name, (charset, text) in texts.items():
        run_bytes(lab, charset, with_literals(name, text) + more[name])
    last = lab.commit("CREATE VIEW PLAIN (A) AS SELECT 'abc' FROM UTF")

    assert "-ch UTF8" in copy.run("--transaction", last, isql=(), check=False)
    copy.run("-c", "WIN1251")

    assert_same_definitions(lab, copy, *texts)
    for name in texts:
        query = f"SELECT ID, {', '.join(f'HEX_ENCODE({column})' for column in 'WANOHIJCK')} FROM {name} ORDER BY 1"
        assert copy.rows(query) == lab.rows(query, "primary")
    ((source,),) = copy.rows("SELECT RDB$TRIGGER_SOURCE FROM RDB$TRIGGERS WHERE RDB$TRIGGER_NAME = 'T_WIN'")
    assert "_WIN1251 X'C6B8' /* 'Жё' */" in source
    assert "IS 'Жё'" in copy.script.read_text()


def test_dialect_1(lab4):
    lab = lab4.create("CREATE TABLE T (A INTEGER)", dialect=1, charset="WIN1251")
    copy = Copy(lab)
    statements = [
        "RECREATE TABLE T (ID INT, A NUMERIC(15, 2), B DEC(10), D DATE, E NUMERIC(4, 1), F CHARACTER VARYING(3))",
        "INSERT INTO T VALUES (1, 1.25, 7, '2024-02-29 12:30', 0.5, 'Ж')",
        'ALTER TABLE T ADD N VARCHAR(9) CHARACTER SET NONE DEFAULT "Ж""\'" NOT NULL, ADD C COMPUTED ("abc")',
    ]
    run_bytes(lab, "WIN1251", [statement.encode("cp1251") for statement in statements], dialect=1)

    copy.run()

    assert_same_definitions(lab, copy, "T")
    copy.assert_equal()


@pytest.mark.parametrize(
    ("charset", "text", "problem"),
    [
        ("NONE", b'CREATE TABLE "\xc6" (A INT)', "for certain in character set NONE"),
        ("CP943C", b'CREATE TABLE "\x87\x90" (A INT)', "for certain in character set CP943C"),  # it comes back as 81E0
        ("NEXT", b'CREATE TABLE "\xc6" (A INT)', "for certain in character set NEXT"),
        ("WIN1251", b"CREATE TABLE \xc6 (A INT)", "for certain in character set WIN1251"),
        ("SJIS_0208", b'CREATE TABLE "a~" (A INT)', "for certain in character set SJIS_0208"),
        ("", b"CREATE VIEW V (A) AS SELECT 'a' FROM T", "does not know its character set, number 200"),
    ],
)
def test_text_that_a_script_cannot_spell_is_refused(charset, text, problem):
    number = charsets.number_of(charset) if charset else 200
    with pytest.raises(UnexportableError, match=problem):
        script_text(op.Statement(op.SQL, 1, 0, "SYSDBA", number, text), "cp1251", 3)


def test_a_script_refuses_a_statement_that_has_a_search_path(tmp_path):
    def transaction(number, path, text):
        statement = tagged(15, 0, 1) + b"\4" + sized(text)
        return block(number, 3, tagged(1), atom("SYSDBA"), atom(path), statement, tagged(3), protocol=2)

    formats = tmp_path / "formats.json"
    formats.write_text(json.dumps(to_document([], {})))
    file = tmp_path / "six.journal"
    file.write_bytes(segment(transaction(5, "", b"CREATE ROLE A"), transaction(6, '"S", "SYSTEM"', b"DROP VIEW B")))
    words = ("export", file, "--formats", formats)

    script = fbreplay(*words, "--format", "sql", expect=2)

    assert 'search path "S", "SYSTEM"' in script.stderr
    assert "CREATE ROLE A;" in script.stdout and "DROP VIEW" not in script.stdout
    assert fbreplay(*words, "--ddl", expect=0).stdout.count('"ddl":') == 2
    file.write_bytes(segment(block(5, 0, atom(""), atom("T"), tagged(9, 0, 1), sized(b"row"), protocol=2)))
    with pytest.raises(op.DamagedBlockError, match="a name is empty"):
        read_operations(file)


TYPES = """
    CHARACTER VARYING(9); CHAR VARYING (0x10) CHARACTER SET "WIN1251" COLLATE PXW_CYRL; CHARACTER(3); CHARACTER; CHAR
    CHAR CHARACTER SET LATIN1; NCHAR; NCHAR(2); NCHAR VARYING(4); NATIONAL CHAR; NATIONAL CHARACTER(5)
    NATIONAL CHARACTER VARYING(6); NATIONAL CHAR VARYING(7); BINARY; BINARY(3); VARBINARY(4); BINARY VARYING(5)
    NUMERIC; DEC; DECIMAL; NUMERIC(4); DECIMAL(4); DEC(3, 1); NUMERIC(009, 2); NUMERIC(10); DECIMAL(19, 19)
    SMALLINT; INT; BIGINT; INT128; FLOAT; FLOAT(24); FLOAT(25); REAL; LONG FLOAT; LONG FLOAT(5); DOUBLE PRECISION
    DECFLOAT; DECFLOAT(16); DECFLOAT(34); BOOLEAN; DATE; TIME; TIME WITHOUT TIME ZONE; TIME WITH TIME ZONE
    TIMESTAMP; TIMESTAMP WITHOUT TIME ZONE; TIMESTAMP WITH TIME ZONE; INT[2]; VARCHAR(3)[-1:2, 1:2] CHARACTER SET SJIS
    BLOB; BLOB(80); BLOB(80, 1); BLOB(, -5); BLOB SUB_TYPE 1; BLOB SUB_TYPE -5 SEGMENT SIZE 9; BLOB SUB_TYPE BINARY
    BLOB SUB_TYPE "TEXT" SEGMENT SIZE 9 CHARACTER SET WIN_1251; BLOB CHARACTER SET NONE; BLOB CHARACTER SET OCTETS
    BLOB SUB_TYPE 0 CHARACTER SET UTF8; MONEY; "a ""b"" [c]"; "DATE"; GRID; COMPUTED; INT DEFAULT 1 CHECK (ID IN (1, 2))
    CHAR CHECK (ID > 0); NUMERIC REFERENCES HEARTBEAT (ID); CHAR CHECK (CAST(ID AS CHAR(9) CHARACTER SET NONE) > '')"""
DOMAINS = ("MONEY NUMERIC(18, 2)", '"a ""b"" [c]" CHAR(2)', '"DATE" INT', "GRID INT[3]", "COMPUTED INT")
CHANGES = {  # the statements after RECREATE TABLE T (A INT, B NUMERIC(15)), each with the next row
    "ADDED": [("ADD C NATIONAL CHAR VARYING(2)", {"A": 1, "B": "2", "C": "c"})],
    "RENAMED": [("ALTER A TO X", {"X": 1, "B": "2"}), ("ALTER B TO A", {"X": 1, "A": "2"})],
    "RETYPED": [
        ("ALTER B TYPE DEC(18, 2)", {"A": 1, "B": "2.50"}),
        ("ALTER A TYPE LONG FLOAT", {"A": 0.5, "B": "2.50"}),
    ],
    "TO_TEXT": [  # the engine ignores both character sets
        ("ALTER A TYPE CHAR VARYING(12) CHARACTER SET WIN_1251", {"A": "Ж", "B": "2"}),
        ("ALTER A TYPE NCHAR VARYING(13)", {"A": "é", "B": "2"}),
        ("ALTER B TYPE MONEY", {"A": "é", "B": "2.50"}),
    ],
    "DROPPED": [("DROP A RESTRICT", {"B": "2"}), ("ADD A FLOAT(9)", {"B": "2", "A": 0.5})],
    "DERIVED": [
        ("ADD X COMPUTED (A), ADD C DEC", {"A": 1, "B": "2", "C": "3"}),
        ("DROP X", {"A": 1, "B": "2", "C": "3"}),
    ],
}
STALE = [  # one table before and after RECREATE; its rows keep their length
    ("A INT", "A FLOAT(9)"),
    ("A NUMERIC(9, 2)", "A NUMERIC"),
    ("A BIGINT", "A MONEY"),
    ("A MONEY", "A LONG FLOAT"),
    ("A CHAR(4) CHARACTER SET WIN1251", "A NCHAR(4)"),
    ("A CHAR(4) CHARACTER SET WIN1251", "A CHARACTER(4) CHARACTER SET LATIN1"),
    ("A VARCHAR(2) CHARACTER SET OCTETS", "A BINARY(4)"),
    ("A BLOB", "A BLOB(80, 1)"),
    ("A BLOB CHARACTER SET WIN1251", "A BLOB SUB_TYPE TEXT SEGMENT SIZE 9 CHARACTER SET DOS_866"),
    ("A BLOB", "A INT[2]"),
    ("X COMPUTED (1), A INT", "A INT"),  # the NULL flag of A moves
    ("A INT, B INT", "B INT, A INT"),
]


def insert(table, row):
    values = ", ".join(f"'{value}'" for value in row.values())
    return f"INSERT INTO {table} ({', '.join(row)}) VALUES ({values})"


def test_rows_after_recreate_export_with_fresh_formats_and_not_with_stale_ones(lab):
    lab.create(
        *(f"CREATE DOMAIN {domain}" for domain in DOMAINS),
        *(f"CREATE TABLE STALE{n} ({before})" for n, (before, _) in enumerate(STALE)),
        "CREATE TABLE AGAIN (A INT)",
    )
    stale = save_formats(lab).rename(lab.root / "stale.json")
    names = lab.rows("SELECT TRIM(RDB$TYPE_NAME) FROM RDB$TYPES WHERE RDB$FIELD_NAME = 'RDB$CHARACTER_SET_NAME'")
    types = [type.strip() for line in TYPES.strip().splitlines() for type in line.split(";")]
    types += [f'CHAR(2) CHARACTER SET "{name}"' for (name,) in names]
    columns = ", ".join(f"C{n} {type}" for n, type in enumerate(types))
    lab.commit(
        f"RECREATE TABLE WIDE (ID INT, {columns})",
        "RECREATE TABLE GROWN (ID INT)",
        """RECREATE TABLE MIXED (X COMPUTED (1), COMPUTED INT NOT NULL CHECK (COMPUTED IN (1, 2)), UNIQUE (COMPUTED),
           Y CHAR GENERATED ALWAYS AS ('y'), CONSTRAINT K CHECK (1 = 1), B DEC GENERATED ALWAYS AS IDENTITY)""",
        *(f"RECREATE TABLE {table} (A INT, B NUMERIC(15))" for table in CHANGES),
        *(f"RECREATE TABLE STALE{n} ({after})" for n, (_, after) in enumerate(STALE)),
        "RECREATE TABLE AGAIN (B BLOB)",
    )
    lab.commit("DROP TABLE AGAIN", f"ALTER TABLE GROWN {', '.join(f'ADD C{n} {type}' for n, type in enumerate(types))}")
    lab.commit("CREATE TABLE AGAIN (A CHARACTER)")
    expected = {table: [{"A": 1, "B": "2"}] for table in CHANGES}
    lab.commit(
        *(insert(table, rows[0]) for table, rows in expected.items()),
        *(f"INSERT INTO STALE{n} (A) VALUES (NULL)" for n in range(len(STALE))),
        *(insert(table, {"ID": 1}) for table in ("WIDE", "GROWN")),
        insert("MIXED", {"COMPUTED": 2}),
        insert("AGAIN", {"A": "a"}),
    )
    for table, changes in CHANGES.items():
        for clause, row in changes:
            lab.commit(f"ALTER TABLE {table} {clause}")
            lab.commit(insert(table, row))
            expected[table].append(row)
    expected["MIXED"] = [{"COMPUTED": 2, "B": "1"}]
    expected["AGAIN"] = [{"A": "a"}]

    for source in (["-d", lab.primary_dsn], ["--formats", save_formats(lab)]):
        found = defaultdict(list)
        for event in events(lab, *source):
            found[event["source"]["table"]].append(event["after"])
        assert {table: found[table] for table in expected} == expected
        assert len(found["WIDE"][0]) == len(found["GROWN"][0]) == len(types) + 1
    refused = export(lab, "--formats", stale, "--on-error", "warn")
    assert not refused.stdout
    for n in range(len(STALE)):
        assert "may not describe the table" in refused.stderr.partition(f" in STALE{n} ")[2].splitlines()[0]
